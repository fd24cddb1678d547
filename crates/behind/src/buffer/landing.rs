//! Copies closed files to their hidden names, and makes the backlog's changes on shared storage, in order.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_core::Seconds;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Buffer;
use super::files::Demotion;
use crate::backlog::{Entry, Record, Seen, Stage, Stamp};
use crate::chore::{Chore, Copy, Work};
use crate::local::open_own;
use crate::room::ALIVE_FOR;

pub const RETRY_AFTER: Seconds = Seconds(1.0);
/// A drain begins once the program has asked nothing for the first time, so that the renames which end a checkpoint
/// don't queue behind its bytes. It is put off for no longer than the second.
const LULL: (Seconds, Seconds) = (Seconds(0.1), Seconds(2.0));
/// Shared storage is timed with this much, and a shorter drain says little of it.
const PROBE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Landing {
    /// The entry that is being drained, and the means to stop that.
    drain: Option<(u64, Arc<AtomicBool>)>,
    /// The place of the change that was last made, until it and the journal have been synced. With it are its
    /// directories, unless they are being synced now.
    unsynced: Option<(u64, Option<Vec<OwnedFd>>)>,
    chores: usize,
    is_preserving: bool,
    has_cleared: bool,
    touched_at: Seconds,
    /// When the program's latest run of calls began, and when it made the last of them.
    calls: (Seconds, Seconds),
    pub garbage: Vec<Arc<OwnedFd>>,
}

impl Landing {
    pub fn is_busy(&self) -> bool {
        self.chores > 0 || self.unsynced.is_some() || !self.garbage.is_empty()
    }

    pub fn note_call(&mut self, now: Seconds) {
        self.calls = (if now - self.calls.1 < LULL.0 { self.calls.0 } else { now }, now);
    }

    pub fn is_unsynced(&self, up_to: u64) -> bool {
        self.unsynced.as_ref().is_some_and(|it| it.0 <= up_to)
    }

    pub fn cancel(&self, id: u64) {
        self.drain.iter().filter(|it| it.0 == id).for_each(|it| it.1.store(true, Relaxed));
    }
}

impl Stamp {
    pub(super) fn of(facts: &Metadata) -> Self {
        Self {
            size: facts.len(),
            modified_ns: facts
                .mtime()
                .saturating_mul(1_000_000_000)
                .saturating_add(facts.mtime_nsec()),
        }
    }
}

impl Seen {
    /// While the job lives, it may itself be writing a file that it has removed. Once it is dead, any change is
    /// another's. Some file systems keep only whole seconds, and some give inodes new numbers.
    fn is_still(self, facts: &Metadata, is_recovery: bool) -> bool {
        let (now, second) = (Stamp::of(facts), 1_000_000_000);
        let is_unchanged = self.stamp.map(|it| {
            it == now || now == Stamp { modified_ns: it.modified_ns / second * second, ..it }
        });
        let is_same = self.inode == facts.ino();
        if is_recovery {
            is_unchanged.unwrap_or(is_same)
        } else {
            is_same || is_unchanged == Some(true)
        }
    }
}

