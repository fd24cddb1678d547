//! What a run measured.

use std::ops::Sub;

use ebbtide_core::{Bytes, Seconds};
use serde::Serialize;

use crate::scenario::Scenario;

/// Running totals for one job.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// Since the job's start.
    pub elapsed: Seconds,
    pub computed: Seconds,
    pub io_time: Seconds,
    /// What the same I/O takes alone.
    pub io_alone: Seconds,
    pub wait: Seconds,
    pub bytes: Bytes,
    /// The part of those that was read, in phases that have ended.
    pub read: Bytes,
    /// Those that have ended, and the sum of their slowdowns.
    pub phases: u64,
    pub slowdowns: f64,
    /// In node-seconds.
    pub lent: Seconds,
    pub resizes: u64,
    /// The most that it has had on local storage, if it writes behind.
    pub local_peak: Option<Bytes>,
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            elapsed: self.elapsed - earlier.elapsed,
            computed: self.computed - earlier.computed,
            io_time: self.io_time - earlier.io_time,
            io_alone: self.io_alone - earlier.io_alone,
            wait: self.wait - earlier.wait,
            bytes: self.bytes - earlier.bytes,
            read: self.read - earlier.read,
            phases: self.phases - earlier.phases,
            slowdowns: self.slowdowns - earlier.slowdowns,
            lent: self.lent - earlier.lent,
            resizes: self.resizes - earlier.resizes,
            local_peak: self.local_peak,
        }
    }
}

/// In JSON an infinite dilation, that of a job which got nothing done, is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Outcome {
    pub system_efficiency: f64,
    pub max_dilation: f64,
    pub total_io_time_s: f64,
    pub total_wait_s: f64,
    pub mean_phase_slowdown: f64,
    pub node_hours_lost: f64,
    /// The computing done each second, in seconds of one node at its job's own size.
    pub work_per_s: f64,
    pub extra_node_hours: f64,
    pub resizes: u64,
    pub phases: u64,
    /// When the last job ended, or the horizon.
    pub end_s: f64,
    /// Of logins' small calls, where the scenario has them: their mean time against that on idle storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login_slowdown: Option<f64>,
    pub jobs: Vec<JobOutcome>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct JobOutcome {
    pub name: String,
    pub dilation: f64,
    pub io_time_s: f64,
    pub wait_s: f64,
    /// Null if none of its phases ended.
    pub mean_phase_slowdown: Option<f64>,
    pub node_hours_lost: f64,
    pub extra_node_hours: f64,
    pub resizes: u64,
    pub phases: u64,
    pub bytes: f64,
    pub bytes_read: f64,
    pub nodes: u32,
    pub targets: u32,
    pub start_s: f64,
    /// Null if it had not ended by the horizon.
    pub end_s: Option<f64>,
    /// The most local space that it used, if it was to write behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_bytes_per_node: Option<f64>,
}

impl JobOutcome {
    /// To other jobs, by its own clock.
    pub fn lost_s(&self) -> f64 {
        self.node_hours_lost * 3600.0 / f64::from(self.nodes)
    }
}

/// Rounds to this many significant digits.
pub fn rounded(number: f64, digits: usize) -> f64 {
    // Printing is slow. These powers of ten are exact, so dividing by one gives what reading would.
    let places = digits as f64 - 1.0 - number.abs().log10().floor();
    if number == 0.0 {
        return 0.0;
    } else if digits <= 12 && (0.0..=22.0).contains(&places) {
        let scale = 10f64.powi(places as i32);
        return (number * scale).round_ties_even() / scale;
    }
    format!("{:.*e}", digits - 1, number + 0.0).parse().expect("a printed number reads back")
}

/// Drops the last digits, which are rounding error.
pub(crate) fn tidy(number: f64) -> f64 {
    rounded(number, 12)
}

impl Scenario {
    /// What system efficiency is divided by.
    pub(crate) fn counted_nodes(&self) -> f64 {
        self.nodes.max(self.jobs().iter().map(|job| u64::from(job.nodes)).sum()) as f64
    }
}

impl Outcome {
    /// Takes each job's tally since the warm-up, and when it ended.
    pub(crate) fn new(
        scenario: &Scenario,
        end: Seconds,
        tallies: impl Iterator<Item = (Tally, Option<Seconds>)>,
    ) -> Self {
        let mean = |sum: f64, count: u64| (count > 0).then(|| tidy(sum / count as f64));
        let (mut computing, mut work, mut slowdowns, mut jobs) = (0.0, 0.0, 0.0, Vec::new());
        for (((tally, end), job), profile) in tallies.zip(scenario.jobs()).zip(scenario.profiles())
        {
            let mut dilation = 1.0;
            if tally.elapsed > Seconds::ZERO {
                // The sum is exact for a job that keeps its size, where the clock has rounded.
                let took = if tally.resizes > 0 || tally.lent.0 > 0.0 {
                    tally.elapsed
                } else {
                    tally.computed + tally.io_time
                };
                dilation = took / (tally.computed + tally.io_alone);
                work += f64::from(job.nodes) * (tally.computed / tally.elapsed);
                computing += f64::from(job.nodes) * profile.compute_share / dilation;
            }
            slowdowns += tally.slowdowns;
            let lost = tally.io_time - tally.io_alone;
            let lost = if lost < tally.elapsed * 1e-11 { Seconds::ZERO } else { lost };
            jobs.push(JobOutcome {
                name: job.name.clone(),
                dilation: tidy(dilation),
                io_time_s: tidy(tally.io_time.0),
                wait_s: tidy(tally.wait.0),
                mean_phase_slowdown: mean(tally.slowdowns, tally.phases),
                node_hours_lost: tidy(f64::from(job.nodes) * lost.0 / 3600.0),
                extra_node_hours: tidy(tally.lent.0 / 3600.0),
                resizes: tally.resizes,
                phases: tally.phases,
                bytes: tidy(tally.bytes.0).round(),
                bytes_read: tally.read.0.round(),
                nodes: job.nodes,
                targets: job.width,
                start_s: job.start.0,
                end_s: end.map(|at| tidy(at.0)),
                local_bytes_per_node: job.write_behind.map(|_| {
                    tidy(tally.local_peak.unwrap_or_default().0 / f64::from(job.nodes)).ceil()
                }),
            });
        }
        let total = |figure: fn(&JobOutcome) -> f64| tidy(jobs.iter().map(figure).sum());
        let phases = jobs.iter().map(|job| job.phases).sum();
        Self {
            system_efficiency: tidy(computing / scenario.counted_nodes()),
            max_dilation: jobs.iter().map(|job| job.dilation).reduce(f64::max).unwrap_or(1.0),
            total_io_time_s: total(|job| job.io_time_s),
            total_wait_s: total(|job| job.wait_s),
            mean_phase_slowdown: mean(slowdowns, phases).unwrap_or(1.0),
            node_hours_lost: total(|job| job.node_hours_lost),
            work_per_s: tidy(work),
            extra_node_hours: total(|job| job.extra_node_hours),
            resizes: jobs.iter().map(|job| job.resizes).sum(),
            phases,
            end_s: tidy(end.0),
            login_slowdown: None,
            jobs,
        }
    }

    /// The highest ratio of a job's dilation here to its dilation in `baseline`.
    pub fn worst_against(&self, baseline: &Self) -> f64 {
        let ratios = self.jobs.iter().zip(&baseline.jobs).map(|(a, b)| a.dilation / b.dilation);
        tidy(ratios.fold(0.0, f64::max))
    }
}
