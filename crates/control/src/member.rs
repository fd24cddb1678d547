//! What a governor knows of one phase on its target.

use ebbtide_core::{Bytes, Grant, Rate, Seconds};

use ebbtide_wire::{Activity, Report};

/// How far past its last report a phase is assumed to have kept its speed.
const EXTRAPOLATION: Seconds = Seconds(0.03);
/// A demand this close to the capacity counts as all of it; the sliver left would help nobody.
pub const NEARLY_ALL: f64 = 0.85;

pub struct Member {
    /// `Idle` too while the page cache serves it.
    pub activity: Activity,
    /// It has asked for the turn, and put no load on the storage yet.
    pub is_only_asking: bool,
    /// It has said how much it will move, or asked for the turn.
    pub has_spoken: bool,
    pub processes: u32,
    pub rate: Rate,
    pub potential: Rate,
    pub in_flight: Bytes,
    pub stored: Bytes,
    pub reported_at: Seconds,
    pub grant: Grant,
    /// When it last stood at its gate.
    pub waited_at: Option<Seconds>,
    /// Its rate when nobody was held.
    pub free_rate: Option<Rate>,
    /// What it was seen to manage with the storage to itself, if that was less than the capacity.
    pub ceiling: Option<Rate>,
}

impl Member {
    pub fn new(now: Seconds, report: &Report, wants: bool, before: Option<&Self>) -> Self {
        let activity = if wants { report.activity() } else { Activity::Idle };
        let rate = Rate(report.rate);
        Self {
            activity,
            has_spoken: report.asking || report.announced > 0 || report.stated > 0,
            is_only_asking: report.asking && report.moved == 0 && report.in_flight == 0,
            processes: report.processes.clamp(1, 1 << 20),
            rate,
            potential: Rate(report.potential),
            in_flight: report.in_flight.into(),
            stored: report.stored.into(),
            reported_at: now,
            grant: before.map_or(Grant::Open, |before| before.grant),
            waited_at: if activity == Activity::Waiting {
                Some(now)
            } else {
                before.and_then(|before| before.waited_at)
            },
            free_rate: before.and_then(|before| before.free_rate),
            ceiling: before
                .and_then(|before| before.ceiling)
                .map(|ceiling| if rate > ceiling * 1.2 { rate } else { ceiling }),
        }
    }

    pub fn is_active(&self) -> bool {
        self.activity != Activity::Idle
    }

    /// Whether its grant is what slows it.
    pub fn is_restrained(&self, now: Seconds) -> bool {
        self.is_active()
            && self.grant != Grant::Open
            && self.waited_at.is_some_and(|at| now - at < Seconds(0.3))
    }

    pub fn progress_since_report(&self, now: Seconds) -> Bytes {
        let paused = self.grant == Grant::Hold && self.in_flight == Bytes::ZERO;
        if paused || !self.is_active() {
            Bytes::ZERO
        } else {
            self.rate * (now - self.reported_at).min(EXTRAPOLATION)
        }
    }

    /// What it would use if it went first.
    pub fn demand(&self, capacity: Rate) -> Rate {
        if !self.is_active() {
            return Rate::ZERO;
        }
        // Each process alternates between its own work and storage's.
        let paced =
            Rate(1.0 / (1.0 / self.potential.0 + 1.0 / (capacity.0 * f64::from(self.processes))));
        let paced = paced.max(self.rate);
        let paced = if paced >= capacity * NEARLY_ALL { Rate::UNLIMITED } else { paced };
        paced.min(self.ceiling.unwrap_or(Rate::UNLIMITED)).max(capacity * 1e-4)
    }
}
