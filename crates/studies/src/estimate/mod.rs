//! What coordination has saved a history's jobs, or would have. `advise`, `savings`, `report` and the dashboard
//! all take their figures from here.
//!
//! Each file system is simulated apart, both with and without the policy. A history leaves some things open, so
//! there are several readings of it. Those that fit its times give the range.

mod model;
mod streams;

use std::sync::Arc;

use ebbtide_core::policy::PolicyMaker;
use ebbtide_core::{Bytes, JobId, Rate, Seconds};
use ebbtide_sim::advice::Site;
use ebbtide_sim::outcome::JobOutcome;
use ebbtide_sim::scenario::Queue;
use ebbtide_sim::{Outcome, PhaseRecord, Scenario};
use ebbtide_wire::PastJob;
pub use model::Times;
use model::{Model, Reading};
use rayon::prelude::*;
use streams::{Burst, Stream, System};

/// A reading stands if it misses the real times by no more than this many times as much as the best does, and
/// this share of those times.
const FITS: (f64, f64) = (1.5, 0.04);

const USUAL: Reading = Reading {
    follows_clients: true,
    has_other_cache: false,
    queue: Queue::Fair,
    node_bandwidth: Rate(2e9),
    has_other_timing: false,
    is_duplex: false,
    trusts_config: false,
    luck: 0,
};

const CALIBRATE: &str = "the storage's bandwidth and its cache, with `ebbtide calibrate`";
const OBSERVE: &str = "more of the jobs, by observing for longer";

/// Each with what would settle it, and whether it makes any difference on a file system.
type Doubt = (&'static str, &'static str, Reading, fn(&System) -> bool);

const READINGS: [Doubt; 11] = [
    ("as read", OBSERVE, USUAL, |_| true),
    ("other luck, 1", OBSERVE, Reading { luck: 1, ..USUAL }, System::is_chancy),
    ("other luck, 2", OBSERVE, Reading { luck: 2, ..USUAL }, System::is_chancy),
    ("other luck, 3", OBSERVE, Reading { luck: 3, ..USUAL }, System::is_chancy),
    (
        "a queue in order of arrival",
        CALIBRATE,
        Reading { queue: Queue::Arrival, ..USUAL },
        System::can_follow_clients,
    ),
    ("the other kind of cache", CALIBRATE, Reading { has_other_cache: true, ..USUAL }, |it| {
        it.can_follow_clients()
            && it.facts.mount.is_none()
            && it.streams.iter().any(|it| it.draining > 0.0)
    }),
    (
        "no cache in the way",
        CALIBRATE,
        Reading { follows_clients: false, ..USUAL },
        System::can_follow_clients,
    ),
    (
        "the other timing, by work or by the clock",
        OBSERVE,
        Reading { has_other_timing: true, ..USUAL },
        |it| it.streams.iter().any(|it| it.bursts.len() > 1 && it.is_clocked().is_none()),
    ),
    (
        "slow nodes",
        "what one node can move, with `ebbtide calibrate`",
        Reading { node_bandwidth: Rate(2.5e8), ..USUAL },
        |it| it.usual_traffic() > 2.5e8,
    ),
    ("reads that do not slow writes", CALIBRATE, Reading { is_duplex: true, ..USUAL }, |it| {
        it.streams.iter().any(|stream| stream.writes != it.streams[0].writes)
    }),
    ("the config's bandwidth", CALIBRATE, Reading { trusts_config: true, ..USUAL }, |it| {
        it.facts.configured_bytes_per_s.is_some_and(|rate| rate > it.usual_traffic() * 1.25)
    }),
];

/// The jobs under one reading of their history.
pub struct Replica<'a> {
    pub label: &'static str,
    pub settled_by: &'static str,
    /// In order of their starts.
    pub jobs: Vec<&'a PastJob>,
    origin: f64,
    models: Vec<Model>,
}

pub struct Estimate<'a> {
    /// The likeliest first. There is at least one.
    pub replicas: Vec<Arc<Replica<'a>>>,
}

impl<'a> Estimate<'a> {
    /// None if no job has had a phase that reached the storage. A `bandwidth` is that of each file system.
    pub fn of(past: &'a [PastJob], policy: &PolicyMaker, bandwidth: Option<Rate>) -> Option<Self> {
        let is_counted = |job: &&PastJob| job.phases.iter().any(|it| !it.cached && it.bytes > 0);
        let mut jobs = Vec::from_iter(past.iter().filter(is_counted));
        let size = |it: &PastJob| (it.nodes, it.bytes_written, it.bytes_read);
        jobs.sort_by(|a, b| a.started_at_s.total_cmp(&b.started_at_s).then(size(a).cmp(&size(b))));
        let origin = jobs.first()?.started_at_s;
        let systems = streams::systems(&jobs, origin);
        let replica = |&(label, settled_by, reading, _): &Doubt| {
            let parts = systems.iter().flat_map(|system| match reading.is_duplex {
                true => [true, false].map(|writes| system.with(|it| it.writes == writes)).into(),
                false => vec![system.clone()],
            });
            let parts = parts.filter(|it| !it.streams.is_empty());
            let models = parts.map(|it| Model::fit(it, &reading, policy, bandwidth)).collect();
            Replica { label, settled_by, jobs: jobs.clone(), origin, models }
        };
        let apt = READINGS.par_iter().with_max_len(1).filter(|it| systems.iter().any(it.3));
        let mut replicas: Vec<Replica> = apt.map(replica).collect();
        let misfit = |it: &Replica| it.models.iter().map(|it| it.misfit).sum::<f64>();
        let best = replicas.iter().map(misfit).fold(f64::INFINITY, f64::min);
        let measured: f64 = systems.iter().flat_map(System::bursts).map(Burst::took).sum();
        replicas.retain(|it| misfit(it) <= best * FITS.0 + measured * FITS.1);
        Some(Self { replicas: replicas.into_iter().map(Arc::new).collect() })
    }
}

