//! Lustre's `lctl`. Arguments go to it as they are, with no shell between.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};

fn command() -> Command {
    let mut command = Command::new("lctl");
    command.env("LC_ALL", "C").stdin(Stdio::null());
    command
}

fn explain(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot run lctl: {error}"))
}

fn run(arguments: &[&str]) -> io::Result<String> {
    let output = command().args(arguments).output().map_err(explain)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(io::Error::other(complaint.lines().last().unwrap_or("lctl has failed"))),
    }
}

pub fn get(parameter: &str) -> io::Result<String> {
    run(&["get_param", "-n", parameter])
}

pub fn set(parameter: &str, value: &str) -> io::Result<()> {
    run(&["set_param", &format!("{parameter}={value}")]).map(drop)
}

/// Hands the tables of all this server's targets to `read` as they come. A server that lacks either kind of target
/// makes `lctl` fail, so its status says nothing.
pub fn job_stats<T>(read: impl FnOnce(&mut dyn BufRead) -> io::Result<T>) -> io::Result<T> {
    let mut lctl = command();
    lctl.args(["get_param", "obdfilter.*.job_stats", "mdt.*.job_stats"]);
    let mut child = lctl.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map_err(explain)?;
    let result =
        read(&mut BufReader::with_capacity(1 << 16, child.stdout.take().expect("it is piped")));
    child.wait().and(result)
}
