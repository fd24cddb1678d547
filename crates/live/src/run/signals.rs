//! Stands between the world and the command without getting in the way of signals.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem, ptr};

use libc::{SIG_DFL, SIG_IGN, SIG_SETMASK, c_int, sigset_t};
use rustix::process::{self, Pid, Resource, WaitId, WaitIdOptions};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Runs before Rust's runtime, which ignores SIGPIPE and opens `/dev/null` on closed standard
/// streams, and so forgets what the command should inherit.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITANCE: extern "C" fn() = {
    extern "C" fn note() {
        let before = set_disposition(libc::SIGPIPE, SIG_IGN);
        SIGPIPE_WAS_IGNORED.store(before == SIG_IGN, Relaxed);
        for (fd, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            // SAFETY: this only asks about a descriptor.
            was_closed.store(unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0, Relaxed);
        }
    }
    note
};

fn set_disposition(signal: c_int, disposition: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: only SIG_DFL and SIG_IGN are passed, so no code of ours runs as a handler.
    unsafe { libc::signal(signal, disposition) }
}

fn signal_set(full: bool) -> sigset_t {
    // SAFETY: all zeroes is the empty set, and `sigfillset` writes only within it.
    unsafe {
        let mut set = mem::zeroed();
        if full {
            libc::sigfillset(&mut set);
        }
        set
    }
}

/// Returns the mask that this thread had before.
fn set_mask(mask: &sigset_t) -> sigset_t {
    let mut before = signal_set(false);
    // SAFETY: both pointers are to valid sets.
    unsafe { libc::pthread_sigmask(SIG_SETMASK, mask, &mut before) };
    before
}

fn send(pid: u32, signal: c_int) {
    // SAFETY: no memory is involved. The pid is our own, or that of a child not yet reaped.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

pub fn block_all() {
    set_mask(&signal_set(true));
}

/// Threads started inside `start` never take a signal, which leaves them all to [`Relay`].
pub fn unsignalled<T>(start: impl FnOnce() -> T) -> T {
    let before = set_mask(&signal_set(true));
    let result = start();
    set_mask(&before);
    result
}

pub struct Relay {
    sigchld: libc::sighandler_t,
}

impl Relay {
    /// To be made before any child: with SIGCHLD ignored, their exit statuses would be thrown away.
    pub fn new() -> Self {
        Self { sigchld: set_disposition(libc::SIGCHLD, SIG_DFL) }
    }

    /// Starts the command with the signal mask, dispositions and streams that this process was given.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let (mask, sigchld) = (set_mask(&signal_set(true)), self.sigchld);
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || {
                set_disposition(libc::SIGCHLD, sigchld);
                set_disposition(
                    libc::SIGPIPE,
                    if SIGPIPE_WAS_IGNORED.load(Relaxed) { SIG_IGN } else { SIG_DFL },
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

    /// Passes signals on until the command has ended, and leaves it to be reaped. `seen` hears of
    /// each signal first.
    pub fn until_exit(&self, child: &Child, seen: impl Fn(c_int)) {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        while matches!(process::waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None)) {
            // SAFETY: all zeroes is a valid `siginfo_t`, which the kernel then fills in. Its pid
            // field is plain data whoever sent the signal.
            let (signal, code, sender) = unsafe {
                let mut info: libc::siginfo_t = mem::zeroed();
                (
                    libc::sigwaitinfo(&signal_set(true), ptr::from_mut(&mut info)),
                    info.si_code,
                    info.si_pid(),
                )
            };
            if signal <= 0 || signal == libc::SIGCHLD {
                continue;
            }
            seen(signal);
            let from_the_job =
                code <= 0 && [child.id(), std::process::id()].contains(&(sender as u32));
            let from_the_terminal = code == libc::SI_KERNEL && reaches_the_whole_group(signal);
            if !from_the_job && !from_the_terminal {
                send(child.id(), signal);
            }
            if [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal) {
                act_on(signal); // the shell is waiting to see this process stop
            }
        }
    }
}

/// Whether the kernel, when it sends this signal for a terminal, sends it to the command too.
fn reaches_the_whole_group(signal: c_int) -> bool {
    match signal {
        libc::SIGINT
        | libc::SIGQUIT
        | libc::SIGTSTP
        | libc::SIGTTIN
        | libc::SIGTTOU
        | libc::SIGWINCH => true,
        libc::SIGHUP | libc::SIGCONT => process::getsid(None) != Ok(process::getpid()),
        _ => false,
    }
}

/// Lets one signal have its usual effect on this process.
fn act_on(signal: c_int) {
    let mut mask = signal_set(true);
    // SAFETY: the set is valid.
    unsafe { libc::sigdelset(&mut mask, signal) };
    send(std::process::id(), signal);
    set_mask(&set_mask(&mask));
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
