//! Loads that run side by side under a fresh daemon until they are stopped, and what they report of themselves.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use ebbtide_core::Seconds;
use ebbtide_testbed::harness::{Harness, Process};

use crate::synthetic::Mount;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/load.c");

/// Fields drop in this order.
pub struct Scene {
    pub processes: Vec<Process>,
    _daemon: Process,
    pub harness: Harness,
}

#[derive(Clone, Copy, Default)]
pub struct Load<'a> {
    /// The kind, the processes and the pause, as `load.c` takes them.
    pub what: &'a str,
    /// For `run`, separated by spaces. With none it runs outside Ebbtide.
    pub options: Option<&'a str>,
    pub variables: &'a [(&'a str, String)],
    /// The storage's other mount, to use in the place of the first.
    pub mounts: Option<(&'a Path, &'a Path)>,
    /// On a cluster, a culprit would not take the victim's processor, or the daemon's. So it is run nicely, and
    /// it can be stopped by itself.
    pub is_culprit: bool,
}

impl Scene {
    pub fn new(
        mount: &Mount,
        config: &str,
        second: Option<(&Path, &Path)>,
    ) -> anyhow::Result<Self> {
        let harness = mount.harness()?;
        let is_built = Command::new("cc")
            .args(["-O2", SOURCE, "-o"])
            .arg(harness.home().join("load"))
            .status()?;
        ensure!(is_built.success(), "cannot build {SOURCE}");
        let second =
            second.map(|it| format!("[[filesystem]]\npath = {:?}", through(harness.data(), it)));
        let config =
            format!("{config}\n{}{}", harness.filesystem_table(), second.unwrap_or_default());
        Ok(Self { processes: Vec::new(), _daemon: harness.serve(&config)?, harness })
    }

    fn file(&self, name: impl std::fmt::Display) -> PathBuf {
        self.harness.home().join(name.to_string())
    }

    /// Returns its number.
    pub fn start(&mut self, load: Load) -> anyhow::Result<usize> {
        self.start_for(load, 1_000_000_000)
    }

    pub fn start_for(&mut self, load: Load, rounds: u32) -> anyhow::Result<usize> {
        let (number, words) = (self.processes.len(), Vec::from_iter(load.what.split(' ')));
        let mut command =
            if load.options.is_some() { self.harness.command() } else { Command::new("env") };
        if let Some(options) = load.options {
            command.args(["run", "--quiet"]).args(options.split(' ')).arg("--");
        }
        let (dir, progress) = (
            self.harness.data().join(number.to_string()),
            self.file(format_args!("{number}.progress")),
        );
        let dir = load.mounts.map_or(dir.clone(), |mounts| through(&dir, mounts));
        fs::create_dir_all(&dir)?;
        fs::write(&progress, [0; 8])?;
        command.envs(load.variables.iter().cloned()).env("LOAD_PROGRESS", progress);
        command.args(load.is_culprit.then_some("nice")).arg(self.file("load"));
        command.arg(words[0]).arg(dir.join("file")).args(&words[1..]).arg(rounds.to_string());
        command.arg(self.file(if load.is_culprit { "stop" } else { "end" }));
        command
            .stdout(File::create(self.file(number))?)
            .stderr(File::create(self.file(format_args!("{number}.log")))?);
        self.processes.push(Process::start(&mut command)?);
        Ok(number)
    }

    /// Runs `ebbtide`, and returns what it prints.
    pub fn ebbtide(&self, arguments: &str) -> anyhow::Result<Vec<u8>> {
        let output = self.harness.command().args(arguments.split(' ')).output()?;
        ensure!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    }

    /// The MiB or the rounds that these loads have done.
    pub fn progress(&self, numbers: Range<usize>) -> anyhow::Result<f64> {
        let of = |number| {
            let bytes = fs::read(self.file(format_args!("{number}.progress")))?;
            Ok(u64::from_ne_bytes(bytes[..].try_into()?) as f64)
        };
        numbers.map(of).sum()
    }

    /// Stops the culprits, which are those from this number on.
    pub fn stop_culprits(&mut self, from: usize) -> anyhow::Result<()> {
        File::create(self.file("stop"))?;
        self.wait(from)
    }

    pub fn end(&mut self) -> anyhow::Result<()> {
        File::create(self.file("end"))?;
        self.stop_culprits(0)
    }

    pub fn wait(&mut self, from: usize) -> anyhow::Result<()> {
        for mut process in self.processes.drain(from..) {
            ensure!(process.0.wait()?.success(), "a job has failed");
        }
        Ok(())
    }

    /// Of a load that pauses and has ended: when each round ended, and its length. The first, which makes the
    /// file, is left out.
    pub fn rounds(&self, number: usize) -> anyhow::Result<Vec<(Seconds, Seconds)>> {
        let round = |line: &str| {
            let (end, length) = line.split_once(' ')?;
            Some((Seconds(end.parse().ok()?), Seconds(length.parse().ok()?)))
        };
        Ok(fs::read_to_string(self.file(number))?.lines().filter_map(round).skip(1).collect())
    }

    pub fn log(&self) -> std::io::Result<String> {
        fs::read_to_string(self.file("daemon.log"))
    }
}

/// The same place through the other of two mounts.
fn through(path: &Path, (first, second): (&Path, &Path)) -> PathBuf {
    second.join(path.strip_prefix(first).unwrap_or(path))
}
