//! Runs workloads side by side as real processes, with or without Ebbtide, and cleans up after them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use ebbtide_core::{Bytes, Rate, Seconds};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::TestbedOptions;
use crate::workload::{Timings, clock};

/// Time for every job's processes to be ready before the first one starts: the least, and as a multiple
/// of what it takes to start one process, for each job.
const LEAD_IN: Seconds = Seconds(0.4);
const STARTS_EACH: f64 = 12.0;

/// A process in a group of its own, which is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        Ok(Self(
            command
                .process_group(0)
                .spawn()
                .with_context(|| format!("cannot start {:?}", command.get_program()))?,
        ))
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.0), signal);
    }

    pub fn signal_group(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    fn error_text(&mut self) -> String {
        let mut text = String::new();
        let _ = self.0.stderr.take().map(|mut stderr| stderr.read_to_string(&mut text));
        text.trim().trim_start_matches("ebbtide: error: ").to_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal_group(Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

/// A testbed served by a process of its own, which unmounts it even if this one is killed.
struct Testbed(Process);

impl Drop for Testbed {
    fn drop(&mut self) {
        drop(self.0.0.stdin.take());
        let _ = self.0.0.wait();
    }
}

/// One workload in a scene.
#[derive(Clone)]
pub struct WorkloadSpec {
    pub name: String,
    /// Options of `ebbtide workload`, separated by spaces.
    pub options: String,
    /// The size of its phases, if `run` is to be told it.
    pub told: Option<Bytes>,
    /// For `run` to follow.
    pub plan: Option<PathBuf>,
    /// Where it writes, if not in the harness's directory.
    pub dir: Option<PathBuf>,
    /// Under `run`, all that it writes goes behind.
    pub writes_behind: bool,
}

impl WorkloadSpec {
    pub fn new(name: &str, options: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            options: options.into(),
            told: None,
            plan: None,
            dir: None,
            writes_behind: false,
        }
    }
}

/// A directory to write in, and a server directory of its own. Fields drop in this order.
pub struct Harness {
    _testbed: Option<Testbed>,
    data: TempDir,
    home: TempDir,
    program: PathBuf,
}

impl Harness {
    /// `program` is the `ebbtide` binary. Files go in a new directory under `parent`.
    pub fn in_directory(program: &Path, parent: &Path) -> anyhow::Result<Self> {
        let scratch = |parent: &Path| {
            let made = parent.canonicalize().and_then(|parent| {
                tempfile::Builder::new().prefix("ebbtide-harness-").tempdir_in(parent)
            });
            made.with_context(|| format!("cannot write in {parent:?}"))
        };
        Ok(Self {
            _testbed: None,
            data: scratch(parent)?,
            home: scratch(&std::env::temp_dir())?,
            program: program.into(),
        })
    }

    pub fn on_testbed(program: &Path, bandwidth: Rate) -> anyhow::Result<Self> {
        Self::on_testbed_with(program, TestbedOptions::new(bandwidth))
    }

    pub fn on_testbed_with(program: &Path, options: TestbedOptions) -> anyhow::Result<Self> {
        Self::in_directory(program, &std::env::temp_dir())?.mount(options, None)
    }

    /// Its files can be read at full speed in [`Harness::backing`].
    pub fn on_backed_testbed(program: &Path, bandwidth: Rate) -> anyhow::Result<Self> {
        let harness = Self::in_directory(program, &std::env::temp_dir())?;
        let backing = harness.backing();
        fs::create_dir(&backing)?;
        harness.mount(TestbedOptions::new(bandwidth), Some(&backing))
    }

    pub fn backing(&self) -> PathBuf {
        self.home().join("backing")
    }

    fn mount(mut self, options: TestbedOptions, backing: Option<&Path>) -> anyhow::Result<Self> {
        let mut command = self.command();
        command.arg("testbed").arg(self.data()).arg("--until-eof").args(options.flags());
        command.args(backing.iter().flat_map(|dir| [Path::new("--backing"), dir]));
        let mut testbed = Testbed(Process::start(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        )?);
        let mut line = String::new();
        BufReader::new(testbed.0.0.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        ensure!(!line.is_empty(), "{}", testbed.0.error_text());
        self._testbed = Some(testbed);
        Ok(self)
    }

    pub fn data(&self) -> &Path {
        self.data.path()
    }

    /// Removes what workloads have kept. A job that removes its own files as it ends can stall a
    /// real disk, and so the jobs that are still being timed.
    pub fn clear(&self) -> std::io::Result<()> {
        fs::read_dir(self.data())?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
        Ok(rustix::fs::syncfs(File::open(self.data())?)?)
    }

    pub fn free_space(&self) -> std::io::Result<Bytes> {
        free_space(self.data())
    }

    /// For files that should not be scheduled or slowed.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn server_dir(&self) -> PathBuf {
        self.home().join("server")
    }

    /// `ebbtide`, set to use this harness's server directory.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env("EBBTIDE_DIR", self.server_dir()).stdin(Stdio::null());
        command
    }

    /// A config table that schedules the harness's directory. More keys of the table may follow it.
    pub fn filesystem_table(&self) -> String {
        format!(
            "[[filesystem]]\npath = {}\n",
            serde_json::Value::from(self.data().to_string_lossy())
        )
    }

    /// Starts a daemon and waits until it answers. It logs to `daemon.log` in [`Harness::home`].
    pub fn serve(&self, config: &str) -> anyhow::Result<Process> {
        let (config_path, log) = (self.home().join("config.toml"), self.home().join("daemon.log"));
        fs::write(&config_path, config)?;
        let mut command = self.command();
        command
            .args(["serve", "--verbose", "--config"])
            .arg(config_path)
            .stderr(File::create(&log)?);
        let mut daemon = Process::start(&mut command)?;
        let deadline = Instant::now() + Duration::from_secs(60);
        while !fs::read_to_string(&log)?.contains("serving") {
            if daemon.has_ended() || Instant::now() > deadline {
                bail!("the daemon did not start: {}", fs::read_to_string(&log)?.trim());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(daemon)
    }

    /// Starts one workload, under `ebbtide run` if it is `coordinated`.
    pub fn launch(
        &self,
        workload_spec: &WorkloadSpec,
        coordinated: bool,
        origin: Seconds,
    ) -> anyhow::Result<Process> {
        let mut command = self.command();
        if coordinated {
            command.args(["run", "--quiet", "--name", &workload_spec.name]);
            command.args(workload_spec.told.map(|size| format!("--phase-size={}B", size.0)));
            command.args(workload_spec.plan.iter().flat_map(|plan| [Path::new("--plan"), plan]));
            if workload_spec.writes_behind {
                command.args(["--write-behind=*", "--local"]).arg(self.home().join("local"));
            }
            command.arg("--").arg(&self.program);
        }
        command.arg("workload").arg(workload_spec.dir.as_deref().unwrap_or(self.data())).args([
            "--json",
            "--name",
            &workload_spec.name,
            "--origin",
            &origin.0.to_string(),
        ]);
        Process::start(
            command
                .args(workload_spec.options.split_whitespace())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        )
    }

    /// Runs workloads from a common start to their ends. `watch` is called every `interval` with
    /// the time since that start; an error from it stops them.
    pub fn play(
        &self,
        workload_specs: &[WorkloadSpec],
        coordinated: bool,
        interval: Duration,
        mut watch: impl FnMut(Seconds) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Timings>> {
        let before = clock();
        self.command().arg("--version").output()?;
        let origin =
            clock() + LEAD_IN.max((clock() - before) * STARTS_EACH * workload_specs.len() as f64);
        let mut jobs = workload_specs
            .iter()
            .map(|workload_spec| self.launch(workload_spec, coordinated, origin))
            .collect::<Result<Vec<_>, _>>()?;
        while !jobs.iter_mut().all(Process::has_ended) {
            std::thread::sleep(interval);
            watch(clock() - origin)?;
        }
        jobs.iter_mut().map(timings).collect()
    }
}

pub(crate) fn free_space(dir: &Path) -> std::io::Result<Bytes> {
    let facts = rustix::fs::statvfs(dir)?;
    Ok(Bytes::from(facts.f_bavail) * facts.f_frsize as f64)
}

/// Waits for a launched workload. A warning is an error here: the figures would mislead.
pub fn timings(job: &mut Process) -> anyhow::Result<Timings> {
    let timings =
        serde_json::from_reader(BufReader::new(job.0.stdout.take().expect("it is piped")));
    let complaint = job.error_text();
    ensure!(job.0.wait()?.success() && complaint.is_empty(), "a workload failed: {complaint}");
    Ok(timings?)
}
