//! The agent: a process beside each job that finds its phases and refills its budget.
//!
//! `run` starts it, and it lives for as long as any of the job's `run`s. If it dies, the job's lease
//! runs out and the job carries on unscheduled.

mod callers;
mod diary;
mod escapes;
mod gates;
pub mod link;
mod members;
mod meter;
mod phases;
mod pilot;
mod ranks;
mod relay;
mod resizer;
mod steward;
mod targets;
mod time_limit;
mod timesheet;
mod warnings;

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Context;
use ebbtide_core::Seconds;
use ebbtide_native::JobMemory;
use escapes::Escapes;
pub use escapes::Evidence;
use link::News;
use members::{Change, Members};
pub(crate) use members::{Closing, Note, Word};
use phases::Output;
pub use phases::totals;
use relay::Call;
pub use relay::Line;
use serde::{Deserialize, Serialize};
pub use steward::Steward;
pub use timesheet::Period;
pub(crate) use warnings::WARNING_32_BIT;
use warnings::Warnings;

use crate::dirs::ServerDir;
use crate::hints::Hints;
use crate::net::Stream;
use crate::procfs::Kernel;
pub use crate::procfs::Threads;
use crate::run::PhaseSummary;
use crate::wire::{JobInfo, direction};
use crate::{now, procfs, slurm};
use ebbtide_control::gather::FAN_OUT;

/// A job starts without a daemon that has not answered by now, as when its directory hangs.
pub(crate) const READY_WITHIN: Seconds = Seconds(1.6);

/// What `run` tells an agent as it starts it.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    /// With none, there is no daemon, and `run` gives a timetable.
    pub job: Option<JobInfo>,
    pub hints: Hints,
    /// Standard input is a socket on which several `run`s will call.
    pub is_shared: bool,
}

enum Input {
    Link(News),
    Member(Change),
    Caller(Call<Stream>),
    EndsAt(Seconds),
}

struct Agent {
    steward: Steward<Stream>,
    escapes: Escapes,
    members: Members,
    warnings: Warnings,
}

pub fn attend(memory_path: &Path, Brief { job, hints, is_shared }: Brief) -> anyhow::Result<()> {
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
    let mut agent = Agent {
        members: Members::new(memory_path.into(), is_shared),
        steward: Steward::new(job.clone().unwrap_or_default(), hints.clone()),
        escapes: Escapes::default(),
        warnings: Warnings::default(),
    };
    let dir = ServerDir::from_environment();
    let _ = std::env::set_current_dir("/");
    let (ready_at, place) = (now() + READY_WITHIN, dir.path().to_owned());
    let (phase_began, first_phase) = mpsc::sync_channel(1);
    if let Some(mut job) = job {
        if !job.key.is_empty() && hints.nodes.unwrap_or_else(slurm::nodes) > FAN_OUT as u64 {
            let post = post.clone();
            let port = callers::listen(agent.steward.relay.key.clone(), move |call| {
                post(Input::Caller(call))
            });
            job.relay_port = port.map_or(0, u32::from);
        }
        let (post_news, post_limit) = (post.clone(), post.clone());
        thread::Builder::new()
            .spawn(move || link::keep_connected(&dir, &job, |news| post_news(Input::Link(news))))?;
        if slurm::is_first_node() {
            thread::Builder::new().spawn(move || {
                time_limit::watch(&first_phase, |at| post_limit(Input::EndsAt(at)))
            })?;
        }
    }
    members::listen(is_shared, move |change| post(Input::Member(change)))?;
    while !agent.members.have_all_left() {
        let bell = memory.bell.load(SeqCst);
        // Set before looking, so that a burst which begins just after the look still rings.
        memory.asleep.store(u32::from(!agent.steward.phases.in_burst()), SeqCst);
        for input in inbox.try_iter() {
            match input {
                Input::Link(news) => agent.take_news(now(), &memory, news),
                Input::Member(change) => agent.take_change(now(), &memory, change),
                Input::Caller(call) => agent.steward.relay.take(now(), call),
                Input::EndsAt(at) => agent.steward.phases.diary.ends_at = Some(at),
            }
            agent.steward.take_replies(now(), &memory);
        }
        let mut pause = agent.step(&memory);
        if agent.steward.phases.is_in_phase() {
            let _ = phase_began.try_send(());
        }
        if !agent.members.is_ready && now() >= ready_at {
            let cause = format!(
                "no daemon has answered in time; {place:?} or your home directory may hang"
            );
            agent.take_news(now(), &memory, News::Lost(cause));
        } else if !agent.members.is_ready {
            pause = pause.min((ready_at - now()).max(Seconds::ZERO));
        }
        if !agent.members.have_all_left() {
            memory.wait_for_bell(bell, pause.duration());
        }
    }
    memory.open_gates();
    let _ = std::fs::remove_file(memory_path);
    agent.finish(&memory);
    Ok(())
}

