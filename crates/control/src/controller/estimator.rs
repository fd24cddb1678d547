//! Estimates what a target's phases achieve together while nobody is held.
//!
//! Its input is the rate at which bytes reach storage, so bytes that sit in a cache count for nothing.

use ebbtide_core::{Bytes, Rate, Seconds};

use crate::node::SHORTEST_CYCLE;

/// Older samples fade with this time constant, or with a few latencies if that is longer.
const MEMORY: Seconds = Seconds(0.4);
const LATENCIES_REMEMBERED: f64 = 4.0;
/// A total measured with one number of processes holds for another within this factor.
const COMPARABLE: f64 = 1.2;
/// Storage is what holds jobs up if they could go this many times as fast without it.
const STORAGE_BOUND: f64 = 1.5;

/// The active phases on a target, summed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub phases: usize,
    pub processes: f64,
    pub rate: Rate,
    pub potential: Rate,
    pub in_flight: Bytes,
    /// Some phase's rate is not known yet.
    pub is_unmeasured: bool,
    /// Some phase's bytes may have gone no further than a client's cache.
    pub is_unverified: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub total: Rate,
    /// How far samples lie from it on average, as a share of it.
    pub noise: f64,
    pub phases: usize,
    pub processes: f64,
    /// The jobs spent a good part of their time on storage, so the total says something about it.
    pub is_storage_bound: bool,
}

impl Estimate {
    pub fn holds_for(&self, load: &Load) -> bool {
        self.phases == load.phases && is_comparable(self.processes, load.processes)
    }
}

fn is_comparable(a: f64, b: f64) -> bool {
    a <= b * COMPARABLE && b <= a * COMPARABLE
}

/// How long an agent takes over one measurement of a rate. By Little's law, a call takes as long as
/// storage needs for all that is in flight.
pub fn cycle_time(in_flight: Bytes, rate: Rate) -> Seconds {
    SHORTEST_CYCLE.max(in_flight / rate.max(Rate(1.0)))
}

#[derive(Default)]
pub struct Estimator {
    /// The load that it is measuring, and when that began.
    load: Load,
    since: Seconds,
    sampled_at: Seconds,
    span: Seconds,
    mean: Rate,
    deviation: Rate,
}

impl Estimator {
    pub fn restart(&mut self, now: Seconds, load: &Load) {
        *self = Self { load: *load, since: now, sampled_at: now, ..Self::default() };
    }

    pub fn sample(&mut self, now: Seconds, load: &Load) -> Option<Estimate> {
        if load.phases == 0 || !is_comparable(load.processes, self.load.processes) {
            self.restart(now, load);
            return None;
        }
        // A rate is true once a whole cycle has begun and ended under the present load.
        let cycle = cycle_time(load.in_flight, load.rate);
        let elapsed = now - self.sampled_at.max(self.since + cycle * 2.0);
        if load.is_unmeasured || elapsed <= Seconds::ZERO {
            return None;
        }
        (self.sampled_at, self.span) = (now, self.span + elapsed);
        let weight = (elapsed / self.span.min(MEMORY.max(cycle * LATENCIES_REMEMBERED))).min(1.0);
        self.mean += (load.rate - self.mean) * weight;
        self.deviation += (Rate((load.rate - self.mean).0.abs()) - self.deviation) * weight;
        (self.span >= SHORTEST_CYCLE && self.mean >= Rate(1.0)).then_some(Estimate {
            total: self.mean,
            noise: self.deviation / self.mean,
            phases: load.phases,
            processes: load.processes,
            is_storage_bound: load.potential >= self.mean * STORAGE_BOUND,
        })
    }
}
