//! Turns the daemon's terms for a phase into budget at one gate.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_core::{Rate, Seconds};
use ebbtide_native::layout::{GATE_FLUSH, GATE_LIMITED, GATE_PAUSED, Gate};

use super::meter::Reading;
use super::watch::Watch;
use crate::SMALL_BURST;
use crate::wire::Terms;

/// Unused budget is kept for this long.
const BURST_CREDIT: Seconds = Seconds(0.02);
/// Long calls are split into pieces that take about this long.
const PIECE_TIME: Seconds = Seconds(0.025);
pub const SMALLEST_PIECE: u64 = 1 << 20;
const LARGEST_PIECE: u64 = 256 << 20;

#[derive(Default)]
pub struct Valve {
    limit: Option<Rate>,
    set_at: Seconds,
    moved: u64,
    /// Bytes per second and thread, cached or not, smoothed.
    pace: Rate,
}

impl Valve {
    /// Whether threads have reason to stand at the gate.
    pub fn is_closed(&self) -> bool {
        self.limit.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.limit == Some(Rate::ZERO)
    }

    pub fn set(
        &mut self,
        now: Seconds,
        gate: &Gate,
        terms: Terms,
        reading: &Reading,
        watch: &Watch,
    ) {
        let elapsed = now - std::mem::replace(&mut self.set_at, now);
        self.size_pieces(gate, reading, elapsed, terms.flush);
        let limit = terms.limit.filter(|rate| *rate >= 0.0).map(Rate);
        let before = std::mem::replace(&mut self.limit, limit);
        let allowance = SMALL_BURST.saturating_sub(watch.bytes_asked()) as i64;
        match (before.filter(|_| watch.in_phase()), limit) {
            (None, Some(_)) => gate.budget.store(allowance, SeqCst),
            (Some(earned_at), Some(rate)) => {
                let most = allowance.max((rate * BURST_CREDIT).0 as i64);
                let earned = (earned_at * elapsed).0 as i64;
                let _ = gate.budget.fetch_update(SeqCst, SeqCst, |budget| {
                    Some(budget.saturating_add(earned).min(most))
                });
            }
            (_, None) => {}
        }
        let flags = if limit.is_some() { GATE_LIMITED } else { 0 }
            | if self.is_paused() { GATE_PAUSED } else { 0 }
            | if terms.flush { GATE_FLUSH } else { 0 };
        let changed = gate.flags.load(Relaxed) != flags && gate.flags.swap(flags, SeqCst) != flags;
        if changed || (reading.waiting > 0 && gate.budget.load(SeqCst) > 0) {
            gate.wake();
        }
    }

    fn size_pieces(&mut self, gate: &Gate, reading: &Reading, elapsed: Seconds, flushes: bool) {
        let moved = reading.moved.saturating_sub(std::mem::replace(&mut self.moved, reading.moved));
        if reading.in_call > 0 || moved > 0 {
            let pace = Rate(moved as f64 / elapsed.0.max(1e-3) / f64::from(reading.threads.max(1)));
            self.pace += (pace - self.pace) * (elapsed / (PIECE_TIME * 4.0)).min(1.0);
        }
        // A flushed piece takes as long as storage does, however fast the cache has been so far.
        let pace = if flushes {
            self.pace.min(reading.rate / f64::from(reading.threads.max(1)))
        } else {
            self.pace
        };
        let piece = ((pace * PIECE_TIME).0 as u64).clamp(SMALLEST_PIECE, LARGEST_PIECE);
        let piece = 1 << piece.ilog2();
        if gate.piece.load(Relaxed) != piece {
            gate.piece.store(piece, Relaxed);
        }
    }
}
