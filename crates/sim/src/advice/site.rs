//! What advice is given on: jobs whose outcome can be told under any policy.

use ebbtide_core::policy::{PolicyMaker, PolicyName};
use ebbtide_core::units::Ordered;

use crate::scenario::{Job, Scenario};
use crate::{Outcome, PhaseRecord, simulate};

pub trait Site: Sync {
    /// One for each storage system that the jobs share.
    fn scenarios(&self) -> Vec<&Scenario>;

    /// The jobs' outcome, if each of those scenarios came out so.
    fn outcome(&self, simulated: Vec<Outcome>, is_coordinated: bool) -> Outcome;

    /// The outcome with no coordination, and the phases on each storage system.
    fn uncoordinated(&self) -> (Outcome, Vec<Vec<PhaseRecord>>);

    /// The scenarios stand for jobs that really ran, and so are only roughly right.
    fn is_recorded(&self) -> bool;

    fn under(&self, policy: &PolicyMaker) -> Outcome {
        let each = self.scenarios().into_iter().map(|it| it.under(policy));
        self.outcome(each.collect(), policy.build(&Default::default()).coordinates())
    }
}

/// A scenario with its jobs sorted and numbered, since names seed draws and order breaks ties.
pub struct Described {
    scenario: Scenario,
    names: Vec<String>,
    is_recorded: bool,
}

impl Described {
    pub fn new(scenario: &Scenario, is_recorded: bool) -> Self {
        let mut jobs = scenario.jobs().to_vec();
        // A plan knows its jobs by their names.
        let is_free = scenario.plan.is_none();
        if is_free {
            jobs.sort_by_cached_key(|job| (facts(job), job.name.clone()));
        }
        let names = jobs.iter().map(|job| job.name.clone()).collect();
        for (number, job) in jobs.iter_mut().enumerate().filter(|_| is_free) {
            job.name = number.to_string();
        }
        Self { scenario: scenario.with_jobs(jobs).rigid().into_owned(), names, is_recorded }
    }
}

fn facts(job: &Job) -> Vec<Ordered> {
    let iterations = job.iterations.map_or(f64::INFINITY, |count| count as f64);
    let sizes = [job.start.0, job.nodes.into(), job.processes.into(), job.demand.0, iterations];
    let steps = job.steps.iter().flat_map(|step| [step.compute.0, step.volume.0]);
    sizes.into_iter().chain(steps).map(Ordered).collect()
}

impl Site for Described {
    fn scenarios(&self) -> Vec<&Scenario> {
        vec![&self.scenario]
    }

    fn outcome(&self, mut simulated: Vec<Outcome>, _: bool) -> Outcome {
        let mut outcome = simulated.remove(0);
        outcome.jobs.iter_mut().zip(&self.names).for_each(|(job, name)| job.name.clone_from(name));
        outcome
    }

    fn uncoordinated(&self) -> (Outcome, Vec<Vec<PhaseRecord>>) {
        let (scenario, mut phases) = (&self.scenario, Vec::new());
        let outcome = simulate(scenario, PolicyName::None.build(&scenario.parameters), &mut phases);
        phases.retain(|phase| phase.ended_at > scenario.warmup);
        (self.outcome(vec![outcome], false), vec![phases])
    }

    fn is_recorded(&self) -> bool {
        self.is_recorded
    }
}
