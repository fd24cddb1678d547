//! `ebbtide import`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use console::style;
use ebbtide_control::findings::{Calls, Habits};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::say;
use ebbtide_sim::replay::{Measured, Replay};
use ebbtide_studies::logs::{of_import, of_log};
use ebbtide_traces::{Import, Kind, LoggedJob, Skipped, SmallCalls};
use ebbtide_wire::Finding;
use serde::Serialize;

use crate::logs::{Assuming, LogOptions};
use crate::output::paths::claim;
use crate::output::{date, print, print_json, shell_word, table, wrapped};

/// Beyond this many jobs, the table shows the largest.
const MOST_ROWS: usize = 20;
const MOST_FINDINGS: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ebbtide import darshan /var/darshan/2026/3 -o march.toml\n  \
    sacct -aDP -S 2026-03-01 -o JobIDRaw,Start,Elapsed,NNodes,NCPUS,TRESUsageInTot,TRESUsageOutTot |\n    \
    ebbtide import sacct - --bandwidth 100GB/s -o march.toml")]
pub struct Options {
    /// darshan, swf, sacct or job-stats
    kind: Kind,
    /// Logs, plain or compressed; for Darshan, folders too; otherwise - for standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Write the jobs as a scenario; - prints it
    #[arg(long, short, value_name = "SCENARIO")]
    output: Option<PathBuf>,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: LogOptions,
    #[command(flatten)]
    assuming: Assuming,
}

#[derive(Serialize)]
struct ImportedJob<'a> {
    name: &'a str,
    processes: Option<u32>,
    nodes: Option<u32>,
    started_at_s: f64,
    run_time_s: Option<f64>,
    bytes_read: Option<u64>,
    bytes_written: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata_ops: Option<u64>,
    shared_bytes_read: Option<u64>,
    shared_bytes_written: Option<u64>,
    mpiio_bytes_read: Option<u64>,
    mpiio_bytes_written: Option<u64>,
    period_s: Option<f64>,
    measured: Measured,
    findings: Option<Vec<Finding>>,
}

