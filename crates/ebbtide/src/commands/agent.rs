//! The hidden command by which `run` starts a job's agent.

use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_live::wire::JobInfo;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    name: String,
    #[arg(long)]
    pid: u32,
    memory: PathBuf,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    ebbtide_live::agent::attend(&options.memory, JobInfo { name: options.name, pid: options.pid })?;
    Ok(ExitCode::SUCCESS)
}
