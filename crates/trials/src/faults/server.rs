//! The real daemon's logic, with a stand-in for its sockets and its helper threads.

use std::collections::BTreeMap;

use ebbtide_client::net::Key;
use ebbtide_core::Seconds;
use ebbtide_daemon::config::Config;
use ebbtide_daemon::{BackgroundTask, ClientId, Clients, Identity, LimitFile, Outcome};
use ebbtide_wire::status::Status;
use ebbtide_wire::{Hello, Reply, Request, SILENT_FOR, VERSION};

use super::Bug;
use super::network::{Network, Packet, Way};

const USER: u32 = 1000;
const ADMIN: ClientId = ClientId(u64::MAX);
/// What planning or reading a file takes.
const BACKGROUND_TASK_TAKES: Seconds = Seconds(0.1);

pub struct Server {
    index: usize,
    config: Config,
    /// None while it is dead.
    clients: Option<Clients>,
    /// By connection, when it was last heard and its last report.
    open: BTreeMap<usize, (Seconds, Option<Request>)>,
    outcomes: Vec<(Seconds, Outcome)>,
    /// What it has on disk.
    pub limits: LimitFile,
    pub skew: Seconds,
    pub is_frozen: bool,
    /// Its host is down, so callers get no answer.
    is_dark: bool,
}

/// A daemon's logic, with an admin connected.
pub fn daemon(now: Seconds, config: Config) -> Clients {
    let identity =
        Identity { host: "head".into(), cores: 1, owner: 0, private: false, key: Key(vec![7; 32]) };
    let mut clients = Clients::new(config, identity, false);
    clients.connected(now, ADMIN, 0, None);
    clients.request(now, ADMIN, Request::Hello(Hello { version: VERSION, job: None }));
    clients
}

impl Server {
    pub fn new(index: usize, config: Config) -> Self {
        let (open, outcomes, skew) = (BTreeMap::new(), Vec::new(), Seconds(50.0 + index as f64));
        Self {
            index,
            config,
            clients: None,
            open,
            outcomes,
            limits: LimitFile::new(0, Vec::new()),
            skew,
            is_frozen: false,
            is_dark: false,
        }
    }

    pub fn answers(&self) -> bool {
        self.clients.is_some() && !self.is_frozen
    }

    pub fn revive(&mut self, now: Seconds, bug: Option<Bug>) {
        self.clients.get_or_insert_with(|| {
            let mut clients = daemon(now + self.skew, self.config.clone());
            if bug != Some(Bug::DaemonForgetsLimits) {
                clients.restore_limits(now + self.skew, Ok(self.limits.clone()));
            }
            clients
        });
        self.is_dark = false;
    }

    pub fn kill(&mut self, now: Seconds, network: &mut Network, quietly: bool) {
        (self.clients, self.is_dark) = (None, quietly);
        self.outcomes.clear();
        for id in std::mem::take(&mut self.open).into_keys().filter(|_| !quietly) {
            network.send(now, id, Way::Down, Packet::Close);
        }
    }

    pub fn command(&mut self, now: Seconds, request: Request) {
        if let Some(clients) = self.clients.as_mut().filter(|_| !self.is_frozen) {
            clients.request(now + self.skew, ADMIN, request);
        }
    }

    pub fn status(&self, now: Seconds) -> Status {
        self.clients.as_ref().map(|it| it.status(now + self.skew, 0)).unwrap_or_default()
    }

    pub fn attend(&mut self, now: Seconds, network: &mut Network, bug: Option<Bug>) {
        if self.is_frozen {
            return;
        }
        for id in 0..network.connections.len() {
            while network.connections[id].daemon == self.index
                && !network.is_cut(id)
                && let Some(packet) = network.connections[id].up.take(now)
            {
                self.receive(now, network, id, packet, bug);
            }
        }
        let (Some(clients), local) = (&mut self.clients, now + self.skew) else { return };
        for (id, (heard_at, report)) in &self.open {
            if (now - *heard_at).duration() > SILENT_FOR && bug != Some(Bug::DaemonOverlooksSilence)
            {
                network.reset(now, *id);
            } else if let Some(report) =
                report.clone().filter(|_| bug == Some(Bug::DaemonOverlooksSilence))
            {
                clients.request(local, ClientId(*id as u64), report);
            }
        }
        for (_, outcome) in self.outcomes.extract_if(.., |(due, _)| *due <= now) {
            clients.background_task_done(local, outcome);
        }
        clients.tick(local);
        let loses_releases = bug == Some(Bug::DaemonLosesReleases);
        for (id, _) in self.open.iter().filter(|it| loses_releases && it.1.1.is_some()) {
            network.send(now, *id, Way::Down, Packet::Frame(Reply::Renew(()).into_frame()));
        }
        while let Some((client, reply)) = clients.next_reply(local) {
            let (id, is_last) = (client.0 as usize, reply.is_last());
            let is_release = matches!(&reply, Reply::Terms(terms) if terms.limit.is_none());
            if self.open.contains_key(&id) && !(is_release && loses_releases) {
                network.send(now, id, Way::Down, Packet::Frame(reply.into_frame()));
            }
            if is_last && self.open.remove(&id).is_some() {
                network.send(now, id, Way::Down, Packet::Close);
                clients.disconnected(local, client);
            }
        }
        while let Some(background_task) = clients.next_background_task() {
            let outcome = match background_task {
                BackgroundTask::Plan(order) => Outcome::Planned(order.fulfil()),
                BackgroundTask::Reload(asker) => {
                    // With another file system, so that every agent has to start over.
                    let other = format!("/fs{}", self.config.filesystems.len());
                    self.config
                        .filesystems
                        .push(ebbtide_daemon::config::Filesystem { path: other, bandwidth: None });
                    Outcome::Reloaded(asker, Ok(self.config.clone().into()))
                }
                BackgroundTask::KeepLimits(file, answer) => {
                    self.limits = file;
                    let Some((asker, answer)) = answer else { continue };
                    Outcome::Kept(asker, answer)
                }
                _ => continue,
            };
            self.outcomes.push((now + BACKGROUND_TASK_TAKES, outcome));
        }
    }

    fn receive(
        &mut self,
        now: Seconds,
        network: &mut Network,
        id: usize,
        packet: Packet,
        bug: Option<Bug>,
    ) {
        let (client, local) = (ClientId(id as u64), now + self.skew);
        match (packet, &mut self.clients, self.open.get_mut(&id)) {
            (Packet::Open, Some(clients), _) => {
                self.open.insert(id, (now, None));
                clients.connected(local, client, USER, None);
            }
            (Packet::Frame(frame), Some(clients), Some((heard_at, report))) => {
                *heard_at = now;
                match Request::from_body(&frame[4..]).expect("an agent's frames are sound") {
                    Request::Size(size)
                        if bug == Some(Bug::DaemonMissesResizes) && size.resizes > 0 => {}
                    request => {
                        if matches!(request, Request::Report(_)) {
                            *report = Some(request.clone());
                        }
                        clients.request(local, client, request);
                    }
                }
            }
            (Packet::Close, Some(clients), Some(_)) => {
                self.open.remove(&id);
                if bug != Some(Bug::DaemonMissesDepartures) {
                    clients.disconnected(local, client);
                }
            }
            (Packet::Close, ..) => {}
            _ if self.is_dark => {}
            _ => network.send(now, id, Way::Down, Packet::Close),
        }
    }
}
