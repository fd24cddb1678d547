//! A job's channels: the phases found on them, what the daemon is told, and what it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_core::Seconds;
use ebbtide_native::layout::{Channel, Job};

use super::meter::{Meter, Reading};
use super::ranks::{self, Ranks};
use super::targets::Targets;
use super::timesheet::{Period, Timesheet};
use super::valve::{SMALLEST_PIECE, Valve};
use super::watch::{FinishedPhase, Watch};
use crate::SMALL_BURST;
use crate::hints::Hints;
use crate::wire::{Began, Ended, LEASE, Reply, Report, Request, Terms, Totals};

/// The shim obeys its gates for this long after the agent's last sign of life.
const AGENT_LEASE: Seconds = Seconds(1.2);
/// A daemon that takes longer to answer `ebbtide.h` is not waited for again until it has.
const ANSWER_PATIENCE: Seconds = Seconds(1.0);
const TOTALS_EVERY: Seconds = Seconds(0.2);
/// When nothing but time has passed.
const TIMES_EVERY: Seconds = Seconds(2.0);

#[derive(Default)]
struct Track {
    watch: Watch,
    valve: Valve,
    /// Of the phase in progress, once the daemon has been told of it.
    terms: Option<Terms>,
    /// Since when the daemon has owed the job an answer.
    asked_at: Option<Seconds>,
}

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
    pub timesheet: Timesheet,
    meter: Meter,
    ranks: Ranks,
    tracks: BTreeMap<Channel, Track>,
    numbered: u64,
    /// When the daemon last spoke; `None` while there is no connection.
    heard_at: Option<Seconds>,
    stepped_at: Seconds,
    totals: (Totals, Seconds),
}

impl Phases {
    /// The daemon knows nothing of the job, so phases in progress are announced afresh.
    pub fn connected(&mut self, now: Seconds, job: &Job, directories: &[String]) {
        self.disconnected();
        self.heard_at = Some(now);
        self.totals = Default::default();
        self.targets.schedule(job, directories, self.hints.targets(directories));
        job.gates.iter().for_each(|gate| gate.piece.store(SMALLEST_PIECE, Relaxed));
    }

    pub fn disconnected(&mut self) {
        self.heard_at = None;
        self.tracks.values_mut().for_each(|track| track.terms = None);
    }

    pub fn heard(&mut self, now: Seconds, reply: &Reply) {
        self.heard_at = Some(now);
        if let Reply::Terms(new) = reply {
            let mut current = self.tracks.values_mut().filter_map(|track| track.terms.as_mut());
            if let Some(terms) = current.find(|terms| terms.phase == new.phase) {
                *terms = *new;
            }
        }
    }

    pub fn in_burst(&self) -> bool {
        self.tracks.values().any(|track| track.watch.in_burst())
    }

    pub fn step(&mut self, now: Seconds, job: &Job) -> Output {
        let mut output = Output::default();
        let elapsed = now - std::mem::replace(&mut self.stepped_at, now);
        job.lease_until.store(self.lease_until().min(now + AGENT_LEASE).nanos(), SeqCst);
        job.agent_until.store((now + AGENT_LEASE).nanos(), SeqCst);
        let is_closed =
            |channel| self.tracks.get(&channel).is_some_and(|track| track.valve.is_closed());
        // Ranks first: a call that is seen to have returned must have its bytes seen too.
        let roll = self.ranks.read(now, job);
        let mut readings = self.meter.read(now, job, is_closed);
        for (channel, presence) in &roll.channels {
            let is_paused = self.tracks.get(channel).is_some_and(|track| track.valve.is_paused());
            readings.entry(*channel).or_default().add_askers(presence.asking, is_paused);
        }
        if readings.values().any(|reading| reading.is_held()) {
            job.held_ns.fetch_add(elapsed.min(AGENT_LEASE).nanos(), Relaxed);
        }
        self.timesheet.update(now, readings.values().any(|reading| reading.threads > 0), &roll);
        let channels: BTreeSet<Channel> =
            self.tracks.keys().chain(readings.keys()).copied().collect();
        for channel in channels {
            let mut track = self.tracks.remove(&channel).unwrap_or_default();
            let reading = readings.get(&channel).copied().unwrap_or_default();
            let presence = roll.channels.get(&channel).copied().unwrap_or_default();
            track.watch.hear(presence);
            output.finished.extend(track.watch.update(now, reading).map(|phase| (channel, phase)));
            self.inform(now, job, channel, &mut track, &mut output);
            self.enforce(now, job, channel, &mut track, &reading, presence.asked);
            output.lease_ran_out |=
                now >= self.lease_until() && track.terms.is_some_and(|terms| terms.limit.is_some());
            self.tracks.insert(channel, track);
        }
        self.close_period(&mut output);
        output.requests.extend(self.new_totals(now, job).map(Request::Totals));
        output
    }

