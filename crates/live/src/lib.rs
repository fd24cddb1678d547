//! The live system: the supervisor behind `ebbtide run`, its agent, the daemon, and the protocol
//! between them.
//!
//! Nothing here decides an order; that is the Scheduler's job. And nothing here may fail a job:
//! whatever goes wrong ends in a warning, and the job runs unscheduled.

pub mod agent;
pub mod client;
pub mod config;
pub mod daemon;
pub mod dirs;
pub mod hints;
pub mod history;
mod launcher;
pub mod mounts;
pub mod net;
mod procfs;
pub mod run;
pub mod slurm;
pub mod users;

pub use ebbtide_control::SMALL_BURST;
use ebbtide_core::Seconds;
pub use ebbtide_wire as wire;
pub use ebbtide_wire::status;

/// This program, even after an upgrade has replaced its file.
const OWN_PROGRAM: &str = "/proc/self/exe";

/// This host's monotonic clock.
pub fn now() -> Seconds {
    Seconds::from_nanos(ebbtide_native::monotonic_ns())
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
