//! The Scheduler: a state machine from events and the time to grants.
//!
//! Its state changes only at events and at its own deadlines, and it acts on each deadline as of
//! that deadline, however late it is asked. So its decisions don't depend on how often that is.
//! A decision costs O(log phases) for each phase that holds bandwidth, or in a crowd for each that it changes.
//! Waiting phases are not touched.

mod crowd;
mod decide;
mod deferral;
mod invariants;
mod queue;
mod sharing;
mod stripes;
mod turn;
mod weighted_share;

use std::collections::BTreeSet;
use std::sync::Arc;

use crowd::{CROWD, IN_ROTATION, Parked};
use deferral::Deferral;
use queue::Queue;
pub use sharing::Sharing;
use sharing::Storage;
use turn::{Turn, size_of};

use crate::forecast::SizeForecast;
use crate::model::{Grant, JobId, Past, Phase, Request, TargetId, grown};
use crate::policy::Policy;
use crate::units::{Bytes, Ordered, Rate, Seconds};

/// The choices that are independent of a policy's order.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub sharing: Sharing,
    /// Started phases keep their turn, even under a policy that interrupts.
    pub keep_started: bool,
    /// The most that a phase is paused or capped in all. After that it runs freely.
    pub max_wait: Seconds,
}

impl Default for Rules {
    fn default() -> Self {
        Self { sharing: Sharing::Fill, keep_started: false, max_wait: Seconds::UNLIMITED }
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Declares a target, before any phase uses it, or changes it. Nobody is held back for a target
    /// that is not enforced. The bandwidth is finite and more than zero.
    Target { target: TargetId, bandwidth: Rate, enforced: bool },
    /// A plan takes this much of a declared target for now. Phases get what is left.
    Reserved { target: TargetId, rate: Rate },
    /// The job started at `at`, which may be long past. Without this, it starts with its first phase.
    Joined { job: JobId, at: Seconds },
    /// Ends the job's previous phase, if that is still in progress.
    Began { job: JobId, request: Request },
    /// The rest of the phase goes to these targets, which are in order, without repeats and not none. If it
    /// `runs_ahead`, it goes on where it has bandwidth while it waits elsewhere. Otherwise it keeps them in step,
    /// as a phase does at first.
    Spread { job: JobId, targets: Arc<[TargetId]>, runs_ahead: bool },
    /// Corrects the Scheduler's own reckoning of the bytes moved in this phase.
    Progressed { job: JobId, moved: Bytes },
    /// The phase was held for this long before it began here, which counts toward `max_wait`.
    Waited { job: JobId, time: Seconds },
    /// The job has changed its word on the phase's size, or taken it back.
    Sized { job: JobId, bytes: Option<Bytes> },
    /// The job expects the phase to be of this size, and may be wrong.
    Hinted { job: JobId, bytes: Bytes },
    /// While pinned, a phase that has bandwidth keeps its turn.
    Pinned { job: JobId, pinned: bool },
    /// The job does not wait for the phase before `until`, so until then the phase gets only what all
    /// others leave. A time that has come makes it an ordinary phase.
    Deferred { job: JobId, until: Seconds },
    /// With no demand the phase is idle: it leaves the queue, open, until it has a demand again.
    Changed { job: JobId, processes: u32, demand: Rate },
    /// The size counts toward the job's forecast, even if the phase had withdrawn or never begun.
    Ended { job: JobId, bytes: Bytes },
    /// The phase goes on unscheduled, or was too small to learn from.
    Withdrew { job: JobId },
    /// Forgets the job. Its id may then be used again.
    Left { job: JobId },
}

#[derive(Default)]
struct Job {
    forecast: SizeForecast,
    past: Option<Past>,
    /// Boxed, so that the phases in progress stay in the processor's cache however many jobs there are.
    turn: Option<Box<Turn>>,
}

pub struct Scheduler {
    policy: Box<dyn Policy>,
    rules: Rules,
    storage: Storage,
    jobs: Vec<Job>,
    changed_targets: BTreeSet<TargetId>,
    queue: Queue,
    timers: BTreeSet<(Ordered, JobId)>,
    now: Seconds,
    decisions: u64,
    starts: u64,
    /// The phases in progress.
    active: Vec<JobId>,
    /// A phase has begun or ended since the last decision.
    queue_changed: bool,
    /// The phases that hold bandwidth, but for those that are parked.
    running: Vec<JobId>,
    parked: Parked,
    /// Among the phases in progress, the last that was placed afresh for having aged.
    aged: usize,
    /// The phases that the policy or a timer has named.
    woken: Vec<JobId>,
    /// The phases whose place may be out of date.
    stale: Vec<JobId>,
    /// The phases whose grant or timer may be out of date.
    touched: Vec<JobId>,
    /// The phases whose grant may differ from the one announced.
    news: Vec<JobId>,
    changes: Vec<(JobId, Grant)>,
}

impl Scheduler {
    pub fn new(mut policy: Box<dyn Policy>, rules: Rules) -> Self {
        policy.start(&rules);
        Self {
            rules: Rules { keep_started: rules.keep_started || !policy.interrupts(), ..rules },
            policy,
            storage: Storage::new(rules.sharing),
            jobs: Vec::new(),
            changed_targets: BTreeSet::new(),
            queue: Queue::default(),
            timers: BTreeSet::new(),
            now: Seconds::ZERO,
            decisions: 0,
            starts: 0,
            active: Vec::new(),
            queue_changed: false,
            running: Vec::new(),
            parked: Parked::default(),
            aged: 0,
            woken: Vec::new(),
            stale: Vec::new(),
            touched: Vec::new(),
            news: Vec::new(),
            changes: Vec::new(),
        }
    }

