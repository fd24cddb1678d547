//! `min-dilation`: the job that has been slowed most so far goes first (Gainaru et al. 2015).

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct MinDilation;

impl Policy for MinDilation {
    fn place(&mut self, now: Seconds, phase: &Phase) -> Priority {
        Priority::by(-phase.dilation(now))
    }

    fn interrupts(&self) -> bool {
        true
    }

    fn ages(&self) -> bool {
        true
    }
}
