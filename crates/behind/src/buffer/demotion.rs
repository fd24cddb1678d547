//! The one way out for a file that is still open and must not stay local: it is copied to shared storage, and each
//! descriptor follows it there before its next call. A file whose writers cannot follow is landed as it stands.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use rustix::fs::{
    FallocateFlags, OFlags, SeekFrom, Timespec, Timestamps, UTIME_OMIT, fcntl_getfl, fstat, seek,
};
use rustix::io::Errno;

use super::Buffer;
use super::files::Demotion;
use super::landing::RETRY_AFTER;
use crate::backlog::{Content, Entry, Record, Seen, Stage, Stamp};
use crate::chore::{self, Chore, Copy, Work};
use crate::holders::{has_the_shim, writers};
use crate::local::{self, carry_attributes, is_in_use, open_own, reopen, stamp_of};
use crate::messages::Answer;

/// A file may stay open for the first time, and longer by its size at this rate, up to the last. One that grows
/// more slowly is a log or a trajectory, which people follow and which should not all be at risk.
pub const LONGEST_OPEN: (Seconds, Rate, Seconds) =
    (Seconds(10.0), Rate(20.0 * MIB), Seconds(600.0));
/// A file that holds the program up is given this long to be written again.
const IDLE_AFTER: Seconds = Seconds(0.2);
/// A call that is still counted after so long with no change was cut short by a kill.
const LONGEST_CALL: Seconds = Seconds(2.0);
/// There are 64 tags. A drainer that has been restarted uses the second half.
pub const MOST_OPENS: usize = 32;

impl Buffer {
    pub(super) fn is_aged(&self, now: Seconds, id: u64) -> bool {
        let file = &self.files[&id];
        now - file.opened_at
            > (LONGEST_OPEN.0 + Bytes::from(file.stamp.size) / LONGEST_OPEN.1).min(LONGEST_OPEN.2)
    }

    fn can_follow(&self, id: u64) -> bool {
        let slot = self.slot(id);
        if slot.is_fixed.load(SeqCst) == 0
            && !writers(&self.local_path(id)).all(|it| has_the_shim(&it))
        {
            slot.is_fixed.store(1, SeqCst);
        }
        slot.is_fixed.load(SeqCst) == 0
    }

    /// Returns whether it is being demoted, or has been.
    pub(super) fn demote(&mut self, now: Seconds, id: u64) -> bool {
        match self.files[&id].demotion {
            Demotion::Refused(until) if now < until => false,
            Demotion::None | Demotion::Refused(_)
                if self.stage(id) != Some(Stage::Open) || !self.can_follow(id) =>
            {
                false
            }
            Demotion::None | Demotion::Refused(_) => {
                self.slot(id).is_demoted.store(1, SeqCst);
                self.set_demotion(id, Demotion::Begun(now));
                true
            }
            _ => true,
        }
    }

    fn set_demotion(&mut self, id: u64, demotion: Demotion) {
        if matches!(demotion, Demotion::Refused(_)) {
            self.slot(id).is_demoted.store(0, SeqCst);
        }
        self.files.get_mut(&id).expect("it is watched").demotion = demotion;
    }

    /// Deals with the open files that have to leave local storage.
    pub(super) fn evict(&mut self, now: Seconds, chores: &mut Vec<Chore>) -> io::Result<()> {
        let (is_slower, is_pressed_by_others) =
            (self.is_local_slower(now), self.is_pressed_by_others(now));
        for id in self.ids_at(Stage::Open) {
            let (file, entry) = (&self.files[&id], self.backlog.get(id).expect("it is pending"));
            if let Demotion::Begun(since) = file.demotion {
                let is_quiet = self.slot(id).calls.load(SeqCst) == 0
                    || now - since.max(file.changed_at) > LONGEST_CALL;
                if is_quiet {
                    self.begin_demotion(now, id, chores)?;
                }
                continue;
            }
            let is_awaited =
                is_pressed_by_others || (now < self.pressed.0 && entry.place <= self.pressed.1);
            let is_in_the_way =
                self.is_aged(now, id) || (is_awaited && now - file.changed_at > IDLE_AFTER);
            let (is_shared, name) = (self.is_shared(entry.name()), entry.name().to_owned());
            if !file.has_writers
                || !(is_in_the_way || is_shared || is_slower)
                || self.demote(now, id)
                || self.slot(id).is_fixed.load(SeqCst) == 0
            {
                continue;
            } else if is_shared {
                self.loss = Some(format!(
                    "several nodes write {}, and this one does so in a way that cannot be moved to shared storage",
                    name.display()
                ));
            } else if is_in_the_way && self.error().is_none() {
                self.take_snapshot(now, id)?;
            }
        }
        Ok(())
    }

