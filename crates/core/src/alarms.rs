//! When each job will be done computing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::JobId;
use crate::units::Seconds;

/// Times are never negative, so their bits sort as they do. With the job packed below them, the
/// heap compares one integer, which is where a simulation spends much of its time.
#[derive(Debug, Default)]
pub struct Alarms {
    set: BinaryHeap<Reverse<u128>>,
    /// These are still in `set`, but never at its top.
    cancelled: BinaryHeap<Reverse<u128>>,
}

fn packed(at: Seconds, job: JobId) -> Reverse<u128> {
    Reverse(u128::from(at.0.abs().to_bits()) << 64 | u128::from(job.0))
}

impl Alarms {
    pub fn set(&mut self, at: Seconds, job: JobId) {
        self.set.push(packed(at, job));
    }

    /// Takes back an alarm that is set and has not been taken.
    pub fn cancel(&mut self, at: Seconds, job: JobId) {
        self.cancelled.push(packed(at, job));
        self.drop_cancelled();
    }

    pub fn next(&self) -> Seconds {
        let time = |top: &Reverse<u128>| Seconds(f64::from_bits((top.0 >> 64) as u64));
        self.set.peek().map_or(Seconds::UNLIMITED, time)
    }

    pub fn take_due(&mut self, by: Seconds) -> Option<JobId> {
        let top = (self.next() <= by).then(|| self.set.pop())??;
        self.drop_cancelled();
        Some(JobId(top.0 as u32))
    }

    fn drop_cancelled(&mut self) {
        while self.cancelled.peek().is_some_and(|it| Some(it) == self.set.peek()) {
            self.cancelled.pop();
            self.set.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancelled_alarm_never_rings_unless_it_is_set_again() {
        let mut alarms = Alarms::default();
        (1..=4).for_each(|job| alarms.set(Seconds(f64::from(job)), JobId(job)));
        [3, 1, 4].into_iter().for_each(|job| alarms.cancel(Seconds(f64::from(job)), JobId(job)));
        alarms.set(Seconds(4.0), JobId(4));
        assert_eq!((alarms.next(), alarms.take_due(Seconds(1.5))), (Seconds(2.0), None));
        let rung = Vec::from_iter(std::iter::from_fn(|| alarms.take_due(Seconds::UNLIMITED)));
        assert_eq!(rung, [JobId(2), JobId(4)]);
    }
}
