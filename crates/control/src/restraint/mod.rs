//! Slows jobs on purpose: by caps, by weights and shares, and by brakes on those that harm others.
//!
//! All three come to the same grant, an allowance of bytes and calls a second for a job on a file system. Each
//! gives some jobs a rate, and a job's allowance is the least that it has been given. A job that its allowance
//! is holding up does not queue for a turn as well.

mod brake;
mod division;
mod level;
mod pool;
mod protect;
mod round;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use division::Division;
use ebbtide_core::Seconds;
use ebbtide_wire::{Allowances, Demand, Demands, Party, Permits, Reply, Resource, SILENCE};
pub(crate) use level::{Claim, first_part, level};
use pool::Pool;
pub use protect::Protection;
use protect::Protector;

use crate::ClientId;
use crate::coordinator::Coordinator;
use crate::diagnosis::{Diagnoser, Identity};

/// Rates are shared out this often, and sooner for a job that has begun to wait. A round goes through all
/// the jobs, so the pause after one grows with their number.
const ROUND_EVERY: Seconds = Seconds(0.1);
const LEAST_PAUSE: Seconds = Seconds(0.01);
const PAUSE_FOR_EACH: Seconds = Seconds(25e-6);
const MOST_PAUSE: Seconds = Seconds(0.4);
const MOST_LISTED: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CapId {
    Limit(u64),
    Rule(usize),
    /// From `run --limit`.
    Own(ClientId),
    /// On this file system alone.
    Brake(String),
}

/// Rates of bytes and of calls, for all the jobs that have it together.
#[derive(Clone, Debug, PartialEq)]
pub struct Cap {
    pub id: CapId,
    pub rates: [Option<f64>; 2],
    /// For the jobs' owners.
    pub why: String,
}

/// The part of a file system's bandwidth that the jobs of one rule are guaranteed together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub rule: usize,
    pub fraction: f64,
}

/// What bears on a job's allowances.
#[derive(Clone, Debug)]
pub struct Standing {
    pub identity: Arc<Identity>,
    pub caps: Vec<Cap>,
    pub weight: f64,
    pub share: Option<Share>,
    pub is_background: bool,
    /// From brakes, and from giving way to the weights and shares of others.
    pub is_exempt: bool,
}

impl Standing {
    pub fn plain(identity: Arc<Identity>) -> Self {
        Self {
            identity,
            caps: Vec::new(),
            weight: 1.0,
            share: None,
            is_background: false,
            is_exempt: false,
        }
    }

    /// Whether the bandwidth may have to be divided on its account.
    fn stands_out(&self) -> bool {
        self.weight != 1.0 || self.share.is_some() || self.is_background
    }
}

struct Member {
    standing: Standing,
    /// The latest, and their time.
    demands: (Demands, Seconds),
    /// As it has been told.
    allowances: Allowances,
    renewed_at: Seconds,
}

impl Member {
    fn demands(&self, now: Seconds) -> &[Demand] {
        if now - self.demands.1 > SILENCE { &[] } else { &self.demands.0.each }
    }

    fn demand(&self, now: Seconds, path: &str) -> Option<&Demand> {
        self.demands(now).iter().find(|it| it.filesystem == path)
    }

    fn reasons(&self) -> impl Iterator<Item = &str> {
        self.allowances.restrictions.iter().map(|it| it.why.as_str())
    }
}

/// How a cap is being used.
#[derive(Clone, Copy, Default)]
struct CapState {
    jobs: usize,
    pools: [Pool; 2],
}

#[derive(Default)]
pub struct Restraint {
    members: BTreeMap<ClientId, Member>,
    permits: Permits,
    caps: BTreeMap<CapId, CapState>,
    /// By file system.
    divisions: BTreeMap<String, Division>,
    protector: Protector,
    /// Some job has a weight or a share or is in the background, so all must report their demands.
    is_watching: bool,
    /// When the last round was, and when the next is due. None is while no job has an allowance.
    shared_out_at: Seconds,
    due_at: Option<Seconds>,
    replies: VecDeque<(ClientId, Reply)>,
}

impl Restraint {
    /// `permits` says what may be done to a job's calls to keep it to an allowance.
    pub fn configure(&mut self, permits: Permits, protection: Protection) {
        self.permits = permits;
        if std::mem::replace(&mut self.protector.protection, protection) != protection {
            self.protector.brakes.clear();
        }
    }

    /// For a job that has joined, or whose standing may have changed. A new one is told at once what it may
    /// start on.
    pub fn stand(&mut self, now: Seconds, job: ClientId, standing: Standing) {
        if self.due_at.is_some() || standing.stands_out() || !standing.caps.is_empty() {
            self.hurry(now);
        }
        match self.members.get_mut(&job) {
            Some(member) => member.standing = standing,
            None => {
                let (demands, allowances) = Default::default();
                let mut member = Member { standing, demands, allowances, renewed_at: now };
                member.allowances = self.first_allowances(now, &member);
                self.members.insert(job, member);
            }
        }
    }

