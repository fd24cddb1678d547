//! One round of sharing out: from every job's demands to every job's allowances.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::Seconds;
use ebbtide_wire::{Allowance, Allowances, Demand, LEASE, Reply, Resource, Restriction};

use super::division::Rival;
use super::{Cap, CapId, CapState, Member, ROUND_EVERY, Restraint, first_part};
use crate::ClientId;
use crate::coordinator::Coordinator;
use crate::diagnosis::Culprits;

/// Users may name file systems, so no more than this many are divided at once.
const MOST_DIVISIONS: usize = 256;

type Brakes<'a> = [(Cap, &'a Culprits)];

impl Cap {
    fn covers(&self, path: &str) -> bool {
        !matches!(&self.id, CapId::Brake(own) if own != path)
    }
}

impl Member {
    fn caps<'a>(&'a self, brakes: &'a Brakes) -> impl Iterator<Item = &'a Cap> + Clone {
        let standing = &self.standing;
        let is_on = |it: &&(Cap, &Culprits)| {
            !standing.is_exempt && it.1.groups.contains(&standing.identity.key())
        };
        standing.caps.iter().chain(brakes.iter().filter(is_on).map(|it| &it.0))
    }
}

fn least(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(f64::min)
}

impl Restraint {
    pub(super) fn share_out(&mut self, now: Seconds, coordinator: &mut Coordinator) {
        let elapsed =
            (now - std::mem::replace(&mut self.shared_out_at, now)).min(self.pause() + ROUND_EVERY);
        self.is_watching = self.members.values().any(|it| it.standing.stands_out());
        self.fill_pools(now, elapsed);
        let parts = self.divide(now, elapsed, coordinator);
        let brakes = Vec::from_iter(self.protector.caps());
        let all = self.members.iter().map(|(job, it)| {
            self.allowances_of(now, it, &brakes, parts.get(job).map_or(&[], Vec::as_slice))
        });
        for (new, (job, member)) in Vec::from_iter(all).into_iter().zip(&mut self.members) {
            for demand in member.demands(now).iter().filter(|it| it.of(Resource::Bytes).presses) {
                coordinator.set_aside(*job, &demand.filesystem);
            }
            let is_due = !member.allowances.restrain() || now - member.renewed_at > LEASE / 4.0;
            if !member.allowances.are_like(&new) {
                member.allowances.clone_from(&new);
                self.replies.push_back((*job, Reply::Allowances(new)));
            }
            if is_due && member.allowances.restrain() {
                member.renewed_at = now;
                self.replies.push_back((*job, Reply::Renew(())));
            }
        }
    }

    fn fill_pools(&mut self, now: Seconds, elapsed: Seconds) {
        let brakes = Vec::from_iter(self.protector.caps());
        let mut users = BTreeMap::<&CapId, (&Cap, usize, Vec<&Demand>)>::new();
        for member in self.members.values() {
            for cap in member.caps(&brakes) {
                let (_, jobs, demands) = users.entry(&cap.id).or_insert((cap, 0, Vec::new()));
                *jobs += 1;
                demands.extend(member.demands(now).iter().filter(|it| cap.covers(&it.filesystem)));
            }
        }
        self.caps.retain(|id, _| users.contains_key(id));
        let mut stored = BTreeMap::new();
        for (id, (cap, jobs, demands)) in users {
            let state = self.caps.entry(id.clone()).or_default();
            state.jobs = jobs;
            for ((pool, rate), resource) in state.pools.iter_mut().zip(cap.rates).zip(Resource::ALL)
            {
                let uses = Vec::from_iter(demands.iter().map(|it| it.of(resource)));
                rate.into_iter().for_each(|rate| pool.share_out(elapsed, rate, &uses));
            }
            stored.insert(id.clone(), demands.iter().map(|it| it.stored_bytes_per_s).sum::<f64>());
        }
        for (path, brake) in &mut self.protector.brakes {
            let id = CapId::Brake(path.clone());
            let pool = self
                .caps
                .get(&id)
                .map(|it| it.pools[brake.resource() as usize])
                .unwrap_or_default();
            let used = match brake.resource() {
                Resource::Bytes => stored.get(&id).copied().unwrap_or(0.0),
                Resource::Calls => pool.used,
            };
            brake.measure(now, elapsed, used, pool.is_pressed);
        }
    }

