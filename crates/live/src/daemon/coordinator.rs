//! Turns agents' reports into the Scheduler's events, and its grants into terms for agents.

use std::collections::{BTreeSet, VecDeque};

use ebbtide_core::policy::PolicyName;
use ebbtide_core::{
    Bytes, Event, Grant, JobId, Rate, Request, Scheduler, Seconds, Sharing, TargetId,
};
use ebbtide_native::layout::CHANNELS;

use super::clients::ClientId;
use super::governor::Governor;
use super::streams::{OpenPhase, Role, Streams};
use crate::SMALL_BURST;
use crate::config::{Config, Mode};
use crate::status::{FilesystemStatus, JobStatus};
use crate::wire::{Activity, Began, Ended, Reply, Report, Terms};

const MOST_TARGETS: usize = 1024;
/// Leases are renewed, and silent agents found, this often.
const HEARTBEAT: Seconds = Seconds(0.25);
/// A phase whose agent has said nothing for this long loses its turn.
const SILENCE: Seconds = Seconds(1.0);
/// A phase of unknown size that has gone on for this long may be a steady stream.
const STEADY_AFTER: Seconds = Seconds(2.0);

struct Target {
    name: String,
    governor: Governor,
    /// The streams with a phase open here.
    open: BTreeSet<JobId>,
    /// The bandwidth and enforcement that the Scheduler was last told.
    told: Option<(Rate, bool)>,
}

pub struct Coordinator {
    scheduler: Scheduler,
    streams: Streams,
    targets: Vec<Target>,
    /// Only configured directories are scheduled.
    configured: bool,
    enforces: bool,
    /// Under `fill`, a governor decides when to enforce. The other ways of sharing always do.
    governed: bool,
    flushes: bool,
    events: Vec<Event>,
    replies: VecDeque<(ClientId, Reply)>,
    heartbeat_at: Option<Seconds>,
}

impl Target {
    fn new(name: &str, bandwidth: Option<Rate>) -> Self {
        Self {
            name: name.into(),
            governor: Governor::new(bandwidth),
            open: BTreeSet::new(),
            told: None,
        }
    }
}

impl Coordinator {
    pub fn new(config: &Config) -> Self {
        let enforces = config.mode == Mode::Enforce && config.policy != PolicyName::None;
        Self {
            scheduler: Scheduler::new(config.policy.build(), config.rules),
            streams: Streams::default(),
            targets: config
                .filesystems
                .iter()
                .map(|fs| Target::new(&fs.path, fs.bandwidth))
                .collect(),
            configured: !config.filesystems.is_empty(),
            enforces,
            governed: config.rules.sharing == Sharing::Fill,
            flushes: enforces && config.flush,
            events: Vec::new(),
            replies: VecDeque::new(),
            heartbeat_at: None,
        }
    }

    pub fn began(&mut self, now: Seconds, client: ClientId, began: &Began) -> Result<(), String> {
        let Some(target) = self.target_named(&began.target) else { return Ok(()) };
        let id = match self.streams.find(client, target, began.writes) {
            Some(id) => id,
            None if self.streams.of(client).count() < CHANNELS => {
                self.streams.add(client, target, began.writes)
            }
            None => return Err("a job uses too many file systems".into()),
        };
        self.close(id);
        self.streams[id].phase = Some(OpenPhase {
            number: began.phase,
            began_at: now,
            role: Role::Cached,
            report: Report::default(),
            reported_at: now,
            told: (0, Rate::ZERO),
            terms: Terms { phase: began.phase, ..Terms::default() },
        });
        self.targets[target.index()].open.insert(id);
        self.heartbeat_at.get_or_insert(now + HEARTBEAT);
        self.decide(now, target);
        Ok(())
    }

    pub fn report(&mut self, now: Seconds, client: ClientId, report: Report) {
        if let Some(id) = self.streams.in_phase(client, report.phase) {
            tracing::trace!("client {}: {report:?}", client.0);
            self.streams.phase_mut(id).reported_at = now;
            self.take_report(now, id, report);
        }
    }

    pub fn ended(&mut self, now: Seconds, client: ClientId, ended: Ended) {
        let Some(id) = self.streams.in_phase(client, ended.phase) else { return };
        if ended.bytes >= SMALL_BURST {
            self.events.push(Event::Ended { job: id, bytes: ended.bytes.into() });
        }
        self.close(id);
        self.decide(now, self.streams[id].target);
    }

    pub fn left(&mut self, now: Seconds, client: ClientId) {
        let ids: Vec<JobId> = self.streams.of(client).map(|(id, _)| id).collect();
        for id in ids {
            let target = self.streams[id].target;
            self.close(id);
            self.events.push(Event::Left { job: id });
            self.targets[target.index()].governor.job_left(id);
            self.decide(now, target);
        }
        self.streams.remove_all(client);
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.heartbeat_at.into_iter().chain(self.scheduler.deadline()).reduce(Seconds::min)
    }

