//! A scheduled directory with a daemon, and the means to watch jobs in it.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ebbtide_core::Rate;
use ebbtide_live::wire::*;
pub use ebbtide_testbed::harness::{Harness, Process};
use rustix::process::Pid;
pub use rustix::process::Signal;
use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ebbtide");
pub const MIB: u64 = 1 << 20;
/// One job at a time, in order, for as long as it takes: who waits depends on no measurement.
pub const ONE_AT_A_TIME: &str = "policy = 'fcfs'\nsharing = 'exclusive'\nmax_wait = '1h'\n";
/// Writes until [`Site::stop_writers`], so it is held however late its agent gets to run.
pub const WRITER: &str = "$FIXTURES/writer out";

/// Returns from the test if something that it needs is missing. In CI that fails it instead.
#[macro_export]
macro_rules! need {
    ($present:expr, $what:expr) => {
        if !$present {
            return ebbtide_skips::skip($what);
        }
    };
}

pub fn works(script: &str) -> bool {
    Command::new("sh").args(["-c", script]).output().is_ok_and(|output| output.status.success())
}

pub fn has(program: &str) -> bool {
    works(&format!("command -v {program}"))
}

pub const NAMESPACES: &str = "the right to make user and mount namespaces";
pub const FUSE: &str = "access to /dev/fuse, and the package fuse3";

pub fn has_namespaces() -> bool {
    works("unshare -rmn true")
}

