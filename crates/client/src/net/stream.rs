//! A blocking connection, local or under TLS, that one thread may read while another writes.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send};
use rustls::{Connection, ServerConfig, ServerConnection};

use super::tls::{self, Binding};

/// Data that the other host has not acknowledged in this time ends the connection.
const UNACKNOWLEDGED_MS: u32 = 4000;

#[derive(Clone)]
pub enum Stream {
    Local(Arc<UnixStream>),
    Secure(Arc<(TcpStream, Mutex<Session>)>),
}

pub struct Session {
    tls: Connection,
    /// Read from the socket, and not yet taken in.
    pending: Vec<u8>,
}

pub fn tune(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(sockopt::set_tcp_user_timeout(&socket, UNACKNOWLEDGED_MS)?)
}

fn locked(session: &Mutex<Session>) -> MutexGuard<'_, Session> {
    session.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Stream {
    pub fn dial(address: &str, patience: Duration) -> io::Result<(Self, Binding)> {
        let mut tcp = Err(io::ErrorKind::NotFound.into());
        for address in address.to_socket_addrs()?.take(4) {
            tcp = tcp.or_else(|_| TcpStream::connect_timeout(&address, patience));
        }
        Self::secure(tcp?, tls::client()?.into(), patience)
    }

    pub fn accept(
        tcp: TcpStream,
        config: Arc<ServerConfig>,
        patience: Duration,
    ) -> io::Result<(Self, Binding)> {
        Self::secure(tcp, ServerConnection::new(config).map_err(io::Error::other)?.into(), patience)
    }

    fn secure(
        mut tcp: TcpStream,
        mut tls: Connection,
        patience: Duration,
    ) -> io::Result<(Self, Binding)> {
        tune(&tcp)?;
        tcp.set_read_timeout(Some(patience))?;
        tcp.set_write_timeout(Some(patience))?;
        tls.set_buffer_limit(None);
        while tls.is_handshaking() {
            tls.complete_io(&mut tcp)?;
        }
        let binding = match &tls {
            Connection::Client(tls) => tls::binding(tls),
            Connection::Server(tls) => tls::binding(tls),
        }?;
        Ok((
            Self::Secure(Arc::new((tcp, Mutex::new(Session { tls, pending: Vec::new() })))),
            binding,
        ))
    }

    pub fn tcp(&self) -> Option<&TcpStream> {
        if let Self::Secure(secure) = self { Some(&secure.0) } else { None }
    }

    /// For reading.
    pub fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        Ok(sockopt::set_socket_timeout(self, Timeout::Recv, patience)?)
    }

    /// Never blocks. If the other end has stopped reading, the connection is closed.
    pub fn send_now(&self, bytes: &[u8]) {
        if !bytes.is_empty() && self.send(bytes, SendFlags::DONTWAIT).is_err() {
            self.close();
        }
    }

    pub fn close(&self) {
        let _ = rustix::net::shutdown(self, Shutdown::Both);
    }

    fn send(&self, bytes: &[u8], flags: SendFlags) -> io::Result<()> {
        let whole = |bytes: &[u8]| match send(self, bytes, flags | SendFlags::NOSIGNAL)? {
            sent if sent == bytes.len() => Ok(()),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        };
        let Self::Secure(secure) = self else { return whole(bytes) };
        let (mut session, mut sealed) = (locked(&secure.1), Vec::new());
        session.tls.writer().write_all(bytes)?;
        while session.tls.write_tls(&mut sealed)? > 0 {}
        whole(&sealed)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Local(stream) => stream.as_fd(),
            Self::Secure(secure) => secure.0.as_fd(),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self::Secure(secure) = &*self else {
            return Ok(recv(&*self, buffer, RecvFlags::empty())?.0);
        };
        loop {
            let mut session = locked(&secure.1);
            let Session { tls, pending } = &mut *session;
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            if pending.is_empty() {
                // The lock is not held while waiting.
                drop(session);
                let mut raw = [0; 4096];
                match recv(&*self, &mut raw, RecvFlags::empty())?.0 {
                    0 => return Ok(0),
                    count => locked(&secure.1).pending.extend(&raw[..count]),
                }
            } else {
                let taken = tls.read_tls(&mut &pending[..])?;
                pending.drain(..taken);
                tls.process_new_packets()
                    .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            }
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes, SendFlags::empty()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
