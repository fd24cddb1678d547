//! Reaches a daemon, on this host or another, and starts a private one where that is allowed.

pub mod net;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ebbtide_core::text::printable;
use ebbtide_host::dirs::{DIR_VARIABLE, ServerDir};
use ebbtide_host::procfs;
use ebbtide_wire::status::Status;
use ebbtide_wire::{Answer, LimitOrder, Page, Query, ServerCaps, ServerReading};
use ebbtide_wire::{Hello, JobInfo, Reply, Request, VERSION, Welcome, framed, read_message};
use rustix::net::{self as sockets, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::net::{Auth, Contact, Key, Method, Munge, Proof, Side, Stream};

/// How long a daemon may take to answer, and so the most that a frozen one delays a job's start.
pub const PATIENCE: Duration = Duration::from_millis(1500);
/// How long a private daemon may take to come up, on a machine that is starting many jobs.
const START_PATIENCE: Duration = Duration::from_secs(5);
const DISK_PATIENCE: Duration = Duration::from_secs(10);
/// Enough for a tree of millions of nodes.
const MOST_REDIRECTS: usize = 6;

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
    /// Of a daemon on another host, with where that is.
    #[error("{}: {cause}", printable(place))]
    Remote { place: String, cause: Box<ConnectError> },
}

impl ConnectError {
    /// Whether nothing answered, as against a daemon that has objected.
    pub fn is_unreachable(&self) -> bool {
        match self {
            Self::Remote { cause, .. } => cause.is_unreachable(),
            other => matches!(other, Self::Absent | Self::Silent),
        }
    }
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

fn other(cause: impl std::fmt::Display) -> ConnectError {
    ConnectError::Other(io::Error::other(printable(&format!("{cause:#}"))))
}

/// Where a daemon may be.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Local,
    Remote(Contact),
}

impl Route {
    /// In the order to try.
    pub fn all(dir: &ServerDir) -> Vec<Self> {
        let (contacts, own) =
            (Contact::all(dir), dir.shared().join(format!("{}.contact", dir.host())));
        let is_named = contacts.first().is_some_and(|contact| contact.file.is_none());
        let route = |it: Contact| {
            if it.file.as_ref() == Some(&own) { Self::Local } else { Self::Remote(it) }
        };
        let mut routes = Vec::from_iter(contacts.into_iter().map(route));
        if !is_named && !routes.contains(&Self::Local) {
            // A private daemon from before the others began is only a last resort.
            routes.insert(if dir.was_served() { 0 } else { routes.len() }, Self::Local);
        }
        routes
    }
}

pub struct Connection {
    pub stream: Stream,
    pub welcome: Welcome,
    pub route: Route,
}

impl Connection {
    /// To the first daemon that answers.
    pub fn open(dir: &ServerDir, job: Option<&JobInfo>) -> Result<Self, ConnectError> {
        Self::open_first(dir, &Route::all(dir), job)
    }