    pub fn left(&mut self, now: Seconds, job: ClientId) {
        if self.members.remove(&job).is_some_and(|it| !it.demands(now).is_empty()) {
            self.hurry(now);
        }
    }

    pub fn demands(&mut self, now: Seconds, job: ClientId, demands: Demands) {
        let Some(member) = self.members.get_mut(&job) else { return };
        let (before, _) = std::mem::replace(&mut member.demands, (demands, now));
        if member.demands.0.exceed(&before) || member.demands.0.each.len() < before.each.len() {
            self.hurry(now);
        }
    }

    /// To be called after each diagnosis.
    pub fn protect(&mut self, now: Seconds, diagnoser: &mut Diagnoser) {
        self.protector.review(now, diagnoser);
        if !self.protector.brakes.is_empty() {
            self.hurry(now);
        }
    }

    fn pause(&self) -> Seconds {
        (LEAST_PAUSE + PAUSE_FOR_EACH * self.members.len() as f64).min(MOST_PAUSE)
    }

    fn hurry(&mut self, now: Seconds) {
        self.due_at = Some(now.max(self.shared_out_at + self.pause()));
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.due_at
    }

    /// To be called after any messages, and at the deadline.
    pub fn tick(&mut self, now: Seconds, coordinator: &mut Coordinator) {
        if self.due_at.take_if(|at| *at <= now).is_some() {
            self.share_out(now, coordinator);
            let is_any = self.members.values().any(|it| !it.allowances.each.is_empty());
            self.due_at = is_any.then(|| now + ROUND_EVERY.max(self.pause()));
        }
    }

    pub fn next_reply(&mut self) -> Option<(ClientId, Reply)> {
        self.replies.pop_front()
    }

    pub fn allowances(&self, job: ClientId) -> Option<&Allowances> {
        self.members.get(&job).map(|it| &it.allowances)
    }

    pub fn standing(&self, job: ClientId) -> Option<&Standing> {
        self.members.get(&job).map(|it| &it.standing)
    }

    /// Why the job has an allowance, and whether that is holding it up.
    pub fn job_status(&self, now: Seconds, job: ClientId) -> (Vec<String>, bool) {
        let status = |it: &Member| {
            (it.reasons().map(String::from).collect(), it.demands(now).iter().any(Demand::presses))
        };
        self.members.get(&job).map(status).unwrap_or_default()
    }

    /// The bytes and calls a second that are used of a cap.
    pub fn usage(&self, cap: &CapId) -> [f64; 2] {
        self.caps.get(cap).map(|it| it.pools.map(|pool| pool.used)).unwrap_or_default()
    }

    pub fn is_braking(&self, path: &str) -> bool {
        self.protector.is_braking(path)
    }

    /// Since the start, with those that were only observed.
    pub fn brakes(&self) -> u64 {
        self.protector.count
    }

    /// Those that are being slowed on a file system, or that `protect` would slow. The busiest come first.
    pub fn restrained(&self, now: Seconds, path: &str) -> Vec<Party> {
        let observed = self.protector.brakes.get(path).filter(|_| !self.is_braking(path));
        let mut parties = BTreeMap::new();
        for member in self.members.values().filter(|_| self.due_at.is_some()) {
            let (identity, Some(demand)) = (&member.standing.identity, member.demand(now, path))
            else {
                continue;
            };
            let would = observed.filter(|it| {
                !member.standing.is_exempt && it.culprits.groups.contains(&identity.key())
            });
            let would = would.and_then(|brake| {
                let rates = Resource::ALL.map(|it| brake.rate().filter(|_| it == brake.resource()));
                brake.rate().map(|_| {
                    format!(
                        "in enforce mode, `protect` would brake it to {}",
                        Resource::describe(rates)
                    )
                })
            });
            let is = demand.presses().then(|| Vec::from_iter(member.reasons()).join("; "));
            let Some(why) = is.or(would) else { continue };
            let party = parties
                .entry(identity.key().0)
                .or_insert_with(|| Party { restraint: Some(why), ..identity.party() });
            party.jobs += 1;
            party.bytes_per_s += demand.of(Resource::Bytes).per_s.max(demand.stored_bytes_per_s);
            party.calls_per_s += demand.of(Resource::Calls).per_s;
        }
        let mut parties = Vec::from_iter(parties.into_values());
        parties.sort_by(|a, b| {
            (b.bytes_per_s + b.calls_per_s).total_cmp(&(a.bytes_per_s + a.calls_per_s))
        });
        parties.truncate(MOST_LISTED);
        parties
    }
}
