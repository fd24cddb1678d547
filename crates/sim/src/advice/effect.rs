//! What a policy changes, and whether that is enough to be sure of.

use ebbtide_core::Seconds;
use serde::Serialize;

use crate::Outcome;
use crate::outcome::JobOutcome;

/// Scheduling helps if it saves the first share of all node-hours, or shortens jobs by the second on
/// average.
pub(super) const WORTHWHILE: (f64, f64) = (0.001, 0.005);
/// A job is harmed if it takes this many times as long as with no coordination.
const HARM: f64 = 1.05;
/// A model of real jobs is off by the first share of the saving. Two real runs differ by the second share of their
/// I/O time. Which phases meet is luck, and so each phase's loss differs by the third share of itself.
const ERROR: (f64, f64, f64) = (0.2, 0.03, 0.5);
/// Of real jobs' I/O time. A saving over the first share is a gain, and one below the second is no great loss to
/// forgo. Between them either verdict will do.
const NOTICEABLE: (f64, f64) = (0.02, 0.08);

/// What jobs spend on I/O with no coordination, the part of it that they lose to each other, and their phases.
#[derive(Clone, Copy)]
pub struct Stakes {
    pub io: f64,
    pub lost: f64,
    pub phases: f64,
}

impl Stakes {
    /// Where the true saving lies, if models of real jobs have given these.
    pub fn range(self, savings: impl IntoIterator<Item = f64>) -> [f64; 2] {
        let chance = ERROR.1 * self.io + ERROR.2 * self.lost.max(0.0) / self.phases.max(1.0).sqrt();
        savings.into_iter().fold([f64::INFINITY, f64::NEG_INFINITY], |[least, most], saved| {
            let error = (ERROR.0 * saved).hypot(chance);
            [least.min(saved - error), most.max(saved + error)]
        })
    }
}

/// One policy's result, against no coordination.
#[derive(Clone, Debug, Serialize)]
pub struct Effect {
    pub policy: String,
    pub node_hours_lost: f64,
    pub node_hours_saved: f64,
    pub mean_dilation: f64,
    pub max_dilation: f64,
    pub mean_phase_slowdown: f64,
    pub worst_job_vs_none: f64,
    pub jobs_harmed: usize,
    #[serde(skip)]
    pub(super) computing: f64,
    /// Of the node-hours saved.
    #[serde(skip)]
    pub(super) range: [f64; 2],
    /// None if that is too close to call.
    #[serde(skip)]
    pub helps: Option<bool>,
    /// Whether its likeliest saving goes with a "no", and with a "yes".
    #[serde(skip)]
    pub(super) allows: [bool; 2],
}

/// Since the warm-up.
pub(super) fn life(job: &JobOutcome, outcome: &Outcome, warmup: Seconds) -> f64 {
    (job.end_s.unwrap_or(outcome.end_s) - job.start_s.max(warmup.0)).max(0.0)
}

pub(super) fn node_hours(outcome: &Outcome, warmup: Seconds) -> f64 {
    let each = outcome.jobs.iter().map(|job| f64::from(job.nodes) * life(job, outcome, warmup));
    each.sum::<f64>() / 3600.0
}

pub(super) fn node_hours_in_io(outcome: &Outcome) -> f64 {
    outcome.jobs.iter().map(|job| f64::from(job.nodes) * job.io_time_s).sum::<f64>() / 3600.0
}

/// The share of jobs' node-hours that goes to computing.
pub(super) fn computing(outcome: &Outcome, warmup: Seconds) -> f64 {
    1.0 - node_hours_in_io(outcome) / node_hours(outcome, warmup)
}

fn mean(outcome: &Outcome, of: impl Fn(&JobOutcome) -> f64) -> f64 {
    outcome.jobs.iter().map(of).sum::<f64>() / outcome.jobs.len() as f64
}

impl Effect {
    pub(super) fn of(
        policy: &str,
        outcome: &Outcome,
        plain: &Outcome,
        warmup: Seconds,
        is_recorded: bool,
    ) -> Self {
        // Gives the range of a saving, and whether that is worth having.
        let weigh = |saved: f64, worthwhile: f64, io: f64, lost: f64| {
            let stakes = Stakes { io, lost, phases: plain.phases as f64 };
            let range = if is_recorded { stakes.range([saved]) } else { [saved; 2] };
            let bar = |share: f64| worthwhile.max(share * io * f64::from(is_recorded));
            let (is_gain, is_none) = (range[0] > bar(NOTICEABLE.0), range[1] <= bar(NOTICEABLE.1));
            let allows = [saved <= bar(NOTICEABLE.1), saved > bar(NOTICEABLE.0)];
            (range, (is_gain || is_none).then_some(is_gain), allows)
        };
        let node_hours_saved = plain.node_hours_lost - outcome.node_hours_lost;
        let worthwhile = node_hours(plain, warmup) * WORTHWHILE.0;
        let (range, helps_machine, machine) =
            weigh(node_hours_saved, worthwhile, node_hours_in_io(plain), plain.node_hours_lost);
        let [before, mean_dilation] = [plain, outcome].map(|it| mean(it, |job| job.dilation));
        let in_io =
            mean(plain, |job| job.dilation * job.io_time_s / life(job, plain, warmup).max(1e-9));
        let (_, helps_jobs, jobs) = match range[1] > -worthwhile {
            true => weigh(before - mean_dilation, before * WORTHWHILE.1, in_io, before - 1.0),
            false => (range, Some(false), [true, false]),
        };
        let pairs = outcome.jobs.iter().zip(&plain.jobs);
        Self {
            policy: policy.into(),
            node_hours_lost: outcome.node_hours_lost,
            node_hours_saved,
            mean_dilation,
            max_dilation: outcome.max_dilation,
            mean_phase_slowdown: outcome.mean_phase_slowdown,
            worst_job_vs_none: outcome.worst_against(plain),
            jobs_harmed: pairs.filter(|(job, plain)| job.dilation > plain.dilation * HARM).count(),
            computing: computing(outcome, warmup),
            range,
            allows: [machine[0] && jobs[0], machine[1] || jobs[1]],
            helps: match (helps_machine, helps_jobs) {
                (Some(true), _) | (_, Some(true)) => Some(true),
                (machine, jobs) => machine.and(jobs),
            },
        }
    }
}
