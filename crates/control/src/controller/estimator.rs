//! Estimates what a target's phases achieve together while nobody is held.
//!
//! Its input is the rate at which bytes reach storage, so bytes that sit in a cache count for nothing.

use ebbtide_core::{Bytes, Rate, Seconds};

use crate::node::SHORTEST_CYCLE;

/// Older samples fade with this time constant, or with a few cycles if that is longer.
pub const MEMORY: Seconds = Seconds(0.4);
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

    /// About half of what is in flight has arrived, and is not counted as stored yet.
    fn progress(&self) -> Bytes {
        self.stored + self.in_flight / 2.0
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
    /// The load's progress at the last sample, and fading sums of the bytes since the start and of their time.
    progress: Bytes,
    counted: (Bytes, Seconds),
    /// What was in flight at the start, fading likewise.
    first_lump: Bytes,
}

impl Estimator {
    pub fn restart(&mut self, now: Seconds, load: &Load) {
        let (progress, first_lump) = (load.progress(), load.in_flight);
        *self = Self {
            load: *load,
            since: now,
            sampled_at: now,
            progress,
            first_lump,
            ..Self::default()
        };
    }

    pub fn sample(&mut self, now: Seconds, load: &Load) -> Option<Estimate> {
        // A probe is waiting for storage, so what has been counted may lie in a cache.
        let is_probing = load.is_unverified && load.is_unmeasured;
        if load.phases == 0 || is_probing || !is_comparable(load.processes, self.load.processes) {
            self.restart(now, load);
            return None;
        }
        let cycle = load.cycle_at(load.rate);
        let memory = MEMORY.max(cycle * CYCLES_REMEMBERED);
        let elapsed = now - std::mem::replace(&mut self.sampled_at, now);
        let (count, count_error) = self.count(elapsed, load, memory * CYCLES_REMEMBERED);
        if load.is_unmeasured || elapsed <= Seconds::ZERO {
            return None;
        }
        // A rate is true once a whole cycle has begun and ended under the present load.
        let valid = elapsed.min(now - self.since - cycle * 2.0);
        if valid > Seconds::ZERO {
            self.span += valid;
            let weight = (valid / self.span.min(memory)).min(1.0);
            self.mean += (load.rate - self.mean) * weight;
            self.deviation += (Rate((load.rate - self.mean).0.abs()) - self.deviation) * weight;
        }
        let cycles = self.span.min(memory) / cycle;
        let spread = self.deviation / self.mean.max(Rate(1.0));
        let rate_error = if cycles >= 1.0 { spread / cycles.sqrt() } else { 1.0 };
        // Rates are good soon where cycles are even. The count is good in the end anywhere.
        let share = rate_error.powi(2) / (rate_error.powi(2) + count_error.powi(2));
        let (total, error) =
            (self.mean + (count - self.mean) * share, rate_error * (1.0 - share).sqrt());
        let is_precise = error <= PRECISION || self.span >= cycle * CYCLES_REMEMBERED;
        (is_precise && total >= Rate(1.0)).then_some(Estimate {
            total,
            error,
            phases: load.phases,
            processes: load.processes,
            is_storage_bound: load.is_storage_bound(),
        })
    }

    /// The rate by the count of bytes, and its likely error, which comes of their landing in lumps.
    fn count(&mut self, elapsed: Seconds, load: &Load, memory: Seconds) -> (Rate, f64) {
        let more = load.progress() - std::mem::replace(&mut self.progress, load.progress());
        let fade = (-(elapsed / memory)).exp();
        let (bytes, time) = (self.counted.0 * fade + more, self.counted.1 * fade + elapsed);
        (self.counted, self.first_lump) = ((bytes, time), self.first_lump * fade);
        let lump =
            load.in_flight.max(self.first_lump).max(load.rate * SHORTEST_CYCLE).max(Bytes(1.0));
        (bytes / time.max(SHORTEST_CYCLE), lump / 4.0 / bytes.max(Bytes(1.0)))
    }
}
