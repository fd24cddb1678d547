//! `max-syseff`: the job that computes most for each byte goes first.
//!
//! Gainaru et al. (2015) print the rule as "low nodes × efficiency first", which works against
//! system efficiency. This is the order that fills the knapsack in their bound.

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct MaxSyseff;

impl Policy for MaxSyseff {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        Priority::by(-phase.node_seconds_per_byte())
    }

    fn interrupts(&self) -> bool {
        true
    }
}
