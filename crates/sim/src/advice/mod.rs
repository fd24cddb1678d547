//! Whether scheduling would help a site's jobs, by how much, and how sure that is.

mod collisions;
mod write_behind;

use collisions::Findings;
pub use collisions::{Collisions, Moment};
use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use rayon::prelude::*;
use serde::Serialize;
pub use write_behind::WriteBehind;

use crate::outcome::rounded;
use crate::scenario::Scenario;
use crate::{Observer, Outcome, PhaseRecord, Refusal, simulate};

/// Each is kept in memory for one run.
const MOST_PHASES: f64 = 2e7;
/// `periodic` is tried on no more jobs, since it plans again as each comes and goes.
const MOST_PLANNED: usize = 100;
/// Scheduling helps if it saves the first share of all node-hours, or shortens jobs by the second on
/// average.
const WORTHWHILE: (f64, f64) = (0.001, 0.005);
/// A job is harmed if it takes this many times as long as with no coordination.
const HARM: f64 = 1.05;
/// A policy is advised over the default if it harms no job, and saves this many times as much.
const CLEARLY_BETTER: f64 = 1.25;
const MOST_EXTRA_BANDWIDTH: f64 = 16.0;
const MOST_LISTED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Helps,
    /// Jobs hardly slow each other.
    LittleContention,
    /// They do, but in no way that an order mends.
    NoGain,
}

/// One policy's result, against no coordination.
#[derive(Clone, Debug, Serialize)]
pub struct Effect {
    pub policy: PolicyName,
    pub node_hours_lost: f64,
    pub node_hours_saved: f64,
    pub mean_dilation: f64,
    pub max_dilation: f64,
    pub mean_phase_slowdown: f64,
    pub worst_job_vs_none: f64,
    pub jobs_harmed: usize,
    #[serde(skip)]
    computing: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Party {
    pub name: String,
    pub nodes: u32,
    pub dilation: f64,
    /// Under the advised policy.
    pub scheduled_dilation: f64,
    pub node_hours_lost: f64,
    pub node_hours_caused: f64,
}

/// The same question under another assumption.
pub struct Variant<'a> {
    pub label: String,
    pub scenario: Box<dyn Fn() -> Scenario + Sync + 'a>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Sensitivity {
    pub assumption: String,
    pub node_hours_lost: f64,
    pub node_hours_saved: f64,
    pub helps: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub verdict: Verdict,
    pub helps: bool,
    pub policy: PolicyName,
    pub job_count: usize,
    pub span_s: f64,
    pub bytes_per_s: f64,
    /// What the jobs ask for, as a share of the bandwidth over the span.
    pub load: f64,
    pub node_hours: f64,
    pub node_hours_lost: f64,
    pub node_hours_saved: f64,
    /// The share more that would gain as much with no coordination; null if none would.
    pub extra_bandwidth: Option<f64>,
    /// Long enough for nearly every phase that the policy holds back.
    pub max_wait_s: f64,
    #[serde(flatten)]
    pub collisions: Collisions,
    pub sufferers: Vec<Party>,
    pub causes: Vec<Party>,
    pub worst_moments: Vec<Moment>,
    pub policies: Vec<Effect>,
    pub sensitivity: Vec<Sensitivity>,
    pub write_behind: Option<WriteBehind>,
    /// In each stretch of the run.
    pub stretch_s: f64,
    pub losses: Vec<f64>,
}

fn run(scenario: &Scenario, policy: PolicyName, observer: &mut impl Observer) -> Outcome {
    simulate(scenario, policy.build(&scenario.parameters), observer)
}

fn node_hours(outcome: &Outcome, warmup: Seconds) -> f64 {
    let each = outcome.jobs.iter().map(|job| {
        f64::from(job.nodes)
            * (job.end_s.unwrap_or(outcome.end_s) - job.start_s.max(warmup.0)).max(0.0)
    });
    each.sum::<f64>() / 3600.0
}

fn node_hours_in_io(outcome: &Outcome) -> f64 {
    outcome.jobs.iter().map(|job| f64::from(job.nodes) * job.io_time_s).sum::<f64>() / 3600.0
}

/// The share of jobs' node-hours that goes to computing.
fn computing(outcome: &Outcome, warmup: Seconds) -> f64 {
    1.0 - node_hours_in_io(outcome) / node_hours(outcome, warmup)
}

