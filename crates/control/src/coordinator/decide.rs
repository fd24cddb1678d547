//! Brings the controllers and the Scheduler up to date with each other, and acts on the result.

use ebbtide_core::{Event, Grant, JobId, Rate, Seconds, TargetId};

use super::{Coordinator, Target};
use crate::streams::OpenPhase;

/// A target with more open phases than a few is gone through whole only so often, for each of them.
/// In between, a decision touches just the phases that have spoken or whose grant has changed.
const FEW: usize = 32;
const SWEEP_EVERY: Seconds = Seconds(4e-6);
/// The same goes for the OSTs of all its phases, up to a pause that agents would notice.
const FEW_STRIPES: usize = 256;
const LONGEST_PAUSE: Seconds = Seconds(0.05);

pub(super) fn differs(a: Rate, b: Rate) -> bool {
    a != b && !(0.97..1.03).contains(&(a / b))
}

/// The event that tells the Scheduler of a phase's demand, if that is news.
pub(super) fn change(job: JobId, phase: &mut OpenPhase, demand: Rate) -> Option<Event> {
    // The processes that finish first don't make the phase a narrower one.
    let processes = phase.processes().max(phase.told.0);
    (processes != phase.told.0 || differs(demand, phase.told.1)).then(|| {
        phase.told = (processes, demand);
        Event::Changed { job, processes, demand }
    })
}

impl Coordinator {
    /// When a target that a decision is owed for is next to be gone through.
    pub(super) fn sweep_at(&self) -> Option<Seconds> {
        self.undecided.iter().map(|on| self.targets[on.index()].swept_until).reduce(Seconds::min)
    }

    /// When the Scheduler is next to be asked if nothing happens. Each stripe that ends in its shadow is a deadline,
    /// so on OSTs those share a sweep as reports do.
    pub(super) fn scheduler_due_at(&self) -> Option<Seconds> {
        let pauses = self.targets.iter().filter(|it| it.osts.is_some()).map(|it| it.swept_until);
        Some(pauses.fold(self.scheduler.deadline()?, Seconds::max))
    }

    pub(super) fn decide_what_is_owed(&mut self, now: Seconds) {
        match self.sweep_at() {
            None => {}
            Some(at) if at <= now => self.decide(now, &[]),
            // On OSTs, any decision costs as much as a sweep.
            Some(_) if !self.ost_indices.is_empty() => {}
            Some(_) => {
                let changed = self.scheduler.handle(now, self.events.drain(..));
                self.heard.extend(changed.iter().map(|(job, _)| *job));
                while let Some(id) = self.heard.pop() {
                    self.send_terms_to(now, id);
                }
            }
        }
    }

    pub(super) fn decide(&mut self, now: Seconds, targets: &[TargetId]) {
        self.undecided.extend(targets);
        let mut stale = std::mem::take(&mut self.undecided);
        let targets = &Vec::from_iter(stale.iter().copied());
        for target in targets {
            self.survey_osts(now, *target);
            self.count_losses(now, *target);
            match &mut self.targets[target.index()] {
                Target { controller, is_planned: true, .. } => controller.stand_by(now),
                Target { controller, .. } => controller.step(now, self.governed && self.enforces),
            }
        }
        // Seeing the grants can change the question, though each change can happen only once.
        loop {
            targets.iter().for_each(|target| self.describe(*target));
            let changed = self.scheduler.handle(now, self.events.drain(..));
            stale.extend(changed.iter().map(|(job, _)| self.streams[*job].targets[0]));
            if !targets.iter().any(|target| self.reconsider(now, *target)) {
                break;
            }
        }
        self.heard.clear();
        for id in stale {
            self.send_terms(now, id);
            let target = &mut self.targets[id.index()];
            let stripes = target.osts.as_ref().map_or(0, |it| it.stripes());
            let for_osts =
                (SWEEP_EVERY * stripes.saturating_sub(FEW_STRIPES) as f64).min(LONGEST_PAUSE);
            target.swept_until =
                now + SWEEP_EVERY * target.open.len().saturating_sub(FEW) as f64 + for_osts;
        }
    }

    /// Returns whether the grants on a target have changed what the Scheduler should be told.
    fn reconsider(&mut self, now: Seconds, on: TargetId) -> bool {
        let target = &mut self.targets[on.index()];
        // A first read could be an input stream with no end, so it is never made to wait.
        let steady = target.open.iter().copied().find(|id| {
            !self.streams[*id].writes
                && self.scheduler.grant(*id).is_some_and(|grant| grant != Grant::Open)
                && self.scheduler.phase(*id).is_some_and(|phase| phase.size.is_guess())
        });
        if let Some(id) = steady {
            self.withdraw(id);
            return true;
        }
        let width = |id| self.streams[id].targets.len() as f64;
        target.controller.granted(now, |id| Some(self.scheduler.grant(id)?.part(width(id))));
        self.note_ost_grants(now, on);
        false
    }

    /// Queues the events that bring the Scheduler up to date with a target's controller.
    pub(super) fn describe(&mut self, id: TargetId) {
        self.describe_osts(id);
        let target = &mut self.targets[id.index()];
        let bandwidth = target.controller.capacity();
        let is_holding = target.is_planned || target.controller.is_holding();
        let enforced = self.enforces && (!self.governed || is_holding);
        if target.told.is_none_or(|(told, was)| was != enforced || differs(told, bandwidth)) {
            target.told = Some((bandwidth, enforced));
            self.events.insert(0, Event::Target { target: id, bandwidth, enforced });
        }
        for (job, demand) in target.controller.demands() {
            // A stream with several targets goes by the first one's controller.
            if self.streams[job].targets[0] != id {
                continue;
            }
            let demand = demand * self.streams[job].targets.len() as f64;
            self.events.extend(change(job, self.streams.phase_mut(job), demand));
        }
    }
}
