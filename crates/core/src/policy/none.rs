//! `none`: every phase runs at once, and the storage shares itself out.

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct Uncoordinated;

impl Policy for Uncoordinated {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        Priority::by(phase.asked_at.0)
    }

    fn interrupts(&self) -> bool {
        false
    }

    fn coordinates(&self) -> bool {
        false
    }
}
