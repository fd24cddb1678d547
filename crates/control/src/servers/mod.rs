//! Jobs as Lustre's servers count them: those that no agent speaks for, and the I/O that escapes a job's shim.
//!
//! Collectors report what each job id has asked of their server. What agents have not counted already is passed on
//! about once a second, as the reports of a job of its own. That job's allowances go back as caps for the servers.

mod accounts;
#[cfg(test)]
mod tests;
mod unseen;

use std::collections::BTreeMap;

use accounts::Accounts;
use ebbtide_core::Seconds;
use ebbtide_wire::{
    Allowances, CollectorStatus, SILENCE, ServerCap, ServerCaps, ServerJob, ServerReading,
    USAGE_EVERY, UsageReport,
};
pub use unseen::Sighting;
use unseen::UnseenJob;

use crate::ClientId;
use crate::diagnosis::Identity;

/// Users choose their ids, so further ones are passed over.
const MOST_JOBS: usize = 50_000;

#[derive(Default)]
pub struct Servers {
    collectors: BTreeMap<ClientId, CollectorStatus>,
    accounts: Accounts,
    jobs: BTreeMap<ServerJob, UnseenJob>,
    caps: BTreeMap<ServerJob, (Vec<ClientId>, ServerCap)>,
    reviewed_at: Seconds,
    /// None until a collector has spoken.
    due_at: Option<Seconds>,
}

impl Servers {
    pub fn agent_joined(&mut self, job: ClientId, identity: &Identity, host: &str) {
        self.accounts.joined(job, identity, host);
    }

    pub fn agent_counted(&mut self, job: ClientId, report: &UsageReport) {
        self.accounts.counted(job, report, !self.collectors.is_empty());
    }

    pub fn job_left(&mut self, now: Seconds, job: ClientId) {
        self.accounts.left(now, job);
    }

    /// Its file systems must go by the daemon's names. Returns the caps for its server.
    pub fn read(
        &mut self,
        now: Seconds,
        collector: ClientId,
        reading: ServerReading,
    ) -> ServerCaps {
        let ServerReading { host, enforces, span_s, loads } = reading;
        self.collectors.insert(collector, CollectorStatus { host, enforces });
        if self.due_at.is_none() {
            (self.due_at, self.reviewed_at) = (Some(now), now - USAGE_EVERY);
        }
        for mut load in loads {
            // A dry run holds nothing up.
            (load.presses_bytes, load.presses_calls) =
                (load.presses_bytes && enforces, load.presses_calls && enforces);
            let key = load.job.as_ref().map(ServerJob::key).unwrap_or_default();
            if self.jobs.len() < MOST_JOBS || self.jobs.contains_key(&key) {
                self.jobs.entry(key).or_default().take(now, collector, Seconds(span_s), load);
            }
        }
        let own = self.caps.values().filter(|(collectors, _)| collectors.contains(&collector));
        ServerCaps { each: own.map(|(_, cap)| cap.clone()).collect() }
    }

    pub fn collector_left(&mut self, collector: ClientId) {
        self.collectors.remove(&collector);
    }

    pub fn collectors(&self) -> Vec<CollectorStatus> {
        self.collectors.values().cloned().collect()
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.due_at
    }

    /// To be called at the deadline. Demands are repeated more often than usage comes, since they soon expire.
    pub fn tick(&mut self, now: Seconds) -> Vec<Sighting> {
        let elapsed = now - self.reviewed_at;
        let reviews = elapsed >= USAGE_EVERY;
        if reviews {
            self.accounts.review(now, elapsed);
            self.reviewed_at = now;
        }

        let mut sightings = Vec::new();
        for job in self.jobs.values_mut() {
            sightings.extend(job.step(now, reviews.then_some(&mut self.accounts)));
        }
        self.jobs.retain(|_, job| !job.is_forgotten(now));
        self.caps.clear();
        let has_work = !(self.collectors.is_empty() && self.jobs.is_empty());
        self.due_at = has_work.then_some(now + SILENCE / 2.0);
        sightings
    }

    /// To be called after each tick, for the jobs that are running.
    pub fn allow(&mut self, now: Seconds, key: &ServerJob, allowances: &Allowances) {
        if let Some(job) = self.jobs.get(key).filter(|_| allowances.restrain()) {
            let (collectors, [bytes_per_s, calls_per_s]) = job.divide(now, allowances);
            self.caps.insert(
                key.clone(),
                (collectors, ServerCap { job: Some(key.clone()), bytes_per_s, calls_per_s }),
            );
        }
    }
}
