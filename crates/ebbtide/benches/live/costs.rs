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

/// In MB: the peak of all that is resident, and what is the process's alone now. The rest is the
/// program's file, which all its processes share, and of which a kernel may map far more than is used.
fn memory(pid: u32) -> anyhow::Result<[f64; 2]> {
    let status = ebbtide_host::procfs::process(pid).context("it has ended")?.status()?;
    let own = status.rssanon.zip(status.rssshmem).map(|(heap, shared)| heap + shared);
    Ok([status.vmhwm, own].map(|kib| kib.map_or(f64::NAN, |kib| kib as f64 * 1024.0 / 1e6)))
}

pub fn measure(options: &Options, program: &Path) -> anyhow::Result<()> {
    let harness = Harness::in_directory(program, Path::new("/dev/shm"))?;
    // Python's own files count too.
    let daemon = harness
        .serve(&format!("{}[[filesystem]]\npath = '/usr/lib'", harness.filesystem_table()))?;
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
    let time = |what: &[&str]| -> anyhow::Result<(f64, f64, u64)> {
        let summary = harness.home().join("summary.json");
        let mut command = harness.command();
        command
            .args(["run", "--quiet", "--summary"])
            .args([&summary, &timer])
            .args(what)
            .current_dir(harness.data());
        let output = String::from_utf8(command.stderr(Stdio::null()).output()?.stdout)?;
        let (bare, shimmed) = output.trim().split_once(' ').context("the timer failed")?;
        let summary: serde_json::Value = serde_json::from_slice(&fs::read(summary)?)?;
        Ok((bare.parse()?, shimmed.parse()?, summary["bytes_written"].as_u64().unwrap_or(0)))
    };
    options.cases.case("cost-of-a-call", || {
        let (bare, shimmed, counted) = time(&["pwrite", "file"])?;
        ensure!(counted > 0, "the calls were not counted");
        Ok(vec![
            ("4 KiB pwrite on tmpfs, ns", None, bare),
            ("added, %", Some(3.0), (shimmed / bare - 1.0) * 100.0),
        ])
    })?;
    options.cases.case("cost-of-a-stat", || {
        let (bare, shimmed, _) = time(&["stat", &harness.data().join("file").to_string_lossy()])?;
        Ok(vec![("stat on tmpfs, ns", None, bare), ("added, ns", Some(50.0), shimmed - bare)])
    })?;
    let script = "[ -e tree.tar ] || { cp -r /usr/include tree && tar cf tree.tar tree && cd tree && git init -q && \
        git add . && git -c user.name=x -c user.email=x commit -qm x; }";
    let programs: [(&str, &[&str]); 3] = [
        ("tar", &["21", "rm -rf out; mkdir out", "tar", "xf", "tree.tar", "-C", "out"]),
        ("git", &["101", "", "git", "-C", "tree", "status", "--short"]),
        ("import", &["41", "", "/usr/bin/python3", "-c", "import h5py"]),
    ];
    for (name, words) in programs {
        options.cases.case(&format!("cost-to-{name}"), || {
            let prepared =
                Command::new("sh").args(["-c", script]).current_dir(harness.data()).status()?;
            ensure!(prepared.success(), "cannot make a tree of files");
            let (bare, shimmed, _) = time(words)?;
            Ok(vec![
                ("alone, ms", None, bare / 1e6),
                ("added, %", Some(3.0), (shimmed / bare - 1.0) * 100.0),
            ])
        })?;
    }
    options.cases.case("cost-of-a-start", || {
        let (bare, shimmed, _) = time(&["501", "", "/bin/true"])?;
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
        let (agent, daemon) =
            (memory(agent_of(job.0.id())?.as_raw_pid() as u32)?, memory(daemon.0.id())?);
        Ok(vec![
            ("agent's peak, with its program, MB", None, agent[0]),
            ("agent's own, MB", Some(5.0), agent[1]),
            ("daemon's peak, with its program, MB", Some(30.0), daemon[0]),
            ("daemon's own, MB", None, daemon[1]),
        ])
    })
}
