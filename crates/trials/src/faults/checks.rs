//! What must hold. It is judged by true time and by what programs do, not by what Ebbtide believes.

use std::collections::BTreeSet;

use ebbtide_core::Seconds;

use super::node::Node;
use super::script::{CORES, HOSTS};
use super::world::World;
use super::{Promise, Violation};

/// Whatever dies, hangs or is cut off, jobs run at full speed after this long.
const FAILS_OPEN_WITHIN: Seconds = Seconds(2.0);
/// For a report to go and its answer to come.
const MAX_WAIT_SLACK: Seconds = Seconds(0.3);
/// A turn that nobody uses is passed on within this long, where messages arrive.
const PASSED_ON_WITHIN: Seconds = Seconds(2.0);

#[derive(Clone, Copy, Default)]
struct Record {
    phase: u64,
    paused_for: Seconds,
    free_at: Seconds,
    was_frozen: bool,
}

#[derive(Default)]
pub struct Checker {
    records: Vec<Record>,
    /// Until when messages have been late or lost, or may still be on their way.
    unreliable_until: Seconds,
    pub paused_for: Seconds,
}

impl Checker {
    /// To be called after each tick.
    pub fn watch(&mut self, world: &World) -> Result<(), Violation> {
        let (now, tick, config) = (world.now, world.script.tick, &world.script.config);
        for weather in
            world.network.weather.iter().filter(|it| it.lost > 0.0 || it.delay > Seconds::ZERO)
        {
            self.unreliable_until = self.unreliable_until.max(now + weather.delay);
        }
        self.records.resize(world.nodes.len(), Record::default());
        for ((node, record), index) in world.nodes.iter().zip(&mut self.records).zip(0..) {
            let program = &node.program;
            // A program that has been stopped begins another phase when it goes on.
            if record.phase != program.phases || program.is_frozen {
                (record.phase, record.paused_for) = (program.phases, Seconds::ZERO);
            }
            // One that has just been continued has yet to look at its gate.
            let was_frozen = std::mem::replace(&mut record.was_frozen, program.is_frozen);
            let is_silent = now - node.heard_at.min(node.stepped_at) > FAILS_OPEN_WITHIN;
            if !node.is_gone && !was_frozen && is_silent && program.is_at_limit() {
                let cause =
                    format!("node {index} is limited by a daemon or an agent that has gone silent");
                return Err(Violation { promise: Promise::Lease, at: now, cause });
            }
            if node.is_gone || was_frozen || !program.is_held() {
                record.free_at = now;
                continue;
            }
            let paused = tick * f64::from(program.is_paused(&node.memory));
            record.paused_for += paused;
            self.paused_for += paused;
            let idle_for = now - world.served_at.max(record.free_at).max(self.unreliable_until);
            let (promise, cause) = if is_silent {
                (Promise::Lease, "is held by a daemon or an agent that has gone silent")
            } else if record.paused_for > config.rules.max_wait + MAX_WAIT_SLACK
                && paused > Seconds::ZERO
                && node.stepped_at == now
            {
                (Promise::MaxWait, "has been held beyond max_wait")
            } else if idle_for > PASSED_ON_WITHIN && config.policy.name() != "periodic" {
                (Promise::NoLeakedGrant, "is held while the storage stands idle")
            } else {
                continue;
            };
            return Err(Violation { promise, at: now, cause: format!("node {index} {cause}") });
        }
        Ok(())
    }
}

fn attended(world: &World) -> impl Iterator<Item = &Node> {
    world.running().filter(|node| node.agent.is_some())
}

/// The first daemon has all the jobs that have an agent, and the other has none.
pub fn jobs_are_known(world: &World) -> Result<(), String> {
    let names = BTreeSet::from_iter(attended(world).map(|node| format!("job{}", node.job)));
    let [mut first, second] = world
        .servers
        .each_ref()
        .map(|it| Vec::from_iter(it.status(world.now).jobs.into_iter().map(|job| job.name)));
    first.sort();
    let is_first = |id: usize| world.network.connections[id].daemon == 0;
    let are_connected = attended(world).all(|node| node.connection().is_some_and(is_first));
    match first.iter().eq(&names) && second.is_empty() && are_connected {
        true => Ok(()),
        false => Err(format!("the daemons list {first:?} and {second:?}, while {names:?} run")),
    }
}

/// Once the limit has been lifted.
pub fn nobody_is_capped(world: &World) -> Result<(), String> {
    let is_capped =
        |node: &&Node| node.program.is_at_limit() && !world.script.jobs[node.job].is_background;
    world
        .running()
        .find(is_capped)
        .map_or(Ok(()), |node| Err(format!("job {} is still limited", node.job)))
}

/// The daemon counts the cores that are in use, and has lent none that another job needs.
pub fn cores_add_up(world: &World) -> Result<(), String> {
    let status = world.servers[0].status(world.now);
    for host in 0..HOSTS {
        let programs = attended(world).filter(|node| node.host == host).map(|node| &node.program);
        let (used, owned) = programs.fold((0, 0), |sum, it| (sum.0 + it.size, sum.1 + it.own_size));
        let held =
            status.nodes.iter().find(|it| it.name == format!("node{host}")).map_or(0, |it| it.held);
        if held != u64::from(used) || used > owned.max(CORES) {
            return Err(format!(
                "on host {host}, {used} cores are used, {owned} owned and {held} counted"
            ));
        }
    }
    Ok(())
}

/// Once all jobs have ended.
pub fn nothing_is_left(world: &World) -> Result<(), String> {
    for status in world.servers.iter().map(|server| server.status(world.now)) {
        let is_busy = status.filesystems.iter().any(|it| it.state != "idle");
        if is_busy || !status.jobs.is_empty() || status.nodes.iter().any(|node| node.held > 0) {
            return Err(format!(
                "a daemon still has {:?} and {:?}",
                status.filesystems, status.nodes
            ));
        }
    }
    Ok(())
}
