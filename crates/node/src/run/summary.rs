//! What a job moved and how long it waited.

use std::ops::Range;

use ebbtide_control::findings::Habits;
use ebbtide_core::text::{counted, printable};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_native::layout::Job;
use ebbtide_wire::status::Times;
use ebbtide_wire::{CallCounts, Directory, Finding, Loss, Reason, SizeSample, Usage};
use serde::Serialize;

use super::agent_handle::AgentReport;
use crate::agent::{self, EscapeEvidence, JobResult, Period, PhaseSummary};

/// The loader and libc do some I/O of their own in every process. Less than this goes unreported.
const NOTABLE: u64 = 1 << 20;
/// The closing line names this many jobs at most, each of which has cost this share of the run.
const NAMED_LOSSES: usize = 3;
const NOTABLE_LOSS: f64 = 0.01;

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub name: String,
    pub exit_code: i32,
    pub wall_s: f64,
    pub bytes_written: u64,
    pub bytes_read: u64,
    pub wait_s: f64,
    /// Spent waiting at caps, shares and brakes, and what those were.
    pub limited_s: f64,
    pub limits: Vec<String>,
    pub unscheduled_bytes: u64,
    /// Written to local storage first, and how long the job took to land the rest after its command had ended.
    pub absorbed_bytes: u64,
    pub drain_tail_s: f64,
    pub lost_to: Vec<Loss>,
    pub gave_up: Vec<GaveUp>,
    pub calls: CallCounts<u64>,
    pub filesystems: Vec<FilesystemSummary>,
    pub findings: Vec<Finding>,
    /// Threads that called MPI.
    pub ranks: u32,
    #[serde(flatten)]
    pub times: Times,
    pub phases: Vec<PhaseSummary>,
    pub periods: Vec<Period>,
    /// Of a malleable program.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<SizeSample>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations_per_phase: Option<u64>,
    /// On the host's clock.
    #[serde(skip)]
    pub ended_at: Seconds,
}

/// The job met others on a file system, and was not coordinated with them.
#[derive(Clone, Debug, Serialize)]
pub struct GaveUp {
    pub filesystem: String,
    pub for_s: f64,
    pub reason: Reason,
    pub explanation: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub struct FilesystemSummary {
    pub path: String,
    pub bytes_written: u64,
    pub bytes_read: u64,
    pub calls: CallCounts<u64>,
    pub server_calls: CallCounts<u64>,
    /// The part of the job's run that they took.
    pub time_s: CallCounts<f64>,
    pub read_sizes: Vec<u64>,
    pub write_sizes: Vec<u64>,
    pub directories: Vec<Directory>,
}

impl FilesystemSummary {
    fn of(usage: &Usage) -> Self {
        let [read, write] = usage.transfers();
        Self {
            path: usage.filesystem.clone(),
            bytes_written: write.moved,
            bytes_read: read.moved,
            calls: CallCounts::of([usage], |sum: u64, it| sum.saturating_add(it.calls)),
            server_calls: CallCounts::of([usage], |sum: u64, it| {
                sum.saturating_add(it.server_calls)
            }),
            time_s: CallCounts::of([usage], |sum, it| rounded(Seconds(sum + it.job_s))),
            read_sizes: read.sizes.clone(),
            write_sizes: write.sizes.clone(),
            directories: usage.directories.clone(),
        }
    }
}

/// To the microsecond.
fn rounded(time: Seconds) -> f64 {
    (time.0.max(0.0) * 1e6).round() / 1e6
}

/// The part of the `[read, written]` bytes that the shim did not see which went to scheduled files.
/// With no sample to go by, writes are taken to have, and reads not.
fn unscheduled_bytes(unseen: [u64; 2], evidence: &EscapeEvidence) -> u64 {
    let part = |direction: usize, by_default: f64| {
        let (scheduled, elsewhere) =
            (evidence.scheduled[direction] as f64, evidence.elsewhere[direction] as f64);
        let share = if scheduled + elsewhere > 0.0 {
            scheduled / (scheduled + elsewhere)
        } else {
            by_default
        };
        Some((unseen[direction] as f64 * share) as u64)
            .filter(|bytes| *bytes >= NOTABLE)
            .unwrap_or(0)
    };
    part(0, 0.0) + part(1, 1.0)
}

fn rounded_times(times: Times) -> Times {
    let [compute_s, communication_s, io_s] =
        [times.compute_s, times.communication_s, times.io_s].map(|time| rounded(Seconds(time)));
    Times { compute_s, communication_s, io_s }
}

impl Summary {
    /// `span` is the job's life, on the host's clock.
    pub(super) fn new(
        name: &str,
        job: Option<&Job>,
        span: Range<Seconds>,
        drain_tail: Seconds,
        account: AgentReport,
        job_result: &JobResult,
    ) -> Self {
        let AgentReport { mut phases, mut periods, .. } = account;
        let within = |at: f64| rounded(Seconds(at).min(span.end) - span.start);
        for phase in &mut phases {
            (phase.start_s, phase.end_s) = (within(phase.start_s), within(phase.end_s));
            phase.wait_s = rounded(Seconds(phase.wait_s));
        }
        phases.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
        for period in &mut periods {
            (period.start_s, period.end_s) = (within(period.start_s), within(period.end_s));
            period.times = rounded_times(period.times);
        }
        let totals = job.map(agent::totals).unwrap_or_default();
        let seen = [false, true]
            .map(|writes| job.map_or(0, |job| job.moved(|channel| channel.writes() == writes)));
        let all = job_result.counters.all(job_result.evidence.indirect);
        let unseen = [0, 1].map(|direction| all[direction].saturating_sub(seen[direction]));
        Self {
            name: name.into(),
            ended_at: span.end,
            exit_code: job_result.exit_code,
            wall_s: rounded(span.end - span.start),
            bytes_written: totals.bytes_written,
            bytes_read: totals.bytes_read,
            wait_s: rounded(Seconds::from_nanos(totals.wait_ns)),
            limited_s: rounded(Seconds::from_nanos(totals.limited_ns).min(span.end - span.start)),
            absorbed_bytes: totals.absorbed_bytes,
            drain_tail_s: rounded(drain_tail),
            limits: job_result.limits.clone(),
            unscheduled_bytes: unscheduled_bytes(unseen, &job_result.evidence),
            lost_to: Vec::from_iter(job_result.losses.lost_to.iter().map(|loss| Loss {
                name: loss.name.clone(),
                lost_s: rounded(Seconds(loss.lost_s)),
            })),
            gave_up: Vec::from_iter(job_result.losses.gave_up.iter().map(|it| GaveUp {
                filesystem: it.filesystem.clone(),
                for_s: rounded(Seconds(it.for_s)),
                reason: it.reason(),
                explanation: it.reason().explanation(),
            })),
            calls: CallCounts::of(&job_result.usage, |sum: u64, it| sum.saturating_add(it.calls)),
            filesystems: job_result.usage.iter().map(FilesystemSummary::of).collect(),
            findings: Habits::of(&job_result.usage, &job_result.losses)
                .findings(span.end - span.start),
            ranks: job_result.ranks,
            times: rounded_times(job_result.times),
            phases,
            periods,
            sizes: job_result.sizes.clone(),
            iterations_per_phase: job_result.iterations_per_phase,
        }
    }

