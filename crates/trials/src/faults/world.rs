//! Nodes, daemons, network and storage, moved on together one tick at a time.

use ebbtide_core::{Bytes, Seconds};
use ebbtide_wire::{Limit, LimitOrder, Request, Resize, Switch};

use super::Bug;
use super::network::{Network, Weather};
use super::node::Node;
use super::script::{BANDWIDTH, DAEMONS, Fault, Script, ScriptedJob};
use super::server::Server;

pub struct World {
    pub now: Seconds,
    pub script: Script,
    pub nodes: Vec<Node>,
    pub servers: [Server; DAEMONS],
    pub network: Network,
    /// When the storage last had anything to do.
    pub served_at: Seconds,
    bug: Option<Bug>,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut script = Script::new(seed);
        let (mut config, jobs) = (script.config.clone(), std::mem::take(&mut script.jobs));
        if bug == Some(Bug::DaemonForgetsMaxWait) {
            config.rules.max_wait = Seconds::UNLIMITED;
        }
        let servers = std::array::from_fn(|index| Server::new(index, config.clone()));
        let (now, nodes, network) = (Seconds::ZERO, Vec::new(), Network::new(seed));
        let mut world = Self { now, script, nodes, servers, network, served_at: now, bug };
        jobs.into_iter().for_each(|job| world.submit(job));
        world
    }

    pub fn submit(&mut self, spec: ScriptedJob) {
        for rank in 0..spec.nodes {
            self.nodes.push(Node::new(self.nodes.len(), self.script.jobs.len(), spec, rank));
            self.network.weather.push(Weather::default());
        }
        self.script.jobs.push(spec);
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.is_gone)
    }

    pub fn advance(&mut self) {
        self.store();
        self.now += self.script.tick;
        self.suffer();
        self.network.find_gaps(self.now);
        let (now, jobs) = (self.now, &self.script.jobs);
        for (node, index) in self.nodes.iter_mut().zip(0..) {
            if !node.is_gone && now >= jobs[node.job].start {
                let first_answers =
                    self.servers[0].answers() && !self.network.weather[index].is_cut[0];
                node.program.compute(self.script.tick, &node.memory);
                node.attend(now, &mut self.network, first_answers, self.bug);
            }
        }
        self.servers.iter_mut().for_each(|server| server.attend(now, &mut self.network, self.bug));
    }

    /// Shares the storage equally among the calls in progress, for one tick.
    fn store(&mut self) {
        let (mut now, mut bytes, end) = (self.now, Bytes::ZERO, self.now + self.script.tick);
        let obeys_for_ever = self.bug == Some(Bug::ShimIgnoresTheLease);
        loop {
            for node in self.nodes.iter_mut().filter(|node| !node.is_gone) {
                node.program.serve(now + node.skew, &node.memory, bytes, obeys_for_ever);
            }
            let calls = self.running().flat_map(|node| node.program.calls());
            let (count, least) =
                calls.fold((0.0, Bytes::UNLIMITED), |all, it| (all.0 + 1.0, all.1.min(it)));
            if count == 0.0 || now >= end {
                return;
            }
            let until = end.min(now + least * count / BANDWIDTH);
            (bytes, now, self.served_at) = (BANDWIDTH * (until - now) / count, until, until);
        }
    }

    fn suffer(&mut self) {
        let (now, tick) = (self.now, self.script.tick);
        self.network.weather.fill(Weather::default());
        self.servers.iter_mut().for_each(|server| server.is_frozen = false);
        for node in &mut self.nodes {
            (node.is_agent_frozen, node.program.is_frozen) = (false, false);
        }
        let mut is_dead = [false; DAEMONS];
        for index in 0..self.script.faults.len() {
            let (start, end, fault) = self.script.faults[index];
            if now - tick < start && start <= now {
                self.strike(fault);
            }
            let weather = &mut self.network.weather;
            match fault {
                _ if now < start || now >= end => {}
                Fault::Lose { node, share } => weather[node].lost = share,
                Fault::Repeat { node, share } => weather[node].repeated = share,
                Fault::Delay { node, most } => weather[node].delay = most,
                Fault::Partition { node, daemon } => weather[node].is_cut[daemon] = true,
                Fault::Isolate { daemon } => {
                    weather.iter_mut().for_each(|it| it.is_cut[daemon] = true)
                }
                Fault::KillDaemon { daemon, .. } => is_dead[daemon] = true,
                Fault::FreezeDaemon { daemon } => self.servers[daemon].is_frozen = true,
                Fault::FreezeProgram { node } => self.nodes[node].program.is_frozen = true,
                Fault::FreezeAgent { node } => self.nodes[node].is_agent_frozen = true,
                Fault::FreezeNode { node } => {
                    (self.nodes[node].is_agent_frozen, self.nodes[node].program.is_frozen) =
                        (true, true);
                }
                _ => {}
            }
        }
        self.servers
            .iter_mut()
            .zip(is_dead)
            .filter(|(_, it)| !it)
            .for_each(|(it, _)| it.revive(now, self.bug));
    }

    /// Does what a fault does once, as it starts.
    fn strike(&mut self, fault: Fault) {
        let (now, network) = (self.now, &mut self.network);
        match fault {
            Fault::Reset { node } => {
                self.nodes[node].connection().into_iter().for_each(|id| network.reset(now, id))
            }
            Fault::KillDaemon { daemon, quietly } => {
                self.servers[daemon].kill(now, network, quietly)
            }
            Fault::KillAgent { node } => self.nodes[node].kill_agent(now, network, false),
            Fault::KillNode { node, quietly } => {
                self.nodes[node].kill_agent(now, network, quietly);
                self.nodes[node].is_gone = true;
            }
            Fault::JumpNodeClock { node, by } => self.nodes[node].skew += by,
            Fault::JumpDaemonClock { daemon, by } => self.servers[daemon].skew += by,
            Fault::Resize { job, size } => {
                self.servers[0].command(
                    now,
                    Request::Resize(Resize { job: format!("job{job}"), size, at: 0 }),
                );
            }
            Fault::Reload { daemon } => {
                self.servers[daemon]
                    .command(now, Request::Switch(Switch { reload: true, ..Switch::default() }));
            }
            Fault::Limit { rate } => {
                let (name, set_by) = (Some("job*".into()), "root".into());
                let set =
                    Some(Limit { name, set_by, bytes_per_s: Some(rate.0), ..Limit::default() });
                self.order(&LimitOrder { set, ..LimitOrder::default() });
            }
            _ => {}
        }
    }

    pub fn order(&mut self, order: &LimitOrder) {
        self.servers
            .iter_mut()
            .for_each(|it| it.command(self.now, Request::Limit(order.clone().into())));
    }

    /// By the nodes that have an agent.
    pub fn moved(&self) -> Bytes {
        let attended = self.running().filter(|node| node.agent.is_some());
        attended.map(|node| Bytes::from(node.memory.moved(|_| true))).sum()
    }
}
