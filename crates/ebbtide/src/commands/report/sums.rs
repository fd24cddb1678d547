//! A period's sums, beside those of the equally long period before it.

use std::collections::BTreeMap;
use std::ops::Range;

use ebbtide_core::policy::PolicyName;
use ebbtide_history::{Query, Reader};
use ebbtide_host::users::name_of;
use ebbtide_studies::savings::{self, SavingsRow};
use ebbtide_studies::trial::Trial;
use ebbtide_wire::{Diagnosis, JobTotals, LoadRecord, PastJob, Subject};
use serde::Serialize;

use crate::output::owners::Users;
use crate::output::why::name_users;

const MOST_EPISODES: u32 = 10;
/// Of those that savings are estimated for.
const MOST_JOBS: u32 = 10_000;
/// Of the period, in its charts.
pub const STEPS: u32 = 168;

/// Jobs and I/O time are not known for a file system, and the time that it was slow only for one.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Sums {
    pub jobs: Option<u64>,
    pub bytes_written: f64,
    pub bytes_read: f64,
    pub calls: f64,
    pub io_s: Option<f64>,
    pub lost_s: f64,
    pub slow_s: Option<f64>,
}

#[derive(Clone, Default, Serialize)]
pub struct Row {
    /// Null for the jobs that have no account.
    pub name: Option<String>,
    #[serde(flatten)]
    pub sums: Sums,
    pub before: Sums,
    /// Of a finding, the user whom it costs most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worst_user: Option<String>,
}

#[derive(Serialize)]
pub struct Episode {
    pub from_s: f64,
    pub to_s: f64,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
}

#[derive(Serialize)]
pub struct Savings {
    pub finding: String,
    #[serde(flatten)]
    pub total: SavingsRow,
    pub trial: Option<Trial>,
}

#[derive(Serialize)]
pub struct Report {
    pub from_s: f64,
    pub to_s: f64,
    pub total: Row,
    pub filesystems: Vec<Row>,
    pub users: Vec<Row>,
    pub accounts: Vec<Row>,
    pub episodes: Vec<Episode>,
    pub findings: Vec<Row>,
    /// Over the latest jobs of the period, as `ebbtide savings` has it.
    pub savings: Option<Savings>,
    #[serde(skip)]
    pub load: Vec<LoadRecord>,
}

impl Sums {
    fn add_jobs(&mut self, totals: &JobTotals, lost_s: f64) {
        *self.jobs.get_or_insert(0) += totals.jobs as u64;
        *self.io_s.get_or_insert(0.0) += totals.io_s.max(0.0);
        self.bytes_written += totals.bytes_written;
        self.bytes_read += totals.bytes_read;
        self.calls += totals.calls;
        self.lost_s += lost_s.max(0.0);
    }

    fn add_load(&mut self, record: &LoadRecord) {
        *self.slow_s.get_or_insert(0.0) += record.slow_s;
        self.bytes_written += record.bytes_written;
        self.bytes_read += record.bytes_read;
        self.calls += record.calls;
        self.lost_s += record.lost_s;
    }
}

/// `periods` has the items of this period and of the one before. Those with most `weight` come first.
fn rows<T>(
    periods: [&[T]; 2],
    mut name: impl FnMut(&T) -> Option<String>,
    add: impl Fn(&mut Sums, &T),
    weight: impl Fn(&Sums) -> f64,
) -> Vec<Row> {
    let mut sums = BTreeMap::<_, [Sums; 2]>::new();
    for (period, items) in periods.into_iter().enumerate() {
        items.iter().for_each(|item| add(&mut sums.entry(name(item)).or_default()[period], item));
    }
    let mut rows = Vec::from_iter(sums.into_iter().map(|(name, [sums, before])| Row {
        name,
        sums,
        before,
        worst_user: None,
    }));
    rows.sort_by(|a, b| weight(&b.sums).total_cmp(&weight(&a.sums)));
    rows
}

impl Savings {
    fn of(past: &[PastJob]) -> Option<Self> {
        let saved = savings::Report::new(past, past.len(), &PolicyName::default().into(), name_of);
        (!saved.jobs.is_empty()).then(|| Self {
            finding: saved.finding(),
            total: saved.total,
            trial: saved.trial,
        })
    }
}

impl Report {
    /// Estimating the savings takes far longer than the rest.
    pub fn read(
        history: &mut Reader,
        period: Range<f64>,
        with_savings: bool,
    ) -> anyhow::Result<Self> {
        let Range { start: from_s, end: to_s } = period;
        let query = |from: f64, to, most| Query {
            since_s: Some(from.max(0.0)),
            until_s: Some(to),
            most,
            ..Query::default()
        };
        let (this, before) = (query(from_s, to_s, STEPS), query(2.0 * from_s - to_s, from_s, 1));
        let totals = [
            history.sums(Subject::Totals, &this)?.totals,
            history.sums(Subject::Totals, &before)?.totals,
        ];
        let [load, earlier_load] =
            [history.sums(Subject::Load, &this)?.load, history.sums(Subject::Load, &before)?.load];
        let mut episodes =
            history.sums(Subject::Episodes, &query(from_s, to_s, MOST_EPISODES))?.load;
        episodes.sort_by(|a, b| b.lost_s.total_cmp(&a.lost_s));

        let mut users = Users::default();
        let episode = |record: LoadRecord| {
            let (from_s, to_s) = (record.slow_since()?, record.to_s);
            let mut diagnosis = record.diagnosis?;
            name_users(std::slice::from_mut(&mut diagnosis), &mut users);
            Some(Episode { from_s, to_s, diagnosis })
        };
        let episodes =
            episodes.into_iter().take(MOST_EPISODES as usize).filter_map(episode).collect();
        let (jobs, io_time) =
            ([&totals[0][..], &totals[1]], |sums: &Sums| sums.io_s.unwrap_or(0.0));
        let add = |sums: &mut Sums, it: &JobTotals| sums.add_jobs(it, it.lost_s);
        let mut findings = rows(
            jobs,
            |it| it.finding.clone(),
            |sums, it| sums.add_jobs(it, it.finding_s),
            |it| it.lost_s,
        );
        findings.retain(|row| row.name.is_some());
        for row in &mut findings {
            let mut by_user = BTreeMap::<u32, f64>::new();
            for it in totals[0].iter().filter(|it| it.finding == row.name) {
                *by_user.entry(it.uid).or_default() += it.finding_s;
            }
            row.worst_user = by_user
                .into_iter()
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .map(|(uid, _)| users.name(uid));
        }
        let savings = match with_savings {
            true => Savings::of(
                &history.jobs(&Query { with_phases: true, ..query(from_s, to_s, MOST_JOBS) })?,
            ),
            false => None,
        };
        Ok(Self {
            savings,
            from_s,
            to_s,
            total: rows(jobs, |_| None, add, io_time).pop().unwrap_or_default(),
            filesystems: rows(
                [&load, &earlier_load],
                |it| Some(it.path().into()),
                Sums::add_load,
                |it| it.bytes_written + it.bytes_read,
            ),
            users: rows(jobs, |it| Some(users.name(it.uid)), add, io_time),
            accounts: rows(jobs, |it| it.account.clone(), add, io_time),
            episodes,
            findings,
            load,
        })
    }
}
