//! `ebbtide run`.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use ebbtide_core::periodic::Timetable;
use ebbtide_core::text::{printable, stable_hash};
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_host::slurm;
use ebbtide_node::hints::Hints;
use ebbtide_node::run::{JobSpec, Summary, exit_like, is_open_mpi_rank, say, supervise};
use ebbtide_studies::files::read_plan;
use ebbtide_wire::LONGEST_NAME;

use crate::output::fail;
use crate::output::paths::claim;

/// After its command, even if the summary's file system hangs. A busy machine may make it later.
const ENDS_WITHIN: Seconds = Seconds(1.9);
const LEAST_PATIENCE: Seconds = Seconds(0.5);

/// What `run` and `profile` are both told of a job.
#[derive(clap::Args)]
pub struct Naming {
    /// The job's name in `status` and in the history [default: the command's name]
    #[arg(long)]
    name: Option<String>,
    /// Be one job with your other `run`s that give this key, on any node [default: those of the
    /// same Slurm step or Open MPI launch]
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job: Option<String>,
    /// Start a malleable program with this many ranks, and park the rest [default: all]
    #[arg(long, value_name = "RANKS", value_parser = clap::value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// Let a malleable program spawn ranks beyond those launched, up to this many in all
    #[arg(long, value_name = "RANKS", value_parser = clap::value_parser!(u32).range(1..))]
    spawn: Option<u32>,
}

