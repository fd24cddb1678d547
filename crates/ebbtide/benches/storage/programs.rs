//! Real programs beside fio, under plain `ebbtide run`, on a mount whose `close` waits.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;
use ebbtide_core::units::MIB;
use ebbtide_testbed::harness::{Harness, Process};

use crate::Options;
use crate::synthetic::Mount;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/storage");
/// fio writes for this many seconds of the bandwidth, and the program starts this long after it.
const BURST: f64 = 6.3;
const DELAY: Duration = Duration::from_secs(1);

fn start(harness: &Harness, script: &str, coordinated: bool) -> anyhow::Result<Process> {
    let mut command = if coordinated { harness.command() } else { Command::new("env") };
    command.args(coordinated.then_some(["run", "--quiet", "--"]).into_iter().flatten());
    command.args(["sh", "-c", script]).current_dir(harness.data()).stdout(Stdio::null());
    command.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    Process::start(&mut command)
}

/// The whole run of the program, and of the rival if there is one.
fn time(
    options: &Options,
    mount: &Mount,
    script: &str,
    rival: Option<&str>,
    coordinated: bool,
) -> anyhow::Result<[f64; 2]> {
    let harness = mount.harness()?;
    let daemon = coordinated.then(|| harness.serve("")).transpose()?;
    let began = Instant::now();
    let wait = |mut job: Process, since: Instant| {
        ensure!(job.0.wait()?.success(), "a program has failed");
        Ok(since.elapsed().as_secs_f64())
    };
    let times = std::thread::scope(|scope| {
        let rival = rival.map(|it| start(&harness, it, coordinated)).transpose()?;
        let rival = rival.map(|job| scope.spawn(move || wait(job, began)));
        std::thread::sleep(DELAY);
        let began = Instant::now();
        let own = wait(start(&harness, script, coordinated)?, began)?;
        anyhow::Ok([own, rival.map_or(Ok(0.0), |it| it.join().expect("it only waits"))?])
    })?;
    if options.logs && daemon.is_some() {
        eprintln!("{}{times:.3?}", std::fs::read_to_string(harness.home().join("daemon.log"))?);
    }
    Ok(times)
}

pub fn measure(options: &Options, mount: &Mount) -> anyhow::Result<()> {
    // A guest with one processor cannot run them at any useful speed.
    if !mount.close_waits || std::thread::available_parallelism()?.get() < 2 {
        return Ok(());
    }
    let each = |seconds: f64| (mount.bandwidth.0 * seconds / 4.0 / MIB).ceil();
    let fio = format!(
        "fio --name=big --rw=write --bs=1M --numjobs=4 --size={}M --fallocate=none",
        each(BURST)
    );
    let ior = |launcher: &str, path: &Path| {
        format!(
            "{launcher} -n 4 {} -a MPIIO -w -k -F -t 1m -b {}m -o ior",
            path.display(),
            each(0.7)
        )
    };
    let programs = [
        ("lammps", Some(format!("lmp -log none -in {HERE}/checkpoints.lammps"))),
        ("h5py", Some(format!("/usr/bin/python3 {HERE}/checkpoints.py"))),
        (
            "ior-openmpi",
            options.ior_openmpi.as_ref().map(|it| ior("mpiexec.openmpi --oversubscribe", it)),
        ),
        ("ior-mpich", options.ior_mpich.as_ref().map(|it| ior("mpiexec.mpich", it))),
    ];
    for (name, script) in programs {
        let Some(script) = script else { continue };
        options.cases.case(&format!("{}/program/{name}", options.label), || {
            let [alone, _] = time(options, mount, &script, None, false)?;
            let before = time(options, mount, &script, Some(&fio), false)?;
            let after = time(options, mount, &script, Some(&fio), true)?;
            Ok(vec![
                ("alone, in seconds", None, alone),
                ("uncoordinated / alone", None, before[0] / alone),
                ("under Ebbtide / alone", None, after[0] / alone),
                (
                    "share of its loss that is left",
                    Some(0.4),
                    (after[0] - alone) / (before[0] - alone),
                ),
                ("fio / uncoordinated", None, after[1] / before[1]),
            ])
        })?;
    }
    Ok(())
}
