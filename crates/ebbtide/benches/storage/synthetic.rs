//! Jobs of plain buffered 1 MiB writes, with no hints, history or config. Each run has a fresh daemon.
//! Sizes are given in seconds of the storage's bandwidth, and each case is also simulated.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use ebbtide_core::toml_file::TomlFile;
use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_sim::{Draft, PhaseRecord, simulate};
use ebbtide_testbed::harness::{Harness, WorkloadSpec};
use ebbtide_testbed::workload::Timings;
use serde_json::Value;

use crate::Options;
use crate::cases::Figure;

/// What `doctor` has found, and what a lone writer shows.
pub struct Mount {
    program: PathBuf,
    dir: PathBuf,
    pub bandwidth: Rate,
    /// A scenario's `[client]` section.
    client: String,
    pub close_waits: bool,
    has_client_cache: bool,
}

#[derive(Clone, Copy, Debug)]
struct Job {
    start: f64,
    seconds: f64,
    processes: u32,
    phases: u32,
    /// As in a scenario.
    io: &'static str,
    is_on_second_mount: bool,
}

/// By job, the length of each phase.
type Times = Vec<Vec<f64>>;

/// Phases that repeat start together, this far apart.
const PERIOD: f64 = 5.5;

impl Job {
    fn new(start: f64, seconds: f64, processes: u32, io: &'static str) -> Self {
        Self { start, seconds, processes, phases: 1, io, is_on_second_mount: false }
    }

    fn size(&self, mount: &Mount) -> Bytes {
        let step = MIB * f64::from(self.processes);
        Bytes((mount.bandwidth.0 * self.seconds / step).ceil() * step)
    }

    fn options(&self, mount: &Mount) -> String {
        let Self { start, processes, phases, .. } = *self;
        let io = match self.io {
            "write-fsync" => "--fsync --close",
            "write-close" => "--close",
            "read" => "--read --close --cold",
            _ => "",
        };
        let size = self.size(mount).0;
        format!(
            "--keep --delay {start}s --size {size}B --processes {processes} --phases {phases} --period {PERIOD}s {io}"
        )
    }
}

impl Mount {
    pub fn measure(program: &Path, dir: &Path) -> anyhow::Result<Self> {
        let harness = Harness::in_directory(program, dir)?;
        let output = harness.command().args(["doctor", "--json"]).arg(harness.data()).output()?;
        let found: Value = serde_json::from_slice(&output.stdout).context("doctor has failed")?;
        let found = &found["mount"];
        let number = |key: &str| found[key].as_f64().context("doctor has measured nothing");
        let (cache, close_waits) =
            (found["cache"].as_str().unwrap_or("none"), found["close_waits"] == true);
        let lone = |options: String| {
            let time = harness.play(
                &[WorkloadSpec::new("lone", options)],
                false,
                Duration::from_millis(50),
                |_| Ok(()),
            )?;
            anyhow::Ok(Seconds(time[0].io_time_s))
        };
        // A file's time is that of filling the cache, then that of storage, unless the two overlap.
        let size = Bytes((number("bytes_per_s")? * 2.0 / (4.0 * MIB)).ceil() * 4.0 * MIB);
        let caching = lone(format!("--processes 4 --size {}B", size.0 / 2.0))? * 2.0;
        let storing = lone(format!("--processes 4 --size {}B --fsync", size.0))?;
        let bandwidth = size / (storing - caching * f64::from(cache == "page"));
        let client = format!(
            "cache = '{cache}'\nclose_waits = {close_waits}\ncache_bandwidth = '{} B/s'\nlatency = '{} s'\n",
            (size / caching).0.round(),
            (number("sync_latency_s")? * 1e5).round() / 1e5,
        );
        println!("{bandwidth}; {}", client.trim().replace('\n', ", "));
        let (program, dir, has_client_cache) = (program.into(), dir.into(), cache == "client");
        Ok(Self { program, dir, bandwidth, client, close_waits, has_client_cache })
    }

    pub fn harness(&self) -> anyhow::Result<Harness> {
        Harness::in_directory(&self.program, &self.dir)
    }

    fn play(&self, options: &Options, jobs: &[Job], coordinated: bool) -> anyhow::Result<Times> {
        let mut tries = (0..3).map(|_| self.try_to_play(options, jobs, coordinated));
        tries.find_map(Result::transpose).context("jobs start late: the machine is too busy")?
    }

