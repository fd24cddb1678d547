//! The memory that a job's processes share with their agent. This is its one definition: `shim/shared.h`
//! is generated from it, by `EBBTIDE_UPDATE=1 cargo test -p ebbtide-native`.
//!
//! Any process of the job can scribble on it, so every field is atomic, any bits are valid, and no reader
//! trusts a value. Times are nanoseconds of `CLOCK_MONOTONIC`.

use std::sync::atomic::{
    AtomicI64 as I64, AtomicU8 as U8, AtomicU8 as Char, AtomicU32 as U32, AtomicU64 as U64,
};

pub use crate::access::Channel;
use crate::mailbox::ResizeMailbox;

/// Its last byte is the layout's version.
pub const JOB_MAGIC: u64 = 0x4562_6274_6964_6507;
pub const TARGETS: usize = 32;
/// The target that stands for every descriptor that is not scheduled.
pub const ELSEWHERE: usize = TARGETS;
/// A channel is a target and a direction.
pub const CHANNELS: usize = 2 * (TARGETS + 1);
pub const THREAD_COUNTERS: usize = 8192;
pub const PATH_BYTES: usize = 1016;
pub const EXTENTS: usize = 1024;
pub const FAULTS: usize = 256;
pub const RANKS: usize = 1024;
pub const RANGES: usize = 256;
/// A job runs freely for this long after SIGUSR1 or SIGUSR2, with which batch systems warn of a time limit.
pub const AFTER_WARNING_S: u32 = 600;

/// The low bits of a target's key. Above this one is a device number.
pub const KEY_DEVICE: u64 = 1;
pub const KEY_DIRECTORY: u64 = 2;
/// A directory that is no longer scheduled.
pub const KEY_RETIRED: u64 = 3;

#[repr(C)]
pub struct Target {
    /// Zero while free.
    pub key: U64,
    /// These two are of a directory, as the agent sees it.
    pub device: U64,
    pub inode: U64,
    pub path: [Char; PATH_BYTES],
}

/// Calls need budget.
pub const GATE_LIMITED: u32 = 1;
/// And no budget is coming.
pub const GATE_PAUSED: u32 = 4;

/// The agent's control of one channel.
#[repr(C, align(64))]
pub struct Gate {
    pub flags: U32,
    /// A futex, which changes when waiters should look again.
    pub turn: U32,
    pub budget: I64,
    /// Longer calls are split; zero for never.
    pub piece: U64,
}

/// What an allowance rations.
pub const LIMIT_BYTES: usize = 0;
pub const LIMIT_CALLS: usize = 1;

/// The agent's control of one rate of an allowance. Each call moves `due_at` on by its cost at that rate, and
/// returns no sooner.
#[repr(C, align(64))]
pub struct Limit {
    /// In thousandths of a unit each second; zero for no limit.
    pub rate: U64,
    /// Time that has gone unused is kept for this long.
    pub credit_ns: U64,
    pub due_at: U64,
    /// Running sums of the units, and of the time in which any thread has waited, which is counted up to the
    /// moment that follows.
    pub spent: U64,
    pub waited_ns: U64,
    pub waited_until: U64,
    /// Longer reads and writes are split; zero for never.
    pub piece: U32,
    /// A futex, which changes when waiters should look again.
    pub turn: U32,
    /// The agent wants to be woken by the next thread that waits. That thread clears this.
    pub is_unpressed: U32,
    /// A small read or write that reaches a server counts as a call.
    pub counts_small: U32,
}

/// Where a file's writes go first: it is not known, the kernel's page cache, or the file system's client.
pub const CACHE_UNKNOWN: u32 = 0;
pub const CACHE_PAGES: u32 = 1;
pub const CACHE_CLIENT: u32 = 2;

/// The shim may write back, sync and probe for the program.
pub const CACHE_WRITES_BACK: u32 = 1;
/// Writes to the page cache pass no gate; their write-back does.
pub const CACHE_SPARED: u32 = 2;
/// `close` waits for the page cache.
pub const CACHE_PAGES_AT_CLOSE: u32 = 4;
/// `close` waits for the client's cache.
pub const CACHE_CLIENT_AT_CLOSE: u32 = 8;
/// The agent has yet to look at the mount.
pub const CACHE_UNSEEN: u32 = 16;

