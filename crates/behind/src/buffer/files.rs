//! The files that are on local storage: whether each is still being written, and its place in the backlog.
//!
//! A file has a place from the moment that it is opened. If it is written after a later change has been queued,
//! it was not whole at that change, and goes behind it.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::{Bytes, Seconds};
use ebbtide_native::behind::Slot;
use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;

use super::Buffer;
use crate::backlog::{Content, Entry, Record, Stage, Stamp};
use crate::local::{is_in_use, open_own, stamp_of};

pub struct Absorbed {
    /// Read-only, so that the kernel can be asked whether anything writes it.
    pub local: Arc<OwnedFd>,
    pub inode: u64,
    pub slot: usize,
    pub generation: u64,
    pub opened_at: Seconds,
    /// As of the last sweep, with when it was last seen to change.
    pub stamp: Stamp,
    pub changed_at: Seconds,
    pub has_writers: bool,
    /// As the program last closed or synced it.
    pub whole: Option<Stamp>,
    /// How often it has been opened since it last had no writer.
    pub opens: usize,
    pub wants_sync: bool,
    pub is_announced: bool,
    pub demotion: Demotion,
}

#[derive(Default)]
pub enum Demotion {
    #[default]
    None,
    /// The last try has failed, and the next is not before this.
    Refused(Seconds),
    /// Since then, the calls that were under way have been ending.
    Begun(Seconds),
    Copying,
    /// The file on shared storage, and for each tag of a local description its own, with the local offset as that
    /// last followed.
    Done(Option<File>, Vec<(usize, OwnedFd, u64)>),
}

impl Buffer {
    pub(super) fn local_path(&self, id: u64) -> PathBuf {
        self.dir.join(id.to_string())
    }

    pub(super) fn slot(&self, id: u64) -> &Slot {
        &self.memory.slots[self.files[&id].slot]
    }

    pub(super) fn content(&self, id: u64) -> Option<Content> {
        self.backlog.get(id).or(self.backlog.demoted.get(&id))?.content
    }

    pub(super) fn stage(&self, id: u64) -> Option<Stage> {
        self.content(id).map(|content| content.stage)
    }

    pub(super) fn ids_at(&self, stage: Stage) -> Vec<u64> {
        let entries = self.backlog.entries.iter().filter(|entry| entry.stage() == Some(stage));
        entries.map(|entry| entry.id).filter(|id| self.files.contains_key(id)).collect()
    }

    /// Begins to watch the local file of an entry, and shows it to the shim.
    pub(super) fn watch(&mut self, now: Seconds, entry: &Entry) -> io::Result<()> {
        let local = open_own(&self.local_path(entry.id), OFlags::RDONLY)?;
        let (facts, slots) = (fstat(&local)?, &self.memory.slots);
        let with = |inode: u64| slots.iter().position(|slot| slot.inode.load(SeqCst) == inode);
        let known = with(facts.st_ino);
        let index = known.or_else(|| with(0)).ok_or(Errno::NFILE)?;
        let slot = &slots[index];
        if known.is_none() {
            [&slot.calls, &slot.is_demoted, &slot.is_fixed, &slot.is_left]
                .iter()
                .for_each(|it| it.store(0, SeqCst));
        }
        slot.shown_device.store(entry.device, SeqCst);
        slot.shown_inode.store(entry.inode, SeqCst);
        slot.inode.store(facts.st_ino, SeqCst);
        self.memory.slots_used.fetch_max(index as u32 + 1, SeqCst);
        let whole = entry.content.filter(|it| it.is_pinned).map(|it| it.stamp);
        let demotion = match entry.stage() {
            Some(Stage::Demoted) => Demotion::Done(None, Vec::new()),
            _ if slot.is_demoted.load(SeqCst) != 0 => Demotion::Begun(now),
            _ => Demotion::None,
        };
        let file = Absorbed {
            local: local.into(),
            inode: facts.st_ino,
            slot: index,
            generation: self.pace.generation,
            opened_at: now,
            stamp: stamp_of(&facts),
            changed_at: now,
            has_writers: true,
            whole,
            opens: 1,
            wants_sync: false,
            is_announced: false,
            demotion,
        };
        self.files.insert(entry.id, file);
        Ok(())
    }

