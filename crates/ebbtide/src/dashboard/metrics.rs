//! Prometheus metrics. No label holds a job's or a user's name, so there are few series.

use ebbtide_core::text::printable;
use ebbtide_wire::Verdict;
use ebbtide_wire::status::{FilesystemStatus, JobStatus};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::view::View;
use crate::output::jobs::capacity;

/// Users may declare targets, so only the first are listed.
const MOST_FILESYSTEMS: usize = 64;

struct Metrics(Registry);

impl Metrics {
    /// A name that ends in `_total` is a counter's. Each sample has a value for each label.
    fn add<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([String; N], f64)>,
    ) -> prometheus::Result<()> {
        let options = Opts::new(name, help).namespace("ebbtide");
        let (counter, gauge) =
            (CounterVec::new(options.clone(), &labels)?, GaugeVec::new(options, &labels)?);
        for (values, value) in samples {
            counter.with_label_values(&values).inc_by(value.max(0.0));
            gauge.with_label_values(&values).set(value);
        }
        self.0.register(if name.ends_with("_total") { Box::new(counter) } else { Box::new(gauge) })
    }

    fn one(&self, name: &str, help: &str, value: Option<f64>) -> prometheus::Result<()> {
        self.add(name, help, [], value.map(|value| ([], value)))
    }
}

pub fn text(view: &View) -> String {
    gather(view)
        .and_then(|it| TextEncoder::new().encode_to_string(&it.0.gather()))
        .expect("the names are valid")
}

fn gather(view: &View) -> prometheus::Result<Metrics> {
    let (metrics, status) = (Metrics(Registry::new()), &view.monitor.status);
    let (totals, flag) = (status.totals(), |is_so: bool| f64::from(u8::from(is_so)));
    metrics.add(
        "build_info",
        "The daemon's version.",
        ["version"],
        [([status.version.clone()], 1.0)],
    )?;
    metrics.add(
        "policy_info",
        "The policy in force.",
        ["policy"],
        [([status.policy.clone()], 1.0)],
    )?;
    metrics.one("enforcing", "1 if jobs may be held back.", Some(flag(status.is_enforcing())))?;
    metrics.one("paused", "1 after `ebbtide pause`.", Some(flag(status.paused)))?;
    let count = |state: &str| {
        ([state.into()], view.running().filter(|it| it.job.state == state).count() as f64)
    };
    metrics.add("jobs", "Running jobs.", ["state"], JobStatus::STATES.map(count))?;
    metrics.one(
        "planned_jobs",
        "Jobs that follow a plan.",
        Some(status.plan.map_or(0.0, |it| it.jobs.into())),
    )?;
    let moved = [
        (["read".into()], totals.bytes_read as f64),
        (["write".into()], totals.bytes_written as f64),
    ];
    metrics.add(
        "moved_bytes_total",
        "What jobs have moved on scheduled storage.",
        ["direction"],
        moved,
    )?;
    metrics.one(
        "wait_seconds_total",
        "For how long jobs have been held back.",
        Some(totals.wait_s),
    )?;
    metrics.one(
        "limits",
        "Limits that have been set with `ebbtide limit`.",
        Some(status.limits.len() as f64),
    )?;
    let limited = view.running().filter(|it| it.job.limited).count() as f64;
    metrics.one(
        "limited_jobs",
        "Jobs that a cap, a share or a brake is slowing.",
        Some(limited),
    )?;
    metrics.one(
        "limited_seconds_total",
        "For how long those have slowed jobs.",
        Some(totals.limited_s),
    )?;
    metrics.one(
        "brakes_total",
        "Brakes that `protect` has put on, or would have.",
        Some(totals.brakes as f64),
    )?;
    let pending = view.running().map(|it| it.job.pending_bytes as f64).sum();
    metrics.one(
        "pending_bytes",
        "What jobs have written behind that has yet to land.",
        Some(pending),
    )?;
    metrics.one("phases_total", "Phases that have ended.", Some(totals.phases as f64))?;
    metrics.one(
        "jobs_finished_total",
        "Jobs that have left.",
        Some(totals.jobs_finished as f64),
    )?;
    metrics.one(
        "refusals_total",
        "Clients that were cut off for breaking a rule.",
        Some(totals.refusals as f64),
    )?;
    let saved = view.recent_savings.as_ref().map(|it| it.report.total.saved_s);
    metrics.one(
        "saved_seconds",
        "I/O time that coordination saved in the last day, or would have; an estimate.",
        saved,
    )?;
    let each = |name: &str, help: &str, value: &dyn Fn(&FilesystemStatus) -> Option<f64>| {
        let samples = status
            .filesystems
            .iter()
            .take(MOST_FILESYSTEMS)
            .filter_map(|it| Some(([printable(&it.path)], value(it)?)));
        metrics.add(&format!("filesystem_{name}"), help, ["filesystem"], samples)
    };
    each("bytes_per_second", "What jobs move now.", &|it| Some(it.bytes_per_s))?;
    each(
        "capacity_bytes_per_second",
        "The learned bandwidth, or else the configured one.",
        &capacity,
    )?;
    each("coordinating", "1 while jobs are held or planned.", &|it| {
        Some(flag(["coordinating", "planned"].contains(&&*it.state)))
    })?;
    each("let_go", "1 while holding jobs has been found not to pay.", &|it| {
        Some(flag(it.state == "let-go"))
    })?;
    each("braking", "1 while `protect` is slowing a job.", &|it| Some(flag(it.braking)))?;
    let diagnosis =
        |it: &FilesystemStatus| status.diagnoses.iter().find(|other| other.path == it.path);
    each("calls_per_second", "Of all kinds, with those that caches serve.", &|it| {
        Some(it.calls_per_s)
    })?;
    each("lost_seconds_total", "What jobs have lost while it was slow.", &|it| Some(it.lost_s))?;
    each("latency_seconds", "The mean of the small calls that reach a server.", &|it| {
        diagnosis(it)?.latency_s
    })?;
    each(
        "slowdown_ratio",
        "Of the jobs that are slowed, against their normal; 1 while it is calm.",
        &|it| Some(diagnosis(it)?.slowdown.unwrap_or(1.0)),
    )?;
    let verdicts = status.filesystems.iter().take(MOST_FILESYSTEMS).flat_map(|it| {
        let sample = |(name, _): &(&str, _)| {
            ([printable(&it.path), name.to_string()], flag(it.verdict == *name))
        };
        Verdict::CHOICES.iter().map(sample)
    });
    metrics.add(
        "filesystem_verdict",
        "1 for the verdict that `ebbtide why` gives.",
        ["filesystem", "verdict"],
        verdicts,
    )?;
    Ok(metrics)
}
