//! The daemon's decisions, with logins whose small calls share the link with the jobs.

use ebbtide_control::ClientId;
use ebbtide_control::coordinator::{Coordinator, Settings};
use ebbtide_control::diagnosis::{Diagnoser, Identity, PROBE};
use ebbtide_control::restraint::{Cap, CapId, Protection, Restraint, Share, Standing};
use ebbtide_control::streams::Privileges;
use ebbtide_core::Seconds;
use ebbtide_core::policy::Policy;
use ebbtide_wire::{
    CallKind, CallTotals, JobInfo, Permits, Reply, USAGE_EVERY, Usage, UsageReport,
};

use super::TARGET;
use crate::scenario::{Client, Restraints, Scenario};

pub const PERMITS: Permits = Permits { splits: true, writes_back: true, spares_cached: true };
/// What a login's call takes beyond the link's latency, and the pause before its next.
const SERVED_IN: Seconds = Seconds(0.001);
const PAUSE: Seconds = Seconds(0.02);

pub struct Daemon {
    pub coordinator: Coordinator,
    pub restraint: Restraint,
    pub diagnoser: Diagnoser,
}

impl Daemon {
    pub fn new(scenario: &Scenario, client: &Client, policy: Box<dyn Policy>) -> Self {
        let (rules, filesystems) = (scenario.rules, Vec::new());
        let mut coordinator =
            Coordinator::new(Settings { policy, rules, enforces: true, flush: true, filesystems });
        let mut restraint = Restraint::default();
        restraint.configure(
            PERMITS,
            if client.protect == Some(true) { Protection::On } else { Protection::Off },
        );
        for (job, id) in scenario.jobs().iter().zip((0..).map(ClientId)) {
            coordinator.joined(job.start, id, &job.name, 0);
            coordinator.stand(
                Seconds::ZERO,
                id,
                Privileges { nodes: job.nodes, ..Privileges::default() },
            );
            let Restraints { section: rule, limit, weight, share, is_background } = job.restraints;
            let info = JobInfo { name: job.name.clone(), ..JobInfo::default() };
            let cap =
                |rate| Cap { id: CapId::Rule(rule), rates: [Some(rate), None], why: String::new() };
            let standing = Standing {
                caps: Vec::from_iter(limit.map(|rate| cap(rate.0))),
                weight: weight.unwrap_or(1.0),
                share: share.map(|fraction| Share { rule, fraction }),
                is_background,
                ..Standing::plain(Identity { uid: 0, info, link: job.name.clone() }.into())
            };
            restraint.stand(Seconds::ZERO, id, standing);
        }
        Self { coordinator, restraint, diagnoser: Diagnoser::default() }
    }

    pub fn left(&mut self, now: Seconds, job: ClientId) {
        self.restraint
            .standing(job)
            .into_iter()
            .for_each(|it| self.diagnoser.left(now, job, &it.identity));
        self.coordinator.left(now, job);
        self.restraint.left(now, job);
    }

    /// Takes the last second of a job or, as [`PROBE`], of the logins.
    pub fn usage(&mut self, now: Seconds, job: ClientId, usage: Usage) {
        let identity = self
            .restraint
            .standing(job)
            .map_or(Identity::outside().into(), |it| it.identity.clone());
        let report =
            UsageReport { recent: Some(usage), span_s: USAGE_EVERY.0, ..UsageReport::default() };
        self.diagnoser.report(now, job, &identity, &report, self.coordinator.capacity(TARGET));
    }

    pub fn tick(&mut self, now: Seconds) {
        if self.diagnoser.deadline().is_some_and(|at| at <= now) {
            self.diagnoser.tick(now, Seconds::ZERO);
            self.restraint.protect(now, &mut self.diagnoser);
        }
        self.restraint.tick(now, &mut self.coordinator);
        self.coordinator.tick(now);
    }

    pub fn next_reply(&mut self) -> Option<(ClientId, Reply)> {
        self.restraint.next_reply().or_else(|| self.coordinator.next_reply())
    }
}

/// They make one small call after another, each of which waits for the bytes that are ahead of it.
pub struct Logins {
    at_rest: Seconds,
    next_at: Seconds,
    /// Calls and their time: in all, and since the last report.
    all: (u64, Seconds),
    recent: (u64, Seconds),
}

impl Logins {
    pub fn new(client: &Client) -> Self {
        let (next_at, all, recent) = Default::default();
        Self { at_rest: client.latency + SERVED_IN, next_at, all, recent }
    }

    /// `queued` is how long the link needs for what a new call would wait for.
    pub fn advance(&mut self, now: Seconds, queued: impl Fn() -> Seconds) {
        while self.next_at <= now {
            let time = self.at_rest + queued();
            [&mut self.all, &mut self.recent]
                .into_iter()
                .for_each(|it| *it = (it.0 + 1, it.1 + time));
            self.next_at += time + PAUSE;
        }
    }

    pub fn report(&mut self, now: Seconds, daemon: &mut Daemon) {
        let (calls, Seconds(server_s)) = std::mem::take(&mut self.recent);
        let totals = CallTotals {
            kind: CallKind::Stat.into(),
            calls,
            server_calls: calls,
            server_s,
            thread_s: server_s,
            job_s: server_s,
        };
        daemon.usage(now, PROBE, Usage { calls: vec![totals], ..Usage::named(TARGET) });
    }

    pub fn slowdown(&self) -> f64 {
        self.all.1 / (self.at_rest * self.all.0.max(1) as f64)
    }
}
