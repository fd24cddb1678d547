//! One job as it runs: computing, or moving a phase's bytes on each of its targets.

use ebbtide_core::fluid::Flow;
use ebbtide_core::{Bytes, Grant, JobId, Rate, Seconds, TargetId};

use super::PhaseRecord;
use super::storage::Target;
use crate::job_steps::{JobSteps, Segment};
use crate::outcome::Tally;
use crate::scenario::{Job, Scenario};

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// Or waiting to start.
    Computing,
    Moving,
    Done,
}

/// What a phase has yet to move on one target, as of when its flow began.
struct Stripe {
    target: TargetId,
    left: Bytes,
    flow: Option<Flow>,
}

pub struct Runner<'a> {
    pub job: &'a Job,
    pub state: State,
    /// When the state began.
    pub since: Seconds,
    pub segment: Segment,
    /// Its nodes, and how many times as fast they compute as its own.
    pub size: u32,
    pub speed: f64,
    /// By this time, which resizing can put in the future, it had done this much of its computing.
    paced: (Seconds, Seconds),
    /// The cost of resizes that came during a phase.
    stall: Seconds,
    resized_at: Seconds,
    id: JobId,
    job_steps: JobSteps<'a>,
    stripes: Vec<Stripe>,
    held_since: Option<Seconds>,
    started_at: Option<Seconds>,
    wait: Seconds,
    /// Up to `since`.
    tally: Tally,
}

impl<'a> Runner<'a> {
    pub fn new(scenario: &Scenario, id: JobId, job: &'a Job) -> Self {
        Self {
            job,
            state: State::Computing,
            since: job.start,
            segment: Segment::default(),
            size: job.nodes,
            speed: 1.0,
            paced: (job.start, Seconds::ZERO),
            stall: Seconds::ZERO,
            resized_at: job.start,
            id,
            job_steps: JobSteps::new(scenario, job),
            stripes: Vec::new(),
            held_since: None,
            started_at: None,
            wait: Seconds::ZERO,
            tally: Tally::default(),
        }
    }

    pub fn has_had_a_phase(&self) -> bool {
        self.tally.phases > 0
    }

    /// Starts the next step, if there is one, and returns when its computing ends.
    pub fn compute(&mut self, now: Seconds) -> Option<Seconds> {
        let segment = self.job_steps.next();
        self.state = if segment.is_some() { State::Computing } else { State::Done };
        self.since = now;
        self.segment = segment?;
        self.paced = (now + std::mem::take(&mut self.stall), Seconds::ZERO);
        Some(self.due())
    }

    /// When its computing ends.
    pub fn due(&self) -> Seconds {
        self.done_with(Seconds::UNLIMITED)
    }

    /// When it will have done this much more computing since it was last resized, or all of it.
    pub fn done_with(&self, work: Seconds) -> Seconds {
        self.paced.0 + work.min(self.segment.compute - self.paced.1) / self.speed
    }

    fn computed(&self, now: Seconds) -> Seconds {
        self.paced.1 + (now - self.paced.0).max(Seconds::ZERO) * self.speed
    }

    /// A phase in progress keeps the bandwidth that it was granted.
    pub fn resize(&mut self, now: Seconds, size: u32) {
        let malleable = self.job.malleable.as_ref().expect("only malleable jobs are resized");
        let cost = if size == self.size { Seconds::ZERO } else { malleable.resize_cost };
        match self.state {
            State::Computing => self.paced = (self.paced.0.max(now) + cost, self.computed(now)),
            _ => self.stall += cost,
        }
        self.tally.lent += self.lent(now);
        self.tally.resizes += u64::from(size != self.size);
        (self.size, self.resized_at) = (size, now);
        self.speed = malleable.curve.speedup(self.job.nodes, size);
    }

    /// In node-seconds, since it was last resized.
    fn lent(&self, now: Seconds) -> Seconds {
        (now - self.resized_at).max(Seconds::ZERO) * f64::from(self.size - self.job.nodes)
    }

    fn growth(&self) -> f64 {
        f64::from(self.size) / f64::from(self.job.nodes)
    }

    pub fn demand(&self) -> Rate {
        self.job.demand * self.growth()
    }

    pub fn processes(&self) -> u32 {
        (f64::from(self.job.processes) * self.growth()).round() as u32
    }