    /// Takes events that happened together at `now`, and returns the grants that changed. Every
    /// new phase gets one. Time never runs backwards: an earlier `now` counts as the latest seen.
    pub fn handle(
        &mut self,
        now: Seconds,
        events: impl IntoIterator<Item = Event>,
    ) -> &[(JobId, Grant)] {
        while let Some(deadline) = self.deadline().filter(|deadline| *deadline <= now) {
            self.now = self.now.max(deadline);
            self.ring_alarms();
        }
        let mut events = events.into_iter().peekable();
        if events.peek().is_some() {
            self.now = self.now.max(now);
            self.refresh_running();
            while let Some(event) = events.next() {
                let is_of_target = |event: &Event| matches!(event, Event::Target { .. });
                let ends_targets = is_of_target(&event) && !events.peek().is_some_and(is_of_target);
                self.apply(event);
                if ends_targets {
                    self.refresh_bandwidths();
                }
            }
            self.place_stale();
            if self.policy.deadline().is_some_and(|deadline| deadline <= self.now) {
                self.policy.wake(self.now, &mut self.woken);
                self.refresh_woken();
            }
            if std::mem::take(&mut self.queue_changed) && self.policy.ages() {
                let count = self.active.len();
                for _ in 0..if count <= CROWD { count } else { IN_ROTATION } {
                    self.aged = (self.aged + 1) % count;
                    self.update(self.active[self.aged], |turn| {
                        turn.place = None;
                        false
                    });
                }
            }
            self.decide();
        }
        self.changes.clear();
        for job in self.news.drain(..) {
            if let Some(turn) = &mut self.jobs[job.index()].turn
                && turn.announced.replace(turn.grant) != Some(turn.grant)
            {
                self.changes.push((job, turn.grant));
            }
        }
        if cfg!(debug_assertions) {
            self.check_invariants(now);
        }
        &self.changes
    }

    /// When to call [`Scheduler::handle`] again if nothing happens.
    pub fn deadline(&self) -> Option<Seconds> {
        if !self.woken.is_empty() {
            return Some(self.now);
        }
        match (self.timers.first().map(|(at, _)| Seconds(at.0)), self.policy.deadline()) {
            (Some(timer), Some(policy)) => Some(timer.min(policy)),
            (timer, policy) => timer.or(policy),
        }
    }

    /// Acts on the deadlines before `end` that only the policy has, for as long as they concern no phase. Returns
    /// the next deadline. A caller that knows of no event before `end` is spared those calls.
    pub fn idle_until(&mut self, end: Seconds) -> Option<Seconds> {
        let timer = self.timers.first().map_or(Seconds::UNLIMITED, |(at, _)| Seconds(at.0));
        while self.woken.is_empty()
            && let Some(at) = self.policy.deadline().filter(|at| *at < end.min(timer))
        {
            self.now = self.now.max(at);
            self.policy.wake(self.now, &mut self.woken);
        }
        self.deadline()
    }

