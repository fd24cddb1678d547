//! Keeps an agent connected to the daemon, on a thread of its own so that nothing waits on it.

use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{SendFlags, send};

use crate::client::{Connection, connect_or_start};
use crate::dirs::ServerDir;
use crate::wire::{JobInfo, Reply, Request};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_secs(1);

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
    let mut retry = FIRST_RETRY;
    loop {
        if let Some(connection) = connection {
            tell(News::Lost(listen(connection, &tell)));
            retry = FIRST_RETRY;
        }
        std::thread::sleep(retry);
        retry = LAST_RETRY.min(retry * 2);
        connection = Connection::open(dir, Some(job)).ok();
    }
}

/// Returns why the connection ended.
fn listen(connection: Connection, tell: &impl Fn(News)) -> String {
    let reader =
        connection.stream.set_read_timeout(None).and_then(|()| connection.stream.try_clone());
    let mut reader = match reader {
        Ok(reader) => BufReader::new(reader),
        Err(error) => return format!("cannot listen to the daemon: {error}"),
    };
    tell(News::Connected(connection));
    loop {
        match Reply::read_from(&mut reader) {
            Ok(Reply::Refused(reason)) => {
                return crate::client::ConnectError::Refused(reason).to_string();
            }
            Ok(reply) => tell(News::Reply(reply)),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                return format!("the daemon sent a {error}");
            }
            Err(_) => return "the daemon has gone".into(),
        }
    }
}

/// Never blocks. If the daemon has stopped reading, the connection is dropped and made again.
pub fn send_all(stream: &UnixStream, requests: Vec<Request>) {
    let bytes: Vec<u8> = requests.into_iter().flat_map(Request::into_frame).collect();
    if !bytes.is_empty()
        && send(stream, &bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) != Ok(bytes.len())
    {
        let _ = stream.shutdown(Shutdown::Both);
    }
}
