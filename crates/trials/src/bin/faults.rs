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
    /// Play jobs that write behind instead
    #[arg(long, conflicts_with = "plant")]
    behind: bool,
}

fn main() -> ExitCode {
    let Options { seed, count, plant, behind } = Options::parse();
    if behind {
        let play = |seed| {
            ebbtide_trials::behind::play(seed, None)
                .inspect_err(|it| println!("--seed {seed}: {it}"))
                .ok()
        };
        let kept = (seed..seed + count).into_par_iter().filter_map(play).count() as u64;
        println!("{kept} of {count} seeds kept the promise");
        return ExitCode::from(u8::from(kept < count));
    }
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
