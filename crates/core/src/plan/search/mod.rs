//! The default planner: searches for a long run in which the jobs lose little, and cuts a cycle out
//! of it. PerSched's plan stands unless one of these is better.
//!
//! Effort is counted in work and not in time, so a problem always gives the same plan.

mod beam;
mod cycle;
mod world;

use beam::Beam;
use cycle::Record;
use rayon::prelude::*;
use world::{Tuning, World};

use super::{Figures, Plan, Problem, TooLarge, check, persched};
use crate::units::Seconds;

/// The work of one wide search: about half a second.
const WORK: f64 = 1.2e8;
const WIDEST: f64 = 400.0;
/// A beam narrower than this does no better than none.
const NARROWEST: usize = 4;
/// A plan this near the bound ends the search.
const NEAR_ENOUGH: f64 = 5e-4;
/// Stiffness and margin, the likeliest first.
const TUNINGS: [(f64, f64); 6] =
    [(100.0, 1.0), (400.0, 1.0), (30.0, 0.3), (10.0, 0.0), (100.0, 0.1), (3.0, 0.1)];
const USUAL_SPAN: f64 = 100.0;
/// PerSched tries fewer periods where it would put in more instances than this.
const PERSCHED_INSERTIONS: f64 = 1e7;
/// The share of efficiency that a cycle must gain to be worth e times the length.
const PRICE_OF_LENGTH: f64 = 1e-4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub min_period: Seconds,
    /// The longest period, as a multiple of the shortest. With none, it suits the problem's size.
    pub span: Option<f64>,
    /// With none, PerSched's is the limit.
    pub max_dilation: Option<f64>,
}

pub struct Found {
    /// The most efficient within the limit or, if none is, the one with the lowest dilation.
    pub plan: Option<Plan>,
    pub max_dilation: f64,
    /// Of PerSched's own plan, with no limit.
    pub persched: Option<Figures>,
}

struct Search<'a> {
    problem: &'a Problem,
    max_dilation: f64,
    shortest: Seconds,
    longest: Seconds,
    /// How much of its instance each job has behind it at the start.
    done: Vec<Seconds>,
    /// The cycle must begin at the start.
    is_anchored: bool,
}

struct Trial {
    tuning: Tuning,
    plan: Option<Plan>,
    merit: (f64, f64),
    cost: f64,
    /// For each state in the beam.
    work: f64,
}

pub fn plan(problem: &Problem, settings: &Settings) -> Result<Found, TooLarge> {
    let shortest = settings.min_period.max(problem.shortest_period());
    problem.admit(shortest * settings.span.unwrap_or(1.0))?;
    let mut baseline = persched::Settings { min_period: shortest, ..Default::default() };
    let room = super::MOST_INSTANCES / problem.instances_in(shortest);
    baseline.span =
        baseline.span.min(settings.span.unwrap_or(USUAL_SPAN)).min(room * (1.0 - 1e-9)).max(1.0);
    baseline.step *= (baseline.insertions(problem) / PERSCHED_INSERTIONS).max(1.0);
    let found = persched::plan(problem, &baseline)?;
    let persched = found.plan.as_ref().map(|plan| plan.figures(problem));
    let max_dilation = (settings.max_dilation.or(persched.map(|it| it.max_dilation)))
        .unwrap_or(2.0 * problem.dilation_floor());
    let mut plans = Vec::from_iter(found.plan);
    if persched.is_some_and(|it| it.max_dilation > max_dilation * (1.0 + 1e-9)) {
        plans.extend(
            persched::plan(problem, &persched::Settings { max_dilation, ..baseline })?.plan,
        );
    }
    let done = vec![Seconds::ZERO; problem.jobs.len()];
    let span = settings.span.unwrap_or_else(|| affordable_span(problem, shortest, USUAL_SPAN));
    let search = Search::new(problem, max_dilation, shortest, span, done);
    let theirs = search.best(plans.into_iter());
    let merit = |plan: &Plan| search.merit(&plan.figures(problem), 0.0);
    let ours =
        search.run(WORK).filter(|ours| theirs.as_ref().is_none_or(|it| merit(ours) > merit(it)));
    let mut plan = search.best(theirs.into_iter().chain(ours));
    let floor = problem.dilation_floor();
    if search.max_dilation > floor && plan.as_ref().is_none_or(|plan| merit(plan).0 < 0.0) {
        let fairest = Search::new(problem, floor, shortest, span, search.done.clone()).run(WORK);
        plan = search.best(plan.into_iter().chain(fairest));
    }
    Ok(Found { plan, max_dilation, persched })
}

/// A plan whose period begins with each job this far into an instance, so that jobs which are
/// running can take it up without waiting for their place. It takes a small part of the work.
pub fn plan_from(problem: &Problem, done: Vec<Seconds>) -> Option<Plan> {
    const SPAN: f64 = 30.0;
    const DILATION: f64 = 1.06;
    problem.admit(problem.shortest_period() * 10.0).ok()?;
    let (limit, shortest) = (problem.dilation_floor() * DILATION, problem.shortest_period());
    let span = affordable_span(problem, shortest, SPAN);
    Search { is_anchored: true, ..Search::new(problem, limit, shortest, span, done) }
        .run(WORK / 100.0)
}

