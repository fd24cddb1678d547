//! What `/proc` says about a job's processes. Any of them may be gone by the time that it is read.

use std::fs;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// The fields of a thread's `stat` from its state on. The name before them may hold anything.
fn stat_field(pid: u32, tid: u32, index: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
    let name_end = stat.iter().rposition(|byte| *byte == b')')?;
    String::from_utf8_lossy(&stat[name_end + 1..]).split_whitespace().nth(index).map(String::from)
}

/// Tells what a job's threads are doing.
pub trait Threads {
    /// The kernel's letter for it, such as `R`, `S`, `D`, `T` or `Z`.
    fn state(&self, pid: u32, tid: u32) -> Option<char>;

    fn is_alive(&self, pid: u32, tid: u32) -> bool {
        self.state(pid, tid).is_some()
    }
}

pub struct Kernel;

impl Threads for Kernel {
    fn state(&self, pid: u32, tid: u32) -> Option<char> {
        stat_field(pid, tid, 0)?.chars().next()
    }

    fn is_alive(&self, pid: u32, tid: u32) -> bool {
        rustix::fs::access(format!("/proc/{pid}/task/{tid}"), rustix::fs::Access::EXISTS).is_ok()
    }
}

pub fn parent(pid: u32) -> Option<u32> {
    stat_field(pid, pid, 1)?.parse().ok()
}

/// By their names in `limits`, after "Max".
pub fn hard_limits<const N: usize>(process: &str, names: [&str; N]) -> Option<[u64; N]> {
    let text = fs::read_to_string(format!("/proc/{process}/limits")).ok()?;
    Some(names.map(|name| {
        let row = text.lines().find_map(|line| line.strip_prefix("Max ")?.strip_prefix(name));
        row.and_then(|row| row.split_whitespace().nth(1)?.parse().ok()).unwrap_or(u64::MAX)
    }))
}

pub fn numbered_entries(dir: &str) -> Vec<u32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// The kernel's own count of I/O, which sees what a preload cannot.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct IoCounters {
    /// Through system calls, on any descriptor.
    pub read: u64,
    pub written: u64,
    pub write_calls: u64,
    /// Bound for block or network storage by any route, including `mmap` and `io_uring`.
    pub dirtied: u64,
    /// Fetched from block storage by any route, read-ahead and the program's own code included.
    pub fetched: u64,
}

impl IoCounters {
    /// `process` is a path under `/proc`. A whole process's count takes in the children that it
    /// has waited for; a thread's does not.
    pub fn of(process: &str) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{process}/io")).ok()?;
        let field =
            |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        Some(Self {
            read: field("rchar:")?,
            written: field("wchar:")?,
            write_calls: field("syscw:")?,
            dirtied: field("write_bytes:")?,
            fetched: field("read_bytes:")?,
        })
    }

    /// `[read, written]` by any route. A call can fetch or dirty far more than it moves, and is given
    /// the benefit of that doubt unless the job is known to go that way `indirectly`.
    pub fn all(&self, indirectly: [bool; 2]) -> [u64; 2] {
        let per_call = if indirectly[1] { 8 << 10 } else { 4 << 20 };
        [
            self.read.max(if indirectly[0] { self.fetched } else { 0 }),
            self.written
                .max(self.dirtied.saturating_sub(self.write_calls.saturating_mul(per_call))),
        ]
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            read: with(self.read, other.read),
            written: with(self.written, other.written),
            write_calls: with(self.write_calls, other.write_calls),
            dirtied: with(self.dirtied, other.dirtied),
            fetched: with(self.fetched, other.fetched),
        }
    }
}

impl Add for IoCounters {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for IoCounters {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// The dirty bytes from which the kernel begins to write back by itself.
pub fn dirty_threshold() -> Option<ebbtide_core::Bytes> {
    let text = std::fs::read_to_string("/proc/vmstat").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("nr_dirty_background_threshold "))?;
    Some(ebbtide_core::Bytes(line.parse::<f64>().ok()? * rustix::param::page_size() as f64))
}
