//! One file system's streams as a scenario, fitted to the times that they really took.

use ebbtide_core::policy::{PolicyMaker, PolicyName};
use ebbtide_core::units::{KIB, MIB};
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_sim::outcome::JobOutcome;
use ebbtide_sim::scenario::{CacheKind, Client, Io, Job, Queue, Step};
use ebbtide_sim::{Outcome, Scenario};

use super::streams::{Burst, Stream, System};

/// As a daemon has it by default.
const MAX_WAIT: Seconds = Seconds(60.0);
/// The client model follows each process. Beyond this many process-seconds that takes too long.
const MOST_CLIENT_WORK: f64 = 1e3;
/// A phase had the storage to itself if it made the first share of the traffic, and was not slowed either if
/// that traffic was below the second share of the bandwidth.
const UNHINDERED: (f64, f64) = (0.9, 0.7);
/// A job that reaches this share of the bandwidth can fill it.
const FILLS: f64 = 0.85;
/// A job writes through a cache if it spends this share of its time on syncs and closes.
const CACHED: f64 = 0.2;
/// A page cache takes whole phases, so that nearly all the time goes to those. A client's own cache is small.
const PAGED: f64 = 0.85;
const CACHE_BANDWIDTH: Rate = Rate(1024.0 * MIB);
const USUAL_LATENCY: Seconds = Seconds(3e-4);
/// Of the times at which phases are seen to begin and end.
const JITTER: f64 = 0.02;
/// Real storage swings by about this share, which makes turns at it less tidy.
const NOISE: f64 = 0.15;
/// From run to run, compute times differ by up to this share.
const UNSTEADY: f64 = 0.05;
/// The bandwidth is at least this share of a rate that the storage was seen to keep up.
const PROVEN: f64 = 0.95;
const FITTINGS: usize = 3;

/// One way to fill in what a history leaves open.
#[derive(Clone, Copy, PartialEq)]
pub struct Reading {
    /// Caches, queues and the agents' own decisions are simulated, where the history is short enough.
    pub follows_clients: bool,
    /// The kind of cache is not the one that the jobs' times suggest.
    pub has_other_cache: bool,
    pub queue: Queue,
    /// What a node moves, of a job that was never seen unhindered.
    pub node_bandwidth: Rate,
    /// Jobs whose phases fit a timer as well as a fixed amount of work are unlike most of the others in that.
    pub has_other_timing: bool,
    /// Reads and writes each have a bandwidth of their own.
    pub is_duplex: bool,
    /// The config's bandwidth stands, where the jobs never came near it.
    pub trusts_config: bool,
    /// Other than 0, the same jobs with slightly other luck. Which phases meet is chaotic.
    pub luck: u64,
}

/// A stream's I/O time, waits included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub uncoordinated: f64,
    pub coordinated: f64,
    pub alone: f64,
    pub phases: f64,
}

pub struct Model {
    pub system: System,
    pub scenario: Scenario,
    /// Simulated with no coordination, and under the policy.
    pub plain: Outcome,
    pub ordered: Outcome,
    /// Under the policy that enforced jobs really had.
    ran: Outcome,
    /// By how many seconds the streams' simulated times miss the real ones, in all.
    pub misfit: f64,
}

impl Stream {
    /// The most that it can move.
    fn demand(&self, bandwidth: f64, reading: &Reading) -> Rate {
        let is_free = |it: &&Burst| {
            it.wait == 0.0
                && (it.rate() > it.traffic * UNHINDERED.0 || it.traffic < bandwidth * UNHINDERED.1)
        };
        let free = || self.bursts.iter().filter(is_free);
        let (bytes, best) =
            (self.sum(|it| it.bytes), self.bursts.iter().map(Burst::rate).fold(0.0, f64::max));
        let demand = if free().next().is_some() {
            free().map(|it| it.bytes).sum::<f64>() / free().map(Burst::took).sum::<f64>().max(1e-3)
        } else {
            // Each process alternates between its own work and the storage's.
            let paced = bytes / (self.own_work + bytes / (bandwidth * f64::from(self.processes)));
            let by_nodes = reading.node_bandwidth.0 * f64::from(self.nodes);
            paced.min(if best > by_nodes { paced } else { by_nodes }).max(best)
        };
        if demand >= bandwidth * FILLS { Rate::UNLIMITED } else { Rate(demand) }
    }

