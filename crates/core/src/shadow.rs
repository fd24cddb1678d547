//! The shadow: what the same jobs would be doing now if nobody coordinated them.
//!
//! Each job runs its own course through plainly shared storage, computing and moving data for as
//! long and as much as it was seen to. The shadow keeps pace with the clock and never runs ahead,
//! so it needs no forecast of phases that have not begun. A job that coordination has sped up
//! leads its shadow, which then has phases queued that the job has already done.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use crate::fluid::{Flow, Pool};
use crate::model::{JobId, Phase, TargetId, grown};
use crate::units::{Bytes, Ordered, Rate, Seconds};

/// The most phases that a job may lead by. Beyond it whole iterations are dropped, which leaves
/// the shadow of a periodic job as it was and only asks more of the schedule.
const MAX_LEAD: usize = 64;

/// Where a job's current phase stands in the shadow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// The shadow has yet to reach it; roughly when it will.
    Early { due_at: Seconds },
    /// The shadow began it at this virtual time, in bytes per process.
    Due { start_tag: f64 },
}

/// A stretch of computing, then a phase.
#[derive(Clone, Debug)]
struct Leg {
    compute: Seconds,
    bytes: Bytes,
    targets: Arc<[TargetId]>,
    processes: u32,
    demand: Rate,
}

#[derive(Debug, Default)]
struct Course {
    /// The front leg is under way; the back one is the job's latest real phase.
    legs: VecDeque<Leg>,
    computing_until: Option<Seconds>,
    flows: Vec<(TargetId, Flow)>,
    /// Of the front leg, or of the last one once there is none, by flows since removed.
    served: Bytes,
    idle_since: Seconds,
    /// When the job's last real phase ended, and how long that phase was held.
    last_real: Option<(Seconds, Seconds)>,
    standing: Option<Standing>,
    /// Time that the job has lost against its shadow, and not yet made up.
    owed: Seconds,
}

#[derive(Debug, Default)]
pub struct Shadow {
    pools: Vec<Pool>,
    courses: Vec<Course>,
    computing: BTreeSet<(Ordered, JobId)>,
}

impl Shadow {
    pub fn set_bandwidth(&mut self, now: Seconds, target: TargetId, bandwidth: Rate) {
        grown(&mut self.pools, target.index()).set_bandwidth(now, bandwidth);
    }

    pub fn standing(&self, job: JobId) -> Option<Standing> {
        self.courses.get(job.index())?.standing
    }

    /// How far coordination has set the job back.
    pub fn owed(&self, job: JobId) -> Seconds {
        self.courses.get(job.index()).map_or(Seconds::ZERO, |course| course.owed)
    }

    pub fn began(&mut self, now: Seconds, phase: &Phase) {
        let course = grown(&mut self.courses, phase.job.index());
        let (ended, held) = course.last_real.unwrap_or((now, Seconds::ZERO));
        let mut leg = leg_of(phase, (now - ended).max(Seconds::ZERO));
        let due_at = match course.last_real {
            None => now,
            Some(_) if course.legs.is_empty() => course.idle_since + leg.compute,
            Some(_) => now + course.legs.iter().skip(1).map(|leg| leg.compute).sum() + leg.compute,
        };
        // A lead first pays off what is owed. Lateness counts only as far as holding explains it;
        // the rest is the model's error, such as storage slower than believed.
        let repaid = course.owed.min(leg.compute).min((due_at - now).max(Seconds::ZERO));
        course.owed += (now - due_at).max(Seconds::ZERO).min(held) - repaid;
        leg.compute -= repaid;
        course.standing = Some(Standing::Early { due_at: due_at - repaid });
        course.legs.push_back(leg);
        if course.legs.len() > MAX_LEAD {
            course.legs.remove(1);
        }
        if course.legs.len() == 1 {
            self.compute_until(now, phase.job, due_at - repaid);
        }
    }

    /// The phase's size, processes or demand are not what they were.
    pub fn revised(&mut self, now: Seconds, phase: &Phase) {
        self.rewrite(now, phase.job, leg_of(phase, Seconds::ZERO));
    }

    /// The real phase moved its last byte at `at`.
    pub fn ended(&mut self, now: Seconds, phase: &Phase, at: Seconds) {
        self.rewrite(now, phase.job, Leg { bytes: phase.moved, ..leg_of(phase, Seconds::ZERO) });
        let course = &mut self.courses[phase.job.index()];
        course.last_real = Some((at, phase.held));
        course.standing = None;
        if course.legs.is_empty() && phase.size.is_guess() {
            // The shadow could not finish a phase of unknown size before it was told the size.
            course.idle_since = course.idle_since.min(at);
        }
    }

