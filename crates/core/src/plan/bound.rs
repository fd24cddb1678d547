//! What no plan can beat: no job runs faster than alone, and storage moves no more than it can.

use super::{Periodic, Problem};
use crate::units::{Ordered, Rate};

/// The best use of the storage if jobs could spread their bytes over time at will.
pub(super) struct Knapsack {
    /// The nodes that are computing.
    pub worth: f64,
    /// What the last share of the storage is worth, for each whole storage.
    pub price: f64,
}

impl Problem {
    /// With no job slowed more than `max_dilation`, which may be infinite.
    pub fn efficiency_bound(&self, max_dilation: f64) -> f64 {
        self.knapsack(max_dilation).worth / self.nodes
    }

    /// The busiest target's demand over its bandwidth.
    pub fn dilation_floor(&self) -> f64 {
        let mut demands = vec![Rate::ZERO; self.bandwidths.len()];
        let mut floor = 1.0_f64;
        for job in &self.jobs {
            let rate = job.volume / (job.compute + job.io_time()) / job.targets.len() as f64;
            job.targets.iter().for_each(|target| demands[target.index()] += rate);
            floor = floor.max(job.dilation(job.period(), 1));
        }
        demands.iter().zip(&self.bandwidths).map(|(asked, has)| *asked / *has).fold(floor, f64::max)
    }

    /// The share of all the storage that the job takes if it never waits.
    pub(super) fn load(&self, job: &Periodic) -> f64 {
        job.volume / job.period() / self.bandwidths.iter().copied().sum::<Rate>()
    }

    /// Every job gets what the limit asks for, and the rest goes to those who compute most with it.
    pub(super) fn knapsack(&self, max_dilation: f64) -> Knapsack {
        let least = |job: &Periodic| (job.dilation(job.period(), 1) / max_dilation).min(1.0);
        let mut room = 1.0 - self.jobs.iter().map(|job| self.load(job) * least(job)).sum::<f64>();
        let mut jobs: Vec<&Periodic> = self.jobs.iter().collect();
        jobs.sort_by_key(|job| Ordered(-job.worth() / self.load(job)));
        let (mut worth, mut price) = (0.0, 0.0_f64);
        for job in jobs {
            let more = (room / self.load(job)).clamp(0.0, 1.0 - least(job));
            room -= more * self.load(job);
            worth += job.worth() * (least(job) + more);
            if more < 1.0 - least(job) {
                price = price.max(job.worth() / self.load(job));
            }
        }
        Knapsack { worth, price }
    }
}
