//! Seeded runs of phases, and their bandwidth series.

use ebbtide_core::forecast::{Sample, Seen};
use ebbtide_core::{Bytes, Rate, Seconds};
use rand_core::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;

pub struct Dice(Pcg64Mcg);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Pcg64Mcg::seed_from_u64(seed))
    }

    pub fn roll(&mut self) -> f64 {
        (f64::from(self.0.next_u32()) + 0.5) / 2f64.powi(32)
    }

    /// Within `reach` of `value`, as a share.
    pub fn near(&mut self, value: f64, reach: f64) -> f64 {
        value * (1.0 + reach * (2.0 * self.roll() - 1.0))
    }

    /// Phases of 100 bytes, each after a period with this jitter.
    pub fn steady(&mut self, count: usize, period: f64, jitter: f64) -> Vec<(f64, f64)> {
        (0..count).map(|_| (self.near(period, jitter), 100.0)).collect()
    }
}

/// From the interval before each phase and its size. They move 10 bytes a second.
pub fn phases(steps: &[(f64, f64)]) -> Vec<Seen> {
    let mut now = Seconds::ZERO;
    let phase = |&(interval, bytes): &(f64, f64)| {
        now += Seconds(interval);
        Seen {
            start: now,
            end: now + Seconds(bytes / 10.0),
            bytes: Bytes(bytes),
            wait: Seconds::ZERO,
        }
    };
    steps.iter().map(phase).collect()
}

/// One sample a second, on top of a noisy steady load.
pub fn series(phases: &[Seen], dice: &mut Dice) -> Vec<Sample> {
    let sample = |second: u32| {
        let (start, end) = (Seconds(second.into()), Seconds(f64::from(second + 1)));
        let busy = phases.iter().map(|it| (it.end.min(end) - it.start.max(start)).0.max(0.0));
        Sample {
            start,
            end,
            rate: Rate(busy.sum::<f64>().min(1.0) * dice.near(10.0, 0.3) + dice.near(1.0, 0.3)),
        }
    };
    (0..phases[phases.len() - 1].end.0 as u32 + 20).map(sample).collect()
}