/// The page cache is sent on as it fills. So a turn is waited for before a piece is written, pieces end at
/// multiples of their size, and one that is clean when asked for has still reached storage.
pub const CACHE_SENDS_AT_ONCE: u32 = 32;
/// A piece lands before the next is begun.
pub const CACHE_ONE_PIECE: u32 = 64;

/// The times of a close and a sync, first with `bytes` to send and then with none.
#[repr(C)]
pub struct Probe {
    /// It changes last.
    pub count: U64,
    pub bytes: U64,
    /// Zero if it could not be tried.
    pub close_ns: [U64; 2],
    pub sync_ns: [U64; 2],
}

/// Until some file has been asked, it is zero.
pub const LAYOUTS_FOUND: u32 = 1;
pub const LAYOUTS_MISSING: u32 = 2;

/// The agent's control of the caches on one channel, and what the shim has seen of them.
#[repr(C, align(64))]
pub struct CacheControl {
    pub flags: U32,
    /// The cache that the last write went to.
    pub latest: U32,
    /// Whether files here have Lustre's layouts.
    pub layouts: U32,
    /// The page cache is written back in pieces of this size.
    pub chunk: U64,
    /// What a file may have in each cache before its writer waits for storage; zero for any amount.
    pub page_window: U64,
    pub client_window: U64,
    /// The bytes a second from which a client has only cached a call.
    pub cached_from: U64,
    /// The backlog at which to probe. The prober zeroes it.
    pub probe_at: U64,
    /// Of all the pieces written back.
    pub quickest_ns: U64,
    /// Running sums over closes, of their backlog and their time.
    pub closed_bytes: U64,
    pub closed_ns: U64,
    /// A running sum of what the program has waited for in syncs and closes.
    pub awaited: U64,
    /// When a thread last saw a cache drain.
    pub synced_at: U64,
    pub probe: Probe,
}

/// A range of a file that has been written, and may not have reached storage. In a client's cache the
/// range counts bytes since the first write, wherever in the file they went.
#[repr(C, align(64))]
pub struct Extent {
    /// Zero when free.
    pub file: U64,
    pub from: U64,
    pub to: U64,
    /// Those in the range that are not known to be stored.
    pub bytes: U64,
    /// Since the program itself last waited for the file.
    pub written: U64,
    pub touched_at: U64,
    pub channel: U32,
    pub cache: U32,
}

pub const THREAD_COUNTER_MOVING: u32 = 0;
pub const THREAD_COUNTER_WAITING: u32 = 1;
pub const THREAD_COUNTER_SYNCING: u32 = 2;
pub const THREAD_COUNTER_ASYNC: u32 = 3;

/// One thread's counts on one channel. It keeps its channel and its counts when it changes hands, so sums
/// are exact whatever happens to owners. The first `CHANNELS` of them are spares, which threads share once
/// the rest are taken.
#[repr(C)]
pub struct ThreadCounter {
    /// Zero when free.
    pub tid: U32,
    pub pid: U32,
    /// Plus one, and zero until it is first taken.
    pub channel: U32,
    pub state: U32,
    /// The bytes of the calls under way.
    pub pending: U64,
    /// The bytes done, and those of them that have reached storage.
    pub moved: U64,
    pub stored: U64,
    /// When that last grew.
    pub stored_at: U64,
    /// Spent on storage, and at the gate.
    pub stalled_ns: U64,
    pub waited_ns: U64,
}

/// What the job has said of one channel, as running sums that may wrap.
#[repr(C)]
pub struct Intent {
    /// The bytes of MPI-IO calls, as they begin.
    pub announced: U64,
    /// Those of them that may move after their call has returned.
    pub deferred: U64,
    /// The bytes of whole phases, through ebbtide.h.
    pub stated: U64,
    /// Questions through ebbtide.h, and those that the gate has caught up with.
    pub asked: U32,
    pub answered: U32,
}

/// The low bits of a rank's state say what it is doing, and `RANK_DOING` is their mask.
pub const RANK_COMPUTING: u32 = 0;
pub const RANK_TALKING: u32 = 1;
pub const RANK_AT_BARRIER: u32 = 2;
pub const RANK_IN_FILE: u32 = 3;
pub const RANK_DOING: u32 = 3;
pub const RANK_USES_MPI: u32 = 4;
pub const RANK_CAN_SLEEP: u32 = 8;
/// The agent has sent SIGURG, and the sleep is not over.
pub const RANK_SIGNALLED: u32 = 16;

