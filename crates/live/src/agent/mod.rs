//! The agent: a process beside each job that finds its phases and refills its budget.
//!
//! `run` starts it, and it lives for as long as any of the job's `run`s. If it dies, the job's lease
//! runs out and the job carries on unscheduled.

mod diary;
mod escapes;
mod ledger;
mod link;
mod members;
mod meter;
mod phases;
mod pilot;
mod ranks;
mod resizer;
mod targets;
mod timesheet;
mod valve;
mod watch;

use std::os::unix::net::UnixStream;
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
pub use phases::totals;
use phases::{Output, Phases};
use resizer::Resizer;
pub use timesheet::Period;

use crate::dirs::ServerDir;
use crate::hints::Hints;
use crate::run::{PhaseSummary, unscheduled};
use crate::wire::{JobInfo, Reply, Request, direction};
use crate::{now, procfs};

/// How often lanes are read during a burst, and between bursts unless the shim rings.
const TICK: Seconds = Seconds(0.005);
const NAP: Seconds = Seconds(0.25);
/// A daemon that is back within this time, as when `serve` takes over, is not worth a warning.
const GRACE: Seconds = Seconds(0.5);

enum Input {
    Link(News),
    Member(Change),
}

#[derive(Default)]
struct Agent {
    phases: Phases,
    resizer: Resizer,
    escapes: Escapes,
    members: Members,
    daemon: Option<UnixStream>,
    /// A loss of the daemon, and when it is to be reported.
    loss: Option<(String, Seconds)>,
    has_warned: bool,
    has_warned_of_mpi: bool,
}

/// `is_shared` says that standard input is a socket on which several `run`s will call. With no
/// `job` to announce, there is no daemon, and `run` gives a timetable.
pub fn attend(
    memory_path: &Path,
    job: Option<JobInfo>,
    hints: Hints,
    is_shared: bool,
) -> anyhow::Result<()> {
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
    if let Some(job) = job {
        thread::Builder::new()
            .spawn(move || link::keep_connected(&dir, &job, |news| post_news(Input::Link(news))))?;
    }
    members::listen(is_shared, move |change| post(Input::Member(change)))?;

    let mut agent =
        Agent { members: Members::new(memory_path.into(), is_shared), ..Agent::default() };
    agent.resizer = Resizer::new(hints.survey.clone());
    agent.phases.hints = hints;
    while !agent.members.have_all_left() {
        let bell = memory.bell.load(SeqCst);
        // Set before looking, so that a burst which begins just after the look still rings.
        memory.asleep.store(u32::from(!agent.phases.in_burst()), SeqCst);
        for input in inbox.try_iter() {
            match input {
                Input::Link(news) => agent.take_news(now(), &memory, news),
                Input::Member(change) => agent.take_change(now(), &memory, change),
            }
        }
        let pause = agent.step(&memory);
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
                self.resizer.start_over();
                (self.daemon, self.loss) = (Some(connection.stream), None);
            }
            News::Reply(Reply::Order(order)) => self.resizer.obey(&memory.desk, &order),
            News::Reply(reply) => self.phases.heard(now, reply),
            News::Lost(cause) => {
                self.phases.disconnected();
                self.daemon = None;
                self.loss = Some((cause, if self.members.is_ready { now + GRACE } else { now }));
                self.warn_of_loss(now);
            }
        }
        if self.daemon.is_some() && std::mem::take(&mut self.has_warned) {
            self.members.tell(Note::Rescheduled);
        }
        self.members.get_ready();
    }

    fn take_change(&mut self, now: Seconds, memory: &JobMemory, change: Change) {
        if let Change::Said(_, Word::Plan(slots)) = &change {
            self.phases.go_alone(now, memory, slots.clone());
            // The gates are set before the command starts.
            self.phases.step(now, memory);
        }
        self.members.take(change);
    }

    /// Returns how long to sleep.
    fn step(&mut self, memory: &JobMemory) -> Seconds {
        let now = now();
        if let Some(at) = self.members.closing.started_s {
            self.phases.started(Seconds(at));
        }
        let mut output = self.phases.step(now, memory);
        let written =
            output.finished.iter().find(|(channel, _)| channel.writes()).map(|(_, phase)| *phase);
        let size = self.resizer.step(now, &memory.desk, self.phases.is_writing(), written);
        output.requests.extend(size.map(Request::Size));
        if output.lease_ran_out {
            self.loss = Some(("the daemon does not answer".into(), now));
        }
        self.pass_on(memory, output);
        self.warn_of_loss(now);
        if memory.unknown_mpi.load(SeqCst) != 0
            && !std::mem::replace(&mut self.has_warned_of_mpi, true)
        {
            let warning =
                "this MPI is not one that Ebbtide knows, so its I/O is scheduled as plain I/O";
            self.members.tell(Note::Warning(warning.into()));
        }
        if self.members.is_ready && now >= self.escapes.due_at {
            let commands = self.members.commands.values().copied().collect();
            self.escapes.sample(now, memory, &self.phases.targets, commands);
        }
        match (self.phases.in_burst(), self.members.is_ready) {
            (true, _) => TICK,
            (false, true) => NAP.min(self.escapes.due_at.min(self.phases.deadline(now)) - now),
            (false, false) => NAP,
        }
    }

    fn finish(mut self, memory: &JobMemory) {
        let last = self.phases.finish(now(), memory, self.members.closing.exit_code);
        self.pass_on(memory, last);
        self.warn_of_loss(Seconds::UNLIMITED);
        let (closing, timesheet) = (&mut self.members.closing, &self.phases.timesheet);
        (closing.evidence, closing.times) = (self.escapes.evidence, timesheet.total);
        closing.ranks = timesheet.ranks;
        (closing.sizes, closing.iterations_per_phase) =
            (self.resizer.samples(), self.resizer.iterations_per_phase());
        self.members.finish();
    }

    fn warn_of_loss(&mut self, now: Seconds) {
        if let Some((cause, _)) = self.loss.take_if(|(_, due_at)| *due_at <= now)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            self.members.tell(Note::Warning(unscheduled(&cause)));
        }
    }

    fn pass_on(&mut self, memory: &JobMemory, output: Output) {
        if let Some(daemon) = &self.daemon {
            link::send_all(daemon, output.requests);
        }
        for (channel, phase) in output.finished {
            let Some(target) = channel.target() else { continue };
            self.members.record(Note::Phase(PhaseSummary {
                start_s: phase.start.0,
                end_s: phase.end.0,
                bytes: phase.bytes,
                wait_s: phase.wait.0,
                announced_bytes: phase.announced,
                direction: direction(channel.writes()).into(),
                filesystem: self.phases.targets.names(memory, target).join(","),
            }));
        }
        output.period.into_iter().for_each(|period| self.members.record(Note::Period(period)));
    }
}
