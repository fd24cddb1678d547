//! Samples a job's processes to learn where the I/O that the shim doesn't see is going.
//!
//! The kernel counts all of a process's I/O but not its destination: a static program's writes look
//! the same to a pipe as to a scheduled file. So when a process moves much more than the shim saw,
//! its open files are looked at.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use ebbtide_core::Seconds;
use ebbtide_host::mounts;
use ebbtide_host::procfs::{
    self, FDPermissions, FDTarget, IoCounters, MMPermissions, MMapPath, MemoryMap, Process,
};
use ebbtide_native::layout::Job;
use serde::{Deserialize, Serialize};

use super::targets::Targets;

/// Less than this, between two samples, is the loader's and libc's own reading.
const NOTABLE: u64 = 256 << 10;
const SOONEST: Seconds = Seconds(0.004);
const LATEST: Seconds = Seconds(0.5);
/// Sampling takes no more than this share of a core.
const DUTY: f64 = 0.005;

/// Unseen bytes, as `[read, written]`, by whether the process had a scheduled file open that way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EscapeEvidence {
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
    pub evidence: EscapeEvidence,
    pub due_at: Seconds,
    interval: Seconds,
    counters: HashMap<u32, IoCounters>,
    thread_counters: Vec<u64>,
}

impl Escapes {
    pub fn sample(&mut self, now: Seconds, job: &Job, targets: &Targets, commands: Vec<u32>) {
        let mut tree = commands;
        let seen = self.seen_by_process(job);
        let before = std::mem::take(&mut self.counters);
        while let Some(pid) = tree.pop().filter(|_| self.counters.len() < 100_000) {
            let Some(process) = procfs::process(pid) else { continue };
            let mut counters = IoCounters::default();
            for thread in process.tasks().into_iter().flatten().flatten() {
                counters = counters + IoCounters::of(thread.io());
                tree.extend(thread.children().unwrap_or_default());
            }
            self.counters.insert(pid, counters);
            let earlier = before.get(&pid).copied().unwrap_or_default();
            let growth = counters - earlier;
            // A call that was under way at the last sample had dirtied pages, and not been counted.
            let filed = counters.dirtied.saturating_sub(earlier.dirtied.min(earlier.written));
            let seen = seen.get(&pid).copied().unwrap_or_default();
            self.evidence.has_direct_ring = self.evidence.has_direct_ring
                || (seen == [0, 0] && has_direct_ring(&process, targets));
            let indirect = [
                growth.fetched >= growth.read.saturating_add(NOTABLE)
                    && has_ring(&memory_maps(&process)),
                growth.dirtied >= growth.written.saturating_add(NOTABLE)
                    && writes_indirectly(&process, targets),
            ];
            for (direction, total) in growth.all(indirect).into_iter().enumerate() {
                self.evidence.indirect[direction] |= indirect[direction];
                let unseen = total.saturating_sub(seen[direction]);
                if unseen >= NOTABLE.max(total / 2) {
                    let writes = direction == 1;
                    let went_to_a_file = writes && growth.written.min(filed) >= unseen / 2;
                    match uses_scheduled_file(&process, writes, unseen, went_to_a_file, targets) {
                        Some(true) => self.evidence.scheduled[direction] += unseen,
                        Some(false) => self.evidence.elsewhere[direction] += unseen,
                        None => {}
                    }
                }
            }
        }
        self.interval = (self.interval * 1.5).max(SOONEST).min(LATEST);
        let cost = if self.interval < LATEST { Seconds::ZERO } else { ebbtide_host::now() - now };
        self.due_at = now + self.interval.max(cost / DUTY).min(LATEST * 20.0);
    }

    fn seen_by_process(&mut self, job: &Job) -> HashMap<u32, [u64; 2]> {
        let thread_counters = job.used_thread_counters();
        self.thread_counters.resize(thread_counters.len().max(self.thread_counters.len()), 0);
        let mut seen: HashMap<u32, [u64; 2]> = HashMap::new();
        for (thread_counter, before) in thread_counters.iter().zip(&mut self.thread_counters) {
            let moved = thread_counter.moved.load(Relaxed);
            let growth = moved.saturating_sub(std::mem::replace(before, moved));
            if let Some(channel) = thread_counter.channel().filter(|_| growth > 0) {
                let sum = &mut seen.entry(thread_counter.pid.load(Relaxed)).or_default()
                    [usize::from(channel.writes())];
                *sum = sum.saturating_add(growth);
            }
        }
        seen
    }
}

