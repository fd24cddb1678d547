//! A Δ-graph, as a table with bars, JSON or CSV.

use console::style;
use ebbtide_core::Seconds;

use ebbtide_core::text::printable;
use serde::Serialize;

use crate::output::{command_line, csv, fingerprint, table};

const BAR: usize = 16;

/// Each pair of figures is for A and B.
#[derive(Serialize)]
pub struct Point {
    pub delay_s: Seconds,
    pub io_time_s: [Seconds; 2],
    /// Time over time alone: CALCioM's interference factor.
    pub slowdown: [f64; 2],
    pub simulated_s: [Seconds; 2],
}

#[derive(Serialize)]
pub struct Curve {
    pub policy: String,
    pub points: Vec<Point>,
}

#[derive(Serialize)]
pub struct Inputs {
    pub version: &'static str,
    pub scenario: String,
}

#[derive(Serialize)]
pub struct Graph {
    /// `simulated`, `emulated` on the testbed, or `measured`.
    pub method: &'static str,
    pub jobs: [String; 2],
    pub alone_s: [Seconds; 2],
    pub curves: Vec<Curve>,
    pub inputs: Inputs,
}

impl Point {
    pub fn new(
        delay: Seconds,
        alone: [Seconds; 2],
        simulated: [Seconds; 2],
        measured: Option<[Seconds; 2]>,
    ) -> Self {
        let times = measured.unwrap_or(simulated);
        let slowdown = [0, 1].map(|job| times[job] / alone[job]);
        Self { delay_s: delay, io_time_s: times, slowdown, simulated_s: simulated }
    }
}

impl Graph {
    pub fn describe(&self) -> String {
        let [a, b] = [0, 1].map(|job| printable(&self.jobs[job]));
        let is_measured = self.method != "simulated";
        let points = self.curves.iter().flat_map(|curve| &curve.points);
        let worst = points.flat_map(|point| point.slowdown).fold(1.1, f64::max);
        let row = |point: &Point| {
            let mut row = vec![point.delay_s.to_string()];
            for job in 0..2 {
                let slowdown = point.slowdown[job];
                let bar =
                    "█".repeat(((slowdown - 1.0) / (worst - 1.0) * BAR as f64).round() as usize);
                row.push(point.io_time_s[job].to_string());
                row.extend(is_measured.then(|| point.simulated_s[job].to_string()));
                row.push(format!("{slowdown:.2}× {bar:BAR$}"));
            }
            row
        };
        let slowdown = format!("{:1$}", "SLOWDOWN", BAR + 6);
        let mut headings = vec!["DELAY"];
        for name in [&a, &b] {
            headings.push(name);
            headings.extend(is_measured.then_some("SIMULATED"));
            headings.push(&slowdown);
        }
        let mut text = format!(
            "Alone, {a} takes {} and {b} takes {}. {b} starts DELAY after {a}.\n\n",
            self.alone_s[0], self.alone_s[1]
        );
        for curve in &self.curves {
            let rows: Vec<Vec<String>> = curve.points.iter().map(row).collect();
            text += &format!("{}\n{}\n\n", style(&curve.policy).bold(), table(&headings, 0, &rows));
        }
        let record = format!(
            "Times {} by Ebbtide {}, scenario {}:\n  {}",
            self.method,
            self.inputs.version,
            fingerprint(&self.inputs.scenario),
            command_line()
        );
        text + &style(record).dim().to_string()
    }

    pub fn print_csv(&self) -> anyhow::Result<()> {
        let headings = "policy,method,delay_s,a_io_time_s,b_io_time_s,a_slowdown,b_slowdown,\
            a_simulated_s,b_simulated_s";
        let rows = self.curves.iter().flat_map(|curve| {
            curve.points.iter().map(|point| {
                let [times, simulated] =
                    [point.io_time_s, point.simulated_s].map(|pair| pair.map(|time| time.0));
                let figures =
                    [&[point.delay_s.0][..], &times, &point.slowdown, &simulated].concat();
                let labels = [csv::text(&curve.policy), self.method.into()];
                labels.into_iter().chain(figures.iter().map(f64::to_string)).collect()
            })
        });
        let record = csv::record(self.inputs.version, &self.inputs.scenario);
        csv::print(&Vec::from_iter(headings.split(',')), rows, &record)
    }
}
