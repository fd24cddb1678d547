//! What the same jobs would gain by writing behind, and the local space that this takes.

use ebbtide_core::policy::PolicyMaker;
use ebbtide_core::{Bytes, Rate};
use serde::Serialize;

use super::Question;
use super::effect::node_hours_in_io;
use crate::Outcome;
use crate::scenario::{Job, LocalStorage, Scenario};

/// What one NVMe drive sustains.
const USUAL_LOCAL_BANDWIDTH: Rate = Rate(2e9);

#[derive(Clone, Debug, Serialize)]
pub struct WriteBehind {
    /// Of each node, as assumed.
    pub local_bytes_per_s: f64,
    /// Those that absorb their phases. The rest read, or find the shared storage faster.
    pub job_count: usize,
    /// With no coordination, and nothing written behind.
    pub node_hours_in_io: f64,
    pub node_hours_saved: f64,
    pub node_hours_saved_beyond_scheduling: f64,
    /// The most that any of those jobs uses, and what the median one does.
    pub local_bytes_per_node: f64,
    pub median_local_bytes_per_node: f64,
}

impl WriteBehind {
    /// None if jobs write behind already, or the scenario has what that is not modelled with.
    pub(super) fn of(
        question: &Question,
        policy: &PolicyMaker,
        plain: &Outcome,
        scheduled: &Outcome,
    ) -> Option<Self> {
        let (site, scenarios) = (question.site, question.site.scenarios());
        let is_unfit = |it: &&Scenario| {
            it.jobs().iter().any(|job| job.write_behind.is_some())
                || it.storage.buffer.is_some()
                || (it.client.is_some() && !site.is_recorded())
        };
        if scenarios.iter().any(is_unfit) {
            return None;
        }
        let given = question.local_bandwidth.or(scenarios[0].local_bandwidth);
        let bandwidth = given.unwrap_or(USUAL_LOCAL_BANDWIDTH);
        let absorbing = |scenario: &&Scenario| {
            let jobs = scenario.jobs().iter().map(|job| {
                let local = LocalStorage::of_nodes(job.nodes, bandwidth, Bytes::UNLIMITED);
                Job { write_behind: (!job.ever_reads()).then_some(local), ..job.clone() }
            });
            let mut scenario = scenario.with_jobs(jobs.collect());
            scenario.client = None;
            scenario.under(policy)
        };
        let behind = site.outcome(scenarios.iter().map(absorbing).collect(), true);
        let spaces = behind.jobs.iter().filter_map(|job| job.local_bytes_per_node);
        let mut spaces = Vec::from_iter(spaces.filter(|bytes| *bytes > 0.0));
        spaces.sort_by(f64::total_cmp);
        let [before, ordered, after] = [plain, scheduled, &behind].map(node_hours_in_io);
        Some(Self {
            local_bytes_per_s: bandwidth.0,
            job_count: spaces.len(),
            node_hours_in_io: before,
            node_hours_saved: before - after,
            node_hours_saved_beyond_scheduling: ordered - after,
            local_bytes_per_node: spaces.last().copied().unwrap_or(0.0),
            median_local_bytes_per_node: spaces.get(spaces.len() / 2).copied().unwrap_or(0.0),
        })
    }
}
