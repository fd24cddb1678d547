//! Turns jobs that have run into jobs to simulate, filling in what their logs leave out.

mod text;

use std::collections::HashMap;
use std::ops::Range;

use ebbtide_core::forecast::{Rhythm, Seen};
use ebbtide_core::text::printable;
use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use serde::Serialize;

use crate::outcome::rounded;
use crate::random::Random;
use crate::scenario::{Job, Step};
use crate::{Refusal, Scenario};

/// A rhythm stands for a job's phases if it accounts for the bytes within this share.
const FIT: f64 = 0.1;
/// A job's period, and its rate of I/O, are drawn from within these factors of the usual ones.
pub const PERIOD_SPREAD: f64 = 3.0;
pub const RATE_SPREAD: f64 = 10.0;
/// Of assumed compute times, so that jobs which start together do not keep step for ever.
const VARIATION: f64 = 0.1;
const SMALLEST_PHASE: Bytes = Bytes(4.0 * MIB);
const MOST_ITERATIONS: f64 = 10_000.0;

#[derive(Clone, Default)]
pub struct Recorded {
    pub name: String,
    pub processes: u32,
    pub nodes: Option<u32>,
    /// On any clock that all the jobs share.
    pub start: Seconds,
    pub length: Seconds,
    /// In order, timed from the job's start.
    pub phases: Vec<Seen>,
    pub bytes: Option<Bytes>,
    pub io_time: Option<Seconds>,
    /// Its phases were as fast as the storage let them be. Otherwise their rate is the job's own.
    pub is_storage_bound: bool,
}

/// A job, and what seeds its draws: its facts, so that neither its name nor its place in the log matters.
struct Keyed<'a> {
    job: &'a Recorded,
    key: String,
}

/// What stands in for that which logs do not say.
#[derive(Clone, Copy, Debug)]
pub struct Assumptions {
    pub bandwidth: Option<Rate>,
    pub node_bandwidth: Rate,
    /// The mean, over a job's run.
    pub io_per_node: Rate,
    pub period: Seconds,
    pub processes_per_node: u32,
    pub seed: u64,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self {
            bandwidth: None,
            node_bandwidth: Rate(1e9),
            io_per_node: Rate(2e6),
            period: Seconds(1800.0),
            processes_per_node: 1,
            seed: 1,
        }
    }
}

/// How much of a job's I/O was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measured {
    Phases,
    Bytes,
    Nothing,
}

pub struct Replay {
    pub scenario: Scenario,
    /// By job.
    pub measured: Vec<Measured>,
    pub assumptions: Assumptions,
    /// Of jobs whose nodes were not recorded.
    pub unsized_jobs: usize,
    /// From the first start to the last end, in the log's own times.
    pub span: Range<Seconds>,
}

fn millis(time: Seconds) -> Seconds {
    Seconds((time.0.max(0.0) * 1e3).round() / 1e3)
}

/// Makes names fit for a scenario, and tells runs of the same name apart.
pub fn name_apart<'a>(names: impl IntoIterator<Item = &'a mut String>) {
    let mut runs = HashMap::<String, u32>::new();
    for name in names {
        let base = Some(printable(name.trim())).filter(|name| !name.is_empty());
        let base: String = base.unwrap_or("job".into()).chars().take(60).collect();
        *name = base.trim().into();
        while let Some(run) = runs.get_mut(name) {
            *run += 1;
            *name = format!("{name}#{run}");
        }
        runs.insert(name.clone(), 1);
    }
}

impl Replay {
    /// Times count from the first start. With no bandwidth given, it is the most that any job reached,
    /// or three times the mean load if that is more.
    pub fn new(jobs: &[Recorded], assumptions: Assumptions) -> Result<Self, Refusal> {
        let origin = jobs.iter().map(|job| job.start).reduce(Seconds::min);
        let origin = origin.ok_or(Refusal("there are no jobs to put in a scenario".into()))?;
        let mut alike = HashMap::<String, u32>::new();
        let keyed = Vec::from_iter(jobs.iter().map(|job| {
            let Recorded { start, length, processes, nodes, bytes, .. } = job;
            let facts = format!("{:?}", (*start - origin, length, processes, nodes, bytes));
            let nth = alike.entry(facts.clone()).and_modify(|count| *count += 1).or_default();
            Keyed { job, key: format!("{facts} {nth}") }
        }));
        let end = jobs.iter().map(|job| job.start + job.length).fold(origin, Seconds::max);
        let guess = || {
            let all: Bytes = keyed.iter().map(|it| it.job.volume(&it.key, &assumptions)).sum();
            let margin = if jobs.iter().all(|job| job.is_storage_bound) { 1.0 } else { 3.0 };
            let load = (all / (end - origin).max(Seconds(1e-3))).max(Rate(1.0));
            Rate(rounded(
                jobs.iter().filter_map(Recorded::peak).fold(load * margin, Rate::max).0,
                4,
            ))
        };
        let bandwidth = assumptions.bandwidth.unwrap_or_else(guess);
        let mut replayed = Vec::from_iter(
            keyed.iter().map(|it| it.job.job(&it.key, origin, bandwidth, &assumptions)),
        );
        name_apart(replayed.iter_mut().map(|job| &mut job.name));
        let mut scenario = Scenario::of(bandwidth, replayed);
        scenario.seed = assumptions.seed;
        Ok(Self {
            scenario,
            measured: jobs.iter().map(Recorded::measured).collect(),
            assumptions,
            unsized_jobs: jobs.iter().filter(|job| job.nodes.is_none()).count(),
            span: origin..end,
        })
    }

