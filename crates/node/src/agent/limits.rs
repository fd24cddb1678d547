//! Carries a job's allowances to its memory, and its demands back.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_control::node::{LimitCounts, LimitSetting, Limiter, Reading, Setting};
use ebbtide_core::Seconds;
use ebbtide_native::layout::{self, Channel, Job, Limit, TARGETS};
use ebbtide_wire::{Allowances, DEMANDS_EVERY, Demands, MOST_DEMANDS, Resource, Restriction};

use super::targets::Targets;

const _: () = assert!(Resource::Calls as usize == layout::LIMIT_CALLS && TARGETS <= 32);

/// A job's summary names this many restrictions at most.
const MOST_MET: usize = 16;

#[derive(Default)]
pub struct Limits {
    allowances: Allowances,
    /// Of the targets that the job has come across.
    limiters: BTreeMap<usize, Limiter>,
    is_in_force: bool,
    /// The latest that were sent, and when they were last looked at.
    reported: (Demands, Seconds),
    /// Those under which the job has waited, each with for how long.
    pub met: Vec<(Restriction, Seconds)>,
    waited: Seconds,
}

/// In all, on any of the job's limits.
pub fn waited(job: &Job) -> Seconds {
    job.limits
        .iter()
        .flatten()
        .map(|it| Seconds::from_nanos(it.waited_ns.load(Relaxed).min(1 << 55)))
        .sum()
}

fn counts_of(now: Seconds, limit: &Limit, was_pressing: bool) -> LimitCounts {
    LimitCounts {
        spent: limit.spent.load(Relaxed) as f64,
        waited: Seconds::from_nanos(limit.waited_ns.load(Relaxed)),
        debt: Seconds::from_nanos(limit.due_at.load(Relaxed).saturating_sub(now.nanos())),
        has_begun_to_wait: !was_pressing && has_rung(limit),
    }
}

fn has_rung(limit: &Limit) -> bool {
    limit.rate.load(Relaxed) > 0 && limit.is_unpressed.load(SeqCst) == 0
}

fn apply(now: Seconds, limit: &Limit, setting: LimitSetting) {
    if limit.rate.load(Relaxed) == 0 {
        limit.is_unpressed.store(1, SeqCst);
    }
    limit.credit_ns.store(setting.credit.nanos(), Relaxed);
    limit.piece.store(setting.piece.map_or(0, |piece| piece.0 as u32), Relaxed);
    limit.counts_small.store(setting.counts_small.into(), Relaxed);
    limit.set_rate(now.nanos(), setting.rate.map_or(0, |rate| ((rate * 1e3) as u64).max(1)));
}

impl Limits {
    /// From a daemon that knows nothing of the job's demands.
    pub fn start_over(&mut self, allowances: Allowances) {
        (self.allowances, self.reported) = (allowances, Default::default());
    }

    pub fn allow(&mut self, allowances: Allowances) {
        self.allowances = allowances;
    }

    pub fn restrain(&self) -> bool {
        self.allowances.restrain()
    }

    pub fn due_at(&self) -> Seconds {
        if self.is_in_force { self.reported.1 + DEMANDS_EVERY } else { Seconds::UNLIMITED }
    }

    /// Sets the limits. Unless the job `is_bound`, they are lifted.
    pub fn set(&mut self, now: Seconds, job: &Job, targets: &mut Targets, is_bound: bool) {
        let is_in_force = is_bound && !self.allowances.each.is_empty();
        if !std::mem::replace(&mut self.is_in_force, is_in_force) && !is_in_force {
            return;
        }
        let (permits, mut limited) = (self.allowances.permits.unwrap_or_default(), [0; 2]);
        let mut unseen = Limiter::default();
        for (index, limits) in job.limits.iter().enumerate() {
            let (name, limiter) = match targets.is_known(job, index) {
                true => {
                    (targets.names(job, index).remove(0), self.limiters.entry(index).or_default())
                }
                false => (String::new(), &mut unseen),
            };
            limiter.allow(self.allowances.on(&name).filter(|_| is_in_force), permits);
            for ((limit, resource), limited) in limits.iter().zip(Resource::ALL).zip(&mut limited) {
                let setting = limiter.setting(resource);
                if setting.piece.is_some() && job.has_split.load(Relaxed) == 0 {
                    // Writes that are too short to be split otherwise must claim their ranges from now on.
                    job.has_split.store(1, SeqCst);
                }
                apply(now, limit, setting);
                *limited |= u32::from(setting.rate.is_some()) << index;
            }
        }
        for (place, limited) in job.limited.iter().zip(limited) {
            if place.load(Relaxed) != limited {
                place.store(limited, SeqCst);
            }
        }
    }

    pub fn pace(&self, now: Seconds, channel: Channel, setting: &mut Setting) {
        if let Some(limiter) = channel.target().and_then(|index| self.limiters.get(&index)) {
            limiter.pace(now, setting);
        }
    }

    /// `look` gives a channel's reading, and whether storage is serving it.
    pub fn observe(&mut self, elapsed: Seconds, look: impl Fn(Channel) -> (Reading, bool)) {
        for (index, limiter) in self.limiters.iter_mut().filter(|_| self.is_in_force) {
            limiter
                .observe(elapsed, [false, true].map(|writes| look(Channel::new(*index, writes))));
        }
    }

    /// The demands to send now: every so often, and at once when the job begins to wait.
    pub fn report(&mut self, now: Seconds, job: &Job, targets: &mut Targets) -> Option<Demands> {
        let mut pressing = |index: usize| {
            let before = self.reported.0.on(&targets.names(job, index)[0]);
            Resource::ALL.map(|resource| before.is_some_and(|it| it.of(resource).presses))
        };
        let pressing = Vec::from_iter(self.limiters.keys().map(|index| (*index, pressing(*index))));
        let is_news = pressing.iter().any(|(index, were)| {
            job.limits[*index].iter().zip(were).any(|(limit, was)| !was && has_rung(limit))
        });
        if now < self.due_at() && !is_news {
            return None;
        }
        let mut demands = Demands::default();
        for ((index, were), limiter) in pressing.into_iter().zip(self.limiters.values_mut()) {
            let limits = &job.limits[index];
            let demand =
                limiter.demand(now, [0, 1].map(|it| counts_of(now, &limits[it], were[it])));
            for (limit, resource) in limits.iter().zip(Resource::ALL) {
                let presses = demand.as_ref().is_some_and(|it| it.of(resource).presses);
                limit.is_unpressed.store(u32::from(!presses), SeqCst);
            }
            if let Some(mut demand) = demand {
                demand.filesystem = targets.names(job, index).remove(0);
                demands.each.push(demand);
            }
        }
        demands.each.sort_by_key(|it| !it.presses());
        demands.each.truncate(MOST_DEMANDS);
        self.note_wait(job);
        let (before, _) = std::mem::replace(&mut self.reported, (demands.clone(), now));
        (before.each.len() + demands.each.len() > 0).then_some(demands)
    }

    /// Puts what the job has waited lately down to the restrictions that it is under.
    pub fn note_wait(&mut self, job: &Job) {
        let before = std::mem::replace(&mut self.waited, waited(job));
        let more = self.waited - before;
        for restriction in self.allowances.restrictions.iter().filter(|_| more > Seconds::ZERO) {
            match self.met.iter().position(|(it, _)| it == restriction) {
                Some(index) => self.met[index].1 += more,
                None if self.met.len() < MOST_MET => self.met.push((restriction.clone(), more)),
                None => {}
            }
        }
    }
}
