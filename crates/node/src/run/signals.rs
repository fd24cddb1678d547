//! Stands between the world and the command without getting in the way of signals.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ebbtide_host::procfs;
use ebbtide_host::signals::{Received, receive, send, set_disposition, set_mask, signal_set};
use libc::{SIG_DFL, SIG_IGN, c_int};
use rustix::process::{self, Pid, Resource, Signal, WaitId, WaitIdOptions};

use super::witness::Witness;

/// The witness looks for the command's process group after these times, and ever less often between.
const FOLLOW_AFTER: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(500));

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Runs before Rust's runtime, which ignores SIGPIPE and opens `/dev/null` on closed standard
/// streams, and so forgets what the command should inherit.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITANCE: extern "C" fn() = {
    extern "C" fn note() {
        let before = set_disposition(libc::SIGPIPE, SIG_IGN);
        set_disposition(libc::SIGPIPE, before);
        SIGPIPE_WAS_IGNORED.store(before == SIG_IGN, Relaxed);
        for (fd, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            // SAFETY: this only asks about a descriptor.
            was_closed.store(unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0, Relaxed);
        }
    }
    note
};

fn pass_on(signal: &Received, to: Pid) {
    match signal.value {
        Some(value) => {
            // SAFETY: the value is only copied.
            unsafe { libc::sigqueue(to.as_raw_nonzero().get(), signal.number, value) };
        }
        None => send(to, signal.number),
    }
}

pub struct SignalForwarder {
    sigchld: libc::sighandler_t,
}

impl SignalForwarder {
    /// To be made before any child: with SIGCHLD ignored, their exit statuses would be thrown away.
    pub fn new() -> Self {
        Self { sigchld: set_disposition(libc::SIGCHLD, SIG_DFL) }
    }

    /// Starts the command with the signal mask, dispositions and streams that this process was given.
    /// SIGKILL cannot be passed on, so the kernel is asked to kill the command when this process dies.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let (mask, sigchld) = (set_mask(&signal_set(true, &[])), self.sigchld);
        let parent = process::getpid();
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || {
                let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
                if process::getppid() != Some(parent) {
                    libc::_exit(1);
                }
                set_disposition(libc::SIGCHLD, sigchld);
                set_disposition(
                    libc::SIGPIPE,
                    if SIGPIPE_WAS_IGNORED.load(Relaxed) && !ebbtide_host::is_run_from_script() {
                        SIG_IGN
                    } else {
                        SIG_DFL
                    },
                );
                for (fd, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
                    if was_closed.load(Relaxed) {
                        libc::close(fd);
                    }
                }
                set_mask(&mask);
                Ok(())
            })
        };
        command.spawn()
    }

    /// Passes on the signals that the command has not had, until it has ended, and leaves it to be
    /// reaped. It has this many `words`. `seen` hears of each signal first.
    pub fn until_exit(&self, child: Pid, words: usize, seen: impl Fn(c_int)) {
        let (mut witness, mut patience) = (Witness::start(child, words).ok(), FOLLOW_AFTER.0);
        let has = |change: WaitIdOptions| {
            let options = change | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            !matches!(process::waitid(WaitId::Pid(child), options), Ok(None))
        };
        let mut asked_to_stop = None;
        while !has(WaitIdOptions::EXITED) {
            // The shell is waiting to see this process stop, if the command does.
            if let Some(signal) = asked_to_stop
                .take_if(|_| has(WaitIdOptions::STOPPED) && !has(WaitIdOptions::EXITED))
            {
                act_on(signal);
            }
            let Some(signal) = receive(Some(patience)).filter(|it| it.number != libc::SIGCHLD)
            else {
                witness.iter_mut().for_each(|witness| witness.follow(child));
                patience = FOLLOW_AFTER.1.min(patience * 2);
                continue;
            };
            seen(signal.number);
            match signal.number {
                libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => {
                    asked_to_stop = Some(signal.number)
                }
                libc::SIGCONT => asked_to_stop = None,
                _ => {}
            }
            let is_from_inside =
                is_in_tree(signal.sender as u32, child.as_raw_nonzero().get() as u32);
            let is_own = signal.sender as u32 == std::process::id();
            if is_own || witness.as_mut().is_some_and(|it| it.has_seen(&signal, child)) {
                continue;
            }
            // A command that signals its parent means whoever has started `run`.
            match process::getppid().filter(|_| is_from_inside) {
                Some(parent) if witness.is_some() => pass_on(&signal, parent),
                _ if is_from_inside => {}
                _ => pass_on(&signal, child),
            }
        }
    }
}

fn is_in_tree(pid: u32, root: u32) -> bool {
    std::iter::successors(Some(pid), |pid| procfs::parent(*pid)).any(|ancestor| ancestor == root)
}

/// Lets one signal have its usual effect on this process.
fn act_on(signal: c_int) {
    send(process::getpid(), signal);
    set_mask(&set_mask(&signal_set(true, &[signal])));
}

/// The exit status as a shell gives it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
}

/// Ends this process the way that the command ended.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // A core file of ours would overwrite the command's.
        let _ = process::setrlimit(
            Resource::Core,
            process::Rlimit { current: Some(0), maximum: Some(0) },
        );
        let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
        set_disposition(signal, SIG_DFL);
        act_on(signal);
    }
    std::process::exit(exit_code(status))
}
