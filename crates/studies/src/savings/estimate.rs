//! What coordination has saved, or would have: jobs' recorded phases are run again in the simulator,
//! the other way from how they really ran.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_core::policy::PolicyName;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_sim::scenario::{Job, Step};
use ebbtide_sim::{Scenario, simulate};
use ebbtide_wire::PastJob;
use ebbtide_wire::{LoggedPhase, target_mark};
use serde::Serialize;

/// Busy spells shorter than this say little of the bandwidth.
const SHORTEST_SPELL: f64 = 0.1;

/// A job's I/O time on storage, waits included. One of the two was measured, and one is simulated.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Saving {
    pub uncoordinated_s: f64,
    pub coordinated_s: f64,
}

pub struct Estimate {
    /// By job, as given.
    pub jobs: Vec<Saving>,
    /// What each file system was seen to deliver.
    pub bandwidths: BTreeMap<String, Rate>,
}

/// A job's index, and its phases on one target.
type Use<'a> = (usize, Vec<&'a LoggedPhase>);

/// Phases that the page cache served count as computing.
pub fn estimate(jobs: &[PastJob], policy: PolicyName) -> Estimate {
    let mut targets = BTreeMap::<u32, BTreeMap<usize, Vec<&LoggedPhase>>>::new();
    for (index, job) in jobs.iter().enumerate() {
        for phase in job.phases.iter().filter(|phase| !phase.cached) {
            targets.entry(phase.target).or_default().entry(index).or_default().push(phase);
        }
    }
    let mut estimate =
        Estimate { jobs: vec![Saving::default(); jobs.len()], bandwidths: BTreeMap::new() };
    for (target, uses) in targets {
        let mut uses: Vec<Use> = uses.into_iter().collect();
        uses.iter_mut()
            .for_each(|(_, phases)| phases.sort_by(|a, b| a.start_s.total_cmp(&b.start_s)));
        let (bandwidth, lone_rates) = survey(jobs, &uses);
        let origin =
            uses.iter().map(|(index, _)| jobs[*index].started_at_s).fold(f64::INFINITY, f64::min);
        let replay = |(index, phases): &Use| {
            replayed(&jobs[*index], origin, phases, bandwidth, lone_rates.get(index))
        };
        let scenario = Scenario::of(bandwidth, uses.iter().map(replay).collect());
        let [plain, ordered] = [PolicyName::None, policy]
            .map(|it| simulate(&scenario, it.build(&scenario.parameters), &mut ()));
        // Ebbtide lets go where it sees no gain, and can claim only as much as it has held jobs back.
        let enforced = || uses.iter().zip(&ordered.jobs).filter(|(it, _)| jobs[it.0].enforced);
        let waited: f64 = enforced().flat_map(|(it, _)| &it.1).map(|phase| phase.wait_s).sum();
        let acted = (waited / enforced().map(|(_, it)| it.wait_s).sum::<f64>().max(1e-9)).min(1.0);
        for (((index, phases), plain), ordered) in uses.iter().zip(plain.jobs).zip(ordered.jobs) {
            let measured: f64 = phases.iter().map(|phase| phase.end_s - phase.start_s).sum();
            // Whatever the model gets wrong of a job, it gets wrong both ways.
            let (saving, ratio) = (&mut estimate.jobs[*index], ordered.io_time_s / plain.io_time_s);
            let ratio = if ratio.is_normal() { ratio } else { 1.0 };
            let [before, after] = if jobs[*index].enforced {
                [1.0 + (1.0 / ratio - 1.0) * acted, 1.0]
            } else {
                [1.0, ratio]
            };
            saving.uncoordinated_s += measured * before;
            saving.coordinated_s += measured * after;
        }
        let names = uses.iter().flat_map(|(index, _)| &jobs[*index].filesystems);
        let name = names.into_iter().find(|name| target_mark(&[name]) == target);
        estimate
            .bandwidths
            .insert(name.cloned().unwrap_or(format!("targets {target:08x}")), bandwidth);
    }
    estimate
}

/// The target's bandwidth, and the most that each job reached while it had the target to itself.
fn survey(jobs: &[PastJob], uses: &[Use]) -> (Rate, BTreeMap<usize, Rate>) {
    struct Spell {
        from: f64,
        to: f64,
        bytes: f64,
        only: Option<usize>,
    }
    let mut spells = Vec::from_iter(uses.iter().flat_map(|(index, phases)| {
        let start = jobs[*index].started_at_s;
        phases.iter().map(move |it| Spell {
            from: start + it.start_s,
            to: start + it.end_s,
            bytes: it.bytes as f64,
            only: Some(*index),
        })
    }));
    spells.sort_by(|a, b| a.from.total_cmp(&b.from));
    spells.dedup_by(|next, spell| {
        let is_same = next.from < spell.to;
        if is_same {
            *spell = Spell {
                to: spell.to.max(next.to),
                bytes: spell.bytes + next.bytes,
                only: None,
                ..*spell
            };
        }
        is_same
    });
    let rate = |spell: &Spell| Rate(spell.bytes / (spell.to - spell.from).max(SHORTEST_SPELL));
    let mut lone_rates = BTreeMap::new();
    for (index, spell) in spells
        .iter()
        .filter(|it| it.to - it.from > SHORTEST_SPELL)
        .filter_map(|it| Some((it.only?, it)))
    {
        lone_rates
            .entry(index)
            .and_modify(|most: &mut Rate| *most = most.max(rate(spell)))
            .or_insert(rate(spell));
    }
    // The rate that the quickest tenth of the busy time reached.
    spells.sort_by(|a, b| rate(b).0.total_cmp(&rate(a).0));
    let mut left = spells.iter().map(|spell| spell.to - spell.from).sum::<f64>() * 0.1;
    let quick = spells.iter().find(|spell| {
        left -= spell.to - spell.from;
        left <= 0.0
    });
    (quick.map_or(Rate(1.0), rate), lone_rates)
}

fn replayed(
    job: &PastJob,
    origin: f64,
    phases: &[&LoggedPhase],
    bandwidth: Rate,
    lone_rate: Option<&Rate>,
) -> Job {
    let mut free_at = 0.0;
    let steps: Arc<[Step]> = (phases.iter())
        .map(|phase| {
            let compute = Seconds((phase.start_s - free_at).max(0.0));
            free_at = phase.end_s.max(free_at);
            Step { compute, volume: Bytes::from(phase.bytes) }
        })
        .collect();
    let processes = phases.iter().map(|phase| phase.processes).max().unwrap_or(1).max(1);
    // Each process alternates between its own work and the storage's.
    let own_work: f64 =
        phases.iter().filter_map(|it| Some(it.bytes as f64 / f64::from(it.potential?))).sum();
    let bytes: Bytes = steps.iter().map(|step| step.volume).sum();
    let paced = bytes / (Seconds(own_work) + bytes / (bandwidth * f64::from(processes)));
    let reached = phases
        .iter()
        .map(|it| Rate(it.bytes as f64 / (it.end_s - it.start_s).max(1e-3)))
        .fold(Rate::ZERO, Rate::max);
    let demand = lone_rate.copied().unwrap_or(paced).max(reached);
    Job {
        name: job.id.to_string(),
        nodes: job.nodes.max(1),
        processes,
        start: Seconds(job.started_at_s - origin),
        demand: if demand >= bandwidth * 0.85 { Rate::UNLIMITED } else { demand },
        ..Job::plain(String::new(), steps)
    }
}
