//! When each job will be done computing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ebbtide_core::{JobId, Seconds};

/// Times are never negative, so their bits sort as they do. With the job packed below them, the
/// heap compares one integer, which is where a simulation spends much of its time.
#[derive(Default)]
pub struct Alarms(BinaryHeap<Reverse<u128>>);

impl Alarms {
    pub fn set(&mut self, at: Seconds, job: JobId) {
        self.0.push(Reverse(u128::from(at.0.abs().to_bits()) << 64 | u128::from(job.0)));
    }

    pub fn next(&self) -> Seconds {
        self.0
            .peek()
            .map_or(Seconds::UNLIMITED, |top| Seconds(f64::from_bits((top.0 >> 64) as u64)))
    }

    pub fn take_due(&mut self, by: Seconds) -> Option<JobId> {
        if self.next() <= by { self.0.pop().map(|top| JobId(top.0 as u32)) } else { None }
    }
}
