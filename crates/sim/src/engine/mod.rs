//! The event loop: jobs and storage on one side, the Scheduler on the other.
//!
//! Memory depends on the jobs and targets alone, never on the length of the run.

mod elastic_driver;
mod plan_driver;
mod runner;
mod storage;
mod write_behind;

use std::collections::BTreeSet;

use ebbtide_core::alarms::Alarms;
use ebbtide_core::policy::{Policy, PolicyMaker};
use ebbtide_core::{Bytes, Event, Grant, JobId, Rate, Request, Scheduler, Seconds, TargetId};
use elastic_driver::ElasticDriver;
use plan_driver::PlanDriver;
use runner::{Runner, State};
use storage::Storage;

use crate::outcome::{Outcome, Tally};
use crate::scenario::Scenario;

/// Moments this close, for their size, differ by rounding error, and count as one.
const SAME_MOMENT: f64 = 1e-13;

/// A phase that has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PhaseRecord {
    /// An index into the scenario's jobs.
    pub job: JobId,
    /// From 1, within its job.
    pub number: u64,
    pub asked_at: Seconds,
    /// When it first had bandwidth.
    pub started_at: Seconds,
    pub ended_at: Seconds,
    pub bytes: Bytes,
    pub wait: Seconds,
    pub alone: Seconds,
}

/// Watches a run. `()` watches nothing.
#[allow(unused_variables)]
pub trait Observer {
    fn phase(&mut self, record: &PhaseRecord) {}

    /// Nothing changes from `from` until `to`.
    fn interval(&mut self, from: Seconds, to: Seconds, run: &Run) {}
}

impl Observer for () {}

impl Observer for Vec<PhaseRecord> {
    fn phase(&mut self, record: &PhaseRecord) {
        self.push(*record);
    }
}

/// A simulation in progress, as an observer sees it.
pub struct Run<'a>(Source<'a>);

enum Source<'a> {
    Fluid(&'a Engine<'a>),
    /// The rates of the jobs that use the one target, and the nodes in use.
    Rates(&'a [(JobId, Rate)], u32),
}

impl<'a> Run<'a> {
    pub(crate) fn of_rates(rates: &'a [(JobId, Rate)], nodes: u32) -> Self {
        Self(Source::Rates(rates, nodes))
    }

    /// The rate of each job on each target that it is using.
    pub fn rates(&self) -> Box<dyn Iterator<Item = (JobId, TargetId, Rate)> + 'a> {
        match self.0 {
            Source::Fluid(engine) => {
                Box::new(engine.runners.iter().zip(0..).flat_map(|(runner, id)| {
                    runner.rates(&engine.storage).map(move |(on, rate)| (JobId(id), on, rate))
                }))
            }
            Source::Rates(rates, _) => Box::new(rates.iter().map(|it| (it.0, TargetId(0), it.1))),
        }
    }

    /// The jobs that are in a phase or a drain, each with its rate over all targets.
    pub fn phases(&self) -> Box<dyn Iterator<Item = (JobId, Rate)> + 'a> {
        match self.0 {
            Source::Fluid(engine) => {
                let moving = engine
                    .runners
                    .iter()
                    .zip(0..)
                    .filter(|(it, _)| it.state == State::Moving || it.is_draining());
                Box::new(moving.map(|(it, id)| {
                    (JobId(id), it.rates(&engine.storage).map(|(_, rate)| rate).sum())
                }))
            }
            Source::Rates(rates, _) => Box::new(rates.iter().copied()),
        }
    }

    pub fn nodes_in_use(&self) -> u32 {
        match self.0 {
            Source::Fluid(Engine { runners, now, .. }) => {
                let running =
                    runners.iter().filter(|it| it.state != State::Done && it.job.start <= *now);
                running.map(|runner| runner.size).sum()
            }
            Source::Rates(_, nodes) => nodes,
        }
    }
}