pub fn has_fuse() -> bool {
    works("test -w /dev/fuse && { test $(id -u) = 0 || command -v fusermount3; }")
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

pub fn kill(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    files.map(|path| (path.file_name().unwrap().into(), fs::read(path).unwrap())).collect()
}

pub struct Site {
    pub daemon: Option<Process>,
    pub harness: Harness,
}

pub struct Job {
    pub process: Process,
    files: PathBuf,
}

pub struct Outcome {
    pub status: std::process::ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub summary: Value,
}

impl Site {
    /// On disk, with no daemon yet.
    pub fn bare() -> Self {
        let harness =
            Harness::in_directory(Path::new(PROGRAM), Path::new(env!("CARGO_TARGET_TMPDIR")));
        Self { daemon: None, harness: harness.unwrap() }
    }

    pub fn new(config: &str) -> Self {
        Self::bare().served(config)
    }

    pub fn on_testbed(config: &str) -> Self {
        let harness = Harness::on_testbed(Path::new(PROGRAM), Rate(40.0 * MIB as f64));
        Self { daemon: None, harness: harness.unwrap() }.served(config)
    }

    fn served(mut self, config: &str) -> Self {
        self.serve(config);
        self
    }

    pub fn serve(&mut self, config: &str) {
        self.daemon = Some(
            self.harness.serve(&format!("{config}\n{}", self.harness.filesystem_table())).unwrap(),
        );
    }

    pub fn ebbtide(&self, arguments: &[&str]) -> Output {
        self.harness.command().args(arguments).current_dir(self.harness.data()).output().unwrap()
    }

    /// A shell in the scheduled directory, not under `run`. `$EBBTIDE` is the binary, `$FIXTURES`
    /// the sources, and `$AWAY` a directory that is not scheduled.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        self.furnish(command.args(["-euc", script]));
        command
    }

    fn furnish(&self, command: &mut Command) {
        command.current_dir(self.harness.data()).stdin(Stdio::null()).env("LC_ALL", "C");
        command.env("EBBTIDE_DIR", self.harness.server_dir()).env("EBBTIDE", PROGRAM);
        command.env("AWAY", self.harness.home()).env("FIXTURES", fixture(""));
    }

    /// Runs a script that must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", text(&output.stderr));
        text(&output.stdout)
    }

    /// Builds a C fixture as `$AWAY/NAME`.
    pub fn build(&self, name: &str, flags: &str) {
        self.sh(&format!(
            "cc -O2 -Wall -Wextra -Werror -pthread $FIXTURES/{name}.c {flags} -o $AWAY/{name}"
        ));
    }

    /// Starts a script as a job, in the setting of [`Site::shell`].
    pub fn start(&self, name: &str, script: &str) -> Job {
        self.start_with(name, &[], script)
    }

    /// `options` are for `run`.
    pub fn start_with(&self, name: &str, options: &[&str], script: &str) -> Job {
        let files = tempfile::tempdir_in(self.harness.home()).unwrap().keep();
        let mut command = self.harness.command();
        command.args(["run", "--quiet", "--name", name, "--summary"]).arg(files.join("summary"));
        self.furnish(command.args(options).args(["--", "bash", "-euc", script]));
        command
            .stdout(fs::File::create(files.join("out")).unwrap())
            .stderr(fs::File::create(files.join("err")).unwrap());
        Job { process: Process::start(&mut command).unwrap(), files }
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        self.start("job", script).succeed()
    }

    /// Runs a script without Ebbtide and with it, and checks that output and files are the same.
    /// Also returns the size of the files.
    #[track_caller]
    pub fn compare(&self, script: &str) -> (Outcome, u64) {
        let expected = (self.sh(script), contents(self.harness.data()));
        self.sh("rm -f ./*");
        let outcome = self.run(script);
        assert_eq!(outcome.stdout, expected.0);
        assert!(contents(self.harness.data()) == expected.1, "the files differ");
        assert_eq!(outcome.summary["unscheduled_bytes"], 0, "{}", outcome.stderr);
        self.sh("rm -f ./*");
        (outcome, expected.1.values().map(|bytes| bytes.len() as u64).sum())
    }

    /// Of a command line that must succeed, with `--json` added.
    #[track_caller]
    pub fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.sh(&format!("$EBBTIDE {command} --json"))).unwrap()
    }

    pub fn status(&self) -> Option<Value> {
        let output = self.ebbtide(&["status", "--json"]);
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
    }

    pub fn job(&self, name: &str) -> Option<Value> {
        self.status()?["jobs"].as_array()?.iter().find(|job| job["name"] == name).cloned()
    }

    #[track_caller]
    pub fn until_state(&self, name: &str, state: &str) {
        until(&format!("{name} is {state}"), || {
            self.job(name).is_some_and(|job| job["state"] == state)
        });
    }

    /// Until it stands at its gate. Its state is "waiting" sooner, once the daemon has decided so.
    #[track_caller]
    pub fn until_held(&self, name: &str) {
        until(&format!("{name} is held"), || {
            self.job(name)
                .is_some_and(|job| job["state"] == "waiting" && job["wait_s"].as_f64() > Some(0.0))
        });
    }

    /// A job that is held in the last of its writes.
    #[track_caller]
    pub fn held_writer(&self, name: &str) -> Job {
        let _ = fs::remove_file(self.harness.home().join("stop"));
        let job = self.start(name, WRITER);
        self.until_held(name);
        self.stop_writers();
        job
    }

    pub fn stop_writers(&self) {
        fs::write(self.harness.home().join("stop"), "").unwrap();
    }

    /// All that a writer has written to this file, once it has ended.
    pub fn written(&self, file: &str) -> u64 {
        let note = self.harness.home().join(format!("{file}.bytes"));
        until("the writer has ended", || fs::read(&note).is_ok_and(|it| it.ends_with(b"\n")));
        fs::read_to_string(note).unwrap().trim().parse().unwrap()
    }

    pub fn size(&self, file: &str) -> u64 {
        self.harness.data().join(file).metadata().map_or(0, |facts| facts.len())
    }

    pub fn connect(&self) -> UnixStream {
        let mut files =
            fs::read_dir(self.harness.server_dir()).unwrap().map(|entry| entry.unwrap().path());
        UnixStream::connect(
            files.find(|path| path.extension().is_some_and(|end| end == "sock")).unwrap(),
        )
        .unwrap()
    }

    /// A stand-in for a job that writes without a pause until the returned value is dropped. A real
    /// one on a busy machine would pause now and then, and rightly lend its turn.
    pub fn hog(&self) -> mpsc::Sender<()> {
        self.hog_on(self.harness.data().to_str().unwrap(), None)
    }

    pub fn hog_on(&self, target: &str, bytes: Option<u64>) -> mpsc::Sender<()> {
        let mut stream = self.connect();
        let job = Some(JobInfo { name: "hog".into(), ..JobInfo::default() });
        let began =
            Began { phase: 1, target: target.into(), writes: true, bytes, ..Began::default() };
        let report = Report {
            phase: 1,
            activity: Activity::Moving.into(),
            processes: 1,
            potential: f64::INFINITY,
            on_storage: true,
            ..Report::default()
        };
        stream
            .write_all(
                &[Request::Hello(Hello { version: VERSION, job }), Request::Began(began)]
                    .map(Request::into_frame)
                    .concat(),
            )
            .unwrap();
        stream.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let (alive, dropped) = mpsc::channel();
        thread::spawn(move || {
            while dropped.try_recv() == Err(mpsc::TryRecvError::Empty)
                && stream.write_all(&Request::Report(report).into_frame()).is_ok()
            {
                let _ = stream.read(&mut [0; 4096]);
            }
        });
        self.until_state("hog", "writing");
        alive
    }
}

