//! A sweep's result, as a table, JSON or CSV.

use std::collections::BTreeMap;

use console::style;
use ebbtide_core::Seconds;
use ebbtide_core::text::printable;
use ebbtide_host::say;
use ebbtide_sim::sweep::{Estimate, FIGURES, Inputs, Part, Row, summarise};
use ebbtide_views::Table;
use serde_json::{Map, Value, json};

use super::View;
use super::curve::{Curve, curves};
use crate::output::{self, Format, command_line, csv, figure, fingerprint, print_json, show};

pub fn print(whole: &Part, view: &View) -> anyhow::Result<()> {
    let rows = summarise(whole);
    if rows.iter().any(|row| row.figures["phases"].mean == 0.0) {
        say("warning: in some runs no phase was measured between the warm-up and the horizon");
    }
    match view.format {
        Format { json: true, .. } => print_json(&as_json(whole, &rows)),
        Format { csv: true, .. } if view.each_seed => print_runs(whole),
        Format { csv: true, .. } => print_means(&whole.inputs, &rows),
        _ => output::print(describe(&whole.inputs, &rows)),
    }?;
    view.export.write(|| super::page::page(whole))
}

/// The policy, the value of each axis, the seed and the figures of every run.
fn runs(whole: &Part) -> impl Iterator<Item = (&str, Vec<&str>, u64, [f64; FIGURES.len()])> {
    let inputs = &whole.inputs;
    whole.trials.iter().flat_map(|trial| {
        inputs.policies.iter().zip(&trial.figures).map(|(policy, figures)| {
            let (values, seed) = (inputs.values_of(trial.number), inputs.seed_of(trial.number));
            (policy.as_str(), values, seed, figures.values())
        })
    })
}

/// For each axis whose values are numbers, those in seconds and bytes.
fn numbers(inputs: &Inputs) -> Vec<BTreeMap<&str, f64>> {
    let each = inputs.vary.iter().map(|axis| {
        axis.values
            .iter()
            .map(String::as_str)
            .zip(axis.numbers().map_or(Vec::new(), |it| it.1))
            .collect()
    });
    each.collect()
}

fn as_json(whole: &Part, rows: &[Row]) -> Value {
    let numbers = numbers(&whole.inputs);
    let labelled = |policy: &str, values: &[&str]| {
        let keys = || whole.inputs.vary.iter().map(|axis| axis.key.clone());
        let vary: Map<_, _> = keys().zip(values.iter().map(|value| json!(value))).collect();
        let as_numbers = values.iter().zip(&numbers).map(|(value, it)| json!(it.get(value)));
        json!({ "policy": policy, "vary": vary, "vary_numbers": Map::from_iter(keys().zip(as_numbers)) })
    };
    let results = rows.iter().map(|row| {
        let mut result = labelled(row.policy, &row.values);
        for (&name, estimate) in &row.figures {
            result[name] = json!(estimate.mean);
            result["ci95"][name] = json!(estimate.ci95);
        }
        result
    });
    let runs = runs(whole).map(|(policy, values, seed, figures)| {
        let mut run = labelled(policy, &values);
        run["seed"] = json!(seed);
        FIGURES.iter().zip(figures).for_each(|(&name, value)| run[name] = json!(value));
        run
    });
    json!({ "results": Vec::from_iter(results), "runs": Vec::from_iter(runs), "inputs": whole.inputs })
}

/// Each row is a policy, its values, and the rest under `headings`.
fn print_csv<'a>(
    inputs: &Inputs,
    headings: Vec<String>,
    rows: impl Iterator<Item = (&'a str, Vec<&'a str>, Vec<String>)>,
) -> anyhow::Result<()> {
    let keys = inputs.vary.iter().map(|axis| axis.key.as_str());
    let headings: Vec<&str> =
        ["policy"].into_iter().chain(keys).chain(headings.iter().map(String::as_str)).collect();
    let numbers = numbers(inputs);
    let rows = rows.map(|(policy, values, rest)| {
        let cells = values
            .iter()
            .zip(&numbers)
            .map(|(value, it)| it.get(value).map_or(csv::text(value), f64::to_string));
        [csv::text(policy)].into_iter().chain(cells).chain(rest).collect()
    });
    csv::print(&headings, rows, &csv::record(&inputs.version, &inputs.scenario))
}

fn print_runs(whole: &Part) -> anyhow::Result<()> {
    let rows = runs(whole).map(|(policy, values, seed, figures)| {
        let figures = figures.map(|figure| figure.to_string());
        (policy, values, [seed.to_string()].into_iter().chain(figures).collect())
    });
    print_csv(&whole.inputs, ["seed"].into_iter().chain(FIGURES).map(String::from).collect(), rows)
}

fn print_means(inputs: &Inputs, rows: &[Row]) -> anyhow::Result<()> {
    let headings = FIGURES.iter().flat_map(|name| [name.to_string(), format!("{name}_ci95")]);
    let rows = rows.iter().map(|row| {
        let figures = FIGURES.iter().flat_map(|name| {
            let Estimate { mean, ci95, .. } = row.figures[name];
            [mean.to_string(), ci95.map_or(String::new(), |half| half.to_string())]
        });
        let seeds = [inputs.first_seed.to_string(), inputs.seeds.to_string()];
        (row.policy, row.values.clone(), figures.chain(seeds).collect())
    });
    print_csv(inputs, headings.chain(["first_seed".into(), "seeds".into()]).collect(), rows)
}

