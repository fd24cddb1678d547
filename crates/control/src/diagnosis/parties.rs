//! Lists who causes a slowdown, who pays for it, and who is merely busy.

use std::collections::BTreeMap;

use ebbtide_core::{Rate, Seconds};
use ebbtide_wire::{Party, Verdict};

use super::group::{Group, GroupKey};
use super::sample::Load;

/// About what a call that a cache serves takes.
const CACHED_CALL: Seconds = Seconds(1e-6);
const MOST_LISTED: usize = 5;
/// A culprit has at least this share of the blame of the worst one.
const LEAST_BLAME: f64 = 0.25;
/// Load that has been seen to harm nobody is excused by this share.
const EXCUSED: f64 = 0.9;

pub type Groups = BTreeMap<GroupKey, Group>;

/// The groups of one party together, under the name of the one that scores most.
struct Sum<'a> {
    score: f64,
    load: Load,
    jobs: u32,
    lost: Seconds,
    first: (f64, &'a Group),
}

/// `rate` gives each group's score and load. Lists the parties that score most, with their scores.
fn ranked(
    groups: &Groups,
    size: impl Fn(Load) -> f64,
    rate: impl Fn(&Group) -> (f64, Load),
) -> Vec<(f64, Party)> {
    let (mut sums, mut whole) = (BTreeMap::new(), 0.0);
    for ((party, _), group) in groups {
        let (score, load) = rate(group);
        whole += size(load);
        if score > 0.0 {
            let first = (score, group);
            let empty =
                Sum { score: 0.0, load: Load::default(), jobs: 0, lost: Seconds::ZERO, first };
            let sum = sums.entry(party).or_insert(empty);
            (sum.score, sum.load, sum.lost) =
                (sum.score + score, sum.load + load, sum.lost + group.lost);
            sum.jobs += group.jobs_when_slow.max(group.members.len() as u32).max(1);
            if score > sum.first.0 {
                sum.first = first;
            }
        }
    }
    let mut sums = Vec::from_iter(sums.into_values());
    sums.sort_by(|a, b| b.score.total_cmp(&a.score));
    let party = |Sum { score, load, jobs, lost, first }| {
        let share = if whole > 0.0 { size(load) / whole } else { 0.0 };
        let (lost_s, bytes_per_s, calls_per_s) = (lost.0, load.bandwidth.0, load.calls);
        (score, Party { jobs, share, lost_s, bytes_per_s, calls_per_s, ..first.1.party() })
    };
    sums.into_iter().take(MOST_LISTED).map(party).collect()
}

/// The part of a load that a verdict is about.
pub fn measure(verdict: Verdict, load: Load) -> f64 {
    if verdict == Verdict::Metadata { load.demand } else { load.bandwidth.0 }
}

/// `weight` is the fading count of the seconds in which the file system was slow.
pub fn culprits(groups: &Groups, verdict: Verdict, weight: f64) -> Vec<Party> {
    let victims = groups.values().filter(|group| group.lost > Seconds::ZERO).count();
    let blame = |group: &Group| {
        let load = group.when_slow * (1.0 / weight);
        let harms_another =
            victims > usize::from(group.lost > Seconds::ZERO) && group.busiest.0.is_job();
        (measure(verdict, load - group.harmless * EXCUSED) * f64::from(harms_another), load)
    };
    let all = ranked(groups, |load| measure(verdict, load), blame);
    let least = all.first().map_or(0.0, |(worst, _)| worst * LEAST_BLAME);
    all.into_iter().filter(|(blame, _)| *blame >= least).map(|(_, party)| party).collect()
}

pub fn victims(groups: &Groups, verdict: Verdict, weight: f64) -> Vec<Party> {
    let loss = |group: &Group| (group.lost.0, group.when_slow * (1.0 / weight));
    ranked(groups, |load| measure(verdict, load), loss)
        .into_iter()
        .map(|(_, party)| party)
        .collect()
}

/// All of the bandwidth counts as much as keeping a server busy with small calls.
pub fn busiest(groups: &Groups, capacity: Rate) -> Vec<Party> {
    let size = |load: Load| {
        load.bandwidth / capacity.max(load.bandwidth).max(Rate(1.0))
            + load.demand
            + load.calls * CACHED_CALL.0
    };
    ranked(groups, size, |group| {
        (size(group.load) * f64::from(group.busiest.0.is_job()), group.load)
    })
    .into_iter()
    .map(|(_, party)| party)
    .collect()
}

pub fn on_ost(groups: &Groups, ost: u32) -> Vec<Party> {
    let there = |group: &Group| {
        let load = group.load * group.osts.get(&ost).copied().unwrap_or_default();
        (load.bandwidth.0, load)
    };
    ranked(groups, |load| load.bandwidth.0, there).into_iter().map(|(_, party)| party).collect()
}