fn facts_of(path: &std::path::Path) -> io::Result<Option<Metadata>> {
    path.symlink_metadata()
        .map(Some)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

impl Buffer {
    /// To be called after each request and each chore, and every few hundredths of a second while it is busy. Each
    /// chore is to be run, and then given to [`Buffer::finish`].
    pub fn tick(&mut self, now: Seconds) -> Vec<Chore> {
        let mut chores = Vec::new();
        let watched = self
            .sweep(now, false)
            .and_then(|()| self.release_demoted())
            .and_then(|()| self.visit_boards(now));
        if let Err(error) = watched
            .and_then(|()| self.settle_abandoned(now))
            .and_then(|()| self.evict(now, &mut chores))
        {
            self.fail(now, format!("cannot keep track of the job's files: {error}"), &error, None);
        } else if self.loss.is_none() && self.trouble.as_ref().is_none_or(|it| now >= it.retry_at) {
            self.advance(now, &mut chores);
        }
        self.tidy(now, &mut chores);
        self.landing.chores += chores.len();
        chores
    }

    fn advance(&mut self, now: Seconds, chores: &mut Vec<Chore>) {
        if let Some(entry) =
            self.backlog.entries.front().cloned().filter(|_| self.landing.unsynced.is_none())
            && let Err(error) = self.land(now, &entry)
        {
            let verb = if entry.to.is_some() { "land" } else { "remove" };
            return self.fail(
                now,
                format!("cannot {verb} {}: {error}", entry.name().display()),
                &error,
                None,
            );
        }
        if let Some(dirs) = self.landing.unsynced.as_mut().and_then(|it| it.1.take()) {
            chores.push(Chore::new(Work::Sync(
                dirs.into_iter().chain(self.journal.handle()).collect(),
            )));
        }
        if self.landing.drain.is_none() {
            self.trouble.take_if(|it| it.copy.is_none() && self.landing.unsynced.is_none());
            let is_wanted = |id: &u64| !self.is_removed_at_once(*id) && self.is_sound(*id);
            let (first, last) = self.landing.calls;
            let may_begin =
                now - last >= LULL.0 || now - first >= LULL.1 || now < self.hurried_until;
            if let Some(id) =
                self.ids_at(Stage::Closed).into_iter().find(is_wanted).filter(|_| may_begin)
            {
                self.begin_drain(now, id, chores);
            }
        }
    }

    fn tidy(&mut self, now: Seconds, chores: &mut Vec<Chore>) {
        if !self.landing.garbage.is_empty() {
            chores.push(Chore::new(Work::Free(std::mem::take(&mut self.landing.garbage))));
        }
        let wanting = self.files.iter_mut().find(|(id, it)| {
            it.wants_sync
                && self.backlog.get(**id).is_some_and(|it| it.stage() == Some(Stage::Closed))
        });
        if let Some((id, file)) = wanting.filter(|_| !self.landing.is_preserving) {
            (file.wants_sync, self.landing.is_preserving) = (false, true);
            chores.push(Chore::new(Work::Preserve(
                *id,
                file.local.clone(),
                self.journal.handle().ok(),
            )));
        }
        let dir = self
            .ids_at(Stage::Open)
            .first()
            .and_then(|id| Some(self.backlog.hidden(*id)?.parent()?.to_owned()));
        if let Some(dir) = dir.filter(|_| self.needs_probe(now)) {
            self.pace.has_probed = true;
            let path = dir.join(format!(
                "{}{:x}-0",
                self.header.settings.prefix(),
                self.header.token >> 32
            ));
            let made =
                self.record(Record::Making(path.clone())).and_then(|()| File::create_new(&path));
            chores.extend(
                made.ok()
                    .filter(|_| fs::remove_file(&path).is_ok())
                    .map(|file| Chore::new(Work::Probe(file, PROBE_BYTES))),
            );
        }
        if self.backlog.demoted.is_empty()
            && self.pending() == 0
            && self.landing.unsynced.is_none()
            && self.journal.shorten()
        {
            Vec::from_iter(self.backlog.roots.clone())
                .into_iter()
                .for_each(|root| drop(self.record(Record::Joined(root))));
        }
        if (now - self.landing.touched_at).duration() > ALIVE_FOR / 4 {
            self.landing.touched_at = now;
            let _ = File::open(&self.dir)
                .and_then(|dir| dir.set_modified(std::time::SystemTime::now()));
        }
    }

    /// Decides about the files whose writers have gone with no word, as they do when they are killed.
    fn settle_abandoned(&mut self, now: Seconds) -> io::Result<()> {
        for id in self.ids_at(Stage::Open) {
            let file = &self.files[&id];
            if file.has_writers
                || !matches!(file.demotion, Demotion::None | Demotion::Refused(_))
                || !self.is_sound(id)
            {
                continue;
            }
            let has_failed = self.circumstances.failed_at.is_some_and(|at| at >= file.opened_at);
            // Where the job goes on, only an earlier version is worth its finding another file than it left.
            let has_failed = has_failed
                || (self.memory.killed_at.load(SeqCst) >= file.opened_at.nanos()
                    && self.slot(id).is_fixed.load(SeqCst) == 0
                    && self.backlog.get(id).is_some_and(|it| it.destroys.is_some()));
            self.move_if_changed(id)?;
            if has_failed && !self.is_relied_on(id) {
                self.set_aside(now, id)?;
            } else if self.is_relied_on(id)
                || now < self.hurried_until
                || self.is_pressed_by_others(now)
                || self.is_aged(now, id)
            {
                self.close_file(now, id)?;
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, now: Seconds, id: u64) -> io::Result<()> {
        if self.files[&id].stamp.size == 0 {
            return self.discard(id);
        }
        let name = self.backlog.get(id).expect("it is pending").name().to_owned();
        let short = String::from_iter(
            name.file_name().unwrap_or_default().to_string_lossy().chars().take(60),
        );
        let to = name.with_file_name(format!(".{short}.partial"));
        if self.backlog.get(id).is_some_and(|entry| !entry.is_partial) {
            self.notes.push(format!(
                "{} was cut short, so what was there is kept, and the part that was written is {}",
                name.display(),
                to.display()
            ));
            self.record(Record::SetAside { id, to })?;
        }
        self.close_file(now, id)
    }

    /// Whether its local file can be trusted. A restart of the node loses what had not been synced.
    fn is_sound(&self, id: u64) -> bool {
        let is_durable = |file: &super::Absorbed| {
            self.content(id).is_some_and(|it| it.durable == Some(file.stamp))
        };
        self.files.get(&id).is_some_and(|file| !self.was_rebooted() || is_durable(file))
    }

    /// Such a file was never meant to stay, so it need not be copied.
    fn is_removed_at_once(&self, id: u64) -> bool {
        let (entry, next) = (self.backlog.get(id), self.backlog.behind(id).next());
        entry.zip(next).is_some_and(|(entry, next)| {
            entry.destroys.is_none() && next.to.is_none() && next.from == entry.name()
        })
    }

    /// Takes a file out of the backlog, as if it had never been.
    pub(super) fn discard(&mut self, id: u64) -> io::Result<()> {
        self.landing.cancel(id);
        if let Some(hidden) = self.backlog.hidden(id).filter(|it| it.symlink_metadata().is_ok()) {
            fs::remove_file(hidden)?;
        }
        self.retire(id)
    }

    fn retire(&mut self, id: u64) -> io::Result<()> {
        let entry = self.backlog.get(id).expect("it is pending").clone();
        self.record(Record::Done { id })?;
        entry.ticket.iter().for_each(|ticket| self.drop_ticket(ticket));
        if entry.stage() != Some(Stage::Demoted) {
            self.memory
                .retired_bytes
                .fetch_add(self.files.get(&id).map_or(0, |file| file.stamp.size), SeqCst);
            self.forget(id);
        }
        Ok(())
    }

    pub(super) fn copy_of(&self, id: u64) -> io::Result<Copy> {
        let hidden = open_own(
            &self.backlog.hidden(id).ok_or(Errno::NOENT)?,
            OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW,
        )?;
        Ok(Copy {
            id,
            local: self.files[&id].local.clone(),
            hidden: hidden.into(),
            is_cancelled: Arc::default(),
        })
    }

    fn begin_drain(&mut self, now: Seconds, id: u64, chores: &mut Vec<Chore>) {
        match self.copy_of(id) {
            Ok(copy) => {
                let (closed, mut bytes) = (self.ids_at(Stage::Closed), 0);
                for (_, file) in self
                    .files
                    .iter_mut()
                    .filter(|(id, file)| closed.contains(id) && !file.is_announced)
                {
                    (bytes, file.is_announced) = (bytes + file.stamp.size, true);
                }
                self.landing.drain = Some((id, copy.is_cancelled.clone()));
                chores.push(Chore::new(Work::Drain(copy, bytes)));
            }
            Err(error) => self.fail_copy(now, id, &error),
        }
        if !std::mem::replace(&mut self.landing.has_cleared, true) {
            chores.extend(
                self.backlog
                    .hidden(id)
                    .and_then(|it| Some(Chore::new(Work::Clear(it.parent()?.into())))),
            );
        }
    }

    fn fail_copy(&mut self, now: Seconds, id: u64, error: &io::Error) {
        let name = self.backlog.hidden(id).and_then(|real| self.backlog.name_of(&real));
        let name =
            name.or(self.backlog.get(id).map(|entry| entry.name().into())).unwrap_or_default();
        self.fail(now, format!("cannot land {}: {error}", name.display()), error, Some(id));
    }

    pub fn is_draining(&self) -> bool {
        self.landing.drain.is_some()
    }

    pub fn finish(&mut self, now: Seconds, Chore { work, result }: Chore) {
        self.landing.chores -= 1;
        let (stamp, rate) = result.as_ref().ok().copied().unzip();
        match work {
            Work::Drain(Copy { id, hidden, is_cancelled, .. }, _) => {
                self.landing.drain = None;
                let is_wanted =
                    !is_cancelled.load(Relaxed) && self.stage(id) == Some(Stage::Closed);
                match is_wanted.then(|| {
                    result.and_then(|(stamp, _)| {
                        self.record(Record::Staged { id, stage: Stage::Copied, stamp })
                    })
                }) {
                    Some(Ok(())) => {
                        self.trouble.take_if(|it| it.copy == Some(id));
                        rate.filter(|_| stamp.is_some_and(|it| it.size >= PROBE_BYTES))
                            .into_iter()
                            .for_each(|it| self.pace.measured(it, true));
                    }
                    Some(Err(error)) => {
                        // The part that was written would only take room that others need.
                        let _ = hidden.set_len(0);
                        self.fail_copy(now, id, &error);
                    }
                    None => drop(self.trouble.take_if(|it| it.copy == Some(id))),
                }
            }
            Work::Demote(copy) => {
                let id = copy.id;
                match self.finish_demotion(now, copy, result.map(|it| it.0)) {
                    Ok(()) => drop(self.trouble.take_if(|it| it.copy == Some(id))),
                    Err(error) => self.fail_copy(now, id, &error),
                }
            }
            Work::Sync(dirs) => match result {
                Ok(_) => self.landing.unsynced = None,
                Err(error) => {
                    self.landing.unsynced.iter_mut().for_each(|it| {
                        it.1 = Some(dirs.iter().flat_map(OwnedFd::try_clone).take(2).collect())
                    });
                    self.fail(now, format!("cannot sync what has landed: {error}"), &error, None);
                }
            },
            Work::Preserve(id, ..) => {
                self.landing.is_preserving = false;
                if let Some(stamp) = stamp.filter(|_| self.backlog.get(id).is_some()) {
                    let _ = self.record(Record::Durable { id, stamp });
                }
            }
            Work::Probe(..) => rate.into_iter().for_each(|rate| self.pace.measured(rate, false)),
            Work::Clear(_) | Work::Free(_) => {}
        }
    }

    /// Makes the change at the head of the backlog, if it is ready. The last drainer may have made it already.
    fn land(&mut self, now: Seconds, entry: &Entry) -> io::Result<()> {
        let (id, stage) = (entry.id, entry.stage());
        match stage {
            Some(Stage::Closed | Stage::Copied) if self.is_removed_at_once(id) => {
                return self.discard(id);
            }
            Some(Stage::Open | Stage::Closed) if self.is_sound(id) => return Ok(()),
            Some(Stage::Open | Stage::Closed) if !self.was_rebooted() => {
                return Err(io::Error::other("its local copy is gone"));
            }
            _ if self.circumstances.changers > 0 || !self.is_first(now, entry)? => return Ok(()),
            _ => {}
        }
        let [from, to] = [Some(&entry.from), entry.to.as_ref()]
            .map(|path| path.map_or(Ok(None), |path| facts_of(path)));
        let (from, to) = (from?, to?);
        match (&from, &entry.to) {
            (None, Some(_))
                if to.as_ref().is_some_and(|it| {
                    it.ino() == entry.inode || (self.is_resumed && stage.is_none())
                }) => {}
            _ if matches!(stage, Some(Stage::Open | Stage::Closed)) => {
                return Err(io::Error::other("it had not been synced when the node went down"));
            }
            (None, Some(_)) if stage == Some(Stage::Copied) => {
                return self.record(Record::Staged {
                    id,
                    stage: Stage::Closed,
                    stamp: entry.content.expect("it is a file").stamp,
                });
            }
            (None, Some(_)) => return Err(Errno::NOENT.into()),
            (None, None) => {}
            (Some(facts), None) => {
                self.check(entry, facts)?;
                if facts.is_dir() {
                    fs::remove_dir(&entry.from)
                } else {
                    fs::remove_file(&entry.from)
                }?;
            }
            (Some(_), Some(name)) => {
                to.iter().try_for_each(|facts| self.check(entry, facts))?;
                if stage == Some(Stage::Copied) && self.files.contains_key(&id) {
                    self.hand_over(entry)?;
                }
                fs::rename(&entry.from, name)?;
            }
        }
        self.note_landed(entry)
    }

    /// The last drainer may have died just after it had made a change, and no name would then lead to that file.
    pub(super) fn note_interrupted_change(&mut self) -> io::Result<()> {
        let is_made = |entry: &&Entry| {
            let is_there =
                |to: &PathBuf| to.symlink_metadata().is_ok_and(|it| it.ino() == entry.inode);
            matches!(facts_of(&entry.from), Ok(None)) && entry.to.as_ref().is_some_and(is_there)
        };
        let made = self.backlog.entries.front().filter(is_made).cloned();
        made.map_or(Ok(()), |entry| self.note_landed(&entry))
    }

    fn note_landed(&mut self, entry: &Entry) -> io::Result<()> {
        let mut dirs = Vec::from_iter(entry.paths().flat_map(|path| path.parent()));
        dirs.dedup();
        self.landing.unsynced = Some((
            entry.place,
            Some(dirs.into_iter().flat_map(File::open).map(OwnedFd::from).collect()),
        ));
        self.trouble.take_if(|it| it.copy.is_none());
        self.retire(entry.id)
    }

    /// What an entry is about to destroy must be what the job meant to.
    fn check(&self, entry: &Entry, facts: &Metadata) -> io::Result<()> {
        let is_expected =
            entry.destroys.is_some_and(|seen| seen.is_still(facts, self.circumstances.is_recovery));
        if is_expected || entry.is_partial || self.circumstances.forces {
            Ok(())
        } else {
            Err(io::Error::other("something else has written it meanwhile"))
        }
    }
}