impl Effect {
    fn of(policy: PolicyName, outcome: &Outcome, plain: &Outcome, warmup: Seconds) -> Self {
        let pairs = outcome.jobs.iter().zip(&plain.jobs);
        Self {
            policy,
            node_hours_lost: outcome.node_hours_lost,
            node_hours_saved: plain.node_hours_lost - outcome.node_hours_lost,
            mean_dilation: outcome.jobs.iter().map(|it| it.dilation).sum::<f64>()
                / outcome.jobs.len() as f64,
            max_dilation: outcome.max_dilation,
            mean_phase_slowdown: outcome.mean_phase_slowdown,
            worst_job_vs_none: outcome.worst_against(plain),
            jobs_harmed: pairs
                .filter(|(job, before)| job.dilation > before.dilation * HARM)
                .count(),
            computing: computing(outcome, warmup),
        }
    }

    fn helps(&self, plain: &Self, node_hours: f64) -> bool {
        let is_quicker = self.mean_dilation < plain.mean_dilation * (1.0 - WORTHWHILE.1);
        self.node_hours_saved > node_hours * WORTHWHILE.0
            || (is_quicker && self.node_hours_saved > -node_hours * WORTHWHILE.0)
    }
}

impl Scenario {
    /// The same jobs on storage with this many times the bandwidth.
    #[must_use]
    pub fn faster(&self, factor: f64) -> Self {
        let mut other = self.with_jobs(self.jobs().to_vec());
        other.storage.bandwidth = other.storage.bandwidth * factor;
        other.background.iter_mut().for_each(|load| load.rate = load.rate * factor.min(1.0));
        other
    }
}

/// For how long each phase was held back.
struct Delays(Vec<f32>);

impl Observer for Delays {
    fn phase(&mut self, it: &PhaseRecord) {
        let delay = (it.ended_at - it.asked_at - it.alone).0 as f32;
        self.0.extend((delay > 1e-3).then_some(delay));
    }
}

