//! All of a drainer but its threads and sockets. It is given the time, never waits, and hands out what is slow
//! as chores. So `recover` and the fault simulation drive the very code that serves a job.

mod absorbing;
mod changes;
mod demotion;
mod files;
mod landing;
mod nodes;
mod pace;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Context;
use ebbtide_core::Seconds;
use ebbtide_core::text::{printable, stable_hash};
use ebbtide_native::BehindMemory;
use ebbtide_native::behind::NAME_MARKS;
use files::Absorbed;
use landing::Landing;
use pace::Pace;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::backlog::{Backlog, Record, Stage};
use crate::board::Board;
use crate::journal::{self, Header, Journal};
use crate::room::{self, Room};
use crate::settings::Settings;

/// A drainer has this file in its directory locked, and the job's `run`s share a lock on the next.
pub const LOCK: &str = "lock";
pub const MEMBERS: &str = "members";
const MOST_NAMED: usize = 8;

/// What the buffer is told of its job.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// By its time limit.
    pub ends_at: Option<Seconds>,
    /// It has ended, or been warned of its end, or has processes that would not find what is absorbed.
    pub absorbs_no_more: bool,
    /// When one of its commands last failed or was killed.
    pub failed_at: Option<Seconds>,
    /// The calls that are opening a pending file, or changing its attributes.
    pub changers: usize,
    /// The job is dead, so others may have used its names since.
    pub is_recovery: bool,
    /// What they have made there is to be replaced all the same.
    pub forces: bool,
}

/// What a `run` is told as it ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    pub absorbed_bytes: u64,
    pub notes: Vec<String>,
    /// Why not all has landed, and where the rest is, in lines.
    pub failure: Vec<String>,
}

/// What keeps the backlog from landing.
struct Trouble {
    error: Errno,
    cause: String,
    /// The entry whose copy has failed, if that is the trouble.
    copy: Option<u64>,
    at: Seconds,
    retry_at: Seconds,
}

pub struct Buffer {
    pub circumstances: Circumstances,
    dir: PathBuf,
    _lock: File,
    header: Header,
    journal: Journal,
    backlog: Backlog,
    memory: BehindMemory,
    room: Room,
    files: BTreeMap<u64, Absorbed>,
    boards: Vec<Board>,
    pace: Pace,
    landing: Landing,
    trouble: Option<Trouble>,
    /// Why the job has failed for good.
    loss: Option<String>,
    notes: Vec<String>,
    last_id: u64,
    /// It has been brought back from its journal, in which these questions had been answered.
    is_resumed: bool,
    answered: BTreeSet<u64>,
    /// Matching names that have been opened for writing directly.
    direct: BTreeSet<PathBuf>,
    /// By device, whether a disk or a server is behind it.
    is_storage: BTreeMap<u64, bool>,
    marks: BTreeSet<usize>,
    /// The program is waiting for a drain until the first time. Until the second it waits for all up to this
    /// place, and until the third for other nodes.
    hurried_until: Seconds,
    pressed: (Seconds, u64),
    presses_until: Seconds,
}

pub(crate) fn put(place: &[AtomicU8], bytes: &[u8]) {
    place[..place.len() - 1].iter().zip(bytes).for_each(|(place, byte)| place.store(*byte, SeqCst));
}

/// Holds a drainer's directory, unless another process does.
fn lock(dir: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(dir.join(LOCK))?;
    file.try_lock()?;
    Ok(file)
}

impl Buffer {
    /// Makes a directory of its own under `root`.
    pub fn create(
        now: Seconds,
        root: &Path,
        settings: Settings,
        node: &str,
        memory: BehindMemory,
    ) -> anyhow::Result<Self> {
        let (token, is_wide) =
            (RandomState::new().hash_one(std::process::id()), settings.is_wide());
        let dir = root.join(format!(
            "{}{}-{token:016x}",
            room::PREFIX,
            rustix::process::geteuid().as_raw()
        ));
        DirBuilder::new()
            .mode(0o700)
            .create(&dir)
            .with_context(|| format!("cannot write in {root:?}"))?;
        let header = Header::new(settings, node, token);
        let prepare = || {
            File::create(dir.join(MEMBERS))?;
            crate::local::is_in_use(File::open(dir.join(MEMBERS))?, true)
                .context("its file system gives no leases")?;
            anyhow::Ok((lock(&dir)?, Journal::create(&dir, &header)?))
        };
        let made = prepare().inspect_err(|_| drop(fs::remove_dir_all(&dir)));
        let (lock, journal) = made.with_context(|| format!("cannot use {root:?}"))?;
        memory.is_wide.store(is_wide.into(), SeqCst);
        Self::new(now, dir, lock, header, journal, memory)
    }

