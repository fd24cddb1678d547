//! The phases that want bandwidth, in order.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Bound::{Excluded, Unbounded};

use crate::model::{JobId, TargetId, grown};
use crate::units::Ordered;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    Free,
    /// Keeping its turn; numbered in order of starting.
    Started(u64),
    Ranked,
}

/// Fields are in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spot {
    pub tier: Tier,
    pub class: u8,
    pub key: Ordered,
    pub asked_at: Ordered,
    pub job: JobId,
    /// The first of the phase's targets.
    pub home: TargetId,
}

/// Each phase stands in the line of its home target. A walk merges these lines and drops each one
/// when its target is full, so it need not pass the phases that wait there.
#[derive(Default)]
pub(super) struct Line {
    by_home: Vec<BTreeSet<Spot>>,
    heads: BinaryHeap<Reverse<Spot>>,
}

impl Line {
    pub fn insert(&mut self, spot: Spot) {
        grown(&mut self.by_home, spot.home.index()).insert(spot);
    }

    pub fn remove(&mut self, spot: &Spot) {
        self.by_home[spot.home.index()].remove(spot);
    }

    pub fn replace_all(&mut self, spots: impl Iterator<Item = Spot>) {
        let mut by_home: Vec<Vec<Spot>> = Vec::new();
        spots.for_each(|spot| grown(&mut by_home, spot.home.index()).push(spot));
        self.by_home = by_home.into_iter().map(BTreeSet::from_iter).collect();
    }

    /// In order, the started phases and the first waiting phase of each class at each home.
    pub fn leaders(&self) -> Vec<Spot> {
        let mut leaders = Vec::new();
        for line in &self.by_home {
            let mut next = line.first();
            while let Some(&spot) = next {
                leaders.push(spot);
                let (key, asked_at) = (Ordered(f64::INFINITY), Ordered(f64::INFINITY));
                next = line.range((Excluded(Spot { key, asked_at, ..spot }), Unbounded)).next();
            }
        }
        leaders.sort();
        leaders
    }

    pub fn rewind(&mut self) {
        self.heads.clear();
        self.heads
            .extend(self.by_home.iter().filter_map(|line| line.first().copied().map(Reverse)));
    }

    /// The next phase in order whose home is not full.
    pub fn next(&mut self, is_full: impl Fn(TargetId) -> bool) -> Option<Spot> {
        loop {
            let Reverse(spot) = self.heads.pop()?;
            if spot.tier == Tier::Free || !is_full(spot.home) {
                let behind =
                    self.by_home[spot.home.index()].range((Excluded(spot), Unbounded)).next();
                self.heads.extend(behind.copied().map(Reverse));
                return Some(spot);
            }
        }
    }
}
