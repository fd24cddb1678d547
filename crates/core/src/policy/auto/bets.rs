//! What `auto` does about phases of unknown size, which have no finishing order.
//!
//! It bets: a newcomer goes ahead of a far heavier phase, up to a stake that bounds what the
//! heavier one can lose to all newcomers together.

use super::pace::allowance;
use crate::model::{JobId, Phase, grown};
use crate::units::{Bytes, MIB, Seconds};

/// How many times more bytes or processes make a phase "far heavier".
const FAR: f64 = 4.0;
/// A newcomer has moved about this much by the time that it is first seen.
const FIRST_SEEN: Bytes = Bytes(2.0 * MIB);
/// The storage time that a narrow newcomer may stake, however little its rival has moved.
const NARROW_STAKE: Seconds = Seconds(2.0);
/// The storage time that a phase of unknown size is first assumed to need.
pub const OPENING: Seconds = Seconds(1.5);

/// What is remembered of the heaviest phase on a target.
#[derive(Clone, Copy)]
struct Rival {
    job: JobId,
    asked_at: Seconds,
    moved: Bytes,
    processes: u32,
    /// Bytes to go, if its size is known.
    left: Option<Bytes>,
    finish_tag: Option<f64>,
    /// What finished bets have moved ahead of it.
    ceded: Bytes,
    /// Its size is in doubt, and keeping pace leaves it less time to spare than a narrow bet needs.
    is_pressed: bool,
}

pub struct Bet {
    /// Among bets.
    pub rank: f64,
    /// The progress at which it is lost, or no longer outranks.
    pub review_at: Bytes,
    /// Its rival is not to break in, however far behind that falls, until the bet is looked at again.
    pub outranks_pace: bool,
}

impl Rival {
    fn is_wider_than(&self, newcomer: &Phase) -> bool {
        f64::from(self.processes) >= FAR * f64::from(newcomer.processes)
    }

    /// It gives way for as much as it has really moved, which no wrong size can inflate.
    fn yields_to(&self, newcomer: &Phase) -> bool {
        let size = if newcomer.size.is_guess() { newcomer.moved } else { newcomer.size.bytes() };
        self.is_pressed && self.is_wider_than(newcomer) && size < self.moved - self.ceded
    }

    fn stake(&self, newcomer: &Phase, finish_tag: Option<f64>) -> Option<Bytes> {
        let is_ahead_anyway = finish_tag.is_some() && finish_tag < self.finish_tag;
        let are_sizes_known = self.left.is_some() && !newcomer.size.is_guess();
        if are_sizes_known && !(is_ahead_anyway && self.yields_to(newcomer)) {
            return None;
        }
        let stake = if self.is_wider_than(newcomer) {
            self.moved.max(newcomer.bandwidth * NARROW_STAKE)
        } else if self.moved >= FIRST_SEEN * FAR {
            self.moved
        } else {
            return None;
        };
        let stake = (stake - self.ceded).min(self.left.unwrap_or(Bytes::UNLIMITED));
        let fits = newcomer.size.is_guess() || newcomer.size.bytes() <= stake;
        (fits && newcomer.moved < stake).then_some(stake)
    }
}

#[derive(Clone, Copy)]
struct Arrival {
    /// The heaviest phase that it found, as that was then.
    rival: Option<Rival>,
    /// The most that it was let move ahead of that.
    staked: Bytes,
    asked_at: Seconds,
    /// What finished bets have moved ahead of this phase.
    ceded: Bytes,
}

#[derive(Default)]
pub struct Bets {
    /// By job, for phases in progress.
    arrivals: Vec<Option<Arrival>>,
    /// By target.
    heaviest: Vec<Option<Rival>>,
}

impl Bets {
    fn arrival(&mut self, phase: &Phase) -> &mut Arrival {
        let rival = *grown(&mut self.heaviest, phase.targets[0].index());
        grown(&mut self.arrivals, phase.job.index()).get_or_insert(Arrival {
            rival,
            staked: Bytes::ZERO,
            asked_at: phase.asked_at,
            ceded: Bytes::ZERO,
        })
    }

    /// The finishing tag of a phase of unknown size that the shadow began at `start_tag`.
    pub fn guess_tag(&mut self, phase: &Phase, start_tag: f64) -> f64 {
        let (processes, opening) = (f64::from(phase.processes), phase.bandwidth * OPENING);
        if phase.moved >= opening {
            return start_tag + phase.size.bytes().0 / processes;
        }
        // Knowing nothing of either, a newcomer waits its turn behind the phase that it found.
        let rival = self.arrival(phase).rival.filter(|rival| rival.left.is_none());
        let behind = rival.and_then(|rival| rival.finish_tag).unwrap_or(f64::NEG_INFINITY);
        behind.max(start_tag + opening.0 / processes)
    }

    /// Takes note of the phase, and returns its bet if it is to go ahead.
    pub fn weigh(&mut self, now: Seconds, phase: &Phase, finish_tag: Option<f64>) -> Option<Bet> {
        let arrival = self.arrival(phase);
        let stake = arrival.rival.and_then(|rival| rival.stake(phase, finish_tag));
        let yielded = arrival.rival.filter(|it| it.yields_to(phase)).map(|it| it.moved - it.ceded);
        let ceded = arrival.ceded;
        arrival.staked = stake.unwrap_or(arrival.staked);
        let heaviest = &mut self.heaviest[phase.targets[0].index()];
        if heaviest.is_none_or(|old| old.job == phase.job || old.moved < phase.moved) {
            let Phase { job, asked_at, moved, processes, .. } = *phase;
            let left = (!phase.size.is_guess()).then(|| phase.bytes_left());
            let is_pressed = allowance(now, phase).is_some_and(|time| time < NARROW_STAKE);
            *heaviest = Some(Rival {
                job,
                asked_at,
                moved,
                processes,
                left,
                finish_tag,
                ceded,
                is_pressed,
            });
        }
        // The lighter by a factor of FAR goes first, then the earlier.
        let rank = || (phase.moved / (phase.bandwidth * OPENING) * FAR).log(FAR).floor().max(0.0);
        stake.map(|stake| Bet {
            rank: rank(),
            review_at: stake.min(yielded.unwrap_or(stake)),
            outranks_pace: yielded.is_some(),
        })
    }

    pub fn ended(&mut self, phase: &Phase) {
        let arrival = grown(&mut self.arrivals, phase.job.index()).take();
        let heaviest = grown(&mut self.heaviest, phase.targets[0].index());
        heaviest.take_if(|rival| rival.job == phase.job);
        if let Some(Arrival { rival: Some(found), staked, .. }) = arrival
            && let Some(rival) = &mut self.arrivals[found.job.index()]
            && rival.asked_at == found.asked_at
        {
            rival.ceded += phase.moved.min(staked);
            heaviest
                .iter_mut()
                .filter(|it| it.job == found.job)
                .for_each(|it| it.ceded = rival.ceded);
        }
    }
}
