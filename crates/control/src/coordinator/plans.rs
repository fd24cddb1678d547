//! The `periodic` policy: which streams are planned, and the timetables that their agents hold.

use ebbtide_core::periodic::{Draft, PlanCoordinator, Timetable, timetables_from};
use ebbtide_core::plan::{Figures, Periodic, Problem};
use ebbtide_core::{JobId, Rate, Seconds, TargetId};

use super::{ClientId, Coordinator};
use crate::controller::NEARLY_ALL;
use crate::record::JobRecord;
use ebbtide_wire::{LEASE, Reply, SlotRelease, Slots};

/// Plans are at most this far apart while there is reason to plan again.
const LONGEST_PAUSE: Seconds = Seconds(2.0);
/// No real job is steadier than this share of its period, whatever a few phases show.
const LEAST_JITTER: f64 = 0.005;
/// Jitter of this much may be the measuring, and a follower allows for it anyway.
const NOISE: Seconds = Seconds(0.02);

/// A phase that a plan leaves less than this share of its rate alone is as good as held.
const CRUMBS: f64 = 0.1;

/// Jobs to plan, and how far through an instance each was at a moment.
pub struct PlanOrder {
    pub ids: Vec<JobId>,
    pub problem: Problem,
    pub at: Seconds,
    pub done: Vec<Seconds>,
}

pub type Planned = Option<(Figures, Vec<(JobId, Timetable)>)>;

impl PlanOrder {
    pub fn fulfil(self) -> Planned {
        let (figures, timetables) = timetables_from(&self.problem, self.at, self.done)?;
        Some((figures, self.ids.into_iter().zip(timetables).collect()))
    }
}

pub struct Plans {
    pub plan_coordinator: PlanCoordinator,
    /// Of the plan in force.
    pub figures: Option<Figures>,
    serial: u64,
    max_wait: Seconds,
    renew_at: Seconds,
    order: Option<PlanOrder>,
}

impl Plans {
    pub fn new(max_wait: Seconds) -> Self {
        let (plan_coordinator, renew_at) =
            (PlanCoordinator::new(LONGEST_PAUSE), Seconds::UNLIMITED);
        Self { plan_coordinator, figures: None, serial: 0, max_wait, renew_at, order: None }
    }

    pub fn deadline(&self) -> Seconds {
        self.plan_coordinator.deadline().min(self.renew_at)
    }
}

impl Coordinator {
    /// Takes in what a job's record now says of it.
    pub fn review_io_pattern(&mut self, now: Seconds, client: ClientId, record: &JobRecord) {
        let Some(id) = self.writer(client).filter(|_| self.plans.is_some()) else { return };
        self.streams[id].ended_at = record.last_write();
        let profile = self.profile(id, record);
        let plan_coordinator = &mut self.plans.as_mut().expect("there are plans").plan_coordinator;
        match profile {
            Some(profile) => plan_coordinator.describe(now, id, profile),
            // One that keeps to its timetable is as periodic as it need be.
            None if plan_coordinator.enrolment(id).is_some() => {}
            None => plan_coordinator.forget(now, id),
        }
    }

    pub fn slot_release(&mut self, now: Seconds, client: ClientId, slot_release: SlotRelease) {
        let Some(plans) = self.plans.as_mut().filter(|it| it.serial == slot_release.serial) else {
            return;
        };
        for (id, _) in self.streams.of(client) {
            plans.plan_coordinator.hear(now, id, slot_release.notice());
        }
        self.conduct(now);
    }

    pub fn take_plan_order(&mut self) -> Option<PlanOrder> {
        self.plans.as_mut()?.order.take()
    }

    pub fn adopt(&mut self, now: Seconds, planned: Planned) {
        let Some(plans) = &mut self.plans else { return };
        let (figures, timetables) = planned.unzip();
        (plans.figures, plans.serial) = (figures, plans.serial + 1);
        let count = timetables.as_ref().map_or(0, Vec::len);
        figures.inspect(|figures| tracing::debug!("planned {count} jobs: {figures:?}"));
        for id in plans.plan_coordinator.adopt(now, timetables.unwrap_or_default()) {
            let stream = &self.streams[id];
            let slots = plans.plan_coordinator.enrolment(id).map(|(timetable, _)| Slots {
                serial: plans.serial,
                targets: stream
                    .targets
                    .iter()
                    .map(|on| self.targets[on.index()].name.clone())
                    .collect(),
                max_wait_s: Some(plans.max_wait.0),
                flush: self.flushes,
                ..Slots::of(timetable, now)
            });
            self.replies.push_back((stream.client, Reply::Slots(slots.unwrap_or_default())));
        }
        plans.renew_at = now;
        self.conduct(now);
    }

    pub(super) fn leave_plan(&mut self, now: Seconds, id: JobId) {
        let Some(plans) = &mut self.plans else { return };
        if plans.plan_coordinator.enrolment(id).is_some() {
            self.replies.push_back((self.streams[id].client, Reply::Slots(Slots::default())));
        }
        plans.plan_coordinator.forget(now, id);
    }

    /// Withdraws every timetable, and carries on with these plans, if any.
    pub(super) fn drop_plans(&mut self, mut new: Option<Plans>) {
        if let Some(old) = &self.plans {
            let clients = old.plan_coordinator.enrolled().map(|id| self.streams[id].client);
            self.replies.extend(clients.map(|client| (client, Reply::Slots(Slots::default()))));
            new.iter_mut().for_each(|new| new.serial = old.serial + 1);
        }
        self.plans = new;
    }