/// Runs on all cores. `ran` is called after each simulation, of which there are about thirty.
pub fn advise(
    scenario: &Scenario,
    variants: &[Variant],
    ran: impl Fn() + Sync,
) -> Result<Advice, Refusal> {
    if scenario.phases_alone() > MOST_PHASES {
        let count = scenario.phases_alone();
        return Err(Refusal(format!(
            "the jobs have {count:.1e} phases, and advice is for {MOST_PHASES:.0e} at most; take a shorter time"
        )));
    }
    let (scenario, warmup, mut phases) = (&*scenario.rigid(), scenario.warmup, Vec::new());
    let plain = run(scenario, PolicyName::None, &mut phases);
    phases.retain(|phase| phase.ended_at > warmup);
    let findings = Findings::of(scenario, &plain, &phases);
    drop(phases);
    let (node_hours, baseline) =
        (node_hours(&plain, warmup), Effect::of(PolicyName::None, &plain, &plain, warmup));
    let names = PolicyName::CHOICES.iter().map(|(_, name)| *name).filter(|name| match name {
        PolicyName::Periodic => scenario.jobs().len() <= MOST_PLANNED,
        other => *other != PolicyName::None,
    });
    let try_policy =
        |name| (Effect::of(name, &run(scenario, name, &mut ()), &plain, warmup), ran()).0;
    let tried: Vec<Effect> =
        Vec::from_iter(names).into_par_iter().with_max_len(1).map(try_policy).collect();
    let usual = tried.iter().find(|it| it.policy == PolicyName::default()).expect("it was tried");
    let better = tried.iter().filter(|it| {
        let margin = usual.node_hours_saved * CLEARLY_BETTER;
        it.jobs_harmed == 0
            && it.helps(&baseline, node_hours)
            && it.node_hours_saved > margin.max(usual.node_hours_saved + node_hours * WORTHWHILE.0)
    });
    let best = better
        .max_by(|a, b| a.node_hours_saved.total_cmp(&b.node_hours_saved))
        .unwrap_or(usual)
        .clone();
    let verdict = match best.helps(&baseline, node_hours) {
        true => Verdict::Helps,
        false if plain.node_hours_lost < node_hours * 0.01 => Verdict::LittleContention,
        false => Verdict::NoGain,
    };
    let vary = |variant: &Variant| {
        let scenario = (variant.scenario)();
        let plain = run(&scenario.rigid(), PolicyName::None, &mut ());
        let effect =
            Effect::of(best.policy, &run(&scenario.rigid(), best.policy, &mut ()), &plain, warmup);
        ran();
        Sensitivity {
            assumption: variant.label.clone(),
            node_hours_lost: plain.node_hours_lost,
            node_hours_saved: effect.node_hours_saved,
            helps: effect.helps(
                &Effect::of(PolicyName::None, &plain, &plain, warmup),
                self::node_hours(&plain, warmup),
            ),
        }
    };
    let (extra_bandwidth, sensitivity) = rayon::join(
        || extra_bandwidth(scenario, baseline.computing, best.computing, &ran),
        || variants.par_iter().with_max_len(1).map(vary).collect(),
    );
    let mut delays = Delays(Vec::new());
    let scheduled = run(scenario, best.policy, &mut delays);
    delays.0.sort_unstable_by(f32::total_cmp);
    let long_delay = delays.0.get(delays.0.len() * 99 / 100).map_or(0.0, |it| f64::from(*it));
    let worst = |by: &dyn Fn(usize) -> f64| {
        let mut order = Vec::from_iter((0..plain.jobs.len()).filter(|job| by(*job) > 0.0));
        order.sort_by(|a, b| by(*b).total_cmp(&by(*a)));
        let party = |index: usize| Party {
            name: plain.jobs[index].name.clone(),
            nodes: plain.jobs[index].nodes,
            dilation: plain.jobs[index].dilation,
            scheduled_dilation: scheduled.jobs[index].dilation,
            node_hours_lost: plain.jobs[index].node_hours_lost,
            node_hours_caused: findings.caused[index],
        };
        order.into_iter().take(MOST_LISTED).map(party).collect()
    };
    let bandwidth = scenario.storage.bandwidth.0 * scenario.storage.targets as f64;
    Ok(Advice {
        verdict,
        helps: verdict == Verdict::Helps,
        policy: best.policy,
        job_count: plain.jobs.len(),
        span_s: plain.end_s,
        bytes_per_s: bandwidth,
        load: plain.jobs.iter().map(|job| job.bytes).sum::<f64>()
            / bandwidth
            / (plain.end_s - warmup.0),
        node_hours,
        node_hours_lost: plain.node_hours_lost,
        node_hours_saved: best.node_hours_saved,
        extra_bandwidth,
        max_wait_s: rounded(long_delay.max(60.0), 2),
        sufferers: worst(&|job| plain.jobs[job].dilation - 1.001),
        causes: worst(&|job| findings.caused[job]),
        policies: [baseline].into_iter().chain(tried).collect(),
        sensitivity,
        write_behind: WriteBehind::of(scenario, best.policy, &plain, &scheduled),
        collisions: findings.collisions,
        worst_moments: findings.worst_moments,
        stretch_s: findings.stretch.0,
        losses: findings.losses,
    })
}

/// By false position, on the storage's time for a byte, in which the loss is nearly linear.
fn extra_bandwidth(scenario: &Scenario, now: f64, goal: f64, ran: &impl Fn()) -> Option<f64> {
    if goal <= now {
        return Some(0.0);
    }
    let at = |slowness: f64| {
        let outcome = run(&scenario.faster(1.0 / slowness), PolicyName::None, &mut ());
        ran();
        (slowness, computing(&outcome, scenario.warmup) - goal)
    };
    let (mut slow, mut fast) = ((1.0, now - goal), at(1.0 / MOST_EXTRA_BANDWIDTH));
    let between = |slow: (f64, f64), fast: (f64, f64)| {
        slow.0 + (fast.0 - slow.0) * slow.1 / (slow.1 - fast.1)
    };
    if fast.1 <= 0.0 {
        return None;
    }
    for _ in 0..5 {
        let next = at(between(slow, fast));
        *(if next.1 < 0.0 { &mut slow } else { &mut fast }) = next;
        if next.1.abs() < (goal - now) * 0.01 {
            break;
        }
    }
    Some(1.0 / between(slow, fast) - 1.0)
}
