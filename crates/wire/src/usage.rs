//! Sums of what jobs ask of a file system.

use serde::Serialize;

use crate::{CallKind, CallTotals, Directory, PATH_BYTES, Transfer, Usage, UsageReport};

pub const CALL_KINDS: usize = 16;
pub const SIZE_CLASSES: usize = 8;
/// This many classes of size are those of small calls.
pub const SMALL_CLASSES: usize = 5;
/// A usage names this many directories at most, each with a path of this length.
const MOST_DIRECTORIES: usize = 5;
const LONGEST_DIRECTORY: usize = 800;

/// Sizes in a class are below this. The last class has no bound.
pub fn size_bound(class: usize) -> u64 {
    256 << (2 * class)
}

impl CallKind {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..CALL_KINDS as i32).flat_map(Self::try_from)
    }

    /// Its time goes by the bytes that it moves or waits for.
    pub fn is_bulk(self) -> bool {
        matches!(self, Self::BulkRead | Self::BulkWrite | Self::BulkClose | Self::BulkSync)
    }

    pub fn is_small_transfer(self) -> bool {
        matches!(self, Self::SmallRead | Self::SmallWrite)
    }

    pub fn is_metadata(self) -> bool {
        !self.is_bulk() && !self.is_small_transfer() && self != Self::Sync
    }
}

/// A number for each kind of call that people tell apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct CallCounts<T> {
    pub read: T,
    pub write: T,
    pub open: T,
    pub close: T,
    pub stat: T,
    pub list: T,
    pub rename: T,
    pub remove: T,
    pub sync: T,
    pub create: T,
    pub change: T,
}

impl<T: Copy + Default> CallCounts<T> {
    pub fn of<'a>(
        usage: impl IntoIterator<Item = &'a Usage>,
        add: impl Fn(T, &CallTotals) -> T,
    ) -> Self {
        let mut counts = Self::default();
        for totals in usage.into_iter().flat_map(|usage| &usage.calls) {
            let count = match totals.kind() {
                CallKind::SmallRead | CallKind::BulkRead => &mut counts.read,
                CallKind::SmallWrite | CallKind::BulkWrite => &mut counts.write,
                CallKind::Open | CallKind::OpenNew => &mut counts.open,
                CallKind::Close | CallKind::BulkClose => &mut counts.close,
                CallKind::Sync | CallKind::BulkSync => &mut counts.sync,
                CallKind::Stat => &mut counts.stat,
                CallKind::List => &mut counts.list,
                CallKind::Rename => &mut counts.rename,
                CallKind::Remove => &mut counts.remove,
                CallKind::Create => &mut counts.create,
                CallKind::Change => &mut counts.change,
            };
            *count = add(*count, totals);
        }
        counts
    }

    pub fn named(&self) -> [(&'static str, T); 11] {
        let Self { read, write, open, close, stat, list, rename, remove, sync, create, change } =
            *self;
        [
            ("read", read),
            ("write", write),
            ("open", open),
            ("close", close),
            ("stat", stat),
            ("list", list),
            ("rename", rename),
            ("remove", remove),
            ("sync", sync),
            ("create", create),
            ("change", change),
        ]
    }
}

fn is_time(seconds: f64) -> bool {
    (0.0..1e15).contains(&seconds)
}

impl Transfer {
    fn add(&mut self, other: &Self, join: impl Fn(f64, f64) -> f64) {
        self.moved = self.moved.saturating_add(other.moved);
        self.stored = self.stored.saturating_add(other.stored);
        self.stalled_s = join(self.stalled_s, other.stalled_s);
        self.in_flight = self.in_flight.saturating_add(other.in_flight);
        self.stuck_s = self.stuck_s.max(other.stuck_s);
        self.sizes.resize(self.sizes.len().max(other.sizes.len()), 0);
        for (sum, count) in self.sizes.iter_mut().zip(&other.sizes) {
            *sum = sum.saturating_add(*count);
        }
    }
}

impl Usage {
    pub fn named(filesystem: &str) -> Self {
        Self { filesystem: filesystem.into(), ..Self::default() }
    }