    /// None if a job started late.
    fn try_to_play(
        &self,
        options: &Options,
        jobs: &[Job],
        coordinated: bool,
    ) -> anyhow::Result<Option<Times>> {
        let harness = self.harness()?;
        let second = options
            .second_dir
            .as_ref()
            .map(|dir| dir.join(harness.data().file_name().expect("it has a name")));
        let play = |workload_specs: &[WorkloadSpec], coordinated| {
            harness.play(workload_specs, coordinated, Duration::from_millis(100), |_| Ok(()))
        };
        let mut workload_specs = Vec::new();
        for (job, number) in jobs.iter().zip(1..) {
            let name = format!("job{number}");
            if job.io == "read" {
                let input = Job { start: 0.0, io: "write-fsync", ..*job };
                play(&[WorkloadSpec::new(&name, input.options(self))], false)?;
            }
            let dir = second.clone().filter(|_| job.is_on_second_mount);
            workload_specs
                .push(WorkloadSpec { dir, ..WorkloadSpec::new(&name, job.options(self)) });
        }
        let daemon = coordinated.then(|| harness.serve("")).transpose()?;
        // A virtual machine may have given its free memory back, and the first to touch it would pay.
        let all: Bytes = jobs.iter().map(|job| job.size(self)).sum();
        drop(std::hint::black_box(vec![1u8; 2 * all.0 as usize]));
        let timings = play(&workload_specs, coordinated)?;
        if options.logs && daemon.is_some() {
            let log = std::fs::read_to_string(harness.home().join("daemon.log"))?;
            let ends = |job: &Timings| Vec::from_iter(job.phases.iter().map(|it| it.end_s));
            eprintln!("{log}{:.2?}", Vec::from_iter(timings.iter().map(ends)));
        }
        harness.clear()?;
        // The last phase is the one that is compared.
        let is_on_time = jobs.iter().zip(&timings).all(|(job, timing)| {
            let last = job.phases - 1;
            timing.phases[last as usize].start_s < job.start + f64::from(last) * PERIOD + 0.1
        });
        if !is_on_time {
            eprintln!("A job started late, so this run is made again.");
        }
        let lengths = |job: &Timings| job.phases.iter().map(|it| it.end_s - it.start_s).collect();
        Ok(is_on_time.then(|| timings.iter().map(lengths).collect()))
    }

    /// A scenario's phases follow each other by compute time, so each is put right after the last.
    fn simulate(&self, jobs: &[Job]) -> anyhow::Result<Times> {
        let mut times: Times = vec![Vec::new(); jobs.len()];
        for _ in 0..jobs[0].phases {
            let mut text = format!(
                "hints = false\nstorage.bandwidth = '{} B/s'\n[client]\n{}",
                self.bandwidth.0, self.client
            );
            for (job, earlier) in jobs.iter().zip(&times) {
                let pauses =
                    [0.0].into_iter().chain(earlier.iter().map(|time| (PERIOD - time).max(0.0)));
                let phase = |pause| {
                    format!("{{ compute = '{pause} s', volume = '{} B' }}", job.size(self).0)
                };
                let (Job { start, processes, io, .. }, phases) =
                    (job, Vec::from_iter(pauses.map(phase)).join(", "));
                text += &format!(
                    "[[job]]\nstart = '{start} s'\nprocesses = {processes}\nio = '{io}'\nphases = [{phases}]\n"
                );
            }
            let scenario = Draft::parse(TomlFile::decode("case", text.as_bytes())?)?.scenario(1)?;
            let mut phases = Vec::<PhaseRecord>::new();
            simulate(&scenario, scenario.policy.build(&scenario.parameters), &mut phases);
            times.iter_mut().for_each(Vec::clear);
            phases.iter().for_each(|it| times[it.job.index()].push((it.ended_at - it.asked_at).0));
        }
        Ok(times)
    }
}

/// As a factor of 1 or more, whichever is the larger.
fn gap(simulated: f64, live: f64) -> f64 {
    1.0 + (simulated - live).abs() / live
}

