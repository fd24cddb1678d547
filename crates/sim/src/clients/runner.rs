//! One job under the client model: its course, its processes and its agent.

use std::collections::VecDeque;

use ebbtide_control::ClientId;
use ebbtide_core::{Bytes, JobId, Seconds};

use super::agent::Agent;
use super::link::Link;
use super::process::{Context, Process, Shared};
use crate::engine::PhaseRecord;
use crate::job_steps::{JobSteps, Segment};
use crate::outcome::Tally;
use crate::random::Random;
use crate::scenario::{Client, Io, Job, Scenario};

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// Or waiting to start.
    Computing,
    Moving,
    Done,
}

pub struct Runner<'a> {
    pub job: &'a Job,
    pub state: State,
    /// When the state began.
    pub since: Seconds,
    pub segment: Segment,
    pub agent: Option<Agent>,
    pub processes: Vec<Process>,
    pub shared: Shared,
    client: Client,
    id: JobId,
    job_steps: JobSteps<'a>,
    /// What each of its coming phases takes alone.
    alone: VecDeque<Seconds>,
    random: Random,
    wait: Seconds,
    /// Up to `since`.
    tally: Tally,
}

impl<'a> Runner<'a> {
    /// Its processes have the link's flows from `first_flow` on.
    pub fn new(
        scenario: &Scenario,
        client: &Client,
        id: JobId,
        job: &'a Job,
        first_flow: usize,
        alone: VecDeque<Seconds>,
    ) -> Self {
        let (cache, cache_bandwidth) = job.cache.unwrap_or((client.cache, client.cache_bandwidth));
        let client = Client { cache, cache_bandwidth, ..*client };
        let mut runner = Self {
            job,
            state: State::Computing,
            since: job.start,
            segment: Segment::default(),
            agent: job.scheduled.then(|| Agent::new(ClientId(id.0.into()), job, &client)),
            client,
            processes: (first_flow..).take(job.processes as usize).map(Process::new).collect(),
            shared: Shared::default(),
            id,
            job_steps: JobSteps::new(scenario, job),
            alone,
            random: Random::new(scenario.seed, "stagger", &job.name),
            wait: Seconds::ZERO,
            tally: Tally::default(),
        };
        runner.compute(job.start);
        runner
    }

    fn compute(&mut self, now: Seconds) {
        let segment = self.job_steps.next_at(now);
        self.state = if segment.is_some() { State::Computing } else { State::Done };
        (self.since, self.segment) = (now, segment.unwrap_or_default());
    }

    /// When its computing ends.
    pub fn due(&self) -> Seconds {
        if self.state == State::Computing {
            self.since + self.segment.compute
        } else {
            Seconds::UNLIMITED
        }
    }

    /// Runs the step that ends at `now`. Returns the phase that has ended in it, if one has.
    pub fn advance(&mut self, now: Seconds, step: Seconds, link: &mut Link) -> Option<PhaseRecord> {
        self.shared.limit.advance(step);
        while self.due() <= now && self.segment.bytes == Bytes::ZERO {
            self.tally.computed += self.segment.compute;
            self.compute(self.due());
        }
        let begins = self.due() <= now;
        if begins {
            self.tally.computed += self.segment.compute;
            (self.state, self.since, self.wait) = (State::Moving, self.due(), Seconds::ZERO);
        }
        if self.state != State::Moving {
            return None;
        }
        let mut unfinished = self.processes.iter().filter(|it| !it.is_done());
        self.wait += step * f64::from(!begins && unfinished.all(Process::is_held));
        self.shared.cached = self.processes.iter().map(|it| it.cached(link)).sum();
        self.shared.copying =
            self.processes.iter().filter(|it| begins || it.is_copying()).count() as u32;
        let (shared, random) = (&mut self.shared, &mut self.random);
        let io = if self.segment.reads { Io::Read } else { self.job.io };
        self.agent.iter_mut().for_each(|agent| agent.writes = io != Io::Read);
        let mut cx = Context { now, client: &self.client, io, link, shared, random };
        for process in &mut self.processes {
            if begins {
                process.begin(self.segment.bytes / f64::from(self.job.processes), &mut cx);
            }
            process.advance(step, &mut cx);
        }
        self.processes.iter().all(Process::is_done).then(|| self.end_phase(now))
    }

    fn end_phase(&mut self, now: Seconds) -> PhaseRecord {
        let (took, bytes) = (now - self.since, self.segment.bytes);
        let alone = self.alone.pop_front().unwrap_or(took);
        self.tally.io_time += took;
        self.tally.io_alone += alone;
        self.tally.wait += self.wait;
        self.tally.bytes += bytes;
        self.tally.read += bytes * f64::from(self.segment.reads);
        self.tally.phases += 1;
        self.tally.slowdowns += if alone > Seconds::ZERO { took / alone } else { 1.0 };
        let (job, number, asked_at) = (self.id, self.tally.phases, self.since);
        self.compute(now);
        PhaseRecord {
            job,
            number,
            asked_at,
            started_at: asked_at,
            ended_at: now,
            bytes,
            wait: self.wait,
            alone,
        }
    }

    /// With whatever is part done.
    pub fn tally(&self, now: Seconds, link: &Link) -> Tally {
        let mut tally = self.tally;
        let until = if self.state == State::Done { self.since } else { now };
        tally.elapsed = (until - self.job.start).max(Seconds::ZERO);
        match self.state {
            State::Computing => tally.computed += (now - self.since).max(Seconds::ZERO),
            State::Moving => {
                let left: Bytes = self.processes.iter().map(|it| it.left + it.cached(link)).sum();
                let moved = (self.segment.bytes - left).max(Bytes::ZERO);
                let alone = self.alone.front().map(|whole| *whole * (moved / self.segment.bytes));
                tally.io_time += now - self.since;
                tally.io_alone +=
                    alone.unwrap_or(self.segment.time_alone(moved)).min(now - self.since);
                tally.wait += self.wait;
                tally.bytes += moved;
            }
            State::Done => {}
        }
        tally
    }
}
