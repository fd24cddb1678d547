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

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::OnceLock;

use ebbtide_core::Seconds;

/// Names a job's shared memory, in the environment of each of its processes.
pub const JOB_VARIABLE: &str = "EBBTIDE_JOB";
/// This program, even after an upgrade has replaced its file.
const OWN_PROGRAM: &str = "/proc/self/exe";

static SCRIPT: OnceLock<(PathBuf, Vec<OsString>)> = OnceLock::new();
thread_local!(static SAID: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

/// This host's monotonic clock.
pub fn now() -> Seconds {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Seconds::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The time since the start of 1970.
pub fn wall_clock() -> Seconds {
    Seconds(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64())
}

/// Says that this process is an interpreter, which runs the program from this script with these arguments.
pub fn run_from_script(script: PathBuf, arguments: Vec<OsString>) {
    _ = SCRIPT.set((script, arguments));
}

/// If so, the interpreter has ignored SIGPIPE, and what this process inherited is lost.
pub fn is_run_from_script() -> bool {
    SCRIPT.get().is_some()
}

/// The file that runs this program.
pub fn own_program() -> io::Result<PathBuf> {
    SCRIPT.get().map_or_else(std::env::current_exe, |it| Ok(it.0.clone()))
}

/// Those after the program's name.
pub fn own_arguments() -> Vec<OsString> {
    SCRIPT.get().map_or_else(|| std::env::args_os().skip(1).collect(), |it| it.1.clone())
}

/// A command that runs this program again under its usual name.
pub fn own_command() -> std::process::Command {
    use std::os::unix::process::CommandExt;
    // By its own path where possible, which gives the process its name in `ps`.
    let path = own_program().ok().filter(|path| path.exists() || is_run_from_script());
    let mut command = std::process::Command::new(path.unwrap_or_else(|| OWN_PROGRAM.into()));
    command.arg0("ebbtide");
    command
}

/// A line on standard error, in one write. A job whose standard error is closed still runs.
pub fn say(message: &str) {
    SAID.with_borrow_mut(|said| match said {
        Some(lines) => lines.push(message.into()),
        None => _ = io::stderr().write_all(format!("ebbtide: {message}\n").as_bytes()),
    });
}

/// Returns what `work` says on this thread, in the place of writing that.
pub fn overhear<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    SAID.set(Some(Vec::new()));
    (work(), SAID.take().unwrap_or_default())
}
