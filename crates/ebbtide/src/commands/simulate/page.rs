//! One simulation as a report, beside the same with no coordination.

use ebbtide_core::Seconds;
use ebbtide_core::policy::{PolicyMaker, PolicyName};
use ebbtide_sim::{Outcome, Scenario, simulate};
use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Page, Series, Shape};

use super::closeup::{Closeup, LOOKS, Worst};
use super::report::Report;
use crate::output::charts::{bandwidth, slowdowns, states, trade_off};
use crate::output::export::record;
use crate::output::{figure, percent};

const MOST_LANES: usize = 16;
const LOOKS_A_STEP: usize = 4;

fn finding(policy: &str, outcome: &Outcome, plain: &Outcome) -> String {
    let (lost, before) = (figure(outcome.node_hours_lost), figure(plain.node_hours_lost));
    let worst = match outcome.worst_against(plain) - 1.0 {
        loss if loss < 0.005 => "no job is worse off".into(),
        loss if loss.is_finite() => format!("the worst-hit job takes {} longer", percent(loss)),
        _ => "a job is starved".into(),
    };
    match policy {
        _ if outcome.phases == 0 => "No phase ended in the time that was simulated.".into(),
        "none" => format!(
            "With no coordination, jobs lose {lost} node-hours to each other's I/O, and the most slowed takes {}× its time alone.",
            figure(outcome.max_dilation)
        ),
        _ => format!(
            "Under {policy}, jobs lose {lost} node-hours to each other's I/O, against {before} with no coordination, and {worst}."
        ),
    }
}

pub fn page(report: &Report, scenario: &Scenario, maker: &PolicyMaker) -> Page {
    let (outcome, policy, rigid) = (&report.outcome, maker.name(), scenario.rigid());
    let mut worst = Worst(scenario, None);
    let plain = simulate(&rigid, PolicyName::None.build(&scenario.parameters), &mut worst);
    let end = outcome.end_s.max(plain.end_s);
    let stretch = worst.stretch(&plain, end);
    let mut runs = vec![(
        "uncoordinated",
        "with no coordination".into(),
        &plain,
        Closeup::of(&rigid, &PolicyName::None.into(), stretch.clone(), end),
    )];
    if policy != "none" || scenario.is_elastic() {
        runs.push((
            "scheduled",
            format!("under {policy}"),
            outcome,
            Closeup::of(scenario, maker, stretch.clone(), end),
        ));
    }
    let mut active = Vec::from_iter(runs[0].3.seen.iter().map(|(job, looks)| (*job, looks.len())));
    active.sort_by_key(|(_, looks)| std::cmp::Reverse(*looks));
    let mut lanes = Vec::from_iter(active.iter().take(MOST_LANES).map(|(job, _)| *job));
    lanes.sort_unstable();
    let is_whole = stretch.end - stretch.start >= end - scenario.warmup.0;
    let mut note = match is_whole {
        true => String::new(),
        false => format!(
            "Of {} in all, the {} around the phase that loses most. ",
            Seconds(end),
            Seconds(stretch.end - stretch.start)
        ),
    };
    if active.len() > lanes.len() {
        note += &format!("Of the {} jobs with I/O then, the {MOST_LANES} with most.", active.len());
    }
    let mut blocks = vec![Block::Figures(report.totals())];
    let (limit, time) = (scenario.storage.bandwidth.0 * scenario.storage.targets as f64, || {
        Axis::time("Time", stretch.clone())
    });
    for (name, caption, outcome, closeup) in &runs {
        let y = Axis::lanes(lanes.iter().map(|job| outcome.jobs[*job].name.clone()));
        let series = states(timeline(closeup, outcome, &lanes));
        blocks.push(Block::Chart(
            Chart::new(&format!("timeline-{name}"), &format!("Jobs {caption}"), time(), y, series),
            std::mem::take(&mut note),
        ));
    }
    let (_, caption, _, closeup) = runs.last().expect("there is one");
    let rates = closeup.seen.iter().map(|(job, looks)| {
        let mut rates = vec![0.0; LOOKS / LOOKS_A_STEP];
        looks
            .iter()
            .for_each(|(look, rate)| rates[look / LOOKS_A_STEP] += rate / LOOKS_A_STEP as f64);
        (outcome.jobs[*job].name.clone(), rates)
    });
    blocks.push(Block::Chart(
        bandwidth(
            "bandwidth",
            &format!("Bandwidth {caption}"),
            time(),
            rates.collect(),
            Some(limit),
        ),
        String::new(),
    ));
    if !is_whole {
        let (step, load) =
            (end / closeup.load.len() as f64, vec![("all jobs".into(), closeup.load.clone())]);
        let chart = bandwidth(
            "load",
            "Bandwidth over the whole run",
            Axis::time("Time", closeup.whole.clone()),
            load,
            Some(limit),
        );
        let note = format!(
            "{} phases of {} jobs, aggregated into means over {}.",
            outcome.phases,
            outcome.jobs.len(),
            Seconds(step)
        );
        blocks.push(Block::Chart(chart, note));
    }
    let mut jobs = Vec::from_iter(
        plain
            .jobs
            .iter()
            .zip(&outcome.jobs)
            .map(|(old, new)| (&*old.name, old.dilation, new.dilation)),
    );
    jobs.sort_by(|a, b| b.1.max(b.2).total_cmp(&a.1.max(a.2)));
    let note = if jobs.len() > MOST_LANES {
        format!("The {MOST_LANES} most slowed of {} jobs.", jobs.len())
    } else {
        String::new()
    };
    jobs.truncate(MOST_LANES);
    blocks
        .push(Block::Chart(slowdowns("slowdown", "Dilation, × time alone", caption, &jobs), note));
    let point = |it: &Outcome, name: &str| {
        Mark::at(it.max_dilation, it.system_efficiency).named(name.to_string())
    };
    let points = [point(&plain, "none"), point(outcome, policy)].into_iter().take(runs.len());
    let points = vec![Series::new("policies", Colour::Blue, Shape::Dots, points)];
    blocks.push(trade_off(
        "efficiency",
        points,
        report.bounds.efficiency_bound,
        report.bounds.dilation_floor,
    ));
    let (table, cut) = report.jobs_table();
    blocks.push(Block::Table("Jobs".into(), table, cut));
    Page {
        title: "Simulation".into(),
        finding: finding(policy, outcome, &plain),
        blocks,
        record: record("Simulated"),
    }
}

fn timeline(closeup: &Closeup, outcome: &Outcome, lanes: &[usize]) -> [Vec<Mark>; 3] {
    let mut marks = [Vec::new(), Vec::new(), Vec::new()];
    for (job, lane) in lanes.iter().zip((0..).map(f64::from)) {
        let life = outcome.jobs[*job].start_s.max(closeup.stretch.start)
            ..outcome.jobs[*job].end_s.unwrap_or(f64::MAX).min(closeup.stretch.end);
        marks[0].extend((!life.is_empty()).then(|| Mark::over(life, lane)));
        let looks = closeup.seen.get(job).map_or(&[][..], Vec::as_slice);
        for run in looks.chunk_by(|a, b| a.0 + 1 == b.0 && (a.1 > 0.0) == (b.1 > 0.0)) {
            let time = closeup.time(run[0].0)..closeup.time(run[0].0 + run.len());
            marks[1 + usize::from(run[0].1 > 0.0)].push(Mark::over(time, lane));
        }
    }
    marks
}
