//! A mirror of `shim/shared.h`, which explains the fields.
//!
//! Every field is atomic and any bit pattern is valid, since the job's processes write here too.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::thread::futex;

use crate::desk::Desk;

pub const MAGIC: u64 = 0x4562_6274_6964_6503;
pub const TARGETS: usize = 32;
pub const CHANNELS: usize = 2 * (TARGETS + 1);
pub const LANES: usize = 8192;
pub const PATH_BYTES: usize = 1016;
pub const EXTENTS: usize = 1024;
pub const FAULTS: usize = 256;
pub const RANKS: usize = 1024;
pub const RANGES: usize = 256;
pub const AFTER_WARNING_S: u32 = 600;
pub const KEY_DEVICE: u64 = 1;
pub const KEY_DIRECTORY: u64 = 2;
pub const KEY_RETIRED: u64 = 3;
pub const GATE_LIMITED: u32 = 1;
pub const GATE_PAUSED: u32 = 4;
pub const CACHE_PAGES: u32 = 1;
pub const CACHE_CLIENT: u32 = 2;
pub const CACHE_WRITES_BACK: u32 = 1;
pub const CACHE_SPARED: u32 = 2;
pub const CACHE_PAGES_AT_CLOSE: u32 = 4;
pub const CACHE_CLIENT_AT_CLOSE: u32 = 8;
pub const CACHE_UNSEEN: u32 = 16;
pub const LANE_MOVING: u32 = 0;
pub const LANE_WAITING: u32 = 1;
pub const LANE_SYNCING: u32 = 2;
pub const LANE_ASYNC: u32 = 3;
pub const RANK_TALKING: u32 = 1;
pub const RANK_AT_BARRIER: u32 = 2;
pub const RANK_IN_FILE: u32 = 3;
pub const RANK_DOING: u32 = 3;
pub const RANK_USES_MPI: u32 = 4;
pub const RANK_CAN_NAP: u32 = 8;
pub const RANK_KNOCKED: u32 = 16;
pub const STEP_BETWEEN: u32 = 1;
pub const STEP_INFORMED: u32 = 2;
pub const STEP_ASKING: u32 = 3;
pub const STEP_WORKING: u32 = 4;
pub const STEP_UNBROKEN: u32 = 5;
pub const MISSED_SLURM: u32 = 1;
pub const MISSED_MPI: u32 = 2;
pub const MISSED_CONTAINER: u32 = 4;
pub const MISSED_32_BIT: u32 = 8;
pub const MISSED_SHIM: u32 = 16;
pub const STRIPED_BY_RUN: u32 = 1;
pub const STRIPED_BY_HINT: u32 = 2;

/// A target and a direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel(usize);

impl Channel {
    pub fn new(target: usize, writes: bool) -> Self {
        assert!(target <= TARGETS);
        Self(2 * target + usize::from(writes))
    }

    pub fn from_index(index: usize) -> Option<Self> {
        (index < CHANNELS).then_some(Self(index))
    }

    pub fn index(self) -> usize {
        self.0
    }

    /// `None` for pipes, sockets and files that are not scheduled.
    pub fn target(self) -> Option<usize> {
        Some(self.0 / 2).filter(|target| *target < TARGETS)
    }

    pub fn writes(self) -> bool {
        self.0 % 2 == 1
    }
}

#[repr(C)]
pub struct Target {
    pub key: AtomicU64,
    pub device: AtomicU64,
    pub inode: AtomicU64,
    pub path: [AtomicU8; PATH_BYTES],
}

#[repr(C, align(64))]
pub struct Gate {
    pub flags: AtomicU32,
    pub turn: AtomicU32,
    pub budget: AtomicI64,
    pub piece: AtomicU64,
}

#[repr(C)]
pub struct Lane {
    pub tid: AtomicU32,
    pub pid: AtomicU32,
    pub channel: AtomicU32,
    pub state: AtomicU32,
    pub pending: AtomicU64,
    pub moved: AtomicU64,
    pub stored: AtomicU64,
    pub stored_at: AtomicU64,
    pub stalled_ns: AtomicU64,
    pub waited_ns: AtomicU64,
}

#[repr(C)]
pub struct Intent {
    pub announced: AtomicU64,
    pub deferred: AtomicU64,
    pub stated: AtomicU64,
    pub asked: AtomicU32,
    pub answered: AtomicU32,
}

#[repr(C, align(64))]
pub struct Rank {
    pub tid: AtomicU32,
    pub pid: AtomicU32,
    pub state: AtomicU32,
    pub channel: AtomicU32,
    pub parties: AtomicU32,
    pub step: AtomicU32,
    pub step_channel: AtomicU32,
    pub step_at: AtomicU64,
    pub bytes: AtomicU64,
    pub entered_at: AtomicU64,
    pub talking_ns: AtomicU64,
    pub file_ns: AtomicU64,
}

#[repr(C)]
pub struct Probe {
    pub count: AtomicU64,
    pub bytes: AtomicU64,
    pub close_ns: [AtomicU64; 2],
    pub sync_ns: [AtomicU64; 2],
}

