//! `ebbtide savings`.

use std::process::ExitCode;

use console::style;
use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyMaker;
use ebbtide_core::text::printable;
use ebbtide_history::PastJob;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::users;
use ebbtide_studies::savings::{Report, SavingsRow};
use ebbtide_studies::trial::{Loser, Trial};

use crate::output::{fail, figure, percent, print, print_json, signed_time, table, wrapped};
use crate::policies;
use crate::savings::SPAN;

const MOST_ROWS: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Only an admin sees all jobs, and so all that they do to each other.\n\n\
    Example:\n  ebbtide savings --since 7d")]
pub struct Options {
    /// Running jobs, and those that ended within this time [default: 24h, or since the start of a trial that is under way]
    #[arg(long, value_name = "TIME", value_parser = Seconds::positive)]
    since: Option<Seconds>,
    #[arg(long, default_value = "auto", value_parser = policies::parse, help = policies::help("The policy to weigh"))]
    policy: PolicyMaker,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let report = match read(options.since) {
        Ok((jobs, finished)) => Report::new(&jobs, finished, &options.policy, users::name_of),
        Err(error) => return Ok(fail(1, format_args!("{error:#}"))),
    };
    if options.json { print_json(&report) } else { print(describe(&report)) }?;
    Ok(ExitCode::SUCCESS)
}

/// By default it goes back for as long as a trial does.
fn read(since: Option<Seconds>) -> anyhow::Result<(Vec<PastJob>, usize)> {
    let (dir, mut span) = (ServerDir::from_environment(), since.unwrap_or(SPAN));
    loop {
        let (jobs, finished) = ebbtide_history::recent(&dir, span, u32::MAX)?;
        let blocks = jobs.iter().flat_map(|job| &job.trial);
        let began = blocks.map(|it| it.number as f64 * it.length_s).fold(f64::INFINITY, f64::min);
        if since.is_some() || ebbtide_host::wall_clock() - Seconds(began) < span / 2.0 {
            return Ok((jobs, finished));
        }
        span = span * 2.0;
    }
}

fn describe(report: &Report) -> String {
    let measured = report.trial.iter().flat_map(describe_trial);
    if report.jobs.is_empty() {
        return Vec::from_iter(measured.chain([report.finding()])).join("\n\n");
    }
    let part = |names: &[&str], lines: &[SavingsRow]| {
        let row = |line: &SavingsRow| {
            let mut row =
                Vec::from_iter(line.name.iter().chain(&line.user).map(|name| printable(name)));
            row.extend(
                [line.io_time.uncoordinated_s, line.io_time.coordinated_s, line.saved_s]
                    .map(signed_time),
            );
            let [least, most] = line.saved_range_s.map(signed_time);
            row.into_iter().chain([least, most, figure(line.node_hours_saved)]).collect()
        };
        let figures = ["UNCOORDINATED", "COORDINATED", "SAVED", "FROM", "TO", "NODE-H SAVED"];
        let headings = [names, &figures].concat();
        let more = lines
            .len()
            .checked_sub(MOST_ROWS + 1)
            .map(|more| format!("\n{} more; --json lists all.", more + 1));
        table(&headings, names.len(), &Vec::from_iter(lines.iter().take(MOST_ROWS).map(row)))
            + &more.unwrap_or_default()
    };
    let estimated = [
        wrapped("", &report.finding()),
        part(&["USER"], &report.users),
        part(&["JOB", "USER"], &report.jobs),
        style(report.method()).dim().to_string(),
    ];
    Vec::from_iter(measured.chain(estimated)).join("\n\n")
}

fn describe_trial(trial: &Trial) -> [String; 2] {
    let row = |it: &Loser| {
        let [least, most] = it.saved.interval;
        let names = [&it.user, it.job.as_deref().unwrap_or("(all)")].map(printable);
        names.into_iter().chain([it.saved.share, most, least].map(|it| percent(-it))).collect()
    };
    let rows = Vec::from_iter(trial.losers.iter().take(MOST_ROWS).map(row));
    let losers = match rows.is_empty() {
        true => "No user and no job has been shown to lose by it.".into(),
        false => table(&["WHO LOST", "JOB", "MORE I/O TIME", "FROM", "TO"], 2, &rows),
    };
    [style(wrapped("", &trial.finding())).bold().to_string(), losers]
}