    /// The mean rate for each node at which the jobs with no figures would bring the load to this share of the
    /// bandwidth, or as near as their nodes can.
    pub fn io_per_node_for(&self, load: f64, jobs: &[Recorded]) -> Rate {
        let (unknown, known): (Vec<_>, Vec<_>) =
            jobs.iter().partition(|job| job.measured() == Measured::Nothing);
        let moved: Bytes = known.iter().map(|job| job.volume("", &self.assumptions)).sum();
        let node_time = unknown.iter().map(|job| job.length * job.nodes(&self.assumptions).into());
        let room =
            self.scenario.storage.bandwidth * (self.span.end - self.span.start) * load - moved;
        (room / node_time.sum::<Seconds>()).min(self.assumptions.node_bandwidth / RATE_SPREAD)
    }

    pub fn count(&self, measured: Measured) -> usize {
        self.measured.iter().filter(|it| **it == measured).count()
    }
}

impl Recorded {
    pub fn measured(&self) -> Measured {
        match self.bytes {
            _ if !self.phases.is_empty() => Measured::Phases,
            Some(_) => Measured::Bytes,
            None => Measured::Nothing,
        }
    }

    fn nodes(&self, assumptions: &Assumptions) -> u32 {
        self.nodes
            .unwrap_or(self.processes.div_ceil(assumptions.processes_per_node))
            .clamp(1, 100_000_000)
    }

    fn volume(&self, key: &str, assumptions: &Assumptions) -> Bytes {
        if !self.phases.is_empty() {
            return self.phases.iter().map(|phase| phase.bytes).sum();
        }
        self.bytes.unwrap_or_else(|| {
            let mut random = Random::new(assumptions.seed, "rate", key);
            let mean = (RATE_SPREAD - 1.0 / RATE_SPREAD) / (2.0 * RATE_SPREAD.ln());
            let factor = random.log_between(1.0 / RATE_SPREAD, RATE_SPREAD) / mean;
            assumptions.io_per_node * (factor * f64::from(self.nodes(assumptions))) * self.length
        })
    }

    /// The rate at which it was seen to move data.
    fn peak(&self) -> Option<Rate> {
        let busy = |phase: &Seen| phase.busy().max(Seconds(1e-3));
        if self.is_storage_bound {
            return self.phases.iter().map(|phase| phase.bytes / busy(phase)).reduce(Rate::max);
        }
        let spans = (!self.phases.is_empty()).then(|| self.phases.iter().map(busy).sum());
        let time = spans.into_iter().chain(self.io_time).reduce(Seconds::min)?;
        Some(self.bytes? / time.max(Seconds(1e-3))).filter(|rate| rate.0 > 0.0)
    }

    fn job(&self, key: &str, origin: Seconds, bandwidth: Rate, assumptions: &Assumptions) -> Job {
        let (nodes, volume) = (self.nodes(assumptions), self.volume(key, assumptions));
        let assumed = || {
            (assumptions.node_bandwidth * f64::from(nodes))
                .max(volume / self.length.max(Seconds(1e-3)))
        };
        let demand = match self.is_storage_bound {
            true => Rate::UNLIMITED,
            false => Rate(rounded(self.peak().unwrap_or_else(assumed).0, 4)),
        };
        let idle = Step { compute: millis(self.length).max(Seconds(1e-3)), volume: Bytes::ZERO };
        let mut job = Job {
            nodes,
            processes: self.processes.clamp(1, 1_000_000_000),
            start: millis(self.start - origin),
            demand,
            ..Job::plain(self.name.clone(), [idle].into())
        };
        if !self.phases.is_empty() {
            self.follow_phases(&mut job, volume, demand.min(bandwidth));
        } else if volume.0 >= 1.0 {
            let mut random = Random::new(assumptions.seed, "period", key);
            let period =
                assumptions.period * random.log_between(1.0 / PERIOD_SPREAD, PERIOD_SPREAD);
            let count = (self.length / period)
                .min(volume / SMALLEST_PHASE)
                .round()
                .clamp(1.0, MOST_ITERATIONS);
            let compute = millis((self.length - volume / demand.min(bandwidth)) / count);
            job.steps = [Step { compute, volume: Bytes((volume.0 / count).round()) }].into();
            job.iterations = Some(count as u64);
            job.compute_variation = if count > 1.0 { VARIATION } else { 0.0 };
        }
        job
    }

    fn follow_phases(&self, job: &mut Job, all: Bytes, rate: Rate) {
        let count = self.phases.len();
        let pulse =
            self.is_storage_bound.then(|| Rhythm::of(&self.phases)).flatten().map(|it| it.main);
        if let Some(pulse) = pulse.filter(|it| (it.volume * count as f64 / all - 1.0).abs() < FIT) {
            job.start = millis(job.start + self.phases[0].start - pulse.pause);
            job.steps = [Step { compute: millis(pulse.pause), volume: pulse.volume }].into();
            job.iterations = Some(count as u64);
            return;
        }
        let (mut steps, mut free_at) = (Vec::new(), Seconds::ZERO);
        for phase in &self.phases {
            let volume = Bytes(phase.bytes.0.round().max(1.0));
            steps.push(Step { compute: millis(phase.start - free_at), volume });
            free_at = match self.is_storage_bound {
                true => free_at.max(phase.end),
                false => free_at.max(phase.start) + volume / rate,
            };
        }
        let rest = Step { compute: millis(self.length - free_at), volume: Bytes::ZERO };
        job.steps = steps.into_iter().chain(Some(rest).filter(|it| it.compute.0 > 0.0)).collect();
    }
}
