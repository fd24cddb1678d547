//! Measures how a mount treats buffered writes: its bandwidth, its cache, whether closing a file
//! waits for storage, and what a sync takes.
//!
//! Bytes that a cache has taken cannot be recalled, so each burst is sized from the rate of those
//! before it. That keeps the whole within about ten seconds on slow storage with a large cache.

mod burst;
mod inference;

use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, ensure};
use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use serde::Serialize;

use crate::calibration::{scratch_file, usable_space};
use crate::workload::clock;
use burst::{Step, Writer};

/// All bursts together write no more than this, since some servers free space only much later.
const MOST_SPACE: Bytes = Bytes(2048.0 * MIB);
/// The long burst may write half of the space. Short ones are held to this share each, so that all
/// of them fit in the other half.
const SHORT_BURST_SHARE: f64 = 1.0 / 16.0;
/// The slowest storage that is planned for moves this in a fifth of a second.
const FIRST_BURST: Bytes = Bytes(MIB);
/// A rate limiter lets a first burst through at once, so one burst says little about a far larger one.
const MOST_GROWTH: f64 = 4.0;
/// A short burst takes about this long, which is far more than a busy machine delays a call.
const SHORT_BURST: Seconds = Seconds(0.3);
/// The long burst takes this long at most, so a cache that holds more is given as a lower bound.
const LONG_BURST: Seconds = Seconds(4.0);
/// With no cache to fill, or no time left, this is enough to give the bandwidth.
const LEAST_LONG_BURST: Seconds = Seconds(1.0);
/// Short bursts are repeated, because a busy machine can delay any one of them.
const ROUNDS: usize = 3;
const LATENCY_SAMPLES: usize = 15;

// Each stage stops repeating itself this long after the start, which matters where syncs are slow.
const LATENCY_ENDS: Seconds = Seconds(0.5);
const SIZING_ENDS: Seconds = Seconds(3.0);
const ROUNDS_END: Seconds = Seconds(3.5);
const ALL_ENDS: Seconds = Seconds(9.0);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheKind {
    None,
    /// The kernel's, which `sync_file_range` can write back in pieces.
    Page,
    /// The file system client's own, which only a sync or a close drains.
    Client,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Behaviour {
    /// Of one writer, counting the time until its bytes have reached storage.
    pub bytes_per_s: Rate,
    pub cache: CacheKind,
    /// How far buffered writes got ahead of storage.
    pub cache_bytes: Bytes,
    /// The writes ended before the cache was seen to fill.
    pub cache_is_lower_bound: bool,
    /// False with no cache, since nothing is left to wait for.
    pub close_waits: bool,
    /// Of a small write and an `fdatasync`.
    pub sync_latency_s: Seconds,
}

impl Behaviour {
    /// Fails soon after `stop` is set.
    pub fn measure(dir: &Path, stop: &AtomicBool) -> anyhow::Result<Self> {
        let cannot_write = || format!("cannot write in {dir:?}");
        scratch_file(dir).with_context(cannot_write)?;
        let space = usable_space(dir, MOST_SPACE).with_context(cannot_write)?;
        let needed = FIRST_BURST / SHORT_BURST_SHARE;
        ensure!(
            space >= needed,
            "measuring {dir:?} needs {needed}, and half of what is free there is {space}"
        );
        let mut probe = Probe { writer: Writer::new(dir, stop), space, start: clock() };
        probe.measure().with_context(cannot_write)
    }
}

struct Probe<'a> {
    writer: Writer<'a>,
    space: Bytes,
    start: Seconds,
}

impl Probe<'_> {
    fn elapsed(&self) -> Seconds {
        clock() - self.start
    }

    fn measure(&mut self) -> std::io::Result<Behaviour> {
        let latency = self.writer.sync_latency(LATENCY_SAMPLES, self.start + LATENCY_ENDS)?;
        let size = self.short_burst_size(latency)?;
        let (mut written_back, mut closed) = (Vec::new(), Vec::new());
        while closed.is_empty() || (closed.len() < ROUNDS && self.elapsed() < ROUNDS_END) {
            written_back.push(self.writer.burst(size, Step::WriteBack)?);
            closed.push(self.writer.burst(size, Step::Close)?);
        }
        let cache = inference::cache_kind(&written_back, latency);
        let has_cache = cache != CacheKind::None;

        let left = ALL_ENDS - self.elapsed() - latency;
        let time = if has_cache { left.min(LONG_BURST) } else { Seconds::ZERO };
        let rate = inference::rate(written_back.iter().chain(&closed), latency);
        let size = (rate * time.max(LEAST_LONG_BURST)).min(self.space / 2.0);
        let long = self.writer.burst(size, Step::Nothing)?;

        let (cache_bytes, is_full) = inference::cache_size(&long, latency);
        Ok(Behaviour {
            bytes_per_s: inference::rate([&long], latency),
            cache,
            cache_bytes: if has_cache { cache_bytes } else { Bytes::ZERO },
            cache_is_lower_bound: has_cache && !is_full,
            close_waits: has_cache && inference::close_waits(&closed, latency),
            sync_latency_s: latency,
        })
    }

    /// Writes more and more, until it knows what storage moves in about [`SHORT_BURST`].
    fn short_burst_size(&mut self, latency: Seconds) -> std::io::Result<Bytes> {
        let mut size = FIRST_BURST;
        loop {
            let burst = self.writer.burst(size, Step::Nothing)?;
            let wanted = inference::rate([&burst], latency) * SHORT_BURST;
            let wanted = wanted.min(self.space * SHORT_BURST_SHARE).max(FIRST_BURST);
            size = size * MOST_GROWTH;
            if wanted <= size || self.elapsed() >= SIZING_ENDS {
                return Ok(wanted.min(size));
            }
        }
    }
}
