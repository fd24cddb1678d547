//! `ebbtide status`.

use std::process::ExitCode;

use ebbtide_client::Connection;
use ebbtide_core::text::printable;
use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::dirs::ServerDir;
use ebbtide_views::Table;
use ebbtide_wire::Owned;
use ebbtide_wire::status::{Collision, FilesystemStatus, JobStatus, Status, Times};

use crate::output::jobs::{next_in, rate, settings, time};
use crate::output::owners::{self, By, Filter, Line, Totals, Users, lines};
use crate::output::{count, fail, figure, limits, print, print_json, show, table};

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 only when a daemon answers, and never starts one.\n\nExamples:\n  ebbtide status --account climate\n  ebbtide status --by user"
)]
pub struct Options {
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
    /// Print totals by user, account, job, node or name
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    #[command(flatten)]
    filter: Filter,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let dir = ServerDir::from_environment();
    let mut status = match Connection::open(&dir, None).and_then(|mut daemon| daemon.status()) {
        Ok(status) => status,
        Err(error) => return Ok(fail(1, format_args!("{:?}: {error}", dir.path()))),
    };
    let (query, mut users) = (options.filter.query(), Users::default());
    status.jobs.retain(|job| job.fits(&query));
    status.jobs.iter_mut().for_each(|job| users.fill(job));
    match options.by.map(Totals::new) {
        Some(mut totals) => {
            status.jobs.iter().for_each(|job| totals.add(job));
            if options.json { print_json(&totals.json()) } else { print(show(&totals.table())) }
        }
        None if options.json => print_json(&status),
        None => print(describe(&status, &options.filter)),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn describe(status: &Status, filter: &Filter) -> String {
    let kind = if status.private { "Private daemon" } else { "Daemon" };
    let title = format!("{kind} {} on {}: {}", status.pid, status.host, settings(status));
    let mut parts = vec![printable(&title)];
    if !status.filesystems.is_empty() {
        let rows: Vec<_> = status.filesystems.iter().map(filesystem_row).collect();
        parts.push(table(
            &["FILE SYSTEM", "STATE", "VERDICT", "RATE", "CALLS/S", "LEARNED", "CONFIGURED"],
            3,
            &rows,
        ));
    }
    let lines = lines(status.jobs.iter().cloned(), filter.folds_arrays());
    let figures = [
        "PID",
        "NODES",
        "PROCS",
        "RATE",
        "CALLS/S",
        "WRITTEN",
        "READ",
        "WAITED",
        "LOST",
        "COMPUTE/COMM/IO",
        "PERIOD",
        "NEXT IN",
    ];
    let headings = [&["JOB", "STATE"][..], &owners::HEADINGS, &figures].concat();
    parts.push(match lines.len() {
        0 if filter.is_given() => "No running job matches.".into(),
        0 => "No jobs are running.".into(),
        _ => show(
            &Table::new(&headings, 6, lines.iter().map(job_row))
                .without_empty(&["ACCOUNT", "SLURM ID", "PERIOD", "NEXT IN"]),
        ),
    });
    let restraints =
        [limits::table(&status.limits), limits::jobs(lines.iter().map(|line| &line.job))];
    parts.extend(restraints.iter().filter(|table| !table.rows.is_empty()).map(show));
    let rows = Vec::from_iter(status.jobs.iter().filter_map(malleable_row));
    if !rows.is_empty() {
        let headings = [
            "MALLEABLE JOB",
            "SIZE",
            "OWN",
            "MOST",
            "RESIZES",
            "CORE-HOURS LENT",
            "SHIFTS",
            "OVERLAP AVOIDED",
        ];
        parts.push(table(&headings, 1, &rows));
    }
    parts.extend(status.plan.map(|plan| {
        format!(
            "{} jobs follow a plan of {}, with efficiency {:.3} and dilation {:.3}.",
            plan.jobs,
            Seconds(plan.period_s),
            plan.system_efficiency,
            plan.max_dilation
        )
    }));
    if !status.collisions.is_empty() {
        let rows: Vec<_> = status.collisions.iter().take(5).map(collision_row).collect();
        parts.push(table(&["COLLISION AHEAD", "FILE SYSTEM", "IN", "FOR"], 2, &rows));
    }
    parts.join("\n\n")
}

fn filesystem_row(fs: &FilesystemStatus) -> Vec<String> {
    vec![
        printable(&fs.path),
        printable(&fs.state),
        printable(&fs.verdict),
        rate(Some(fs.bytes_per_s)),
        count(fs.calls_per_s),
        rate(fs.learned_bytes_per_s),
        rate(fs.configured_bytes_per_s),
    ]
}

fn job_row(line: &Line<JobStatus>) -> Vec<String> {
    let (job, [user, account, slurm_id, nodes]) = (&line.job, line.cells());
    vec![
        printable(&job.name),
        limits::state(job),
        user,
        account,
        slurm_id,
        nodes,
        if line.tasks > 1 { "-".into() } else { job.pid.to_string() },
        job.nodes.to_string(),
        job.processes.to_string(),
        rate(Some(job.bytes_per_s)),
        count(job.calls_per_s),
        Bytes::from(job.bytes_written).to_string(),
        Bytes::from(job.bytes_read).to_string(),
        Seconds(job.wait_s).to_string(),
        Seconds(job.lost_s).to_string(),
        shares(job.last_period.unwrap_or(job.times())),
        time(job.forecast().period_s),
        time(next_in(job)),
    ]
}

fn malleable_row(job: &JobStatus) -> Option<Vec<String>> {
    let it = job.malleable?;
    let mut row = vec![printable(&job.name)];
    row.extend([it.size, it.own_size, it.max_size, it.resizes].map(|count| count.to_string()));
    row.extend([
        figure(it.lent_core_s / 3600.0),
        it.shifts.to_string(),
        Seconds(it.avoided_s).to_string(),
    ]);
    Some(row)
}

fn collision_row(collision: &Collision) -> Vec<String> {
    let mut names = Vec::from_iter(collision.jobs.iter().take(4).map(|name| printable(name)));
    let more = collision.jobs.len() - names.len() + collision.others as usize;
    names.extend((more > 0).then(|| format!("{more} more")));
    let times = [collision.start_s, collision.end_s - collision.start_s];
    let mut row = vec![names.join(", "), printable(&collision.filesystem)];
    row.extend(times.map(|time| Seconds(time).to_string()));
    row
}

fn shares(times: Times) -> String {
    let parts = [times.compute_s, times.communication_s, times.io_s];
    let all: f64 = parts.iter().sum();
    let percents = parts.map(|part| format!("{:.0}", 100.0 * part / all));
    if all > 0.0 { percents.join("/") + "%" } else { "-".into() }
}
