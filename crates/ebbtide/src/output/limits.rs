//! Limits, and the jobs that they slow, as `limit`, `status` and the dashboard list them.

use ebbtide_core::text::printable;
use ebbtide_core::{Bytes, Seconds};
use ebbtide_views::Table;
use ebbtide_wire::LimitStatus;
use ebbtide_wire::status::JobStatus;

use super::jobs::rate;
use super::{count, date};

pub fn table(limits: &[LimitStatus]) -> Table {
    let row = |status: &LimitStatus| {
        let limit = status.limit.as_ref()?;
        let calls = |it: Option<f64>| it.map_or("-".into(), count);
        Some(vec![
            limit.id.to_string(),
            printable(&limit.subject()),
            printable(&limit.set_by),
            limit.until_s.map_or("no end".into(), date),
            rate(limit.bytes_per_s),
            rate(limit.bytes_per_s.and(Some(status.used_bytes_per_s))),
            calls(limit.calls_per_s),
            calls(limit.calls_per_s.and(Some(status.used_calls_per_s))),
            status.jobs.to_string(),
        ])
    };
    let headings =
        ["LIMIT", "ON", "SET BY", "UNTIL", "RATE", "RATE USED", "CALLS/S", "CALLS USED", "JOBS"];
    Table::new(&headings, 4, limits.iter().filter_map(row)).without_empty(&headings[4..8])
}

/// Of those of these jobs that have an allowance.
pub fn jobs<'a>(jobs: impl Iterator<Item = &'a JobStatus>) -> Table {
    let row = |job: &JobStatus| {
        vec![
            printable(&job.name),
            printable(&job.limits.join("; ")),
            Seconds(job.limited_s).to_string(),
        ]
    };
    Table::new(
        &["LIMITED JOB", "WHY", "SLOWED FOR"],
        2,
        jobs.filter(|job| !job.limits.is_empty()).map(row),
    )
}

/// A job's state, with a word on how it is treated and on what it has yet to land.
pub fn state(job: &JobStatus) -> String {
    let note = [(job.limited, " (limited)"), (job.exempt, " (exempt)")].into_iter().find(|it| it.0);
    let pending =
        (job.pending_bytes > 0).then(|| format!(" ({} pending)", Bytes::from(job.pending_bytes)));
    printable(&job.state) + note.map_or("", |it| it.1) + &pending.unwrap_or_default()
}
