//! A job's agent, which runs the real one's decisions on the counts of modelled processes.

use ebbtide_control::ClientId;
use ebbtide_control::coordinator::Coordinator;
use ebbtide_control::node::{ChannelState, MountHints, RankActivity, Reading, TICK, ThreadMeter};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_wire::{Began, Ended, Terms};

use super::TARGET;
use super::process::{Process, Shared};
use crate::scenario::{CacheKind, Client, Io, Job};

pub struct Agent {
    id: ClientId,
    writes: bool,
    track: ChannelState,
    meters: Vec<ThreadMeter>,
    phases: u64,
    stepped_at: Seconds,
    due_at: Seconds,
}

impl Agent {
    pub fn new(id: ClientId, job: &Job, client: &Client) -> Self {
        // The type of a mount in user space suggests that close waits, whether it does or not.
        let close_waits = client.close_waits || client.cache != CacheKind::Page;
        let hints = MountHints { close_waits, dirty_threshold: Some(client.cache_size / 2.0) };
        Self {
            id,
            writes: job.io != Io::Read,
            track: ChannelState::new(hints),
            meters: vec![ThreadMeter::default(); job.processes as usize],
            phases: 0,
            stepped_at: Seconds::ZERO,
            due_at: Seconds::ZERO,
        }
    }

    pub fn is_in_burst(&self) -> bool {
        self.track.detector.in_burst()
    }

    pub fn hear(&mut self, terms: Terms) {
        if self.track.terms.is_some_and(|old| old.phase == terms.phase) {
            (self.track.terms, self.due_at) = (Some(terms), Seconds::ZERO);
        }
    }

    /// `hint` is the size of the job's phase, if it states that.
    pub fn step(
        &mut self,
        now: Seconds,
        processes: &[Process],
        shared: &mut Shared,
        hint: Option<Bytes>,
        coordinator: &mut Coordinator,
    ) {
        if now < self.due_at {
            return;
        }
        let elapsed = now - std::mem::replace(&mut self.stepped_at, now);
        let mut reading = Reading::default();
        for (meter, process) in self.meters.iter_mut().zip(processes) {
            meter.update(now, elapsed, process.counts);
            let state = if process.is_copying() { 'R' } else { 'S' };
            meter.add_to(&mut reading, now, self.track.gate(), || Some(state));
        }
        shared.counts.is_probe_pending = shared.probe_at.is_some();
        let finished = self.track.update(now, reading, RankActivity::default(), &shared.counts);
        if let Some(terms) = self.track.terms.take_if(|_| !self.track.detector.in_phase()) {
            let bytes = finished.map_or(0, |phase| phase.bytes);
            coordinator.ended(self.id, Ended { phase: terms.phase, bytes });
        }
        if self.track.detector.in_phase() && self.track.terms.is_none() {
            self.phases += 1;
            self.track.terms = Some(Terms { phase: self.phases, ..Terms::default() });
            let bytes = hint.map(|bytes| bytes.0 as u64);
            let began = Began {
                phase: self.phases,
                target: TARGET.into(),
                writes: self.writes,
                bytes,
                ..Began::default()
            };
            coordinator.began(now, self.id, &began).expect("the job has one target");
        }
        if let Some(report) = self.track.report(now, false) {
            coordinator.report(now, self.id, report);
        }
        let terms = self.track.terms.unwrap_or_default().after(self.track.detector.waited());
        shared.setting = self.track.set(terms);
        shared.budget = shared.setting.refill.applied_to(shared.budget).unwrap_or(shared.budget);
        shared.probe_at = shared.setting.cache.probe_at.or(shared.probe_at);
        self.due_at = if self.is_in_burst() { now + TICK * 0.999 } else { now };
    }
}
