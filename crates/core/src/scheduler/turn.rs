//! The Scheduler's record of one phase.

use super::Rules;
use super::deferral::Deferral;
use super::queue::QueueEntry;
use super::stripes::Stripes;
use crate::model::{Grant, Phase, Size};
use crate::policy::Priority;
use crate::units::{Bytes, Rate, Seconds};

/// Storage time that a phase of unknown size is first guessed to need.
const FIRST_GUESS: Seconds = Seconds(0.25);
/// Progress that is short of a mark by less than this share has reached it.
const NEARLY: f64 = 1e-3;

pub(super) struct Turn {
    pub phase: Phase,
    /// Its size before any outgrowing.
    pub first_size: Size,
    pub runs_ahead: bool,
    /// While it runs ahead on several targets, under `fill`.
    pub stripes: Option<Stripes>,
    pub grant: Grant,
    /// The grant that the caller last heard of.
    pub announced: Option<Grant>,
    /// The speed at which `phase.moved` is reckoned to grow.
    pub rate: Rate,
    /// The moment for which `phase.moved` and `phase.held` are true.
    pub reckoned_at: Seconds,
    /// Set while the job wants no bandwidth. An idle phase is out of the queue.
    pub idle_since: Option<Seconds>,
    /// Set while it keeps its turn; numbered in order of starting.
    pub started: Option<u64>,
    pub is_pinned: bool,
    pub round: Option<Bytes>,
    /// The progress at which it can next be interrupted.
    pub round_ends: Bytes,
    pub deferral: Option<Deferral>,
    /// What it had moved when a deferral last ended, which `phase` leaves out.
    pub earlier: Bytes,
    /// Held for `max_wait` already. It runs freely, out of the queue, so that a phase without end
    /// does not hold up everyone after it.
    pub overdue: bool,
    pub queue_entry: Option<QueueEntry>,
    /// It runs in a crowd, and that entry is not in the queue.
    pub is_parked: bool,
    /// The policy's latest answer.
    pub place: Option<Priority>,
    pub timer: Option<(Seconds, Alarm)>,
    /// It is waiting to be placed again.
    pub is_stale: bool,
    /// The last decision that gave it bandwidth.
    pub served_in: u64,
    /// Its index among the phases in progress.
    pub slot: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Alarm {
    Held(Seconds),
    Reached(Bytes),
    Due,
}

/// A job's word comes before a forecast, and that before a guess.
pub(super) fn size_of(told: Option<Bytes>, forecast: Option<Bytes>, bandwidth: Rate) -> Size {
    let known = told.map(Size::Told).or(forecast.map(Size::Forecast));
    known.filter(|size| size.bytes() > Bytes::ZERO).unwrap_or(first_guess(bandwidth))
}

fn first_guess(bandwidth: Rate) -> Size {
    Size::Guess(bandwidth * FIRST_GUESS)
}

impl Turn {
    pub fn new(phase: Phase, slot: usize) -> Self {
        Self {
            reckoned_at: phase.asked_at,
            first_size: phase.size,
            runs_ahead: false,
            stripes: None,
            phase,
            grant: Grant::Hold,
            announced: None,
            rate: Rate::ZERO,
            idle_since: None,
            started: None,
            is_pinned: false,
            round: None,
            round_ends: Bytes::UNLIMITED,
            deferral: None,
            earlier: Bytes::ZERO,
            overdue: false,
            queue_entry: None,
            is_parked: false,
            place: None,
            timer: None,
            is_stale: false,
            served_in: 0,
            slot,
        }
    }

    pub fn reckon(&mut self, now: Seconds) {
        let elapsed = now - self.reckoned_at;
        let moved = match &mut self.stripes {
            Some(stripes) => stripes.reckon(&self.phase, elapsed),
            None => self.phase.moved + self.rate * elapsed,
        };
        self.phase.moved = match self.phase.size {
            // Only a report can show that a job was wrong about its own size.
            Size::Told(bytes) => moved.min(bytes.max(self.phase.moved)),
            _ => moved,
        };
        if self.grant != Grant::Open {
            self.phase.held += elapsed;
        }
        self.reckoned_at = now;
    }

    /// Gives the whole phase one grant.
    pub fn set_grant(&mut self, grant: Grant, rate: Rate) {
        (self.grant, self.rate) = (grant, rate);
        self.stripes.iter_mut().for_each(|stripes| stripes.set_all(&self.phase, grant, rate));
    }

    /// Replaces a size that the phase has outgrown, and returns whether it did.
    pub fn grow(&mut self) -> bool {
        let phase = &mut self.phase;
        let outgrown = phase.moved >= phase.size.outgrown_at();
        if outgrown {
            phase.size = Size::Guess((phase.moved * 2.0).max(first_guess(phase.bandwidth).bytes()));
        }
        outgrown
    }

    /// Its timer has run out. The mark is set outright, since rounding could leave the reckoning a
    /// hair short of it for ever.
    pub fn ring(&mut self, now: Seconds, rules: &Rules) {
        self.reckon(now);
        match self.timer.take() {
            Some((_, Alarm::Reached(mark))) => match &mut self.stripes {
                // Another stripe may have become the slowest.
                Some(_) if self.phase.moved < mark * (1.0 - NEARLY) => {}
                stripes => {
                    stripes
                        .iter_mut()
                        .for_each(|it| it.reach(&self.phase, mark * (1.0 + f64::EPSILON)));
                    self.phase.moved = self.phase.moved.max(mark);
                }
            },
            Some((_, Alarm::Held(mark))) => self.phase.held = self.phase.held.max(mark),
            Some((_, Alarm::Due)) | None => {}
        }
        self.overdue |= self.phase.held >= rules.max_wait && self.grant != Grant::Open;
        if self.phase.moved >= self.round_ends {
            self.round_ends = Bytes::UNLIMITED;
            self.started.take_if(|_| !rules.keep_started);
        }
    }

    /// It has bandwidth, and is to keep its turn for now.
    pub fn start(&mut self, number: u64) {
        self.started = Some(number);
        if let Some(round) = self.round {
            let end = round * ((self.phase.moved / round + 1e-9).floor() + 1.0);
            let is_last = matches!(self.phase.size, Size::Told(all) if end >= all * (1.0 - 1e-9));
            self.round_ends = if is_last { Bytes::UNLIMITED } else { end };
        }
    }

    /// The next moment at which this phase's standing changes by itself.
    pub fn next_alarm(&self, max_wait: Seconds) -> Option<(Seconds, Alarm)> {
        if let Some(Deferral { until, .. }) = self.deferral {
            return until.0.is_finite().then_some((until, Alarm::Due));
        }
        let mut mark = match self.phase.size {
            Size::Told(_) => Bytes::UNLIMITED,
            size => size.outgrown_at(),
        }
        .min(self.round_ends);
        if let Some(place) = self.place.filter(|place| place.review_at > self.phase.moved) {
            mark = mark.min(place.review_at);
        }
        let reached = if self.rate > Rate::ZERO {
            (mark - self.phase.moved) / self.rate
        } else {
            Seconds::UNLIMITED
        };
        let review = self.place.map(|place| place.review_held).filter(|at| *at > self.phase.held);
        let hold = review.map_or(max_wait, |review| review.min(max_wait));
        let held =
            if self.grant == Grant::Open { Seconds::UNLIMITED } else { hold - self.phase.held };
        let (after, alarm) = if held <= reached {
            (held, Alarm::Held(hold))
        } else {
            (reached, Alarm::Reached(mark))
        };
        after.0.is_finite().then(|| (self.reckoned_at + after.max(Seconds::ZERO), alarm))
    }
}
