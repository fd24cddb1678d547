//! What a brake needs of the diagnosis: whom to slow, and how the others' small calls are faring.

use std::collections::BTreeSet;

use ebbtide_core::{Rate, Seconds};
use ebbtide_wire::{Resource, Verdict};

use super::Diagnoser;
use super::group::{Group, GroupKey};
use super::parties::measure;

/// Only a party that causes this share of the worst one's load is braked with it, and of a party's groups
/// only those that cause this share of its worst group's.
const COMPARABLE: f64 = 0.5;
const ACCOMPLICE: f64 = 0.2;

pub struct Culprits {
    pub groups: BTreeSet<GroupKey>,
    /// Of the worst.
    pub name: String,
    pub uid: Option<u32>,
    /// What they take too much of, and the most of it that there can be.
    pub resource: Resource,
    pub most: f64,
}

/// The time of some jobs' small calls in the last second, and what those take at rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Harm {
    pub time: Seconds,
    pub at_rest: Seconds,
}

impl Diagnoser {
    /// None unless jobs are to blame.
    pub fn culprits(&self, path: &str) -> Option<Culprits> {
        let filesystem = self.filesystems.get(path)?;
        let (diagnosis, all) = (&filesystem.diagnosis, &filesystem.groups);
        let (worst, verdict) = (diagnosis.culprits.first()?, diagnosis.verdict());
        let load = |group: &Group| measure(verdict, group.when_slow);
        let mut groups = BTreeSet::new();
        for party in diagnosis.culprits.iter().filter(|it| it.share >= worst.share * COMPARABLE) {
            let (key, first) =
                all.iter().find(|(_, it)| party.link.as_ref() == Some(&it.busiest.0.link))?;
            let own = all.range((key.0.clone(), 0)..=(key.0.clone(), u64::MAX));
            groups.extend(
                own.filter(|(_, it)| load(it) >= load(first) * ACCOMPLICE).map(|it| it.0.clone()),
            );
        }
        let (resource, most) = match verdict {
            Verdict::Bandwidth => {
                (Resource::Bytes, Some(filesystem.capacity()).filter(|it| *it > Rate::ZERO))
            }
            _ => (Resource::Calls, None),
        };
        let most = most.unwrap_or(Rate::UNLIMITED).0;
        Some(Culprits { groups, name: worst.name.clone(), uid: worst.uid, resource, most })
    }

    /// To all but the culprits.
    pub fn harm(&self, path: &str, culprits: &Culprits) -> Harm {
        let groups = self.filesystems.get(path).into_iter().flat_map(|it| &it.groups);
        groups.filter(|(key, _)| !culprits.groups.contains(key)).fold(
            Harm::default(),
            |sum, (_, it)| Harm {
                time: sum.time + it.harm.time,
                at_rest: sum.at_rest + it.harm.at_rest,
            },
        )
    }

    /// Nothing that is seen under a brake is normal.
    pub fn note_brake(&mut self, path: &str, is_braked: bool) {
        self.filesystems.get_mut(path).into_iter().for_each(|it| it.is_braked = is_braked);
    }
}
