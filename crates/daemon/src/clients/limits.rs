//! The caps that people set with `ebbtide limit`: who may set and lift them, and whom they match.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_control::restraint::{Cap, CapId};
use ebbtide_core::Seconds;
use ebbtide_host::wall_clock;
use ebbtide_wire::{
    Answer, LEAST_BYTES_PER_S, LEAST_CALLS_PER_S, LONGEST_NAME, Limit, LimitOrder, LimitStatus,
    Link, Resource,
};
use wildmatch::WildMatch;

use super::jobs::Job;
use super::{ClientId, Clients};
use crate::background_tasks::BackgroundTask;
use crate::limit_file::LimitFile;

/// That one user may have set at once.
const MOST_LIMITS: usize = 200;

struct Entry {
    limit: Limit,
    pattern: Option<WildMatch>,
    /// On the daemon's clock.
    ends_at: Option<Seconds>,
}

#[derive(Default)]
pub(super) struct Limits {
    entries: BTreeMap<u64, Entry>,
    last_id: u64,
    /// Why the file could not be read. It is then not written either.
    trouble: Option<String>,
}

/// A Slurm id, such as `1234` or `1230_4`.
fn slurm_id(text: &str) -> Option<(u64, Option<u32>)> {
    match text.split_once('_') {
        Some((array, index)) => Some((array.parse().ok()?, Some(index.parse().ok()?))),
        None => Some((text.parse().ok()?, None)),
    }
}

fn has_slurm_id(job: &Job, text: &str) -> bool {
    slurm_id(text).is_some_and(|(id, index)| match index {
        Some(_) => (job.info.array_job_id, job.info.array_index) == (Some(id), index),
        None => [job.info.slurm_job_id, job.info.array_job_id].contains(&Some(id)),
    })
}

fn check(limit: &Limit) -> Result<(), String> {
    let texts = [&limit.job, &limit.name, &limit.account, &limit.user];
    let is_within =
        |rate: Option<f64>, least: f64| rate.is_none_or(|it| (least..1e15).contains(&it));
    if texts
        .into_iter()
        .flatten()
        .chain([&limit.set_by])
        .any(|it| !(1..=LONGEST_NAME).contains(&it.len()))
    {
        Err(format!("a name or a pattern must have from 1 to {LONGEST_NAME} bytes"))
    } else if texts[..3].iter().all(|it| it.is_none()) && limit.uid.is_none() {
        Err("a limit needs a job, a name, a user or an account".into())
    } else if limit.rates() == [None; 2]
        || !is_within(limit.bytes_per_s, LEAST_BYTES_PER_S)
        || !is_within(limit.calls_per_s, LEAST_CALLS_PER_S)
    {
        Err("a limit needs a rate from 1 kB/s to 1 PB/s, or from 1 call a second".into())
    } else {
        Ok(())
    }
}

impl Entry {
    fn new(now: Seconds, limit: Limit) -> Self {
        let ends_at = limit.until_s.map(|until| now + (Seconds(until) - wall_clock()));
        Self { pattern: limit.name.as_deref().map(WildMatch::new), ends_at, limit }
    }

    fn matches(&self, job: &Job) -> bool {
        let Limit { job: id, link, uid, account, .. } = &self.limit;
        let is_the_job = match (link, id) {
            (Some(link), _) => Link::key_of(link) == Link::key_of(&job.identity.link),
            (None, id) => id.as_ref().is_none_or(|id| has_slurm_id(job, id)),
        };
        is_the_job
            && uid.is_none_or(|uid| uid == job.uid)
            && account.as_deref().is_none_or(|it| job.likely_place()[0].eq_ignore_ascii_case(it))
            && self.pattern.as_ref().is_none_or(|it| it.matches(&job.info.name))
    }
}