struct Engine<'a> {
    scenario: &'a Scenario,
    scheduler: Scheduler,
    /// If not, every grant would be open, and the Scheduler need not be asked.
    coordinates: bool,
    /// Under a policy that follows plans.
    plan_driver: Option<PlanDriver<'a>>,
    /// Under an elastic strategy.
    elastic_driver: Option<ElasticDriver<'a>>,
    storage: Storage,
    runners: Vec<Runner<'a>>,
    computing: Alarms,
    unfinished: usize,
    /// The phases whose progress is reported, in scenarios where the Scheduler's own reckoning can
    /// go wrong.
    reported: Option<BTreeSet<JobId>>,
    events: Vec<Event>,
    /// Events about targets, which go first.
    news: Vec<Event>,
    /// The jobs that have just finished on some of their targets.
    narrowed: BTreeSet<JobId>,
    grants: Vec<(JobId, Grant)>,
    now: Seconds,
}

pub fn simulate(
    scenario: &Scenario,
    policy: Box<dyn Policy>,
    observer: &mut impl Observer,
) -> Outcome {
    if let Some(client) = scenario.client {
        return crate::clients::simulate(scenario, client, policy, observer);
    }
    let mut run = Engine::new(scenario, policy);
    run.until(scenario.warmup, observer);
    let warm: Vec<Tally> = if scenario.warmup > Seconds::ZERO {
        run.tallies().collect()
    } else {
        vec![Tally::default(); run.runners.len()]
    };
    run.until(scenario.horizon, observer);
    let ends = run.runners.iter().map(|job| (job.state == State::Done).then_some(job.since));
    Outcome::new(scenario, run.now, run.tallies().zip(warm).map(|(all, warm)| all - warm).zip(ends))
}

impl Scenario {
    /// Simulates it, with nothing watching.
    pub fn under(&self, policy: &PolicyMaker) -> Outcome {
        simulate(self, policy.build(&self.parameters), &mut ())
    }
}

impl<'a> Engine<'a> {
    fn new(scenario: &'a Scenario, policy: Box<dyn Policy>) -> Self {
        let jobs = scenario.jobs();
        let plan_driver = policy.follows_plans().then(|| PlanDriver::new(scenario));
        let is_elastic = scenario.is_elastic();
        let can_stray = is_elastic
            || plan_driver.is_some()
            || scenario.rules.max_wait < Seconds::UNLIMITED
            || scenario.storage.buffer.is_some()
            || jobs.iter().any(|job| !job.scheduled);
        let mut run = Self {
            reported: can_stray.then(BTreeSet::new),
            coordinates: policy.coordinates(),
            scenario,
            scheduler: Scheduler::new(policy, scenario.rules),
            plan_driver,
            elastic_driver: is_elastic.then(|| ElasticDriver::new(scenario)),
            storage: Storage::new(scenario),
            runners: jobs
                .iter()
                .zip(0..)
                .map(|(j, id)| Runner::new(scenario, JobId(id), j))
                .collect(),
            computing: Alarms::default(),
            unfinished: jobs.len(),
            events: Vec::new(),
            news: Vec::new(),
            narrowed: BTreeSet::new(),
            grants: Vec::new(),
            now: Seconds::ZERO,
        };
        for (job, id) in jobs.iter().zip(0..) {
            run.compute(JobId(id), job.start);
        }
        run
    }

    fn tallies(&self) -> impl Iterator<Item = Tally> {
        self.runners.iter().map(|runner| runner.tally(self.now, &self.storage))
    }

    /// Runs to `end`, taking in what happens at that very moment, or until all jobs have ended.
    fn until(&mut self, end: Seconds, observer: &mut impl Observer) {
        while self.unfinished > 0 {
            crate::stop::check();
            let next = self.computing.next().min(self.storage.next_change());
            let next = self.plan_driver.as_ref().map_or(next, |it| it.deadline().min(next));
            let next = self.elastic_driver.as_ref().map_or(next, |it| it.deadline().min(next));
            let deadline = self.scheduler.idle_until(next.min(end) * (1.0 - SAME_MOMENT));
            let next = deadline.map_or(next, |at| at.min(next)).max(self.now);
            assert!(next.min(end) < Seconds::UNLIMITED, "the jobs are stuck at {}", self.now);
            observer.interval(self.now, next.min(end), &Run(Source::Fluid(self)));
            self.now = next.min(end);
            if next > end * (1.0 + SAME_MOMENT) {
                return;
            }
            self.step(observer);
            if next > end {
                return;
            }
        }
    }

