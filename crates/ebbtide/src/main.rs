//! The `ebbtide` binary: parses the command line, and prints what the other crates find.

mod commands;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{agent, demo, doctor, run, serve, status, testbed, workload};

/// An I/O scheduler for HPC clusters: jobs take turns at shared storage instead of slowing each
/// other down.
#[derive(Parser)]
#[command(
    name = "ebbtide",
    version,
    after_help = "Start with `ebbtide demo`, then `ebbtide run -- ./app`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command with its I/O scheduled
    Run(run::Options),
    /// List the running jobs and the storage that they use
    Status(status::Options),
    /// Run the daemon in the foreground
    Serve(serve::Options),
    /// Check the set-up, and say what to mend
    Doctor(doctor::Options),
    /// Watch real processes collide, without Ebbtide and with it
    Demo(demo::Options),
    /// Mount a file system with a fixed total bandwidth, for experiments
    Testbed(testbed::Options),
    /// Be a job that computes and writes in bursts, for experiments
    Workload(workload::Options),
    #[command(hide = true)]
    Agent(agent::Options),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(options) => run::main(options),
        Command::Status(options) => status::main(&options),
        Command::Serve(options) => serve::main(&options),
        Command::Doctor(options) => doctor::main(&options),
        Command::Demo(options) => demo::main(&options),
        Command::Testbed(options) => testbed::main(&options),
        Command::Workload(options) => workload::main(&options),
        Command::Agent(options) => agent::main(options),
    };
    result.unwrap_or_else(|error| output::fail(2, format_args!("{error:#}")))
}
