//! Measures what a target's phases achieve together while nobody is held.

use ebbtide_core::{Bytes, Rate, Seconds};

/// Storage that has been idle serves the first requests faster than it can keep up.
const WARM_UP: Seconds = Seconds(0.03);
const SHORTEST: Seconds = Seconds(0.04);
/// Older samples fade with this time constant.
const MEMORY: Seconds = Seconds(0.4);

/// The active phases on a target, summed.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub phases: usize,
    pub processes: f64,
    pub rate: Rate,
    pub potential: Rate,
    pub in_flight: Bytes,
    /// Some phase's speed cannot be seen.
    pub blind: bool,
}

impl Load {
    /// By Little's law.
    pub fn latency(&self) -> Seconds {
        self.in_flight / self.rate.max(Rate(1.0))
    }

    pub fn call_size(&self) -> Bytes {
        self.in_flight / self.processes.max(1.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Finding {
    pub total: Rate,
    pub processes: f64,
    /// The jobs spent a good part of their time on storage, so the total says something about it.
    pub storage_bound: bool,
    /// They did next to nothing else.
    pub flat_out: bool,
}

/// Whether a total measured with one number of processes still holds for another.
pub fn comparable(a: f64, b: f64) -> bool {
    a <= b * 1.3 && b <= a * 1.3
}

#[derive(Default)]
pub struct Survey {
    since: Seconds,
    sampled_at: Seconds,
    processes: f64,
    span: Seconds,
    mean: Rate,
}

impl Survey {
    pub fn restart(&mut self, now: Seconds, processes: f64) {
        *self = Self { since: now, sampled_at: now, processes, ..Self::default() };
    }

    pub fn sample(&mut self, now: Seconds, load: &Load) -> Option<Finding> {
        if load.phases == 0 || !comparable(load.processes, self.processes) {
            self.restart(now, load.processes);
            return None;
        }
        let elapsed = now - std::mem::replace(&mut self.sampled_at, now);
        // A process's rate is true once it has made one whole call under the present load.
        if load.blind
            || now - self.since < WARM_UP + load.latency() * 2.0
            || elapsed <= Seconds::ZERO
        {
            return None;
        }
        self.span += elapsed;
        self.mean += (load.rate - self.mean) * (elapsed / self.span.min(MEMORY)).min(1.0);
        (self.span >= SHORTEST && self.mean.0 >= 1.0).then_some(Finding {
            total: self.mean,
            processes: load.processes,
            storage_bound: load.potential >= self.mean * 1.5,
            flat_out: load.potential >= self.mean * 5.0,
        })
    }
}
