//! Takes calls from the agents of other nodes of a wide job, each on a thread of its own.

use std::io::{self, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ebbtide_client::net::{Auth, Key, Stream, tls};
use ebbtide_control::aggregator::{AgentId, FAN_OUT};
use ebbtide_wire::{Hello, Request, SILENT_FOR, VERSION, framed, read_message};
use rustls::ServerConfig;

use super::relay::{Call, OWN, SharedJobKey, Transport};

const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(5);
const MOST_CALLERS: usize = 8 * FAN_OUT;

impl Transport for Stream {
    fn send_now(&self, bytes: &[u8]) {
        Stream::send_now(self, bytes);
    }

    fn close(&self) {
        Stream::close(self);
    }
}

/// When a job's nodes all start at once, the daemon may send one here before this agent has read
/// its own welcome.
fn wait_for_key(shared_key: &SharedJobKey) -> Option<Key> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let key = shared_key.lock().ok()?.clone();
        if key.is_some() || Instant::now() >= deadline {
            return key;
        }
        thread::sleep(PAUSE);
    }
}

fn attend(
    id: AgentId,
    tcp: TcpStream,
    config: Arc<ServerConfig>,
    shared_key: &SharedJobKey,
    post: &impl Fn(Call<Stream>),
) -> io::Result<()> {
    let Some(auth) = wait_for_key(shared_key).map(Auth::Key) else { return Ok(()) };
    let (mut stream, binding) = Stream::accept(tcp, config, PATIENCE)?;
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
    shared_key: SharedJobKey,
    post: impl Fn(Call<Stream>) + Clone + Send + 'static,
) -> io::Result<u16> {
    let anywhere = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()];
    let listener = TcpListener::bind(&anywhere.map(|ip| SocketAddr::new(ip, 0))[..])?;
    let (port, config) = (listener.local_addr()?.port(), tls::server()?);
    let accept = move || {
        for (tcp, id) in listener.incoming().zip(OWN + 1..) {
            // Each caller's thread holds the configuration, twice while it has a session.
            match tcp {
                Ok(tcp) if Arc::strong_count(&config) < 2 * MOST_CALLERS => {
                    let (config, shared_key, post) =
                        (config.clone(), shared_key.clone(), post.clone());
                    let attend = move || drop(attend(id, tcp, config.clone(), &shared_key, &post));
                    let _ = thread::Builder::new().stack_size(256 << 10).spawn(attend);
                }
                _ => thread::sleep(PAUSE),
            }
        }
    };
    thread::Builder::new().spawn(accept).map(|_| port)
}

#[cfg(test)]
mod tests {
    use super::*;
    use ebbtide_client::net::Proof;

    #[test]
    fn a_caller_that_comes_before_the_key_is_kept() {
        let shared_key = SharedJobKey::default();
        let port = listen(shared_key.clone(), drop).unwrap();
        let caller = thread::spawn(move || {
            let (mut stream, _) = Stream::dial(&format!("127.0.0.1:{port}"), PATIENCE * 30)?;
            read_message::<Proof>(&mut stream)
        });
        // Its thread on the other side holds the shared key too.
        while Arc::strong_count(&shared_key) < 3 && !caller.is_finished() {
            thread::sleep(PAUSE);
        }
        *shared_key.lock().unwrap() = Some(Key(vec![7; 32]));
        assert_eq!(caller.join().unwrap().unwrap().method, "key");
    }
}
