//! A plan as a report.

use ebbtide_core::Seconds;
use ebbtide_core::plan::{Figures, PlannedJob};
use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Page, Series, Shape};

use super::report::{Report, transfers};
use crate::output::charts::{bandwidth, spread, states, trade_off};
use crate::output::export::record;
use crate::output::percent;

const MOST_LANES: usize = 24;
/// Of the quickest job.
const MOST_INSTANCES: f64 = 8.0;
const STEPS: usize = 800;

pub fn page(report: &Report) -> Page {
    let (file, period) = (&report.file, report.file.period_s);
    let most = file.jobs.iter().map(|job| job.instances.len()).max().unwrap_or(1);
    let shown = 0.0..period * (MOST_INSTANCES / most as f64).min(1.0);
    let time = || Axis::time("Time in the period", shown.clone());
    let rates = |job: &PlannedJob| {
        let mut rates = vec![0.0; STEPS];
        transfers(job, period, shown.end)
            .for_each(|(time, rate)| spread(&mut rates, &shown, time, rate));
        (job.name.clone(), rates)
    };
    let rates = Vec::from_iter(file.jobs.iter().map(rates));
    let mut marks = [Vec::new(), Vec::new(), Vec::new()];
    for ((job, (_, rates)), lane) in
        file.jobs.iter().zip(&rates).take(MOST_LANES).zip((0..).map(f64::from))
    {
        marks[0].push(Mark::over(shown.clone(), lane));
        for it in
            job.instances.iter().flat_map(|it| [0.0, 1.0, 2.0].map(|turns| (it, turns * period)))
        {
            let (asks, ends) = (
                it.0.compute_start_s + job.compute_s,
                it.0.transfers.last().map_or(0.0, |last| last.end_s),
            );
            let time = (asks - it.1).max(0.0)..(ends - it.1).min(shown.end);
            marks[1].extend((!time.is_empty()).then(|| Mark::over(time, lane)));
        }
        let mut at = 0.0;
        for run in rates.chunk_by(|a, b| (*a > 0.0) == (*b > 0.0)) {
            let from = at;
            at = from + shown.end * run.len() as f64 / STEPS as f64;
            marks[2].extend((run[0] > 0.0).then(|| Mark::over(from..at, lane)));
        }
    }
    let mut note = String::new();
    if shown.end < period {
        note += &format!("The first {} of the period. ", Seconds(shown.end));
    }
    if file.jobs.len() > MOST_LANES {
        note += &format!("The first {MOST_LANES} of {} jobs.", file.jobs.len());
    }
    let lanes = Axis::lanes(file.jobs.iter().take(MOST_LANES).map(|job| job.name.clone()));
    let limit = file.targets_bytes_per_s.iter().sum();
    let (search, point) =
        (report.search.as_ref(), |it: &Figures| Mark::at(it.max_dilation, it.system_efficiency));
    let tried = search.and_then(|it| it.periods.as_deref()).unwrap_or_default();
    let points = vec![
        Series::new(
            "periods tried",
            Colour::Grey,
            Shape::Dots,
            tried.iter().step_by(tried.len() / 2000 + 1).map(point),
        ),
        Series::new(
            "PerSched",
            Colour::Red,
            Shape::Rings,
            search.and_then(|it| it.persched.as_ref()).map(point),
        ),
        Series::new(
            "this plan",
            Colour::Blue,
            Shape::Dots,
            [Mark::at(file.max_dilation, file.system_efficiency)],
        ),
    ];
    let (table, cut) = report.jobs_table(false);
    Page {
        title: "Periodic plan".into(),
        finding: format!(
            "A pattern of {} reaches a system efficiency of {:.4}, {} below the bound, and slows no job by more than {}.",
            Seconds(period),
            file.system_efficiency,
            percent(report.gap()),
            percent(file.max_dilation - 1.0)
        ),
        blocks: vec![
            Block::Figures(report.totals()),
            Block::Chart(Chart::new("pattern", "The pattern", time(), lanes, states(marks)), note),
            Block::Chart(
                bandwidth("bandwidth", "Bandwidth by job", time(), rates, Some(limit)),
                String::new(),
            ),
            trade_off("efficiency", points, report.efficiency_bound, report.dilation_floor),
            Block::Table("Jobs".into(), table, cut),
        ],
        record: record("Planned and checked"),
    }
}
