//! The slow parts of a drainer's work, which are done while it goes on answering.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_host::now;
use rustix::fs::{Advice, SeekFrom, fadvise, fstat, seek};
use rustix::io::Errno;

use crate::backlog::Stamp;
use crate::local::{path_of, stamp_of};

const PIECE: usize = 1 << 20;
/// A hidden file that has not been written for this long is of a job that has died.
const STALE_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Copy {
    pub id: u64,
    pub local: Arc<OwnedFd>,
    pub hidden: File,
    pub is_cancelled: Arc<AtomicBool>,
}

pub(crate) enum Work {
    /// With the bytes that the drain has grown by since it was last announced.
    Drain(Copy, u64),
    Demote(Copy),
    /// The journal, and the directories that were last changed.
    Sync(Vec<OwnedFd>),
    /// Syncs a local file for the program, and the journal.
    Preserve(u64, Arc<OwnedFd>, Option<OwnedFd>),
    /// Closes local files that have been removed.
    Free(Vec<Arc<OwnedFd>>),
    /// Times so many bytes to a file that has no name.
    Probe(File, u64),
    /// Removes from a directory the hidden files of jobs that have died.
    Clear(PathBuf),
}

pub struct Chore {
    pub(crate) work: Work,
    /// The stamp of the local file as the work began, and the rate of the work.
    pub(crate) result: io::Result<(Stamp, Rate)>,
}

/// Holes stay holes. Only the writes pass through the shim, which schedules them.
pub(crate) fn copy(from: impl AsFd, to: &File, is_cancelled: &AtomicBool) -> io::Result<Bytes> {
    let (size, mut piece, mut at, mut moved) = (fstat(&from)?.st_size as u64, vec![0; PIECE], 0, 0);
    if to.metadata()?.len() > 0 {
        to.set_len(0)?;
    }
    while at < size {
        at = match seek(&from, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => break,
            found => found.unwrap_or(at),
        };
        let end = seek(&from, SeekFrom::Hole(at)).unwrap_or(size);
        while at < end {
            let count =
                rustix::io::pread(&from, &mut piece[..(end - at).min(PIECE as u64) as usize], at)?;
            if count == 0 || is_cancelled.load(Relaxed) {
                return Err(Errno::CANCELED.into());
            }
            to.write_all_at(&piece[..count], at)?;
            (at, moved) = (at + count as u64, moved + count as u64);
        }
    }
    if at < size || moved == 0 {
        to.set_len(size)?;
    }
    Ok(moved.into())
}

impl Copy {
    fn run(&self) -> io::Result<(Stamp, Bytes)> {
        let stamp = stamp_of(&fstat(&self.local)?);
        let moved = copy(&self.local, &self.hidden, &self.is_cancelled)?;
        self.hidden.sync_all()?;
        // Some file systems report a failed write only as the file is closed.
        close(self.hidden.try_clone()?.into())?;
        match self.hidden.metadata()?.len() {
            length if length == stamp.size => Ok((stamp, moved)),
            length => Err(io::Error::other(format!(
                "it has {length} bytes there, and not {}",
                stamp.size
            ))),
        }
    }
}

fn close(fd: OwnedFd) -> io::Result<()> {
    // SAFETY: the descriptor is given up here, and is not used again.
    let result = unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(fd)) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn clear(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_ours = name.strip_prefix(".ebbtide-").is_some_and(|rest| {
            rest.split('-').count() == 3
                && rest.split('-').all(|it| u64::from_str_radix(it, 16).is_ok())
        });
        let is_stale = |facts: fs::Metadata| {
            use std::os::unix::fs::MetadataExt;
            let age = ebbtide_host::wall_clock() - Seconds(facts.ctime() as f64);
            facts.is_file()
                && facts.uid() == rustix::process::geteuid().as_raw()
                && age.0 > STALE_AFTER.as_secs_f64()
        };
        if is_ours && entry.metadata().is_ok_and(is_stale) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

impl Chore {
    pub(crate) fn new(work: Work) -> Self {
        Self { work, result: Err(Errno::CANCELED.into()) }
    }

    /// Of a drain: a path on its file system, and the bytes that are to be announced.
    pub(crate) fn announcement(&self) -> Option<(PathBuf, u64)> {
        if let Work::Drain(copy, bytes) = &self.work {
            Some((path_of(&copy.hidden), *bytes))
        } else {
            None
        }
    }

    pub fn run(&mut self) {
        let began = now();
        let done = match &mut self.work {
            Work::Drain(copy, _) => copy.run(),
            // An NFS client that had the pages would later write them whole, over other nodes' bytes.
            Work::Demote(copy) => {
                copy.run().inspect(|_| _ = fadvise(&copy.hidden, 0, None, Advice::DontNeed))
            }
            Work::Sync(all) => {
                let sync = |fd: &OwnedFd| {
                    rustix::fs::fsync(fd)
                        .or_else(|error| if error == Errno::INVAL { Ok(()) } else { Err(error) })
                };
                all.iter().try_for_each(sync).map(|()| Default::default()).map_err(io::Error::from)
            }
            Work::Free(all) => {
                all.clear();
                Ok(Default::default())
            }
            Work::Preserve(_, local, journal) => {
                let _ = journal.as_ref().map(rustix::fs::fsync);
                let local = &**local;
                let facts = fstat(local).and_then(|facts| rustix::fs::fsync(local).map(|()| facts));
                facts.map(|facts| (stamp_of(&facts), Bytes::ZERO)).map_err(io::Error::from)
            }
            Work::Probe(file, bytes) => {
                let written =
                    file.write_all_at(&vec![1; *bytes as usize], 0).and_then(|()| file.sync_data());
                written.map(|()| (Stamp::default(), (*bytes).into()))
            }
            Work::Clear(dir) => {
                clear(dir);
                Ok(Default::default())
            }
        };
        self.result =
            done.map(|(stamp, bytes)| (stamp, bytes / (now() - began).max(Seconds(1e-6))));
    }
}
