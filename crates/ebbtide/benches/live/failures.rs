//! How long a held job stays stuck when a part of Ebbtide fails, and how late `run` is when
//! a file system hangs.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ebbtide_core::Seconds;
use ebbtide_testbed::harness::{Harness, Process, WorkloadSpec};
use ebbtide_testbed::workload::clock;
use rustix::process::{Pid, Signal, kill_process};

use crate::Options;
use crate::contention::BANDWIDTH;

/// `run` starts its agent before the command.
pub fn agent_of(run: u32) -> anyhow::Result<Pid> {
    let children = fs::read_to_string(format!("/proc/{run}/task/{run}/children"))?;
    children
        .split_whitespace()
        .next()
        .and_then(|pid| Pid::from_raw(pid.parse().ok()?))
        .context("the job has no agent")
}

pub fn measure(options: &Options, program: &Path) -> anyhow::Result<()> {
    for (name, hits_daemon, signal) in [
        ("daemon-killed", true, Signal::KILL),
        ("daemon-frozen", true, Signal::STOP),
        ("agent-killed", false, Signal::KILL),
        ("agent-frozen", false, Signal::STOP),
    ] {
        options.cases.case(name, || {
            let harness = Harness::on_testbed(program, BANDWIDTH)?;
            let daemon =
                harness.serve(&format!("policy = 'fcfs'\n{}", harness.filesystem_table()))?;
            let _first =
                harness.launch(&WorkloadSpec::new("first", "--size 10GiB"), true, clock())?;
            let mut second = harness.launch(
                &WorkloadSpec::new("second", "--size 50MiB"),
                true,
                clock() + Seconds(0.5),
            )?;
            let size =
                || harness.data().join("second.0").metadata().map_or(u64::MAX, |facts| facts.len());
            sleep(Duration::from_millis(1500));
            let held_at = size();
            sleep(Duration::from_millis(500));
            ensure!(size() == held_at && !second.has_ended(), "the second job is not being held");

            kill_process(
                if hits_daemon { Pid::from_child(&daemon.0) } else { agent_of(second.0.id())? },
                signal,
            )?;
            let hit = Instant::now();
            while size() == held_at {
                sleep(Duration::from_millis(5));
            }
            let stuck = hit.elapsed().as_secs_f64();
            ensure!(second.0.wait()?.success(), "the job did not end normally");
            Ok(vec![("seconds until the job moves", Some(2.0), stuck)])
        })?;
    }
    for (name, script) in [
        ("hung-file-system", "$STOP; $EBBTIDE run true"),
        ("hung-home", "$STOP; HOME=$HUNG $EBBTIDE run true"),
        ("hung-server-directory", "$STOP; EBBTIDE_DIR=$HUNG/server $EBBTIDE run true"),
        ("hung-summary", "$EBBTIDE run --summary $HUNG/summary $STOP"),
    ] {
        options.cases.case(name, || {
            Ok(vec![("seconds of `run`", Some(2.0), beside_a_hang(program, script)?)])
        })?;
    }
    Ok(())
}

/// Times a script in which `$STOP` freezes a scheduled file system at `$HUNG`.
fn beside_a_hang(program: &Path, script: &str) -> anyhow::Result<f64> {
    let harness = Harness::in_directory(program, Path::new("/dev/shm"))?;
    let mut command = harness.command();
    command.args(["testbed", "--until-eof"]).arg(harness.data());
    let mut testbed = Process::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    BufReader::new(testbed.0.stdout.as_mut().context("it is piped")?)
        .read_line(&mut String::new())?;
    let _daemon = harness.serve(&harness.filesystem_table())?;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).env("EBBTIDE", program).env("EBBTIDE_DIR", harness.server_dir());
    shell.env("HUNG", harness.data()).env("STOP", format!("env kill -STOP {}", testbed.0.id()));
    let began = Instant::now();
    let (status, time) = (shell.stderr(Stdio::null()).status(), began.elapsed());
    testbed.signal(Signal::CONT);
    testbed.0.wait()?;
    ensure!(status?.success(), "the job did not end normally");
    Ok(time.as_secs_f64())
}
