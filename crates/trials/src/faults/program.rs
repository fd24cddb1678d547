//! A program on one node, which uses the job's memory as the shim and the malleability library do.

use std::sync::atomic::Ordering::Relaxed;

use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Seconds};
use ebbtide_native::layout::*;
use ebbtide_native::mailbox::ORDER_OWN;
use ebbtide_node::agent::Threads;

use super::script::{CORES, ScriptedJob};

const CALL: Bytes = Bytes(MIB);
const ITERATIONS: u64 = 12;
const RESIZE_TAKES: Seconds = Seconds(0.15);
const PID: u32 = 1;

#[derive(Clone, Copy, Default)]
struct Thread {
    calls_left: u64,
    /// What is left of the call in progress, and when it began.
    call: Option<(Bytes, Seconds)>,
    waiting_since: Option<Seconds>,
    /// When its last call may return, at what rate of its limit that is, and when it last looked.
    debt: Option<(Seconds, u64, Seconds)>,
}

#[derive(Clone, Copy)]
struct Order {
    size: u32,
    at: u64,
    is_own: bool,
    span: u64,
}

pub struct Program {
    spec: ScriptedJob,
    threads: Vec<Thread>,
    /// Until the next control point.
    busy_for: Seconds,
    iteration: u64,
    order_taken: u32,
    order: Option<Order>,
    is_resizing: bool,
    pub is_frozen: bool,
    pub phases: u64,
    pub size: u32,
    pub own_size: u32,
    pub resizes: u32,
}

impl Threads for Program {
    fn state(&self, _: u32, _: u32) -> Option<char> {
        Some(if self.is_frozen { 'T' } else { 'S' })
    }
}

fn gate(job: &Job) -> &Gate {
    &job.gates[Channel::new(0, true).index()]
}

impl Thread {
    /// For the call that has just been made.
    fn pay(&mut self, now: Seconds, took: Seconds, limit: &Limit) {
        let rate = limit.rate.load(Relaxed);
        if rate > 0 {
            let earliest = now - took - Seconds::from_nanos(limit.credit_ns.load(Relaxed));
            let due_at = Seconds::from_nanos(limit.due_at.load(Relaxed)).max(earliest)
                + Seconds(CALL.0 * 1e3 / rate as f64);
            limit.due_at.store(due_at.nanos(), Relaxed);
            limit.spent.fetch_add(CALL.0 as u64, Relaxed);
            self.debt = Some((due_at, rate, now));
        }
    }

    fn wait_at_limit(&mut self, now: Seconds, job: &Job, is_leased: bool) {
        let (limit, Some((due_at, old, since))) = (&job.limits[0][LIMIT_BYTES], self.debt.take())
        else {
            return;
        };
        let since = since.nanos().max(limit.waited_until.swap(now.nanos(), Relaxed));
        limit.waited_ns.fetch_add(now.nanos().saturating_sub(since), Relaxed);
        let rate = limit.rate.load(Relaxed);
        if is_leased && rate > 0 && now < due_at {
            self.debt = Some((now + (due_at - now) * (old as f64 / rate as f64), rate, now));
            job.wakeup.fetch_add(limit.is_unpressed.swap(0, Relaxed), Relaxed);
        }
    }
}

impl Program {
    pub fn new(spec: ScriptedJob, job: &Job) -> Self {
        for (thread_counter, tid) in
            job.thread_counters[CHANNELS..][..spec.threads].iter().zip(PID..)
        {
            thread_counter.tid.store(tid, Relaxed);
            thread_counter.pid.store(PID, Relaxed);
            thread_counter.channel.store(Channel::new(0, true).index() as u32 + 1, Relaxed);
        }
        job.thread_counters_used.store((CHANNELS + spec.threads) as u32, Relaxed);
        if spec.is_malleable {
            let placement = format!("node{} {CORES} {CORES}\n", spec.host);
            job.mailbox
                .placement
                .iter()
                .zip(placement.bytes())
                .for_each(|(it, byte)| it.store(byte, Relaxed));
            job.mailbox.max_size.store(CORES, Relaxed);
            job.mailbox.owner.store(PID, Relaxed);
        }
        let program = Self {
            spec,
            threads: vec![Thread::default(); spec.threads],
            busy_for: Seconds::ZERO,
            iteration: 0,
            order_taken: 0,
            order: None,
            is_resizing: false,
            is_frozen: false,
            phases: 0,
            size: 1,
            own_size: 1,
            resizes: 0,
        };
        program.show(job);
        program
    }

    pub fn is_writing(&self) -> bool {
        self.threads.iter().any(|thread| thread.calls_left > 0 || thread.debt.is_some())
    }

    /// It stands at the gate, and moves nothing.
    pub fn is_held(&self) -> bool {
        !self.is_frozen
            && self.calls().next().is_none()
            && self.threads.iter().any(|thread| thread.waiting_since.is_some())
    }

    pub fn is_at_limit(&self) -> bool {
        !self.is_frozen && self.threads.iter().any(|thread| thread.debt.is_some())
    }

    pub fn is_paused(&self, job: &Job) -> bool {
        self.is_held() && gate(job).flags.load(Relaxed) & GATE_PAUSED != 0
    }

