//! How much a job may absorb, whether that pays, and how long its drains can wait.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::buffering::{Admission, FIRST_PERIOD, Occupancy, absorbing_pays};
use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_native::behind::Behind;

use super::Buffer;

/// Files are of one generation unless none has been open for this long between them.
const QUIET: Seconds = Seconds(0.4);
/// Local storage is judged once writes have been blocked there for this long, and afresh after the second time.
const JUDGED_AFTER: Seconds = Seconds(0.1);
const JUDGED_FOR: Seconds = Seconds(600.0);
/// Until a drain has been timed, the time limit is reckoned with this.
const LEAST_RATE: Rate = Rate(10.0 * MIB);
/// The backlog may need this share of the time that is left.
const OF_TIME_LEFT: f64 = 0.5;
/// The shim may write so much before the room is looked at again. With less than the second, a file is not begun.
const MOST_GRANTED: Bytes = Bytes(64.0 * MIB);
const LEAST_ROOM: Bytes = Bytes(MIB);

pub struct Pace {
    pub generation: u64,
    began_at: Option<Seconds>,
    period: Seconds,
    pub open_at: Seconds,
    /// Of the files of this generation that have been closed.
    pub size: Bytes,
    /// At which the latest drain went, and the best that shared storage has shown.
    drain: Option<Rate>,
    shared: Option<Rate>,
    pub has_probed: bool,
    /// The shim's counts of local bytes and time, as of this moment.
    counted: (u64, u64, Seconds),
}

fn counts(now: Seconds, memory: &Behind) -> (u64, u64, Seconds) {
    (memory.written.load(SeqCst), memory.writing_ns.load(SeqCst), now)
}

impl Pace {
    pub fn new(now: Seconds, memory: &Behind) -> Self {
        let (open_at, size) = Default::default();
        Self {
            generation: 0,
            began_at: None,
            period: FIRST_PERIOD,
            open_at,
            size,
            drain: None,
            shared: None,
            has_probed: false,
            counted: counts(now, memory),
        }
    }

    fn is_between(&self, now: Seconds) -> bool {
        self.began_at.is_none() || now - self.open_at >= QUIET
    }

    pub fn opened(&mut self, now: Seconds) {
        if self.is_between(now) {
            self.period = self.began_at.replace(now).map_or(self.period, |at| now - at);
            (self.generation, self.size) = (self.generation + 1, Bytes::ZERO);
        }
        self.open_at = now;
    }

    pub fn measured(&mut self, rate: Rate, is_drain: bool) {
        self.shared = Some(self.shared.map_or(rate, |best| best.max(rate)));
        self.drain = if is_drain { Some(rate) } else { self.drain.or(Some(rate)) };
    }
}

impl Buffer {
    fn local_rate(&mut self, now: Seconds) -> Option<Rate> {
        let (latest, first) = (counts(now, &self.memory), &mut self.pace.counted);
        if now - first.2 > JUDGED_FOR {
            *first = latest;
        }
        let time = Seconds::from_nanos(latest.1.saturating_sub(first.1));
        (time >= JUDGED_AFTER).then(|| Bytes::from(latest.0.saturating_sub(first.0)) / time)
    }

    pub(super) fn needs_probe(&mut self, now: Seconds) -> bool {
        !self.pace.has_probed && self.pace.shared.is_none() && self.local_rate(now).is_some()
    }

    pub(super) fn is_local_slower(&mut self, now: Seconds) -> bool {
        self.local_rate(now)
            .zip(self.pace.shared)
            .is_some_and(|(local, shared)| !absorbing_pays(local, shared))
    }

    fn occupancy(&self, now: Seconds) -> Occupancy {
        let facts = self.files.values().flat_map(|file| rustix::fs::fstat(&file.local));
        let pending = Bytes::from(facts.map(|it| it.st_blocks as u64 * 512).sum::<u64>());
        let time_left = self.circumstances.ends_at.map_or(Seconds::UNLIMITED, |at| at - now);
        let in_time = self.pace.drain.unwrap_or(LEAST_RATE) * time_left * OF_TIME_LEFT - pending;
        let waiting = self.backlog.entries.iter().flat_map(|entry| self.files.get(&entry.id));
        let generations = BTreeSet::from_iter(waiting.map(|file| file.generation)).len();
        Occupancy {
            generations,
            pending,
            room: self.room.left(pending).min(in_time).max(Bytes::ZERO),
        }
    }

    /// For a new file. A generation is taken to be as large as the last.
    pub(super) fn admit(&mut self, now: Seconds) -> Admission {
        if self.circumstances.absorbs_no_more || self.error().is_some() || self.is_local_slower(now)
        {
            return Admission::Direct;
        }
        match self.occupancy(now) {
            occupancy if self.pace.is_between(now) => {
                occupancy.admit(self.pace.size.max(LEAST_ROOM))
            }
            occupancy if occupancy.room < LEAST_ROOM => Admission::Direct,
            _ => Admission::Absorb,
        }
    }

    /// Returns whether there is room for a write of this size.
    pub(super) fn grant_room(&mut self, now: Seconds, size: Bytes) -> bool {
        let left = self.occupancy(now).room - size;
        self.memory.room.store((left / 2.0).min(MOST_GRANTED).max(Bytes::ZERO).0 as i64, SeqCst);
        left >= Bytes::ZERO
    }

    /// When the drain must begin for the job not to wait. It is past if the job is waiting already.
    pub fn due_at(&self, now: Seconds) -> Seconds {
        let Some(began_at) = self
            .pace
            .began_at
            .filter(|_| now >= self.hurried_until && !self.circumstances.absorbs_no_more)
        else {
            return Seconds::ZERO;
        };
        began_at
            + self.occupancy(now).slack(
                self.pace.size,
                self.pace.period,
                self.pace.drain.unwrap_or(Rate::UNLIMITED),
            )
    }
}
