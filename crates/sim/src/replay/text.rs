//! A replay as a scenario that a person can read and edit, and in words.

use std::fmt::Write;

use ebbtide_core::Bytes;
use ebbtide_core::text::counted;
use ebbtide_core::written::Quantity;

use super::{Measured, PERIOD_SPREAD, RATE_SPREAD, Replay};
use crate::scenario::file::FORMAT;
use crate::scenario::{Job, Step};

impl Replay {
    pub fn what_was_measured(&self) -> Vec<String> {
        let [phases, bytes] = [Measured::Phases, Measured::Bytes].map(|it| self.count(it));
        let lines = [
            (self.measured.len(), "the start, length and size of"),
            (phases + bytes, "the bytes moved by"),
            (phases, "the times and sizes of the phases of"),
        ];
        let lines = lines.into_iter().filter(|(count, _)| *count > 0);
        lines.map(|(count, what)| format!("{what} {}", counted(count, "job"))).collect()
    }

    pub fn what_was_assumed(&self) -> Vec<String> {
        let [bytes, nothing] = [Measured::Bytes, Measured::Nothing].map(|it| self.count(it));
        let it = &self.assumptions;
        let lines = [
            it.bandwidth.is_none().then(|| {
                format!("the storage moves {}, a guess from the jobs' own rates (--bandwidth)", self.scenario.storage.bandwidth.exact())
            }),
            (nothing > 0).then(|| format!(
                "the bytes of {}: {} a node on average, drawn for each job from a {}-fold range (--io-per-node)",
                counted(nothing, "job"), it.io_per_node.exact(), RATE_SPREAD * RATE_SPREAD
            )),
            (bytes + nothing > 0).then(|| format!(
                "the phases of {}: alike, and every {} to {}, drawn for each job with seed {} (--period, --seed)",
                counted(bytes + nothing, "job"), it.period / PERIOD_SPREAD, it.period * PERIOD_SPREAD, it.seed
            )),
            (bytes + nothing > 0).then(|| format!(
                "a node moves up to {}, where no log gives the job's own rate (--node-bandwidth)", it.node_bandwidth.exact()
            )),
            (self.unsized_jobs > 0).then(|| format!(
                "the nodes of {}: one for every {} (--processes-per-node)",
                counted(self.unsized_jobs, "job"),
                if it.processes_per_node == 1 { "process".into() } else { format!("{} processes", it.processes_per_node) }
            )),
        ];
        lines.into_iter().flatten().collect()
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (label, lines) in
            [("Measured", self.what_was_measured()), ("Assumed", self.what_was_assumed())]
        {
            lines.iter().for_each(|line| _ = writeln!(text, "# {label}: {line}"));
        }
        let (seed, bandwidth) = (self.scenario.seed, self.scenario.storage.bandwidth.exact());
        let _ = writeln!(
            text,
            "version = {FORMAT}\nseed = {seed}\nhints = false  # as for plain programs\n\n[storage]\nbandwidth = \"{bandwidth}\""
        );
        for (job, measured) in self.scenario.jobs().iter().zip(&self.measured) {
            let note = match measured {
                Measured::Phases => "",
                Measured::Bytes => "  # bytes measured, phases assumed",
                Measured::Nothing => "  # all I/O assumed",
            };
            let _ = writeln!(text, "\n[[job]]{note}").and(write_job(&mut text, job));
        }
        text
    }
}

/// One line for the phases of a periodic job, and otherwise one for each.
fn write_job(text: &mut String, job: &Job) -> std::fmt::Result {
    let (name, start) = (toml::Value::from(job.name.as_str()), job.start.exact());
    writeln!(
        text,
        "name = {name}\nnodes = {}\nprocesses = {}\nstart = \"{start}\"",
        job.nodes, job.processes
    )?;
    if job.demand.0.is_finite() {
        writeln!(text, "bandwidth = \"{}\"", job.demand.exact())?;
    }
    if job.compute_variation > 0.0 {
        writeln!(text, "compute_variation = {}", job.compute_variation)?;
    }
    if let [Step { compute, volume }] = job.steps[..]
        && volume > Bytes::ZERO
    {
        let (compute, volume, count) =
            (compute.exact(), volume.exact(), job.iterations.unwrap_or(1));
        return writeln!(
            text,
            "compute = \"{compute}\"\nvolume = \"{volume}\"\niterations = {count}"
        );
    }
    writeln!(text, "phases = [")?;
    for Step { compute, volume } in job.steps.iter() {
        let volume = if *volume > Bytes::ZERO {
            format!(", volume = \"{}\"", volume.exact())
        } else {
            String::new()
        };
        writeln!(text, "    {{ compute = \"{}\"{volume} }},", compute.exact())?;
    }
    writeln!(text, "]")
}
