//! The elastic strategies in virtual time. The platform is one pool, with its nodes as the cores.
//!
//! A malleable job's rhythm is taken from what it declares, and a rigid one's is learned.

use std::collections::BTreeSet;

use ebbtide_core::alarms::Alarms;
use ebbtide_core::elastic::{Beat, Controller, NodeId, Order, Reach, Settings, Shape};
use ebbtide_core::forecast::{Rhythm, Seen};
use ebbtide_core::units::Ordered;
use ebbtide_core::{JobId, Seconds};

use super::PhaseRecord;
use super::runner::{Runner, State};
use crate::scenario::Scenario;

const PLATFORM: NodeId = NodeId(0);
/// Of a rigid job's phases.
const REMEMBERED: usize = 12;

pub struct ElasticDriver<'a> {
    scenario: &'a Scenario,
    controller: Controller,
    starts: Alarms,
    /// When each spurt is over, and the size to go back to.
    returns: BTreeSet<(Ordered, JobId, u32)>,
    seen: Vec<Vec<Seen>>,
    /// The jobs that have begun a stretch of computing.
    rested: Vec<JobId>,
}

impl<'a> ElasticDriver<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut controller = Controller::default();
        controller.pool.set_node(PLATFORM, scenario.nodes, false);
        controller.configure(Seconds::ZERO, Settings { trials: false, ..scenario.elastic });
        let mut starts = Alarms::default();
        scenario.jobs().iter().zip(0..).for_each(|(job, id)| starts.set(job.start, JobId(id)));
        let seen = vec![Vec::new(); scenario.jobs().len()];
        Self { scenario, controller, starts, returns: BTreeSet::new(), seen, rested: Vec::new() }
    }

    pub fn deadline(&self) -> Seconds {
        self.returns
            .first()
            .map_or(Seconds::UNLIMITED, |(at, ..)| Seconds(at.0))
            .min(self.starts.next())
    }

    pub fn phase_ended(&mut self, record: &PhaseRecord) {
        let (seen, wait) =
            (&mut self.seen[record.job.index()], record.ended_at - record.asked_at - record.alone);
        seen.drain(..(seen.len() + 1).saturating_sub(REMEMBERED));
        let (start, end) = (record.asked_at, record.ended_at);
        seen.push(Seen { start, end, bytes: record.bytes, wait: wait.max(Seconds::ZERO) });
        self.rested.push(record.job);
    }

    pub fn left(&mut self, job: JobId) {
        self.controller.leave(job);
        self.returns.retain(|(_, other, _)| *other != job);
        self.seen[job.index()] = Vec::new();
    }

    /// Resizes jobs, and sets new alarms for those that are computing.
    pub fn advance(
        &mut self,
        now: Seconds,
        soon: Seconds,
        runners: &mut [Runner],
        alarms: &mut Alarms,
    ) {
        while let Some(job) = self.starts.take_due(soon) {
            if runners[job.index()].state != State::Done {
                self.describe(now, job, &runners[job.index()]);
                self.rested.push(job);
            }
        }
        while let Some(&(at, job, size)) = self.returns.first().filter(|(at, ..)| at.0 <= soon.0) {
            self.returns.remove(&(at, job, size));
            self.resize(now, job, size, runners, alarms);
            self.controller.answered(now, job, false);
        }
        self.controller.settle(now);
        self.obey(now, runners, alarms);
        for job in std::mem::take(&mut self.rested) {
            if runners[job.index()].state != State::Done && self.controller.wants_beats() {
                self.controller.foretell(now, job, self.beat(job, &runners[job.index()]));
                self.obey(now, runners, alarms);
            }
        }
    }

    fn obey(&mut self, now: Seconds, runners: &mut [Runner], alarms: &mut Alarms) {
        loop {
            let orders = self.controller.take_orders();
            if orders.is_empty() {
                return;
            }
            for &(job, order) in &orders {
                let (before, pace) = (runners[job.index()].size, runners[job.index()].speed);
                self.returns.retain(|(_, other, _)| *other != job);
                self.resize(now, job, order.size(), runners, alarms);
                if let Order::Spurt { work, .. } = order {
                    let at = runners[job.index()].done_with(work * pace).max(now);
                    self.returns.insert((Ordered(at.0), job, before));
                }
            }
            for (job, _) in orders {
                if self.returns.iter().all(|(_, other, _)| *other != job) {
                    self.controller.answered(now, job, false);
                }
            }
        }
    }

    fn resize(
        &mut self,
        now: Seconds,
        job: JobId,
        size: u32,
        runners: &mut [Runner],
        alarms: &mut Alarms,
    ) {
        let runner = &mut runners[job.index()];
        runner.resize(now, size);
        if runner.state == State::Computing {
            alarms.set(runner.due(), job);
        }
        self.describe(now, job, runner);
    }

    fn describe(&mut self, now: Seconds, id: JobId, runner: &Runner) {
        let (job, storage) = (runner.job, &self.scenario.storage);
        let mut shape = Shape { size: runner.size, own: job.nodes, ..Shape::default() };
        if let Some(malleable) = job.malleable.as_ref().filter(|_| job.scheduled) {
            (shape.most, shape.overhead) = (malleable.max_nodes, malleable.resize_cost);
            shape.model = malleable.model_on(job, storage);
        }
        shape.reach =
            Reach { placement: vec![(PLATFORM, shape.most.max(job.nodes))], spawns: false };
        self.controller.describe(now, id, shape);
    }

    fn beat(&self, id: JobId, runner: &Runner) -> Option<Beat> {
        let job = Some(runner.job).filter(|job| job.scheduled)?;
        let (size, targets) = (runner.size, job.targets.clone());
        if let (Some(_), [step]) = (&job.malleable, &*job.steps) {
            let rate = runner.demand().min(self.scenario.storage.intake() * targets.len() as f64);
            // The controller knows the usual time, and not how this stretch will vary.
            let surprise = (runner.segment.compute - step.compute) / runner.speed;
            let next = if runner.state == State::Computing {
                runner.due() - surprise
            } else {
                runner.since
            };
            return Some(Beat {
                size,
                pause: step.compute / runner.speed,
                duration: step.volume / rate,
                next,
                targets,
            });
        }
        let pulse = Rhythm::of(&self.seen[id.index()])?.main;
        let pause = (pulse.period - pulse.duration).max(Seconds::ZERO);
        Some(Beat { size, pause, duration: pulse.duration, next: pulse.due, targets })
    }
}
