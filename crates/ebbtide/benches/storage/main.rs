//! Measures scheduling on real file systems, side by side with the same jobs uncoordinated.
//!
//! `cargo bench --bench storage -- [--runs N] [CASE…]` starts each of the project's file systems in
//! turn, which needs root, and runs the cases whose names contain any of the words given. With `--dir`
//! it measures a mounted file system instead. It fails if a figure misses its limit.

mod advice;
mod behind;
#[path = "../live/cases.rs"]
mod cases;
mod episodes;
mod programs;
mod restraints;
mod scene;
mod synthetic;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use cases::Cases;
use clap::Parser;

const PROGRAM: &str = env!("CARGO_BIN_EXE_ebbtide");
const WITH_STORAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-storage");
const MOST_CASES: u32 = 80;
/// Names, and the arguments of `with-storage`.
const SETUPS: [(&str, &str); 5] = [
    ("nfs", "nfs"),
    ("moosefs", "moosefs"),
    ("disk", "disk"),
    ("nfs-2ms", "--round-trip 2 nfs"),
    ("moosefs-2ms", "--round-trip 2 moosefs"),
];

#[derive(Parser)]
pub struct Options {
    #[command(flatten)]
    cases: Cases,
    /// Only these of the project's file systems
    #[arg(long, value_delimiter = ',', value_parser = SETUPS.map(|it| it.0))]
    on: Vec<String>,
    /// Measure the file system that holds this directory
    #[arg(long, env = "STORAGE")]
    dir: Option<PathBuf>,
    /// The same storage through another mount
    #[arg(long, env = "STORAGE2")]
    second_dir: Option<PathBuf>,
    /// IOR, built with Open MPI
    #[arg(long, value_name = "PROGRAM")]
    ior_openmpi: Option<PathBuf>,
    /// IOR, built with MPICH
    #[arg(long, value_name = "PROGRAM")]
    ior_mpich: Option<PathBuf>,
    /// Keep the histories that advice is given on in this directory
    #[arg(long)]
    keep: Option<PathBuf>,
    /// How many episodes `why` is tried on, and the seed of the first and of the workloads for advice
    #[arg(long, default_value = "40")]
    episodes: usize,
    #[arg(long, default_value = "1000")]
    seed: u64,
    /// Print the daemon's log after each run
    #[arg(long)]
    logs: bool,
    /// What to call the file system
    #[arg(long, default_value = "dir")]
    label: String,
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    if let Some(dir) = &options.dir {
        let mount = synthetic::Mount::measure(Path::new(PROGRAM), dir)?;
        synthetic::measure(&options, &mount)?;
        programs::measure(&options, &mount)?;
        episodes::measure(&options, &mount)?;
        restraints::measure(&options, &mount)?;
        behind::measure(&options, &mount)?;
        advice::measure(&options, &mount)?;
        return Ok(options.cases.exit_code());
    }
    let mut code = ExitCode::SUCCESS;
    let is_wanted = |name: &str| options.on.is_empty() || options.on.iter().any(|it| it == name);
    for (name, arguments) in SETUPS.into_iter().filter(|it| is_wanted(it.0)) {
        // MooseFS frees the room of removed files too late, so each case gets a fresh one.
        let is_one_by_one = name.starts_with("moosefs");
        for nth in 0..if is_one_by_one { MOST_CASES } else { 1 } {
            let mut command = Command::new(WITH_STORAGE);
            command.args(arguments.split(' ')).arg(std::env::current_exe()?);
            command.args(std::env::args_os().skip(1)).args(["--label", name]);
            match command.args(is_one_by_one.then(|| format!("--nth={nth}"))).status()?.code() {
                Some(0) => {}
                Some(status) if status == i32::from(cases::NO_SUCH_CASE) => break,
                Some(1) => code = ExitCode::FAILURE,
                _ => anyhow::bail!("{name} could not be started"),
            }
        }
    }
    Ok(code)
}
