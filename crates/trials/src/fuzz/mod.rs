//! Fuzz targets. Each takes any bytes, and must neither panic nor hang nor break what it asserts.

mod files;
mod peers;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 10] = [
    Target { name: "requests", run: peers::requests, seeds: peers::request_seeds },
    Target { name: "replies", run: peers::replies, seeds: peers::reply_seeds },
    Target { name: "memory", run: peers::memory, seeds: peers::memory_seeds },
    Target { name: "darshan", run: files::darshan, seeds: files::darshan_seeds },
    Target { name: "swf", run: files::swf, seeds: files::swf_seeds },
    Target { name: "sacct", run: files::sacct, seeds: files::sacct_seeds },
    Target { name: "job-stats", run: files::job_stats, seeds: files::job_stats_seeds },
    Target { name: "quantity", run: files::quantity, seeds: files::quantity_seeds },
    Target { name: "scenario", run: files::scenario, seeds: files::scenario_seeds },
    Target { name: "plan", run: files::plan, seeds: files::plan_seeds },
];

/// In memory where that can be had, since a target makes one for each input.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("there is room")
}
