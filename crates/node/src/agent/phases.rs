//! A job's channels: the phases found on them, what the daemon is told, and what it answers.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_control::SMALL_BURST;
use ebbtide_control::node::{ChannelState, FinishedPhase, GateState, PhaseDetector, Setting};
use ebbtide_core::Seconds;
use ebbtide_host::procfs::Threads;
use ebbtide_native::layout::{Channel, Job, TARGETS};
use ebbtide_wire::{
    Began, Ended, LEASE, Permits, Reply, Request, Slots, Terms, Totals, Welcome, target_mark,
};

use super::agent_core::LONGEST_SLEEP;
use super::footprint::Footprints;
use super::gates;
use super::limits::{self, Limits};
use super::meter::Meter;
use super::phase_log::PhaseLog;
use super::plan_pacer::PlanPacer;
use super::ranks::{self, Ranks};
use super::targets::Targets;
use super::time_breakdown::{Period, TimeBreakdown};
use super::usage::UsageMeter;
use crate::hints::Hints;

/// The shim obeys its gates for this long after the agent's last sign of life.
const AGENT_LEASE: Seconds = Seconds(1.2);
/// A step this late means that the agent has been stopped or starved.
const STALL: Seconds = Seconds(0.1);
/// A daemon that takes longer to answer `ebbtide.h` is not waited for again until it has.
const ANSWER_PATIENCE: Seconds = Seconds(1.0);

/// What one step has to pass on.
#[derive(Default)]
pub struct Output {
    pub requests: Vec<Request>,
    pub finished: Vec<(Channel, FinishedPhase)>,
    pub period: Option<Period>,
    /// The daemon has stopped renewing a grant that restrains the job.
    pub lease_ran_out: bool,
}

#[derive(Default)]
pub struct Phases {
    pub targets: Targets,
    pub hints: Hints,
    pub time_breakdown: TimeBreakdown,
    pub usage: UsageMeter,
    pub limits: Limits,
    takes_usage: bool,
    knows_lustre: bool,
    footprints: Footprints,
    meter: Meter,
    ranks: Ranks,
    tracks: BTreeMap<Channel, ChannelState>,
    /// By channel, since when the daemon has owed the job an answer.
    asked_at: BTreeMap<Channel, Seconds>,
    numbered: u64,
    permits: Permits,
    /// When the daemon last spoke; `None` while there is no connection.
    heard_at: Option<Seconds>,
    stepped_at: Seconds,
    pub phase_log: PhaseLog,
    plan_pacer: Option<PlanPacer>,
}

impl Phases {
    /// The daemon knows nothing of the job, so phases in progress are announced afresh.
    pub fn connected(&mut self, now: Seconds, job: &Job, welcome: &Welcome) {
        let directories = &welcome.directories;
        self.disconnected();
        self.heard_at = Some(now);
        self.phase_log.start_over(totals(job));
        self.usage.start_over();
        self.takes_usage = welcome.takes_usage;
        self.knows_lustre = welcome.knows_lustre;
        self.targets.schedule(job, directories, self.hints.targets(directories));
        self.permits = welcome.permits.unwrap_or(Permits::SPLITS);
        self.prepare_unseen(job, self.permits);
        // The command may start before the next step.
        self.limits.start_over(welcome.allowances.clone().unwrap_or_default());
        self.renew(now, job);
    }

    /// Gives the shim its lease, and the limits that go with that.
    fn renew(&mut self, now: Seconds, job: &Job) {
        job.lease_until.store(self.lease_until().min(now + AGENT_LEASE).nanos(), SeqCst);
        let is_leased = now < self.lease_until() || !self.limits.restrain();
        self.limits.set(now, job, &mut self.targets, is_leased && !is_unhindered(now, job));
    }

    /// Sets the channels on which the job has done nothing yet.
    fn prepare_unseen(&self, job: &Job, permits: Permits) {
        let all = (0..2 * TARGETS).flat_map(Channel::from_index);
        all.filter(|it| !self.tracks.contains_key(it))
            .for_each(|it| gates::prepare(job, it, permits));
    }

    /// Follows a timetable by the wall clock, in the place of a daemon.
    pub fn go_alone(&mut self, now: Seconds, slots: Slots) {
        if self.plan_pacer.is_none() {
            self.plan_pacer = PlanPacer::alone(now, slots);
            // Files are written back as they are written, so nothing need be known of their mounts.
            self.tracks.extend(
                (0..TARGETS).map(|index| (Channel::new(index, true), ChannelState::default())),
            );
            self.permits = Permits::SPLITS;
        }
    }

