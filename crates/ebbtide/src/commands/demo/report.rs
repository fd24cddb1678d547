//! A scene's outcome, as timelines and a before-and-after table.

use console::{Color, style};
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_views::Table;
use serde::Serialize;

use super::recording::RecordedJob;
use super::scenes::Scene;
use crate::output::show;

const COLUMNS: usize = 64;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const COLOURS: [Color; 4] = [Color::Blue, Color::Yellow, Color::Cyan, Color::Magenta];

#[derive(Serialize)]
pub struct JobReport {
    pub name: &'static str,
    processes: u32,
    bytes: Bytes,
    pub alone_s: Seconds,
    pub uncoordinated_s: Seconds,
    pub coordinated_s: Seconds,
}

#[derive(Serialize)]
pub struct SceneReport {
    pub title: &'static str,
    pub jobs: Vec<JobReport>,
    /// Where jobs write behind, when the last byte had reached shared storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    landed_s: Option<Seconds>,
    #[serde(skip)]
    pub runs: [Vec<RecordedJob>; 2],
}

impl SceneReport {
    pub fn new(
        scene: &Scene,
        alone: &[Seconds],
        before: Vec<RecordedJob>,
        after: Vec<RecordedJob>,
    ) -> Self {
        let jobs = scene.parts.iter().enumerate().map(|(i, part)| JobReport {
            name: part.name,
            processes: part.processes,
            bytes: part.size,
            alone_s: alone[i],
            uncoordinated_s: before[i].io_time(),
            coordinated_s: after[i].io_time(),
        });
        let landed_s = scene.parts[0].writes_behind.then(|| after[0].all_ended);
        Self { title: scene.title, jobs: jobs.collect(), landed_s, runs: [before, after] }
    }

    pub fn describe(&self) -> String {
        let span =
            self.runs.iter().flatten().map(|track| track.end).fold(Seconds::ZERO, Seconds::max);
        let full = self.jobs.iter().map(|job| job.bytes / job.alone_s).fold(Rate::ZERO, Rate::max);
        let mut lines = Vec::new();
        for (caption, tracks) in ["Uncoordinated", "Under Ebbtide"].into_iter().zip(&self.runs) {
            lines.push(format!("\n  {caption}"));
            for ((job, track), colour) in
                self.jobs.iter().zip(tracks).zip(COLOURS.into_iter().cycle())
            {
                lines.push(format!(
                    "  {:>7} {}",
                    job.name,
                    style(timeline(track, span, full)).fg(colour)
                ));
            }
        }
        let key = format!("█ {full}   · waiting");
        lines.push(format!(
            "{:10}{}\n",
            "",
            style(format!("0 s{key:^width$}{span:>8}", width = COLUMNS - 11)).dim()
        ));
        lines.extend(show(&self.table()).lines().map(|line| format!("  {line}")));
        lines.extend(self.landed().map(|line| format!("\n  {line}")));
        lines.join("\n")
    }

    pub fn landed(&self) -> Option<String> {
        self.landed_s.map(|at| format!("The jobs were free to compute while their files drained in turn. All had landed after {at}."))
    }

    pub fn table(&self) -> Table {
        let times = |alone: Seconds, before: Seconds, after: Seconds| {
            let slowed = |time: Seconds| format!("{time} ({:.1}×)", time / alone);
            [
                alone.to_string(),
                slowed(before),
                slowed(after),
                format!("{:+.0}%", (after / before - 1.0) * 100.0),
            ]
        };
        let row = |job: &JobReport| {
            let what = [job.name.into(), job.processes.to_string(), job.bytes.to_string()];
            [&what[..], &times(job.alone_s, job.uncoordinated_s, job.coordinated_s)].concat()
        };
        let sum = |time: fn(&JobReport) -> Seconds| self.jobs.iter().map(time).sum();
        let total = times(
            sum(|job| job.alone_s),
            sum(|job| job.uncoordinated_s),
            sum(|job| job.coordinated_s),
        );
        let mut rows: Vec<Vec<String>> = self.jobs.iter().map(row).collect();
        rows.push([&["sum".into(), String::new(), String::new()][..], &total].concat());
        Table::new(
            &["I/O TIME", "PROCS", "SIZE", "ALONE", "UNCOORDINATED", "UNDER EBBTIDE", "CHANGE"],
            1,
            rows,
        )
    }
}

/// A bar for each slice of time, as tall as the job's rate then.
fn timeline(track: &RecordedJob, span: Seconds, full: Rate) -> String {
    let slice = span / COLUMNS as f64;
    let cell = |column: usize| {
        let middle = slice * (column as f64 + 0.5);
        if middle < track.start || middle > track.end {
            return ' ';
        }
        // Wider than the slice, since a slow job's writes complete further apart than that.
        let (from, to) = ((middle - slice).max(track.start), (middle + slice).min(track.end));
        let share = (track.written_by(to) - track.written_by(from)) / (to - from) / full;
        if share < 0.01 { '·' } else { BARS[((share * 8.0).round() as usize).clamp(1, 8) - 1] }
    };
    (0..COLUMNS).map(cell).collect::<String>().trim_end().to_owned()
}
