//! What a job has asked of a file system in about a second.

use std::ops::{Add, Mul, Sub};

use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_wire::{CALL_KINDS, CallKind, Usage};

/// So many bytes in a second count as bandwidth, even if small calls have moved them.
const BULK: u64 = crate::SMALL_BURST;

/// Work of one kind that reached storage: calls or, for bulk reads and writes, bytes.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub kind: CallKind,
    pub amount: f64,
    /// Summed over threads for calls, so that it gives their latency. For bytes it is the job's.
    pub time: Seconds,
}

/// The time that a unit of each kind of work takes.
pub type Costs = [Option<Seconds>; CALL_KINDS];

/// What is asked of a file system each second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub bandwidth: Rate,
    /// How many small calls would be at a server at once, at their normal latency. Slow storage does not
    /// raise this, as it does the number that really are.
    pub demand: f64,
    pub calls: f64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bandwidth: self.bandwidth + other.bandwidth,
            demand: self.demand + other.demand,
            calls: self.calls + other.calls,
        }
    }
}

impl Mul<f64> for Load {
    type Output = Self;

    fn mul(self, by: f64) -> Self {
        Self { bandwidth: self.bandwidth * by, demand: self.demand * by, calls: self.calls * by }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

/// The most that has been kept up for some seconds. One second alone can show more than the storage takes, as a
/// client's cache fills.
#[derive(Default)]
pub struct Peak {
    last: [Rate; 2],
    pub most: Rate,
}

impl Peak {
    pub fn add(&mut self, rate: Rate) {
        let [older, old] = self.last;
        *self = Self { last: [old, rate], most: self.most.max(older.min(old).min(rate)) };
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub at: Seconds,
    pub span: Seconds,
    pub work: Vec<Work>,
    /// The share of the threads' time in small calls that is the job's.
    pub job_share: f64,
    pub load: Load,
    /// Of bytes that are known to have reached storage.
    pub stored: Rate,
}

impl Sample {
    pub fn new(at: Seconds, span: Seconds, usage: &Usage, normal: &Costs, capacity: Rate) -> Self {
        let small = usage.calls.iter().filter(|it| !it.kind().is_bulk() && it.server_calls > 0);
        let mut work = Vec::from_iter(small.map(|it| Work {
            kind: it.kind(),
            amount: it.server_calls as f64,
            time: Seconds(it.server_s),
        }));
        let at_normal = |work: &Work| {
            normal[work.kind as usize].map_or(work.time, |cost| work.time.min(cost * work.amount))
        };
        let demand = work.iter().map(at_normal).sum::<Seconds>() / span;
        let (mut stored, mut bandwidth) = (Rate::ZERO, Rate::ZERO);
        // Small calls have been counted one by one, and their few bytes fill no bandwidth.
        let has_bulk = usage.sum(CallKind::is_bulk).calls > 0;
        let counted = |bytes: u64| if has_bulk || bytes >= BULK { bytes } else { 0 };
        for (transfer, kind) in
            usage.transfers().into_iter().zip([CallKind::BulkRead, CallKind::BulkWrite])
        {
            // A sync lands all its bytes as it ends. Until then it may be taking all that there is.
            let (time, amount) = (Seconds(transfer.stalled_s), counted(transfer.stored) as f64);
            let landed = Bytes(amount) / span.max(time);
            let landing =
                Bytes::from(counted(transfer.in_flight)) / (span + Seconds(transfer.stuck_s));
            stored += landed;
            bandwidth +=
                landed.max(if capacity > Rate::ZERO { landing.min(capacity) } else { landing });
            let is_timed = has_bulk && amount > 0.0 && time > Seconds::ZERO;
            work.extend(is_timed.then_some(Work { kind, amount, time }));
        }
        let small = usage.sum(|kind| !kind.is_bulk());
        let job_share =
            if small.thread_s > 0.0 { (small.job_s / small.thread_s).min(1.0) } else { 1.0 };
        let calls = usage.sum(|_| true).calls as f64 / span.0;
        Self { at, span, work, job_share, load: Load { bandwidth, demand, calls }, stored }
    }

    /// The part of the job's run that this much of the work's time is.
    pub fn of_job(&self, work: &Work, time: Seconds) -> Seconds {
        if work.kind.is_bulk() { time } else { time * self.job_share }
    }
}
