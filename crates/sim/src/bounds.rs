//! What no schedule of a scenario can beat.
//!
//! No job runs faster than alone, and storage moves no more than its bandwidth. Over a long run of
//! endless jobs, these are the knapsack bound and the demand ÷ bandwidth of Gainaru et al. (2015).
//! Jobs that end need not overlap, so they count at their speed alone in the efficiency bound.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ebbtide_core::units::Ordered;
use ebbtide_core::{Bytes, Rate, Seconds};
use serde::Serialize;

use crate::job_steps::Profile;
use crate::outcome::tidy;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bounds {
    pub efficiency_bound: f64,
    pub dilation_floor: f64,
}

/// A job that counts in the results.
struct Claim {
    nodes: f64,
    /// When it begins to count.
    from: Seconds,
    /// It started during the warm-up, so how much work is left is not known.
    is_under_way: bool,
    profile: Profile,
}

struct Supply {
    rate: Rate,
    buffer: Bytes,
    horizon: Seconds,
}

impl Bounds {
    pub fn of(scenario: &Scenario) -> Self {
        let storage = &scenario.storage;
        let steady = scenario.background.iter().filter(|load| {
            load.start <= scenario.warmup && load.start + load.on >= scenario.horizon
        });
        let supply = Supply {
            rate: storage.bandwidth * storage.targets as f64 - steady.map(|load| load.rate).sum(),
            buffer: storage
                .buffer
                .map_or(Bytes::ZERO, |each| each.capacity * storage.targets as f64),
            horizon: scenario.horizon,
        };
        let mut claims: Vec<Claim> = (scenario.jobs().iter().zip(scenario.profiles()))
            .filter(|(job, _)| job.start < scenario.horizon)
            .map(|(job, profile)| Claim {
                nodes: job.nodes.into(),
                from: job.start.max(scenario.warmup),
                is_under_way: job.start < scenario.warmup,
                profile: *profile,
            })
            .collect();
        claims.sort_by_key(|claim| Ordered(claim.from.0));
        Self {
            efficiency_bound: tidy(most_computing(&claims, &supply) / scenario.counted_nodes()),
            dilation_floor: tidy(least_dilation(&claims, &supply)),
        }
    }
}

/// The most nodes that can be computing on average: a fractional knapsack over bytes.
fn most_computing(claims: &[Claim], supply: &Supply) -> f64 {
    let (mut room, mut first) = (supply.buffer, supply.horizon);
    let mut items: Vec<(f64, Bytes)> = Vec::new();
    for claim in claims {
        let mut bytes = Bytes::ZERO;
        if claim.profile.length == Seconds::UNLIMITED {
            bytes = claim.profile.mean_rate * (supply.horizon - claim.from);
            room += claim.profile.slack;
            first = first.min(claim.from);
        }
        items.push((claim.nodes * claim.profile.compute_share, bytes));
    }
    if first < supply.horizon {
        room += supply.rate * (supply.horizon - first);
    }
    items.retain(|(worth, _)| *worth > 0.0);
    items.sort_by_key(|(worth, bytes)| Ordered(bytes.0 / worth));
    let taken = items.into_iter().map(|(worth, bytes)| {
        let share = if bytes <= room { 1.0 } else { room / bytes };
        room = (room - bytes).max(Bytes::ZERO);
        worth * share
    });
    taken.sum()
}

/// By bisection, a dilation that not all jobs can stay below.
fn least_dilation(claims: &[Claim], supply: &Supply) -> f64 {
    let (mut missed, mut met) = (1.0, 1.0);
    while !could_meet(met, claims, supply) && met < 1e30 {
        (missed, met) = (met, met * 2.0);
    }
    while met - missed > 1e-7 * met {
        let middle = (missed + met) / 2.0;
        *(if could_meet(middle, claims, supply) { &mut met } else { &mut missed }) = middle;
    }
    missed
}

/// Whether storage could move in time what each job must move to keep within `dilation`, if jobs
/// could write at any speed and moment. Earliest deadline first decides that.
fn could_meet(dilation: f64, claims: &[Claim], supply: &Supply) -> bool {
    let mut due: BinaryHeap<Reverse<(Ordered, Ordered)>> = BinaryHeap::new();
    let mut now = Seconds::ZERO;
    let grace = supply.buffer / supply.rate;
    for claim in claims.iter().map(Some).chain([None]) {
        let until = claim.map_or(Seconds::UNLIMITED, |claim| claim.from);
        while now < until
            && let Some(Reverse((deadline, work))) = due.pop()
        {
            let end = now + Seconds(work.0);
            if end > Seconds(deadline.0) * (1.0 + 1e-9) + grace {
                return false;
            } else if end > until {
                due.push(Reverse((deadline, Ordered((end - until).0))));
            }
            now = end;
        }
        now = until;
        if let Some((deadline, bytes)) = claim.and_then(|claim| claim.duty(dilation, supply)) {
            due.push(Reverse((Ordered(deadline.0), Ordered((bytes / supply.rate).0))));
        }
    }
    true
}

impl Claim {
    /// By when it must have moved how much.
    fn duty(&self, dilation: f64, supply: &Supply) -> Option<(Seconds, Bytes)> {
        let Profile { mean_rate, slack, length, .. } = self.profile;
        let end = self.from + length * dilation;
        if self.is_under_way && length < Seconds::UNLIMITED {
            None
        } else if end <= supply.horizon {
            Some((end, mean_rate * length))
        } else {
            let bytes = mean_rate * (supply.horizon - self.from) / dilation - slack;
            (bytes > Bytes::ZERO).then_some((supply.horizon, bytes))
        }
    }
}
