//! Who is connected, and what each may ask.

use std::collections::{BTreeMap, VecDeque};

use ebbtide_core::Seconds;

use super::coordinator::Coordinator;
use crate::config::Config;
use crate::status::{JobStatus, Status};
use crate::wire::{Hello, JobInfo, LONGEST_NAME, Reply, Request, Totals, VERSION, Welcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

struct Client {
    /// From the kernel, not from anything that the client says.
    uid: u32,
    greeted: bool,
    job: Option<JobInfo>,
    totals: Totals,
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
            retired: false,
        }
    }

    pub fn connected(&mut self, uid: u32) -> ClientId {
        self.connections += 1;
        let id = ClientId(self.connections);
        self.clients
            .insert(id, Client { uid, greeted: false, job: None, totals: Totals::default() });
        id
    }

    pub fn disconnected(&mut self, now: Seconds, id: ClientId) {
        if let Some(Client { job: Some(job), .. }) = self.clients.remove(&id) {
            tracing::debug!("job {:?} left", job.name);
            self.jobs -= 1;
            self.coordinator.left(now, id);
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
            Request::Report(report) if is_job => self.coordinator.report(now, id, report),
            Request::Ended(ended) if is_job => self.coordinator.ended(now, id, ended),
            Request::Totals(totals) if is_job => client.totals = totals,
            Request::Status(()) => self.replies.push_back((id, Reply::Status(self.status(uid)))),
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
        }
        self.clients
            .insert(id, Client { uid, greeted: true, job: hello.job, totals: Totals::default() });
        let directories =
            self.config.filesystems.iter().map(|filesystem| filesystem.path.clone()).collect();
        self.replies.push_back((id, Reply::Welcome(Welcome { version: VERSION, directories })));
        Ok(())
    }

    /// Users see their own jobs; the daemon's owner and root see all.
    fn status(&self, viewer: u32) -> Status {
        let visible =
            self.clients.iter().filter(|(_, client)| client.uid == viewer || self.is_admin(viewer));
        let jobs = visible.filter_map(|(id, client)| {
            let job = client.job.as_ref()?;
            Some(JobStatus {
                name: job.name.clone(),
                uid: client.uid,
                pid: job.pid,
                bytes_written: client.totals.bytes_written,
                bytes_read: client.totals.bytes_read,
                wait_s: Seconds::from_nanos(client.totals.wait_ns).0,
                ranks: client.totals.ranks,
                times: client.totals.times.unwrap_or_default(),
                last_period: client.totals.last_period,
                ..self.coordinator.job_status(*id)
            })
        });
        Status {
            policy: self.config.policy.name().into(),
            mode: self.config.mode.to_string(),
            sharing: self.config.rules.sharing.to_string(),
            max_wait_s: self.config.rules.max_wait.0,
            private: self.private,
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            filesystems: self.coordinator.filesystems(),
            jobs: jobs.collect(),
            listed_only: !self.config.filesystems.is_empty(),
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