    fn begin_demotion(&mut self, now: Seconds, id: u64, chores: &mut Vec<Chore>) -> io::Result<()> {
        self.set_demotion(id, Demotion::Copying);
        let copy = match self.slot(id).is_fixed.load(SeqCst) {
            0 => self.copy_of(id).map(Some),
            _ => Ok(None),
        };
        match copy {
            Ok(Some(copy)) => chores.push(Chore::new(Work::Demote(copy))),
            _ => self.set_demotion(id, Demotion::Refused(now + RETRY_AFTER)),
        }
        Ok(())
    }

    pub(super) fn finish_demotion(
        &mut self,
        now: Seconds,
        copy: Copy,
        copied: io::Result<Stamp>,
    ) -> io::Result<()> {
        let Copy { id, local, hidden, .. } = copy;
        let settle = |stamp: Stamp| {
            let facts = fstat(&local)?;
            if stamp_of(&facts) != stamp {
                // Something has written it unseen.
                self.slot(id).is_fixed.store(1, SeqCst);
                return Ok(None);
            }
            self.sweep(now, true)?;
            self.pin(now, id, false)?;
            carry_attributes(
                &local,
                self.content(id).expect("it is pending").owner,
                &local::path_of(&hidden),
            )?;
            self.record(Record::Staged { id, stage: Stage::Demoted, stamp }).map(|()| Some(facts))
        };
        let facts = match copied.and_then(settle) {
            Ok(Some(facts)) => facts,
            other => {
                self.set_demotion(id, Demotion::Refused(now + RETRY_AFTER));
                return other.map(drop);
            }
        };
        self.set_demotion(id, Demotion::Done(Some(hidden), Vec::new()));
        self.memory.retired_bytes.fetch_add(facts.st_size as u64, SeqCst);
        self.pace.size += Bytes::from(facts.st_size as u64);
        self.direct.extend(self.backlog.hidden(id).and_then(|real| self.backlog.name_of(&real)));
        // Its room is given back, and its stamp is kept, by which a write that has not followed would show.
        let emptied = open_own(&self.local_path(id), OFlags::WRONLY)?;
        let _ = rustix::fs::fallocate(
            &emptied,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            0,
            facts.st_size.max(1) as u64,
        );
        let last_modification =
            Timespec { tv_sec: facts.st_mtime, tv_nsec: facts.st_mtime_nsec as i64 };
        Ok(rustix::fs::futimens(
            &emptied,
            &Timestamps {
                last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
                last_modification,
            },
        )?)
    }

    /// Gives a copy its attributes as it is about to land. Descriptors that are still open on the local file, which
    /// only read it, are to follow it.
    pub(super) fn hand_over(&mut self, entry: &Entry) -> io::Result<()> {
        let (id, local) = (entry.id, self.files[&entry.id].local.clone());
        let carry =
            || carry_attributes(&local, entry.content.expect("it is a file").owner, &entry.from);
        if self.circumstances.is_recovery || !is_in_use(&local, false)? {
            return carry();
        }
        let shared = open_own(&entry.from, OFlags::RDONLY)?;
        self.slot(id).is_demoted.store(1, SeqCst);
        let began = std::time::Instant::now();
        while self.slot(id).calls.load(SeqCst) > 0 && began.elapsed() < IDLE_AFTER.duration() {
            std::thread::yield_now();
        }
        let stamp = stamp_of(&fstat(&local)?);
        let handed =
            carry().and_then(|()| self.record(Record::Staged { id, stage: Stage::Demoted, stamp }));
        handed.inspect_err(|_| self.slot(id).is_demoted.store(0, SeqCst))?;
        self.set_demotion(id, Demotion::Done(Some(shared.into()), Vec::new()));
        self.memory.retired_bytes.fetch_add(stamp.size, SeqCst);
        Ok(())
    }

