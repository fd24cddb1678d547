//! One job as it runs: computing, or moving a phase's bytes on each of its targets.

use std::sync::Arc;

use ebbtide_core::fluid::Flow;
use ebbtide_core::{Bytes, Grant, JobId, Rate, Seconds, TargetId};

use super::PhaseRecord;
use super::storage::{Storage, Target};
use super::write_behind::Drainer;
use crate::job_steps::{JobSteps, Segment};
use crate::outcome::Tally;
use crate::scenario::{Job, Scenario};

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// Or waiting to start.
    Computing,
    Moving,
    /// A job that writes behind is in a phase, and a drain must land first.
    WaitingForRoom,
    /// It is writing a phase to local storage.
    Absorbing,
    /// Its work is done, and its last drains are not.
    Landing,
    Done,
}

/// What a phase has yet to move on one target, as of when its flow began.
struct Stripe {
    target: TargetId,
    left: Bytes,
    flow: Option<Flow>,
    /// The flow's weight and cap.
    terms: Option<(f64, Rate)>,
}

/// None for a hold.
fn cap(grant: Grant, most: Rate) -> Option<Rate> {
    (grant != Grant::Hold).then(|| grant.rate(most).min(most))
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
    pub drainer: Option<Box<Drainer>>,
    /// The Scheduler has heard of it.
    pub has_joined: bool,
    id: JobId,
    job_steps: JobSteps<'a>,
    /// The size of its transfer on the shared storage, which is a phase or a drain.
    pub transfer: Bytes,
    /// In order. In lockstep there are none, and `left` is as of when its one flow began.
    stripes: Vec<Stripe>,
    left: Bytes,
    is_in_lockstep: bool,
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
            drainer: job.absorbs_on(&scenario.storage).map(|local| Drainer::new(local).into()),
            has_joined: false,
            id,
            transfer: Bytes::ZERO,
            job_steps: JobSteps::new(scenario, job),
            stripes: Vec::new(),
            left: Bytes::ZERO,
            is_in_lockstep: scenario.storage.lockstep && job.targets.len() > 1,
            held_since: None,
            started_at: None,
            wait: Seconds::ZERO,
            tally: Tally::default(),
        }
    }

    pub fn is_draining(&self) -> bool {
        self.drainer.as_ref().is_some_and(|drainer| drainer.is_draining())
    }

    /// Starts the next step, if there is one, and returns when its computing ends.
    pub fn compute(&mut self, now: Seconds) -> Option<Seconds> {
        let segment = self.job_steps.next_at(now);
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

    /// Ends the computing, and returns whether a phase follows.
    pub fn ask(&mut self, now: Seconds) -> bool {
        self.tally.computed += self.segment.compute;
        if self.segment.bytes == Bytes::ZERO {
            return false;
        }
        (self.state, self.since) = (State::Moving, now);
        self.drainer.iter_mut().for_each(|drainer| drainer.asked(now));
        true
    }

    /// It is held until its first grant.
    pub fn begin_transfer(&mut self, now: Seconds, bytes: Bytes) {
        let left = bytes / self.job.targets.len() as f64;
        let stripe = |&target| Stripe { target, left, flow: None, terms: None };
        match self.is_in_lockstep {
            true => self.left = bytes,
            false => self.stripes.extend(self.job.targets.iter().map(stripe)),
        }
        (self.transfer, self.wait) = (bytes, Seconds::ZERO);
        (self.held_since, self.started_at) = (Some(now), None);
    }

    /// The targets on which it has bytes to go, if it can run ahead on some.
    pub fn open_targets(&self) -> Option<Arc<[TargetId]>> {
        let runs_ahead = self.job.targets.len() > 1 && !self.is_in_lockstep;
        runs_ahead.then(|| self.stripes.iter().map(|stripe| stripe.target).collect())
    }

    pub fn obey(&mut self, now: Seconds, grant: Grant, storage: &mut Storage) {
        if self.is_in_lockstep {
            self.left -= storage.lockstep.remove(now, self.id);
            if let Some(cap) = cap(grant, self.demand()) {
                let weight = f64::from(self.processes());
                storage.lockstep.add(now, self.id, &self.job.targets, self.left, weight, cap);
            }
        }
        let each = std::iter::repeat(grant.part(self.job.targets.len() as f64));
        self.obey_each(now, grant, each, storage);
    }

    /// `each` has a grant for each target on which it has bytes to go, and `grant` sums them up.
    pub fn obey_each(
        &mut self,
        now: Seconds,
        grant: Grant,
        each: impl Iterator<Item = Grant>,
        storage: &mut Storage,
    ) {
        if grant == Grant::Hold {
            self.held_since.get_or_insert(now);
        } else if let Some(since) = self.held_since.take() {
            self.wait += now - since;
            self.started_at.get_or_insert(now);
        }
        let width = self.job.targets.len() as f64;
        let (weight, most) = (f64::from(self.processes()) / width, self.demand() / width);
        for (stripe, grant) in self.stripes.iter_mut().zip(each) {
            let (pool, terms) = (
                &mut storage.targets[stripe.target.index()].pool,
                cap(grant, most).map(|cap| (weight, cap)),
            );
            if std::mem::replace(&mut stripe.terms, terms) == terms {
                continue;
            }
            if let Some(flow) = stripe.flow {
                stripe.left = (stripe.left - pool.remove(now, flow)).max(Bytes::ZERO);
            }
            stripe.flow =
                terms.map(|(weight, cap)| pool.add(now, self.id, stripe.left, weight, cap));
        }
    }

    pub fn finish_in_lockstep(&mut self, now: Seconds, storage: &mut Storage) {
        storage.lockstep.remove(now, self.id);
        self.left = Bytes::ZERO;
    }

    /// Ends the flow on one target. Returns whether that was the transfer's last.
    pub fn finish_on(&mut self, now: Seconds, id: TargetId, target: &mut Target) -> bool {
        let index = self.stripes.iter().position(|stripe| stripe.target == id);
        let stripe = self.stripes.remove(index.expect("the job has a stripe here"));
        target.pool.remove(now, stripe.flow.expect("the stripe is flowing"));
        self.stripes.is_empty()
    }

    pub fn end_phase(&mut self, now: Seconds) -> PhaseRecord {
        self.drainer.iter_mut().for_each(|drainer| drainer.wrote(now));
        let (wait, started_at) = match &self.drainer {
            Some(drainer) if self.state == State::Absorbing => {
                (Seconds::ZERO, (now - drainer.time_to_absorb(self.segment.bytes)).max(self.since))
            }
            _ => (self.wait, self.started_at.unwrap_or(now)),
        };
        let alone = self.segment.time_alone(self.segment.bytes);
        self.tally.io_time += now - self.since;
        self.tally.io_alone += alone;
        self.tally.wait += wait;
        self.tally.bytes += self.segment.bytes;
        self.tally.read += self.segment.bytes * f64::from(self.segment.reads);
        self.tally.phases += 1;
        // A phase can be too brief for a large time to show it.
        self.tally.slowdowns += if now > self.since { (now - self.since) / alone } else { 1.0 };
        PhaseRecord {
            job: self.id,
            number: self.tally.phases,
            asked_at: self.since,
            started_at,
            ended_at: now,
            bytes: self.segment.bytes,
            wait,
            alone,
        }
    }

    pub fn end_landing(&mut self, now: Seconds) {
        self.tally.io_time += now - self.since;
        self.tally.io_alone += self.job_steps.final_drain();
        (self.state, self.since) = (State::Done, now);
    }

    /// Of the transfer in progress.
    pub fn waited(&self, now: Seconds) -> Seconds {
        self.wait + self.held_since.map_or(Seconds::ZERO, |at| now - at)
    }

    /// Of the transfer in progress.
    pub fn moved(&self, now: Seconds, storage: &Storage) -> Bytes {
        let left = self.stripes.iter().map(|stripe| {
            let pool = &storage.targets[stripe.target.index()].pool;
            stripe.left - stripe.flow.map_or(Bytes::ZERO, |flow| pool.served(now, &flow))
        });
        (self.transfer - left.sum() - (self.left - storage.lockstep.served(now, self.id)))
            .max(Bytes::ZERO)
    }

    pub fn rates(&self, storage: &Storage) -> impl Iterator<Item = (TargetId, Rate)> {
        let each = storage.lockstep.rate(self.id).map(|rate| rate / self.job.targets.len() as f64);
        let in_lockstep = self.job.targets.iter().map_while(move |target| Some((*target, each?)));
        in_lockstep.chain(self.stripes.iter().filter_map(|stripe| {
            Some((stripe.target, storage.targets[stripe.target.index()].pool.rate(&stripe.flow?)))
        }))
    }

    /// With whatever is part done.
    pub fn tally(&self, now: Seconds, storage: &Storage) -> Tally {
        let mut tally = self.tally;
        let until = if self.state == State::Done { self.since } else { now };
        tally.elapsed = (until - self.job.start).max(Seconds::ZERO);
        tally.lent += self.lent(until);
        tally.local_peak = self.drainer.as_ref().map(|drainer| drainer.peak);
        match self.state {
            State::Computing => tally.computed += self.computed(now),
            State::Moving => {
                let moved = self.moved(now, storage);
                tally.io_time += now - self.since;
                tally.io_alone += self.segment.time_alone(moved);
                tally.wait += self.waited(now);
                tally.bytes += moved;
            }
            State::WaitingForRoom | State::Absorbing | State::Landing => {
                let alone = match self.state {
                    State::Landing => self.job_steps.final_drain(),
                    _ => self.segment.time_alone(self.segment.bytes),
                };
                tally.io_time += now - self.since;
                tally.io_alone += alone.min(now - self.since);
            }
            State::Done => {}
        }
        tally
    }
}
