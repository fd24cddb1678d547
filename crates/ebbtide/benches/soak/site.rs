//! One testbed with its daemon, the jobs that come and go there, and what is done to them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ebbtide_core::Rate;
use ebbtide_core::units::MIB;
use ebbtide_sim::Random;
use ebbtide_testbed::harness::{Harness, Process, WorkloadSpec};
use ebbtide_testbed::workload::clock;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::jobs::{Program, prepare};

const AT_ONCE: usize = 4;
const TICK: Duration = Duration::from_millis(100);
const TICKS_BETWEEN_FAULTS: u32 = 15;
const HUNG_AFTER: Duration = Duration::from_secs(120);
/// Memory and descriptors are compared between the second quarter of the soak and the last.
const MOST_GROWTH: f64 = 1.1;

struct Job<'a> {
    program: &'a Program,
    name: String,
    process: Process,
    started_at: Instant,
    is_killed: bool,
}

struct Site<'a> {
    harness: &'a Harness,
    daemon: Process,
    restarts: bool,
    random: Random,
    jobs: Vec<Job<'a>>,
    /// Of every `run` so far.
    pids: Vec<u32>,
    counts: BTreeMap<&'static str, usize>,
}

fn serve(harness: &Harness) -> anyhow::Result<Process> {
    harness.serve(&format!("max_wait = '20 s'\n{}", harness.filesystem_table()))
}

/// `run` starts it first.
fn agent_of(run: &Process) -> Option<u32> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.0.id())).ok()?;
    let first = children.split(' ').next()?.parse().ok()?;
    fs::read(format!("/proc/{first}/cmdline")).ok()?.starts_with(b"ebbtide\0agent").then_some(first)
}

/// Kilobytes of memory that no file backs, and open descriptors.
fn size_of(pid: u32) -> anyhow::Result<[f64; 2]> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let memory = status
        .lines()
        .find_map(|it| it.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    Ok([memory.context("it has died")?, fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64])
}

impl<'a> Site<'a> {
    fn count(&mut self, what: &'static str, more: usize) {
        *self.counts.entry(what).or_default() += more;
    }

    fn submit(&mut self, programs: &'a [Program]) -> anyhow::Result<()> {
        let program = &programs[self.random.whole(0, programs.len() as u64 - 1) as usize];
        let name = format!("job{}", self.pids.len());
        fs::create_dir(self.harness.data().join(&name))?;
        let process = Process::start(&mut program.command(self.harness, &name))?;
        self.pids.push(process.0.id());
        self.jobs.push(Job {
            program,
            name,
            process,
            started_at: Instant::now(),
            is_killed: false,
        });
        Ok(())
    }

    fn collect(&mut self) -> anyhow::Result<()> {
        for mut job in Vec::from_iter(self.jobs.extract_if(.., |job| job.process.has_ended())) {
            let status = job.process.0.wait()?;
            ensure!(status.success() || job.is_killed, "{} ended with {status}", job.name);
            let (files, bytes) =
                job.program.check(&self.harness.backing().join(&job.name), status.success())?;
            self.count("files compared", files);
            self.count("MiB compared", bytes >> 20);
            // A killed job's last calls may still be on their way.
            let _ = fs::remove_dir_all(self.harness.data().join(&job.name));
        }
        let hung = self.jobs.iter().find(|job| job.started_at.elapsed() > HUNG_AFTER);
        hung.map_or(Ok(()), |job| anyhow::bail!("{} hangs", job.name))
    }

    fn disturb(&mut self) -> anyhow::Result<()> {
        let pause = Duration::from_secs_f64(self.random.between(0.1, 3.0));
        let index = self.random.whole(0, self.jobs.len() as u64 - 1) as usize;
        let job = &mut self.jobs[index];
        // By a descriptor, since the agent may end meanwhile and its number be given to another.
        let agent = agent_of(&job.process)
            .and_then(|pid| pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok());
        let tell_agent =
            |signal| agent.iter().for_each(|agent| pidfd_send_signal(agent, signal).unwrap_or(()));
        let freeze = |tell: &dyn Fn(Signal)| {
            tell(Signal::STOP);
            sleep(pause);
            tell(Signal::CONT);
        };
        let ending = [Signal::KILL, Signal::TERM][self.random.whole(0, 1) as usize];
        let done = match self.random.whole(0, 6) {
            0 if job.program.may_be_killed => {
                job.is_killed = true;
                job.process.signal_group(ending);
                "jobs killed"
            }
            1 => {
                freeze(&|signal| job.process.signal_group(signal));
                "jobs stopped"
            }
            2 => {
                tell_agent(Signal::KILL);
                "agents killed"
            }
            3 => {
                freeze(&tell_agent);
                "agents stopped"
            }
            4 => {
                freeze(&|signal| self.daemon.signal(signal));
                "daemons stopped"
            }
            5 if self.restarts => {
                self.daemon.signal(ending);
                self.daemon.0.wait()?;
                sleep(pause);
                self.daemon = serve(self.harness)?;
                "daemons restarted"
            }
            _ => {
                self.daemon.signal(Signal::HUP);
                "reloads"
            }
        };
        self.count(done, 1);
        Ok(())
    }

