//! What an uncoordinated run shows: how often phases meet, when it is worst, and who is to blame.

use std::collections::BTreeMap;

use ebbtide_core::Seconds;
use serde::Serialize;

use super::Site;
use super::effect::life;
use crate::outcome::JobOutcome;
use crate::{Outcome, PhaseRecord};

/// A phase has been slowed if it takes this many times as long as alone.
const SLOWED: f64 = 1.1;
/// The run is cut into about this many stretches.
const STRETCHES: f64 = 200.0;
const MOST_MOMENTS: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Collisions {
    /// That some job is doing I/O at any one moment, by the formula of Dorier et al. (2014).
    pub probability_of_concurrent_access: f64,
    /// The mean over jobs of their share of time in I/O, alone.
    pub io_share: f64,
    pub mean_running_jobs: f64,
    pub phases: u64,
    /// Of phases: those that meet another job's, and those that take over a tenth longer.
    pub overlapping_share: f64,
    pub slowed_share: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Moment {
    pub start_s: f64,
    pub end_s: f64,
    pub node_hours_lost: f64,
    /// Those that moved most then, the first few.
    pub jobs: Vec<String>,
    pub job_count: usize,
}

pub struct Findings {
    pub collisions: Collisions,
    /// By job, the node-hours that others lost to it.
    pub caused: Vec<f64>,
    pub worst_moments: Vec<Moment>,
    /// The node-hours lost in each stretch of this length.
    pub stretch: Seconds,
    pub losses: Vec<f64>,
}

fn node_hours_lost(jobs: &[JobOutcome], phase: &PhaseRecord) -> f64 {
    let lost = (phase.ended_at - phase.asked_at - phase.alone).0;
    // Less than that is the clock's rounding.
    let lost = if lost > phase.ended_at.0 * 1e-11 { lost } else { 0.0 };
    lost * f64::from(jobs[phase.job.index()].nodes) / 3600.0
}

/// When each of these spans begins or ends, in order, with ends first.
fn edges(spans: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, bool, u32)> {
    let spans = spans.zip(0..).filter(|((from, to), _)| to > from);
    let mut edges =
        Vec::from_iter(spans.flat_map(|((from, to), it)| [(from, true, it), (to, false, it)]));
    edges.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    edges
}

impl Findings {
    /// With the outcome that they are of.
    pub fn of(site: &dyn Site, warmup: Seconds) -> (Outcome, Self) {
        let (outcome, systems) = site.uncoordinated();
        let (jobs, mut caused, mut overlapping) =
            (&outcome.jobs[..], vec![0.0; outcome.jobs.len()], 0);
        for phases in &systems {
            let (blamed, count) = blame(jobs, phases);
            caused.iter_mut().zip(blamed).for_each(|(all, part)| *all += part);
            overlapping += count;
        }
        let phases = &systems.into_iter().reduce(|a, b| [a, b].concat()).unwrap_or_default()[..];
        let is_slowed =
            |it: &&PhaseRecord| it.ended_at - it.asked_at > it.alone * SLOWED + it.ended_at * 1e-11;
        let share = |count: usize| count as f64 / phases.len().max(1) as f64;
        let in_io = |job: &JobOutcome| {
            let lost = job.lost_s();
            ((job.io_time_s - lost) / (life(job, &outcome, warmup) - lost).max(1e-9))
                .clamp(0.0, 1.0)
        };
        let io_share = jobs.iter().map(in_io).sum::<f64>() / jobs.len() as f64;
        let (mut running, mut last, mut busy, mut quiet, mut job_time) = (0, 0.0, 0.0, 0.0, 0.0);
        let lives =
            outcome.jobs.iter().map(|job| (job.start_s, job.end_s.unwrap_or(outcome.end_s)));
        for (at, begins, _) in edges(lives) {
            // Time with no job at all is a gap in the logs, as often as an idle machine.
            let time = if running > 0 { at - last } else { 0.0 };
            (busy, job_time) = (busy + time, job_time + time * f64::from(running));
            quiet += time * (1.0 - io_share).powi(running);
            (last, running) = (at, running + if begins { 1 } else { -1 });
        }
        let busy = f64::max(busy, f64::MIN_POSITIVE);
        let stretch = Seconds((outcome.end_s / STRETCHES).max(1e-6));
        let mut losses = vec![0.0; STRETCHES as usize];
        for phase in phases {
            let index = ((phase.asked_at + phase.ended_at) / 2.0 / stretch) as usize;
            losses[index.min(STRETCHES as usize - 1)] += node_hours_lost(jobs, phase);
        }
        let findings = Self {
            collisions: Collisions {
                probability_of_concurrent_access: (1.0 - quiet / busy).clamp(0.0, 1.0),
                io_share,
                mean_running_jobs: job_time / busy,
                phases: phases.len() as u64,
                overlapping_share: share(overlapping),
                slowed_share: share(phases.iter().filter(is_slowed).count()),
            },
            caused,
            worst_moments: worst_moments(jobs, phases, stretch.min(Seconds(3600.0))),
            stretch,
            losses,
        };
        (outcome, findings)
    }
}

/// What each phase loses is laid at the door of those beside it, by the bandwidth that they take.
/// Also returns how many phases had another beside them.
fn blame(jobs: &[JobOutcome], phases: &[PhaseRecord]) -> (Vec<f64>, usize) {
    let rates = |phase: &PhaseRecord| {
        let time = (phase.ended_at - phase.asked_at).0;
        (phase.bytes.0 / time, node_hours_lost(jobs, phase) / time)
    };
    let (mut caused, mut open, mut overlapping) = (vec![0.0; jobs.len()], BTreeMap::new(), 0);
    // The sums over open phases, and the integrals of loss ÷ rate, 1 ÷ rate and 1 while several are.
    let (mut rate, mut loss, mut sums, mut last) = (0.0, 0.0, [0.0; 3], 0.0);
    for (at, begins, index) in edges(phases.iter().map(|it| (it.asked_at.0, it.ended_at.0))) {
        let time = at - std::mem::replace(&mut last, at);
        if open.len() > 1 && rate > 0.0 {
            sums = [sums[0] + time * loss / rate, sums[1] + time / rate, sums[2] + time];
        }
        let phase = &phases[index as usize];
        let (own_rate, own_loss) = rates(phase);
        let sign = if begins { 1.0 } else { -1.0 };
        (rate, loss) = (rate + sign * own_rate, loss + sign * own_loss);
        if begins {
            open.insert(index, sums);
        } else if let Some(before) = open.remove(&index) {
            let others = sums[0] - before[0] - own_loss * (sums[1] - before[1]);
            caused[phase.job.index()] += own_rate * others.max(0.0);
            overlapping += usize::from(sums[2] > before[2]);
        }
        if open.is_empty() {
            (rate, loss, sums) = (0.0, 0.0, [0.0; 3]);
        }
    }
    let lost: f64 = phases.iter().map(|phase| node_hours_lost(jobs, phase)).sum();
    let scale = lost / caused.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    (caused.into_iter().map(|it| if it > 0.0 { it * scale } else { 0.0 }).collect(), overlapping)
}

fn worst_moments(jobs: &[JobOutcome], phases: &[PhaseRecord], length: Seconds) -> Vec<Moment> {
    let window = |phase: &PhaseRecord| ((phase.asked_at + phase.ended_at) / 2.0 / length) as u64;
    let mut losses = BTreeMap::<u64, f64>::new();
    for phase in phases {
        *losses.entry(window(phase)).or_default() += node_hours_lost(jobs, phase);
    }
    let mut worst = Vec::from_iter(losses.into_iter().filter(|(_, lost)| *lost > 0.0));
    worst.sort_by(|a, b| b.1.total_cmp(&a.1));
    let moment = |(index, node_hours_lost): (u64, f64)| {
        // From the first of the window's slowed phases to the last.
        let slowed =
            phases.iter().filter(|it| window(it) == index && self::node_hours_lost(jobs, it) > 0.0);
        let (start_s, end_s) = slowed.fold((f64::INFINITY, 0.0), |all, it| {
            (it.asked_at.0.min(all.0), it.ended_at.0.max(all.1))
        });
        let mut moved = BTreeMap::<usize, f64>::new();
        for phase in phases.iter().filter(|it| it.asked_at.0 < end_s && it.ended_at.0 > start_s) {
            *moved.entry(phase.job.index()).or_default() += phase.bytes.0;
        }
        let mut moved = Vec::from_iter(moved);
        moved.sort_by(|a, b| b.1.total_cmp(&a.1));
        let names = moved.iter().take(3).map(|(job, _)| jobs[*job].name.clone());
        Moment { start_s, end_s, node_hours_lost, jobs: names.collect(), job_count: moved.len() }
    };
    worst.into_iter().take(MOST_MOMENTS).map(moment).collect()
}
