//! Stands between the world and the command without getting in the way of signals.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, mem, ptr};

use libc::{SIG_DFL, SIG_IGN, SIG_SETMASK, c_int, sigset_t};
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

/// All signals but these or, if not `full`, these alone.
fn signal_set(full: bool, signals: &[c_int]) -> sigset_t {
    // SAFETY: all zeroes is the empty set, and these calls write only within it.
    unsafe {
        let mut set = mem::zeroed();
        if full {
            libc::sigfillset(&mut set);
        }
        let change = if full { libc::sigdelset } else { libc::sigaddset };
        signals.iter().for_each(|signal| _ = change(&mut set, *signal));
        set
    }
}

/// Returns the mask that this thread had before.
fn set_mask(mask: &sigset_t) -> sigset_t {
    let mut before = signal_set(false, &[]);
    // SAFETY: both pointers are to valid sets.
    unsafe { libc::pthread_sigmask(SIG_SETMASK, mask, &mut before) };
    before
}

pub fn send(pid: Pid, signal: c_int) {
    // SAFETY: no memory is involved. The pid is our own, or that of a child not yet reaped.
    unsafe { libc::kill(pid.as_raw_nonzero().get(), signal) };
}

pub fn block_all_but(signals: &[c_int]) {
    set_mask(&signal_set(true, signals));
}

pub struct Received {
    pub number: c_int,
    /// Zero for the kernel.
    pub sender: c_int,
    /// From `sigqueue`.
    value: Option<libc::sigval>,
}

fn receive_from(set: &sigset_t, patience: Option<Duration>) -> Option<Received> {
    let patience = patience.map(|it| libc::timespec {
        tv_sec: it.as_secs() as i64,
        tv_nsec: it.subsec_nanos().into(),
    });
    // SAFETY: all zeroes is a valid `siginfo_t`, which the kernel then fills in. Its fields are plain
    // data whoever sent the signal.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let number = libc::sigtimedwait(
            set,
            &mut info,
            patience.as_ref().map_or(ptr::null(), ptr::from_ref),
        );
        let value = (info.si_code == libc::SI_QUEUE).then(|| info.si_value());
        (number > 0).then(|| Received { number, sender: info.si_pid(), value })
    }
}

/// The next of this thread's blocked signals.
pub fn receive(patience: Option<Duration>) -> Option<Received> {
    receive_from(&signal_set(true, &[]), patience)
}

/// Returns whether it was pending.
pub fn discard_pending(signal: c_int) -> bool {
    receive_from(&signal_set(false, &[signal]), Some(Duration::ZERO)).is_some()
}

fn pass_on(signal: &Received, child: &Child) {
    match signal.value {
        // SAFETY: the value is only copied, and the child has not been reaped.
        Some(value) => {
            _ = unsafe { libc::sigqueue(child.id() as libc::pid_t, signal.number, value) }
        }
        None => send(Pid::from_child(child), signal.number),
    }
}

/// Threads started inside `start` never take a signal, which leaves them all to [`Relay`].
pub fn unsignalled<T>(start: impl FnOnce() -> T) -> T {
    let before = set_mask(&signal_set(true, &[]));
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

    /// Passes on the signals that the command has not had, until it has ended, and leaves it to be
    /// reaped. It has this many `words`. `seen` hears of each signal first.
    pub fn until_exit(&self, child: &Child, words: usize, seen: impl Fn(c_int)) {
        let (mut witness, mut patience) = (Witness::start(words).ok(), FOLLOW_AFTER.0);
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        while matches!(process::waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None)) {
            if let Some(signal) = receive(Some(patience)).filter(|it| it.number != libc::SIGCHLD) {
                seen(signal.number);
                let is_own = [child.id(), std::process::id()].contains(&(signal.sender as u32));
                if !is_own && !witness.as_mut().is_some_and(|it| it.has_seen(&signal, child)) {
                    pass_on(&signal, child);
                }
                if [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal.number) {
                    act_on(signal.number); // the shell is waiting to see this process stop
                }
            } else {
                witness.iter_mut().for_each(|witness| witness.follow(child));
                patience = FOLLOW_AFTER.1.min(patience * 2);
            }
        }
    }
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
