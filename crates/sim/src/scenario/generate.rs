//! Families of workloads, drawn from a seed.

use ebbtide_core::written::{Count, Written};
use ebbtide_core::{Bytes, Rate, Seconds};
use toml::Spanned;

use super::file::{GenerateTable, JobTable, PlatformTable, StorageTable};
use crate::outcome::rounded;
use crate::random::Random;

/// Jobs of the Intrepid and Mira recipes come in multiples of this many nodes.
const BLOCK: u64 = 4096;
/// A mixed job alone spends at most this share of its time in I/O.
const MOST_IO: f64 = 0.95;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Mixed,
    /// The recipes of Gainaru, Le Fèvre and Pallez (2019).
    Intrepid,
    Mira,
}

impl Family {
    pub const CHOICES: &[(&str, Self)] =
        &[("mixed", Self::Mixed), ("intrepid", Self::Intrepid), ("mira", Self::Mira)];
}

ebbtide_core::named_choices!(Family, "family");

struct Drawn {
    nodes: u64,
    compute: Seconds,
    volume: Bytes,
}

pub fn jobs(
    table: &GenerateTable,
    platform: &PlatformTable,
    storage: &StorageTable,
    seed: u64,
) -> Result<Vec<JobTable>, String> {
    let mut random = Random::new(seed, "generate", "");
    let speed = table.speed.map_or(1.0, |speed| speed.0);
    if speed < 1e-3 || table.load.is_some_and(|load| load.0 < 1e-3) {
        return Err("`speed` and `load` must be at least 0.001".into());
    }
    let drawn = match table.family {
        Family::Mixed => mixed(table, platform, storage, &mut random)?,
        _ if table.jobs.is_some() || table.load.is_some() => {
            return Err("`jobs` and `load` are for the family \"mixed\"; use `speed` here".into());
        }
        Family::Intrepid => blocks(platform, 1.0, &mut random)?,
        Family::Mira => blocks(platform, 4.0, &mut random)?,
    };
    let targets = storage.targets.map_or(1, |count| count.0);
    let table_of = |(job, number): (Drawn, u32)| JobTable {
        targets: (table.striped == Some(true))
            .then(|| Spanned::new(0..0, Count(random.whole(1, targets)))),
        name: Some(Spanned::new(0..0, format!("{}-{number}", table.family))),
        nodes: Some(Count(job.nodes)),
        compute: Some(Written(Seconds(tidy(job.compute.0 / speed)))),
        volume: Some(Written(Bytes(tidy(job.volume.0)))),
        ..JobTable::default()
    };
    Ok(drawn.into_iter().zip(1..).map(table_of).collect())
}

/// Five digits keep a listing readable, and hide the last bits of `exp`, which differ by platform.
fn tidy(number: f64) -> f64 {
    rounded(number, 5)
}

/// Fills the platform with jobs of whole blocks, on nodes `speed` times as fast as Intrepid's.
fn blocks(platform: &PlatformTable, speed: f64, random: &mut Random) -> Result<Vec<Drawn>, String> {
    let mut left = platform.nodes.map_or(0, |nodes| nodes.0 / BLOCK);
    if left == 0 {
        return Err(format!("this family needs [platform] with at least {BLOCK} `nodes`"));
    }
    let mut jobs = Vec::new();
    while left > 0 {
        let taken = random.whole(1, (left - 1).max(1));
        left -= taken;
        jobs.push(Drawn {
            nodes: taken * BLOCK,
            compute: Seconds(random.between(2.0, 7500.0) / speed),
            volume: Bytes(random.between(100e9, 35e12)),
        });
    }
    Ok(jobs)
}

/// Sizes and periods are log-uniform. A job's mean rate is in proportion to its nodes and to a
/// tenfold range of appetites, and the rates sum to the load.
fn mixed(
    table: &GenerateTable,
    platform: &PlatformTable,
    storage: &StorageTable,
    random: &mut Random,
) -> Result<Vec<Drawn>, String> {
    let bandwidth = storage.bandwidth.0 * storage.targets.map_or(1, |count| count.0) as f64;
    let draws: Vec<(u64, Seconds, f64)> = (0..table.jobs.map_or(30, |count| count.0))
        .map(|_| {
            let nodes = 1 << random.whole(3, 9);
            let period = Seconds(random.log_between(30.0, 3600.0));
            (nodes, period, nodes as f64 * random.log_between(0.1, 1.0))
        })
        .collect();
    let appetites: f64 = draws.iter().map(|(_, _, appetite)| appetite).sum();
    let load = bandwidth * table.load.map_or(0.8, |load| load.0);
    let job = |(nodes, period, appetite): (u64, Seconds, f64)| {
        let demand = platform.node_bandwidth.map_or(Rate::UNLIMITED, |rate| rate.0 * nodes as f64);
        let volume = load * (appetite / appetites) * period;
        let io = volume / demand.min(bandwidth);
        (io <= period * MOST_IO).then_some(Drawn { nodes, compute: period - io, volume })
    };
    draws.into_iter().map(job).collect::<Option<_>>().ok_or_else(|| {
        "these jobs cannot make that load; lower `load`, or raise `jobs` or `node_bandwidth`".into()
    })
}
