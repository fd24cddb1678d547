//! Divides one file system's bandwidth among jobs that differ in weight, have a guaranteed share, or take only
//! what the others leave.
//!
//! Storage cannot be told to prefer a job. So the others are capped at their parts of the capacity, which
//! leaves it the rest. The capacity is what all have reached together.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_wire::{Demand, Resource};

use super::level::{Claim, level};
use super::{Share, Standing};

/// A job that waits for storage may want this many times what it gets. Any other is left this much room.
const HUNGRY_WANTS: f64 = 2.0;
const OTHERS_WANT: f64 = 1.25;
/// The favoured may go this far beyond their parts, which shows whether the storage has more.
const HEADROOM: f64 = 1.1;
/// While nobody waits for storage it has room to spare, and the capacity grows toward this many times the total.
const GROWTH: f64 = 1.4;
/// The favoured are short of their parts if they miss them by this share of the capacity.
const TOLERATED: f64 = 0.01;
/// The capacity follows the total down to this share of what was reached with no caps. A total that stays
/// lower may be the caps' own doing, so after a while they are lifted for a look.
const LOWEST: f64 = 0.85;
const LOOK_AFTER: Seconds = Seconds(8.0);
const LOOK_COUNTS_FROM: Seconds = Seconds(0.5);
const LOOK_FOR: Seconds = Seconds(1.7);
/// The total is a mean over the first of these. A mean over the second raises what has been reached.
const TOTAL_OVER: Seconds = Seconds(0.8);
const PROVEN_OVER: Seconds = Seconds(3.0);
const CAPACITY_OVER: Seconds = Seconds(0.6);
/// The jobs that are capped are left this share of the capacity together, at the least.
const LEAST_PART: f64 = 0.02;

/// A job that is putting load on the file system.
#[derive(Clone, Copy)]
pub struct Rival<'a> {
    pub standing: &'a Standing,
    pub demand: &'a Demand,
}

#[derive(Default)]
enum Mode {
    #[default]
    Undivided,
    /// Nobody is capped. It has lasted this long, and so much has been stored in the part that counts.
    Looking(Seconds, Bytes),
    /// Since when the total has been too low, if it is.
    Dividing(Option<Seconds>),
}

#[derive(Default)]
pub struct Division {
    mode: Mode,
    total: Rate,
    proven: Rate,
    shortfall: Rate,
    capacity: Rate,
    uncapped: Rate,
}

impl Rival<'_> {
    /// Whether a job with this demand is one.
    pub fn is_busy(demand: &Demand) -> bool {
        let is_in_burst = demand.processes > 0 || demand.of(Resource::Bytes).presses;
        demand.is_hungry || (is_in_burst && demand.stored_bytes_per_s > 0.0)
    }

    fn presses(&self) -> bool {
        self.demand.of(Resource::Bytes).presses
    }

    fn claim(&self) -> Claim {
        let stored = self.demand.stored_bytes_per_s;
        let want = match self.demand.is_hungry {
            _ if self.presses() => f64::INFINITY,
            true if stored == 0.0 => f64::INFINITY,
            true => stored * HUNGRY_WANTS,
            false => stored * OTHERS_WANT,
        };
        Claim { weight: self.standing.weight * f64::from(self.demand.processes.max(1)), want }
    }

    fn share(&self) -> Option<Share> {
        self.standing.share.filter(|_| !self.standing.is_background)
    }
}

/// Whether those in the foreground differ, so that they must be capped too.
fn are_unlike(rivals: &[Rival]) -> bool {
    let mut kinds = rivals
        .iter()
        .filter(|it| !it.standing.is_background)
        .map(|it| (it.standing.weight, it.share()));
    kinds.next().is_some_and(|first| kinds.any(|kind| kind != first))
}

/// Sets the parts of these rivals, and returns what they will take of `rate`.
fn fill(rate: f64, claims: &[Claim], among: &[usize], parts: &mut [f64]) -> f64 {
    let level = level(rate, among.iter().map(|it| claims[*it]));
    among.iter().for_each(|it| parts[*it] = level * claims[*it].weight);
    among.iter().map(|it| parts[*it].min(claims[*it].want)).sum()
}

/// By weight, except that those with a share get that if it is more, and the background gets what is left.
fn parts(capacity: f64, rivals: &[Rival]) -> Vec<f64> {
    let (claims, mut parts) =
        (Vec::from_iter(rivals.iter().map(Rival::claim)), vec![0.0; rivals.len()]);
    let (background, mut rest): (Vec<_>, Vec<_>) =
        (0..rivals.len()).partition(|it| rivals[*it].standing.is_background);
    let mut left = capacity;
    loop {
        let taken = fill(left, &claims, &rest, &mut parts);
        let mut classes = BTreeMap::<usize, (f64, Vec<usize>)>::new();
        for (index, share) in rest.iter().filter_map(|it| Some((*it, rivals[*it].share()?))) {
            classes
                .entry(share.rule)
                .or_insert((share.fraction * capacity, Vec::new()))
                .1
                .push(index);
        }
        let is_short = |(due, members): &(f64, Vec<usize>)| {
            members.iter().map(|it| parts[*it].min(claims[*it].want)).sum::<f64>() < *due
                && members.iter().any(|it| parts[*it] < claims[*it].want)
        };
        let Some((due, members)) = classes.into_values().find(is_short) else {
            fill((left - taken).max(0.0), &claims, &background, &mut parts);
            return parts;
        };
        left = (left - fill(due, &claims, &members, &mut parts)).max(0.0);
        let members = BTreeSet::from_iter(members);
        rest.retain(|it| !members.contains(it));
    }
}

