//! `interrupt`: the latest request goes first, and pauses whoever was running.

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct Interrupt;

impl Policy for Interrupt {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        Priority::by(-phase.asked_at.0)
    }

    fn interrupts(&self) -> bool {
        true
    }
}
