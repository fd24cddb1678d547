//! Collectors, and the jobs that only they see. The daemon stands in for such a job's agent.

use std::collections::BTreeMap;

use ebbtide_control::servers::Sighting;
use ebbtide_core::Seconds;
use ebbtide_core::text::stable_hash;
use ebbtide_host::slurm::Record;
use ebbtide_host::users::UNKNOWN_USER;
use ebbtide_wire::{JobInfo, LONGEST_NAME, Log, Request, ServerCaps, ServerJob, ServerReading};

use super::{ClientId, Clients};
use crate::background_tasks::BackgroundTask;
use crate::identities::Question;

/// No connection's number comes this far.
const FIRST_ID: u64 = 1 << 40;

#[derive(Default)]
pub(super) struct StandIns {
    ids: BTreeMap<ServerJob, ClientId>,
    /// What has been seen of the jobs that Slurm is being asked about.
    waiting: BTreeMap<ClientId, Vec<Sighting>>,
    count: u64,
}

impl Clients {
    pub(super) fn take_reading(
        &mut self,
        now: Seconds,
        id: ClientId,
        mut reading: ServerReading,
    ) -> Result<ServerCaps, String> {
        let uid = self.clients[&id].uid;
        if !self.is_admin(uid) {
            return Err(format!(
                "a collector must be run by root or an admin, and not by user {uid}"
            ));
        }
        for usage in reading.loads.iter_mut().flat_map(|load| &mut load.usage) {
            match self.config.lustre_paths.get(&usage.filesystem) {
                Some(path) => usage.filesystem.clone_from(path),
                None => usage.filesystem.retain(|letter| letter != '/'),
            }
        }
        Ok(self.servers.read(now, id, reading))
    }

    pub(super) fn speak_for_unseen(&mut self, now: Seconds) {
        if self.servers.deadline().is_none_or(|at| at > now) {
            return;
        }
        for sighting in self.servers.tick(now) {
            let (key, StandIns { ids, waiting, count }) = (sighting.job.key(), &mut self.stand_ins);
            let is_new = !ids.contains_key(&key);
            *count += u64::from(is_new);
            let id = *ids.entry(key.clone()).or_insert(ClientId(FIRST_ID + *count));
            if sighting.has_ended {
                ids.remove(&key);
            }
            if is_new && key.number.is_some() {
                waiting.insert(id, Vec::new());
                let question = Question { job: id, uid: None, slurm_job_id: key.number };
                self.background_tasks.push_back(BackgroundTask::Identify(question));
            }
            match waiting.get_mut(&id) {
                Some(earlier) => earlier.push(sighting),
                None => self.speak_for(now, id, sighting, None),
            }
            if let Some(allowances) = self.restraint.allowances(id) {
                self.servers.allow(now, &key, allowances);
            }
        }
    }

    pub(super) fn identified_unseen(
        &mut self,
        now: Seconds,
        id: ClientId,
        record: Option<&Record>,
    ) {
        for sighting in self.stand_ins.waiting.remove(&id).unwrap_or_default() {
            self.speak_for(now, id, sighting, record.filter(|it| !it.name.is_empty()));
        }
    }

    fn speak_for(
        &mut self,
        now: Seconds,
        id: ClientId,
        sighting: Sighting,
        record: Option<&Record>,
    ) {
        if !self.jobs.contains_key(&id) {
            let uid = record.map(|it| it.uid).or(sighting.job.uid).unwrap_or(UNKNOWN_USER);
            if self.agent_joined(now, id, (uid, None), info(&sighting, record)).is_err() {
                return;
            }
        }
        let Sighting { reports, totals, demands, started_at, has_ended, .. } = sighting;
        let mut requests = vec![Request::Demands(demands), Request::Totals(totals)];
        for (report, osts) in reports {
            let path = report.recent.as_ref().map_or("", |usage| &usage.filesystem);
            self.diagnoser.spread(now, id, &self.jobs[&id].identity, path, osts);
            requests.push(Request::Usage(report.into()));
        }
        let log = Log {
            age_s: (now - started_at).0,
            is_farewell: true,
            is_last: has_ended,
            ..Log::default()
        };
        for request in requests.into_iter().chain([Request::Log(log)]) {
            let _ = self.agent_said(now, id, id, request);
        }
    }
}

fn info(Sighting { job, started_at, .. }: &Sighting, record: Option<&Record>) -> JobInfo {
    let key = format!("lustre:{:?}:{}", job.number, job.name);
    let own_name = job.number.map_or(job.name.clone(), |number| format!("job {number}"));
    let text = |text: &String| {
        Some(String::from_iter(text.chars().take(LONGEST_NAME / 4))).filter(|it| !it.is_empty())
    };
    JobInfo {
        name: record.and_then(|it| text(&it.name)).unwrap_or(own_name),
        // A job that carries on after a pause replaces its record in the history.
        token: stable_hash(format!("{key}:{started_at:?}").bytes()),
        command_hash: stable_hash("lustre".bytes()),
        slurm_job_id: job.number,
        account: record.and_then(|it| text(&it.account)),
        array_job_id: record.and_then(|it| Some(it.array?.0)),
        array_index: record.and_then(|it| Some(it.array?.1)),
        node_list: Some(String::new()),
        is_seen_by_servers: true,
        ..JobInfo::default()
    }
}
