//! A plan, and how good it is, as a table or JSON.

use std::fmt;
use std::ops::Range;

use anyhow::Context;
use ebbtide_core::Seconds;
use ebbtide_core::plan::{Figures, Plan, PlanFile, PlannedJob, Problem};
use ebbtide_core::text::printable;
use ebbtide_views::Table;
use serde::Serialize;

use super::Method;
use crate::output::charts::spread;
use crate::output::{show, show_figures, table};

/// Beyond this many jobs, the table shows those that are slowed most.
const MOST_ROWS: usize = 50;
const STRIP_CELLS: usize = 40;

/// How the plan was found.
#[derive(Serialize)]
pub struct Search {
    pub(super) method: Method,
    pub max_dilation_limit: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persched: Option<Figures>,
    /// A pattern that leaves a job out has a dilation of null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub periods: Option<Vec<Figures>>,
}

impl Default for Search {
    fn default() -> Self {
        Self { method: Method::Best, max_dilation_limit: None, persched: None, periods: None }
    }
}

#[derive(Serialize)]
pub struct Report {
    /// For any plan, and for one within the limit on dilation.
    pub efficiency_bound: f64,
    efficiency_bound_within_limit: f64,
    pub dilation_floor: f64,
    #[serde(flatten)]
    pub search: Option<Search>,
    #[serde(flatten)]
    pub file: PlanFile,
}

#[derive(Serialize)]
pub struct Refusal {
    max_dilation_limit: f64,
    lowest_dilation: f64,
    dilation_floor: f64,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { max_dilation_limit: limit, lowest_dilation, dilation_floor } = *self;
        // Rounded up, so that it can be given as the limit.
        let lowest = (lowest_dilation * 1e4).ceil() / 1e4;
        let advice = if limit < dilation_floor { "" } else { "; a larger --span may help" };
        write!(
            f,
            "no plan was found with a dilation of {limit} or less; the lowest found is {lowest}, and \
             none can be below {dilation_floor:.4}{advice}"
        )
    }
}

impl Report {
    pub fn new(problem: &Problem, plan: Plan, search: Option<Search>) -> anyhow::Result<Self> {
        let file = PlanFile::new(problem, plan).context("the plan found fails the checker")?;
        let limit = search.as_ref().and_then(|search| search.max_dilation_limit);
        let limit = limit.unwrap_or(f64::INFINITY).max(file.max_dilation);
        Ok(Self {
            efficiency_bound: problem.efficiency_bound(f64::INFINITY),
            efficiency_bound_within_limit: problem.efficiency_bound(limit),
            dilation_floor: problem.dilation_floor(),
            search,
            file,
        })
    }

    pub fn refusal(&self, limit: f64) -> Option<Refusal> {
        (self.file.max_dilation > limit * (1.0 + 1e-9)).then_some(Refusal {
            max_dilation_limit: limit,
            lowest_dilation: self.file.max_dilation,
            dilation_floor: self.dilation_floor,
        })
    }

    pub fn describe(&self) -> String {
        let search = self.search.as_ref();
        let periods = search.and_then(|search| search.periods.as_deref()).map(periods_table);
        let (jobs, cut) = self.jobs_table(true);
        let jobs = format!("{}\n{cut}", show(&jobs)).trim_end().into();
        let parts = periods.into_iter().chain([jobs, show_figures(&self.totals())]);
        Vec::from_iter(parts).join("\n\n")
    }

