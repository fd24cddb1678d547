//! What `auto` does about phases of unknown size, which have no finishing order.
//!
//! A newcomer may overtake a far heavier phase, up to a budget of bytes that bounds what the
//! heavier one can lose to all newcomers together.

use super::pace::allowance;
use crate::model::{JobId, Phase, TargetId, grown};
use crate::units::{Bytes, MIB, Ordered, Seconds};

/// How many times more bytes or processes make a phase "far heavier".
const FAR: f64 = 4.0;
/// A newcomer has moved about this much by the time that it is first seen.
const FIRST_SEEN: Bytes = Bytes(2.0 * MIB);
/// The storage time that a narrow newcomer may use, however little the largest phase has moved.
const NARROW_BUDGET: Seconds = Seconds(2.0);
/// The storage time that a phase of unknown size is first assumed to need.
pub const OPENING: Seconds = Seconds(1.5);

/// What is remembered of the heaviest phase on a target.
#[derive(Clone, Copy)]
struct LargestPhase {
    job: JobId,
    asked_at: Seconds,
    moved: Bytes,
    processes: u32,
    /// Bytes to go, if its size is known.
    left: Option<Bytes>,
    finish_tag: Option<f64>,
    /// What finished newcomers have moved ahead of it.
    ceded: Bytes,
    /// Its size is in doubt, and keeping pace leaves it less time to spare than a narrow newcomer needs.
    is_pressed: bool,
}

pub struct Overtaking {
    /// Among newcomers.
    pub rank: f64,
    /// The progress at which its budget is spent, or no longer outranks.
    pub review_at: Bytes,
    /// The largest phase is not to break in, however far behind that falls, until the newcomer is looked at again.
    pub outranks_pace: bool,
}

impl LargestPhase {
    fn is_wider_than(&self, newcomer: &Phase) -> bool {
        f64::from(self.processes) >= FAR * f64::from(newcomer.processes)
    }

    /// It gives way for as much as it has really moved, which no wrong size can inflate.
    fn yields_to(&self, newcomer: &Phase) -> bool {
        let size = if newcomer.size.is_guess() { newcomer.moved } else { newcomer.size.bytes() };
        self.is_pressed && self.is_wider_than(newcomer) && size < self.moved - self.ceded
    }

    fn budget(&self, newcomer: &Phase, finish_tag: Option<f64>) -> Option<Bytes> {
        let is_ahead_anyway = finish_tag.is_some() && finish_tag < self.finish_tag;
        let are_sizes_known = self.left.is_some() && !newcomer.size.is_guess();
        if are_sizes_known && !(is_ahead_anyway && self.yields_to(newcomer)) {
            return None;
        }
        let budget = if self.is_wider_than(newcomer) {
            self.moved.max(newcomer.bandwidth * NARROW_BUDGET)
        } else if self.moved >= FIRST_SEEN * FAR {
            self.moved
        } else {
            return None;
        };
        let budget = (budget - self.ceded).min(self.left.unwrap_or(Bytes::UNLIMITED));
        let fits = newcomer.size.is_guess() || newcomer.size.bytes() <= budget;
        (fits && newcomer.moved < budget).then_some(budget)
    }
}

#[derive(Clone, Copy)]
struct Arrival {
    /// The heaviest phase that it found, as that was then.
    largest: Option<LargestPhase>,
    /// The most that it was let move ahead of that.
    budgeted: Bytes,
    asked_at: Seconds,
    /// What finished newcomers have moved ahead of this phase.
    ceded: Bytes,
    /// This phase, as it was last seen.
    latest: Option<LargestPhase>,
}

#[derive(Default)]
pub struct UnknownSizes {
    /// By job, for phases in progress.
    arrivals: Vec<Option<Arrival>>,
    /// By target, a job and when it asked. That phase may have ended.
    heaviest: Vec<Option<(JobId, Seconds)>>,
}

impl UnknownSizes {
    fn heaviest_on(&self, target: TargetId) -> Option<LargestPhase> {
        let (job, asked_at) = (*self.heaviest.get(target.index())?)?;
        self.arrivals[job.index()].as_ref()?.latest.filter(|it| it.asked_at == asked_at)
    }

    fn arrival(&mut self, phase: &Phase) -> &mut Arrival {
        if grown(&mut self.arrivals, phase.job.index()).is_none() {
            let found = phase.targets.iter().filter_map(|target| self.heaviest_on(*target));
            self.arrivals[phase.job.index()] = Some(Arrival {
                largest: found.max_by_key(|it| Ordered(it.moved.0)),
                budgeted: Bytes::ZERO,
                asked_at: phase.asked_at,
                ceded: Bytes::ZERO,
                latest: None,
            });
        }
        self.arrivals[phase.job.index()].as_mut().expect("it has been filled in")
    }

    /// The finishing tag of a phase of unknown size that the shadow began at `start_tag`.
    pub fn guess_tag(&mut self, phase: &Phase, start_tag: f64) -> f64 {
        let (processes, opening) = (f64::from(phase.processes), phase.bandwidth * OPENING);
        if phase.moved >= opening {
            return start_tag + phase.size.bytes().0 / processes;
        }
        // Knowing nothing of either, a newcomer waits its turn behind the phase that it found.
        let largest = self.arrival(phase).largest.filter(|largest| largest.left.is_none());
        let behind = largest.and_then(|largest| largest.finish_tag).unwrap_or(f64::NEG_INFINITY);
        behind.max(start_tag + opening.0 / processes)
    }

    /// Takes note of the phase, and returns its budget if it is to go ahead.
    pub fn weigh(
        &mut self,
        now: Seconds,
        phase: &Phase,
        finish_tag: Option<f64>,
    ) -> Option<Overtaking> {
        let arrival = self.arrival(phase);
        let budget = arrival.largest.and_then(|largest| largest.budget(phase, finish_tag));
        let yielded =
            arrival.largest.filter(|it| it.yields_to(phase)).map(|it| it.moved - it.ceded);
        let ceded = arrival.ceded;
        arrival.budgeted = budget.unwrap_or(arrival.budgeted);
        let Phase { job, asked_at, moved, processes, .. } = *phase;
        let left = (!phase.size.is_guess()).then(|| phase.bytes_left());
        let is_pressed = allowance(now, phase).is_some_and(|time| time < NARROW_BUDGET);
        arrival.latest = Some(LargestPhase {
            job,
            asked_at,
            moved,
            processes,
            left,
            finish_tag,
            ceded,
            is_pressed,
        });
        for &target in phase.targets.iter() {
            if self.heaviest_on(target).is_none_or(|old| old.moved < moved) {
                *grown(&mut self.heaviest, target.index()) = Some((job, asked_at));
            }
        }
        // The lighter by a factor of FAR goes first, then the earlier.
        let rank = || (phase.moved / (phase.bandwidth * OPENING) * FAR).log(FAR).floor().max(0.0);
        budget.map(|budget| Overtaking {
            rank: rank(),
            review_at: budget.min(yielded.unwrap_or(budget)),
            outranks_pace: yielded.is_some(),
        })
    }

    pub fn ended(&mut self, phase: &Phase) {
        let arrival = grown(&mut self.arrivals, phase.job.index()).take();
        if let Some(Arrival { largest: Some(found), budgeted, .. }) = arrival
            && let Some(largest) = &mut self.arrivals[found.job.index()]
            && largest.asked_at == found.asked_at
        {
            largest.ceded += phase.moved.min(budgeted);
            largest.latest.iter_mut().for_each(|it| it.ceded = largest.ceded);
        }
    }
}
