//! `ebbtide forecast`.

use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_core::forecast::{Rhythm, read_series};
use ebbtide_core::text::printable;
use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::say;
use ebbtide_traces::activity::{self, Activity};
use ebbtide_wire::status::Forecast;
use serde::Serialize;

use crate::output::{print, print_json, table};

#[derive(clap::Args)]
#[command(after_help = "A CSV file has the columns start_s,end_s,bytes for phases, or \
    time_s,bytes_per_s for a series of bandwidths, and may have a column `job`.\n\n\
    Example:\n  ebbtide run --summary job.json -- ./app\n  ebbtide forecast job.json")]
pub struct Options {
    /// CSV, or a summary from `run`; - for standard input
    file: PathBuf,
    /// How many phases to foretell
    #[arg(long, default_value = "3", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    next: u16,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Job {
    name: String,
    phases: usize,
    #[serde(flatten)]
    forecast: Forecast,
}

#[derive(Serialize)]
struct Report {
    jobs: Vec<Job>,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let (file, text) = ebbtide_studies::files::read_text(&options.file)?;
    let job = |(name, activity): (String, Activity)| {
        let (phases, rhythm, end) = match activity {
            Activity::Phases(phases) => {
                (phases.len(), Rhythm::of(&phases), phases.last().map(|last| last.end))
            }
            Activity::Series(samples) => {
                let (phases, rhythm) = read_series(&samples);
                (phases.len(), rhythm, samples.last().map(|last| last.end))
            }
        };
        let next = rhythm.map(|it| it.expected(end.unwrap_or_default(), options.next.into()));
        let forecast = Forecast::new(rhythm, &next.unwrap_or_default(), Seconds::ZERO);
        Job { name: if name.is_empty() { file.clone() } else { name }, phases, forecast }
    };
    let mut totals = 0;
    let report =
        Report { jobs: activity::read(&file, &text, &mut totals)?.into_iter().map(job).collect() };
    if totals > 0 {
        say(&format!("warning: rows of totals or averages are left out: {totals}"));
    }
    if report.jobs.iter().any(|job| job.forecast.period_s.is_some_and(|period| period < 0.05)) {
        say("warning: times are taken as seconds; a heading such as `time (d)` gives another unit");
    }
    if options.json {
        print_json(&report)?;
    } else {
        let headings =
            ["JOB", "PHASES", "PERIOD", "VOLUME", "DURATION", "CONFIDENCE", "NEXT AT (s)"];
        print(table(&headings, 1, &Vec::from_iter(report.jobs.iter().map(row))))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(Job { name, phases, forecast }: &Job) -> Vec<String> {
    let dash = || "-".to_owned();
    let none = if *phases < 3 { "too few phases" } else { "not periodic" };
    let period = forecast.period_s.map_or(none.into(), |period| Seconds(period).to_string());
    let minor = forecast.minor_period_s.map(|it| format!(" (small ones: {})", Seconds(it)));
    let decimals = forecast.period_s.map_or(0.0, |period| (2.5 - period.log10()).max(0.0)) as usize;
    let next = forecast.next_phases.iter().map(|phase| format!("{:.decimals$}", phase.start_s));
    vec![
        printable(name),
        phases.to_string(),
        period + &minor.unwrap_or_default(),
        forecast.phase_bytes.map_or_else(dash, |bytes| Bytes(bytes).to_string()),
        forecast.phase_duration_s.map_or_else(dash, |time| Seconds(time).to_string()),
        forecast.confidence.map_or_else(dash, |share| format!("{:.0}%", share * 100.0)),
        next.reduce(|all, next| all + ", " + &next).unwrap_or_else(dash),
    ]
}