    pub fn started(&mut self, at: Seconds) {
        self.time_breakdown.start(at);
        self.usage.start(at);
        self.phase_log.started_at = Some(at);
    }

    pub fn disconnected(&mut self) {
        (self.heard_at, self.plan_pacer, self.permits) = (None, None, Permits::default());
        self.tracks.values_mut().for_each(|track| track.terms = None);
        self.limits.start_over(Default::default());
    }

    pub fn heard(&mut self, now: Seconds, reply: Reply) {
        self.heard_at = self.heard_at.map(|at| at.max(now - reply.age()));
        match reply {
            Reply::Terms(new) => {
                let current = self.tracks.values_mut().filter_map(|track| track.terms.as_mut());
                current.filter(|terms| terms.phase == new.phase).for_each(|terms| *terms = new);
            }
            Reply::Slots(slots) => self.plan_pacer = PlanPacer::from_daemon(now, slots),
            Reply::Clearance(clearance) => self.footprints.hear(clearance),
            Reply::Permits(permits) => self.permits = permits,
            Reply::Allowances(allowances) => self.limits.allow(allowances),
            _ => {}
        }
    }

    pub fn is_in_phase(&self) -> bool {
        self.tracks.values().any(|track| track.detector.in_phase())
    }

    pub fn is_writing(&self) -> bool {
        self.tracks.iter().any(|(channel, track)| channel.writes() && track.detector.in_phase())
    }

    pub fn in_burst(&self) -> bool {
        self.tracks.values().any(|track| track.detector.in_burst())
    }

    /// When a step is next needed if no burst begins.
    pub fn deadline(&self, now: Seconds) -> Seconds {
        let slot = self.plan_pacer.as_ref().map(|plan_pacer| plan_pacer.deadline(now));
        slot.unwrap_or(Seconds::UNLIMITED).min(self.usage.due_at()).min(self.limits.due_at())
    }

