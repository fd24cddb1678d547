//! Real jobs on the testbed for a long time, while jobs, agents and daemons are killed and stopped.
//!
//! `cargo bench --bench soak -- [--minutes N] [--seed N]` fails if a byte is wrong, a job hangs, or
//! anything grows or is left behind. Of its two sites, one has its daemon restarted again and again,
//! and the other keeps its daemon and one agent throughout, so that growth would show.

mod jobs;
mod site;

use std::time::Duration;

use clap::Parser;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 20)]
    minutes: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let Options { minutes, seed, .. } = Options::parse();
    let length = Duration::from_secs(60 * minutes);
    let restarted = std::thread::spawn(move || site::soak(seed, length, true));
    let steady = site::soak(seed, length, false);
    restarted.join().expect("it does not panic").and(steady)
}
