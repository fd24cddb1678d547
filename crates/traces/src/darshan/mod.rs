//! Darshan logs of formats 3.00 to 3.41.
//!
//! A first pass reads only each log's job record, to tell which belong together. The second streams
//! through their records, so a thread holds no more than one log's summary and one job's.

mod file;
mod modules;
mod mounts;
mod small_calls;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use ebbtide_core::forecast::Seen;
use ebbtide_core::{Bytes, Seconds};
pub(crate) use file::version;
use file::{JobRecord, LogFile};
use modules::{Contents, Traffic, plus};
use rayon::prelude::*;
use timeline::Timeline;

use crate::input::{explain, name};
use crate::{Import, LoggedJob, ReadError, Shared};

/// Logs with one job id are of different jobs if nothing ran for this long between them.
const LONGEST_GAP: Seconds = Seconds(12.0 * 3600.0);
/// A trace tells when a job's bytes moved if it has this share of them.
const COVERAGE: f64 = 0.5;

type Log<'a> = (&'a PathBuf, JobRecord);

/// The files that these paths name or hold, each once, in order.
pub fn find(paths: &[PathBuf], import: &mut Import) -> Result<Vec<PathBuf>, ReadError> {
    let mut found = BTreeMap::new();
    for path in paths {
        for entry in walkdir::WalkDir::new(path).follow_links(true) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if !entry.file_type().is_file() => {
                    import.reject("it is not a regular file", name(entry.path()))
                }
                Ok(entry) => {
                    let real = entry.path().canonicalize().unwrap_or(entry.path().into());
                    found.entry(real).or_insert(entry.into_path());
                }
                Err(error) => {
                    let cause =
                        error.io_error().map_or("it is a link to its own folder".into(), explain);
                    if error.depth() == 0 {
                        return Err(ReadError::new(name(path), cause));
                    }
                    import.reject(&cause, name(error.path().unwrap_or(path)));
                }
            }
        }
    }
    Ok(found.into_values().collect())
}

/// Adds the logs' jobs, on all cores. `done` is called once for each file.
pub fn read(files: &[PathBuf], import: &mut Import, done: impl Fn() + Sync) {
    let records: Vec<_> = files.par_iter().map(|path| LogFile::open(path)?.job()).collect();
    let mut logs: Vec<Log> = Vec::new();
    for (path, record) in files.iter().zip(records) {
        match record {
            Ok(record) => logs.push((path, record)),
            Err(error) => {
                reject(path, &error, import);
                done();
            }
        }
    }
    logs.sort_by(|(_, a), (_, b)| {
        (a.id, a.uid).cmp(&(b.id, b.uid)).then(a.start.0.total_cmp(&b.start.0))
    });
    let mut groups: Vec<(&[Log], Seconds)> = Vec::new();
    for (index, (_, job)) in logs.iter().enumerate() {
        let end = job.start + job.run_time;
        match groups.last_mut() {
            Some((group, until))
                if job.id != 0
                    && (group[0].1.id, group[0].1.uid) == (job.id, job.uid)
                    && job.start - *until < LONGEST_GAP =>
            {
                (*group, *until) = (&logs[index - group.len()..=index], until.max(end));
            }
            _ => groups.push((&logs[index..=index], end)),
        }
    }
    let merged = groups.par_iter().with_max_len(1).map(|(group, end)| merge(group, *end, &done));
    for (job, notes) in merged.collect::<Vec<_>>() {
        import.jobs.extend(job);
        for (path, note) in notes {
            match note {
                Ok(doubt) => import.doubt(doubt, name(path)),
                Err(error) => reject(path, &error, import),
            }
        }
    }
}

fn reject(path: &Path, error: &io::Error, import: &mut Import) {
    import.reject(&explain(error), name(path));
    // Other files in a folder of logs are no jobs.
    if path.file_name().is_some_and(|it| it.to_string_lossy().contains(".darshan")) {
        import.miss(None);
    }
}

/// A doubt about a log, or why it cannot be read.
type Note<'a> = (&'a PathBuf, io::Result<&'static str>);

