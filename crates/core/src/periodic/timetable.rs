//! One job's part of a plan, placed in time.

use std::sync::Arc;

use crate::plan::{Figures, Instance, Periodic, Plan, Problem, Transfer, search};
use crate::units::{Bytes, Rate, Seconds};

/// Starting points that [`best_origin`] tries, times the jobs.
const ORIGIN_WORK: usize = 50_000;

/// Slots are numbered on through the periods, both ways, from the first of the one at `origin`.
#[derive(Clone, Debug, PartialEq)]
pub struct Timetable {
    pub origin: Seconds,
    pub period: Seconds,
    /// Each one's transfers, in order. None is empty, and there is at least one.
    pub slots: Arc<[Vec<Transfer>]>,
    pub compute: Seconds,
    pub volume: Bytes,
    /// A transfer at this rate is not capped.
    pub full_rate: Rate,
    /// The slot of the job's next phase, or of the one that it is in.
    pub first: i64,
}

impl Timetable {
    pub fn new(job: &Periodic, period: Seconds, instances: &[Instance], origin: Seconds) -> Self {
        Self {
            origin,
            period,
            slots: instances.iter().map(|instance| instance.transfers.clone()).collect(),
            compute: job.compute,
            volume: job.volume,
            full_rate: job.rate,
            first: 0,
        }
    }

    /// Whether it can be followed at all, for one that has come from elsewhere.
    pub fn is_sound(&self) -> bool {
        let times = self.slots.iter().flatten().flat_map(|it| [it.start_s, it.end_s]);
        self.origin.0.is_finite()
            && (1e-6..1e15).contains(&self.period.0)
            && self.first.unsigned_abs() < 1 << 60
            && !self.slots.is_empty()
            && self.slots.iter().all(|slot| !slot.is_empty())
            && times.clone().all(f64::is_finite)
            && times.is_sorted_by(|a, b| *a <= b + self.period.0 * 1e-9)
    }

    /// The transfers of a slot, each as its start, its end and its rate.
    pub fn transfers(
        &self,
        slot: i64,
    ) -> impl DoubleEndedIterator<Item = (Seconds, Seconds, Rate)> {
        let count = self.slots.len() as i64;
        let base = self.origin + self.period * slot.div_euclid(count) as f64;
        let placed = move |it: &Transfer| {
            (base + Seconds(it.start_s), base + Seconds(it.end_s), Rate(it.bytes_per_s))
        };
        self.slots[slot.rem_euclid(count) as usize].iter().map(placed)
    }

    pub fn start(&self, slot: i64) -> Seconds {
        self.transfers(slot).next().expect("no slot is empty").0
    }

    pub fn end(&self, slot: i64) -> Seconds {
        self.transfers(slot).next_back().expect("no slot is empty").1
    }

    /// The first slot that starts at `time` or later.
    pub fn starting_from(&self, time: Seconds) -> i64 {
        let since = (time - self.origin).0;
        let periods = ((since - self.slots[0][0].start_s) / self.period.0).floor();
        let within = since - periods * self.period.0;
        let index = self.slots.partition_point(|slot| slot[0].start_s < within);
        (periods as i64).saturating_mul(self.slots.len() as i64).saturating_add(index as i64)
    }

    /// The first slot that ends after `time`.
    pub fn ending_after(&self, time: Seconds) -> i64 {
        let before = self.starting_from(time) - 1;
        before + i64::from(self.end(before) <= time)
    }

    /// A slot's rate at `now`, and until when that holds.
    pub fn rate(&self, slot: i64, now: Seconds) -> (Rate, Seconds) {
        match self.transfers(slot).find(|(_, end, _)| *end > now) {
            Some((start, ..)) if start > now => (Rate::ZERO, start),
            Some((_, end, rate)) => (rate, end),
            None => (Rate::ZERO, Seconds::UNLIMITED),
        }
    }

    /// What a slot has moved by `now`.
    pub fn moved(&self, slot: i64, now: Seconds) -> Bytes {
        let part = |(start, end, rate): (Seconds, Seconds, Rate)| {
            rate * (end.min(now) - start).max(Seconds::ZERO)
        };
        self.transfers(slot).map(part).sum()
    }

    pub fn is_full(&self, rate: Rate) -> bool {
        rate >= self.full_rate * (1.0 - 1e-9)
    }

    pub fn io_time(&self) -> Seconds {
        self.volume / self.full_rate
    }

    /// The mean time from one slot to the next.
    pub fn cycle(&self) -> Seconds {
        self.period / self.slots.len() as f64
    }
}

/// Where to put a plan in time so that jobs which next ask at these times lose least in waiting for
/// their first slots.
pub fn best_origin(problem: &Problem, plan: &Plan, asks: &[(usize, Seconds)]) -> Seconds {
    let table = |&(job, ask): &(usize, Seconds)| {
        let (job, instances) = (&problem.jobs[job], &plan.instances[job]);
        (Timetable::new(job, plan.period, instances, Seconds::ZERO), ask, f64::from(job.nodes))
    };
    let tables: Vec<_> = asks.iter().map(table).collect();
    let origins = tables.iter().flat_map(|(table, ask, _)| {
        table.slots.iter().map(move |slot| *ask - Seconds(slot[0].start_s))
    });
    let stride = (origins.clone().count() * asks.len()).div_ceil(ORIGIN_WORK).max(1);
    let loss = |origin: Seconds| {
        let wait = |(table, ask, nodes): &(Timetable, Seconds, f64)| {
            let ask = *ask - origin;
            nodes * (table.start(table.starting_from(ask - table.io_time() * 1e-6)) - ask).0
        };
        (tables.iter().map(wait).sum::<f64>(), origin)
    };
    let best = origins.step_by(stride).map(loss).min_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or(Seconds::ZERO, |(_, origin)| origin)
}

/// A quick plan that takes the jobs up where they stand, each `done` of the way through an instance
/// at `now`: its figures, and each job's timetable. A lone job needs none.
pub fn timetables_from(
    problem: &Problem,
    now: Seconds,
    done: Vec<Seconds>,
) -> Option<(Figures, Vec<Timetable>)> {
    let plan = (done.len() > 1).then(|| search::plan_from(problem, done))??;
    let timetable = |(job, instances): (&Periodic, &Vec<Instance>)| {
        let table = Timetable::new(job, plan.period, instances, now);
        // Rounding may leave a sliver of the period before.
        Timetable { first: table.ending_after(now + table.io_time() * 1e-6), ..table }
    };
    Some((plan.figures(problem), problem.jobs.iter().zip(&plan.instances).map(timetable).collect()))
}
