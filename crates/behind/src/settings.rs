//! What a job's owner has asked to be written behind, and where its processes on one node find their drainer.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use ebbtide_core::text::stable_hash;
use ebbtide_host::dirs::{first_usable, variable};
use ebbtide_host::{mounts, slurm};
use serde::{Deserialize, Serialize};

use crate::patterns::Patterns;

/// The site's or the user's local directory.
pub const LOCAL_VARIABLE: &str = "EBBTIDE_LOCAL";
/// The job's [`Settings`], and the memory that its shim shares with its drainer on this node.
pub const SETTINGS_VARIABLE: &str = "EBBTIDE_WRITE_BEHIND";
pub const MEMORY_VARIABLE: &str = "EBBTIDE_BEHIND";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub patterns: Patterns,
    /// With none, each node finds its own.
    pub local: Option<PathBuf>,
    /// The same on all the job's nodes.
    pub key: String,
    pub name: String,
    /// The node that the whole job is on, if it is known to be on one.
    pub only_node: Option<String>,
}

impl Settings {
    /// Of the job that this process was started in.
    pub fn inherited() -> Option<Self> {
        serde_json::from_str(&env::var(SETTINGS_VARIABLE).ok()?).ok()
    }

    pub(crate) fn is_wide(&self) -> bool {
        self.only_node.as_ref().is_none_or(|node| *node != slurm::node_name())
    }

    /// Of the names that the job's drainers make on shared storage.
    pub(crate) fn prefix(&self) -> String {
        format!(".ebbtide-{:012x}-", stable_hash(self.key.bytes()) >> 16)
    }

    /// The path of the memory. The socket and the lock are beside it.
    pub(crate) fn meeting_place(&self) -> anyhow::Result<PathBuf> {
        let all = format!("{:?}", (&self.key, &self.patterns, &self.local, slurm::node_name()));
        let name = format!("behind-{:016x}", stable_hash(all.bytes()));
        first_usable(
            "a drainer",
            ["/dev/shm", "/tmp"].map(PathBuf::from),
            |dir| Ok(dir.join(&name)),
        )
    }
}

/// The directory that was asked for, which is made if need be, or else the first usual one that is not shared.
pub fn local_root(given: Option<&Path>) -> anyhow::Result<PathBuf> {
    if let Some(dir) = given.map(PathBuf::from).or(variable(LOCAL_VARIABLE)) {
        ensure!(dir.is_dir() || !dir.exists(), "{dir:?} is not a directory");
        let made = fs::create_dir_all(&dir).and_then(|()| dir.canonicalize()).and_then(|dir| {
            Ok(rustix::fs::access(&dir, rustix::fs::Access::WRITE_OK).map(|()| dir)?)
        });
        return made.with_context(|| format!("cannot write in {dir:?}"));
    }
    let (mounts, usual) = (mounts::all(), ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    let is_local = |dir: &PathBuf| mounts::holding(&mounts, dir).is_some_and(|it| !it.is_remote());
    let places = variable("TMPDIR").into_iter().chain(usual).flat_map(|dir| dir.canonicalize());
    let mut places =
        places.filter(|dir| rustix::fs::access(dir, rustix::fs::Access::WRITE_OK).is_ok());
    places.find(is_local).context("found no local directory; name one with --local")
}
