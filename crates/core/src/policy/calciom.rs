//! `calciom`: serialise, interrupt or overlap, whichever costs least (Dorier et al. 2014).
//!
//! The cost is a weighted sum of I/O times, so phases go by storage time left over weight. For two
//! jobs that each fill the storage, that is the paper's rule. Under `fill`, phases that don't fill
//! it overlap as far as there is room, and for two such phases both orders are costed exactly.

use std::collections::BTreeMap;

use super::{Policy, Priority};
use crate::model::{JobId, Phase};
use crate::scheduler::{Rules, Sharing};
use crate::units::Seconds;

/// What `calciom` minimises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Objective {
    /// The sum of nodes × I/O time.
    #[default]
    NodeSeconds,
    /// The sum of I/O time ÷ time alone.
    Slowdown,
}

impl Objective {
    pub const CHOICES: &[(&str, Self)] =
        &[("node-seconds", Self::NodeSeconds), ("slowdown", Self::Slowdown)];

    /// The cost of delaying the phase by a second.
    fn weight(self, phase: &Phase) -> f64 {
        match self {
            Self::NodeSeconds => f64::from(phase.nodes),
            Self::Slowdown => 1.0 / phase.time_alone().0,
        }
    }
}

crate::named_choices!(Objective, "objective");

#[derive(Default)]
pub struct Calciom {
    objective: Objective,
    overlaps: bool,
    /// As last seen.
    phases: BTreeMap<JobId, Phase>,
    /// The better first of exactly two phases that overlap.
    favourite: Option<JobId>,
    /// When the phases changed, if the favourite has not been chosen since.
    changed_at: Option<Seconds>,
}

impl Calciom {
    pub fn new(objective: Objective) -> Self {
        Self { objective, ..Self::default() }
    }

    /// What it costs to have `second` make do with the bandwidth that `first` leaves, for each
    /// unit by which they overfill the storage together.
    fn cost(&self, first: &Phase, second: &Phase) -> f64 {
        let fills = |phase: &Phase| phase.rate_alone() / phase.bandwidth;
        let until_first_ends = first.time_left_alone() / fills(second);
        let until_second_ends = second.time_left_alone() / (1.0 - fills(first));
        self.objective.weight(second) * until_first_ends.min(until_second_ends).0
    }

    fn choose(&self) -> Option<JobId> {
        let mut phases = self.phases.values();
        let (a, b, None) = (phases.next()?, phases.next()?, phases.next()) else { return None };
        if !self.overlaps || a.targets != b.targets {
            return None;
        }
        let (a_first, b_first) = (self.cost(a, b), self.cost(b, a));
        let is_tie = (a_first - b_first).abs() <= a_first * 1e-9;
        (!is_tie).then_some(if a_first < b_first { a.job } else { b.job })
    }
}

impl Policy for Calciom {
    fn place(&mut self, _now: Seconds, phase: &Phase) -> Priority {
        self.phases.entry(phase.job).and_modify(|seen| seen.clone_from(phase));
        let storage_time = if self.overlaps {
            phase.bytes_left() / phase.bandwidth
        } else {
            phase.time_left_alone()
        };
        let class = u8::from(self.favourite != Some(phase.job));
        Priority { class, ..Priority::by(storage_time.0 / self.objective.weight(phase)) }
    }

    fn interrupts(&self) -> bool {
        true
    }

    fn start(&mut self, rules: &Rules) {
        self.overlaps = rules.sharing == Sharing::Fill;
    }

    fn began(&mut self, now: Seconds, phase: &Phase) {
        self.phases.insert(phase.job, phase.clone());
        self.changed_at = Some(now);
    }

    fn revised(&mut self, now: Seconds, phase: &Phase) {
        self.began(now, phase);
    }

    fn ended(&mut self, now: Seconds, phase: &Phase, _at: Seconds) {
        self.phases.remove(&phase.job);
        self.changed_at = Some(now);
    }

    fn deadline(&self) -> Option<Seconds> {
        self.changed_at
    }

    fn wake(&mut self, _now: Seconds, changed: &mut Vec<JobId>) {
        if self.changed_at.take().is_some() {
            changed.extend(self.favourite);
            self.favourite = self.choose();
            changed.extend(self.favourite);
        }
    }
}
