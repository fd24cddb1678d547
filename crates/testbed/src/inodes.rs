//! Ties the kernel's inode numbers to files in the backing directory.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FUSE_ROOT_ID, FileAttr, FileType};

/// Each is held by an `O_PATH` descriptor, which follows its file through renames and removal.
pub struct Inodes(HashMap<u64, (File, u64)>);

fn hold(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)
}

/// Clear of the root's number, whatever the backing file system uses.
pub fn number(backing: u64) -> u64 {
    backing.wrapping_add(FUSE_ROOT_ID + 1)
}

impl Inodes {
    pub fn new(root: &Path) -> io::Result<Self> {
        Ok(Self(HashMap::from([(FUSE_ROOT_ID, (hold(&root.canonicalize()?)?, u64::MAX))])))
    }

    pub fn handle(&self, inode: u64) -> io::Result<&File> {
        self.0
            .get(&inode)
            .map(|(file, _)| file)
            .ok_or_else(|| io::Error::from_raw_os_error(libc::ESTALE))
    }

    pub fn path(&self, inode: u64) -> io::Result<PathBuf> {
        Ok(format!("/proc/self/fd/{}", self.handle(inode)?.as_raw_fd()).into())
    }

    pub fn attributes(&self, inode: u64) -> io::Result<FileAttr> {
        Ok(describe(inode, &self.handle(inode)?.metadata()?))
    }

    pub fn look_up(&mut self, path: &Path) -> io::Result<FileAttr> {
        let file = hold(path)?;
        let facts = file.metadata()?;
        self.0.entry(number(facts.ino())).or_insert((file, 0)).1 += 1;
        Ok(describe(number(facts.ino()), &facts))
    }

    pub fn forget(&mut self, inode: u64, lookups: u64) {
        if let Some((_, count)) = self.0.get_mut(&inode) {
            *count = count.saturating_sub(lookups);
            if *count == 0 {
                self.0.remove(&inode);
            }
        }
    }
}

pub fn kind(kind: std::fs::FileType) -> FileType {
    match kind {
        _ if kind.is_dir() => FileType::Directory,
        _ if kind.is_symlink() => FileType::Symlink,
        _ => FileType::RegularFile,
    }
}

fn describe(inode: u64, facts: &Metadata) -> FileAttr {
    let time = |time: io::Result<SystemTime>| time.unwrap_or(UNIX_EPOCH);
    FileAttr {
        ino: inode,
        size: facts.len(),
        blocks: facts.blocks(),
        atime: time(facts.accessed()),
        mtime: time(facts.modified()),
        ctime: UNIX_EPOCH + Duration::new(facts.ctime().max(0) as u64, facts.ctime_nsec() as u32),
        crtime: UNIX_EPOCH,
        kind: kind(facts.file_type()),
        perm: (facts.mode() & 0o7777) as u16,
        nlink: facts.nlink() as u32,
        uid: facts.uid(),
        gid: facts.gid(),
        rdev: 0,
        blksize: 1 << 20,
        flags: 0,
    }
}