    pub fn line(&self) -> String {
        let phases = match self.phases.len() {
            0 => String::new(),
            count => format!(" in {}", counted(count, "phase")),
        };
        let Times { compute_s, communication_s, io_s } = self.times;
        let [compute, communication, io] = [compute_s, communication_s, io_s].map(Seconds);
        let times = match self.ranks {
            0 => String::new(),
            _ => format!(" (compute {compute}, communication {communication}, I/O {io})"),
        };
        format!(
            "{} wrote {} and read {}{phases}; waited {} of {}{times}{}",
            printable(&self.name),
            Bytes::from(self.bytes_written),
            Bytes::from(self.bytes_read),
            Seconds(self.wait_s),
            Seconds(self.wall_s),
            self.losses(),
        )
    }

    /// A line for each finding but contention, which the closing line has told of.
    pub fn advice(&self) -> impl Iterator<Item = String> {
        let own = self.findings.iter().filter(|finding| finding.code != "contention");
        own.map(|it| format!("{} cost {}. {}", it.code, Seconds(it.lost_s), printable(&it.advice)))
    }

    fn losses(&self) -> String {
        let notable = self.lost_to.iter().filter(|it| it.lost_s >= self.wall_s * NOTABLE_LOSS);
        let lost = Vec::from_iter(notable.take(NAMED_LOSSES).map(|loss| {
            let name = loss.name.as_deref().map_or("other jobs".into(), printable);
            format!("{} to {name}", Seconds(loss.lost_s))
        }));
        let lost = (!lost.is_empty()).then(|| format!("; lost {}", lost.join(", ")));
        let gave_up = self.gave_up.iter().map(|it| {
            format!(
                "; coordination on {} was given up for {}: {}",
                printable(&it.filesystem),
                Seconds(it.for_s),
                it.explanation
            )
        });
        let limited = (!self.limits.is_empty() && self.limited_s >= self.wall_s * NOTABLE_LOSS)
            .then(|| {
                format!(
                    "; limited for {}: {}",
                    Seconds(self.limited_s),
                    printable(&self.limits.join("; "))
                )
            });
        let absorbed = (self.absorbed_bytes > 0).then(|| {
            format!(
                "; {} went behind, and the last drain took {}",
                Bytes::from(self.absorbed_bytes),
                Seconds(self.drain_tail_s)
            )
        });
        absorbed.into_iter().chain(lost).chain(limited).chain(gave_up).collect()
    }
}
