//! Lustre's object servers, each of which is a target to the Scheduler.
//!
//! A file system's OSTs are taken to be alike, and have one controller. It watches the OST where most phases
//! meet, and what it finds there goes for all. So a thousand OSTs cost one controller's work, and a pair of jobs
//! need not first be measured on whichever OST they happen to share.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_core::{Event, Grant, JobId, Rate, Seconds, TargetId};
use ebbtide_wire::{Clearance, Reply, Spread};

use super::decide::differs;
use super::{Coordinator, MOST_TARGETS};
use crate::ClientId;
use crate::controller::{Controller, Portion};
use crate::streams::{PhaseOsts, Role};

/// Over all file systems. Lustre allows one 8,150.
const MOST_OSTS: usize = 16_384;

/// One file system's.
pub(super) struct Osts {
    pub controller: Controller,
    /// By Lustre's index.
    ids: BTreeMap<u32, TargetId>,
    watched: Option<TargetId>,
    /// The bandwidth and enforcement that the Scheduler was last told, and of how many.
    pub told: Option<(Rate, bool, usize)>,
    /// As of the last sweep, the busy phases on each, by [`slot`].
    crowds: Vec<Vec<JobId>>,
    /// What the OSTs that were last in use deliver together.
    pub learned: Option<Rate>,
}

impl Default for Osts {
    fn default() -> Self {
        let (ids, watched, told, crowds, learned) = Default::default();
        Self { controller: Controller::new(None), ids, watched, told, crowds, learned }
    }
}

impl Osts {
    pub fn crowd(&self, ost: TargetId) -> &[JobId] {
        self.crowds.get(slot(ost)).map_or(&[], Vec::as_slice)
    }

    /// Of all the busy phases.
    pub fn stripes(&self) -> usize {
        self.crowds.iter().map(Vec::len).sum()
    }
}

/// An OST's place among those of all file systems.
fn slot(ost: TargetId) -> usize {
    ost.index() - MOST_TARGETS
}

fn ost_in(slot: usize) -> TargetId {
    TargetId((MOST_TARGETS + slot) as u32)
}

impl Coordinator {
    /// Returns the name of the phase's file system. Plans are for whole file systems, and go on without OSTs.
    pub fn spread(&mut self, now: Seconds, client: ClientId, spread: &Spread) -> Option<&str> {
        let id = self.streams.in_phase(client, spread.phase)?;
        let [on] = *self.streams[id].targets else { return None };
        if self.plans.is_none() {
            let targets = self.ost_ids(on, &spread.osts);
            self.place_on(id, targets, spread.runs_ahead);
            self.take_report(now, id, self.streams.phase(id).report);
            self.undecided.insert(on);
        }
        Some(&self.targets[on.index()].name)
    }

    fn ost_ids(&mut self, on: TargetId, indices: &[u32]) -> Arc<[TargetId]> {
        let (ids, all) =
            (&mut self.targets[on.index()].osts.get_or_insert_default().ids, &mut self.ost_indices);
        let mut targets = Vec::from_iter(indices.iter().filter_map(|&index| {
            if !ids.contains_key(&index) && all.len() >= MOST_OSTS {
                return None;
            }
            Some(*ids.entry(index).or_insert_with(|| {
                all.push(index);
                ost_in(all.len() - 1)
            }))
        }));
        targets.sort_unstable();
        targets.into()
    }

    fn place_on(&mut self, id: JobId, targets: Arc<[TargetId]>, runs_ahead: bool) {
        let phase = self.streams.phase_mut(id);
        let was_elsewhere = phase.osts.is_none();
        let osts = phase.osts.get_or_insert_default();
        (osts.targets, osts.runs_ahead) = (targets.clone(), runs_ahead);
        match phase.role {
            Role::InLine if targets.is_empty() => {
                self.withdraw(id);
                self.streams.phase_mut(id).role = Role::Cached;
            }
            Role::InLine => self.events.push(Event::Spread { job: id, targets, runs_ahead }),
            _ => {}
        }
        if was_elsewhere {
            self.on_targets(id, |target| target.controller.ended(id));
        }
    }

    /// Shows the controller a phase that is in line, if that is on the OST which it watches.
    pub(super) fn observe_on_ost(&mut self, now: Seconds, id: JobId) {
        let (phase, on) = (self.streams.phase(id), self.streams[id].targets[0]);
        let (Some(own), Some(osts)) = (&phase.osts, &mut self.targets[on.index()].osts) else {
            return;
        };
        let Some(watched) = osts.watched.filter(|it| own.targets.binary_search(it).is_ok()) else {
            return;
        };
        let mut portion = Portion::even(own.targets.len());
        if let Some(stripes) = self.scheduler.stripes(id) {
            let running = Vec::from_iter(stripes.filter(|it| it.1 != Grant::Hold).map(|it| it.0));
            if !running.is_empty() {
                portion.bytes = f64::from(running.contains(&watched)) / running.len() as f64;
            }
        }
        osts.controller.observe(now, id, &phase.as_told(now), portion, phase.wants(self.governed));
    }