fn merge<'a>(
    group: &[Log<'a>],
    end: Seconds,
    done: &(impl Fn() + Sync),
) -> (Option<LoggedJob>, Vec<Note<'a>>) {
    let origin = group[0].1.start;
    let (mut sum, mut sound, mut notes) = (Contents::default(), Vec::new(), Vec::new());
    for batch in group.chunks(rayon::current_num_threads()) {
        let read = |(path, job): &Log| modules::read(&mut LogFile::open(path)?, job);
        for ((path, job), contents) in
            batch.iter().zip(batch.par_iter().map(read).collect::<Vec<_>>())
        {
            done();
            match contents {
                Ok(contents) => {
                    notes.extend(contents.doubts.iter().map(|doubt| (*path, Ok(*doubt))));
                    sound.push(job);
                    match group.len() {
                        1 => sum = contents,
                        _ => add(&mut sum, &contents, job.start - origin, end - origin),
                    }
                }
                Err(error) => notes.push((*path, Err(error))),
            }
        }
    }
    (describe(&sound, &sum, origin), notes)
}

fn add(sum: &mut Contents, part: &Contents, delay: Seconds, length: Seconds) {
    sum.mpiio_bytes = sum.mpiio_bytes.into_iter().chain(part.mpiio_bytes).reduce(plus);
    for (all, own) in sum.small_calls.iter_mut().zip(part.small_calls) {
        (all.count, all.bytes, all.time) =
            (all.count + own.count, all.bytes + own.bytes, all.time.max(own.time));
    }
    for (sum, part) in sum.traffic.iter_mut().zip(&part.traffic) {
        sum.bytes = plus(sum.bytes, part.bytes);
        sum.io_time = sum.io_time.max(part.io_time);
        for (all, own) in [(&mut sum.dxt, &part.dxt), (&mut sum.heatmap, &part.heatmap)] {
            if let Some(own) = own {
                all.get_or_insert_with(|| Timeline::over(length)).add_all(own, delay);
            }
        }
    }
}

/// The phases, later by `delay`, and the period.
fn rhythm(traffic: &Traffic, delay: Seconds) -> (Vec<Seen>, Option<Seconds>) {
    let total = Bytes::from(traffic.bytes[0]) + Bytes::from(traffic.bytes[1]);
    // A partial trace may still show the period best, and the heatmap when the rest moved.
    let (mut phases, mut period) = (Vec::new(), None);
    for timeline in
        [&traffic.dxt, &traffic.heatmap].into_iter().flatten().filter(|it| it.bytes > 0.0)
    {
        let is_better = traffic.heatmap.as_ref().is_none_or(|it| timeline.bytes >= it.bytes * 0.95);
        let (found, beat) = timeline.phases(total);
        period = period.or(beat.filter(|_| timeline.bytes >= total.0 * 0.1));
        if is_better && timeline.bytes >= total.0 * COVERAGE {
            phases = found;
            break;
        }
    }
    for phase in &mut phases {
        (phase.start, phase.end) = (phase.start + delay, phase.end + delay);
    }
    (phases, period)
}

/// `sum` is timed from `origin`.
fn describe(logs: &[&JobRecord], sum: &Contents, origin: Seconds) -> Option<LoggedJob> {
    let (first, [all, shared]) = (logs.first()?, &sum.traffic);
    let lives =
        logs.iter().map(|it| (it.start - first.start, it.run_time, i64::from(it.processes)));
    let changes = lives.flat_map(|(start, time, count)| {
        [(start, count), (start + time.max(Seconds(1e-6)), -count)]
    });
    let mut changes = Vec::from_iter(changes);
    changes.sort_by(|a, b| a.0.0.total_cmp(&b.0.0).then(a.1.cmp(&b.1)));
    let running = changes.iter().scan(0, |running, (_, change)| {
        *running += change;
        Some(*running)
    });
    let (phases, period) = rhythm(all, origin - first.start);
    let shared_phases = if shared.bytes == all.bytes {
        phases.clone()
    } else {
        rhythm(shared, origin - first.start).0
    };
    let io_time = |traffic: &Traffic| Some(traffic.io_time).filter(|time| time.0 > 0.0);
    Some(LoggedJob {
        metadata_ops: None,
        id: first.id.to_string(),
        number: Some(first.id),
        title: Some(first.program.clone()).filter(|name| !name.is_empty()),
        user: Some(format!("uid{}", first.uid)),
        processes: running.max()?.min(1_000_000_000) as u32,
        nodes: None,
        start: first.start,
        run_time: changes.last()?.0,
        bytes: all.bytes.map(Some),
        mpiio_bytes: sum.mpiio_bytes,
        io_time: io_time(all),
        shared: Some(Shared {
            bytes: shared.bytes,
            io_time: io_time(shared),
            phases: shared_phases,
        }),
        small_calls: Some(sum.small_calls),
        phases,
        period: period.map(|it| Seconds((it.0 * 1e6).round() / 1e6)),
    })
}
