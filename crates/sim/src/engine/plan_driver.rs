//! The `periodic` policy in virtual time: the plan coordinator, each job's follower, and their plans.
//!
//! Jobs are planned by what the scenario declares of them. Once all are there and will stay a while,
//! they get the plan that `ebbtide plan` makes; at other times, the daemon's quick one.

use std::collections::BTreeSet;

use ebbtide_core::elastic::Strategy;
use ebbtide_core::periodic::{
    Draft, Manners, PlanCoordinator, PlanFollower, Timetable, best_origin, timetables_from,
};
use ebbtide_core::plan::{Periodic, Plan, Problem, search};
use ebbtide_core::units::Ordered;
use ebbtide_core::{Bytes, Event, Grant, JobId, Seconds};

use super::runner::{Runner, State};
use super::storage::Storage;
use crate::scenario::{Job, Scenario};

/// A job with fewer iterations is served online.
const FEWEST_ITERATIONS: u64 = 4;
/// The full search is for jobs that stay together for this many cycles of the slowest.
const LONG_STAY: f64 = 20.0;

#[derive(Default)]
struct Part {
    /// None for a job that is not planned.
    profile: Option<Periodic>,
    follower: Option<PlanFollower>,
    alarm: Option<Seconds>,
}

pub struct PlanDriver<'a> {
    scenario: &'a Scenario,
    plan_coordinator: PlanCoordinator,
    parts: Vec<Part>,
    /// When each job starts, and then its follower's deadlines.
    alarms: BTreeSet<(Ordered, JobId)>,
    /// How many jobs the full plan is for, until it has been made.
    full_cast: Option<usize>,
    /// The jobs whose grant may have changed, or who may have lost their slot.
    pub changed: Vec<JobId>,
    /// A phase with this little left when its slot ends has ended. Under interference, an overlap
    /// from rounding would make the next one longer, and so on until the plan fell apart.
    pub overrun: Seconds,
}

/// The standard deviation of the job's period, as a share.
fn jitter(job: &Job, profile: &Periodic) -> f64 {
    let deviation =
        |time: Seconds, variation: f64| time.0 * variation / (2.0 - variation) / 3f64.sqrt();
    let of_io = deviation(profile.io_time(), job.volume_variation);
    deviation(profile.compute, job.compute_variation).hypot(of_io) / profile.period().0
}