impl Limits {
    pub fn caps(&self, job: &Job) -> impl Iterator<Item = Cap> {
        self.entries.values().filter(|it| it.matches(job)).map(|Entry { limit, .. }| {
            let (subject, rates) = (limit.subject(), Resource::describe(limit.rates()));
            let why =
                format!("limit {}, set by {}, caps {subject} at {rates}", limit.id, limit.set_by);
            Cap { id: CapId::Limit(limit.id), rates: limit.rates(), why }
        })
    }

    pub fn asks_for_accounts(&self) -> bool {
        self.entries.values().any(|it| it.limit.account.is_some())
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.entries.values().filter_map(|it| it.ends_at).reduce(Seconds::min)
    }

    fn file(&self) -> LimitFile {
        LimitFile::new(self.last_id, self.entries.values().map(|it| it.limit.clone()).collect())
    }
}

impl Clients {
    /// Takes up the limits that an earlier daemon has left.
    pub fn restore_limits(&mut self, now: Seconds, file: Result<LimitFile, String>) {
        let is_sound = |file: LimitFile| {
            let faulty = file.limits.iter().find_map(|it| {
                Some(format!("limit {} on file is faulty: {}", it.id, check(it).err()?))
            });
            faulty.map_or(Ok(file), Err)
        };
        match file.and_then(is_sound) {
            Ok(LimitFile { last_id, limits, .. }) => {
                self.limits.entries =
                    limits.into_iter().map(|it| (it.id, Entry::new(now, it))).collect();
                self.limits.last_id = self.limits.entries.keys().copied().fold(last_id, u64::max);
            }
            Err(cause) => {
                tracing::error!(?cause, "no limit is in force");
                self.limits.trouble = Some(cause);
            }
        }
    }

    /// It is answered once the change is on disk.
    pub(super) fn order_limit(
        &mut self,
        now: Seconds,
        asker: ClientId,
        order: LimitOrder,
    ) -> Result<(), String> {
        if let Some(trouble) = &self.limits.trouble {
            return Err(format!("{trouble}; mend or remove that file, and restart the daemon"));
        }
        let uid = self.clients[&asker].uid;
        let id = match order {
            LimitOrder { set: Some(limit), for_s, lift: None } => {
                self.set_limit(now, uid, limit, for_s)?
            }
            LimitOrder { set: None, lift: Some(id), .. } => self.lift_limit(uid, id)?,
            _ => return Err("an order must either set a limit or lift one".into()),
        };
        self.review_standings(now);
        let answer = Answer { limit: Some(id), ..Answer::default() };
        self.background_tasks
            .push_back(BackgroundTask::KeepLimits(self.limits.file(), Some((asker, answer))));
        Ok(())
    }

    fn set_limit(
        &mut self,
        now: Seconds,
        uid: u32,
        given: Limit,
        for_s: Option<f64>,
    ) -> Result<u64, String> {
        let is_admin = self.is_admin(uid);
        let mut limit = Limit { link: None, set_at_s: wall_clock().0, set_by_uid: uid, ..given };
        limit.until_s = for_s.map(|time| limit.set_at_s + time);
        if !is_admin {
            if limit.account.is_some() || limit.uid.is_some_and(|it| it != uid) {
                return Err("only admins may limit other people's jobs".into());
            }
            (limit.uid, limit.user) = (Some(uid), Some(limit.set_by.clone()));
        }
        check(&limit)?;
        if for_s.is_some_and(|time| !(time > 0.0 && time < 1e10)) {
            return Err("a limit's time must be more than zero, and less than 300 years".into());
        }
        if self.limits.entries.values().filter(|it| it.limit.set_by_uid == uid).count()
            >= MOST_LIMITS
        {
            return Err(format!("one user may have set {MOST_LIMITS} limits at most; lift some"));
        }
        limit.link =
            limit.job.as_deref().map(|id| self.find_job(id, limit.uid)).transpose()?.flatten();
        // An admin may give the number that the cluster's other daemon has chosen.
        let is_free = is_admin && (self.limits.last_id + 1..1 << 50).contains(&limit.id);
        limit.id = if is_free { limit.id } else { self.limits.last_id + 1 };
        self.limits.last_id = limit.id;
        let (subject, rates) = (limit.subject(), Resource::describe(limit.rates()));
        tracing::info!(id = limit.id, uid, user = ?limit.set_by, ?subject, rates, for_s, "a limit is set");
        self.limits.entries.insert(limit.id, Entry::new(now, limit));
        Ok(self.limits.last_id)
    }

