//! Whether scheduling would help a site's jobs, by how much, and how sure that is.

mod collisions;
mod effect;
mod site;
mod write_behind;

use std::collections::BTreeSet;
use std::sync::Arc;

use collisions::Findings;
pub use collisions::{Collisions, Moment};
use ebbtide_core::Rate;
use ebbtide_core::policy::{PolicyMaker, PolicyName};
pub use effect::{Effect, Stakes};
use effect::{WORTHWHILE, computing, node_hours};
use rayon::prelude::*;
use serde::Serialize;
pub use site::{Described, Site};
pub use write_behind::WriteBehind;

use crate::outcome::rounded;
use crate::scenario::Scenario;
use crate::{Observer, Outcome, PhaseRecord, Refusal, simulate};

/// Each is kept in memory for one run.
const MOST_PHASES: f64 = 2e7;
/// `periodic` is tried on no more jobs, since it plans again as each comes and goes.
const MOST_PLANNED: usize = 100;
/// A policy is advised over the default if it harms no job, and saves this many times as much.
const CLEARLY_BETTER: f64 = 1.25;
/// Of all node-hours.
pub const LITTLE_LOST: f64 = 0.01;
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
    /// It depends on something that was assumed.
    CannotTell,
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
    /// What to measure, if this may as well be the truth. Otherwise it only shows what would be.
    pub settled_by: Option<String>,
    pub site: Box<dyn Fn() -> Arc<dyn Site + 'a> + Sync + 'a>,
}

pub struct Question<'a, 'v> {
    pub site: &'a dyn Site,
    pub variants: Vec<Variant<'v>>,
    pub named: Named<'a>,
    /// Tried beside the built-in policies.
    pub own_policies: &'a [PolicyMaker],
    /// Of a node's own storage, if not the scenario's.
    pub local_bandwidth: Option<Rate>,
}

/// Whose phases are known well enough to say who suffers and who causes it.
pub enum Named<'a> {
    All,
    Only(&'a dyn Site),
    Nobody,
}

