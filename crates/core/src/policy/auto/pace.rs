//! What `auto` does about a size that may be far too large: a forecast, or a hint.
//!
//! Such a phase stands far back in line, yet it may end at its very next byte. So it is never let fall
//! so far behind its shadow that the job would then have lost much of its life. When it reaches that
//! limit it goes first, until it has made up part of the lag.

use crate::model::{Phase, Size, grown};
use crate::shadow::Shadow;
use crate::units::{Bytes, Seconds};

/// The share of its life that a job may lose, which makes it 1.2 times as long.
const TOLERATED: f64 = 1.0 / 6.0;
/// Turns are no shorter than this, since a change of turn takes time on real storage.
const SHORTEST_TURN: Seconds = Seconds(0.1);
/// The lag is looked at no more often than after this share of the job's life.
const FINEST_STEP: f64 = 0.005;

pub enum Pace {
    /// It is to go first until it has moved this much.
    Behind(Bytes),
    /// It is safe until it has been held for this long in all.
    Safe(Seconds),
}

#[derive(Default)]
pub struct Pacer {
    /// By job, the progress up to which its phase goes first.
    goals: Vec<Bytes>,
}

/// The most that a job can lose by now, if its phase's size is in doubt.
pub fn allowance(now: Seconds, phase: &Phase) -> Option<Seconds> {
    matches!(phase.size, Size::Forecast(_)).then(|| (now - phase.past.started_at) * TOLERATED)
}

impl Pacer {
    pub fn began(&mut self, phase: &Phase) {
        *grown(&mut self.goals, phase.job.index()) = Bytes::ZERO;
    }

    /// Of a phase that the shadow is working on.
    pub fn pace(&mut self, now: Seconds, phase: &Phase, shadow: &Shadow) -> Pace {
        let Some(allowance) = allowance(now, phase) else { return Pace::Safe(Seconds::UNLIMITED) };
        let goal = &mut self.goals[phase.job.index()];
        if phase.moved < *goal {
            return Pace::Behind(*goal);
        }
        let (behind, lag) = shadow.lag(now, phase);
        let room = (allowance - shadow.owed(phase.job)).max(Seconds::ZERO);
        let step = (allowance / TOLERATED * FINEST_STEP).max(SHORTEST_TURN / 4.0);
        if lag <= Seconds::ZERO || lag + step <= room {
            return Pace::Safe(phase.held + (room - lag).max(step));
        }
        let part = 1.0 - (room / lag).min(1.0) / 2.0;
        *goal = phase.moved + (behind * part).max(phase.rate_alone() * SHORTEST_TURN);
        Pace::Behind(*goal)
    }
}