    /// The link of the running job with this process or id, unless it is to be taken as a Slurm id. With a
    /// user, the job must be that one's.
    fn find_job(&self, text: &str, user: Option<u32>) -> Result<Option<String>, String> {
        let (number, _) =
            slurm_id(text).ok_or("a job is given by a number, such as 1234 or 1230_4")?;
        let own = || self.jobs.iter().filter(|(_, job)| user.is_none_or(|uid| uid == job.uid));
        if own().any(|(_, job)| has_slurm_id(job, text)) {
            return Ok(None);
        }
        let found = own()
            .find(|(_, job)| u64::from(job.info.pid) == number)
            .or(own().find(|(id, _)| id.0 == number));
        match found.filter(|_| !text.contains('_')) {
            None if user.is_some() => Err(format!(
                "no running job of yours is {text}, and only admins may limit other people's"
            )),
            found => Ok(found.map(|(_, job)| job.identity.link.clone())),
        }
    }

    fn lift_limit(&mut self, uid: u32, id: u64) -> Result<u64, String> {
        match self.limits.entries.get(&id) {
            None => return Err(format!("there is no limit {id}; `ebbtide limit` lists them")),
            Some(it) if it.limit.set_by_uid != uid && !self.is_admin(uid) => {
                return Err(format!("only admins and whoever set it may lift limit {id}"));
            }
            Some(_) => tracing::info!(id, uid, "a limit is lifted"),
        }
        self.limits.entries.remove(&id);
        Ok(id)
    }

    pub(super) fn expire_limits(&mut self, now: Seconds) {
        if self.limits.deadline().is_some_and(|at| at <= now) {
            let is_over = |entry: &Entry| entry.ends_at.is_some_and(|at| at <= now);
            self.limits
                .entries
                .values()
                .filter(|it| is_over(it))
                .for_each(|it| tracing::info!(id = it.limit.id, "a limit has expired"));
            self.limits.entries.retain(|_, entry| !is_over(entry));
            self.review_standings(now);
            self.background_tasks.push_back(BackgroundTask::KeepLimits(self.limits.file(), None));
        }
    }

    pub(super) fn limit_statuses(&self, viewer: u32) -> Vec<LimitStatus> {
        let (mut matched, mut own) = (BTreeMap::new(), BTreeSet::new());
        for (id, job) in self.jobs.iter().filter(|_| !self.limits.entries.is_empty()) {
            for cap in self.restraint.standing(*id).into_iter().flat_map(|it| &it.caps) {
                if let CapId::Limit(limit) = cap.id {
                    *matched.entry(limit).or_insert(0) += 1;
                    own.extend((job.uid == viewer).then_some(limit));
                }
            }
        }
        let concerns = |Entry { limit, .. }: &&Entry| {
            self.is_admin(viewer)
                || [Some(limit.set_by_uid), limit.uid].contains(&Some(viewer))
                || own.contains(&limit.id)
        };
        let status = |Entry { limit, .. }: &Entry| {
            let [used_bytes_per_s, used_calls_per_s] =
                self.restraint.usage(&CapId::Limit(limit.id));
            let jobs = matched.get(&limit.id).copied().unwrap_or(0);
            LimitStatus { limit: Some(limit.clone()), jobs, used_bytes_per_s, used_calls_per_s }
        };
        self.limits.entries.values().filter(concerns).map(status).collect()
    }
}