    fn step(&mut self, observer: &mut impl Observer) {
        let (now, soon) = (self.now, self.now * (1.0 + SAME_MOMENT));
        self.storage.advance(now, soon);
        let last_finish = soon + self.plan_driver.as_ref().map_or(Seconds::ZERO, |it| it.overrun);
        for id in (0..self.storage.targets.len() as u32).map(TargetId) {
            while let Some((at, job)) = self.storage.targets[id.index()].pool.next_finish()
                && at <= last_finish
            {
                let runner = &mut self.runners[job.index()];
                if runner.finish_on(now, id, &mut self.storage.targets[id.index()]) {
                    self.narrowed.remove(&job);
                    self.finished(job, observer);
                } else {
                    self.narrowed.extend(self.coordinates.then_some(job));
                }
            }
        }
        while let Some((_, job)) =
            self.storage.lockstep.next_finish().filter(|it| it.0 <= last_finish)
        {
            self.runners[job.index()].finish_in_lockstep(now, &mut self.storage);
            self.finished(job, observer);
        }
        std::mem::take(&mut self.narrowed).into_iter().for_each(|job| self.tell_targets(job));
        if let Some(elastic_driver) = &mut self.elastic_driver {
            elastic_driver.advance(now, soon, &mut self.runners, &mut self.computing);
        }
        let mut began = false;
        while let Some(job) = self.computing.take_due(soon) {
            let runner = &mut self.runners[job.index()];
            if runner.state == State::Absorbing {
                self.absorbed(job, observer);
            } else if runner.state != State::Computing || runner.due() > soon {
                // A resize has set another alarm.
                continue;
            } else if runner.ask(now) {
                let size = runner.segment.bytes;
                match runner.drainer {
                    Some(_) => self.admit(job),
                    None => self.begin_transfer(job, size),
                }
                began = true;
            } else {
                self.compute(job, now);
            }
        }
        if self.coordinates {
            self.ask_scheduler(began);
        }
        self.storage.settle(now);
    }

    /// The job's transfer has moved its last byte.
    fn finished(&mut self, job: JobId, observer: &mut impl Observer) {
        let runner = &mut self.runners[job.index()];
        if runner.is_draining() {
            return self.landed(job);
        }
        let record = runner.end_phase(self.now);
        observer.phase(&record);
        self.elastic_driver
            .iter_mut()
            .for_each(|elastic_driver| elastic_driver.phase_ended(&record));
        self.end_transfer(job, record.bytes);
        self.compute(job, self.now);
    }

    fn tell_targets(&mut self, job: JobId) {
        let targets = self.runners[job.index()].open_targets();
        self.events.extend(targets.map(|targets| Event::Spread { job, targets, runs_ahead: true }));
    }

    fn ask_scheduler(&mut self, a_phase_began: bool) {
        let now = self.now;
        self.storage.report(a_phase_began, &mut self.news);
        self.follow_plan();
        // Reports at the Scheduler's own deadlines could push those back by ever smaller steps.
        if !(self.news.is_empty() && self.events.is_empty()) {
            for &job in self.reported.iter().flatten() {
                let moved = self.runners[job.index()].moved(now, &self.storage);
                self.events.push(Event::Progressed { job, moved });
            }
        }
        let events = self.news.drain(..).chain(self.events.drain(..));
        self.grants.extend(self.scheduler.handle(now, events));
        for (job, grant) in self.grants.drain(..) {
            let runner = &mut self.runners[job.index()];
            match self.scheduler.stripes(job) {
                Some(each) => runner.obey_each(now, grant, each.map(|it| it.1), &mut self.storage),
                None => runner.obey(now, grant, &mut self.storage),
            }
        }
    }

