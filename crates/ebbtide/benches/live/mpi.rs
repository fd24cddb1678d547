//! MPI jobs that share the testbed, with collective writes.
//!
//! Jobs have two ranks at most: ranks spin while they wait for each other, and with more of them
//! than cores it would be the processor that they contend for.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::ensure;
use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::toml_file::TomlFile;
use ebbtide_sim::Draft;
use ebbtide_sim::delta::Pair;
use ebbtide_testbed::harness::{Harness, Process, timings};
use ebbtide_testbed::workload::{Timings, clock};

use crate::contention::BANDWIDTH;
use crate::{Figure, Options};

const LAUNCH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/mpi/launch");
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/live/mpi_job.c");
/// Time for every job to have started MPI and opened its files.
const LEAD_IN: Seconds = Seconds(2.0);
/// From A's start to B's, where A alone takes 4 s and B 1 s.
const DELAYS: [f64; 8] = [-0.5, 0.3, 0.7, 1.5, 2.3, 2.7, 3.4, 3.8];

#[derive(Clone, Copy)]
struct Job<'a> {
    harness: &'a Harness,
    ranks: u32,
    delay: f64,
    /// The last five arguments of `mpi_job.c`.
    work: &'a str,
}

struct Bench<'a> {
    program: &'a Path,
    /// The suffix of its tools.
    mpi: &'a str,
    job: PathBuf,
    logs: bool,
}

fn io_times(timings: Vec<Timings>) -> Vec<f64> {
    timings.iter().map(|job| job.io_time_s).collect()
}

