//! Keeps an agent connected to a daemon, on threads of its own so that nothing waits on them.

use std::io::{BufReader, ErrorKind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ebbtide_client::net::Stream;
use ebbtide_client::{ConnectError, Connection, Route, connect_or_start};
use ebbtide_host::dirs::ServerDir;
use ebbtide_wire::{JobInfo, Reply};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// A daemon on another host answers each heartbeat. One that misses it by this much is given up.
pub const DEAD_AFTER: Duration = Duration::from_millis(3200);
/// How often an agent that is with a standby looks for a daemon before it.
pub const LOOK_BACK_EVERY: Duration = Duration::from_secs(3);

pub enum News {
    Connected(Connection),
    Reply(Reply),
    /// With the cause, in words for the user.
    Lost(String),
}

/// Never returns. Only the first attempt may start a daemon: one that has gone may be on its way
/// back, or have been stopped on purpose.
pub fn keep_connected(dir: &ServerDir, job: &JobInfo, tell: impl Fn(News)) -> ! {
    let mut connection =
        connect_or_start(dir, job).inspect_err(|error| tell(News::Lost(format!("{error:#}")))).ok();
    let (mut retry, mut lost) = (FIRST_RETRY, None);
    loop {
        if let Some(connection) = connection {
            lost = Some(connection.route.clone());
            let began = std::time::Instant::now();
            tell(News::Lost(listen(dir, connection, &tell)));
            // A daemon that cuts the agent off at once is not hurried back to.
            retry = if began.elapsed() > LAST_RETRY { FIRST_RETRY } else { retry };
        }
        // Spread out, so that thousands do not come at once.
        thread::sleep(retry.mul_f64(0.5 + (job.token % 100) as f64 / 200.0));
        retry = LAST_RETRY.min(retry * 2);
        let (mut routes, last) = (Route::all(dir), lost.take());
        routes.sort_by_key(|route| Some(route) == last.as_ref());
        connection = Connection::open_first(dir, &routes, Some(job)).ok();
    }
}

/// Returns why the connection ended.
fn listen(dir: &ServerDir, connection: Connection, tell: &impl Fn(News)) -> String {
    let (stream, routes) = (connection.stream.clone(), Route::all(dir));
    if let Err(error) =
        stream.set_patience((routes.len() > 1 || stream.tcp().is_some()).then_some(DEAD_AFTER))
    {
        return format!("cannot listen to the daemon: {error}");
    }
    let _lookout = (routes.first() != Some(&connection.route)).then(|| look_back(dir, &connection));
    let mut reader = BufReader::new(stream.clone());
    tell(News::Connected(connection));
    let cause = loop {
        match Reply::read_from(&mut reader) {
            Ok(Reply::Refused(reason)) => break ConnectError::Refused(reason).to_string(),
            Ok(reply) => tell(News::Reply(reply)),
            Err(error) => match error.kind() {
                // This process has been stopped and continued.
                ErrorKind::Interrupted => {}
                ErrorKind::InvalidData => break format!("the daemon sent a {error}"),
                ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                    break ConnectError::Silent.to_string();
                }
                _ => break "the daemon has gone".into(),
            },
        }
    };
    stream.close();
    cause
}

/// Closes the connection once a daemon that comes before it answers, so that all jobs end up with one.
/// It stops when what it returns is dropped.
fn look_back(dir: &ServerDir, connection: &Connection) -> mpsc::Sender<()> {
    let (dir, own, stream): (_, _, Stream) =
        (dir.clone(), connection.route.clone(), connection.stream.clone());
    let (alive, dropped) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        while dropped.recv_timeout(LOOK_BACK_EVERY) == Err(RecvTimeoutError::Timeout) {
            let earlier =
                Vec::from_iter(Route::all(&dir).into_iter().take_while(|route| *route != own));
            if Connection::open_first(&dir, &earlier, None).is_ok() {
                return stream.close();
            }
        }
    });
    alive
}