impl Replica<'_> {
    /// When the first job started, since 1970.
    pub fn origin(&self) -> f64 {
        self.origin
    }

    /// Each file system's name and bandwidth.
    pub fn bandwidths(&self) -> impl Iterator<Item = (&str, Rate)> {
        self.models.iter().map(|it| (&*it.system.name, it.scenario.storage.bandwidth))
    }

    /// Whether every file system was simulated with its caches and the agents' own decisions.
    pub fn follows_clients(&self) -> bool {
        self.models.iter().all(|it| it.scenario.client.is_some())
    }

    fn streams(&self) -> impl Iterator<Item = (&Stream, Times)> {
        self.models.iter().flat_map(|it| it.system.streams.iter().zip(it.times()))
    }

    /// By job.
    pub fn times(&self) -> Vec<Times> {
        let mut all = vec![Times::default(); self.jobs.len()];
        for (stream, times) in self.streams() {
            let sum = &mut all[stream.job];
            sum.uncoordinated += times.uncoordinated;
            sum.coordinated += times.coordinated;
            sum.alone += times.alone;
            sum.phases += times.phases;
        }
        all
    }
}

impl Site for Replica<'_> {
    fn scenarios(&self) -> Vec<&Scenario> {
        self.models.iter().map(|it| &it.scenario).collect()
    }

    fn outcome(&self, simulated: Vec<Outcome>, is_coordinated: bool) -> Outcome {
        let start = |job: &&PastJob| {
            let start_s = job.started_at_s - self.origin;
            let (name, nodes, end_s) =
                (job.name.clone(), job.nodes.max(1), Some(start_s + job.wall_s));
            JobOutcome { name, nodes, start_s, end_s, ..JobOutcome::default() }
        };
        let mut jobs = Vec::from_iter(self.jobs.iter().map(start));
        let references = self
            .models
            .iter()
            .flat_map(|it| &if is_coordinated { &it.ordered } else { &it.plain }.jobs);
        let each = simulated.iter().flat_map(|it| &it.jobs).zip(references);
        for ((stream, times), (simulated, reference)) in self.streams().zip(each) {
            let known = if is_coordinated { times.coordinated } else { times.uncoordinated };
            let is_absorbed = simulated.local_bytes_per_node.is_some_and(|it| it > 0.0);
            let least = if is_absorbed { 0.0 } else { times.alone.min(simulated.io_time_s) };
            let time = (known + simulated.io_time_s - reference.io_time_s).max(least.min(known));
            let job = &mut jobs[stream.job];
            job.io_time_s += time;
            job.wait_s += simulated.wait_s;
            job.node_hours_lost += (time - times.alone) * f64::from(job.nodes) / 3600.0;
            job.phases += simulated.phases;
            job.bytes += simulated.bytes;
            job.end_s = job.end_s.map(|end| end + time - stream.sum(Burst::took));
            job.local_bytes_per_node = simulated.local_bytes_per_node.or(job.local_bytes_per_node);
        }
        for job in &mut jobs {
            let life = job.end_s.map_or(0.0, |end| end - job.start_s).max(job.io_time_s).max(1e-9);
            let lost = job.lost_s();
            (job.end_s, job.dilation) = (Some(job.start_s + life), life / (life - lost).max(1e-9));
            job.mean_phase_slowdown = Some(job.io_time_s / (job.io_time_s - lost).max(1e-9));
        }
        let total = |of: fn(&JobOutcome) -> f64| jobs.iter().map(of).sum::<f64>();
        Outcome {
            node_hours_lost: total(|it| it.node_hours_lost),
            max_dilation: jobs.iter().map(|it| it.dilation).fold(1.0, f64::max),
            mean_phase_slowdown: total(|it| {
                it.mean_phase_slowdown.unwrap_or(1.0) * it.phases as f64
            }) / total(|it| it.phases as f64),
            phases: jobs.iter().map(|it| it.phases).sum(),
            end_s: jobs.iter().filter_map(|it| it.end_s).fold(0.0, f64::max),
            jobs,
            ..Outcome::default()
        }
    }

    /// The phases are the real ones.
    fn uncoordinated(&self) -> (Outcome, Vec<Vec<PhaseRecord>>) {
        let of_stream = |(stream, times): (&Stream, Times)| {
            let seconds_a_byte = times.alone / stream.sum(|it| it.bytes);
            let record = |(it, number): (&Burst, u64)| PhaseRecord {
                job: JobId(stream.job as u32),
                number,
                asked_at: Seconds(it.from),
                started_at: Seconds(it.from),
                ended_at: Seconds(it.to),
                bytes: Bytes(it.bytes),
                wait: Seconds(it.wait),
                alone: Seconds(it.took().min(it.bytes * seconds_a_byte)),
            };
            Vec::from_iter(stream.bursts.iter().zip(1..).map(record))
        };
        let phases =
            |it: &Model| it.system.streams.iter().zip(it.times()).flat_map(of_stream).collect();
        let plain = self.models.iter().map(|it| it.plain.clone());
        (self.outcome(plain.collect(), false), self.models.iter().map(phases).collect())
    }

    fn is_recorded(&self) -> bool {
        true
    }
}