    /// Gives phases their slots' grants, and moves them to and from the Scheduler.
    fn follow_plan(&mut self) {
        let Some(plan_driver) = &mut self.plan_driver else { return };
        for job in self.reported.iter().flatten() {
            let runner = &self.runners[job.index()];
            if !matches!(runner.state, State::Computing | State::Absorbing) {
                plan_driver.complain(self.now, *job, runner.waited(self.now));
            }
        }
        plan_driver.advance(self.now, &self.runners, &self.storage, &mut self.events);
        let changed = std::mem::take(&mut plan_driver.changed).into_iter();
        for (job, grant) in
            Vec::from_iter(changed.map(|job| (job, plan_driver.grant(self.now, job))))
        {
            let runner = &mut self.runners[job.index()];
            let online = self.reported.get_or_insert_default();
            match grant {
                _ if runner.state != State::Moving => {}
                Some(grant) => {
                    self.events.extend(online.remove(&job).then_some(Event::Withdrew { job }));
                    runner.obey(self.now, grant, &mut self.storage);
                }
                None if online.contains(&job) => {}
                None => {
                    let time = runner.waited(self.now);
                    self.announce(job);
                    self.events.push(Event::Waited { job, time });
                }
            }
        }
    }

    fn compute(&mut self, job: JobId, from: Seconds) {
        if let Some(until) = self.runners[job.index()].compute(from) {
            self.computing.set(until, job);
        } else if self.runners[job.index()].is_draining() {
            self.wait_for_drain(job, State::Landing);
        } else {
            self.leave(job, from);
        }
    }

    fn leave(&mut self, job: JobId, at: Seconds) {
        self.unfinished -= 1;
        self.plan_driver.iter_mut().for_each(|plan_driver| plan_driver.left(at, job));
        self.elastic_driver.iter_mut().for_each(|elastic_driver| elastic_driver.left(job));
        self.events.extend(self.coordinates.then_some(Event::Left { job }));
    }

    fn begin_transfer(&mut self, id: JobId, bytes: Bytes) {
        let runner = &mut self.runners[id.index()];
        runner.begin_transfer(self.now, bytes);
        let job = runner.job;
        if !(self.coordinates && job.scheduled) {
            job.targets.iter().for_each(|on| self.storage.targets[on.index()].outsiders += 1);
            return runner.obey(self.now, Grant::Open, &mut self.storage);
        }
        if !std::mem::replace(&mut runner.has_joined, true) {
            self.events.push(Event::Joined { job: id, at: job.start });
        }
        match &mut self.plan_driver {
            Some(plan_driver) if !runner.is_draining() => plan_driver.began(self.now, id),
            _ => self.announce(id),
        }
    }

    fn announce(&mut self, id: JobId) {
        let runner = &self.runners[id.index()];
        let job = runner.job;
        // The size of a drain is always known.
        let hint = job.phase_size.filter(|_| !runner.is_draining());
        let is_told = runner.is_draining() || (self.scenario.hints && hint.is_none());
        let request = Request {
            targets: job.targets.clone(),
            bytes: is_told.then_some(runner.transfer),
            round: job.rounds.map(|rounds| runner.transfer / f64::from(rounds)),
            nodes: runner.size,
            processes: runner.processes(),
            demand: runner.demand(),
        };
        self.events.push(Event::Began { job: id, request });
        self.events.extend(hint.map(|bytes| Event::Hinted { job: id, bytes }));
        self.tell_targets(id);
        if let Some(reported) = &mut self.reported {
            reported.insert(id);
        }
    }

    fn end_transfer(&mut self, id: JobId, bytes: Bytes) {
        let job = self.runners[id.index()].job;
        if self.coordinates && job.scheduled {
            self.events.push(Event::Ended { job: id, bytes });
            self.plan_driver.iter_mut().for_each(|plan_driver| plan_driver.ended(self.now, id));
        } else {
            job.targets.iter().for_each(|on| self.storage.targets[on.index()].outsiders -= 1);
        }
        if let Some(reported) = &mut self.reported {
            reported.remove(&id);
        }
    }
}
