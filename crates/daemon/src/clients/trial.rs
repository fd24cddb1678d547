//! Trial mode: enforcing by turns, and counting each job's phases by the block in which they began.

use ebbtide_core::Seconds;
use ebbtide_core::trial::Block;
use ebbtide_host::wall_clock;
use ebbtide_wire::TrialBlock;

use super::{ClientId, Clients};
use crate::config::{Config, Mode};

/// Of one job. Later ones are left out.
const MOST_BLOCKS: usize = 2000;

#[derive(Clone, Copy)]
pub(super) struct Trial {
    /// On the wall clock. It has run unbroken since.
    since: Seconds,
    block: Block,
    pub due_at: Seconds,
}

impl Clients {
    /// Whether jobs are only followed, for whatever reason.
    pub(super) fn observes(&self) -> bool {
        self.is_paused
            || self.config.mode == Mode::Observe
            || self.trial.is_some_and(|it| !it.block.enforces())
    }

    pub(super) fn acting(&self) -> Config {
        self.config.acting(self.observes())
    }

    pub(super) fn review_trial(&mut self, now: Seconds) {
        let (observed, length) = (self.observes(), self.config.trial_block);
        self.trial = (self.config.mode == Mode::Trial && !self.is_paused).then(|| {
            let wall = wall_clock();
            let block = Block::at(wall, length);
            let since =
                self.trial.filter(|it| it.block.length == length).map_or(wall, |it| it.since);
            Trial { since, block, due_at: now + (block.end() - wall) }
        });
        if self.observes() != observed {
            tracing::info!(enforces = observed, "a block of the trial begins");
            let acting = self.acting();
            self.coordinator.switch(now, acting.settings());
            self.resizing.configure(now, acting.elastic);
            self.review_standings(now);
        }
    }

    /// Takes the job's latest `count` phases.
    pub(super) fn count_in_trial(&mut self, now: Seconds, id: ClientId, count: usize) {
        let (Some(trial), Some(job)) = (self.trial, self.jobs.get_mut(&id)) else { return };
        let started_at = wall_clock() - (now - job.record.started_at);
        for phase in job.record.phases.iter().rev().take(count).rev() {
            let [start, end] = [phase.start_s, phase.end_s].map(|it| started_at + Seconds(it));
            let block = Block::counting(start, trial.block.length).filter(|_| start >= trial.since);
            let Some(block) = block else { continue };
            let (number, length_s) = (block.number, block.length.0);
            let known =
                job.trial.iter().rposition(|it| (it.number, it.length_s) == (number, length_s));
            let index = known.unwrap_or(job.trial.len());
            if known.is_none() && index < MOST_BLOCKS {
                let enforced = block.enforces();
                job.trial.push(TrialBlock { number, length_s, enforced, ..TrialBlock::default() });
            }
            if let Some(sums) = job.trial.get_mut(index) {
                sums.bytes = sums.bytes.saturating_add(phase.bytes);
                sums.io_s += (end - start).0;
                sums.overrun_s += (end - block.end()).0.max(0.0);
            }
        }
    }
}
