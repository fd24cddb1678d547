//! Turns readings of `job_stats`, which count from each entry's start, into what each job has done since the last.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufRead};

use ebbtide_core::text::stable_hash;
use ebbtide_traces::job_stats::entries::{self, Entry, Operation};
use ebbtide_wire::{CallKind, CallTotals, MOST_OSTS, ServerJob, ServerLoad, Transfer, Usage};

use crate::ids::{IdPattern, owner};
use crate::rules::Service;

/// Each takes about 250 bytes. Further ones are passed over.
const MOST_ENTRIES: usize = 2_000_000;
/// An entry can be missed while its table changes. It is remembered through this many readings without it.
const MOST_MISSED: u64 = 5;
/// Servers don't count a request's way there and back, which is most of a small one's time.
const ROUND_TRIP_S: f64 = 200e-6;
const SMALL_REQUEST: u64 = 64 << 10;
/// Of a job's ids, to be matched by one rule.
const MOST_MATCHERS: usize = 16;

/// The bytes read and written, and each operation's requests and microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counts {
    bytes: [u64; 2],
    requests: [[u64; 2]; Operation::ALL.len()],
}

impl Counts {
    fn each(&self) -> impl Iterator<Item = &u64> {
        self.bytes.iter().chain(self.requests.as_flattened())
    }

    fn combine(&mut self, other: &Self, join: fn(u64, u64) -> u64) {
        let own = self.bytes.iter_mut().chain(self.requests.as_flattened_mut());
        own.zip(other.each()).for_each(|(own, other)| *own = join(*own, *other));
    }
}

struct Counter {
    started: Option<u64>,
    counts: Counts,
    reading: u64,
}

/// What a job has asked of one of a server's services.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    /// Bytes of an object server, and calls of a metadata server.
    pub amount: f64,
    pub requests: f64,
}

/// What one job has done on this server since the last reading.
#[derive(Debug, Default)]
pub struct Activity {
    job: ServerJob,
    /// By file system, with the bytes on each OST.
    counts: BTreeMap<String, (Counts, BTreeMap<u32, u64>)>,
    /// By service.
    pub traffic: [Traffic; 2],
    pub matchers: BTreeSet<String>,
}

/// By each job's key.
pub type Activities = BTreeMap<ServerJob, Activity>;

#[derive(Default)]
pub struct Counters {
    /// By the hash of the target and the id.
    each: HashMap<u64, Counter>,
    /// The last reading in which each target had a table.
    targets: HashMap<String, u64>,
    readings: u64,
}

/// The file system of a target such as `obdfilter.scratch-OST001a`, and its index if it is an OST.
fn place(target: &str) -> Option<(&str, Option<u32>)> {
    let (filesystem, name) = target.split_once('.')?.1.rsplit_once('-')?;
    Some((
        filesystem,
        name.strip_prefix("OST").and_then(|hex| u16::from_str_radix(hex, 16).ok()).map(u32::from),
    ))
}

impl Counters {
    /// A target's first reading only shows where its counts stand. Also returns how many targets there are.
    pub fn read(
        &mut self,
        patterns: &[IdPattern],
        text: impl BufRead,
    ) -> io::Result<(Activities, usize)> {
        self.readings += 1;
        let mut activities = Activities::new();
        let targets = entries::read(text, |entry| {
            if let Some(counts) = self.growth(&entry).filter(|it| *it != Counts::default()) {
                add(&mut activities, patterns, &entry, &counts);
            }
            Ok(())
        })?;
        let (count, now) = (targets.names.len(), self.readings);
        self.targets.extend(targets.names.into_iter().map(|name| (name, now)));
        self.targets.retain(|_, last| now - *last < MOST_MISSED);
        self.each.retain(|_, counter| now - counter.reading < MOST_MISSED);
        Ok((activities, count))
    }

    fn growth(&mut self, entry: &Entry) -> Option<Counts> {
        let target = entry.target.as_ref().filter(|_| !entry.is_damaged && !entry.id.is_empty())?;
        let key = stable_hash(target.bytes().chain([0]).chain(entry.id.bytes()));
        if self.each.len() >= MOST_ENTRIES && !self.each.contains_key(&key) {
            return None;
        }
        let mut counts =
            Counts { bytes: [entry.counts[0], entry.counts[1]], requests: entry.requests };
        let before = self
            .each
            .insert(key, Counter { started: entry.started, counts, reading: self.readings });
        let goes_on = |it: &Counter| {
            it.started == entry.started
                && counts.each().zip(it.counts.each()).all(|(new, old)| new >= old)
        };
        if let Some(before) = before.filter(goes_on) {
            counts.combine(&before.counts, u64::saturating_sub);
        }
        self.targets.contains_key(target).then_some(counts)
    }
}