pub fn measure(options: &Options, mount: &Mount) -> anyhow::Result<()> {
    let case = |name: &str, figures: &dyn Fn() -> anyhow::Result<Vec<Figure>>| {
        options.cases.case(&format!("{}/{name}", options.label), figures)
    };
    // Long uncoordinated runs are bound by the link, so each is made only once.
    let baselines = RefCell::new(HashMap::new());
    let play = |jobs: &[Job], coordinated: bool| {
        if coordinated
            || jobs.iter().all(|job| job.seconds < 1.0)
            || jobs.iter().any(|job| job.io == "write")
        {
            return mount.play(options, jobs, coordinated);
        }
        match baselines.borrow_mut().entry(format!("{jobs:?}")) {
            Entry::Occupied(known) => Ok(Times::clone(known.get())),
            Entry::Vacant(place) => Ok(place.insert(mount.play(options, jobs, false)?).clone()),
        }
    };
    let beside_big = |big: Job, small: Job| {
        let (jobs, alone) = ([big, small], play(&[Job { start: 0.0, ..small }], false)?[0][0]);
        let (before, after, simulated) =
            (play(&jobs, false)?, play(&jobs, true)?, mount.simulate(&jobs)?);
        // Where storage favours the first comer, the big job loses nothing uncoordinated.
        let yielded = before[0][0].max(play(&[big], false)?[0][0] + alone);
        Ok(vec![
            ("small, uncoordinated / alone", None, before[1][0] / alone),
            ("small / alone", Some(1.5), after[1][0] / alone),
            ("big / uncoordinated", None, after[0][0] / before[0][0]),
            ("big / that, or alone plus small", Some(1.05), after[0][0] / yielded),
            ("small, simulated against live", Some(1.1), gap(simulated[1][0], after[1][0])),
            ("big, simulated against live", Some(1.1), gap(simulated[0][0], after[0][0])),
        ])
    };
    let endings = [("fsync", "write-fsync"), ("close", "write-close")];
    for (ending, io) in endings.into_iter().take(1 + usize::from(mount.close_waits)) {
        let (big, small) = (Job::new(0.0, 5.0, 4, io), Job::new(1.0, 0.5, 1, io));
        for (mounts, is_on_second_mount) in [("", false), ("-two-mounts", true)] {
            if is_on_second_mount && options.second_dir.is_none() {
                continue;
            }
            case(&format!("small{mounts}/{ending}"), &|| {
                beside_big(big, Job { is_on_second_mount, ..small })
            })?;
            case(&format!("equal{mounts}/{ending}"), &|| {
                let one = Job { phases: 2, ..Job::new(0.0, 1.0, 2, io) };
                let jobs = [
                    one,
                    one,
                    Job { is_on_second_mount, ..one },
                    Job { is_on_second_mount, ..one },
                ];
                let [before, after, simulated] =
                    [play(&jobs, false)?, play(&jobs, true)?, mount.simulate(&jobs)?]
                        .map(|times| times.iter().flat_map(|job| &job[1..]).sum::<f64>());
                Ok(vec![
                    ("summed I/O time / uncoordinated", Some(0.75), after / before),
                    ("simulated against live", Some(1.1), gap(simulated, after)),
                ])
            })?;
        }
        for (name, job) in [("lone", big), ("lone-single", Job::new(0.0, 3.0, 1, io))] {
            case(&format!("{name}/{ending}"), &|| {
                let [before, after, simulated] =
                    [play(&[job], false)?, play(&[job], true)?, mount.simulate(&[job])?];
                Ok(vec![
                    ("time / uncoordinated", Some(1.02), after[0][0] / before[0][0]),
                    ("simulated against live", Some(1.1), gap(simulated[0][0], after[0][0])),
                ])
            })?;
        }
    }
    let big = Job::new(0.0, 5.0, 4, "write-fsync");
    case("reader", &|| {
        beside_big(big, Job { is_on_second_mount: true, ..Job::new(1.0, 0.5, 1, "read") })
    })?;
    case("cached", &|| {
        // It computes while its cache drains, and its first burst is all that the agent need see.
        let seconds = if mount.has_client_cache { 0.25 } else { 1.0 };
        let jobs = [big, Job { phases: 2, ..Job::new(1.0, seconds, 1, "write") }];
        let [before, after] =
            [play(&jobs, false)?, play(&jobs, true)?].map(|it| it[1][0] + it[1][1]);
        Ok(vec![
            ("its writes / uncoordinated", None, after / before),
            ("its run / uncoordinated", Some(1.02), (PERIOD + after) / (PERIOD + before)),
        ])
    })
}