    pub fn step(&mut self, now: Seconds, job: &Job, threads: &dyn Threads) -> Output {
        let mut output = Output::default();
        let elapsed = now - std::mem::replace(&mut self.stepped_at, now);
        self.renew(now, job);
        job.agent_until.store((now + AGENT_LEASE).nanos(), SeqCst);
        let gate = |channel| self.tracks.get(&channel).map(ChannelState::gate).unwrap_or_default();
        // Ranks first: a call that is seen to have returned must have its bytes seen too.
        let rank_states = self.ranks.read(now, job, threads);
        let mut readings = self.meter.read(now, job, threads, gate);
        for (channel, rank_activity) in &rank_states.channels {
            let is_paused = gate(*channel) == GateState::Paused;
            readings.entry(*channel).or_default().add_askers(rank_activity.asking, is_paused);
        }
        // The job does not wait for a drain that is not due, which is one thread's.
        let drainers = u32::from(drain_due_in(now, job).is_some());
        if readings.values().any(|reading| reading.is_held() && reading.threads >= 2 * drainers) {
            job.held_ns.fetch_add(elapsed.min(AGENT_LEASE).nanos(), Relaxed);
        }
        self.time_breakdown.update(
            now,
            readings.values().any(|reading| reading.threads > drainers),
            &rank_states,
        );
        self.targets.take_facts(job);
        self.footprints.read(job);
        let permits = if is_unhindered(now, job) { Permits::default() } else { self.permits };
        self.prepare_unseen(job, permits);
        let mut tracks = std::mem::take(&mut self.tracks);
        for channel in readings.keys() {
            tracks
                .entry(*channel)
                .or_insert_with(|| ChannelState::new(self.targets.hints(job, *channel)));
        }
        for (&channel, track) in &mut tracks {
            let reading = readings.get(&channel).copied().unwrap_or_default();
            let rank_activity = rank_states.channels.get(&channel).copied().unwrap_or_default();
            let was_in_phase = track.detector.in_phase();
            let caches =
                gates::cache_counts(&job.caches[channel.index()], self.footprints.stripes(channel));
            let finished = track.update(now, reading, rank_activity, &caches);
            self.footprints.age(
                channel,
                elapsed,
                track.detector.in_burst(),
                track.gate() != GateState::Open,
            );
            // A stalled agent has not seen all of the time that the job stood at its gate.
            let is_unseen = if was_in_phase {
                elapsed > STALL && !reading.is_held()
            } else {
                elapsed > LONGEST_SLEEP + STALL
            };
            if is_unseen && track.gate() == GateState::Paused {
                track.detector.add_wait(elapsed.min(AGENT_LEASE));
            }
            output.finished.extend(finished.map(|phase| (channel, phase)));
            let planned = self.steer(now, job, channel, &track.detector, finished);
            if let Some(terms) =
                track.terms.take_if(|_| !track.detector.in_phase() || planned.is_some())
            {
                let bytes = finished.map_or(0, |phase| phase.bytes);
                output.requests.push(Request::Ended(Ended { phase: terms.phase, bytes }));
            }
            if planned.is_none() {
                self.inform(now, job, channel, track, &mut output);
            }
            let terms = planned.or(track.terms).unwrap_or_default().after(track.detector.waited());
            let is_leased = now < self.lease_until();
            output.lease_ran_out |= !is_leased && terms.limit.is_some();
            let terms = match is_unhindered(now, job) {
                true => Terms::default(),
                false if is_leased => terms,
                false => Terms { caching: terms.caching, ..Terms::default() },
            };
            track.permit(permits);
            let mut setting = track.set(terms);
            self.limits.pace(now, channel, &mut setting);
            let piece = if permits.splits { setting.piece } else { 0 };
            gates::apply(job, channel, &Setting { piece, ..setting }, &reading);
            self.answer(now, job, channel, track.terms, rank_activity.asked);
            if track.gate() == GateState::Paused && reading.waiting > 0 {
                ranks::signal_pause(now, job, threads, channel);
            }
        }
        self.tracks = tracks;
        self.footprints.set_gates(job);
        self.limits.observe(elapsed, |channel| {
            let is_on_storage =
                self.tracks.get(&channel).is_some_and(|it| it.detector.is_on_storage());
            (readings.get(&channel).copied().unwrap_or_default(), is_on_storage)
        });
        output
            .requests
            .extend(self.limits.report(now, job, &mut self.targets).map(Request::Demands));
        output.requests.extend(
            self.plan_pacer.as_mut().and_then(|it| it.settle(now)).map(Request::SlotRelease),
        );
        self.plan_pacer.take_if(|plan_pacer| plan_pacer.has_given_up());
        self.close_phases(job, &mut output);
        if now >= self.usage.due_at() {
            self.read_usage(now, job, &mut output);
        }
        let totals = || self.time_breakdown.totals(totals(job));
        output.requests.extend(self.phase_log.news(now, self.plan_pacer.is_some(), totals));
        output
    }

    fn read_usage(&mut self, now: Seconds, job: &Job, output: &mut Output) {
        let reports = self.usage.read(now, job, &mut self.targets);
        let recent = reports.iter().flat_map(|report| &report.recent);
        let in_calls: Seconds = recent.map(|it| Seconds(it.sum(|_| true).job_s)).sum();
        let in_calls = in_calls * f64::from(drain_due_in(now, job).is_none());
        self.time_breakdown.add_calls(in_calls, limits::waited(job));
        let reports = reports.into_iter().filter(|_| self.takes_usage);
        output.requests.extend(reports.map(|report| Request::Usage(report.into())));
    }

    fn lease_until(&self) -> Seconds {
        match self.heard_at {
            _ if self.plan_pacer.as_ref().is_some_and(PlanPacer::is_alone) => Seconds::UNLIMITED,
            heard_at => heard_at.map_or(Seconds::ZERO, |at| at + LEASE),
        }
    }

    /// The terms that a timetable sets for a channel, if one does.
    fn steer(
        &mut self,
        now: Seconds,
        job: &Job,
        channel: Channel,
        detector: &PhaseDetector,
        finished: Option<FinishedPhase>,
    ) -> Option<Terms> {
        let (plan_pacer, index) =
            (self.plan_pacer.as_mut()?, channel.target().filter(|_| channel.writes())?);
        plan_pacer
            .covers(|| self.targets.names(job, index))
            .then(|| plan_pacer.steer(now, channel, detector, finished))?
    }

