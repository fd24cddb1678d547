//! Allowances, and the demands that jobs make on them.

use ebbtide_core::{Rate, Seconds};

use crate::{Allowance, Allowances, Demand, Demands, Limit, PATH_BYTES, Use};

/// A job that has allowances reports this often while it is in I/O.
pub const DEMANDS_EVERY: Seconds = Seconds(0.2);
/// It reports on this many file systems at most, so that their names fit in a request.
pub const MOST_DEMANDS: usize = 12;
/// No cap is lower than these.
pub const LEAST_BYTES_PER_S: f64 = 1000.0;
pub const LEAST_CALLS_PER_S: f64 = 1.0;
/// A rate that changes by less than this share is not sent again.
const NOTICEABLE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Bytes,
    Calls,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Bytes, Self::Calls];

    /// Such as "10 MiB/s and 500 calls a second".
    pub fn describe(rates: [Option<f64>; 2]) -> String {
        let bytes = rates[0].map(|rate| Rate(rate).to_string());
        let calls = rates[1].map(|rate| format!("{rate:.0} calls a second"));
        Vec::from_iter(bytes.into_iter().chain(calls)).join(" and ")
    }
}

impl Limit {
    pub fn rates(&self) -> [Option<f64>; 2] {
        [self.bytes_per_s, self.calls_per_s]
    }

    /// Such as "account bio" or "jobs of ada named sweep-*".
    pub fn subject(&self) -> String {
        let job = self.job.as_ref().map(|job| format!("job {job}"));
        let account = self.account.as_ref().map(|account| format!("account {account}"));
        let user = self.user.as_ref().map_or(String::new(), |user| format!(" of {user}"));
        let name = self.name.as_ref().map_or(String::new(), |name| format!(" named {name}"));
        job.or(account).unwrap_or(format!("jobs{user}{name}"))
    }
}

impl Allowance {
    pub fn rates(&self) -> [Option<f64>; 2] {
        [self.bytes_per_s, self.calls_per_s].map(|rate| rate.filter(|rate| *rate > 0.0))
    }

    #[must_use]
    pub fn with_rates(self, [bytes_per_s, calls_per_s]: [Option<f64>; 2]) -> Self {
        Self { bytes_per_s, calls_per_s, ..self }
    }

    fn is_like(&self, other: &Self) -> bool {
        let is_near = |(a, b): (Option<f64>, Option<f64>)| {
            a == b || a.zip(b).is_some_and(|(a, b)| (a - b).abs() < a * NOTICEABLE)
        };
        (&self.filesystem, self.is_brake) == (&other.filesystem, other.is_brake)
            && self.rates().into_iter().zip(other.rates()).all(is_near)
    }
}

impl Allowances {
    pub fn on(&self, filesystem: &str) -> Option<&Allowance> {
        let find = |name: &str| self.each.iter().find(|it| it.filesystem == name);
        find(filesystem).or_else(|| find(""))
    }

    /// Whether any of them has a rate, and so needs a lease.
    pub fn restrain(&self) -> bool {
        self.each.iter().any(|it| it.rates() != [None; 2])
    }

    /// Whether it is not worth sending one in the place of the other.
    pub fn are_like(&self, other: &Self) -> bool {
        (&self.restrictions, self.permits) == (&other.restrictions, other.permits)
            && self.each.len() == other.each.len()
            && self.each.iter().zip(&other.each).all(|(a, b)| a.is_like(b))
    }
}

impl Demand {
    pub fn of(&self, resource: Resource) -> Use {
        [self.bytes, self.calls][resource as usize].unwrap_or_default()
    }

    pub fn presses(&self) -> bool {
        Resource::ALL.into_iter().any(|resource| self.of(resource).presses)
    }

    /// Adds another node's.
    pub fn add(&mut self, other: &Self) {
        [self.bytes, self.calls] = Resource::ALL.map(|resource| {
            let (own, other) = (self.of(resource), other.of(resource));
            Some(Use {
                per_s: (own.per_s + other.per_s).min(1e17),
                presses: own.presses || other.presses,
            })
        });
        self.stored_bytes_per_s = (self.stored_bytes_per_s + other.stored_bytes_per_s).min(1e17);
        self.processes = self.processes.saturating_add(other.processes);
        self.is_hungry |= other.is_hungry;
    }
}

impl Use {
    /// What it would take if it could.
    pub fn want(self) -> f64 {
        if self.presses { f64::INFINITY } else { self.per_s }
    }
}

impl Demands {
    pub fn on(&self, filesystem: &str) -> Option<&Demand> {
        self.each.iter().find(|it| it.filesystem == filesystem)
    }

    /// Whether it asks for something that `before` did not, and so cannot wait for the next report.
    pub fn exceed(&self, before: &Self) -> bool {
        self.each
            .iter()
            .any(|new| before.on(&new.filesystem).is_none_or(|old| new.presses() && !old.presses()))
    }

    pub(crate) fn is_sound(&self) -> bool {
        let is_sound = |it: &Demand| {
            let rates = Resource::ALL.map(|resource| it.of(resource).per_s);
            (1..PATH_BYTES).contains(&it.filesystem.len())
                && rates.iter().chain([&it.stored_bytes_per_s]).all(|it| (0.0..1e18).contains(it))
        };
        self.each.len() <= MOST_DEMANDS && self.each.iter().all(is_sound)
    }
}
