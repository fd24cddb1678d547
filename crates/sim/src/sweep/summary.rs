//! The figures of each run, and their means over seeds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::Part;
use crate::bounds::Bounds;
use crate::outcome::{Outcome, tidy};

/// The names of a run's figures. New ones go at the end, since stored parts list them by position.
pub const FIGURES: [&str; 13] = [
    "system_efficiency",
    "efficiency_bound",
    "efficiency_vs_none",
    "max_dilation",
    "dilation_floor",
    "worst_job_vs_none",
    "total_io_time_s",
    "total_wait_s",
    "mean_phase_slowdown",
    "node_hours_lost",
    "phases",
    "work_per_s",
    "extra_node_hours",
];

/// Named by [`FIGURES`]. JSON has no infinity, so that is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures([Option<f64>; FIGURES.len()]);

impl Figures {
    pub(super) fn new(outcome: &Outcome, baseline: &Outcome, bounds: Bounds) -> Self {
        // Jobs that never compute have no efficiency to gain or lose.
        let gain = outcome.system_efficiency / baseline.system_efficiency;
        let figures = [
            outcome.system_efficiency,
            bounds.efficiency_bound,
            if gain.is_nan() { 1.0 } else { tidy(gain) },
            outcome.max_dilation,
            bounds.dilation_floor,
            outcome.worst_against(baseline),
            outcome.total_io_time_s,
            outcome.total_wait_s,
            outcome.mean_phase_slowdown,
            outcome.node_hours_lost,
            outcome.phases as f64,
            outcome.work_per_s,
            outcome.extra_node_hours,
        ];
        Self(figures.map(|figure| figure.is_finite().then_some(figure)))
    }

    pub fn values(&self) -> [f64; FIGURES.len()] {
        self.0.map(|figure| figure.unwrap_or(f64::INFINITY))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub mean: f64,
    /// Half the width of the mean's 95% confidence interval, by Student's t. It needs two seeds.
    pub ci95: Option<f64>,
    pub least: f64,
    pub most: f64,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let least = values.iter().copied().fold(f64::INFINITY, f64::min);
        let most = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let ci95 =
            StudentsT::new(0.0, 1.0, count - 1.0).ok().filter(|_| mean.is_finite()).map(|t| {
                let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
                let error =
                    if least == most { 0.0 } else { (squares / (count - 1.0) / count).sqrt() };
                tidy(t.inverse_cdf(0.975) * error)
            });
        Self { mean: tidy(mean), ci95, least, most }
    }
}

/// One policy under one combination of values.
#[derive(Clone, Debug, PartialEq)]
pub struct Row<'a> {
    pub policy: &'a str,
    /// One for each axis.
    pub values: Vec<&'a str>,
    pub figures: BTreeMap<&'static str, Estimate>,
}

/// Takes a whole sweep, not one shard of it.
pub fn summarise(whole: &Part) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for trials in whole.trials.chunks(whole.inputs.seeds) {
        for (index, policy) in whole.inputs.policies.iter().enumerate() {
            let runs: Vec<_> = trials.iter().map(|trial| trial.figures[index].values()).collect();
            let estimate = |figure: usize| {
                Estimate::of(&runs.iter().map(|run| run[figure]).collect::<Vec<_>>())
            };
            rows.push(Row {
                policy,
                values: whole.inputs.values_of(trials[0].number),
                figures: FIGURES.into_iter().zip((0..).map(estimate)).collect(),
            });
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        // The standard error is 1/√3, and the table gives t = 4.303 for two degrees of freedom.
        let estimate = Estimate::of(&[1.0, 2.0, 3.0]);
        assert_eq!((estimate.mean, estimate.least, estimate.most), (2.0, 1.0, 3.0));
        assert!((estimate.ci95.unwrap() - 4.303 / 3f64.sqrt()).abs() < 1e-3);
        assert_eq!(Estimate::of(&[5.0]).ci95, None);
    }
}
