//! What a controller knows of one phase on its target.

use ebbtide_core::{Bytes, Grant, Rate, Seconds};
use ebbtide_wire::{Activity, Report};

use super::estimator::MEMORY;

/// A demand this close to the capacity counts as all of it; the sliver left would help nobody.
pub const NEARLY_ALL: f64 = 0.85;
/// A capped phase stands at its gate only now and then, so it counts as restrained for this long.
const RESTRAINED_FOR: Seconds = Seconds(0.3);
/// The Scheduler takes a demand of zero for an idle phase.
const LEAST_SHARE: f64 = 1e-4;

/// The shares of a phase's processes and of its bytes that one of its targets has.
#[derive(Clone, Copy)]
pub struct Portion {
    pub processes: f64,
    pub bytes: f64,
}

impl Portion {
    pub fn even(width: usize) -> Self {
        Self { processes: 1.0 / width as f64, bytes: 1.0 / width as f64 }
    }
}

pub struct TrackedPhase {
    /// `Idle` too while a cache serves it.
    activity: Activity,
    /// It has asked for the turn, and put no load on the storage yet.
    pub is_only_asking: bool,
    /// It has said how much it will move, or asked for the turn.
    pub has_spoken: bool,
    pub is_unverified: bool,
    /// It is a drain that its job does not wait for yet.
    pub is_deferred: bool,
    pub processes: f64,
    pub rate: Rate,
    /// Over the estimator's memory.
    pub mean_rate: Rate,
    heard_at: Seconds,
    pub potential: Rate,
    pub in_flight: Bytes,
    /// On all its targets.
    pub stored: Bytes,
    /// The time over which its rate was taken.
    pub cycle: Seconds,
    pub grant: Grant,
    /// Its rate when nobody was held.
    pub free_rate: Option<Rate>,
    /// Since when it has had bytes in flight and no rate to show.
    unmeasured_since: Option<Seconds>,
    /// When it last stood at its gate.
    waited_at: Option<Seconds>,
}

impl TrackedPhase {
    pub fn new(
        now: Seconds,
        report: &Report,
        portion: Portion,
        wants: bool,
        before: Option<&Self>,
    ) -> Self {
        let activity = if wants { report.activity() } else { Activity::Idle };
        let is_unmeasured = match activity {
            Activity::Idle => false,
            Activity::Syncing => true,
            Activity::Moving | Activity::Waiting => report.rate == 0.0,
        };
        let since = before.and_then(|it| it.unmeasured_since.filter(|_| it.grant != Grant::Hold));
        let rate = Rate(report.rate * portion.bytes);
        let mean_rate = before.filter(|it| it.is_measured()).map_or(rate, |it| {
            it.mean_rate + (rate - it.mean_rate) * ((now - it.heard_at) / MEMORY).min(1.0)
        });
        Self {
            activity,
            has_spoken: report.asking || report.announced > 0 || report.stated > 0,
            is_only_asking: report.asking && report.moved == 0 && report.in_flight == 0,
            is_unverified: report.is_unverified,
            is_deferred: report.due_in_s.is_some_and(|due| due > 0.0),
            processes: f64::from(report.processes.clamp(1, 1 << 20)) * portion.processes,
            rate,
            mean_rate,
            heard_at: now,
            potential: Rate(report.potential * portion.processes),
            in_flight: Bytes::from(report.in_flight) * portion.bytes,
            stored: report.stored.into(),
            cycle: Seconds(report.cycle_s.into()),
            grant: before.map_or(Grant::Open, |before| before.grant),
            free_rate: before.and_then(|before| before.free_rate),
            unmeasured_since: is_unmeasured.then(|| since.unwrap_or(now)),
            waited_at: (activity == Activity::Waiting)
                .then_some(now)
                .or(before.and_then(|it| it.waited_at)),
        }
    }

    pub fn is_active(&self) -> bool {
        self.activity != Activity::Idle
    }

    pub fn is_measured(&self) -> bool {
        self.unmeasured_since.is_none()
    }

    /// Its rate or, until that is known, the most that it can turn out to be.
    pub fn rate_at_most(&self, now: Seconds) -> Rate {
        match self.unmeasured_since {
            Some(since) if now > since && self.in_flight > Bytes::ZERO => {
                self.in_flight / (now - since)
            }
            Some(_) => Rate::UNLIMITED,
            None => self.rate,
        }
    }

    /// Whether its grant is what slows it.
    pub fn is_restrained(&self, now: Seconds) -> bool {
        self.is_active()
            && self.grant != Grant::Open
            && self.waited_at.is_some_and(|at| now - at < RESTRAINED_FOR)
    }

    /// What it would use if it went first. `ceiling` is what one process has been seen to manage.
    pub fn demand(&self, capacity: Rate, ceiling: Rate) -> Rate {
        if !self.is_active() {
            return Rate::ZERO;
        }
        // Each process alternates between its own work and storage's.
        let paced =
            Rate(1.0 / (1.0 / self.potential.0 + 1.0 / (capacity.0 * self.processes.max(1.0))));
        let paced =
            if paced.max(self.rate) >= capacity * NEARLY_ALL { Rate::UNLIMITED } else { paced };
        paced.min(ceiling * self.processes).max(self.rate).max(capacity * LEAST_SHARE)
    }
}