impl Naming {
    pub fn spec(&self, command: &[OsString]) -> anyhow::Result<JobSpec> {
        // Slurm names a job after its command unless it is told better.
        let from_slurm = slurm::job_name()
            .filter(|name| slurm::step_key().is_some() && !is_open_mpi_rank() && name != "ebbtide");
        let name = self.name.clone().or(self.job.clone()).or(from_slurm).unwrap_or_else(|| {
            let name = Path::new(&command[0]).file_name().unwrap_or(&command[0]).to_string_lossy();
            name.chars().take(LONGEST_NAME / 4).collect()
        });
        ensure!(name.len() <= LONGEST_NAME, "--name may be {LONGEST_NAME} bytes at most");
        ensure!(
            self.job.as_ref().is_none_or(|key| key.len() <= LONGEST_NAME),
            "--job may be {LONGEST_NAME} bytes at most"
        );
        let spec = JobSpec::keyed(self.name.as_deref(), self.job.as_deref());
        // Without a name of its own, a job is the same one again only if its whole command is.
        let words = command.iter().flat_map(|word| word.as_encoded_bytes().iter().chain(&[0]));
        let command_hash = if spec.is_named { 0 } else { stable_hash(words.copied()) };
        let mut variables =
            Vec::from_iter(self.size.map(|size| ("EBBTIDE_SIZE", size.to_string())));
        if let Some(most) = self.spawn {
            variables.extend([
                ("EBBTIDE_RESIZE", "spawn".into()),
                ("EBBTIDE_MAX_SIZE", most.to_string()),
            ]);
        }
        Ok(JobSpec { name, command_hash, variables, ..spec })
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide run --name climate -- ./simulate --steps 1000")]
pub struct Options {
    #[command(flatten)]
    naming: Naming,
    /// Write what the job moved and waited to this file, as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// The targets that every phase is spread over: directories, or labels such as `ost3` [default:
    /// the file system that each phase uses]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    targets: Vec<String>,
    /// How much the job writes in each phase [default: learned from its earlier phases]
    #[arg(long, value_name = "SIZE", value_parser = Bytes::positive)]
    phase_size: Option<Bytes>,
    /// How many nodes the job has, so that above 16 they relay for each other [default: Slurm's count]
    #[arg(long, value_name = "N")]
    nodes: Option<u64>,
    /// Write by this job's slots in a plan from `ebbtide plan -o`, by the wall clock and with no daemon
    #[arg(long, value_name = "FILE", conflicts_with_all = ["targets", "phase_size"])]
    plan: Option<PathBuf>,
    /// Read and write no faster than this, on all the job's nodes together
    #[arg(long, value_name = "RATE", value_parser = super::limit::rate, allow_hyphen_values = true, conflicts_with = "plan")]
    limit: Option<Rate>,
    /// Take only the bandwidth that other jobs leave
    #[arg(long, conflicts_with = "plan")]
    background: bool,
    /// Write the files that match to local storage, and land them on shared storage in turn. Without
    /// a `/`, a pattern is for a file's name. It may be given several times
    #[arg(long, value_name = "PATTERN", conflicts_with = "plan")]
    write_behind: Vec<String>,
    /// The local directory for that [default: $EBBTIDE_LOCAL, or else $TMPDIR or /tmp]
    #[arg(long, value_name = "DIR", requires = "write_behind")]
    local: Option<PathBuf>,
    /// Leave out the closing line; warnings still show
    #[arg(long, short)]
    quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let (program, arguments) = options.command.split_first().expect("clap requires a command");
    let mut spec = options.naming.spec(&options.command)?;
    if let Some(path) = &options.summary {
        claim(path, &options.plan).context("--summary")?;
    }
    let phase_bytes = options.phase_size.map(|size| size.0 as u64);
    spec.hints = Hints::new(&options.targets, phase_bytes).context("--targets")?;
    spec.hints.nodes = options.nodes;
    (spec.hints.limit, spec.hints.is_background) =
        (options.limit.map(|rate| rate.0), options.background);
    spec.write_behind(&options.write_behind, options.local.as_deref())?;
    spec.releases_descriptors = !options.summary.as_deref().is_some_and(may_name_a_descriptor);
    spec.timetable = options.plan.as_deref().map(|path| timetable(path, &spec.name)).transpose()?;
    let (status, summary) = match supervise(&spec, program, arguments) {
        Ok(ended) => ended,
        // The shell's codes, so that scripts see what they would without `run`.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(fail(127, format_args!("cannot run {program:?}: command not found")));
        }
        Err(error) => return Ok(fail(126, format_args!("cannot run {program:?}: {error}"))),
    };
    let Some(summary) = summary else { exit_like(status) };
    if let Some(path) = &options.summary
        && let Err(error) = write_summary(path, &summary)
    {
        say(&format!("warning: cannot write the summary to {path:?}: {error:#}"));
    }
    if !options.quiet {
        say(&summary.line());
        if !options.write_behind.is_empty() && summary.absorbed_bytes == 0 {
            say(
                "nothing went behind on this node: no new file matched, or it was better written directly",
            );
        }
        summary.advice().for_each(|line| say(&line));
    }
    exit_like(status)
}

/// Periods count from the start of 1970, so that every host agrees on them.
fn timetable(path: &Path, name: &str) -> anyhow::Result<Timetable> {
    let (problem, plan) = read_plan(path)?;
    let names = Vec::from_iter(problem.jobs.iter().map(|job| job.name.as_str()));
    let Some(index) = names.iter().position(|planned| *planned == name) else {
        let more = if names.len() > 12 { ", …" } else { "" };
        let names = printable(&names[..names.len().min(12)].join(", "));
        bail!("{path:?}: the plan has no job {name:?}; give --name one of {names}{more}");
    };
    let job = &problem.jobs[index];
    // A real job's own limit may not be the scenario's, so only all of the storage is uncapped.
    let each = job.targets.iter().map(|target| problem.bandwidths[target.index()]);
    let full_rate = each.fold(Rate::UNLIMITED, Rate::min) * job.targets.len() as f64;
    Ok(Timetable {
        full_rate,
        ..Timetable::new(job, plan.period, &plan.instances[index], Seconds::ZERO)
    })
}

/// Of this very process.
fn may_name_a_descriptor(path: &Path) -> bool {
    path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
}

fn write_summary(path: &Path, summary: &Summary) -> anyhow::Result<()> {
    let mut text = serde_json::to_vec_pretty(summary)?;
    text.push(b'\n');
    if path == Path::new("/dev/stdout") {
        // Opening this anew would empty a file that the job's own output went to.
        Ok(std::io::stdout().write_all(&text)?)
    } else if may_name_a_descriptor(path) {
        Ok(std::fs::write(path, text)?)
    } else {
        let left = summary.ended_at + ENDS_WITHIN - ebbtide_host::now();
        super::store::write_within(left.max(LEAST_PATIENCE).duration(), path, text)
    }
}