/// A run costs its instances times the jobs, and a cycle needs more instances the more jobs it has.
fn affordable_span(problem: &Problem, shortest: Seconds, usual: f64) -> f64 {
    let jobs = problem.jobs.len() as f64;
    let instances = (500.0 * jobs).clamp(5_000.0, 30_000.0).min(3e6 / jobs);
    // Under overload, every job's instances are that much further apart.
    let floor = problem.dilation_floor();
    (instances / problem.instances_in(shortest) * floor).min(usual).max(2.0 * floor)
}

impl<'a> Search<'a> {
    fn new(
        problem: &'a Problem,
        max_dilation: f64,
        shortest: Seconds,
        span: f64,
        done: Vec<Seconds>,
    ) -> Self {
        let (longest, max_dilation) = (shortest * span, max_dilation.max(problem.dilation_floor()));
        Self { problem, max_dilation, shortest, longest, done, is_anchored: false }
    }

    /// More is better: first how near the limit is, and then the efficiency.
    fn merit(&self, figures: &Figures, price_of_length: f64) -> (f64, f64) {
        let excess = (figures.max_dilation - self.max_dilation * (1.0 + 1e-9)).max(0.0);
        let toll = price_of_length * (figures.period_s / self.shortest.0).ln();
        (-excess, figures.system_efficiency * (1.0 - toll) - toll * 1e-9)
    }

    fn best(&self, plans: impl Iterator<Item = Plan>) -> Option<Plan> {
        let merit = |plan: &Plan| self.merit(&plan.figures(self.problem), PRICE_OF_LENGTH);
        plans.reduce(|old, new| if merit(&new) > merit(&old) { new } else { old })
    }

    /// Tries tunings with a narrow beam, and then the best two with as wide a one as `work` pays for.
    fn run(&self, work: f64) -> Option<Plan> {
        let is_overloaded = self.problem.knapsack(self.max_dilation).price > 0.0;
        let prices: &[f64] = if is_overloaded { &[1.0, 0.5] } else { &[0.0] };
        let mut tunings = Vec::new();
        for (stiffness, margin) in TUNINGS {
            tunings.extend(prices.iter().map(|&price| Tuning { price, stiffness, margin }));
        }
        let first = self.attempt(tunings[0], 1, 0.0, work / 50.0);
        // A beam looks at several choices for each state that it keeps.
        let width = |work: f64| (work / first.work / 3.0).clamp(1.0, WIDEST) as usize;
        let each = work / 2.0 / tunings.len() as f64;
        if width(each) == 1 {
            tunings.remove(0);
            tunings.truncate((work * 3.0 / first.work) as usize);
        }
        let narrow = |tuning| self.attempt(tuning, width(each), first.cost, each / 4.0);
        let mut trials: Vec<Trial> = tunings.into_par_iter().map(narrow).collect();
        let widest = width(work);
        trials.push(first);
        trials.sort_by(|a, b| b.merit.partial_cmp(&a.merit).expect("merits are numbers"));
        let bound = self.problem.efficiency_bound(self.max_dilation);
        if widest >= NARROWEST && trials[0].merit < (0.0, bound * (1.0 - NEAR_ENOUGH)) {
            let wide = |it: &Trial| self.attempt(it.tuning, widest, it.cost, work / 4.0);
            let wide: Vec<Trial> = trials.par_iter().take(2).map(wide).collect();
            trials.extend(wide);
        }
        self.best(trials.into_iter().filter_map(|trial| trial.plan))
    }

    fn attempt(&self, tuning: Tuning, width: usize, usual_cost: f64, cutting: f64) -> Trial {
        let mut world = World::new(self.problem, self.max_dilation, self.longest, tuning);
        let start = world.start(&self.done);
        let length = self.longest.0 * if self.is_anchored { 1.0 } else { 2.0 };
        let (choices, cost) = Beam { width, length, usual_cost }.search(&mut world, &start);
        let work = world.work / width as f64;
        let record = Record::play(self.problem, &mut world, &start, &choices);
        let starts = if self.is_anchored { 1 } else { (cutting as usize / record.size()).max(8) };
        let merit = |figures: &Figures| self.merit(figures, PRICE_OF_LENGTH);
        let cut = record.best_cut(self.shortest..=self.longest, starts, merit);
        // A phase too brief for the run's clock to measure comes out wrong.
        let plan =
            cut.map(|cut| record.plan(&cut)).filter(|plan| check(self.problem, plan).is_ok());
        let merit = cut.map_or((f64::NEG_INFINITY, 0.0), |cut| merit(&cut.figures));
        Trial { tuning, plan, merit, cost, work }
    }
}