    fn ask(&self, arguments: &[&str]) -> anyhow::Result<Vec<serde_json::Value>> {
        let answer: serde_json::Value =
            serde_json::from_slice(&self.harness.command().args(arguments).output()?.stdout)?;
        answer["jobs"].as_array().cloned().context("it lists no jobs")
    }

    fn check_that_nothing_is_left(&mut self) -> anyhow::Result<()> {
        sleep(Duration::from_secs(3));
        ensure!(self.ask(&["status", "--json"])?.is_empty(), "the daemon still lists jobs");
        let past = self.ask(&["history", "--json"])?;
        self.count("jobs in the history", past.len());
        self.count(
            "seconds held",
            past.iter().filter_map(|job| job["wait_s"].as_f64()).sum::<f64>() as usize,
        );
        for file in
            fs::read_dir(format!("/dev/shm/ebbtide-{}", rustix::process::geteuid().as_raw()))?
        {
            let name = file?.file_name().to_string_lossy().into_owned();
            ensure!(
                !self.pids.iter().any(|pid| name.starts_with(&format!("job-{pid}-"))),
                "{name} is left behind"
            );
        }
        Ok(())
    }
}

/// Each sample is of the daemon and then of an agent.
fn check_growth(samples: &[[[f64; 2]; 2]]) -> anyhow::Result<()> {
    let quarter = samples.len() / 4;
    for (who, what, name) in [
        (0, 0, "daemon's kB"),
        (0, 1, "daemon's descriptors"),
        (1, 0, "agent's kB"),
        (1, 1, "agent's descriptors"),
    ] {
        let [early, late] = [quarter, 3 * quarter].map(|from| {
            let mut values =
                Vec::from_iter(samples[from..][..quarter].iter().map(|it| it[who][what]));
            values.sort_by(f64::total_cmp);
            values[quarter / 2]
        });
        println!("{name}: {early} and then {late}");
        ensure!(late <= early * MOST_GROWTH, "the {name} have grown");
    }
    Ok(())
}

pub fn soak(seed: u64, length: Duration, restarts: bool) -> anyhow::Result<()> {
    let harness =
        &Harness::on_backed_testbed(Path::new(env!("CARGO_BIN_EXE_ebbtide")), Rate(40.0 * MIB))?;
    let (programs, daemon) = (prepare(harness)?, serve(harness)?);
    let (random, (jobs, pids, counts)) =
        (Random::new(seed, "soak", &restarts.to_string()), Default::default());
    let mut site = Site { harness, daemon, restarts, random, jobs, pids, counts };
    let lasting = harness.launch(
        &WorkloadSpec::new("lasting", "--size 8MiB --compute 2s --phases 1000000"),
        true,
        clock(),
    )?;
    let (began, mut samples) = (Instant::now(), Vec::new());
    while began.elapsed() < length {
        for _ in 0..TICKS_BETWEEN_FAULTS {
            site.collect()?;
            if site.jobs.len() < AT_ONCE {
                site.submit(&programs)?;
            }
            sleep(TICK);
        }
        site.disturb()?;
        samples.push([
            size_of(site.daemon.0.id())?,
            size_of(agent_of(&lasting).context("the lasting agent has died")?)?,
        ]);
    }
    drop(lasting);
    while !site.jobs.is_empty() {
        sleep(TICK);
        site.collect()?;
    }
    site.check_that_nothing_is_left()?;
    println!("{} jobs: {:?}", site.pids.len() + 1, site.counts);
    if restarts { Ok(()) } else { check_growth(&samples) }
}
