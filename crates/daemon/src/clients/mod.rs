//! Who is connected, and what each may ask.

mod commands;
mod jobs;
mod limits;
mod servers;
mod standing;
mod status;
mod trial;
mod usage;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::IpAddr;

use ebbtide_client::net::Key;
use ebbtide_control::ClientId;
use ebbtide_control::coordinator::Coordinator;
use ebbtide_control::diagnosis::Diagnoser;
use ebbtide_control::restraint::Restraint;
use ebbtide_control::servers::Servers;
use ebbtide_core::Seconds;
use ebbtide_history::Page;
use ebbtide_wire::status::Lifetime;
use ebbtide_wire::{Hello, JobInfo, Permits, Reply, Request, VERSION, Welcome};
use jobs::Job;
use limits::Limits;
use servers::StandIns;
use trial::Trial;

use super::background_tasks::{BackgroundTask, Outcome};
use super::resizing::Resizing;
use crate::config::Config;

/// Of the jobs that one user's questions may have the daemon go through: each second, and at once.
const MOST_ROWS: (f64, f64) = (20_000.0, 200_000.0);

pub struct Identity {
    pub host: String,
    pub cores: u32,
    pub owner: u32,
    /// It serves only its owner.
    pub private: bool,
    /// From which each job's key is made.
    pub key: Key,
}

#[derive(Default)]
struct Client {
    /// From the kernel or a credential, not from anything that the client says.
    uid: u32,
    peer: Option<IpAddr>,
    greeted: bool,
    job: Option<ClientId>,
    /// The outcome of a background task is on its way.
    is_waiting: bool,
}

#[derive(Default)]
struct User {
    connections: usize,
    /// Rows that have been listed lately, and as of when.
    rows: (f64, Seconds),
}

pub struct Clients {
    config: Config,
    identity: Identity,
    is_paused: bool,
    trial: Option<Trial>,
    clients: HashMap<ClientId, Client>,
    users: HashMap<u32, User>,
    jobs: BTreeMap<ClientId, Box<Job>>,
    /// By user and key, the jobs that may have several agents.
    keyed: HashMap<(u32, String), ClientId>,
    coordinator: Coordinator,
    diagnoser: Diagnoser,
    restraint: Restraint,
    limits: Limits,
    resizing: Resizing,
    servers: Servers,
    stand_ins: StandIns,
    replies: VecDeque<(ClientId, Reply)>,
    background_tasks: VecDeque<BackgroundTask>,
    lifetime: Lifetime,
    retired: bool,
}

impl Clients {
    pub fn new(config: Config, identity: Identity, is_paused: bool) -> Self {
        let acting = config.acting(is_paused);
        let mut clients = Self {
            restraint: Restraint::default(),
            limits: Limits::default(),
            servers: Servers::default(),
            stand_ins: StandIns::default(),
            coordinator: Coordinator::new(acting.settings()),
            diagnoser: Diagnoser::default(),
            resizing: Resizing::new(acting.elastic, &identity.host, identity.cores),
            config,
            identity,
            is_paused,
            trial: None,
            clients: HashMap::new(),
            users: HashMap::new(),
            jobs: BTreeMap::new(),
            keyed: HashMap::new(),
            replies: VecDeque::new(),
            background_tasks: VecDeque::new(),
            lifetime: Lifetime::default(),
            retired: false,
        };
        clients.review_trial(Seconds::ZERO);
        clients.configure_restraint();
        clients
    }

    pub fn connected(&mut self, now: Seconds, id: ClientId, uid: u32, peer: Option<IpAddr>) {
        self.clients.insert(id, Client { uid, peer, ..Client::default() });
        let user = self.users.entry(uid).or_default();
        user.connections += 1;
        let limits = self.config.limits;
        // An admin at the daemon's own host always gets in.
        if (user.connections > limits.connections_per_user
            || self.clients.len() > limits.connections)
            && !(peer.is_none() && self.is_admin(uid))
        {
            let (all, each) = (limits.connections, limits.connections_per_user);
            self.refuse(
                now,
                id,
                format!("it takes {all} connections at most, and {each} from one user"),
            );
        }
    }

