//! The thread that keeps a daemon's history, so that no disk can hold up a grant.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use ebbtide_core::text::counted;
use ebbtide_host::wall_clock;
use ebbtide_wire::{JobInfo, LoadRecord};

use super::store::{LOCK_PATIENCE, Memories, Store, StoreError};
use super::{Page, PastJob, Query, Retention};

/// Of operations, and of jobs that wait for room on the disk.
const BACKLOG: usize = 20_000;
const UNSAVED: usize = 1000;
/// Of records of load that wait likewise.
const UNSAVED_LOAD: usize = 5000;
/// Load alone is saved this often, and what could not be saved is tried again.
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// A daemon that is stopping waits this long for the disk.
const PATIENCE: Duration = Duration::from_secs(3);

pub enum HistoryOp {
    Retain(Retention),
    /// Other work on the same disk.
    Other(Box<dyn FnOnce() + Send>),
    Add(Box<dyn FnOnce() -> (JobInfo, PastJob) + Send>),
    AddLoad(Vec<LoadRecord>),
    /// What a user's job did when it last ran.
    Recall(u32, JobInfo, Box<dyn FnOnce(Memories) + Send>),
    /// With a user, only that one's jobs.
    List(Query, Option<u32>, Box<dyn FnOnce(Page) + Send>),
}

/// Dropping it saves what is left.
pub struct HistoryWriter {
    operations: Option<mpsc::SyncSender<HistoryOp>>,
    /// Closes when the thread ends.
    done: mpsc::Receiver<()>,
}

struct OpenHistory {
    path: PathBuf,
    retention: Retention,
    unsaved: Vec<(JobInfo, PastJob)>,
    unsaved_load: Vec<LoadRecord>,
    saved_at: Instant,
    /// The last one logged.
    complaint: Option<String>,
    /// Jobs that could not be kept until there was room.
    dropped: usize,
    /// Operations that come just after this do not each wait for the lock.
    locked_at: Option<Instant>,
}

impl HistoryWriter {
    pub fn start(path: PathBuf, retention: Retention) -> io::Result<Self> {
        let ((operations, inbox), (alive, done)) = (mpsc::sync_channel(BACKLOG), mpsc::channel());
        let mut history = OpenHistory {
            path,
            retention,
            unsaved: Vec::new(),
            unsaved_load: Vec::new(),
            saved_at: Instant::now(),
            complaint: None,
            dropped: 0,
            locked_at: None,
        };
        thread::Builder::new().name("history".into()).spawn(move || {
            history.keep(&inbox);
            drop(alive);
        })?;
        Ok(Self { operations: Some(operations), done })
    }

    pub fn give(&self, operation: HistoryOp) {
        if self
            .operations
            .as_ref()
            .is_some_and(|operations| operations.try_send(operation).is_err())
        {
            tracing::debug!("the history is too far behind, and has passed over a job");
        }
    }
}

impl Drop for HistoryWriter {
    fn drop(&mut self) {
        self.operations = None;
        let _ = self.done.recv_timeout(PATIENCE);
    }
}

impl OpenHistory {
    fn keep(&mut self, inbox: &mpsc::Receiver<HistoryOp>) {
        // A file of an older version is brought up to date now, and not copied for each use.
        if self.path.exists() && self.read(Store::check).is_ok() {
            let _ = self.attempt(|history| Store::create(&history.path));
        }
        loop {
            let first = match inbox.recv_timeout(SAVE_EVERY) {
                Err(RecvTimeoutError::Disconnected) => return self.close(),
                operation => operation.ok(),
            };
            // Jobs that end together share one commit.
            for operation in first.into_iter().chain(inbox.try_iter().take(UNSAVED / 2)) {
                match operation {
                    HistoryOp::Retain(retention) => self.retention = retention,
                    HistoryOp::Other(work) => work(),
                    HistoryOp::Add(..) | HistoryOp::AddLoad(..) if self.retention.jobs == 0 => {}
                    HistoryOp::Add(job) => self.unsaved.push(job()),
                    HistoryOp::AddLoad(records) => self.unsaved_load.extend(records),
                    HistoryOp::Recall(uid, job, answer) => {
                        answer(self.read(|store| store.recall(uid, &job)).unwrap_or_default());
                    }
                    HistoryOp::List(query, uid, answer) => answer(self.list(&query, uid)),
                }
            }
            self.save_if_due();
        }
    }

