//! A Δ-graph as a report.

use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Page, Series, Shape, Table, Unit};

use super::report::{Curve, Graph, Point};
use crate::output::export::record;

fn worst(curve: &Curve, job: usize) -> f64 {
    curve.points.iter().map(|point| point.slowdown[job]).fold(1.0, f64::max)
}

fn mean(curve: &Curve, job: usize) -> f64 {
    curve.points.iter().map(|point| point.slowdown[job]).sum::<f64>() / curve.points.len() as f64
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
    let cost = |curve: &Curve| mean(curve, 0) + mean(curve, 1);
    let say =
        |it: &Curve| format!("{:.2}× and {:.2}× under {}", mean(it, 0), mean(it, 1), it.policy);
    let best = graph.curves[1..].iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
    let row = |curve: &Curve| {
        let figures = [mean(curve, 0), mean(curve, 1), worst(curve, 0), worst(curve, 1)];
        [curve.policy.to_string()]
            .into_iter()
            .chain(figures.map(|it| format!("{it:.2}×")))
            .collect()
    };
    let [most_a, most_b] = [a, b].map(|name| format!("{name} AT WORST"));
    let table = Table::new(&["POLICY", a, b, &most_a, &most_b], 1, graph.curves.iter().map(row));
    Page {
        title: "Δ-graph".into(),
        finding: format!(
            "Over these delays, {a} and {b} are slowed on average by {}{}.",
            say(&graph.curves[0]),
            best.map_or(String::new(), |it| format!(", against {}", say(it)))
        ),
        blocks: vec![chart(0), chart(1), Block::Table("Slowdown".into(), table, String::new())],
        record: record(&format!("Times {}", graph.method)),
    }
}