impl<'a> PlanDriver<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (mut parts, mut alarms) = (Vec::new(), BTreeSet::new());
        for (job, id) in scenario.jobs().iter().zip(0..) {
            let profile = scenario.periodic(job).and_then(|profile| match &scenario.plan {
                Some(given) => given.0.jobs.iter().any(|it| it.name == job.name).then_some(profile),
                None if job.iterations.is_some_and(|count| count < FEWEST_ITERATIONS) => None,
                // Resizing changes its pace.
                None if job.malleable.is_some() && scenario.elastic.strategy != Strategy::OFF => {
                    None
                }
                None => {
                    let jitter = jitter(job, &profile);
                    profile.with_jitter(jitter)
                }
            });
            let alarm = profile.is_some().then_some(job.start);
            alarms.extend(alarm.map(|at| (Ordered(at.0), JobId(id))));
            parts.push(Part { profile, follower: None, alarm });
        }
        let (plan_coordinator, full_cast) =
            (PlanCoordinator::new(Seconds::UNLIMITED), Some(alarms.len()));
        let io_times = parts.iter().filter_map(|part| Some(part.profile.as_ref()?.io_time()));
        let overrun = io_times.reduce(Seconds::min).unwrap_or_default() * 1e-7;
        Self { scenario, plan_coordinator, parts, alarms, full_cast, changed: Vec::new(), overrun }
    }

    /// Of a phase that is served online.
    pub fn complain(&mut self, now: Seconds, job: JobId, waited: Seconds) {
        self.plan_coordinator.complain(now, job, waited);
    }

    pub fn deadline(&self) -> Seconds {
        let alarm = self.alarms.first().map_or(Seconds::UNLIMITED, |(at, _)| Seconds(at.0));
        alarm.min(self.plan_coordinator.deadline())
    }

    /// None for a phase that is to be served online.
    pub fn grant(&self, now: Seconds, job: JobId) -> Option<Grant> {
        self.parts[job.index()].follower.as_ref()?.grant(now)
    }

    pub fn began(&mut self, now: Seconds, job: JobId) {
        self.act(now, job, |follower| follower.begin(now));
    }

    pub fn ended(&mut self, now: Seconds, job: JobId) {
        self.act(now, job, |follower| follower.end(now, now));
    }

    pub fn left(&mut self, now: Seconds, job: JobId) {
        self.set_alarm(job, None);
        self.parts[job.index()] = Part::default();
        self.plan_coordinator.forget(now, job);
    }

    pub fn advance(
        &mut self,
        now: Seconds,
        runners: &[Runner],
        storage: &Storage,
        events: &mut Vec<Event>,
    ) {
        while let Some(&(_, job)) = self.alarms.first().filter(|(at, _)| at.0 <= now.0) {
            self.set_alarm(job, None);
            match &self.parts[job.index()] {
                Part { follower: None, profile: Some(profile), .. } => {
                    self.plan_coordinator.describe(now, job, profile.clone());
                }
                _ => self.act(now, job, |follower| follower.advance(now, Bytes::ZERO, true)),
            }
        }
        if let Some(draft) = self.plan_coordinator.draft(now) {
            let timetables = self.timetables(now, draft, runners, storage);
            let manners = Manners {
                blur: now * 1e-12,
                max_wait: self.scenario.rules.max_wait,
                has_plan_coordinator: true,
            };
            for job in self.plan_coordinator.adopt(now, timetables) {
                let timetable =
                    self.plan_coordinator.enrolment(job).map(|(table, _)| table.clone());
                self.parts[job.index()].follower =
                    timetable.map(|it| PlanFollower::new(it, manners));
                self.set_alarm(job, None);
                let runner = &runners[job.index()];
                self.act(now, job, |follower| {
                    if runner.state == State::Moving {
                        follower.take_over(now, runner.waited(now));
                    }
                });
            }
        }
        self.plan_coordinator.advance(now, events);
    }

    fn act(&mut self, now: Seconds, job: JobId, act: impl FnOnce(&mut PlanFollower)) {
        self.changed.push(job);
        let place = &mut self.parts[job.index()].follower;
        let Some(follower) = place else { return };
        act(follower);
        follower.take_notice().into_iter().for_each(|it| self.plan_coordinator.hear(now, job, it));
        place.take_if(|follower| follower.has_given_up());
        let alarm = place.as_ref().map(|follower| follower.deadline(now));
        self.set_alarm(job, alarm);
    }

    fn set_alarm(&mut self, job: JobId, at: Option<Seconds>) {
        if let Some(old) = std::mem::replace(&mut self.parts[job.index()].alarm, at) {
            self.alarms.remove(&(Ordered(old.0), job));
        }
        self.alarms.extend(at.map(|at| (Ordered(at.0), job)));
    }

    fn timetables(
        &mut self,
        now: Seconds,
        Draft { ids, jobs }: Draft,
        runners: &[Runner],
        storage: &Storage,
    ) -> Vec<(JobId, Timetable)> {
        let done = |(id, job): (&JobId, &Periodic)| match &runners[id.index()] {
            runner if runner.state == State::Moving => {
                job.pause() + runner.moved(now, storage) / job.rate
            }
            runner => (now - runner.since).min(job.pause()),
        };
        let done: Vec<Seconds> = ids.iter().zip(&jobs).map(done).collect();
        let asks = ids.iter().zip(&jobs).zip(&done);
        let asks =
            asks.map(|((id, job), done)| (*id, now + (job.pause() - *done).max(Seconds::ZERO)));
        let asks: Vec<(JobId, Seconds)> = asks.collect();
        if let Some(given) = &self.scenario.plan {
            return self.placed(&given.0, &given.1, &asks);
        }
        let problem = self.scenario.problem_of(jobs);
        if self.full_cast.take_if(|count| *count == ids.len() && *count > 1).is_some()
            && self.stay(now, &ids) >= problem.shortest_period() * LONG_STAY
            && let Ok(search::Found { plan: Some(plan), .. }) =
                search::plan(&problem, &search::Settings::default())
        {
            return self.placed(&problem, &plan, &asks);
        }
        let timetables = timetables_from(&problem, now, done).map(|(_, tables)| tables);
        ids.into_iter().zip(timetables.unwrap_or_default()).collect()
    }

    /// Until the first of these jobs would end alone.
    fn stay(&self, now: Seconds, ids: &[JobId]) -> Seconds {
        let ends = ids.iter().map(|id| &self.scenario.jobs()[id.index()]).filter_map(|job| {
            Some(job.start + job.period(&self.scenario.storage) * job.iterations? as f64)
        });
        ends.fold(self.scenario.horizon, Seconds::min) - now
    }

    /// Timetables from a plan that has all these jobs, given when each next asks.
    fn placed(
        &self,
        problem: &Problem,
        plan: &Plan,
        asks: &[(JobId, Seconds)],
    ) -> Vec<(JobId, Timetable)> {
        let place = |&(id, ask): &(JobId, Seconds)| {
            let name = &self.scenario.jobs()[id.index()].name;
            (problem.jobs.iter().position(|job| job.name == *name).expect("it is planned"), ask)
        };
        let places: Vec<(usize, Seconds)> = asks.iter().map(place).collect();
        let origin = best_origin(problem, plan, &places);
        let timetable = |&(index, ask): &(usize, Seconds)| {
            let job = &problem.jobs[index];
            let table = Timetable::new(job, plan.period, &plan.instances[index], origin);
            Timetable { first: table.starting_from(ask - table.io_time() * 1e-6), ..table }
        };
        asks.iter().map(|(id, _)| *id).zip(places.iter().map(timetable)).collect()
    }
}
