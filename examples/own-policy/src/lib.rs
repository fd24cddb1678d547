//! `fair-share`: the job that has moved least of late goes first.
//!
//! An example of a policy with a parameter and state of its own. Copy this crate to start yours.

use std::collections::HashMap;

use ebbtide_core::policy::{Policy, PolicyMaker, Priority};
use ebbtide_core::{Bytes, JobId, Phase, Seconds};

pub struct FairShare {
    half_life: Seconds,
    /// Each job's fading sum of bytes, and when that was last brought up to date.
    usage: HashMap<JobId, (Bytes, Seconds)>,
}

impl FairShare {
    pub fn new(half_life: Seconds) -> Self {
        Self { half_life, usage: HashMap::new() }
    }

    /// What sweeps and daemons take, since they need a fresh policy for each run.
    pub fn maker(half_life: Seconds) -> PolicyMaker {
        PolicyMaker::new(format!("fair-share ({half_life})"), move || Self::new(half_life))
    }

    fn usage(&self, job: JobId, now: Seconds) -> Bytes {
        let faded =
            |&(bytes, at): &(Bytes, Seconds)| bytes * 0.5f64.powf((now - at) / self.half_life);
        self.usage.get(&job).map_or(Bytes::ZERO, faded)
    }
}

impl Policy for FairShare {
    fn place(&mut self, now: Seconds, phase: &Phase) -> Priority {
        Priority::by(self.usage(phase.job, now).0)
    }

    fn interrupts(&self) -> bool {
        true
    }

    /// Usage fades while a phase waits, so waiting phases must be placed again too.
    fn ages(&self) -> bool {
        true
    }

    fn ended(&mut self, now: Seconds, phase: &Phase, _at: Seconds) {
        self.usage.insert(phase.job, (self.usage(phase.job, now) + phase.moved, now));
    }

    /// Ids are used again, so a job that has left must be forgotten.
    fn left(&mut self, _now: Seconds, job: JobId) {
        self.usage.remove(&job);
    }
}
