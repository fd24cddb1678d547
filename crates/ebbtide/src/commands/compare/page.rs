//! A sweep as a report.

use ebbtide_sim::sweep::{Part, Row, summarise};
use ebbtide_views::{Block, Colour, Mark, Page, Series, Shape};

use super::curve::{charts, curves};
use super::report::{curve_table, group_table, group_title, notes};
use crate::output::charts::trade_off;
use crate::output::export::record;
use crate::output::percent;

const MOST_GROUPS: usize = 24;
/// A policy is safe if no job takes more than this many times as long as under `none`.
const SAFE: f64 = 1.01;

fn finding(group: &[Row]) -> String {
    let gain = |row: &Row| row.figures["efficiency_vs_none"].mean - 1.0;
    let worst = |row: &Row| row.figures["worst_job_vs_none"].most;
    // The first of equals, since `auto` comes early.
    let best = |limit: f64| {
        group
            .iter()
            .filter(|row| worst(row) <= limit)
            .rev()
            .max_by(|a, b| gain(a).total_cmp(&gain(b)))
    };
    let safe = best(SAFE).filter(|row| gain(row) >= 5e-5);
    let text = safe.map_or("No policy here gains efficiency without slowing some job".into(), |row| {
        format!("{} gains most without slowing any job: {} more system efficiency than no coordination", row.policy, percent(gain(row)))
    });
    match best(f64::INFINITY).filter(|row| gain(row) > safe.map_or(0.0, gain) + 5e-4) {
        Some(row) if worst(row).is_finite() => {
            format!(
                "{text}; {} gains {}, but a job takes {} longer.",
                row.policy,
                percent(gain(row)),
                percent(worst(row) - 1.0)
            )
        }
        Some(row) => {
            format!("{text}; {} gains {}, but starves a job.", row.policy, percent(gain(row)))
        }
        None => text + ".",
    }
}

pub fn page(whole: &Part) -> Page {
    let (inputs, rows, mut blocks) = (&whole.inputs, summarise(whole), Vec::new());
    let groups = Vec::from_iter(rows.chunks(inputs.policies.len().max(1)));
    let curves = curves(inputs, &rows);
    blocks.extend(charts(inputs, &curves));
    blocks.extend(curves.iter().take(MOST_GROUPS).map(|it| {
        let title = if it.title.is_empty() { "Policies" } else { &it.title };
        Block::Table(title.into(), curve_table(inputs, it), notes(inputs).0.replace('\n', " "))
    }));
    for (group, number) in groups.iter().take(MOST_GROUPS).zip(1..).filter(|_| curves.is_empty()) {
        let (title, of) =
            (group_title(inputs, group), |row: &Row, name: &str| row.figures[name].mean);
        let points = group.iter().map(|row| {
            Mark::at(of(row, "max_dilation"), of(row, "system_efficiency")).named(row.policy)
        });
        let points = vec![Series::new("policies", Colour::Blue, Shape::Dots, points)];
        let name =
            if groups.len() > 1 { format!("efficiency-{number}") } else { "efficiency".into() };
        blocks.extend((!title.is_empty()).then(|| Block::Text(title, vec![finding(group)])));
        blocks.push(trade_off(
            &name,
            points,
            of(&group[0], "efficiency_bound"),
            of(&group[0], "dilation_floor"),
        ));
        blocks.push(Block::Table(
            "Policies".into(),
            group_table(group),
            notes(inputs).0.replace('\n', " "),
        ));
    }
    let finding = match &groups[..] {
        [only] => finding(only),
        all if all.len() > MOST_GROUPS && curves.is_empty() => {
            format!("These are the first {MOST_GROUPS} of {} settings; --csv lists all.", all.len())
        }
        all => format!(
            "With {}, the first of {} settings: {}",
            group_title(inputs, all[0]),
            all.len(),
            finding(all[0])
        ),
    };
    Page {
        title: "Policies compared".into(),
        finding,
        blocks,
        record: record(&format!("Simulated with {}", notes(inputs).1)),
    }
}
