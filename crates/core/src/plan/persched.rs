//! PerSched, of Gainaru, Le Fèvre and Pallez, *I/O scheduling strategy for periodic applications*
//! (2019): for each of many periods, put in instances of the most slowed job while they fit.
//!
//! It differs from the printed pseudocode where that goes against the paper's own text: the next
//! job is the one with the worst dilation, a first instance is one stretch that cannot overlap the
//! job's own computing, and a pattern that leaves a job out is no plan.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rayon::prelude::*;

use super::spare::Spare;
use super::{Figures, Periodic, Plan, Problem, TooLarge, Transfer};
use crate::units::{Ordered, Seconds};

const MOST_PERIODS: usize = 100_000;
/// Over all the periods tried: about a minute's work.
const MOST_INSERTIONS: f64 = 5e8;
/// A longer period must be better by this share.
const BETTER: f64 = 1e-6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Goal {
    #[default]
    Efficiency,
    Dilation,
}

impl Goal {
    pub const CHOICES: &[(&str, Self)] =
        &[("efficiency", Self::Efficiency), ("dilation", Self::Dilation)];
}

crate::named_choices!(Goal, "objective");

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub goal: Goal,
    /// The first period tried, if that is longer than the slowest job's.
    pub min_period: Seconds,
    /// The last period tried, as a multiple of the first: the paper's K′.
    pub span: f64,
    /// Each period is longer than the last by this share: the paper's ε.
    pub step: f64,
    /// A pattern within this is preferred to any that is not.
    pub max_dilation: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            goal: Goal::default(),
            min_period: Seconds::ZERO,
            span: 10.0,
            step: 0.01,
            max_dilation: f64::INFINITY,
        }
    }
}

pub struct Found {
    /// None if every pattern left a job out.
    pub plan: Option<Plan>,
    /// In the order tried.
    pub tried: Vec<Figures>,
}

impl Settings {
    fn periods(&self, problem: &Problem) -> Vec<Seconds> {
        let first = self.min_period.max(problem.shortest_period());
        let all = std::iter::successors(Some(first), |period| Some(*period * (1.0 + self.step)));
        all.take_while(|period| *period <= first * self.span).take(MOST_PERIODS + 1).collect()
    }

    /// About how many places for instances the first round tries.
    pub(super) fn insertions(&self, problem: &Problem) -> f64 {
        let (periods, jobs) = (self.periods(problem), problem.jobs.len() as f64);
        periods.len() as f64 * jobs * jobs / 2.0 + problem.instances_in(periods.into_iter().sum())
    }

    fn prefers(&self, new: &Figures, old: &Figures) -> bool {
        let is_within = |it: &Figures| it.max_dilation <= self.max_dilation * (1.0 + 1e-9);
        if self.goal == Goal::Efficiency && is_within(old) {
            is_within(new) && new.system_efficiency > old.system_efficiency * (1.0 + BETTER)
        } else {
            new.max_dilation * (1.0 + BETTER) < old.max_dilation
        }
    }
}

pub fn plan(problem: &Problem, settings: &Settings) -> Result<Found, TooLarge> {
    let periods = settings.periods(problem);
    problem.admit(periods.last().copied().unwrap_or_default())?;
    if periods.len() > MOST_PERIODS || settings.insertions(problem) > MOST_INSERTIONS {
        return Err(TooLarge(format!(
            "PerSched may try {MOST_PERIODS} periods and {MOST_INSERTIONS:.0e} phases in all; raise \
             --step or lower --span"
        )));
    }
    let attempt = |period: Seconds| {
        let counts: Vec<usize> = fill(problem, period, |_, _| {}).1;
        (problem.figures(period, counts.iter().copied()), counts)
    };
    let mut tried: Vec<Figures> =
        periods.into_par_iter().with_max_len(4).map(|period| attempt(period).0).collect();
    let whole = tried.iter().filter(|figures| figures.max_dilation.is_finite());
    let best = whole.reduce(|old, new| if settings.prefers(new, old) { new } else { old });
    let Some(widest) = best.map(|best| Seconds(best.period_s)) else {
        return Ok(Found { plan: None, tried });
    };

    // Shrink the period for as long as the same instances fit.
    let (mut period, counts) = (widest, attempt(widest).1);
    let notch = (widest - widest / (1.0 + settings.step)) / (1.0 / settings.step).floor().max(1.0);
    'shrinking: for first in (1..MOST_PERIODS).step_by(rayon::current_num_threads()) {
        let notches = (first..first + rayon::current_num_threads()).into_par_iter();
        let shorter = notches.map(|notches| (widest - notch * notches as f64).max(notch / 2.0));
        for (figures, held) in shorter.map(attempt).collect::<Vec<_>>() {
            tried.push(figures);
            if held != counts || figures.period_s >= period.0 {
                break 'shrinking;
            }
            period = Seconds(figures.period_s);
        }
    }
    let mut phases = vec![Vec::new(); problem.jobs.len()];
    let (period, _) = fill(problem, period, |job, phase| phases[job].push(phase.to_vec()));
    Ok(Found { plan: Some(Plan::of_phases(problem, period, phases)), tried })
}

/// Makes the pattern of one period. Returns that period as rounded, and the instances of each job.
fn fill(
    problem: &Problem,
    period: Seconds,
    mut placed: impl FnMut(usize, &[Transfer]),
) -> (Seconds, Vec<usize>) {
    let mut spare = Spare::new(problem, period);
    let mut counts = vec![0; problem.jobs.len()];
    // When each job's first phase begins, and when its last one ends.
    let mut spans = vec![(0.0, 0.0); problem.jobs.len()];
    let rank = |index: usize, count: usize| {
        let job = &problem.jobs[index];
        let done = job.period().0 * count as f64;
        Reverse((Ordered(done), Ordered(-(job.compute / job.io_time())), index))
    };
    let mut line: BinaryHeap<_> = (0..counts.len()).map(|index| rank(index, 0)).collect();
    let mut phase = Vec::new();
    while let Some(Reverse((_, _, index))) = line.pop() {
        let (job, (first, last)) = (&problem.jobs[index], &mut spans[index]);
        let fits = if counts[index] == 0 {
            quickest(&mut spare, job, &mut phase)
        } else {
            spare.fit(job, *last + job.pause().0, *first + spare.period - job.pause().0, &mut phase)
        };
        if fits {
            spare.take(job, &phase);
            placed(index, &phase);
            if counts[index] == 0 {
                *first = phase[0].start_s;
            }
            *last = phase[phase.len() - 1].end_s;
            counts[index] += 1;
            line.push(rank(index, counts[index]));
        }
    }
    (Seconds(spare.period), counts)
}

/// Finds the earliest of the stretches in which the job's volume moves soonest.
fn quickest(spare: &mut Spare, job: &Periodic, best: &mut Vec<Transfer>) -> bool {
    let (mut longest, mut phase) = (spare.period - job.pause().0, Vec::new());
    best.clear();
    for from in spare.openings(job) {
        if spare.fit(job, from, from + longest, &mut phase) {
            longest = (phase[phase.len() - 1].end_s - phase[0].start_s) * (1.0 - 1e-6);
            std::mem::swap(best, &mut phase);
            if longest < job.io_time().0 {
                break;
            }
        }
    }
    !best.is_empty()
}
