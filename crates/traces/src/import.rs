//! What any kind of log yields: jobs, and an account of everything else that it held.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::Path;

use ebbtide_core::Seconds;
use ebbtide_core::forecast::Seen;
use ebbtide_core::text::printable;
use serde::Serialize;

use crate::{Fault, ReadError, darshan, input, job_stats, sacct, swf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Darshan,
    Swf,
    Sacct,
    JobStats,
}

impl Kind {
    pub const CHOICES: &[(&str, Self)] = &[
        ("darshan", Self::Darshan),
        ("swf", Self::Swf),
        ("sacct", Self::Sacct),
        ("job-stats", Self::JobStats),
    ];

    /// By its content. A directory is taken to hold Darshan logs.
    pub fn of(path: &Path) -> Result<Option<Self>, ReadError> {
        if path.is_dir() {
            return Ok(Some(Self::Darshan));
        }
        Self::of_head(&input::name(path), &input::head(path)?)
    }

    /// By the start of a file. It is an error if that is a log which cannot be read as it is.
    pub fn of_head(name: &str, head: &[u8]) -> Result<Option<Self>, ReadError> {
        if darshan::version(head).is_some() {
            return Ok(Some(Self::Darshan));
        }
        let text = ebbtide_core::toml_file::decode_lossily(head).0;
        let kinds = [
            (job_stats::has_entries(&text), Self::JobStats),
            (sacct::has_header(&text), Self::Sacct),
            (swf::has_rows(&text), Self::Swf),
        ];
        match kinds.into_iter().find_map(|(fits, kind)| fits.then_some(kind)) {
            None if sacct::has_rows(&text) => Err(sacct::no_header(name)),
            kind => Ok(kind),
        }
    }
}

ebbtide_core::named_choices!(Kind, "kind of log");

/// What is `None` was not recorded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoggedJob {
    /// As the log spells it.
    pub id: String,
    /// The number by which Darshan knows it.
    pub number: Option<u64>,
    /// Its name or its program's, and its user: not to be shown unless asked for.
    pub title: Option<String>,
    pub user: Option<String>,
    /// Zero, like the run time, where a file system's servers could not tell.
    pub processes: u32,
    pub nodes: Option<u32>,
    /// Since 1970, where the log says.
    pub start: Seconds,
    pub run_time: Seconds,
    /// Read, and written.
    pub bytes: [Option<u64>; 2],
    /// As those servers counted them.
    pub metadata_ops: Option<u64>,
    /// The part of them that went through MPI-IO, as that layer counted it.
    pub mpiio_bytes: Option<[u64; 2]>,
    /// What its slowest process spent reading and writing.
    pub io_time: Option<Seconds>,
    /// In order, timed from its start. Empty unless the log tells when bytes moved.
    pub phases: Vec<Seen>,
    pub period: Option<Seconds>,
    /// Its small reads, its small writes, its metadata calls, and its syncs with little to write.
    pub small_calls: Option<[SmallCalls; 4]>,
    /// Where the log tells shared storage from the rest.
    pub shared: Option<Shared>,
}

/// The part of a job's I/O that went to shared storage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared {
    pub bytes: [u64; 2],
    pub io_time: Option<Seconds>,
    pub phases: Vec<Seen>,
}

impl LoggedJob {
    pub fn is_timed(&self) -> bool {
        self.metadata_ops.is_none() || self.run_time > Seconds::ZERO
    }
}

/// Calls of one sort, and the time that the slowest process spent in them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SmallCalls {
    pub count: f64,
    pub bytes: f64,
    pub time: Seconds,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub reason: String,
    pub count: u64,
    /// Where the first few are. A path may name a user, so it is for the terminal alone.
    #[serde(skip)]
    pub places: Vec<String>,
    /// It could not be read, as against being no job.
    #[serde(skip)]
    pub is_fault: bool,
}

#[derive(Debug, Default)]
pub struct Import {
    pub jobs: Vec<LoggedJob>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    /// The machine's, if the log says.
    pub nodes: Option<u32>,
    /// By cause: where it was first seen, and how often.
    doubts: BTreeMap<String, (String, u64)>,
    /// Of jobs that ran and were skipped: the processor-seconds of some, and the number of the rest.
    missed: (f64, u64),
}

const MOST_PLACES: usize = 5;
/// Beyond this many, reasons are lumped together.
const MOST_REASONS: usize = 50;

