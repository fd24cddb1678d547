//! The real agent and daemon logic under a seeded clock, network and faults.
//!
//! Real: the agent's [`AgentCore`](ebbtide_node::agent::Agent's core), the wire format, and all of the
//! daemon from [`Clients`](ebbtide_daemon::Clients) down to the policy. Modelled: programs with
//! their shim, storage, sockets with their timeouts, and threads. A seed always plays the same.

mod checks;
mod network;
mod node;
mod program;
mod script;
mod server;
mod world;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use checks::Checker;
use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_wire::LimitOrder;
pub(crate) use node::Outbox;
use script::ScriptedJob;
pub(crate) use server::daemon;
use world::World;

/// After the last fault: a dead node's connection has to time out, and agents have to come back.
const RECOVERS_WITHIN: Seconds = Seconds(14.0);
/// A controller that has backed off during the faults needs about half a minute of contention to try again.
const HOLDS_AGAIN_WITHIN: Seconds = Seconds(60.0);
/// Lent cores go back at a control point, which a narrow job among wide ones is long in reaching.
const GIVES_BACK_WITHIN: Seconds = Seconds(120.0);
const CAP_MEASURED_FOR: Seconds = Seconds(4.0);
const LOOK_EVERY: Seconds = Seconds(0.1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    Lease,
    MaxWait,
    NoLeakedGrant,
    NoLeakedCore,
    Cap,
    Recovery,
    NoPanic,
}

/// Planted at the edges of the real logic, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Bug {
    ShimIgnoresTheLease,
    AgentRenewsItsOwnLease,
    AgentGivesUp,
    DaemonForgetsMaxWait,
    DaemonOverlooksSilence,
    DaemonLosesReleases,
    DaemonMissesResizes,
    DaemonMissesDepartures,
    DaemonForgetsLimits,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub promise: Promise,
    pub at: Seconds,
    pub cause: String,
}

/// What happened in a run that kept every promise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TrialCounts {
    pub time: Seconds,
    pub paused_for: Seconds,
    pub faults: u64,
    pub phases: u64,
    pub resizes: u64,
    pub connections: u64,
}

struct Run<'a> {
    world: World,
    checker: Checker,
    /// Is given the story as it unfolds.
    tell: Option<&'a mut dyn FnMut(String)>,
    told: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} is broken at {:.2} s: {}", self.promise, self.at.0, self.cause)
    }
}

impl std::ops::Add for TrialCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            time: self.time + other.time,
            paused_for: self.paused_for + other.paused_for,
            faults: self.faults + other.faults,
            phases: self.phases + other.phases,
            resizes: self.resizes + other.resizes,
            connections: self.connections + other.connections,
        }
    }
}

pub fn play(
    seed: u64,
    bug: Option<Bug>,
    tell: Option<&mut dyn FnMut(String)>,
) -> Result<TrialCounts, Violation> {
    let mut run = Run {
        world: World::new(seed, bug),
        checker: Checker::default(),
        tell,
        told: String::new(),
    };
    catch_unwind(AssertUnwindSafe(|| run.play())).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().cloned().unwrap_or("it panicked".into());
        Err(Violation { promise: Promise::NoPanic, at: run.world.now, cause })
    })
}