#[derive(Serialize)]
struct Report<'a> {
    jobs: Vec<ImportedJob<'a>>,
    skipped: &'a [Skipped],
    skipped_share: f64,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let prints_scenario = options.output.as_deref() == Some(Path::new("-"));
    ensure!(!(prints_scenario && options.json), "-o - and --json would both print; choose one");
    if let Some(output) = options.output.as_ref().filter(|_| !prints_scenario) {
        claim(output, &options.paths)?;
    }
    let import = options.reading.read(options.kind, &options.paths)?;
    let recorded = of_import(&import);
    let replay = Replay::new(&recorded, options.assuming.assumptions());
    if let Some(output) = &options.output {
        let replay = replay.as_ref().map_err(Clone::clone)?;
        if options.assuming.bandwidth.is_none() {
            say(
                "warning: the storage's bandwidth is a guess; give --bandwidth, or edit the scenario",
            );
        }
        if prints_scenario {
            return print(replay.text().trim_end()).map(|()| ExitCode::SUCCESS);
        }
        std::fs::write(output, replay.text())
            .with_context(|| format!("cannot write {output:?}"))?;
    }
    if options.json {
        let jobs = import.jobs.iter().map(|job| line(job, of_log(job).measured()));
        print_json(&Report {
            jobs: jobs.collect(),
            skipped: &import.skipped,
            skipped_share: import.skipped_share(),
        })?;
    } else {
        print(describe(&import, replay.ok().as_ref(), options.output.as_deref()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// None where the log does not count calls.
fn findings(job: &LoggedJob) -> Option<Vec<Finding>> {
    let calls = |it: SmallCalls| Calls { count: it.count, bytes: Bytes(it.bytes), time: it.time };
    let [small_reads, small_writes, metadata, syncs] = job.small_calls?.map(calls);
    let habits = Habits {
        small_reads,
        small_writes,
        metadata,
        syncs,
        processes: job.processes,
        ..Habits::default()
    };
    Some(habits.findings(job.run_time))
}

fn line(job: &LoggedJob, measured: Measured) -> ImportedJob<'_> {
    ImportedJob {
        name: &job.id,
        processes: Some(job.processes).filter(|it| *it > 0),
        nodes: job.nodes,
        started_at_s: job.start.0,
        run_time_s: job.is_timed().then_some(job.run_time.0),
        metadata_ops: job.metadata_ops,
        bytes_read: job.bytes[0],
        bytes_written: job.bytes[1],
        shared_bytes_read: job.shared.as_ref().map(|it| it.bytes[0]),
        shared_bytes_written: job.shared.as_ref().map(|it| it.bytes[1]),
        mpiio_bytes_read: job.mpiio_bytes.map(|it| it[0]),
        mpiio_bytes_written: job.mpiio_bytes.map(|it| it[1]),
        period_s: job.period.map(|it| it.0),
        measured,
        findings: findings(job),
    }
}

fn row(job: &LoggedJob) -> Vec<String> {
    let [read, written] =
        job.bytes.map(|it| it.map_or("-".into(), |it| Bytes::from(it).to_string()));
    // A log that starts at zero counts from its own first job.
    let start = if job.start < Seconds(1e8) { job.start.to_string() } else { date(job.start.0) };
    let phases =
        if job.phases.is_empty() { "assumed".into() } else { job.phases.len().to_string() };
    let period = job.period.map_or("-".into(), |period| period.to_string());
    vec![
        job.id.clone(),
        start,
        if job.processes > 0 { job.processes.to_string() } else { "-".into() },
        if job.is_timed() { job.run_time.to_string() } else { "-".into() },
        read,
        written,
        phases,
        period,
    ]
}

fn describe(import: &Import, replay: Option<&Replay>, output: Option<&Path>) -> String {
    let mut jobs = Vec::from_iter(&import.jobs);
    let mut lines = Vec::new();
    if jobs.len() > MOST_ROWS {
        let size = |job: &LoggedJob| {
            (
                job.bytes.iter().flatten().max().copied(),
                (job.run_time.0 * f64::from(job.processes)) as u64,
            )
        };
        jobs.sort_by_key(|job| std::cmp::Reverse(size(job)));
        lines.push(format!("The {MOST_ROWS} largest of {} jobs; --json lists all.", jobs.len()));
    }
    let headings = ["JOB", "STARTED", "PROCESSES", "TOOK", "READ", "WRITTEN", "PHASES", "PERIOD"];
    let rows = Vec::from_iter(jobs.into_iter().take(MOST_ROWS).map(row));
    lines.insert(
        0,
        if rows.is_empty() { "There are no jobs.".into() } else { table(&headings, 2, &rows) },
    );
    lines.push(String::new());
    let own = import
        .jobs
        .iter()
        .flat_map(|job| findings(job).into_iter().flatten().map(move |it| (job, it)));
    let mut costliest = Vec::from_iter(own);
    costliest.sort_by(|a, b| b.1.lost_s.total_cmp(&a.1.lost_s));
    lines.extend(costliest.iter().take(MOST_FINDINGS).map(|(job, it)| {
        wrapped(
            "",
            &format!("Job {}: {} cost {}. {}", job.id, it.code, Seconds(it.lost_s), it.advice),
        )
    }));
    lines.extend(import.skipped.iter().map(|it| format!("Skipped {}: {}", it.count, it.reason)));
    if let Some(replay) = replay {
        lines.extend(replay.what_was_measured().iter().map(|it| format!("Measured: {it}")));
        lines.extend(replay.what_was_assumed().iter().map(|it| format!("Assumed: {it}")));
        let next = output.map_or("-o FILE writes these jobs as a scenario.".into(), |path| {
            format!("Next: ebbtide advise {}", shell_word(&path.to_string_lossy()))
        });
        lines.extend([String::new(), style(next).dim().to_string()]);
    }
    lines.join("\n").trim_end().into()
}
