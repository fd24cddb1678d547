//! Follows a simulation: its progress bar and the files of its phases.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use ebbtide_sim::{Observer, PhaseRecord, Scenario};
use indicatif::ProgressBar;
use serde_json::json;

use crate::output::trace::Trace;
use crate::output::{csv, progress};

const STEPS: f64 = 1000.0;
/// In phases.
const REDRAW_EVERY: u64 = 1 << 14;
const HEADINGS: [&str; 8] =
    ["job", "phase", "asked_s", "started_s", "ended_s", "bytes", "wait_s", "alone_s"];

struct Events<'a> {
    path: &'a Path,
    names: Vec<String>,
    /// Or the first error in writing.
    writer: ::csv::Result<::csv::Writer<File>>,
}

pub struct Watcher<'a> {
    scenario: &'a Scenario,
    trace: Option<Trace>,
    expected: f64,
    phases: u64,
    bar: ProgressBar,
    events: Option<Events<'a>>,
}

impl<'a> Watcher<'a> {
    pub fn new(
        scenario: &'a Scenario,
        events: Option<&'a Path>,
        trace: Option<Trace>,
    ) -> anyhow::Result<Self> {
        let open = |path: &'a Path| {
            let file = File::create(path).with_context(|| format!("cannot write to {path:?}"))?;
            let names = scenario.jobs().iter().map(|job| csv::text(&job.name)).collect();
            anyhow::Ok(Events { path, names, writer: csv::writer(file, &HEADINGS) })
        };
        Ok(Self {
            scenario,
            trace,
            expected: scenario.phases_alone(),
            phases: 0,
            events: events.map(open).transpose()?,
            bar: progress(STEPS as u64, "simulating"),
        })
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.trace.map(Trace::finish).transpose()?;
        let Some(Events { path, writer, .. }) = self.events else { return Ok(()) };
        let flushed = writer.and_then(|mut writer| Ok(writer.flush()?));
        flushed.with_context(|| format!("the events in {path:?} are incomplete"))
    }
}

impl Observer for Watcher<'_> {
    fn phase(&mut self, record: &PhaseRecord) {
        self.phases += 1;
        if self.phases.is_multiple_of(REDRAW_EVERY) {
            let done = (self.phases as f64 / self.expected)
                .max(record.ended_at.0 / self.scenario.horizon.0);
            self.bar.set_position((done * STEPS) as u64);
        }
        if let Some(trace) = &mut self.trace {
            let (job, PhaseRecord { asked_at, started_at, ended_at, .. }) =
                (record.job.index(), *record);
            let name = &self.scenario.jobs()[job].name;
            if started_at > asked_at {
                trace.slice(job, name, "waiting", asked_at.0..started_at.0, json!({}));
            }
            let facts =
                json!({ "bytes": record.bytes, "wait_s": record.wait, "alone_s": record.alone });
            trace.slice(job, name, "I/O", started_at.0..ended_at.0, facts);
        }
        if let Some(events) = &mut self.events
            && let Ok(writer) = &mut events.writer
        {
            let PhaseRecord { job, number, asked_at, started_at, ended_at, bytes, wait, alone } =
                *record;
            let (name, bytes) = (&events.names[job.index()], bytes.0.round() as u128);
            let row = (name, number, asked_at.0, started_at.0, ended_at.0, bytes, wait.0, alone.0);
            if let Err(error) = writer.serialize(row) {
                events.writer = Err(error);
            }
        }
    }
}
