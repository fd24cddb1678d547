//! The hidden command by which `run` starts a job's agent.

use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {
    /// As JSON
    agent_args: String,
    memory: PathBuf,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    ebbtide_node::agent::attend(&options.memory, serde_json::from_str(&options.agent_args)?)?;
    Ok(ExitCode::SUCCESS)
}
