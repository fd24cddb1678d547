//! Flows that are spread over several targets, and move on all of them at the pace of the slowest.
//!
//! That is how one file with many stripes is written. Every flow's speed for each unit of weight rises until
//! one of its targets is full or it reaches its cap. The flows of the pools take part, and get what these leave.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use super::Pool;
use crate::model::{JobId, TargetId, grown};
use crate::units::{Bytes, Ordered, Rate, Seconds};

#[derive(Debug)]
struct WideFlow {
    targets: Arc<[TargetId]>,
    bytes: Bytes,
    weight: f64,
    cap: Rate,
    served: Bytes,
    rate: Rate,
}

/// One target, as speeds rise.
#[derive(Debug, Default)]
struct Filling {
    /// What the flows that have stopped rising leave, and the weight of the others.
    spare: f64,
    weight: f64,
    /// Those of the wide flows that are here, by their place in order.
    flows: Vec<usize>,
    taken: Rate,
}

/// What stops a flow from rising.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stop {
    /// The cap of a class in a target's pool.
    Class(usize, usize),
    Cap(usize),
    Full(usize),
}

#[derive(Debug, Default)]
pub struct Lockstep {
    flows: BTreeMap<JobId, WideFlow>,
    updated: Seconds,
    next: Option<(Seconds, JobId)>,
    fillings: Vec<Filling>,
    /// The targets that had flows when they were last shared out.
    in_use: Vec<usize>,
}

impl Lockstep {
    /// Whether it has no bearing on any pool.
    pub fn is_idle(&self) -> bool {
        self.flows.is_empty() && self.in_use.is_empty()
    }

    /// A job has at most one flow. Its bytes, weight and cap are over all its targets.
    pub fn add(
        &mut self,
        now: Seconds,
        job: JobId,
        targets: &Arc<[TargetId]>,
        bytes: Bytes,
        weight: f64,
        cap: Rate,
    ) {
        self.advance(now);
        let (targets, served, rate) = (targets.clone(), Bytes::ZERO, Rate::ZERO);
        self.flows.insert(job, WideFlow { targets, bytes, weight, cap, served, rate });
    }

    /// Takes the job's flow out, if it has one, and returns what that was served.
    pub fn remove(&mut self, now: Seconds, job: JobId) -> Bytes {
        let served = self.served(now, job);
        if self.flows.remove(&job).is_some() {
            self.find_next();
        }
        served
    }

    pub fn served(&self, now: Seconds, job: JobId) -> Bytes {
        let served = |it: &WideFlow| (it.served + it.rate * (now - self.updated)).min(it.bytes);
        self.flows.get(&job).map_or(Bytes::ZERO, served)
    }

    pub fn rate(&self, job: JobId) -> Option<Rate> {
        self.flows.get(&job).map(|it| it.rate)
    }

    /// At its present pace.
    pub fn time_to_finish(&self, now: Seconds, job: JobId) -> Option<Seconds> {
        self.flows.get(&job).map(|it| (it.bytes - self.served(now, job)) / it.rate)
    }

    pub fn next_finish(&self) -> Option<(Seconds, JobId)> {
        self.next
    }

    /// The least speed for each unit of weight of any flow that storage holds up.
    pub fn virtual_speed(&self) -> Option<f64> {
        let slowed = self.flows.values().filter(|it| it.rate < it.cap);
        slowed.map(|it| it.rate.0 / it.weight).reduce(f64::min)
    }

    /// To be called once any flow here or in a pool has changed, before time moves on.
    pub fn share(&mut self, now: Seconds, pools: &mut [impl AsMut<Pool>]) {
        self.advance(now);
        let used_before = std::mem::take(&mut self.in_use);
        for &target in &used_before {
            let filling = &mut self.fillings[target];
            filling.flows.clear();
            filling.taken = Rate::ZERO;
        }
        let stops = self.start_filling(pools);
        self.fill(stops, pools);
        for &target in used_before.iter().chain(&self.in_use) {
            let (pool, taken) = (pools[target].as_mut(), self.fillings[target].taken);
            if pool.taken != taken {
                pool.advance(now);
                pool.taken = taken;
                pool.share();
            }
        }
        self.find_next();
    }

