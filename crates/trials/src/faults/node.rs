//! A job's part on one node: its program, the real agent's logic, and a stand-in for its link.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use ebbtide_client::PATIENCE;
use ebbtide_core::Seconds;
use ebbtide_native::JobMemory;
use ebbtide_node::agent::{AgentCore, Transport, link};
use ebbtide_node::hints::Hints;
use ebbtide_wire::{Hello, JobInfo, Reply, Request, VERSION};

use super::Bug;
use super::network::{Network, Packet, Way};
use super::program::Program;
use super::script::{DAEMONS, HOSTS, ScriptedJob};

/// What the agent has sent since the network last looked.
#[derive(Clone, Default)]
pub struct Outbox(Rc<RefCell<Vec<Packet>>>);

impl Outbox {
    pub fn frames(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0
            .take()
            .into_iter()
            .filter_map(|it| if let Packet::Frame(frame) = it { Some(frame) } else { None })
    }
}

impl Transport for Outbox {
    fn send_now(&self, mut bytes: &[u8]) {
        while let Some(prefix) = bytes.first_chunk() {
            let frame;
            (frame, bytes) = bytes.split_at(4 + u32::from_be_bytes(*prefix) as usize);
            self.0.borrow_mut().push(Packet::Frame(frame.into()));
        }
    }

    fn close(&self) {
        self.0.borrow_mut().push(Packet::Close);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Resting { until: Seconds, daemon: usize },
    Calling { id: usize, since: Seconds },
    Open { id: usize, heard_at: Seconds, looked_back_at: Seconds },
}

pub struct Node {
    index: usize,
    pub job: usize,
    pub host: usize,
    info: JobInfo,
    pub memory: JobMemory,
    pub program: Program,
    pub agent: Option<AgentCore<Outbox>>,
    outbox: Outbox,
    link: Link,
    /// Its clock, less true time.
    pub skew: Seconds,
    pub is_agent_frozen: bool,
    pub is_gone: bool,
    /// When the agent is due to look again, unless the wake-up count differs from this.
    asleep: (Seconds, u32),
    /// In true time: when the agent last heard a daemon, and when it last ran.
    pub heard_at: Seconds,
    pub stepped_at: Seconds,
}

impl Node {
    /// `rank` counts the job's nodes.
    pub fn new(index: usize, job: usize, spec: ScriptedJob, rank: usize) -> Self {
        let (memory, host) =
            (JobMemory::anonymous().expect("there is memory"), (spec.host + rank) % HOSTS);
        let info = JobInfo {
            name: format!("job{job}"),
            token: index as u64 + 1,
            key: if spec.nodes > 1 { job.to_string() } else { String::new() },
            host: format!("node{host}"),
            is_background: spec.is_background,
            ..JobInfo::default()
        };
        let skew = Seconds(1000.0 * (1 + index) as f64);
        let mut agent = AgentCore::new(info.clone(), Hints::default());
        agent.started(spec.start + skew);
        Self {
            index,
            job,
            host,
            info,
            program: Program::new(spec, &memory),
            memory,
            agent: Some(agent),
            outbox: Outbox::default(),
            link: Link::Resting { until: spec.start, daemon: 0 },
            skew,
            is_agent_frozen: false,
            is_gone: false,
            asleep: (Seconds::ZERO, 0),
            heard_at: Seconds::ZERO,
            stepped_at: Seconds::ZERO,
        }
    }

    pub fn connection(&self) -> Option<usize> {
        match self.link {
            Link::Resting { .. } => None,
            Link::Calling { id, .. } | Link::Open { id, .. } => Some(id),
        }
    }

    pub fn kill_agent(&mut self, now: Seconds, network: &mut Network, quietly: bool) {
        if let Some(id) = self.agent.take().and(self.connection()).filter(|_| !quietly) {
            network.send(now, id, Way::Up, Packet::Close);
        }
    }

    pub fn finish(&mut self, now: Seconds, network: &mut Network) {
        if let Some(agent) = &mut self.agent {
            agent.finish(now + self.skew, &self.memory, Some(0));
        }
        self.post(now, network);
        self.kill_agent(now, network, false);
        self.is_gone = true;
    }