/// Where a thread is among the calls of ebbtide.h. Released libraries pass these numbers.
pub const STEP_NONE: u32 = 0;
pub const STEP_BETWEEN: u32 = 1;
pub const STEP_INFORMED: u32 = 2;
pub const STEP_ASKING: u32 = 3;
pub const STEP_WORKING: u32 = 4;
pub const STEP_UNBROKEN: u32 = 5;

/// A thread that calls MPI or ebbtide.h. Its totals outlast its owners.
#[repr(C, align(64))]
pub struct Rank {
    /// Zero when free.
    pub tid: U32,
    pub pid: U32,
    pub state: U32,
    /// Of its call on a file, or of the pause that it is signalled for.
    pub channel: U32,
    /// The ranks in that call, if it is collective.
    pub parties: U32,
    pub step: U32,
    pub step_channel: U32,
    pub step_at: U64,
    /// Its part of the call.
    pub bytes: U64,
    pub entered_at: U64,
    /// In calls that have returned.
    pub talking_ns: U64,
    pub file_ns: U64,
}

/// Who has declared the job's targets.
pub const STRIPED_BY_RUN: u32 = 1;
pub const STRIPED_BY_HINT: u32 = 2;

/// A write-back error that one of the shim's own calls took from the kernel.
#[repr(C)]
pub struct Fault {
    pub file: U64,
    pub pid: U32,
    pub error: U32,
    /// The kinds of call that have yet to report it.
    pub owed: U32,
}

/// The bytes of a file that a write has claimed.
#[repr(C)]
pub struct Range {
    /// Zero when free.
    pub renewed_at: U64,
    pub file: U64,
    pub from: U64,
    pub to: U64,
    pub is_split: U64,
}

/// The kinds of call that are counted, as `CallKind` in the wire protocol explains them.
pub const CALL_SMALL_READ: u32 = 0;
pub const CALL_SMALL_WRITE: u32 = 1;
pub const CALL_BULK_READ: u32 = 2;
pub const CALL_BULK_WRITE: u32 = 3;
pub const CALL_OPEN: u32 = 4;
pub const CALL_OPEN_NEW: u32 = 5;
pub const CALL_CLOSE: u32 = 6;
pub const CALL_BULK_CLOSE: u32 = 7;
pub const CALL_SYNC: u32 = 8;
pub const CALL_BULK_SYNC: u32 = 9;
pub const CALL_STAT: u32 = 10;
pub const CALL_LIST: u32 = 11;
pub const CALL_RENAME: u32 = 12;
pub const CALL_REMOVE: u32 = 13;
pub const CALL_CREATE: u32 = 14;
pub const CALL_CHANGE: u32 = 15;
pub const CALL_KINDS: usize = 16;
/// The first class of sizes is below 256 bytes, and each later one's bound is four times the last.
pub const SIZE_CLASSES: usize = 8;
pub const TALLIES: usize = TARGETS + 256;
pub const DIRECTORY_SLOTS: usize = 4096;
pub const PATH_SAMPLES: usize = 64;
pub const SAMPLE_BYTES: usize = 244;

/// The calls of one kind that were timed, which is all of them except for small reads and writes.
#[repr(C)]
pub struct CallTimes {
    pub timed: U64,
    pub cached_ns: U64,
    pub server_calls: U64,
    pub server_ns: U64,
}

/// Calls on one target. The first `TARGETS` tallies are shared by threads that have only just begun, and a
/// thread that lasts takes one of the rest.
#[repr(C, align(64))]
pub struct Tally {
    /// Every read and then every write, by the size that it moved.
    pub sizes: [[U64; SIZE_CLASSES]; 2],
    pub times: [CallTimes; CALL_KINDS],
    /// Plus one, and zero until it is taken.
    pub target: U32,
}

pub const SAMPLE_FREE: u32 = 0;
pub const SAMPLE_FILLING: u32 = 1;
pub const SAMPLE_READY: u32 = 2;

