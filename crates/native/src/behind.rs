//! What the shim and a job's drainer share when the job writes behind: some memory, and two messages. This is
//! their one definition: `behind/shared.h` is generated from it, by `EBBTIDE_UPDATE=1 cargo test -p ebbtide-native`.
//!
//! The memory only lets the shim tell which calls concern the drainer. What is pending is in the journal.

use std::sync::atomic::{AtomicI64 as I64, AtomicU8 as U8, AtomicU32 as U32, AtomicU64 as U64};

/// Its last byte is the version of all that is defined here.
pub const BEHIND_MAGIC: u64 = 0x4562_6274_6265_6801;
/// So many files may be on local storage at once.
pub const SLOTS: usize = 1024;
pub const NAME_MARKS: usize = 65536;
pub const KEY_BYTES: usize = 8192;
pub const PREFIX_BYTES: usize = 32;
pub const SOCKET_BYTES: usize = 108;
pub const LOCAL_BYTES: usize = 4096;

/// A file that is on local storage.
#[repr(C, align(64))]
pub struct Slot {
    /// Of the local file; zero when free.
    pub inode: U64,
    /// Those that it will have once it has landed.
    pub shown_device: U64,
    pub shown_inode: U64,
    /// The calls that are under way on it. Each is counted here before it reads the next field.
    pub calls: U32,
    /// It is being demoted, or has been, so each descriptor must follow it before its next call.
    pub is_demoted: U32,
    /// It is written in a way that cannot follow it, as through a mapping.
    pub is_fixed: U32,
    /// The last process to write it has ended normally, without closing it.
    pub is_left: U32,
}

#[repr(C)]
pub struct Behind {
    pub magic: U64,
    /// Tells this job's memory from that of an earlier one with the same key.
    pub token: U64,
    /// Of the local storage.
    pub device: U64,
    /// The changes that have yet to land.
    pub pending: U32,
    /// Other nodes may have some too.
    pub is_wide: U32,
    /// One of them is to a directory or a link, so any path may lead elsewhere.
    pub asks_all: U32,
    /// The drainer has gone for good.
    pub is_over: U32,
    pub slots_used: U32,
    /// What may be written locally before the drainer is asked again.
    pub room: I64,
    /// Running sums of local writes: their bytes, and the time in which any was blocked, which is counted up to
    /// the moment that follows.
    pub written: U64,
    pub writing_ns: U64,
    pub writing_until: U64,
    /// A running sum of the files that have left local storage.
    pub retired_bytes: U64,
    /// When a process of the job last found that a child of its own had been killed.
    pub killed_at: U64,
    pub slots: [Slot; SLOTS],
    /// Set for each name that a pending change concerns, by the low bits of its FNV-1a hash.
    pub names: [U8; NAME_MARKS],
    /// What the names of matching files look like, with `*` as the only wildcard. Each is ended by a zero.
    pub keys: [U8; KEY_BYTES],
    /// Of the names that the job's drainers make on shared storage.
    pub prefix: [U8; PREFIX_BYTES],
    /// Where the drainer listens, and its directory.
    pub socket: [U8; SOCKET_BYTES],
    pub local: [U8; LOCAL_BYTES],
}

/// These take a path, under the directory that comes with the question. Their flags are those of `fstatat`.
/// A change lasts until the asker hangs up. To settle is to wait until the kernel would find the same file.
pub const ASK_LOOK: u32 = 1;
pub const ASK_CHANGE: u32 = 2;
pub const ASK_SETTLE: u32 = 3;
/// These stand for the calls of the same names. The next two have a second path.
pub const ASK_OPEN: u32 = 4;
pub const ASK_REMOVE: u32 = 5;
pub const ASK_MKDIR: u32 = 6;
pub const ASK_LIST: u32 = 7;
pub const ASK_RENAME: u32 = 8;
pub const ASK_SYMLINK: u32 = 9;
/// For any other call that makes a name, out of the second path if there is one.
pub const ASK_FENCE: u32 = 10;
/// These take a local inode. Room is for `size` bytes, and following comes with the descriptor.
pub const ASK_CLOSED: u32 = 11;
pub const ASK_SYNC: u32 = 12;
pub const ASK_ROOM: u32 = 13;
pub const ASK_FOLLOW: u32 = 14;
/// These two wait until all has landed. After the second, the job is on other nodes too.
pub const ASK_WAIT: u32 = 15;
pub const ASK_WIDEN: u32 = 16;
/// From a `run`, as its command starts and ends. The flags of the second are set if it has failed.
pub const ASK_JOIN: u32 = 17;
pub const ASK_END: u32 = 18;

/// Two paths follow it, each ended by a zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Question {
    pub token: u64,
    /// The same if it is asked again, of a drainer that has been restarted.
    pub id: u64,
    pub inode: u64,
    pub size: u64,
    pub kind: u32,
    pub flags: u32,
    pub mode: u32,
    /// The file is being opened by several ranks together.
    pub is_shared: u32,
}

/// The program's own call is to be made, or it has been dealt with, or it has failed.
pub const VERDICT_DIRECT: u32 = 0;
pub const VERDICT_DONE: u32 = 1;
pub const VERDICT_FAILED: u32 = 2;
/// These come with a descriptor: the call's result, or the file on which to make the call.
pub const VERDICT_OPENED: u32 = 3;
pub const VERDICT_ELSEWHERE: u32 = 4;

/// Text may follow it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Response {
    pub verdict: u32,
    pub error: i32,
}
