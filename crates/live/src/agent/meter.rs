//! Reads the lanes of a job's threads, and sums them up for each channel.
//!
//! Rates are taken from one completed call to the next, thread by thread, so they are exact after
//! a single call however coarse the calls are.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_core::units::KIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_native::layout::{Channel, Job, LANE_MOVING, LANE_SYNCING, LANE_WAITING, Lane};

use crate::procfs::Threads;

/// A thread is in a burst, and not just logging, from this much in a call or a tenth of a second.
const BULK: Bytes = Bytes(64.0 * KIB);
const BULK_MEMORY: Seconds = Seconds(0.1);
/// A thread counts as still at it for a little longer than its usual pause, within these bounds.
const SHORTEST_LINGER: Seconds = Seconds(0.012);
const LONGEST_LINGER: Seconds = Seconds(0.15);
/// A call that has not returned after this long is looked up in `/proc`, and again at intervals.
const STUCK: Seconds = Seconds(0.008);
const LOOK_AGAIN: Seconds = Seconds(0.1);
const REAP_EVERY: Seconds = Seconds(0.25);

/// One channel at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// Since the job started.
    pub moved: u64,
    pub stored: u64,
    pub in_flight: u64,
    /// Threads in a burst, and those of them that stand at the gate or are in a call.
    pub threads: u32,
    pub waiting: u32,
    pub in_call: u32,
    pub rate: Rate,
    pub potential: Rate,
    pub syncing: bool,
    /// Some thread is asleep in a call.
    pub blocked: bool,
    /// When a thread in a burst last moved a byte.
    pub moved_at: Seconds,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    tid: u32,
    state: u32,
    pending: u64,
    moved: u64,
    stored: u64,
    stored_at: u64,
    /// On storage or at the gate.
    spent_ns: u64,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    last: Counts,
    /// As of the last call that reached storage.
    at_store: Counts,
    in_burst: bool,
    recent: Bytes,
    moved_at: Seconds,
    changed_at: Seconds,
    /// Its kernel state when last looked up, and when that was.
    looked_up: Option<(char, Seconds)>,
    /// The bytes and length of its last cycle, from one store to the next.
    cycle: Option<(Bytes, Seconds)>,
    /// Fading sums of bytes, and of the time spent on anything but storage.
    worked: (Bytes, Seconds),
    pause: Seconds,
    /// Cycles in a row spent almost wholly on storage.
    pressing: u32,
}

#[derive(Default)]
pub struct Meter {
    threads: Vec<Thread>,
    read_at: Seconds,
    reaped_at: Seconds,
}

impl Counts {
    fn of(lane: &Lane) -> Self {
        // The shim adds to `stored` last, so an unchanged one means that the others go with it.
        let mut counts = Self::default();
        for _ in 0..3 {
            counts = Self {
                stored: lane.stored.load(SeqCst),
                tid: lane.tid.load(Relaxed),
                state: lane.state.load(Relaxed),
                pending: lane.pending.load(Relaxed).min(1 << 40),
                moved: lane.moved.load(Relaxed),
                stored_at: lane.stored_at.load(Relaxed),
                spent_ns: lane.stalled_ns.load(Relaxed).wrapping_add(lane.waited_ns.load(Relaxed)),
            };
            if lane.stored.load(SeqCst) == counts.stored {
                break;
            }
        }
        counts
    }

    fn is_busy(&self) -> bool {
        self.pending > 0 || matches!(self.state, LANE_WAITING | LANE_SYNCING)
    }
}

impl Thread {
    fn update(&mut self, now: Seconds, elapsed: Seconds, counts: Counts) {
        let moved = Bytes::from(counts.moved.saturating_sub(self.last.moved));
        self.recent = (self.recent * (-elapsed.0 / BULK_MEMORY.0).exp() + moved).min(BULK * 2.0);
        if moved > Bytes::ZERO {
            self.moved_at = now;
        }
        if moved > Bytes::ZERO
            || (counts.pending, counts.state, counts.tid)
                != (self.last.pending, self.last.state, self.last.tid)
        {
            (self.changed_at, self.looked_up) = (now, None);
        }
        if counts.stored != self.at_store.stored {
            self.complete_cycle(counts);
        }
        self.last = counts;
    }

