//! The storage as it really behaves, whatever the Scheduler believes.

use ebbtide_core::fluid::{Lockstep, Pool};
use ebbtide_core::{Bytes, Event, Rate, Seconds, Sharing, TargetId};

use crate::scenario::{Background, Buffer, Scenario};

pub struct Target {
    pub pool: Pool,
    /// Of its part of the buffer.
    pub level: Bytes,
    full_at: Seconds,
    /// Phases in progress that no policy hears of.
    pub outsiders: u32,
    /// Whether the Scheduler should take the buffer to be full.
    is_blocked: bool,
    told: Option<(Rate, bool)>,
}

impl AsMut<Pool> for Target {
    fn as_mut(&mut self) -> &mut Pool {
        &mut self.pool
    }
}

struct Load {
    background: Background,
    is_on: bool,
    switch_at: Seconds,
}

pub struct Storage {
    pub targets: Vec<Target>,
    pub lockstep: Lockstep,
    buffer: Option<Buffer>,
    bandwidth: Rate,
    /// What background load leaves of each target.
    left: Rate,
    loads: Vec<Load>,
    /// As the daemon does under `fill`, let go where outsiders would take what a held job gives up.
    lets_go: bool,
    updated: Seconds,
}

impl Storage {
    pub fn new(scenario: &Scenario) -> Self {
        let storage = &scenario.storage;
        let target = |_| {
            let mut pool = Pool::with_interference(storage.interference);
            pool.set_bandwidth(Seconds::ZERO, storage.intake());
            let (level, full_at) = (Bytes::ZERO, Seconds::UNLIMITED);
            Target { pool, level, full_at, outsiders: 0, is_blocked: false, told: None }
        };
        let load = |&background: &Background| Load {
            background,
            is_on: false,
            switch_at: background.start,
        };
        Self {
            targets: (0..storage.targets).map(target).collect(),
            lockstep: Lockstep::default(),
            buffer: storage.buffer,
            bandwidth: storage.bandwidth,
            left: storage.bandwidth,
            loads: scenario.background.iter().map(load).collect(),
            lets_go: scenario.rules.sharing == Sharing::Fill,
            updated: Seconds::ZERO,
        }
    }

    /// When a flow ends, a buffer fills or a background load switches.
    pub fn next_change(&self) -> Seconds {
        let mut next = self.lockstep.next_finish().map_or(Seconds::UNLIMITED, |(at, _)| at);
        for target in &self.targets {
            next = next.min(target.pool.next_finish().map_or(target.full_at, |(at, _)| at));
            next = next.min(target.full_at);
        }
        self.loads.iter().map(|load| load.switch_at).fold(next, Seconds::min)
    }

    /// Brings buffers and background up to `now`. What is due by `soon` happens now.
    pub fn advance(&mut self, now: Seconds, soon: Seconds) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        if let Some(buffer) = self.buffer {
            for target in &mut self.targets {
                let level = target.level + (target.pool.throughput() - self.left) * elapsed;
                let is_full = target.full_at <= soon || level >= buffer.capacity * (1.0 - 1e-9);
                target.level = if is_full { buffer.capacity } else { level.max(Bytes::ZERO) };
            }
        }
        if self.loads.iter().any(|load| load.switch_at <= soon) {
            for load in self.loads.iter_mut().filter(|load| load.switch_at <= soon) {
                load.is_on = !load.is_on;
                load.switch_at += if load.is_on { load.background.on } else { load.background.off };
            }
            let on = self.loads.iter().filter(|load| load.is_on);
            let taken: Rate = on.map(|load| load.background.rate).sum();
            self.left = self.bandwidth - taken / self.targets.len() as f64;
            for target in self.targets.iter_mut().filter(|_| self.buffer.is_none()) {
                target.pool.set_bandwidth(now, self.left);
            }
        }
    }

    /// Tells the Scheduler what a daemon would have learned of the targets.
    ///
    /// A buffer counts as full until a phase begins and finds room. Saying so sooner could let in
    /// enough to fill it at once, over and over.
    pub fn report(&mut self, a_phase_began: bool, events: &mut Vec<Event>) {
        for (target, id) in self.targets.iter_mut().zip(0..) {
            let mut bandwidth = self.left;
            if let Some(buffer) = self.buffer {
                target.is_blocked =
                    target.level == buffer.capacity || (target.is_blocked && !a_phase_began);
                bandwidth = if target.is_blocked {
                    bandwidth.min(buffer.bandwidth)
                } else {
                    buffer.bandwidth
                };
            }
            let enforced = !self.lets_go || target.outsiders == 0;
            if target.told.replace((bandwidth, enforced)) != Some((bandwidth, enforced)) {
                events.push(Event::Target { target: TargetId(id), bandwidth, enforced });
            }
        }
    }

    /// To be called once flows have changed: a full buffer takes in only what it drains.
    pub fn settle(&mut self, now: Seconds) {
        if !self.lockstep.is_idle() {
            self.lockstep.share(now, &mut self.targets);
        }
        let Some(buffer) = self.buffer else { return };
        for target in &mut self.targets {
            let room = buffer.capacity - target.level;
            target.pool.set_ceiling(now, (room == Bytes::ZERO).then_some(self.left));
            let gain = target.pool.throughput() - self.left;
            let fills = room > Bytes::ZERO && gain > Rate::ZERO;
            target.full_at = if fills { now + room / gain } else { Seconds::UNLIMITED };
        }
    }
}
