//! What is true of the Scheduler whenever it has handled its events. Debug builds check it each time, so
//! every test and the fault simulation do. The cost is that of the phases that run, not of those that wait.

use super::{Scheduler, Sharing};
use crate::model::{Grant, JobId};
use crate::units::{Rate, Seconds};

impl Scheduler {
    pub(super) fn check_invariants(&self, now: Seconds) {
        debug_assert!(
            self.stale.is_empty() && self.touched.is_empty(),
            "a phase awaits a decision"
        );
        debug_assert!(
            self.deadline().is_none_or(|at| at >= now),
            "a deadline has been passed over"
        );
        debug_assert!(self.timers.len() <= self.active.len(), "a phase has left a timer behind");
        let turn_of = |job: &JobId| self.jobs[job.index()].turn.as_deref();
        for turn in self.running.iter().map(turn_of) {
            debug_assert!(turn.is_some(), "a phase that has ended holds bandwidth");
            let Some(turn) = turn else { continue };
            debug_assert_eq!(self.active[turn.slot], turn.phase.job);
            debug_assert!(turn.grant != Grant::Hold, "a phase that runs is held");
            debug_assert!(turn.announced == Some(turn.grant), "a grant has not been announced");
            debug_assert!(turn.rate >= Rate::ZERO && turn.phase.moved.0 >= 0.0);
        }
        for (job, grant) in &self.changes {
            let is_queued = turn_of(job).is_some_and(|turn| turn.queue_entry.is_some());
            debug_assert!(
                *grant == Grant::Open || is_queued,
                "an idle or overdue phase is held back"
            );
        }
        let enforced = self
            .running
            .iter()
            .flat_map(turn_of)
            .filter(|it| self.storage.enforces(&it.phase.targets));
        debug_assert!(
            self.rules.sharing != Sharing::Exclusive || enforced.count() <= 1,
            "two phases have the one turn"
        );
    }
}