    /// Returns each stop, with the speed at which it would come if no other came first.
    fn start_filling(&mut self, pools: &mut [impl AsMut<Pool>]) -> Vec<(f64, Stop)> {
        let mut stops = Vec::new();
        for (index, flow) in self.flows.values().enumerate() {
            stops.push((flow.cap.0 / flow.weight, Stop::Cap(index)));
            for target in flow.targets.iter().map(|it| it.index()) {
                let filling = grown(&mut self.fillings, target);
                if filling.flows.is_empty() {
                    let pool = pools[target].as_mut();
                    let classes = pool.classes.iter().enumerate();
                    stops.extend(
                        classes.map(|(class, it)| (it.cap_per_weight, Stop::Class(target, class))),
                    );
                    filling.spare = pool.deliverable().0;
                    filling.weight = pool.classes.iter().map(|class| class.weight).sum();
                    self.in_use.push(target);
                }
                filling.weight += flow.weight / flow.targets.len() as f64;
                filling.flows.push(index);
            }
        }
        let full = |&target: &usize| (self.fillings[target].full_at(), Stop::Full(target));
        stops.extend(self.in_use.iter().map(full));
        stops
    }

    fn fill(&mut self, stops: Vec<(f64, Stop)>, pools: &mut [impl AsMut<Pool>]) {
        let mut stops =
            BinaryHeap::from_iter(stops.into_iter().map(|(at, stop)| Reverse((Ordered(at), stop))));
        let mut rising = Vec::from_iter(self.flows.values_mut().map(Some));
        let mut count = rising.len();
        while count > 0
            && let Some(Reverse((Ordered(speed), stop))) = stops.pop()
        {
            let stopped = match stop {
                Stop::Cap(flow) => vec![flow],
                Stop::Class(target, class) => {
                    self.fillings[target].stop(speed, pools[target].as_mut().classes[class].weight);
                    continue;
                }
                Stop::Full(target)
                    if self.fillings[target].flows.iter().all(|it| rising[*it].is_none()) =>
                {
                    continue;
                }
                // Flows that have stopped since leave more room.
                Stop::Full(target) if self.fillings[target].full_at() > speed * (1.0 + 1e-12) => {
                    stops.push(Reverse((Ordered(self.fillings[target].full_at()), stop)));
                    continue;
                }
                Stop::Full(target) => self.fillings[target].flows.clone(),
            };
            for flow in stopped.into_iter().filter_map(|index| rising[index].take()) {
                flow.rate =
                    if matches!(stop, Stop::Cap(_)) { flow.cap } else { Rate(speed * flow.weight) };
                let width = flow.targets.len() as f64;
                for target in flow.targets.iter() {
                    let filling = &mut self.fillings[target.index()];
                    filling.stop(speed, flow.weight / width);
                    filling.taken += flow.rate / width;
                }
                count -= 1;
            }
        }
    }

    fn advance(&mut self, now: Seconds) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        for flow in self.flows.values_mut().filter(|_| elapsed > Seconds::ZERO) {
            flow.served = (flow.served + flow.rate * elapsed).min(flow.bytes);
        }
    }

    fn find_next(&mut self) {
        let ends = self
            .flows
            .iter()
            .map(|(job, it)| (self.updated + (it.bytes - it.served) / it.rate, *job));
        self.next = ends.filter(|(at, _)| at.0.is_finite()).min_by_key(|(at, _)| Ordered(at.0));
    }
}

impl Filling {
    fn full_at(&self) -> f64 {
        self.spare / self.weight
    }

    fn stop(&mut self, speed: f64, weight: f64) {
        (self.spare, self.weight) = (self.spare - speed * weight, self.weight - weight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_flow_goes_at_its_slowest_targets_pace_and_leaves_the_rest_to_others() {
        let (now, mut pools, mut wide) =
            (Seconds::ZERO, [(); 2].map(|()| Pool::default()), Lockstep::default());
        pools.iter_mut().for_each(|pool| pool.set_bandwidth(now, Rate(100.0)));
        let heavy = pools[0].add(now, JobId(0), Bytes(750.0), 3.0, Rate::UNLIMITED);
        let light = pools[1].add(now, JobId(1), Bytes(1e6), 1.0, Rate::UNLIMITED);
        wide.add(
            now,
            JobId(2),
            &[TargetId(0), TargetId(1)].into(),
            Bytes(1000.0),
            2.0,
            Rate::UNLIMITED,
        );
        wide.share(now, &mut pools);
        assert_eq!((wide.rate(JobId(2)), pools[1].rate(&light)), (Some(Rate(50.0)), Rate(75.0)));
        assert_eq!(pools[0].remove(Seconds(10.0), heavy), Bytes(750.0));
        wide.share(Seconds(10.0), &mut pools);
        assert_eq!(wide.next_finish(), Some((Seconds(15.0), JobId(2))));
        assert_eq!(wide.remove(Seconds(15.0), JobId(2)), Bytes(1000.0));
        wide.share(Seconds(15.0), &mut pools);
        assert!(wide.is_idle() && pools[1].rate(&light) == Rate(100.0));
    }
}
