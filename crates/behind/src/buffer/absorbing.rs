//! Opens: which files are absorbed, and what opening a pending one again does.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::Seconds;
use ebbtide_core::buffering::{Admission, GENERATIONS};
use rustix::fs::{Access, OFlags, access, fstat};
use rustix::io::Errno;

use super::Buffer;
use super::demotion::MOST_OPENS;
use super::requests::Outcome;
use crate::backlog::{Content, Entry, Record, Stage};
use crate::holders::writers;
use crate::local::{copy_xattrs, path_of, reopen, stamp_of};
use crate::messages::{Answer, Request};
use crate::paths::Place;
use crate::{chore, local};

/// With these the program asks for each write to be on storage as it returns, or for a layout of Lustre's.
const NEVER_ABSORBED: OFlags = OFlags::SYNC.union(OFlags::ASYNC);
const MOST_DIRECT: usize = 100_000;

impl Buffer {
    pub(super) fn open(&mut self, now: Seconds, request: &mut Request) -> Outcome {
        let flags = OFlags::from_bits_retain(request.question.flags);
        let flags = if flags.contains(OFlags::PATH) {
            flags & (OFlags::PATH | OFlags::NOFOLLOW)
        } else {
            flags
        };
        let is_own = |entry: &&Entry| {
            self.is_resumed
                && entry.question == request.question.id
                && self.files.contains_key(&entry.id)
        };
        if let Some(entry) = self.backlog.entries.iter().find(is_own) {
            return Ok(Answer::Opened(reopen(
                &self.files[&entry.id].local,
                flags - OFlags::TRUNC,
            )?));
        }
        let (is_exclusive, truncates) =
            (flags.contains(OFlags::CREATE | OFlags::EXCL), flags.contains(OFlags::TRUNC));
        let writes = flags
            .intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC)
            && !flags.contains(OFlags::DIRECTORY);
        let follows = !is_exclusive && !flags.contains(OFlags::NOFOLLOW);
        if writes {
            self.claim(now, request, follows)?;
        }
        let place = self.find(now, request, 0, follows)?;
        match &place.facts {
            Some(_) if is_exclusive => return Ok(place.refusal(Errno::EXIST)),
            Some(_) if !writes || !place.is_regular() => return self.look(&place),
            None if !writes || !flags.contains(OFlags::CREATE) => {
                return Ok(place.refusal(Errno::NOENT));
            }
            _ => {}
        }
        let is_plain = !flags.intersects(NEVER_ABSORBED)
            && request.question.is_shared == 0
            && !self.is_shared(&place.path)
            && !request.paths[0].0.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (local, is_new, matches) =
            (self.local_file(&place)?, place.facts.is_none() || truncates, self.matches(&place));
        if let Some(id) = local.filter(|_| is_plain)
            && let Some(answer) = self.open_again(now, id, flags)?
        {
            return Ok(answer);
        } else if place.file.is_some() && local.is_none() {
            // It has been demoted, and keeps an early place that is not for what is written now.
            return self.fence(now, request, &[&place], true);
        }
        if is_plain && request.barrier.is_none() && (local.is_some() || (matches && is_new)) {
            let is_same = |entry: &&Entry| entry.content.is_some() && entry.name() == place.path;
            match self.admit(now) {
                Admission::Direct => {}
                Admission::Absorb
                    if self.backlog.entries.iter().filter(is_same).count() < GENERATIONS =>
                {
                    // Whatever goes wrong, the program can still write directly.
                    if let Ok(answer) = self.absorb(now, request, &place, local, flags) {
                        return Ok(answer);
                    }
                }
                _ => return Ok(self.hurry(now)),
            }
        }
        let answer = if is_new || matches || local.is_some() {
            self.fence(now, request, &[&place], matches)
        } else {
            self.look(&place)
        };
        if matches && matches!(answer, Ok(Answer::Direct)) && self.direct.len() < MOST_DIRECT {
            self.direct.insert(place.path);
        }
        answer
    }

    /// Files in memory are shared between processes, and gain nothing.
    fn matches(&mut self, place: &Place) -> bool {
        let is_wanted = self.header.settings.patterns.matches(&place.path)
            && !place.real.starts_with(&self.dir);
        is_wanted
            && place.device().is_some_and(|device| self.is_on_storage(&place.real_parent, device))
    }

    /// It comes before the board is listed, so that of two nodes at least one sees the other.
    fn claim(&mut self, now: Seconds, request: &Request, follows: bool) -> Result<(), Answer> {
        if self.is_wide() {
            let place = self.resolve(request, 0, &request.paths[0].0, follows)?;
            if self.matches(&place)
                && let Some(board) = self.board_for(now, Seconds(-1.0), &place.real_parent)?
            {
                self.boards[board].claim(&place.path)?;
            }
        }
        Ok(())
    }

    /// For writing. None if the file as it stands has to land, so that this is to be another.
    fn open_again(
        &mut self,
        now: Seconds,
        id: u64,
        flags: OFlags,
    ) -> Result<Option<Answer>, Answer> {
        access(path_of(&self.files[&id].local), Access::WRITE_OK)?;
        self.sweep(now, false)?;
        let (stage, file) = (self.stage(id), &self.files[&id]);
        let is_open = stage == Some(Stage::Open) && file.has_writers;
        let is_last = self.backlog.behind(id).next().is_none()
            && !self.is_wide()
            && now >= self.hurried_until;
        if is_open && file.opens >= MOST_OPENS && self.demote(now, id) {
            return Err(Answer::Wait);
        } else if !is_open && stage == Some(Stage::Open) && !is_last {
            self.close_file(now, id)?;
        }
        if !is_open && (!is_last || flags.contains(OFlags::TRUNC)) {
            return Ok(None);
        } else if !is_open {
            self.landing.cancel(id);
            let stamp = self.files[&id].stamp;
            self.record(Record::Staged { id, stage: Stage::Open, stamp })?;
            self.pace.size = (self.pace.size - stamp.size.into()).max(ebbtide_core::Bytes::ZERO);
        }
        let file = self.files.get_mut(&id).expect("it is watched");
        (file.opens, file.opened_at) =
            if is_open { (file.opens + 1, file.opened_at) } else { (1, now) };
        (file.has_writers, file.changed_at) = (true, now);
        Ok(Some(Answer::Opened(reopen(&file.local, flags)?)))
    }

    /// Whether the file that is there can be replaced by another without anybody's noticing.
    fn is_replaceable(&self, place: &Place, old: &Metadata, hidden: &Metadata) -> bool {
        let may_be_open = self.is_resumed
            || self.direct.len() == MOST_DIRECT
            || self.direct.contains(&place.path);
        old.nlink() == 1
            && (old.uid(), old.dev()) == (hidden.uid(), hidden.dev())
            && access(&place.real, Access::WRITE_OK).is_ok()
            && !(may_be_open && writers(&place.real).next().is_some())
    }

    /// `earlier` is the pending file that has this name.
    fn absorb(
        &mut self,
        now: Seconds,
        request: &Request,
        place: &Place,
        earlier: Option<u64>,
        flags: OFlags,
    ) -> io::Result<Answer> {
        let create = |path: &Path| {
            File::options()
                .write(true)
                .create_new(true)
                .mode(request.question.mode & 0o7777)
                .open(path)
                .map(drop)
        };
        let (entry, hidden) = self.make_hidden(
            request.question.id,
            &place.path,
            &place.real_parent,
            request.umask,
            create,
        )?;
        let (id, mut entry) = (entry.id, Entry { destroys: self.seen(place), ..entry });
        let mut prepare = || {
            let (local, made) =
                (File::create_new(self.local_path(id))?, hidden.symlink_metadata()?);
            let model = earlier.map_or(place.real.clone(), |id| path_of(&self.files[&id].local));
            let old = place.facts.as_ref().map(|_| model.metadata()).transpose()?;
            if let Some(old) = &old {
                if earlier.is_none() && !self.is_replaceable(place, old, &made) {
                    return Err(Errno::BUSY.into());
                } else if let Some(shown) = place.facts.as_ref().filter(|it| it.gid() != made.gid())
                {
                    std::os::unix::fs::chown(&hidden, None, Some(shown.gid()))?;
                }
                copy_xattrs(&model, &hidden)?;
                copy_xattrs(&model, &path_of(&local))?;
                if let Some(earlier) = earlier.filter(|_| !flags.contains(OFlags::TRUNC)) {
                    chore::copy(&self.files[&earlier].local, &local, &AtomicBool::new(false))?;
                }
            }
            let (opened, model) =
                (local::reopen(&local, flags - OFlags::TRUNC)?, old.unwrap_or(made));
            let _ = std::os::unix::fs::fchown(&local, None, Some(model.gid()));
            local.set_permissions(Permissions::from_mode(model.mode()))?;
            let facts = fstat(&local)?;
            entry.content = Some(Content {
                stage: Stage::Open,
                stamp: stamp_of(&facts),
                is_pinned: false,
                durable: None,
                owner: [facts.st_uid, facts.st_gid],
            });
            self.pace.opened(now);
            self.watch(now, &entry)?;
            self.queue(now, entry.clone(), &place.real_parent).map(|()| opened)
        };
        let opened = prepare().inspect_err(|_| {
            self.forget(id);
            let _ = fs::remove_file(&hidden);
        })?;
        // Another node may have opened the same name just before this one's ticket could be seen.
        if self.board_for(now, now, &place.real_parent).is_err() || self.is_shared(&place.path) {
            self.discard(id)?;
            return Err(Errno::BUSY.into());
        }
        self.memory.room.store(0, SeqCst);
        Ok(Answer::Opened(opened))
    }
}
