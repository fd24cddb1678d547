//! Jobs: which agents make one, and where what they say goes.

use std::net::IpAddr;
use std::sync::Arc;

use ebbtide_client::net::Key;
use ebbtide_control::aggregator::JobAggregator;
use ebbtide_control::coordinator::Coordinator;
use ebbtide_control::diagnosis::Identity;
use ebbtide_control::findings::Habits;
use ebbtide_control::record::{IoPattern, JobRecord};
use ebbtide_control::streams::Privileges;
use ebbtide_core::Seconds;
use ebbtide_history::{PastJob, Query};
use ebbtide_host::wall_clock;
use ebbtide_wire::{
    JobInfo, LONGEST_NAME, LONGEST_NODE_LIST, Link, Owned, Owner, Permits, Redirect, Reply,
    Request, Totals, TrialBlock, Welcome,
};

use super::usage::Activity;
use super::{ClientId, Clients};
use crate::background_tasks::BackgroundTask;
use crate::identities::Credentials;

/// Of running jobs with their phases, in one answer.
const PAGE: usize = 100;

pub(super) struct Job {
    pub uid: u32,
    /// As its first agent gave it, with the least token of any.
    pub info: JobInfo,
    pub identity: Arc<Identity>,
    /// Slurm's list, or else the hosts of the agents that have joined.
    node_list: String,
    pub activity: Activity,
    pub aggregator: JobAggregator,
    pub totals: Totals,
    pub record: JobRecord,
    pub privileges: Privileges,
    /// As its agents have been told.
    pub permits: Option<Permits>,
    /// The most that have moved data at once, and the most nodes that it has had.
    most: (u32, u32),
    /// If some of it has run while it could be held, the last policy and `max_wait` of that time.
    pub enforced_under: Option<(String, Seconds)>,
    pub trial: Vec<TrialBlock>,
    pub is_near_its_end: bool,
    pub credentials: Credentials,
    /// When the system and Slurm were last asked for those.
    pub asked_at: [Option<Seconds>; 2],
}

impl Job {
    pub fn owner(&self) -> Owner {
        Owner {
            user: String::new(),
            account: self.info.account.clone(),
            array_job_id: self.info.array_job_id,
            array_index: self.info.array_index,
            node_list: self.node_list.clone(),
            link: self.identity.link.clone(),
        }
    }

    fn add_node(&mut self, host: &str) {
        let is_listed =
            self.info.node_list.is_some() || self.node_list.split(',').any(|it| it == host);
        if !is_listed && self.node_list.len() + host.len() < LONGEST_NODE_LIST {
            self.node_list.extend([if self.node_list.is_empty() { "" } else { "," }, host]);
        }
    }

    fn past(&self, now: Seconds, id: ClientId, coordinator: &Coordinator) -> PastJob {
        let (record, age) = (&self.record, now - self.record.started_at);
        let (usage, mut losses) = (self.aggregator.total_usage(), coordinator.losses(now, id));
        losses.carry_on(Seconds::ZERO);
        PastJob {
            owner: Some(self.owner()),
            calls: self.aggregator.calls(),
            io_s: self.totals.times.unwrap_or_default().io_s,
            lost_s: losses.total().0,
            calls_lost_s: coordinator.lost_in_calls(id).0,
            storage: coordinator.storage_of(id),
            trial: self.trial.clone(),
            findings: Habits::of(&usage, &losses).findings(age),
            usage,
            id: id.0 as i64,
            name: self.info.name.clone(),
            uid: self.uid,
            exit_code: record.exit_code,
            started_at_s: (wall_clock() - age).0,
            wall_s: age.0,
            bytes_written: self.totals.bytes_written,
            bytes_read: self.totals.bytes_read,
            wait_s: Seconds::from_nanos(self.totals.wait_ns).0,
            processes: self.most.0,
            nodes: self.most.1.max(1),
            slurm_job_id: self.info.slurm_job_id,
            enforced: self.enforced_under.is_some(),
            policy: self.enforced_under.as_ref().map(|it| it.0.clone()).unwrap_or_default(),
            max_wait_s: self.enforced_under.as_ref().map(|it| it.1.0),
            seen_by_servers: self.info.is_seen_by_servers,
            filesystems: coordinator
                .names(&coordinator.all_targets_of(id))
                .into_iter()
                .map(String::from)
                .collect(),
            phase_count: record.count,
            phases: record.phases.iter().copied().collect(),
            ..PastJob::default()
        }
    }
}

