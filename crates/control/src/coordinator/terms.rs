//! Turns the Scheduler's grants into terms for agents.

use std::collections::BTreeSet;

use ebbtide_core::{Grant, JobId, Seconds, TargetId};

use super::{Coordinator, Target};
use crate::streams::{Privileges, Role, Stream};
use ebbtide_wire::{Caching, Permits, Reply, Terms};

impl Coordinator {
    /// Nothing is done to the calls of a job that cannot be held.
    pub fn permits(&self, privileges: Privileges) -> Permits {
        let splits = self.enforces && !privileges.is_exempt;
        Permits { splits, writes_back: splits && self.flushes, spares_cached: self.governed }
    }

    /// Whether a phase is putting load on storage, or soon will.
    pub(super) fn is_busy(&self, id: JobId) -> bool {
        let phase = self.streams.phase(id);
        phase.is_active()
            && (phase.role == Role::InLine
                || (phase.role == Role::Cached && self.streams[id].writes))
    }

    /// How many of these phases are busy, and whether storage is what any of their jobs waits for.
    fn contention(&self, now: Seconds, phases: impl Iterator<Item = JobId>) -> (usize, bool) {
        phases.filter(|id| self.is_busy(*id)).fold((0, false), |(rivals, is_felt), id| {
            (rivals + 1, is_felt || self.feels_storage(now, id))
        })
    }

    pub(super) fn feels_storage(&self, now: Seconds, id: JobId) -> bool {
        let phase = self.streams.phase(id);
        !phase.deferral.lasts(now) && (phase.report.on_storage || self.streams[id].syncs)
    }

    pub(super) fn send_terms(&mut self, now: Seconds, target: TargetId) {
        let open = Vec::from_iter(self.targets[target.index()].open.iter().copied());
        let shared = open.iter().flat_map(|id| self.streams[*id].targets.iter().copied());
        for on in BTreeSet::from_iter(shared.filter(|on| *on != target).chain([target])) {
            let Target { open, is_planned, .. } = &self.targets[on.index()];
            let own = open.iter().copied().filter(|id| self.streams.phase(*id).osts.is_none());
            let (rivals, feels_storage) = self.contention(now, own);
            // The plan's jobs are there, though unseen.
            self.targets[on.index()].contention =
                (rivals + usize::from(*is_planned), feels_storage || *is_planned);
        }
        open.into_iter().for_each(|id| self.send_terms_to(now, id));
    }

    pub(super) fn send_terms_to(&mut self, now: Seconds, id: JobId) {
        if self.streams[id].phase.is_none() {
            return;
        }
        let grant = self.clear(id);
        let (controller, capacity) = self.governor(id);
        let expected = if controller.is_holding() { capacity.0 as f32 } else { 0.0 };
        let Stream { client, writes, privileges, ref targets, ref mut phase, .. } =
            self.streams[id];
        let phase = phase.as_mut().expect("it is in a phase");
        let each = targets.iter().map(|on| self.targets[on.index()].contention);
        let (rivals, feels_storage) =
            phase.osts.as_ref().map(|it| it.contention).or(each.max()).unwrap_or_default();
        // Flushing slows a job that never syncs, so it is done only when someone stands to gain. An
        // agent that can govern write-back does that instead, wherever cached writes are spared.
        let flush = self.flushes && rivals > 1 && feels_storage;
        let scheduled = phase.role != Role::Background;
        let limit = match grant {
            Some(Grant::Hold) => Some(0.0),
            Some(Grant::Limit(rate)) => Some(rate.0),
            Some(Grant::Open) | None => None,
        };
        let home = &self.targets[targets[0].index()];
        let terms = Terms {
            phase: phase.number,
            limit,
            flush: flush && writes && scheduled,
            contended: scheduled && rivals > 1,
            answered: phase.report.asked,
            age_ms: 0,
            // The agent counts all of the wait, and that before a deadline is free.
            max_wait_s: limit.and(Some((self.max_wait + phase.deferral.length(phase.began_at)).0)),
            caching: writes.then_some(Caching {
                writes_back: self.flushes && !privileges.is_exempt,
                spares_cached: self.governed,
                mount: home.mount,
                expected_bytes_per_s: if limit.is_none() && scheduled { expected } else { 0.0 },
            }),
        };
        let before = std::mem::replace(&mut phase.terms, terms);
        if terms != before {
            tracing::trace!("client {}: {terms:?}", client.0);
            self.replies.push_back((client, Reply::Terms(terms)));
            if terms.limit.is_none() && before != (Terms { caching: before.caching, ..terms }) {
                self.settle_losses(now, client);
            }
        }
    }
}
