//! An agent's way to the daemon, by which the agents of other nodes of a wide job may go too.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ebbtide_core::Seconds;
use rustls::ServerConfig;

use crate::gather::{AgentId, FAN_OUT, Gather};
use crate::net::{Auth, Key, Stream, tls};
use crate::wire::{
    Hello, JobInfo, Redirect, Reply, Request, VERSION, Welcome, framed, read_message,
};

const OWN: AgentId = 0;
const PATIENCE: Duration = Duration::from_secs(2);
const SILENT_FOR: Duration = Duration::from_secs(10);
const MOST_CALLERS: usize = 8 * FAN_OUT;

pub enum Call {
    Joined(AgentId, Stream, JobInfo),
    Said(AgentId, Request),
    Left(AgentId),
}

/// The job's key, which the daemon gives to each of its agents.
type Keyhole = Arc<Mutex<Option<Key>>>;

#[derive(Default)]
pub struct Relay {
    own: JobInfo,
    key: Keyhole,
    upstream: Option<(Stream, Welcome)>,
    gather: Gather,
    callers: BTreeMap<AgentId, Stream>,
}

fn attend(
    id: AgentId,
    tcp: TcpStream,
    config: Arc<ServerConfig>,
    key: Key,
    post: &impl Fn(Call),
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
    post(Call::Joined(id, stream, job));
    while let Ok(request) = Request::read_from(&mut reader) {
        post(Call::Said(id, request));
    }
    post(Call::Left(id));
    Ok(())
}

impl Relay {
    pub fn new(own: JobInfo) -> Self {
        Self { own, ..Self::default() }
    }

    /// Returns the port on which it takes other agents.
    pub fn open(&self, post: impl Fn(Call) + Clone + Send + 'static) -> io::Result<u16> {
        let anywhere = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()];
        let listener = TcpListener::bind(&anywhere.map(|ip| SocketAddr::new(ip, 0))[..])?;
        let (port, config, keyhole) =
            (listener.local_addr()?.port(), tls::server()?, self.key.clone());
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

    /// With none, the daemon is lost. Either way the other agents start over too.
    pub fn connect(&mut self, now: Seconds, upstream: Option<(Stream, Welcome)>) {
        std::mem::take(&mut self.callers).values().for_each(Stream::close);
        if let Ok(mut key) = self.key.lock() {
            *key = upstream
                .as_ref()
                .map(|(_, it)| Key(it.key.clone()))
                .filter(|key| !key.0.is_empty());
        }
        (self.upstream, self.gather) = (upstream, Gather::default());
        self.gather.join(now, OWN, &self.own, None);
    }

    pub fn stream(&self) -> Option<Stream> {
        self.upstream.as_ref().map(|(stream, _)| stream.clone())
    }

    /// This agent's own.
    pub fn send(&mut self, now: Seconds, requests: Vec<Request>) {
        if requests.iter().any(|request| matches!(request, Request::Log(log) if log.is_last)) {
            self.gather.keep_only(now, OWN);
        }
        for request in requests {
            if let Request::Ping(()) = request {
                self.gather.up.push_back(request);
            } else {
                let _ = self.gather.request(now, OWN, request);
            }
        }
    }

    pub fn hear(&mut self, now: Seconds, reply: Reply) {
        if !matches!(reply, Reply::Pong(())) {
            self.gather.reply(now, reply);
        }
    }

    pub fn take(&mut self, now: Seconds, call: Call) {
        match call {
            Call::Joined(id, stream, job) => {
                let Some((_, welcome)) = &self.upstream else { return stream.close() };
                if let Some(address) = self.gather.overflow(&job) {
                    return stream.send_now(
                        &Reply::Redirect(Redirect { address, key: welcome.key.clone() })
                            .into_frame(),
                    );
                }
                stream.send_now(&Reply::Welcome(welcome.clone()).into_frame());
                let peer = stream.tcp().and_then(|tcp| tcp.peer_addr().ok());
                self.gather.join(now, id, &job, job.relay_at(peer.map(|peer| peer.ip())));
                self.callers.insert(id, stream);
            }
            Call::Said(id, Request::Ping(())) => self.gather.down.push_back((id, Reply::Pong(()))),
            Call::Said(id, request) => {
                if self.gather.request(now, id, request).is_err() {
                    self.callers.get(&id).into_iter().for_each(Stream::close);
                }
            }
            Call::Left(id) => {
                if self.callers.remove(&id).is_some() {
                    self.gather.leave(now, id);
                }
            }
        }
    }

    /// Sends what is due without blocking, and returns what is for this agent itself.
    pub fn flush(&mut self) -> Vec<Reply> {
        let bytes = Vec::from_iter(self.gather.up.drain(..).flat_map(Request::into_frame));
        self.upstream.iter().for_each(|(stream, _)| stream.send_now(&bytes));
        let mut own = Vec::new();
        for (id, reply) in self.gather.down.drain(..) {
            match self.callers.get(&id) {
                Some(stream) => stream.send_now(&reply.into_frame()),
                None => own.extend((id == OWN).then_some(reply)),
            }
        }
        own
    }
}