    /// Descriptors that shared an offset on local storage share one afterwards, in whatever process they are.
    pub(super) fn follow(&mut self, id: u64, old: &OwnedFd) -> Result<Answer, Answer> {
        let entry = self.backlog.get(id).or(self.backlog.demoted.get(&id)).ok_or(Errno::IO)?;
        let (path, inode) = (self.backlog.hidden(id).unwrap_or(entry.name().into()), entry.inode);
        let (first_tag, file) = (
            1 + MOST_OPENS * usize::from(self.is_resumed),
            self.files.get_mut(&id).expect("it is watched"),
        );
        let (shared, known) = match &mut file.demotion {
            _ if fstat(old)?.st_ino != file.inode => return Ok(Answer::Done),
            Demotion::Done(shared, known) => (shared, known),
            Demotion::Begun(_) | Demotion::Copying => return Ok(Answer::Wait),
            Demotion::None | Demotion::Refused(_) => return Ok(Answer::Direct),
        };
        if shared.is_none() {
            let found = open_own(&path, OFlags::RDWR)
                .ok()
                .filter(|it| fstat(it).is_ok_and(|it| it.st_ino == inode));
            *shared = found.map(File::from);
        }
        let shared = shared.as_ref().ok_or(Errno::IO)?;
        if local::tag(old)? == 0 {
            let flags = fcntl_getfl(old)?;
            // A program may be writing a file whose mode would not let it be opened again.
            let new = reopen(shared, flags).or_else(|_| shared.try_clone().map(OwnedFd::from))?;
            rustix::fs::fcntl_setfl(&new, flags & OFlags::APPEND)?;
            if known.len() >= MOST_OPENS {
                // Only readers can be so many.
                seek(&new, SeekFrom::Start(seek(old, SeekFrom::Current(0))?))?;
                return Ok(Answer::Opened(new));
            }
            local::set_tag(old, first_tag + known.len())?;
            known.push((first_tag + known.len(), new, u64::MAX));
        }
        let (tag, at) = (local::tag(old)?, seek(old, SeekFrom::Current(0))?);
        let (_, new, before) = known.iter_mut().find(|it| it.0 == tag).ok_or(Errno::IO)?;
        if std::mem::replace(before, at) != at {
            seek(&*new, SeekFrom::Start(at))?;
        }
        Ok(Answer::Opened(new.try_clone()?))
    }

    /// Lets go of the local copies that nothing has open any more, and finds any that was written after all.
    pub(super) fn release_demoted(&mut self) -> io::Result<()> {
        let entries = self.backlog.entries.iter().chain(self.backlog.demoted.values());
        let demoted =
            Vec::from_iter(entries.filter(|it| it.stage() == Some(Stage::Demoted)).cloned());
        for Entry { id, content, to, .. } in demoted {
            let Some(file) = self.files.get(&id) else { continue };
            let is_free = !is_in_use(&file.local, false)?;
            let is_changed = Some(stamp_of(&fstat(&file.local)?)) != content.map(|it| it.stamp);
            if is_changed && !self.was_rebooted() && !self.circumstances.forces {
                let name = to.unwrap_or_default();
                self.loss = Some(format!(
                    "something wrote to the local copy of {} after that had been moved to shared storage",
                    name.display()
                ));
            } else if is_free && self.backlog.demoted.contains_key(&id) {
                self.record(Record::Released { id })?;
                self.forget(id);
            }
        }
        Ok(())
    }

    /// A copy takes the file's place in the backlog, and the file itself goes to the back.
    fn take_snapshot(&mut self, now: Seconds, id: u64) -> io::Result<()> {
        self.pin(now, id, false)?;
        let (entry, local) =
            (self.backlog.get(id).expect("it is pending").clone(), self.files[&id].local.clone());
        let (content, copy, own) =
            (entry.content.expect("it is a file"), self.dir.join("0"), self.local_path(id));
        let snapshot = File::create(&copy)?;
        chore::copy(&local, &snapshot, &AtomicBool::new(false))?;
        carry_attributes(&local, content.owner, &copy)?;
        let real = self.backlog.hidden(id).ok_or(Errno::NOENT)?;
        if let Some(name) = self.backlog.name_of(&real) {
            let parent = real.parent().unwrap_or(&real);
            let (new, _) =
                self.make_hidden(0, &name, parent, 0o077, |path| File::create_new(path).map(drop))?;
            fs::hard_link(&own, self.local_path(new.id))?;
            let destroys = Some(Seen { inode: entry.inode, stamp: None });
            let new =
                Entry { destroys, content: Some(Content { is_pinned: false, ..content }), ..new };
            self.queue(now, new.clone(), parent)?;
            self.watch(now, &new)?;
        }
        drop(snapshot);
        fs::rename(&copy, &own)?;
        self.watch(now, &entry)?;
        self.close_file(now, id)
    }
}