    /// Whether its starts are more regular than its pauses. None if that cannot be told.
    pub fn is_clocked(&self) -> Option<bool> {
        let spread = |of: fn(&Burst) -> f64| {
            let gaps = Vec::from_iter(self.bursts.windows(2).map(|it| it[1].from - of(&it[0])));
            let mean = gaps.iter().sum::<f64>() / gaps.len() as f64;
            gaps.iter().map(|it| (it - mean).abs()).sum::<f64>() + JITTER * gaps.len() as f64
        };
        let (periods, pauses) = (spread(|it| it.from), spread(|it| it.to));
        (periods.max(pauses) > periods.min(pauses) * 2.5).then_some(periods < pauses)
    }

    fn job(
        &self,
        number: usize,
        bandwidth: f64,
        (cache, is_clocked): (CacheKind, bool),
        reading: &Reading,
    ) -> Job {
        let is_clocked = self.is_clocked().unwrap_or(is_clocked);
        let start = (self.bursts[0].from - self.lead).max(0.0);
        let (mut since, demand) = (start, self.demand(bandwidth, reading));
        let step = |it: &Burst| {
            let compute = Seconds((it.from - since).max(0.0));
            since = since.max(if is_clocked { it.from } else { it.to });
            Step { compute, volume: Bytes(it.bytes) }
        };
        let cache = if self.draining > CACHED { cache } else { CacheKind::None };
        Job {
            nodes: self.nodes,
            processes: self.processes,
            start: Seconds(start),
            demand,
            io: if self.writes { Io::WriteFsync } else { Io::Read },
            cache: Some((cache, CACHE_BANDWIDTH)),
            compute_variation: if reading.luck > 0 && !is_clocked { UNSTEADY } else { 0.0 },
            is_clocked,
            // An agent sees that a job sets its own pace, and leaves it be. Modelled processes have no pace.
            scheduled: !(reading.follows_clients
                && demand.0 < bandwidth / 2.0
                && self.own_work > self.sum(Burst::took) / 2.0),
            ..Job::plain(number.to_string(), self.bursts.iter().map(step).collect())
        }
    }
}

impl System {
    pub fn can_follow_clients(&self) -> bool {
        let processes: f64 = self.streams.iter().map(|it| f64::from(it.processes)).sum();
        processes * self.bursts().map(|it| it.took() + 0.1).sum::<f64>() <= MOST_CLIENT_WORK
    }

    fn client(&self, reading: &Reading) -> Client {
        let cached = || self.streams.iter().filter(|it| it.draining > CACHED);
        let drained: f64 = cached().map(|it| it.draining * it.sum(|it| it.bytes)).sum();
        let is_paged = drained > PAGED * cached().map(|it| it.sum(|it| it.bytes)).sum::<f64>();
        let mount = self.facts.mount.unwrap_or_default();
        let is_paged = !mount.has_client_cache()
            && (mount.piece_latency_s.is_some() || is_paged != reading.has_other_cache);
        let phases = cached().map(|it| it.bursts.len()).sum::<usize>().max(1);
        let sizes = self.streams.iter().filter_map(|it| it.call_size);
        Client {
            cache: if is_paged { CacheKind::Page } else { CacheKind::Client },
            cache_size: Bytes(if is_paged {
                4096.0 * MIB
            } else {
                (drained / phases as f64).max(8.0 * MIB)
            }),
            cache_bandwidth: CACHE_BANDWIDTH,
            close_waits: mount.close_waits.unwrap_or(true),
            call_size: Bytes(sizes.reduce(f64::max).unwrap_or(MIB).max(64.0 * KIB)),
            latency: USUAL_LATENCY,
            commit: Seconds::ZERO,
            queue: reading.queue,
            noise: NOISE,
            protect: None,
        }
    }

    fn scenario(&self, bandwidth: f64, reading: &Reading) -> Scenario {
        let reading = &Reading {
            follows_clients: reading.follows_clients && self.can_follow_clients(),
            ..*reading
        };
        let client = self.client(reading);
        let count =
            |answer| self.streams.iter().filter(|it| it.is_clocked() == Some(answer)).count();
        let usual = (client.cache, (count(true) > count(false)) != reading.has_other_timing);
        let jobs = self.streams.iter().enumerate();
        let jobs = jobs.map(|(number, it)| it.job(number, bandwidth, usual, reading));
        let mut scenario = Scenario::of(Rate(bandwidth), jobs.collect());
        (scenario.rules.max_wait, scenario.seed) =
            (self.max_wait.unwrap_or(MAX_WAIT), reading.luck);
        scenario.client = reading.follows_clients.then_some(client);
        scenario
    }
}

