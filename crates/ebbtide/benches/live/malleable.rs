//! What the malleability library costs, and what a shift saves in the demo's scene.

use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use ebbtide_testbed::harness::Harness;
use serde_json::Value;

use crate::Options;

const LAUNCH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/mpi/launch");
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/live/malleable.c");

fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn measure(options: &Options, program: &Path) -> anyhow::Result<()> {
    options.cases.case("malleable-costs", || {
        let harness = Harness::in_directory(program, &std::env::temp_dir())?;
        let (built, _daemon) = (harness.home().join("costs"), harness.serve("")?);
        let [compiler, launcher] =
            ["mpicc", "mpiexec"].map(|tool| format!("{tool}.{}", options.mpi));
        output(
            harness.command().args(["mpicc", "--with", &compiler, "-O2", SOURCE, "-o"]).arg(&built),
        )?;
        let text = output(
            harness.command().args(["run", "--", LAUNCH, &launcher, "-n", "2"]).arg(&built),
        )?;
        let times = text.lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        Ok(vec![
            ("control point, % of 10 ms", Some(0.5), times[0] / 100.0),
            ("shrinking, ms", Some(10.0), times[1]),
            ("growing, ms", Some(10.0), times[2]),
        ])
    })?;
    options.cases.case("malleable-shift", || {
        let text =
            output(Command::new(LAUNCH).arg(program).args(["demo", "--scenes=3", "--json"]))?;
        let scene = &serde_json::from_str::<Value>(&text)?["malleable"];
        let later = |run: &str| -> f64 {
            let jobs = scene[run]["phases_s"].as_array().into_iter().flatten();
            jobs.flat_map(|job| job.as_array().into_iter().flatten().skip(1))
                .filter_map(Value::as_f64)
                .sum()
        };
        let figure = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
        let sizes = &scene["resized"]["sizes_at_the_end"];
        Ok(vec![
            ("later checkpoints / uncoordinated", None, later("resized") / later("uncoordinated")),
            ("shifts", None, figure(&scene["resized"]["shifts"])),
            ("core-seconds lent", None, figure(&scene["resized"]["lent_core_s"])),
            ("largest size at the end", Some(1.0), figure(&sizes[0]).max(figure(&sizes[1]))),
        ])
    })
}
