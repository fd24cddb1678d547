//! Weighted sharing between classes: the first phase of each runs beside the others.

use super::sharing::Storage;
use crate::model::{Grant, Phase};
use crate::units::Rate;

/// Raises the phases' rates in proportion to their weights, each until it has all that it can use
/// or one of its targets is full. The rates are taken from `storage`.
pub(super) fn share(storage: &mut Storage, phases: &[(&Phase, f64)]) -> Vec<Grant> {
    let mut rates = vec![Rate::ZERO; phases.len()];
    let is_sated = |phase: &Phase, rate: Rate| rate >= phase.rate_alone() * (1.0 - 1e-9);
    let mut rising: Vec<usize> = (0..phases.len()).collect();
    let mut pull = vec![0.0; storage.len()];
    // Each round sates a phase or fills a target.
    while !rising.is_empty() {
        pull.fill(0.0);
        let mut step = f64::INFINITY;
        for (index, (phase, weight)) in rising.iter().map(|index| (*index, phases[*index])) {
            step = step.min((phase.rate_alone() - rates[index]).0 / weight);
            for &target in phase.targets.iter() {
                pull[target.index()] += weight / phase.targets.len() as f64;
                step = step.min(storage.spare(target).0 / pull[target.index()]);
            }
        }
        for &index in &rising {
            let (phase, weight) = phases[index];
            rates[index] += Rate(step * weight);
            storage.take(&phase.targets, Rate(step * weight));
        }
        rising.retain(|&index| {
            let phase = phases[index].0;
            !is_sated(phase, rates[index])
                && !phase.targets.iter().any(|target| storage.is_full(*target))
        });
    }
    let grant = |((phase, _), rate): (&(&Phase, f64), Rate)| {
        if is_sated(phase, rate) { Grant::Open } else { Grant::Limit(rate) }
    };
    phases.iter().zip(rates).map(grant).collect()
}
