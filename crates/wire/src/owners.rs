//! Whose a job is: what running and finished jobs have in common, and how a query picks among them.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use ebbtide_core::text::stable_hash;

use crate::{JobInfo, JobStatus, Owner, PastJob, Query};

pub const LONGEST_NODE_LIST: usize = 4096;
/// A list that stands for more names is cut short.
const MOST_NODES: usize = 100_000;

/// Names one run of a job. It holds across restarts of the daemon, since it rests on the job's key, and
/// tells runs with one key apart by a moment in which this one was running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub key: u64,
    /// Since the start of 1970.
    pub at_ms: u64,
}

impl Link {
    pub fn new(uid: u32, job: &JobInfo, at_s: f64) -> Self {
        // Agents of one job have a key in common, and each a token of its own.
        let token = if job.key.is_empty() { job.token } else { 0 };
        let key = stable_hash(format!("{uid}:{token}:{}", job.key).bytes());
        Self { key, at_ms: (at_s * 1e3) as u64 }
    }

    pub fn key_of(text: &str) -> Option<u64> {
        text.parse().ok().map(|link: Self| link.key)
    }

    pub fn at_s(self) -> f64 {
        self.at_ms as f64 / 1e3
    }
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}-{:x}", self.key, self.at_ms)
    }
}

impl FromStr for Link {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, at) = text.split_once('-').unwrap_or_default();
        Ok(Self { key: u64::from_str_radix(key, 16)?, at_ms: u64::from_str_radix(at, 16)? })
    }
}

/// The names in a list such as `login,n[01-03,07]`.
pub fn expand_nodes(list: &str) -> Vec<String> {
    let mut is_inside = false;
    let parts = list.split(|letter| {
        is_inside = letter == '[' || (is_inside && letter != ']');
        letter == ',' && !is_inside
    });
    let (mut names, mut open) = (Vec::new(), Vec::from_iter(parts.map(String::from)));
    open.reverse();
    while let Some(name) = open.pop().filter(|_| names.len() < MOST_NODES) {
        let split = name.split_once('[').and_then(|(a, rest)| Some((a, rest.split_once(']')?)));
        let Some((prefix, (ranges, suffix))) = split else {
            names.extend((!name.is_empty()).then_some(name));
            continue;
        };
        let numbers = ranges.split(',').flat_map(|range| {
            let (from, to) = range.split_once('-').unwrap_or((range, range));
            let (width, bounds) = (from.len(), from.parse::<u64>().ok().zip(to.parse().ok()));
            let numbers = bounds.into_iter().flat_map(|(from, to)| from..=to);
            numbers.map(move |number| format!("{prefix}{number:0width$}{suffix}"))
        });
        let more = Vec::from_iter(numbers.take(MOST_NODES.saturating_sub(open.len()).max(1)));
        open.extend(more.into_iter().rev());
    }
    names
}

/// A job, running or finished.
pub trait Owned {
    fn name(&self) -> &str;
    fn uid(&self) -> u32;
    fn own_slurm_id(&self) -> Option<u64>;
    /// A daemon of the first release gives none.
    fn given_owner(&self) -> Option<&Owner>;
    fn owner_mut(&mut self) -> &mut Owner;

    fn owner(&self) -> &Owner {
        static NONE: LazyLock<Owner> = LazyLock::new(Owner::default);
        self.given_owner().unwrap_or(&NONE)
    }

    /// As Slurm writes it, such as `1234` or, for a task of an array, `1230_4`.
    fn slurm_id(&self) -> Option<String> {
        let task = self.owner().array_job_id.zip(self.owner().array_index);
        let task = task.map(|(array, index)| format!("{array}_{index}"));
        task.or(self.own_slurm_id().map(|id| id.to_string()))
    }

    /// Whether it has all that the query asks for, apart from times.
    fn fits(&self, query: &Query) -> bool {
        let owner = self.owner();
        query.name.as_ref().is_none_or(|name| name == self.name())
            && query.uid.is_none_or(|uid| uid == self.uid())
            && query.account.as_ref().is_none_or(|account| owner.account.as_ref() == Some(account))
            && query
                .slurm_job_id
                .is_none_or(|id| [self.own_slurm_id(), owner.array_job_id].contains(&Some(id)))
            && query.array_index.is_none_or(|index| owner.array_index == Some(index))
            && query.node.as_ref().is_none_or(|node| expand_nodes(&owner.node_list).contains(node))
            && query
                .link
                .as_ref()
                .is_none_or(|link| Link::key_of(link) == Link::key_of(&owner.link))
    }
}

macro_rules! owned {
    ($type:ty) => {
        impl Owned for $type {
            fn name(&self) -> &str {
                &self.name
            }

            fn uid(&self) -> u32 {
                self.uid
            }

            fn own_slurm_id(&self) -> Option<u64> {
                self.slurm_job_id
            }

            fn given_owner(&self) -> Option<&Owner> {
                self.owner.as_ref()
            }

            fn owner_mut(&mut self) -> &mut Owner {
                self.owner.get_or_insert_default()
            }
        }
    };
}

impl PastJob {
    pub fn ended_at_s(&self) -> f64 {
        self.started_at_s + self.wall_s
    }
}

owned!(JobStatus);
owned!(PastJob);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_nodes_expand_as_slurm_writes_them() {
        let names = expand_nodes("login,n[08-10,12],r[1-2]c[0-1]x");
        assert_eq!(names.join(" "), "login n08 n09 n10 n12 r1c0x r1c1x r2c0x r2c1x");
        assert_eq!(expand_nodes("a[1,b"), ["a[1,b"]);
        assert_eq!(expand_nodes("n[0-99999999999][0-99999999999]").len(), MOST_NODES);
    }
}
