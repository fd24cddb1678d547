//! Turns what agents say of their jobs' sizes into the controller's terms, and its orders into theirs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ebbtide_control::record::IoPattern;
use ebbtide_core::elastic::{
    Beat, Controller, Model, NodeId, Order, Reach, Sample, Settings, Shape,
};
use ebbtide_core::{JobId, Seconds, TargetId};
use ebbtide_wire::status::{Malleable, NodeStatus};
use ebbtide_wire::{HostRanks, Ownership, Reply, Resize, Size, SizeOrder, SizeSample};

use super::ClientId;
use crate::config::Elastic;

const HERE: NodeId = NodeId(0);
const MOST_NODES: usize = 65_536;
/// A program looks for orders about this often, however short its iterations.
const LEAST_STEP: Seconds = Seconds(0.01);

#[derive(Default)]
struct Job {
    report: Size,
    /// From the history.
    inherited: Vec<SizeSample>,
    /// Threads that call MPI.
    ranks: u32,
    hosts: Vec<String>,
    /// The order in hand, and who is waiting to hear of it.
    order: Option<(u64, Option<ClientId>)>,
}

pub struct Resizing {
    controller: Controller,
    config: Elastic,
    hosts: Vec<String>,
    numbers: BTreeMap<String, usize>,
    jobs: BTreeMap<ClientId, Job>,
    ids: BTreeMap<JobId, ClientId>,
    serial: u64,
    pub replies: VecDeque<(ClientId, Reply)>,
}

fn id(client: ClientId) -> JobId {
    JobId(client.0 as u32)
}

impl Job {
    /// An earlier run may have had more or less to do, so only the shape of its curve counts.
    fn model(&self) -> Model {
        let (own, earlier) =
            (&self.report.samples, Model::new(self.inherited.iter().map(SizeSample::sample)));
        let time = |it: Sample| it.compute + it.communication;
        let common =
            own.iter().min_by_key(|it| self.inherited.iter().all(|old| old.size != it.size));
        let scale = common.and_then(|it| Some(time(it.sample()) / time(earlier.at(it.size)?)));
        let scale = scale.filter(|scale| scale.is_normal()).unwrap_or(1.0);
        let scaled = |it: &Sample| Sample {
            compute: it.compute * scale,
            communication: it.communication * scale,
            ..*it
        };
        Model::new(earlier.samples().iter().map(scaled).chain(own.iter().map(SizeSample::sample)))
    }
}

impl Resizing {
    pub fn new(config: Elastic, host: &str, cores: u32) -> Self {
        let mut resizing = Self {
            controller: Controller::default(),
            config: config.clone(),
            hosts: Vec::new(),
            numbers: BTreeMap::new(),
            jobs: BTreeMap::new(),
            ids: BTreeMap::new(),
            serial: 0,
            replies: VecDeque::new(),
        };
        resizing.node(host, cores);
        resizing.configure(Seconds::ZERO, config);
        resizing
    }

    pub fn settings(&self) -> Settings {
        self.controller.settings()
    }

    pub fn configure(&mut self, now: Seconds, config: Elastic) {
        self.config = config;
        for host in Vec::from_iter(self.hosts.iter().chain(self.config.nodes.keys()).cloned()) {
            self.node(&host, 0);
        }
        self.controller.configure(now, self.config.settings);
        self.send_orders();
    }

    /// A job has joined, or has this many ranks now, on these hosts and perhaps on more.
    pub fn count(&mut self, now: Seconds, client: ClientId, ranks: u32, hosts: &BTreeSet<&str>) {
        let is_new = self.ids.insert(id(client), client).is_none();
        let job = self.jobs.entry(client).or_default();
        if is_new || job.ranks != ranks || !job.hosts.iter().eq(hosts) {
            (job.ranks, job.hosts) = (ranks, hosts.iter().map(|host| host.to_string()).collect());
            if job.report.size == 0 {
                self.describe(now, client);
                self.settle(now);
            }
        }
    }

    pub fn inherit(&mut self, client: ClientId, samples: Vec<SizeSample>) {
        self.jobs.entry(client).and_modify(|job| job.inherited = samples);
    }

