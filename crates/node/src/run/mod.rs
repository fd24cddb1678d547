//! `ebbtide run`: a minimal supervisor that starts the agent and the command, and waits.

mod agent_handle;
mod attach;
mod behind;
mod preload;
mod signals;
mod spec;
mod streams;
mod summary;
mod witness;

use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use agent_handle::AgentHandle;
pub use attach::{attach, depart};
pub use behind::NOT_LANDED;
use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::JOB_VARIABLE;
use ebbtide_host::now;
use ebbtide_host::procfs::IoCounters;
use ebbtide_native::JobMemory;
use ebbtide_native::layout::{AFTER_WARNING_S, Channel, Job, TARGETS};
pub use preload::{Preload, foreign_preloads};
use rustix::process::Pid;
use signals::SignalForwarder;
pub use signals::exit_like;
pub use spec::{JobSpec, is_open_mpi_rank};
pub use streams::say;
pub use summary::Summary;

pub use crate::agent::PhaseSummary;
use crate::agent::{JobResult, ToAgent, WARNING_32_BIT, unscheduled};

/// After Ctrl-C and its like, a job runs freely for long enough to reach its handler and clean up.
const AFTER_INTERRUPT: Seconds = Seconds(5.0);

fn warn_unscheduled(cause: &str) {
    say(&format!("warning: {}", unscheduled(cause)));
}

/// Runs the command to its end. The only error is that it could not be started. Of the ranks that
/// make up one job, only the last to end gets a summary.
///
/// Signals stay blocked afterwards, so the caller should finish up and call [`exit_like`].
pub fn supervise(
    spec: &JobSpec,
    program: &OsString,
    arguments: &[OsString],
) -> io::Result<(ExitStatus, Option<Summary>)> {
    let forwarder = SignalForwarder::new();
    let mut command = Command::new(program);
    command.args(arguments).envs(spec.variables.iter().cloned());
    if spec.hints.survey.is_some() {
        command.stdout(io::stderr());
    }
    let agent_handle =
        AgentHandle::start(spec).inspect_err(|error| warn_unscheduled(&format!("{error:#}"))).ok();
    let preload = agent_handle.as_ref().map(|agent_handle| agent_handle.preload.clone());
    match &preload {
        Some(_) if preload::is_32_bit(program) => {
            say(&format!("warning: {WARNING_32_BIT}"));
            command.env("LD_PRELOAD", foreign_preloads().unwrap_or_default());
        }
        Some(preload) => {
            preload.apply(&mut command);
            spec.hand_down(&mut command);
        }
        None => {}
    }
    let job: Option<&Job> = preload.as_ref().map(|preload| &*preload.memory);
    let tell = |word| agent_handle.as_ref().map_or((), |agent_handle| agent_handle.tell(&word));

    let started = now();
    let member = behind::join(spec, preload.as_deref(), &mut command)
        .map_err(|error| io::Error::other(format!("{error:#}")));
    let ended = member.and_then(|member| {
        let mut child = forwarder.spawn(&mut command)?;
        if spec.releases_descriptors {
            streams::release_inherited();
        }
        job.inspect(|job| job.command_pid.store(child.id(), SeqCst));
        tell(ToAgent::Started { pid: child.id(), at_s: started.0 });
        forwarder.until_exit(Pid::from_child(&child), 1 + arguments.len(), |signal| {
            job.map_or((), |job| release(job, signal))
        });
        // Reaping the command adds its whole tree's I/O to this process's counts.
        let before = IoCounters::own();
        let status = child.wait()?;
        let counters = IoCounters::own() - before;
        let exited = now();
        let (status, end) =
            member.map_or((status, exited), |member| (behind::finish(&member, job, status), now()));
        tell(ToAgent::Ended { exit_code: signals::exit_code(status), counters });
        Ok((status, exited..end, counters))
    });
    let mut account = agent_handle.map(AgentHandle::dismiss).unwrap_or_default();
    let (status, tail, counters) = ended?;
    let own = JobResult { exit_code: signals::exit_code(status), counters, ..JobResult::default() };
    let job_result = account.job_result.take().unwrap_or(own);
    account_to_enclosing_job(counters.all(job_result.evidence.indirect));
    if account.goes_on {
        return Ok((status, None));
    }
    let span = job_result.started_s.map_or(started, Seconds)..tail.end;
    let summary = Summary::new(&spec.name, job, span, tail.end - tail.start, account, &job_result);
    if summary.unscheduled_bytes > 0 && job.is_some() {
        say(&format!(
            "warning: about {} of I/O was unscheduled: a preload cannot see static or Go programs, \
             mmap, libaio, io_uring, or a process whose LD_PRELOAD was cleared",
            Bytes::from(summary.unscheduled_bytes)
        ));
    } else if job_result.evidence.has_direct_ring {
        say(
            "warning: direct I/O through libaio or io_uring was unscheduled, and could not be counted",
        );
    }
    Ok((status, Some(summary)))
}

/// A job that has been told to end, or warned of its end, must not be kept from its last checkpoint.
fn release(job: &Job, signal: i32) {
    let until = match signal {
        libc::SIGTERM | libc::SIGXCPU => u64::MAX,
        libc::SIGUSR1 | libc::SIGUSR2 => (now() + Seconds(AFTER_WARNING_S.into())).nanos(),
        libc::SIGINT | libc::SIGQUIT | libc::SIGHUP => (now() + AFTER_INTERRUPT).nanos(),
        _ => return,
    };
    job.unhindered_until.fetch_max(until, SeqCst);
    job.gates.iter().filter(|gate| gate.flags.load(SeqCst) != 0).for_each(|gate| gate.wake());
}

/// A job inside another is a job of its own. The outer one must not take its I/O for an escape.
fn account_to_enclosing_job(bytes: [u64; 2]) {
    if let Some(outer) =
        ebbtide_host::dirs::variable(JOB_VARIABLE).and_then(|path| JobMemory::open(&path).ok())
    {
        for (writes, bytes) in [false, true].into_iter().zip(bytes) {
            outer.thread_counters[Channel::new(TARGETS, writes).index()]
                .moved
                .fetch_add(bytes, Relaxed);
        }
    }
}
