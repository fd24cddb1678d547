//! A scenario's jobs as a planner sees them.

use std::collections::HashSet;
use std::sync::Arc;

use ebbtide_core::plan::{Periodic, Plan, Problem};
use ebbtide_core::{Bytes, Rate, Seconds};

use crate::Refusal;
use crate::scenario::{Job, Scenario};

/// A listed phase is planned if it has this share of the job's largest.
const PLANNED_SHARE: f64 = 0.25;

impl Scenario {
    /// What a plan may count on from each target: what background load leaves while it is on.
    pub fn plannable_bandwidth(&self) -> Rate {
        let taken: Rate = self.background.iter().map(|load| load.rate).sum();
        (self.storage.bandwidth - taken / self.storage.targets as f64).min(self.storage.intake())
    }

    /// The mean of the job's large phases. The time of its small ones counts as computing. None if
    /// the job moves nothing, writes behind, or runs outside Ebbtide.
    pub fn periodic(&self, job: &Job) -> Option<Periodic> {
        let rate = job.demand.min(self.plannable_bandwidth() * job.targets.len() as f64);
        let largest = job.steps.iter().map(|step| step.volume).fold(Bytes::ZERO, Bytes::max);
        let (mut compute, mut volume, mut count) = (Seconds::ZERO, Bytes::ZERO, 0.0);
        for step in job.steps.iter() {
            compute += step.compute;
            if step.volume >= largest * PLANNED_SHARE {
                (volume, count) = (volume + step.volume, count + 1.0);
            } else {
                compute += step.volume / rate;
            }
        }
        let is_direct = job.absorbs_on(&self.storage).is_none();
        (job.scheduled && is_direct && largest > Bytes::ZERO).then(|| Periodic {
            name: job.name.clone(),
            nodes: job.nodes,
            compute: compute / count,
            slack: Seconds::ZERO,
            volume: volume / count,
            rate,
            targets: job.targets.clone(),
        })
    }

    /// These jobs, side by side on the scenario's platform.
    pub fn problem_of(&self, jobs: Vec<Periodic>) -> Problem {
        Problem {
            bandwidths: vec![self.plannable_bandwidth(); self.storage.targets],
            nodes: self.nodes.max(jobs.iter().map(|job| u64::from(job.nodes)).sum()) as f64,
            jobs,
        }
    }

    /// Has `periodic` follow this plan in the place of its own. Its jobs are matched by name.
    pub fn follow(&mut self, problem: Problem, plan: Plan) -> Result<(), Refusal> {
        let names: HashSet<&str> = self.jobs().iter().map(|job| job.name.as_str()).collect();
        if let Some(stranger) = problem.jobs.iter().find(|job| !names.contains(job.name.as_str())) {
            return Err(Refusal(format!("the scenario lacks the plan's job {:?}", stranger.name)));
        }
        self.plan = Some(Arc::new((problem, plan)));
        Ok(())
    }

    /// If the jobs never all run at once, the moment at which they ask most of the storage, and the
    /// scenario with those that run then.
    pub fn busiest_moment(&self) -> Option<(Seconds, Self)> {
        let end = |job: &Job| {
            job.start
                + job.period(&self.storage) * job.iterations.map_or(f64::INFINITY, |it| it as f64)
        };
        let duties = self.jobs().iter().filter_map(|job| {
            let periodic = self.periodic(job)?;
            Some((job, periodic.volume / periodic.period() / self.plannable_bandwidth()))
        });
        // A job counts for a little even if it moves next to nothing, so that several beat one.
        let changes = duties
            .flat_map(|(job, duty)| [(job.start, duty.sqrt(), 1), (end(job), -duty.sqrt(), -1)]);
        let mut changes = Vec::from_iter(changes);
        changes.sort_by(|a, b| a.0.0.total_cmp(&b.0.0).then(a.2.cmp(&b.2)));
        let (mut load, mut running, mut busiest) = (0.0, 0, (false, 0.0, Seconds::ZERO));
        for &(at, duty, change) in &changes {
            (load, running) = (load + duty, running + change);
            if running * 2 == changes.len() as i64 {
                return None;
            } else if change > 0 && (running > 1, load) > (busiest.0, busiest.1) {
                busiest = (running > 1, load, at);
            }
        }
        let at = busiest.2;
        let jobs = self.jobs().iter().filter(|job| job.start <= at && at < end(job));
        (!changes.is_empty()).then(|| (at, self.with_jobs(jobs.cloned().collect())))
    }

    /// All the jobs that can be planned, whenever they start and end.
    pub fn problem(&self) -> Problem {
        self.problem_of(self.jobs().iter().filter_map(|job| self.periodic(job)).collect())
    }
}