    /// `targets` are those that it writes to.
    pub fn report(
        &mut self,
        now: Seconds,
        client: ClientId,
        report: Size,
        targets: Arc<[TargetId]>,
    ) {
        let Some(job) = self.jobs.get_mut(&client) else { return };
        let (size, pace, has_ended) = (report.size, report.pace, report.max_size == 0);
        let over = job.order.take_if(|(serial, _)| *serial == report.answered || has_ended);
        let ended = || "its malleable program has ended".into();
        let failure = if has_ended { Some(ended()) } else { report.failure.clone() };
        let lost = job.order.take_if(|_| report.is_first);
        let is_busy = job.order.is_some();
        job.report = report;
        self.describe(now, client);
        if lost.is_some() {
            self.controller.answered(now, id(client), false);
            self.tell_asker(
                lost,
                "its agent has started over; `status` shows what size it reaches",
            );
        }
        if let Some((_, asker)) = over {
            self.controller.answered(now, id(client), failure.is_some());
            self.replies.extend(asker.map(|asker| (asker, Reply::answer(failure))));
        }
        // During an order the controller knows better where the job is going.
        if let Some(pace) = pace.filter(|_| !is_busy) {
            let [pause, duration, next] =
                [pace.pause_s, pace.duration_s, now.0 + pace.next_s].map(Seconds);
            self.controller.foretell(
                now,
                id(client),
                Some(Beat { size, pause, duration, next, targets }),
            );
        }
        self.settle(now);
    }

    /// Whether [`Resizing::foretell`] should be told of this job.
    pub fn wants_io_pattern(&self, client: ClientId) -> bool {
        self.controller.wants_beats()
            && self.jobs.get(&client).is_some_and(|job| job.report.max_size == 0)
    }

    /// For a rigid job. The pattern of I/O's times are the daemon's.
    pub fn foretell(
        &mut self,
        now: Seconds,
        client: ClientId,
        io_pattern: Option<IoPattern>,
        targets: Arc<[TargetId]>,
    ) {
        let beat = io_pattern.map(|io_pattern| io_pattern.rhythm.main).map(|pulse| Beat {
            size: self.controller.pool.size(id(client)),
            pause: (pulse.period - pulse.duration).max(Seconds(1e-3)),
            duration: pulse.duration,
            next: pulse.due,
            targets,
        });
        self.controller.foretell(now, id(client), beat);
        self.send_orders();
    }

    /// Returns all that is known of its times, for the history.
    pub fn leave(&mut self, now: Seconds, client: ClientId) -> Vec<SizeSample> {
        let Some(job) = self.jobs.remove(&client) else { return Vec::new() };
        self.ids.remove(&id(client));
        self.tell_asker(job.order, "the job has ended");
        self.controller.leave(id(client));
        self.settle(now);
        let model = if job.report.samples.is_empty() { Model::default() } else { job.model() };
        model.samples().iter().map(SizeSample::of).take(ebbtide_wire::MOST_SAMPLES).collect()
    }

    pub fn give(
        &mut self,
        now: Seconds,
        asker: ClientId,
        client: ClientId,
        resize: &Resize,
    ) -> Result<(), String> {
        self.controller
            .give(now, id(client), resize.size)
            .map_err(|refusal| refusal.to_string())?;
        self.send_orders();
        let orders = self.replies.iter_mut().rev().filter(|(to, _)| *to == client);
        if let Some((_, Reply::Order(order))) = orders.into_iter().next() {
            order.at = resize.at;
            self.jobs.get_mut(&client).expect("it is malleable").order =
                Some((order.serial, Some(asker)));
        }
        Ok(())
    }

