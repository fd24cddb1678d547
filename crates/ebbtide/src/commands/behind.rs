//! `ebbtide wait`, `ebbtide recover`, and the hidden command by which `run` starts a job's drainer.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use ebbtide_behind::{Leftover, leftovers, local_root, still_draining};
use ebbtide_core::Bytes;
use ebbtide_core::text::{counted, printable};
use ebbtide_node::run::NOT_LANDED;

use crate::output::{fail, print};

#[derive(clap::Args)]
pub struct DrainerOptions {
    place: PathBuf,
    /// As JSON
    settings: String,
}

pub fn drainer(options: &DrainerOptions) -> anyhow::Result<ExitCode> {
    ebbtide_behind::serve(&options.place, serde_json::from_str(&options.settings)?)?;
    Ok(ExitCode::SUCCESS)
}

pub fn wait() -> ExitCode {
    ebbtide_behind::wait().map_or_else(|cause| fail(NOT_LANDED, cause), |()| ExitCode::SUCCESS)
}

#[derive(clap::Args)]
#[command(
    after_help = "Run it as the job's user, on each node that the job ran on. It is safe to repeat.\n\n\
    Example:\n  ebbtide recover --local /nvme"
)]
pub struct RecoverOptions {
    /// The local directory that the job used [default: as for `run`]
    #[arg(long, value_name = "DIR")]
    local: Option<PathBuf>,
    /// Also replace the files that something else has written since
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn lines(job: &Leftover) -> String {
    let name = printable(&job.name.clone().unwrap_or_else(|| job.dir.display().to_string()));
    let left = (job.pending_changes > 0).then(|| format!("; {} cannot land", job.pending_changes));
    let first = format!(
        "{name}: landed {} with {}{}",
        counted(job.landed_changes, "change"),
        Bytes::from(job.landed_bytes),
        left.unwrap_or_default()
    );
    job.notes.iter().chain(&job.failure).fold(first, |text, line| text + "\n  " + &printable(line))
}

pub fn recover(options: &RecoverOptions) -> anyhow::Result<ExitCode> {
    if let Some(dir) = &options.local {
        ensure!(dir.exists(), "--local: there is no directory {dir:?}");
    }
    let root = local_root(options.local.as_deref()).context("--local")?;
    let mut awaited = None;
    while let Some(dir) = still_draining(&root)? {
        if awaited.replace(dir.clone()).as_ref() != Some(&dir) {
            ebbtide_host::say(&format!("waiting for the drain that is still under way in {dir:?}"));
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    // One job's nodes may have used the same directory, and then each waits for the others.
    let jobs = std::thread::scope(|scope| {
        let start =
            |dir: PathBuf| scope.spawn(move || ebbtide_behind::recover(&dir, options.force));
        let started = Vec::from_iter(leftovers(&root)?.into_iter().map(start));
        anyhow::Ok(Vec::from_iter(
            started.into_iter().map(|it| it.join().expect("it does not panic")),
        ))
    })?;
    match &jobs[..] {
        _ if options.json => {
            print(serde_json::to_string_pretty(&serde_json::json!({ "jobs": jobs }))?)
        }
        [] => print(format_args!("No dead job of yours has left anything in {root:?}.")),
        jobs => print(Vec::from_iter(jobs.iter().map(lines)).join("\n")),
    }?;
    Ok(ExitCode::from(if jobs.iter().all(|job| job.failure.is_empty()) { 0 } else { NOT_LANDED }))
}