    fn close(&mut self) {
        self.locked_at = None;
        self.save();
        if !self.unsaved.is_empty() {
            tracing::error!(
                "{} could not be put on record",
                counted(self.unsaved.len(), "finished job")
            );
        }
    }

    fn list(&mut self, query: &Query, uid: Option<u32>) -> Page {
        self.save();
        let mut page = self.read(|store| store.page(query, uid, wall_clock()));
        if query.tries_writing && self.retention.jobs > 0 {
            page = self.attempt(|history| Store::create(&history.path)?.try_writing()).and(page);
        }
        let warning = self.complaint.as_ref().filter(|_| !self.unsaved.is_empty()).map(|cause| {
            let lost = (self.dropped > 0).then(|| format!(", and has lost {} more", self.dropped));
            let kept = counted(self.unsaved.len(), "finished job");
            format!(
                "{cause}; until that is mended the daemon keeps {kept} in memory{}",
                lost.unwrap_or_default()
            )
        });
        let error = page.as_ref().err().map(|error| self.describe(error));
        Page { error, warning, ..page.unwrap_or_default() }
    }

    fn read<T: Default>(
        &mut self,
        read: impl Fn(&Store) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.save_if_due();
        self.attempt(|history| Store::open(&history.path)?.as_ref().map_or(Ok(T::default()), &read))
    }

    fn save_if_due(&mut self) {
        if !self.unsaved.is_empty() || self.saved_at.elapsed() >= SAVE_EVERY {
            self.save();
        }
    }

    fn save(&mut self) {
        let add = |history: &Self| {
            let Self { path, unsaved, unsaved_load, retention, .. } = history;
            Store::create(path)?.add(unsaved, unsaved_load, *retention, wall_clock())
        };
        if !(self.unsaved.is_empty() && self.unsaved_load.is_empty()) && self.attempt(add).is_ok() {
            (self.unsaved, self.unsaved_load, self.complaint) = Default::default();
        }
        self.saved_at = Instant::now();
        self.unsaved_load.drain(..self.unsaved_load.len().saturating_sub(UNSAVED_LOAD));
        self.dropped += self.unsaved.drain(..self.unsaved.len().saturating_sub(UNSAVED)).len();
    }

    /// The file is opened for each use, so one that has been moved or mended is taken as it is.
    fn attempt<T>(
        &mut self,
        work: impl Fn(&Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if self.locked_at.is_some_and(|at| at.elapsed() < LOCK_PATIENCE / 4) {
            return Err(StoreError::Locked);
        }
        let mut result = work(self);
        self.locked_at = matches!(result, Err(StoreError::Locked)).then(Instant::now);
        if let Err(damage @ StoreError::Damaged(_)) = &result
            && let Ok(place) = self.set_aside()
        {
            tracing::warn!(
                "{}; it is now {place:?}, and a new one is begun",
                self.describe(damage)
            );
            result = work(self);
        }
        if let Err(error) = &result {
            let complaint = self.describe(error);
            if self.complaint.as_ref() != Some(&complaint) {
                tracing::warn!("{complaint}; scheduling goes on");
                self.complaint = Some(complaint);
            }
        }
        result
    }

    fn describe(&self, error: &StoreError) -> String {
        format!("cannot use the history {:?}: {error}", self.path)
    }

    fn set_aside(&self) -> io::Result<OsString> {
        let named = |suffix: &str| OsString::from_iter([self.path.as_os_str(), suffix.as_ref()]);
        let mut suffixes = (1..).map(|number| format!(".damaged-{number}"));
        let suffix =
            suffixes.find(|it| fs::symlink_metadata(named(it)).is_err()).expect("one is free");
        let _ = fs::rename(named("-journal"), named(&format!("{suffix}-journal")));
        fs::rename(&self.path, named(&suffix)).map(|()| named(&suffix))
    }
}