impl Run<'_> {
    fn play(&mut self) -> Result<TrialCounts, Violation> {
        self.introduce();
        self.pass(self.world.script.calm_at)?;
        self.wait_for(Promise::Recovery, RECOVERS_WITHIN, checks::jobs_are_known)?;
        self.check_and_lift_limit()?;
        self.wait_for(Promise::NoLeakedCore, GIVES_BACK_WITHIN, checks::cores_add_up)?;
        self.collide()?;
        let World { now, nodes, network, .. } = &mut self.world;
        nodes.iter_mut().for_each(|node| node.finish(*now, network));
        self.wait_for(Promise::NoLeakedGrant, RECOVERS_WITHIN, checks::nothing_is_left)?;
        let (world, programs) = (&self.world, self.world.nodes.iter().map(|node| &node.program));
        Ok(TrialCounts {
            time: world.now,
            paused_for: self.checker.paused_for,
            faults: world.script.faults.len() as u64,
            phases: programs.clone().map(|it| it.phases).sum(),
            resizes: programs.map(|it| u64::from(it.resizes)).sum(),
            connections: world.network.connections.len() as u64,
        })
    }

    /// A limit that the daemon has taken holds again after the faults, and holds no longer once it is lifted.
    fn check_and_lift_limit(&mut self) -> Result<(), Violation> {
        if let Some(rate) =
            self.world.servers[0].limits.limits.first().and_then(|it| it.bytes_per_s).map(Rate)
        {
            self.pass(Seconds(1.0))?;
            let before = self.world.moved();
            self.pass(CAP_MEASURED_FOR)?;
            // Each thread makes a call before it pays for that.
            let threads: usize =
                self.world.script.jobs.iter().map(|job| job.nodes * job.threads).sum();
            let (moved, most) = (
                self.world.moved() - before,
                rate * CAP_MEASURED_FOR * 1.1 + Bytes(MIB) * threads as f64,
            );
            if moved > most {
                let cause =
                    format!("under a cap of {rate}, {moved} have moved in {CAP_MEASURED_FOR}");
                return Err(Violation { promise: Promise::Cap, at: self.world.now, cause });
            }
        }
        self.world.order(&LimitOrder { lift: Some(1), ..LimitOrder::default() });
        self.wait_for(Promise::NoLeakedGrant, Seconds(1.0), checks::nobody_is_capped)
    }

    /// Has two newcomers burst among the survivors, which must end in someone's being held.
    fn collide(&mut self) -> Result<(), Violation> {
        // What has no agent is outside traffic, beside which Ebbtide rightly lets go.
        self.world.nodes.iter_mut().for_each(|node| node.is_gone |= node.agent.is_none());
        let (start, compute, volume) = (self.world.now, Seconds(0.5), Bytes(60.0 * MIB));
        for host in 0..2 {
            self.world.submit(ScriptedJob {
                start,
                host,
                nodes: 1,
                threads: 2,
                compute,
                volume,
                is_malleable: false,
                is_background: false,
            });
        }
        self.wait_for(Promise::Recovery, HOLDS_AGAIN_WITHIN, |world| {
            let is_any = world.running().any(|node| node.program.is_paused(&node.memory));
            is_any.then_some(()).ok_or("jobs collide, and none is held".into())
        })
    }

    fn pass(&mut self, time: Seconds) -> Result<(), Violation> {
        let until = self.world.now + time;
        while self.world.now < until {
            self.world.advance();
            self.narrate();
            self.checker.watch(&self.world)?;
        }
        Ok(())
    }

    fn wait_for(
        &mut self,
        promise: Promise,
        patience: Seconds,
        check: impl Fn(&World) -> Result<(), String>,
    ) -> Result<(), Violation> {
        let deadline = self.world.now + patience;
        loop {
            self.pass(LOOK_EVERY)?;
            match check(&self.world) {
                Err(_) if self.world.now < deadline => {}
                result => {
                    return result.map_err(|cause| Violation {
                        promise,
                        at: self.world.now,
                        cause,
                    });
                }
            }
        }
    }

    fn introduce(&mut self) {
        let (Some(tell), script) = (&mut self.tell, &self.world.script) else { return };
        let config = &script.config;
        let strategy = config.elastic.settings.strategy;
        tell(format!(
            "{}, {strategy}, {:?}, {:?}",
            config.policy.name(),
            config.rules,
            config.filesystems
        ));
        script.jobs.iter().for_each(|job| tell(format!("{job:.2?}")));
        script
            .faults
            .iter()
            .for_each(|(from, to, it)| tell(format!("{:.2} to {:.2} s: {it:.2?}", from.0, to.0)));
    }

    /// For each node: what it does, its size and its daemon. Then what each daemon makes of the storage.
    fn narrate(&mut self) {
        let (Some(tell), world) = (&mut self.tell, &self.world) else { return };
        let nodes = world.nodes.iter().map(|node| {
            let doing = match &node.program {
                _ if node.is_gone => "gone",
                it if it.is_frozen => "frozen",
                it if it.is_paused(&node.memory) => "held",
                it if it.is_at_limit() => "limited",
                it if it.is_writing() => "writes",
                _ => "computes",
            };
            let daemon =
                node.connection().map(|id| world.network.connections[id].daemon.to_string());
            format!("{doing:>8} x{} @{}", node.program.size, daemon.unwrap_or("-".into()))
        });
        let states =
            world.servers.iter().map(|it| it.status(world.now).filesystems.into_iter().next());
        let line =
            Vec::from_iter(nodes.chain(states.map(|it| it.map_or("dead".into(), |it| it.state))))
                .join(" | ");
        if line != self.told {
            tell(format!("{:6.2} s {line}", world.now.0));
            self.told = line;
        }
    }
}
