//! What Ebbtide asks of the machine that it runs on: clocks, directories, `/proc`, mounts, users, signals
//! and Slurm's environment. It decides nothing, and knows nothing of the protocol.

pub mod dirs;
pub mod launcher;
pub mod lustre;
pub mod mounts;
pub mod outsiders;
pub mod procfs;
pub mod signals;
pub mod slurm;
pub mod time_limit;
pub mod users;

use std::io::{self, Write};

use ebbtide_core::Seconds;

/// Names a job's shared memory, in the environment of each of its processes.
pub const JOB_VARIABLE: &str = "EBBTIDE_JOB";
/// This program, even after an upgrade has replaced its file.
const OWN_PROGRAM: &str = "/proc/self/exe";

/// This host's monotonic clock.
pub fn now() -> Seconds {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Seconds::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The time since the start of 1970.
pub fn wall_clock() -> Seconds {
    Seconds(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64())
}

/// A command that runs this program again under its usual name.
pub fn own_command() -> std::process::Command {
    use std::os::unix::process::CommandExt;
    // By its own path where possible, which gives the process its name in `ps`.
    let path = std::env::current_exe().ok().filter(|path| path.exists());
    let mut command = std::process::Command::new(path.unwrap_or_else(|| OWN_PROGRAM.into()));
    command.arg0("ebbtide");
    command
}

/// A line on standard error, in one write. A job whose standard error is closed still runs.
pub fn say(message: &str) {
    let _ = io::stderr().write_all(format!("ebbtide: {message}\n").as_bytes());
}
