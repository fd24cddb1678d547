//! Measures the live scheduler side by side with the same jobs uncoordinated.
//!
//! `cargo bench --bench live -- [--runs N] [--logs] [CASE…]` runs the cases whose names contain
//! any of the words given. It needs FUSE and a quiet machine, and never fails on a figure.

mod contention;
mod costs;
mod failures;
mod malleable;
mod mpi;
mod plans;

use std::path::Path;

use clap::Parser;

const PROGRAM: &str = env!("CARGO_BIN_EXE_ebbtide");

#[derive(Parser)]
pub struct Options {
    cases: Vec<String>,
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The MPI to use, by the suffix of its tools
    #[arg(long, default_value = "openmpi")]
    mpi: String,
    /// Print the daemon's log after each run
    #[arg(long)]
    logs: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// A figure's name, the most that it should be, and its value in one run.
pub type Figure = (&'static str, Option<f64>, f64);

impl Options {
    /// Prints each figure's median and range over the runs.
    fn case(
        &self,
        name: &str,
        run: impl Fn() -> anyhow::Result<Vec<Figure>>,
    ) -> anyhow::Result<()> {
        if !self.cases.is_empty() && !self.cases.iter().any(|word| name.contains(word)) {
            return Ok(());
        }
        let runs = (0..self.runs).map(|_| run()).collect::<Result<Vec<_>, _>>()?;
        for (index, (figure, target, _)) in runs[0].iter().enumerate() {
            let mut values: Vec<f64> = runs.iter().map(|figures| figures[index].2).collect();
            values.sort_by(f64::total_cmp);
            let (least, median, most) =
                (values[0], values[values.len() / 2], values[values.len() - 1]);
            let verdict = target.map_or(String::new(), |target| {
                format!("{} {target}", if median <= target { "meets" } else { "MISSES" })
            });
            println!("{name:26} {figure:34} {median:7.3}  ({least:.3} to {most:.3})  {verdict}");
        }
        Ok(())
    }
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let program = Path::new(PROGRAM);
    contention::measure(&options, program)?;
    failures::measure(&options, program)?;
    mpi::measure(&options, program)?;
    malleable::measure(&options, program)?;
    plans::measure(&options, program)?;
    costs::measure(&options, program)
}