    /// The job's phase in progress, with its progress as of the last decision that touched it.
    pub fn phase(&self, job: JobId) -> Option<&Phase> {
        Some(&self.jobs.get(job.index())?.turn.as_ref()?.phase)
    }

    pub fn grant(&self, job: JobId) -> Option<Grant> {
        Some(self.jobs.get(job.index())?.turn.as_ref()?.grant)
    }

    fn ring_alarms(&mut self) {
        if self.woken.is_empty() {
            self.policy.wake(self.now, &mut self.woken);
        }
        while let Some(&(at, job)) = self.timers.first().filter(|(at, _)| at.0 <= self.now.0) {
            self.timers.remove(&(at, job));
            let turn = self.jobs[job.index()].turn.as_mut().expect("a timer belongs to a phase");
            match turn.deferral {
                Some(Deferral { until, .. }) => {
                    turn.timer = None;
                    self.defer(job, until);
                }
                None => turn.ring(self.now, &self.rules),
            }
            self.woken.push(job);
        }
        if !self.woken.is_empty() {
            self.refresh_running();
            self.refresh_woken();
            self.decide();
        }
    }

    fn refresh_woken(&mut self) {
        for index in 0..self.woken.len() {
            self.update(self.woken[index], |_| false);
        }
        self.woken.clear();
    }

    fn refresh_running(&mut self) {
        for index in 0..self.running.len() {
            self.update(self.running[index], |_| false);
        }
        self.rotate_parked();
    }

    /// Once for all the targets that have changed together.
    fn refresh_bandwidths(&mut self) {
        let changed = std::mem::take(&mut self.changed_targets);
        for index in 0..self.active.len() {
            let job = self.active[index];
            let targets = &self.phase(job).expect("it is in progress").targets;
            if targets.iter().any(|target| changed.contains(target)) {
                let bandwidth = self.storage.bandwidth(targets);
                self.update(job, |turn| {
                    turn.phase.bandwidth = bandwidth;
                    false
                });
            }
        }
    }

    fn apply(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Target { target, bandwidth, enforced } => {
                self.storage.set(target, bandwidth, enforced);
                self.policy.bandwidth_changed(now, target, bandwidth);
                self.changed_targets.insert(target);
            }
            Event::Reserved { target, rate } => self.storage.reserve(target, rate),
            Event::Joined { job, at } => {
                grown(&mut self.jobs, job.index()).past = Some(Past::starting(at.min(now)));
            }
            Event::Began { job, request } => self.begin(job, request),
            Event::Spread { job, targets, runs_ahead } => self.spread(job, targets, runs_ahead),
            Event::Progressed { job, moved } => self.update(job, |turn| {
                let moved = turn.since_deferral(moved);
                let moved =
                    turn.stripes.as_mut().map_or(moved, |it| it.correct(&turn.phase, moved));
                turn.phase.moved = moved;
                // It may have outgrown its forecast only by the Scheduler's reckoning.
                let first = turn.first_size;
                let still_holds =
                    turn.phase.size.is_guess() && !first.is_guess() && moved < first.outgrown_at();
                if still_holds {
                    turn.phase.size = first;
                }
                still_holds
            }),
            Event::Waited { job, time } => self.update(job, |turn| {
                turn.phase.held += time;
                false
            }),
            Event::Sized { job, bytes } => {
                let forecast = self.jobs.get(job.index()).and_then(|job| job.forecast.next());
                self.resize(job, bytes, forecast);
            }
            Event::Hinted { job, bytes } => self.resize(job, None, Some(bytes)),
            Event::Pinned { job, pinned } => {
                let keep_started = self.rules.keep_started;
                self.update(job, |turn| {
                    turn.is_pinned = pinned;
                    turn.started.take_if(|_| !pinned && !keep_started);
                    false
                });
            }
            Event::Deferred { job, until } => self.defer(job, until),
            Event::Changed { job, processes, demand } => self.update(job, |turn| {
                if demand <= Rate::ZERO {
                    turn.idle_since.get_or_insert(now);
                    return false;
                }
                turn.idle_since = None;
                (turn.phase.processes, turn.phase.demand) = (processes.max(1), demand);
                true
            }),
            Event::Ended { job, bytes } => {
                self.end(job, Some(bytes));
                grown(&mut self.jobs, job.index()).forecast.record(bytes);
            }
            Event::Withdrew { job } => self.end(job, None),
            Event::Left { job } => {
                self.end(job, None);
                self.policy.left(now, job);
                *grown(&mut self.jobs, job.index()) = Job::default();
            }
        }
    }

