//! The descriptors that `run` shares with its command.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use ebbtide_host::procfs;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const FULL_PIPE_PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 300_000_000 };

/// A line on standard error, unless that is a pipe which the command has filled and nobody reads.
pub fn say(message: &str) {
    if poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&FULL_PIPE_PATIENCE)) != Ok(0) {
        ebbtide_host::say(message);
    }
}

/// Leaves them to the command alone, so that its closing one ends a pipe or drops a lock. Standard error
/// stays, and so do Ebbtide's own descriptors, which are all closed on exec.
pub fn release_inherited() {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    for fd in procfs::own_descriptors().into_iter().filter(|fd| *fd != libc::STDERR_FILENO) {
        // SAFETY: the descriptor stays open, so whatever owns it stays valid.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), fd);
            }
        }
    }
}