/// The values that a group of rows has in common.
pub fn group_title(inputs: &Inputs, group: &[Row]) -> String {
    let values = inputs.vary.iter().zip(&group[0].values);
    printable(
        &Vec::from_iter(values.map(|(axis, value)| format!("{} = {value}", axis.key))).join(", "),
    )
}

pub fn group_table(group: &[Row]) -> Table {
    const HEADINGS: [&str; 8] = [
        "POLICY",
        "EFFICIENCY",
        "VS NONE",
        "MAX DILATION",
        "WORST JOB",
        "I/O TIME",
        "SLOWDOWN",
        "NODE-H LOST",
    ];
    let mut lines: Vec<Vec<String>> = group.iter().map(line).collect();
    let mut bounds = vec![String::new(); HEADINGS.len()];
    bounds[0] = "(bound)".into();
    bounds[1] = within(group[0].figures["efficiency_bound"], |value| format!("{value:.4}"));
    bounds[3] = within(group[0].figures["dilation_floor"], figure);
    lines.push(bounds);
    // Jobs that never compute have no efficiency.
    if group[0].figures["efficiency_bound"].most == 0.0 {
        lines.iter_mut().for_each(|line| line[1..3].fill("-".into()));
    }
    let mut headings = HEADINGS.to_vec();
    if group.iter().any(|row| row.figures["extra_node_hours"].most > 0.0) {
        // The bounds are for jobs that keep their size.
        lines.pop();
        headings.extend(["WAIT", "EXTRA NODE-H"]);
        for (line, Row { figures, .. }) in lines.iter_mut().zip(group) {
            line.push(Seconds(figures["total_wait_s"].mean).to_string());
            line.push(figure(figures["extra_node_hours"].mean));
        }
    }
    Table::new(&headings, 1, lines)
}

/// One table for all of a curve's points.
pub fn curve_table(inputs: &Inputs, curve: &Curve) -> Table {
    let mut all = Table { text_columns: 2, ..Table::default() };
    let tables = Vec::from_iter(curve.points.iter().map(|(_, group)| (group, group_table(group))));
    let width = tables.iter().map(|it| it.1.headings.len()).min().unwrap_or(0);
    for (group, table) in tables {
        let value = printable(group[0].values[curve.axis]);
        let after = |first: &String, rest: &[String]| {
            [std::slice::from_ref(first), &rest[..width]].concat()
        };
        all.headings = after(&printable(&inputs.vary[curve.axis].key), &table.headings);
        all.rows.extend(table.rows[..group.len()].iter().map(|row| after(&value, row)));
    }
    all
}

/// How to read the tables, and the seeds.
pub fn notes(inputs: &Inputs) -> (String, String) {
    let (first, last) = (inputs.first_seed, inputs.seed_of(inputs.seeds - 1));
    let (seeds, means) = if first == last {
        (format!("seed {first}"), "")
    } else {
        (
            format!("seeds {first} to {last}"),
            " on any seed.\nThe rest are means; ± gives 95% confidence",
        )
    };
    (format!("WORST JOB is the most that a job took longer than under none{means}."), seeds)
}

fn describe(inputs: &Inputs, rows: &[Row]) -> String {
    let mut text = String::new();
    let curves = curves(inputs, rows);
    let groups = rows.chunks(inputs.policies.len().max(1)).filter(|_| curves.is_empty());
    let groups = groups.map(|it| (group_title(inputs, it), group_table(it)));
    for (title, table) in
        groups.chain(curves.iter().map(|it| (printable(&it.title), curve_table(inputs, it))))
    {
        if !title.is_empty() {
            text += &format!("{}\n", style(title).bold());
        }
        text += &format!("{}\n\n", show(&table));
    }
    let (legend, seeds) = notes(inputs);
    let notes = format!(
        "{legend}\nSimulated by Ebbtide {}, {seeds}, scenario {}:\n  {}",
        printable(&inputs.version),
        fingerprint(&inputs.scenario),
        command_line()
    );
    text + &style(notes).dim().to_string()
}

fn within(estimate: Estimate, show: impl Fn(f64) -> String) -> String {
    let half = estimate.ci95.map_or(String::new(), |half| format!(" ±{}", show(half)));
    show(estimate.mean) + &half
}

fn line(row: &Row) -> Vec<String> {
    let of = |name: &str| row.figures[name];
    let change = |ratio: f64| match (ratio - 1.0) * 100.0 {
        percent if percent.abs() < 0.005 => "0.00%".into(),
        percent if percent < 1000.0 => format!("{percent:+.2}%"),
        percent if percent.is_infinite() => "starved".into(),
        _ => format!("{}×", figure(ratio)),
    };
    let gain = of("efficiency_vs_none");
    vec![
        printable(row.policy),
        within(of("system_efficiency"), |value| format!("{value:.4}")),
        change(gain.mean)
            + &gain.ci95.map_or(String::new(), |half| format!(" ±{:.2}", half * 100.0)),
        within(of("max_dilation"), figure),
        change(of("worst_job_vs_none").most),
        Seconds(of("total_io_time_s").mean).to_string(),
        figure(of("mean_phase_slowdown").mean),
        figure(of("node_hours_lost").mean),
    ]
}
