//! Whether advice comes true. Each workload runs under a daemon that observes, and `advise` and `savings`
//! read that history. Then it runs under one that enforces. The true saving is by the jobs' own clocks.

use std::time::Duration;

use anyhow::Context;
use ebbtide_core::units::MIB;
use ebbtide_sim::Random;
use ebbtide_testbed::harness::{Harness, WorkloadSpec};
use serde_json::Value;

use crate::Options;
use crate::synthetic::Mount;

/// A true saving below the first share of the I/O time is no gain, and one over the second is a gain.
/// Between them, runs differ too much for either verdict to be wrong.
const GAIN: (f64, f64) = (0.03, 0.08);
const KINDS: [&str; 8] =
    ["inside", "equal", "mixed", "direct", "clocked", "apart", "paced", "lone"];

/// Sizes are in seconds of the storage's bandwidth.
fn workload(kind: &str, mount: &Mount, random: &mut Random) -> Vec<WorkloadSpec> {
    let mut draw = |least: f64, most: f64| random.between(least, most);
    let ending =
        if mount.close_waits && draw(0.0, 1.0) < 0.3 { "--close" } else { "--fsync --close" };
    let job = |delay: f64, seconds: f64, processes: f64, rest: String| {
        let step = MIB * processes.floor();
        let size = (mount.bandwidth.0 * seconds / step).ceil() * step;
        let ending = if rest.contains("--direct") { "" } else { ending };
        format!(
            "--keep --delay {delay:.2}s --size {size}B --processes {} {rest} {ending}",
            processes.floor()
        )
    };
    let again = |phases: u32, compute: f64| format!("--phases {phases} --compute {compute:.2}s");
    let count = draw(3.0, 5.0) as u32;
    let jobs: Vec<String> = match kind {
        "inside" => vec![
            job(0.0, draw(3.5, 5.0), draw(3.0, 7.0), again(2, 1.0)),
            job(draw(0.5, 1.2), draw(0.3, 0.7), 1.0, again(2, draw(2.0, 3.0))),
        ],
        "equal" => {
            let one = job(0.0, draw(0.7, 1.1), draw(1.0, 4.0), again(3, draw(2.5, 3.5)));
            vec![one; count as usize]
        }
        "mixed" | "direct" => Vec::from_iter((0..count).map(|_| {
            let flag = if kind == "direct" { " --direct" } else { "" };
            job(
                draw(0.0, 1.0),
                draw(0.5, 1.3).powi(2),
                draw(1.0, 5.0),
                again(3, draw(1.0, 3.0)) + flag,
            )
        })),
        "clocked" => Vec::from_iter((0..count).map(|_| {
            job(draw(0.0, 0.4), draw(0.5, 1.1), draw(1.0, 4.0), "--phases 3 --period 4.5s".into())
        })),
        "apart" => Vec::from_iter((0..count).map(|nth| {
            let rest = format!("--phases 2 --period {}s", f64::from(count) * 1.3);
            job(f64::from(nth) * 1.3, draw(0.4, 0.8), draw(1.0, 4.0), rest)
        })),
        "paced" => Vec::from_iter((0..count).map(|_| {
            let share = draw(0.08, 0.16);
            let rest = format!(
                "--direct --block 256KiB --node-bandwidth {:.0}B/s ",
                mount.bandwidth.0 * share
            );
            job(draw(0.0, 1.5), share * draw(1.5, 2.5), 1.0, rest + &again(2, draw(0.7, 1.5)))
        })),
        _ => vec![job(0.0, draw(1.0, 2.0), draw(1.0, 5.0), again(2, 1.0))],
    };
    (jobs.into_iter().zip(1..))
        .map(|(it, nth)| WorkloadSpec::new(&format!("job{nth}"), it))
        .collect()
}

fn ask(harness: &Harness, command: &str) -> anyhow::Result<Value> {
    let output = harness.command().args([command, "--json"]).output()?;
    serde_json::from_slice(&output.stdout)
        .with_context(|| format!("{command}: {}", String::from_utf8_lossy(&output.stderr)))
}

pub fn measure(options: &Options, mount: &Mount) -> anyhow::Result<()> {
    for kind in KINDS {
        let name = format!("{}/advice/{kind}", options.label);
        options.cases.once(&name, || {
            let jobs = workload(kind, mount, &mut Random::new(options.seed, "advice", &name));
            let run = |mode: &str| {
                let harness = mount.harness()?;
                let _daemon = harness.serve(&format!("mode = '{mode}'"))?;
                let timings = harness.play(&jobs, true, Duration::from_millis(100), |_| Ok(()))?;
                let time: f64 = timings.iter().map(|it| it.io_time_s).sum();
                let answers = (ask(&harness, "savings")?, ask(&harness, "advise")?);
                harness.clear()?;
                if let Some(dir) = &options.keep {
                    let dir = dir.join(format!("{}-{kind}-{}-{mode}", options.label, options.seed));
                    std::process::Command::new("cp")
                        .arg("-rT")
                        .arg(harness.server_dir())
                        .arg(&dir)
                        .status()?;
                    std::fs::write(dir.join("timings.json"), serde_json::to_vec(&timings)?)?;
                }
                anyhow::Ok((time, answers))
            };
            // A first run is slower, while the machine gives its memory and the file system its blocks.
            let harness = mount.harness()?;
            harness.play(&jobs, false, Duration::from_millis(100), |_| Ok(()))?;
            harness.clear()?;
            let ((before, (foretold, advice)), (after, (claimed, _))) =
                (run("observe")?, run("enforce")?);
            let share = |it: &Value| it.as_f64().unwrap_or(f64::NAN) / before;
            let (truth, saved) = (1.0 - after / before, share(&foretold["saved_s"]));
            let [least, most] = [0, 1].map(|end| share(&foretold["saved_range_s"][end]));
            let is_open = advice["verdict"] == "cannot-tell";
            let is_wrong =
                !is_open && if advice["helps"] == true { truth < GAIN.0 } else { truth > GAIN.1 };
            let mut figures = vec![
                ("share of I/O time saved", None, truth),
                ("foretold", None, saved),
                ("foretold, at least", None, least),
                ("foretold, at most", None, most),
                ("claimed after enforcing", None, share(&claimed["saved_s"])),
                ("the verdict is wrong", Some(0.0), f64::from(is_wrong)),
                ("it cannot tell", None, f64::from(is_open)),
                ("the range misses", None, f64::from(!(least..=most).contains(&truth))),
            ];
            figures.extend((truth > GAIN.1).then(|| ("error", None, (saved / truth - 1.0).abs())));
            Ok(figures)
        })?;
    }
    Ok(())
}
