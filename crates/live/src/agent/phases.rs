//! A job's channels: the phases found on them, what the daemon is told, and what it answers.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_core::Seconds;
use ebbtide_native::layout::{Channel, Job};

use super::meter::Meter;
use super::targets::Targets;
use super::valve::{SMALLEST_PIECE, Valve};
use super::watch::{FinishedPhase, Watch};
use crate::hints::Hints;
use crate::wire::{Began, Ended, LEASE, Reply, Request, Terms, Totals};

/// The shim obeys its gates for this long after the agent's last sign of life.
const AGENT_LEASE: Seconds = Seconds(1.2);
const TOTALS_EVERY: Seconds = Seconds(0.2);

#[derive(Default)]
struct Track {
    watch: Watch,
    valve: Valve,
    /// Of the phase in progress, once the daemon has been told of it.
    terms: Option<Terms>,
}

/// What one step has to pass on.
#[derive(Default)]
pub struct Output {
    pub requests: Vec<Request>,
    pub finished: Vec<(Channel, FinishedPhase)>,
    /// The daemon has stopped renewing a grant that restrains the job.
    pub lease_ran_out: bool,
}

#[derive(Default)]
pub struct Phases {
    pub targets: Targets,
    pub hints: Hints,
    meter: Meter,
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
        let lease_until = self.heard_at.map_or(Seconds::ZERO, |at| at + LEASE);
        job.lease_until.store(lease_until.min(now + AGENT_LEASE).nanos(), SeqCst);
        let unhindered = now.nanos() < job.unhindered_until.load(Relaxed);
        let is_closed =
            |channel| self.tracks.get(&channel).is_some_and(|track| track.valve.is_closed());
        let readings = self.meter.read(now, job, is_closed);
        if readings.values().any(|reading| reading.is_held()) {
            job.held_ns.fetch_add(elapsed.min(AGENT_LEASE).nanos(), Relaxed);
        }
        for channel in readings.keys() {
            self.tracks.entry(*channel).or_default();
        }
        for (&channel, track) in &mut self.tracks {
            let reading = readings.get(&channel).copied().unwrap_or_default();
            if let Some(phase) = track.watch.update(now, reading) {
                output.finished.push((channel, phase));
                output.requests.extend(
                    track.terms.take().map(|terms| {
                        Request::Ended(Ended { phase: terms.phase, bytes: phase.bytes })
                    }),
                );
            }
            if let Some(index) = channel.target().filter(|_| {
                track.watch.in_phase() && track.terms.is_none() && self.heard_at.is_some()
            }) {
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
                && let Some(mut report) = track.watch.report(now, terms.contended, unhindered)
            {
                report.phase = terms.phase;
                output.requests.push(Request::Report(report));
            }
            let expired = now >= lease_until;
            output.lease_ran_out |=
                expired && track.terms.is_some_and(|terms| terms.limit.is_some());
            let terms = track.terms.filter(|_| !expired && !unhindered).unwrap_or_default();
            track.valve.set(
                now,
                &job.gates[channel.index()],
                terms,
                &reading,
                track.watch.bytes_asked(),
            );
        }
        output.requests.extend(self.new_totals(now, job).map(Request::Totals));
        output
    }

    /// Ends the phases in progress.
    pub fn finish(&mut self) -> Vec<(Channel, FinishedPhase)> {
        self.tracks
            .iter_mut()
            .filter_map(|(channel, track)| Some((*channel, track.watch.finish()?)))
            .collect()
    }

    fn new_totals(&mut self, now: Seconds, job: &Job) -> Option<Totals> {
        let (sent, sent_at) = self.totals;
        let totals = (now - sent_at >= TOTALS_EVERY)
            .then(|| totals(job))
            .filter(|totals| *totals != sent)?;
        self.totals = (totals, now);
        Some(totals)
    }
}

/// What the job has moved on scheduled storage, and how long it has been held.
pub fn totals(job: &Job) -> Totals {
    let moved =
        |writes| job.moved(|channel| channel.target().is_some() && channel.writes() == writes);
    Totals {
        bytes_written: moved(true),
        bytes_read: moved(false),
        wait_ns: job.held_ns.load(Relaxed),
    }
}
