//! What agents have counted and servers have yet to, so that nothing is counted twice.
//!
//! The two counts differ in time and in size: caches delay writes, save reads and read ahead, and one call can be
//! several requests. So an agent's counts earn its job a generous credit, and only what a server counts beyond that
//! is new.

use std::collections::{BTreeMap, VecDeque};

use ebbtide_core::Seconds;
use ebbtide_core::units::{KIB, MIB};
use ebbtide_wire::{CallKind, MOST_PROGRAMS, MOST_STREAMS, ServerJob, Usage, UsageReport};

use crate::ClientId;
use crate::diagnosis::Identity;

/// Bytes read, bytes written, and other calls.
pub type Amounts = [f64; 3];

/// What a server may count for each of those that a program asks for.
const GENEROSITY: Amounts = [2.0, 1.1, 8.0];
/// And besides, for a read that reaches a server and for any write, since whole pages move.
const READ_AHEAD: f64 = 4.0 * MIB;
const PAGE: f64 = 4.0 * KIB;
/// Credit fades over this time, and outlasts its job by as long. A cache is written back much sooner.
const MEMORY: Seconds = Seconds(300.0);

pub fn is_transfer(kind: CallKind) -> bool {
    kind.is_small_transfer() || matches!(kind, CallKind::BulkRead | CallKind::BulkWrite)
}

pub fn amounts(usage: &Usage) -> Amounts {
    let [read, written] = usage.transfers().map(|it| it.moved as f64);
    [read, written, usage.sum(|kind| !is_transfer(kind)).calls as f64]
}

#[derive(Default)]
struct Credit {
    earned: Amounts,
    /// Of calls that have not returned, and so have not been counted.
    in_flight: Amounts,
}

#[derive(Default)]
struct Account {
    uid: u32,
    slurm_job_id: Option<u64>,
    /// Its programs and hosts.
    names: VecDeque<String>,
    /// By file system.
    credits: BTreeMap<String, Credit>,
    left_at: Option<Seconds>,
}

#[derive(Default)]
pub struct Accounts {
    each: BTreeMap<ClientId, Account>,
    /// As of the last review.
    by_number: BTreeMap<u64, Vec<ClientId>>,
    by_user: BTreeMap<u32, Vec<ClientId>>,
}

impl Account {
    fn learn(&mut self, name: &str) {
        if self.names.iter().all(|it| it != name) {
            self.names.truncate(4 * MOST_PROGRAMS);
            self.names.push_front(name.into());
        }
    }

    /// Lustre drops white space from an id, and may cut a name short.
    fn goes_by(&self, name: &str) -> bool {
        self.names.iter().any(|own| {
            own.replace(' ', "").starts_with(name) || name.split('.').next() == Some(own)
        })
    }
}

impl Accounts {
    /// For each agent of a job.
    pub fn joined(&mut self, job: ClientId, identity: &Identity, host: &str) {
        let account = self.each.entry(job).or_default();
        (account.uid, account.slurm_job_id) = (identity.uid, identity.info.slurm_job_id);
        account.learn(host);
    }

    pub fn counted(&mut self, job: ClientId, report: &UsageReport, earns: bool) {
        let Some(account) = self.each.get_mut(&job) else { return };
        report.programs.iter().for_each(|name| account.learn(name));
        let Some(usage) =
            report.recent.as_ref().filter(|_| earns && account.credits.len() < MOST_STREAMS)
        else {
            return;
        };
        let reads = usage
            .sum(|kind| [CallKind::SmallRead, CallKind::BulkRead].contains(&kind))
            .server_calls;
        let writes =
            usage.sum(|kind| [CallKind::SmallWrite, CallKind::BulkWrite].contains(&kind)).calls;
        let (asked, besides) =
            (amounts(usage), [reads as f64 * READ_AHEAD, writes as f64 * PAGE, 0.0]);
        let credit = account.credits.entry(usage.filesystem.clone()).or_default();
        credit.earned =
            [0, 1, 2].map(|it| credit.earned[it] + asked[it] * GENEROSITY[it] + besides[it]);
        let [reading, writing] = usage.transfers().map(|it| it.in_flight as f64);
        credit.in_flight = [reading, writing, 0.0];
    }

    pub fn left(&mut self, now: Seconds, job: ClientId) {
        if let Some(account) = self.each.get_mut(&job).filter(|it| !it.credits.is_empty()) {
            account.left_at = Some(now);
        } else {
            self.each.remove(&job);
        }
    }

    pub fn review(&mut self, now: Seconds, elapsed: Seconds) {
        self.each.retain(|_, account| account.left_at.is_none_or(|at| now - at < MEMORY));
        (self.by_number, self.by_user) = Default::default();
        for (job, account) in &mut self.each {
            let fade = (-(elapsed / MEMORY)).exp();
            account
                .credits
                .values_mut()
                .for_each(|credit| credit.earned = credit.earned.map(|it| it * fade));
            account
                .slurm_job_id
                .iter()
                .for_each(|id| self.by_number.entry(*id).or_default().push(*job));
            self.by_user.entry(account.uid).or_default().push(*job);
        }
    }

    fn candidates(&self, job: &ServerJob) -> Vec<ClientId> {
        match (job.number, job.uid) {
            (Some(number), _) => self.by_number.get(&number).cloned().unwrap_or_default(),
            (None, Some(uid)) => self.by_user.get(&uid).cloned().unwrap_or_default(),
            (None, None) => self.each.keys().copied().collect(),
        }
    }

    /// Whether an agent may be about to report what a server has counted for this job.
    pub fn may_explain(&self, job: &ServerJob) -> bool {
        self.candidates(job)
            .iter()
            .any(|id| self.each.get(id).is_some_and(|it| it.left_at.is_none()))
    }

    /// Takes what it can off the credits, and returns the rest.
    pub fn explain(&mut self, job: &ServerJob, path: &str, mut rest: Amounts) -> Amounts {
        for id in self.candidates(job) {
            let Some(account) = self.each.get_mut(&id).filter(|it| it.goes_by(&job.name)) else {
                continue;
            };
            // Several scheduled directories may be on the one file system.
            let credits = account.credits.iter_mut().filter(|(own, _)| is_same_storage(own, path));
            for Credit { earned, in_flight } in credits.map(|it| it.1) {
                for it in 0..rest.len() {
                    let drawn = rest[it].min((earned[it] + in_flight[it]).max(0.0));
                    (rest[it], earned[it]) = (rest[it] - drawn, earned[it] - drawn);
                }
            }
        }
        rest
    }
}

/// Where the daemon does not know a file system's path, any of the job's may be it.
fn is_same_storage(own: &str, path: &str) -> bool {
    !path.starts_with('/') || !own.starts_with('/') || own.starts_with(path)
}