/// Leaves the job's terminal, and lets go of descriptors inherited from whoever started the job,
/// who may be waiting for them to close. Signals that are sent to all of a job are not for its agent.
fn detach() {
    crate::run::signals::block_all_but(&[]);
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
                self.warnings.connected(connection.welcome.private);
                self.steward.connected(now, memory, connection.stream, connection.welcome);
            }
            News::Reply(reply) => self.steward.heard(now, memory, reply),
            News::Lost(cause) => {
                self.steward.disconnected(now);
                self.warnings.lost(cause, now, self.members.is_ready);
            }
        }
        self.warnings.tell(now, memory, &mut self.members);
        self.members.get_ready();
    }

    fn take_change(&mut self, now: Seconds, memory: &JobMemory, change: Change) {
        if let Change::Said(_, Word::Plan(slots)) = &change {
            self.steward.phases.go_alone(now, slots.clone());
            // The gates are set before the command starts.
            self.steward.phases.step(now, memory, &Kernel);
        }
        self.members.take(change);
    }

    /// Returns how long to sleep.
    fn step(&mut self, memory: &JobMemory) -> Seconds {
        let now = now();
        if let Some(at) = self.members.closing.started_s {
            self.steward.started(Seconds(at));
        }
        let output = self.steward.step(now, memory, &Kernel);
        if output.lease_ran_out {
            self.warnings.lost("the daemon does not answer".into(), now, false);
        }
        self.record(memory, output);
        self.warnings.tell(now, memory, &mut self.members);
        if self.members.is_ready && now >= self.escapes.due_at {
            let commands = self.members.commands.values().copied().collect();
            self.escapes.sample(now, memory, &self.steward.phases.targets, commands);
        }
        let sample_at =
            if self.members.is_ready { self.escapes.due_at } else { Seconds::UNLIMITED };
        self.steward.pause(now).min(sample_at - now)
    }

    fn finish(mut self, memory: &JobMemory) {
        let Closing { exit_code, is_exit_known, .. } = self.members.closing;
        let last = self.steward.finish(now(), memory, is_exit_known.then_some(exit_code));
        self.record(memory, last);
        self.warnings.tell(Seconds::UNLIMITED, memory, &mut self.members);
        let (closing, timesheet) = (&mut self.members.closing, &self.steward.phases.timesheet);
        (closing.evidence, closing.times) = (self.escapes.evidence, timesheet.total);
        (closing.ranks, closing.losses) = (timesheet.ranks, self.steward.losses.clone());
        (closing.sizes, closing.iterations_per_phase) =
            (self.steward.resizer.samples(), self.steward.resizer.iterations_per_phase());
        self.members.finish();
    }

    fn record(&mut self, memory: &JobMemory, output: Output) {
        for (channel, phase) in output.finished {
            let Some(target) = channel.target() else { continue };
            self.members.record(Note::Phase(PhaseSummary {
                start_s: phase.start.0,
                end_s: phase.end.0,
                bytes: phase.bytes,
                wait_s: phase.wait.0,
                announced_bytes: phase.announced,
                direction: direction(channel.writes()).into(),
                filesystem: self.steward.phases.targets.names(memory, target).join(","),
            }));
        }
        output.period.into_iter().for_each(|period| self.members.record(Note::Period(period)));
    }
}
