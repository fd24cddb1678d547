//! Plays seeds of the fault simulation, on all cores.

use std::process::ExitCode;

use clap::Parser;
use ebbtide_trials::faults::{Bug, TrialCounts, play};
use rayon::prelude::*;

#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many to play. A single one is told as it unfolds
    #[arg(long, default_value_t = 1)]
    count: u64,
    #[arg(long)]
    plant: Option<Bug>,
}

fn main() -> ExitCode {
    let Options { seed, count, plant } = Options::parse();
    let outcomes = (seed..seed + count).into_par_iter().filter_map(|seed| {
        let mut tell = |line| println!("{line}");
        let outcome = play(seed, plant, if count == 1 { Some(&mut tell) } else { None });
        outcome.inspect_err(|violation| println!("--seed {seed}: {violation}")).ok()
    });
    let kept: Vec<TrialCounts> = outcomes.collect();
    let all = kept.iter().fold(TrialCounts::default(), |all, it| all + *it);
    println!("{} of {count} seeds kept every promise: {all:.0?}", kept.len());
    if kept.len() as u64 == count { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
