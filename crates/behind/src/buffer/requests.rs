//! Answers the program's calls: finds what a path means, and has those wait that cannot be queued.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::mounts;
use ebbtide_native::behind::*;
use rustix::fs::{Dir, MemfdFlags, Mode, OFlags, memfd_create};
use rustix::io::Errno;

use super::Buffer;
use super::files::Demotion;
use crate::backlog::{Entry, Stage};
use crate::local::{path_of, reopen};
use crate::messages::{Answer, Request};
use crate::paths::{Place, resolve};

/// A call that has been told to wait counts as waiting for this long. It is put again sooner.
pub const WAITS_FOR: Seconds = Seconds(0.25);
/// A call whose file is pending again after so many fences is failed.
const MOST_FENCES: u32 = 4;

/// Either is the answer. The second is one that was reached early.
pub type Outcome = Result<Answer, Answer>;

impl From<Errno> for Answer {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for Answer {
    fn from(error: io::Error) -> Self {
        Self::Failed(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

impl Place {
    /// For a call that fails and changes nothing. The kernel's own error is the best.
    pub(super) fn refusal(&self, error: Errno) -> Answer {
        if self.is_diverted { Answer::Failed(error) } else { Answer::Direct }
    }

    pub(super) fn device(&self) -> Option<u64> {
        self.real_parent.metadata().ok().map(|facts| facts.dev())
    }
}

impl Buffer {
    /// A request that is told to wait is to be put again, after each tick.
    pub fn answer(&mut self, now: Seconds, request: &mut Request) -> Answer {
        request.asked_at.get_or_insert(now);
        self.landing.note_call(now);
        self.dispatch(now, request).unwrap_or_else(|early| early)
    }

    fn dispatch(&mut self, now: Seconds, request: &mut Request) -> Outcome {
        let Question { kind, flags, inode, .. } = request.question;
        match kind {
            ASK_CLOSED | ASK_SYNC | ASK_ROOM | ASK_FOLLOW => {
                match self.files.iter().rfind(|(_, file)| file.inode == inode) {
                    Some((id, _)) => self.answer_for_file(now, request, *id),
                    None if kind == ASK_FOLLOW
                        && self.memory.slots.iter().any(|it| it.inode.load(SeqCst) == inode) =>
                    {
                        Err(Errno::IO.into())
                    }
                    None => Ok(Answer::Direct),
                }
            }
            ASK_WAIT | ASK_WIDEN | ASK_END => self.wait_for_all(now, request),
            _ if request.is_foreign => self.wait_for_all(now, request),
            ASK_OPEN => self.open(now, request),
            ASK_LIST => self.list(now, request),
            ASK_LOOK | ASK_CHANGE | ASK_SETTLE => {
                let place =
                    self.find(now, request, 0, flags & libc::AT_SYMLINK_NOFOLLOW as u32 == 0)?;
                let is_to_settle = kind == ASK_SETTLE && place.is_diverted && place.facts.is_some();
                // A later landing could be forbidden by a directory's new mode, and would change its times.
                let is_over_pending =
                    kind == ASK_CHANGE && place.is_dir() && self.has_pending_under(&place.path);
                if is_to_settle || is_over_pending {
                    self.fence(now, request, &[&place], true)
                } else {
                    self.look(&place)
                }
            }
            _ if self.answered.contains(&request.question.id) => Ok(Answer::Done),
            _ => self.change(now, request),
        }
    }

    fn answer_for_file(&mut self, now: Seconds, request: &Request, id: u64) -> Outcome {
        let is_demoted = !matches!(self.files[&id].demotion, Demotion::None | Demotion::Refused(_));
        match request.question.kind {
            ASK_FOLLOW => self.follow(id, request.paths[0].1.as_ref().ok_or(Errno::BADF)?),
            _ if is_demoted => Ok(Answer::Direct),
            ASK_ROOM => {
                let has_room = self.grant_room(now, Bytes::from(request.question.size));
                // A file that cannot be demoted gets the room that other drains free, for as long as they do.
                let is_freeing = !self.ids_at(Stage::Closed).is_empty() && self.error().is_none();
                Ok(if has_room || self.demote(now, id) || !is_freeing {
                    Answer::Done
                } else {
                    self.hurry(now)
                })
            }
            kind => {
                self.vouch(now, id, kind == ASK_SYNC)?;
                Ok(self.error().map_or(Answer::Done, Answer::Failed))
            }
        }
    }

    pub(super) fn hurry(&mut self, now: Seconds) -> Answer {
        let last_whole = self.backlog.entries.iter().rfind(|it| it.stage() != Some(Stage::Open));
        self.press(now, last_whole.map_or(0, |it| it.place));
        self.hurried_until = now + WAITS_FOR;
        Answer::Wait
    }

    /// The program is waiting for all up to this place, so no open file may stand in the way of that.
    fn press(&mut self, now: Seconds, place: u64) {
        self.pressed =
            (now + WAITS_FOR, if now < self.pressed.0 { self.pressed.1.max(place) } else { place });
        self.presses_until = now + WAITS_FOR;
    }

    pub(super) fn has_pending_under(&self, dir: &Path) -> bool {
        let now_named =
            |it: &Entry| self.backlog.hidden(it.id).and_then(|real| self.backlog.name_of(&real));
        let is_under = |path: &Path| path != dir && path.starts_with(dir);
        self.backlog.entries.iter().any(|it| {
            it.paths().any(|it| is_under(it))
                || (it.content.is_some() && now_named(it).is_some_and(|it| is_under(&it)))
        })
    }

    pub(super) fn is_on_storage(&mut self, real: &Path, device: u64) -> bool {
        let ask = || mounts::holding(&mounts::all(), real).is_some_and(|mount| mount.is_storage());
        *self.is_storage.entry(device).or_insert_with(ask)
    }

    /// One of the request's paths, as far as this node knows.
    pub(super) fn resolve(
        &self,
        request: &Request,
        which: usize,
        path: &Path,
        follows: bool,
    ) -> Result<Place, Answer> {
        let start = request.paths[which]
            .1
            .as_ref()
            .map_or(Ok("/".into()), |dir| fs::read_link(path_of(dir)))?;
        self.backlog.name_of(&start).ok_or(Errno::NOENT)?;
        resolve(&self.backlog, &start, path, follows)
            .filter(|_| start.is_absolute())
            .ok_or(Answer::Direct)
    }

    pub(super) fn find(
        &mut self,
        now: Seconds,
        request: &Request,
        which: usize,
        follows: bool,
    ) -> Result<Place, Answer> {
        self.find_at(now, request, which, &request.paths[which].0, follows)
    }

    /// The same, once no other node has a change pending that concerns it.
    pub(super) fn find_at(
        &mut self,
        now: Seconds,
        request: &Request,
        which: usize,
        path: &Path,
        follows: bool,
    ) -> Result<Place, Answer> {
        let (mut place, is_listed) =
            (self.resolve(request, which, path, follows)?, request.question.kind == ASK_LIST);
        let may_be_pending = self.is_wide()
            && (is_listed
                || place.path.ancestors().any(|it| self.header.settings.patterns.covers(it)));
        let dir = if is_listed { &place.real } else { &place.real_parent }.clone();
        if may_be_pending
            && let Some(board) = self.board_for(now, request.asked_at.unwrap_or(now), &dir)?
        {
            let marker = [&place.path, &place.real]
                .into_iter()
                .find_map(|it| self.boards[board].concerning(it, is_listed));
            if let Some(node) = marker.map(|marker| marker.node.clone()) {
                return Err(self.await_node(now, board, &node));
            }
            // Opening a directory makes an NFS client forget the names that it has found missing there.
            let _ = File::open(&dir);
            place = self.resolve(request, which, path, follows)?;
        }
        place.error.map_or(Ok(()), |error| Err(place.refusal(error))).map(|()| place)
    }

    /// The entry of a file that is still local. While one is being demoted, its calls wait.
    pub(super) fn local_file(&self, place: &Place) -> Result<Option<u64>, Answer> {
        match place.file.and_then(|id| Some((id, &self.files.get(&id)?.demotion))) {
            Some((_, Demotion::Begun(_) | Demotion::Copying)) => Err(Answer::Wait),
            Some((id, Demotion::None | Demotion::Refused(_))) => Ok(Some(id)),
            _ => Ok(None),
        }
    }

    /// For a call that changes no name.
    pub(super) fn look(&self, place: &Place) -> Outcome {
        Ok(match self.local_file(place)? {
            Some(id) => Answer::Elsewhere(reopen(&self.files[&id].local, OFlags::PATH)?),
            None if place.facts.is_none() || !place.is_diverted => place.refusal(Errno::NOENT),
            None => Answer::Elsewhere(rustix::fs::open(
                &place.real,
                OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            )?),
        })
    }

    fn wait_for_all(&mut self, now: Seconds, request: &mut Request) -> Outcome {
        if let Some(here) = &request.paths[0].1 {
            self.board_for(now, request.asked_at.unwrap_or(now), &fs::read_link(path_of(here))?)?;
        }
        let answer = self.fence(now, request, &[], true)?;
        if matches!(answer, Answer::Direct) && request.question.kind == ASK_WIDEN {
            self.memory.is_wide.store(1, SeqCst);
        }
        Ok(answer)
    }

    /// Has a call wait until what came before it has landed: on the file systems of these places, or on all.
    pub(super) fn fence(
        &mut self,
        now: Seconds,
        request: &mut Request,
        places: &[&Place],
        is_for_all: bool,
    ) -> Outcome {
        let (asked_at, is_diverted) =
            (request.asked_at.unwrap_or(now), places.iter().any(|it| it.is_diverted));
        if request.barrier.is_none() {
            request.barrier =
                Some(self.barrier(now, asked_at, places, is_for_all || is_diverted)?);
        }
        let (last, highest) = request.barrier.as_ref().expect("it has been set");
        if *last > 0 && self.loss.is_some() {
            return Err(Errno::IO.into());
        } else if self.backlog.entries.front().is_some_and(|it| it.place <= *last)
            || self.landing.is_unsynced(*last)
        {
            self.press(now, *last);
            return Ok(self
                .error()
                .filter(|_| self.has_failed_since(asked_at))
                .map_or_else(|| self.hurry(now), Answer::Failed));
        }
        for (index, highest) in highest.iter().enumerate().filter(|it| *it.1 > 0) {
            self.boards[index].look(now, asked_at)?;
            let earlier = self.boards[index].others.iter().filter(|it| it.number <= *highest);
            let node = earlier
                .max_by_key(|it| self.despair(now, index, &it.node).is_some())
                .map(|it| it.node.clone());
            if let Some(node) = node {
                return Ok(self.await_node(now, index, &node));
            }
        }
        (request.barrier, request.fences) = (None, request.fences + 1);
        Ok(if !is_diverted {
            Answer::Direct
        } else if request.fences < MOST_FENCES {
            Answer::Wait
        } else {
            Errno::BUSY.into()
        })
    }

    fn barrier(
        &mut self,
        now: Seconds,
        asked_at: Seconds,
        places: &[&Place],
        is_for_all: bool,
    ) -> io::Result<(u64, Vec<u64>)> {
        let is_pending = |place: &&Place| {
            self.pending() > 0
                && place
                    .device()
                    .is_some_and(|device| self.backlog.entries.iter().any(|it| it.device == device))
        };
        let is_ordered = is_for_all || places.iter().any(is_pending);
        if is_ordered {
            self.sweep(now, true)?;
            self.release_demoted()?;
            places.iter().try_for_each(|place| self.pin_under(now, &place.path))?;
            self.trouble.iter_mut().for_each(|trouble| trouble.retry_at = now);
        }
        let own = places
            .iter()
            .map(|place| self.board_for(now, asked_at, &place.real_parent))
            .collect::<io::Result<Vec<_>>>()?;
        let highest = self.boards.iter_mut().enumerate().map(|(index, board)| {
            match is_for_all || own.contains(&Some(index)) {
                true => board.look(now, asked_at).map(|()| board.highest()),
                false => Ok(0),
            }
        });
        Ok((
            if is_ordered { self.backlog.last_place } else { 0 },
            highest.collect::<io::Result<_>>()?,
        ))
    }

    /// The entries of a directory as the job has them, each with its inode and its mode's type.
    pub(super) fn entries_of(&self, dir: &Place) -> io::Result<BTreeMap<OsString, (u64, u32)>> {
        let (mut entries, prefix) = (BTreeMap::new(), self.header.settings.prefix());
        let fd = rustix::fs::open(
            &dir.real,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        for entry in Dir::new(fd)? {
            let entry = entry?;
            let name =
                std::os::unix::ffi::OsStringExt::from_vec(entry.file_name().to_bytes().into());
            entries.insert(name, (entry.ino(), entry.file_type().as_raw_mode()));
        }
        for (name, real) in self.diverted_in(dir) {
            match real.and_then(|real| real.symlink_metadata().ok()) {
                Some(facts) => entries.insert(name, (facts.ino(), facts.mode())),
                None => entries.remove(&name),
            };
        }
        entries
            .retain(|name: &OsString, _| !name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        Ok(entries)
    }

    /// The names in a directory that pending changes concern, each with where its file is, if it has one.
    fn diverted_in(&self, dir: &Place) -> BTreeMap<OsString, Option<PathBuf>> {
        let located = self.backlog.names().map(|name| {
            (name.to_owned(), self.backlog.locate(&dir.path.join(name)).map(|it| it.real))
        });
        located.filter(|(name, real)| real.as_ref() != Some(&dir.real.join(name))).collect()
    }

    /// In the form of `getdents64`, with room for one more entry after the last.
    fn list(&mut self, now: Seconds, request: &Request) -> Outcome {
        let dir = self.find(now, request, 0, true)?;
        if self.diverted_in(&dir).is_empty() {
            return Ok(Answer::Direct);
        }
        let mut bytes = Vec::new();
        for (name, (inode, mode)) in self.entries_of(&dir)? {
            let length =
                (std::mem::offset_of!(libc::dirent64, d_name) + name.len() + 1).next_multiple_of(8);
            let kind = if mode & libc::S_IFMT == libc::S_IFMT {
                libc::DT_UNKNOWN
            } else {
                (mode >> 12) as u8
            };
            let end = bytes.len() + length;
            bytes.extend(
                [
                    &inode.to_ne_bytes()[..],
                    &end.to_ne_bytes(),
                    &(length as u16).to_ne_bytes(),
                    &[kind],
                    name.as_encoded_bytes(),
                ]
                .concat(),
            );
            bytes.resize(end, 0);
        }
        bytes.resize(bytes.len() + size_of::<libc::dirent64>(), 0);
        let mut listing = File::from(memfd_create("listing", MemfdFlags::CLOEXEC)?);
        listing.write_all(&bytes)?;
        Ok(Answer::Opened(OwnedFd::from(listing)))
    }
}
