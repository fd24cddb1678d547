//! Advice on a history, on logs or on a scenario: what is in doubt about each, and what to try first.

mod ranking;

use std::sync::Arc;

use anyhow::Context;
use ebbtide_core::Rate;
use ebbtide_core::policy::{PolicyMaker, PolicyName};
use ebbtide_core::text::{counted, printable};
use ebbtide_core::written::Quantity;

use ebbtide_sim::Scenario;
use ebbtide_sim::advice::{
    Advice, Described, LITTLE_LOST, Named, Question, Sensitivity, Site, Variant, Verdict, advise,
};
use ebbtide_sim::replay::{Assumptions, Measured, Recorded, Replay};
use ebbtide_wire::PastJob;
pub use ranking::Remedy;
use serde::Serialize;

use crate::estimate::Estimate;
use crate::trial::Trial;

/// Where nothing is known of jobs' I/O, it may as well take any of these shares of the bandwidth.
const LOADS: [(&str, f64); 3] =
    [("hardly any I/O", 0.001), ("moderate I/O", 0.1), ("heavy I/O", 0.4)];
const MEASURE_BYTES: &str = "how much the jobs move: run the daemon with `mode = \"observe\"`, or give Darshan logs or Lustre's job_stats";
const MEASURE_PHASES: &str = "when the jobs do their I/O: run the daemon with `mode = \"observe\"`";
const MEASURE_GAIN: &str = "the gain itself: run the daemon with `mode = \"trial\"`";

#[derive(Serialize)]
pub struct Counsel {
    #[serde(flatten)]
    pub advice: Advice,
    /// The best first.
    pub options: Vec<Remedy>,
    pub trial: Option<Trial>,
    pub measured: Vec<String>,
    pub assumed: Vec<String>,
    /// Of the first job, since 1970, if the logs say.
    pub started_at_s: Option<f64>,
    pub config: String,
}

pub struct Adviser<'a> {
    pub own_policies: &'a [PolicyMaker],
    pub local_bandwidth: Option<Rate>,
    /// Is called after each simulation.
    pub ran: &'a (dyn Fn() + Sync),
}

fn variant<'a>(
    label: &str,
    settled_by: Option<&str>,
    is_recorded: bool,
    scenario: impl Fn() -> Scenario + Sync + 'a,
) -> Variant<'a> {
    let site =
        Box::new(move || Arc::new(Described::new(&scenario(), is_recorded)) as Arc<dyn Site>);
    Variant { label: label.into(), settled_by: settled_by.map(String::from), site }
}

fn other_storage(scenario: &Scenario, is_recorded: bool) -> Vec<Variant<'_>> {
    let (label, interference) = match scenario.storage.interference {
        0.0 => ("storage that loses 5% to each further job", 0.05),
        _ => ("storage that loses nothing to sharing", 0.0),
    };
    vec![
        variant("half the bandwidth", None, is_recorded, || scenario.faster(0.5)),
        variant("twice the bandwidth", None, is_recorded, || scenario.faster(2.0)),
        variant(label, None, is_recorded, move || {
            let mut other = scenario.faster(1.0);
            other.storage.interference = interference;
            other
        }),
    ]
}

