//! `srpt`: the phase with the least time left goes first, interrupting if need be.

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct Srpt;

impl Policy for Srpt {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        Priority::by(phase.time_left_alone().0)
    }

    fn interrupts(&self) -> bool {
        true
    }
}