fn add(activities: &mut Activities, patterns: &[IdPattern], entry: &Entry, counts: &Counts) {
    let Some((filesystem, ost)) = entry.target.as_deref().and_then(place) else { return };
    let owner = owner(patterns, &entry.id);
    let activity = activities.entry(owner.job.key()).or_default();
    activity.job = ServerJob { uid: owner.job.uid.or(activity.job.uid), ..owner.job };
    activity.matchers.extend(owner.matcher.filter(|_| activity.matchers.len() < MOST_MATCHERS));
    let (sum, osts) = activity.counts.entry(filesystem.into()).or_default();
    sum.combine(counts, u64::saturating_add);
    let bytes = counts.bytes[0].saturating_add(counts.bytes[1]);
    let (transfers, calls) = counts.requests.split_at(Operation::Open as usize);
    let [transfers, calls] =
        [transfers, calls].map(|all| all.iter().map(|[count, _]| *count as f64).sum());
    let (service, amount, requests) = match ost {
        Some(_) => (Service::Objects, bytes as f64, transfers),
        None => (Service::Metadata, calls, calls),
    };
    let traffic = &mut activity.traffic[service as usize];
    (traffic.amount, traffic.requests) = (traffic.amount + amount, traffic.requests + requests);
    if let Some(ost) = ost.filter(|_| bytes > 0 && osts.len() < MOST_OSTS / 4) {
        let own = osts.entry(ost).or_default();
        *own = own.saturating_add(bytes);
    }
}

fn kind(operation: Operation, counts: &Counts) -> CallKind {
    let is_small =
        |index: usize| counts.bytes[index] / counts.requests[index][0].max(1) < SMALL_REQUEST;
    match operation {
        Operation::Read if is_small(0) => CallKind::SmallRead,
        Operation::Read => CallKind::BulkRead,
        Operation::Write if is_small(1) => CallKind::SmallWrite,
        Operation::Write => CallKind::BulkWrite,
        Operation::Open => CallKind::Open,
        Operation::Close => CallKind::Close,
        Operation::Stat => CallKind::Stat,
        Operation::Create => CallKind::Create,
        Operation::Remove => CallKind::Remove,
        Operation::Rename => CallKind::Rename,
        Operation::Change => CallKind::Change,
        Operation::Sync => CallKind::Sync,
    }
}

impl Activity {
    /// One for each file system.
    pub fn loads(
        &self,
        [presses_bytes, presses_calls]: [bool; 2],
    ) -> impl Iterator<Item = ServerLoad> {
        self.counts.iter().map(move |(filesystem, (counts, osts))| {
            let totals = |(operation, [calls, micros]): (Operation, [u64; 2])| {
                let time = (micros as f64 / 1e6 + calls as f64 * ROUND_TRIP_S).min(1e9);
                let kind = kind(operation, counts).into();
                CallTotals {
                    kind,
                    calls,
                    server_calls: calls,
                    server_s: time,
                    thread_s: time,
                    job_s: time,
                }
            };
            let calls = Operation::ALL
                .into_iter()
                .zip(counts.requests)
                .map(totals)
                .filter(|it| it.calls > 0)
                .collect();
            let [read, write] = counts
                .bytes
                .map(|moved| Some(Transfer { moved, stored: moved, ..Transfer::default() }));
            let usage = Some(Usage { calls, read, write, ..Usage::named(filesystem) });
            let (osts, ost_bytes) = osts.iter().unzip();
            ServerLoad {
                job: Some(self.job.clone()),
                usage,
                osts,
                ost_bytes,
                presses_bytes,
                presses_calls,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entries of a target, each an id, a start if it has one, and the bytes written.
    fn table(ost: &str, entries: &[(&str, Option<u64>, u64)]) -> String {
        let entry = |(id, start, bytes): &(&str, Option<u64>, u64)| {
            let start =
                start.map_or(String::new(), |at| format!("  start_time: {at}.0 secs.nsecs\n"));
            format!(
                "- job_id: {id}\n  snapshot_time: 9\n{start}  read_bytes: {{ samples: 0, sum: 0 }}\n  write_bytes: {{ samples: 1, sum: {bytes} }}\n"
            )
        };
        format!(
            "obdfilter.my-fs-OST{ost}.job_stats=job_stats:\n{}",
            String::from_iter(entries.iter().map(entry))
        )
    }

    #[test]
    fn only_growth_counts_through_resets_gaps_and_targets_that_come_and_go() {
        let (mut counters, patterns) = (Counters::default(), ["%j:%H".parse().unwrap()]);
        let mut read = |text: String| {
            let (activities, _) = counters.read(&patterns, text.as_bytes()).unwrap();
            let loads = activities.values().flat_map(|it| it.loads([false; 2]));
            Vec::from_iter(loads.flat_map(|it| it.osts.into_iter().zip(it.ost_bytes)))
        };
        let empty = table("001a", &[]);
        assert_eq!(read(table("0000", &[("7:a", None, 100), ("7:b", Some(1), 100)]) + &empty), []);
        let grown = table("0000", &[("7:a", None, 130), ("7:b", Some(1), 105), ("", None, 999)]);
        assert_eq!(read(grown + &table("001a", &[("7:a", None, 8)])), [(0, 35), (26, 8)]);
        // One has fallen, one has a new start, one is missed, and a target has failed over to this server.
        let reset = table("0000", &[("7:a", None, 20), ("7:b", Some(5), 200)]);
        assert_eq!(read(reset + &empty + &table("0002", &[("7:a", None, 5000)])), [(0, 220)]);
        assert_eq!(read(table("001a", &[("7:a", None, 9)])), [(26, 1)]);
    }
}
