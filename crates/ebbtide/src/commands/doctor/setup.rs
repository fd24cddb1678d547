//! Tries each part of Ebbtide's own set-up.

use std::fs::{self, File};
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, ensure};
use ebbtide_client::ConnectError;
use ebbtide_daemon::config::Config;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::mounts;
use ebbtide_node::run::{Preload, foreign_preloads};
use ebbtide_wire::status::Status;

use super::check::Check;

/// Through `write`, and then through stdio.
const PROBE_BYTES: [usize; 2] = [1000, 30_000];

/// Writes what the shim is expected to count.
pub fn probe() -> std::io::Result<()> {
    std::io::stdout().write_all(&[b'\n'; PROBE_BYTES[0]])?;
    ebbtide_native::print_through_stdio(PROBE_BYTES[1]);
    Ok(())
}

pub fn daemon(dir: &ServerDir, status: &Result<Status, ConnectError>) -> Check {
    const NAME: &str = "daemon";
    let path = dir.path();
    match status {
        Ok(status) => Check::ok(
            NAME,
            format!("process {} answers in {path:?}, with policy {}", status.pid, status.policy),
        ),
        Err(ConnectError::Absent) if dir.was_served() => Check::failed(
            NAME,
            format!("`serve` has run in {path:?} but is not running now, so jobs run unscheduled"),
            format!(
                "start `ebbtide serve`, or remove {:?} to allow private daemons",
                dir.served_marker()
            ),
        ),
        Err(ConnectError::Silent) => Check::failed(
            NAME,
            format!("the daemon in {path:?} does not answer"),
            "resume it if it is stopped, or end it",
        ),
        Err(ConnectError::Absent) => match can_hold_a_socket(dir) {
            Ok(()) => Check::ok(NAME, format!("none is running; `run` will start one in {path:?}")),
            Err(error) => Check::failed(
                NAME,
                format!("{error:#}"),
                "set EBBTIDE_DIR to a local directory that you can write to",
            ),
        },
        Err(error) => Check::failed(
            NAME,
            format!("{path:?}: {error}"),
            "set EBBTIDE_DIR to the directory of a daemon that you may use, or to one of your own",
        ),
    }
}

fn can_hold_a_socket(dir: &ServerDir) -> anyhow::Result<()> {
    use rustix::fs::{CWD, FileType, Mode};
    dir.create()?;
    let trial = dir.path().join(format!("doctor-{}", std::process::id()));
    rustix::fs::mknodat(CWD, &trial, FileType::Socket, Mode::RUSR, 0)
        .with_context(|| dir.unusable())?;
    Ok(fs::remove_file(trial)?)
}

pub fn shim() -> Check {
    const NAME: &str = "shim";
    let others = foreign_preloads().filter(|others| !others.is_empty());
    let beside = others.map_or(String::new(), |others| format!(", beside {others:?}"));
    match try_shim() {
        Ok((path, counted)) if counted == PROBE_BYTES.iter().sum::<usize>() => Check::ok(
            NAME,
            format!("loads from {path:?} and counts writes and stdio exactly{beside}"),
        ),
        Ok((_, counted)) if counted == PROBE_BYTES[0] => Check::warning(
            NAME,
            "of stdio, only fread and fwrite are scheduled; fprintf and the rest are not",
            "unset EBBTIDE_STDIO; if it is not set, this C library's stdio is one that Ebbtide does not know",
        ),
        Ok((path, counted)) => Check::failed(
            NAME,
            format!(
                "{path:?} counted {counted} bytes of {}{beside}",
                PROBE_BYTES.iter().sum::<usize>()
            ),
            "use a dynamically linked build on glibc, and try with LD_PRELOAD unset",
        ),
        Err(error) => Check::failed(
            NAME,
            format!("{error:#}"),
            "set TMPDIR to a directory that you can write to and that is not mounted noexec, \
             and raise `ulimit -f` if it is set",
        ),
    }
}

