//! What `/proc` says about a job's processes. Any of them may be gone by the time that it is read.

use std::net::SocketAddr;
use std::ops::{Add, Sub};

use ebbtide_core::Bytes;
use procfs::net::TcpState;
pub use procfs::process::{FDPermissions, FDTarget, MMPermissions, MMapPath, MemoryMap, Process};
use procfs::process::{LimitValue, Stat};
use procfs::{FromRead, ProcResult};
use serde::{Deserialize, Serialize};

pub fn process(pid: u32) -> Option<Process> {
    Process::new(pid as i32).ok()
}

/// Tells what a job's threads are doing.
pub trait Threads {
    /// The kernel's letter for it, such as `R`, `S`, `D`, `T` or `Z`.
    fn state(&self, pid: u32, tid: u32) -> Option<char>;

    fn is_alive(&self, pid: u32, tid: u32) -> bool {
        self.state(pid, tid).is_some()
    }
}

pub struct Kernel;

impl Threads for Kernel {
    fn state(&self, pid: u32, tid: u32) -> Option<char> {
        Some(Stat::from_file(format!("/proc/{pid}/task/{tid}/stat")).ok()?.state)
    }

    fn is_alive(&self, pid: u32, tid: u32) -> bool {
        rustix::fs::access(format!("/proc/{pid}/task/{tid}"), rustix::fs::Access::EXISTS).is_ok()
    }
}

pub fn parent(pid: u32) -> Option<u32> {
    Some(process(pid)?.stat().ok()?.ppid as u32)
}

/// The hard limits on open files, processor time, file size and address space.
pub fn hard_limits(pid: u32) -> Option<[u64; 4]> {
    let all = process(pid)?.limits().ok()?;
    let limits = [all.max_open_files, all.max_cpu_time, all.max_file_size, all.max_address_space];
    Some(limits.map(|limit| match limit.hard_limit {
        LimitValue::Value(value) => value,
        LimitValue::Unlimited => u64::MAX,
    }))
}

/// It includes those that were opened to make the list, and are closed again.
pub fn own_descriptors() -> Vec<i32> {
    let descriptors = Process::myself().and_then(|own| own.fd());
    descriptors.into_iter().flatten().flatten().map(|descriptor| descriptor.fd).collect()
}

/// The user whose socket is at the other end of a connection within this host.
pub fn owner_of_connection(peer: SocketAddr, own: SocketAddr) -> Option<u32> {
    let plain = |end: SocketAddr| (end.ip().to_canonical(), end.port());
    let mut sockets =
        [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|table| table()).flatten();
    // A socket that has been closed is listed as root's.
    let found = sockets.find(|socket| {
        socket.state == TcpState::Established
            && [socket.local_address, socket.remote_address].map(plain) == [peer, own].map(plain)
    });
    Some(found?.uid)
}

/// The kernel's own count of I/O, which sees what a preload cannot.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct IoCounters {
    /// Through system calls, on any descriptor.
    pub read: u64,
    pub written: u64,
    pub write_calls: u64,
    /// Bound for block or network storage by any route, including `mmap` and `io_uring`.
    pub dirtied: u64,
    /// Fetched from block storage by any route, read-ahead and the program's own code included.
    pub fetched: u64,
}

impl IoCounters {
    /// Zeros if they could not be read. A whole process's count takes in the children that it has waited
    /// for; a thread's does not.
    pub fn of(io: ProcResult<procfs::process::Io>) -> Self {
        io.map_or(Self::default(), |io| Self {
            read: io.rchar,
            written: io.wchar,
            write_calls: io.syscw,
            dirtied: io.write_bytes,
            fetched: io.read_bytes,
        })
    }

    pub fn own() -> Self {
        Self::of(Process::myself().and_then(|own| own.io()))
    }

    /// `[read, written]` by any route. A call can fetch or dirty far more than it moves, and is given
    /// the benefit of that doubt unless the job is known to go that way `indirectly`.
    pub fn all(&self, indirectly: [bool; 2]) -> [u64; 2] {
        let per_call = if indirectly[1] { 8 << 10 } else { 4 << 20 };
        [
            self.read.max(if indirectly[0] { self.fetched } else { 0 }),
            self.written
                .max(self.dirtied.saturating_sub(self.write_calls.saturating_mul(per_call))),
        ]
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            read: with(self.read, other.read),
            written: with(self.written, other.written),
            write_calls: with(self.write_calls, other.write_calls),
            dirtied: with(self.dirtied, other.dirtied),
            fetched: with(self.fetched, other.fetched),
        }
    }
}

impl Add for IoCounters {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for IoCounters {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// The dirty bytes from which the kernel begins to write back by itself.
pub fn dirty_threshold() -> Option<Bytes> {
    let pages = *procfs::vmstat().ok()?.get("nr_dirty_background_threshold")?;
    Some(Bytes(pages as f64 * procfs::page_size() as f64))
}

/// Leaves the job's terminal, and lets go of descriptors inherited from whoever started the job,
/// who may be waiting for them to close. Signals that are sent to all of a job are not for its helpers.
pub fn detach() {
    crate::signals::block_all_but(&[]);
    let _ = rustix::process::setsid();
    for fd in own_descriptors().into_iter().filter(|fd| *fd > 2) {
        // SAFETY: this runs first in a fresh process, so nothing in it owns these descriptors.
        unsafe { libc::close(fd) };
    }
}