    pub fn left(&mut self, now: Seconds, job: JobId) {
        if job.index() < self.courses.len() {
            self.stop_flows(now, job);
            if let Some(until) = std::mem::take(&mut self.courses[job.index()]).computing_until {
                self.computing.remove(&(Ordered(until.0), job));
            }
        }
    }

    pub fn deadline(&self) -> Option<Seconds> {
        let finishes = self.pools.iter().filter_map(|pool| Some(pool.next_finish()?.0));
        finishes.chain(self.computing.first().map(|(at, _)| Seconds(at.0))).reduce(Seconds::min)
    }

    /// To be called at [`Shadow::deadline`]. Lists the jobs whose current phase has become due.
    pub fn wake(&mut self, now: Seconds, due: &mut Vec<JobId>) {
        for target in 0..self.pools.len() {
            while let Some((_, job)) = self.pools[target].next_finish().filter(|(at, _)| *at <= now)
            {
                let course = &mut self.courses[job.index()];
                let index = course.flows.iter().position(|(on, _)| on.index() == target);
                let (_, flow) = course.flows.swap_remove(index.expect("the job has a flow here"));
                course.served += self.pools[target].remove(now, flow);
                if course.flows.is_empty() && self.next_leg(now, job) {
                    due.push(job);
                }
            }
        }
        while let Some(&(at, job)) = self.computing.first().filter(|(at, _)| at.0 <= now.0) {
            self.computing.remove(&(at, job));
            if self.compute_until(now, job, now) {
                due.push(job);
            }
        }
    }

    /// Replaces the leg of the job's current phase, keeping the compute before it.
    fn rewrite(&mut self, now: Seconds, job: JobId, leg: Leg) {
        let course = &mut self.courses[job.index()];
        let under_way = course.legs.len() <= 1 && course.computing_until.is_none();
        let finished = course.legs.is_empty();
        match course.legs.back_mut() {
            Some(old) if old.same_load(&leg) => return,
            Some(old) => *old = Leg { compute: old.compute, ..leg },
            None if leg.bytes > course.served * (1.0 + 1e-6) => course.legs.push_back(leg),
            None => return,
        }
        if under_way {
            self.stop_flows(now, job);
            let course = &self.courses[job.index()];
            if finished || course.legs[0].bytes > course.served {
                self.start_flows(now, job);
            } else {
                self.next_leg(now, job);
            }
        }
    }

    /// Returns whether the job's current phase became due.
    fn next_leg(&mut self, now: Seconds, job: JobId) -> bool {
        let course = &mut self.courses[job.index()];
        course.legs.pop_front();
        course.idle_since = now;
        match course.legs.front().map(|leg| now + leg.compute) {
            Some(until) => self.compute_until(now, job, until),
            None => false,
        }
    }

    /// Returns whether the job's current phase became due.
    fn compute_until(&mut self, now: Seconds, job: JobId, until: Seconds) -> bool {
        let course = &mut self.courses[job.index()];
        course.served = Bytes::ZERO;
        course.computing_until = (until > now).then_some(until);
        if until > now {
            self.computing.insert((Ordered(until.0), job));
            return false;
        }
        let is_current = course.legs.len() == 1 && course.standing.is_some();
        if is_current {
            let clocks =
                course.legs[0].targets.iter().map(|on| self.pools[on.index()].virtual_time(now));
            course.standing = Some(Standing::Due { start_tag: clocks.fold(0.0, f64::max) });
        }
        self.start_flows(now, job);
        is_current
    }

    fn start_flows(&mut self, now: Seconds, job: JobId) {
        let course = &mut self.courses[job.index()];
        let leg = &course.legs[0];
        let width = leg.targets.len() as f64;
        let bytes = (leg.bytes - course.served) / width;
        let weight = f64::from(leg.processes) / width;
        for &target in leg.targets.iter() {
            let flow = self.pools[target.index()].add(now, job, bytes, weight, leg.demand / width);
            course.flows.push((target, flow));
        }
    }

    fn stop_flows(&mut self, now: Seconds, job: JobId) {
        let course = &mut self.courses[job.index()];
        for (target, flow) in course.flows.drain(..) {
            course.served += self.pools[target.index()].remove(now, flow);
        }
    }
}

fn leg_of(phase: &Phase, compute: Seconds) -> Leg {
    Leg {
        compute,
        bytes: if phase.size.is_guess() { Bytes::UNLIMITED } else { phase.size.bytes() },
        targets: phase.targets.clone(),
        processes: phase.processes,
        demand: phase.demand,
    }
}

impl Leg {
    fn same_load(&self, other: &Self) -> bool {
        (self.bytes, self.processes, self.demand) == (other.bytes, other.processes, other.demand)
    }
}
