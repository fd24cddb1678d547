//! How much a job may keep on local storage, beside the node's other jobs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ebbtide_core::Bytes;
use ebbtide_core::units::MIB;
use ebbtide_host::mounts;
use procfs::Current;

/// Of each drainer's directory.
pub const PREFIX: &str = "ebbtide-behind-";
/// A drainer touches its directory more often than this, so that others can count it without looking inside.
pub const ALIVE_FOR: Duration = Duration::from_secs(10);
/// This share of the storage is left free, up to so much.
const HEADROOM: (f64, Bytes) = (0.05, Bytes(1024.0 * MIB));
/// Files in memory count against the job's own limit, so they may take only this share of it.
const OF_MEMORY: f64 = 0.25;

pub struct Room {
    root: PathBuf,
    most: Bytes,
}

/// The least of the node's memory and the limits of this process's control groups, of either version.
fn memory() -> Bytes {
    let groups = procfs::process::Process::myself()
        .and_then(|it| it.cgroups())
        .map(|it| it.0)
        .unwrap_or_default();
    let files = groups.iter().flat_map(|group| {
        let above = Path::new(group.pathname.trim_start_matches('/')).ancestors();
        above.flat_map(|it| {
            [("", "memory.max"), ("memory", "memory.limit_in_bytes")]
                .map(|(top, file)| Path::new("/sys/fs/cgroup").join(top).join(it).join(file))
        })
    });
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok());
    limits
        .chain(procfs::Meminfo::current().map(|it| it.mem_total))
        .min()
        .map_or(Bytes::ZERO, Bytes::from)
}

impl Room {
    pub fn new(root: &Path) -> Self {
        let is_in_memory =
            mounts::holding(&mounts::all(), root).is_some_and(|mount| !mount.is_storage());
        Self {
            root: root.into(),
            most: if is_in_memory { memory() * OF_MEMORY } else { Bytes::UNLIMITED },
        }
    }

    fn jobs(&self) -> usize {
        let is_alive = |entry: &fs::DirEntry| {
            entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry
                    .metadata()
                    .and_then(|it| it.modified())
                    .is_ok_and(|at| at.elapsed().unwrap_or_default() < ALIVE_FOR)
        };
        fs::read_dir(&self.root).into_iter().flatten().flatten().filter(is_alive).count()
    }

    /// For a job that is using so much. Each of the node's jobs has an equal part.
    pub fn left(&self, used: Bytes) -> Bytes {
        let Ok(facts) = rustix::fs::statvfs(&self.root) else { return Bytes::ZERO };
        let [all, free] = [facts.f_blocks, facts.f_bavail]
            .map(|blocks| Bytes::from(blocks) * facts.f_frsize as f64);
        let headroom = (all * HEADROOM.0).min(HEADROOM.1);
        let part = ((all - headroom) / self.jobs().max(1) as f64).min(self.most);
        (part - used).min(free - headroom).max(Bytes::ZERO)
    }
}
