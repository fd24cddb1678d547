//! A plan as it is printed and saved: JSON that holds all that is needed to check it again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Flaw, Instance, MOST_JOBS, Periodic, Plan, Problem, check};
use crate::model::TargetId;
use crate::units::{Bytes, Rate, Seconds};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanFile {
    pub version: u32,
    pub period_s: f64,
    #[serde(default)]
    pub system_efficiency: f64,
    #[serde(default)]
    pub max_dilation: f64,
    pub nodes: f64,
    /// The bandwidth of each target.
    pub targets_bytes_per_s: Vec<f64>,
    pub jobs: Vec<PlannedJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedJob {
    pub name: String,
    pub nodes: u32,
    pub compute_s: f64,
    pub slack_s: f64,
    pub bytes: f64,
    /// What it reaches alone.
    pub max_bytes_per_s: f64,
    pub targets: Vec<u32>,
    #[serde(default)]
    pub dilation: f64,
    pub instances: Vec<Instance>,
}

impl PlanFile {
    /// Only a plan that passes the checker has a file.
    pub fn new(problem: &Problem, plan: Plan) -> Result<Self, Flaw> {
        check(problem, &plan)?;
        let figures = plan.figures(problem);
        let job = |(job, instances): (&Periodic, Vec<Instance>)| PlannedJob {
            name: job.name.clone(),
            nodes: job.nodes,
            compute_s: job.compute.0,
            slack_s: job.slack.0,
            bytes: job.volume.0,
            max_bytes_per_s: job.rate.0,
            targets: job.targets.iter().map(|target| target.0).collect(),
            dilation: job.dilation(plan.period, instances.len()),
            instances,
        };
        Ok(Self {
            version: FORMAT,
            period_s: figures.period_s,
            system_efficiency: figures.system_efficiency,
            max_dilation: figures.max_dilation,
            nodes: problem.nodes,
            targets_bytes_per_s: problem.bandwidths.iter().map(|rate| rate.0).collect(),
            jobs: problem.jobs.iter().zip(plan.instances).map(job).collect(),
        })
    }

    /// Checks what has been read.
    pub fn open(self) -> Result<(Problem, Plan), Flaw> {
        if !(1..=MOST_JOBS).contains(&self.jobs.len()) || self.targets_bytes_per_s.len() > 4096 {
            return Err(Flaw(format!(
                "a plan holds 1 to {MOST_JOBS} jobs, and 4096 targets at most"
            )));
        }
        let bandwidths: Vec<Rate> = self.targets_bytes_per_s.into_iter().map(Rate).collect();
        let (mut jobs, mut instances) = (Vec::<Periodic>::new(), Vec::new());
        for job in self.jobs {
            let flaw = |cause: &str| Err(Flaw(format!("job {:?} {cause}", job.name)));
            let targets = BTreeSet::from_iter(job.targets);
            if targets.last().is_none_or(|last| *last as usize >= bandwidths.len()) {
                return flaw("needs `targets` that the plan has");
            } else if job.compute_s < 0.0 || job.slack_s < 0.0 {
                return flaw("has a negative `compute_s` or `slack_s`");
            } else if jobs.iter().any(|other| other.name == job.name) {
                return flaw("is listed twice");
            }
            jobs.push(Periodic {
                name: job.name,
                nodes: job.nodes,
                compute: Seconds(job.compute_s),
                slack: Seconds(job.slack_s),
                volume: Bytes(job.bytes),
                rate: Rate(job.max_bytes_per_s),
                targets: targets.into_iter().map(TargetId).collect(),
            });
            instances.push(job.instances);
        }
        let problem = Problem { bandwidths, nodes: self.nodes, jobs };
        let plan = Plan { period: Seconds(self.period_s), instances };
        check(&problem, &plan).map(|()| (problem, plan))
    }
}