    pub fn status(&self, now: Seconds, client: ClientId) -> Option<Malleable> {
        let (account, report) =
            (self.controller.account(now, id(client))?, &self.jobs.get(&client)?.report);
        Some(Malleable {
            size: report.size,
            own_size: report.own_size,
            max_size: report.max_size,
            resizes: report.resizes,
            lent_core_s: account.lent.0,
            shifts: account.shifts,
            avoided_s: account.avoided.0,
        })
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        let status = |(name, node): (&String, u32)| {
            let (cores, held) = self.controller.pool.usage(NodeId(node));
            NodeStatus { name: name.clone(), cores, held }
        };
        self.hosts.iter().zip(0..).map(status).filter(|node| node.cores > 0).collect()
    }

    /// Unless the config says otherwise, a node has the most cores that it has been said to have.
    fn node(&mut self, host: &str, cores: u32) -> NodeId {
        let known = self.numbers.get(host).copied().or(host.is_empty().then_some(0));
        if known.is_none() && self.hosts.len() < MOST_NODES {
            self.numbers.insert(host.into(), self.hosts.len());
            self.hosts.push(host.into());
        }
        let node = NodeId(known.unwrap_or(self.hosts.len() - 1) as u32);
        let listed = self.config.nodes.get(host).copied();
        let found = self.controller.pool.usage(node).0.max(cores.into());
        self.controller.pool.set_node(
            node,
            listed.or(self.config.cores).unwrap_or(found),
            listed.is_some(),
        );
        node
    }

    fn describe(&mut self, now: Seconds, client: ClientId) {
        let job = &self.jobs[&client];
        let (report, model) = (job.report.clone(), job.model());
        let size = if report.size > 0 {
            report.size
        } else {
            job.ranks.max(job.hosts.len() as u32).max(1)
        };
        let launched: u64 =
            report.placement.iter().map(|host_ranks| u64::from(host_ranks.ranks)).sum();
        let (hosts, each) = (job.hosts.clone(), size.div_ceil(job.hosts.len().max(1) as u32));
        let mut placement = Vec::from_iter(hosts.iter().map(|host| (self.node(host, 0), each)));
        placement.push((placement.first().map_or(HERE, |host_ranks| host_ranks.0), u32::MAX));
        if report.size > 0 && launched > 0 {
            // A launcher that has put more ranks on a node than it has cores is taken at its word.
            let host_ranks =
                |it: &HostRanks| (self.node(&it.host, it.cores.max(it.ranks)), it.ranks);
            placement = report.placement.iter().map(host_ranks).collect();
        }
        let each = model.at(size).map_or(Seconds::ZERO, |it| it.compute + it.communication);
        let shape = Shape {
            size,
            own: if report.max_size > 0 { report.own_size } else { size },
            most: report.max_size,
            reach: Reach { placement, spawns: u64::from(report.max_size) > launched },
            model,
            overhead: Seconds(report.last_resize_s),
            step: each.max(LEAST_STEP),
        };
        self.controller.describe(now, id(client), shape);
    }

    fn settle(&mut self, now: Seconds) {
        self.controller.settle(now);
        self.send_orders();
    }

    fn tell_asker(&mut self, order: Option<(u64, Option<ClientId>)>, cause: &str) {
        let answer = Reply::answer(Some(cause.into()));
        self.replies.extend(order.and_then(|(_, asker)| Some((asker?, answer))));
    }

    fn send_orders(&mut self) {
        for (job, order) in self.controller.take_orders() {
            let client = self.ids[&job];
            tracing::debug!("client {}: {order:?}", client.0);
            self.serial += 1;
            let old =
                self.jobs.get_mut(&client).and_then(|job| job.order.replace((self.serial, None)));
            self.tell_asker(old, "another order has taken its place");
            let place = |&(node, ranks): &(NodeId, u32)| HostRanks {
                host: self.hosts[node.0 as usize].clone(),
                cores: 0,
                ranks,
            };
            let order = SizeOrder {
                serial: self.serial,
                size: order.size(),
                ownership: if let Order::Give { .. } = order {
                    Ownership::Own
                } else {
                    Ownership::Lent
                }
                .into(),
                at: 0,
                work_s: if let Order::Spurt { work, .. } = order { Some(work.0) } else { None },
                places: self.controller.pool.held(job).iter().map(place).collect(),
            };
            self.replies.push_back((client, Reply::Order(order)));
        }
    }
}
