//! A Δ-graph as a report.

use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Page, Series, Shape, Table, Unit};

use super::report::{Curve, Graph, Point};
use crate::output::export::record;

fn worst(curve: &Curve, job: usize) -> f64 {
    curve.points.iter().map(|point| point.slowdown[job]).fold(1.0, f64::max)
}

pub fn page(graph: &Graph) -> Page {
    let ([a, b], is_measured) = (&graph.jobs, graph.method != "simulated");
    let chart = |job: usize| {
        let mut series = Vec::new();
        let looks =
            Colour::TURNS.into_iter().cycle().zip([Shape::Line, Shape::Dashes].into_iter().cycle());
        for (curve, (colour, shape)) in graph.curves.iter().zip(looks) {
            let marks = |time: fn(&Point, usize) -> f64| {
                curve.points.iter().map(move |it| Mark::at(it.delay_s.0, time(it, job)))
            };
            let (name, shape) = (
                curve.policy.to_string(),
                if curve.points.len() > 1 { shape } else { Shape::Rings },
            );
            series.push(Series::new(&name, colour, shape, marks(|it, job| it.simulated_s[job].0)));
            let real = marks(|it, job| it.io_time_s[job].0).filter(|_| is_measured);
            series.push(Series::new(
                &format!("{name}, {}", graph.method),
                colour,
                Shape::Dots,
                real,
            ));
        }
        series.push(Series::bound("alone", Shape::Level, graph.alone_s[job].0));
        let x = Axis::new("Delay, from the first job's start to the second's", Unit::Seconds);
        let y = Axis::time("I/O time", 0.0..graph.alone_s[job].0);
        let title = format!("The I/O time of {}", graph.jobs[job]);
        let note = if job == 0 {
            format!("{b} starts after {a} by the delay. Lines are simulated.")
        } else {
            String::new()
        };
        Block::Chart(Chart::new(["delta-a", "delta-b"][job], &title, x, y, series), note)
    };
    let cost = |curve: &Curve| worst(curve, 0).max(worst(curve, 1));
    let say = |curve: &Curve| {
        format!(
            "under {}, {a} takes up to {:.2}× its time alone and {b} {:.2}×",
            curve.policy,
            worst(curve, 0),
            worst(curve, 1)
        )
    };
    let best = graph.curves[1..].iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
    let row = |curve: &Curve| {
        vec![
            curve.policy.to_string(),
            format!("{:.2}×", worst(curve, 0)),
            format!("{:.2}×", worst(curve, 1)),
        ]
    };
    let table = Table::new(&["POLICY", a, b], 1, graph.curves.iter().map(row));
    Page {
        title: "Δ-graph".into(),
        finding: format!(
            "When they meet {}{}.",
            say(&graph.curves[0]),
            best.map_or(String::new(), |it| format!("; {}", say(it)))
        ),
        blocks: vec![
            chart(0),
            chart(1),
            Block::Table("The worst slowdown at any delay".into(), table, String::new()),
        ],
        record: record(&format!("Times {}", graph.method)),
    }
}
