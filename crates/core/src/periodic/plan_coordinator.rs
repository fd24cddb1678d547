//! Decides who is planned and when to plan again, and keeps the planned bandwidth from the Scheduler.

use std::collections::{BTreeMap, BTreeSet};

use super::{Notice, Timetable};
use crate::model::{JobId, TargetId, grown};
use crate::plan::{MOST_JOBS, Periodic};
use crate::scheduler::Event;
use crate::units::{Ordered, Rate, Seconds};

/// A job has changed pace if its period or its volume is off by this share.
const CHANGE_OF_PACE: f64 = 0.1;
/// A job that gives up sits out 2, 4, 8… of its cycles, and this many at most.
const LONGEST_BENCH: f64 = 128.0;
/// Keeping to plans for this many cycles wipes the slate.
const GOOD_CONDUCT: f64 = 20.0;

struct PlannedJob {
    profile: Periodic,
    /// The profile that the latest plan was asked for with.
    drafted: Option<Periodic>,
    enrolment: Option<Enrolment>,
    seated_since: Option<Seconds>,
    /// In cycles.
    last_bench: f64,
    benched_until: Seconds,
}

struct Enrolment {
    timetable: Timetable,
    /// The one in use, or else the next.
    slot: i64,
    rate: Rate,
    until: Seconds,
}

/// The jobs that a plan is wanted for.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub ids: Vec<JobId>,
    pub jobs: Vec<Periodic>,
}

pub struct PlanCoordinator {
    members: BTreeMap<JobId, PlannedJob>,
    alarms: BTreeSet<(Ordered, JobId)>,
    /// By target: the rate, how many jobs it is for, and what the Scheduler was last told.
    reserved: Vec<(Rate, u32, Rate)>,
    touched: Vec<TargetId>,
    wanted_at: Seconds,
    /// Unlimited while a plan is being made.
    allowed_at: Seconds,
    longest_pause: Seconds,
    /// The shortest and the longest of the planned jobs'.
    cycles: (Seconds, Seconds),
}

impl PlanCoordinator {
    /// Plans are a cycle of the slowest job apart, or `longest_pause` if that is less.
    pub fn new(longest_pause: Seconds) -> Self {
        Self {
            members: BTreeMap::new(),
            alarms: BTreeSet::new(),
            reserved: Vec::new(),
            touched: Vec::new(),
            wanted_at: Seconds::UNLIMITED,
            allowed_at: Seconds::ZERO,
            longest_pause,
            cycles: (Seconds::UNLIMITED, Seconds::ZERO),
        }
    }

    /// The job is periodic, and this is the latest that is known of it. Its targets never change.
    pub fn describe(&mut self, now: Seconds, job: JobId, profile: Periodic) {
        let member = self.members.entry(job).or_insert_with(|| PlannedJob {
            profile: profile.clone(),
            drafted: None,
            enrolment: None,
            seated_since: None,
            last_bench: 1.0,
            benched_until: now,
        });
        let differs = |ratio: f64| ratio.ln().abs() > CHANGE_OF_PACE;
        if member.drafted.as_ref().is_none_or(|old| {
            differs(old.period() / profile.period()) || differs(old.volume / profile.volume)
        }) {
            self.wanted_at = self.wanted_at.min(member.benched_until.max(now));
        }
        member.profile = profile;
    }

    /// The job has left, or is periodic no more.
    pub fn forget(&mut self, now: Seconds, job: JobId) {
        self.unseat(job);
        if self.members.remove(&job).is_some_and(|member| member.drafted.is_some()) {
            self.wanted_at = self.wanted_at.min(now);
        }
    }

    /// From the follower of the timetable that the job has now.
    pub fn hear(&mut self, now: Seconds, job: JobId, notice: Notice) {
        let Some(member) = self.members.get_mut(&job) else { return };
        let Some(enrolment) = &mut member.enrolment else { return };
        if let Notice::Vacated(slot) = notice {
            enrolment.slot = enrolment.slot.max(slot.min(enrolment.slot + 1) + 1);
            return self.reseat(now, job);
        }
        let cycle = member.profile.period();
        self.bench(now, job, cycle);
        self.unseat(job);
    }

    /// A phase that is served online has waited this long. If the plan leaves it too little, the
    /// plan is set aside for a while, in which its job may turn out to have a rhythm too.
    pub fn complain(&mut self, now: Seconds, job: JobId, waited: Seconds) {
        let is_left_out = self.enrolment(job).is_none();
        if is_left_out && waited > self.cycles.0 && self.allowed_at < Seconds::UNLIMITED {
            let longest =
                std::mem::replace(&mut self.cycles, (Seconds::UNLIMITED, Seconds::ZERO)).1;
            Vec::from_iter(self.members.keys().copied())
                .into_iter()
                .for_each(|job| self.bench(now, job, longest));
            (self.wanted_at, self.allowed_at) = (now, now);
        }
    }

    fn bench(&mut self, now: Seconds, job: JobId, cycle: Seconds) {
        let member = self.members.get_mut(&job).expect("it is a member");
        let kept_up = member.seated_since.take().is_some_and(|at| now - at > cycle * GOOD_CONDUCT);
        member.last_bench = if kept_up { 2.0 } else { LONGEST_BENCH.min(member.last_bench * 2.0) };
        member.benched_until = now + cycle * member.last_bench;
        member.drafted = None;
        self.wanted_at = self.wanted_at.min(member.benched_until);
    }

