//! A plain, slow model of jobs and storage, written apart from the Scheduler's own arithmetic.

use ebbtide_core::policy::PolicyName;
use ebbtide_core::*;

pub const MB: f64 = 1e6;
pub const BANDWIDTH: f64 = 100.0 * MB;

#[derive(Clone, Debug)]
pub struct Job {
    /// Compute time, then bytes.
    pub phases: Vec<(f64, f64)>,
    pub processes: u32,
    pub demand: f64,
    pub targets: Vec<u32>,
    pub hints: bool,
    /// For how long each phase is deferred.
    pub slack: Option<f64>,
}

impl Job {
    pub fn new(start: f64, megabytes: f64) -> Self {
        let phases = vec![(start, megabytes * MB)];
        Self {
            phases,
            processes: 1,
            demand: f64::INFINITY,
            targets: vec![0],
            hints: true,
            slack: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// For each job, when each phase ended.
    pub ends: Vec<Vec<f64>>,
    /// The longest that any phase was paused or capped.
    pub most_held: f64,
    /// Time in which a phase was held although all its targets had room.
    pub wasted: f64,
    /// The highest load on a target, as a share of its bandwidth, had all taken their grants.
    pub peak_load: f64,
    pub grants: Vec<(f64, JobId, Grant)>,
}

impl Outcome {
    pub fn last_ends(&self) -> Vec<f64> {
        self.ends.iter().map(|ends| (ends[ends.len() - 1] * 1e3).round() / 1e3).collect()
    }
}

#[derive(Clone, Copy)]
enum State {
    Computing(f64),
    Moving { left: f64, held: f64, grant: Grant },
    Done,
}

fn wanted(job: &Job, state: State) -> f64 {
    let alone = job.demand.min(BANDWIDTH * job.targets.len() as f64);
    match state {
        State::Moving { grant: Grant::Open, .. } => alone,
        State::Moving { grant: Grant::Limit(rate), .. } => alone.min(rate.0),
        _ => 0.0,
    }
}

fn load(jobs: &[Job], rates: &[f64], target: u32) -> f64 {
    let on_target = jobs.iter().zip(rates).filter(|(job, _)| job.targets.contains(&target));
    on_target.map(|(job, rate)| rate / job.targets.len() as f64).sum::<f64>() / BANDWIDTH
}

/// Raises all rates in proportion to processes until each meets its cap or a full target.
fn share(jobs: &[Job], caps: &[f64]) -> Vec<f64> {
    let mut rates = vec![0.0; jobs.len()];
    loop {
        let rising = |i: usize| {
            rates[i] < caps[i] * (1.0 - 1e-12)
                && jobs[i].targets.iter().all(|t| load(jobs, &rates, *t) < 1.0 - 1e-12)
        };
        let speeds: Vec<f64> = (0..jobs.len())
            .map(|i| if rising(i) { jobs[i].processes.into() } else { 0.0 })
            .collect();
        let mut step = f64::INFINITY;
        for i in (0..jobs.len()).filter(|i| speeds[*i] > 0.0) {
            step = step.min((caps[i] - rates[i]) / speeds[i]);
            for &target in &jobs[i].targets {
                step = step.min((1.0 - load(jobs, &rates, target)) / load(jobs, &speeds, target));
            }
        }
        if step.is_infinite() {
            return rates;
        }
        rates.iter_mut().zip(speeds).for_each(|(rate, speed)| *rate += speed * step);
    }
}

pub fn run(policy: PolicyName, rules: Rules, jobs: &[Job]) -> Outcome {
    run_asking(policy, rules, jobs, 0)
}

/// Asks the Scheduler `extra` more times between any two moments at which something happens.
pub fn run_asking(policy: PolicyName, rules: Rules, jobs: &[Job], extra: u32) -> Outcome {
    let mut scheduler = Scheduler::new(policy.build(&Default::default()), rules);
    let mut outcome = Outcome { ends: vec![vec![]; jobs.len()], ..Outcome::default() };
    let mut states: Vec<State> = jobs.iter().map(|job| State::Computing(job.phases[0].0)).collect();
    let mut events: Vec<Event> = (0..3)
        .map(|t| Event::Target { target: TargetId(t), bandwidth: Rate(BANDWIDTH), enforced: true })
        .collect();
    let mut now = 0.0;
    loop {
        for (i, job) in jobs.iter().enumerate() {
            advance(JobId(i as u32), job, now, &mut states[i], &mut outcome.ends[i], &mut events);
        }
        for &(job, new) in scheduler.handle(Seconds(now), events.drain(..)) {
            let State::Moving { grant, .. } = &mut states[job.index()] else {
                panic!("grant without a phase")
            };
            *grant = new;
            outcome.grants.push((now, job, new));
        }
        if states.iter().all(|state| matches!(state, State::Done)) {
            return outcome;
        }
        let caps: Vec<f64> =
            jobs.iter().zip(&states).map(|(job, state)| wanted(job, *state)).collect();
        let rates = share(jobs, &caps);
        let moments = states.iter().zip(&rates).map(|(state, rate)| match *state {
            State::Computing(until) => until,
            State::Moving { left, .. } => now + left / rate,
            State::Done => f64::INFINITY,
        });
        let next = moments.fold(scheduler.deadline().map_or(f64::INFINITY, |at| at.0), f64::min);
        assert!(next.is_finite(), "jobs are stuck at {now}");
        for step in 0..extra {
            let early = now + (next - now) * f64::from(step) / f64::from(extra);
            if early < next {
                outcome.grants.extend(
                    scheduler.handle(Seconds(early), []).iter().map(|&(j, g)| (early, j, g)),
                );
            }
        }
        outcome.peak_load =
            (0..3).map(|target| load(jobs, &caps, target)).fold(outcome.peak_load, f64::max);
        for (i, state) in states.iter_mut().enumerate() {
            let State::Moving { left, held, grant } = state else { continue };
            *left -= rates[i] * (next - now);
            if *grant != Grant::Open {
                *held += next - now;
                outcome.most_held = outcome.most_held.max(*held);
                if jobs[i].targets.iter().all(|target| load(jobs, &caps, *target) < 1.0 - 1e-6) {
                    outcome.wasted += next - now;
                }
            }
        }
        now = next;
    }
}

fn advance(
    id: JobId,
    job: &Job,
    now: f64,
    state: &mut State,
    ends: &mut Vec<f64>,
    events: &mut Vec<Event>,
) {
    if matches!(*state, State::Moving { left, .. } if left < 1e-2) {
        events.push(Event::Ended { job: id, bytes: Bytes(job.phases[ends.len()].1) });
        ends.push(now);
        *state = job
            .phases
            .get(ends.len())
            .map_or(State::Done, |(compute, _)| State::Computing(now + compute));
    }
    if matches!(*state, State::Computing(until) if until <= now) {
        let bytes = job.phases[ends.len()].1;
        let request = Request {
            targets: job.targets.iter().copied().map(TargetId).collect(),
            bytes: job.hints.then_some(Bytes(bytes)),
            round: None,
            nodes: job.processes,
            processes: job.processes,
            demand: Rate(job.demand),
        };
        events.push(Event::Began { job: id, request });
        events.extend(job.slack.map(|it| Event::Deferred { job: id, until: Seconds(now + it) }));
        *state = State::Moving { left: bytes, held: 0.0, grant: Grant::Hold };
    }
}