impl Division {
    /// For each rival that the division decides for, in the place of the policy, its cap if it has one.
    /// `known` is the file system's bandwidth as it has been learned or configured.
    pub fn divide(
        &mut self,
        now: Seconds,
        elapsed: Seconds,
        known: Option<Rate>,
        rivals: &[Rival],
    ) -> Vec<(usize, Option<f64>)> {
        let total = Rate(rivals.iter().map(|it| it.demand.stored_bytes_per_s).sum());
        self.total += (total - self.total) * (elapsed / TOTAL_OVER).min(1.0);
        self.proven += (total - self.proven) * (elapsed / PROVEN_OVER).min(1.0);
        if let Mode::Looking(time, stored) = &mut self.mode {
            *time += elapsed;
            *stored += total * elapsed.min(*time - LOOK_COUNTS_FROM).max(Seconds::ZERO);
        }
        let (are_unlike, in_background) =
            (are_unlike(rivals), rivals.iter().filter(|it| it.standing.is_background).count());
        let is_contended = rivals.iter().any(|it| it.demand.is_hungry || it.presses());
        if !is_contended || !(are_unlike || (1..rivals.len()).contains(&in_background)) {
            self.mode = Mode::Undivided;
            return Vec::new();
        }
        let concerned =
            (0..rivals.len()).filter(|it| are_unlike || rivals[*it].standing.is_background);
        if !self.knows_capacity(now, known) {
            return concerned.map(|index| (index, None)).collect();
        }
        let parts = parts(self.capacity.0, rivals);
        let least = self.capacity.0 * LEAST_PART / rivals.len() as f64;
        let heaviest = rivals
            .iter()
            .filter(|it| !it.standing.is_background)
            .map(|it| it.standing.weight)
            .fold(0.0, f64::max);
        let has_shares = rivals.iter().any(|it| it.share().is_some());
        let is_favoured = |it: &Rival| {
            let is_first =
                if has_shares { it.share().is_some() } else { it.standing.weight == heaviest };
            is_first && !it.standing.is_background
        };
        let cap = |index: usize| {
            let room = if is_favoured(&rivals[index]) { HEADROOM } else { 1.0 };
            (index, (!rivals[index].standing.is_exempt).then_some((parts[index] * room).max(least)))
        };
        let eager = rivals
            .iter()
            .zip(&parts)
            .filter(|(it, _)| is_favoured(it) && (it.demand.is_hungry || it.presses()));
        let shortfall = eager.map(|(it, part)| part - it.demand.stored_bytes_per_s).sum();
        self.follow(now, elapsed, Rate(shortfall), rivals.iter().any(|it| it.demand.is_hungry));
        concerned.map(cap).collect()
    }

    fn knows_capacity(&mut self, now: Seconds, known: Option<Rate>) -> bool {
        let measured = match self.mode {
            Mode::Undivided => Some(self.uncapped).filter(|it| *it > Rate::ZERO).or(known),
            Mode::Looking(time, stored) if time < LOOK_FOR || stored == Bytes::ZERO => {
                return false;
            }
            Mode::Looking(time, stored) => Some(stored / (time - LOOK_COUNTS_FROM)),
            Mode::Dividing(Some(since)) if now - since > LOOK_AFTER => None,
            Mode::Dividing(_) => return true,
        };
        self.mode =
            measured.map_or(Mode::Looking(Seconds::ZERO, Bytes::ZERO), |_| Mode::Dividing(None));
        [self.uncapped, self.capacity, self.total] = [measured.unwrap_or_default(); 3];
        (self.proven, self.shortfall) = Default::default();
        measured.is_some()
    }

    /// `shortfall` is how far the favoured jobs that want their parts are below them.
    fn follow(&mut self, now: Seconds, elapsed: Seconds, shortfall: Rate, is_any_hungry: bool) {
        self.shortfall += (shortfall - self.shortfall) * (elapsed / TOTAL_OVER).min(1.0);
        let aim = match self.shortfall > self.capacity * TOLERATED {
            true => self.total.max(self.uncapped * LOWEST),
            false => {
                (self.total * if is_any_hungry { HEADROOM } else { GROWTH }).max(self.uncapped)
            }
        };
        self.capacity += (aim - self.capacity) * (elapsed / CAPACITY_OVER).min(1.0);
        self.uncapped = self.uncapped.max(self.proven);
        if let Mode::Dividing(since) = &mut self.mode {
            *since = since.or(Some(now)).filter(|_| self.total < self.uncapped * LOWEST);
        }
    }
}
