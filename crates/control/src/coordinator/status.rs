//! What the coordinator has to say in `status`.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_core::forecast::Expected;
use ebbtide_core::periodic::Timetable;
use ebbtide_core::plan::Figures;
use ebbtide_core::{JobId, Rate, Seconds, TargetId};

use super::{ClientId, Coordinator, Target};
use crate::streams::Role;
use ebbtide_wire::Activity;
use ebbtide_wire::status::{FilesystemStatus, JobStatus, PlanStatus};

impl Target {
    fn learned(&self) -> Option<Rate> {
        self.osts.as_ref().and_then(|osts| osts.learned).or(self.controller.learned())
    }
}

impl Coordinator {
    /// What the job is doing now; the rest of its status is left blank.
    pub fn job_status(&self, now: Seconds, client: ClientId) -> JobStatus {
        let (mut status, mut rank) = (JobStatus::default(), 0);
        for (_, stream) in self.streams.of(client) {
            let Some(phase) = stream.phase.as_ref().filter(|phase| phase.is_active()) else {
                continue;
            };
            status.bytes_per_s += phase.rate();
            if phase.deferral.lasts(now) {
                continue;
            }
            let held =
                phase.terms.limit == Some(0.0) && phase.report.activity() == Activity::Waiting;
            if held {
                status.waiting_on = Some(self.targets[stream.targets[0].index()].name.clone());
            }
            rank = rank.max(if held { 3 } else { 1 + usize::from(stream.writes) });
            status.processes = status.processes.max(phase.report.processes);
        }
        if let Some((table, slot)) = self.enrolment(client) {
            let rate = table.rate(slot, now).0.0;
            let has_asked = slot > table.first && now >= table.end(slot - 1) + table.compute;
            rank = rank.max(if rate > 0.0 { 2 } else { 3 * usize::from(has_asked) });
            (status.planned, status.bytes_per_s) = (true, status.bytes_per_s + rate);
        }
        JobStatus { state: ["computing", "reading", "writing", "waiting"][rank].into(), ..status }
    }

    fn enrolment(&self, client: ClientId) -> Option<(&Timetable, i64)> {
        let plan_coordinator = &self.plans.as_ref()?.plan_coordinator;
        self.streams.of(client).find_map(|(id, _)| plan_coordinator.enrolment(id))
    }

    /// The job's next slots, if it has a timetable.
    pub fn slots(&self, client: ClientId, count: usize) -> Option<Vec<Expected>> {
        let (table, first) = self.enrolment(client)?;
        let slot =
            |slot| Expected { time: table.start(slot)..table.end(slot), bytes: table.volume };
        Some((first..).take(count).map(slot).collect())
    }

    /// Where the job has read or written or, if it has not yet and there is only one place, there.
    pub fn targets_of(&self, client: ClientId, writes: bool) -> Arc<[TargetId]> {
        let streams = self.streams.of(client).filter(|(_, stream)| stream.writes == writes);
        let targets: Arc<[_]> =
            streams.flat_map(|(_, stream)| stream.targets.iter().copied()).collect();
        if targets.is_empty() && self.targets.len() == 1 { [TargetId(0)].into() } else { targets }
    }

    pub fn all_targets_of(&self, client: ClientId) -> Vec<TargetId> {
        let all = self.streams.of(client).flat_map(|(_, stream)| stream.targets.iter().copied());
        BTreeSet::from_iter(all).into_iter().collect()
    }

    /// The bandwidth that has been learned, or else configured.
    pub fn capacity(&self, name: &str) -> Option<Rate> {
        let target = self.targets.iter().find(|target| target.name == name)?;
        target.learned().or(target.controller.configured())
    }

    pub fn storage_of(&self, client: ClientId) -> Vec<ebbtide_wire::StorageFacts> {
        let targets = self.all_targets_of(client).into_iter().map(|it| &self.targets[it.index()]);
        targets
            .map(|target| ebbtide_wire::StorageFacts {
                path: target.name.clone(),
                configured_bytes_per_s: target.controller.configured().map(|it| it.0),
                mount: target.mount,
            })
            .collect()
    }

    pub fn enforces(&self) -> bool {
        self.enforces
    }

    pub fn names(&self, targets: &[TargetId]) -> Vec<&str> {
        targets.iter().map(|target| self.targets[target.index()].name.as_str()).collect()
    }

    pub fn plan_status(&self) -> Option<PlanStatus> {
        let plans = self.plans.as_ref()?;
        let Figures { period_s, system_efficiency, max_dilation } = plans.figures?;
        let jobs = plans.plan_coordinator.enrolled().count() as u32;
        (jobs > 0).then_some(PlanStatus { period_s, system_efficiency, max_dilation, jobs })
    }

    pub fn filesystems(&self) -> Vec<FilesystemStatus> {
        let describe = |target: &Target| {
            let phases = || {
                target
                    .open
                    .iter()
                    .map(|id| self.streams.phase(*id))
                    .filter(|phase| phase.is_active())
            };
            let controller =
                target.osts.as_ref().map_or(&target.controller, |osts| &osts.controller);
            let state = match phases().count() {
                _ if target.is_planned => "planned",
                0 => "idle",
                _ if phases().any(|phase| phase.terms.limit.is_some()) => "coordinating",
                2.. if controller.gave_up().is_some() => "let-go",
                _ if controller.is_slowed() => "slowed",
                _ => "free",
            };
            let has_turn = |id: &&JobId| {
                let phase = self.streams.phase(**id);
                phase.is_active() && phase.role == Role::InLine && phase.terms.limit != Some(0.0)
            };
            FilesystemStatus {
                moving: target
                    .open
                    .iter()
                    .filter(has_turn)
                    .take(3)
                    .map(|id| self.streams[*id].client.0)
                    .collect(),
                path: target.name.clone(),
                configured_bytes_per_s: target.controller.configured().map(|rate| rate.0),
                learned_bytes_per_s: target.learned().map(|rate| rate.0),
                bytes_per_s: target.open.iter().fold(0.0, |sum, id| {
                    sum + self.streams.phase(*id).rate() / self.streams[*id].targets.len() as f64
                }),
                state: state.into(),
                ..FilesystemStatus::default()
            }
        };
        self.targets.iter().map(describe).collect()
    }
}
