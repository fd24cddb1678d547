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
    /// As JSON
    #[arg(long)]
    hints: String,
    #[arg(long)]
    shared: bool,
    memory: PathBuf,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let job = JobInfo { name: options.name, pid: options.pid };
    ebbtide_live::agent::attend(
        &options.memory,
        job,
        serde_json::from_str(&options.hints)?,
        options.shared,
    )?;
    Ok(ExitCode::SUCCESS)
}
