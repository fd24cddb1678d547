//! Reaches a daemon, and starts a private one where that is allowed.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ebbtide_core::text::printable;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::dirs::{DIR_VARIABLE, ServerDir};
use crate::history::{Page, Query};
use crate::status::Status;
use crate::wire::{Hello, JobInfo, Reply, Request, VERSION, Welcome};

/// How long a daemon may take to answer, and so the most that a frozen one delays a job's start.
const PATIENCE: Duration = Duration::from_millis(1500);
/// How long a private daemon may take to come up, on a machine that is starting many jobs.
const START_PATIENCE: Duration = Duration::from_secs(5);
const DISK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no daemon is running")]
    Absent,
    #[error("the daemon does not answer")]
    Silent,
    #[error("the daemon refused: {}", printable(.0))]
    Refused(String),
    #[error(transparent)]
    Other(io::Error),
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof => {
                Self::Absent
            }
            WouldBlock | TimedOut => Self::Silent,
            _ => Self::Other(error),
        }
    }
}

pub struct Connection {
    pub stream: UnixStream,
    pub welcome: Welcome,
}

impl Connection {
    pub fn open(dir: &ServerDir, job: Option<&JobInfo>) -> Result<Self, ConnectError> {
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None);
        let mut stream = UnixStream::from(socket.map_err(io::Error::from)?);
        // Set first: connecting also blocks, once a frozen daemon's backlog is full.
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        dir.with_socket(|path| Ok(net::connect(&stream, &SocketAddrUnix::new(path)?)?))?;
        match ask(&mut stream, Request::Hello(Hello { version: VERSION, job: job.cloned() }))? {
            Reply::Welcome(welcome) => Ok(Self { stream, welcome }),
            _ => Err(out_of_turn()),
        }
    }

    pub fn status(&mut self) -> Result<Status, ConnectError> {
        match ask(&mut self.stream, Request::Status(()))? {
            Reply::Status(status) => Ok(*status),
            _ => Err(out_of_turn()),
        }
    }

    pub fn history(&mut self, query: Query) -> Result<Page, ConnectError> {
        self.stream.set_read_timeout(Some(DISK_PATIENCE))?;
        match ask(&mut self.stream, Request::History(query))? {
            Reply::History(page) => Ok(page),
            _ => Err(out_of_turn()),
        }
    }

    /// Returns why the daemon would not do it, if it would not.
    pub fn command(&mut self, request: Request) -> Result<Option<String>, ConnectError> {
        refusal(ask(&mut self.stream, request)?)
    }

    /// For a command that is answered again once it has been carried out.
    pub fn next_answer(&mut self, patience: Duration) -> Result<Option<String>, ConnectError> {
        self.stream.set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
        refusal(Reply::read_from(&mut self.stream)?)
    }

    /// Succeeds once the daemon has hung up, which only a private one agrees to do.
    pub fn retire(&mut self) -> Result<(), ConnectError> {
        match ask(&mut self.stream, Request::Retire(())) {
            Err(ConnectError::Absent) => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(out_of_turn()),
        }
    }
}

fn refusal(reply: Reply) -> Result<Option<String>, ConnectError> {
    if let Reply::Answer(answer) = reply { Ok(answer.refusal) } else { Err(out_of_turn()) }
}

fn out_of_turn() -> ConnectError {
    ConnectError::Other(io::Error::other("garbled message: the daemon answered out of turn"))
}

fn ask(stream: &mut UnixStream, request: Request) -> Result<Reply, ConnectError> {
    // A daemon that refuses may hang up before this is sent. Its reason is still there to read.
    let sent = stream.write_all(&request.into_frame());
    match Reply::read_from(stream) {
        Ok(Reply::Refused(reason)) => Err(ConnectError::Refused(reason)),
        reply => Ok(sent.and(reply)?),
    }
}

/// Connects a new job. Any number of jobs may each start a daemon: the lock lets one live.
pub fn connect_or_start(dir: &ServerDir, job: &JobInfo) -> anyhow::Result<Connection> {
    let deadline = Instant::now() + START_PATIENCE;
    let mut daemon: Option<Child> = None;
    for attempt in 0.. {
        match Connection::open(dir, Some(job)) {
            Err(ConnectError::Absent) if Instant::now() < deadline => {}
            Err(ConnectError::Absent) => break,
            Err(ConnectError::Other(error)) if error.kind() != io::ErrorKind::InvalidData => {
                return Err(error).with_context(|| dir.unusable());
            }
            result => return result.with_context(|| format!("in {:?}", dir.path())),
        }
        match daemon.as_mut().map(Child::try_wait).transpose()? {
            Some(None) => {}
            Some(Some(status)) if !status.success() => break,
            // One that holds the lock is starting, or on its way out.
            _ if crate::daemon::is_locked(dir) => {}
            _ if dir.was_served() => bail!(
                "no daemon is running in {:?}; start `ebbtide serve`, or remove {:?} to allow private daemons",
                dir.path(),
                dir.served_marker()
            ),
            _ => daemon = Some(start_private(dir)?),
        }
        std::thread::sleep(Duration::from_millis(2 + attempt.min(30)));
    }
    bail!("a private daemon did not start; see {:?}", dir.log())
}

fn start_private(dir: &ServerDir) -> anyhow::Result<Child> {
    dir.create()?;
    let log = File::options()
        .append(true)
        .create(true)
        .open(dir.log())
        .with_context(|| dir.unusable())?;
    let mut command = crate::own_command();
    if std::env::var_os(DIR_VARIABLE).is_some_and(|value| !value.is_empty()) {
        command.env(DIR_VARIABLE, dir.path());
    }
    command
        .args(["serve", "--private"])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log);
    command.spawn().context("cannot start a private daemon")
}