    /// Reading, and then writing.
    pub fn transfers(&self) -> [&Transfer; 2] {
        static NONE: Transfer = Transfer {
            moved: 0,
            stored: 0,
            stalled_s: 0.0,
            in_flight: 0,
            stuck_s: 0.0,
            sizes: Vec::new(),
        };
        [&self.read, &self.write].map(|transfer| transfer.as_ref().unwrap_or(&NONE))
    }

    /// Over the kinds that `wanted` picks.
    pub fn sum(&self, wanted: impl Fn(CallKind) -> bool) -> CallTotals {
        let mut sum = CallTotals::default();
        for totals in self.calls.iter().filter(|totals| wanted(totals.kind())) {
            sum.add(totals, |a, b| a + b);
        }
        sum
    }

    /// Adds what the same threads did at another time.
    pub fn add_after(&mut self, other: &Self) {
        self.add(other, |a, b| a + b);
    }

    /// Adds what other nodes did at the same time. The job is as slow as the slowest.
    pub fn add_beside(&mut self, other: &Self) {
        self.add(other, f64::max);
    }

    /// `join` makes one part of the job's run from two.
    pub fn add(&mut self, other: &Self, join: impl Fn(f64, f64) -> f64 + Copy) {
        for totals in &other.calls {
            let index = self.calls.iter().position(|own| own.kind == totals.kind);
            let index = index.unwrap_or_else(|| {
                self.calls.push(CallTotals { kind: totals.kind, ..CallTotals::default() });
                self.calls.len() - 1
            });
            self.calls[index].add(totals, join);
        }
        for (own, other) in [(&mut self.read, &other.read), (&mut self.write, &other.write)] {
            other.iter().for_each(|other| own.get_or_insert_default().add(other, join));
        }
        self.add_directories(other.directories.iter().cloned());
    }

    /// Only the busiest are kept, so one that is busy only now and then may be counted too low.
    pub fn add_directories(&mut self, more: impl IntoIterator<Item = Directory>) {
        for directory in more {
            match self.directories.iter_mut().find(|own| own.path == directory.path) {
                Some(own) => own.calls = own.calls.saturating_add(directory.calls),
                None => self.directories.push(directory),
            }
        }
        self.directories.sort_by_key(|directory| std::cmp::Reverse(directory.calls));
        self.directories.truncate(MOST_DIRECTORIES);
    }

    pub(crate) fn is_sound(&self) -> bool {
        let is_sound_call = |totals: &CallTotals| {
            CallKind::try_from(totals.kind).is_ok()
                && [totals.server_s, totals.thread_s, totals.job_s].into_iter().all(is_time)
        };
        let is_sound_transfer = |transfer: &Transfer| {
            transfer.sizes.len() <= SIZE_CLASSES
                && is_time(transfer.stalled_s)
                && is_time(transfer.stuck_s)
        };
        self.filesystem.len() < PATH_BYTES
            && self.calls.len() <= CALL_KINDS
            && self.calls.iter().all(is_sound_call)
            && self.transfers().into_iter().all(is_sound_transfer)
            && self.directories.len() <= MOST_DIRECTORIES
            && self.directories.iter().all(|directory| directory.path.len() <= LONGEST_DIRECTORY)
    }
}

impl CallTotals {
    fn add(&mut self, other: &Self, join: impl Fn(f64, f64) -> f64) {
        self.calls = self.calls.saturating_add(other.calls);
        self.server_calls = self.server_calls.saturating_add(other.server_calls);
        self.server_s += other.server_s;
        self.thread_s += other.thread_s;
        self.job_s = join(self.job_s, other.job_s);
    }
}

impl UsageReport {
    pub(crate) fn is_sound(&self) -> bool {
        is_time(self.span_s)
            && self.programs.len() <= crate::MOST_PROGRAMS
            && self.programs.iter().all(|name| name.len() <= crate::LONGEST_NAME)
            && self.total.iter().chain(&self.recent).all(Usage::is_sound)
    }
}