    /// With what it leaves out.
    pub fn jobs_table(&self, has_strips: bool) -> (Table, String) {
        let mut jobs: Vec<&PlannedJob> = self.file.jobs.iter().collect();
        let mut cut = String::new();
        if jobs.len() > MOST_ROWS {
            cut = format!("The {MOST_ROWS} most slowed of {} jobs; --json lists all.", jobs.len());
            jobs.sort_by(|a, b| b.dilation.total_cmp(&a.dilation));
            jobs.truncate(MOST_ROWS);
        }
        let period = self.file.period_s;
        let most = jobs.iter().map(|job| job.instances.len()).max().unwrap_or(1);
        let shown = period * (3.0 / most as f64).min(1.0);
        let row = |job: &&PlannedJob| {
            let figures = [job.nodes as usize, job.instances.len()].map(|count| count.to_string());
            let mut row = vec![printable(&job.name)];
            row.extend(has_strips.then(|| strip(job, period, shown)));
            row.extend(figures.into_iter().chain([format!("{:.4}", job.dilation)]));
            row
        };
        let start = format!("TRANSFERS IN THE FIRST {}", Seconds(shown));
        let texts = &["JOB", &start][..1 + usize::from(has_strips)];
        let headings = [texts, &["NODES", "INSTANCES", "DILATION"]].concat();
        (Table::new(&headings, texts.len(), jobs.iter().map(row)), cut)
    }

    /// The share by which it falls short of the bound.
    pub fn gap(&self) -> f64 {
        let bound = self.efficiency_bound_within_limit;
        if bound > 0.0 { (1.0 - self.file.system_efficiency / bound).max(0.0) } else { 0.0 }
    }

    pub fn totals(&self) -> Vec<[String; 3]> {
        let (file, search) = (&self.file, self.search.as_ref());
        let (bound, gap) = (self.efficiency_bound_within_limit, self.gap());
        let limit = search.and_then(|search| search.max_dilation_limit);
        let limit = limit.map_or(String::new(), |limit| format!("the limit is {limit:.4}; "));
        let instances: usize = file.jobs.iter().map(|job| job.instances.len()).sum();
        let mut lines = vec![
            (
                "Period",
                Seconds(file.period_s).to_string(),
                format!("{instances} instances, checked"),
            ),
            (
                "System efficiency",
                format!("{:.4}", file.system_efficiency),
                format!("{:.2}% below the bound of {bound:.4}", gap * 100.0),
            ),
            (
                "Max dilation",
                format!("{:.4}", file.max_dilation),
                format!("{limit}no plan is below {:.4}", self.dilation_floor),
            ),
        ];
        lines.extend(search.and_then(|search| search.persched).map(|theirs| {
            let note = format!("efficiency, at a dilation of {:.4}", theirs.max_dilation);
            ("PerSched", format!("{:.4}", theirs.system_efficiency), note)
        }));
        lines.into_iter().map(|(name, value, note)| [name.into(), value, note]).collect()
    }
}

/// When the job moves data in the first `shown` seconds of a period, and at what rate.
pub fn transfers(
    job: &PlannedJob,
    period: f64,
    shown: f64,
) -> impl Iterator<Item = (Range<f64>, f64)> {
    let all = job.instances.iter().flat_map(|instance| &instance.transfers);
    let wrapped = all.flat_map(move |it| {
        [0.0, period, 2.0 * period].map(|back| (it.start_s - back..it.end_s - back, it.bytes_per_s))
    });
    wrapped.filter(move |(time, _)| time.start < shown && time.end > 0.0)
}

/// The job's rate over the first `shown` seconds, against its rate alone.
fn strip(job: &PlannedJob, period: f64, shown: f64) -> String {
    let mut rates = [0.0; STRIP_CELLS];
    transfers(job, period, shown)
        .for_each(|(time, rate)| spread(&mut rates, &(0.0..shown), time, rate));
    let level = |rate: f64| (rate / job.max_bytes_per_s * 8.0 - 1e-6).ceil().clamp(0.0, 8.0);
    rates.iter().flat_map(|rate| "·▁▂▃▄▅▆▇█".chars().nth(level(*rate) as usize)).collect()
}

fn periods_table(periods: &[Figures]) -> String {
    let row = |it: &Figures| {
        let dilation = Some(it.max_dilation).filter(|dilation| dilation.is_finite());
        vec![
            format!("{:.3}", it.period_s),
            format!("{:.5}", it.system_efficiency),
            dilation.map_or("a job is left out".into(), |dilation| format!("{dilation:.4}")),
        ]
    };
    table(&["PERIOD (s)", "EFFICIENCY", "DILATION"], 0, &Vec::from_iter(periods.iter().map(row)))
}