/// Returns where the shim is, and the bytes that it counted in the probe.
fn try_shim() -> anyhow::Result<(PathBuf, usize)> {
    let preload = Preload::prepare(false)?;
    let mut probe = ebbtide_host::own_command();
    preload.apply(probe.args(["doctor", "--probe"]).stdin(Stdio::null()));
    let output = probe.output()?;
    let complaint = output.stderr.lines().next().and_then(Result::ok).unwrap_or_default();
    ensure!(
        output.status.success(),
        "a program fails with the shim loaded ({}) {complaint}",
        output.status
    );
    Ok((preload.shim.clone(), preload.memory.moved(|channel| channel.writes()) as usize))
}

pub fn escapes() -> Check {
    const NAME: &str = "escapes";
    match fs::read("/proc/thread-self/io").and_then(|_| fs::read("/proc/thread-self/children")) {
        Ok(_) => Check::ok(NAME, "I/O that a preload cannot see will be reported"),
        Err(error) => Check::warning(
            NAME,
            format!("I/O that a preload cannot see may go unreported: /proc: {error}"),
            "mount /proc, on a kernel with CONFIG_TASK_IO_ACCOUNTING and CONFIG_PROC_CHILDREN",
        ),
    }
}

pub fn working_directory(status: Option<&Status>) -> Check {
    const NAME: &str = "directory";
    let here = std::env::current_dir().unwrap_or_default();
    if let Some(status) = status.filter(|status| status.listed_only) {
        return match status
            .filesystems
            .iter()
            .filter(|fs| here.starts_with(&fs.path))
            .max_by_key(|fs| fs.path.len())
        {
            Some(fs) => {
                Check::ok(NAME, format!("files here are scheduled as part of {:?}", fs.path))
            }
            None => Check::warning(
                NAME,
                format!("files in {here:?} are not scheduled"),
                "work in a directory that `ebbtide status` lists, or add a [[filesystem]] for this one",
            ),
        };
    }
    match mounts::holding(&mounts::all(), &here) {
        Some(mount) if mount.is_storage() => Check::ok(
            NAME,
            format!("files here are scheduled as part of {:?} ({})", mount.path, mount.kind),
        ),
        _ => Check::warning(
            NAME,
            format!("files in {here:?} are in memory, and not scheduled"),
            "work on disk or network storage, or name this directory in a config",
        ),
    }
}

pub fn fuse() -> Check {
    const NAME: &str = "testbed";
    let path = std::env::var_os("PATH").unwrap_or_default();
    let has_helper = std::env::split_paths(&path)
        .any(|dir| dir.join("fusermount3").exists() || dir.join("fusermount").exists());
    match File::options().read(true).write(true).open("/dev/fuse") {
        Ok(_) if has_helper || rustix::process::geteuid().is_root() => {
            Check::ok(NAME, "FUSE is available")
        }
        Ok(_) => Check::warning(
            NAME,
            "fusermount3 is missing, so `demo` will use real storage",
            "install the fuse3 package",
        ),
        Err(error) => Check::warning(
            NAME,
            format!("/dev/fuse: {error}; `demo` will use real storage"),
            "ask for access to /dev/fuse, if you want the testbed",
        ),
    }
}

pub fn history(dir: &ServerDir) -> Check {
    const NAME: &str = "history";
    match ebbtide_history::check(dir) {
        Ok(()) => Check::ok(NAME, "finished jobs can be put on record"),
        Err(error) => Check::failed(
            NAME,
            format!("{error:#}"),
            "make room on its disk, make it writable, or end the program that has it locked",
        ),
    }
}

pub fn config(path: &Path, config: anyhow::Result<Config>) -> Check {
    match config {
        Ok(config) if !config.warnings.is_empty() => Check::warning(
            "config",
            config.warnings.join("\n"),
            "correct the name, or remove the entry",
        ),
        Ok(config) => {
            Check::ok("config", format!("{path:?} is valid, with policy {}", config.policy.name()))
        }
        Err(error) => Check::failed("config", format!("{error:#}"), "correct the path or the file"),
    }
}
