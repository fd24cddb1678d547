//! A FUSE file system that passes everything to a backing directory, at a fixed total bandwidth.
//! It bypasses the page cache, so every byte counts against the limit. Each request takes effect
//! in the backing directory at once, and only its answer is delayed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, DirEntryExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use fuser::consts::FOPEN_DIRECT_IO;
use fuser::*;
use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::cache::Wait;
use crate::client::Client;
use crate::inodes::{self, Inodes};
use crate::metadata::MetadataServer;
use crate::options::TestbedOptions;

/// How long the kernel may trust a name or attributes. Nothing changes behind its back.
const TRUST: Duration = Duration::from_secs(1);

/// On a testbed with a cache, this extended attribute is a file's size less its backlog, in decimal.
const STORED_ATTRIBUTE: &str = "user.ebbtide.stored";
/// A file can be given one of Lustre's layouts, so that the testbed stands in for that. It changes nothing else.
const LAYOUT_ATTRIBUTE: &str = "lustre.lov";

/// How much of a file has reached storage. Anywhere but on a testbed with a cache, that is its size.
pub fn stored_bytes(file: &Path) -> io::Result<u64> {
    let mut digits = [0; u64::MAX.ilog10() as usize + 1];
    let length = rustix::fs::getxattr(file, STORED_ATTRIBUTE, &mut digits[..]).ok();
    let stored = length.and_then(|length| str::from_utf8(&digits[..length]).ok()?.parse().ok());
    stored.map_or_else(|| Ok(file.metadata()?.len()), Ok)
}

/// A mounted testbed. Dropping it unmounts it.
pub struct Mounted {
    session: BackgroundSession,
    mount_point: PathBuf,
    _scratch: Option<tempfile::TempDir>,
}

impl Mounted {
    /// With no `backing` directory, files are kept in memory and go when it is unmounted.
    pub fn new(
        mount_point: &Path,
        backing: Option<&Path>,
        options: TestbedOptions,
    ) -> anyhow::Result<Self> {
        let mount_point = mount_point
            .canonicalize()
            .with_context(|| format!("cannot use the mount point {mount_point:?}"))?;
        ensure!(mount_point.is_dir(), "the mount point {mount_point:?} is not a directory");
        let scratch = match backing {
            Some(_) => None,
            None => Some(
                tempfile::Builder::new()
                    .prefix("ebbtide-testbed-")
                    .tempdir_in("/dev/shm")
                    .context("cannot use /dev/shm")?,
            ),
        };
        // Only root can give files to their makers. Others reach them through the mount alone.
        let is_open_to_all = rustix::process::geteuid().is_root();
        let files = scratch.as_ref().map(|dir| dir.path().join("files"));
        if let Some((files, scratch)) = files.as_ref().zip(scratch.as_ref()) {
            fs::set_permissions(scratch, Permissions::from_mode(0o700))?;
            fs::create_dir(files)?;
            fs::set_permissions(files, Permissions::from_mode(0o1777))?;
        }
        let backing = backing.or(files.as_deref()).expect("one of the two is there");
        ensure!(backing.is_dir(), "the backing directory {backing:?} does not exist");
        let inodes = Inodes::new(backing)
            .with_context(|| format!("cannot use the backing directory {backing:?}"))?;

        // A descriptor stands for each inode, and the kernel has applied the caller's umask already.
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        let _ = setrlimit(Resource::Nofile, files);
        rustix::process::umask(Mode::empty());

        let testbed = Testbed {
            inodes,
            files: HashMap::new(),
            listings: HashMap::new(),
            layouts: HashMap::new(),
            handles: 0,
            client: Client::new(&options),
            metadata: MetadataServer::new(options.metadata_cost.duration()),
            options,
        };
        let mut options =
            vec![MountOption::FSName("ebbtide-testbed".into()), MountOption::DefaultPermissions];
        options.extend(is_open_to_all.then_some(MountOption::AllowOther));
        let session = spawn_mount2(testbed, &mount_point, &options)
            .with_context(|| format!("cannot mount on {mount_point:?} (FUSE needs access to /dev/fuse and, without root, the fuse3 package)"))?;
        Ok(Self { session, mount_point, _scratch: scratch })
    }

    /// False once someone else has unmounted it.
    pub fn is_mounted(&self) -> bool {
        !self.session.guard.is_finished()
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        // As root the session's own unmount fails while a file is open, and would leave it mounted.
        if self.is_mounted() {
            let _ = rustix::mount::unmount(&self.mount_point, rustix::mount::UnmountFlags::DETACH);
        }
    }
}

