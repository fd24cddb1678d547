//! Reads the thread counters of a job's threads, and frees those of the dead.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_control::node::{Counts, Doing, GateState, Reading, ThreadMeter};
use ebbtide_core::Seconds;
use ebbtide_host::procfs::Threads;
use ebbtide_native::layout::{
    Channel, Job, THREAD_COUNTER_MOVING, THREAD_COUNTER_SYNCING, THREAD_COUNTER_WAITING,
    ThreadCounter,
};

const REAP_EVERY: Seconds = Seconds(0.25);

#[derive(Default)]
pub struct Meter {
    threads: Vec<ThreadMeter>,
    read_at: Seconds,
    reaped_at: Seconds,
}

fn counts_of(thread_counter: &ThreadCounter) -> Counts {
    // The shim adds to `stored` last, so an unchanged one means that the others go with it.
    let mut counts = Counts::default();
    for _ in 0..3 {
        counts = Counts {
            stored: thread_counter.stored.load(SeqCst),
            tid: thread_counter.tid.load(Relaxed),
            doing: match thread_counter.state.load(Relaxed) {
                THREAD_COUNTER_WAITING => Doing::Waiting,
                THREAD_COUNTER_SYNCING => Doing::Syncing,
                _ => Doing::Moving,
            },
            pending: thread_counter.pending.load(Relaxed).min(1 << 40),
            moved: thread_counter.moved.load(Relaxed),
            stored_at: Seconds::from_nanos(thread_counter.stored_at.load(Relaxed)),
            stalled: Seconds::from_nanos(thread_counter.stalled_ns.load(Relaxed)),
            waited: Seconds::from_nanos(thread_counter.waited_ns.load(Relaxed)),
        };
        if thread_counter.stored.load(SeqCst) == counts.stored {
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
        let thread_counters = job.used_thread_counters();
        self.threads.resize(thread_counters.len().max(self.threads.len()), ThreadMeter::default());
        let elapsed = now - std::mem::replace(&mut self.read_at, now);
        let reaps = now - self.reaped_at >= REAP_EVERY;
        if reaps {
            self.reaped_at = now;
        }
        let mut readings = BTreeMap::new();
        for (thread_counter, thread) in thread_counters.iter().zip(&mut self.threads) {
            let Some(channel) = thread_counter.channel() else { continue };
            let (counts, pid) = (counts_of(thread_counter), thread_counter.pid.load(Relaxed));
            let has_changed = thread.update(now, elapsed, counts);
            if reaps && counts.tid != 0 && !has_changed && !threads.is_alive(pid, counts.tid) {
                thread_counter.pending.store(0, Relaxed);
                thread_counter.state.store(THREAD_COUNTER_MOVING, Relaxed);
                thread_counter.tid.store(0, SeqCst);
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
