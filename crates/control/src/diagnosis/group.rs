//! Jobs that do the same work, and so share a normal and the blame.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ebbtide_core::Seconds;
use ebbtide_wire::{JobInfo, Party};

use super::Harm;
use super::normal::Normal;
use super::osts::OstShares;
use super::sample::{Load, Sample};
use crate::ClientId;

/// Who a job is.
#[derive(Debug, Default)]
pub struct Identity {
    pub uid: u32,
    pub info: JobInfo,
    pub link: String,
}

/// A user's array or, outside one, a user's jobs of one name. They are shown as one party.
pub type PartyKey = (u32, Result<u64, String>);
/// Outside an array, jobs do the same work only if they run the same command.
pub type GroupKey = (PartyKey, u64);

impl Identity {
    /// Of the probe.
    pub fn outside() -> Self {
        let info = JobInfo { name: "work outside Ebbtide".into(), ..JobInfo::default() };
        Self { uid: u32::MAX, info, link: String::new() }
    }

    /// Servers time a call without its way there and back, so the jobs that only they see have a normal of their own.
    pub(super) fn vantage(&self) -> usize {
        usize::from(self.info.is_seen_by_servers)
    }

    pub(super) fn is_job(&self) -> bool {
        !self.link.is_empty()
    }

    pub(crate) fn party(&self) -> Party {
        let Self { uid, info, link } = self;
        Party {
            name: info.name.clone(),
            uid: self.is_job().then_some(*uid),
            account: info.account.clone(),
            slurm_job_id: info.array_job_id.or(info.slurm_job_id),
            link: self.is_job().then(|| link.clone()),
            ..Party::default()
        }
    }

    pub(crate) fn key(&self) -> GroupKey {
        let JobInfo { name, array_job_id, command_hash, .. } = &self.info;
        (
            (self.uid, array_job_id.ok_or_else(|| name.clone())),
            array_job_id.map_or(*command_hash, |_| self.vantage() as u64),
        )
    }
}

#[derive(Default)]
pub struct Member {
    /// Those that have not been judged yet.
    pub fresh: Vec<Sample>,
    /// The load of the latest one, and until when that is taken to go on.
    pub latest: (Load, Seconds),
    pub osts: OstShares,
    /// By Ebbtide, since the last judgement.
    pub held: Seconds,
    pub has_left: bool,
}

/// What a job has lost in one second.
pub struct Loss {
    pub job: ClientId,
    pub at: Seconds,
    pub span: Seconds,
    pub all: Seconds,
    /// The coordinator counts the rest itself.
    pub in_small_calls: Seconds,
}

#[derive(Default)]
pub struct Group {
    pub members: BTreeMap<ClientId, Member>,
    /// Of the job that has asked most lately, and its busiest directory.
    pub busiest: (Arc<Identity>, Option<String>),
    pub normal: Normal,
    pub active_at: Seconds,
    pub load: Load,
    pub harm: Harm,
    pub osts: OstShares,
    /// What it has asked while others were seen to be unharmed.
    pub harmless: Load,
    /// A fading sum over the seconds in which the file system was slow.
    pub when_slow: Load,
    /// The most jobs that it has had in those seconds.
    pub jobs_when_slow: u32,
    /// They count if the file system turns out to be slow.
    pub pending: VecDeque<Loss>,
    /// Since the file system became slow.
    pub lost: Seconds,
}

impl Member {
    /// An agent that has nothing to report says nothing.
    pub fn load(&self, now: Seconds) -> Load {
        let (load, until) = self.latest;
        if now < until { load } else { Load::default() }
    }
}

impl Group {
    pub fn fresh(&self) -> impl Iterator<Item = &Sample> {
        self.members.values().flat_map(|member| &member.fresh)
    }

    pub fn vantage(&self) -> usize {
        self.busiest.0.vantage()
    }

    pub fn party(&self) -> Party {
        Party { directory: self.busiest.1.clone(), ..self.busiest.0.party() }
    }
}