/// The path of one call in many, from which the agent finds the busiest directories. All that comes before
/// its last slash is the directory.
#[repr(C)]
pub struct PathSample {
    pub state: U32,
    pub target: U32,
    pub kind: U32,
    pub path: [Char; SAMPLE_BYTES],
}

pub const LAYOUT_SAMPLES: usize = 8;
/// No attribute is longer. Only the pages that are used take memory.
pub const LAYOUT_BYTES: usize = 65536;
pub const CLEAR_FILES: usize = 512;
pub const PROGRAMS: usize = 32;

/// The layout of a file that is moving data. Its states are those of a `PathSample`.
#[repr(C)]
pub struct LayoutSample {
    pub state: U32,
    pub channel: U32,
    pub size: U64,
    pub file: U64,
    /// Of a byte that it has just moved.
    pub offset: U64,
}

/// Why some program of the job was started without the shim.
pub const MISSED_SLURM: u32 = 1;
pub const MISSED_MPI: u32 = 2;
pub const MISSED_CONTAINER: u32 = 4;
pub const MISSED_32_BIT: u32 = 8;
pub const MISSED_SHIM: u32 = 16;

#[repr(C)]
pub struct Job {
    pub magic: U64,
    /// From 1 to 65535. It changes with the set of targets.
    pub epoch: U32,
    /// Otherwise every real file system is a target.
    pub by_directory: U32,
    pub command_pid: U32,
    /// All scheduled files count as the first target's.
    pub striped: U32,
    pub faults_kept: U32,
    /// Some write has been split.
    pub has_split: U32,
    /// For bytes and for calls, a bit for each target whose limit has a rate.
    pub limited: [U32; 2],
    /// Keeps what changes often off the cache line that every call reads.
    padding: [U32; 6],
    /// Gates hold nobody past this.
    pub lease_until: U64,
    /// Nor before this.
    pub unhindered_until: U64,
    /// Nobody waits for an answer past this.
    pub agent_until: U64,
    /// The agent's count of the job's waiting.
    pub held_ns: U64,
    /// From the job's drainer: what is on local storage, and what has been in all.
    pub pending_bytes: U64,
    pub absorbed_bytes: U64,
    /// It has a drain under way or waiting until the first time, which the job can do without until the second.
    pub drains_until: U64,
    pub drain_due_at: U64,
    /// The agent wants to be woken for a burst, through the futex that follows.
    pub asleep: U32,
    pub wakeup: U32,
    pub thread_counters_used: U32,
    pub ranks_used: U32,
    /// Some process has used such an MPI for I/O.
    pub unknown_mpi: U32,
    /// The job's `run`s that have not ended.
    pub members: U32,
    /// One of them has warned of it.
    pub lost_agent: U32,
    pub missed: U32,
    pub extents_started: U32,
    pub ranges_used: U32,
    pub tallies_taken: U32,
    pub samples_taken: U32,
    /// The length of the shim's tick, in units of 2⁻¹⁶ ns.
    pub tick_length: U32,
    pub gates: [Gate; CHANNELS],
    pub limits: [[Limit; 2]; TARGETS],
    pub caches: [CacheControl; CHANNELS],
    pub extents: [Extent; EXTENTS],
    pub faults: [Fault; FAULTS],
    pub ranges: [Range; RANGES],
    pub thread_counters: [ThreadCounter; THREAD_COUNTERS],
    pub ranks: [Rank; RANKS],
    pub intents: [Intent; CHANNELS],
    pub targets: [Target; TARGETS],
    pub hinted_targets: [U8; PATH_BYTES],
    pub mailbox: ResizeMailbox,
    pub tallies: [Tally; TALLIES],
    /// A cache. Each entry is the hash of a directory's path, with its target in the low byte.
    pub directories: [U64; DIRECTORY_SLOTS],
    pub samples: [PathSample; PATH_SAMPLES],
    pub layout_samples: [LayoutSample; LAYOUT_SAMPLES],
    /// The files that pass any gate, since nobody is ahead on their OST. The list ends at a zero.
    pub clear_files: [U64; CLEAR_FILES],
    /// The names of its processes and of their threads that move data, as Lustre puts them in job ids. Each stays
    /// until the agent takes it.
    pub programs: [[U64; 2]; PROGRAMS],
    pub layouts: [[U8; LAYOUT_BYTES]; LAYOUT_SAMPLES],
}
