//! Delays the answers to reads, writes, closes and syncs as the testbed's options say, in real time.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use ebbtide_core::Seconds;

use crate::cache::{Cache, Wait};
use crate::limiter::Limiter;
use crate::options::TestbedOptions;
use crate::timer::{Answer, Timer};
use crate::workload::clock;

pub enum Client {
    Cacheless { limiter: Limiter, commit: Duration, commits: Timer },
    Cached(CacheThread),
}

impl Client {
    pub fn new(options: &TestbedOptions) -> Self {
        if options.has_cache() {
            return Self::Cached(CacheThread::start(Cache::new(options)));
        }
        Self::Cacheless {
            limiter: Limiter::new(options.bandwidth),
            commit: options.commit.duration(),
            commits: Timer::start(),
        }
    }

    pub fn read(&mut self, bytes: usize, answer: impl FnOnce() + Send + 'static) {
        match self {
            Self::Cacheless { limiter, .. } => limiter.after(bytes, answer),
            Self::Cached(thread) => {
                thread.send(move |cache, now| cache.read(now, bytes as u64, Box::new(answer)));
            }
        }
    }

    pub fn write(&mut self, file: u64, bytes: usize, answer: impl FnOnce() + Send + 'static) {
        match self {
            Self::Cacheless { limiter, .. } => limiter.after(bytes, answer),
            Self::Cached(thread) => thread
                .send(move |cache, now| cache.write(now, file, bytes as u64, Box::new(answer))),
        }
    }

    pub fn wait(&self, file: u64, wait: Wait, answer: impl FnOnce() + Send + 'static) {
        match self {
            Self::Cacheless { commit, commits, .. } if wait == Wait::Sync && !commit.is_zero() => {
                commits.at(Instant::now() + *commit, answer);
            }
            Self::Cacheless { .. } => answer(),
            Self::Cached(thread) => {
                thread.send(move |cache, now| cache.wait(now, file, wait, Box::new(answer)));
            }
        }
    }

    /// Tells `answer` how many of the file's bytes have yet to leave the cache.
    pub fn backlog(&self, file: u64, answer: impl FnOnce(u64) + Send + 'static) {
        match self {
            Self::Cacheless { .. } => answer(0),
            Self::Cached(thread) => thread.send(move |cache, now| answer(cache.backlog(now, file))),
        }
    }
}

type Request = Box<dyn FnOnce(&mut Cache<Answer>, Seconds) + Send>;

/// The thread ends when this is dropped.
pub struct CacheThread(mpsc::Sender<Request>);

impl CacheThread {
    fn start(mut cache: Cache<Answer>) -> Self {
        let (requests, queue) = mpsc::channel::<Request>();
        thread::spawn(move || {
            loop {
                let next = match cache.deadline() {
                    Some(deadline) => queue.recv_timeout((deadline - clock()).duration()),
                    None => queue.recv().map_err(RecvTimeoutError::from),
                };
                match next {
                    Ok(request) => request(&mut cache, clock()),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                cache.answers(clock()).into_iter().for_each(|answer| answer());
            }
        });
        Self(requests)
    }

    fn send(&self, request: impl FnOnce(&mut Cache<Answer>, Seconds) + Send + 'static) {
        // If the thread has gone, dropping the answer fails the request with EIO.
        let _ = self.0.send(Box::new(request));
    }
}
