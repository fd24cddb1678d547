//! What Ebbtide adds to a call, to a process's start, and to memory.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, ensure};
use ebbtide_testbed::harness::{Harness, WorkloadSpec};
use ebbtide_testbed::workload::clock;

use crate::Options;
use crate::failures::agent_of;

fn megabytes_at_peak(pid: u32) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

pub fn measure(options: &Options, program: &Path) -> anyhow::Result<()> {
    let harness = Harness::in_directory(program, Path::new("/dev/shm"))?;
    let daemon = harness.serve(&harness.filesystem_table())?;
    let timer = harness.home().join("costs");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/live/costs.c");
    ensure!(
        Command::new("cc")
            .args(["-O2", "-Wall", "-Wextra", "-Werror", source, "-ldl", "-o"])
            .arg(&timer)
            .status()?
            .success(),
        "cannot build {source}"
    );
    // Returns the nanoseconds without the shim and with it, and the bytes that the job was seen to write.
    let time = |what: &str| -> anyhow::Result<(f64, f64, u64)> {
        let summary = harness.home().join("summary.json");
        let mut command = harness.command();
        command
            .args(["run", "--quiet", "--summary"])
            .args([&summary, &timer])
            .arg(what)
            .arg(harness.data().join("file"));
        let output = String::from_utf8(command.stderr(Stdio::null()).output()?.stdout)?;
        let (bare, shimmed) = output.trim().split_once(' ').context("the timer failed")?;
        let summary: serde_json::Value = serde_json::from_slice(&fs::read(summary)?)?;
        Ok((bare.parse()?, shimmed.parse()?, summary["bytes_written"].as_u64().unwrap_or(0)))
    };
    options.cases.case("cost-of-a-call", || {
        let (bare, shimmed, counted) = time("pwrite")?;
        ensure!(counted > 0, "the calls were not counted");
        Ok(vec![
            ("4 KiB pwrite on tmpfs, ns", None, bare),
            ("added, %", Some(3.0), (shimmed / bare - 1.0) * 100.0),
        ])
    })?;
    options.cases.case("cost-of-a-start", || {
        let (bare, shimmed, _) = time("start")?;
        Ok(vec![
            ("start and exit of `true`, ms", None, bare / 1e6),
            ("added, ms", Some(0.5), (shimmed - bare) / 1e6),
        ])
    })?;
    options.cases.case("memory", || {
        let job = harness.launch(
            &WorkloadSpec::new(
                "job",
                "--processes 8 --size 200MiB --phases 100 --compute 0.5s --keep",
            ),
            true,
            clock(),
        )?;
        sleep(Duration::from_secs(3));
        let agent = megabytes_at_peak(agent_of(job.0.id())?.as_raw_pid() as u32)?;
        Ok(vec![
            ("agent's peak, MB", Some(10.0), agent),
            ("daemon's peak, MB", Some(30.0), megabytes_at_peak(daemon.0.id())?),
        ])
    })
}
