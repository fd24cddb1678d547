//! Checks a plan against the rules alone. It shares no logic with the planners.

use super::{Instance, Periodic, Plan, Problem};
use crate::units::{Bytes, Ordered, Rate, Seconds};

/// Rounding error that is let pass, as a share of the period or of a rate.
const ROUNDING: f64 = 1e-9;

/// The first broken rule, in words for the user.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Flaw(pub(super) String);

pub fn check(problem: &Problem, plan: &Plan) -> Result<(), Flaw> {
    let period = plan.period.0;
    if !(period > 0.0 && period.is_finite()) {
        return Err(Flaw("the period must be more than zero".into()));
    }
    if plan.instances.len() != problem.jobs.len() {
        return Err(Flaw("the plan is for another number of jobs".into()));
    }
    for (job, instances) in problem.jobs.iter().zip(&plan.instances) {
        check_job(job, instances, period)
            .map_err(|cause| Flaw(format!("job {:?} {cause}", job.name)))?;
    }
    (0..problem.bandwidths.len()).try_for_each(|target| check_target(problem, plan, target))
}

fn check_job(job: &Periodic, instances: &[Instance], period: f64) -> Result<(), String> {
    let first = instances.first().ok_or("has no instance")?.compute_start_s;
    if !(0.0..=period).contains(&first) {
        return Err("must start its first instance within the period".into());
    }
    let is_in_order = |earlier: f64, later: f64| earlier <= later + period * ROUNDING;
    let mut busy_until = first;
    for (instance, number) in instances.iter().zip(1..) {
        let flaw = |cause: &str| Err(format!("{cause} in instance {number}"));
        if !is_in_order(busy_until, instance.compute_start_s) {
            return flaw("computes before its last transfer has ended");
        }
        busy_until = instance.compute_start_s + job.compute.0;
        let mut moved = 0.0;
        for transfer in &instance.transfers {
            if !(is_in_order(busy_until, transfer.start_s) && transfer.start_s < transfer.end_s) {
                return flaw("has a transfer that is out of order, or starts while it computes");
            } else if !(f64::MIN_POSITIVE..=job.rate.0 * (1.0 + ROUNDING))
                .contains(&transfer.bytes_per_s)
            {
                return flaw(&format!("has a rate that is not from 0 to its {}", job.rate));
            }
            busy_until = transfer.end_s;
            moved += (transfer.end_s - transfer.start_s) * transfer.bytes_per_s;
        }
        if !(-1e-5..1e-5).contains(&(moved / job.volume.0 - 1.0)) {
            return flaw(&format!("moves {} and not its {}", Bytes(moved), job.volume));
        }
    }
    is_in_order(busy_until, first + period)
        .then_some(())
        .ok_or("is not done when its next period begins".into())
}

fn check_target(problem: &Problem, plan: &Plan, target: usize) -> Result<(), Flaw> {
    let (period, bandwidth) = (plan.period.0, problem.bandwidths[target]);
    let mut changes: Vec<(f64, f64)> = vec![(period, 0.0)];
    for (job, instances) in problem.jobs.iter().zip(&plan.instances) {
        if !job.targets.iter().any(|on| on.index() == target) {
            continue;
        }
        for transfer in instances.iter().flat_map(|instance| &instance.transfers) {
            let rate = transfer.bytes_per_s / job.targets.len() as f64;
            let start = transfer.start_s % period;
            let end = start + (transfer.end_s - transfer.start_s);
            changes.extend([(start, rate), (end.min(period), -rate)]);
            if end > period {
                changes.extend([(0.0, rate), (end - period, -rate)]);
            }
        }
    }
    changes.sort_by_key(|(at, _)| Ordered(*at));
    let mut total = 0.0;
    for pair in changes.windows(2) {
        total += pair[0].1;
        let lasts = pair[1].0 - pair[0].0 > period * ROUNDING * 1e-3;
        if lasts && total > bandwidth.0 * (1.0 + ROUNDING) {
            let (at, total) = (Seconds(pair[0].0), Rate(total));
            return Err(Flaw(format!("at {at} the jobs ask for {total} of {bandwidth}")));
        }
    }
    Ok(())
}
