//! Tells a signal that was sent to `run` alone from one that has reached the command too.
//!
//! The kernel doesn't say whether a signal was sent to a process, to its group, or to every process of
//! a job in turn, as Slurm sends some. So a forked process stays in the command's group, with the
//! command's words as its own, and reports each signal that it gets. What it has had, the command has.

use std::ffi::c_char;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use ebbtide_host::procfs;
use ebbtide_host::signals::{self, Received};
use libc::c_int;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, setpgid, waitpid};

/// How long a sender that goes through a job's processes may take from `run` to the witness.
const GRACE: Duration = Duration::from_millis(50);
/// A report that no signal of `run`'s has matched for this long is of one that `run` never had.
const MEMORY: Duration = Duration::from_secs(1);

pub struct Witness {
    pid: Pid,
    reports: PipeReader,
    unmatched: Vec<(c_int, c_int, Instant)>,
}

unsafe extern "C" {
    /// The first of this process's arguments, which lie one after the other.
    static program_invocation_name: *mut c_char;
}

impl Witness {
    /// The command is the last `words` of this process's arguments. All signals must be blocked.
    pub fn start(command: Pid, words: usize) -> io::Result<Self> {
        let (reports, writer) = io::pipe()?;
        let own_words = std::env::args_os().take(std::env::args_os().len().saturating_sub(words));
        let own_bytes: usize = own_words.map(|word| word.len() + 1).sum();
        let title = format!("{:1$.1$}", "witness:", own_bytes.saturating_sub(1));
        let (descriptors, parent) = (procfs::own_descriptors(), getpid());
        // SAFETY: the child makes only async-signal-safe calls, and never returns. It writes within its
        // own copy of the arguments, and closes descriptors whose owners it will never drop.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                program_invocation_name.copy_from(title.as_ptr().cast(), title.len());
                let others = descriptors.iter().filter(|fd| **fd != writer.as_raw_fd());
                others.for_each(|fd| _ = libc::close(*fd));
                report_signals(parent, &writer);
                // The kernel forgets to kill a command that has changed its user.
                signals::send(command, libc::SIGKILL);
                libc::_exit(0);
            }
            pid
        };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pid, reports, unmatched: Vec::new() })
    }

    /// Moves to the command's process group or, if that is in another session, out of `run`'s.
    pub fn follow(&mut self, command: Pid) {
        let group = group_of(command);
        if group != group_of(self.pid) && setpgid(Some(self.pid), group).is_err() {
            let _ = setpgid(Some(self.pid), Some(self.pid));
        }
        while self.hear(Instant::now()).is_some() {}
    }

    /// Whether the command has had this signal from its sender.
    pub fn has_seen(&mut self, signal: &Received, command: Pid) -> bool {
        if signal.number == libc::SIGCONT {
            // It may have been stopped with the group.
            signals::send(self.pid, libc::SIGCONT);
        }
        let groups = [self.pid, command, getpid()].map(group_of);
        let is_left_behind = groups[0] != groups[1] && groups[0] == groups[2];
        let began = Instant::now();
        self.unmatched.retain(|(_, _, at)| began - *at < MEMORY);
        let is_same = |it: &(c_int, c_int, Instant)| (it.0, it.1) == (signal.number, signal.sender);
        while !self.unmatched.iter().any(is_same) && self.hear(began + GRACE).is_some() {}
        if !self.unmatched.iter().any(is_same) {
            self.catch_up();
        }
        let Some(found) = self.unmatched.iter().position(is_same) else { return false };
        self.unmatched.remove(found);
        // `timeout` signals its child and then the group. The command would have had the two as one.
        if signal.number < libc::SIGRTMIN() && signals::discard_pending(signal.number) {
            self.catch_up();
            self.unmatched.retain(|it| !is_same(it));
        }
        !is_left_behind
    }

    /// On a busy machine the witness may not have run yet. It takes the highest signal last, so its
    /// report of that shows that it has made all the others.
    fn catch_up(&mut self) {
        signals::send(self.pid, libc::SIGRTMAX());
        let (deadline, own) = (Instant::now() + MEMORY, getpid().as_raw_nonzero().get());
        while self.hear(deadline).is_some_and(|report| report != (libc::SIGRTMAX(), own)) {}
    }

    fn hear(&mut self, deadline: Instant) -> Option<(c_int, c_int)> {
        let patience =
            Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok()?;
        poll(&mut [PollFd::new(&self.reports, PollFlags::IN)], Some(&patience))
            .ok()
            .filter(|it| *it > 0)?;
        let mut report = [[0; size_of::<c_int>()]; 2];
        self.reports.read_exact(report.as_flattened_mut()).ok()?;
        let [number, sender] = report.map(c_int::from_ne_bytes);
        self.unmatched.retain(|(_, _, at)| at.elapsed() < MEMORY);
        self.unmatched.push((number, sender, Instant::now()));
        Some((number, sender))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        signals::send(self.pid, libc::SIGKILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

/// None also for a group that has no number here, as in a container that was started from outside it.
/// The kernel then gives zero, which rustix's own call takes for impossible.
fn group_of(process: Pid) -> Option<Pid> {
    // SAFETY: the call touches no memory.
    Pid::from_raw(unsafe { libc::getpgid(process.as_raw_nonzero().get()) }.max(0))
}

/// Returns when `run` has gone.
fn report_signals(parent: Pid, writer: &io::PipeWriter) {
    let _ = rustix::thread::set_name(c"witness");
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::CONT));
    while getppid() == Some(parent) {
        if let Some(signal) = signals::receive(None) {
            let report = [signal.number, signal.sender].map(c_int::to_ne_bytes);
            let _ = rustix::io::write(writer, report.as_flattened());
        }
    }
}