impl Clients {
    /// By which the agents of one job know each other.
    pub(super) fn job_key(&self, uid: u32, info: &JobInfo) -> Option<Key> {
        (!info.key.is_empty())
            .then(|| self.identity.key.derive(format!("{uid}:{}", info.key).as_bytes()))
    }

    pub(super) fn agent_joined(
        &mut self,
        now: Seconds,
        agent: ClientId,
        (uid, peer): (u32, Option<IpAddr>),
        info: JobInfo,
    ) -> Result<(), String> {
        if [&info.name, &info.host]
            .into_iter()
            .chain([&info.account, &info.qos, &info.partition].into_iter().flatten())
            .any(|name| name.len() > LONGEST_NAME)
            || info.node_list.as_ref().is_some_and(|list| list.len() > LONGEST_NODE_LIST)
            || info.key.len() > 4 * LONGEST_NAME
        {
            return Err(format!("a job's name may be {LONGEST_NAME} bytes at most"));
        }

        let key = self.job_key(uid, &info);
        let id = if key.is_some() {
            *self.keyed.entry((uid, info.key.clone())).or_insert(agent)
        } else {
            agent
        };
        if id == agent {
            tracing::debug!(job = ?info.name, uid, "a job joined");
            let (aggregator, record, privileges) =
                (JobAggregator::in_daemon(), JobRecord::new(now), Privileges::default());
            let link = Link::new(uid, &info, wall_clock().0).to_string();
            let job = Job {
                uid,
                identity: Identity { uid, info: JobInfo { node_list: None, ..info.clone() }, link }
                    .into(),
                node_list: info.node_list.clone().unwrap_or_default(),
                activity: Activity::default(),
                info: info.clone(),
                aggregator,
                totals: Totals::default(),
                record,
                privileges,
                permits: None,
                most: (0, 0),
                enforced_under: None,
                trial: Vec::new(),
                is_near_its_end: false,
                credentials: Credentials::default(),
                asked_at: [None; 2],
            };
            self.jobs.insert(id, job.into());
            self.coordinator.joined(now, id, &info.name, uid);
            self.review_standing(now, id);
            let allowances = self.restraint.allowances(id).cloned().unwrap_or_default();
            self.tell_job(now, id, Reply::Allowances(allowances));
            self.background_tasks.push_back(BackgroundTask::Recall(id, uid, info.clone().into()));
        }
        let job = self.jobs.get_mut(&id).expect("it has joined");
        job.add_node(&info.host);
        if let Some((address, key)) = job.aggregator.overflow(&info).zip(key.clone()) {
            self.replies.push_back((agent, Reply::Redirect(Redirect { address, key: key.0 })));
            return Ok(());
        }
        job.info.token = job.info.token.min(info.token);
        let allowances = Some(job.aggregator.first_allowances()).filter(|it| !it.each.is_empty());
        job.aggregator.join(now, agent.0, &info, info.relay_at(peer));
        if !info.is_seen_by_servers {
            self.servers.agent_joined(id, &job.identity, &info.host);
        }
        self.clients.entry(agent).and_modify(|client| client.job = Some(id));
        let permits = self.jobs[&id].permits.unwrap_or(self.permits(self.privileges(id)));
        self.jobs.get_mut(&id).expect("it has joined").permits = Some(permits);
        self.replies.push_back((
            agent,
            Reply::Welcome(Welcome { allowances, ..self.welcome(key, Some(permits)) }),
        ));
        self.review_privileges(now, id);
        self.drain(now, id)
    }

    pub(super) fn agent_said(
        &mut self,
        now: Seconds,
        id: ClientId,
        agent: ClientId,
        request: Request,
    ) -> Result<(), String> {
        let Some(job) = self.jobs.get_mut(&id) else { return Ok(()) };
        job.aggregator.request(now, agent.0, request)?;
        self.drain(now, id)
    }