    pub fn tick(&mut self, now: Seconds) {
        if self.deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        let beat = self.heartbeat_at.take_if(|at| *at <= now).is_some();
        for target in (0..self.targets.len() as u32).map(TargetId) {
            let open: Vec<JobId> = self.targets[target.index()].open.iter().copied().collect();
            for &id in open.iter().filter(|_| beat) {
                let phase = self.streams.phase(id);
                if now - phase.reported_at <= SILENCE {
                    if phase.terms.limit.is_some() || phase.terms.flush {
                        self.replies.push_back((self.streams[id].client, Reply::Renew(())));
                    }
                } else if phase.is_active() {
                    let idle = Report { activity: Activity::Idle.into(), ..phase.report };
                    self.take_report(now, id, idle);
                }
                self.heartbeat_at = Some(now + HEARTBEAT);
            }
            if !open.is_empty() {
                self.decide(now, target);
            }
        }
        self.scheduler.handle(now, []);
    }

    pub fn next_reply(&mut self) -> Option<(ClientId, Reply)> {
        self.replies.pop_front()
    }

    fn target_named(&mut self, name: &str) -> Option<TargetId> {
        let index = self.targets.iter().position(|target| target.name == name).or_else(|| {
            (!self.configured && self.targets.len() < MOST_TARGETS).then(|| {
                self.targets.push(Target::new(name, None));
                self.targets.len() - 1
            })
        });
        index.map(|index| TargetId(index as u32))
    }

    fn take_report(&mut self, now: Seconds, id: JobId, report: Report) {
        let stream = &mut self.streams[id];
        let target = stream.target;
        stream.syncs |= report.activity() == Activity::Syncing;
        self.streams.phase_mut(id).report = report;
        if self.streams.phase(id).role != Role::Background && self.is_background(now, id) {
            self.withdraw(id);
        }
        let phase = self.streams.phase_mut(id);
        let wants = phase.is_active() && (report.on_storage || !self.governed);
        if phase.role == Role::Cached && wants {
            phase.role = Role::InLine;
            phase.told = (report.processes, Rate::UNLIMITED);
            let request = Request {
                targets: [target].into(),
                bytes: None,
                processes: report.processes,
                demand: Rate::UNLIMITED,
            };
            self.events.push(Event::Began { job: id, request });
        }
        if phase.role == Role::InLine {
            self.events.push(Event::Progressed { job: id, moved: Bytes::from(report.moved) });
            self.targets[target.index()].governor.observe(now, id, &report, wants);
        }
        self.decide(now, target);
    }

    /// Whether the phase is load to be lived with, and not a burst to be ordered.
    fn is_background(&self, now: Seconds, id: JobId) -> bool {
        let (stream, phase) = (&self.streams[id], self.streams.phase(id));
        let unknown = self.scheduler.phase(id).is_some_and(|phase| phase.size.is_guess());
        let old = now - phase.began_at > STEADY_AFTER;
        let capacity = self.targets[stream.target.index()].governor.capacity();
        let paced = phase.is_active() && Rate(phase.report.potential) < capacity * 0.5;
        if phase.report.unhindered {
            true
        } else if stream.writes {
            // It could never make up for a pause.
            self.governed && unknown && old && paced
        } else {
            // A job that reads in order to write, as a copy does, is scheduled by its writes.
            let writer = self.streams.find(stream.client, stream.target, true);
            writer.is_some_and(|writer| self.streams[writer].phase.is_some())
                || (unknown && (old || paced))
        }
    }

    fn withdraw(&mut self, id: JobId) {
        let was = std::mem::replace(&mut self.streams.phase_mut(id).role, Role::Background);
        if was == Role::InLine {
            self.events.push(Event::Withdrew { job: id });
            self.targets[self.streams[id].target.index()].governor.withdrew(id);
        }
    }

    fn close(&mut self, id: JobId) {
        if self.streams[id].phase.take().is_some() {
            let target = &mut self.targets[self.streams[id].target.index()];
            target.open.remove(&id);
            target.governor.ended(id);
            self.events.push(Event::Withdrew { job: id });
        }
    }

    fn decide(&mut self, now: Seconds, target: TargetId) {
        let governs = self.governed && self.enforces;
        self.targets[target.index()].governor.step(now, governs);
        // Seeing the grants can change the question, though each change can happen only once.
        loop {
            self.ask_scheduler(now, target);
            let open = &self.targets[target.index()].open;
            // A first read could be an input stream with no end, so it is never made to wait.
            let steady = open.iter().copied().find(|id| {
                !self.streams[*id].writes
                    && self.scheduler.grant(*id).is_some_and(|grant| grant != Grant::Open)
                    && self.scheduler.phase(*id).is_some_and(|phase| phase.size.is_guess())
            });
            if let Some(id) = steady {
                self.withdraw(id);
            } else if !self.targets[target.index()]
                .governor
                .review(now, |id| self.scheduler.grant(id))
            {
                break;
            }
        }
        self.send_terms(target);
    }

