//! Says whether each file system is slow, who causes that, and who pays.
//!
//! Agents report their jobs' calls each second. Each group of like jobs is judged against what its work
//! normally costs. A slowdown is put down to jobs only where their load is heavy and has risen.

mod filesystem;
mod group;
mod harm;
mod normal;
mod osts;
mod parties;
mod sample;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ebbtide_core::{Rate, Seconds};
use ebbtide_wire::{Diagnosis, LoadRecord, USAGE_EVERY, UsageReport};
use filesystem::Filesystem;
pub use group::Identity;
pub use harm::{Culprits, Harm};

use crate::ClientId;

/// Users may name file systems, so further ones are passed over.
const MOST_FILESYSTEMS: usize = 256;

/// Stands for the daemon's probe, which speaks for work outside Ebbtide. No connection has this number.
pub const PROBE: ClientId = ClientId(u64::MAX - 1);

/// Time that a job's small calls have lost to another job.
pub struct Charge {
    pub job: ClientId,
    /// Its user and its name.
    pub culprit: (u32, Arc<str>),
    pub time: Seconds,
    pub over: Range<Seconds>,
}

#[derive(Default)]
pub struct Diagnoser {
    filesystems: BTreeMap<String, Filesystem>,
    /// None while nothing is going on.
    judged_at: Option<Seconds>,
}

impl Diagnoser {
    fn filesystem(&mut self, now: Seconds, path: &str) -> Option<&mut Filesystem> {
        self.judged_at.get_or_insert(now);
        if !self.filesystems.contains_key(path) {
            if self.filesystems.len() >= MOST_FILESYSTEMS {
                self.filesystems.retain(|_, filesystem| !filesystem.is_forgotten(now));
            }
            if self.filesystems.len() < MOST_FILESYSTEMS {
                self.filesystems.insert(path.into(), Filesystem::new(path));
            }
        }
        self.filesystems.get_mut(path)
    }

    /// `capacity` is the file system's bandwidth, if that is known.
    pub fn report(
        &mut self,
        now: Seconds,
        job: ClientId,
        identity: &Arc<Identity>,
        report: &UsageReport,
        capacity: Option<Rate>,
    ) {
        let Some(usage) = &report.recent else { return };
        if let Some(filesystem) = self.filesystem(now, &usage.filesystem) {
            filesystem.know_capacity(capacity);
            filesystem.take(now, job, identity, usage, Seconds(report.span_s));
        }
    }

    /// The job has waited this much longer for its turn.
    pub fn held(
        &mut self,
        now: Seconds,
        job: ClientId,
        identity: &Arc<Identity>,
        path: &str,
        time: Seconds,
    ) {
        if let Some(filesystem) = self.filesystem(now, path) {
            filesystem.member(now, job, identity).held += time;
        }
    }

    /// The job's bytes go to these OSTs, in proportion to these weights.
    pub fn spread(
        &mut self,
        now: Seconds,
        job: ClientId,
        identity: &Arc<Identity>,
        path: &str,
        osts: impl IntoIterator<Item = (u32, f64)>,
    ) {
        let shares = osts::shares(osts);
        if !shares.is_empty()
            && let Some(filesystem) = self.filesystem(now, path)
        {
            filesystem.member(now, job, identity).osts = shares;
        }
    }

    pub fn left(&mut self, now: Seconds, job: ClientId, identity: &Identity) {
        let key = identity.key();
        self.filesystems.values_mut().for_each(|filesystem| filesystem.left(job, &key));
        self.judged_at.get_or_insert(now);
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.judged_at.map(|at| at + USAGE_EVERY)
    }

    /// `epoch` is the time of day at which `now` was zero. Returns what is to be put on record, and
    /// what jobs are to be told.
    pub fn tick(&mut self, now: Seconds, epoch: Seconds) -> (Vec<LoadRecord>, Vec<Charge>) {
        let (mut records, mut charges) = (Vec::new(), Vec::new());
        let Some(since) = self.judged_at.take_if(|at| now >= *at + USAGE_EVERY) else {
            return (records, charges);
        };
        for filesystem in self.filesystems.values_mut() {
            let record = filesystem.judge(now, epoch, now - since, &mut charges);
            let is_busy = record.diagnosis.as_ref().is_some_and(|it| !it.busiest.is_empty());
            records.extend((is_busy || record.slow_s > 0.0).then_some(record));
            if filesystem.has_work(now) {
                self.judged_at = Some(now);
            }
        }
        (records, charges)
    }

    /// Each with all that jobs have ever lost there.
    pub fn diagnoses(&self) -> impl Iterator<Item = (&Diagnosis, Seconds)> {
        self.filesystems.values().map(|filesystem| (&filesystem.diagnosis, filesystem.lost_ever))
    }
}