impl<'a> Bench<'a> {
    fn build(program: &'a Path, options: &'a Options) -> anyhow::Result<Self> {
        let mpi = options.mpi.as_str();
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench-sdk");
        let script = "\"$0\" sdk \"$1\" >/dev/null && mpicc.$2 -O2 -Wall -Wextra -Werror \"$3\" -o \"$1/job\" \
            $(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs ebbtide)";
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).args([program, &prefix]).args([mpi, SOURCE]);
        ensure!(shell.status()?.success(), "cannot build {SOURCE}; try `make packages`");
        Ok(Self { program, mpi, job: prefix.join("job"), logs: options.logs })
    }

    fn harness(&self) -> anyhow::Result<Harness> {
        Harness::on_testbed(self.program, BANDWIDTH)
    }

    /// Under the daemon of the first job's stage, if `coordinated`.
    fn play(&self, jobs: &[Job], coordinated: bool) -> anyhow::Result<Vec<Timings>> {
        let origin = clock() + LEAD_IN;
        let launch = |(job, number): (&Job, u32)| {
            let mut command = Command::new(LAUNCH);
            if coordinated {
                command = jobs[0].harness.command();
                command.args(["run", "--quiet", "--", LAUNCH]);
            }
            command.arg(format!("mpiexec.{}", self.mpi)).args(["-n", &job.ranks.to_string()]);
            command.arg(&self.job).arg(job.harness.data().join(format!("job{number}")));
            command.arg((origin.0 + job.delay).to_string()).args(job.work.split(' '));
            Process::start(
                command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()),
            )
        };
        let mut running = jobs.iter().zip(0..).map(launch).collect::<Result<Vec<_>, _>>()?;
        let timings = running.iter_mut().map(timings).collect();
        if self.logs && coordinated {
            eprintln!("{}", std::fs::read_to_string(jobs[0].harness.home().join("daemon.log"))?);
        }
        jobs.iter().try_for_each(|job| job.harness.clear())?;
        timings
    }

    fn alone(&self, jobs: &[Job]) -> anyhow::Result<Vec<f64>> {
        jobs.iter()
            .map(|job| Ok(self.play(&[Job { delay: 0.0, ..*job }], false)?[0].io_time_s))
            .collect()
    }

    fn small_in_big(&self) -> anyhow::Result<Vec<Figure>> {
        let harness = &self.harness()?;
        let big = Job { harness, ranks: 2, delay: 0.0, work: "1 0 1 480 plain" };
        let jobs = [big, Job { delay: 1.0, work: "1 0 1 48 plain", ..big }];
        let (alone, before) = (self.alone(&jobs[1..])?[0], io_times(self.play(&jobs, false)?));
        let _daemon = serve(harness, "")?;
        let after = io_times(self.play(&jobs, true)?);
        Ok(vec![
            ("small, uncoordinated / alone", None, before[1] / alone),
            ("small / alone", Some(1.3), after[1] / alone),
            ("big / uncoordinated", Some(1.03), after[0] / before[0]),
        ])
    }

    /// CALCioM's Figure 10: A writes four files and B one.
    fn four_files(&self, manner: &str) -> anyhow::Result<Vec<Figure>> {
        let harness = &self.harness()?;
        let works = [4, 1].map(|files| format!("1 0 {files} 100 {manner}"));
        let jobs = [0, 1].map(|index| Job { harness, ranks: 2, delay: 0.0, work: &works[index] });
        let alone = self.alone(&jobs)?;
        let rounds = |files| {
            if manner == "unbroken" { format!(", rounds = {files}") } else { String::new() }
        };
        let scenario = format!(
            "storage.bandwidth = '100 MiB/s'\njob = [{{ volume = '400 MiB'{} }}, {{ volume = '100 MiB'{} }}]",
            rounds(4),
            rounds(1)
        );
        let draft = Draft::parse(TomlFile::decode("figure 10", scenario.as_bytes())?)?;
        let pair = Pair::of(&draft.scenario_without_end()?)?
            .as_measured([0, 1].map(|job| Seconds(alone[job])));
        let _daemon = serve(harness, "policy = 'calciom'")?;
        let (mut error, mut excess) = (0.0f64, 0.0f64);
        for delay in DELAYS.map(Seconds) {
            let starts = Pair::starts(delay);
            let found =
                io_times(self.play(&[0, 1].map(|i| Job { delay: starts[i].0, ..jobs[i] }), true)?);
            let [expected, serialised, interrupted] =
                [PolicyName::Calciom, PolicyName::Fcfs, PolicyName::Interrupt].map(|policy| {
                    pair.times(delay, policy.build(&Default::default())).map(|time| time.0)
                });
            let cheaper = (serialised[0] + serialised[1]).min(interrupted[0] + interrupted[1]);
            eprintln!("{delay}: measured {found:.2?}, simulated {expected:.2?}");
            error =
                (0..2).map(|job| (found[job] / expected[job] - 1.0).abs()).fold(error, f64::max);
            excess = excess.max((found[0] + found[1]) / cheaper);
        }
        Ok(vec![
            ("worst cost / the cheaper choice's", None, excess),
            ("worst error against simulated, %", Some(10.0), error * 100.0),
        ])
    }

    /// The burst buffer paper's sizes of 1 : 4 : 16.
    fn three_jobs(&self, policy: &str) -> anyhow::Result<Vec<Figure>> {
        let harness = &self.harness()?;
        let jobs = [(1, "1 0 1 32 plain"), (2, "1 0 1 128 plain"), (2, "1 0 1 512 plain")]
            .map(|(ranks, work)| Job { harness, ranks, delay: 0.0, work });
        let alone: f64 = self.alone(&jobs)?.iter().sum();
        let _daemon = serve(harness, &format!("policy = '{policy}'"))?;
        let together: f64 = io_times(self.play(&jobs, true)?).iter().sum();
        Ok(vec![("summed I/O time / alone", Some(1.35), together / alone)])
    }

    fn two_mounts(&self) -> anyhow::Result<Vec<Figure>> {
        let harnesses = [self.harness()?, self.harness()?];
        let jobs = [0, 1].map(|i| Job {
            harness: &harnesses[i],
            ranks: 1,
            delay: 0.0,
            work: "1 0 1 200 plain",
        });
        let alone = self.alone(&jobs[..1])?[0];
        let _daemon = serve(
            &harnesses[0],
            &format!("sharing = 'disjoint'\n{}", harnesses[1].filesystem_table()),
        )?;
        let slower = io_times(self.play(&jobs, true)?).into_iter().fold(0.0, f64::max);
        Ok(vec![("slower job / alone", Some(1.02), slower / alone)])
    }

    /// Without, with, with and without, so that a drift in the machine's speed cancels.
    fn no_contention(&self) -> anyhow::Result<Vec<Figure>> {
        let harness = &self.harness()?;
        let job = Job { harness, ranks: 2, delay: 0.0, work: "3 1000 1 50 plain" };
        let _daemon = serve(harness, "")?;
        let mut sums = [0.0; 2];
        for coordinated in [false, true, true, false] {
            sums[usize::from(coordinated)] += self.play(&[job], coordinated)?[0].phases[2].end_s;
        }
        Ok(vec![("added to the run, %", Some(0.5), (sums[1] / sums[0] - 1.0) * 100.0)])
    }
}

fn serve(harness: &Harness, settings: &str) -> anyhow::Result<Process> {
    harness.serve(&format!("{settings}\n{}bandwidth = '100 MiB/s'", harness.filesystem_table()))
}

pub fn measure(options: &Options, program: &Path) -> anyhow::Result<()> {
    let bench = || Bench::build(program, options);
    options.cases.case("mpi-small-in-big", || bench()?.small_in_big())?;
    options.cases.case("mpi-four-files/any-point", || bench()?.four_files("hinted"))?;
    options.cases.case("mpi-four-files/between", || bench()?.four_files("unbroken"))?;
    options.cases.case("mpi-three-jobs/srpt", || bench()?.three_jobs("srpt"))?;
    options.cases.case("mpi-three-jobs/auto", || bench()?.three_jobs("auto"))?;
    options.cases.case("mpi-two-mounts", || bench()?.two_mounts())?;
    options.cases.case("mpi-no-contention", || bench()?.no_contention())
}