    /// Ends the computing, and returns whether a phase follows. It is held until its first grant.
    pub fn ask(&mut self, now: Seconds) -> bool {
        self.tally.computed += self.segment.compute;
        if self.segment.bytes == Bytes::ZERO {
            return false;
        }
        let left = self.segment.bytes / self.job.targets.len() as f64;
        let stripe = |&target| Stripe { target, left, flow: None };
        self.stripes.extend(self.job.targets.iter().map(stripe));
        (self.state, self.since, self.wait) = (State::Moving, now, Seconds::ZERO);
        (self.held_since, self.started_at) = (Some(now), None);
        true
    }

    pub fn obey(&mut self, now: Seconds, grant: Grant, targets: &mut [Target]) {
        let cap = match grant {
            Grant::Open => Some(self.demand()),
            Grant::Limit(rate) => Some(rate.min(self.demand())),
            Grant::Hold => None,
        };
        if cap.is_none() {
            self.held_since.get_or_insert(now);
        } else if let Some(since) = self.held_since.take() {
            self.wait += now - since;
            self.started_at.get_or_insert(now);
        }
        let width = self.job.targets.len() as f64;
        let weight = f64::from(self.processes()) / width;
        for stripe in &mut self.stripes {
            let pool = &mut targets[stripe.target.index()].pool;
            if let Some(flow) = stripe.flow {
                stripe.left = (stripe.left - pool.remove(now, flow)).max(Bytes::ZERO);
            }
            stripe.flow = cap.map(|cap| pool.add(now, self.id, stripe.left, weight, cap / width));
        }
    }

    /// Ends the flow on one target. Returns the phase's record if that was its last.
    pub fn finish_on(
        &mut self,
        now: Seconds,
        id: TargetId,
        target: &mut Target,
    ) -> Option<PhaseRecord> {
        let index = self.stripes.iter().position(|stripe| stripe.target == id);
        let stripe = self.stripes.swap_remove(index.expect("the job has a stripe here"));
        target.pool.remove(now, stripe.flow.expect("the stripe is flowing"));
        if !self.stripes.is_empty() {
            return None;
        }
        let alone = self.segment.time_alone(self.segment.bytes);
        self.tally.io_time += now - self.since;
        self.tally.io_alone += alone;
        self.tally.wait += self.wait;
        self.tally.bytes += self.segment.bytes;
        self.tally.phases += 1;
        // A phase can be too brief for a large time to show it.
        self.tally.slowdowns += if now > self.since { (now - self.since) / alone } else { 1.0 };
        Some(PhaseRecord {
            job: self.id,
            number: self.tally.phases,
            asked_at: self.since,
            started_at: self.started_at.unwrap_or(now),
            ended_at: now,
            bytes: self.segment.bytes,
            wait: self.wait,
            alone,
        })
    }

    /// Of the phase in progress.
    pub fn waited(&self, now: Seconds) -> Seconds {
        self.wait + self.held_since.map_or(Seconds::ZERO, |at| now - at)
    }

    /// Of the phase in progress.
    pub fn moved(&self, now: Seconds, targets: &[Target]) -> Bytes {
        let left = self.stripes.iter().map(|stripe| {
            let pool = &targets[stripe.target.index()].pool;
            stripe.left - stripe.flow.map_or(Bytes::ZERO, |flow| pool.served(now, &flow))
        });
        (self.segment.bytes - left.sum()).max(Bytes::ZERO)
    }

    pub fn rates(&self, targets: &[Target]) -> impl Iterator<Item = (TargetId, Rate)> {
        self.stripes.iter().filter_map(|stripe| {
            Some((stripe.target, targets[stripe.target.index()].pool.rate(&stripe.flow?)))
        })
    }

    /// With whatever is part done.
    pub fn tally(&self, now: Seconds, targets: &[Target]) -> Tally {
        let mut tally = self.tally;
        let until = if self.state == State::Done { self.since } else { now };
        tally.elapsed = (until - self.job.start).max(Seconds::ZERO);
        tally.lent += self.lent(until);
        match self.state {
            State::Computing => tally.computed += self.computed(now),
            State::Moving => {
                let moved = self.moved(now, targets);
                tally.io_time += now - self.since;
                tally.io_alone += self.segment.time_alone(moved);
                tally.wait += self.waited(now);
                tally.bytes += moved;
            }
            State::Done => {}
        }
        tally
    }
}
