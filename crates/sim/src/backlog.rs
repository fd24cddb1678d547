//! What a job that writes behind has on its nodes' own storage.

use std::collections::VecDeque;

use ebbtide_core::buffering::{Admission, Occupancy};
use ebbtide_core::{Bytes, Rate, Seconds};

use crate::scenario::LocalStorage;

#[derive(Clone)]
pub struct Backlog {
    pub local: LocalStorage,
    /// The oldest first. Each keeps its space until all of it has landed.
    pub generations: VecDeque<Bytes>,
}

impl Backlog {
    pub fn new(local: LocalStorage) -> Self {
        Self { local, generations: VecDeque::new() }
    }

    pub fn occupancy(&self) -> Occupancy {
        let pending = self.generations.iter().copied().sum();
        Occupancy {
            generations: self.generations.len(),
            pending,
            room: self.local.capacity - pending,
        }
    }

    /// Says `Direct` only once nothing is pending, and `Wait` until then.
    pub fn admit(&self, size: Bytes) -> Admission {
        match self.occupancy().admit(size) {
            Admission::Direct if !self.generations.is_empty() => Admission::Wait,
            admission => admission,
        }
    }
}

/// The backlog of a job that has the shared storage to itself.
#[derive(Clone)]
pub struct LoneBacklog {
    backlog: Backlog,
    rate: Rate,
    /// Of the oldest generation.
    drained: Bytes,
}

impl LoneBacklog {
    pub fn new(local: LocalStorage, rate: Rate) -> Self {
        Self { backlog: Backlog::new(local), rate, drained: Bytes::ZERO }
    }

    pub fn pass(&mut self, time: Seconds) {
        let generations = &mut self.backlog.generations;
        self.drained += self.rate * time;
        while let Some(&oldest) = generations.front().filter(|it| **it <= self.drained) {
            self.drained -= oldest;
            generations.pop_front();
        }
        if generations.is_empty() {
            self.drained = Bytes::ZERO;
        }
    }

    /// Returns for how long the job is blocked.
    pub fn write(&mut self, size: Bytes) -> Seconds {
        let mut waited = Seconds::ZERO;
        loop {
            match self.backlog.admit(size) {
                Admission::Direct => return waited + size / self.rate,
                Admission::Wait => {
                    let oldest = self.backlog.generations.pop_front().expect("one is pending");
                    waited += (oldest - std::mem::take(&mut self.drained)) / self.rate;
                }
                Admission::Absorb => {
                    let time = size / self.backlog.local.bandwidth;
                    self.pass(time);
                    self.backlog.generations.push_back(size);
                    return waited + time;
                }
            }
        }
    }

    pub fn time_to_land(&self) -> Seconds {
        (self.backlog.occupancy().pending - self.drained) / self.rate
    }
}
