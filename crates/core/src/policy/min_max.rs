//! `min-max`: as `max-syseff`, except that jobs whose dilation has passed a threshold go first, as
//! under `min-dilation` (Gainaru et al. 2015).

use super::{Policy, Priority};
use crate::model::Phase;
use crate::units::Seconds;

pub struct MinMax {
    /// A dilation, so 1 or more.
    pub threshold: f64,
}

impl Policy for MinMax {
    fn place(&mut self, now: Seconds, phase: &Phase) -> Priority {
        match phase.dilation(now) {
            dilation if dilation >= self.threshold => Priority::by(-dilation),
            _ => Priority { class: 1, ..Priority::by(-phase.node_seconds_per_byte()) },
        }
    }

    fn interrupts(&self) -> bool {
        true
    }

    fn ages(&self) -> bool {
        true
    }
}