    /// What is left of each call in progress.
    pub fn calls(&self) -> impl Iterator<Item = Bytes> {
        self.threads.iter().filter(|_| !self.is_frozen).filter_map(|thread| Some(thread.call?.0))
    }

    pub fn write(&mut self, each: Bytes) {
        self.phases += 1;
        self.threads.iter_mut().for_each(|thread| thread.calls_left += (each / CALL).ceil() as u64);
    }

    /// Gives each call in progress these bytes, and starts those that the gate admits.
    pub fn serve(&mut self, now: Seconds, job: &Job, bytes: Bytes, obeys_for_ever: bool) {
        let (gate, lease) = (gate(job), job.lease_until.load(Relaxed));
        let is_leased =
            obeys_for_ever || (1..=2_000_000_000).contains(&lease.saturating_sub(now.nanos()));
        let is_limited = is_leased && gate.flags.load(Relaxed) & GATE_LIMITED != 0;
        let thread_counters = job.thread_counters[CHANNELS..].iter().filter(|_| !self.is_frozen);
        for (thread, thread_counter) in self.threads.iter_mut().zip(thread_counters) {
            thread.call.iter_mut().for_each(|(left, _)| *left -= bytes);
            if let Some((_, began)) = thread.call.take_if(|(left, _)| left.0 < 1.0) {
                thread.calls_left -= 1;
                thread_counter.moved.fetch_add(CALL.0 as u64, Relaxed);
                thread_counter.stalled_ns.fetch_add((now - began).nanos(), Relaxed);
                thread_counter.stored_at.store(now.nanos(), Relaxed);
                thread_counter.stored.fetch_add(CALL.0 as u64, Relaxed);
                thread_counter.pending.store(0, Relaxed);
                if is_leased {
                    thread.pay(now, now - began, &job.limits[0][LIMIT_BYTES]);
                }
            }
            thread.wait_at_limit(now, job, is_leased);
            if thread.call.is_some() || thread.debt.is_some() || thread.calls_left == 0 {
                continue;
            }
            if let Some(since) = thread.waiting_since.take() {
                thread_counter.waited_ns.fetch_add((now - since).nanos(), Relaxed);
            }
            if is_limited && gate.budget.load(Relaxed) <= 0 {
                thread.waiting_since = Some(now);
                thread_counter.state.store(THREAD_COUNTER_WAITING, Relaxed);
            } else {
                gate.budget.fetch_sub(if is_limited { CALL.0 as i64 } else { 0 }, Relaxed);
                thread.call = Some((CALL, now));
                thread_counter.state.store(THREAD_COUNTER_MOVING, Relaxed);
                thread_counter.pending.store(CALL.0 as u64, Relaxed);
                job.wakeup.fetch_add(1, Relaxed);
            }
        }
    }

    pub fn compute(&mut self, elapsed: Seconds, job: &Job) {
        if self.is_frozen || self.is_writing() {
            return;
        }
        self.busy_for -= elapsed;
        if self.busy_for > Seconds::ZERO {
            return;
        }
        if std::mem::take(&mut self.is_resizing) {
            self.resize(job);
        }
        self.take_order(job);
        if self.order.is_some_and(|order| order.at <= self.iteration) {
            (self.is_resizing, self.busy_for) = (true, RESIZE_TAKES);
            return;
        }
        self.iteration += 1;
        self.busy_for += self.iteration_time();
        self.show(job);
        if self.iteration.is_multiple_of(ITERATIONS) {
            self.write(self.spec.volume);
        }
    }

    fn iteration_time(&self) -> Seconds {
        self.spec.compute / ITERATIONS as f64 * (0.5 + 0.5 / f64::from(self.size))
    }

    fn show(&self, job: &Job) {
        let mailbox = &job.mailbox;
        if self.spec.is_malleable {
            mailbox.size.store(self.size, Relaxed);
            mailbox.own_size.store(self.own_size, Relaxed);
            mailbox.resizes.store(self.resizes, Relaxed);
            mailbox.iteration.store(self.iteration, Relaxed);
            mailbox.iteration_ns.store(self.iteration_time().nanos(), Relaxed);
        }
    }

    fn take_order(&mut self, job: &Job) {
        let mailbox = &job.mailbox;
        if std::mem::replace(&mut self.order_taken, mailbox.order.load(Relaxed)) != self.order_taken
        {
            self.order = Some(Order {
                size: mailbox.order_size.load(Relaxed),
                at: mailbox.order_at.load(Relaxed),
                is_own: mailbox.order_kind.load(Relaxed) == ORDER_OWN,
                span: mailbox.order_span.load(Relaxed).min(ITERATIONS),
            });
        }
    }

    fn resize(&mut self, job: &Job) {
        let order = self.order.take().expect("it resizes on an order");
        let before = std::mem::replace(&mut self.size, order.size);
        self.resizes += u32::from(before != order.size);
        self.own_size = if order.is_own { order.size } else { self.own_size };
        self.show(job);
        if order.span > 0 {
            self.order = Some(Order {
                size: before,
                at: self.iteration + order.span,
                is_own: false,
                span: 0,
            });
        } else {
            job.mailbox.answered.store(self.order_taken, Relaxed);
        }
        job.wakeup.fetch_add(1, Relaxed);
    }
}