impl Model {
    /// Unless the bandwidth is given or holds have shown it, it is the one with which the simulation takes as long as the jobs did.
    pub fn fit(
        system: System,
        reading: &Reading,
        policy: &PolicyMaker,
        given: Option<Rate>,
    ) -> Self {
        let least = system.proven_rate();
        let configured = system.facts.configured_bytes_per_s.filter(|_| reading.trusts_config);
        let given =
            given.map(|it| it.0.max(least * PROVEN)).or(configured.filter(|it| *it > least));
        let given = given.or(system.rate_while_held().map(|it| it.max(least)));
        let mut bandwidth = given.unwrap_or(system.usual_traffic().max(least));
        let (none, is_observed) =
            (PolicyName::None.into(), system.streams.iter().all(|it| it.enforced == 0.0));
        let measured: f64 = system.bursts().map(Burst::took).sum();
        // Planning again at each arrival would take too long, and `auto` orders whatever a plan leaves.
        let real =
            system.policy.filter(|it| *it != PolicyName::Periodic).unwrap_or_default().into();
        let mut best: Option<Self> = None;
        for _ in 0..FITTINGS {
            let scenario = system.scenario(bandwidth, reading);
            let plain = scenario.under(&none);
            let ran = if is_observed { plain.clone() } else { scenario.under(&real) };
            let ordered = ran.clone();
            let mut model =
                Self { system: system.clone(), scenario, plain, ordered, ran, misfit: 0.0 };
            let simulated = Vec::from_iter(model.as_they_ran());
            let each = simulated.iter().zip(&system.streams);
            model.misfit = each.map(|(time, it)| (time - it.sum(Burst::took)).abs()).sum();
            // Where jobs collide, their time grows about as the square of the storage's slowness.
            let next = (bandwidth
                * (simulated.iter().sum::<f64>() / measured).sqrt().clamp(0.5, 2.0))
            .max(least * PROVEN);
            best = best.filter(|it| it.misfit <= model.misfit).or(Some(model));
            if given.is_some() || (next / bandwidth - 1.0).abs() < 0.01 {
                break;
            }
            bandwidth = next;
        }
        let mut model = best.expect("it was fitted at least once");
        if is_observed || policy.name() != real.name() {
            model.ordered = model.scenario.under(policy);
        }
        model
    }

    fn each(&self) -> impl Iterator<Item = (&Stream, [&JobOutcome; 3])> {
        let outcomes =
            |index: usize| [&self.plain, &self.ran, &self.ordered].map(|it| &it.jobs[index]);
        self.system.streams.iter().zip((0..).map(outcomes))
    }

    fn as_they_ran(&self) -> impl Iterator<Item = f64> {
        self.each().map(|(it, [plain, ran, _])| {
            plain.io_time_s + it.enforced * (ran.io_time_s - plain.io_time_s)
        })
    }

    /// By stream. The way in which it really ran is measured, and the other differs from that as simulated.
    pub fn times(&self) -> Vec<Times> {
        // Ebbtide lets go where it sees no gain. It claims less where it has held jobs for under half as long as
        // it does in the simulation.
        let waited: f64 = self.system.bursts().map(|it| it.wait).sum();
        let foreseen: f64 = self.each().map(|(it, [_, ran, _])| it.enforced * ran.wait_s).sum();
        let acted = (waited / (foreseen / 2.0).max(1e-9)).min(1.0);
        let times =
            self.each().zip(self.as_they_ran()).map(|((it, [plain, ran, ordered]), simulated)| {
                let (measured, waited) = (it.sum(Burst::took), it.sum(|it| it.wait));
                let lost = plain.lost_s();
                let (alone, error) = ((plain.io_time_s - lost).min(measured), measured - simulated);
                let gain = plain.io_time_s - ordered.io_time_s;
                // What the model misses of a job's time is put down to collisions as far as ordering rids the job
                // of those.
                let foretold =
                    (gain + (gain / lost.max(1e-9)).clamp(0.0, 1.0) * error).min(measured - alone);
                // Holding has cost a job no more than the time for which it was held.
                let claimed = (acted * (plain.io_time_s - measured)).max(-waited);
                let further = (ran.io_time_s - ordered.io_time_s).min(measured - alone);
                Times {
                    uncoordinated: (measured + it.enforced * claimed).max(alone),
                    coordinated: measured - (1.0 - it.enforced) * foretold - it.enforced * further,
                    alone,
                    phases: it.bursts.len() as f64,
                }
            });
        times.collect()
    }
}
