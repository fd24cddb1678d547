//! Phases that their jobs do not wait for yet, such as drains.
//!
//! They stand behind all others, in order of their deadlines, and the policy does not hear of them.
//! What is left of one at its deadline is a new phase to the policy and to `max_wait`.

use super::Scheduler;
use super::turn::{Turn, size_of};
use crate::model::{JobId, Size};
use crate::units::{Bytes, Seconds};

#[derive(Clone, Copy)]
pub(super) struct Deferral {
    pub until: Seconds,
    /// The earliest that `until` has been, which is its place in line. Progress can put a deadline
    /// back, and phases ordered by that would keep changing places.
    pub earliest: Seconds,
}

impl Scheduler {
    pub(super) fn defer(&mut self, job: JobId, until: Seconds) {
        let now = self.now;
        self.update(job, |_| false);
        let Some(turn) = self.jobs.get_mut(job.index()).and_then(|job| job.turn.as_mut()) else {
            return;
        };
        match (turn.deferral, until > now) {
            (None, false) => {}
            (None, true) => {
                self.policy.ended(now, &turn.phase, turn.idle_since.unwrap_or(now));
                turn.deferral = Some(Deferral { until, earliest: until });
                (turn.started, turn.place, turn.overdue) = (None, None, false);
                self.queue_changed = true;
            }
            (Some(Deferral { earliest, .. }), true) => {
                turn.deferral = Some(Deferral { until, earliest: earliest.min(until) });
            }
            (Some(_), false) => {
                turn.end_deferral(now);
                self.policy.began(now, &turn.phase);
                if turn.runs_ahead {
                    self.policy.spread(now, &turn.phase, true);
                }
                self.queue_changed = true;
            }
        }
    }
}

impl Turn {
    /// Leaves the rest of the phase, as if that had just begun. The job has been computing until now.
    pub(super) fn end_deferral(&mut self, now: Seconds) {
        let phase = &mut self.phase;
        let moved = std::mem::take(&mut phase.moved);
        phase.size = match phase.size {
            Size::Told(all) => size_of(Some(all - moved), None, phase.bandwidth),
            Size::Forecast(all) => size_of(None, Some(all - moved), phase.bandwidth),
            guess => guess,
        };
        phase.past.computed += now - phase.asked_at;
        phase.past.moved += moved;
        (phase.asked_at, phase.held) = (now, Seconds::ZERO);
        (self.deferral, self.first_size) = (None, phase.size);
        self.stripes
            .iter_mut()
            .for_each(|stripes| stripes.start_over(moved / phase.targets.len() as f64));
        (self.earlier, self.round_ends) = (self.earlier + moved, Bytes::UNLIMITED);
        self.idle_since = self.idle_since.map(|_| now);
    }

    /// From a count that runs from the phase's real beginning.
    pub(super) fn since_deferral(&self, bytes: Bytes) -> Bytes {
        (bytes - self.earlier).max(Bytes::ZERO)
    }
}