impl Import {
    /// For what is rightly in a log, and is no job.
    pub(crate) fn pass_over(&mut self, reason: &str) -> &mut Skipped {
        let known = |it: &Self, reason: &str| it.skipped.iter().position(|it| it.reason == reason);
        let has_room = self.skipped.len() < MOST_REASONS || known(self, reason).is_some();
        let reason = if has_room { reason } else { "other faults" };
        let index = known(self, reason).unwrap_or_else(|| {
            let (reason, places) = (reason.into(), Vec::new());
            self.skipped.push(Skipped { reason, count: 0, places, is_fault: false });
            self.skipped.len() - 1
        });
        self.skipped[index].count += 1;
        &mut self.skipped[index]
    }

    pub(crate) fn reject(&mut self, reason: &str, place: impl Display) {
        let skipped = self.pass_over(reason);
        skipped.is_fault = true;
        if skipped.places.len() < MOST_PLACES {
            skipped.places.push(place.to_string());
        }
    }

    /// Skips the row, or refuses its file.
    pub(crate) fn fail(&mut self, fault: Fault, place: impl Display) -> Result<(), ReadError> {
        match fault {
            Fault::Row(reason) => self.reject(&reason, place),
            Fault::File(cause) => return Err(ReadError::new(place, cause)),
        }
        Ok(())
    }

    /// For what is kept, and may be wrong. Each cause becomes one warning.
    pub(crate) fn doubt(&mut self, cause: &str, place: impl Display) {
        self.doubts.entry(cause.into()).or_insert_with(|| (place.to_string(), 0)).1 += 1;
    }

    /// Notes that what was just skipped took up the machine, for so many processor-seconds if known.
    pub(crate) fn miss(&mut self, processor_seconds: Option<f64>) {
        self.missed.0 += processor_seconds.unwrap_or(0.0);
        self.missed.1 += u64::from(processor_seconds.is_none());
    }

    /// The share of the logged processor time that was skipped. A job of unknown size counts as a mean one.
    pub fn skipped_share(&self) -> f64 {
        let kept: f64 = self.jobs.iter().map(|it| it.run_time.0 * f64::from(it.processes)).sum();
        let mean = if self.jobs.is_empty() { 1.0 } else { kept / self.jobs.len() as f64 };
        let missed = self.missed.0 + self.missed.1 as f64 * mean;
        if missed > 0.0 { missed / (missed + kept) } else { 0.0 }
    }

    /// Puts the jobs in order of their starts. It is an error if faults have left none.
    pub fn finish(mut self, name: impl Display) -> Result<Self, ReadError> {
        self.jobs.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
        for (cause, (place, count)) in std::mem::take(&mut self.doubts) {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            self.warnings.push(printable(&format!("{place}{more}: {cause}")));
        }
        let faults = self.skipped.iter().filter(|it| it.is_fault);
        match faults.max_by_key(|it| it.count) {
            Some(most) if self.jobs.is_empty() => {
                Err(ReadError::new(&most.places[0], &most.reason))
            }
            _ if self.jobs.is_empty() && self.skipped.is_empty() => {
                Err(ReadError::new(name, "it holds no jobs"))
            }
            _ => Ok(self),
        }
    }

    /// Gives each job the I/O of the Darshan logs that have its number.
    pub fn join(&mut self, logs: Self) {
        let mut numbered = HashMap::<u64, Vec<usize>>::new();
        for (index, job) in self.jobs.iter().enumerate() {
            job.number.into_iter().for_each(|it| numbered.entry(it).or_default().push(index));
        }
        for log in logs.jobs {
            // A requeued job has several rows.
            let rows = log.number.and_then(|number| numbered.get_mut(&number));
            let gap = |index: &usize| (self.jobs[*index].start - log.start).0.abs();
            let Some((rows, row)) = rows.and_then(|rows| {
                let nearest = rows.iter().copied().min_by(|a, b| gap(a).total_cmp(&gap(b)))?;
                Some((rows, nearest))
            }) else {
                self.pass_over("a Darshan log's job id is in no row");
                continue;
            };
            rows.retain(|other| *other != row);
            let job = &mut self.jobs[row];
            // The two clocks may be of different time zones.
            let delay = (log.start - job.start).min(job.run_time - log.run_time).max(Seconds::ZERO);
            let delayed = |it: &Seen| Seen { start: it.start + delay, end: it.end + delay, ..*it };
            job.phases = log.phases.iter().map(delayed).collect();
            job.shared = log
                .shared
                .map(|it| Shared { phases: it.phases.iter().map(delayed).collect(), ..it });
            (job.bytes, job.mpiio_bytes) = (log.bytes, log.mpiio_bytes);
            (job.io_time, job.period, job.small_calls) = (log.io_time, log.period, log.small_calls);
        }
        self.skipped.extend(logs.skipped);
        self.warnings.extend(logs.warnings);
    }
}