struct Testbed {
    inodes: Inodes,
    files: HashMap<u64, File>,
    listings: HashMap<u64, Vec<(u64, FileType, PathBuf)>>,
    handles: u64,
    layouts: HashMap<u64, Vec<u8>>,
    client: Client,
    metadata: MetadataServer,
    options: TestbedOptions,
}

/// The result of a block that uses `?`.
macro_rules! attempt {
    ($work:expr) => {{
        #[allow(clippy::redundant_closure_call)] // the closure is what `?` returns from
        let result: io::Result<_> = (|| Ok($work))();
        result.map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))
    }};
}

/// The value of a fallible block; on an error, replies with it and returns.
macro_rules! or_fail {
    ($reply:ident, $work:expr) => {
        match attempt!($work) {
            Ok(value) => value,
            Err(code) => return $reply.error(code),
        }
    };
}

/// Does a fallible block, and has the metadata server give the answer. A failure takes as long as
/// a success, since a search for files that are not there loads a real server too.
macro_rules! serve {
    ($testbed:ident, $reply:ident, $work:expr, |$value:pat_param| $answer:expr) => {{
        let result = attempt!($work);
        $testbed.metadata.serve(move || match result {
            Ok($value) => $answer,
            Err(code) => $reply.error(code),
        });
    }};
}

impl Testbed {
    fn child(&self, parent: u64, name: &OsStr) -> io::Result<PathBuf> {
        Ok(self.inodes.path(parent)?.join(name))
    }

    fn file(&self, handle: u64) -> io::Result<&File> {
        self.files.get(&handle).ok_or_else(|| io::Error::from_raw_os_error(libc::EBADF))
    }

    fn open_file(&mut self, path: &Path, flags: i32, mode: u32) -> io::Result<u64> {
        // The kernel gives every write its offset, and the backing may not support direct I/O.
        let flags = OFlags::from_bits_truncate(flags as u32)
            & (OFlags::ACCMODE | OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC);
        let file = rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::from_raw_mode(mode))?;
        self.handles += 1;
        self.files.insert(self.handles, file.into());
        Ok(self.handles)
    }

    fn make(
        &mut self,
        parent: u64,
        name: &OsStr,
        reply: ReplyEntry,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) {
        let made = self.child(parent, name).and_then(|path| make(&path).map(|()| path));
        serve!(self, reply, self.inodes.look_up(&made?)?, |it| reply.entry(&TRUST, &it, 0));
    }

    fn list(&mut self, directory: u64) -> io::Result<u64> {
        let mut listing =
            [".", ".."].map(|name| (directory, FileType::Directory, PathBuf::from(name))).to_vec();
        for entry in fs::read_dir(self.inodes.path(directory)?)? {
            let entry = entry?;
            listing.push((
                inodes::number(entry.ino()),
                inodes::kind(entry.file_type()?),
                entry.file_name().into(),
            ));
        }
        self.handles += 1;
        self.listings.insert(self.handles, listing);
        Ok(self.handles)
    }
}

/// A new file belongs to whoever asked for it, where this process may arrange that.
fn give(path: &Path, maker: &Request) {
    let _ = std::os::unix::fs::lchown(path, Some(maker.uid()), Some(maker.gid()));
}

fn answer(reply: ReplyXattr, room: u32, value: &[u8]) {
    match room as usize {
        0 => reply.size(value.len() as u32),
        room if room < value.len() => reply.error(libc::ERANGE),
        _ => reply.data(value),
    }
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    match time {
        None => Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT },
        Some(TimeOrNow::Now) => Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW },
        Some(TimeOrNow::SpecificTime(time)) => {
            time.duration_since(UNIX_EPOCH).unwrap_or_default().try_into().unwrap_or_default()
        }
    }
}

impl Filesystem for Testbed {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> Result<(), i32> {
        // A process's share follows the size of its requests, so all get the same largest one.
        let _ = config.set_max_write(1 << 20);
        let _ = config.set_max_background(1024);
        Ok(())
    }

    fn lookup(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEntry) {
        self.make(parent, name, reply, |_| Ok(()));
    }

    fn forget(&mut self, _: &Request, inode: u64, lookups: u64) {
        self.inodes.forget(inode, lookups);
    }

