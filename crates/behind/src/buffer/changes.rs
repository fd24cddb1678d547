//! Renames, removals, new directories and links. Each is queued if it is sure to succeed and concerns the job's
//! checkpoints. Any other waits at a fence, and is then made by the kernel, which also finds its errors.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ebbtide_core::Seconds;
use ebbtide_native::behind::*;
use rustix::fs::{Access, Mode, access};
use rustix::io::Errno;

use super::Buffer;
use super::requests::Outcome;
use crate::backlog::{Entry, Record, Seen, Stage, Stamp};
use crate::local::stamp_of;
use crate::messages::{Answer, Request};
use crate::paths::Place;

/// Each look-up goes through them all.
const MOST_ENTRIES: usize = 4 * SLOTS;

impl Buffer {
    /// What is at a place, so that it can be known again when it is to be replaced.
    pub(super) fn seen(&self, place: &Place) -> Option<Seen> {
        let facts = place.facts.as_ref()?;
        let stamp = match place.file {
            Some(id) if matches!(self.stage(id), Some(Stage::Open | Stage::Demoted)) => None,
            Some(id) => self
                .files
                .get(&id)
                .and_then(|it| rustix::fs::fstat(&it.local).ok())
                .map(|it| stamp_of(&it)),
            None => facts.is_file().then(|| Stamp::of(facts)),
        };
        Some(Seen { inode: facts.ino(), stamp })
    }

