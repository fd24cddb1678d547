//! Measures the error in periods, and how often chance is taken for a rhythm, beside FTIO.
//!
//! `cargo bench -p ebbtide-core --bench forecasts -- [--ftio PYTHON]`, where that Python has the
//! package `ftio-hpc`.

#[path = "../../tests/forecasts/runs.rs"]
mod runs;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Parser;
use ebbtide_core::forecast::{Rhythm, Sample, read_series};
use runs::{Dice, phases, series};

#[derive(Parser)]
struct Options {
    #[arg(long)]
    ftio: Option<PathBuf>,
    #[arg(long, default_value = "400")]
    runs: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// A name, the true period, and the interval before each phase with its size.
type Case = (&'static str, Option<f64>, fn(&mut Dice) -> Vec<(f64, f64)>);

fn random(dice: &mut Dice, count: usize) -> Vec<(f64, f64)> {
    (0..count).map(|_| (11.0 - 89.0 * dice.roll().ln(), 100.0)).collect()
}

const CASES: [Case; 8] = [
    ("5 phases, ±10%", Some(100.0), |dice| dice.steady(5, 100.0, 0.1)),
    ("20 phases, ±10%", Some(100.0), |dice| dice.steady(20, 100.0, 0.1)),
    ("5 phases, deviation 10%", Some(100.0), |dice| dice.steady(5, 100.0, 0.1732)),
    ("a long read, then 8", Some(100.0), |dice| {
        [vec![(0.0, 3000.0), (400.0, 100.0)], dice.steady(7, 100.0, 0.05)].concat()
    }),
    ("10 at 160 s, then 8", Some(100.0), |dice| {
        [dice.steady(10, 160.0, 0.05), dice.steady(8, 100.0, 0.05)].concat()
    }),
    ("5 random arrivals", None, |dice| random(dice, 5)),
    ("10 random arrivals", None, |dice| random(dice, 10)),
    ("50 random arrivals", None, |dice| random(dice, 50)),
];

fn ftio(python: &Path, options: &[&str], all: &[Vec<Sample>]) -> Vec<Option<f64>> {
    let mut command = Command::new(python);
    command.args(["-c", include_str!("ask_ftio.py")]).args(options);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let line = |samples: &Vec<Sample>| {
        String::from_iter(samples.iter().map(|it| format!("{} ", it.rate.0))) + "\n"
    };
    child
        .stdin
        .take()
        .unwrap()
        .write_all(String::from_iter(all.iter().map(line)).as_bytes())
        .unwrap();
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let periods =
        Vec::from_iter(output.lines().map(|line| line.parse().ok().filter(|it| *it > 0.0)));
    assert_eq!(periods.len(), all.len(), "FTIO did not answer for every series");
    periods
}

/// Finding no period counts as an error of 100%.
fn summary(found: &[Option<f64>], truth: Option<f64>) -> String {
    let share = 100.0 * found.iter().flatten().count() as f64 / found.len() as f64;
    let Some(truth) = truth else { return format!("{share:.1}% periodic") };
    let mut errors =
        Vec::from_iter(found.iter().map(|it| it.map_or(1.0, |it| (it / truth - 1.0).abs())));
    errors.sort_by(f64::total_cmp);
    format!("{:.1}% off, {share:.0}% found", 100.0 * errors[errors.len() / 2])
}

fn main() {
    let options = Options::parse();
    let row = |name: &str, cells: Vec<String>| {
        println!("{name:26}{}", String::from_iter(cells.iter().map(|cell| format!("{cell:>24}"))));
    };
    row(
        "",
        ["from phases", "from the series", "FTIO", "FTIO, autocorrelation"]
            .map(String::from)
            .into(),
    );
    for (name, truth, make) in CASES {
        let run = |seed| {
            let dice = &mut Dice::new(1000 + seed);
            let phases = phases(&make(dice));
            (Rhythm::of(&phases), series(&phases, dice))
        };
        let (rhythms, all): (Vec<_>, Vec<_>) = (0..options.runs).map(run).unzip();
        let period = |rhythm: Option<Rhythm>| Some(rhythm?.main.period.0);
        let mut found = vec![
            Vec::from_iter(rhythms.into_iter().map(period)),
            Vec::from_iter(all.iter().map(|samples| period(read_series(samples).1))),
        ];
        for python in options.ftio.iter() {
            found.extend([ftio(python, &[], &all), ftio(python, &["-au"], &all)]);
        }
        row(name, found.iter().map(|found| summary(found, truth)).collect());
    }
}
