//! `ebbtide compare` and `ebbtide merge`.

mod curve;
mod page;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use ebbtide_core::policy::{PolicyMaker, PolicyName};
use ebbtide_core::text::printable;
use ebbtide_sim::sweep::{self, Axis, MOST_TRIALS, Part, Shard, Sweep};

use crate::output::export::Export;
use crate::output::{Format, print_json, progress};
use crate::policies;
use crate::source::Source;

/// For a scenario with anything random in it.
const USUAL_SEEDS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ebbtide compare mixed --html report.html\n  \
    ebbtide compare jupiter-2 --random-starts --vary storage.interference=0,0.02,0.05 --csv\n  \
    ebbtide compare mira --seeds 100 --shard slurm > part-$SLURM_ARRAY_TASK_ID.json")]
pub struct Options {
    #[arg(long, alias = "policies", value_name = "LIST", value_delimiter = ',',
        value_parser = policies::parse, help = policies::help("The policies to run [default: all]"))]
    policy: Vec<PolicyMaker>,
    /// How many seeds to run, counting up from --seed [default: 10, or 1 if nothing is random]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_TRIALS as i64))]
    seeds: Option<u32>,
    /// Try each of these values for a key of the scenario, or a range such as 1GB/s..9GB/s:5 or 1..1000:4:log;
    /// several give every combination
    #[arg(long, value_name = "KEY=A,B,C")]
    vary: Vec<Axis>,
    /// Run only part K of N, or with `slurm` this task's part of a job array, and print it for `merge`
    #[arg(long, value_name = "K/N", value_parser = shard, conflicts_with_all = ["csv", "each_seed", "html", "svg"])]
    shard: Option<Shard>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    view: View,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide merge part-*.json --csv")]
pub struct MergeOptions {
    /// What `compare --shard` printed, for every shard
    #[arg(required = true, value_name = "FILE")]
    parts: Vec<PathBuf>,
    #[command(flatten)]
    view: View,
}

#[derive(clap::Args)]
struct View {
    #[command(flatten)]
    format: Format,
    /// With --csv, give each seed a row in place of their means
    #[arg(long, requires = "csv")]
    each_seed: bool,
    #[command(flatten)]
    export: Export,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    options.view.export.check([&options.source.scenario])?;
    let all = PolicyName::CHOICES.iter().map(|(_, name)| PolicyMaker::from(*name));
    let mut policies = Vec::from_iter(all.filter(|_| options.policy.is_empty()));
    for policy in &options.policy {
        if policies.iter().all(|it| it.name() != policy.name()) {
            policies.push(policy.clone());
        }
    }
    let mut sweep = Sweep::new(&options.source.load()?, policies, options.vary.clone())?;
    let usual = if sweep.is_random() { USUAL_SEEDS } else { 1 };
    sweep.set_seeds(options.seeds.map_or(usual, |count| count as usize))?;

    let shard = options.shard.unwrap_or(Shard::WHOLE);
    let runs = shard.trials(sweep.inputs()).count() * sweep.inputs().policies.len();
    let bar = progress(runs as u64, "simulating");
    let part = sweep.run(shard, || bar.inc(1))?;
    drop(bar);
    if options.shard.is_some() { print_json(&part) } else { report::print(&part, &options.view) }?;
    Ok(ExitCode::SUCCESS)
}

pub fn merge(options: &MergeOptions) -> anyhow::Result<ExitCode> {
    options.view.export.check(&options.parts)?;
    let read = |path: &PathBuf| -> anyhow::Result<(String, Part)> {
        let (name, text) = ebbtide_studies::files::read_text(path)?;
        let part = serde_json::from_str(&text)
            .map_err(|error| anyhow!(printable(&error.to_string())))
            .with_context(|| {
                format!("{name}: this is not the whole output of `compare --shard`")
            })?;
        Ok((name, part))
    };
    let parts = options.parts.iter().map(read).collect::<Result<_, _>>()?;
    report::print(&sweep::merge(parts)?, &options.view)?;
    Ok(ExitCode::SUCCESS)
}

fn shard(text: &str) -> Result<Shard, String> {
    if !text.trim().eq_ignore_ascii_case("slurm") {
        return text.parse();
    }
    let of_array = || {
        let [id, least, most, step, count] = ["ID", "MIN", "MAX", "STEP", "COUNT"].map(|name| {
            std::env::var(format!("SLURM_ARRAY_TASK_{name}")).ok()?.parse::<usize>().ok()
        });
        let place = |id: usize| id.checked_sub(least?)?.checked_div(step.unwrap_or(1));
        let count =
            count.filter(|count| most.and_then(place).is_none_or(|last| last + 1 == *count));
        Shard::new(place(id?)? + 1, count?)
    };
    of_array().ok_or_else(|| {
        "this is no task of an evenly spaced job array, such as `sbatch --array=1-8`".into()
    })
}
