//! Periodic plans: a pattern of transfers that repeats, in which no two jobs get in each other's way.

mod bound;
mod check;
mod file;
pub mod persched;
pub mod search;
mod spare;

use std::sync::Arc;

pub use check::{Flaw, check};
pub use file::{FORMAT, PlanFile, PlannedJob};
use serde::{Deserialize, Serialize};

use crate::model::TargetId;
use crate::units::{Bytes, Rate, Seconds};

pub const MOST_JOBS: usize = 1000;
/// In one period, over all jobs.
pub const MOST_INSTANCES: f64 = 500_000.0;
const MOST_JITTER: f64 = 0.02;
const SLACK_DEVIATIONS: f64 = 2.0;

/// A job that computes and then moves a volume, for ever.
#[derive(Clone, Debug, PartialEq)]
pub struct Periodic {
    pub name: String,
    pub nodes: u32,
    pub compute: Seconds,
    /// Time set aside before each transfer beyond `compute`, in case the job is late.
    pub slack: Seconds,
    pub volume: Bytes,
    /// What it reaches alone. Finite.
    pub rate: Rate,
    /// Its bytes are spread evenly over these.
    pub targets: Arc<[TargetId]>,
}

/// Jobs that run side by side, and their storage.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// Of each target.
    pub bandwidths: Vec<Rate>,
    /// What system efficiency is divided by.
    pub nodes: f64,
    pub jobs: Vec<Periodic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub start_s: f64,
    pub end_s: f64,
    pub bytes_per_s: f64,
}

/// One stretch of computing, and the phase after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub compute_start_s: f64,
    pub transfers: Vec<Transfer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub period: Seconds,
    /// By job, in time order. Each job's first starts within the period, and times run on past it.
    pub instances: Vec<Vec<Instance>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Figures {
    pub period_s: f64,
    pub system_efficiency: f64,
    /// Infinite if a job has no instance.
    pub max_dilation: f64,
}

/// Why a problem is not planned, in words for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct TooLarge(String);

impl Periodic {
    pub fn io_time(&self) -> Seconds {
        self.volume / self.rate
    }

    /// The least time from the end of one transfer to the start of the next.
    pub fn pause(&self) -> Seconds {
        self.compute + self.slack
    }

    /// The least time that an instance takes in a plan.
    pub fn period(&self) -> Seconds {
        self.pause() + self.io_time()
    }

    /// With slack for this standard deviation of its period, as a share. None for a job that would
    /// miss too many slots to gain from a plan.
    pub fn with_jitter(self, jitter: f64) -> Option<Self> {
        (jitter <= MOST_JITTER)
            .then(|| Self { slack: self.period() * jitter * SLACK_DEVIATIONS, ..self })
    }

    pub fn dilation(&self, period: Seconds, instances: usize) -> f64 {
        (period / (self.compute + self.io_time()) / instances as f64).max(1.0)
    }

    /// The nodes that it keeps computing if it never waits.
    fn worth(&self) -> f64 {
        f64::from(self.nodes) * (self.compute / self.period())
    }
}

impl Problem {
    /// The shortest period that can hold every job.
    pub fn shortest_period(&self) -> Seconds {
        self.jobs.iter().map(Periodic::period).fold(Seconds::ZERO, Seconds::max)
    }

    /// The figures of a pattern with this many instances of each job.
    pub fn figures(&self, period: Seconds, counts: impl IntoIterator<Item = usize>) -> Figures {
        let (mut computing, mut max_dilation) = (0.0, 1.0_f64);
        for (job, count) in self.jobs.iter().zip(counts) {
            computing += f64::from(job.nodes) * count as f64 * (job.compute / period);
            max_dilation = max_dilation.max(job.dilation(period, count));
        }
        Figures { period_s: period.0, system_efficiency: computing / self.nodes, max_dilation }
    }

    /// How many instances a period holds at most.
    fn instances_in(&self, period: Seconds) -> f64 {
        self.jobs.iter().map(|job| period / job.period()).sum()
    }

    /// Refuses a problem whose pattern of this period would be too large to make and to follow.
    fn admit(&self, period: Seconds) -> Result<(), TooLarge> {
        let (jobs, instances) = (self.jobs.len(), self.instances_in(period));
        if !(1..=MOST_JOBS).contains(&jobs) {
            Err(TooLarge(format!("a plan holds from 1 to {MOST_JOBS} jobs, and there are {jobs}")))
        } else if instances <= MOST_INSTANCES {
            Ok(())
        } else {
            let quickest = self.jobs.iter().min_by(|a, b| a.period().0.total_cmp(&b.period().0));
            let quickest = quickest.expect("there are jobs");
            Err(TooLarge(format!(
                "a period of {period} would hold {instances:.1e} phases, and the limit is \
                 {MOST_INSTANCES:.0e}; job {:?} repeats every {}",
                quickest.name,
                quickest.period()
            )))
        }
    }
}

impl Plan {
    pub fn figures(&self, problem: &Problem) -> Figures {
        problem.figures(self.period, self.instances.iter().map(Vec::len))
    }

    /// From each job's phases. Computing ends where a phase begins, so any idle time comes before it.
    fn of_phases(problem: &Problem, period: Seconds, phases: Vec<Vec<Vec<Transfer>>>) -> Self {
        let instances = problem.jobs.iter().zip(phases).map(|(job, phases)| {
            let first = phases.first().map_or(0.0, |phase| phase[0].start_s - job.pause().0);
            let shift = -(first / period.0).floor() * period.0;
            let instance = |mut transfers: Vec<Transfer>| {
                for transfer in &mut transfers {
                    transfer.start_s += shift;
                    transfer.end_s += shift;
                }
                let compute_start_s = (transfers[0].start_s - job.pause().0).max(0.0);
                Instance { compute_start_s, transfers }
            };
            phases.into_iter().map(instance).collect()
        });
        Self { period, instances: instances.collect() }
    }
}

/// The moments that a plan's transfers start and end at. They have few enough bits that adding or
/// taking away a period is exact, so transfers that meet still do when the pattern is wrapped.
#[derive(Clone, Copy)]
struct Grid(f64);

impl Grid {
    fn of(period: Seconds) -> Self {
        Self((period.0.log2().floor() - 48.0).exp2())
    }

    fn snap(self, time: f64) -> f64 {
        (time / self.0).round() * self.0
    }
}

/// Appends a transfer, or lengthens the last one if this one only carries it on.
fn extend(transfers: &mut Vec<Transfer>, next: Transfer) {
    match transfers.last_mut() {
        _ if next.end_s <= next.start_s => {}
        Some(last) if (last.end_s, last.bytes_per_s) == (next.start_s, next.bytes_per_s) => {
            last.end_s = next.end_s;
        }
        _ => transfers.push(next),
    }
}
