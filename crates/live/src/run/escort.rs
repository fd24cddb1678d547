//! Starts a job's agent, and listens to it for as long as it lives.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use ebbtide_core::Seconds;
use ebbtide_native::JOB_VARIABLE;

use super::preload::Preload;
use super::summary::{PhaseSummary, rounded};
use super::{say, signals, warn_unscheduled};
use crate::agent::{Evidence, Note};
use crate::hints::Hints;

/// The agent's own time limits are shorter; these are for an agent that is frozen.
const READY_PATIENCE: Duration = Duration::from_secs(7);
const EXIT_PATIENCE: Duration = Duration::from_millis(1500);
const MOST_PHASES: usize = 100_000;

/// What the agent has told of the job. Phase times are still on the host's clock.
#[derive(Default)]
pub struct Account {
    pub phases: Vec<PhaseSummary>,
    pub evidence: Evidence,
}

pub struct Escort {
    agent: Child,
    /// Yields once when the agent is ready, and closes when it has ended.
    signs: mpsc::Receiver<()>,
    listener: JoinHandle<Account>,
}

impl Escort {
    /// Returns once the agent has reached the daemon, or given up on it for now.
    pub fn start(preload: &Arc<Preload>, name: &str, hints: &Hints) -> anyhow::Result<Self> {
        let mut command = crate::own_command();
        command
            .arg("agent")
            .arg(format!("--name={name}"))
            .arg(format!("--pid={}", std::process::id()))
            .arg(format!("--hints={}", serde_json::to_string(hints)?))
            .arg(&preload.memory_path);
        command.env_remove("LD_PRELOAD").env_remove(JOB_VARIABLE);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut agent = command.spawn().context("cannot start the agent")?;
        let notes = agent.stdout.take().expect("standard output is piped");
        let (sign, signs) = mpsc::channel();
        let preload = preload.clone();
        let listener = signals::unsignalled(|| {
            thread::Builder::new().spawn(move || listen(notes, &preload, &sign))
        })?;
        if signs.recv_timeout(READY_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            let _ = agent.kill();
        }
        Ok(Self { agent, signs, listener })
    }

    pub fn dismiss(mut self) -> Account {
        drop(self.agent.stdin.take());
        while self.signs.recv_timeout(EXIT_PATIENCE).is_ok() {}
        let _ = self.agent.kill();
        let _ = self.agent.wait();
        self.listener.join().unwrap_or_default()
    }
}

fn listen(notes: ChildStdout, preload: &Preload, sign: &mpsc::Sender<()>) -> Account {
    let mut account = Account::default();
    for line in BufReader::new(notes).lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Note::Ready) => drop(sign.send(())),
            Ok(Note::Unscheduled { cause }) => warn_unscheduled(&cause),
            Ok(Note::Rescheduled) => say("a daemon answers; the job is scheduled from here on"),
            Ok(Note::Phase { filesystem, writes, start_s, end_s, bytes, wait_s })
                if account.phases.len() < MOST_PHASES =>
            {
                let direction = if writes { "write" } else { "read" };
                let wait_s = rounded(Seconds(wait_s));
                account.phases.push(PhaseSummary {
                    start_s,
                    end_s,
                    bytes,
                    wait_s,
                    announced_bytes: None,
                    direction,
                    filesystem,
                });
            }
            Ok(Note::Escapes(evidence)) => account.evidence = evidence,
            Ok(Note::Done) => return account,
            Ok(Note::Phase { .. }) | Err(_) => {}
        }
    }
    preload.memory.open_gates();
    // A batch system's SIGTERM goes to every process, and the agent is no loss then.
    if preload.memory.unhindered_until.load(Relaxed) != u64::MAX {
        warn_unscheduled("the agent died or stopped answering");
    }
    account
}
