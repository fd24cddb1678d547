//! `ebbtide history`.

use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_core::text::printable;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_history::{self as history, PastJob, Query};
use ebbtide_host::dirs::ServerDir;
use ebbtide_sim::replay::{Assumptions, Replay};
use ebbtide_studies::logs::of_history;
use ebbtide_wire::direction;
use serde::Serialize;

use crate::output::paths::claim;
use crate::output::trace::Trace;
use crate::output::{Format, csv, date, fail, print, print_json, table};

/// Unless --last says otherwise, the table shows this many jobs.
const USUAL_ROWS: u32 = 50;

#[derive(clap::Args)]
#[command(
    after_help = "Works with or without a daemon. Users see their own jobs.\n\nExamples:\n  \
    ebbtide history --name climate\n  \
    ebbtide history --scenario > site.toml && ebbtide compare site.toml"
)]
pub struct Options {
    /// Only jobs with this name
    #[arg(long)]
    name: Option<String>,
    /// Only the latest N jobs [default: 50 in the table, and otherwise all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
    /// Only jobs that ended within this time, such as 24h
    #[arg(long, value_name = "TIME", value_parser = Seconds::positive)]
    since: Option<Seconds>,
    /// Read this history file, such as another host's
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    /// With --json, add each job's phases; with --csv, print a row for each phase
    #[arg(long)]
    phases: bool,
    /// Also write the jobs' phases to this file, as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print a scenario in which the jobs run again
    #[arg(long, conflicts_with_all = ["json", "csv", "phases"])]
    scenario: bool,
    /// The scenario's bandwidth [default: the most that any phase reached]
    #[arg(long, value_name = "RATE", requires = "scenario", value_parser = Rate::positive)]
    bandwidth: Option<Rate>,
}

#[derive(Serialize)]
struct Report {
    jobs: Vec<PastJob>,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let Format { json, csv } = options.format;
    anyhow::ensure!(json || csv || !options.phases, "--phases needs --json or --csv");
    let usual = (!(json || csv || options.scenario)).then_some(USUAL_ROWS);
    let query = Query {
        name: options.name.clone(),
        since_s: options.since.map(|age| (ebbtide_host::wall_clock() - age).0),
        most: options.last.or(usual).unwrap_or(u32::MAX),
        with_phases: options.phases || options.scenario || options.trace.is_some(),
        ..Query::default()
    };
    let mut jobs = match &options.file {
        Some(path) => history::read_file(path, query)?,
        None => match history::read(&ServerDir::from_environment(), query) {
            Ok(jobs) => jobs,
            Err(error) => return Ok(fail(1, format_args!("{error:#}"))),
        },
    };
    if let Some(path) = &options.trace {
        claim(path, &options.file)?;
        write_trace(&jobs, Trace::create(path)?)?;
        jobs.iter_mut()
            .filter(|_| !options.phases && !options.scenario)
            .for_each(|job| job.phases.clear());
    }
    if options.scenario {
        let assumptions = Assumptions { bandwidth: options.bandwidth, ..Assumptions::default() };
        print(Replay::new(&of_history(&jobs)?, assumptions)?.text().trim_end())?;
    } else if json {
        print_json(&Report { jobs })?;
    } else if csv {
        print_csv(&jobs, options.phases)?;
    } else if jobs.is_empty() {
        let is_narrowed = options.name.is_some() || options.since.is_some();
        print(if is_narrowed {
            "No finished job matches."
        } else {
            "No finished jobs are on record."
        })?;
    } else {
        let headings =
            ["JOB", "ENDED", "EXIT", "TOOK", "WRITTEN", "READ", "WAITED", "PHASES", "PERIOD"];
        print(table(&headings, 2, &Vec::from_iter(jobs.iter().map(row))))?;
        if options.last.is_none() && jobs.len() == USUAL_ROWS as usize {
            print(format_args!("The latest {USUAL_ROWS} jobs; --last N shows more."))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A job's reads and its writes on each file system are tracks of their own, since they may overlap.
fn write_trace(jobs: &[PastJob], mut trace: Trace) -> anyhow::Result<()> {
    let origin = jobs.iter().map(|job| job.started_at_s).fold(f64::INFINITY, f64::min);
    let mut tracks = std::collections::HashMap::new();
    for (index, job) in jobs.iter().enumerate() {
        for it in &job.phases {
            let (count, start) = (tracks.len(), job.started_at_s - origin);
            let track = *tracks.entry((index, it.writes, it.target)).or_insert(count);
            let facts = serde_json::json!({ "bytes": it.bytes, "wait_s": it.wait_s });
            trace.slice(
                track,
                &job.name,
                direction(it.writes),
                start + it.start_s..start + it.end_s,
                facts,
            );
        }
    }
    trace.finish()
}

fn row(job: &PastJob) -> Vec<String> {
    vec![
        printable(&job.name),
        date(job.started_at_s + job.wall_s),
        job.exit_code.map_or("?".into(), |code| code.to_string()),
        Seconds(job.wall_s).to_string(),
        Bytes::from(job.bytes_written).to_string(),
        Bytes::from(job.bytes_read).to_string(),
        Seconds(job.wait_s).to_string(),
        job.phase_count.to_string(),
        job.period_s.map_or("-".into(), |period| Seconds(period).to_string()),
    ]
}

fn print_csv(jobs: &[PastJob], by_phase: bool) -> anyhow::Result<()> {
    let headings = match by_phase {
        true => "id,name,direction,start_s,end_s,bytes,wait_s",
        false => {
            "id,name,uid,exit_code,started_at_s,wall_s,bytes_written,bytes_read,wait_s,phase_count,period_s"
        }
    };
    let mut writer = csv::writer(Vec::new(), &Vec::from_iter(headings.split(',')))?;
    for job in jobs {
        let who = (job.id, csv::text(&job.name));
        if by_phase {
            for it in &job.phases {
                let times = (job.started_at_s + it.start_s, job.started_at_s + it.end_s);
                writer.serialize((&who, direction(it.writes), times, it.bytes, it.wait_s))?;
            }
        } else {
            let life = (job.uid, job.exit_code, job.started_at_s, job.wall_s);
            let io = (job.bytes_written, job.bytes_read, job.wait_s, job.phase_count, job.period_s);
            writer.serialize((&who, life, io))?;
        }
    }
    print(String::from_utf8(writer.into_inner()?)?.trim_end())
}
