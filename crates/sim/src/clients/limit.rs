//! A job's limit on bytes, as the shim keeps to it.

use ebbtide_control::node::{LimitCounts, LimitSetting};
use ebbtide_core::{Bytes, Rate, Seconds};

#[derive(Default)]
pub struct Limit {
    pub setting: LimitSetting,
    /// Running sums: what the rate has allowed, what calls have claimed of that, and what they have moved.
    earned: Bytes,
    claimed: Bytes,
    spent: Bytes,
    waited: Seconds,
}

impl Limit {
    pub fn advance(&mut self, step: Seconds) {
        self.waited += step * f64::from(self.claimed > self.earned);
        self.earned =
            self.setting.rate.map_or(self.claimed, |rate| self.earned + Rate(rate) * step);
    }

    /// For a call that has just taken so long. It may return once what this gives [`Limit::is_earned`].
    pub fn pay(&mut self, size: Bytes, took: Seconds) -> Bytes {
        let Some(rate) = self.setting.rate.map(Rate) else { return Bytes::ZERO };
        self.spent += size;
        self.claimed = self.claimed.max(self.earned - rate * (took + self.setting.credit)) + size;
        self.claimed
    }

    pub fn is_earned(&self, claim: Bytes) -> bool {
        claim <= self.earned || self.setting.rate.is_none()
    }

    pub fn counts(&self) -> LimitCounts {
        let debt = self
            .setting
            .rate
            .map(|rate| (self.claimed - self.earned).max(Bytes::ZERO) / Rate(rate));
        LimitCounts {
            spent: self.spent.0,
            waited: self.waited,
            debt: debt.unwrap_or_default(),
            has_begun_to_wait: false,
        }
    }
}
