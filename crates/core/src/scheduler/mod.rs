//! The Scheduler: a state machine from events and the time to grants.
//!
//! Its state changes only at events and at its own deadlines, and it acts on each deadline as of
//! that deadline, however late it is asked. So its decisions don't depend on how often that is.
//! A decision costs O(log phases) for each phase that holds bandwidth; waiting ones are not touched.

mod line;
mod sharing;
mod turn;

use std::collections::BTreeSet;

use line::{Line, Spot, Tier};
pub use sharing::Sharing;
use sharing::Storage;
use turn::{Alarm, Turn, first_guess};

use crate::forecast::SizeForecast;
use crate::model::{Grant, JobId, Phase, Request, Size, TargetId, grown};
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
    /// Ends the job's previous phase, if that is still in progress.
    Began { job: JobId, request: Request },
    /// Corrects the Scheduler's own reckoning of the bytes moved in this phase.
    Progressed { job: JobId, moved: Bytes },
    /// With no demand the phase is idle: it leaves the line, open, until it has a demand again.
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
    turn: Option<Turn>,
}

pub struct Scheduler {
    policy: Box<dyn Policy>,
    rules: Rules,
    storage: Storage,
    jobs: Vec<Job>,
    line: Line,
    timers: BTreeSet<(Ordered, JobId)>,
    now: Seconds,
    decisions: u64,
    starts: u64,
    /// The phases that hold bandwidth.
    running: Vec<JobId>,
    /// The phases whose grant or timer may be out of date.
    touched: Vec<JobId>,
    /// The phases whose grant may differ from the one announced.
    news: Vec<JobId>,
    changes: Vec<(JobId, Grant)>,
}

