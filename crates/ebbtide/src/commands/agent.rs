//! The hidden command by which `run` starts a job's agent.

use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {
    /// As JSON
    brief: String,
    memory: PathBuf,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    ebbtide_live::agent::attend(&options.memory, serde_json::from_str(&options.brief)?)?;
    Ok(ExitCode::SUCCESS)
}
