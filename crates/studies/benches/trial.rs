//! Whether a trial's interval holds the truth, on simulated sites with daily rhythms.
//!
//! `cargo bench -p ebbtide-studies --bench trial -- [FIRST_SEED]`. Each site runs its jobs three times: never
//! enforced, always enforced, and on trial. At every other site enforcing changes nothing.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::process::ExitCode;

use ebbtide_core::policy::{Auto, Policy, PolicyName, Priority};
use ebbtide_core::trial::{Block, USUAL_BLOCK as BLOCK};
use ebbtide_core::{JobId, Phase, Rate, Seconds, TargetId};
use ebbtide_sim::scenario::{Job, Step};
use ebbtide_sim::{Outcome, PhaseRecord, Random, Scenario, simulate};
use ebbtide_studies::trial::Trial;
use ebbtide_wire::{PastJob, TrialBlock};
use rayon::prelude::*;

/// Of each kind.
const SITES: u64 = 200;
const DAY: f64 = 86_400.0;

const BANDWIDTH: Rate = Rate(1e10);

/// `auto` in the blocks that enforce. In the others every phase runs freely.
struct OnTrial {
    auto: Auto,
    block: Block,
    epoch: Seconds,
    active: Vec<JobId>,
}

impl Policy for OnTrial {
    fn place(&mut self, now: Seconds, phase: &Phase) -> Priority {
        Priority { is_free: !self.block.enforces(), ..self.auto.place(now, phase) }
    }

    fn interrupts(&self) -> bool {
        true
    }

    fn bandwidth_changed(&mut self, now: Seconds, target: TargetId, bandwidth: Rate) {
        self.auto.bandwidth_changed(now, target, bandwidth);
    }

    fn began(&mut self, now: Seconds, phase: &Phase) {
        self.active.push(phase.job);
        self.auto.began(now, phase);
    }

    fn revised(&mut self, now: Seconds, phase: &Phase) {
        self.auto.revised(now, phase);
    }

    fn ended(&mut self, now: Seconds, phase: &Phase, at: Seconds) {
        self.active.retain(|job| *job != phase.job);
        self.auto.ended(now, phase, at);
    }

    fn left(&mut self, now: Seconds, job: JobId) {
        self.auto.left(now, job);
    }

    fn deadline(&self) -> Option<Seconds> {
        Some(self.auto.deadline().unwrap_or(Seconds::UNLIMITED).min(self.block.end() - self.epoch))
    }

    fn wake(&mut self, now: Seconds, changed: &mut Vec<JobId>) {
        if now >= self.block.end() - self.epoch {
            self.block.number += 1;
            changed.extend(&self.active);
        }
        self.auto.wake(now, changed);
    }
}

/// Jobs of very unequal sizes, which arrive more often by day and hardly at all at weekends.
fn site(random: &mut Random) -> Scenario {
    let (days, swing) = (random.between(3.0, 14.0), random.between(0.3, 0.9));
    let (per_day, load) = (random.log_between(40.0, 200.0), random.between(0.15, 0.6));
    let mut jobs = Vec::new();
    for number in 0..(2.0 * per_day * days) as u32 {
        let start = random.between(0.0, days * DAY);
        let weekday = if (start / DAY) % 7.0 < 5.0 { 1.0 } else { 0.4 };
        if random.between(0.0, 2.0) > (1.0 + swing * (TAU * start / DAY).sin()) * weekday {
            continue;
        }
        let nodes = random.log_between(1.0, 256.0) as u32;
        let (life, period) =
            (random.log_between(1800.0, 43_200.0), random.log_between(120.0, 1800.0));
        // A job lives for 13,000 s on average, and these two factors have a mean of 46 and of 2.15.
        let share = load * DAY / per_day / 13_000.0 * f64::from(nodes) / 46.0
            * random.log_between(0.1, 10.0)
            / 2.15;
        let step =
            Step { compute: Seconds(period), volume: BANDWIDTH * Seconds(period * share.min(0.3)) };
        jobs.push(Job {
            nodes,
            processes: nodes,
            start: Seconds(start),
            demand: Rate(1e9 * f64::from(nodes)),
            iterations: Some((life / period).ceil() as u64),
            compute_variation: 0.2,
            ..Job::plain(number.to_string(), [step].into())
        });
    }
    Scenario::of(BANDWIDTH, jobs)
}