    /// Of the errors, the first that says more than that nothing is there.
    pub fn open_first(
        dir: &ServerDir,
        routes: &[Route],
        job: Option<&JobInfo>,
    ) -> Result<Self, ConnectError> {
        let mut failure = ConnectError::Absent;
        for route in routes {
            match Self::by(dir, route, job) {
                Ok(connection) => return Ok(connection),
                Err(error) if matches!(failure, ConnectError::Absent) => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    pub fn by(dir: &ServerDir, route: &Route, job: Option<&JobInfo>) -> Result<Self, ConnectError> {
        let attempt = |job: Option<&JobInfo>| {
            let mut stream = dial(dir, route)?;
            for _ in 0..MOST_REDIRECTS {
                match ask(
                    &mut stream,
                    Request::Hello(Hello { version: VERSION, job: job.cloned() }),
                )? {
                    Reply::Welcome(welcome) => {
                        return Ok(Some(Self { stream, welcome, route: route.clone() }));
                    }
                    Reply::Redirect(to) => {
                        match secure(&to.address, |_| Ok(Auth::Key(Key(to.key.clone())))) {
                            Ok((relay, _)) => stream = relay,
                            Err(_) => break,
                        }
                    }
                    _ => return Err(out_of_turn()),
                }
            }
            Ok(None)
        };
        // If the job's other nodes cannot be reached, the daemon serves this one itself.
        let direct = || attempt(job.map(|job| JobInfo { is_direct: true, ..job.clone() }).as_ref());
        let found =
            attempt(job).and_then(|found| found.map_or_else(direct, |found| Ok(Some(found))));
        found.and_then(|found| found.ok_or_else(out_of_turn)).map_err(|cause| match route {
            Route::Local => cause,
            Route::Remote(Contact { address, file, .. }) => {
                let note =
                    file.as_ref().map_or(String::new(), |file| format!(", named in {file:?}"));
                ConnectError::Remote { place: format!("at {address}{note}"), cause: cause.into() }
            }
        })
    }

    pub fn status(&mut self) -> Result<Status, ConnectError> {
        match ask(&mut self.stream, Request::Status(()))? {
            Reply::Status(status) => Ok(*status),
            _ => Err(out_of_turn()),
        }
    }

    pub fn history(&mut self, query: Query) -> Result<Page, ConnectError> {
        self.stream.set_patience(Some(DISK_PATIENCE))?;
        match ask(&mut self.stream, Request::History(query))? {
            Reply::History(page) => Ok(page),
            _ => Err(out_of_turn()),
        }
    }

    /// Returns why the daemon would not do it, if it would not.
    pub fn command(&mut self, request: Request) -> Result<Option<String>, ConnectError> {
        refusal(ask(&mut self.stream, request)?)
    }

    pub fn order_limit(&mut self, order: LimitOrder) -> Result<Answer, ConnectError> {
        self.stream.set_patience(Some(DISK_PATIENCE))?;
        match ask(&mut self.stream, Request::Limit(order.into()))? {
            Reply::Answer(answer) => Ok(answer),
            _ => Err(out_of_turn()),
        }
    }

    pub fn tell_reading(&mut self, reading: ServerReading) -> Result<ServerCaps, ConnectError> {
        match ask(&mut self.stream, Request::Reading(reading))? {
            Reply::Caps(caps) => Ok(caps),
            _ => Err(out_of_turn()),
        }
    }

    /// For a command that is answered again once it has been carried out.
    pub fn next_answer(&mut self, patience: Duration) -> Result<Option<String>, ConnectError> {
        self.stream.set_patience(Some(patience.max(Duration::from_millis(1))))?;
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

fn dial(dir: &ServerDir, route: &Route) -> Result<Stream, ConnectError> {
    let Route::Remote(contact) = route else {
        let socket = sockets::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        );
        let stream = UnixStream::from(socket.map_err(io::Error::from)?);
        // Set first: connecting also blocks, once a frozen daemon's backlog is full.
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        dir.with_socket(|path| Ok(sockets::connect(&stream, &SocketAddrUnix::new(path)?)?))?;
        return Ok(Stream::Local(Arc::new(stream)));
    };
    let (stream, uid) = secure(&contact.address, |method| match method {
        Method::Munge => Ok(Auth::Munge(Munge::at(contact.munge_socket.clone()))),
        Method::Key => Key::read(&dir.key()).map(Auth::Key).map_err(other),
    })?;
    // Any user of the cluster can make a credential, but not any may pose as its scheduler.
    if ![Some(0), Some(rustix::process::geteuid().as_raw()), contact.uid].contains(&Some(uid)) {
        return Err(other(format_args!(
            "it is run by user {uid}; set EBBTIDE_DAEMON_USER if that is right"
        )));
    }
    Ok(stream)
}

/// Also returns the other end's user.
fn secure(
    address: &str,
    auth: impl FnOnce(Method) -> Result<Auth, ConnectError>,
) -> Result<(Stream, u32), ConnectError> {
    let (mut stream, binding) = Stream::dial(address, PATIENCE)?;
    let auth = auth(read_message::<Proof>(&mut stream)?.method.parse().map_err(other)?)?;
    stream.write_all(&framed(&auth.prove(Side::Client, &binding).map_err(other)?))?;
    match read_message::<Proof>(&mut stream)? {
        Proof { refusal: Some(cause), .. } => Err(ConnectError::Refused(cause)),
        proof => Ok((stream, auth.check(Side::Server, &binding, &proof).map_err(other)?)),
    }
}

fn refusal(reply: Reply) -> Result<Option<String>, ConnectError> {
    if let Reply::Answer(answer) = reply { Ok(answer.refusal) } else { Err(out_of_turn()) }
}

fn out_of_turn() -> ConnectError {
    other("garbled message: the daemon answered out of turn")
}

fn ask(stream: &mut Stream, request: Request) -> Result<Reply, ConnectError> {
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
            Ok(old) if daemon.is_none() && Instant::now() < deadline && is_cramped(&old) => {
                let _ = Connection::by(dir, &Route::Local, None).and_then(|mut it| it.retire());
            }
            Err(ConnectError::Absent) if Instant::now() < deadline => {}
            Err(ConnectError::Absent) => break,
            Err(error @ ConnectError::Remote { .. }) => return Err(error.into()),
            Err(ConnectError::Other(error)) if error.kind() != io::ErrorKind::InvalidData => {
                return Err(error).with_context(|| dir.unusable());
            }
            result => return result.with_context(|| format!("in {:?}", dir.path())),
        }
        match daemon.as_mut().map(Child::try_wait).transpose()? {
            Some(None) => {}
            Some(Some(status)) if !status.success() => break,
            // One that holds the lock is starting, or on its way out.
            _ if dir.is_locked() => {}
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

/// Whether it is a private daemon that has inherited tight limits from some job, and this job's are looser.
fn is_cramped(connection: &Connection) -> bool {
    const AMPLE_FILES: u64 = 4096;
    let (Stream::Local(stream), true) = (&connection.stream, connection.welcome.private) else {
        return false;
    };
    let limits = |pid: u32| {
        let [files, time, size, memory] = procfs::hard_limits(pid)?;
        Some([files.min(AMPLE_FILES), time, size, memory])
    };
    let peer = sockets::sockopt::socket_peercred(&**stream).ok();
    let theirs = peer.and_then(|peer| limits(peer.pid.as_raw_nonzero().get() as u32));
    theirs.zip(limits(std::process::id())).is_some_and(|(theirs, ours)| {
        theirs != ours && theirs.iter().zip(ours).all(|(theirs, ours)| *theirs <= ours)
    })
}

fn start_private(dir: &ServerDir) -> anyhow::Result<Child> {
    dir.create()?;
    let log = File::options()
        .append(true)
        .create(true)
        .open(dir.log())
        .with_context(|| dir.unusable())?;
    let mut command = ebbtide_host::own_command();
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
