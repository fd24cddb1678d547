//! `ebbtide status`.

use std::process::ExitCode;

use ebbtide_client::Connection;
use ebbtide_core::text::printable;
use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::dirs::ServerDir;
use ebbtide_wire::status::{Collision, FilesystemStatus, JobStatus, Status, Times};

use crate::output::jobs::{next_in, rate, settings, time};
use crate::output::{fail, figure, print, print_json, table};

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 only when a daemon answers, and never starts one.\n\nExample:\n  ebbtide status --json"
)]
pub struct Options {
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let dir = ServerDir::from_environment();
    match Connection::open(&dir, None).and_then(|mut daemon| daemon.status()) {
        Ok(status) if options.json => print_json(&status)?,
        Ok(status) => print(describe(&status))?,
        Err(error) => return Ok(fail(1, format_args!("{:?}: {error}", dir.path()))),
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(status: &Status) -> String {
    let kind = if status.private { "Private daemon" } else { "Daemon" };
    let title = format!("{kind} {} on {}: {}", status.pid, status.host, settings(status));
    let mut parts = vec![printable(&title)];
    if !status.filesystems.is_empty() {
        let rows: Vec<_> = status.filesystems.iter().map(filesystem_row).collect();
        parts.push(table(&["FILE SYSTEM", "STATE", "RATE", "LEARNED", "CONFIGURED"], 2, &rows));
    }
    let rows: Vec<_> = status.jobs.iter().map(job_row).collect();
    parts.push(if rows.is_empty() {
        "No jobs are running.".into()
    } else {
        table(
            &[
                "JOB",
                "STATE",
                "PID",
                "NODES",
                "PROCS",
                "RATE",
                "WRITTEN",
                "READ",
                "WAITED",
                "COMPUTE/COMM/IO",
                "PERIOD",
                "NEXT IN",
            ],
            2,
            &rows,
        )
    });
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
        rate(Some(fs.bytes_per_s)),
        rate(fs.learned_bytes_per_s),
        rate(fs.configured_bytes_per_s),
    ]
}

fn job_row(job: &JobStatus) -> Vec<String> {
    vec![
        printable(&job.name),
        printable(&job.state) + if job.exempt { " (exempt)" } else { "" },
        job.pid.to_string(),
        job.nodes.to_string(),
        job.processes.to_string(),
        rate(Some(job.bytes_per_s)),
        Bytes::from(job.bytes_written).to_string(),
        Bytes::from(job.bytes_read).to_string(),
        Seconds(job.wait_s).to_string(),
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
