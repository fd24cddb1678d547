//! Measures the live scheduler side by side with the same jobs uncoordinated.
//!
//! `cargo bench --bench live -- [--runs N] [--logs] [CASE…]` runs the cases whose names contain
//! any of the words given. It needs FUSE and a quiet machine, and fails if a figure misses its limit.

mod cases;
mod contention;
mod costs;
mod failures;
mod malleable;
mod mpi;
mod plans;
mod reality;

use std::path::Path;

use cases::{Cases, Figure};
use clap::Parser;

const PROGRAM: &str = env!("CARGO_BIN_EXE_ebbtide");

#[derive(Parser)]
pub struct Options {
    #[command(flatten)]
    cases: Cases,
    /// The MPI to use, by the suffix of its tools
    #[arg(long, default_value = "openmpi")]
    mpi: String,
    /// Print the daemon's log after each run
    #[arg(long)]
    logs: bool,
}

fn main() -> anyhow::Result<std::process::ExitCode> {
    let options = Options::parse();
    let program = Path::new(PROGRAM);
    contention::measure(&options, program)?;
    failures::measure(&options, program)?;
    mpi::measure(&options, program)?;
    malleable::measure(&options, program)?;
    plans::measure(&options, program)?;
    reality::measure(&options, program)?;
    costs::measure(&options, program)?;
    Ok(options.cases.exit_code())
}
