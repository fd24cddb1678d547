//! Times buffered writes to scratch files, and the calls that may wait for them.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ebbtide_core::{Bytes, Seconds};

use crate::block::{ALIGNMENT, Block};
use crate::calibration::{BLOCK, scratch_file};
use crate::workload::clock;

/// What a burst does between its last write and its sync.
#[derive(Clone, Copy)]
pub enum Step {
    Nothing,
    /// Writes back the file's part of the page cache, and waits for that.
    WriteBack,
    /// Closes a duplicate of the descriptor, which a file system sees as it does any other close.
    Close,
}

pub struct Burst {
    /// When each block's write returned, counted from the start. There is at least one.
    pub writes: Vec<Seconds>,
    pub step: Seconds,
    pub sync: Seconds,
}

impl Burst {
    pub fn bytes(&self) -> Bytes {
        Bytes((self.writes.len() * BLOCK) as f64)
    }

    /// How long it took to write the first `blocks`.
    pub fn time_of(&self, blocks: usize) -> Seconds {
        self.writes[..blocks].last().copied().unwrap_or_default()
    }

    pub fn writing(&self) -> Seconds {
        self.time_of(self.writes.len())
    }
}

pub struct Writer<'a> {
    dir: &'a Path,
    stop: &'a AtomicBool,
    block: Block,
}

impl<'a> Writer<'a> {
    pub fn new(dir: &'a Path, stop: &'a AtomicBool) -> Self {
        Self { dir, stop, block: Block::new(BLOCK) }
    }

    /// The median time of a small write and a sync, over `samples` or as many as fit by `deadline`.
    pub fn sync_latency(&mut self, samples: usize, deadline: Seconds) -> io::Result<Seconds> {
        let (file, mut times) = (scratch_file(self.dir)?, Vec::new());
        while times.is_empty() || (times.len() < samples && clock() < deadline) {
            times.push(time(|| self.write(&file, ALIGNMENT).and_then(|()| file.sync_data()))?);
        }
        times.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(times[(times.len() - 1) / 2])
    }

    /// Writes the whole blocks in `size` to a new file, takes the step, and syncs.
    pub fn burst(&mut self, size: Bytes, step: Step) -> io::Result<Burst> {
        let file = scratch_file(self.dir)?;
        let (start, blocks) = (clock(), (size.0 as usize / BLOCK).max(1));
        let writes = (0..blocks).map(|_| self.write(&file, BLOCK).map(|()| clock() - start));
        Ok(Burst {
            writes: writes.collect::<io::Result<_>>()?,
            step: time(|| match step {
                Step::Nothing => Ok(()),
                Step::WriteBack => write_back(&file),
                Step::Close => close(file.try_clone()?),
            })?,
            sync: time(|| file.sync_data())?,
        })
    }

    fn write(&mut self, mut file: &File, length: usize) -> io::Result<()> {
        if self.stop.load(Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        file.write_all(&self.block.bytes()[..length])
    }
}

fn time(work: impl FnOnce() -> io::Result<()>) -> io::Result<Seconds> {
    let start = clock();
    work().map(|()| clock() - start)
}

fn write_back(file: &File) -> io::Result<()> {
    const FLAGS: u32 = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
    if unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, FLAGS) } == 0 {
        return Ok(());
    }
    // Where the call does not exist it drains nothing, and that is a finding, not a failure.
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::Unsupported { Ok(()) } else { Err(error) }
}

/// Dropping a file would hide the write error that a close can report.
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is owned here, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
