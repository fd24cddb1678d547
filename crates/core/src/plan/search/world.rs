//! The jobs running by a given order of priority, from one choice to the next.
//!
//! A job's progress is counted in seconds of work alone. Efficiency is then linear in the time that
//! each job loses, and so is the limit on dilation.

use crate::plan::Problem;
use crate::units::Seconds;

/// A step ends after this many events even if none has called for a choice.
const LONGEST_STEP: usize = 32;

/// What a run weighs. None of these changes which plan is best, only which one is found.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// What idle storage is charged, as a share of its price in the bound.
    pub price: f64,
    /// How soon a job that loses more than the limit allows gains weight.
    pub stiffness: f64,
    /// The share of an instance that each job keeps in hand for closing the cycle.
    pub margin: f64,
}

struct Terms {
    io: f64,
    period: f64,
    /// The share of all the storage that it takes over an instance, and during its phase.
    load: f64,
    peak: f64,
    worth: f64,
    /// The share of time that it may lose.
    allowance: f64,
    /// The weight that each second of debt adds.
    interest: f64,
}

#[derive(Clone, Copy)]
pub struct JobState {
    /// Until its instance ends.
    pub left: f64,
    /// Time lost beyond its allowance.
    debt: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub now: f64,
    /// Node-seconds of computing lost.
    pub cost: f64,
}

/// Moves the phase in one place of the line up to another.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Choice {
    from: u8,
    to: u8,
}

pub struct World<'a> {
    problem: &'a Problem,
    terms: Vec<Terms>,
    price: f64,
    /// The jobs in a phase, by their keys.
    line: Vec<(f64, usize)>,
    /// Each job's speed, as a share of its speed alone.
    pub speeds: Vec<f64>,
    spare: Vec<f64>,
    /// Jobs looked at so far, which stands in for the time spent.
    pub work: f64,
}

impl<'a> World<'a> {
    pub fn new(problem: &'a Problem, max_dilation: f64, cycle: Seconds, tuning: Tuning) -> Self {
        // Jobs that never compute still count for something.
        let worth = |job: &crate::plan::Periodic| job.worth().max(1e-6 * f64::from(job.nodes));
        let all_load: f64 = problem.jobs.iter().map(|job| problem.load(job)).sum();
        let mean_yield = problem.jobs.iter().map(worth).sum::<f64>() / all_load;
        let terms = problem.jobs.iter().map(|job| {
            let load = problem.load(job);
            let allowance = 1.0 - job.dilation(job.period(), 1) / max_dilation;
            let scale = worth(job).max(load * mean_yield);
            Terms {
                io: job.io_time().0,
                period: job.period().0,
                load,
                peak: load * (job.period() / job.io_time()),
                worth: worth(job),
                allowance: (allowance - tuning.margin * (job.period() / cycle)).max(0.0),
                interest: scale * tuning.stiffness / (allowance.max(1e-3) * cycle.0),
            }
        });
        Self {
            problem,
            terms: terms.collect(),
            price: problem.knapsack(max_dilation).price * tuning.price,
            line: Vec::new(),
            speeds: vec![1.0; problem.jobs.len()],
            spare: Vec::new(),
            work: 0.0,
        }
    }

    /// `done` is how much of its instance each job has behind it.
    pub fn start(&self, done: &[Seconds]) -> Vec<JobState> {
        let standing = |(terms, done): (&Terms, &Seconds)| JobState {
            left: (terms.period - done.0).clamp(terms.io * 1e-3, terms.period),
            debt: 0.0,
        };
        self.terms.iter().zip(done).map(standing).collect()
    }

    /// The cost of each second that a job loses, less what the storage it frees is worth.
    fn weight(&self, job: usize, standing: &JobState) -> f64 {
        let terms = &self.terms[job];
        terms.worth + terms.interest * standing.debt - self.price * terms.load
    }

    /// Lines the phases up, by weight over bytes left.
    fn line_up(&mut self, jobs: &[JobState]) {
        self.line.clear();
        for (job, standing) in jobs.iter().enumerate() {
            let terms = &self.terms[job];
            if standing.left <= terms.io {
                let weight = self.weight(job, standing);
                let size = if weight > 0.0 { standing.left * terms.peak } else { terms.load };
                self.line.push((-weight / size, job));
            }
        }
        self.line.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        self.work += (jobs.len() + 4 * self.line.len()) as f64;
    }