    /// Makes something under a hidden name in the real directory `dir`. Returns an entry that would give it the
    /// name `to`, and where it is.
    pub(super) fn make_hidden(
        &mut self,
        question: u64,
        to: &Path,
        dir: &Path,
        umask: u32,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<(Entry, PathBuf)> {
        let entry = self.new_entry(question);
        let name = format!(
            "{}{:x}-{:x}",
            self.header.settings.prefix(),
            self.header.token >> 32,
            entry.id
        );
        let hidden = dir.join(&name);
        self.record(Record::Making(hidden.clone()))?;
        let own = rustix::process::umask(Mode::from_raw_mode(umask));
        let made = make(&hidden);
        rustix::process::umask(own);
        let facts = made.and_then(|()| hidden.symlink_metadata())?;
        let (device, inode, is_regular) = (facts.dev(), facts.ino(), facts.is_file());
        Ok((
            Entry {
                from: to.with_file_name(name),
                to: Some(to.into()),
                device,
                inode,
                is_regular,
                ..entry
            },
            hidden,
        ))
    }

    fn new_entry(&mut self, question: u64) -> Entry {
        self.last_id += 1;
        Entry { id: self.last_id, question, ..Entry::default() }
    }

    /// `dir` is its real directory.
    pub(super) fn queue(&mut self, now: Seconds, mut entry: Entry, dir: &Path) -> io::Result<()> {
        if self.pending() >= MOST_ENTRIES {
            return Err(Errno::NFILE.into());
        }
        self.journal.reserve()?;
        self.sweep(now, true)?;
        entry.paths().try_for_each(|path| self.pin_under(now, path))?;
        entry.ticket = self.new_ticket(now, &entry, dir)?;
        self.record(Record::Queued(entry.into()))
    }

    /// One of the request's paths as a name to change, and whether only the kernel can say what is meant by it.
    fn name_to_change(
        &mut self,
        now: Seconds,
        request: &Request,
        which: usize,
    ) -> Result<(Place, bool), Answer> {
        let given = request.paths[which].0.as_os_str().as_bytes();
        let trimmed =
            &given[..given.iter().rposition(|byte| *byte != b'/').ok_or(Answer::Direct)? + 1];
        let place = self.find_at(
            now,
            request,
            which,
            std::ffi::OsStr::from_bytes(trimmed).as_ref(),
            false,
        )?;
        let is_dots = matches!(trimmed.rsplit(|byte| *byte == b'/').next(), Some(b"." | b".."));
        let may_be_directory =
            place.is_dir() || (place.facts.is_none() && request.question.kind == ASK_MKDIR);
        Ok((place, is_dots || (trimmed.len() < given.len() && !may_be_directory)))
    }

    /// Whether the other nodes would ask about the name or, on one node, whether it has to do with what is pending.
    fn is_deferrable(&self, place: &Place) -> bool {
        let holds_pending = || {
            self.backlog
                .entries
                .iter()
                .flat_map(|it| it.paths())
                .any(|it| it.starts_with(&place.path))
        };
        self.header.settings.patterns.covers(&place.path)
            || (!self.is_wide() && place.facts.is_some() && (place.is_diverted || holds_pending()))
    }

    /// Whether a change there has anything to wait for.
    fn is_behind(&mut self, now: Seconds, request: &Request, place: &Place) -> io::Result<bool> {
        let board = self.board_for(now, request.asked_at.unwrap_or(now), &place.real_parent)?;
        Ok(request.barrier.is_none()
            && (self.pending() > 0 || board.is_some_and(|it| !self.boards[it].others.is_empty())))
    }

    pub(super) fn change(&mut self, now: Seconds, request: &mut Request) -> Outcome {
        let Question { kind, flags, .. } = request.question;
        let (place, is_odd) = self.name_to_change(now, request, 0)?;
        let has_other =
            kind == ASK_RENAME || (kind == ASK_FENCE && !request.paths[1].0.as_os_str().is_empty());
        let other = has_other.then(|| self.name_to_change(now, request, 1)).transpose()?;
        let is_plain = !is_odd && other.as_ref().is_none_or(|it| !it.1);
        let other = other.map(|it| it.0);
        let takes_away = matches!(kind, ASK_RENAME | ASK_REMOVE);
        if is_plain && takes_away != place.facts.is_some() {
            return Ok(place.refusal(if takes_away { Errno::NOENT } else { Errno::EXIST }));
        }
        let is_queued = match (kind, &other) {
            _ if !is_plain => false,
            (ASK_RENAME, Some(to)) if flags == libc::RENAME_NOREPLACE && to.facts.is_some() => {
                return Err(Errno::EXIST.into());
            }
            (ASK_RENAME, Some(to)) => {
                flags & !libc::RENAME_NOREPLACE == 0 && self.rename(now, request, &place, to)?
            }
            (ASK_REMOVE, _) => self.remove(now, request, &place)?,
            // Two nodes may make the same directory, and one of them must be told that it is there.
            (ASK_MKDIR | ASK_SYMLINK, _) => {
                !self.is_wide()
                    && self.is_deferrable(&place)
                    && self.is_behind(now, request, &place)?
                    && self.make(now, request, &place).is_ok()
            }
            _ => false,
        };
        let places = Vec::from_iter([&place].into_iter().chain(&other));
        if is_queued { Ok(Answer::Done) } else { self.fence(now, request, &places, false) }
    }

    fn entry_for(&mut self, request: &Request, place: &Place) -> Entry {
        let facts = place.facts.as_ref().expect("it is there");
        let (device, inode, is_regular) = (facts.dev(), facts.ino(), facts.is_file());
        Entry {
            from: place.path.clone(),
            device,
            inode,
            is_regular,
            ..self.new_entry(request.question.id)
        }
    }

    fn rename(
        &mut self,
        now: Seconds,
        request: &Request,
        from: &Place,
        to: &Place,
    ) -> io::Result<bool> {
        let inode = |place: &Place| place.facts.as_ref().map(MetadataExt::ino);
        let is_sure = from.device() == to.device()
            && [from, to].iter().all(|place| place.may_be_changed())
            && (to.facts.is_none() || (!from.is_dir() && !to.is_dir() && inode(from) != inode(to)))
            && (!from.is_dir() || access(&from.real, Access::WRITE_OK).is_ok())
            && !to.path.starts_with(&from.path);
        let is_deferrable = self.is_deferrable(to) || (!self.is_wide() && self.is_deferrable(from));
        if !is_sure || !is_deferrable || !self.is_behind(now, request, to)? {
            return Ok(false);
        }
        let entry = Entry {
            to: Some(to.path.clone()),
            destroys: self.seen(to),
            ..self.entry_for(request, from)
        };
        Ok(self.queue(now, entry, &to.real_parent).is_ok())
    }

    fn remove(&mut self, now: Seconds, request: &Request, place: &Place) -> Result<bool, Answer> {
        let flags = request.question.flags as i32;
        let is_empty = || {
            Ok::<_, io::Error>(
                self.entries_of(place)?.keys().all(|name| name == "." || name == ".."),
            )
        };
        match (flags == libc::AT_REMOVEDIR, place.is_dir()) {
            _ if flags & !libc::AT_REMOVEDIR != 0 => return Err(Answer::Direct),
            (false, true) => return Err(place.refusal(Errno::ISDIR)),
            (true, false) => return Err(place.refusal(Errno::NOTDIR)),
            _ if !place.may_be_changed() || !self.is_deferrable(place) => return Ok(false),
            (true, true) if !is_empty().unwrap_or(false) => return Ok(false),
            _ => {}
        }
        if !self.is_behind(now, request, place)? {
            return Ok(false);
        }
        let entry = Entry { destroys: self.seen(place), ..self.entry_for(request, place) };
        Ok(self.queue(now, entry, &place.real_parent).is_ok())
    }

    fn make(&mut self, now: Seconds, request: &Request, place: &Place) -> io::Result<()> {
        let make = |path: &Path| match request.question.kind {
            ASK_MKDIR => DirBuilder::new().mode(request.question.mode).create(path),
            _ => std::os::unix::fs::symlink(&request.paths[1].0, path),
        };
        let (entry, hidden) = self.make_hidden(
            request.question.id,
            &place.path,
            &place.real_parent,
            request.umask,
            make,
        )?;
        self.queue(now, entry, &place.real_parent)
            .inspect_err(|_| drop(fs::remove_file(&hidden).or_else(|_| fs::remove_dir(&hidden))))
    }
}

impl Place {
    /// Whether the user may rename or remove what is there, and it is no mount point.
    fn may_be_changed(&self) -> bool {
        let Ok(dir) = self.real_parent.metadata() else { return false };
        let is_own = |facts: &fs::Metadata| {
            dir.mode() & libc::S_ISVTX == 0 || facts.uid() == rustix::process::geteuid().as_raw()
        };
        access(&self.real_parent, Access::WRITE_OK | Access::EXEC_OK).is_ok()
            && self.facts.as_ref().is_none_or(|it| it.dev() == dir.dev() && is_own(it))
    }
}