/// The descriptors that are open on paths in all of these ways.
fn open_files(process: &Process, ways: FDPermissions) -> impl Iterator<Item = (i32, PathBuf)> {
    let open =
        process.fd().into_iter().flatten().flatten().filter(move |it| it.mode().contains(ways));
    open.filter_map(|open| match open.target {
        FDTarget::Path(path) => Some((open.fd, path)),
        _ => None,
    })
}

/// `None` if there is no telling: the process has gone, or has closed the file that took the bytes.
fn uses_scheduled_file(
    process: &Process,
    writes: bool,
    unseen: u64,
    went_to_a_file: bool,
    targets: &Targets,
) -> Option<bool> {
    let mounts = mounts::all();
    let is_scheduled = |path: &Path| targets.covers(&mounts, path);
    // Every process of a batch job has the job's log open, and puts little in it.
    // A write that is under way has grown the file, and not yet moved the cursor.
    let may_explain = |(fd, path): &(i32, PathBuf)| {
        let size = || fs::metadata(path).ok().filter(|_| writes).map_or(0, |facts| facts.len());
        let explains = |at: u64| at >= unseen / 2 || size() >= unseen / 2;
        *fd > 2 || descriptor_fact(process, *fd, "pos:", 10).is_none_or(explains)
    };
    let way = if writes { FDPermissions::WRITE } else { FDPermissions::READ };
    let open = Vec::from_iter(open_files(process, way).filter(may_explain).map(|(_, path)| path));
    let maps = memory_maps(process);
    if open.iter().any(|path| is_scheduled(path))
        || (writes && mapped_for_writing(&maps).any(is_scheduled))
    {
        return Some(true);
    }
    let is_file = |path: &PathBuf| !path.starts_with("/dev");
    (!maps.is_empty() && (!went_to_a_file || open.iter().any(is_file))).then_some(false)
}

/// The library has no reader for `fdinfo`.
fn descriptor_fact(process: &Process, fd: i32, name: &str, radix: u32) -> Option<u64> {
    let facts = fs::read_to_string(format!("/proc/{}/fdinfo/{fd}", process.pid)).ok()?;
    facts.lines().find_map(|line| u64::from_str_radix(line.strip_prefix(name)?.trim(), radix).ok())
}

fn has_direct_ring(process: &Process, targets: &Targets) -> bool {
    let is_direct = |(fd, _): &(i32, PathBuf)| {
        descriptor_fact(process, *fd, "flags:", 8)
            .is_some_and(|flags| flags & libc::O_DIRECT as u64 != 0)
    };
    let is_scheduled = |(_, path): (i32, PathBuf)| targets.covers(&mounts::all(), &path);
    has_ring(&memory_maps(process))
        && open_files(process, FDPermissions::empty()).filter(is_direct).any(is_scheduled)
}

fn memory_maps(process: &Process) -> Vec<MemoryMap> {
    process.maps().map(|maps| maps.0).unwrap_or_default()
}

fn path_of(map: &MemoryMap) -> Option<&Path> {
    if let MMapPath::Path(path) = &map.pathname { Some(path) } else { None }
}

fn has_any(path: &Path, parts: &[&str]) -> bool {
    parts.iter().any(|part| path.to_string_lossy().contains(part))
}

/// Leaves out shared memory: the job's own, and what MPI keeps in its session directory.
fn mapped_for_writing(maps: &[MemoryMap]) -> impl Iterator<Item = &Path> {
    let shared =
        maps.iter().filter(|map| map.perms.contains(MMPermissions::WRITE | MMPermissions::SHARED));
    shared.filter_map(path_of).filter(|path| {
        path.is_absolute()
            && !path.starts_with("/dev")
            && !has_any(path, &["/[aio]", "/ompi.", "/pmix", "/prte"])
    })
}

fn writes_indirectly(process: &Process, targets: &Targets) -> bool {
    let (maps, mounts) = (memory_maps(process), mounts::all());
    has_ring(&maps) || mapped_for_writing(&maps).any(|path| targets.covers(&mounts, path))
}

fn has_ring(maps: &[MemoryMap]) -> bool {
    maps.iter().filter_map(path_of).any(|path| has_any(path, &["[aio]", "[io_uring]"]))
}
