//! `ebbtide workload`.

use std::process::ExitCode;

use ebbtide_core::{Bytes, Seconds};
use ebbtide_testbed::workload::{PhaseTiming, Workload};

use crate::output::{print, print_json, table};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ebbtide run -- ebbtide workload /scratch --processes 8 --size 1GiB --phases 5"
)]
pub struct Options {
    #[command(flatten)]
    workload: Workload,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    if let Some(path) = &options.workload.worker {
        options.workload.work(path)?;
        return Ok(ExitCode::SUCCESS);
    }
    let timings = options.workload.run(|| {
        let mut command = ebbtide_host::own_command();
        command.args(ebbtide_host::own_arguments());
        command
    })?;
    if options.json {
        print_json(&timings)?;
    } else {
        let rows: Vec<_> =
            timings.phases.iter().zip(1..).map(|(phase, number)| row(number, phase)).collect();
        print(table(&["PHASE", "START", "TOOK", "SIZE", "RATE"], 0, &rows))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(number: u32, phase: &PhaseTiming) -> Vec<String> {
    let (took, size) = (Seconds(phase.end_s - phase.start_s), Bytes::from(phase.bytes));
    vec![
        number.to_string(),
        Seconds(phase.start_s).to_string(),
        took.to_string(),
        size.to_string(),
        (size / took).to_string(),
    ]
}
