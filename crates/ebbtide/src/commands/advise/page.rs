//! Advice as a report.

use ebbtide_core::Seconds;
use ebbtide_core::text::counted;
use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Page, Series, Shape, Unit};

use super::report::{NOTE, RANKING, Report, TO_MEASURE, WRITING_BEHIND};
use crate::output::charts::slowdowns;
use crate::output::export::record;
use crate::output::{figure, percent};

/// The share of all node-hours that a chart of losses covers at least.
const LEAST_DRAWN: f64 = 1e-3;

pub fn page(report: &Report) -> Page {
    let advice = &report.advice;
    let [least, most] = advice.node_hours_saved_range.map(figure);
    let figures = [
        (
            "Node-hours lost",
            figure(advice.node_hours_lost),
            format!("of {}", figure(advice.node_hours)),
        ),
        (
            "Node-hours saved",
            figure(advice.node_hours_saved),
            format!("from {least} to {most}, under {}", advice.policy),
        ),
        (
            "As extra bandwidth",
            advice.extra_bandwidth.map_or("no amount".into(), percent),
            "for the same gain".into(),
        ),
        (
            "Some job is in I/O",
            percent(advice.collisions.probability_of_concurrent_access),
            "of the time that jobs run".into(),
        ),
    ];
    let losses =
        Series::stack("with no coordination", Colour::Red, 0.0, advice.stretch_s, &advice.losses);
    // A loss that is nothing beside the jobs' time must not fill its chart.
    let least = advice.node_hours * LEAST_DRAWN;
    let lost =
        |most: f64| Axis { covers: Some(0.0..most), ..Axis::new("Lost, node-hours", Unit::Plain) };
    let time = Axis::time("Time from the first job", 0.0..advice.span_s);
    let note = format!(
        "{} of {}, aggregated into sums over {}.",
        counted(advice.collisions.phases, "phase"),
        counted(advice.job_count, "job"),
        Seconds(advice.stretch_s)
    );
    let bars = |name: &str, colour, is_wanted: bool| {
        let lanes = advice
            .policies
            .iter()
            .zip((0..).map(f64::from))
            .filter(|(it, _)| (it.policy == advice.policy) == is_wanted);
        Series::new(
            name,
            colour,
            Shape::Bars(0.7),
            lanes.map(|(it, lane)| Mark::over(0.0..it.node_hours_lost, lane)),
        )
    };
    let policies = Axis {
        label: "Policy".into(),
        ..Axis::lanes(advice.policies.iter().map(|it| it.policy.to_string()))
    };
    let bars = [
        bars("advised", Colour::Blue, true),
        bars("others, some of which harm jobs", Colour::Grey, false),
    ];
    let sufferers = Vec::from_iter(
        advice.sufferers.iter().map(|it| (&*it.name, it.dilation, it.scheduled_dilation)),
    );
    let mut blocks = vec![
        Block::Figures(figures.map(|(name, value, note)| [name.into(), value, note]).into()),
        Block::Table(RANKING.into(), report.ranking(), String::new()),
        Block::Text("How often bursts collide".into(), vec![report.how_often()]),
    ];
    if !advice.to_measure.is_empty() {
        blocks.insert(
            0,
            Block::Text(
                TO_MEASURE.into(),
                advice.to_measure.iter().map(|it| format!("• {it}")).collect(),
            ),
        );
    }
    if !report.warnings.is_empty() {
        blocks.insert(0, Block::Text("Warnings".into(), report.warnings.clone()));
    }
    if advice.node_hours_lost > least / 100.0 {
        blocks.push(Block::Chart(
            Chart::new(
                "losses",
                "When the time is lost",
                time,
                lost(least / advice.losses.len() as f64),
                [losses],
            ),
            note,
        ));
        blocks.push(Block::Chart(
            Chart::new("policies", "What is lost under each policy", lost(least), policies, bars),
            String::new(),
        ));
    }
    if !sufferers.is_empty() {
        let chart = slowdowns(
            "slowdown",
            "Dilation, × time alone",
            &format!("under {}", advice.policy),
            &sufferers,
        );
        blocks.push(Block::Chart(chart, "The jobs that suffer most.".into()));
    }
    blocks.extend(
        report
            .tables()
            .into_iter()
            .map(|(title, table)| Block::Table(title.into(), table, String::new())),
    );
    blocks
        .extend(report.writing_behind().map(|text| Block::Text(WRITING_BEHIND.into(), vec![text])));
    let lists = [("Measured", &report.measured), ("Assumed", &report.assumed)]
        .into_iter()
        .filter(|it| !it.1.is_empty());
    blocks.extend(lists.map(|(title, lines)| {
        Block::Text(title.into(), lines.iter().map(|it| format!("• {it}")).collect())
    }));
    blocks.push(Block::Code(report.config_title().into(), report.config.clone()));
    Page {
        title: "Advice".into(),
        finding: report.finding.clone(),
        blocks,
        record: format!("{NOTE} {}", record("Advised")),
    }
}