    /// Carries on from the journal in a drainer's directory.
    pub fn resume(now: Seconds, dir: &Path, memory: BehindMemory) -> anyhow::Result<Self> {
        let lock = lock(dir).with_context(|| format!("cannot lock {dir:?}"))?;
        let (journal, header, records) = Journal::open(dir)?;
        let mut buffer =
            Self { is_resumed: true, ..Self::new(now, dir.into(), lock, header, journal, memory)? };
        for record in records {
            if let Record::Queued(entry) = &record {
                buffer.answered.insert(entry.question);
                buffer.last_id = buffer.last_id.max(entry.id);
            }
            buffer.backlog.apply(record);
        }
        if let Some(litter) = buffer.backlog.litter.take() {
            let _ = fs::remove_file(&litter).or_else(|_| fs::remove_dir(&litter));
        }
        let boards = buffer.backlog.roots.iter().map(|root| {
            Board::new(root.clone(), &buffer.header)
                .with_context(|| format!("cannot reach {root:?}"))
        });
        buffer.boards = boards.collect::<Result<_, _>>()?;
        buffer.take_up_files(now)?;
        buffer.note_interrupted_change()?;
        // So that the next tick finds any ticket that the journal never heard of, or has done with.
        buffer.boards.iter_mut().for_each(|board| drop(board.look(now, now)));
        buffer.publish();
        Ok(buffer)
    }

    fn new(
        now: Seconds,
        dir: PathBuf,
        lock: File,
        header: Header,
        journal: Journal,
        memory: BehindMemory,
    ) -> anyhow::Result<Self> {
        memory.token.store(header.token, SeqCst);
        memory.device.store(lock.metadata()?.dev(), SeqCst);
        put(&memory.keys, &header.settings.patterns.keys());
        put(&memory.prefix, header.settings.prefix().as_bytes());
        put(&memory.local, dir.as_os_str().as_encoded_bytes());
        Ok(Self {
            circumstances: Circumstances::default(),
            room: Room::new(dir.parent().unwrap_or(&dir)),
            dir,
            _lock: lock,
            header,
            journal,
            backlog: Backlog::default(),
            pace: Pace::new(now, &memory),
            memory,
            files: BTreeMap::new(),
            boards: Vec::new(),
            landing: Landing::default(),
            trouble: None,
            loss: None,
            notes: Vec::new(),
            // The journal forgets, and a hidden name must not be used twice.
            last_id: (ebbtide_host::wall_clock().0 * 1e5) as u64,
            is_resumed: false,
            answered: BTreeSet::new(),
            direct: BTreeSet::new(),
            is_storage: BTreeMap::new(),
            marks: BTreeSet::new(),
            hurried_until: Seconds::ZERO,
            pressed: Default::default(),
            presses_until: Seconds::ZERO,
        })
    }

    /// `witness` is called before and after each write to the journal, so that a trial can crash there.
    pub fn witness(&mut self, witness: impl FnMut() + Send + 'static) {
        self.journal.witness = Some(Box::new(witness));
    }

