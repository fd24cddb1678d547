//! When a job that writes behind may absorb a checkpoint, and how long its drain can wait.
//!
//! A generation is the files of one checkpoint. The drainer and the simulator both decide by this.

use crate::units::{Bytes, Rate, Seconds};

/// So many may be pending. More would only put more at risk, since the storage is not keeping up.
pub const GENERATIONS: usize = 2;
/// Until a job has made two checkpoints, its period is taken to be this.
pub const FIRST_PERIOD: Seconds = Seconds(60.0);
/// Shared storage is preferred only if it is this many times as fast. It is measured alone, and is seldom so.
const CLEARLY_FASTER: f64 = 1.25;

/// What a job has on local storage.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    pub generations: usize,
    pub pending: Bytes,
    /// What more it may put there.
    pub room: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Absorb,
    /// Until a generation has landed.
    Wait,
    /// Once all that is pending has landed.
    Direct,
}

impl Occupancy {
    /// For a new generation of this size.
    pub fn admit(self, size: Bytes) -> Admission {
        if size > self.room + self.pending {
            Admission::Direct
        } else if size > self.room || self.generations >= GENERATIONS {
            Admission::Wait
        } else {
            Admission::Absorb
        }
    }

    /// How long after the last checkpoint the drain must begin, so that the job does not wait at a later one.
    pub fn slack(self, size: Bytes, period: Seconds, rate: Rate) -> Seconds {
        let fitting = (self.room / size.max(Bytes(1.0))).floor().max(0.0);
        let to_come = fitting.min(GENERATIONS.saturating_sub(self.generations) as f64);
        period * (1.0 + to_come) - self.pending / rate
    }
}

pub fn absorbing_pays(local: Rate, shared: Rate) -> bool {
    shared < local * CLEARLY_FASTER
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_is_due_before_the_first_checkpoint_that_would_have_to_wait() {
        let holding = |generations, room| Occupancy {
            generations,
            pending: Bytes(10.0 * generations as f64),
            room: Bytes(room),
        };
        let verdicts = [holding(1, 99.0), holding(1, 9.0), holding(2, 99.0), holding(0, 9.0)]
            .map(|it| (it.admit(Bytes(10.0)), it.slack(Bytes(10.0), Seconds(60.0), Rate(1.0)).0));
        use Admission::*;
        assert_eq!(verdicts, [(Absorb, 110.0), (Wait, 50.0), (Wait, 40.0), (Direct, 60.0)]);
    }
}
