//! Runs a scene, and follows it from outside by how much of its files has reached storage.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::ensure;
use ebbtide_core::{Bytes, Seconds};
use ebbtide_testbed::harness::{Harness, WorkloadSpec};
use ebbtide_testbed::stored_bytes;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::scenes::Part;

const INTERVAL: Duration = Duration::from_millis(25);

/// One job in one run.
pub struct RecordedJob {
    pub start: Seconds,
    pub end: Seconds,
    /// When all the jobs of its run had ended.
    pub all_ended: Seconds,
    /// The bytes written by each moment, rising.
    samples: Vec<(Seconds, Bytes)>,
}

impl RecordedJob {
    pub fn io_time(&self) -> Seconds {
        self.end - self.start
    }

    pub fn written_by(&self, time: Seconds) -> Bytes {
        let after = self.samples.partition_point(|(at, _)| *at <= time);
        match (self.samples[after.saturating_sub(1)], self.samples.get(after)) {
            ((from, before), Some(&(to, next))) if after > 0 => {
                before + (next - before) * ((time - from) / (to - from))
            }
            ((_, bytes), _) => bytes,
        }
    }
}

pub struct Recorder<'a> {
    pub harness: &'a Harness,
    pub direct: bool,
    pub stop: Arc<AtomicBool>,
}

impl Recorder<'_> {
    pub fn was_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    pub fn record(
        &self,
        caption: &str,
        parts: &[Part],
        coordinated: bool,
    ) -> anyhow::Result<Vec<RecordedJob>> {
        let display = MultiProgress::new();
        if display.is_hidden() {
            ebbtide_host::say(&format!("running: {caption}"));
        }
        let heading = display.add(
            ProgressBar::no_length().with_style(ProgressStyle::with_template("  {spinner} {msg}")?),
        );
        heading.set_message(caption.to_owned());
        let look = ProgressStyle::with_template(
            "    {prefix:6} {bar:40.cyan/dim} {bytes:>11} of {total_bytes}",
        )?
        .progress_chars("━╸─");
        let bar = |part: &Part| {
            display.add(
                ProgressBar::new(part.size.0 as u64)
                    .with_style(look.clone())
                    .with_prefix(part.name),
            )
        };
        let bars: Vec<ProgressBar> = parts.iter().map(bar).collect();

        let mut samples = vec![Vec::new(); parts.len()];
        let workload_specs: Vec<WorkloadSpec> =
            parts.iter().map(|part| self.workload_spec(part)).collect();
        let timings = self.harness.play(&workload_specs, coordinated, INTERVAL, |now| {
            heading.tick();
            for ((part, bar), samples) in parts.iter().zip(&bars).zip(&mut samples) {
                // A job that has ended has removed its files.
                let written = self.written(part).max(bar.position());
                bar.set_position(written);
                samples.push((now, Bytes::from(written)));
            }
            ensure!(!self.was_stopped(), "interrupted");
            Ok(())
        });
        bars.iter().chain([&heading]).for_each(ProgressBar::finish_and_clear);

        let tracks = timings?.into_iter().zip(samples).map(|(timings, mut samples)| {
            let phase = timings.phases[0];
            let (start, end) = (Seconds(phase.start_s), Seconds(phase.end_s));
            let all_ended = samples.last().map_or(end, |it| it.0);
            samples.retain(|(at, _)| start < *at && *at < end);
            samples.insert(0, (start, Bytes::ZERO));
            samples.push((end, phase.bytes.into()));
            RecordedJob { start, end, all_ended, samples }
        });
        self.harness.clear()?;
        Ok(tracks.collect())
    }

    fn workload_spec(&self, part: &Part) -> WorkloadSpec {
        // Either way, a phase lasts until its bytes have reached storage.
        let method = if self.direct { "--direct" } else { "--fsync" };
        let spec = WorkloadSpec::new(
            part.name,
            format!(
                "--processes {} --size {}B --delay {}s --keep {method}",
                part.processes, part.size.0, part.delay.0
            ),
        );
        WorkloadSpec { writes_behind: part.writes_behind, ..spec }
    }

    fn written(&self, part: &Part) -> u64 {
        let file = |index| self.harness.data().join(format!("{}.{index}", part.name));
        (0..part.processes).map(|index| stored_bytes(&file(index)).unwrap_or(0)).sum()
    }
}