    /// Finds who meets whom, and steps the controller on an OST where some do.
    pub(super) fn survey_osts(&mut self, now: Seconds, on: TargetId) {
        let Some(osts) = &mut self.targets[on.index()].osts else { return };
        let (mut crowds, target) = (std::mem::take(&mut osts.crowds), &self.targets[on.index()]);
        crowds.iter_mut().for_each(Vec::clear);
        crowds.resize(self.ost_indices.len(), Vec::new());
        let mut is_felt = vec![false; crowds.len()];
        let mut in_line = vec![0; crowds.len()];
        for &id in target.open.iter().filter(|id| self.is_busy(**id)) {
            let (phase, feels) = (self.streams.phase(id), self.feels_storage(now, id));
            for slot in phase.osts.iter().flat_map(|it| it.targets.iter().copied().map(slot)) {
                crowds[slot].push(id);
                is_felt[slot] |= feels;
                in_line[slot] += usize::from(phase.role == Role::InLine);
            }
        }
        let contention = |slot: usize| (crowds[slot].len(), is_felt[slot]);
        for &id in &target.open {
            if let Some(own) = &mut self.streams.phase_mut(id).osts {
                let most = own.targets.iter().map(|it| (contention(slot(*it)), Some(*it))).max();
                (own.contention, own.crowded) = most.unwrap_or_default();
            }
        }
        let in_use = Vec::from_iter((0..crowds.len()).filter(|slot| !crowds[*slot].is_empty()));
        self.watch(now, on, in_use.iter().map(|slot| (in_line[*slot], ost_in(*slot))));
        let osts = self.targets[on.index()].osts.as_mut().expect("it has OSTs");
        osts.controller.step(now, self.governed && self.enforces);
        let total = osts
            .controller
            .learned()
            .filter(|_| !in_use.is_empty())
            .map(|each| each * in_use.len() as f64);
        (osts.learned, osts.crowds) = (total.or(osts.learned), crowds);
    }

    /// The controller stays where it is for as long as phases meet there, or meet nowhere. `counts` has
    /// each OST that is in use, with the number of its phases that are in line.
    fn watch(
        &mut self,
        now: Seconds,
        on: TargetId,
        counts: impl Iterator<Item = (usize, TargetId)>,
    ) {
        let target = &mut self.targets[on.index()];
        let (osts, streams) = (target.osts.as_mut().expect("it has OSTs"), &self.streams);
        let is_in_line = |id: &&JobId| streams.phase(**id).role == Role::InLine;
        let best =
            counts.max_by_key(|&(count, ost)| (count.min(2), Some(ost) == osts.watched, count));
        osts.watched = best.map(|(_, ost)| ost).or(osts.watched);
        let is_there = |id: &&JobId| {
            let own = streams.phase(**id).osts.as_ref().zip(osts.watched);
            own.is_some_and(|(own, ost)| own.targets.binary_search(&ost).is_ok())
        };
        let there = Vec::from_iter(target.open.iter().filter(is_in_line).filter(is_there).copied());
        let members = Vec::from_iter(osts.controller.members());
        members
            .iter()
            .filter(|id| there.binary_search(id).is_err())
            .for_each(|id| osts.controller.ended(*id));
        there
            .into_iter()
            .filter(|id| members.binary_search(id).is_err())
            .for_each(|id| self.observe_on_ost(now, id));
    }

    /// Queues the events that bring the Scheduler up to date with the OSTs and their phases.
    pub(super) fn describe_osts(&mut self, on: TargetId) {
        let target = &mut self.targets[on.index()];
        let Some(Osts { controller, ids, told, .. }) = &mut target.osts else { return };
        let (bandwidth, enforced) =
            (controller.capacity(), self.enforces && (!self.governed || controller.is_holding()));
        if told.is_none_or(|(was, was_enforced, count)| {
            (was_enforced, count) != (enforced, ids.len()) || differs(was, bandwidth)
        }) {
            *told = Some((bandwidth, enforced, ids.len()));
            self.events.splice(
                ..0,
                ids.values().map(|&target| Event::Target { target, bandwidth, enforced }),
            );
        }
        for &job in &target.open {
            let phase = self.streams.phase_mut(job);
            if let Some(width) = phase
                .osts
                .as_ref()
                .filter(|_| phase.role == Role::InLine)
                .map(|it| it.targets.len())
            {
                let each = controller.demand_of(
                    &phase.report,
                    Portion::even(width),
                    phase.wants(self.governed),
                );
                self.events.extend(super::decide::change(job, phase, each * width as f64));
            }
        }
    }

    pub(super) fn note_ost_grants(&mut self, now: Seconds, on: TargetId) {
        let Some(Osts { controller, watched, .. }) = &mut self.targets[on.index()].osts else {
            return;
        };
        controller.granted(now, |id| match self.scheduler.stripes(id) {
            Some(mut stripes) => stripes.find(|it| Some(it.0) == *watched).map(|it| it.1),
            None => {
                Some(self.scheduler.grant(id)?.part(self.scheduler.phase(id)?.targets.len() as f64))
            }
        });
    }

    /// Tells a phase that runs ahead where it may. Returns the grant for the rest of it.
    pub(super) fn clear(&mut self, id: JobId) -> Option<Grant> {
        let (mut grant, mut osts) = (self.scheduler.grant(id), Vec::new());
        if let Some(stripes) =
            self.scheduler.stripes(id).filter(|_| matches!(grant, Some(Grant::Limit(_))))
        {
            let (open, rest): (Vec<_>, Vec<_>) = stripes.partition(|it| it.1 == Grant::Open);
            osts.extend(open.iter().map(|it| self.ost_indices[slot(it.0)]));
            osts.sort_unstable();
            grant = Some(Grant::Limit(rest.iter().map(|it| it.1.rate(Rate::ZERO)).sum()));
        }
        let (client, phase) = (self.streams[id].client, self.streams.phase_mut(id));
        if let Some(PhaseOsts { clear, .. }) = phase.osts.as_mut().filter(|it| it.clear != osts) {
            clear.clone_from(&osts);
            self.replies
                .push_back((client, Reply::Clearance(Clearance { phase: phase.number, osts })));
        }
        grant
    }
}