    pub(super) fn agent_left(&mut self, now: Seconds, id: ClientId, agent: ClientId) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.aggregator.has(agent.0)) {
            job.aggregator.leave(now, agent.0);
            let _ = self.drain(now, id);
        }
    }

    pub(super) fn tell_job(&mut self, now: Seconds, id: ClientId, reply: Reply) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.aggregator.reply(now, reply);
            self.replies.extend(
                job.aggregator.down.drain(..).map(|(agent, reply)| (ClientId(agent), reply)),
            );
        }
    }

    /// Acts on what the job's agents have said together.
    fn drain(&mut self, now: Seconds, id: ClientId) -> Result<(), String> {
        let mut result = Ok(());
        while let Some(request) =
            self.jobs.get_mut(&id).and_then(|job| job.aggregator.up.pop_front())
        {
            result = result.and(self.take(now, id, request));
        }
        let job = self.jobs.get_mut(&id).expect("it is running");
        self.replies
            .extend(job.aggregator.down.drain(..).map(|(agent, reply)| (ClientId(agent), reply)));
        job.aggregator.shrink();
        if job.aggregator.is_empty() {
            let job = self.jobs.remove(&id).expect("it is running");
            tracing::debug!(job = ?job.info.name, uid = job.uid, "a job left");
            self.lifetime.jobs_finished += 1;
            self.keyed.remove(&(job.uid, job.info.key.clone()));
            let past = PastJob {
                sizes: self.resizing.leave(now, id),
                ..job.past(now, id, &self.coordinator)
            };
            self.coordinator.left(now, id);
            self.restraint.left(now, id);
            self.servers.job_left(now, id);
            self.diagnoser.left(now, id, &job.identity);
            self.background_tasks.push_back(BackgroundTask::Store(job.info.into(), past.into()));
        }
        result
    }

    fn take(&mut self, now: Seconds, id: ClientId, request: Request) -> Result<(), String> {
        let job = self.jobs.get_mut(&id).expect("it is running");
        match request {
            Request::Began(began) => self.coordinator.began(now, id, &began)?,
            Request::Report(report) => {
                job.most.0 = job.most.0.max(report.processes);
                self.coordinator.report(now, id, report);
            }
            Request::Ended(ended) => self.coordinator.ended(id, ended),
            Request::Spread(spread) => {
                if let Some(path) = self.coordinator.spread(now, id, &spread) {
                    self.diagnoser.spread(
                        now,
                        id,
                        &job.identity,
                        path,
                        spread.osts.iter().map(|ost| (*ost, 1.0)),
                    );
                }
            }
            Request::SlotRelease(slot_release) => {
                self.coordinator.slot_release(now, id, slot_release)
            }
            Request::Size(size) => {
                self.resizing.report(now, id, size, self.coordinator.targets_of(id, true))
            }
            Request::Totals(totals) => {
                let old = std::mem::replace(&mut job.totals, totals);
                job.most.1 = job.most.1.max(totals.nodes);
                self.count_totals(now, id, old, totals);
                self.review_privileges(now, id);
            }
            Request::Usage(report) => self.take_usage(now, id, &report),
            Request::Demands(demands) => self.restraint.demands(now, id, demands),
            Request::Log(log) => {
                let (is_farewell, before) = (log.is_farewell, job.record.count);
                job.record.take(now, log);
                let new = job.record.count.saturating_sub(before);
                self.lifetime.phases = self.lifetime.phases.wrapping_add(new);
                self.count_in_trial(now, id, new as usize);
                if !is_farewell {
                    self.review_io_pattern(now, id);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn review_io_pattern(&mut self, now: Seconds, id: ClientId) {
        let record = &self.jobs[&id].record;
        self.coordinator.review_io_pattern(now, id, record);
        if self.resizing.wants_io_pattern(id) {
            let io_pattern = record
                .io_pattern()
                .map(|it| IoPattern { rhythm: it.rhythm.delayed(record.started_at), ..it });
            let targets = self
                .coordinator
                .targets_of(id, io_pattern.is_none_or(|io_pattern| io_pattern.writes));
            self.resizing.foretell(now, id, io_pattern, targets);
        }
    }

    /// The running jobs as the history would list them, the latest first.
    pub(super) fn running(&self, now: Seconds, viewer: u32, query: &Query) -> Vec<PastJob> {
        let before = ClientId(query.before.map_or(u64::MAX, |id| id as u64));
        let visible = self
            .jobs
            .range(..before)
            .rev()
            .filter(|(_, job)| job.uid == viewer || self.is_admin(viewer));
        let link = query.link.as_deref().map(Link::key_of);
        let wanted = visible
            .filter(|(_, job)| link.is_none_or(|key| key == Link::key_of(&job.identity.link)));
        wanted
            .map(|(id, job)| job.past(now, *id, &self.coordinator))
            .filter(|job| job.fits(query))
            .take(PAGE)
            .collect()
    }
}
