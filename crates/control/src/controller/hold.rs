//! Checks, during a hold, that the phases which run take up what the held ones give up.

use ebbtide_core::{Bytes, Rate, Seconds};

/// Why a hold was thought worth trying.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// The total was measured with the jobs that are there.
    Measured,
    /// It was measured before the newcomer came, so there may be room for both.
    Presumed,
}

/// The phases under a hold at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// Of all that are not paused.
    pub total: Rate,
    /// Of those that run uncapped, and their processes.
    pub front: Rate,
    pub front_processes: f64,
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
    /// Rates reflect the present grants from this time on.
    settled_at: Seconds,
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
            settled_at: Seconds::ZERO,
            behind: Default::default(),
        }
    }

    /// The grants have changed, and nothing can be judged until `at`.
    pub fn settle_until(&mut self, at: Seconds) {
        (self.settled_at, self.behind) = (at, Default::default());
    }

    pub fn is_settled(&self, now: Seconds) -> bool {
        now > self.settled_at
    }

    /// Adds the time since the last sample to the account.
    pub fn audit(&mut self, elapsed: Seconds, aim: Rate, sample: Sample) -> Option<Shortfall> {
        let (length, all, front) = self.behind;
        let (length, all, front) =
            (length + elapsed, all + sample.total * elapsed, front + sample.front * elapsed);
        let bytes = aim * length - all;
        if bytes <= Bytes::ZERO {
            (self.kept_up, self.behind) = (self.kept_up + length, Default::default());
            return None;
        }
        self.behind = (length, all, front);
        Some(Shortfall { length, bytes, total: all / length, front: front / length })
    }
}
