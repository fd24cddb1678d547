//! What an agent decides for one channel, that is, one target and direction of its job.
//!
//! Threads' counts become a [`Reading`]. A [`ChannelState`] finds the phases in those, says what the daemon
//! is to hear, and turns the daemon's terms into a [`Setting`] for the shim.

mod announcements;
mod backlog;
mod bucket;
mod detector;
mod interval;
mod limiter;
mod meter;
mod mount;

pub use announcements::RankActivity;
use backlog::Backlog;
pub use backlog::{CacheCounts, CacheSetting};
pub use bucket::Refill;
use bucket::TokenBucket;
pub use detector::{BRISK, FinishedPhase, PhaseDetector};
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_wire::{Permits, Report, Terms};
pub use interval::sync_interval;
pub use limiter::{LimitCounts, LimitSetting, Limiter};
pub use meter::{Counts, Doing, GateState, Reading, SHORTEST_CYCLE, ThreadMeter};
pub use mount::{Cache, Probe};

use crate::SMALL_BURST;

/// How often an agent looks at its job during a burst.
pub const TICK: Seconds = Seconds(0.005);
/// Long calls are split into pieces that take about this long.
const PIECE_TIME: Seconds = Seconds(0.025);
pub const SMALLEST_PIECE: u64 = 1 << 20;
const LARGEST_PIECE: u64 = 256 << 20;

/// What the node can tell of a mount without measuring it.
#[derive(Clone, Copy, Debug, Default)]
pub struct MountHints {
    /// Its type is one whose `close` usually waits for storage.
    pub close_waits: bool,
    /// The dirty bytes from which the kernel writes back by itself, if that is known.
    pub dirty_threshold: Option<Bytes>,
    /// On Lustre, the size of a full request, or zero if that is not known.
    pub lustre_request: Option<Bytes>,
}

/// What the shim is to do on a channel until the next step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    pub gate: GateState,
    pub refill: Refill,
    /// Longer calls are split.
    pub piece: u64,
    pub cache: CacheSetting,
}

#[derive(Default)]
pub struct ChannelState {
    pub detector: PhaseDetector,
    /// Of the phase in progress, once the daemon has been told of it.
    pub terms: Option<Terms>,
    bucket: TokenBucket,
    backlog: Backlog,
    last: Reading,
    elapsed: Seconds,
    read_at: Seconds,
    /// Bytes per second and thread, cached or not, smoothed.
    pace: Rate,
}

impl ChannelState {
    pub fn new(hints: MountHints) -> Self {
        Self { backlog: Backlog::new(hints), ..Self::default() }
    }

    pub fn gate(&self) -> GateState {
        self.bucket.state()
    }

    pub fn is_on_lustre(&self) -> bool {
        self.backlog.is_on_lustre()
    }

    /// They hold until others come, or terms that say otherwise.
    pub fn permit(&mut self, permits: Permits) {
        self.backlog.permit(permits);
    }

    /// Takes a look at the channel. Returns the phase that has just ended, if one has.
    pub fn update(
        &mut self,
        now: Seconds,
        reading: Reading,
        rank_activity: RankActivity,
        cache: &CacheCounts,
    ) -> Option<FinishedPhase> {
        self.elapsed = now - std::mem::replace(&mut self.read_at, now);
        let before = std::mem::replace(&mut self.last, reading);
        let moved = Bytes::from(reading.moved.saturating_sub(before.moved));
        if reading.in_call > 0 || moved > Bytes::ZERO {
            let pace = moved / self.elapsed.max(Seconds(1e-3)) / f64::from(reading.threads.max(1));
            self.pace += (pace - self.pace) * (self.elapsed / (PIECE_TIME * 4.0)).min(1.0);
        }
        self.detector.hear(rank_activity, cache.synced_at);
        let finished = self.detector.update(now, reading);
        self.backlog.update(self.elapsed, &before, &reading, &self.detector, cache);
        debug_assert!(
            reading.waiting + reading.in_call <= reading.threads
                && reading.syncing <= reading.in_call
        );
        finished
    }

    /// The report to send now, if the daemon is due one.
    pub fn report(&mut self, now: Seconds, unhindered: bool) -> Option<Report> {
        let terms = self.terms?;
        let report = self.detector.report(now, terms.contended, unhindered)?;
        let (mount, is_unverified) = self.backlog.findings();
        let rate = if is_unverified && self.backlog.is_probing() { 0.0 } else { report.rate };
        Some(Report { phase: terms.phase, rate, mount, is_unverified, ..report })
    }

    /// Comes after each [`ChannelState::update`], with the terms that are in force.
    pub fn set(&mut self, terms: Terms) -> Setting {
        let limit = terms.limit.filter(|rate| *rate >= 0.0).map(Rate);
        let allowance = SMALL_BURST.saturating_sub(self.detector.bytes_asked());
        let refill = self.bucket.set(self.elapsed, limit, allowance, self.detector.in_phase());
        let cache = self.backlog.set(&terms, &self.last, self.detector.drain_due_in.is_some());
        let piece = ((self.pace * PIECE_TIME).0 as u64).min(cache.longest_call());
        let piece = 1 << piece.clamp(SMALLEST_PIECE, LARGEST_PIECE).ilog2();
        debug_assert!(
            limit.is_some() || self.gate() == GateState::Open,
            "a gate is shut without a grant that says so"
        );
        debug_assert!(
            cache.writes_back || (cache.client_window.is_none() && cache.probe_at.is_none()),
            "the shim would sync without leave"
        );
        debug_assert!(cache.chunk.0.is_finite() && cache.chunk > Bytes::ZERO);
        Setting { gate: self.gate(), refill, piece, cache }
    }
}
