//! A run as a report shows it: a close look at one stretch, whatever the size of the whole.

use std::collections::BTreeMap;
use std::ops::Range;

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyMaker;
use ebbtide_sim::engine::Run;
use ebbtide_sim::{Observer, Outcome, PhaseRecord, Scenario, simulate};

use crate::output::charts::spread;

/// The stretch is looked at this many times.
pub const LOOKS: usize = 800;
/// A run with more phases is not shown whole, but for this many lengths of its worst phase.
const WHOLE: (u64, f64) = (120, 4.0);
const STEPS: usize = 200;

/// Finds the phase that lost most.
pub struct Worst<'a>(pub &'a Scenario, pub Option<(f64, PhaseRecord)>);

impl Observer for Worst<'_> {
    fn phase(&mut self, it: &PhaseRecord) {
        let lost = (it.ended_at - it.asked_at - it.alone).0
            * f64::from(self.0.jobs()[it.job.index()].nodes);
        if it.asked_at >= self.0.warmup && self.1.is_none_or(|(most, _)| lost > most) {
            self.1 = Some((lost, *it));
        }
    }
}

impl Worst<'_> {
    pub fn stretch(&self, outcome: &Outcome, end: f64) -> Range<f64> {
        let whole = self.0.warmup.0..end.max(self.0.warmup.0 + 1e-6);
        let Some((_, phase)) = self.1.filter(|_| outcome.phases > WHOLE.0) else { return whole };
        let length =
            ((phase.ended_at - phase.asked_at).0 * WHOLE.1).clamp(1e-6, whole.end - whole.start);
        let from = (phase.asked_at.0 - length * 0.3).min(whole.end - length).max(whole.start);
        from..from + length
    }
}

pub struct Closeup {
    pub stretch: Range<f64>,
    /// By job, the looks at which it was in a phase, with its rate.
    pub seen: BTreeMap<usize, Vec<(usize, f64)>>,
    looked: usize,
    pub whole: Range<f64>,
    /// The mean of all jobs' rates together, in each step of the whole run.
    pub load: Vec<f64>,
}

impl Closeup {
    pub fn of(scenario: &Scenario, policy: &PolicyMaker, stretch: Range<f64>, end: f64) -> Self {
        let mut closeup = Self {
            stretch,
            seen: BTreeMap::new(),
            looked: 0,
            whole: 0.0..end,
            load: vec![0.0; STEPS],
        };
        simulate(scenario, policy.build(&scenario.parameters), &mut closeup);
        closeup
    }

    /// When the time that a look stands for begins.
    pub fn time(&self, look: usize) -> f64 {
        self.stretch.start + (self.stretch.end - self.stretch.start) * look as f64 / LOOKS as f64
    }
}

impl Observer for Closeup {
    fn phase(&mut self, it: &PhaseRecord) {
        let time = it.started_at.0..it.ended_at.0;
        if !time.is_empty() {
            spread(&mut self.load, &self.whole, time.clone(), it.bytes.0 / (time.end - time.start));
        }
    }

    fn interval(&mut self, _: Seconds, to: Seconds, run: &Run) {
        while self.looked < LOOKS
            && (self.time(self.looked) + self.time(self.looked + 1)) / 2.0 < to.0
        {
            for (job, rate) in run.phases() {
                self.seen.entry(job.index()).or_default().push((self.looked, rate.0));
            }
            self.looked += 1;
        }
    }
}
