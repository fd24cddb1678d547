//! Keeps one job to its timetable.

use super::Timetable;
use crate::model::Grant;
use crate::units::{Bytes, Seconds};

/// A phase may take its slot this late, as a share of its time alone: with a plan coordinator, and without.
const LATE: (f64, f64) = (0.1, 0.5);
/// And this early, as shares of the job's cycle and of the phase's time alone.
const EARLY: (f64, f64) = (0.02, 0.2);
/// Each miss counts for this much of the one after it.
const FADING: f64 = 0.85;
/// The timetable is given up at three misses in a row, or at about two in five for long.
const MOST_MISSES: f64 = 2.5;
/// Without a plan coordinator, what a phase may move outside any slot, and in one slot, as shares of the
/// planned volume. The first lets small outputs pass between checkpoints.
const ALLOWANCE: (f64, f64) = (0.1, 1.25);

#[derive(Clone, Copy, Debug)]
pub struct Manners {
    /// How far off the job's times may be for no fault of its own.
    pub blur: Seconds,
    /// A phase that its slot would hold back for longer is served online.
    pub max_wait: Seconds,
    /// With no plan coordinator, nothing is served online, and a phase waits for the next slot instead.
    pub has_plan_coordinator: bool,
}

/// What the plan coordinator is to hear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The job will use no more of this slot, or of any before it.
    Vacated(i64),
    GaveUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Computing,
    /// With what the phase had moved before this slot.
    InSlot(Bytes),
    /// In a phase that has no slot.
    Astray,
}

#[derive(Clone, Debug)]
pub struct PlanFollower {
    timetable: Timetable,
    manners: Manners,
    state: State,
    /// The one in use, or else the next.
    slot: i64,
    /// A phase that begins sooner is not the one that the slot is for.
    opens_at: Seconds,
    misses: f64,
    notice: Option<Notice>,
}

impl PlanFollower {
    pub fn new(timetable: Timetable, manners: Manners) -> Self {
        let (slot, opens_at) = (timetable.first, Seconds(f64::NEG_INFINITY));
        Self {
            timetable,
            manners,
            state: State::Computing,
            slot,
            opens_at,
            misses: 0.0,
            notice: None,
        }
    }

    pub fn timetable(&self) -> &Timetable {
        &self.timetable
    }

    pub fn begin(&mut self, now: Seconds) {
        self.advance(now, Bytes::ZERO, false);
        self.take_over(now, Seconds::ZERO);
    }

    /// For a phase that began before the timetable came, and has waited this long.
    pub fn take_over(&mut self, now: Seconds, waited: Seconds) {
        let fits = now >= self.opens_at && waited + self.held(now) <= self.manners.max_wait;
        self.state = if fits { State::InSlot(Bytes::ZERO) } else { State::Astray };
    }

    /// `at` is when the phase moved its last byte, and may be before `now`.
    pub fn end(&mut self, now: Seconds, at: Seconds) {
        if let State::InSlot(_) = std::mem::replace(&mut self.state, State::Computing) {
            if now + self.late() < self.timetable.end(self.slot) {
                self.notice = Some(Notice::Vacated(self.slot));
            }
            self.misses *= FADING;
            self.pass(self.slot, at);
        }
    }

    /// To be called by the deadline. `moved` is of the phase in progress, and `is_busy` says that it
    /// has more to move.
    pub fn advance(&mut self, now: Seconds, moved: Bytes, is_busy: bool) {
        let (table, is_alone) = (&self.timetable, !self.manners.has_plan_coordinator);
        match self.state {
            State::Astray if is_alone && moved > table.volume * ALLOWANCE.0 => {
                self.slot = self.slot.max(table.starting_from(now - self.late()));
                self.state = State::InSlot(Bytes::ZERO);
            }
            State::InSlot(before) if is_alone => {
                if now >= table.end(self.slot) && moved - before > table.volume * ALLOWANCE.1 {
                    self.slot = table.ending_after(now);
                    self.state = State::InSlot(moved);
                }
            }
            _ if now < self.last_call() => {}
            State::InSlot(_) if !is_busy => self.end(now, table.end(self.slot)),
            state => {
                let slot = self.slot.max(table.starting_from(now - self.late()) - 1);
                self.state = if state == State::Computing { state } else { State::Astray };
                self.pass(slot, Seconds::UNLIMITED);
                self.misses = self.misses * FADING + f64::from(!is_alone);
                let notice =
                    if self.has_given_up() { Notice::GaveUp } else { Notice::Vacated(slot) };
                self.notice = Some(notice);
            }
        }
    }

    /// None for a phase that has no slot.
    pub fn grant(&self, now: Seconds) -> Option<Grant> {
        let State::InSlot(_) = self.state else { return None };
        Some(match self.timetable.rate(self.slot, now) {
            (rate, until) if self.timetable.is_full(rate) || until == Seconds::UNLIMITED => {
                Grant::Open
            }
            (rate, _) if rate.0 > 0.0 => Grant::Limit(rate),
            _ => Grant::Hold,
        })
    }

    /// When the grant changes, or a slot is missed.
    pub fn deadline(&self, now: Seconds) -> Seconds {
        match self.state {
            State::InSlot(_) => self.timetable.rate(self.slot, now).1.min(self.last_call()),
            _ => self.last_call(),
        }
    }

    pub fn take_notice(&mut self) -> Option<Notice> {
        self.notice.take()
    }

    /// It is then of no more use.
    pub fn has_given_up(&self) -> bool {
        self.misses >= MOST_MISSES
    }

    fn late(&self) -> Seconds {
        let share = if self.manners.has_plan_coordinator { LATE.0 } else { LATE.1 };
        self.timetable.io_time() * share + self.manners.blur
    }

    /// When the slot is lost, as things stand.
    fn last_call(&self) -> Seconds {
        match self.state {
            State::Computing => self.timetable.start(self.slot) + self.late(),
            State::InSlot(_) => self.timetable.end(self.slot) + self.late() * 1.5,
            State::Astray => self.timetable.start(self.slot),
        }
    }

    /// Moves on from a slot. A job that ended its phase early may also come early to the next.
    fn pass(&mut self, slot: i64, ended_at: Seconds) {
        let table = &self.timetable;
        let early = table.cycle() * EARLY.0 + table.io_time() * EARLY.1 + self.manners.blur;
        self.opens_at = table.end(slot).min(ended_at) + table.compute - early;
        self.slot = slot + 1;
    }

    /// For how long the slot pauses or caps a phase that begins now.
    fn held(&self, now: Seconds) -> Seconds {
        let table = &self.timetable;
        let open = table.transfers(self.slot).filter(|(.., rate)| table.is_full(*rate));
        let open = open.map(|(start, end, _)| (end - start.max(now)).max(Seconds::ZERO));
        table.end(self.slot) - now - open.sum()
    }
}
