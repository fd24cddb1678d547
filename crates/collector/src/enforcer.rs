//! Turns the daemon's caps into the rules that should be there.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::Seconds;
use ebbtide_wire::{ServerCap, ServerJob};

use crate::counters::Activities;
use crate::pacer::Pacer;
use crate::rules::{Rules, Service, Wanted};

pub struct Enforcer {
    floor: u32,
    /// With the ids that each one's rule matches.
    pacers: BTreeMap<(ServerJob, Service), (String, Pacer)>,
    /// The capped jobs that no rule can name, of which the log has been told.
    unnamed: BTreeSet<ServerJob>,
}

impl Enforcer {
    /// No rule is to allow fewer requests a second than `floor`.
    pub fn new(floor: u32) -> Self {
        Self { floor, pacers: BTreeMap::new(), unnamed: BTreeSet::new() }
    }

    pub fn measure(&mut self, activities: &Activities, span: Seconds, rules: &Rules) {
        for ((job, service), (ids, pacer)) in &mut self.pacers {
            let activity = activities.get(job);
            if rules.is_in_force(*service, ids) {
                pacer.measure(
                    activity.map(|it| it.traffic[*service as usize]).unwrap_or_default(),
                    span,
                );
            }
            let old = ids.split(' ').map(String::from);
            let all = BTreeSet::from_iter(
                old.chain(activity.iter().flat_map(|it| it.matchers.iter().cloned())),
            );
            *ids = join(&all);
        }
    }

    /// By service, whether a rule is holding the job up.
    pub fn presses(&self, job: &ServerJob) -> [bool; 2] {
        Service::ALL
            .map(|service| self.pacers.get(&(job.clone(), service)).is_some_and(|it| it.1.presses))
    }

    /// A rule begins once its job has a cap and has used the service in the `latest` reading.
    pub fn wanted(&mut self, caps: &[ServerCap], latest: &Activities) -> Wanted {
        let (mut before, told) =
            (std::mem::take(&mut self.pacers), std::mem::take(&mut self.unnamed));
        for ServerCap { job, bytes_per_s, calls_per_s } in caps {
            let Some(job) = job else { continue };
            for (service, cap) in Service::ALL.into_iter().zip([bytes_per_s, calls_per_s]) {
                let (key, Some(cap)) = ((job.clone(), service), cap.filter(|it| *it > 0.0)) else {
                    continue;
                };
                let active =
                    latest.get(job).filter(|it| it.traffic[service as usize].requests > 0.0);
                let new = active.map(|it| {
                    (join(&it.matchers), Pacer::new(cap, it.traffic[service as usize], self.floor))
                });
                match before.remove(&key).or(new) {
                    Some((ids, _)) if ids.is_empty() => _ = self.unnamed.insert(job.clone()),
                    Some((ids, mut pacer)) => {
                        pacer.adjust(cap);
                        self.pacers.insert(key, (ids, pacer));
                    }
                    None => self.unnamed.extend(told.get(job).cloned()),
                }
            }
        }
        for job in self.unnamed.difference(&told) {
            tracing::warn!(job = ?job.name, "a job is not held to its cap, since its id has letters that a rule cannot");
        }
        self.pacers
            .iter()
            .map(|((_, service), (ids, pacer))| ((*service, ids.clone()), pacer.rate))
            .collect()
    }
}

/// As many as surely fit in a command.
fn join(matchers: &BTreeSet<String>) -> String {
    Vec::from_iter(matchers.iter().map(String::as_str).take(64)).join(" ")
}