    fn getattr(&mut self, _: &Request, inode: u64, _: Option<u64>, reply: ReplyAttr) {
        serve!(self, reply, self.inodes.attributes(inode)?, |it| reply.attr(&TRUST, &it));
    }

    fn setattr(
        &mut self,
        _: &Request,
        inode: u64,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<u64>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<u32>,
        reply: ReplyAttr,
    ) {
        let changed = attempt!({
            let path = self.inodes.path(inode)?;
            match (size, handle) {
                (Some(size), Some(handle)) => self.file(handle)?.set_len(size)?,
                (Some(size), None) => File::options().write(true).open(&path)?.set_len(size)?,
                (None, _) => {}
            }
            if uid.or(gid).is_some() {
                std::os::unix::fs::chown(&path, uid, gid)?;
            }
            if let Some(mode) = mode {
                fs::set_permissions(&path, Permissions::from_mode(mode))?;
            }
            let times = Timestamps {
                last_access: timespec(accessed),
                last_modification: timespec(modified),
            };
            rustix::fs::utimensat(CWD, &path, &times, AtFlags::empty())?;
            self.inodes.attributes(inode)?
        });
        self.metadata.serve(move || match changed {
            Ok(attributes) => reply.attr(&TRUST, &attributes),
            Err(code) => reply.error(code),
        });
    }

    fn readlink(&mut self, _: &Request, inode: u64, reply: ReplyData) {
        let read = |link| rustix::fs::readlinkat(link, "", Vec::new());
        serve!(self, reply, read(self.inodes.handle(inode)?)?, |it| reply.data(it.as_bytes()));
    }

    fn mkdir(
        &mut self,
        maker: &Request,
        parent: u64,
        name: &OsStr,
        mode: u32,
        _: u32,
        reply: ReplyEntry,
    ) {
        self.make(parent, name, reply, |path| {
            DirBuilder::new().mode(mode).create(path).map(|()| give(path, maker))
        });
    }

    fn symlink(
        &mut self,
        maker: &Request,
        parent: u64,
        name: &OsStr,
        target: &Path,
        reply: ReplyEntry,
    ) {
        self.make(parent, name, reply, |path| {
            std::os::unix::fs::symlink(target, path).map(|()| give(path, maker))
        });
    }

