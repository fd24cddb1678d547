//! Seeded draws. Each job has streams of its own, so that its draws are the same under every policy
//! and whatever other jobs there are.

use ebbtide_core::text::stable_hash;
use rand_core::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;

#[derive(Clone, Debug)]
pub struct Random(Pcg64Mcg);

impl Random {
    pub fn new(seed: u64, purpose: &str, name: &str) -> Self {
        let bytes = seed.to_le_bytes().into_iter().chain(purpose.bytes()).chain(name.bytes());
        Self(Pcg64Mcg::seed_from_u64(stable_hash(bytes)))
    }

    /// Uniform, and never quite either end.
    pub fn between(&mut self, least: f64, most: f64) -> f64 {
        let fraction = ((self.0.next_u64() >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
        least + (most - least) * fraction
    }

    pub fn log_between(&mut self, least: f64, most: f64) -> f64 {
        self.between(least.ln(), most.ln()).exp()
    }

    /// Uniform, with both ends included.
    pub fn whole(&mut self, least: u64, most: u64) -> u64 {
        least + self.0.next_u64() % (most - least + 1)
    }

    /// A factor with a mean of 1, whose (largest − smallest) ÷ largest is `sensibility`.
    pub fn factor(&mut self, sensibility: f64) -> f64 {
        let reach = sensibility / (2.0 - sensibility);
        self.between(1.0 - reach, 1.0 + reach)
    }
}
