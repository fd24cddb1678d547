//! Creates and maps the file behind a job's shared memory.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::time::{ClockId, clock_gettime};

use crate::layout::{CHANNELS, JOB_MAGIC, Job, TARGETS};

const SIZE: usize = size_of::<Job>();
const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// The clock that leases are written in.
pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The clock that the shim times calls by, which is cheaper to read than any other.
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    monotonic_ns()
}

/// Nanoseconds and ticks at one moment. Of a few tries, it takes the one that was least disturbed.
fn both_clocks() -> (u64, u64) {
    let tries = [(); 3].map(|()| (ticks(), monotonic_ns(), ticks()));
    let best = tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    best.map_or((0, 0), |(before, ns, after)| (ns, before.midpoint(after)))
}

pub struct JobMemory(NonNull<Job>);

// SAFETY: the mapping belongs to no thread, and a `Job` is made of atomics alone.
unsafe impl Send for JobMemory {}
// SAFETY: as above.
unsafe impl Sync for JobMemory {}

impl JobMemory {
    /// Makes a new file that only its owner can open.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file =
            OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)?;
        let before = both_clocks();
        // Written out in full: touching a hole on a full file system would kill the job with SIGBUS.
        let filled = io::copy(&mut io::repeat(0).take(SIZE as u64), &mut file);
        let job = filled.and_then(|_| Self::map(&file));
        let job = job.inspect_err(|_| drop(std::fs::remove_file(path)))?;
        let after = both_clocks();
        let tick_length = ((after.0 - before.0) << 16) / after.1.wrapping_sub(before.1).max(1);
        job.tick_length.store(tick_length as u32, SeqCst);
        Ok(job.prepare())
    }

    /// For a job that is only simulated.
    pub fn anonymous() -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let address = unsafe { mmap_anonymous(ptr::null_mut(), SIZE, ACCESS, MapFlags::PRIVATE)? };
        NonNull::new(address.cast()).map(Self).map(Self::prepare).ok_or_else(not_a_job)
    }

    fn prepare(self) -> Self {
        for (spare, channel) in self.thread_counters[..CHANNELS].iter().zip(1..) {
            spare.channel.store(channel, SeqCst);
        }
        for (shared, target) in self.tallies[..TARGETS].iter().zip(1..) {
            shared.target.store(target, SeqCst);
        }
        self.thread_counters_used.store(CHANNELS as u32, SeqCst);
        self.epoch.store(1, SeqCst);
        self.magic.store(JOB_MAGIC, SeqCst);
        self
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let job = Self::map(&OpenOptions::new().read(true).write(true).open(path)?)?;
        if job.magic.load(SeqCst) == JOB_MAGIC { Ok(job) } else { Err(not_a_job()) }
    }

    fn map(file: &File) -> io::Result<Self> {
        if file.metadata()?.len() != SIZE as u64 {
            return Err(not_a_job());
        }
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let address = unsafe { mmap(ptr::null_mut(), SIZE, ACCESS, MapFlags::SHARED, file, 0)? };
        NonNull::new(address.cast()).map(Self).ok_or_else(not_a_job)
    }
}

fn not_a_job() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "not the shared memory of a job of this version")
}

impl Deref for JobMemory {
    type Target = Job;

    fn deref(&self) -> &Job {
        // SAFETY: the mapping is page-aligned, as large as a `Job`, and lives as long as `self`.
        // Any bits are a valid `Job`, and other processes change them only as atomics may change.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for JobMemory {
    fn drop(&mut self) {
        // SAFETY: this is the range that was mapped, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), SIZE) };
    }
}
