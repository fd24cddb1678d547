//! What coordination has saved, by job and user.

mod estimate;

use std::collections::BTreeMap;

use ebbtide_core::policy::PolicyName;
use ebbtide_wire::PastJob;
use estimate::{Saving, estimate};
use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct SavingsRow {
    #[serde(skip)]
    pub uid: u32,
    /// The id of a job that is running.
    #[serde(skip)]
    pub running: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(flatten)]
    pub io_time: Saving,
    pub wait_s: f64,
    pub saved_s: f64,
    pub node_hours_saved: f64,
}

#[derive(Serialize)]
pub struct Report {
    policy: PolicyName,
    /// How many of the jobs ran uncoordinated, and how many did not.
    pub observed_jobs: usize,
    pub enforced_jobs: usize,
    #[serde(flatten)]
    pub total: SavingsRow,
    bytes_per_s: BTreeMap<String, f64>,
    pub users: Vec<SavingsRow>,
    pub jobs: Vec<SavingsRow>,
}

fn sum<'a>(lines: impl Iterator<Item = &'a SavingsRow>, user: Option<String>) -> SavingsRow {
    lines.fold(SavingsRow { user, ..SavingsRow::default() }, |mut sum, line| {
        sum.io_time.uncoordinated_s += line.io_time.uncoordinated_s;
        sum.io_time.coordinated_s += line.io_time.coordinated_s;
        (sum.uid, sum.wait_s) = (line.uid, sum.wait_s + line.wait_s);
        sum.saved_s += line.saved_s;
        sum.node_hours_saved += line.node_hours_saved;
        sum
    })
}

impl Report {
    /// The first `finished` jobs have ended, and the rest are running.
    pub fn new(
        past: &[PastJob],
        finished: usize,
        policy: PolicyName,
        user_name: fn(u32) -> String,
    ) -> Self {
        let (estimate, mut names) = (estimate(past, policy), BTreeMap::new());
        let counted = || {
            past.iter().enumerate().zip(&estimate.jobs).filter(|(_, it)| it.uncoordinated_s > 0.0)
        };
        let mut jobs = Vec::from_iter(counted().map(|((index, job), &io_time)| {
            let user = names.entry(job.uid).or_insert_with(|| user_name(job.uid)).clone();
            let saved_s = io_time.uncoordinated_s - io_time.coordinated_s;
            let node_hours_saved = saved_s * f64::from(job.nodes.max(1)) / 3600.0;
            SavingsRow {
                uid: job.uid,
                running: (index >= finished).then_some(job.id as u64),
                wait_s: job.wait_s,
                name: Some(job.name.clone()),
                user: Some(user),
                io_time,
                saved_s,
                node_hours_saved,
            }
        }));
        let of_user = |user: String| {
            sum(jobs.iter().filter(|job| job.user.as_ref() == Some(&user)), Some(user.clone()))
        };
        let mut users = Vec::from_iter(names.into_values().map(of_user));
        for lines in [&mut jobs, &mut users] {
            lines.sort_by(|a, b| b.node_hours_saved.abs().total_cmp(&a.node_hours_saved.abs()));
        }
        let enforced_jobs = counted().filter(|((_, job), _)| job.enforced).count();
        Self {
            policy,
            observed_jobs: jobs.len() - enforced_jobs,
            enforced_jobs,
            total: sum(jobs.iter(), None),
            bytes_per_s: estimate
                .bandwidths
                .iter()
                .map(|(name, rate)| (name.clone(), rate.0))
                .collect(),
            users,
            jobs,
        }
    }

    /// No job was ever held.
    pub fn is_hypothetical(&self) -> bool {
        self.enforced_jobs == 0 && self.observed_jobs > 0
    }

    pub fn method(&self) -> String {
        format!(
            "Estimated: I/O time as it was measured, against the same phases simulated the other way, with {}.",
            self.policy
        )
    }
}
