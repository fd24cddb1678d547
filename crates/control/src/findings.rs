//! What has cost a job time, and the one thing to change for each.

use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_wire::{CallKind, Finding, Losses, SMALL_CLASSES, Usage, size_bound};

/// A finding has cost at least this share of the run, and this much time.
const LEAST_SHARE: f64 = 0.02;
const LEAST_TIME: Seconds = Seconds(0.02);
/// With fewer calls than this, there is no habit to change.
const LEAST_CALLS: f64 = 1000.0;
const LEAST_SYNCS: f64 = 50.0;
/// Calls of a larger mean size gain little from a buffer.
const SMALL_MEAN: Bytes = Bytes(16_384.0);
/// The same bytes are taken to move this fast in each process, in large calls.
const BUFFERED: Rate = Rate(100.0 * MIB);

/// Calls of one sort, with the part of the job's run that they took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    pub count: f64,
    pub bytes: Bytes,
    pub time: Seconds,
}

/// How a job has used storage, as its agent or a log tells it.
#[derive(Default)]
pub struct Habits {
    pub small_reads: Calls,
    pub small_writes: Calls,
    pub metadata: Calls,
    /// Of less than 64 KiB each.
    pub syncs: Calls,
    /// Among which those calls were shared, if that is known.
    pub processes: u32,
    pub busiest_directory: Option<String>,
    pub losses: Losses,
}

impl Habits {
    pub fn of(usage: &[Usage], losses: &Losses) -> Self {
        let mut all = Usage::default();
        usage.iter().for_each(|usage| all.add_after(usage));
        // What other jobs have added to its calls' time is a finding of its own.
        let own_share = (1.0 - losses.total().0 / all.sum(|_| true).job_s.max(1e-9)).max(0.0);
        let calls = |wanted: &dyn Fn(CallKind) -> bool| {
            let sum = all.sum(wanted);
            Calls {
                count: sum.calls as f64,
                bytes: Bytes::ZERO,
                time: Seconds(sum.job_s * own_share),
            }
        };
        let small = |kind: CallKind| {
            let transfer = all.transfers()[usize::from(kind == CallKind::SmallWrite)];
            let (classes, moved) = (transfer.sizes.iter().zip(0..), Bytes::from(transfer.moved));
            // Beside large calls, the small ones' bytes are known only by their classes of size.
            let has_large = classes.clone().skip(SMALL_CLASSES).any(|(count, _)| *count > 0);
            let each =
                |(count, class): (&u64, usize)| Bytes::from(size_bound(class) / 2) * *count as f64;
            let estimate: Bytes = classes.take(SMALL_CLASSES).map(each).sum();
            Calls {
                bytes: if has_large { estimate.min(moved) } else { moved },
                ..calls(&|it| it == kind)
            }
        };
        Self {
            small_reads: small(CallKind::SmallRead),
            small_writes: small(CallKind::SmallWrite),
            metadata: calls(&CallKind::is_metadata),
            syncs: calls(&|kind| kind == CallKind::Sync),
            processes: 1,
            busiest_directory: all.directories.first().map(|directory| directory.path.clone()),
            losses: losses.clone(),
        }
    }

    /// Of a run of this length, the costliest first.
    pub fn findings(&self, run_time: Seconds) -> Vec<Finding> {
        let small = |code, calls: Calls, verb: &str| {
            let mean = calls.bytes / calls.count.max(1.0);
            let advice = format!(
                "It made {:.0} {verb}s of {mean} on average. Give them a buffer of 1 MiB or more.",
                calls.count
            );
            let is_habit = calls.count >= LEAST_CALLS && mean <= SMALL_MEAN;
            is_habit.then_some((
                code,
                calls.time - calls.bytes / (BUFFERED * f64::from(self.processes.max(1))),
                advice,
            ))
        };
        let place = self.busiest_directory.as_ref().map(|path| format!(", most of all in {path}"));
        let storm = format!(
            "It opened, closed, examined, made or removed files {:.0} times{}. Keep small files on a \
             node's own disk, or pack them into one.",
            self.metadata.count,
            place.unwrap_or_default()
        );
        let syncs = format!(
            "It synced {:.0} times with little to write. Sync once for many records.",
            self.syncs.count
        );
        let rival = self.losses.lost_to.first().and_then(|loss| loss.name.as_deref());
        let contention = format!(
            "It shared the storage with {}. Run them at different times.",
            rival.unwrap_or("other jobs")
        );
        let found = [
            small("small-writes", self.small_writes, "write"),
            small("small-reads", self.small_reads, "read"),
            (self.metadata.count >= LEAST_CALLS).then_some((
                "metadata-storm",
                self.metadata.time,
                storm,
            )),
            (self.syncs.count >= LEAST_SYNCS).then_some(("frequent-syncs", self.syncs.time, syncs)),
            Some(("contention", self.losses.total(), contention)),
        ];
        let least = LEAST_TIME.max(run_time * LEAST_SHARE);
        let costly = found.into_iter().flatten().filter(|(_, time, _)| *time >= least);
        let mut findings = Vec::from_iter(costly.map(|(code, time, advice)| Finding {
            code: code.into(),
            lost_s: (time.min(run_time).0 * 1e6).round() / 1e6,
            advice,
        }));
        findings.sort_by(|a, b| b.lost_s.total_cmp(&a.lost_s));
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes(habits: &Habits) -> Vec<(String, f64)> {
        let findings = habits.findings(Seconds(100.0)).into_iter();
        findings.map(|finding| (finding.code, finding.lost_s.round())).collect()
    }

    #[test]
    fn a_habit_is_priced_at_what_large_calls_would_save_and_a_cheap_one_is_left_out() {
        let calls = |count, bytes, time| Calls { count, bytes: Bytes(bytes), time: Seconds(time) };
        let mut habits = Habits {
            small_writes: calls(1e6, 1000.0 * MIB, 30.0),
            small_reads: calls(1e6, 1000.0 * MIB, 10.5),
            metadata: calls(1e5, 0.0, 40.0),
            syncs: calls(3.0, 0.0, 9.0),
            ..Habits::default()
        };
        assert_eq!(
            codes(&habits),
            [("metadata-storm".into(), 40.0), ("small-writes".into(), 20.0)]
        );
        (habits.metadata.time, habits.small_writes.count) = (Seconds(1.0), 2e4);
        assert_eq!(codes(&habits), []);
    }
}
