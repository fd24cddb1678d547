//! Reads the lanes of a job's threads, and frees those of the dead.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_control::node::{Counts, Doing, GateState, Reading, ThreadMeter};
use ebbtide_core::Seconds;
use ebbtide_native::layout::{Channel, Job, LANE_MOVING, LANE_SYNCING, LANE_WAITING, Lane};

use crate::procfs::Threads;

const REAP_EVERY: Seconds = Seconds(0.25);

#[derive(Default)]
pub struct Meter {
    threads: Vec<ThreadMeter>,
    read_at: Seconds,
    reaped_at: Seconds,
}

fn counts_of(lane: &Lane) -> Counts {
    // The shim adds to `stored` last, so an unchanged one means that the others go with it.
    let mut counts = Counts::default();
    for _ in 0..3 {
        counts = Counts {
            stored: lane.stored.load(SeqCst),
            tid: lane.tid.load(Relaxed),
            doing: match lane.state.load(Relaxed) {
                LANE_WAITING => Doing::Waiting,
                LANE_SYNCING => Doing::Syncing,
                _ => Doing::Moving,
            },
            pending: lane.pending.load(Relaxed).min(1 << 40),
            moved: lane.moved.load(Relaxed),
            stored_at: Seconds::from_nanos(lane.stored_at.load(Relaxed)),
            stalled: Seconds::from_nanos(lane.stalled_ns.load(Relaxed)),
            waited: Seconds::from_nanos(lane.waited_ns.load(Relaxed)),
        };
        if lane.stored.load(SeqCst) == counts.stored {
            break;
        }
    }
    counts
}

impl Meter {
    pub fn read(
        &mut self,
        now: Seconds,
        job: &Job,
        threads: &dyn Threads,
        gate: impl Fn(Channel) -> GateState,
    ) -> BTreeMap<Channel, Reading> {
        let lanes = job.used_lanes();
        self.threads.resize(lanes.len().max(self.threads.len()), ThreadMeter::default());
        let elapsed = now - std::mem::replace(&mut self.read_at, now);
        let reaps = now - self.reaped_at >= REAP_EVERY;
        if reaps {
            self.reaped_at = now;
        }
        let mut readings = BTreeMap::new();
        for (lane, thread) in lanes.iter().zip(&mut self.threads) {
            let Some(channel) = lane.channel() else { continue };
            let (counts, pid) = (counts_of(lane), lane.pid.load(Relaxed));
            let has_changed = thread.update(now, elapsed, counts);
            if reaps && counts.tid != 0 && !has_changed && !threads.is_alive(pid, counts.tid) {
                lane.pending.store(0, Relaxed);
                lane.state.store(LANE_MOVING, Relaxed);
                lane.tid.store(0, SeqCst);
            }
            if channel.target().is_some() && (counts.moved | counts.stored > 0 || counts.is_busy())
            {
                let reading = readings.entry(channel).or_default();
                thread.add_to(reading, now, gate(channel), || threads.state(pid, counts.tid));
            }
        }
        readings
    }
}
