//! Phases in the Trace Event format, which Perfetto opens. Each job is a track.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Value, json};

pub struct Trace {
    path: PathBuf,
    /// Or the first error in writing.
    out: io::Result<BufWriter<File>>,
    named: HashSet<usize>,
}

impl Trace {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let file = File::create(path);
        let mut out = BufWriter::new(file.with_context(|| format!("cannot write {path:?}"))?);
        let process =
            json!({ "ph": "M", "name": "process_name", "pid": 1, "args": { "name": "jobs" } });
        let out = write!(out, "{{\"traceEvents\": [\n{process}").map(|()| out);
        Ok(Self { path: path.into(), out, named: HashSet::new() })
    }

    fn add(&mut self, event: &Value) {
        if let Ok(out) = &mut self.out
            && let Err(error) = write!(out, ",\n{event}")
        {
            self.out = Err(error);
        }
    }

    /// The slices of one track must not overlap.
    pub fn slice(&mut self, track: usize, name: &str, what: &str, time: Range<f64>, facts: Value) {
        let tid = track + 2;
        if self.named.insert(track) {
            self.add(&json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": { "name": name } }));
        }
        let [from, to] = [time.start, time.end].map(|seconds| (seconds * 1e6).round() as i64);
        self.add(&json!({ "ph": "X", "name": what, "pid": 1, "tid": tid, "ts": from, "dur": to - from, "args": facts }));
    }

    pub fn finish(self) -> anyhow::Result<()> {
        let written =
            self.out.and_then(|mut out| writeln!(out, "\n]}}").and_then(|()| out.flush()));
        written.with_context(|| format!("the trace in {:?} is incomplete", self.path))
    }
}
