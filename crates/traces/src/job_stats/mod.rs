//! Saved readings of Lustre's `job_stats`, summed for each job id over all targets and all resets.

pub mod entries;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use ebbtide_core::Seconds;
use entries::Entry;

use crate::{Import, LoggedJob, ReadError, input};

const MOST_ENTRIES: usize = 4_000_000;
/// An earlier time counts from a server's boot, and cannot be compared with another server's.
const UNIX_TIMES_FROM: u64 = 200_000_000 * 1_000_000_000;

pub(crate) fn has_entries(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("- job_id:"))
}

/// The latest reading of an entry, and what it had counted before its resets.
#[derive(Default)]
struct Counter {
    changed: u64,
    counts: [u64; 3],
    earlier: [u64; 3],
}

#[derive(Default)]
struct Readings {
    targets: HashMap<String, u32>,
    /// By job id, and then by target and start.
    jobs: BTreeMap<String, BTreeMap<(u32, Option<u64>), Counter>>,
    entries: usize,
    /// The files that have entries with neither a target nor a start.
    nameless: Vec<String>,
    import: Import,
}

fn sum(a: [u64; 3], b: [u64; 3]) -> [u64; 3] {
    [0, 1, 2].map(|it| a[it].saturating_add(b[it]))
}

impl Readings {
    fn read(&mut self, name: &str, text: impl BufRead) -> io::Result<()> {
        match entries::read(text, |entry| self.add(name, entry))?.count {
            0 => Err(io::Error::other("it has no table of Lustre's job_stats")),
            _ => Ok(()),
        }
    }

    fn add(&mut self, name: &str, entry: Entry) -> io::Result<()> {
        let Some(changed) = entry.changed.filter(|_| !entry.is_damaged) else {
            self.import
                .reject("the entry is cut short or garbled", format_args!("{name}:{}", entry.line));
            return Ok(());
        };
        if entry.id.is_empty() {
            self.import.pass_over("no job id");
            return Ok(());
        }
        // A start is to the nanosecond, so it tells an entry from all others.
        let target =
            entry.target.or(entry.started.map(|_| entry.table.to_string())).unwrap_or_else(|| {
                if self.nameless.last().is_none_or(|last| last != name) {
                    self.nameless.push(name.into());
                }
                format!("{name} {}", entry.table)
            });
        let next = self.targets.len() as u32;
        let key = (*self.targets.entry(target).or_insert(next), entry.started);
        let counter = self.jobs.entry(entry.id).or_default().entry(key).or_insert_with(|| {
            self.entries += 1;
            Counter::default()
        });
        if self.entries > MOST_ENTRIES {
            return Err(io::Error::other(
                "the readings may have 4,000,000 different entries at most",
            ));
        } else if entry.started.is_some() {
            counter.counts = [0, 1, 2].map(|it| counter.counts[it].max(entry.counts[it]));
        } else if changed < counter.changed {
            return Err(io::Error::other(format!(
                "line {} is older than a reading before it; give them in order of time",
                entry.line
            )));
        } else {
            let before = std::mem::replace(&mut counter.counts, entry.counts);
            if (0..3).any(|it| entry.counts[it] < before[it]) {
                counter.earlier = sum(counter.earlier, before);
            }
        }
        counter.changed = counter.changed.max(changed);
        Ok(())
    }

    fn finish(self) -> Import {
        let mut import = self.import;
        if self.nameless.len() > 1 {
            import.warnings.push("the tables have no names, so each file is taken to be of other targets; save them with `lctl get_param`, without -n".into());
        }
        for (id, counters) in self.jobs {
            let [read, written, operations] =
                counters.values().fold([0; 3], |all, it| sum(all, sum(it.counts, it.earlier)));
            let spans = counters
                .iter()
                .map(|((_, started), it)| (started.unwrap_or(it.changed), it.changed));
            let first = spans.clone().map(|it| it.0).min().unwrap_or_default();
            let lengths = spans.map(|(start, end)| {
                end.saturating_sub(if first < UNIX_TIMES_FROM { start } else { first })
            });
            let length = lengths.max().filter(|_| counters.keys().any(|it| it.1.is_some()));
            import.jobs.push(LoggedJob {
                number: id.parse().ok(),
                id,
                start: Seconds::from_nanos(first),
                run_time: Seconds::from_nanos(length.unwrap_or_default()),
                bytes: [Some(read), Some(written)],
                metadata_ops: Some(operations),
                ..LoggedJob::default()
            });
        }
        import
    }
}

/// A file may hold any number of targets, and of readings.
pub fn read(paths: &[PathBuf]) -> Result<Import, ReadError> {
    let mut readings = Readings::default();
    for path in paths {
        let name = input::name(path);
        let read = input::open(path, input::LARGEST)
            .and_then(|text| readings.read(&name, BufReader::new(text)));
        read.map_err(|cause| ReadError::new(name, input::explain(&cause)))?;
    }
    readings.finish().finish(input::name(&paths[0]))
}
