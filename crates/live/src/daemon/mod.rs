//! The daemon: one thread that carries messages between clients and the [`Coordinator`].
//!
//! This file, `connection`, `errands` and `instance` do the I/O. The rest takes messages and the time, and
//! touches neither.

mod claims;
mod clients;
mod connection;
mod coordinator;
mod errands;
mod governor;
mod instance;
mod member;
mod outlook;
mod record;
mod resizing;
mod streams;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use clients::{ClientId, Clients};
use connection::Incoming;
use ebbtide_core::Seconds;
use errands::{Errands, Outcome};
use instance::Instance;
pub use instance::is_locked;
use resizing::Resizing;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::config::Config;
use crate::dirs::ServerDir;
use crate::now;
use crate::wire::Reply;

/// A private daemon exits after this long with no job.
const IDLE_EXIT: Seconds = Seconds(5.0);
/// A client that lets this many replies pile up is cut off. Its agent reconnects.
const QUEUED_REPLIES: usize = 256;

/// Runs until it is signalled or, if private, until it is idle or displaced.
pub fn serve(dir: &ServerDir, config: Config, private: bool) -> anyhow::Result<()> {
    if private {
        // Out of reach of the terminal of the job that happened to start it.
        let _ = rustix::process::setsid();
    }
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let Some((_instance, listener)) = Instance::claim(dir, private)? else { return Ok(()) };
    listener.set_nonblocking(true)?;
    tracing::info!("serving {:?} with policy {}", dir.socket(), config.policy.name());
    let errands = Errands::start(dir, config.retention)?;
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let resizing = Resizing::new(config.elastic.clone(), dir.host(), cores);
    let clients = Clients::new(config, resizing, private, rustix::process::geteuid().as_raw());
    runtime
        .block_on(async {
            carry_messages(UnixListener::from_std(listener)?, clients, errands, private).await
        })
        .context("the daemon failed")
}

async fn carry_messages(
    listener: UnixListener,
    mut clients: Clients,
    (errands, mut outcomes): (Errands, mpsc::UnboundedReceiver<Outcome>),
    private: bool,
) -> std::io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (requests, mut inbox) = mpsc::channel(1024);
    let mut outboxes: HashMap<ClientId, mpsc::Sender<Reply>> = HashMap::new();
    let mut busy_at = now();
    while !clients.is_retired() {
        let was_busy = clients.has_jobs();
        let idle_exit = (private && !was_busy).then_some(busy_at + IDLE_EXIT);
        if idle_exit.is_some_and(|at| at <= now()) {
            break;
        }
        let wake_at = clients
            .deadline()
            .into_iter()
            .chain(idle_exit)
            .fold(now() + Seconds(3600.0), Seconds::min);
        tokio::select! {
            accepted = listener.accept() => match accepted.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
                Ok((peer, stream)) => {
                    let id = clients.connected(peer.uid());
                    let (outbox, replies) = mpsc::channel(QUEUED_REPLIES);
                    outboxes.insert(id, outbox);
                    tokio::spawn(connection::carry(id, stream, requests.clone(), replies));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a client: {error}");
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            },
            Some((id, incoming)) = inbox.recv() => match incoming {
                Incoming::Request(request) => clients.request(now(), id, request),
                Incoming::Garbled(cause) => clients.refuse(now(), id, cause),
                Incoming::Closed => {
                    outboxes.remove(&id);
                    clients.disconnected(now(), id);
                }
            },
            Some(outcome) = outcomes.recv() => clients.errand_done(now(), outcome),
            () = tokio::time::sleep((wake_at - now()).duration()) => {}
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
        clients.tick(now());
        while let Some((id, reply)) = clients.next_reply() {
            let is_last = matches!(reply, Reply::Refused(_));
            if outboxes.get(&id).is_some_and(|outbox| outbox.try_send(reply).is_err() || is_last) {
                outboxes.remove(&id);
                clients.disconnected(now(), id);
            }
        }
        while let Some(errand) = clients.next_errand() {
            errands.run(errand);
        }
        if was_busy {
            busy_at = now();
        }
    }
    tracing::info!("stopping; running jobs carry on unscheduled");
    Ok(())
}
