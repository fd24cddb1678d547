//! The client model: processes, their caches and a link, under the real agent's and daemon's decisions.
//!
//! The fluid model asks the Scheduler alone, and tells it the truth. Here nothing is told: phases are
//! found, mounts probed, bandwidth estimated and holds tried by the code that does so live. Time goes
//! in short steps while any byte is on its way.

mod agent;
mod daemon;
mod limit;
mod link;
mod process;
mod runner;

use std::collections::VecDeque;

use daemon::{Daemon, Logins};
use ebbtide_control::ClientId;
use ebbtide_control::node::TICK;
use ebbtide_core::policy::{Policy, Uncoordinated};
use ebbtide_core::{JobId, Seconds};
use ebbtide_wire::{Reply, USAGE_EVERY};
use link::Link;
use runner::{Runner, State};

use crate::engine::{Observer, PhaseRecord, Run};
use crate::outcome::{Outcome, Tally, tidy};
use crate::scenario::{Client, Job, Scenario};

const STEP: Seconds = Seconds(0.0005);
const TARGET: &str = "/storage";

struct World<'a> {
    scenario: &'a Scenario,
    /// None under a policy that coordinates nothing, which stands for running without Ebbtide.
    daemon: Option<Daemon>,
    /// With when they and the jobs are next to report their usage.
    logins: Option<(Logins, Seconds)>,
    link: Link<'a>,
    runners: Vec<Runner<'a>>,
    now: Seconds,
}

pub fn simulate(
    scenario: &Scenario,
    client: Client,
    policy: Box<dyn Policy>,
    observer: &mut impl Observer,
) -> Outcome {
    let mut world = World::new(scenario, client, policy, |job| times_alone(scenario, client, job));
    world.until(scenario.warmup, observer);
    let warm = Vec::from_iter(world.tallies());
    world.until(scenario.horizon, observer);
    let ends = world.runners.iter().map(|job| (job.state == State::Done).then_some(job.since));
    let tallies = world.tallies().zip(warm).map(|(all, warm)| all - warm).zip(ends);
    let login_slowdown = world.logins.as_ref().map(|(logins, _)| tidy(logins.slowdown()));
    Outcome { login_slowdown, ..Outcome::new(scenario, world.now, tallies) }
}

/// Of each phase, on quiet storage and without Ebbtide.
fn times_alone(scenario: &Scenario, client: Client, job: &Job) -> VecDeque<Seconds> {
    let mut alone = scenario.with_jobs(vec![job.clone()]);
    alone.background.clear();
    let (client, mut phases) =
        (Client { noise: 0.0, protect: None, ..client }, Vec::<PhaseRecord>::new());
    World::new(&alone, client, Box::new(Uncoordinated), |_| VecDeque::new())
        .until(alone.horizon, &mut phases);
    phases.iter().map(|phase| phase.ended_at - phase.asked_at).collect()
}

impl<'a> World<'a> {
    fn new(
        scenario: &'a Scenario,
        client: Client,
        policy: Box<dyn Policy>,
        alone: impl Fn(&Job) -> VecDeque<Seconds>,
    ) -> Self {
        let (mut runners, mut flows) = (Vec::new(), 0);
        for (job, id) in scenario.jobs().iter().zip(0..) {
            runners.push(Runner::new(scenario, &client, JobId(id), job, flows, alone(job)));
            flows += job.processes as usize;
        }
        Self {
            scenario,
            daemon: policy.coordinates().then(|| Daemon::new(scenario, &client, policy)),
            logins: client.protect.map(|_| (Logins::new(&client), USAGE_EVERY)),
            link: Link::new(scenario, client),
            runners,
            now: Seconds::ZERO,
        }
    }

    fn tallies(&self) -> impl Iterator<Item = Tally> {
        self.runners.iter().map(|runner| runner.tally(self.now, &self.link))
    }

    fn until(&mut self, end: Seconds, observer: &mut impl Observer) {
        while self.now < end && self.runners.iter().any(|runner| runner.state != State::Done) {
            crate::stop::check();
            let (from, to) = (self.now, self.next_moment().min(end));
            self.now = to;
            self.link.serve(to, (to - from).min(STEP));
            self.show(from, observer);
            for (runner, id) in self.runners.iter_mut().zip(0..) {
                runner.advance(to, to - from, &mut self.link).inspect(|it| observer.phase(it));
                if runner.state == State::Done && runner.agent.take().is_some() {
                    self.daemon.iter_mut().for_each(|it| it.left(to, ClientId(id)));
                }
            }
            self.log_in();
            self.coordinate();
        }
    }

    fn next_moment(&self) -> Seconds {
        let computed = self.runners.iter().map(Runner::due).fold(Seconds::UNLIMITED, Seconds::min);
        let mut agents = self.runners.iter().filter_map(|runner| runner.agent.as_ref());
        if !self.link.is_idle() || self.runners.iter().any(|runner| runner.state == State::Moving) {
            self.now + STEP
        } else if agents.any(|agent| agent.is_in_burst()) {
            computed.min(self.now + TICK).max(self.now + STEP)
        } else {
            computed.min(self.logins.as_ref().map_or(computed, |it| it.1)).max(self.now + STEP)
        }
    }

    fn show(&self, from: Seconds, observer: &mut impl Observer) {
        let running =
            self.runners.iter().filter(|it| it.state != State::Done && it.job.start <= from);
        let jobs = self.runners.iter().zip(&self.link.served).zip(0..);
        let rates =
            jobs.filter(|((runner, served), _)| runner.state == State::Moving || served.0 > 0.0);
        let rates =
            Vec::from_iter(rates.map(|((_, served), id)| (JobId(id), *served / (self.now - from))));
        observer.interval(
            from,
            self.now,
            &Run::of_rates(&rates, running.map(|it| it.job.nodes).sum()),
        );
    }

    fn log_in(&mut self) {
        let Some((logins, due_at)) = &mut self.logins else { return };
        logins.advance(self.now, || self.link.queued());
        if self.now >= *due_at {
            *due_at = self.now + USAGE_EVERY;
            let Some(daemon) = &mut self.daemon else { return };
            logins.report(self.now, daemon);
            for Runner { agent, processes, .. } in &mut self.runners {
                agent.iter_mut().for_each(|it| it.report_usage(self.now, processes, daemon));
            }
        }
    }

    fn coordinate(&mut self) {
        let Some(daemon) = &mut self.daemon else { return };
        for runner in &mut self.runners {
            let hint =
                runner.job.phase_size.or(self.scenario.hints.then_some(runner.segment.bytes));
            if let Some(agent) =
                runner.agent.as_mut().filter(|it| runner.state == State::Moving || it.is_in_burst())
            {
                agent.step(self.now, &runner.processes, &mut runner.shared, hint, daemon);
            }
        }
        daemon.tick(self.now);
        while let Some((id, reply)) = daemon.next_reply() {
            if let (Reply::Terms(terms), Some(agent)) =
                (reply, &mut self.runners[id.0 as usize].agent)
            {
                agent.hear(terms);
            }
        }
    }
}
