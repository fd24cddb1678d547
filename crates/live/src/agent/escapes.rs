//! Samples a job's processes to learn where the I/O that the shim doesn't see is going.
//!
//! The kernel counts all of a process's I/O but not its destination: a static program's writes look
//! the same to a pipe as to a scheduled file. So when a process moves much more than the shim saw,
//! its open files are looked at.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use ebbtide_core::Seconds;
use ebbtide_native::layout::Job;
use serde::{Deserialize, Serialize};

use super::targets::Targets;
use crate::mounts;
use crate::procfs::{self, IoCounters};

/// Less than this, between two samples, is the loader's and libc's own reading.
const NOTABLE: u64 = 256 << 10;
const SOONEST: Seconds = Seconds(0.004);
const LATEST: Seconds = Seconds(0.5);
/// Sampling takes no more than this share of a core.
const DUTY: f64 = 0.005;

/// Unseen bytes, as `[read, written]`, by whether the process had a scheduled file open that way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub scheduled: [u64; 2],
    pub elsewhere: [u64; 2],
    /// Some process moved data through a ring for asynchronous I/O, or wrote with a file mapped.
    pub indirect: [bool; 2],
    /// Some process had such a ring and a scheduled file open for direct I/O, which Lustre and FUSE
    /// put in no counter.
    pub has_direct_ring: bool,
}

#[derive(Default)]
pub struct Escapes {
    pub evidence: Evidence,
    pub due_at: Seconds,
    interval: Seconds,
    counters: HashMap<u32, IoCounters>,
    lanes: Vec<u64>,
}

impl Escapes {
    pub fn sample(&mut self, now: Seconds, job: &Job, targets: &Targets, commands: Vec<u32>) {
        let mut tree = commands;
        let seen = self.seen_by_process(job);
        let before = std::mem::take(&mut self.counters);
        while let Some(pid) = tree.pop().filter(|_| self.counters.len() < 100_000) {
            let mut counters = IoCounters::default();
            for tid in procfs::numbered_entries(&format!("/proc/{pid}/task")) {
                counters =
                    counters + IoCounters::of(&format!("{pid}/task/{tid}")).unwrap_or_default();
                tree.extend(procfs::children(pid, tid));
            }
            self.counters.insert(pid, counters);
            let earlier = before.get(&pid).copied().unwrap_or_default();
            let growth = counters - earlier;
            // A call that was under way at the last sample had dirtied pages, and not been counted.
            let filed = counters.dirtied.saturating_sub(earlier.dirtied.min(earlier.written));
            let seen = seen.get(&pid).copied().unwrap_or_default();
            self.evidence.has_direct_ring =
                self.evidence.has_direct_ring || (seen == [0, 0] && has_direct_ring(pid, targets));
            let indirect = [
                growth.fetched >= growth.read.saturating_add(NOTABLE)
                    && has_ring(&memory_maps(pid)),
                growth.dirtied >= growth.written.saturating_add(NOTABLE)
                    && writes_indirectly(pid, targets),
            ];
            for (direction, total) in growth.all(indirect).into_iter().enumerate() {
                self.evidence.indirect[direction] |= indirect[direction];
                let unseen = total.saturating_sub(seen[direction]);
                if unseen >= NOTABLE.max(total / 2) {
                    let writes = direction == 1;
                    let went_to_a_file = writes && growth.written.min(filed) >= unseen / 2;
                    match uses_scheduled_file(pid, writes, unseen, went_to_a_file, targets) {
                        Some(true) => self.evidence.scheduled[direction] += unseen,
                        Some(false) => self.evidence.elsewhere[direction] += unseen,
                        None => {}
                    }
                }
            }
        }
        self.interval = (self.interval * 1.5).max(SOONEST).min(LATEST);
        let cost = if self.interval < LATEST { Seconds::ZERO } else { crate::now() - now };
        self.due_at = now + self.interval.max(cost / DUTY).min(LATEST * 20.0);
    }

