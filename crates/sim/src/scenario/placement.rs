//! Gives each job its targets: round-robin, in file order, within each target's space.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ebbtide_core::written::Quantity;
use ebbtide_core::{Bytes, TargetId};

use super::file::StorageTable;

/// Keeps the jobs' lists of targets, and their flows, within memory.
const MOST_STRIPES: usize = 10_000_000;

/// How many targets a job gets (Thapaliya et al. 2016).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Allocation {
    /// As many as its `targets` key says, or else all.
    #[default]
    Width,
    /// The fewest that hold its largest phase.
    Once,
    /// The fewest that hold twice its largest phase.
    Twice,
    All,
}

impl Allocation {
    pub const CHOICES: &[(&str, Self)] =
        &[("width", Self::Width), ("1x", Self::Once), ("2x", Self::Twice), ("all", Self::All)];
}

ebbtide_core::named_choices!(Allocation, "allocation");

pub struct Placer {
    targets: u32,
    allocation: Allocation,
    capacity: Option<Bytes>,
    reserved: Vec<Bytes>,
    next: u32,
    stripes: usize,
    /// Each job's targets, as runs of neighbours.
    sets: Vec<Vec<Range<u32>>>,
}

impl Placer {
    pub fn new(storage: &StorageTable) -> Self {
        let targets = storage.targets.map_or(1, |count| count.0) as u32;
        Self {
            targets,
            allocation: storage.allocation.unwrap_or_default(),
            capacity: storage.capacity.map(|bytes| bytes.0),
            reserved: vec![Bytes::ZERO; targets as usize],
            next: 0,
            stripes: 0,
            sets: Vec::new(),
        }
    }

    /// Places the next job and returns its width. An error continues a sentence about the job.
    pub fn place(
        &mut self,
        allocation: Option<Allocation>,
        width: Option<u32>,
        output: Bytes,
    ) -> Result<u32, String> {
        let allocation = allocation.unwrap_or(self.allocation);
        let space = if allocation == Allocation::Twice { output * 2.0 } else { output };
        let width = match (allocation, self.capacity) {
            (Allocation::Width, _) => width.unwrap_or(self.targets),
            (Allocation::All, _) => self.targets,
            (_, Some(capacity)) => ((space / capacity - 1e-9).ceil() as u32).max(1),
            (_, None) => return Err("is allocated by capacity; give [storage] a `capacity`".into()),
        };
        if width > self.targets {
            return Err(format!(
                "needs {width} targets, and the storage has {}; raise `targets` under [storage]",
                self.targets
            ));
        }
        if width == self.targets && self.capacity.is_none() {
            self.sets.push(Vec::from([0..width; 1]));
            return Ok(width);
        }
        self.stripes += width as usize;
        if self.stripes > MOST_STRIPES {
            return Err(format!("takes the sum of widths past the limit of {MOST_STRIPES}"));
        }
        self.reserve(width, space / f64::from(width))?;
        Ok(width)
    }

    fn reserve(&mut self, width: u32, each: Bytes) -> Result<(), String> {
        let room = self.capacity.unwrap_or(Bytes::UNLIMITED) * (1.0 + 1e-9);
        let in_turn = (self.next..self.targets).chain(0..self.next);
        let fits = |target: &u32| self.reserved[*target as usize] + each <= room;
        let chosen: Vec<u32> = in_turn.filter(fits).take(width as usize).collect();
        if chosen.len() < width as usize {
            return Err(format!(
                "needs {} on each of its targets, and {} of {width} have that left; raise `capacity`",
                each.exact(),
                chosen.len()
            ));
        }
        chosen.iter().for_each(|target| self.reserved[*target as usize] += each);
        self.next = (chosen[chosen.len() - 1] + 1) % self.targets;
        let runs = chosen.chunk_by(|a, b| a + 1 == *b);
        let mut runs: Vec<Range<u32>> = runs.map(|run| run[0]..run[run.len() - 1] + 1).collect();
        runs.sort_by_key(|run| run.start);
        self.sets.push(runs);
        Ok(())
    }

    /// Merges neighbours that no job tells apart, in groups of one size. Returns that size, and
    /// each job's groups.
    pub fn finish(self) -> (u32, Vec<Arc<[TargetId]>>) {
        let edges = self.sets.iter().flatten().flat_map(|run| [run.start, run.end]);
        let size = edges.fold(self.targets, greatest_common_divisor);
        let mut known: HashMap<&[Range<u32>], Arc<[TargetId]>> = HashMap::new();
        let sets = self.sets.iter().map(|runs| {
            let groups = runs.iter().flat_map(|run| run.start / size..run.end / size);
            known.entry(runs).or_insert_with(|| groups.map(TargetId).collect()).clone()
        });
        (size, sets.collect())
    }
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
