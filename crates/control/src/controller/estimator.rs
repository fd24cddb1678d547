//! Estimates what a target's phases achieve together while nobody is held.
//!
//! Its input is the rate at which bytes reach storage, so bytes that sit in a cache count for nothing.

use ebbtide_core::{Bytes, Rate, Seconds};

use crate::node::SHORTEST_CYCLE;

/// Older samples fade with this time constant, or with a few cycles if that is longer.
const MEMORY: Seconds = Seconds(0.4);
const CYCLES_REMEMBERED: f64 = 4.0;
/// An estimate is given once its error is this small, or it has a full memory.
pub const PRECISION: f64 = 0.03;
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
    /// By all phases that the target has ever had.
    pub stored: Bytes,
    pub potential: Rate,
    pub in_flight: Bytes,
    /// The longest time over which any of that rate was taken.
    pub cycle: Seconds,
    /// Some phase's rate is not known yet.
    pub is_unmeasured: bool,
    /// Some phase's bytes may have gone no further than a client's cache.
    pub is_unverified: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub total: Rate,
    /// Its likely error, as a share of it.
    pub error: f64,
    pub phases: usize,
    pub processes: f64,
    /// The jobs spent a good part of their time on storage, so the total says something about it.
    pub is_storage_bound: bool,
}

impl Estimate {
    /// From the latest rates alone, for a job that is joined before it has been measured properly.
    pub fn rough(load: &Load) -> Self {
        let Load { rate: total, phases, processes, .. } = *load;
        Self { total, error: 1.0, phases, processes, is_storage_bound: load.is_storage_bound() }
    }

    pub fn holds_for(&self, load: &Load) -> bool {
        self.phases == load.phases && is_comparable(self.processes, load.processes)
    }
}

fn is_comparable(a: f64, b: f64) -> bool {
    a <= b * COMPARABLE && b <= a * COMPARABLE
}

impl Load {
    pub fn is_storage_bound(&self) -> bool {
        self.potential >= self.rate * STORAGE_BOUND
    }

    /// By Little's law, a call takes as long as storage needs for all that is in flight.
    fn smooth_cycle(&self, rate: Rate) -> Seconds {
        SHORTEST_CYCLE.max(self.in_flight / rate.max(Rate(1.0)))
    }

    /// The part of its cycle that this law leaves unexplained, as where storage answers in spurts.
    pub fn spurt(&self) -> Seconds {
        (self.cycle - self.smooth_cycle(self.rate)).max(Seconds::ZERO)
    }

    /// How long a measurement of its rate takes if it goes this fast.
    pub fn cycle_at(&self, rate: Rate) -> Seconds {
        self.smooth_cycle(rate) + self.spurt()
    }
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
    /// The count of stored bytes as sampling began, and fading sums of those since and of their time.
    stored: Option<Bytes>,
    counted: (Bytes, Seconds),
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
        let cycle = load.cycle_at(load.rate);
        let elapsed = now - self.sampled_at.max(self.since + cycle * 2.0);
        if load.is_unmeasured || elapsed <= Seconds::ZERO {
            return None;
        }
        (self.sampled_at, self.span) = (now, self.span + elapsed);
        let memory = MEMORY.max(cycle * CYCLES_REMEMBERED);
        let weight = (elapsed / self.span.min(memory)).min(1.0);
        self.mean += (load.rate - self.mean) * weight;
        self.deviation += (Rate((load.rate - self.mean).0.abs()) - self.deviation) * weight;
        let total = self.corrected(load.stored, elapsed, memory);
        let cycles = self.span.min(memory) / cycle;
        let error = self.deviation / self.mean.max(Rate(1.0)) / cycles.sqrt();
        let is_precise =
            self.span >= cycle * CYCLES_REMEMBERED || (cycles >= 1.0 && error <= PRECISION);
        (is_precise && total >= Rate(1.0)).then_some(Estimate {
            total,
            error,
            phases: load.phases,
            processes: load.processes,
            is_storage_bound: load.is_storage_bound(),
        })
    }

    /// Rates are good at once, but read high where cycles are uneven. The count of bytes has no such
    /// bias, but comes in lumps. So the count gains weight as it grows longer.
    fn corrected(&mut self, stored: Bytes, elapsed: Seconds, memory: Seconds) -> Rate {
        if let Some(before) = self.stored.replace(stored) {
            let fade = (-(elapsed / (memory * CYCLES_REMEMBERED))).exp();
            self.counted =
                (self.counted.0 * fade + (stored - before), self.counted.1 * fade + elapsed);
        }
        let trust = (self.counted.1 / memory).powi(4);
        (self.mean + self.counted.0 / self.counted.1.max(Seconds(1e-6)) * trust) / (1.0 + trust)
    }
}