    /// After a restart. What the journal does not know of is litter.
    pub(super) fn take_up_files(&mut self, now: Seconds) -> io::Result<()> {
        let entries = Vec::from_iter(
            self.backlog.entries.iter().chain(self.backlog.demoted.values()).cloned(),
        );
        for entry in entries.iter().filter(|entry| entry.content.is_some()) {
            match self.watch(now, entry) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        for name in fs::read_dir(&self.dir)?.flatten().map(|it| it.file_name()) {
            let id = name.to_str().and_then(|name| name.parse().ok());
            id.filter(|id| !self.files.contains_key(id)).into_iter().for_each(|id| self.forget(id));
        }
        self.free_slots();
        Ok(())
    }

    fn free_slots(&self) {
        let used = Vec::from_iter(self.files.values().map(|file| file.slot));
        let before = self
            .memory
            .slots_used
            .swap(used.iter().max().map_or(0, |most| *most as u32 + 1), SeqCst);
        let slots = self.memory.slots.iter().take(before as usize).enumerate();
        slots
            .filter(|(index, slot)| slot.inode.load(SeqCst) != 0 && !used.contains(index))
            .for_each(|(_, slot)| slot.inode.store(0, SeqCst));
    }

    /// Removes a local file.
    pub(super) fn forget(&mut self, id: u64) {
        let file = self.files.remove(&id);
        self.free_slots();
        let _ = fs::remove_file(self.local_path(id));
        // Freeing a large file takes a while, and is done as its last descriptor goes.
        self.landing.garbage.extend(file.map(|file| file.local));
    }

    /// Looks at the files that may be being written. With `is_before_change`, something is about to be queued.
    pub(super) fn sweep(&mut self, now: Seconds, is_before_change: bool) -> io::Result<()> {
        let open = self.ids_at(Stage::Open);
        for id in &open {
            let file = self.files.get_mut(id).expect("it is watched");
            file.has_writers = is_in_use(&file.local, true)?;
            let stamp = stamp_of(&fstat(&file.local)?);
            if std::mem::replace(&mut file.stamp, stamp) != stamp {
                file.changed_at = now;
            }
            self.pace.open_at = if file.has_writers { now } else { self.pace.open_at };
        }
        let (whole, others): (Vec<_>, Vec<_>) = open.into_iter().partition(|id| self.is_whole(*id));
        let is_due = is_before_change || !whole.is_empty() || now < self.pressed.0;
        for id in others {
            if is_due || self.is_relied_on(id) {
                self.move_if_changed(id)?;
            }
        }
        whole.into_iter().try_for_each(|id| self.close_file(now, id))
    }

    /// Whether the program has finished with it, and not been killed in the middle.
    fn is_whole(&self, id: u64) -> bool {
        let file = &self.files[&id];
        let is_done = file.whole == Some(file.stamp) || self.slot(id).is_left.load(SeqCst) != 0;
        is_done
            && !file.has_writers
            && matches!(file.demotion, Demotion::None | Demotion::Refused(_))
    }

    /// Whether the job has gone on to something that may count on this file.
    pub(super) fn is_relied_on(&self, id: u64) -> bool {
        self.backlog
            .behind(id)
            .any(|entry| entry.content.is_none_or(|it| it.stage != Stage::Open || it.is_pinned))
    }

    pub(super) fn move_if_changed(&mut self, id: u64) -> io::Result<()> {
        let stamp = self.files[&id].stamp;
        let has_changed = self.content(id).is_some_and(|it| !it.is_pinned && it.stamp != stamp);
        if has_changed { self.record(Record::Moved { id, stamp }) } else { Ok(()) }
    }

    pub(super) fn close_file(&mut self, now: Seconds, id: u64) -> io::Result<()> {
        let (stamp, is_announced) =
            (self.files[&id].stamp, self.files[&id].whole == Some(self.files[&id].stamp));
        self.move_if_changed(id)?;
        if self.content(id).is_some_and(|it| !it.is_pinned) {
            self.renew_ticket(now, id, is_announced)?;
        }
        self.pace.size += Bytes::from(stamp.size);
        self.record(Record::Staged { id, stage: Stage::Closed, stamp })
    }

    /// Keeps an open file where it is in the backlog. Comes after a sweep.
    pub(super) fn pin(&mut self, now: Seconds, id: u64, is_announced: bool) -> io::Result<()> {
        if self.content(id).is_some_and(|it| it.is_pinned || it.stage != Stage::Open) {
            return Ok(());
        }
        self.move_if_changed(id)?;
        self.renew_ticket(now, id, is_announced)?;
        self.record(Record::Pinned { id })
    }

    /// Those that the job has at this name, or under it.
    pub(super) fn pin_under(&mut self, now: Seconds, path: &Path) -> io::Result<()> {
        let is_under =
            |id: &u64| self.backlog.get(*id).is_some_and(|entry| entry.name().starts_with(path));
        let ids = Vec::from_iter(self.ids_at(Stage::Open).into_iter().filter(is_under));
        ids.into_iter().try_for_each(|id| self.pin(now, id, false))
    }

    /// The program has synced a file, or closed one of its descriptors.
    pub(super) fn vouch(&mut self, now: Seconds, id: u64, is_sync: bool) -> io::Result<()> {
        let is_open = self.stage(id) == Some(Stage::Open);
        let file = self.files.get_mut(&id).expect("it is watched");
        // A shell closes a duplicate before anything has been written.
        if is_sync || !is_in_use(&file.local, true)? {
            file.whole = Some(stamp_of(&fstat(&file.local)?));
        }
        file.wants_sync |= is_sync;
        if is_sync && is_open {
            // If it has changed, it goes behind the others that the sweep moves.
            let own = self.content(id).map(|it| it.stamp);
            self.sweep(now, true)?;
            let stamp = self.files[&id].stamp;
            if self.content(id).is_some_and(|it| it.stage == Stage::Open && !it.is_pinned)
                && own != Some(stamp)
            {
                self.record(Record::Moved { id, stamp })?;
            }
            return self.pin(now, id, true);
        }
        self.sweep(now, false)
    }
}
