//! `set-10`, of IO-Sets (Boito, Pallez, Teylo and Vidal): jobs are grouped by the order of
//! magnitude of their period. Each group serves one phase at a time, first come, first served, and
//! has ten times the share of the next slower group.

use std::ops::RangeInclusive;

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

/// Periods from a millisecond to three years.
const MAGNITUDES: RangeInclusive<i32> = -3..=8;

pub struct Set10 {
    weights: Vec<f64>,
}

impl Default for Set10 {
    fn default() -> Self {
        Self { weights: MAGNITUDES.map(|magnitude| 10f64.powi(-magnitude)).collect() }
    }
}

impl Policy for Set10 {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        let (least, most) = MAGNITUDES.into_inner();
        let magnitude = (phase.period().0.log10().round() as i32).clamp(least, most);
        Priority { class: (magnitude - least) as u8, ..Priority::by(phase.asked_at.0) }
    }

    fn interrupts(&self) -> bool {
        false
    }

    fn weights(&self) -> &[f64] {
        &self.weights
    }
}
