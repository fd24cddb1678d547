//! `fcfs`: the earliest request goes first.

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct Fcfs;

impl Policy for Fcfs {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        Priority::by(phase.asked_at.0)
    }

    fn interrupts(&self) -> bool {
        false
    }
}