    fn resize(&mut self, job: JobId, told: Option<Bytes>, forecast: Option<Bytes>) {
        self.update(job, |turn| {
            let [told, forecast] = [told, forecast].map(|all| Some(turn.since_deferral(all?)));
            turn.phase.size = size_of(told, forecast, turn.phase.bandwidth);
            turn.first_size = turn.phase.size;
            true
        });
    }

    fn begin(&mut self, job: JobId, request: Request) {
        self.end(job, None);
        let record = grown(&mut self.jobs, job.index());
        let bandwidth = self.storage.bandwidth(&request.targets);
        let idle = request.demand <= Rate::ZERO;
        let mut past = record.past.unwrap_or(Past::starting(self.now));
        past.computed += self.now - past.computing_since;
        let phase = Phase {
            job,
            targets: request.targets,
            asked_at: self.now,
            size: size_of(
                request.bytes,
                request.bytes.or_else(|| record.forecast.next()),
                bandwidth,
            ),
            moved: Bytes::ZERO,
            nodes: request.nodes.max(1),
            processes: request.processes.max(1),
            demand: if idle { Rate::UNLIMITED } else { request.demand },
            bandwidth,
            held: Seconds::ZERO,
            past,
        };
        let turn = record.turn.insert(Box::new(Turn::new(phase, self.active.len())));
        self.active.push(job);
        self.queue_changed = true;
        turn.round = request.round;
        turn.idle_since = idle.then_some(self.now);
        self.policy.began(self.now, &turn.phase);
        self.update(job, |_| false);
    }

    fn end(&mut self, job: JobId, bytes: Option<Bytes>) {
        let Some(record) = self.jobs.get_mut(job.index()) else { return };
        let Some(turn) = &mut record.turn else { return };
        turn.reckon(self.now);
        turn.phase.moved = bytes.map_or(turn.phase.moved, |all| turn.since_deferral(all));
        match &turn.queue_entry {
            Some(queue_entry) if turn.is_parked => self.parked.remove(queue_entry),
            Some(queue_entry) => self.queue.remove(queue_entry),
            None => {}
        }
        if let Some((at, _)) = turn.timer {
            self.timers.remove(&(Ordered(at.0), job));
        }
        let (at, slot) = (turn.idle_since.unwrap_or(self.now), turn.slot);
        match turn.deferral {
            Some(_) => turn.end_deferral(at),
            None => self.policy.ended(self.now, &turn.phase, at),
        }
        record.past = Some(Past::after(&turn.phase, at));
        record.turn = None;
        self.active.swap_remove(slot);
        if let Some(moved) = self.active.get(slot) {
            self.jobs[moved.index()].turn.as_mut().expect("it is in progress").slot = slot;
        }
        self.queue_changed = true;
    }

    /// Brings a phase up to now, applies `change` (which says whether it revised the phase), and
    /// marks the phase to be placed again.
    fn update(&mut self, job: JobId, change: impl FnOnce(&mut Turn) -> bool) {
        let Some(turn) = self.jobs.get_mut(job.index()).and_then(|job| job.turn.as_mut()) else {
            return;
        };
        turn.reckon(self.now);
        if std::mem::take(&mut turn.is_parked) {
            self.parked.remove(&turn.queue_entry.take().expect("a parked phase has a place"));
        }
        if (change(turn) | turn.grow()) && turn.deferral.is_none() {
            self.policy.revised(self.now, &turn.phase);
        }
        if !std::mem::replace(&mut turn.is_stale, true) {
            self.stale.push(job);
        }
    }
}
