//! Periodic jobs that follow plans on the testbed, against what `plan` promises for them.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use ebbtide_testbed::harness::{Harness, WorkloadSpec};
use ebbtide_testbed::workload::Timings;
use serde_json::Value;

use crate::contention::BANDWIDTH;
use crate::{Figure, Options};

/// Each job's compute time in seconds and volume in MiB.
type Jobs = &'static [(f64, f64)];

const SETS: [(&str, Jobs); 3] = [
    ("fitting", &[(2.0, 100.0), (2.0, 100.0), (2.5, 50.0)]),
    ("overloaded", &[(1.0, 100.0), (1.0, 100.0), (1.0, 100.0)]),
    ("uneven", &[(1.0, 40.0), (2.2, 80.0), (3.0, 120.0)]),
];
const LENGTH: f64 = 50.0;
/// Figures are taken from here on, when the daemon has learned the rhythms, until a job ends.
const SETTLED: f64 = 22.0;

fn plan(harness: &Harness, jobs: Jobs, file: &Path) -> anyhow::Result<Value> {
    let mut text = format!("storage.bandwidth = '{} B/s'\n", BANDWIDTH.0);
    for (compute, volume) in jobs {
        text += &format!("[[job]]\ncompute = '{compute} s'\nvolume = '{volume} MiB'\n");
    }
    let scenario = harness.home().join("scenario.toml");
    std::fs::write(&scenario, text)?;
    let mut command = harness.command();
    command.arg("plan").arg(scenario).args(["--slack=0.01", "--span=4", "--json", "-o"]).arg(file);
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// System efficiency and the worst dilation.
fn achieved(jobs: Jobs, timings: &[Timings]) -> [f64; 2] {
    let until = timings.iter().filter_map(|job| job.phases.last()).map(|last| last.end_s);
    let settled = SETTLED..=until.fold(f64::MAX, f64::min);
    let (mut efficiency, mut dilation) = (0.0, 1.0_f64);
    for ((compute, volume), job) in jobs.iter().zip(timings) {
        let ends = Vec::from_iter(
            job.phases.iter().map(|it| it.end_s).filter(|end| settled.contains(end)),
        );
        let cycle = (ends[ends.len() - 1] - ends[0]) / (ends.len() - 1) as f64;
        efficiency += compute / cycle / jobs.len() as f64;
        dilation =
            dilation.max(cycle / (compute + volume * ebbtide_core::units::MIB / BANDWIDTH.0));
    }
    [efficiency, dilation]
}

fn follow(
    options: &Options,
    program: &Path,
    jobs: Jobs,
    has_daemon: bool,
) -> anyhow::Result<Vec<Figure>> {
    let harness = Harness::on_testbed(program, BANDWIDTH)?;
    let file = harness.home().join("plan.json");
    let planned = plan(&harness, jobs, &file)?;
    let workload_spec = |((compute, volume), index): (&(f64, f64), usize)| {
        let instances = planned["jobs"][index]["instances"].as_array().map_or(1, Vec::len);
        let phases =
            (LENGTH / planned["period_s"].as_f64().unwrap_or(1.0) * instances as f64).ceil();
        let options =
            format!("--processes 2 --size {volume}MiB --compute {compute}s --phases {phases}");
        WorkloadSpec {
            plan: (!has_daemon).then(|| file.clone()),
            ..WorkloadSpec::new(&format!("job{}", index + 1), options)
        }
    };
    let config = format!(
        "policy = 'periodic'\n{}bandwidth = '{} B/s'",
        harness.filesystem_table(),
        BANDWIDTH.0
    );
    let _daemon = has_daemon.then(|| harness.serve(&config)).transpose()?;
    let (mut followers, mut looks, mut own) = (0.0, 0.0, Value::Null);
    let workload_specs = Vec::from_iter(jobs.iter().zip(0..).map(workload_spec));
    let timings = harness.play(&workload_specs, true, Duration::from_millis(500), |now| {
        if has_daemon && (SETTLED..LENGTH * 0.9).contains(&now.0) {
            let status: Value = serde_json::from_slice(
                &harness.command().args(["status", "--json"]).output()?.stdout,
            )?;
            followers += status["plan"]["jobs"].as_f64().unwrap_or(0.0);
            own = status["plan"].clone();
            looks += jobs.len() as f64;
        }
        Ok(())
    })?;
    if options.logs {
        let log = std::fs::read_to_string(harness.home().join("daemon.log"));
        eprintln!("{}{timings:.3?}", log.unwrap_or_default());
    }
    let [efficiency, dilation] = achieved(jobs, &timings);
    let promised = |key: &str| planned[key].as_f64().unwrap_or(f64::NAN);
    let mut figures = vec![
        ("planned efficiency / achieved", Some(1.05), promised("system_efficiency") / efficiency),
        ("dilation / planned", Some(1.05), dilation / promised("max_dilation")),
    ];
    if has_daemon {
        let own = |key: &str| own[key].as_f64().unwrap_or(f64::NAN);
        figures.extend([
            (
                "the daemon's efficiency / achieved",
                Some(1.05),
                own("system_efficiency") / efficiency,
            ),
            ("dilation / the daemon's", Some(1.05), dilation / own("max_dilation")),
            ("share of jobs with a timetable", None, followers / looks),
        ]);
    }
    Ok(figures)
}

pub fn measure(options: &Options, program: &Path) -> anyhow::Result<()> {
    SETS.iter().try_for_each(|(name, jobs)| {
        options
            .cases
            .case(&format!("plan-file/{name}"), || follow(options, program, jobs, false))?;
        options.cases.case(&format!("plan-daemon/{name}"), || follow(options, program, jobs, true))
    })
}
