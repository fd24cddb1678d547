//! Who is connected, and what each may ask.

use std::collections::{BTreeMap, VecDeque};

use ebbtide_core::Seconds;

use super::coordinator::Coordinator;
use super::errands::{Errand, Outcome};
use super::outlook::{LOOKAHEAD, Prospect, SHOWN, foresee};
use super::record::Record;
use crate::config::Config;
use crate::history::PastJob;
use crate::status::{Forecast, JobStatus, Status};
use crate::wall_clock;
use crate::wire::{Hello, JobInfo, LONGEST_NAME, Reply, Request, Totals, VERSION, Welcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

#[derive(Default)]
struct Client {
    /// From the kernel, not from anything that the client says.
    uid: u32,
    greeted: bool,
    job: Option<JobInfo>,
    totals: Totals,
    record: Record,
    /// The most that have moved data at once.
    processes: u32,
    /// A page of history is on its way.
    is_listing: bool,
}

impl Client {
    fn past(&self, now: Seconds, job: &JobInfo) -> PastJob {
        let (record, age) = (&self.record, now - self.record.started_at);
        PastJob {
            id: 0,
            name: job.name.clone(),
            uid: self.uid,
            exit_code: record.exit_code,
            started_at_s: (wall_clock() - age).0,
            wall_s: age.0,
            bytes_written: self.totals.bytes_written,
            bytes_read: self.totals.bytes_read,
            wait_s: Seconds::from_nanos(self.totals.wait_ns).0,
            processes: self.processes,
            phase_count: record.count,
            period_s: None,
            phases: record.phases.iter().copied().collect(),
        }
    }
}

pub struct Clients {
    config: Config,
    private: bool,
    owner: u32,
    clients: BTreeMap<ClientId, Client>,
    connections: u64,
    jobs: usize,
    coordinator: Coordinator,
    replies: VecDeque<(ClientId, Reply)>,
    errands: VecDeque<Errand>,
    retired: bool,
}

impl Clients {
    pub fn new(config: Config, private: bool, owner: u32) -> Self {
        Self {
            coordinator: Coordinator::new(&config),
            config,
            private,
            owner,
            clients: BTreeMap::new(),
            connections: 0,
            jobs: 0,
            replies: VecDeque::new(),
            errands: VecDeque::new(),
            retired: false,
        }
    }

    pub fn connected(&mut self, uid: u32) -> ClientId {
        self.connections += 1;
        let id = ClientId(self.connections);
        self.clients.insert(id, Client { uid, ..Client::default() });
        id
    }

    pub fn disconnected(&mut self, now: Seconds, id: ClientId) {
        self.end_job(now, id);
        self.clients.remove(&id);
    }

    fn end_job(&mut self, now: Seconds, id: ClientId) {
        if let Some(client) = self.clients.get_mut(&id)
            && let Some(job) = client.job.take()
        {
            tracing::debug!("job {:?} left", job.name);
            self.jobs -= 1;
            self.coordinator.left(now, id);
            let past = client.past(now, &job);
            self.errands.push_back(Errand::Store(job, past));
        }
    }

    pub fn refuse(&mut self, now: Seconds, id: ClientId, reason: String) {
        if let Some(client) = self.clients.get(&id) {
            tracing::warn!("refused a client of user {}: {reason}", client.uid);
            self.replies.push_back((id, Reply::Refused(reason)));
            self.disconnected(now, id);
        }
    }

    pub fn request(&mut self, now: Seconds, id: ClientId, request: Request) {
        if let Err(reason) = self.answer(now, id, request) {
            self.refuse(now, id, reason);
        }
    }

    fn answer(&mut self, now: Seconds, id: ClientId, request: Request) -> Result<(), String> {
        let Some(client) = self.clients.get_mut(&id) else { return Ok(()) };
        let (uid, is_job) = (client.uid, client.job.is_some());
        match request {
            Request::Hello(hello) if !client.greeted => return self.greet(now, id, hello),
            _ if !client.greeted => {
                return Err("garbled message: a client must start with a greeting".into());
            }
            Request::Began(began) if is_job => self.coordinator.began(now, id, &began)?,
            Request::Report(report) if is_job => {
                client.processes = client.processes.max(report.processes);
                self.coordinator.report(now, id, report);
            }
            Request::Log(log) if is_job => {
                client.record.take(now, log);
                match client.record.exit_code {
                    Some(_) => self.end_job(now, id),
                    None => self.coordinator.review_habit(now, id, &client.record),
                }
            }
            Request::Excuse(excuse) if is_job => self.coordinator.excuse(now, id, excuse),
            Request::History(query) if !client.is_listing => {
                client.is_listing = true;
                let only = Some(uid).filter(|uid| !self.is_admin(*uid));
                self.errands.push_back(Errand::List(id, query, only));
            }
            Request::Ended(ended) if is_job => self.coordinator.ended(now, id, ended),
            Request::Totals(totals) if is_job => client.totals = totals,
            Request::Status(()) => {
                self.replies.push_back((id, Reply::Status(self.status(now, uid))))
            }
            Request::Retire(()) if self.private => self.retired = true,
            Request::Retire(()) => {
                return Err(format!(
                    "it is process {}, started by `ebbtide serve`",
                    std::process::id()
                ));
            }
            _ => return Err("garbled message: it came out of turn".into()),
        }
        Ok(())
    }

    fn is_admin(&self, uid: u32) -> bool {
        uid == self.owner || uid == 0
    }

    fn greet(&mut self, now: Seconds, id: ClientId, hello: Hello) -> Result<(), String> {
        let uid = self.clients[&id].uid;
        if hello.version != VERSION {
            return Err(format!(
                "it speaks protocol {VERSION} and this client speaks {}; use one version of Ebbtide for both",
                hello.version
            ));
        }
        if self.private && !self.is_admin(uid) {
            return Err(format!("it is private to user {}", self.owner));
        }
        if let Some(job) = &hello.job {
            if job.name.len() > LONGEST_NAME {
                return Err(format!("a job's name may be {LONGEST_NAME} bytes at most"));
            }
            tracing::debug!("job {:?} of user {uid} joined", job.name);
            self.jobs += 1;
            self.coordinator.joined(now, id);
            self.errands.push_back(Errand::Recall(id, uid, job.clone()));
        }
        let (job, record) = (hello.job, Record::new(now));
        self.clients.insert(id, Client { uid, greeted: true, job, record, ..Client::default() });
        let directories =
            self.config.filesystems.iter().map(|filesystem| filesystem.path.clone()).collect();
        self.replies.push_back((id, Reply::Welcome(Welcome { version: VERSION, directories })));
        Ok(())
    }

    /// Users see their own jobs; the daemon's owner and root see all.
    fn status(&self, now: Seconds, viewer: u32) -> Status {
        let (mut jobs, mut prospects) = (Vec::new(), Vec::new());
        for (&id, client) in &self.clients {
            let Some(job) = &client.job else { continue };
            let habit = client.record.habit();
            let rhythm = habit.map(|habit| habit.rhythm.delayed(client.record.started_at));
            let slots = self.coordinator.slots(id, LOOKAHEAD);
            let is_planned = slots.is_some();
            let phases = slots.or(rhythm.map(|it| it.expected(now, LOOKAHEAD))).unwrap_or_default();
            let is_visible = client.uid == viewer || self.is_admin(viewer);
            jobs.extend(is_visible.then(|| JobStatus {
                name: job.name.clone(),
                uid: client.uid,
                pid: job.pid,
                bytes_written: client.totals.bytes_written,
                bytes_read: client.totals.bytes_read,
                wait_s: Seconds::from_nanos(client.totals.wait_ns).0,
                ranks: client.totals.ranks,
                times: client.totals.times.unwrap_or_default(),
                last_period: client.totals.last_period,
                forecast: Forecast::new(rhythm, &phases[..phases.len().min(SHOWN)], now),
                ..self.coordinator.job_status(now, id)
            }));
            // Slots may overlap, but never get in each other's way.
            prospects.extend(habit.filter(|_| !is_planned).map(|habit| Prospect {
                name: is_visible.then_some(&job.name),
                targets: self.coordinator.targets_of(id, habit.writes),
                phases,
            }));
        }
        Status {
            policy: self.config.policy.name().into(),
            mode: self.config.mode.to_string(),
            sharing: self.config.rules.sharing.to_string(),
            max_wait_s: self.config.rules.max_wait.0,
            private: self.private,
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            filesystems: self.coordinator.filesystems(),
            jobs,
            listed_only: !self.config.filesystems.is_empty(),
            collisions: foresee(now, &prospects),
            plan: self.coordinator.plan_status(),
        }
    }

    pub fn next_errand(&mut self) -> Option<Errand> {
        self.errands.pop_front().or_else(|| self.coordinator.take_plan_order().map(Errand::Plan))
    }

    pub fn errand_done(&mut self, now: Seconds, outcome: Outcome) {
        match outcome {
            Outcome::Planned(planned) => self.coordinator.adopt(now, planned),
            Outcome::Recalled(id, profile) => {
                if let Some(client) = self.clients.get_mut(&id).filter(|it| it.job.is_some()) {
                    self.coordinator.expect(id, profile.first_sizes);
                    client.record.inherit(*profile);
                }
            }
            Outcome::Listed(id, page) => {
                self.clients.entry(id).and_modify(|client| client.is_listing = false);
                self.replies.push_back((id, Reply::History(page)));
            }
        }
    }

    pub fn tick(&mut self, now: Seconds) {
        self.coordinator.tick(now);
    }

    pub fn deadline(&self) -> Option<Seconds> {
        self.coordinator.deadline()
    }

    /// After a refusal, the connection is to be closed.
    pub fn next_reply(&mut self) -> Option<(ClientId, Reply)> {
        self.replies.pop_front().or_else(|| self.coordinator.next_reply())
    }

    pub fn has_jobs(&self) -> bool {
        self.jobs > 0
    }

    pub fn is_retired(&self) -> bool {
        self.retired
    }
}
