//! One storage target, shared with no coordination: in proportion to weights, up to caps.
//!
//! Flows with the same cap per unit of weight always move at the same speed per unit of weight.
//! Each such class keeps one virtual clock and orders its flows by finishing tag, so an event
//! costs O(classes + log flows).

mod lockstep;

use std::collections::BTreeMap;

pub use lockstep::Lockstep;

use crate::model::JobId;
use crate::units::{Bytes, Ordered, Rate, Seconds};

/// How many flows of a class are looked at to foresee when one will finish.
const LOOK_AHEAD: usize = 32;

/// The receipt for a flow in a [`Pool`].
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    job: JobId,
    weight: f64,
    cap_per_weight: f64,
    start_tag: f64,
    finish_tag: f64,
}

#[derive(Debug)]
struct Class {
    cap_per_weight: f64,
    weight: f64,
    /// Bytes served per unit of weight.
    clock: f64,
    speed: f64,
    /// Weights, by finishing tag.
    flows: BTreeMap<(Ordered, JobId), f64>,
}

#[derive(Debug, Default)]
pub struct Pool {
    bandwidth: Rate,
    interference: f64,
    ceiling: Option<Rate>,
    /// By rising cap per weight.
    classes: Vec<Class>,
    /// By flows that keep step with other targets.
    taken: Rate,
    updated: Seconds,
    /// The virtual clock of whichever class is fastest.
    clock: f64,
    next: Option<(Seconds, JobId)>,
}

impl Pool {
    /// While n flows ask for more than the bandwidth, it is divided by 1 + `interference` × (n − 1).
    pub fn with_interference(interference: f64) -> Self {
        Self { interference, ..Self::default() }
    }

    /// Caps the total at no loss to interference, as a full buffer does.
    pub fn set_ceiling(&mut self, now: Seconds, ceiling: Option<Rate>) {
        self.advance(now);
        self.ceiling = ceiling;
        self.share();
    }

    /// What all flows get together.
    pub fn throughput(&self) -> Rate {
        Rate(self.classes.iter().map(|class| class.speed * class.weight).sum())
    }

    pub fn rate(&self, flow: &Flow) -> Rate {
        Rate(self.class(flow).speed * flow.weight)
    }

    pub fn served(&self, now: Seconds, flow: &Flow) -> Bytes {
        let class = self.class(flow);
        let clock = class.clock + class.speed * (now - self.updated).0;
        Bytes((clock.min(flow.finish_tag) - flow.start_tag) * flow.weight)
    }

    pub fn set_bandwidth(&mut self, now: Seconds, bandwidth: Rate) {
        self.advance(now);
        self.bandwidth = bandwidth;
        self.share();
    }

    /// A job has at most one flow in a pool. `bytes` and `cap` may be unlimited.
    pub fn add(&mut self, now: Seconds, job: JobId, bytes: Bytes, weight: f64, cap: Rate) -> Flow {
        self.advance(now);
        let cap_per_weight = Ordered::coarse(cap.0 / weight).0;
        let index = self.class_of(cap_per_weight).unwrap_or_else(|index| {
            let class = Class {
                cap_per_weight,
                weight: 0.0,
                clock: 0.0,
                speed: 0.0,
                flows: BTreeMap::new(),
            };
            self.classes.insert(index, class);
            index
        });
        let class = &mut self.classes[index];
        let finish_tag = class.clock + bytes.0 / weight;
        let flow = Flow { job, weight, cap_per_weight, start_tag: class.clock, finish_tag };
        class.weight += weight;
        class.flows.insert((Ordered(finish_tag), job), weight);
        self.share();
        flow
    }

    /// Takes a flow out, finished or not, and returns what it was served.
    pub fn remove(&mut self, now: Seconds, flow: Flow) -> Bytes {
        self.advance(now);
        let index = self.class_of(flow.cap_per_weight).expect("the flow is in this pool");
        let class = &mut self.classes[index];
        let served = (class.clock.min(flow.finish_tag) - flow.start_tag) * flow.weight;
        class.flows.remove(&(Ordered(flow.finish_tag), flow.job));
        class.weight -= flow.weight;
        if class.flows.is_empty() {
            self.classes.remove(index);
        }
        self.share();
        Bytes(served)
    }

    /// The flow that will finish first if nothing changes, and when.
    pub fn next_finish(&self) -> Option<(Seconds, JobId)> {
        self.next
    }

