//! What coordination has saved, by job and user.

use std::collections::BTreeMap;

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyMaker;
use ebbtide_core::text::counted;
use ebbtide_sim::advice::Stakes;
use ebbtide_wire::PastJob;
use serde::Serialize;

use crate::estimate::{Estimate, Times};
use crate::trial::Trial;

/// A job's I/O time on storage, waits included. One of the two was measured, and one is simulated.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Saving {
    pub uncoordinated_s: f64,
    pub coordinated_s: f64,
}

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
    pub saved_range_s: [f64; 2],
    pub node_hours_saved: f64,
    pub node_hours_saved_range: [f64; 2],
}

#[derive(Default, Serialize)]
pub struct Report {
    policy: String,
    /// How many of the jobs ran uncoordinated, and how many did not.
    pub observed_jobs: usize,
    pub enforced_jobs: usize,
    #[serde(flatten)]
    pub total: SavingsRow,
    bytes_per_s: BTreeMap<String, f64>,
    pub trial: Option<Trial>,
    pub users: Vec<SavingsRow>,
    pub jobs: Vec<SavingsRow>,
}

/// Of these jobs together. `times` has those of all jobs under each reading.
fn row(indices: &[usize], jobs: &[&PastJob], times: &[Vec<Times>]) -> SavingsRow {
    let weighed = |weight: &dyn Fn(usize) -> f64| {
        let sum = |times: &[Times], of: fn(&Times) -> f64| {
            indices.iter().map(|job| weight(*job) * of(&times[*job])).sum::<f64>()
        };
        let saved = |times: &Vec<Times>| sum(times, |it| it.uncoordinated - it.coordinated);
        let before = sum(&times[0], |it| it.uncoordinated);
        let lost = before - sum(&times[0], |it| it.alone);
        let stakes = Stakes {
            io: before,
            lost,
            phases: indices.iter().map(|job| times[0][*job].phases).sum(),
        };
        (before, saved(&times[0]), stakes.range(times.iter().map(saved)))
    };
    let (uncoordinated_s, saved_s, saved_range_s) = weighed(&|_| 1.0);
    let (_, node_hours_saved, node_hours_saved_range) =
        weighed(&|job| f64::from(jobs[job].nodes.max(1)) / 3600.0);
    SavingsRow {
        uid: jobs[indices[0]].uid,
        io_time: Saving { uncoordinated_s, coordinated_s: uncoordinated_s - saved_s },
        wait_s: indices.iter().map(|job| jobs[*job].wait_s).sum(),
        saved_s,
        saved_range_s,
        node_hours_saved,
        node_hours_saved_range,
        ..SavingsRow::default()
    }
}

impl Report {
    /// The first `finished` jobs have ended, and the rest are running.
    pub fn new(
        past: &[PastJob],
        finished: usize,
        policy: &PolicyMaker,
        user_name: fn(u32) -> String,
    ) -> Self {
        let (name, trial) = (policy.name().into(), Trial::of(past, user_name));
        let Some(estimate) = Estimate::of(past, policy, None) else {
            return Self { policy: name, trial, ..Self::default() };
        };
        let (likeliest, running) = (&estimate.replicas[0], past[finished..].as_ptr_range());
        let (counted, times) =
            (&likeliest.jobs, Vec::from_iter(estimate.replicas.iter().map(|it| it.times())));
        let mut by_user = BTreeMap::<u32, (String, Vec<usize>)>::new();
        let mut jobs = Vec::from_iter(counted.iter().enumerate().map(|(index, &job)| {
            let (user, own) =
                by_user.entry(job.uid).or_insert_with(|| (user_name(job.uid), Vec::new()));
            own.push(index);
            SavingsRow {
                running: running.contains(&std::ptr::from_ref(job)).then_some(job.id as u64),
                name: Some(job.name.clone()),
                user: Some(user.clone()),
                ..row(&[index], counted, &times)
            }
        }));
        let of_user = |(user, own): (String, Vec<usize>)| SavingsRow {
            user: Some(user),
            ..row(&own, counted, &times)
        };
        let mut users = Vec::from_iter(by_user.into_values().map(of_user));
        for lines in [&mut jobs, &mut users] {
            lines.sort_by(|a, b| b.node_hours_saved.abs().total_cmp(&a.node_hours_saved.abs()));
        }
        let enforced_jobs = counted.iter().filter(|job| job.enforced).count();
        Self {
            policy: name,
            observed_jobs: jobs.len() - enforced_jobs,
            enforced_jobs,
            total: row(&Vec::from_iter(0..jobs.len()), counted, &times),
            bytes_per_s: likeliest.bandwidths().map(|(name, rate)| (name.into(), rate.0)).collect(),
            trial,
            users,
            jobs,
        }
    }

    /// No job was ever held.
    pub fn is_hypothetical(&self) -> bool {
        self.enforced_jobs == 0 && self.observed_jobs > 0
    }

    /// The estimate in one sentence.
    pub fn finding(&self) -> String {
        let SavingsRow { io_time, saved_s, saved_range_s, node_hours_saved, .. } = self.total;
        let verb = match (self.observed_jobs, self.enforced_jobs) {
            (0, 0) => {
                return "No job on record has had a phase that mostly waited for the storage."
                    .into();
            }
            (_, 0) => "would have saved",
            (0, _) if self.trial.is_none() => "has saved",
            _ => "has saved, or would have,",
        };
        let [share, least, most] = [saved_s, saved_range_s[0], saved_range_s[1]]
            .map(|it| (100.0 * it / io_time.uncoordinated_s).round() + 0.0);
        format!(
            "Coordination {verb} about {share}% (from {least}% to {most}%) of {} in I/O, or {node_hours_saved:.3} \
             node-hours, over {}.",
            Seconds(io_time.uncoordinated_s),
            counted(self.jobs.len(), "job")
        )
    }

    pub fn method(&self) -> String {
        format!(
            "Estimated: I/O time as it was measured, against the same phases simulated the other way, with {}.",
            self.policy
        )
    }
}
