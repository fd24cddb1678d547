//! `ebbtide run`: a minimal supervisor that starts the agent and the command, and waits.

mod escort;
mod preload;
mod signals;
mod summary;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_core::{Bytes, Seconds};
use ebbtide_native::layout::{Channel, Job, TARGETS};
use ebbtide_native::{JOB_VARIABLE, JobMemory};
use escort::Escort;
pub use preload::{Preload, foreign_preloads};
use signals::Relay;
pub use signals::exit_like;
pub use summary::{PhaseSummary, Summary};
use summary::{rounded, unscheduled_bytes};

use crate::hints::Hints;
use crate::procfs::IoCounters;
use crate::{agent, now};

/// After Ctrl-C and its like, a job runs freely for long enough to reach its handler and clean up.
const AFTER_INTERRUPT: Seconds = Seconds(5.0);

/// A line on standard error, in one write. A job whose standard error is closed still runs.
pub fn say(message: &str) {
    let _ = io::stderr().write_all(format!("ebbtide: {message}\n").as_bytes());
}

fn warn_unscheduled(cause: &str) {
    say(&format!("warning: {cause}; the job runs unscheduled"));
}

/// Runs the command to its end. The only error is that it could not be started.
///
/// Signals stay blocked afterwards, so the caller should finish up and call [`exit_like`].
pub fn supervise(
    name: &str,
    hints: &Hints,
    program: &OsString,
    arguments: &[OsString],
) -> io::Result<(ExitStatus, Summary)> {
    let relay = Relay::new();
    let mut command = Command::new(program);
    command.args(arguments);
    let scheduled = Preload::prepare()
        .map(Arc::new)
        .and_then(|preload| Ok((Escort::start(&preload, name, hints)?, preload)));
    let (escort, preload) =
        scheduled.inspect_err(|error| warn_unscheduled(&format!("{error:#}"))).ok().unzip();
    if let Some(preload) = &preload {
        preload.apply(&mut command);
    }
    let job: Option<&Job> = preload.as_ref().map(|preload| &*preload.memory);

    let started = now();
    let ended = relay.spawn(&mut command).and_then(|mut child| {
        job.inspect(|job| job.command_pid.store(child.id(), SeqCst));
        relay.until_exit(&child, |signal| job.map_or((), |job| release(job, signal)));
        // Reaping the command adds its whole tree's I/O to this process's counts.
        let before = IoCounters::of("self").unwrap_or_default();
        let status = child.wait()?;
        Ok((status, now() - started, IoCounters::of("self").unwrap_or_default() - before))
    });
    let mut account = escort.map(Escort::dismiss).unwrap_or_default();
    let (status, wall, counters) = ended?;

    for phase in &mut account.phases {
        phase.start_s = rounded((Seconds(phase.start_s) - started).min(wall));
        phase.end_s = rounded((Seconds(phase.end_s) - started).min(wall));
    }
    account.phases.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
    let totals = job.map(agent::totals).unwrap_or_default();
    let seen = [false, true]
        .map(|writes| job.map_or(0, |job| job.moved(|channel| channel.writes() == writes)));
    let all = counters.all(account.evidence.indirect);
    let unseen = [0, 1].map(|direction| all[direction].saturating_sub(seen[direction]));
    let summary = Summary {
        name: name.into(),
        exit_code: signals::exit_code(status),
        wall_s: rounded(wall),
        bytes_written: totals.bytes_written,
        bytes_read: totals.bytes_read,
        wait_s: rounded(Seconds::from_nanos(totals.wait_ns)),
        unscheduled_bytes: unscheduled_bytes(unseen, &account.evidence),
        phases: account.phases,
    };
    if summary.unscheduled_bytes > 0 && job.is_some() {
        say(&format!(
            "warning: about {} of I/O was unscheduled: a preload cannot see static or Go programs, \
             mmap, libaio, io_uring, or a process whose LD_PRELOAD was cleared",
            Bytes::from(summary.unscheduled_bytes)
        ));
    }
    account_to_enclosing_job(all);
    Ok((status, summary))
}

/// A job that has been told to end must not be kept from its last checkpoint.
fn release(job: &Job, signal: i32) {
    let until = match signal {
        libc::SIGTERM => u64::MAX,
        libc::SIGINT | libc::SIGQUIT | libc::SIGHUP => (now() + AFTER_INTERRUPT).nanos(),
        _ => return,
    };
    job.unhindered_until.fetch_max(until, SeqCst);
    job.gates.iter().filter(|gate| gate.flags.load(SeqCst) != 0).for_each(|gate| gate.wake());
}

/// A job inside another is a job of its own. The outer one must not take its I/O for an escape.
fn account_to_enclosing_job(bytes: [u64; 2]) {
    if let Some(outer) =
        crate::dirs::variable(JOB_VARIABLE).and_then(|path| JobMemory::open(&path).ok())
    {
        for (writes, bytes) in [false, true].into_iter().zip(bytes) {
            outer.lanes[Channel::new(TARGETS, writes).index()].moved.fetch_add(bytes, Relaxed);
        }
    }
}
