//! The resource manager: each node's cores, and which job holds them.
//!
//! A job's own cores are its own even on a node that is full, since Ebbtide does not start jobs. Only
//! idle cores are lent.

use std::collections::BTreeMap;

use crate::model::{JobId, grown};

/// Small and dense, like [`JobId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub u32);

/// Where a job's ranks can be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reach {
    /// Those that were launched, in order, with how many follow each other on each node.
    pub placement: Vec<(NodeId, u32)>,
    /// Further ones can be started: on its own nodes, and then on open ones.
    pub spawns: bool,
}

#[derive(Clone, Copy, Default)]
struct Node {
    cores: u64,
    used: u64,
    is_open: bool,
}

#[derive(Clone, Default)]
struct Tenant {
    reach: Reach,
    /// In the order of its ranks.
    held: Vec<(NodeId, u32)>,
    size: u32,
}

#[derive(Default)]
pub struct Pool {
    nodes: Vec<Node>,
    tenants: BTreeMap<JobId, Tenant>,
}

impl Node {
    fn free(&self) -> u32 {
        self.cores.saturating_sub(self.used).try_into().unwrap_or(u32::MAX)
    }
}

impl Tenant {
    /// Where its next rank would go, and how many could follow it there.
    fn next(&self, nodes: &[Node]) -> Option<(NodeId, u32)> {
        let mut enrolled = 0_u32;
        let host_ranks = self.reach.placement.iter().find_map(|&(node, count)| {
            enrolled = enrolled.saturating_add(count);
            (enrolled > self.size).then(|| (node, enrolled - self.size))
        });
        host_ranks.or_else(|| {
            let is_own = |id: NodeId| self.held.iter().any(|(node, _)| *node == id);
            let all = nodes.iter().zip((0..).map(NodeId)).filter(|_| self.reach.spawns);
            let allowed = all.filter(|(node, id)| node.is_open || is_own(*id));
            let (node, id) =
                allowed.max_by_key(|(node, id)| (node.free() > 0, is_own(*id), node.free()))?;
            Some((id, if node.free() > 0 { node.free() } else { u32::MAX }))
        })
    }

    fn fit(&mut self, nodes: &mut [Node], size: u32, may_overfill: bool) {
        while let Some((node, count)) = self.held.last_mut().filter(|_| self.size > size) {
            let fewer = (self.size - size).min(*count);
            nodes[node.0 as usize].used -= u64::from(fewer);
            (*count, self.size) = (*count - fewer, self.size - fewer);
            self.held.pop_if(|(_, count)| *count == 0);
        }
        while let Some((id, most)) = self.next(nodes) {
            let node = &mut nodes[id.0 as usize];
            let more =
                most.min(size - self.size).min(if may_overfill { u32::MAX } else { node.free() });
            match self.held.last_mut() {
                _ if more == 0 => break,
                Some((last, count)) if *last == id => *count += more,
                _ => self.held.push((id, more)),
            }
            node.used += u64::from(more);
            self.size += more;
        }
    }
}

impl Pool {
    /// Declares a node, before any job has a rank on it. Any job may spawn ranks on an open one.
    pub fn set_node(&mut self, node: NodeId, cores: u64, is_open: bool) {
        let node = grown(&mut self.nodes, node.0 as usize);
        (node.cores, node.is_open) = (cores, is_open);
    }

    /// Records the size that a job has, whether or not there is room for it.
    pub fn hold(&mut self, job: JobId, reach: &Reach, size: u32) {
        let tenant = self.tenants.entry(job).or_default();
        if tenant.reach != *reach {
            tenant.fit(&mut self.nodes, 0, true);
            tenant.reach = reach.clone();
        }
        tenant.fit(&mut self.nodes, size, true);
    }

    /// Grows a job's holding toward `size` with idle cores, and returns what it comes to.
    pub fn lend(&mut self, job: JobId, size: u32) -> u32 {
        let tenant = self.tenants.get_mut(&job).expect("it holds cores");
        tenant.fit(&mut self.nodes, size.max(tenant.size), false);
        tenant.size
    }

    pub fn release(&mut self, job: JobId) {
        self.tenants.remove(&job).into_iter().for_each(|mut it| it.fit(&mut self.nodes, 0, true));
    }

    /// The size up to `most` that a job could have, if these others were cut to these sizes.
    pub fn room(&self, job: JobId, most: u32, cuts: &[(JobId, u32)]) -> u32 {
        let mut nodes = self.nodes.clone();
        for (other, size) in cuts {
            self.tenants[other].clone().fit(&mut nodes, *size, false);
        }
        let mut tenant = self.tenants[&job].clone();
        tenant.fit(&mut nodes, most.max(tenant.size), false);
        tenant.size.min(most)
    }

    /// The sizes to which borrowers, each given with its own size, must shrink so that no lent core
    /// is on a node that is over full. The first give way first.
    pub fn recall(&self, borrowers: &[(JobId, u32)]) -> Vec<(JobId, u32)> {
        let mut nodes = self.nodes.clone();
        let cut = |&(job, own): &(JobId, u32)| {
            let mut tenant = self.tenants[&job].clone();
            loop {
                // Ranks leave from the last, so those after one that must go leave too.
                let mut end = tenant.size;
                let size = tenant.held.iter().rev().find_map(|&(id, count)| {
                    let (node, top) = (nodes[id.0 as usize], end);
                    let excess = node.used.saturating_sub(node.cores).min(count.into()) as u32;
                    end -= count;
                    (excess > 0 && top > own).then(|| (top - excess).max(own))
                });
                let Some(size) = size else { break };
                tenant.fit(&mut nodes, size, false);
            }
            (tenant.size < self.tenants[&job].size).then_some((job, tenant.size))
        };
        borrowers.iter().filter_map(cut).collect()
    }

    /// In the order of the job's ranks.
    pub fn held(&self, job: JobId) -> &[(NodeId, u32)] {
        self.tenants.get(&job).map_or(&[], |tenant| &tenant.held)
    }

    pub fn size(&self, job: JobId) -> u32 {
        self.tenants.get(&job).map_or(0, |tenant| tenant.size)
    }

    /// A node's cores, and how many are held.
    pub fn usage(&self, node: NodeId) -> (u64, u64) {
        self.nodes.get(node.0 as usize).map_or((0, 0), |node| (node.cores, node.used))
    }

    /// Negative if more are held than there are.
    pub fn idle(&self) -> i64 {
        self.nodes.iter().map(|node| node.cores as i64 - node.used as i64).sum()
    }
}