    /// `first_answers` tells whether the first daemon would answer this node now.
    pub fn attend(
        &mut self,
        now: Seconds,
        network: &mut Network,
        first_answers: bool,
        bug: Option<Bug>,
    ) {
        if self.agent.is_none() || self.is_agent_frozen {
            return;
        }
        while let Some(id) = self.connection().filter(|id| !network.is_cut(*id))
            && let Some(packet) = network.connections[id].down.take(now)
        {
            self.receive(now, network, id, packet);
        }
        self.keep_connected(now, network, first_answers, bug);
        let (agent, local) = (self.agent.as_mut().expect("it lives"), now + self.skew);
        if bug == Some(Bug::AgentRenewsItsOwnLease) {
            agent.heard(local, &self.memory, Reply::Renew(()));
        }
        let wakeup = self.memory.wakeup.load(Relaxed);
        if local >= self.asleep.0 || wakeup != self.asleep.1 {
            agent.step(local, &self.memory, &self.program);
            (self.asleep, self.stepped_at) = ((local + agent.pause(local) * 0.99, wakeup), now);
        }
        self.post(now, network);
    }

    fn post(&mut self, now: Seconds, network: &mut Network) {
        let (packets, connection) = (self.outbox.0.take(), self.connection());
        for (packet, id) in packets.into_iter().zip(connection.into_iter().cycle()) {
            network.send(now, id, Way::Up, packet);
        }
    }

    fn receive(&mut self, now: Seconds, network: &mut Network, id: usize, packet: Packet) {
        let Packet::Frame(frame) = packet else { return self.hang_up(now, network, id) };
        let (agent, local) = (self.agent.as_mut().expect("it lives"), now + self.skew);
        match (Reply::read_from(&mut &*frame).expect("a daemon's frames are sound"), &mut self.link)
        {
            (Reply::Welcome(welcome), Link::Calling { .. }) => {
                agent.connected(local, &self.memory, self.outbox.clone(), welcome);
                self.link = Link::Open { id, heard_at: now, looked_back_at: now };
            }
            (Reply::Refused(_), _) | (_, Link::Calling { .. } | Link::Resting { .. }) => {
                return self.hang_up(now, network, id);
            }
            (reply, Link::Open { heard_at, .. }) => {
                *heard_at = now;
                agent.heard(local, &self.memory, reply);
            }
        }
        (self.heard_at, self.asleep.0) = (now, Seconds::ZERO);
    }

    fn hang_up(&mut self, now: Seconds, network: &mut Network, id: usize) {
        self.outbox.0.take();
        network.send(now, id, Way::Up, Packet::Close);
        self.agent.as_mut().expect("it lives").disconnected(now + self.skew);
        let daemon = (network.connections[id].daemon + 1) % DAEMONS;
        (self.link, self.asleep.0) =
            (Link::Resting { until: now + Seconds(0.05), daemon }, Seconds::ZERO);
    }

    fn keep_connected(
        &mut self,
        now: Seconds,
        network: &mut Network,
        first_answers: bool,
        bug: Option<Bug>,
    ) {
        let has_passed =
            |since: Seconds, time: std::time::Duration| (now - since).duration() > time;
        match self.link {
            Link::Resting { .. }
                if bug == Some(Bug::AgentGivesUp) && self.heard_at > Seconds::ZERO => {}
            Link::Resting { until, daemon } if now >= until => {
                let id = network.open(now, self.index, daemon);
                let hello =
                    Request::Hello(Hello { version: VERSION, job: Some(self.info.clone()) });
                network.send(now, id, Way::Up, Packet::Frame(hello.into_frame()));
                self.link = Link::Calling { id, since: now };
            }
            Link::Calling { id, since } if has_passed(since, PATIENCE) => {
                self.hang_up(now, network, id)
            }
            Link::Open { id, heard_at, .. } if has_passed(heard_at, link::DEAD_AFTER) => {
                self.hang_up(now, network, id);
            }
            Link::Open { id, heard_at, looked_back_at }
                if has_passed(looked_back_at, link::LOOK_BACK_EVERY) =>
            {
                self.link = Link::Open { id, heard_at, looked_back_at: now };
                if network.connections[id].daemon > 0 && first_answers {
                    self.hang_up(now, network, id);
                }
            }
            _ => {}
        }
    }
}
