//! Ordering, protecting and writing behind, side by side.

use ebbtide_core::policy::PolicyName;
use ebbtide_core::written::Quantity;
use ebbtide_core::{Rate, Seconds};
use ebbtide_wire::PastJob;
use serde::Serialize;

use super::Counsel;
use crate::trial::WEEK;

/// Of the time that small calls lose, `protect` wins back at least, usually and at most these shares.
const REGAINED: [f64; 3] = [0.5, 0.9, 1.0];
/// And meanwhile it slows the culprit by at most, usually and at least these.
const BRAKED: [f64; 3] = [0.3, 0.15, 0.0];
/// Writing behind saves at least this share of what is simulated. Some files cannot be absorbed.
const ABSORBED: f64 = 0.5;

#[derive(Clone, Debug, Serialize)]
pub struct Remedy {
    pub name: &'static str,
    /// Null if nothing that was given shows it.
    pub node_hours_per_week: Option<f64>,
    pub range: Option<[f64; 2]>,
    /// What to try: a line of the daemon's config, or a command.
    pub config: String,
    pub basis: &'static str,
}

/// In node-hours: the least, the likely and the most.
fn protecting(past: &[PastJob]) -> [f64; 3] {
    let sum = |of: &dyn Fn(&PastJob) -> f64| past.iter().map(of).sum::<f64>();
    let nodes = |job: &PastJob| f64::from(job.nodes.max(1));
    let bytes = |job: &PastJob| job.bytes_written as f64 + job.bytes_read as f64;
    let lost = sum(&|job| job.calls_lost_s * nodes(job));
    // Culprits are braked for as long as others' calls suffer, and those that move most are the culprits.
    let culprit_nodes = sum(&|job| bytes(job) * nodes(job)) / sum(&bytes).max(1.0);
    let braked =
        (sum(&|job| job.calls_lost_s) * culprit_nodes).min(sum(&|job| job.io_s * nodes(job)));
    [0, 1, 2].map(|it| (lost * REGAINED[it] - braked * BRAKED[it]) / 3600.0)
}

impl Counsel {
    /// Fills in the options and the config. `filesystems` and `past` are a history's.
    pub(super) fn ranked(mut self, filesystems: &[&str], past: &[PastJob]) -> Self {
        let advice = &self.advice;
        let remedy = |name, figures: Option<[f64; 3]>, config: &str, basis| {
            let weekly = figures.map(|all| all.map(|it| it * WEEK / advice.span_s));
            let (node_hours_per_week, range) =
                weekly.map(|[least, it, most]| (it, [least, most])).unzip();
            Remedy { name, node_hours_per_week, range, config: config.into(), basis }
        };
        let [least, most] = advice.node_hours_saved_range;
        let mut ordering = remedy(
            "ordering",
            Some([least, advice.node_hours_saved, most]),
            "mode = \"enforce\"",
            "simulated",
        );
        if let Some((trial, saved)) = self.trial.as_ref().and_then(|it| Some((it, it.saved?))) {
            let weekly = |share: f64| share * trial.io_node_hours_per_week;
            (ordering.node_hours_per_week, ordering.range) =
                (Some(weekly(saved.share)), Some(saved.interval.map(weekly)));
            ordering.basis = "measured by the trial";
        }
        let behind = advice.write_behind.as_ref().map(|it| {
            let beyond = it.node_hours_saved_beyond_scheduling;
            [least + beyond.min(beyond * ABSORBED), it.node_hours_saved, most + beyond]
        });
        let mut options = vec![
            ordering,
            remedy(
                "protecting",
                (!past.is_empty()).then(|| protecting(past)),
                "protect = true",
                if past.is_empty() {
                    "needs the daemon's history"
                } else {
                    "from what small calls lost"
                },
            ),
            remedy(
                "writing behind",
                behind,
                "ebbtide run --write-behind PATTERN",
                if behind.is_some() { "simulated, with ordering" } else { "not modelled here" },
            ),
        ];
        let gain = |it: &Remedy| it.node_hours_per_week.unwrap_or(f64::NEG_INFINITY);
        options.sort_by(|a, b| gain(b).total_cmp(&gain(a)));

        let quoted = |text: &str| toml::Value::from(text).to_string();
        let policy = match advice.policy.parse::<PolicyName>() {
            Ok(name) => format!("policy = \"{name}\""),
            Err(_) => format!("# Start the daemon with --policy {}", quoted(&advice.policy)),
        };
        let mode = match (&self.trial, advice.helps) {
            (Some(trial), _) if trial.is_gain() == Some(true) => "\"enforce\"",
            (Some(trial), _) if trial.is_gain().is_none() => "\"trial\"",
            (_, false) if advice.to_measure.is_empty() => "\"observe\"",
            _ if past.is_empty() => "\"observe\"  # then \"trial\", to measure the gain",
            _ => "\"trial\"  # \"enforce\", once `ebbtide savings` shows a gain",
        };
        let protects = options
            .iter()
            .any(|it| it.name == "protecting" && it.range.is_some_and(|it| it[0] > 0.0));
        let max_wait = Seconds(advice.max_wait_s).exact();
        self.config = format!("{policy}\nmode = {mode}\nmax_wait = \"{max_wait}\"\n");
        self.config += if protects { "protect = true\n" } else { "" };
        // A history's bandwidths are left for the daemon to learn.
        for path in filesystems {
            self.config += &format!("\n[[filesystem]]\npath = {}\n", quoted(path));
        }
        if filesystems.is_empty() {
            self.config += &format!(
                "\n[[filesystem]]\npath = \"/scratch\"  # your shared file system\nbandwidth = \"{}\"\n",
                Rate(advice.bytes_per_s).exact()
            );
        }
        Self { options, ..self }
    }
}
