//! The same scenarios live on the testbed and simulated, under each of four policies.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use ebbtide_core::Bytes;
use ebbtide_core::units::MIB;
use ebbtide_testbed::harness::{Harness, WorkloadSpec};
use serde_json::Value;

use crate::contention::BANDWIDTH;
use crate::{Figure, Options};

/// Each policy, with the names of its two figures.
const POLICIES: [[&str; 3]; 4] = [
    ["none", "none: efficiency, % off", "none: dilation, % off"],
    ["fcfs", "fcfs: efficiency, % off", "fcfs: dilation, % off"],
    ["auto", "auto: efficiency, % off", "auto: dilation, % off"],
    ["periodic", "periodic: efficiency, % off", "periodic: dilation, % off"],
];
/// Jupiter's times are divided by this, which leaves T2's computing longer than a phase's quiet.
const HASTE: f64 = 128.0;

#[derive(Clone, Copy)]
struct Job {
    /// Each stands for a node.
    processes: u32,
    compute: f64,
    /// The seconds that its phase would take with all of the storage.
    volume: f64,
    /// The share of the storage that it can use.
    reach: f64,
    iterations: u32,
}

/// A process stands for 64 nodes.
fn jupiter(turbulence: usize, iterations: u32, astrophysics: usize) -> Vec<Job> {
    let job = |processes, compute: f64, gigabytes: f64, iterations| Job {
        processes,
        compute: compute / HASTE,
        volume: gigabytes / 3.0 / HASTE,
        reach: f64::from(processes) * 0.64 / 3.0,
        iterations,
    };
    [
        vec![job(1, 76.8, 235.8, iterations); turbulence],
        vec![job(2, 15360.0, 423.4, 1); astrophysics],
    ]
    .concat()
}

impl Job {
    fn bytes(&self) -> f64 {
        (self.volume * BANDWIDTH.0 / MIB).round() * MIB
    }

    fn period(&self) -> f64 {
        self.compute + self.bytes() / BANDWIDTH.0 / self.reach
    }
}

/// System efficiency and the worst dilation.
fn simulated(harness: &Harness, jobs: &[Job], policy: &str) -> anyhow::Result<[f64; 2]> {
    let mut text = format!("policy = '{policy}'\nstorage.bandwidth = '{} B/s'\n", BANDWIDTH.0);
    for job @ Job { processes, compute, reach, iterations, .. } in jobs {
        text += &format!(
            "[[job]]\nnodes = {processes}\ncompute = '{compute} s'\nvolume = '{} B'\n\
             bandwidth = '{} B/s'\niterations = {iterations}\n",
            job.bytes(),
            reach * BANDWIDTH.0
        );
    }
    let file = harness.home().join("scenario.toml");
    std::fs::write(&file, text)?;
    let output = harness.command().args(["simulate", "--json"]).arg(file).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let outcome: Value = serde_json::from_slice(&output.stdout)?;
    Ok(["system_efficiency", "max_dilation"].map(|key| outcome[key].as_f64().unwrap_or(f64::NAN)))
}

fn live(harness: &Harness, jobs: &[Job], policy: &str) -> anyhow::Result<[f64; 2]> {
    let _daemon = harness.serve(&format!(
        "policy = '{policy}'\n{}bandwidth = '{} B/s'",
        harness.filesystem_table(),
        BANDWIDTH.0
    ))?;
    let workload_spec = |(job @ Job { processes, compute, reach, iterations, .. }, index): (
        &Job,
        usize,
    )| {
        let options = format!(
            "--processes {processes} --size {}B --block 256KiB --delay {compute}s --compute {compute}s \
             --phases {iterations} --node-bandwidth {}B/s",
            job.bytes(),
            reach * BANDWIDTH.0
        );
        WorkloadSpec {
            told: Some(Bytes(job.bytes())),
            ..WorkloadSpec::new(&format!("job{index}"), options)
        }
    };
    let workload_specs = Vec::from_iter(jobs.iter().zip(0..).map(workload_spec));
    let timings = harness.play(&workload_specs, true, Duration::from_millis(200), |_| Ok(()))?;
    let (mut computing, mut worst) = (0.0, 0.0_f64);
    for (job, timings) in jobs.iter().zip(timings) {
        let cycle =
            timings.phases.last().map_or(f64::NAN, |last| last.end_s) / f64::from(job.iterations);
        computing += f64::from(job.processes) * job.compute / cycle;
        worst = worst.max(cycle / job.period());
    }
    Ok([computing / jobs.iter().map(|job| f64::from(job.processes)).sum::<f64>(), worst])
}

/// The policies run at once, each on a testbed of its own.
fn compare(options: &Options, program: &Path, jobs: &[Job]) -> anyhow::Result<Vec<Figure>> {
    let under = |[policy, names @ ..]: [&'static str; 3]| {
        let harness = Harness::on_testbed(program, BANDWIDTH)?;
        let (model, real) = (simulated(&harness, jobs, policy)?, live(&harness, jobs, policy)?);
        if options.logs {
            eprintln!("{policy}: simulated {model:.4?}, live {real:.4?}");
        }
        anyhow::Ok(
            [0, 1].map(|it| (names[it], Some(5.0), 100.0 * (real[it] / model[it] - 1.0).abs())),
        )
    };
    let figures = std::thread::scope(|scope| {
        let threads = POLICIES.map(|policy| scope.spawn(move || under(policy)));
        threads
            .into_iter()
            .map(|it| it.join().expect("it does not panic"))
            .collect::<Result<Vec<_>, _>>()
    });
    Ok(figures?.concat())
}

pub fn measure(options: &Options, program: &Path) -> anyhow::Result<()> {
    let job = |processes, compute, volume, iterations| Job {
        processes,
        compute,
        volume,
        reach: 1.0,
        iterations,
    };
    let scenarios = [
        ("equal", vec![job(2, 2.0, 1.0, 12); 4]),
        ("uneven", vec![job(8, 5.0, 3.0, 5), job(1, 1.7, 0.4, 18), job(2, 3.1, 0.8, 10)]),
        ("jupiter-1", jupiter(10, 10, 0)),
        ("jupiter-2", jupiter(8, 26, 1)),
        ("jupiter-3", jupiter(6, 34, 2)),
    ];
    scenarios.iter().try_for_each(|(name, jobs)| {
        options.cases.case(&format!("reality/{name}"), || compare(options, program, jobs))
    })
}
