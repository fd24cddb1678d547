//! The hidden command by which `run` starts a job's agent.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_live::wire::JobInfo;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    name: String,
    #[arg(long)]
    pid: u32,
    #[arg(long, default_value = "0")]
    command_hash: u64,
    #[arg(long)]
    alone: bool,
    /// As JSON
    #[arg(long)]
    hints: String,
    #[arg(long)]
    shared: bool,
    memory: PathBuf,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let Options { name, pid, command_hash, .. } = options;
    let token = RandomState::new().hash_one(pid);
    let job = (!options.alone).then_some(JobInfo { name, pid, token, command_hash });
    ebbtide_live::agent::attend(
        &options.memory,
        job,
        serde_json::from_str(&options.hints)?,
        options.shared,
    )?;
    Ok(ExitCode::SUCCESS)
}
