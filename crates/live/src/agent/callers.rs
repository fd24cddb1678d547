//! Takes calls from the agents of other nodes of a wide job, each on a thread of its own.

use std::io::{self, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustls::ServerConfig;

use super::relay::{Call, Keyhole, Line, OWN};
use crate::gather::{AgentId, FAN_OUT};
use crate::net::{Auth, Key, Stream, tls};
use crate::wire::{Hello, Request, SILENT_FOR, VERSION, framed, read_message};

const PATIENCE: Duration = Duration::from_secs(2);
const MOST_CALLERS: usize = 8 * FAN_OUT;

impl Line for Stream {
    fn send_now(&self, bytes: &[u8]) {
        Stream::send_now(self, bytes);
    }

    fn close(&self) {
        Stream::close(self);
    }
}

fn attend(
    id: AgentId,
    tcp: TcpStream,
    config: Arc<ServerConfig>,
    key: Key,
    post: &impl Fn(Call<Stream>),
) -> io::Result<()> {
    let ((mut stream, binding), auth) = (Stream::accept(tcp, config, PATIENCE)?, Auth::Key(key));
    stream.write_all(&framed(&auth.challenge()))?;
    let (verdict, answer) = auth.admit(&binding, &read_message(&mut stream)?);
    stream.write_all(&framed(&answer))?;
    verdict.map_err(io::Error::other)?;
    let Request::Hello(Hello { version: VERSION, job: Some(job) }) =
        Request::read_from(&mut stream)?
    else {
        return Ok(());
    };
    stream.set_patience(Some(SILENT_FOR))?;
    let mut reader = BufReader::new(stream.clone());
    let peer = stream.tcp().and_then(|tcp| tcp.peer_addr().ok()).map(|peer| peer.ip());
    post(Call::Joined(id, stream, job, peer));
    while let Ok(request) = Request::read_from(&mut reader) {
        post(Call::Said(id, request));
    }
    post(Call::Left(id));
    Ok(())
}

/// Returns the port on which it takes other agents.
pub fn listen(
    keyhole: Keyhole,
    post: impl Fn(Call<Stream>) + Clone + Send + 'static,
) -> io::Result<u16> {
    let anywhere = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()];
    let listener = TcpListener::bind(&anywhere.map(|ip| SocketAddr::new(ip, 0))[..])?;
    let (port, config) = (listener.local_addr()?.port(), tls::server()?);
    let accept = move || {
        for (tcp, id) in listener.incoming().zip(OWN + 1..) {
            let key = keyhole.lock().ok().and_then(|key| key.clone());
            // Each caller's thread holds the configuration, twice while it has a session.
            match (tcp, key.filter(|_| Arc::strong_count(&config) < 2 * MOST_CALLERS)) {
                (Ok(tcp), Some(key)) => {
                    let (config, post) = (config.clone(), post.clone());
                    let attend = move || drop(attend(id, tcp, config.clone(), key, &post));
                    let _ = thread::Builder::new().stack_size(256 << 10).spawn(attend);
                }
                _ => thread::sleep(Duration::from_millis(5)),
            }
        }
    };
    thread::Builder::new().spawn(accept).map(|_| port)
}
