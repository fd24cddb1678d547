//! Finds the phases in one channel's readings, and decides when the daemon should hear of them.

use ebbtide_core::{Bytes, Rate, Seconds};

use super::announcements::{Announcements, RankActivity};
use super::meter::Reading;
use ebbtide_wire::{Activity, Report, SLOWEST_REPORT};

/// A burst is announced from this size on, well before it can be held back, so that a small job
/// has its turn by the time that it needs it. So is one that storage has kept waiting for a while.
const ANNOUNCE_BYTES: u64 = 1 << 20;
const ANNOUNCE_AFTER: Seconds = Seconds(0.2);
/// A burst ends after this much quiet.
const QUIET: Seconds = Seconds(0.4);
/// Or this much, while a collective is exchanging data or a stated phase has more to come.
const QUIET_IN_CALL: Seconds = Seconds(5.0);
const QUIET_BETWEEN_STEPS: Seconds = Seconds(60.0);
/// Reports are this far apart while others want the same storage, and otherwise `CALM`.
pub const BRISK: Seconds = Seconds(0.02);
const CALM: Seconds = Seconds(0.1);
/// Whether storage or the cache serves a phase is judged on about this many of its latest bytes.
const STORAGE_MEMORY: f64 = (8 << 20) as f64;
/// A job that has waited for a cache to drain is on storage for this long after.
const AFTER_SYNC: Seconds = Seconds(0.1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FinishedPhase {
    pub start: Seconds,
    pub end: Seconds,
    pub bytes: u64,
    pub wait: Seconds,
    pub announced: Option<u64>,
    /// The most at once.
    pub processes: u32,
    /// What it would have reached if storage took no time.
    pub potential: Rate,
    /// It hardly ever waited for storage.
    pub cached: bool,
}

struct Burst {
    start: Seconds,
    end: Seconds,
    active_at: Seconds,
    /// The channel's counts before the burst.
    base: Reading,
    bytes: u64,
    wait: Seconds,
    /// The share of recent bytes that reached storage, and the bytes that it rests on.
    stored_share: (f64, f64),
    on_storage: bool,
    is_phase: bool,
    processes: u32,
    /// The time spent on anything but storage, and the time on storage.
    own_work: Seconds,
    stalled: Seconds,
    sent: Option<(Report, Seconds)>,
}

#[derive(Default)]
pub struct PhaseDetector {
    /// Of a drain of the job's that is not yet due, which is one thread's.
    pub drain_due_in: Option<Seconds>,
    last: Reading,
    rank_activity: RankActivity,
    synced_at: Seconds,
    announcements: Announcements,
    read_at: Seconds,
    burst: Option<Burst>,
}

impl Reading {
    /// Threads that have asked for the turn count as in a burst, unless their I/O shows already.
    pub fn add_askers(&mut self, askers: u32, is_paused: bool) {
        if askers > 0 {
            self.waiting = self.waiting.max(if is_paused { askers } else { 0 });
            self.threads = self.threads.max(askers).max(self.waiting + self.in_call);
            self.potential = Rate::UNLIMITED;
        }
    }

    /// The job is at a standstill, and the gate is why.
    pub fn is_held(&self) -> bool {
        self.waiting > 0 && self.in_call == 0
    }
}

impl PhaseDetector {
    /// Comes before each [`PhaseDetector::update`].
    pub fn hear(&mut self, rank_activity: RankActivity, synced_at: Seconds) {
        self.announcements.update(rank_activity);
        (self.rank_activity, self.synced_at) = (rank_activity, synced_at);
    }

    fn longest_quiet(&self, burst: &Burst) -> Seconds {
        let RankActivity { inside, inside_bytes, parties, between_steps, .. } = self.rank_activity;
        // A rank that has come early to the next collective does not keep this phase open, but one
        // that has yet to write what others have left with it does.
        let is_owing = burst.bytes < self.announcements.announced.saturating_sub(inside_bytes);
        let is_in_call = inside > 0 && (inside >= parties.unwrap_or(0) || is_owing);
        if between_steps && burst.bytes < self.announcements.stated {
            QUIET_BETWEEN_STEPS
        } else if is_in_call {
            QUIET_IN_CALL
        } else {
            QUIET
        }
    }

    /// Returns the phase that has just ended, if one has.
    pub fn update(&mut self, now: Seconds, reading: Reading) -> Option<FinishedPhase> {
        let before = std::mem::replace(&mut self.last, reading);
        let elapsed = now - std::mem::replace(&mut self.read_at, now);
        if reading.threads == 0 && !self.rank_activity.in_step {
            return match &self.burst {
                Some(burst) if now - burst.active_at >= self.longest_quiet(burst) => self.finish(),
                Some(_) => None,
                None => {
                    self.announcements.rest(reading.moved);
                    None
                }
            };
        }
        let burst = self.burst.get_or_insert(Burst {
            start: now,
            end: now,
            active_at: now,
            base: before,
            bytes: 0,
            wait: Seconds::ZERO,
            stored_share: (0.0, 0.0),
            on_storage: false,
            is_phase: false,
            processes: 0,
            own_work: Seconds::ZERO,
            stalled: Seconds::ZERO,
            sent: None,
        });
        burst.active_at = now;
        burst.end = burst.end.max(reading.moved_at);
        // A sync that comes long after its writes is a burst of its own.
        burst.bytes = (reading.moved.saturating_sub(burst.base.moved))
            .max(reading.stored.saturating_sub(burst.base.stored));
        if reading.is_held() {
            burst.wait += elapsed.min(now - burst.start);
        }
        let is_draining = reading.syncing > 0
            || (self.synced_at > burst.start && now - self.synced_at < AFTER_SYNC);
        burst.judge_storage(&before, &reading, is_draining);
        burst.processes = burst.processes.max(reading.threads);
        burst.own_work += Bytes::from(reading.moved.saturating_sub(before.moved))
            / reading.potential.max(Rate(1.0))
            * f64::from(reading.potential.0 > 0.0);
        burst.stalled += elapsed.min(now - burst.start) * f64::from(burst.on_storage);
        burst.is_phase |= self.rank_activity.in_step
            || burst.bytes.saturating_add(reading.in_flight) >= ANNOUNCE_BYTES
            || (burst.on_storage && now - burst.start >= ANNOUNCE_AFTER);
        None
    }

    /// Counts a wait that no reading has shown.
    pub fn add_wait(&mut self, time: Seconds) {
        self.burst.iter_mut().filter(|burst| burst.is_phase).for_each(|burst| burst.wait += time);
    }

    /// Ends the burst in progress.
    pub fn finish(&mut self) -> Option<FinishedPhase> {
        let announced = self.announcements.close(self.last.moved);
        let burst = self.burst.take().filter(|burst| burst.is_phase)?;
        // Small calls at its very end are part of it, if they were announced as such.
        let all = self.last.moved.saturating_sub(burst.base.moved);
        Some(FinishedPhase {
            start: burst.start,
            end: burst.end,
            bytes: burst.bytes.max(all.min(announced.unwrap_or(0))),
            wait: burst.wait,
            announced,
            processes: burst.processes,
            potential: Bytes::from(burst.bytes) / burst.own_work,
            cached: burst.stalled < (burst.end - burst.start) * 0.3,
        })
    }

    pub fn in_burst(&self) -> bool {
        self.burst.is_some()
    }

    pub fn in_phase(&self) -> bool {
        self.burst.as_ref().is_some_and(|burst| burst.is_phase)
    }

    /// Whether anything is moving data or waiting to, or has said that more is to come.
    pub fn is_busy(&self) -> bool {
        self.last.threads > 0 || self.rank_activity.in_step
    }

    /// Whether a rank is in an MPI-IO call, where it may be exchanging data.
    pub(super) fn is_in_call(&self) -> bool {
        self.rank_activity.inside > 0
    }

    pub fn is_on_storage(&self) -> bool {
        self.burst.as_ref().is_some_and(|burst| burst.on_storage)
    }

    pub fn waited(&self) -> Seconds {
        self.burst.as_ref().map_or(Seconds::ZERO, |burst| burst.wait)
    }

    pub fn bytes_moved(&self) -> u64 {
        self.burst.as_ref().map_or(0, |burst| burst.bytes)
    }

    /// The bytes that the burst has moved or is moving.
    pub fn bytes_asked(&self) -> u64 {
        self.burst.as_ref().map_or(0, |burst| burst.bytes.saturating_add(self.last.in_flight))
    }

    /// The report to send now, if the daemon is due one. The caller fills in the phase's number.
    pub fn report(&mut self, now: Seconds, contended: bool, unhindered: bool) -> Option<Report> {
        let (burst, reading) = (self.burst.as_mut().filter(|burst| burst.is_phase)?, &self.last);
        let activity = match reading {
            Reading { threads: 0, .. } => Activity::Idle,
            Reading { waiting: 1.., .. } => Activity::Waiting,
            Reading { syncing: 1.., measured: 0, .. } => Activity::Syncing,
            _ => Activity::Moving,
        };
        let report = Report {
            phase: 0,
            activity: activity.into(),
            moved: burst.bytes,
            stored: reading.stored.saturating_sub(burst.base.stored),
            in_flight: reading.in_flight,
            processes: reading.threads,
            rate: reading.rate().0.min(1e15),
            cycle_s: reading.cycle.0.min(1e6) as f32,
            potential: reading.potential.0,
            on_storage: burst.on_storage,
            unhindered,
            announced: self.announcements.announced,
            stated: self.announcements.stated,
            asked: self.rank_activity.asked,
            asking: self.rank_activity.asking > 0,
            unbroken: self.rank_activity.unbroken,
            due_in_s: self.drain_due_in.filter(|_| reading.threads <= 1).map(|it| it.0 as f32),
            ..Report::default()
        };
        let is_due = burst.sent.is_none_or(|(sent, at)| {
            let gist = |it: &Report| {
                let flags = [it.on_storage, it.unhindered, it.unbroken, it.due_in_s.is_some()];
                (it.activity, it.stated, it.asked, flags)
            };
            let at_rest = (sent.moved, sent.in_flight, report.in_flight) == (report.moved, 0, 0);
            let young = now - burst.start < QUIET;
            let every = if at_rest {
                SLOWEST_REPORT
            } else if contended || young {
                BRISK
            } else {
                CALM
            };
            gist(&sent) != gist(&report) || now - at >= every * 0.9
        });
        is_due.then(|| burst.sent.insert((report, now)).0)
    }
}

impl Burst {
    fn judge_storage(&mut self, before: &Reading, reading: &Reading, is_draining: bool) {
        let moved = reading.moved.saturating_sub(before.moved) as f64;
        let stored = reading.stored.saturating_sub(before.stored) as f64;
        let fade = (-moved / STORAGE_MEMORY).exp();
        self.stored_share =
            (self.stored_share.0 * fade + stored, self.stored_share.1 * fade + moved);
        // Until its first calls return, a sleeping thread is the only sign. Later one means little:
        // a cached write also sleeps now and then, on a journal or for memory.
        if is_draining || (reading.blocked && (self.bytes < ANNOUNCE_BYTES || stored > 0.0)) {
            self.on_storage = true;
        } else if moved > 0.0 {
            self.on_storage = self.stored_share.0 >= self.stored_share.1 * 0.4;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn moving(at: f64, moved: u64, stored: u64) -> Reading {
        Reading {
            moved,
            stored,
            threads: 1,
            in_call: 1,
            moved_at: Seconds(at),
            ..Reading::default()
        }
    }

    fn quiet(moved: u64) -> Reading {
        Reading { moved, ..Reading::default() }
    }

    #[test]
    fn a_phase_spans_short_gaps_and_ends_at_its_last_byte() {
        let mut detector = PhaseDetector::default();
        assert_eq!(detector.update(Seconds(0.5), quiet(300)), None);
        assert_eq!(detector.update(Seconds(1.0), moving(1.0, 300 + 5 * MIB, 0)), None);
        assert_eq!(detector.update(Seconds(1.3), quiet(300 + 5 * MIB)), None);
        assert_eq!(detector.report(Seconds(1.3), false, false).unwrap().activity(), Activity::Idle);
        assert_eq!(detector.update(Seconds(1.35), moving(1.35, 300 + 9 * MIB, 0)), None);
        let phase = FinishedPhase {
            start: Seconds(1.0),
            end: Seconds(1.35),
            bytes: 9 * MIB,
            wait: Seconds::ZERO,
            announced: None,
            processes: 1,
            potential: Rate::UNLIMITED,
            cached: true,
        };
        assert_eq!(detector.update(Seconds(1.85), quiet(400 + 9 * MIB)), Some(phase));
    }

    #[test]
    fn a_slow_collective_keeps_its_phase_open_and_an_early_rank_does_not() {
        let in_call = |inside: u32, announced| RankActivity {
            inside,
            inside_bytes: u64::from(inside) * MIB,
            announced: announced * MIB,
            parties: Some(4),
            ..RankActivity::default()
        };
        for (rank_activity, stays_open) in
            [(in_call(4, 9), true), (in_call(1, 9), true), (in_call(1, 6), false)]
        {
            let mut detector = PhaseDetector::default();
            detector.update(Seconds(1.0), moving(1.0, 5 * MIB, 0));
            detector.hear(rank_activity, Seconds::ZERO);
            assert_eq!(detector.update(Seconds(2.0), quiet(5 * MIB)).is_none(), stays_open);
        }
    }

    #[test]
    fn a_small_burst_is_no_phase() {
        let mut detector = PhaseDetector::default();
        detector.update(Seconds(1.0), moving(1.0, MIB / 2, MIB / 2));
        assert_eq!(detector.report(Seconds(1.0), true, false), None);
        assert_eq!(detector.update(Seconds(2.0), quiet(MIB / 2)), None);
        assert!(!detector.in_burst());
    }

    #[test]
    fn a_held_phase_stays_open_and_counts_its_wait() {
        let mut detector = PhaseDetector::default();
        detector.update(Seconds(1.0), moving(1.0, 5 * MIB, 5 * MIB));
        for second in 2..=5 {
            let held = Reading { threads: 1, waiting: 1, ..quiet(5 * MIB) };
            assert_eq!(detector.update(Seconds(second.into()), held), None);
        }
        assert_eq!(detector.finish().unwrap().wait, Seconds(4.0));
    }

    #[test]
    fn the_page_cache_is_told_from_storage() {
        let mut detector = PhaseDetector::default();
        detector.update(Seconds(1.0), moving(1.0, 50 * MIB, MIB));
        assert!(!detector.report(Seconds(1.0), false, false).unwrap().on_storage);
        detector.update(Seconds(1.2), moving(1.2, 70 * MIB, 21 * MIB));
        assert!(detector.report(Seconds(1.2), false, false).unwrap().on_storage);
    }
}
