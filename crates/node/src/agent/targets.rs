//! The table that tells the shim which files are scheduled, and the names of its entries.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use ebbtide_control::node::MountHints;
use ebbtide_host::lustre;
use ebbtide_host::mounts::{self, Mount};
use ebbtide_host::procfs;
use ebbtide_native::layout::{
    Channel, Job, KEY_DEVICE, KEY_DIRECTORY, KEY_RETIRED, PATH_BYTES, STRIPED_BY_HINT,
    STRIPED_BY_RUN, TARGETS,
};

use crate::hints::Hints;

// A job's memory has room for whatever a daemon may list.
const _: () =
    assert!(ebbtide_wire::MOST_DIRECTORIES <= TARGETS && ebbtide_wire::PATH_BYTES <= PATH_BYTES);

/// A job's start waits this long for the facts of the scheduled directories. Any of them may hang.
const FACTS_PATIENCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Targets {
    directories: Vec<String>,
    /// If there are any, the job's files all count as spread over these.
    declared: Vec<String>,
    /// Entries are never reused for something else, so counts and names stay together.
    names: [Option<String>; TARGETS],
    is_directory: [bool; TARGETS],
    /// Directories' entries, devices and inodes, from threads that have yet to answer.
    facts: Option<Receiver<(usize, u64, u64)>>,
}

impl Targets {
    /// Schedules these directories from now on or, given none, every real file system.
    pub fn schedule(&mut self, job: &Job, directories: &[String], declared: Vec<String>) {
        if self.directories == directories && self.declared == declared {
            return;
        }
        if !(declared.is_empty() && self.declared.is_empty()) {
            job.striped.store(if declared.is_empty() { 0 } else { STRIPED_BY_RUN }, SeqCst);
        }
        self.declared = declared;
        self.directories = directories.to_vec();
        for (target, _) in
            job.targets.iter().zip(self.is_directory).filter(|(_, is_directory)| *is_directory)
        {
            target.key.store(KEY_RETIRED, SeqCst);
        }
        let (tell, facts) = mpsc::channel();
        for directory in directories.iter().filter(|directory| directory.len() < PATH_BYTES) {
            let known = (0..TARGETS)
                .find(|i| self.is_directory[*i] && self.names[*i].as_ref() == Some(directory));
            let claim = |i: &usize| {
                job.targets[*i].key.compare_exchange(0, KEY_RETIRED, SeqCst, SeqCst).is_ok()
            };
            let Some(index) = known.or_else(|| (0..TARGETS).find(claim)) else { break };
            for (place, byte) in job.targets[index]
                .path
                .iter()
                .zip(directory.trim_end_matches('/').bytes().chain([0]))
            {
                place.store(byte, Relaxed);
            }
            let (tell, path) = (tell.clone(), directory.clone());
            let look =
                move || std::fs::metadata(path).map(|it| tell.send((index, it.dev(), it.ino())));
            let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(look);
            job.targets[index].key.store(KEY_DIRECTORY, SeqCst);
            (self.names[index], self.is_directory[index]) = (Some(directory.clone()), true);
        }
        job.by_directory.store(u32::from(!directories.is_empty()), SeqCst);
        drop(tell);
        self.facts = Some(facts);
        self.await_facts(job, Instant::now() + FACTS_PATIENCE);
        classify_again(job);
    }

    /// Passes on those that have come late. The shim needs them only inside containers.
    pub fn take_facts(&mut self, job: &Job) {
        if self.facts.is_some() && self.await_facts(job, Instant::now()) {
            classify_again(job);
        }
    }

    /// Returns whether any came.
    fn await_facts(&mut self, job: &Job, deadline: Instant) -> bool {
        let mut has_any = false;
        while let Some(facts) = &self.facts {
            match facts.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok((index, device, inode)) => {
                    job.targets[index].inode.store(inode, SeqCst);
                    job.targets[index].device.store(device, SeqCst);
                    has_any = true;
                }
                Err(RecvTimeoutError::Disconnected) => self.facts = None,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        has_any
    }

    /// Whether the entry stands for any storage yet.
    pub fn is_known(&self, job: &Job, index: usize) -> bool {
        job.targets[index].key.load(Relaxed) != 0 || (index == 0 && job.striped.load(Relaxed) != 0)
    }

    /// The targets of an entry's phases; at least one.
    pub fn names(&mut self, job: &Job, index: usize) -> Vec<String> {
        let mut names = self.declared.clone();
        if job.striped.load(SeqCst) == STRIPED_BY_HINT {
            let list = job.hinted_targets.iter().map(|byte| byte.load(Relaxed));
            let list: Vec<u8> = list.take_while(|byte| *byte != 0).collect();
            names = Hints::of_list(&String::from_utf8_lossy(&list)).targets(&self.directories);
        }
        if names.is_empty() { vec![self.name(job, index).into()] } else { names }
    }

    /// What the system says of a channel's mount.
    pub fn hints(&mut self, job: &Job, channel: Channel) -> MountHints {
        let Some(index) = channel.target() else {
            return MountHints::default();
        };
        let mounts = mounts::all();
        let mount = mounts::holding(&mounts, self.name(job, index).as_ref());
        MountHints {
            close_waits: channel.writes() && mount.is_some_and(Mount::usually_waits_at_close),
            dirty_threshold: channel.writes().then(procfs::dirty_threshold).flatten(),
            lustre_request: mount.and_then(Mount::lustre_name).map(lustre::request_size),
        }
    }

    /// A configured directory, or the mount point of a device that the shim has come across.
    fn name(&mut self, job: &Job, index: usize) -> &str {
        self.names[index].get_or_insert_with(|| {
            let key = job.targets[index].key.load(SeqCst);
            let device = if key & 3 == KEY_DEVICE { key >> 2 } else { 0 };
            mounts::name_of(&mounts::all(), device)
        })
    }

    /// Whether the shim would schedule a file at this path.
    pub fn covers(&self, mounts: &[Mount], path: &Path) -> bool {
        if self.directories.is_empty() {
            mounts::holding(mounts, path).is_some_and(Mount::is_storage)
        } else {
            self.directories.iter().any(|directory| path.starts_with(directory))
        }
    }
}

/// Has every process look at its descriptors afresh.
fn classify_again(job: &Job) {
    job.epoch.store(job.epoch.load(SeqCst) % 0xffff + 1, SeqCst);
}