#[repr(C, align(64))]
pub struct CacheControl {
    pub flags: AtomicU32,
    pub latest: AtomicU32,
    pub chunk: AtomicU64,
    pub page_window: AtomicU64,
    pub client_window: AtomicU64,
    pub cached_from: AtomicU64,
    pub probe_at: AtomicU64,
    pub quickest_ns: AtomicU64,
    pub closed_bytes: AtomicU64,
    pub closed_ns: AtomicU64,
    pub awaited: AtomicU64,
    pub synced_at: AtomicU64,
    pub probe: Probe,
}

/// Only the shim reads these three.
#[repr(C, align(64))]
pub struct Extent([AtomicU64; 8]);
#[repr(C)]
pub struct Fault([AtomicU64; 3]);
#[repr(C)]
pub struct Range([AtomicU64; 5]);

#[repr(C)]
pub struct Job {
    pub magic: AtomicU64,
    pub epoch: AtomicU32,
    pub by_directory: AtomicU32,
    pub command_pid: AtomicU32,
    pub striped: AtomicU32,
    pub faults_kept: AtomicU32,
    pub has_split: AtomicU32,
    /// Keeps what changes often off the cache line that every call reads.
    padding: [AtomicU32; 8],
    pub lease_until: AtomicU64,
    pub unhindered_until: AtomicU64,
    pub agent_until: AtomicU64,
    pub held_ns: AtomicU64,
    pub asleep: AtomicU32,
    pub bell: AtomicU32,
    pub lanes_used: AtomicU32,
    pub ranks_used: AtomicU32,
    pub unknown_mpi: AtomicU32,
    pub members: AtomicU32,
    pub lost_agent: AtomicU32,
    pub missed: AtomicU32,
    pub extents_started: AtomicU32,
    pub ranges_used: AtomicU32,
    pub gates: [Gate; CHANNELS],
    pub caches: [CacheControl; CHANNELS],
    pub extents: [Extent; EXTENTS],
    pub faults: [Fault; FAULTS],
    pub ranges: [Range; RANGES],
    pub lanes: [Lane; LANES],
    pub ranks: [Rank; RANKS],
    pub intents: [Intent; CHANNELS],
    pub targets: [Target; TARGETS],
    pub hinted_targets: [AtomicU8; PATH_BYTES],
    pub desk: Desk,
}

fn wake_all(word: &AtomicU32) {
    word.fetch_add(1, SeqCst);
    // This can fail only for an address that is not mapped.
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}

impl Gate {
    /// Has the threads that wait here look again.
    pub fn wake(&self) {
        wake_all(&self.turn);
    }
}

impl Rank {
    /// Has the thread nap while `channel` is paused, unless it has left `state` meanwhile.
    pub fn knock(&self, state: u32, channel: Channel) {
        if self.state.compare_exchange(state, state | RANK_KNOCKED, SeqCst, SeqCst).is_ok() {
            self.channel.store(channel.index() as u32, SeqCst);
            let (pid, tid) = (self.pid.load(Relaxed), self.tid.load(Relaxed));
            // SAFETY: the call takes no memory. SIGURG is ignored by default, so even ids that the
            // job has scribbled on harm nobody.
            unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, libc::SIGURG) };
        }
    }
}

impl Lane {
    pub fn channel(&self) -> Option<Channel> {
        Channel::from_index((self.channel.load(SeqCst) as usize).checked_sub(1)?)
    }
}

impl Job {
    pub fn used_lanes(&self) -> &[Lane] {
        &self.lanes[..(self.lanes_used.load(SeqCst) as usize).clamp(CHANNELS, LANES)]
    }

    pub fn used_ranks(&self) -> &[Rank] {
        &self.ranks[..(self.ranks_used.load(SeqCst) as usize).min(RANKS)]
    }

    /// The bytes moved so far on the channels that `wanted` picks.
    pub fn moved(&self, wanted: impl Fn(Channel) -> bool) -> u64 {
        let lanes = self.used_lanes().iter().filter(|lane| lane.channel().is_some_and(&wanted));
        lanes.fold(0, |sum, lane| sum.saturating_add(lane.moved.load(Relaxed)))
    }

    /// Lets every call through whole, and ends the shim's own write-back.
    pub fn open_gates(&self) {
        self.agent_until.store(0, SeqCst);
        for gate in &self.gates {
            gate.piece.store(0, Relaxed);
            if gate.flags.swap(0, SeqCst) != 0 {
                gate.wake();
            }
        }
    }

    pub fn ring(&self) {
        wake_all(&self.bell);
    }

    /// Sleeps until the bell differs from `seen`, or for `timeout`.
    pub fn wait_for_bell(&self, seen: u32, timeout: Duration) {
        let timeout = futex::Timespec::try_from(timeout).unwrap_or_default();
        // Every error here means "look again".
        let _ = futex::wait(&self.bell, futex::Flags::empty(), seen, Some(&timeout));
    }
}
