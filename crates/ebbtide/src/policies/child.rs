//! A Python policy for real jobs. It runs in a process of its own, so that nothing it does can stop the daemon.
//!
//! Each question is a line of JSON, and so is each answer: `{"Ok": …}` or `{"Err": "cause"}`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use ebbtide_core::policy::PolicyMaker;
use ebbtide_core::text::printable;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::bridge::{Bridge, Fields, Foreign, Traits};

const LOADING: Duration = Duration::from_secs(60);
/// The daemon waits for a policy for this long at a stretch, and for this share of its time.
const PATIENCE: (Duration, f64) = (Duration::from_millis(500), 0.5);

struct Process {
    child: Child,
    answers: Receiver<String>,
    /// What was left of the daemon's patience, and when.
    patience: (Duration, Instant),
}

#[derive(Clone)]
struct Remote {
    process: Arc<Mutex<Process>>,
    failure: Arc<OnceLock<String>>,
}

impl Process {
    fn answer<T: DeserializeOwned>(&mut self, within: Duration) -> Result<T, String> {
        match self.answers.recv_timeout(within) {
            Ok(line) => serde_json::from_str(&line).unwrap_or_else(|error| Err(error.to_string())),
            Err(RecvTimeoutError::Timeout) => Err("it stalled".into()),
            Err(RecvTimeoutError::Disconnected) => Err("its process ended".into()),
        }
    }

    fn ask<T: DeserializeOwned>(&mut self, question: &Value) -> Result<T, String> {
        let (left, since) = self.patience;
        let (left, asked) =
            (PATIENCE.0.min(left + since.elapsed().mul_f64(PATIENCE.1)), Instant::now());
        // If this fails the process has ended, which its answer shows.
        _ = self.child.stdin.as_mut().map(|it| it.write_all(format!("{question}\n").as_bytes()));
        let answer = self.answer(left);
        self.patience = (left.saturating_sub(asked.elapsed()), asked);
        answer
    }

    fn end(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

impl Remote {
    fn ask<T: DeserializeOwned>(&self, question: &Value) -> Option<T> {
        let mut process = self.process.lock().ok().filter(|_| self.failure.get().is_none())?;
        let answer = process.ask(question);
        if let Err(cause) = &answer {
            process.end();
            _ = self.failure.set(printable(cause));
        }
        answer.ok()
    }
}

impl Foreign for Remote {
    fn order(&mut self, phase: Fields) -> Option<(u8, f64)> {
        self.ask(&json!(["order", phase]))
    }

    fn tell(&mut self, event: &str, phase: Fields) {
        self.ask::<()>(&json!([event, phase]));
    }

    fn left(&mut self, job: u32) {
        self.ask::<()>(&json!(["left", job]));
    }
}

pub fn start(file: &Path) -> anyhow::Result<PolicyMaker> {
    let program = super::interpreter().map_err(|cause| anyhow!(cause))?;
    let mut command = super::python(program, "from ebbtide._served import main; main()");
    command.arg(file).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot start Python")?;
    let (lines, (tell, answers)) =
        (BufReader::new(child.stdout.take().expect("it is a pipe")).lines(), mpsc::sync_channel(1));
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| tell.send(line)));
    let mut process = Process { child, answers, patience: (PATIENCE.0, Instant::now()) };
    let (name, traits): (String, Traits) =
        process.answer(LOADING).map_err(|cause| anyhow!("--policy: {}", printable(&cause)))?;
    let remote = Remote { process: Arc::new(Mutex::new(process)), failure: Arc::default() };
    let failure = remote.failure.clone();
    Ok(PolicyMaker::new(printable(&name), move || Bridge::new(remote.clone(), traits))
        .failing_with(failure))
}
