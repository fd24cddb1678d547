//! `ebbtide history`.

use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_core::text::printable;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_live::dirs::ServerDir;
use ebbtide_live::history::{self, PastJob, Query};
use ebbtide_live::wire::direction;
use ebbtide_sim::replay::{Assumptions, Replay};
use serde::Serialize;

use crate::logs::of_history;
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
        since_s: options.since.map(|age| (ebbtide_live::wall_clock() - age).0),
        most: options.last.or(usual).unwrap_or(u32::MAX),
        with_phases: options.phases || options.scenario,
        ..Query::default()
    };
    let jobs = match &options.file {
        Some(path) => history::read_file(path, query)?,
        None => match history::read(&ServerDir::from_environment(), query) {
            Ok(jobs) => jobs,
            Err(error) => return Ok(fail(1, format_args!("{error:#}"))),
        },
    };
    if options.scenario {
        let assumptions = Assumptions { bandwidth: options.bandwidth, ..Assumptions::default() };
        print(Replay::new(&of_history(&jobs)?, assumptions)?.text().trim_end())?;
    } else if json {
        print_json(&Report { jobs })?;
    } else if csv {
        print_csv(&jobs, options.phases)?;
    } else if jobs.is_empty() {
        print("No finished jobs are on record.")?;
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