    /// Hands bandwidth down the line. Returns the first place that gets less than it can use.
    fn share(&mut self) -> Option<usize> {
        self.speeds.fill(1.0);
        self.spare.clear();
        self.spare.extend(self.problem.bandwidths.iter().map(|rate| rate.0));
        let mut short = None;
        for (place, &(_, index)) in self.line.iter().enumerate() {
            let job = &self.problem.jobs[index];
            let each = job.rate.0 / job.targets.len() as f64;
            let got = job.targets.iter().map(|on| self.spare[on.index()]).fold(each, f64::min);
            let got = if got < each * 1e-9 { 0.0 } else { got };
            job.targets.iter().for_each(|on| self.spare[on.index()] -= got);
            self.speeds[index] = got / each;
            if got < each * (1.0 - 1e-9) {
                short.get_or_insert(place);
            }
            self.work += job.targets.len() as f64;
        }
        short
    }

    /// The line as it stands, and then the likeliest changes to it.
    pub fn choices(&mut self, jobs: &[JobState], most: usize, choices: &mut Vec<Choice>) {
        choices.clear();
        choices.push(Choice::default());
        self.line_up(jobs);
        let Some(short) = self.share().filter(|short| *short < 200) else { return };
        for from in short..self.line.len().min(short + most) {
            let places = (short.saturating_sub(2)..from.min(short + 1)).rev();
            choices.extend(places.map(|to| Choice { from: from as u8, to: to as u8 }));
        }
        choices.truncate(most);
    }

    /// Follows a choice to the next event, and carries on while there is nothing to choose.
    /// `watch` is shown the state before each stretch, the speeds in it, and when it ends.
    pub fn step(
        &mut self,
        tally: &mut Progress,
        jobs: &mut [JobState],
        choice: Choice,
        mut watch: impl FnMut(&[JobState], &[f64], f64),
    ) {
        self.line_up(jobs);
        if choice != Choice::default() {
            self.line[usize::from(choice.to)..=usize::from(choice.from)].rotate_right(1);
        }
        self.share();
        for _ in 0..LONGEST_STEP {
            let until_event = |((standing, terms), speed): ((&JobState, &Terms), &f64)| {
                if standing.left > terms.io {
                    standing.left - terms.io
                } else {
                    standing.left / speed
                }
            };
            let each = jobs.iter().zip(&self.terms).zip(&self.speeds).map(until_event);
            let time = each.fold(f64::INFINITY, f64::min);
            tally.now += time;
            watch(jobs, &self.speeds, tally.now);
            for ((standing, terms), speed) in jobs.iter_mut().zip(&self.terms).zip(&self.speeds) {
                let is_computing = standing.left > terms.io;
                standing.left -= time * speed;
                if is_computing && standing.left <= terms.io + terms.period * 1e-12 {
                    standing.left = terms.io;
                } else if standing.left <= terms.io * 1e-9 {
                    standing.left = terms.period;
                }
                standing.debt = (standing.debt + time * (1.0 - speed - terms.allowance)).max(0.0);
                tally.cost += terms.worth * time * (1.0 - speed);
            }
            self.line_up(jobs);
            if self.share().is_some() {
                return;
            }
        }
    }

    /// What the state that the last step ended in is likely to cost from here on.
    pub fn outlook(&self, jobs: &[JobState]) -> f64 {
        let mut outlook = 0.0;
        for (standing, terms) in jobs.iter().zip(&self.terms) {
            let unmoved = standing.left.min(terms.io) * terms.peak - standing.left * terms.load;
            outlook += terms.interest * standing.debt * standing.debt / 2.0 + self.price * unmoved;
        }
        let mut backlog = 0.0;
        for &(_, job) in &self.line {
            let standing = &jobs[job];
            backlog += standing.left * self.terms[job].peak;
            outlook += self.weight(job, standing).max(0.0) * (backlog - standing.left).max(0.0);
        }
        outlook
    }

    /// The same for states that are nearly alike.
    pub fn signature(&self, jobs: &[JobState]) -> u64 {
        jobs.iter().zip(&self.terms).fold(0, |hash: u64, (standing, terms)| {
            let cell = (standing.left / terms.io * 64.0) as u64;
            (hash.rotate_left(5) ^ cell).wrapping_mul(0x517c_c1b7_2722_0a95)
        })
    }
}
