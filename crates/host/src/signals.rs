//! Signal masks, and signals that are taken by waiting for them, with no handler.

use std::time::Duration;
use std::{mem, ptr};

use libc::{SIG_SETMASK, c_int, sigset_t};
use rustix::process::Pid;

pub fn set_disposition(signal: c_int, disposition: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: only SIG_DFL and SIG_IGN are passed, so no code of ours runs as a handler.
    unsafe { libc::signal(signal, disposition) }
}

/// All signals but these or, if not `full`, these alone.
pub fn signal_set(full: bool, signals: &[c_int]) -> sigset_t {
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
pub fn set_mask(mask: &sigset_t) -> sigset_t {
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
    pub value: Option<libc::sigval>,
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

/// Threads started inside `start` never take a signal, which leaves them all to the thread that waits for them.
pub fn unsignalled<T>(start: impl FnOnce() -> T) -> T {
    let before = set_mask(&signal_set(true, &[]));
    let result = start();
    set_mask(&before);
    result
}
