//! Measures what storage delivers to more and more writers at once, and fits the simulator's model.
//!
//! Each writer's file is removed as soon as it is open, so nothing is left however the process ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, ensure};
use ebbtide_core::{Bytes, Rate, Seconds};
use rustix::fs::{OFlags, fcntl_setfl};
use serde::Serialize;

use crate::block::Block;
use crate::harness::free_space;
use crate::workload::clock;

pub(crate) const BLOCK: usize = 1 << 20;
/// Without `O_DIRECT`, a writer syncs after this many blocks.
const SYNC_EVERY: u64 = 8;
/// A rate this close to the best has filled the storage.
const FULL: f64 = 0.9;
/// A loss smaller than this is taken for noise.
const NOISE: f64 = 0.03;

/// A file with no name, which goes when it is closed.
pub(crate) fn scratch_file(dir: &Path) -> io::Result<File> {
    tempfile::tempfile_in(dir)
}

/// A measurement leaves half of the free space to others.
pub(crate) fn usable_space(dir: &Path, most: Bytes) -> io::Result<Bytes> {
    Ok(most.min(free_space(dir)? * 0.5))
}

pub struct Probe {
    files: Vec<File>,
    /// What the files may come to. Writers start over within it.
    space: Bytes,
    /// If not, the page cache is defeated by syncing.
    pub is_direct: bool,
}

impl Probe {
    pub fn open(dir: &Path, writers: u32, space: Bytes) -> anyhow::Result<Self> {
        let files: io::Result<Vec<File>> = (0..writers).map(|_| scratch_file(dir)).collect();
        let files = files.with_context(|| format!("cannot write in {dir:?}"))?;
        let space = usable_space(dir, space)?;
        let needed = Bytes(f64::from(writers) * BLOCK as f64);
        ensure!(
            space >= needed,
            "{writers} writers need {needed}, and may use {space}: the lesser of --space and half \
             of what is free in {dir:?}"
        );
        // Some file systems take the flag and refuse the write.
        let is_direct = files.iter().all(|file| fcntl_setfl(file, OFlags::DIRECT).is_ok())
            && files[0].write_all_at(Block::new(BLOCK).bytes(), 0).is_ok();
        if !is_direct {
            files.iter().try_for_each(|file| fcntl_setfl(file, OFlags::empty()))?;
        }
        Ok(Self { files, space, is_direct })
    }

    /// The total rate of `writers` threads over about `time`, or less once `stop` is set.
    pub fn measure(&self, writers: u32, time: Seconds, stop: &AtomicBool) -> io::Result<Rate> {
        self.files.iter().try_for_each(|file| file.set_len(0))?;
        let blocks = (self.space.0 / f64::from(writers)) as u64 / BLOCK as u64;
        let barrier = Barrier::new(writers as usize);
        let write = |file: &File| -> io::Result<(Seconds, Seconds, u64)> {
            let mut block = Block::new(BLOCK);
            barrier.wait();
            let (start, mut written) = (clock(), 0);
            while written == 0 || (clock() - start < time && !stop.load(Relaxed)) {
                file.write_all_at(block.bytes(), written % blocks * BLOCK as u64)?;
                written += 1;
                if !self.is_direct && written % SYNC_EVERY.min(blocks) == 0 {
                    file.sync_data()?;
                }
            }
            file.sync_data()?;
            Ok((start, clock(), written))
        };
        let spans: io::Result<Vec<_>> = thread::scope(|scope| {
            let files = self.files.iter().take(writers as usize);
            let threads: Vec<_> = files.map(|file| scope.spawn(|| write(file))).collect();
            threads.into_iter().map(|thread| thread.join().expect("a writer panicked")).collect()
        });
        let (start, end, blocks) = (spans?.into_iter())
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 + b.2))
            .expect("there is a writer");
        Ok(Bytes::from(blocks * BLOCK as u64) / (end - start))
    }
}

/// The rates that one number of writers reached.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rung {
    pub writers: u32,
    /// The median.
    pub bytes_per_s: Rate,
    pub least_bytes_per_s: Rate,
    pub most_bytes_per_s: Rate,
}

impl Rung {
    pub fn new(writers: u32, mut rates: Vec<Rate>) -> Self {
        rates.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self {
            writers,
            bytes_per_s: rates[rates.len() / 2],
            least_bytes_per_s: rates[0],
            most_bytes_per_s: rates[rates.len() - 1],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Fit {
    pub bandwidth_bytes_per_s: Rate,
    pub process_bytes_per_s: Rate,
    /// The fewest writers that fill the storage. That many count as one job.
    pub writers_to_fill: u32,
    /// Unknown unless more writers than that were tried.
    pub interference: Option<f64>,
}

impl Fit {
    /// The rungs rise from one writer.
    pub fn of(rungs: &[Rung]) -> Self {
        let best = rungs.iter().map(|rung| rung.bytes_per_s).fold(Rate::ZERO, Rate::max);
        let first = rungs.iter().position(|rung| rung.bytes_per_s >= best * FULL).unwrap_or(0);
        let (filling, beyond) = (rungs[first].writers, &rungs[first + 1..]);
        // Least squares through the origin: best ÷ rate − 1 = interference × (jobs − 1).
        let (mut products, mut squares, mut last_loss) = (0.0, 0.0, 0.0);
        for rung in beyond {
            let others = f64::from(rung.writers) / f64::from(filling) - 1.0;
            last_loss = best / rung.bytes_per_s - 1.0;
            products += others * last_loss;
            squares += others * others;
        }
        let interference = if last_loss < NOISE { 0.0 } else { products / squares };
        Self {
            bandwidth_bytes_per_s: best,
            process_bytes_per_s: rungs[0].bytes_per_s,
            writers_to_fill: filling,
            interference: (!beyond.is_empty()).then_some(interference),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(rate: impl Fn(f64) -> f64) -> Fit {
        Fit::of(&[1, 2, 4, 8, 16, 32].map(|n| Rung::new(n, vec![Rate(rate(n.into()))])))
    }

    #[test]
    fn recovers_the_model_that_made_the_rates() {
        let found = fit(|n| (25.0 * n).min(100.0 / (1.0 + 0.05 * (n / 4.0 - 1.0).max(0.0))));
        assert_eq!((found.bandwidth_bytes_per_s.0, found.process_bytes_per_s.0), (100.0, 25.0));
        assert_eq!(found.writers_to_fill, 4);
        assert!((found.interference.unwrap() - 0.05).abs() < 1e-12);
    }

    #[test]
    fn noise_is_no_interference_and_unfilled_storage_shows_none() {
        assert_eq!(fit(|n| 100.0 - n / 20.0).interference, Some(0.0));
        assert_eq!(fit(|n| n).interference, None);
    }
}