    fn ask_scheduler(&mut self, now: Seconds, id: TargetId) {
        let differs = |a: Rate, b: Rate| a != b && !(0.97..1.03).contains(&(a / b));
        let target = &mut self.targets[id.index()];
        let bandwidth = target.governor.capacity();
        let enforced = self.enforces && (!self.governed || target.governor.is_holding());
        if target.told.is_none_or(|(told, was)| was != enforced || differs(told, bandwidth)) {
            target.told = Some((bandwidth, enforced));
            self.events.insert(0, Event::Target { target: id, bandwidth, enforced });
        }
        for (job, processes, demand) in target.governor.demands() {
            let told = &mut self.streams.phase_mut(job).told;
            // The processes that finish first don't make the phase a narrower one.
            let processes = processes.max(told.0);
            if processes != told.0 || differs(demand, told.1) {
                *told = (processes, demand);
                self.events.push(Event::Changed { job, processes, demand });
            }
        }
        let changed = self.scheduler.handle(now, self.events.drain(..));
        let elsewhere: BTreeSet<TargetId> =
            changed.iter().map(|(job, _)| self.streams[*job].target).collect();
        for other in elsewhere.into_iter().filter(|other| *other != id) {
            self.send_terms(other);
        }
    }

    fn send_terms(&mut self, target: TargetId) {
        let open = &self.targets[target.index()].open;
        let (mut rivals, mut feels_storage) = (0, false);
        for &id in open {
            let phase = self.streams.phase(id);
            if phase.is_active()
                && (phase.role == Role::InLine
                    || (phase.role == Role::Cached && self.streams[id].writes))
            {
                rivals += 1;
                feels_storage |= phase.report.on_storage || self.streams[id].syncs;
            }
        }
        // Flushing slows a job that never syncs, so it is done only when someone stands to gain.
        let flush = self.flushes && rivals > 1 && feels_storage;
        for &id in open {
            let (client, writes) = (self.streams[id].client, self.streams[id].writes);
            let phase = self.streams.phase_mut(id);
            let scheduled = phase.role != Role::Background;
            let limit = match self.scheduler.grant(id) {
                Some(Grant::Hold) => Some(0.0),
                Some(Grant::Limit(rate)) => Some(rate.0),
                Some(Grant::Open) | None => None,
            };
            let terms = Terms {
                phase: phase.number,
                limit,
                flush: flush && writes && scheduled,
                contended: scheduled && rivals > 1,
            };
            if terms != phase.terms {
                tracing::trace!("client {}: {terms:?}", client.0);
                phase.terms = terms;
                self.replies.push_back((client, Reply::Terms(terms)));
            }
        }
    }

    /// What the job is doing now; the rest of its status is left blank.
    pub fn job_status(&self, client: ClientId) -> JobStatus {
        let (mut status, mut rank) = (JobStatus::default(), 0);
        for (_, stream) in self.streams.of(client) {
            let Some(phase) = stream.phase.as_ref().filter(|phase| phase.is_active()) else {
                continue;
            };
            let held =
                phase.terms.limit == Some(0.0) && phase.report.activity() == Activity::Waiting;
            rank = rank.max(if held { 3 } else { 1 + usize::from(stream.writes) });
            status.processes = status.processes.max(phase.report.processes);
            status.bytes_per_s += phase.report.rate;
        }
        JobStatus { state: ["computing", "reading", "writing", "waiting"][rank].into(), ..status }
    }

    pub fn filesystems(&self) -> Vec<FilesystemStatus> {
        let describe = |target: &Target| {
            let phases = || {
                target
                    .open
                    .iter()
                    .map(|id| self.streams.phase(*id))
                    .filter(|phase| phase.is_active())
            };
            let state = match phases().count() {
                0 => "idle",
                _ if phases().any(|phase| phase.terms.limit.is_some()) => "coordinating",
                2.. if target.governor.has_let_go() => "let-go",
                _ => "free",
            };
            FilesystemStatus {
                path: target.name.clone(),
                configured_bytes_per_s: target.governor.configured().map(|rate| rate.0),
                learned_bytes_per_s: target.governor.learned().map(|rate| rate.0),
                bytes_per_s: phases().fold(0.0, |sum, phase| sum + phase.report.rate),
                state: state.into(),
            }
        };
        self.targets.iter().map(describe).collect()
    }
}
