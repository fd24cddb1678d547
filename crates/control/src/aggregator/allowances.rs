//! Sums the demands of a job's nodes, and divides its allowances among them by need.

use std::collections::BTreeSet;

use ebbtide_core::Seconds;
use ebbtide_wire::{
    Allowances, DEMANDS_EVERY, Demand, Demands, MOST_DEMANDS, Reply, Request, Resource, SILENCE,
};

use super::{AgentId, JobAggregator};
use crate::restraint::{Claim, first_part, level};

/// Of a job, or of one of its nodes.
#[derive(Default)]
pub(super) struct Rationed {
    pub allowances: Allowances,
    /// The latest, and their time.
    demands: (Demands, Seconds),
}

impl Rationed {
    fn demands(&self, now: Seconds) -> &[Demand] {
        if now - self.demands.1 > SILENCE { &[] } else { &self.demands.0.each }
    }

    fn demand(&self, now: Seconds, filesystem: &str) -> Option<&Demand> {
        self.demands(now).iter().find(|it| it.filesystem == filesystem)
    }
}

impl JobAggregator {
    pub(super) fn demands(&mut self, now: Seconds, id: AgentId, demands: Demands) {
        self.agents.get_mut(&id).expect("it is there").rationed.demands = (demands, now);
        let mut sum = Demands::default();
        for demand in self.agents.values().flat_map(|agent| agent.rationed.demands(now)) {
            match sum.each.iter_mut().find(|it| it.filesystem == demand.filesystem) {
                Some(sum) => sum.add(demand),
                None => sum.each.push(demand.clone()),
            }
        }
        sum.each.truncate(MOST_DEMANDS);
        let (sent, sent_at) = &self.rationed.demands;
        if self.agents.len() == 1
            || sum.exceed(sent)
            || sum.each.len() < sent.each.len()
            || now - *sent_at >= DEMANDS_EVERY / 2.0
        {
            self.up.push_back(Request::Demands(sum.clone()));
            self.rationed.demands = (sum, now);
        }
        self.divide_allowances(now);
    }

    /// What an agent that is about to join may start on.
    pub fn first_allowances(&self) -> Allowances {
        let mut allowances = self.rationed.allowances.clone();
        for it in &mut allowances.each {
            let part = |rate| first_part(rate, self.agents.len() + 1);
            *it = it.clone().with_rates(it.rates().map(|rate| rate.map(part)));
        }
        allowances
    }

    pub(super) fn divide_allowances(&mut self, now: Seconds) {
        let (whole, count) = (&self.rationed.allowances, self.agents.len());
        let nodes = || self.agents.values().map(|agent| &agent.rationed);
        let in_use = nodes().flat_map(|it| it.demands(now)).map(|it| &it.filesystem);
        let listed = whole.each.iter().map(|it| &it.filesystem);
        let mut parts = vec![Allowances { each: Vec::new(), ..whole.clone() }; count];
        for filesystem in BTreeSet::from_iter(listed.chain(in_use)) {
            let Some(allowance) = whole.on(filesystem) else { continue };
            let levels = Resource::ALL.map(|resource| {
                let demands = nodes().filter_map(|it| it.demand(now, filesystem));
                let claims = demands.map(|it| Claim { weight: 1.0, want: it.of(resource).want() });
                Some(level(allowance.rates()[resource as usize]?, claims))
            });
            for (node, part) in nodes().zip(&mut parts) {
                let mut own = allowance.clone().with_rates(match node.demand(now, filesystem) {
                    Some(_) => levels,
                    None => allowance.rates().map(|rate| Some(first_part(rate?, count))),
                });
                own.filesystem.clone_from(filesystem);
                part.each.push(own);
            }
        }
        for ((id, agent), part) in self.agents.iter_mut().zip(parts) {
            if !agent.rationed.allowances.are_like(&part) {
                agent.rationed.allowances.clone_from(&part);
                self.down.push_back((*id, Reply::Allowances(part)));
            }
        }
    }
}
