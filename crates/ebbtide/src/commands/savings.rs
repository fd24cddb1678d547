//! `ebbtide savings`.

use std::process::ExitCode;

use console::style;
use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::text::{counted, printable};
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::users;
use ebbtide_studies::savings::{Report, SavingsRow};

use crate::output::{fail, figure, print, print_json, signed_time, table};

const MOST_ROWS: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Only an admin sees all jobs, and so all that they do to each other.\n\n\
    Example:\n  ebbtide savings --since 7d")]
pub struct Options {
    /// Running jobs, and those that ended within this time
    #[arg(long, default_value = "24h", value_name = "TIME", value_parser = Seconds::positive)]
    since: Seconds,
    #[arg(long, default_value = "auto", help = super::policy_help("The policy to weigh"))]
    policy: PolicyName,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let report =
        match ebbtide_history::recent(&ServerDir::from_environment(), options.since, u32::MAX) {
            Ok((jobs, finished)) => Report::new(&jobs, finished, options.policy, users::name_of),
            Err(error) => return Ok(fail(1, format_args!("{error:#}"))),
        };
    if options.json { print_json(&report) } else { print(describe(&report)) }?;
    Ok(ExitCode::SUCCESS)
}

fn describe(report: &Report) -> String {
    if report.jobs.is_empty() {
        return "No job on record has had a phase that reached the storage.".into();
    }
    let SavingsRow { io_time, saved_s, node_hours_saved, .. } = report.total;
    let verb = match (report.observed_jobs, report.enforced_jobs) {
        (_, 0) => "would have saved",
        (0, _) => "has saved",
        _ => "has saved, or would have,",
    };
    let finding = format!(
        "Coordination {verb} {} of {} in I/O ({:.0}%), or {} node-hours, over {}.",
        signed_time(saved_s),
        Seconds(io_time.uncoordinated_s),
        100.0 * saved_s / io_time.uncoordinated_s,
        figure(node_hours_saved),
        counted(report.jobs.len(), "job")
    );
    let part = |names: &[&str], lines: &[SavingsRow]| {
        let row = |line: &SavingsRow| {
            let mut row =
                Vec::from_iter(line.name.iter().chain(&line.user).map(|name| printable(name)));
            row.extend(
                [line.io_time.uncoordinated_s, line.io_time.coordinated_s, line.saved_s]
                    .map(signed_time),
            );
            row.into_iter().chain([figure(line.node_hours_saved)]).collect()
        };
        let headings = [names, &["UNCOORDINATED", "COORDINATED", "SAVED", "NODE-H SAVED"]].concat();
        let more = lines
            .len()
            .checked_sub(MOST_ROWS + 1)
            .map(|more| format!("\n{} more; --json lists all.", more + 1));
        table(&headings, names.len(), &Vec::from_iter(lines.iter().take(MOST_ROWS).map(row)))
            + &more.unwrap_or_default()
    };
    [
        finding,
        part(&["USER"], &report.users),
        part(&["JOB", "USER"], &report.jobs),
        style(report.method()).dim().to_string(),
    ]
    .join("\n\n")
}
