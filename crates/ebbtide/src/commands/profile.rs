//! `ebbtide profile`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context;
use ebbtide_core::Seconds;
use ebbtide_node::hints::ProfileRun;
use ebbtide_node::run::{Summary, say, supervise};
use ebbtide_wire::{MOST_SAMPLES, SizeSample};
use serde_json::json;

use super::run::Naming;
use crate::output::{fail, figure, print, print_json, table};

#[derive(clap::Args)]
#[command(
    after_help = "The program is stopped once every size has been timed, and its output goes \
    to standard error. Later runs under the same name start with the result.\n\n\
    Example:\n  ebbtide profile --name jacobi --each 30s -- mpiexec -n 16 ./jacobi"
)]
pub struct Options {
    #[command(flatten)]
    naming: Naming,
    /// The sizes to try [default: 1, 2, 4, … and the most]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    sizes: Vec<u32>,
    /// How long to stay at each; a whole period, for the time of a phase
    #[arg(long, default_value = "3s", value_name = "TIME", value_parser = Seconds::positive)]
    each: Seconds,
    /// Print one JSON object, in seconds
    #[arg(long)]
    json: bool,
    /// The command that launches a malleable program
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(options.sizes.len() <= MOST_SAMPLES, "--sizes may list {MOST_SAMPLES} at most");
    let mut spec = options.naming.spec(&options.command)?;
    let sizes = Some(options.sizes.clone()).filter(|sizes| !sizes.is_empty());
    spec.hints.survey = Some(ProfileRun { sizes, each_s: options.each.0 });
    let (program, arguments) = options.command.split_first().expect("clap requires a command");
    let (status, summary) =
        supervise(&spec, program, arguments).with_context(|| format!("cannot run {program:?}"))?;
    let Some(summary) = summary else { return Ok(ExitCode::SUCCESS) };
    if summary.sizes.is_empty() {
        let cause =
            "nothing was timed: the program is not malleable, or ended within a few iterations";
        return Ok(fail(1, cause));
    }
    for size in options.sizes.iter().filter(|size| summary.sizes.iter().all(|it| it.size != **size))
    {
        say(&format!(
            "warning: size {size} was not timed: it is out of reach, or the program ended first"
        ));
    }
    if options.json {
        let Summary { name, sizes, iterations_per_phase, .. } = &summary;
        print_json(
            &json!({ "name": name, "iterations_per_phase": iterations_per_phase, "sizes": sizes }),
        )?;
    } else {
        print(describe(&summary))?;
    }
    Ok(if status.success() {
        ExitCode::SUCCESS
    } else {
        fail(1, format_args!("the command ended with {status}"))
    })
}

fn describe(summary: &Summary) -> String {
    let each = |it: &SizeSample| it.compute_s + it.communication_s;
    let row = |it: &SizeSample| {
        let times = [Some(it.compute_s), Some(it.communication_s), it.io_s];
        let mut row = vec![it.size.to_string(), figure(each(&summary.sizes[0]) / each(it))];
        row.extend(times.map(|time| time.map_or("-".into(), |time| Seconds(time).to_string())));
        row
    };
    let rows = Vec::from_iter(summary.sizes.iter().map(row));
    let mut text =
        table(&["SIZE", "SPEED-UP", "COMPUTE/ITERATION", "COMM/ITERATION", "I/O/PHASE"], 0, &rows);
    if let Some((cycle, last)) = summary.iterations_per_phase.zip(summary.sizes.last()) {
        let point = |it: &SizeSample| {
            format!("[{}, \"{:.3} s\"]", it.size, (each(it) * cycle as f64).max(1e-3))
        };
        text += &format!(
            "\n\nFor a scenario, with {cycle} iterations between phases:\n\n[job.malleable]\nmax_nodes = {}\ncompute = [{}]",
            last.size,
            Vec::from_iter(summary.sizes.iter().map(point)).join(", ")
        );
    }
    text
}