    /// Moves the reservations on, renews leases, and orders a plan if one is due.
    pub(super) fn conduct(&mut self, now: Seconds) {
        let Some(plans) = &mut self.plans else { return };
        let mut changed = Vec::new();
        if plans.renew_at <= now {
            let online = self.targets.iter().filter(|it| it.is_planned).flat_map(|it| &it.open);
            for (id, phase) in online.filter_map(|id| Some((*id, self.scheduler.phase(*id)?))) {
                let rate = self.scheduler.grant(id).map(|grant| phase.rate_under(grant));
                let open = self.streams.phase(id);
                let is_held = rate.is_some_and(|rate| rate < phase.rate_alone() * CRUMBS);
                if is_held && !open.deferral.lasts(now) {
                    let age = now - open.began_at - open.deferral.length(open.began_at);
                    plans.plan_coordinator.complain(
                        now,
                        id,
                        age - phase.moved / phase.rate_alone(),
                    );
                }
            }
            let mut is_planned = vec![false; self.targets.len()];
            plans.renew_at = Seconds::UNLIMITED;
            for stream in plans.plan_coordinator.enrolled().map(|id| &self.streams[id]) {
                stream.targets.iter().for_each(|target| is_planned[target.index()] = true);
                self.replies.push_back((stream.client, Reply::Renew(())));
                plans.renew_at = now + LEASE / 3.0;
            }
            for ((target, is_planned), id) in self.targets.iter_mut().zip(is_planned).zip(0..) {
                let was_planned = std::mem::replace(&mut target.is_planned, is_planned);
                changed.extend((was_planned != is_planned).then_some(TargetId(id)));
            }
        }
        plans.plan_coordinator.advance(now, &mut self.events);
        if let Some(draft) = plans.plan_coordinator.draft(now) {
            let order = self.plan_order(now, draft);
            self.plans.as_mut().expect("there are plans").order = Some(order);
        }
        self.decide(now, &changed);
    }

    /// A job is planned only if all its writes go to one place.
    fn writer(&self, client: ClientId) -> Option<JobId> {
        let mut writers = self.streams.of(client).filter(|(_, stream)| stream.writes);
        writers.next().filter(|_| writers.next().is_none()).map(|(id, _)| id)
    }

    /// None for a job that is not periodic, that writes behind, that the page cache serves, or whose
    /// storage is unknown.
    fn profile(&self, id: JobId, record: &JobRecord) -> Option<Periodic> {
        let stream = &self.streams[id];
        let io_pattern = record.io_pattern().filter(|io_pattern| {
            io_pattern.writes
                && stream.has_felt_storage
                && !stream.has_drained
                && !stream.privileges.is_exempt
        })?;
        let pulse = io_pattern.rhythm.main;
        let mut controllers = stream.targets.iter().map(|on| &self.targets[on.index()].controller);
        let is_known = controllers.all(|it| it.learned().or(it.configured()).is_some());
        let job = Periodic {
            name: String::new(),
            nodes: stream.privileges.nodes,
            compute: pulse.pause,
            slack: Seconds::ZERO,
            volume: pulse.volume,
            rate: io_pattern.rate.min(Rate(1e15)),
            targets: stream.targets.clone(),
        };
        job.with_jitter((pulse.jitter - NOISE / pulse.period).max(LEAST_JITTER))
            .filter(|_| is_known && pulse.pause.0 > 0.0)
    }

    fn plan_order(&self, now: Seconds, Draft { ids, mut jobs }: Draft) -> PlanOrder {
        // Jobs that nearly fill their storage are taken to fill it: a sliver would help nobody.
        let capacities = Vec::from_iter(self.targets.iter().map(|it| it.controller.capacity()));
        let mut bandwidths = capacities.clone();
        for job in &jobs {
            let each = job.rate / job.targets.len() as f64;
            for on in job.targets.iter().filter(|on| each >= capacities[on.index()] * NEARLY_ALL) {
                bandwidths[on.index()] = bandwidths[on.index()].min(each);
            }
        }
        for job in &mut jobs {
            let each = job.targets.iter().map(|on| bandwidths[on.index()]);
            job.rate =
                job.rate.min(each.fold(Rate::UNLIMITED, Rate::min) * job.targets.len() as f64);
        }
        let done = ids.iter().zip(&jobs).map(|(id, job)| self.done(now, *id, job)).collect();
        PlanOrder {
            problem: Problem {
                bandwidths,
                nodes: jobs.iter().map(|job| f64::from(job.nodes)).sum(),
                jobs,
            },
            ids,
            at: now,
            done,
        }
    }

    /// How far the stream is through an instance, in the time that this takes alone.
    fn done(&self, now: Seconds, id: JobId, job: &Periodic) -> Seconds {
        let stream = &self.streams[id];
        let enrolment = self.plans.as_ref().and_then(|plans| plans.plan_coordinator.enrolment(id));
        let ended_at = match (&stream.phase, enrolment) {
            (Some(phase), _) if phase.is_active() => {
                return job.pause() + ebbtide_core::Bytes::from(phase.report.moved) / job.rate;
            }
            (Some(phase), _) => phase.active_at,
            (None, Some((table, slot))) if table.start(slot) <= now => {
                return job.pause() + table.moved(slot, now) / job.rate;
            }
            // Its log comes only now and then.
            (None, Some((table, slot)))
                if slot > table.first && now - stream.ended_at > job.pause() =>
            {
                table.end(slot - 1)
            }
            (None, _) => stream.ended_at,
        };
        (now - ended_at).max(Seconds::ZERO).min(job.pause())
    }
}
