//! What an agent decides for one target's allowance: how the shim is to keep to it, and what the job demands.

use ebbtide_core::units::{KIB, MIB};
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_wire::{Allowance, Demand, Permits, Resource, Use};

use super::{Reading, Setting};

/// Time that goes unused is kept for this long, so that a job with uneven calls reaches its rate. Under a
/// brake that would let the queue at the storage fill up again after each pause.
const CREDIT: Seconds = Seconds(0.05);
const CREDIT_UNDER_BRAKE: Seconds = Seconds(0.004);
/// Long calls are made in pieces that cost about this long.
const PIECE_TIME: Seconds = Seconds(0.02);
const PIECE_TIME_UNDER_BRAKE: Seconds = Seconds(0.001);
const SMALLEST_PIECE: Bytes = Bytes(64.0 * KIB);
const LARGEST_PIECE: Bytes = Bytes(256.0 * MIB);
/// A job presses if it waits for this share of its time, and is hungry if storage takes this share.
const PRESSING: f64 = 0.05;
const HUNGRY: f64 = 0.5;
/// For this long after it has pressed, its writes leave the page cache as they come.
const PACED_FOR: Seconds = Seconds(2.0);

/// What the shim is to do about one rate.
#[derive(Clone, Copy, Debug, Default)]
pub struct LimitSetting {
    pub rate: Option<f64>,
    pub credit: Seconds,
    pub piece: Option<Bytes>,
    pub counts_small: bool,
}

/// What the shim has counted of one rate, since the job began.
#[derive(Clone, Copy, Debug, Default)]
pub struct LimitCounts {
    pub spent: f64,
    pub waited: Seconds,
    /// How far the job is ahead of its rate.
    pub debt: Seconds,
    /// A thread has begun to wait since the job was last reported not to press.
    pub has_begun_to_wait: bool,
}

#[derive(Default)]
pub struct Limiter {
    allowance: Allowance,
    permits: Permits,
    /// By resource, what had been paid for and waited at the last report.
    reported: [(f64, Seconds); 2],
    /// Since then: the time, the part of it that the job was hungry, and its most threads in a burst.
    window: (Seconds, Seconds, u32),
    /// By now and by the last report: the bytes that storage has moved, and those that it has or will.
    stored: ([u64; 2], Option<[u64; 2]>),
    was_hungry: bool,
    pressed_at: Option<Seconds>,
}

impl Limiter {
    pub fn allow(&mut self, allowance: Option<&Allowance>, permits: Permits) {
        self.allowance.clone_from(allowance.unwrap_or(&Allowance::default()));
        self.permits = permits;
        if allowance.is_none() {
            (self.window, self.stored.1, self.was_hungry) = Default::default();
        }
    }

    pub fn setting(&self, resource: Resource) -> LimitSetting {
        let is_brake = self.allowance.is_brake;
        LimitSetting {
            rate: self.allowance.rates()[resource as usize],
            credit: if is_brake && resource == Resource::Bytes {
                CREDIT_UNDER_BRAKE
            } else {
                CREDIT
            },
            piece: self.piece().filter(|_| self.permits.splits && resource == Resource::Bytes),
            counts_small: is_brake,
        }
    }

    fn piece(&self) -> Option<Bytes> {
        let time = if self.allowance.is_brake { PIECE_TIME_UNDER_BRAKE } else { PIECE_TIME };
        let piece =
            (Rate(self.allowance.rates()[0]?) * time).max(SMALLEST_PIECE).min(LARGEST_PIECE);
        Some(Bytes::from(1_u64 << (piece.0 as u64).ilog2()))
    }

    fn is_paced(&self, now: Seconds) -> bool {
        self.allowance.bytes_per_s.is_some()
            && self.pressed_at.is_some_and(|at| now - at < PACED_FOR)
    }

    /// Writes that were paced into the page cache would still leave it all at once, at the next sync.
    pub fn pace(&self, now: Seconds, setting: &mut Setting) {
        let is_paced = self.permits.writes_back && self.is_paced(now);
        if let Some(piece) = self.piece().filter(|_| is_paced) {
            let cache = &mut setting.cache;
            (cache.writes_back, cache.page_window) = (true, Some(Bytes(1.0)));
            cache.chunk = if self.allowance.is_brake { piece } else { cache.chunk.min(piece) };
        }
    }

    /// Takes a look at the target's reads and its writes, each with whether storage is serving them.
    pub fn observe(&mut self, elapsed: Seconds, channels: [(Reading, bool); 2]) {
        let is_hungry = channels
            .iter()
            .any(|(it, is_on_storage)| it.waiting > 0 || (it.in_call > 0 && *is_on_storage));
        let [(reads, _), (writes, _)] = channels;
        let threads = reads.threads.max(writes.threads);
        let stored = [writes.stored, writes.moved].map(|it| it.saturating_add(reads.stored));
        let (time, hungry, most) = self.window;
        let was_hungry = std::mem::replace(&mut self.was_hungry, is_hungry);
        self.window = (time + elapsed, hungry + elapsed * f64::from(was_hungry), most.max(threads));
        self.stored = (stored, self.stored.1.or(Some(stored)));
    }

    /// Since it was last asked, unless the job has done nothing here.
    pub fn demand(&mut self, now: Seconds, counts: [LimitCounts; 2]) -> Option<Demand> {
        let (time, hungry, processes) = std::mem::take(&mut self.window);
        let time = time.max(super::TICK);
        let [bytes, calls] = [0, 1].map(|index| {
            let (counts, rate) = (counts[index], self.allowance.rates()[index]);
            let paid = counts.spent - counts.debt.0 * rate.unwrap_or(0.0);
            let before = std::mem::replace(&mut self.reported[index], (paid, counts.waited));
            let presses = counts.has_begun_to_wait || counts.waited - before.1 >= time * PRESSING;
            Use { per_s: ((paid - before.0) / time.0).clamp(0.0, 1e17), presses }
        });
        if bytes.presses {
            self.pressed_at = Some(now);
        }
        // A client's cache tells of its bytes in lumps. Writes that are paced pass through it evenly.
        let (index, before) =
            (usize::from(self.is_paced(now)), self.stored.1.replace(self.stored.0));
        let stored = self.stored.0[index].saturating_sub(before.unwrap_or_default()[index]);
        let demand = Demand {
            filesystem: String::new(),
            bytes: Some(bytes),
            calls: Some(calls),
            stored_bytes_per_s: (stored as f64 / time.0).min(1e17),
            processes,
            is_hungry: hungry >= time * HUNGRY,
        };
        let is_active = bytes.want() + calls.want() > 0.0 || stored > 0 || processes > 0;
        is_active.then_some(demand)
    }
}