    pub fn disconnected(&mut self, now: Seconds, id: ClientId) {
        let Some(client) = self.clients.remove(&id) else { return };
        self.users.entry(client.uid).and_modify(|user| user.connections -= 1);
        self.servers.collector_left(id);
        if let Some(job) = client.job {
            self.agent_left(now, job, id);
        }
    }

    pub fn refuse(&mut self, now: Seconds, id: ClientId, reason: String) {
        if let Some(client) = self.clients.get(&id) {
            tracing::warn!(uid = client.uid, ?reason, "refused a client");
            self.lifetime.refusals += 1;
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
        let (uid, job) = (client.uid, client.job);
        let reply = match request {
            Request::Hello(hello) if !client.greeted => return self.greet(now, id, hello),
            _ if !client.greeted => {
                return Err("garbled message: a client must start with a greeting".into());
            }
            Request::Ping(()) => Reply::Pong(()),
            Request::Reading(reading) => Reply::Caps(self.take_reading(now, id, reading)?),
            Request::Status(()) => {
                self.charge(now, uid)?;
                Reply::Status(self.status(now, uid).into())
            }
            Request::History(query) if query.running => {
                self.charge(now, uid)?;
                Reply::History(Page { jobs: self.running(now, uid, &query), ..Page::default() })
            }
            Request::History(query) if !std::mem::replace(&mut client.is_waiting, true) => {
                let only = Some(uid).filter(|uid| !self.is_admin(*uid));
                self.background_tasks.push_back(BackgroundTask::List(id, query, only));
                return Ok(());
            }
            Request::Resize(resize) => Reply::answer(self.resize(now, id, &resize).err()),
            Request::Switch(switch) => match self.switch(now, id, &switch) {
                Ok(()) if switch.reload => return Ok(()),
                result => Reply::answer(result.err()),
            },
            Request::Limit(order) if !client.is_waiting => {
                match self.order_limit(now, id, *order) {
                    Ok(()) => {
                        self.clients.entry(id).and_modify(|client| client.is_waiting = true);
                        return Ok(());
                    }
                    Err(refusal) => Reply::answer(Some(refusal)),
                }
            }
            Request::Retire(()) if self.identity.private => {
                self.retired = true;
                return Ok(());
            }
            Request::Retire(()) => {
                return Err(format!(
                    "it is process {}, started by `ebbtide serve`",
                    std::process::id()
                ));
            }
            request => {
                return self.agent_said(
                    now,
                    job.ok_or("garbled message: it came out of turn")?,
                    id,
                    request,
                );
            }
        };
        self.replies.push_back((id, reply));
        Ok(())
    }

    /// A question about all jobs holds up grants, so a user may ask only so often.
    fn charge(&mut self, now: Seconds, uid: u32) -> Result<(), String> {
        let is_admin = self.is_admin(uid);
        let (rows, at) = &mut self.users.entry(uid).or_default().rows;
        *rows = (*rows - (now - std::mem::replace(at, now)).0 * MOST_ROWS.0).max(0.0);
        if *rows > MOST_ROWS.1 && !is_admin {
            return Err("you have asked for the status too often; wait a few seconds".into());
        }
        *rows += self.jobs.len() as f64;
        Ok(())
    }

    fn is_admin(&self, uid: u32) -> bool {
        uid == self.identity.owner || uid == 0 || self.config.admins.contains(&uid)
    }

    fn welcome(&self, key: Option<Key>, permits: Option<Permits>) -> Welcome {
        Welcome {
            version: VERSION,
            directories: self
                .config
                .filesystems
                .iter()
                .map(|filesystem| filesystem.path.clone())
                .collect(),
            key: key.map(|key| key.0).unwrap_or_default(),
            private: self.identity.private,
            permits,
            takes_usage: true,
            takes_limits: true,
            knows_lustre: true,
            allowances: None,
        }
    }

    fn greet(&mut self, now: Seconds, id: ClientId, hello: Hello) -> Result<(), String> {
        let client = self.clients.get_mut(&id).expect("it is connected");
        client.greeted = true;
        let (uid, peer) = (client.uid, client.peer);
        if hello.version != VERSION {
            return Err(format!(
                "it speaks protocol {VERSION} and this client speaks {}; use one version of Ebbtide for both",
                hello.version
            ));
        }
        if self.identity.private && !self.is_admin(uid) {
            return Err(format!("it is private to user {}", self.identity.owner));
        }
        match hello.job {
            Some(job) => self.agent_joined(
                now,
                id,
                (uid, peer),
                JobInfo { is_seen_by_servers: false, ..job },
            )?,
            None => self.replies.push_back((id, Reply::Welcome(self.welcome(None, None)))),
        }
        Ok(())
    }

    pub fn next_background_task(&mut self) -> Option<BackgroundTask> {
        self.background_tasks.pop_front().or_else(|| {
            self.coordinator.take_plan_order().map(|order| BackgroundTask::Plan(order.into()))
        })
    }

    pub fn background_task_done(&mut self, now: Seconds, outcome: Outcome) {
        match outcome {
            Outcome::Planned(planned) => self.coordinator.adopt(now, planned),
            Outcome::Recalled(id, profile, sizes) => {
                if let Some(job) = self.jobs.get_mut(&id) {
                    self.coordinator.expect(id, profile.first_sizes);
                    job.record.inherit(*profile);
                    self.resizing.inherit(id, sizes);
                }
            }
            Outcome::Listed(id, page) => {
                self.clients.entry(id).and_modify(|client| client.is_waiting = false);
                self.replies.push_back((id, Reply::History(page)));
            }
            Outcome::Kept(id, answer) => {
                self.clients.entry(id).and_modify(|client| client.is_waiting = false);
                self.replies.push_back((id, Reply::Answer(answer)));
            }
            Outcome::Identified(id, credentials) => self.identified(now, id, credentials),
            Outcome::Probed(report) => self.take_probe(now, &report),
            Outcome::Reloaded(asker, config) => {
                let refusal = config.and_then(|config| self.reload(now, *config)).err();
                refusal
                    .iter()
                    .for_each(|cause| tracing::error!(?cause, "the config stays as it was"));
                self.replies.extend(asker.map(|asker| (asker, Reply::answer(refusal))));
            }
        }
    }

    pub fn tick(&mut self, now: Seconds) {
        self.expire_limits(now);
        self.replace_failed_policy(now);
        self.review_trial(now);
        self.speak_for_unseen(now);
        self.diagnose(now);
        self.restraint.tick(now, &mut self.coordinator);
        self.coordinator.tick(now);
    }

    pub fn deadline(&self) -> Option<Seconds> {
        let own = [self.diagnoser.deadline(), self.restraint.deadline(), self.limits.deadline()];
        own.into_iter()
            .chain([
                self.coordinator.deadline(),
                self.servers.deadline(),
                self.trial.map(|it| it.due_at),
                self.config.policy.failure().map(|_| Seconds::ZERO),
            ])
            .flatten()
            .reduce(Seconds::min)
    }

    pub fn next_reply(&mut self, now: Seconds) -> Option<(ClientId, Reply)> {
        while self.replies.is_empty() {
            let next = self.resizing.replies.pop_front().or_else(|| self.restraint.next_reply());
            match next.or_else(|| self.coordinator.next_reply())? {
                answer @ (_, Reply::Answer(_)) => return Some(answer),
                (job, reply) => self.tell_job(now, job, reply),
            }
        }
        self.replies.pop_front()
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn is_retired(&self) -> bool {
        self.retired
    }
}
