//! Creates and maps the memory that a job shares with its agent, and with its drainer.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::time::{ClockId, clock_gettime};

use crate::behind::{BEHIND_MAGIC, Behind};
use crate::layout::{CHANNELS, JOB_MAGIC, Job, TARGETS};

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

/// A layout that processes share.
///
/// # Safety
///
/// It must be made of atomics alone, so that any bits are a valid value and any process may change them.
pub unsafe trait Shared: Sync {
    const MAGIC: u64;

    fn magic(&self) -> &AtomicU64;

    /// Sets what does not start at zero.
    fn prepare(&self) {}
}

// SAFETY: it is made of atomics alone.
unsafe impl Shared for Job {
    const MAGIC: u64 = JOB_MAGIC;

    fn magic(&self) -> &AtomicU64 {
        &self.magic
    }

    fn prepare(&self) {
        for (spare, channel) in self.thread_counters[..CHANNELS].iter().zip(1..) {
            spare.channel.store(channel, SeqCst);
        }
        for (shared, target) in self.tallies[..TARGETS].iter().zip(1..) {
            shared.target.store(target, SeqCst);
        }
        self.thread_counters_used.store(CHANNELS as u32, SeqCst);
        self.epoch.store(1, SeqCst);
    }
}

// SAFETY: it is made of atomics alone.
unsafe impl Shared for Behind {
    const MAGIC: u64 = BEHIND_MAGIC;

    fn magic(&self) -> &AtomicU64 {
        &self.magic
    }
}

pub struct Memory<T: Shared>(NonNull<T>);
pub type JobMemory = Memory<Job>;
pub type BehindMemory = Memory<Behind>;

// SAFETY: the mapping belongs to no thread, and what is in it is `Sync`.
unsafe impl<T: Shared> Send for Memory<T> {}
// SAFETY: as above.
unsafe impl<T: Shared> Sync for Memory<T> {}

impl JobMemory {
    /// Makes a new file that only its owner can open.
    pub fn create(path: &Path) -> io::Result<Self> {
        let (before, job, after) = (both_clocks(), Self::make(path)?, both_clocks());
        let tick_length = ((after.0 - before.0) << 16) / after.1.wrapping_sub(before.1).max(1);
        job.tick_length.store(tick_length as u32, SeqCst);
        Ok(job.ready())
    }
}

impl BehindMemory {
    /// Makes a new file that only its owner can open.
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::make(path).map(Self::ready)
    }

    pub fn local_dir(&self) -> PathBuf {
        let bytes = self.local.iter().map(|byte| byte.load(SeqCst)).take_while(|byte| *byte != 0);
        std::ffi::OsString::from_vec(bytes.collect()).into()
    }
}

impl<T: Shared> Memory<T> {
    const SIZE: usize = size_of::<T>();

    fn make(path: &Path) -> io::Result<Self> {
        let mut file =
            OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)?;
        // Written out in full: touching a hole on a full file system would kill the job with SIGBUS.
        let filled = io::copy(&mut io::repeat(0).take(Self::SIZE as u64), &mut file);
        filled.and_then(|_| Self::map(&file)).inspect_err(|_| drop(std::fs::remove_file(path)))
    }

    /// For a job that is only simulated, or is dead.
    pub fn anonymous() -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let address =
            unsafe { mmap_anonymous(ptr::null_mut(), Self::SIZE, ACCESS, MapFlags::PRIVATE)? };
        NonNull::new(address.cast()).map(Self).map(Self::ready).ok_or_else(not_a_job)
    }

    fn ready(self) -> Self {
        self.prepare();
        self.magic().store(T::MAGIC, SeqCst);
        self
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let memory = Self::map(&OpenOptions::new().read(true).write(true).open(path)?)?;
        if memory.magic().load(SeqCst) == T::MAGIC { Ok(memory) } else { Err(not_a_job()) }
    }

    fn map(file: &File) -> io::Result<Self> {
        if file.metadata()?.len() != Self::SIZE as u64 {
            return Err(not_a_job());
        }
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let address =
            unsafe { mmap(ptr::null_mut(), Self::SIZE, ACCESS, MapFlags::SHARED, file, 0)? };
        NonNull::new(address.cast()).map(Self).ok_or_else(not_a_job)
    }
}

fn not_a_job() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "not the shared memory of a job of this version")
}

impl<T: Shared> Deref for Memory<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned, as large as a `T`, and lives as long as `self`. Any bits are valid.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Shared> Drop for Memory<T> {
    fn drop(&mut self) {
        // SAFETY: this is the range that was mapped, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), Self::SIZE) };
    }
}