    /// Tells the daemon that a channel's phase has begun, and how it is going.
    fn inform(
        &mut self,
        now: Seconds,
        job: &Job,
        channel: Channel,
        track: &mut ChannelState,
        output: &mut Output,
    ) {
        let is_new = track.detector.in_phase() && track.terms.is_none() && self.heard_at.is_some();
        if let Some(index) = channel.target().filter(|_| is_new) {
            self.numbered += 1;
            track.terms = Some(Terms { phase: self.numbered, ..Terms::default() });
            let mut targets = self.targets.names(job, index);
            output.requests.push(Request::Began(Began {
                phase: self.numbered,
                target: targets.remove(0),
                writes: channel.writes(),
                more_targets: targets,
                bytes: self.hints.phase_bytes.filter(|_| channel.writes()),
                wait_ns: track.detector.waited().nanos(),
            }));
        }
        // Targets that the job has declared stand in the place of its OSTs.
        if let Some(terms) = track
            .terms
            .filter(|_| self.knows_lustre && track.is_on_lustre() && job.striped.load(Relaxed) == 0)
        {
            output.requests.extend(self.footprints.news(channel, terms.phase).map(Request::Spread));
        }
        track.detector.drain_due_in = drain_due_in(now, job).filter(|_| channel.writes());
        output.requests.extend(track.report(now, is_unhindered(now, job)).map(Request::Report));
    }

    /// Logs the phases that have ended. A period ends with one, unless another is in progress.
    fn close_phases(&mut self, job: &Job, output: &mut Output) {
        output
            .finished
            .retain(|(channel, it)| it.bytes >= SMALL_BURST && channel.target().is_some());
        for (channel, phase) in &output.finished {
            let names = self.targets.names(job, channel.target().expect("it is scheduled"));
            self.phase_log.note(phase, channel.writes(), target_mark(&names));
        }
        if !output.finished.is_empty() && !self.is_in_phase() {
            output.period = Some(self.time_breakdown.close_period());
        }
    }

    /// Ends the phases in progress, and takes leave of the daemon.
    pub fn finish(&mut self, now: Seconds, job: &Job, exit_code: Option<i32>) -> Output {
        let tracks = self.tracks.iter_mut();
        let finished =
            tracks.filter_map(|(channel, track)| Some((*channel, track.detector.finish()?)));
        let mut output = Output { finished: finished.collect(), ..Output::default() };
        self.close_phases(job, &mut output);
        self.read_usage(now, job, &mut output);
        self.limits.note_wait(job);
        let totals = self.time_breakdown.totals(totals(job));
        output.requests.extend(self.phase_log.farewell(now, totals, exit_code));
        output
    }

    /// Lets those who have asked about their turn see the gate, once the daemon has set it.
    fn answer(
        &mut self,
        now: Seconds,
        job: &Job,
        channel: Channel,
        terms: Option<Terms>,
        asked: u32,
    ) {
        // A job that has been computing has no lease, and gets one with its answer.
        let awaited = terms.filter(|terms| terms.answered != asked && !is_unhindered(now, job));
        if awaited.is_none() {
            self.asked_at.remove(&channel);
        }
        let awaited = awaited
            .filter(|_| now - *self.asked_at.entry(channel).or_insert(now) < ANSWER_PATIENCE);
        let answered = awaited.map_or(asked, |terms| terms.answered);
        let counter = &job.intents[channel.index()].answered;
        if answered != 0 && counter.swap(answered, SeqCst) != answered {
            job.gates[channel.index()].wake();
        }
    }
}

fn is_unhindered(now: Seconds, job: &Job) -> bool {
    now.nanos() < job.unhindered_until.load(Relaxed)
}

/// While the job has a drain that it does not wait for.
fn drain_due_in(now: Seconds, job: &Job) -> Option<Seconds> {
    let due_in = Seconds::from_nanos(job.drain_due_at.load(Relaxed)) - now;
    (now.nanos() < job.drains_until.load(Relaxed) && due_in > Seconds::ZERO).then_some(due_in)
}

/// What the job has moved on scheduled storage, and how long it has been held.
pub fn totals(job: &Job) -> Totals {
    let moved =
        |writes| job.moved(|channel| channel.target().is_some() && channel.writes() == writes);
    Totals {
        bytes_written: moved(true),
        bytes_read: moved(false),
        wait_ns: job.held_ns.load(Relaxed),
        limited_ns: limits::waited(job).nanos(),
        pending_bytes: job.pending_bytes.load(Relaxed),
        absorbed_bytes: job.absorbed_bytes.load(Relaxed),
        ..Totals::default()
    }
}