/// As the daemon records them.
fn history(scenario: &Scenario, phases: &[PhaseRecord], epoch: Seconds) -> Vec<PastJob> {
    let mut blocks = vec![BTreeMap::<u64, TrialBlock>::new(); scenario.jobs().len()];
    for phase in phases {
        let Some(block) = Block::counting(epoch + phase.asked_at, BLOCK) else { continue };
        let (number, enforced) = (block.number, block.enforces());
        let empty = TrialBlock { number, length_s: BLOCK.0, enforced, ..TrialBlock::default() };
        let sums = blocks[phase.job.index()].entry(number).or_insert(empty);
        sums.bytes += phase.bytes.0 as u64;
        sums.io_s += (phase.ended_at - phase.asked_at).0;
    }
    let past = |(job, blocks): (&Job, BTreeMap<u64, TrialBlock>)| PastJob {
        name: job.name.clone(),
        nodes: job.nodes,
        trial: blocks.into_values().collect(),
        ..PastJob::default()
    };
    scenario.jobs().iter().zip(blocks).map(past).collect()
}

/// The true share saved, and the trial's interval.
fn try_site(seed: u64, acts: bool) -> (f64, [f64; 2]) {
    let mut random = Random::new(seed, "site", &acts.to_string());
    let (scenario, mut phases) = (site(&mut random), Vec::new());
    let epoch = BLOCK * random.whole(400_000, 500_000) as f64;
    let build = |name: PolicyName| name.build(&scenario.parameters);
    let in_io =
        |it: Outcome| it.jobs.iter().map(|job| f64::from(job.nodes) * job.io_time_s).sum::<f64>();
    let plain = in_io(simulate(&scenario, build(PolicyName::None), &mut phases));
    let mut truth = 0.0;
    if acts {
        truth = 1.0 - in_io(simulate(&scenario, build(PolicyName::Auto), &mut ())) / plain;
        let policy = OnTrial {
            auto: Auto::default(),
            block: Block::at(epoch, BLOCK),
            epoch,
            active: Vec::new(),
        };
        phases.clear();
        simulate(&scenario, Box::new(policy), &mut phases);
    }
    let trial = Trial::of(&history(&scenario, &phases, epoch), |_| String::new());
    (truth, trial.and_then(|it| it.saved).map_or([f64::NAN; 2], |it| it.interval))
}

fn main() -> ExitCode {
    let first = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(2001);
    let mut is_met = true;
    for (acts, kind) in [(true, "enforcing acts"), (false, "enforcing changes nothing")] {
        let sites: Vec<_> =
            (first..first + SITES).into_par_iter().map(|it| try_site(it, acts)).collect();
        let mean = |of: fn(f64, [f64; 2]) -> f64| {
            sites.iter().map(|it| of(it.0, it.1)).sum::<f64>() / SITES as f64
        };
        let held = mean(|truth, [least, most]| (least..=most).contains(&truth).into());
        let claimed = mean(|_, [least, _]| (least > 0.0).into());
        println!(
            "{kind}: the true saving is {:.3} on average; the interval is {:.3} wide, holds it in {held:.3} \
             (limit 0.9), and claims a gain in {claimed:.3}{}",
            mean(|truth, _| truth),
            mean(|_, [least, most]| (most - least).max(0.0)),
            if acts { "" } else { " (limit 0.07)" }
        );
        is_met &= held >= 0.9 && (acts || claimed <= 0.07);
    }
    ExitCode::from(u8::from(!is_met))
}
