//! Checks, during a hold, that the phases which run take up what the held ones give up.

use ebbtide_core::{Bytes, Rate, Seconds};

use super::estimator::Load;
use crate::node::BRISK;

/// Why a hold was thought worth trying.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// The total was measured with the jobs that are there.
    Measured,
    /// An earlier hold has shown that the jobs fill the storage.
    Proven,
    /// It was measured before the newcomer came, so there may be room for both.
    Presumed,
}

/// Means over a time in which the total has stayed below its aim.
#[derive(Clone, Copy, Debug)]
pub struct Shortfall {
    pub length: Seconds,
    /// Below the aim, in all.
    pub bytes: Bytes,
    pub total: Rate,
    pub front: Rate,
}

#[derive(Debug)]
pub struct Hold {
    pub basis: Basis,
    /// What one process has been seen to manage in front, if that left the storage short of work.
    pub ceiling: Rate,
    /// Bandwidth has been lent on, and the total has not kept up since.
    pub is_lending_on_trial: bool,
    /// For how long the total has been checked, and has kept up, with somebody held.
    pub kept_up: Seconds,
    /// What all have moved in the time that has been checked, and that time.
    checked: (Bytes, Seconds),
    /// How far the count of stored bytes is behind the aim, and that count.
    owed: Bytes,
    stored: Option<Bytes>,
    /// What has been stored under the present grants, and the time that took.
    counted: (Bytes, Seconds),
    /// The present grants have had the storage to themselves from this time on.
    pub drained_at: Seconds,
    /// Rates have come to reflect that.
    is_settled: bool,
    /// Since the total was last level with its aim: the time, and what all and the front have moved.
    behind: (Seconds, Bytes, Bytes),
}

impl Hold {
    pub fn new(basis: Basis) -> Self {
        Self {
            basis,
            ceiling: Rate::UNLIMITED,
            is_lending_on_trial: false,
            kept_up: Seconds::ZERO,
            drained_at: Seconds::ZERO,
            checked: Default::default(),
            owed: Bytes::ZERO,
            stored: None,
            counted: Default::default(),
            is_settled: false,
            behind: Default::default(),
        }
    }

    /// The grants have changed, and what is in flight under the old ones lasts until `drained_at`.
    pub fn start_over(&mut self, drained_at: Seconds) {
        (self.drained_at, self.is_settled, self.behind) = (drained_at, false, Default::default());
        (self.owed, self.stored, self.counted) = Default::default();
    }

    /// A rate is true once a whole cycle has begun and ended under the present grants, and been reported.
    pub fn settles(&mut self, now: Seconds, cycle: Seconds) -> bool {
        self.is_settled |= now > self.drained_at + cycle * 2.0 + BRISK;
        self.is_settled
    }

    /// Whether the count of stored bytes is behind by more than those in flight could explain. Rates
    /// show a shortfall sooner, but a stale or partial one can show what is not there.
    pub fn is_behind(&mut self, now: Seconds, elapsed: Seconds, aim: Rate, running: &Load) -> bool {
        let before = if now > self.drained_at { self.stored.replace(running.stored) } else { None };
        if let Some(before) = before.filter(|_| elapsed > Seconds::ZERO) {
            self.counted = (self.counted.0 + (running.stored - before), self.counted.1 + elapsed);
            self.owed = (self.owed + aim * elapsed - (running.stored - before))
                .max(Bytes::ZERO - running.in_flight);
        }
        self.owed > running.in_flight
    }

    /// A rate that storage has certainly kept up under the present grants, allowing for lumps.
    pub fn reached_at_least(&self, running: &Load) -> Rate {
        (self.counted.0 - running.in_flight) / (self.counted.1 + running.spurt() + BRISK)
    }

    /// The mean total over all the time that has been checked.
    pub fn mean(&self) -> Rate {
        self.checked.0 / self.checked.1
    }

    /// Adds a time to the account, with the rates of all that ran and of those that ran uncapped.
    pub fn audit(&mut self, elapsed: Seconds, aim: Rate, rates: [Rate; 2]) -> Option<Shortfall> {
        self.checked = (self.checked.0 + rates[0] * elapsed, self.checked.1 + elapsed);
        let (length, all, front) = self.behind;
        let (length, all, front) =
            (length + elapsed, all + rates[0] * elapsed, front + rates[1] * elapsed);
        let bytes = aim * length - all;
        if bytes <= Bytes::ZERO {
            (self.kept_up, self.behind) = (self.kept_up + length, Default::default());
            return None;
        }
        self.behind = (length, all, front);
        Some(Shortfall { length, bytes, total: all / length, front: front / length })
    }
}
