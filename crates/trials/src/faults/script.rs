//! What a seed stands for: a config, some jobs, and the faults that befall them.

use ebbtide_core::policy::PolicyName;
use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds, Sharing};
use ebbtide_daemon::config::{Config, Filesystem};
use ebbtide_sim::Random;

pub const BANDWIDTH: Rate = Rate(100.0 * MIB);
pub const HOSTS: usize = 3;
pub const CORES: u32 = 6;
pub const DAEMONS: usize = 2;
const STORMY_FOR: Seconds = Seconds(6.0);
/// A daemon needs this long to learn jobs' rhythms and to plan them.
const UNTIL_PLANNED: Seconds = Seconds(14.0);

#[derive(Clone, Copy, Debug)]
pub struct ScriptedJob {
    pub start: Seconds,
    pub host: usize,
    pub nodes: usize,
    /// On each node.
    pub threads: usize,
    pub compute: Seconds,
    /// Of each thread, in each phase.
    pub volume: Bytes,
    pub is_malleable: bool,
    pub is_background: bool,
}

/// Nodes are numbered through all jobs.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Lose {
        node: usize,
        share: f64,
    },
    Repeat {
        node: usize,
        share: f64,
    },
    Delay {
        node: usize,
        most: Seconds,
    },
    Partition {
        node: usize,
        daemon: usize,
    },
    /// The same for all nodes.
    Isolate {
        daemon: usize,
    },
    Reset {
        node: usize,
    },
    /// It is started again when the fault ends. A host that loses power closes no connection.
    KillDaemon {
        daemon: usize,
        quietly: bool,
    },
    FreezeDaemon {
        daemon: usize,
    },
    FreezeProgram {
        node: usize,
    },
    FreezeAgent {
        node: usize,
    },
    FreezeNode {
        node: usize,
    },
    KillAgent {
        node: usize,
    },
    KillNode {
        node: usize,
        quietly: bool,
    },
    JumpNodeClock {
        node: usize,
        by: Seconds,
    },
    JumpDaemonClock {
        daemon: usize,
        by: Seconds,
    },
    /// By a user, who may or may not be granted it.
    Resize {
        job: usize,
        size: u32,
    },
    Reload {
        daemon: usize,
    },
    /// An admin caps all jobs together, on each daemon that answers.
    Limit {
        rate: Rate,
    },
}

pub struct Script {
    pub config: Config,
    /// Of virtual time. Agents look every 5 ms, or less often on a busy node.
    pub tick: Seconds,
    pub jobs: Vec<ScriptedJob>,
    /// With its start and end.
    pub faults: Vec<(Seconds, Seconds, Fault)>,
    pub calm_at: Seconds,
}

pub fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.whole(0, choices.len() as u64 - 1) as usize]
}

pub fn chance(random: &mut Random, share: f64) -> bool {
    random.between(0.0, 1.0) < share
}

fn below(random: &mut Random, count: usize) -> usize {
    random.whole(0, count as u64 - 1) as usize
}

fn draw_config(random: &mut Random) -> Config {
    let holding = Vec::from_iter(PolicyName::CHOICES.iter().filter(|it| it.1 != PolicyName::None));
    let policy = if chance(random, 0.5) { PolicyName::Auto } else { pick(random, &holding).1 };
    let bandwidth = pick(random, &[None, Some(1.0), Some(1.0), Some(0.4), Some(3.0)]);
    let filesystem =
        Filesystem { path: "/fs".into(), bandwidth: bandwidth.map(|it| BANDWIDTH * it) };
    let mut config =
        Config { policy: policy.into(), filesystems: vec![filesystem], ..Config::default() };
    config.rules.sharing = pick(random, &[Sharing::Fill, Sharing::Fill, Sharing::Exclusive]);
    config.rules.max_wait = Seconds(pick(random, &[0.5, 1.5, 60.0]));
    config.elastic.cores = Some(CORES.into());
    let strategy = pick(random, &["none", "fair", "speedup", "io", "phase-shift", "period-couple"]);
    config.elastic.settings.strategy = strategy.parse().expect("it is a strategy");
    config
}

fn draw_job(random: &mut Random, is_planned: bool) -> ScriptedJob {
    let (nodes, threads) = (pick(random, &[1, 1, 1, 2, 3]), pick(random, &[1, 1, 2, 4]));
    let volume =
        if is_planned { random.between(20.0, 40.0) } else { random.log_between(15.0, 250.0) };
    ScriptedJob {
        start: Seconds(random.between(0.0, 1.5)),
        host: below(random, HOSTS),
        nodes,
        threads,
        compute: Seconds(if is_planned { 1.5 } else { random.between(0.6, 1.5) }),
        volume: Bytes((volume / (nodes * threads) as f64).ceil() * MIB),
        is_malleable: nodes == 1 && !is_planned && chance(random, 0.5),
        is_background: false,
    }
}

fn draw_fault(random: &mut Random, jobs: &[ScriptedJob]) -> Fault {
    let node = below(random, jobs.iter().map(|job| job.nodes).sum());
    let (daemon, quietly) = (pick(random, &[0, 0, 0, 1]), chance(random, 0.3));
    let (share, by) = (random.between(0.05, 0.9), Seconds(random.log_between(0.1, 1e5)));
    let faults = [
        Fault::Lose { node, share },
        Fault::Repeat { node, share },
        Fault::Delay { node, most: Seconds(random.log_between(0.02, 2.5)) },
        Fault::Partition { node, daemon },
        Fault::Isolate { daemon },
        Fault::Reset { node },
        Fault::KillDaemon { daemon, quietly },
        Fault::FreezeDaemon { daemon },
        Fault::FreezeProgram { node },
        Fault::FreezeAgent { node },
        Fault::FreezeNode { node },
        Fault::KillAgent { node },
        Fault::KillNode { node, quietly },
        Fault::JumpNodeClock { node, by },
        Fault::JumpDaemonClock { daemon, by },
        Fault::Resize {
            job: below(random, jobs.len()),
            size: random.whole(1, CORES.into()) as u32,
        },
        Fault::Reload { daemon },
    ];
    pick(random, &faults)
}

impl Script {
    pub fn new(seed: u64) -> Self {
        let random = &mut Random::new(seed, "script", "");
        let config = draw_config(random);
        let is_planned = config.policy.name() == "periodic";
        let mut jobs =
            Vec::from_iter((0..random.whole(2, 4)).map(|_| draw_job(random, is_planned)));
        let from = if is_planned { UNTIL_PLANNED } else { Seconds::ZERO };
        let calm_at = from + STORMY_FOR;
        let mut faults = Vec::from_iter((0..random.whole(1, 10)).map(|_| {
            let start = from + STORMY_FOR * random.between(0.0, 0.9);
            (
                start,
                calm_at.min(start + Seconds(random.between(0.1, 5.0))),
                draw_fault(random, &jobs),
            )
        }));
        let tick = Seconds(pick(random, &[0.005, 0.01, 0.02, 0.02, 0.02, 0.02]));
        if chance(random, 0.3) {
            let (start, rate) = (
                from + STORMY_FOR * random.between(0.0, 0.5),
                BANDWIDTH * random.log_between(0.01, 0.5),
            );
            faults.push((start, calm_at, Fault::Limit { rate }));
        }
        jobs[0].is_background = !jobs[0].is_malleable && chance(random, 0.2);
        Self { config, tick, jobs, faults, calm_at }
    }
}