impl Adviser<'_> {
    pub fn on_history(
        &self,
        past: &[PastJob],
        bandwidth: Option<Rate>,
        user_name: fn(u32) -> String,
    ) -> anyhow::Result<Counsel> {
        let estimate = Estimate::of(past, &PolicyName::default().into(), bandwidth)
            .context("none of the jobs on record had a phase that mostly waited for the storage")?;
        let site = &*estimate.replicas[0];
        let variants = estimate.replicas[1..].iter().map(|it| Variant {
            label: it.label.into(),
            settled_by: Some(it.settled_by.into()),
            site: Box::new(|| it.clone()),
        });
        let jobs = counted(site.jobs.len(), "job");
        let mut measured = vec![format!("the times and sizes of the latest phases of {jobs}")];
        let mut assumed = Vec::from_iter((!site.follows_clients()).then(|| {
            "bytes reach the storage as they are written, with no cache in the way".to_string()
        }));
        for (name, rate) in site.bandwidths() {
            let list = if bandwidth.is_some() { &mut assumed } else { &mut measured };
            let is_raised = bandwidth.is_some_and(|given| given < rate);
            let remark =
                if is_raised { ", since it was seen to move more than was given" } else { "" };
            list.push(format!("{} moves {rate}{remark} (--bandwidth)", printable(name)));
        }
        let mut counsel = self.ask(site, variants.collect(), Named::All, measured, assumed)?;
        counsel.started_at_s = Some(site.origin());
        counsel.trial = Trial::of(past, user_name);
        if let Some(is_gain) = counsel.trial.as_ref().and_then(Trial::is_gain) {
            counsel.advice.verdict = if is_gain { Verdict::Helps } else { Verdict::NoGain };
            (counsel.advice.helps, counsel.advice.to_measure) = (is_gain, Vec::new());
        }
        let mut filesystems =
            Vec::from_iter(site.bandwidths().map(|it| it.0).filter(|it| it.starts_with('/')));
        filesystems.dedup();
        Ok(counsel.ranked(&filesystems, past))
    }

    /// `is_io_given` if the user has said what the jobs with no figures move.
    pub fn on_logs(
        &self,
        jobs: &[Recorded],
        given: Assumptions,
        is_io_given: bool,
    ) -> anyhow::Result<Counsel> {
        let replay = Replay::new(jobs, given)?;
        let it = Assumptions { bandwidth: Some(replay.scenario.storage.bandwidth), ..given };
        let with_io =
            |label, io_per_node| (label, MEASURE_BYTES, Assumptions { io_per_node, ..it });
        let mut doubts = match replay.count(Measured::Nothing) {
            0 => Vec::new(),
            _ if is_io_given => vec![
                with_io("a third of the I/O", it.io_per_node / 3.0),
                with_io("three times the I/O", it.io_per_node * 3.0),
            ],
            _ => LOADS
                .map(|(label, load)| {
                    with_io(label, replay.io_per_node_for(load, jobs).max(Rate(1.0)))
                })
                .into(),
        };
        let known =
            Vec::from_iter(jobs.iter().filter(|it| it.measured() == Measured::Phases).cloned());
        if known.len() < jobs.len() {
            let others = [
                ("periods a third as long", Assumptions { period: it.period / 3.0, ..it }),
                ("periods three times as long", Assumptions { period: it.period * 3.0, ..it }),
                (
                    "nodes a tenth as fast at I/O",
                    Assumptions { node_bandwidth: it.node_bandwidth / 10.0, ..it },
                ),
                ("another seed", Assumptions { seed: it.seed + 1, ..it }),
            ];
            doubts.extend(others.map(|(label, other)| (label, MEASURE_PHASES, other)));
        }
        // Where no byte was measured, other storage would only repeat the other loads.
        let has_bytes = replay.count(Measured::Nothing) < jobs.len();
        let mut variants =
            if has_bytes { other_storage(&replay.scenario, true) } else { Vec::new() };
        variants.extend(doubts.into_iter().map(|(label, settled_by, other)| {
            variant(label, Some(settled_by), true, move || {
                Replay::new(jobs, other).expect("there are jobs").scenario
            })
        }));
        let some = (known.len() < jobs.len()).then(|| Replay::new(&known, it).ok());
        let some = some.flatten().map(|some| {
            let mut later = some.scenario.jobs().to_vec();
            later.iter_mut().for_each(|job| job.start += some.span.start - replay.span.start);
            Described::new(&some.scenario.with_jobs(later), true)
        });
        let named = match &some {
            Some(some) => Named::Only(some),
            None if known.is_empty() => Named::Nobody,
            None => Named::All,
        };
        let site = Described::new(&replay.scenario, true);
        let mut counsel = self.ask(
            &site,
            variants,
            named,
            replay.what_was_measured(),
            replay.what_was_assumed(),
        )?;
        // Where invented bytes collide, whether an order helps them is invented too.
        let advice = &mut counsel.advice;
        let collides = |it: &Sensitivity| {
            it.settled_by.as_deref() == Some(MEASURE_BYTES)
                && it.node_hours_lost > advice.node_hours * LITTLE_LOST
        };
        if !is_io_given && advice.sensitivity.iter().any(collides) {
            (advice.verdict, advice.helps) = (Verdict::CannotTell, false);
            advice.to_measure = [MEASURE_BYTES, MEASURE_GAIN].map(String::from).into();
        }
        counsel.started_at_s = Some(replay.span.start.0).filter(|start| *start > 1e8);
        Ok(counsel.ranked(&[], &[]))
    }

    /// `reseeded` is the same scenario with another seed, if that matters. `notes` are the file's first comments,
    /// in which an imported scenario says what it is made of.
    pub fn on_scenario(
        &self,
        scenario: &Scenario,
        reseeded: Option<&Scenario>,
        notes: &[String],
    ) -> anyhow::Result<Counsel> {
        let noted = |label| {
            Vec::from_iter(notes.iter().filter_map(|it| it.strip_prefix(label)).map(String::from))
        };
        let (measured, mut assumed) = (noted("Measured: "), noted("Assumed: "));
        let assumes = |what: &str| assumed.iter().any(|line| line.starts_with(what));
        let is_recorded = !measured.is_empty();
        let mut variants = other_storage(scenario, is_recorded);
        variants.extend(reseeded.map(|other| {
            variant("another seed", Some("more seeds, with `ebbtide compare`"), is_recorded, || {
                other.clone()
            })
        }));
        if assumes("the bytes of") {
            for (label, factor) in [("a tenth of the load", 10.0), ("ten times the load", 0.1)] {
                variants.push(variant(label, Some(MEASURE_BYTES), true, move || {
                    scenario.faster(factor)
                }));
            }
        }
        let named = if assumes("the phases of") { Named::Nobody } else { Named::All };
        assumed.extend((!is_recorded).then(|| "the jobs, as the scenario describes them".into()));
        let site = Described::new(scenario, is_recorded);
        Ok(self.ask(&site, variants, named, measured, assumed)?.ranked(&[], &[]))
    }

    fn ask(
        &self,
        site: &dyn Site,
        variants: Vec<Variant>,
        named: Named,
        measured: Vec<String>,
        mut assumed: Vec<String>,
    ) -> anyhow::Result<Counsel> {
        let Self { own_policies, local_bandwidth, ran } = *self;
        let mut advice =
            advise(&Question { site, variants, named, own_policies, local_bandwidth }, ran)?;
        if advice.verdict == Verdict::CannotTell && site.is_recorded() {
            advice.to_measure.push(MEASURE_GAIN.into());
        }
        assumed.extend(advice.write_behind.as_ref().map(|it| {
            let rate = Rate(it.local_bytes_per_s).exact();
            format!("for writing behind, a node's own storage takes {rate} (--local-bandwidth)")
        }));
        assumed.push(
            "these jobs alone use the storage, and start when they did however fast others run"
                .into(),
        );
        let (options, config) = Default::default();
        Ok(Counsel { advice, options, trial: None, measured, assumed, started_at_s: None, config })
    }
}