    fn seen_by_process(&mut self, job: &Job) -> HashMap<u32, [u64; 2]> {
        let lanes = job.used_lanes();
        self.lanes.resize(lanes.len().max(self.lanes.len()), 0);
        let mut seen: HashMap<u32, [u64; 2]> = HashMap::new();
        for (lane, before) in lanes.iter().zip(&mut self.lanes) {
            let moved = lane.moved.load(Relaxed);
            let growth = moved.saturating_sub(std::mem::replace(before, moved));
            if let Some(channel) = lane.channel().filter(|_| growth > 0) {
                let sum = &mut seen.entry(lane.pid.load(Relaxed)).or_default()
                    [usize::from(channel.writes())];
                *sum = sum.saturating_add(growth);
            }
        }
        seen
    }
}

/// `None` if there is no telling: the process has gone, or has closed the file that took the bytes.
fn uses_scheduled_file(
    pid: u32,
    writes: bool,
    unseen: u64,
    went_to_a_file: bool,
    targets: &Targets,
) -> Option<bool> {
    let mounts = mounts::all();
    let is_scheduled = |path: &Path| targets.covers(&mounts, path);
    let suspect = |fd: u32| {
        // The link's own permissions tell which ways the file is open.
        let link = format!("/proc/{pid}/fd/{fd}");
        let is_open = fs::symlink_metadata(&link)
            .is_ok_and(|facts| facts.mode() & if writes { 0o200 } else { 0o400 } != 0);
        // Every process of a batch job has the job's log open, and puts little in it.
        // A write that is under way has grown the file, and not yet moved the cursor.
        let size = || fs::metadata(&link).ok().filter(|_| writes).map_or(0, |facts| facts.len());
        let explains = |at: u64| at >= unseen / 2 || size() >= unseen / 2;
        let may_be =
            is_open && (fd > 2 || descriptor_fact(pid, fd, "pos:", 10).is_none_or(explains));
        may_be.then(|| fs::read_link(&link).ok())?
    };
    let descriptors = procfs::numbered_entries(&format!("/proc/{pid}/fd"));
    let (open, maps) =
        (Vec::from_iter(descriptors.into_iter().flat_map(suspect)), memory_maps(pid));
    if open.iter().any(|path| is_scheduled(path))
        || (writes && mapped_for_writing(&maps).any(is_scheduled))
    {
        return Some(true);
    }
    let is_file = |path: &PathBuf| path.is_absolute() && !path.starts_with("/dev");
    (!maps.is_empty() && (!went_to_a_file || open.iter().any(is_file))).then_some(false)
}

fn descriptor_fact(pid: u32, fd: u32, name: &str, radix: u32) -> Option<u64> {
    let facts = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?;
    facts.lines().find_map(|line| u64::from_str_radix(line.strip_prefix(name)?.trim(), radix).ok())
}

fn has_direct_ring(pid: u32, targets: &Targets) -> bool {
    let is_direct = |fd: &u32| {
        descriptor_fact(pid, *fd, "flags:", 8)
            .is_some_and(|flags| flags & libc::O_DIRECT as u64 != 0)
    };
    let is_scheduled = |fd| {
        fs::read_link(format!("/proc/{pid}/fd/{fd}"))
            .is_ok_and(|path| targets.covers(&mounts::all(), &path))
    };
    let descriptors = || procfs::numbered_entries(&format!("/proc/{pid}/fd")).into_iter();
    has_ring(&memory_maps(pid)) && descriptors().filter(is_direct).any(is_scheduled)
}

fn memory_maps(pid: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/maps")).unwrap_or_default()).into_owned()
}

/// Leaves out shared memory: the job's own, and what MPI keeps in its session directory.
fn mapped_for_writing(maps: &str) -> impl Iterator<Item = &Path> {
    let shared = maps.lines().filter(|line| line.contains("w-s "));
    let paths = shared.filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let is_memory =
        |path: &str| ["/[aio]", "/ompi.", "/pmix", "/prte"].iter().any(|it| path.contains(it));
    paths.filter(move |path| !path.starts_with("/dev") && !is_memory(&path.to_string_lossy()))
}

fn writes_indirectly(pid: u32, targets: &Targets) -> bool {
    let (maps, mounts) = (memory_maps(pid), mounts::all());
    has_ring(&maps) || mapped_for_writing(&maps).any(|path| targets.covers(&mounts, path))
}

fn has_ring(maps: &str) -> bool {
    maps.contains("[aio]") || maps.contains("[io_uring]")
}
