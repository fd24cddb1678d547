//! `auto`: serve phases in the order in which they would finish with no coordination.
//!
//! Phases that the [`Shadow`] is working on are served by their finishing tags there. On one
//! target with known sizes, none then ends later than in the shadow.
//! Phases that the shadow has not
//! reached belong to jobs that are ahead, and take the bandwidth that is left.
//!
//! With a size unknown there is no such order, and `auto` bets: a newcomer goes ahead of a far
//! heavier phase, up to a stake that bounds what the heavier one can lose.

use super::{Place, Policy};
use crate::model::{JobId, Phase, TargetId, grown};
use crate::shadow::{Shadow, Standing};
use crate::units::{Bytes, MIB, Rate, Seconds};

/// How many times more bytes or processes make a phase "far heavier".
const FAR: f64 = 4.0;
/// A newcomer has moved about this much by the time that it is first seen.
const FIRST_SEEN: Bytes = Bytes(2.0 * MIB);
/// The storage time that a narrow newcomer may stake, however little its rival has moved.
const NARROW_STAKE: Seconds = Seconds(2.0);
/// The storage time that a phase of unknown size is first assumed to need.
const OPENING: Seconds = Seconds(1.5);
/// A job goes first once it has lost this share of its life so far.
const TOLERATED_LOSS: f64 = 0.002;

#[derive(Clone, Copy)]
enum Class {
    Bet,
    Owed,
    Due,
    Early,
}

/// What is remembered of the heaviest phase on a target.
#[derive(Clone, Copy)]
struct Rival {
    job: JobId,
    moved: Bytes,
    processes: u32,
    /// Bytes to go, if its size is known.
    left: Option<Bytes>,
    finish_tag: Option<f64>,
}

#[derive(Clone, Copy, Default)]
struct Record {
    first_seen: Option<Seconds>,
    /// The phase that this job's current one found on arriving.
    rival: Option<Rival>,
}

#[derive(Default)]
pub struct Auto {
    shadow: Shadow,
    records: Vec<Record>,
    heaviest: Vec<Option<Rival>>,
}

impl Rival {
    /// How many bytes a newcomer may move ahead of this phase.
    fn stake(&self, newcomer: &Phase) -> Option<Bytes> {
        if self.left.is_some() && !newcomer.size.is_guess() {
            return None;
        }
        let narrow = f64::from(self.processes) >= FAR * f64::from(newcomer.processes);
        let stake = if narrow {
            self.moved.max(newcomer.bandwidth * NARROW_STAKE)
        } else if self.moved >= FIRST_SEEN * FAR {
            self.moved
        } else {
            return None;
        };
        let stake = stake.min(self.left.unwrap_or(Bytes::UNLIMITED));
        let fits = newcomer.size.is_guess() || newcomer.size.bytes() <= stake;
        (fits && newcomer.moved < stake).then_some(stake)
    }
}

impl Auto {
    /// The phase's finishing tag in the shadow, if the shadow has reached it.
    fn finish_tag(&self, phase: &Phase) -> Option<f64> {
        let Standing::Due { start_tag } = self.shadow.standing(phase.job)? else { return None };
        let processes = f64::from(phase.processes);
        if !phase.size.is_guess() {
            return Some(start_tag + phase.size.bytes().0 / processes);
        }
        let opening = phase.bandwidth * OPENING;
        if phase.moved >= opening {
            return Some(start_tag + phase.size.bytes().0 / processes);
        }
        // Knowing nothing of either, a newcomer waits its turn behind the phase that it found.
        let rival = self.records[phase.job.index()].rival.filter(|rival| rival.left.is_none());
        let behind = rival.and_then(|rival| rival.finish_tag).unwrap_or(0.0);
        Some(behind.max(start_tag + opening.0 / processes))
    }

    fn weigh(&mut self, phase: &Phase, finish_tag: Option<f64>) {
        let heaviest = grown(&mut self.heaviest, phase.targets[0].index());
        if heaviest.is_none_or(|old| old.job == phase.job || old.moved < phase.moved) {
            let left = (!phase.size.is_guess()).then(|| phase.bytes_left());
            let (job, moved, processes) = (phase.job, phase.moved, phase.processes);
            *heaviest = Some(Rival { job, moved, processes, left, finish_tag });
        }
    }
}

impl Policy for Auto {
    fn place(&mut self, now: Seconds, phase: &Phase) -> Place {
        let finish_tag = self.finish_tag(phase);
        self.weigh(phase, finish_tag);
        let record = self.records[phase.job.index()];
        if let Some(stake) = record.rival.and_then(|rival| rival.stake(phase)) {
            // Among bets, the lighter by a factor of FAR goes first, then the earlier.
            let level = (phase.moved / (phase.bandwidth * OPENING) * FAR).log(FAR).floor().max(0.0);
            return Place { class: Class::Bet as u8, key: level, review_at: stake };
        }
        let life = now - record.first_seen.unwrap_or(now);
        let (class, key) = match (finish_tag, self.shadow.standing(phase.job)) {
            (Some(tag), _) if phase.size.is_guess() => (Class::Due, tag),
            (Some(tag), _) if self.shadow.owed(phase.job) > life * TOLERATED_LOSS => {
                (Class::Owed, tag)
            }
            (Some(tag), _) => (Class::Due, tag),
            (None, Some(Standing::Early { due_at })) => {
                (Class::Early, (due_at + phase.time_alone()).0)
            }
            (None, _) => unreachable!("a phase that has begun has a standing"),
        };
        let review_at =
            if phase.size.is_guess() { phase.bandwidth * OPENING } else { Bytes::UNLIMITED };
        Place { class: class as u8, key, review_at }
    }

    fn interrupts(&self) -> bool {
        true
    }

    fn bandwidth_changed(&mut self, now: Seconds, target: TargetId, bandwidth: Rate) {
        self.shadow.set_bandwidth(now, target, bandwidth);
    }

    fn began(&mut self, now: Seconds, phase: &Phase) {
        self.shadow.began(now, phase);
        let record = grown(&mut self.records, phase.job.index());
        record.first_seen.get_or_insert(now);
        record.rival = *grown(&mut self.heaviest, phase.targets[0].index());
    }

    fn revised(&mut self, now: Seconds, phase: &Phase) {
        self.shadow.revised(now, phase);
    }

    fn ended(&mut self, now: Seconds, phase: &Phase, at: Seconds) {
        self.shadow.ended(now, phase, at);
        self.heaviest[phase.targets[0].index()].take_if(|rival| rival.job == phase.job);
    }

    fn left(&mut self, now: Seconds, job: JobId) {
        self.shadow.left(now, job);
        *grown(&mut self.records, job.index()) = Record::default();
    }

    fn deadline(&self) -> Option<Seconds> {
        self.shadow.deadline()
    }

    fn wake(&mut self, now: Seconds, changed: &mut Vec<JobId>) {
        self.shadow.wake(now, changed);
    }
}
