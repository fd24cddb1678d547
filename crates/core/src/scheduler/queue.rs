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
    /// Its job does not wait for it yet.
    Deferred,
}

/// Fields are in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueEntry {
    pub tier: Tier,
    pub class: u8,
    pub key: Ordered,
    pub asked_at: Ordered,
    pub job: JobId,
    /// The first of the phase's targets, unless it can do without any one of them.
    pub home: Option<TargetId>,
}

impl QueueEntry {
    fn line(&self) -> usize {
        self.home.map_or(0, |home| home.index() + 1)
    }
}

/// Each phase stands in the queue of its home target. A walk merges these queues and drops each one
/// when its target is full, so it need not pass the phases that wait there.
#[derive(Default)]
pub(super) struct Queue {
    by_home: Vec<BTreeSet<QueueEntry>>,
    heads: BinaryHeap<Reverse<QueueEntry>>,
}

impl Queue {
    pub fn insert(&mut self, queue_entry: QueueEntry) {
        grown(&mut self.by_home, queue_entry.line()).insert(queue_entry);
    }

    pub fn remove(&mut self, queue_entry: &QueueEntry) {
        self.by_home[queue_entry.line()].remove(queue_entry);
    }

    pub fn replace_all(&mut self, queue_entries: impl Iterator<Item = QueueEntry>) {
        let mut by_home: Vec<Vec<QueueEntry>> = Vec::new();
        queue_entries
            .for_each(|queue_entry| grown(&mut by_home, queue_entry.line()).push(queue_entry));
        by_home.resize(by_home.len().max(self.by_home.len()), Vec::new());
        self.by_home = by_home.into_iter().map(BTreeSet::from_iter).collect();
    }

    /// In order, the started phases and the first waiting phase of each class at each home.
    pub fn leaders(&self) -> Vec<QueueEntry> {
        let mut leaders = Vec::new();
        for queue in &self.by_home {
            let mut next = queue.first();
            while let Some(&queue_entry) = next {
                leaders.push(queue_entry);
                let (key, asked_at) = (Ordered(f64::INFINITY), Ordered(f64::INFINITY));
                next = queue
                    .range((Excluded(QueueEntry { key, asked_at, ..queue_entry }), Unbounded))
                    .next();
            }
        }
        leaders.sort();
        leaders
    }

    pub fn rewind(&mut self) {
        self.heads.clear();
        self.heads
            .extend(self.by_home.iter().filter_map(|queue| queue.first().copied().map(Reverse)));
    }

    /// The next phase of the walk.
    pub fn head(&self) -> Option<QueueEntry> {
        self.heads.peek().map(|head| head.0)
    }

    /// Walks past that, and on along its queue or not.
    pub fn pass(&mut self, goes_on: bool) {
        let Some(Reverse(passed)) = self.heads.pop() else { return };
        while self.head() == Some(passed) {
            self.heads.pop();
        }
        if goes_on {
            let behind = self.by_home[passed.line()].range((Excluded(passed), Unbounded)).next();
            self.heads.extend(behind.copied().map(Reverse));
        }
    }

    /// Has the walk take in a phase that has joined its queue since it began.
    pub fn visit(&mut self, queue_entry: QueueEntry) {
        self.heads.push(Reverse(queue_entry));
    }
}
