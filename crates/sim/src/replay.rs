//! Turns jobs that have run into a scenario that a person can read and edit.

use std::collections::HashSet;
use std::fmt::Write;

use ebbtide_core::forecast::{Rhythm, Seen};
use ebbtide_core::text::printable;
use ebbtide_core::written::Quantity;
use ebbtide_core::{Bytes, Rate, Seconds};

use crate::Refusal;
use crate::scenario::file::FORMAT;

/// A rhythm stands for a job's phases if it accounts for the bytes within this share.
const FIT: f64 = 0.1;

pub struct Recorded {
    pub name: String,
    pub processes: u32,
    /// On any clock that all the jobs share.
    pub start: Seconds,
    pub length: Seconds,
    /// In order, timed from the job's start.
    pub phases: Vec<Seen>,
}

/// To four figures.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().expect("it is a number")
}

fn time(value: Seconds) -> String {
    Seconds((value.0.max(0.0) * 1e3).round() / 1e3).exact()
}

/// Jobs without phases are left out. With no `bandwidth`, it is the most that any phase reached.
pub fn scenario_text(mut jobs: Vec<Recorded>, bandwidth: Option<Rate>) -> Result<String, Refusal> {
    jobs.retain(|job| !job.phases.is_empty());
    jobs.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
    let origin =
        jobs.first().ok_or(Refusal("none of the jobs had a phase to put in a scenario".into()))?;
    let reached = jobs.iter().flat_map(|job| &job.phases);
    let reached = reached.map(|phase| phase.bytes / phase.busy().max(Seconds(1e-3)));
    let (bandwidth, note) = match bandwidth {
        Some(given) => (given, ""),
        None => (
            Rate(rounded(reached.fold(Rate::ZERO, Rate::max).0)),
            "  # the most that any phase reached, perhaps into the page cache",
        ),
    };
    let mut text =
        format!("version = {FORMAT}\n\n[storage]\nbandwidth = \"{}\"{note}\n", bandwidth.exact());
    let mut names = HashSet::new();
    for job in &jobs {
        let base = Some(printable(job.name.trim())).filter(|name| !name.is_empty());
        let base: String = base.unwrap_or("job".into()).chars().take(60).collect();
        let runs = (1..).map(|run| if run == 1 { base.clone() } else { format!("{base}#{run}") });
        let name =
            runs.into_iter().find(|name| names.insert(name.clone())).expect("there are many");
        let (name, processes) = (toml::Value::from(name), job.processes.max(1));
        let _ = writeln!(text, "\n[[job]]\nname = {name}\nprocesses = {processes}");
        text += &job.course(job.start - origin.start);
    }
    Ok(text)
}

impl Recorded {
    /// One line for a periodic job, and otherwise one for each phase.
    fn course(&self, start: Seconds) -> String {
        let (first, count) = (self.phases[0], self.phases.len());
        let all: Bytes = self.phases.iter().map(|phase| phase.bytes).sum();
        let pulse = Rhythm::of(&self.phases).map(|rhythm| rhythm.main);
        if let Some(pulse) = pulse.filter(|it| (it.volume * count as f64 / all - 1.0).abs() < FIT) {
            return format!(
                "start = \"{}\"\ncompute = \"{}\"\nvolume = \"{}\"\niterations = {count}\n",
                time(start + first.start - pulse.pause),
                time(pulse.pause),
                pulse.volume.exact()
            );
        }
        let mut text = format!("start = \"{}\"\nphases = [\n", time(start));
        let mut free_at = Seconds::ZERO;
        for phase in &self.phases {
            let (compute, volume) = (time(phase.start - free_at), phase.bytes.exact());
            let _ = writeln!(text, "    {{ compute = \"{compute}\", volume = \"{volume}\" }},");
            free_at = free_at.max(phase.end);
        }
        if self.length - free_at >= Seconds(1e-3) {
            let _ = writeln!(text, "    {{ compute = \"{}\" }},", time(self.length - free_at));
        }
        text + "]\n"
    }
}
