//! `sjf`: the phase that is shortest alone goes first, and runs to its end.

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct Sjf;

impl Policy for Sjf {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        Priority::by(phase.time_alone().0)
    }

    fn interrupts(&self) -> bool {
        false
    }
}
