//! The demo's scene with MPI: two Jacobi solvers whose checkpoints collide, until one is resized.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, ensure};
use console::style;
use ebbtide_client::Connection;
use ebbtide_core::Seconds;
use ebbtide_host::dirs::ServerDir;
use ebbtide_native::sdk::SOLVERS;
use ebbtide_testbed::harness::Process;
use serde::Serialize;

use super::recording::Recorder;
use crate::commands::mpicc::compile;
use crate::output::{spinner, table};

pub const TITLE: &str = "Two MPI solvers checkpoint at once, and one grows to get out of the way";
const NAMES: [&str; 2] = ["a", "b"];
/// Three checkpoints of 50 MiB, some 3 s apart.
const SOLVER: &str = "-n 2560 -i 180 -c 60 -p 0.045";
const COLUMNS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(90);
/// Open MPI wants these for a container's root, and for more ranks than cores.
const OPEN_MPI: [(&str, &str); 5] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];

#[derive(Default, Serialize)]
struct Run {
    /// Of both jobs' checkpoints, in order.
    phases_s: [Vec<f64>; 2],
    wall_s: f64,
    lent_core_s: f64,
    shifts: u64,
    sizes_at_the_end: [u32; 2],
    #[serde(skip)]
    marks: [Vec<(f64, char)>; 2],
}

#[derive(Serialize)]
pub struct Report {
    title: &'static str,
    uncoordinated: Run,
    resized: Run,
}

pub fn has_mpi() -> bool {
    let paths = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    ["mpicc", "mpiexec"].iter().all(|tool| paths.iter().any(|dir| dir.join(tool).is_file()))
}

pub fn perform(recorder: &Recorder) -> anyhow::Result<Report> {
    let _bar = spinner("building and running the solvers");
    let home = recorder.harness.home();
    SOLVERS.iter().try_for_each(|(name, text)| fs::write(home.join(name), text))?;
    let arguments = ["-O2".into(), home.join("jacobi.c"), "-o".into(), home.join("jacobi")];
    ensure!(
        compile("mpicc".as_ref(), &arguments.map(PathBuf::into_os_string))?.success(),
        "mpicc failed"
    );
    Ok(Report {
        title: TITLE,
        uncoordinated: run(recorder, "none")?,
        resized: run(recorder, "phase-shift")?,
    })
}

fn run(recorder: &Recorder, strategy: &str) -> anyhow::Result<Run> {
    let (harness, mut run) = (recorder.harness, Run::default());
    let config = format!(
        "policy = 'none'\n[elastic]\nstrategy = '{strategy}'\ncores = 6\ntrials = false\nuncertainty = '0.2 s'\n[history]\njobs = 0\n"
    );
    let _daemon = harness.serve(&(config + &harness.filesystem_table()))?;
    let start = |name: &str| {
        let mut command = harness.command();
        command
            .args(["run", "-q", "--size=1", "--name", name, "--summary"])
            .arg(harness.home().join(name));
        command
            .args(["--", "mpiexec", "-n", "3"])
            .arg(harness.home().join("jacobi"))
            .args(SOLVER.split(' '));
        command.arg("-o").arg(harness.data().join(name)).envs(OPEN_MPI).stdout(Stdio::null());
        // Launchers that start at once trip over each other's directories.
        Process::start(command.env("TMPDIR", tempfile::tempdir_in(harness.home())?.keep()))
    };
    let mut jobs = NAMES.into_iter().map(start).collect::<anyhow::Result<Vec<_>>>()?;
    let mut daemon = Connection::open(&ServerDir::at(&harness.server_dir()), None)?;
    let (began, mut accounts) = (Instant::now(), [(0.0, 0); 2]);
    while !jobs.iter_mut().all(Process::has_ended) {
        ensure!(
            !recorder.stop.load(Relaxed) && began.elapsed() < PATIENCE,
            "the solvers did not end"
        );
        std::thread::sleep(Duration::from_millis(40));
        for job in daemon.status()?.jobs {
            let Some((index, it)) =
                NAMES.iter().position(|name| *name == job.name).zip(job.malleable)
            else {
                continue;
            };
            let grown = char::from_digit(it.size, 10).filter(|_| it.size > 1);
            let mark = if job.state == "writing" { '█' } else { grown.unwrap_or('─') };
            run.marks[index].push((began.elapsed().as_secs_f64(), mark));
            (accounts[index], run.sizes_at_the_end[index]) = ((it.lent_core_s, it.shifts), it.size);
        }
    }
    run.wall_s = began.elapsed().as_secs_f64();
    (run.lent_core_s, run.shifts) = (accounts[0].0 + accounts[1].0, accounts[0].1 + accounts[1].1);
    for ((name, job), times) in NAMES.iter().zip(&mut jobs).zip(&mut run.phases_s) {
        ensure!(job.0.wait()?.success(), "mpiexec failed");
        let summary: serde_json::Value =
            serde_json::from_slice(&fs::read(harness.home().join(name))?)?;
        let phases = summary["phases"].as_array().context("the summary has no phases")?;
        times.extend(
            phases.iter().filter_map(|it| Some(it["end_s"].as_f64()? - it["start_s"].as_f64()?)),
        );
    }
    harness.clear()?;
    Ok(run)
}

impl Report {
    pub fn describe(&self) -> String {
        let runs = [("Uncoordinated", &self.uncoordinated), ("With phase shifting", &self.resized)];
        let span = self.uncoordinated.wall_s.max(self.resized.wall_s);
        let mut lines = vec![
            "  Their computing is mostly paced by sleeping, so that it scales on any machine."
                .into(),
        ];
        for (caption, run) in runs {
            lines.push(format!("\n  {caption}"));
            for (name, marks) in NAMES.iter().zip(&run.marks) {
                let cell = |column: usize| {
                    let next = marks.partition_point(|(at, _)| {
                        *at < span * (column as f64 + 0.5) / COLUMNS as f64
                    });
                    marks.get(next).filter(|_| next > 0).map_or(' ', |(_, mark)| *mark)
                };
                lines.push(format!(
                    "  {name:>7} {}",
                    String::from_iter((0..COLUMNS).map(cell)).trim_end()
                ));
            }
        }
        let key = format!(
            "0 s{:^width$}{:>8}",
            "█ writing   ─ one rank   2, 3 more ranks",
            Seconds(span),
            width = COLUMNS - 11
        );
        lines.push(format!("{:10}{}\n", "", style(key).dim()));
        let row = |(caption, run): (&str, &Run)| {
            let io = Seconds(run.phases_s.iter().flatten().sum());
            vec![
                caption.into(),
                io.to_string(),
                Seconds(run.wall_s).to_string(),
                format!("{:.1}", run.lent_core_s),
            ]
        };
        let table =
            table(&["", "I/O TIME", "BOTH DONE IN", "CORE-SECONDS LENT"], 1, &runs.map(row));
        lines.extend(table.lines().map(|line| format!("  {line}")));
        lines.join("\n")
    }
}
