//! What an agent does with a job's memory, beyond reading and writing its fields.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::thread::futex;

use crate::layout::*;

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

impl Limit {
    /// Zero lifts it. What is owed at the old rate is owed at the new one.
    pub fn set_rate(&self, now_ns: u64, rate: u64) {
        let old = self.rate.load(SeqCst);
        if old != rate {
            let factor = if rate == 0 { 0.0 } else { old as f64 / rate as f64 };
            let _ = self.due_at.fetch_update(SeqCst, SeqCst, |due_at| {
                Some(now_ns.saturating_add((due_at.checked_sub(now_ns)? as f64 * factor) as u64))
            });
            self.rate.store(rate, SeqCst);
            wake_all(&self.turn);
        }
    }
}

impl Rank {
    /// Has the thread sleep while `channel` is paused, unless it has left `state` meanwhile.
    pub fn signal_pause(&self, state: u32, channel: Channel) {
        if self.state.compare_exchange(state, state | RANK_SIGNALLED, SeqCst, SeqCst).is_ok() {
            self.channel.store(channel.index() as u32, SeqCst);
            let (pid, tid) = (self.pid.load(Relaxed), self.tid.load(Relaxed));
            // SAFETY: the call takes no memory. SIGURG is ignored by default, so even ids that the
            // job has scribbled on harm nobody.
            unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, libc::SIGURG) };
        }
    }
}

impl ThreadCounter {
    pub fn channel(&self) -> Option<Channel> {
        Channel::from_index((self.channel.load(SeqCst) as usize).checked_sub(1)?)
    }
}

impl Tally {
    pub fn target(&self) -> Option<usize> {
        (self.target.load(SeqCst) as usize).checked_sub(1).filter(|target| *target < TARGETS)
    }
}

impl PathSample {
    /// Its target, kind of call and path, if it is ready. It is then free again.
    pub fn take(&self) -> Option<(usize, usize, String)> {
        (self.state.load(SeqCst) == SAMPLE_READY).then(|| {
            let path = self.path.iter().map(|byte| byte.load(Relaxed));
            let path = Vec::from_iter(path.take_while(|byte| *byte != 0));
            let (target, kind) = (self.target.load(Relaxed), self.kind.load(Relaxed));
            self.state.store(SAMPLE_FREE, SeqCst);
            (target as usize, kind as usize, String::from_utf8_lossy(&path).into_owned())
        })
    }
}

impl Job {
    /// Hands each layout that is ready to `take`, and frees its place.
    pub fn take_layouts(&self, mut take: impl FnMut(&LayoutSample, &[u8])) {
        for (sample, bytes) in self.layout_samples.iter().zip(&self.layouts) {
            if sample.state.load(SeqCst) == SAMPLE_READY {
                let size = (sample.size.load(Relaxed) as usize).min(LAYOUT_BYTES);
                take(sample, &Vec::from_iter(bytes[..size].iter().map(|byte| byte.load(Relaxed))));
                sample.state.store(SAMPLE_FREE, SeqCst);
            }
        }
    }

    /// Those that have been noted since the last time.
    pub fn take_programs(&self) -> impl Iterator<Item = String> {
        self.programs.iter().filter(|[start, _]| start.load(SeqCst) != 0).map(|[start, end]| {
            let bytes = [end.load(SeqCst), start.swap(0, SeqCst)].map(u64::to_ne_bytes);
            let name =
                Vec::from_iter(bytes.into_iter().rev().flatten().take_while(|byte| *byte != 0));
            String::from_utf8_lossy(&name).into_owned()
        })
    }

    pub fn used_tallies(&self) -> &[Tally] {
        &self.tallies[..(TARGETS + self.tallies_taken.load(SeqCst) as usize).min(TALLIES)]
    }

    pub fn used_thread_counters(&self) -> &[ThreadCounter] {
        &self.thread_counters
            [..(self.thread_counters_used.load(SeqCst) as usize).clamp(CHANNELS, THREAD_COUNTERS)]
    }

    pub fn used_ranks(&self) -> &[Rank] {
        &self.ranks[..(self.ranks_used.load(SeqCst) as usize).min(RANKS)]
    }

    /// The bytes moved so far on the channels that `wanted` picks.
    pub fn moved(&self, wanted: impl Fn(Channel) -> bool) -> u64 {
        let thread_counters = self
            .used_thread_counters()
            .iter()
            .filter(|thread_counter| thread_counter.channel().is_some_and(&wanted));
        thread_counters
            .fold(0, |sum, thread_counter| sum.saturating_add(thread_counter.moved.load(Relaxed)))
    }

    /// Lets every call through whole, and ends the shim's own write-back.
    pub fn open_gates(&self) {
        self.agent_until.store(0, SeqCst);
        self.limited.iter().for_each(|targets| targets.store(0, SeqCst));
        self.limits.iter().flatten().for_each(|limit| limit.set_rate(0, 0));
        for gate in &self.gates {
            gate.piece.store(0, Relaxed);
            if gate.flags.swap(0, SeqCst) != 0 {
                gate.wake();
            }
        }
    }

    pub fn wake_agent(&self) {
        wake_all(&self.wakeup);
    }

    /// Sleeps until the wake-up count differs from `seen`, or for `timeout`.
    pub fn wait_for_wakeup(&self, seen: u32, timeout: Duration) {
        let timeout = futex::Timespec::try_from(timeout).unwrap_or_default();
        // Every error here means "look again".
        let _ = futex::wait(&self.wakeup, futex::Flags::empty(), seen, Some(&timeout));
    }
}
