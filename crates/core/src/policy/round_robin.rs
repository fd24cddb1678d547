//! `round-robin`: the job whose last phase ended longest ago goes first (Gainaru et al. 2015).

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct RoundRobin;

impl Policy for RoundRobin {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        Priority::by(phase.past.computing_since.0)
    }

    fn interrupts(&self) -> bool {
        true
    }
}
