//! A file system client's own write cache and its link to storage, as a pure state machine: it is
//! told of requests and of the time, and says which answers are due. It reads no clock.
//!
//! Room in the cache is given in order of arrival. The link goes round the files that have dirty
//! bytes and the reads in progress, a slice at a time.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};

use ebbtide_core::{Bytes, Rate, Seconds};

use crate::options::TestbedOptions;

/// The length of one turn on the link. It is short, so that nobody waits behind another's backlog.
const SLICE: Seconds = Seconds(0.001);
/// The link makes up for a pause up to this long. Otherwise a process that syncs often would lose
/// every moment between an answer and its next write, and the bandwidth would depend on the CPU.
const LONGEST_PAUSE_MADE_UP: Seconds = Seconds(0.03);

/// `A` stands for the answer to a request.
pub struct Cache<A> {
    bandwidth: Rate,
    commit: Seconds,
    slice_bytes: u64,
    room: u64,
    /// Only files that have bytes yet to reach storage.
    files: HashMap<u64, Backlog<A>>,
    waiting_for_room: VecDeque<Write<A>>,
    /// The first is on the link.
    turns: VecDeque<Transfer<A>>,
    link: Link,
    /// Syncs whose bytes have drained, with the times at which they are due.
    commits: VecDeque<(Seconds, A)>,
    /// When the latest commit ends. A pause that a commit causes is not made up for.
    committed_at: Seconds,
    answers: Vec<A>,
}

/// Running totals of one file's bytes.
struct Backlog<A> {
    written: u64,
    cached: u64,
    stored: u64,
    /// Each waits for `stored` to reach its number.
    waiters: VecDeque<(u64, Wait, A)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Close,
    /// Also waits for the commit.
    Sync,
}

struct Write<A> {
    file: u64,
    left: u64,
    answer: A,
}

enum Transfer<A> {
    WriteBack { file: u64 },
    Read { left: u64, answer: A },
}

#[derive(Clone, Copy)]
enum Link {
    Idle { since: Seconds },
    Moving { bytes: u64, until: Seconds },
}

impl<A> Cache<A> {
    pub fn new(options: &TestbedOptions) -> Self {
        let never = Seconds(f64::NEG_INFINITY);
        Self {
            bandwidth: options.bandwidth,
            commit: options.commit,
            slice_bytes: (options.bandwidth * SLICE).0.ceil() as u64,
            room: options.cache.0.ceil() as u64,
            files: HashMap::new(),
            waiting_for_room: VecDeque::new(),
            turns: VecDeque::new(),
            link: Link::Idle { since: never },
            commits: VecDeque::new(),
            committed_at: never,
            answers: Vec::new(),
        }
    }

    /// It is answered once all of its bytes have found room.
    pub fn write(&mut self, now: Seconds, file: u64, bytes: u64, answer: A) {
        self.advance(now);
        if bytes == 0 {
            return self.answers.push(answer);
        }
        let empty = || Backlog { written: 0, cached: 0, stored: 0, waiters: VecDeque::new() };
        self.files.entry(file).or_insert_with(empty).written += bytes;
        self.waiting_for_room.push_back(Write { file, left: bytes, answer });
        self.give_room();
        self.wake_link(now);
    }

    /// It is answered once its bytes have crossed the link.
    pub fn read(&mut self, now: Seconds, bytes: u64, answer: A) {
        self.advance(now);
        self.turns.push_back(Transfer::Read { left: bytes, answer });
        self.wake_link(now);
    }

    /// It is answered once all that has been written to the file so far has reached storage.
    pub fn wait(&mut self, now: Seconds, file: u64, wait: Wait, answer: A) {
        self.advance(now);
        match self.files.get_mut(&file) {
            Some(backlog) => backlog.waiters.push_back((backlog.written, wait, answer)),
            None => self.end_wait(now, wait, answer),
        }
    }

