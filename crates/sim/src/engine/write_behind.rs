//! Jobs that write behind: each phase goes to local storage, and is drained while the job computes.
//!
//! A job has one transfer at a time on the shared storage, which is the drain of its oldest
//! generation or, with none pending, a direct write.

use ebbtide_core::buffering::{Admission, FIRST_PERIOD};
use ebbtide_core::{Bytes, Event, JobId, Seconds};

use super::runner::State;
use super::{Engine, Observer};
use crate::backlog::Backlog;
use crate::scenario::LocalStorage;

pub struct Drainer {
    backlog: Backlog,
    /// When the job's last phase ended.
    wrote_at: Option<Seconds>,
    /// The computing between its last two phases.
    period: Seconds,
    /// The most local space that it has used.
    pub peak: Bytes,
}

impl Drainer {
    pub fn new(local: LocalStorage) -> Self {
        Self {
            backlog: Backlog::new(local),
            wrote_at: None,
            period: FIRST_PERIOD,
            peak: Bytes::ZERO,
        }
    }

    pub fn is_draining(&self) -> bool {
        !self.backlog.generations.is_empty()
    }

    pub fn time_to_absorb(&self, size: Bytes) -> Seconds {
        size / self.backlog.local.bandwidth
    }

    pub fn asked(&mut self, now: Seconds) {
        self.period = self.wrote_at.map_or(FIRST_PERIOD, |at| now - at);
    }

    pub fn wrote(&mut self, now: Seconds) {
        self.wrote_at = Some(now);
    }
}

impl Engine<'_> {
    fn drainer(&mut self, id: JobId) -> &mut Drainer {
        self.runners[id.index()].drainer.as_mut().expect("the job writes behind")
    }

    /// Finds a place for the phase that the job is blocked on, or has it wait for one.
    pub(super) fn admit(&mut self, id: JobId) {
        let size = self.runners[id.index()].segment.bytes;
        let drainer = self.drainer(id);
        match drainer.backlog.admit(size) {
            Admission::Absorb => {
                drainer.peak = drainer.peak.max(drainer.backlog.occupancy().pending + size);
                let time = drainer.time_to_absorb(size);
                self.runners[id.index()].state = State::Absorbing;
                self.computing.set(self.now + time, id);
            }
            Admission::Wait => self.wait_for_drain(id, State::WaitingForRoom),
            Admission::Direct => {
                self.runners[id.index()].state = State::Moving;
                self.begin_transfer(id, size);
            }
        }
    }

    pub(super) fn absorbed(&mut self, id: JobId, observer: &mut impl Observer) {
        let record = self.runners[id.index()].end_phase(self.now);
        observer.phase(&record);
        let generations = &mut self.drainer(id).backlog.generations;
        generations.push_back(record.bytes);
        if generations.len() == 1 {
            self.begin_transfer(id, record.bytes);
        }
        self.compute(id, self.now);
        self.defer(id);
    }

    /// The oldest generation has reached the shared storage.
    pub(super) fn landed(&mut self, id: JobId) {
        let generations = &mut self.drainer(id).backlog.generations;
        let landed = generations.pop_front().expect("one was draining");
        let next = generations.front().copied();
        self.end_transfer(id, landed);
        next.into_iter().for_each(|bytes| self.begin_transfer(id, bytes));
        match self.runners[id.index()].state {
            State::WaitingForRoom => self.admit(id),
            State::Landing if next.is_none() => {
                self.runners[id.index()].end_landing(self.now);
                self.leave(id, self.now);
            }
            _ => {}
        }
        self.defer(id);
    }

    pub(super) fn wait_for_drain(&mut self, id: JobId, state: State) {
        self.runners[id.index()].state = state;
        self.defer(id);
    }

    /// Tells the Scheduler how long the drain in progress can wait, if there is one.
    fn defer(&mut self, id: JobId) {
        let runner = &self.runners[id.index()];
        let Some(Drainer { backlog, wrote_at: Some(wrote_at), period, .. }) =
            runner.drainer.as_deref()
        else {
            return;
        };
        let Some(&size) = backlog.generations.back() else { return };
        let rate = runner.job.rate_alone(&self.scenario.storage);
        let until = match runner.state {
            State::WaitingForRoom | State::Landing => self.now,
            _ => *wrote_at + backlog.occupancy().slack(size, *period, rate),
        };
        if self.coordinates && runner.job.scheduled {
            self.events.push(Event::Deferred { job: id, until });
        }
    }
}
