//! The `[client]` section: how a job's bytes get from its calls to storage.

use ebbtide_core::units::{KIB, MIB};
use ebbtide_core::written::{Positive, Written};
use ebbtide_core::{Bytes, Rate, Seconds};
use serde::{Deserialize, Serialize};

use super::file::Fraction;
use super::{Job, Storage};

/// Every process is followed, in steps of half a millisecond. This many take a few minutes.
const MOST_PROCESSES: u64 = 4096;
const MOST_PROCESS_SECONDS: f64 = 5e6;
const SMALLEST_CALL: Bytes = Bytes(64.0 * KIB);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheKind {
    None,
    /// The kernel's, which keeps bytes until a sync, or until it is half full.
    #[default]
    Page,
    /// The file system client's own, which sends at once.
    Client,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Queue {
    /// Every file with bytes on their way gets an equal share.
    #[default]
    Fair,
    Arrival,
}

/// What a job's processes do in a phase, each with a file of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Io {
    /// They write, and leave the file open.
    Write,
    #[default]
    WriteClose,
    WriteFsync,
    /// What they read is in no cache.
    Read,
}

impl CacheKind {
    pub const CHOICES: &[(&str, Self)] =
        &[("none", Self::None), ("page", Self::Page), ("client", Self::Client)];
}

impl Queue {
    pub const CHOICES: &[(&str, Self)] = &[("fair", Self::Fair), ("arrival", Self::Arrival)];
}

impl Io {
    pub const CHOICES: &[(&str, Self)] = &[
        ("write", Self::Write),
        ("write-close", Self::WriteClose),
        ("write-fsync", Self::WriteFsync),
        ("read", Self::Read),
    ];
}

ebbtide_core::named_choices!(CacheKind, "cache");
ebbtide_core::named_choices!(Queue, "queue");
ebbtide_core::named_choices!(Io, "kind of I/O");

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [client] section")]
pub struct ClientTable {
    pub cache: Option<CacheKind>,
    pub cache_size: Option<Positive<Bytes>>,
    pub cache_bandwidth: Option<Positive<Rate>>,
    pub close_waits: Option<bool>,
    pub call_size: Option<Positive<Bytes>>,
    pub latency: Option<Written<Seconds>>,
    pub commit: Option<Written<Seconds>>,
    pub queue: Option<Queue>,
    pub noise: Option<Fraction>,
}

#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub cache: CacheKind,
    /// Of each job's cache, and the speed at which its processes together fill it.
    pub cache_size: Bytes,
    pub cache_bandwidth: Rate,
    pub close_waits: bool,
    pub call_size: Bytes,
    /// From when storage has served a byte until the client knows.
    pub latency: Seconds,
    /// What a sync takes beyond that.
    pub commit: Seconds,
    pub queue: Queue,
    /// The share by which the bandwidth swings either way.
    pub noise: f64,
    /// With either value, logins make small calls beside the jobs.
    pub protect: Option<bool>,
}

impl Client {
    pub(super) fn new(
        table: &ClientTable,
        storage: &Storage,
        jobs: &[Job],
        horizon: Seconds,
        protect: Option<bool>,
    ) -> Result<Self, String> {
        let time = |time: Option<Written<Seconds>>| time.map_or(Seconds::ZERO, |time| time.0);
        let client = Self {
            cache: table.cache.unwrap_or_default(),
            cache_size: table.cache_size.map_or(Bytes(4096.0 * MIB), |size| size.0),
            cache_bandwidth: table.cache_bandwidth.map_or(Rate(1024.0 * MIB), |rate| rate.0),
            close_waits: table.close_waits.unwrap_or(true),
            call_size: table.call_size.map_or(Bytes(MIB), |size| size.0),
            latency: time(table.latency),
            commit: time(table.commit),
            queue: table.queue.unwrap_or_default(),
            noise: table.noise.map_or(0.0, |share| share.0),
            protect,
        };
        let processes: u64 = jobs.iter().map(|job| u64::from(job.processes)).sum();
        let length =
            jobs.iter().map(|job| client.busy_time(job, storage)).sum::<Seconds>().min(horizon);
        let work = length.0 * processes as f64;
        if storage.targets > 1 || storage.buffer.is_some() || storage.interference > 0.0 {
            Err("[client] needs storage that all jobs use whole, with no buffer and no interference".into())
        } else if let Some(job) =
            jobs.iter().find(|job| job.malleable.is_some() || job.rounds.is_some())
        {
            Err(format!(
                "[client] does not model resizing or `rounds`, which job {:?} has",
                job.name
            ))
        } else if client.call_size < SMALLEST_CALL {
            Err(format!("`call_size` must be {SMALLEST_CALL} or more"))
        } else if processes > MOST_PROCESSES {
            Err(format!(
                "[client] follows {MOST_PROCESSES} processes at most, and the jobs have {processes}"
            ))
        } else if work.is_nan() || work > MOST_PROCESS_SECONDS {
            Err(format!(
                "[client] follows {processes} processes through about {length} of I/O, and the limit is \
                 {MOST_PROCESS_SECONDS:.0e} process-seconds; lower `iterations` or --horizon"
            ))
        } else {
            Ok(client)
        }
    }

    /// Roughly how long the job has anything under way.
    fn busy_time(&self, job: &Job, storage: &Storage) -> Seconds {
        let slowest = job.rate_alone(storage).min(self.cache_bandwidth);
        let each = |volume: Bytes| {
            let slowest = slowest.min(job.restraints.limit.unwrap_or(slowest));
            let calls = volume / self.call_size / f64::from(job.processes);
            volume / slowest + (self.latency + self.commit) * calls.ceil() + Seconds(0.1)
        };
        let iteration: Seconds = job.steps.iter().map(|step| each(step.volume)).sum();
        iteration * job.iterations.map_or(f64::INFINITY, |count| count as f64)
    }
}
