//! `ebbtide history`.

use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_core::text::printable;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_history::{PastJob, Query, Reader};
use ebbtide_host::dirs::ServerDir;
use ebbtide_sim::replay::{Assumptions, Replay};
use ebbtide_studies::logs::of_history;
use ebbtide_views::Table;
use ebbtide_wire::{Owned, direction};
use serde::Serialize;

use crate::moment::{Moment, check_period};
use crate::output::owners::{self, By, Filter, Line, Totals, Users, lines};
use crate::output::paths::claim;
use crate::output::trace::Trace;
use crate::output::{Format, count, csv, date, fail, print, print_json, show};

/// Unless --last says otherwise, the table has this many lines, from this many of the latest jobs.
const USUAL_LINES: usize = 50;
const USUAL_JOBS: u32 = 10_000;

#[derive(clap::Args)]
#[command(
    after_help = "Works with or without a daemon. Users see their own jobs.\n\nExamples:\n  \
    ebbtide history --user ada --at 03:00\n  \
    ebbtide history --since 7d --by account\n  \
    ebbtide history --scenario > site.toml && ebbtide compare site.toml"
)]
pub struct Options {
    #[command(flatten)]
    filter: Filter,
    /// Only the latest N jobs [default: 50 in the table, and otherwise all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
    /// Only jobs that ended since this time, such as 24h, 03:00 or 2026-03-01
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Only jobs that ended before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Only jobs that were running at this time
    #[arg(long, value_name = "TIME")]
    at: Option<Moment>,
    /// Print totals by user, account, job, node or name
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["phases", "trace", "scenario"])]
    by: Option<By>,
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
    check_period(options.since, options.until)?;
    let is_table = !(json || csv || options.scenario || options.by.is_some());
    let usual = options.trace.as_ref().map_or(USUAL_JOBS, |_| USUAL_LINES as u32);
    let query = Query {
        since_s: options.since.map(|it| it.0),
        until_s: options.until.map(|it| it.0),
        at_s: options.at.map(|it| it.0),
        most: options.last.or(is_table.then_some(usual)).unwrap_or(u32::MAX),
        with_phases: options.phases || options.scenario || options.trace.is_some(),
        ..options.filter.query()
    };
    let (mut jobs, mut totals, mut users) =
        (Vec::new(), options.by.map(Totals::new), Users::default());
    let history = options
        .file
        .as_deref()
        .map_or_else(|| Reader::open(&ServerDir::from_environment()), Reader::of_file);
    let read = history.and_then(|mut history| match &mut totals {
        Some(totals) => history.each_job(&query, |mut job| {
            users.fill(&mut job);
            totals.add(&job);
        }),
        None => history.jobs(&query).map(|all| jobs = all),
    });
    match read {
        Err(error) if options.file.is_none() => return Ok(fail(1, format_args!("{error:#}"))),
        read => read?,
    }
    jobs.iter_mut().for_each(|job| users.fill(job));
    if let Some(path) = &options.trace {
        claim(path, &options.file)?;
        write_trace(&jobs, Trace::create(path)?)?;
        jobs.iter_mut()
            .filter(|_| !options.phases && !options.scenario)
            .for_each(|job| job.phases.clear());
    }
    if let Some(totals) = totals {
        match options.format {
            Format { json: true, .. } => print_json(&totals.json()),
            Format { csv: true, .. } => totals.print_csv(),
            _ => print(show(&totals.table())),
        }?;
    } else if options.scenario {
        let assumptions = Assumptions { bandwidth: options.bandwidth, ..Assumptions::default() };
        print(Replay::new(&of_history(&jobs)?, assumptions)?.text().trim_end())?;
    } else if json {
        print_json(&Report { jobs })?;
    } else if csv {
        print_csv(&jobs, options.phases)?;
    } else if jobs.is_empty() {
        let is_narrowed =
            options.filter.is_given() || options.since.or(options.until).or(options.at).is_some();
        print(if is_narrowed {
            "No finished job matches."
        } else {
            "No finished jobs are on record."
        })?;
    } else {
        let mut lines = lines(jobs.into_iter().rev(), options.filter.folds_arrays());
        let is_cut = options.last.is_none() && lines.len() > USUAL_LINES;
        lines.truncate(if is_cut { USUAL_LINES } else { usize::MAX });
        let figures =
            ["EXIT", "TOOK", "WRITTEN", "READ", "CALLS", "WAITED", "LOST", "PHASES", "PERIOD"];
        let headings = [&["JOB", "ENDED"][..], &owners::HEADINGS, &["FINDING"], &figures].concat();
        let table = Table::new(&headings, 7, lines.iter().rev().map(row));
        print(show(&table.without_empty(&["ACCOUNT", "SLURM ID", "ON", "FINDING"])))?;
        if is_cut {
            print(format_args!("The latest {USUAL_LINES} lines; --last N shows more."))?;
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

fn row(line: &Line<PastJob>) -> Vec<String> {
    let (job, [user, account, slurm_id, nodes]) = (&line.job, line.cells());
    vec![
        printable(&job.name),
        date(job.ended_at_s()),
        user,
        account,
        slurm_id,
        nodes,
        job.findings.first().map_or("-".into(), |finding| printable(&finding.code)),
        job.exit_code.map_or("?".into(), |code| code.to_string()),
        Seconds(job.wall_s).to_string(),
        Bytes::from(job.bytes_written).to_string(),
        Bytes::from(job.bytes_read).to_string(),
        count(job.calls as f64),
        Seconds(job.wait_s).to_string(),
        Seconds(job.lost_s).to_string(),
        job.phase_count.to_string(),
        job.period_s.map_or("-".into(), |period| Seconds(period).to_string()),
    ]
}

fn print_csv(jobs: &[PastJob], by_phase: bool) -> anyhow::Result<()> {
    let headings = match by_phase {
        true => "id,name,direction,start_s,end_s,bytes,wait_s",
        false => {
            "id,name,uid,exit_code,started_at_s,wall_s,bytes_written,bytes_read,wait_s,phase_count,period_s,\
             user,account,slurm_job_id,array_job_id,array_index,node_list,calls,io_s,lost_s,findings"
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
            let owner = job.owner();
            let names = (csv::text(&owner.user), owner.account.as_deref().map(csv::text));
            let place = (
                job.slurm_job_id,
                owner.array_job_id,
                owner.array_index,
                csv::text(&owner.node_list),
            );
            let findings =
                Vec::from_iter(job.findings.iter().map(|finding| &*finding.code)).join(" ");
            let costs = (job.calls, job.io_s, job.lost_s, csv::text(&findings));
            writer.serialize((&who, life, io, names, place, costs))?;
        }
    }
    csv::print_written(writer)
}
