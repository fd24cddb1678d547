//! What a job's owner states about it on the command line.

use std::path::Path;

use anyhow::{Context, ensure};
use ebbtide_host::mounts::{self, Mount};
use ebbtide_wire::LARGEST_REQUEST;
use ebbtide_wire::MOST_TARGETS;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hints {
    /// Absolute directories, and labels.
    targets: Vec<String>,
    /// Of each phase of writing.
    pub phase_bytes: Option<u64>,
    pub survey: Option<ProfileRun>,
    /// How many the job has.
    pub nodes: Option<u64>,
    /// On all of its I/O, in bytes a second.
    pub limit: Option<f64>,
    /// It is to take only the bandwidth that other jobs leave.
    #[serde(default)]
    pub is_background: bool,
}

/// A malleable program is to be timed at these sizes, or else at the usual ones, and then stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProfileRun {
    pub sizes: Option<Vec<u32>>,
    pub each_s: f64,
}

impl Hints {
    /// Whether the owner has asked for the job to be slowed.
    pub fn restrains(&self) -> bool {
        self.limit.is_some() || self.is_background
    }

    /// Each target is a directory or, if it is none and has no `/`, a label.
    pub fn new(targets: &[String], phase_bytes: Option<u64>) -> anyhow::Result<Self> {
        ensure!(targets.len() <= MOST_TARGETS, "a job may declare {MOST_TARGETS} targets at most");
        let resolve = |given: &String| {
            let given = given.trim();
            ensure!(!given.is_empty(), "a target's name is empty");
            if !given.contains('/') && !Path::new(given).is_dir() {
                return Ok(given.to_owned());
            }
            let path = Path::new(given).canonicalize();
            let path = path.with_context(|| format!("cannot use the directory {given:?}"))?;
            ensure!(path.is_dir(), "{given:?} is not a directory");
            Ok(path.to_string_lossy().into_owned())
        };
        let targets: Vec<String> = targets.iter().map(resolve).collect::<Result<_, _>>()?;
        let (length, most) = (targets.iter().map(String::len).sum::<usize>(), LARGEST_REQUEST / 2);
        ensure!(length <= most, "the names may come to {most} bytes at most");
        Ok(Self { targets, phase_bytes, ..Self::default() })
    }

    /// From a list that `ebbtide.h` has already resolved.
    pub fn of_list(list: &str) -> Self {
        let targets = list.split(',').filter(|name| !name.is_empty()).take(MOST_TARGETS);
        Self { targets: targets.map(String::from).collect(), ..Self::default() }
    }

    /// The declared targets by the daemon's names, given the directories that it schedules. Those
    /// that it doesn't schedule are left out.
    pub fn targets(&self, directories: &[String]) -> Vec<String> {
        let mounts = if self.targets.is_empty() { Vec::new() } else { mounts::all() };
        let name = |given: &String| {
            let path = Path::new(given);
            if path.is_relative() {
                Some(given.clone())
            } else if directories.is_empty() {
                let mount = mounts::holding(&mounts, path).filter(|mount| Mount::is_storage(mount));
                Some(mounts::name_of(&mounts, mount?.device))
            } else {
                let holding = directories.iter().filter(|directory| path.starts_with(directory));
                holding.max_by_key(|directory| directory.len()).cloned()
            }
        };
        let mut names: Vec<String> = self.targets.iter().filter_map(name).collect();
        names.sort();
        names.dedup();
        names
    }
}
