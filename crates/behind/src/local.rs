//! A file on local storage, and how its attributes are carried to shared storage.
//!
//! The frequent calls here go past the shim, which would count them as the job's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, CWD, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use crate::backlog::Stamp;

const ACL: &[u8] = b"system.posix_acl_access";
/// Linux allows no more, for a value or for a list of names.
const XATTR_BYTES: usize = 1 << 16;
const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;

pub fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// The same file, as if it had been opened with the program's flags. Local storage may not take `O_DIRECT`.
pub fn reopen(fd: impl AsFd, flags: OFlags) -> io::Result<OwnedFd> {
    let dropped = OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW | OFlags::DIRECT;
    Ok(fs::open(path_of(fd), (flags - dropped) | OFlags::CLOEXEC, Mode::empty())?)
}

/// Whatever mode the program has given it.
pub fn open_own(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let open = || fs::open(path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
    match open() {
        Err(Errno::ACCESS) => {
            let mode = Mode::from_raw_mode(fs::stat(path)?.st_mode);
            fs::chmod(path, mode | Mode::RUSR | Mode::WUSR)?;
            let opened = open();
            Ok(fs::chmod(path, mode).and(opened)?)
        }
        opened => Ok(opened?),
    }
}

pub fn stamp_of(facts: &Stat) -> Stamp {
    let modified_ns =
        facts.st_mtime.saturating_mul(1_000_000_000).saturating_add(facts.st_mtime_nsec as i64);
    Stamp { size: facts.st_size as u64, modified_ns }
}

fn control(fd: impl AsFd, command: i32, argument: i32) -> io::Result<i32> {
    // SAFETY: each of the commands that are passed here takes a number, and no memory.
    let result = unsafe { libc::fcntl(fd.as_fd().as_raw_fd(), command, argument) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Whether anything but this read-only descriptor has the file open or mapped: for writing, or at all. The kernel
/// gives a lease only if nothing has, so this knows of forks, kills and programs that have no shim.
pub fn is_in_use(fd: impl AsFd, for_writing: bool) -> io::Result<bool> {
    match control(&fd, libc::F_SETLEASE, if for_writing { libc::F_RDLCK } else { libc::F_WRLCK }) {
        Ok(_) => control(&fd, libc::F_SETLEASE, libc::F_UNLCK).map(|_| false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(error) => Err(error),
    }
}

/// A number from 1 to 64 that all the duplicates of an open file have, in any process; zero at first. It is kept
/// as the signal for notifications, which a regular file never sends.
pub fn tag(fd: impl AsFd) -> io::Result<usize> {
    control(fd, F_GETSIG, 0).map(|tag| tag as usize)
}

pub fn set_tag(fd: impl AsFd, tag: usize) -> io::Result<()> {
    control(fd, F_SETSIG, tag as i32).map(drop)
}

fn unless_unsupported(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
        result => Ok(result?),
    }
}

/// Those that a user can set: the user's own, and access control lists.
pub fn copy_xattrs(from: &Path, to: &Path) -> io::Result<()> {
    let (mut list, mut value) = (vec![0; XATTR_BYTES], vec![0; XATTR_BYTES]);
    let length = fs::listxattr(from, &mut list[..]).unwrap_or(0);
    let is_wanted =
        |name: &&[u8]| name.starts_with(b"user.") || *name == ACL || *name == b"system.nfs4_acl";
    list[..length].split(|byte| *byte == 0).filter(is_wanted).try_for_each(|name| {
        let length = fs::getxattr(from, name, &mut value[..])?;
        unless_unsupported(fs::setxattr(to, name, &value[..length], XattrFlags::empty()))
    })
}

/// `owner` is what the local file began with, so that only the program's own changes are carried over.
pub fn carry_attributes(local: impl AsFd, owner: [u32; 2], to: &Path) -> io::Result<()> {
    let facts = fs::fstat(&local)?;
    copy_xattrs(&path_of(&local), to)?;
    if [facts.st_uid, facts.st_gid] != owner {
        let user = (facts.st_uid != owner[0]).then(|| Uid::from_raw(facts.st_uid));
        unless_unsupported(fs::chown(to, user, Some(Gid::from_raw(facts.st_gid))))?;
    }
    let times = Timestamps {
        last_access: Timespec { tv_sec: facts.st_atime, tv_nsec: facts.st_atime_nsec as i64 },
        last_modification: Timespec { tv_sec: facts.st_mtime, tv_nsec: facts.st_mtime_nsec as i64 },
    };
    // A server that maps users to others lets them write a file and not date it.
    let _ = fs::utimensat(CWD, to, &times, AtFlags::empty());
    let mode = Mode::from_raw_mode(facts.st_mode);
    if Mode::from_raw_mode(fs::stat(to)?.st_mode) == mode {
        Ok(())
    } else {
        unless_unsupported(fs::chmod(to, mode))
    }
}