impl Drop for Site {
    /// A private daemon would go by itself, but not before the test is over.
    fn drop(&mut self) {
        if thread::panicking() {
            let tails = self.shell("ls -l | head -n 40; cd $AWAY; tail -v -n 25 *.log").output();
            eprintln!("{}", tails.map(|it| text(&it.stdout)).unwrap_or_default());
        }
        if self.daemon.is_none()
            && let Some(status) = self.status().filter(|status| status["private"] == true)
        {
            let _ = rustix::process::kill_process(
                Pid::from_raw(status["pid"].as_i64().unwrap() as i32).unwrap(),
                Signal::TERM,
            );
        }
    }
}

impl Job {
    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// `run` starts the agent first, and then the command.
    pub fn agent(&self) -> u32 {
        children(self.pid())[0]
    }

    pub fn read(&self, name: &str) -> String {
        text(&fs::read(self.files.join(name)).unwrap_or_default())
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        until("the job has ended", || self.process.has_ended());
        let summary = serde_json::from_str(&self.read("summary")).unwrap_or_default();
        Outcome {
            status: self.process.0.wait().unwrap(),
            stdout: self.read("out"),
            stderr: self.read("err"),
            summary,
        }
    }

    #[track_caller]
    pub fn succeed(self) -> Outcome {
        let outcome = self.finish();
        assert!(outcome.status.success(), "{}: {}", outcome.status, outcome.stderr);
        outcome
    }
}

/// The bytes and announced bytes of a summary's phases of reading, or of writing.
pub fn phases_of(summary: &Value, direction: &str) -> Vec<(u64, Option<u64>)> {
    let phases = summary["phases"].as_array().unwrap().iter();
    let phases = phases.filter(|phase| phase["direction"] == direction);
    phases
        .map(|phase| (phase["bytes"].as_u64().unwrap(), phase["announced_bytes"].as_u64()))
        .collect()
}

impl Outcome {
    pub fn phases(&self, direction: &str) -> Vec<(u64, Option<u64>)> {
        phases_of(&self.summary, direction)
    }

    pub fn written(&self) -> u64 {
        self.summary["bytes_written"].as_u64().unwrap()
    }

    pub fn read(&self) -> u64 {
        self.summary["bytes_read"].as_u64().unwrap()
    }

    pub fn waited(&self) -> f64 {
        self.summary["wait_s"].as_f64().unwrap()
    }
}
