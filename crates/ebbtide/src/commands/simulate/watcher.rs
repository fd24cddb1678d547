//! Follows a simulation: its progress bar and its event file.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, ensure};
use ebbtide_sim::{Observer, PhaseRecord, Scenario};
use indicatif::ProgressBar;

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
    horizon: f64,
    expected: f64,
    phases: u64,
    bar: ProgressBar,
    events: Option<Events<'a>>,
}

impl<'a> Watcher<'a> {
    /// `source` is where the scenario came from.
    pub fn new(
        scenario: &Scenario,
        events: Option<&'a Path>,
        source: &Path,
    ) -> anyhow::Result<Self> {
        let open = |path: &'a Path| {
            let is_source =
                path.canonicalize().is_ok_and(|it| source.canonicalize().ok() == Some(it));
            ensure!(!is_source, "--events {path:?} would overwrite the scenario");
            let file = File::create(path).with_context(|| format!("cannot write to {path:?}"))?;
            let names = scenario.jobs().iter().map(|job| csv::text(&job.name)).collect();
            Ok(Events { path, names, writer: csv::writer(file, &HEADINGS) })
        };
        Ok(Self {
            horizon: scenario.horizon.0,
            expected: scenario.phases_alone(),
            phases: 0,
            events: events.map(open).transpose()?,
            bar: progress(STEPS as u64, "simulating"),
        })
    }

    pub fn finish(self) -> anyhow::Result<()> {
        let Some(Events { path, writer, .. }) = self.events else { return Ok(()) };
        let flushed = writer.and_then(|mut writer| Ok(writer.flush()?));
        flushed.with_context(|| format!("the events in {path:?} are incomplete"))
    }
}

impl Observer for Watcher<'_> {
    fn phase(&mut self, record: &PhaseRecord) {
        self.phases += 1;
        if self.phases.is_multiple_of(REDRAW_EVERY) {
            let done = (self.phases as f64 / self.expected).max(record.ended_at.0 / self.horizon);
            self.bar.set_position((done * STEPS) as u64);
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
