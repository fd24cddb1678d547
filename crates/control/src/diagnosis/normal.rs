//! What work normally costs, and what it means when it costs more.

use ebbtide_core::{Rate, Seconds};
use ebbtide_wire::{CALL_KINDS, Verdict};

use super::Harm;
use super::sample::{Costs, Load, Sample, Work};

/// Work is slowed if it takes this many times as long as normal, where a cause is in sight.
const SLOWED: f64 = 1.4;
/// With no cause in sight it takes this many, against the job's own normal and against other jobs'.
const UNEXPLAINED: f64 = 2.0;
const UNEXPLAINED_FOR_NEWCOMER: f64 = 5.0;
/// A loss of less than this share of a job's time is no loss.
const LEAST_LOSS: f64 = 0.01;
/// Load explains a slowdown only if it has risen by this factor.
const RISEN: f64 = 1.5;
/// It must also fill this share of the bandwidth, or keep a server busy for this share of the time.
const HEAVY: f64 = 0.5;
/// A smaller part of all load could not slow the rest that much.
const LEAST_PART: f64 = 1.0 - 1.0 / SLOWED;
/// Until a kind of call has been seen at rest, it is taken to need no longer than this.
const SLOWEST_AT_REST: Seconds = Seconds(0.005);
/// A normal is the mean of this many seconds. A slowdown that lasts for the second number becomes normal.
const MEMORY: f64 = 600.0;
const MEMORY_WHEN_SLOW: f64 = 3600.0;

/// Of a group of jobs or, as the mean over groups, of a file system.
#[derive(Clone, Debug, Default)]
pub struct Normal {
    pub costs: Costs,
    counts: [f32; CALL_KINDS],
    /// The loads under which those costs were seen.
    own: Load,
    others: Load,
    seconds: f64,
}

/// What a group has met in one second.
#[derive(Clone, Copy)]
pub struct Setting {
    pub own: Load,
    pub others: Load,
    pub capacity: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Judgement {
    /// It has spent too little time on storage to tell.
    Idle,
    Normal,
    /// It is slow only because it asks for more.
    Straining,
    Slowed(Verdict),
}

impl Setting {
    fn fills_bandwidth(&self, part: Rate) -> bool {
        let all = self.own.bandwidth + self.others.bandwidth;
        self.capacity > Rate::ZERO && all >= self.capacity * HEAVY && part >= all * LEAST_PART
    }

    /// For a job that Ebbtide holds back.
    pub fn is_crowded(&self) -> bool {
        self.fills_bandwidth(self.others.bandwidth)
    }

    fn cause(&self, load: Load, normal: Load) -> Option<Verdict> {
        if self.fills_bandwidth(load.bandwidth) && load.bandwidth >= normal.bandwidth * RISEN {
            Some(Verdict::Bandwidth)
        } else {
            let part = (self.own.demand + self.others.demand) * LEAST_PART;
            (load.demand >= HEAVY.max(normal.demand * RISEN).max(part)).then_some(Verdict::Metadata)
        }
    }
}

/// A group's normal, with the file system's for what the group has not yet done at rest.
#[derive(Clone, Copy)]
pub struct Yardstick<'a> {
    pub own: &'a Normal,
    pub shared: &'a Normal,
    pub setting: Setting,
}

impl Yardstick<'_> {
    /// The time that the work would take at rest, and the time beyond which it is slow for no known reason.
    pub fn expect(&self, work: &Work) -> (Seconds, Seconds) {
        let [own, shared] = [self.own, self.shared].map(|normal| normal.costs[work.kind as usize]);
        match own.map(|it| (it, UNEXPLAINED)).or(shared.map(|it| (it, UNEXPLAINED_FOR_NEWCOMER))) {
            Some((cost, factor)) => (cost * work.amount, cost * work.amount * factor),
            None if work.kind.is_bulk() => {
                (work.time.min(Seconds(work.amount / self.setting.capacity.0)), work.time)
            }
            None => (work.time.min(SLOWEST_AT_REST * work.amount), work.time),
        }
    }

    pub fn harm<'a>(&self, samples: impl Iterator<Item = &'a Sample>) -> Harm {
        let mut harm = Harm::default();
        for sample in samples {
            for work in sample.work.iter().filter(|work| !work.kind.is_bulk()) {
                harm.time += sample.of_job(work, work.time);
                harm.at_rest += sample.of_job(work, self.expect(work).0);
            }
        }
        harm
    }

    pub fn judge<'a>(&self, samples: impl Iterator<Item = &'a Sample>) -> Judgement {
        let [mut span, mut time, mut expected, mut tolerated] = [Seconds::ZERO; 4];
        for sample in samples {
            span += sample.span;
            for work in &sample.work {
                let (at_rest, most) = self.expect(work);
                time += sample.of_job(work, work.time);
                expected += sample.of_job(work, at_rest);
                tolerated += sample.of_job(work, most);
            }
        }
        if time < expected * SLOWED || time - expected <= span * LEAST_LOSS {
            return if time > span * LEAST_LOSS { Judgement::Normal } else { Judgement::Idle };
        }
        // To a newcomer, all that the file system normally carries is the load of others.
        let (setting, Self { own, shared, .. }) = (self.setting, self);
        let (usual_own, usual_others) = if own.seconds > 0.0 {
            (own.own, own.others)
        } else {
            (shared.own, shared.own + shared.others)
        };
        match setting.cause(setting.others, usual_others) {
            Some(verdict) => Judgement::Slowed(verdict),
            None if setting.cause(setting.own, usual_own).is_some() => Judgement::Straining,
            None if time > tolerated => Judgement::Slowed(Verdict::Outside),
            None => Judgement::Normal,
        }
    }
}

impl Normal {
    /// Costs are averaged by their logarithms, since they vary by factors.
    pub fn learn(&mut self, sample: &Sample, setting: Setting, is_at_rest: bool) {
        let weight =
            |count: f64| 1.0 / if is_at_rest { count.min(MEMORY) } else { MEMORY_WHEN_SLOW };
        let mut is_refuted = false;
        for work in sample.work.iter().filter(|work| work.time > Seconds::ZERO) {
            let (kind, cost) = (work.kind as usize, work.time / work.amount);
            let Some(old) = self.costs[kind].or(is_at_rest.then_some(cost)) else { continue };
            // What was first taken for normal may have been a slow time.
            if is_at_rest && cost * UNEXPLAINED_FOR_NEWCOMER < old {
                (self.counts[kind], is_refuted) = (self.counts[kind].min(1.0), true);
            }
            self.counts[kind] += f32::from(is_at_rest);
            self.costs[kind] = Some(old * (cost / old).powf(weight(self.counts[kind].into())));
        }
        if !sample.work.is_empty() && (is_at_rest || self.seconds > 0.0) {
            self.seconds = if is_refuted { self.seconds.min(1.0) } else { self.seconds }
                + f64::from(is_at_rest);
            self.own = self.own + (setting.own - self.own) * weight(self.seconds);
            self.others = self.others + (setting.others - self.others) * weight(self.seconds);
        }
    }
}
