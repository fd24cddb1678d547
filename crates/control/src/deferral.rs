//! For how long a drain can wait, by its job's reports.

use ebbtide_core::Seconds;
use ebbtide_wire::{Activity, Report, SLOWEST_REPORT};

/// A deadline that moves by less than this has not moved, since a report's age is not known.
const NOTICEABLE: Seconds = SLOWEST_REPORT;

#[derive(Default)]
pub struct Deferral {
    /// It may have passed. None for a phase that has never been deferred.
    until: Option<Seconds>,
}

impl Deferral {
    /// Returns the deadline, if that has changed.
    pub fn update(&mut self, now: Seconds, report: &Report) -> Option<Seconds> {
        let due_in = match report.due_in_s {
            None if report.activity() == Activity::Idle => return None,
            due_in => Seconds(due_in.map_or(0.0, f64::from)).max(Seconds::ZERO),
        };
        let left = self.until(now).map_or(Seconds::ZERO, |until| until - now);
        let is_called_for = due_in == Seconds::ZERO && self.lasts(now);
        (is_called_for || (due_in - left).0.abs() > NOTICEABLE.0)
            .then(|| *self.until.insert(now + due_in))
    }

    /// The deadline, while that is still to come.
    pub fn until(&self, now: Seconds) -> Option<Seconds> {
        self.until.filter(|until| *until > now)
    }

    pub fn lasts(&self, now: Seconds) -> bool {
        self.until(now).is_some()
    }

    /// From the phase's beginning to the deadline.
    pub fn length(&self, began_at: Seconds) -> Seconds {
        self.until.map_or(Seconds::ZERO, |until| until - began_at)
    }
}