    fn complete_cycle(&mut self, counts: Counts) {
        let before = std::mem::replace(&mut self.at_store, counts);
        let bytes = Bytes::from(counts.stored.saturating_sub(before.stored));
        let spent = Seconds::from_nanos(counts.spent_ns.saturating_sub(before.spent_ns));
        let length = Seconds::from_nanos(counts.stored_at.saturating_sub(before.stored_at));
        let pause = length - spent;
        self.pressing = if pause < length * 0.2 { self.pressing.saturating_add(1) } else { 0 };
        if pause > LONGEST_LINGER || before.tid != counts.tid {
            // The first call of a burst: the time before it was no part of the burst.
            self.cycle = Some((bytes, spent.max(Seconds(1e-6))));
            (self.worked, self.pause) = (Default::default(), Seconds::ZERO);
        } else {
            self.cycle = Some((bytes, length.max(Seconds(1e-6))));
            self.worked = (self.worked.0 * 0.8 + bytes, self.worked.1 * 0.8 + pause);
            self.pause = (self.pause * 0.8).max(pause);
        }
    }

    /// Whether it is in a call or at the gate, and neither dead nor stopped there.
    fn is_busy(
        &mut self,
        now: Seconds,
        gate_closed: bool,
        state: impl Fn() -> Option<char>,
    ) -> bool {
        let every = match self.last.state {
            LANE_WAITING if gate_closed => LOOK_AGAIN * 10.0,
            LANE_WAITING => STUCK,
            _ => LOOK_AGAIN,
        };
        if !self.last.is_busy() || now - self.changed_at < STUCK {
            return self.last.is_busy();
        }
        if self.looked_up.is_none_or(|(_, at)| now - at >= every) {
            self.looked_up = Some((state().unwrap_or('X'), now));
        }
        matches!(self.looked_up, Some(('R' | 'S' | 'D', _)))
    }

    fn add_to(&mut self, reading: &mut Reading, now: Seconds, busy: bool) {
        let counts = self.last;
        let waiting = busy && counts.state == LANE_WAITING;
        let syncing = busy && counts.state == LANE_SYNCING;
        let bulk = self.recent >= BULK || Bytes::from(counts.pending) >= BULK || self.pressing >= 2;
        let lingers =
            now - self.moved_at < (self.pause * 1.5).max(SHORTEST_LINGER).min(LONGEST_LINGER);
        self.in_burst =
            waiting || syncing || ((busy || lingers) && (bulk || (busy && self.in_burst)));
        if !self.in_burst {
            self.cycle.take_if(|_| now - self.moved_at > LONGEST_LINGER);
            return;
        }
        reading.threads += 1;
        reading.waiting += u32::from(waiting);
        reading.in_call += u32::from(busy && !waiting);
        reading.in_flight += if busy { counts.pending } else { 0 };
        reading.syncing |= syncing;
        reading.blocked |= !waiting && busy && matches!(self.looked_up, Some(('S' | 'D', _)));
        reading.moved_at = reading.moved_at.max(if busy && !waiting { now } else { self.moved_at });
        if let Some((bytes, length)) = self.cycle {
            // A cycle that is overdue will turn out at least this slow.
            reading.rate += bytes / length.max(now - Seconds::from_nanos(counts.stored_at));
        }
        let (bytes, paused) = self.worked;
        reading.potential += if paused > Seconds::ZERO { bytes / paused } else { Rate::UNLIMITED };
    }
}

impl Meter {
    /// `gate_closed` tells whether threads have reason to stand at a channel's gate.
    pub fn read(
        &mut self,
        now: Seconds,
        job: &Job,
        threads: &dyn Threads,
        gate_closed: impl Fn(Channel) -> bool,
    ) -> BTreeMap<Channel, Reading> {
        let lanes = job.used_lanes();
        self.threads.resize(lanes.len().max(self.threads.len()), Thread::default());
        let elapsed = now - std::mem::replace(&mut self.read_at, now);
        let reaps = now - self.reaped_at >= REAP_EVERY;
        if reaps {
            self.reaped_at = now;
        }
        let mut readings = BTreeMap::new();
        for (lane, thread) in lanes.iter().zip(&mut self.threads) {
            let Some(channel) = lane.channel() else { continue };
            let (counts, pid) = (Counts::of(lane), lane.pid.load(Relaxed));
            thread.update(now, elapsed, counts);
            if reaps
                && counts.tid != 0
                && thread.changed_at < now
                && !threads.is_alive(pid, counts.tid)
            {
                lane.pending.store(0, Relaxed);
                lane.state.store(LANE_MOVING, Relaxed);
                lane.tid.store(0, SeqCst);
            }
            if channel.target().is_some() && (counts.moved > 0 || counts.is_busy()) {
                let reading: &mut Reading = readings.entry(channel).or_default();
                reading.moved = reading.moved.saturating_add(counts.moved);
                reading.stored = reading.stored.saturating_add(counts.stored);
                let busy =
                    thread.is_busy(now, gate_closed(channel), || threads.state(pid, counts.tid));
                thread.add_to(reading, now, busy);
            }
        }
        readings
    }
}