    /// By job, its parts of the file systems that are being divided.
    fn divide(
        &mut self,
        now: Seconds,
        elapsed: Seconds,
        coordinator: &mut Coordinator,
    ) -> BTreeMap<ClientId, Vec<(String, f64)>> {
        let mut busy = BTreeMap::<&str, (Vec<ClientId>, Vec<Rival>)>::new();
        for (job, member) in self.members.iter().filter(|_| self.is_watching) {
            for demand in member.demands(now).iter().filter(|it| Rival::is_busy(it)) {
                let (jobs, rivals) = busy.entry(&demand.filesystem).or_default();
                jobs.push(*job);
                rivals.push(Rival { standing: &member.standing, demand });
            }
        }
        if self.divisions.len() > MOST_DIVISIONS {
            self.divisions.retain(|path, _| busy.contains_key(path.as_str()));
        }
        for path in busy.keys().take(MOST_DIVISIONS) {
            self.divisions.entry((*path).into()).or_default();
        }
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (path, division) in &mut self.divisions {
            let (jobs, rivals) = busy.remove(path.as_str()).unwrap_or_default();
            for (index, cap) in division.divide(now, elapsed, coordinator.capacity(path), &rivals) {
                coordinator.set_aside(jobs[index], path);
                parts.entry(jobs[index]).or_default().extend(cap.map(|cap| (path.clone(), cap)));
            }
        }
        parts
    }

    pub(super) fn first_allowances(&self, now: Seconds, member: &Member) -> Allowances {
        self.allowances_of(now, member, &Vec::from_iter(self.protector.caps()), &[])
    }

    fn allowances_of(
        &self,
        now: Seconds,
        member: &Member,
        brakes: &Brakes,
        parts: &[(String, f64)],
    ) -> Allowances {
        let caps = member.caps(brakes);
        if caps.clone().next().is_none() && !self.is_watching && !member.standing.stands_out() {
            return Allowances::default();
        }
        let braked = caps.clone().filter_map(|cap| {
            if let CapId::Brake(path) = &cap.id { Some(path.as_str()) } else { None }
        });
        let in_use = member.demands(now).iter().map(|it| it.filesystem.as_str());
        let allowance = |path: &str| {
            let mut rates = [parts.iter().find(|it| it.0 == path).map(|it| it.1), None];
            for cap in caps.clone().filter(|cap| cap.covers(path)) {
                let CapState { jobs, pools } = self.caps.get(&cap.id).copied().unwrap_or_default();
                for ((rate, whole), pool) in rates.iter_mut().zip(cap.rates).zip(pools) {
                    let is_busy = member.demand(now, path).is_some();
                    *rate = least(
                        *rate,
                        whole.map(|it| if is_busy { pool.level } else { first_part(it, jobs) }),
                    );
                }
            }
            let is_brake = braked.clone().any(|it| it == path);
            Allowance { filesystem: path.into(), is_brake, ..Allowance::default() }
                .with_rates(rates)
        };
        let is_acting =
            |cap: &&Cap| !matches!(&cap.id, CapId::Brake(path) if !self.is_braking(path));
        let of_caps = caps.clone().filter(is_acting).map(|cap| Restriction {
            why: cap.why.clone(),
            is_own: matches!(cap.id, CapId::Own(_)),
        });
        let is_own = member.standing.is_background;
        let of_parts = parts.iter().map(|(path, _)| match is_own {
            true => format!("it takes only what other jobs leave of {path}"),
            false => format!("{path} is divided by the weights and shares of the site's rules"),
        });
        Allowances {
            each: BTreeSet::from_iter(in_use.chain(braked.clone()).chain([""]))
                .into_iter()
                .map(allowance)
                .collect(),
            restrictions: of_caps.chain(of_parts.map(|why| Restriction { why, is_own })).collect(),
            permits: Some(self.permits),
        }
    }
}
