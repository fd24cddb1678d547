//! Keeps decisions cheap where many phases run at once, as those of jobs that their nodes cap do.
//!
//! In such a crowd, a phase that runs freely on one target is parked: it leaves the queue, and its rate counts as
//! handed out. It comes back when it changes, when a better-placed phase needs its bandwidth, and in rotation,
//! since its place may shift as it runs. A decision then costs as much as it changes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::queue::{QueueEntry, Tier};
use super::{Scheduler, Sharing};
use crate::model::{Grant, JobId, TargetId, grown};
use crate::units::Rate;

/// Up to this many phases are all placed afresh at every decision.
pub(super) const CROWD: usize = 32;
/// In a crowd, a policy whose places shift as phases wait is asked about this many at each decision. A phase sees
/// about two decisions for each phase beside it, so it is placed afresh a few times in its life.
pub(super) const IN_ROTATION: usize = 2;

#[derive(Default)]
struct Lot {
    rates: BTreeMap<QueueEntry, Rate>,
    sum: Rate,
}

#[derive(Default)]
pub(super) struct Parked {
    by_target: Vec<Lot>,
    /// Kept only for a policy with weights, whose classes each have a leader.
    by_class: BTreeMap<(TargetId, u8), BTreeSet<QueueEntry>>,
    /// With the decision that parked each. Some have left since.
    rotation: VecDeque<(JobId, u64)>,
    count: usize,
}

impl Parked {
    /// The worst-placed on this target.
    pub fn last(&self, target: TargetId) -> Option<&QueueEntry> {
        self.by_target.get(target.index())?.rates.keys().next_back()
    }

    pub fn remove(&mut self, entry: &QueueEntry) {
        let home = entry.home.expect("a parked phase has one target");
        let lot = &mut self.by_target[home.index()];
        let rate = lot.rates.remove(entry).expect("it is parked");
        lot.sum = if lot.rates.is_empty() { Rate::ZERO } else { lot.sum - rate };
        self.by_class.get_mut(&(home, entry.class)).map(|class| class.remove(entry));
        self.count -= 1;
    }
}

impl Scheduler {
    /// After a decision.
    pub(super) fn park_crowd(&mut self) {
        if self.running.len() + self.parked.count <= CROWD || self.rules.sharing != Sharing::Fill {
            return;
        }
        let has_leaders = !self.policy.weights().is_empty();
        self.running.retain(|&job| {
            let turn = self.jobs[job.index()].turn.as_mut().expect("it runs");
            let is_steady = turn.grant == Grant::Open && turn.phase.targets.len() == 1;
            let tier = turn.started.map_or(Tier::Ranked, Tier::Started);
            let Some(entry) = turn.queue_entry.filter(|it| is_steady && it.tier == tier) else {
                return true;
            };
            let (home, rate) = (turn.phase.targets[0], turn.phase.rate_alone());
            let lot = grown(&mut self.parked.by_target, home.index());
            self.queue.remove(&entry);
            lot.rates.insert(entry, rate);
            lot.sum += rate;
            if has_leaders {
                self.parked.by_class.entry((home, entry.class)).or_default().insert(entry);
            }
            // The place of a phase that keeps its turn does not shift.
            self.parked.rotation.extend((tier == Tier::Ranked).then_some((job, self.decisions)));
            self.parked.count += 1;
            turn.is_parked = true;
            false
        });
    }

    /// Brings back the one whose turn it is to be placed again.
    pub(super) fn rotate_parked(&mut self) {
        while let Some((job, decision)) = self.parked.rotation.pop_front() {
            let turn = self.jobs[job.index()].turn.as_ref();
            if turn.is_some_and(|it| it.is_parked && it.served_in == decision) {
                return self.update(job, |_| false);
            }
        }
    }

    pub(super) fn unpark_leaders(&mut self) {
        let firsts = self.parked.by_class.values().filter_map(|class| Some(class.first()?.job));
        Vec::from_iter(firsts).into_iter().for_each(|job| self.update(job, |_| false));
    }

    /// Hands the parked phases their rates, as far as the storage still has them.
    pub(super) fn serve_parked(&mut self) {
        for target in (0..self.parked.by_target.len() as u32).map(TargetId) {
            self.storage.take(&[target], self.parked.by_target[target.index()].sum);
            while self.storage.is_overfull(target) && self.parked.last(target).is_some() {
                self.evict(target);
            }
        }
    }

    /// A target on which this phase needs what a worse-placed one has.
    pub(super) fn contested_by(&self, entry: &QueueEntry) -> Option<TargetId> {
        let phase =
            &self.jobs[entry.job.index()].turn.as_ref().filter(|_| self.parked.count > 0)?.phase;
        let need = phase.rate_alone() / phase.targets.len() as f64;
        phase.targets.iter().copied().find(|&target| {
            self.storage.spare(target) < need
                && self.parked.last(target).is_some_and(|last| last > entry)
        })
    }

    /// Puts the worst-placed parked phase back in line, in the middle of a decision.
    pub(super) fn evict(&mut self, target: TargetId) {
        let last = *self.parked.last(target).expect("some phase is parked");
        let rate = self.parked.by_target[target.index()].rates[&last];
        self.storage.give_back(target, rate);
        self.update(last.job, |_| false);
        self.place_stale();
        let turn = self.jobs[last.job.index()].turn.as_ref().expect("it runs");
        turn.queue_entry.into_iter().for_each(|entry| self.queue.visit(entry));
    }
}