    fn lease_until(&self) -> Seconds {
        self.heard_at.map_or(Seconds::ZERO, |at| at + LEASE)
    }

    /// Tells the daemon of a channel's phase: that it has ended or begun, and how it is going.
    fn inform(
        &mut self,
        now: Seconds,
        job: &Job,
        channel: Channel,
        track: &mut Track,
        output: &mut Output,
    ) {
        if let Some(terms) = track.terms.take_if(|_| !track.watch.in_phase()) {
            let bytes = output.finished.last().map_or(0, |(_, phase)| phase.bytes);
            output.requests.push(Request::Ended(Ended { phase: terms.phase, bytes }));
        }
        let is_new = track.watch.in_phase() && track.terms.is_none() && self.heard_at.is_some();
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
            }));
        }
        if let Some(terms) = track.terms
            && let Some(report) = track.watch.report(now, terms.contended, is_unhindered(now, job))
        {
            output.requests.push(Request::Report(Report { phase: terms.phase, ..report }));
        }
    }

    /// Sets a channel's gate by the daemon's terms, and then lets those who have asked see it.
    fn enforce(
        &self,
        now: Seconds,
        job: &Job,
        channel: Channel,
        track: &mut Track,
        reading: &Reading,
        asked: u32,
    ) {
        let terms = track.terms.filter(|_| now < self.lease_until() && !is_unhindered(now, job));
        let gate = &job.gates[channel.index()];
        track.valve.set(now, gate, terms.unwrap_or_default(), reading, track.watch.bytes_asked());
        // A job that has been computing has no lease, and gets one with its answer.
        let awaited =
            track.terms.filter(|terms| terms.answered != asked && !is_unhindered(now, job));
        track.asked_at = awaited.map(|_| track.asked_at.unwrap_or(now));
        let awaited =
            awaited.filter(|_| track.asked_at.is_some_and(|at| now - at < ANSWER_PATIENCE));
        let answered = awaited.map_or(asked, |terms| terms.answered);
        let counter = &job.intents[channel.index()].answered;
        if answered != 0 && counter.swap(answered, SeqCst) != answered {
            gate.wake();
        }
        if track.valve.is_paused() && reading.waiting > 0 {
            ranks::knock(now, job, channel);
        }
    }

    /// A period ends with a phase, unless another is in progress.
    fn close_period(&mut self, output: &mut Output) {
        if output.finished.iter().any(|(_, phase)| phase.bytes >= SMALL_BURST)
            && !self.tracks.values().any(|track| track.watch.in_phase())
        {
            output.period = Some(self.timesheet.close_period());
        }
    }

    /// Ends the phases in progress.
    pub fn finish(&mut self) -> Output {
        let tracks = self.tracks.iter_mut();
        let finished =
            tracks.filter_map(|(channel, track)| Some((*channel, track.watch.finish()?)));
        let mut output = Output { finished: finished.collect(), ..Output::default() };
        self.close_period(&mut output);
        output
    }

    fn new_totals(&mut self, now: Seconds, job: &Job) -> Option<Totals> {
        let (sent, sent_at) = self.totals;
        if now - sent_at < TOTALS_EVERY {
            return None;
        }
        let Timesheet { ranks, last_period, total, .. } = self.timesheet;
        let totals = Totals { ranks, last_period, times: Some(total), ..totals(job) };
        let is_due = now - sent_at >= TIMES_EVERY || Totals { times: sent.times, ..totals } != sent;
        is_due.then(|| {
            self.totals = (totals, now);
            totals
        })
    }
}

fn is_unhindered(now: Seconds, job: &Job) -> bool {
    now.nanos() < job.unhindered_until.load(Relaxed)
}

/// What the job has moved on scheduled storage, and how long it has been held.
pub fn totals(job: &Job) -> Totals {
    let moved =
        |writes| job.moved(|channel| channel.target().is_some() && channel.writes() == writes);
    Totals {
        bytes_written: moved(true),
        bytes_read: moved(false),
        wait_ns: job.held_ns.load(Relaxed),
        ..Totals::default()
    }
}