    /// The job is dead. What it was writing as it died is set aside.
    pub fn begin_recovery(&mut self, now: Seconds, forces: bool) -> anyhow::Result<()> {
        for (id, file) in &self.files {
            let is_written =
                crate::local::is_in_use(&file.local, self.stage(*id) != Some(Stage::Demoted))?;
            anyhow::ensure!(
                !is_written,
                "a process still has {:?} open; try again when it has ended",
                self.local_path(*id)
            );
        }
        let (failed_at, is_recovery, absorbs_no_more) = (Some(now), true, true);
        self.circumstances =
            Circumstances { failed_at, is_recovery, absorbs_no_more, forces, ..self.circumstances };
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.header.settings.name
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn token(&self) -> u64 {
        self.header.token
    }

    /// The changes that have yet to land.
    pub fn pending(&self) -> usize {
        self.backlog.entries.len()
    }

    /// Whether it has anything to do, even if it is asked nothing.
    pub fn is_busy(&self) -> bool {
        self.pending() > 0 || !self.files.is_empty() || self.landing.is_busy()
    }

    fn was_rebooted(&self) -> bool {
        self.is_resumed && self.header.boot != journal::boot()
    }

    fn record(&mut self, record: Record) -> io::Result<()> {
        // So that no shim takes there to be nothing pending, if the drainer dies just after the write.
        self.memory.pending.fetch_add(matches!(record, Record::Queued(_)).into(), SeqCst);
        let changes_names = matches!(record, Record::Queued(_) | Record::Done { .. });
        let result = self.journal.append(&record).map(|()| self.backlog.apply(record));
        if changes_names {
            self.publish();
        }
        result
    }

    /// Tells the shim which calls concern the drainer.
    fn publish(&mut self) {
        let marks = BTreeSet::from_iter(self.backlog.names().map(|name| {
            stable_hash(name.as_encoded_bytes().iter().copied()) as usize % NAME_MARKS
        }));
        marks.difference(&self.marks).for_each(|mark| self.memory.names[*mark].store(1, SeqCst));
        self.marks.difference(&marks).for_each(|mark| self.memory.names[*mark].store(0, SeqCst));
        self.marks = marks;
        self.memory
            .asks_all
            .store(self.backlog.entries.iter().any(|entry| !entry.is_regular).into(), SeqCst);
        self.memory.pending.store(self.pending() as u32, SeqCst);
    }

    fn fail(&mut self, now: Seconds, cause: String, error: &io::Error, copy: Option<u64>) {
        let error = Errno::from_io_error(error).unwrap_or(Errno::IO);
        self.trouble =
            Some(Trouble { error, cause, copy, at: now, retry_at: now + landing::RETRY_AFTER });
    }

    /// Whether the backlog has failed to land, when tried since this time.
    pub fn has_failed_since(&self, time: Seconds) -> bool {
        self.loss.is_some() || self.trouble.as_ref().is_some_and(|trouble| trouble.at >= time)
    }

    fn error(&self) -> Option<Errno> {
        self.trouble.as_ref().map(|trouble| trouble.error).or(self.loss.as_ref().map(|_| Errno::IO))
    }

    pub fn pending_bytes(&self) -> u64 {
        let is_local = |id: &u64| {
            self.backlog.get(*id).is_some_and(|entry| entry.stage() != Some(Stage::Demoted))
        };
        self.files.iter().filter(|(id, _)| is_local(id)).map(|(_, file)| file.stamp.size).sum()
    }

    pub fn absorbed_bytes(&self) -> u64 {
        self.memory.retired_bytes.load(SeqCst) + self.pending_bytes()
    }

    /// Each note is given once.
    pub fn account(&mut self, has_failed: bool) -> Account {
        let mut failure = Vec::new();
        if has_failed {
            let cause = self.loss.as_ref().or(self.trouble.as_ref().map(|trouble| &trouble.cause));
            failure.push(cause.cloned().unwrap_or("not all that the job wrote has landed".into()));
            let entries = self.backlog.entries.iter().chain(self.backlog.demoted.values());
            let kept = Vec::from_iter(entries.filter(|entry| self.files.contains_key(&entry.id)));
            let line = |name: &Path, id| {
                format!("{} is kept as {}", name.display(), self.local_path(id).display())
            };
            let name = |id| self.backlog.hidden(id).and_then(|real| self.backlog.name_of(&real));
            failure.extend(
                kept.iter()
                    .take(MOST_NAMED)
                    .map(|it| line(&name(it.id).unwrap_or(it.name().into()), it.id)),
            );
            failure.extend(
                (kept.len() > MOST_NAMED)
                    .then(|| format!("so are {} more files", kept.len() - MOST_NAMED)),
            );
            let root = self.dir.parent().unwrap_or(&self.dir).display();
            let is_to_try = self.pending() > 0 && !self.circumstances.is_recovery;
            failure.extend(is_to_try.then(|| {
                format!(
                    "to try again, run this on {}: ebbtide recover --local {root}",
                    ebbtide_host::slurm::node_name()
                )
            }));
        }
        let printable = |lines: Vec<String>| lines.iter().map(|line| printable(line)).collect();
        Account {
            absorbed_bytes: self.absorbed_bytes(),
            notes: printable(std::mem::take(&mut self.notes)),
            failure: printable(failure),
        }
    }

    /// Removes all that it has made, unless something has yet to land.
    pub fn close(&mut self, now: Seconds) {
        self.memory.is_over.store(1, SeqCst);
        if self.pending() == 0 && self.loss.is_none() {
            std::mem::take(&mut self.boards).into_iter().for_each(|board| board.leave(now));
            let _ = fs::remove_file(self.dir.join(journal::NAME));
            let _ = fs::remove_dir_all(&self.dir);
        }
    }
}
