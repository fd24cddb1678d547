//! The agent: a process beside each job that finds its phases and refills its budget.
//!
//! `run` starts it and holds its standard input open for as long as the job lasts. It answers with
//! [`Note`]s on standard output, one JSON object a line. If it dies, the job's lease runs out and
//! the job carries on unscheduled.

mod escapes;
mod link;
mod meter;
mod phases;
mod targets;
mod valve;
mod watch;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Context;
use ebbtide_core::Seconds;
use ebbtide_native::JobMemory;
use ebbtide_native::layout::Channel;
use escapes::Escapes;
pub use escapes::Evidence;
use link::News;
use phases::Phases;
pub use phases::totals;
use serde::{Deserialize, Serialize};
use watch::FinishedPhase;

use crate::dirs::ServerDir;
use crate::hints::Hints;
use crate::wire::JobInfo;
use crate::{SMALL_BURST, now, procfs};

/// How often lanes are read during a burst, and between bursts unless the shim rings.
const TICK: Seconds = Seconds(0.005);
const NAP: Seconds = Seconds(0.25);
/// A daemon that is back within this time, as when `serve` takes over, is not worth a warning.
const GRACE: Seconds = Seconds(0.5);

/// What an agent tells its `run`. Times are on the host's monotonic clock.
#[derive(Debug, Serialize, Deserialize)]
pub enum Note {
    /// The command may start.
    Ready,
    Unscheduled {
        cause: String,
    },
    Rescheduled,
    Phase {
        filesystem: String,
        writes: bool,
        start_s: f64,
        end_s: f64,
        bytes: u64,
        wait_s: f64,
    },
    Escapes(Evidence),
    /// The agent is ending as asked.
    Done,
}

enum Input {
    Link(News),
    JobEnded,
}

#[derive(Default)]
struct Agent {
    phases: Phases,
    escapes: Escapes,
    daemon: Option<UnixStream>,
    is_ready: bool,
    /// A loss of the daemon, and when it is to be reported.
    loss: Option<(String, Seconds)>,
    has_warned: bool,
}

fn tell(note: &Note) {
    // With `run` gone there is nobody to tell, and standard input will say so.
    let _ = serde_json::to_string(note).map(|line| writeln!(io::stdout(), "{line}"));
}

pub fn attend(memory_path: &Path, job: JobInfo, hints: Hints) -> anyhow::Result<()> {
    detach();
    let memory = Arc::new(JobMemory::open(memory_path).context("cannot map the job's memory")?);
    let (inputs, inbox) = mpsc::sync_channel(1024);
    let post = {
        let memory = memory.clone();
        move |input| {
            let _ = inputs.send(input);
            memory.ring();
        }
    };
    let (post_news, dir) = (post.clone(), ServerDir::from_environment());
    let _ = std::env::set_current_dir("/");
    thread::Builder::new()
        .spawn(move || link::keep_connected(&dir, &job, |news| post_news(Input::Link(news))))?;
    thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        post(Input::JobEnded);
    })?;

    let mut agent = Agent::default();
    agent.phases.hints = hints;
    let mut ended = false;
    while !ended {
        let bell = memory.bell.load(SeqCst);
        // Set before looking, so that a burst which begins just after the look still rings.
        memory.asleep.store(u32::from(!agent.phases.in_burst()), SeqCst);
        for input in inbox.try_iter() {
            match input {
                Input::Link(news) => agent.take_news(now(), &memory, news),
                Input::JobEnded => ended = true,
            }
        }
        let pause = agent.step(&memory);
        if !ended {
            memory.wait_for_bell(bell, pause.duration());
        }
    }
    memory.open_gates();
    let _ = std::fs::remove_file(memory_path);
    let last = agent.phases.finish();
    agent.tell_phases(&memory, last);
    agent.warn_of_loss(Seconds::UNLIMITED);
    tell(&Note::Escapes(agent.escapes.evidence));
    tell(&Note::Done);
    Ok(())
}

/// Leaves the job's terminal, and lets go of descriptors inherited from whoever started the job,
/// who may be waiting for them to close.
fn detach() {
    let _ = rustix::process::setsid();
    for fd in procfs::numbered_entries("/proc/self/fd").into_iter().filter(|fd| *fd > 2) {
        // SAFETY: this runs first in a fresh process, so nothing in it owns these descriptors.
        unsafe { libc::close(fd as i32) };
    }
}

impl Agent {
    fn take_news(&mut self, now: Seconds, memory: &JobMemory, news: News) {
        match news {
            News::Connected(connection) => {
                self.phases.connected(now, memory, &connection.welcome.directories);
                (self.daemon, self.loss) = (Some(connection.stream), None);
            }
            News::Reply(reply) => self.phases.heard(now, &reply),
            News::Lost(cause) => {
                self.phases.disconnected();
                self.daemon = None;
                self.loss = Some((cause, if self.is_ready { now + GRACE } else { now }));
                self.warn_of_loss(now);
            }
        }
        if self.daemon.is_some() && std::mem::take(&mut self.has_warned) {
            tell(&Note::Rescheduled);
        }
        if !std::mem::replace(&mut self.is_ready, true) {
            tell(&Note::Ready);
        }
    }

    /// Returns how long to sleep.
    fn step(&mut self, memory: &JobMemory) -> Seconds {
        let now = now();
        let output = self.phases.step(now, memory);
        if let Some(daemon) = &self.daemon {
            link::send_all(daemon, output.requests);
        }
        self.tell_phases(memory, output.finished);
        if output.lease_ran_out {
            self.loss = Some(("the daemon does not answer".into(), now));
        }
        self.warn_of_loss(now);
        if self.is_ready && now >= self.escapes.due_at {
            self.escapes.sample(now, memory, &self.phases.targets);
        }
        match (self.phases.in_burst(), self.is_ready) {
            (true, _) => TICK,
            (false, true) => NAP.min(self.escapes.due_at - now),
            (false, false) => NAP,
        }
    }

    fn warn_of_loss(&mut self, now: Seconds) {
        if let Some((cause, _)) = self.loss.take_if(|(_, due_at)| *due_at <= now)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tell(&Note::Unscheduled { cause });
        }
    }

    fn tell_phases(&mut self, memory: &JobMemory, phases: Vec<(Channel, FinishedPhase)>) {
        for (channel, phase) in phases.into_iter().filter(|(_, phase)| phase.bytes >= SMALL_BURST) {
            let Some(target) = channel.target() else { continue };
            tell(&Note::Phase {
                filesystem: self.phases.targets.names(memory, target).join(","),
                writes: channel.writes(),
                start_s: phase.start.0,
                end_s: phase.end.0,
                bytes: phase.bytes,
                wait_s: phase.wait.0,
            });
        }
    }
}