impl Scheduler {
    pub fn new(policy: Box<dyn Policy>, rules: Rules) -> Self {
        Self {
            policy,
            rules,
            storage: Storage::new(rules.sharing),
            jobs: Vec::new(),
            line: Line::default(),
            timers: BTreeSet::new(),
            now: Seconds::ZERO,
            decisions: 0,
            starts: 0,
            running: Vec::new(),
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
            events.for_each(|event| self.apply(event));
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
        &self.changes
    }

    /// When to call [`Scheduler::handle`] again if nothing happens.
    pub fn deadline(&self) -> Option<Seconds> {
        let timer = self.timers.first().map(|(at, _)| Seconds(at.0));
        timer.into_iter().chain(self.policy.deadline()).reduce(Seconds::min)
    }

    /// The job's phase in progress, with its progress as of the last decision that touched it.
    pub fn phase(&self, job: JobId) -> Option<&Phase> {
        Some(&self.jobs.get(job.index())?.turn.as_ref()?.phase)
    }

    pub fn grant(&self, job: JobId) -> Option<Grant> {
        Some(self.jobs.get(job.index())?.turn.as_ref()?.grant)
    }

    fn ring_alarms(&mut self) {
        let mut changed = Vec::new();
        self.policy.wake(self.now, &mut changed);
        while let Some(&(at, job)) = self.timers.first().filter(|(at, _)| at.0 <= self.now.0) {
            self.timers.remove(&(at, job));
            let turn = self.jobs[job.index()].turn.as_mut().expect("a timer belongs to a phase");
            turn.reckon(self.now);
            // Set outright: rounding could leave the reckoning a hair short for ever.
            match turn.timer.take() {
                Some((_, Alarm::Reached(mark))) => turn.phase.moved = turn.phase.moved.max(mark),
                _ => turn.overdue = true,
            }
            changed.push(job);
        }
        if !changed.is_empty() {
            self.refresh_running();
            changed.into_iter().for_each(|job| self.update(job, |_| false));
            self.decide();
        }
    }

    fn refresh_running(&mut self) {
        for index in 0..self.running.len() {
            self.update(self.running[index], |_| false);
        }
    }

    fn apply(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Target { target, bandwidth, enforced } => {
                self.storage.set(target, bandwidth, enforced);
                self.policy.bandwidth_changed(now, target, bandwidth);
                for job in (0..self.jobs.len() as u32).map(JobId) {
                    if self.phase(job).is_some_and(|phase| phase.targets.contains(&target)) {
                        self.update(job, |_| false);
                    }
                }
            }
            Event::Began { job, request } => self.begin(job, request),
            Event::Progressed { job, moved } => self.update(job, |turn| {
                turn.phase.moved = moved;
                false
            }),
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

    fn begin(&mut self, job: JobId, request: Request) {
        self.end(job, None);
        let record = grown(&mut self.jobs, job.index());
        let bandwidth = self.storage.bandwidth(&request.targets);
        let known =
            request.bytes.map(Size::Told).or_else(|| record.forecast.next().map(Size::Forecast));
        let idle = request.demand <= Rate::ZERO;
        let mut turn = Turn::new(Phase {
            job,
            targets: request.targets,
            asked_at: self.now,
            size: known.filter(|size| size.bytes() > Bytes::ZERO).unwrap_or(first_guess(bandwidth)),
            moved: Bytes::ZERO,
            processes: request.processes.max(1),
            demand: if idle { Rate::UNLIMITED } else { request.demand },
            bandwidth,
            held: Seconds::ZERO,
        });
        turn.idle_since = idle.then_some(self.now);
        self.policy.began(self.now, &turn.phase);
        record.turn = Some(turn);
        self.update(job, |_| false);
    }

    fn end(&mut self, job: JobId, bytes: Option<Bytes>) {
        let Some(record) = self.jobs.get_mut(job.index()) else { return };
        let Some(mut turn) = record.turn.take() else { return };
        turn.reckon(self.now);
        turn.phase.moved = bytes.unwrap_or(turn.phase.moved);
        if let Some(spot) = &turn.spot {
            self.line.remove(spot);
        }
        if let Some((at, _)) = turn.timer {
            self.timers.remove(&(Ordered(at.0), job));
        }
        self.policy.ended(self.now, &turn.phase, turn.idle_since.unwrap_or(self.now));
    }

    /// Brings a phase up to now, applies `change` (which says whether it revised the phase), and
    /// puts the phase where it then belongs in the line.
    fn update(&mut self, job: JobId, change: impl FnOnce(&mut Turn) -> bool) {
        let Some(turn) = self.jobs.get_mut(job.index()).and_then(|job| job.turn.as_mut()) else {
            return;
        };
        turn.reckon(self.now);
        turn.phase.bandwidth = self.storage.bandwidth(&turn.phase.targets);
        if change(turn) | turn.grow() {
            self.policy.revised(self.now, &turn.phase);
        }
        let in_line = self.policy.coordinates() && turn.idle_since.is_none() && !turn.overdue;
        let spot = in_line.then(|| {
            let place = self.policy.place(self.now, &turn.phase);
            turn.review_at = place.review_at;
            let tier = turn.started.map_or(Tier::Ranked, Tier::Started);
            let (key, asked_at) = (Ordered(place.key), Ordered(turn.phase.asked_at.0));
            Spot { tier, class: place.class, key, asked_at, job, home: turn.phase.targets[0] }
        });
        if spot != turn.spot {
            if let Some(old) = &turn.spot {
                self.line.remove(old);
            }
            if let Some(new) = spot {
                self.line.insert(new);
            }
            turn.spot = spot;
        }
        self.touched.push(job);
    }

    /// Hands bandwidth down the line, and holds whoever it does not reach.
    fn decide(&mut self) {
        let keep_started = self.rules.keep_started || !self.policy.interrupts();
        self.decisions += 1;
        self.running.clear();
        self.storage.start_over();
        self.line.rewind();
        while let Some(spot) = self.line.next(|target| self.storage.is_full(target)) {
            let turn = self.jobs[spot.job.index()].turn.as_mut().expect("the line holds phases");
            let grant = self.storage.offer(&turn.phase);
            let rate = match grant {
                Grant::Hold => continue,
                Grant::Limit(rate) => rate,
                Grant::Open => turn.phase.rate_alone(),
            };
            self.storage.take(&turn.phase, rate);
            turn.reckon(self.now);
            (turn.grant, turn.rate, turn.served_in) = (grant, rate, self.decisions);
            if !self.storage.enforces(&turn.phase.targets) {
                // Everyone runs at once there, at speeds that only reports can tell.
                turn.rate = Rate::ZERO;
            } else if keep_started && turn.started.is_none() {
                self.starts += 1;
                turn.started = Some(self.starts);
            }
            self.running.push(spot.job);
            self.touched.push(spot.job);
        }
        while let Some(job) = self.touched.pop() {
            self.settle(job);
        }
    }

    fn settle(&mut self, job: JobId) {
        let Some(turn) = &mut self.jobs[job.index()].turn else { return };
        if turn.served_in != self.decisions {
            turn.grant = if turn.spot.is_some() { Grant::Hold } else { Grant::Open };
            turn.rate = Rate::ZERO;
        }
        if turn.announced != Some(turn.grant) {
            self.news.push(job);
        }
        let timer = turn.next_alarm(self.rules.max_wait);
        if timer != turn.timer {
            if let Some((at, _)) = std::mem::replace(&mut turn.timer, timer) {
                self.timers.remove(&(Ordered(at.0), job));
            }
            self.timers.extend(timer.map(|(at, _)| (Ordered(at.0), job)));
        }
    }
}