    fn link(&mut self, _: &Request, inode: u64, parent: u64, name: &OsStr, reply: ReplyEntry) {
        let from = self.inodes.path(inode);
        self.make(parent, name, reply, |path| {
            Ok(rustix::fs::linkat(CWD, &from?, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
        });
    }

    fn unlink(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEmpty) {
        serve!(self, reply, fs::remove_file(self.child(parent, name)?)?, |()| reply.ok());
    }

    fn rmdir(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEmpty) {
        serve!(self, reply, fs::remove_dir(self.child(parent, name)?)?, |()| reply.ok());
    }

    fn rename(
        &mut self,
        _: &Request,
        parent: u64,
        name: &OsStr,
        to: u64,
        to_name: &OsStr,
        flags: u32,
        reply: ReplyEmpty,
    ) {
        let flags = RenameFlags::from_bits_truncate(flags);
        let rename = |from, to| rustix::fs::renameat_with(CWD, from, CWD, to, flags);
        let (from, to) = (self.child(parent, name), self.child(to, to_name));
        serve!(self, reply, rename(from?, to?)?, |()| reply.ok());
    }

    fn open(&mut self, _: &Request, inode: u64, flags: i32, reply: ReplyOpen) {
        let opened = self.inodes.path(inode).and_then(|path| self.open_file(&path, flags, 0));
        serve!(self, reply, opened?, |handle| reply.opened(handle, FOPEN_DIRECT_IO));
    }

    fn create(
        &mut self,
        maker: &Request,
        parent: u64,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        reply: ReplyCreate,
    ) {
        let created = self.child(parent, name).and_then(|path| {
            let handle = self.open_file(&path, flags | libc::O_CREAT, mode)?;
            give(&path, maker);
            Ok((handle, self.inodes.look_up(&path)?))
        });
        serve!(self, reply, created?, |(handle, attributes)| {
            reply.created(&TRUST, &attributes, 0, handle, FOPEN_DIRECT_IO)
        });
    }

    fn read(
        &mut self,
        _: &Request,
        _: u64,
        handle: u64,
        offset: i64,
        size: u32,
        _: i32,
        _: Option<u64>,
        reply: ReplyData,
    ) {
        let mut data = vec![0; size as usize];
        let count = or_fail!(reply, self.file(handle)?.read_at(&mut data, offset as u64)?);
        if count == 0 {
            return reply.data(&[]);
        }
        self.client.read(count, move || reply.data(&data[..count]));
    }

    fn write(
        &mut self,
        _: &Request,
        inode: u64,
        handle: u64,
        offset: i64,
        data: &[u8],
        _: u32,
        _: i32,
        _: Option<u64>,
        reply: ReplyWrite,
    ) {
        let count = or_fail!(reply, self.file(handle)?.write_at(data, offset as u64)?);
        self.client.write(inode, count, move || reply.written(count as u32));
    }

    fn fallocate(
        &mut self,
        _: &Request,
        _: u64,
        handle: u64,
        offset: i64,
        length: i64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = FallocateFlags::from_bits_truncate(mode as u32);
        or_fail!(
            reply,
            rustix::fs::fallocate(self.file(handle)?, mode, offset as u64, length as u64)?
        );
        reply.ok();
    }

    fn release(
        &mut self,
        _: &Request,
        _: u64,
        handle: u64,
        _: i32,
        _: Option<u64>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.files.remove(&handle);
        reply.ok();
    }

    fn flush(&mut self, _: &Request, inode: u64, _: u64, _: u64, reply: ReplyEmpty) {
        if !(self.options.has_cache() && self.options.close_waits) {
            // The kernel takes this for success, and does not ask again.
            return reply.error(libc::ENOSYS);
        }
        self.client.wait(inode, Wait::Close, move || reply.ok());
    }

    fn fsync(&mut self, _: &Request, inode: u64, handle: u64, _: bool, reply: ReplyEmpty) {
        or_fail!(reply, self.file(handle)?.sync_all()?);
        self.client.wait(inode, Wait::Sync, move || reply.ok());
    }

    fn getxattr(&mut self, _: &Request, inode: u64, name: &OsStr, room: u32, reply: ReplyXattr) {
        if name == LAYOUT_ATTRIBUTE
            && let Some(layout) = self.layouts.get(&inode)
        {
            return answer(reply, room, layout);
        } else if name != STORED_ATTRIBUTE || !self.options.has_cache() {
            // After ENOSYS the kernel never asks again, which spares each write a question.
            return reply.error(if self.options.has_cache() || !self.layouts.is_empty() {
                libc::ENODATA
            } else {
                libc::ENOSYS
            });
        }
        let size = or_fail!(reply, self.inodes.attributes(inode)?.size);
        self.client.backlog(inode, move |backlog| {
            answer(reply, room, size.saturating_sub(backlog).to_string().as_bytes());
        });
    }

    fn setxattr(
        &mut self,
        _: &Request,
        inode: u64,
        name: &OsStr,
        value: &[u8],
        _: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        if name != LAYOUT_ATTRIBUTE {
            return reply.error(libc::EOPNOTSUPP);
        }
        self.layouts.insert(inode, value.into());
        reply.ok();
    }

    fn opendir(&mut self, _: &Request, inode: u64, _: i32, reply: ReplyOpen) {
        serve!(self, reply, self.list(inode)?, |handle| reply.opened(handle, 0));
    }

    fn readdir(
        &mut self,
        _: &Request,
        _: u64,
        handle: u64,
        offset: i64,
        mut reply: ReplyDirectory,
    ) {
        let entries =
            self.listings.get(&handle).into_iter().flatten().zip(1..).skip(offset as usize);
        for ((inode, kind, name), next) in entries {
            if reply.add(*inode, next, *kind, name) {
                break;
            }
        }
        self.metadata.serve(move || reply.ok());
    }

    fn releasedir(&mut self, _: &Request, _: u64, handle: u64, _: i32, reply: ReplyEmpty) {
        self.listings.remove(&handle);
        reply.ok();
    }

    fn statfs(&mut self, _: &Request, _: u64, reply: ReplyStatfs) {
        let fs = or_fail!(reply, rustix::fs::fstatvfs(self.inodes.handle(FUSE_ROOT_ID)?)?);
        reply.statfs(
            fs.f_blocks,
            fs.f_bfree,
            fs.f_bavail,
            fs.f_files,
            fs.f_ffree,
            fs.f_bsize as u32,
            fs.f_namemax as u32,
            fs.f_frsize as u32,
        );
    }
}
