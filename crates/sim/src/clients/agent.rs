//! A job's agent, which runs the real one's decisions on the counts of modelled processes.

use ebbtide_control::ClientId;
use ebbtide_control::node::{
    ChannelState, Limiter, MountHints, RankActivity, Reading, TICK, ThreadMeter,
};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_wire::{
    Began, CallKind, CallTotals, DEMANDS_EVERY, Demand, Demands, Ended, Resource, Terms, Transfer,
    Usage,
};

use super::TARGET;
use super::daemon::{Daemon, PERMITS};
use super::process::{Process, Shared};
use crate::scenario::{CacheKind, Client, Io, Job};

pub struct Agent {
    id: ClientId,
    pub writes: bool,
    track: ChannelState,
    meters: Vec<ThreadMeter>,
    phases: u64,
    stepped_at: Seconds,
    due_at: Seconds,
    limiter: Limiter,
    demanded_at: Seconds,
    /// What its processes had moved, stored and stalled for at its last report of usage.
    reported: (u64, u64, Seconds),
}

impl Agent {
    pub fn new(id: ClientId, job: &Job, client: &Client) -> Self {
        // The type of a mount in user space suggests that close waits, whether it does or not.
        let close_waits = client.close_waits || client.cache != CacheKind::Page;
        let hints = MountHints {
            close_waits,
            dirty_threshold: Some(client.cache_size / 2.0),
            lustre_request: None,
        };
        Self {
            id,
            writes: job.io != Io::Read,
            track: ChannelState::new(hints),
            meters: vec![ThreadMeter::default(); job.processes as usize],
            phases: 0,
            stepped_at: Seconds::ZERO,
            due_at: Seconds::ZERO,
            limiter: Limiter::default(),
            demanded_at: Seconds::ZERO,
            reported: Default::default(),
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
        Daemon { coordinator, restraint, .. }: &mut Daemon,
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
        // The real agent has its allowances from the daemon's messages, which take no time here.
        let allowance = restraint.allowances(self.id).and_then(|it| it.on(TARGET));
        self.limiter.allow(allowance, PERMITS);
        shared.limit.setting = self.limiter.setting(Resource::Bytes);
        self.limiter.pace(now, &mut shared.setting);
        let mut channels = [(Reading::default(), false); 2];
        channels[usize::from(self.writes)] = (reading, self.track.detector.is_on_storage());
        self.limiter.observe(elapsed.min(DEMANDS_EVERY), channels);
        if allowance.is_some() && (now >= self.demanded_at + DEMANDS_EVERY || finished.is_some()) {
            self.demanded_at = now;
            let demand = self.limiter.demand(now, [shared.limit.counts(), Default::default()]);
            let each = Vec::from_iter(demand.map(|it| Demand { filesystem: TARGET.into(), ..it }));
            restraint.demands(now, self.id, Demands { each });
        }
    }

    /// Of the time since it last did.
    pub fn report_usage(&mut self, now: Seconds, processes: &[Process], daemon: &mut Daemon) {
        let counts = processes.iter().map(|it| it.counts);
        let sums = counts.clone().fold((0, 0, Seconds::ZERO), |sum, it| {
            (sum.0 + it.moved, sum.1 + it.stored, sum.2 + it.stalled)
        });
        let before = std::mem::replace(&mut self.reported, sums);
        let transfer = Some(Transfer {
            moved: sums.0 - before.0,
            stored: sums.1 - before.1,
            stalled_s: (sums.2 - before.2).0 / processes.len() as f64,
            in_flight: counts.map(|it| it.pending).sum(),
            ..Transfer::default()
        });
        let (kind, read, write) = if self.writes {
            (CallKind::BulkWrite, None, transfer)
        } else {
            (CallKind::BulkRead, transfer, None)
        };
        let calls = vec![CallTotals { kind: kind.into(), calls: 1, ..CallTotals::default() }];
        daemon.usage(now, self.id, Usage { calls, read, write, ..Usage::named(TARGET) });
    }
}
