//! Δ-graphs (Dorier et al. 2014): two phases' times, against the delay from the first to the second.

use ebbtide_core::policy::Policy;
use ebbtide_core::{Bytes, Seconds, TargetId};

use crate::scenario::{Job, Scenario, Step, Storage};
use crate::{Refusal, simulate};

/// One phase each of jobs A and B.
pub struct Pair {
    scenario: Scenario,
}

impl Pair {
    /// Takes the first phase of each of the scenario's two jobs, and no background load.
    pub fn of(scenario: &Scenario) -> Result<Self, Refusal> {
        let count = scenario.jobs().len();
        if count != 2 {
            return Err(Refusal(format!(
                "a Δ-graph is of two jobs, and this scenario has {count}"
            )));
        }
        let one_phase = |job: &Job| {
            let step = job.steps.iter().find(|step| step.volume > Bytes::ZERO);
            let volume =
                step.ok_or_else(|| Refusal(format!("job {:?} has no I/O", job.name)))?.volume;
            Ok(Job {
                start: Seconds::ZERO,
                steps: [Step { compute: Seconds::ZERO, volume }].into(),
                iterations: Some(1),
                volume_variation: 0.0,
                ..job.clone()
            })
        };
        let jobs = scenario.jobs().iter().map(one_phase).collect::<Result<_, Refusal>>()?;
        let mut scenario = scenario.with_jobs(jobs);
        (scenario.horizon, scenario.warmup) = (Seconds::UNLIMITED, Seconds::ZERO);
        scenario.background.clear();
        Ok(Self { scenario })
    }

    pub fn scenario(&self) -> &Scenario {
        &self.scenario
    }

    pub fn volumes(&self) -> [Bytes; 2] {
        [0, 1].map(|index| self.scenario.jobs()[index].steps[0].volume)
    }

    /// The pair on one host and one file system, where each job takes this long alone and the
    /// faster of them fills the storage.
    #[must_use]
    pub fn as_measured(&self, alone: [Seconds; 2]) -> Self {
        let rates = [0, 1].map(|index| self.volumes()[index] / alone[index]);
        let jobs = self.scenario.jobs().iter().zip(rates).map(|(job, demand)| Job {
            demand,
            nodes: 1,
            write_behind: None,
            targets: [TargetId(0)].into(),
            ..job.clone()
        });
        let mut scenario = self.scenario.with_jobs(jobs.collect());
        let bandwidth = rates[0].max(rates[1]);
        scenario.storage = Storage { targets: 1, bandwidth, buffer: None, ..scenario.storage };
        Self { scenario }
    }

    pub fn times_alone(&self) -> [Seconds; 2] {
        [0, 1].map(|index| self.scenario.profiles()[index].length)
    }

    /// When A and B start, if B starts `delay` after A. A negative delay puts B first.
    pub fn starts(delay: Seconds) -> [Seconds; 2] {
        [delay * -1.0, delay].map(|start| start.max(Seconds::ZERO))
    }

    /// The I/O times of A and B.
    pub fn times(&self, delay: Seconds, policy: Box<dyn Policy>) -> [Seconds; 2] {
        let jobs = self.scenario.jobs().iter().zip(Self::starts(delay));
        let jobs = jobs.map(|(job, start)| Job { start, ..job.clone() }).collect();
        let outcome = simulate(&self.scenario.with_jobs(jobs), policy, &mut ());
        [0, 1].map(|index| Seconds(outcome.jobs[index].io_time_s))
    }
}
