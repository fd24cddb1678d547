//! `ebbtide calibrate`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, ensure};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::mounts;
use ebbtide_host::say;
use ebbtide_testbed::calibration::{Fit, Probe, Rung};
use serde::Serialize;

use crate::output::{print, print_json, progress, table};

const ROUNDS: usize = 3;
const WARM_UP: Seconds = Seconds(0.2);
/// Rounds that differ by more than this mean that something else was at work.
const UNSTEADY: f64 = 1.3;

#[derive(clap::Args)]
#[command(after_help = "It writes flat out, so others on the same storage will notice.\n\n\
    Example:\n  ebbtide calibrate /scratch/me")]
pub struct Options {
    /// A directory on the storage to measure
    dir: PathBuf,
    /// The most writers at once; it doubles its way up from one
    #[arg(long, default_value = "32", value_parser = clap::value_parser!(u32).range(1..=512))]
    writers: u32,
    /// How long each number of writers runs, in each of three rounds
    #[arg(long, default_value = "0.75s", value_parser = Seconds::positive)]
    time: Seconds,
    /// The most room to take up, and never more than half of what is free
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = Bytes::positive)]
    space: Bytes,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    path: String,
    /// How the page cache was defeated.
    method: &'static str,
    #[serde(flatten)]
    fit: Fit,
    rungs: Vec<Rung>,
    config: String,
    scenario: String,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let dir = &options.dir;
    let dir = dir.canonicalize().with_context(|| format!("cannot use the directory {dir:?}"))?;
    ensure!(dir.is_dir(), "{:?} is not a directory", options.dir);
    let stop = super::stop_flag()?;
    let probe = Probe::open(&dir, options.writers, options.space)?;
    let doubling = (0..).map(|power| 1 << power).take_while(|count| *count < options.writers);
    let counts: Vec<u32> = doubling.chain([options.writers]).collect();
    let measure = |writers, time| {
        probe.measure(writers, time, &stop).with_context(|| format!("cannot write in {dir:?}"))
    };

    let bar = progress((ROUNDS * counts.len()) as u64, "measuring");
    measure(1, WARM_UP.min(options.time))?;
    // Rounds go through every count in turn, so that a passing disturbance hits no count twice.
    let mut rates = vec![Vec::new(); counts.len()];
    for index in (0..ROUNDS).flat_map(|_| 0..counts.len()) {
        rates[index].push(measure(counts[index], options.time)?);
        if stop.load(Relaxed) {
            return Ok(ExitCode::from(super::INTERRUPTED));
        }
        bar.inc(1);
    }
    drop(bar);

    let rungs = counts.into_iter().zip(rates).map(|(count, rates)| Rung::new(count, rates));
    let report = Report::new(&dir, probe.is_direct, rungs.collect());
    report.warn(&dir);
    if options.json { print_json(&report) } else { print(report.describe()) }?;
    Ok(ExitCode::SUCCESS)
}

impl Report {
    fn new(dir: &Path, is_direct: bool, rungs: Vec<Rung>) -> Self {
        let (path, fit) = (dir.to_string_lossy().into_owned(), Fit::of(&rungs));
        let bandwidth = format!("bandwidth = \"{}\"\n", fit.bandwidth_bytes_per_s);
        let interference =
            fit.interference.map_or(String::new(), |loss| format!("interference = {loss:.4}\n"));
        Self {
            config: format!(
                "[[filesystem]]\npath = {}\n{bandwidth}",
                serde_json::Value::from(path.as_str())
            ),
            scenario: format!(
                "[platform]\nnode_bandwidth = \"{}\"  # with one process to a node\n\n\
                 [storage]\n{bandwidth}{interference}",
                fit.process_bytes_per_s
            ),
            method: if is_direct { "O_DIRECT" } else { "fdatasync" },
            path,
            fit,
            rungs,
        }
    }

    fn warn(&self, dir: &Path) {
        if mounts::holding(&mounts::all(), dir).is_some_and(|mount| !mount.is_storage()) {
            say("warning: this directory is in memory, so these are memory's figures");
        }
        if self.fit.interference.is_none() {
            say(
                "warning: the total had not levelled off, so the storage may deliver more, and its \
                 interference is unknown; try more --writers",
            );
        }
        if self.rungs.iter().any(|rung| rung.most_bytes_per_s > rung.least_bytes_per_s * UNSTEADY) {
            say("warning: the rounds disagree; try a longer --time, or a quieter moment");
        }
    }

    fn describe(&self) -> String {
        let row = |rung: &Rung| {
            vec![
                rung.writers.to_string(),
                rung.bytes_per_s.to_string(),
                (rung.bytes_per_s / f64::from(rung.writers)).to_string(),
                format!("{} to {}", rung.least_bytes_per_s, rung.most_bytes_per_s),
            ]
        };
        let rows: Vec<Vec<String>> = self.rungs.iter().map(row).collect();
        format!(
            "Measured from this host, with 1 MiB writes and {} to defeat the page cache.\n\n{}\n\n\
             # For the daemon's config:\n{}\n# For a scenario:\n{}",
            self.method,
            table(&["WRITERS", "TOTAL", "EACH", "RANGE OF TOTAL"], 0, &rows),
            self.config,
            self.scenario.trim_end()
        )
    }
}