#[derive(Clone, Debug, Serialize)]
pub struct Sensitivity {
    pub assumption: String,
    pub node_hours_lost: f64,
    pub node_hours_saved: f64,
    pub helps: bool,
    /// The saving is too small to be sure of, and too large to dismiss.
    pub is_close: bool,
    /// What to measure, if this may as well be the truth.
    pub settled_by: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub verdict: Verdict,
    pub helps: bool,
    /// Where it cannot tell, what would settle it.
    pub to_measure: Vec<String>,
    pub policy: String,
    pub job_count: usize,
    pub span_s: f64,
    pub bytes_per_s: f64,
    /// What the jobs ask for, as a share of the bandwidth over the span.
    pub load: f64,
    pub node_hours: f64,
    pub node_hours_lost: f64,
    pub node_hours_saved: f64,
    /// Over all that may as well be the truth.
    pub node_hours_saved_range: [f64; 2],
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

/// The outcome, and the delay that only one in a hundred of the delayed phases exceeds.
fn with_delays(site: &dyn Site, policy: &PolicyMaker) -> (Outcome, f64) {
    let mut delays = Delays(Vec::new());
    let each = site
        .scenarios()
        .into_iter()
        .map(|it| simulate(it, policy.build(&it.parameters), &mut delays));
    let outcome = site.outcome(each.collect(), true);
    delays.0.sort_unstable_by(f32::total_cmp);
    (outcome, delays.0.get(delays.0.len() * 99 / 100).map_or(0.0, |it| f64::from(*it)))
}

/// Runs on all cores. `ran` is called after each simulation, of which there are about thirty.
pub fn advise(question: &Question, ran: impl Fn() + Sync) -> Result<Advice, Refusal> {
    let (site, scenarios) = (question.site, question.site.scenarios());
    let count: f64 = scenarios.iter().map(|it| it.phases_alone()).sum();
    if count > MOST_PHASES {
        return Err(Refusal(format!(
            "the jobs have {count:.1e} phases, and advice is for {MOST_PHASES:.0e} at most; take a shorter time"
        )));
    }
    let warmup = scenarios[0].warmup;
    let (plain, findings) = Findings::of(site, warmup);
    if findings.collisions.phases == 0 && !site.is_recorded() {
        return Err(Refusal(
            "no phase ends between the warm-up and the horizon; take a longer time".into(),
        ));
    }
    let node_hours = node_hours(&plain, warmup);
    let weigh = |policy: &PolicyMaker, outcome: &Outcome, plain: &Outcome| {
        ran();
        Effect::of(policy.name(), outcome, plain, warmup, site.is_recorded())
    };
    let none = PolicyMaker::from(PolicyName::None);
    let baseline = weigh(&none, &plain, &plain);
    let names = PolicyName::CHOICES.iter().map(|(_, name)| *name).filter(|name| match name {
        PolicyName::Periodic => plain.jobs.len() <= MOST_PLANNED,
        other => *other != PolicyName::None,
    });
    let own = question.own_policies.iter().filter(|it| it.name().parse::<PolicyName>().is_err());
    let policies = Vec::from_iter(names.map(PolicyMaker::from).chain(own.cloned()));
    let each = policies.par_iter().with_max_len(1);
    let tried: Vec<Effect> = each.map(|it| weigh(it, &site.under(it), &plain)).collect();
    let chosen = choose(&tried, node_hours, site.is_recorded());
    let (policy, best) = (&policies[chosen], tried[chosen].clone());

    let vary = |variant: &Variant| {
        let site = (variant.site)();
        weigh(policy, &site.under(policy), &site.under(&none))
    };
    let look_closer = || {
        let (scheduled, long_delay) = with_delays(site, policy);
        let write_behind = WriteBehind::of(question, policy, &plain, &scheduled);
        (
            scheduled,
            long_delay,
            write_behind,
            extra_bandwidth(site, baseline.computing, best.computing, &ran),
        )
    };
    let ((scheduled, long_delay, write_behind, extra_bandwidth), others): (_, Vec<Effect>) =
        rayon::join(look_closer, || {
            question.variants.par_iter().with_max_len(1).map(vary).collect()
        });
    let others = Vec::from_iter(question.variants.iter().zip(&others));
    let doubts =
        || others.iter().filter_map(|(it, effect)| Some((it.settled_by.as_ref()?, *effect)));
    let differing = doubts().filter(|(_, it)| {
        best.helps.map_or(it.helps.is_some(), |helps| !it.allows[usize::from(helps)])
    });
    let mut to_measure = Vec::from_iter(differing.map(|(remedy, _)| remedy.clone()));
    let mut seen = BTreeSet::new();
    to_measure.retain(|it| seen.insert(it.clone()));
    let verdict = match best.helps.filter(|_| to_measure.is_empty()) {
        None => Verdict::CannotTell,
        Some(true) => Verdict::Helps,
        Some(false) if plain.node_hours_lost < node_hours * LITTLE_LOST => {
            Verdict::LittleContention
        }
        Some(false) => Verdict::NoGain,
    };
    let widen = |[least, most]: [f64; 2], (_, it): (_, &Effect)| {
        [least.min(it.range[0]), most.max(it.range[1])]
    };

    let (sufferers, causes, worst_moments) = match question.named {
        Named::All => name(&plain, &scheduled, &findings),
        Named::Only(known) => {
            let (plain, findings) = Findings::of(known, warmup);
            name(&plain, &known.under(policy), &findings)
        }
        Named::Nobody => Default::default(),
    };
    let bandwidth: f64 =
        scenarios.iter().map(|it| it.storage.bandwidth.0 * it.storage.targets as f64).sum();
    let sensitivity = |(variant, effect): &(&Variant, &Effect)| Sensitivity {
        assumption: variant.label.clone(),
        node_hours_lost: effect.node_hours_lost + effect.node_hours_saved,
        node_hours_saved: effect.node_hours_saved,
        helps: effect.helps == Some(true),
        is_close: effect.helps.is_none(),
        settled_by: variant.settled_by.clone(),
    };
    Ok(Advice {
        verdict,
        helps: verdict == Verdict::Helps,
        to_measure,
        job_count: plain.jobs.len(),
        span_s: plain.end_s,
        bytes_per_s: bandwidth,
        load: plain.jobs.iter().map(|job| job.bytes).sum::<f64>()
            / bandwidth
            / (plain.end_s - warmup.0),
        node_hours,
        node_hours_lost: plain.node_hours_lost,
        node_hours_saved: best.node_hours_saved,
        node_hours_saved_range: doubts().fold(best.range, widen),
        policy: best.policy,
        extra_bandwidth,
        max_wait_s: rounded(long_delay.max(60.0), 2),
        sufferers,
        causes,
        worst_moments,
        policies: [baseline].into_iter().chain(tried).collect(),
        sensitivity: others.iter().map(sensitivity).collect(),
        write_behind,
        collisions: findings.collisions,
        stretch_s: findings.stretch.0,
        losses: findings.losses,
    })
}

/// Returns an index: the default policy's, unless another is clearly better. A model of real jobs is too rough to
/// show that.
fn choose(tried: &[Effect], node_hours: f64, is_recorded: bool) -> usize {
    let name = PolicyName::default().to_string();
    let usual = tried.iter().position(|it| it.policy == name).expect("it was tried");
    let saved = tried[usual].node_hours_saved;
    let bar = (saved * CLEARLY_BETTER).max(saved + node_hours * WORTHWHILE.0);
    let better = tried.iter().enumerate().filter(|(_, it)| {
        !is_recorded && it.jobs_harmed == 0 && it.helps == Some(true) && it.node_hours_saved > bar
    });
    better
        .max_by(|a, b| a.1.node_hours_saved.total_cmp(&b.1.node_hours_saved))
        .map_or(usual, |it| it.0)
}

/// Who suffers, who causes it, and when.
fn name(
    plain: &Outcome,
    scheduled: &Outcome,
    findings: &Findings,
) -> (Vec<Party>, Vec<Party>, Vec<Moment>) {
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
    (
        worst(&|job| plain.jobs[job].dilation - 1.001),
        worst(&|job| findings.caused[job]),
        findings.worst_moments.clone(),
    )
}

/// By false position, on the storage's time for a byte, in which the loss is nearly linear.
fn extra_bandwidth(site: &dyn Site, now: f64, goal: f64, ran: &impl Fn()) -> Option<f64> {
    if goal <= now {
        return Some(0.0);
    }
    let (scenarios, none) = (site.scenarios(), PolicyName::None.into());
    let at = |slowness: f64| {
        let each = scenarios.iter().map(|it| it.faster(1.0 / slowness).under(&none));
        let outcome = site.outcome(each.collect(), false);
        ran();
        (slowness, computing(&outcome, scenarios[0].warmup) - goal)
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
