//! `ebbtide delta`.

mod measure;
mod page;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, ensure};
use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyMaker;
use ebbtide_sim::delta::Pair;
use ebbtide_sim::{Draft, VERSION};
use measure::Bench;
use report::{Curve, Graph, Inputs, Point};

use crate::output::export::Export;
use crate::output::{Format, print, print_json, progress};
use crate::policies;
use crate::source::Overrides;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ebbtide delta --policy none,fcfs,interrupt,calciom\n  \
    ebbtide delta --dir /scratch/me --set job.A.volume=8GiB --set job.B.volume=2GiB")]
pub struct Options {
    /// A scenario of two jobs, A and B; the first phase of each is used
    #[arg(default_value = "pair")]
    scenario: PathBuf,
    #[arg(long, alias = "policies", value_name = "LIST", value_delimiter = ',',
        default_value = "none,auto", value_parser = policies::parse, help = policies::help("The policies to run"))]
    policy: Vec<PolicyMaker>,
    /// The first delay from A's start to B's; negative if B is first [default: minus B's time alone]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = signed)]
    from: Option<Seconds>,
    /// The last delay [default: A's time alone]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = signed)]
    to: Option<Seconds>,
    /// How many delays to try
    #[arg(long, default_value = "11", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    points: u32,
    /// Also measure real processes writing under this directory, with O_DIRECT
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Also measure real processes on a testbed with the scenario's bandwidth
    #[arg(long, conflicts_with = "dir")]
    testbed: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    export: Export,
}

fn signed(text: &str) -> Result<Seconds, String> {
    let (sign, rest) = text.trim().strip_prefix('-').map_or((1.0, text), |rest| (-1.0, rest));
    match rest.parse::<Seconds>() {
        Ok(time) if time.0 <= 1e12 => Ok(time * sign),
        Ok(_) => Err("a time may be 1e12 s at most".into()),
        Err(error) => Err(error.to_string()),
    }
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    options.export.check([&options.scenario])?;
    let draft = Draft::parse(options.overrides.load(&options.scenario)?)?;
    let pair = Pair::of(&draft.scenario_without_end()?)
        .with_context(|| format!("cannot use {:?}", options.scenario))?;
    if let (Some(from), Some(to)) = (options.from, options.to) {
        ensure!(from <= to, "--from must not be later than --to");
    }
    let graph = if options.testbed || options.dir.is_some() {
        let stop = super::stop_flag()?;
        let bench = Bench::new(&pair, options.dir.as_deref(), &stop)?;
        match bench.calibrated().and_then(|pair| draw(options, &draft, &pair, Some(&bench))) {
            Err(_) if stop.load(Relaxed) => return Ok(ExitCode::from(super::INTERRUPTED)),
            graph => graph?,
        }
    } else {
        draw(options, &draft, &pair, None)?
    };
    match options.format {
        Format { json: true, .. } => print_json(&graph)?,
        Format { csv: true, .. } => graph.print_csv()?,
        _ => print(graph.describe())?,
    }
    options.export.write(|| page::page(&graph))?;
    Ok(ExitCode::SUCCESS)
}

fn draw(
    options: &Options,
    draft: &Draft,
    pair: &Pair,
    bench: Option<&Bench>,
) -> anyhow::Result<Graph> {
    let alone = pair.times_alone();
    let from = options.from.unwrap_or((alone[1] * -1.0).min(options.to.unwrap_or_default()));
    let to = options.to.unwrap_or(alone[0].max(from));
    let gaps = f64::from(options.points - 1).max(1.0);
    let delays = (0..options.points).map(|index| from + (to - from) * f64::from(index) / gaps);
    let bar = bench.map(|_| progress((delays.len() * options.policy.len()) as u64, "measuring"));
    let mut curves = Vec::new();
    for policy in &options.policy {
        let built_in =
            || policy.name().parse().ok().context("only a built-in policy can be measured here");
        let daemon = bench.map(|bench| bench.serve(built_in()?, pair)).transpose()?.flatten();
        let mut points = Vec::new();
        for delay in delays.clone() {
            let expected = pair.times(delay, policy.build(&pair.scenario().parameters));
            let measured = bench.map(|bench| bench.times(delay, daemon.is_some())).transpose()?;
            points.push(Point::new(delay, alone, expected, measured));
            bar.as_ref().inspect(|bar| bar.inc(1));
        }
        curves.push(Curve { policy: policy.name().into(), points });
    }
    Ok(Graph {
        method: bench.map_or("simulated", Bench::method),
        jobs: [0, 1].map(|index| pair.scenario().jobs()[index].name.clone()),
        alone_s: alone,
        curves,
        inputs: Inputs { version: VERSION, scenario: draft.text() },
    })
}