    /// How long the flow has to go if no other arrives. It is exact where all flows have the same
    /// cap for their weight and few finish before this one, and otherwise an estimate.
    pub fn time_to_finish(&self, now: Seconds, flow: &Flow) -> Seconds {
        let elapsed = (now - self.updated).0;
        let at_this_pace =
            |class: &Class, tag: f64| ((tag - class.clock) / class.speed - elapsed).max(0.0);
        let own = self.class(flow);
        let (end, most_gain) = (at_this_pace(own, flow.finish_tag), own.cap_per_weight / own.speed);
        if most_gain <= 1.0 {
            return Seconds(end);
        }
        // Each flow that ends sooner frees its rate, and all that are left speed up in proportion.
        let mut sooner: Vec<(f64, f64)> = Vec::new();
        for class in &self.classes {
            let flows = class.flows.iter().take(LOOK_AHEAD);
            let ends =
                flows.map(|((tag, _), weight)| (at_this_pace(class, tag.0), class.speed * weight));
            sooner.extend(ends.take_while(|(at, _)| *at < end));
        }
        sooner.sort_by(|a, b| a.0.total_cmp(&b.0));
        let total = self.throughput().0;
        let (mut time, mut reached, mut staying) = (0.0, 0.0, total);
        for (at, rate) in sooner.into_iter().chain([(end, 0.0)]) {
            time += (at - reached) / (total / staying).min(most_gain);
            (reached, staying) = (at, staying - rate);
        }
        Seconds(time)
    }

    /// Of [`Pool::virtual_time`], if the pool is in use.
    pub fn virtual_speed(&self) -> Option<f64> {
        self.classes.last().map(|class| class.speed)
    }

    /// Bytes served per unit of weight to a flow that was always present and never capped.
    pub fn virtual_time(&self, now: Seconds) -> f64 {
        self.clock + self.virtual_speed().unwrap_or(0.0) * (now - self.updated).0
    }

    fn class(&self, flow: &Flow) -> &Class {
        &self.classes[self.class_of(flow.cap_per_weight).expect("the flow is in this pool")]
    }

    fn deliverable(&self) -> Rate {
        let mut total = self.bandwidth;
        if self.interference > 0.0 {
            let asked: f64 =
                self.classes.iter().map(|class| class.cap_per_weight * class.weight).sum();
            if asked > total.0 * (1.0 + 1e-9) {
                let flows: usize = self.classes.iter().map(|class| class.flows.len()).sum();
                total = total / (1.0 + self.interference * (flows - 1) as f64);
            }
        }
        self.ceiling.map_or(total, |ceiling| total.min(ceiling))
    }

    fn class_of(&self, cap_per_weight: f64) -> Result<usize, usize> {
        self.classes.binary_search_by(|class| class.cap_per_weight.total_cmp(&cap_per_weight))
    }

    fn advance(&mut self, now: Seconds) {
        self.clock = self.virtual_time(now);
        let elapsed = (now - self.updated).0;
        for class in &mut self.classes {
            class.clock += class.speed * elapsed;
        }
        self.updated = now;
    }

    fn share(&mut self) {
        let mut bandwidth = (self.deliverable() - self.taken).0;
        let mut weight: f64 = self.classes.iter().map(|class| class.weight).sum();
        self.next = None;
        for class in &mut self.classes {
            class.speed = class.cap_per_weight.min(bandwidth / weight);
            bandwidth -= class.speed * class.weight;
            weight -= class.weight;
            let ((tag, job), _) = class.flows.first_key_value().expect("empty classes are removed");
            let at = self.updated + Seconds((tag.0 - class.clock).max(0.0) / class.speed);
            if at.0.is_finite() && self.next.is_none_or(|(soonest, _)| at < soonest) {
                self.next = Some((at, *job));
            }
        }
    }
}

impl AsMut<Self> for Pool {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_capped_flow_cannot_use_is_shared_by_weight() {
        let mut pool = Pool::default();
        pool.set_bandwidth(Seconds::ZERO, Rate(100.0));
        let capped = pool.add(Seconds::ZERO, JobId(0), Bytes(1000.0), 4.0, Rate(20.0));
        let heavy = pool.add(Seconds::ZERO, JobId(1), Bytes(120.0), 3.0, Rate::UNLIMITED);
        pool.add(Seconds::ZERO, JobId(2), Bytes(120.0), 1.0, Rate::UNLIMITED);
        assert_eq!(pool.next_finish(), Some((Seconds(2.0), JobId(1))));
        assert_eq!(pool.remove(Seconds(2.0), heavy), Bytes(120.0));
        assert_eq!(pool.next_finish(), Some((Seconds(3.0), JobId(2))));
        assert_eq!(pool.remove(Seconds(2.5), capped), Bytes(50.0));
    }
}
