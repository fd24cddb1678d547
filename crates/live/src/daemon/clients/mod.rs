//! Who is connected, and what each may ask.

mod commands;
mod status;

use std::collections::{BTreeMap, VecDeque};

use ebbtide_core::Seconds;

use super::coordinator::Coordinator;
use super::errands::{Errand, Outcome};
use super::record::{Habit, Record};
use super::resizing::Resizing;
use crate::config::Config;
use crate::history::PastJob;
use crate::wall_clock;
use crate::wire::{Answer, Hello, JobInfo, LONGEST_NAME, Reply, Request, Totals, VERSION, Welcome};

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
            sizes: Vec::new(),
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
    resizing: Resizing,
    replies: VecDeque<(ClientId, Reply)>,
    errands: VecDeque<Errand>,
    retired: bool,
}

impl Clients {
    pub fn new(config: Config, resizing: Resizing, private: bool, owner: u32) -> Self {
        Self {
            coordinator: Coordinator::new(&config),
            resizing,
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
            let past = PastJob { sizes: self.resizing.leave(now, id), ..client.past(now, &job) };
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
                    None => self.review_habit(now, id),
                }
            }
            Request::Excuse(excuse) if is_job => self.coordinator.excuse(now, id, excuse),
            Request::History(query) if !client.is_listing => {
                client.is_listing = true;
                let only = Some(uid).filter(|uid| !self.is_admin(*uid));
                self.errands.push_back(Errand::List(id, query, only));
            }
            Request::Ended(ended) if is_job => self.coordinator.ended(now, id, ended),
            Request::Totals(totals) if is_job => {
                client.totals = totals;
                self.resizing.count(now, id, totals.ranks);
            }
            Request::Size(size) if is_job => {
                self.resizing.report(now, id, size, self.coordinator.targets_of(id, true));
            }
            Request::Resize(resize) => {
                let refusal = self.resize(now, id, &resize).err();
                self.replies.push_back((id, Reply::Answer(Answer { refusal })));
            }
            Request::Switch(switch) => {
                let refusal = self.switch(now, id, &switch).err();
                self.replies.push_back((id, Reply::Answer(Answer { refusal })));
            }
            Request::Status(()) => {
                self.replies.push_back((id, Reply::Status(self.status(now, uid).into())))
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

    fn review_habit(&mut self, now: Seconds, id: ClientId) {
        let record = &self.clients[&id].record;
        self.coordinator.review_habit(now, id, record);
        if self.resizing.wants_habit(id) {
            let habit = record
                .habit()
                .map(|it| Habit { rhythm: it.rhythm.delayed(record.started_at), ..it });
            let targets = self.coordinator.targets_of(id, habit.is_none_or(|habit| habit.writes));
            self.resizing.foretell(now, id, habit, targets);
        }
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
            self.resizing.count(now, id, 0);
            self.errands.push_back(Errand::Recall(id, uid, job.clone()));
        }
        let (job, record) = (hello.job, Record::new(now));
        self.clients.insert(id, Client { uid, greeted: true, job, record, ..Client::default() });
        let directories =
            self.config.filesystems.iter().map(|filesystem| filesystem.path.clone()).collect();
        self.replies.push_back((id, Reply::Welcome(Welcome { version: VERSION, directories })));
        Ok(())
    }

    pub fn next_errand(&mut self) -> Option<Errand> {
        self.errands.pop_front().or_else(|| self.coordinator.take_plan_order().map(Errand::Plan))
    }

    pub fn errand_done(&mut self, now: Seconds, outcome: Outcome) {
        match outcome {
            Outcome::Planned(planned) => self.coordinator.adopt(now, planned),
            Outcome::Recalled(id, profile, sizes) => {
                if let Some(client) = self.clients.get_mut(&id).filter(|it| it.job.is_some()) {
                    self.coordinator.expect(id, profile.first_sizes);
                    client.record.inherit(*profile);
                    self.resizing.inherit(id, sizes);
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
        let reply = self.replies.pop_front().or_else(|| self.resizing.replies.pop_front());
        reply.or_else(|| self.coordinator.next_reply())
    }

    pub fn has_jobs(&self) -> bool {
        self.jobs > 0
    }

    pub fn is_retired(&self) -> bool {
        self.retired
    }
}
