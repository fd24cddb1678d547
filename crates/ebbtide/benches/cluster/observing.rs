//! What observe mode says would be saved, against what enforcing then saves, on the testbed.

use std::path::Path;
use std::time::Duration;

use ebbtide_core::Rate;
use ebbtide_core::units::MIB;
use ebbtide_testbed::harness::{Harness, WorkloadSpec};
use serde_json::Value;

use crate::Cases;

const EQUAL: &str = "--processes 2 --size 64MiB --phases 3 --compute 2s";
const SCENES: [(&str, &[&str]); 3] = [
    (
        "small-beside-big",
        &["--processes 8 --size 480MiB --direct", "--size 48MiB --delay 0.5s --direct"],
    ),
    ("equal", &[EQUAL; 4]),
    (
        "mixed",
        &[
            "--processes 6 --size 200MiB --phases 3 --compute 1.5s --fsync",
            "--size 30MiB --phases 5 --compute 0.8s --delay 0.4s --fsync",
            "--processes 2 --size 60MiB --phases 4 --compute 1.2s --delay 0.2s",
        ],
    ),
];

/// The jobs' summed I/O time, and the saving that the daemon reckons with.
fn play(program: &Path, mode: &str, workload_specs: &[WorkloadSpec]) -> anyhow::Result<(f64, f64)> {
    let harness = Harness::on_testbed(program, Rate(100.0 * MIB))?;
    let _daemon = harness.serve(&format!("mode = '{mode}'\n{}", harness.filesystem_table()))?;
    let timings = harness.play(workload_specs, true, Duration::from_millis(100), |_| Ok(()))?;
    let report: Value =
        serde_json::from_slice(&harness.command().args(["savings", "--json"]).output()?.stdout)?;
    Ok((
        timings.iter().map(|job| job.io_time_s).sum(),
        report["saved_s"].as_f64().unwrap_or(f64::NAN),
    ))
}

pub fn measure(cases: &Cases, program: &Path) -> anyhow::Result<()> {
    SCENES.iter().try_for_each(|(name, jobs)| {
        let workload_specs = Vec::from_iter(
            jobs.iter()
                .zip(0..)
                .map(|(it, number)| WorkloadSpec::new(&format!("job{number}"), *it)),
        );
        cases.case(&format!("observing/{name}"), || {
            let ((before, foretold), (after, claimed)) = (
                play(program, "observe", &workload_specs)?,
                play(program, "enforce", &workload_specs)?,
            );
            Ok(vec![
                ("really saved, s", None, before - after),
                ("foretold / really saved", None, foretold / (before - after)),
                ("its error", Some(0.2), (foretold / (before - after) - 1.0).abs()),
                ("claimed afterwards / really saved", None, claimed / (before - after)),
            ])
        })
    })
}