    /// The jobs to plan, if a plan is due. [`Plan coordinator::adopt`] must follow.
    pub fn draft(&mut self, now: Seconds) -> Option<Draft> {
        if now < self.wanted_at.max(self.allowed_at) {
            return None;
        }
        (self.wanted_at, self.allowed_at) = (Seconds::UNLIMITED, Seconds::UNLIMITED);
        let mut draft = Draft::default();
        for (&job, member) in &mut self.members {
            member.drafted = None;
            if member.benched_until > now {
                self.wanted_at = self.wanted_at.min(member.benched_until);
            } else if draft.ids.len() < MOST_JOBS {
                member.drafted = Some(member.profile.clone());
                draft.ids.push(job);
                draft.jobs.push(member.profile.clone());
            }
        }
        Some(draft)
    }

    /// Puts these timetables in the place of all earlier ones, and returns whose has changed.
    pub fn adopt(&mut self, now: Seconds, timetables: Vec<(JobId, Timetable)>) -> BTreeSet<JobId> {
        let mut changed = BTreeSet::from_iter(self.enrolled());
        changed.iter().for_each(|job| self.unseat(*job));
        for (job, timetable) in timetables {
            // It may have left since it was drafted.
            let member = self.members.get_mut(&job).filter(|member| member.drafted.is_some());
            let Some(member) = member else { continue };
            let slot = timetable.first;
            member.enrolment = Some(Enrolment { timetable, slot, rate: Rate::ZERO, until: now });
            member.seated_since.get_or_insert(now);
            self.reseat(now, job);
            changed.insert(job);
        }
        let cycles =
            self.members.values().filter_map(|it| Some(it.enrolment.as_ref()?.timetable.cycle()));
        self.cycles = cycles
            .fold((Seconds::UNLIMITED, Seconds::ZERO), |all, it| (all.0.min(it), all.1.max(it)));
        self.allowed_at = now + self.cycles.1.min(self.longest_pause);
        changed
    }

    /// Brings the reservations up to `now`, and adds what the Scheduler is to hear of them.
    pub fn advance(&mut self, now: Seconds, events: &mut Vec<Event>) {
        while let Some(&(_, job)) = self.alarms.first().filter(|(at, _)| at.0 <= now.0) {
            self.reseat(now, job);
        }
        for target in self.touched.drain(..) {
            let (rate, _, told) = &mut self.reserved[target.index()];
            if std::mem::replace(told, *rate) != *rate {
                events.push(Event::Reserved { target, rate: *rate });
            }
        }
    }

    /// When a reservation changes or a plan is due.
    pub fn deadline(&self) -> Seconds {
        let change = self.alarms.first().map_or(Seconds::UNLIMITED, |(at, _)| Seconds(at.0));
        change.min(self.wanted_at.max(self.allowed_at))
    }

    /// The jobs that have a timetable.
    pub fn enrolled(&self) -> impl Iterator<Item = JobId> {
        self.members.iter().filter(|(_, member)| member.enrolment.is_some()).map(|(job, _)| *job)
    }

    /// The job's timetable, and the slot that it is taken to be in or to use next.
    pub fn enrolment(&self, job: JobId) -> Option<(&Timetable, i64)> {
        self.members
            .get(&job)?
            .enrolment
            .as_ref()
            .map(|enrolment| (&enrolment.timetable, enrolment.slot))
    }

    fn unseat(&mut self, job: JobId) {
        self.reserve(job, Rate::ZERO);
        if let Some(enrolment) =
            self.members.get_mut(&job).and_then(|member| member.enrolment.take())
        {
            self.alarms.remove(&(Ordered(enrolment.until.0), job));
        }
    }

    fn reseat(&mut self, now: Seconds, job: JobId) {
        let enrolment = self.members.get_mut(&job).and_then(|member| member.enrolment.as_mut());
        let enrolment = enrolment.expect("it has a timetable");
        self.alarms.remove(&(Ordered(enrolment.until.0), job));
        if enrolment.timetable.end(enrolment.slot) <= now {
            enrolment.slot = enrolment.timetable.ending_after(now).max(enrolment.slot + 1);
        }
        let rate;
        (rate, enrolment.until) = enrolment.timetable.rate(enrolment.slot, now);
        self.alarms.insert((Ordered(enrolment.until.0), job));
        self.reserve(job, rate);
    }

    fn reserve(&mut self, job: JobId, rate: Rate) {
        let Some(PlannedJob { enrolment: Some(enrolment), profile, .. }) =
            self.members.get_mut(&job)
        else {
            return;
        };
        let old = std::mem::replace(&mut enrolment.rate, rate);
        for &target in profile.targets.iter().filter(|_| old != rate) {
            let (sum, jobs, _) = grown(&mut self.reserved, target.index());
            *jobs = *jobs + u32::from(rate.0 > 0.0) - u32::from(old.0 > 0.0);
            // Rounding error is not let pile up.
            *sum = if *jobs == 0 {
                Rate::ZERO
            } else {
                *sum + (rate - old) / profile.targets.len() as f64
            };
            self.touched.push(target);
        }
    }
}