    /// The bytes written to the file that have yet to reach storage.
    pub fn backlog(&mut self, now: Seconds, file: u64) -> u64 {
        self.advance(now);
        self.files.get(&file).map_or(0, |backlog| backlog.written - backlog.stored)
    }

    /// Takes the answers that are due.
    pub fn answers(&mut self, now: Seconds) -> Vec<A> {
        self.advance(now);
        let due = self.commits.partition_point(|(due, _)| *due <= now);
        self.answers.extend(self.commits.drain(..due).map(|(_, answer)| answer));
        std::mem::take(&mut self.answers)
    }

    /// When to call [`Cache::answers`] again. A late call costs the link no time.
    pub fn deadline(&self) -> Option<Seconds> {
        let slice = match self.link {
            Link::Moving { until, .. } => Some(until),
            Link::Idle { .. } => None,
        };
        slice.into_iter().chain(self.commits.front().map(|(due, _)| *due)).reduce(Seconds::min)
    }

    fn advance(&mut self, now: Seconds) {
        while let Link::Moving { bytes, until } = self.link
            && until <= now
        {
            match self.turns.pop_front().expect("a transfer is on the link") {
                Transfer::WriteBack { file } => self.store(until, file, bytes),
                Transfer::Read { left, answer } if left == bytes => self.answers.push(answer),
                Transfer::Read { left, answer } => {
                    self.turns.push_back(Transfer::Read { left: left - bytes, answer });
                }
            }
            self.start_slice(until);
        }
    }

    fn wake_link(&mut self, now: Seconds) {
        if let Link::Idle { since } = self.link {
            let since = since.max(self.committed_at).min(now);
            self.start_slice(if now - since <= LONGEST_PAUSE_MADE_UP { since } else { now });
        }
    }

    fn start_slice(&mut self, start: Seconds) {
        let left = self.turns.front().map(|transfer| match transfer {
            Transfer::WriteBack { file } => self.files[file].cached - self.files[file].stored,
            Transfer::Read { left, .. } => *left,
        });
        self.link = match left.map(|left| left.min(self.slice_bytes)) {
            Some(bytes) => {
                Link::Moving { bytes, until: start + Bytes::from(bytes) / self.bandwidth }
            }
            None => Link::Idle { since: start },
        };
    }

    fn store(&mut self, now: Seconds, file: u64, bytes: u64) {
        let backlog = self.files.get_mut(&file).expect("a file with a turn has a backlog");
        backlog.stored += bytes;
        let done = backlog.waiters.partition_point(|(mark, ..)| *mark <= backlog.stored);
        let done = Vec::from_iter(backlog.waiters.drain(..done));
        if backlog.stored < backlog.cached {
            self.turns.push_back(Transfer::WriteBack { file });
        } else if backlog.stored == backlog.written {
            self.files.remove(&file);
        }
        for (_, wait, answer) in done {
            self.end_wait(now, wait, answer);
        }
        self.room += bytes;
        self.give_room();
    }

    /// A write takes room as it comes free, so even one that is larger than the cache gets through.
    fn give_room(&mut self) {
        while self.room > 0
            && let Some(write) = self.waiting_for_room.front_mut()
        {
            let backlog = self.files.get_mut(&write.file).expect("a written file has a backlog");
            if backlog.cached == backlog.stored {
                self.turns.push_back(Transfer::WriteBack { file: write.file });
            }
            let bytes = write.left.min(self.room);
            backlog.cached += bytes;
            self.room -= bytes;
            write.left -= bytes;
            if write.left == 0 {
                self.answers.extend(self.waiting_for_room.pop_front().map(|write| write.answer));
            }
        }
    }

    fn end_wait(&mut self, now: Seconds, wait: Wait, answer: A) {
        if wait == Wait::Sync && self.commit > Seconds::ZERO {
            self.committed_at = self.committed_at.max(now + self.commit);
            self.commits.push_back((self.committed_at, answer));
        } else {
            self.answers.push(answer);
        }
    }
}
