//! Sums up the counts of a job's threads on one channel.
//!
//! Rates are taken from one completed call to another, thread by thread, so they are exact however
//! coarse the calls are.

use ebbtide_core::units::KIB;
use ebbtide_core::{Bytes, Rate, Seconds};

/// A thread is in a burst, and not just logging, from this much in a call or a tenth of a second.
const BULK: Bytes = Bytes(64.0 * KIB);
const BULK_MEMORY: Seconds = Seconds(0.1);
/// A thread counts as still at it for a little longer than its usual pause, within these bounds.
const SHORTEST_LINGER: Seconds = Seconds(0.012);
const LONGEST_LINGER: Seconds = Seconds(0.15);
/// A call that has not returned after this long is looked up in the kernel, and again at intervals.
const STUCK: Seconds = Seconds(0.008);
const LOOK_AGAIN: Seconds = Seconds(0.1);
/// Storage answers in spurts, so a rate is taken over as many calls as fill this time.
pub const SHORTEST_CYCLE: Seconds = Seconds(0.03);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum GateState {
    #[default]
    Open,
    /// Calls need budget.
    Limited,
    /// And no budget is coming.
    Paused,
}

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
    /// Those in a call that wait for a cache to drain.
    pub syncing: u32,
    /// To storage, of the threads that have completed a cycle.
    pub measured_rate: Rate,
    /// Those threads, and the others that wait for a cache to drain.
    pub measured: u32,
    pub unmeasured: u32,
    /// The longest time over which a thread took its part of that.
    pub cycle: Seconds,
    pub potential: Rate,
    /// Some thread is asleep in a call.
    pub blocked: bool,
    /// When a thread in a burst last moved a byte.
    pub moved_at: Seconds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Doing {
    /// In a read or a write if it has bytes pending, and else nothing that we see.
    #[default]
    Moving,
    Waiting,
    Syncing,
}

/// One thread's counters, which run from the job's start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub tid: u32,
    pub doing: Doing,
    pub pending: u64,
    pub moved: u64,
    pub stored: u64,
    pub stored_at: Seconds,
    /// Spent on storage, and at the gate.
    pub stalled: Seconds,
    pub waited: Seconds,
}

#[derive(Clone, Copy, Default)]
pub struct ThreadMeter {
    last: Counts,
    /// As of the last call that reached storage.
    at_store: Counts,
    in_burst: bool,
    recent: Bytes,
    moved_at: Seconds,
    changed_at: Seconds,
    /// Its kernel state when last looked up, and when that was.
    looked_up: Option<(char, Seconds)>,
    /// When the cycle in progress began, and what it had stored by then.
    cycle_start: Option<(Seconds, u64)>,
    /// What it had in flight as that began. A cycle covers it all, since pieces may land together.
    round: u64,
    /// The bytes and length of its last whole cycle.
    cycle: Option<(Bytes, Seconds)>,
    /// Fading sums of bytes, and of the time spent on anything but storage.
    worked: (Bytes, Seconds),
    pause: Seconds,
    /// Calls in a row that it spent almost wholly on storage.
    pressing: u32,
}

impl Reading {
    /// To storage. It is zero until some thread has been measured, and that one speaks for the rest.
    pub fn rate(&self) -> Rate {
        self.measured_rate * (1.0 + f64::from(self.unmeasured) / f64::from(self.measured.max(1)))
    }
}

impl Counts {
    pub fn is_busy(&self) -> bool {
        self.pending > 0 || self.doing != Doing::Moving
    }
}

impl ThreadMeter {
    /// Returns whether anything has changed.
    pub fn update(&mut self, now: Seconds, elapsed: Seconds, counts: Counts) -> bool {
        let moved = counts.moved.saturating_sub(self.last.moved);
        let moved = Bytes::from(moved.max(counts.stored.saturating_sub(self.last.stored)));
        self.recent = (self.recent * (-elapsed.0 / BULK_MEMORY.0).exp() + moved).min(BULK * 2.0);
        if moved > Bytes::ZERO {
            self.moved_at = now;
        }
        let state = |it: Counts| (it.pending, it.doing, it.tid);
        let has_changed = moved > Bytes::ZERO || state(counts) != state(self.last);
        if has_changed {
            (self.changed_at, self.looked_up) = (now, None);
        }
        if counts.stored != self.at_store.stored {
            self.note_stored(counts);
        }
        if self.round == 0 {
            self.round = counts.pending;
        }
        self.last = counts;
        has_changed
    }

    fn note_stored(&mut self, counts: Counts) {
        let before = std::mem::replace(&mut self.at_store, counts);
        let stalled = (counts.stalled - before.stalled).max(Seconds::ZERO);
        let length = (counts.stored_at - before.stored_at).max(Seconds::ZERO);
        let pause = (length - stalled - (counts.waited - before.waited)).max(Seconds::ZERO);
        self.pressing = if pause < length * 0.2 { self.pressing.saturating_add(1) } else { 0 };
        if pause > LONGEST_LINGER || before.tid != counts.tid || self.cycle_start.is_none() {
            // The first call of a burst, or after a pause: the time before it was no part of it.
            (self.cycle_start, self.cycle) =
                (Some((counts.stored_at - stalled, before.stored)), None);
            (self.worked, self.pause) = (Default::default(), Seconds::ZERO);
        } else {
            let bytes = counts.stored.saturating_sub(before.stored);
            let bytes = Bytes::from(bytes.max(counts.moved.saturating_sub(before.moved)));
            self.worked = (self.worked.0 * 0.8 + bytes, self.worked.1 * 0.8 + pause);
            self.pause = (self.pause * 0.8).max(pause);
        }
        let has_ended = |(at, stored): &(Seconds, u64)| {
            counts.stored_at - *at >= SHORTEST_CYCLE
                && (counts.doing != Doing::Syncing
                    || counts.stored.saturating_sub(*stored) >= self.round)
        };
        if let Some((at, stored)) = self.cycle_start.filter(has_ended) {
            self.cycle = Some((counts.stored.saturating_sub(stored).into(), counts.stored_at - at));
            (self.cycle_start, self.round) = (Some((counts.stored_at, counts.stored)), 0);
        }
    }

    /// Lustre's client sleeps in the state `I`, which does not count toward the load average.
    fn is_asleep(&self) -> bool {
        matches!(self.looked_up, Some(('S' | 'D' | 'I', _)))
    }

    /// Whether it is in a call or at the gate, and neither dead nor stopped there.
    fn is_busy(&mut self, now: Seconds, gate: GateState, state: impl Fn() -> Option<char>) -> bool {
        let every = match self.last.doing {
            Doing::Waiting if gate != GateState::Open => LOOK_AGAIN * 10.0,
            Doing::Waiting => STUCK,
            _ => LOOK_AGAIN,
        };
        if !self.last.is_busy() || now - self.changed_at < STUCK {
            return self.last.is_busy();
        }
        if self.looked_up.is_none_or(|(_, at)| now - at >= every) {
            self.looked_up = Some((state().unwrap_or('X'), now));
        }
        self.is_asleep() || matches!(self.looked_up, Some(('R', _)))
    }

    /// `state` gives the thread's state in the kernel, as `ps` shows it.
    pub fn add_to(
        &mut self,
        reading: &mut Reading,
        now: Seconds,
        gate: GateState,
        state: impl Fn() -> Option<char>,
    ) {
        let (counts, busy) = (self.last, self.is_busy(now, gate, state));
        reading.moved = reading.moved.saturating_add(counts.moved);
        reading.stored = reading.stored.saturating_add(counts.stored);
        let waiting = busy && counts.doing == Doing::Waiting;
        let syncing = busy && counts.doing == Doing::Syncing;
        let bulk = self.recent >= BULK || Bytes::from(counts.pending) >= BULK || self.pressing >= 2;
        let lingers =
            now - self.moved_at < (self.pause * 1.5).max(SHORTEST_LINGER).min(LONGEST_LINGER);
        self.in_burst =
            waiting || syncing || ((busy || lingers) && (bulk || (busy && self.in_burst)));
        let is_over = !self.in_burst && now - self.moved_at > LONGEST_LINGER;
        if is_over || (waiting && gate == GateState::Paused) {
            (self.cycle_start, self.cycle, self.round) = (None, None, 0);
        }
        if !self.in_burst {
            return;
        }
        reading.threads += 1;
        reading.waiting += u32::from(waiting);
        reading.in_call += u32::from(busy && !waiting);
        reading.syncing += u32::from(syncing);
        reading.in_flight += if busy { counts.pending } else { 0 };
        reading.blocked |= !waiting && busy && self.is_asleep();
        reading.moved_at = reading.moved_at.max(if busy && !waiting { now } else { self.moved_at });
        if let Some(((bytes, length), (at, stored))) = self.cycle.zip(self.cycle_start) {
            reading.cycle = reading.cycle.max(length);
            // A cycle that is overdue will turn out no faster than this.
            let most =
                Bytes::from(counts.stored.saturating_sub(stored).saturating_add(counts.pending));
            reading.measured += 1;
            reading.measured_rate +=
                (bytes / length).min(most.max(bytes) / (now - at).max(Seconds(1e-6)));
        } else {
            // A sync shows no size if its bytes were counted before the cache was found.
            let is_sizeless = busy && !waiting && self.looked_up.is_some() && counts.pending <= 1;
            reading.unmeasured += u32::from(syncing || is_sizeless);
        }
        let (bytes, paused) = self.worked;
        reading.potential += if paused > Seconds::ZERO { bytes / paused } else { Rate::UNLIMITED };
    }
}
