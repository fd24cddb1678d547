//! The daemon: one thread that carries messages between clients and the coordinator.
//!
//! `clients`, `resizing` and `collision_forecast` take messages and the time, and touch no socket or file. The
//! rest does the I/O.

mod background_tasks;
mod clients;
mod collision_forecast;
pub mod config;
mod connection;
mod identities;
mod instance;
mod limit_file;
mod listening;
mod probe;
mod resizing;

use std::collections::HashMap;

use anyhow::Context;
use background_tasks::BackgroundTasks;
pub use background_tasks::{BackgroundTask, Outcome};
pub use clients::{Clients, Identity};
use connection::{Incoming, Outbox};
use ebbtide_client::net::Key;
pub use ebbtide_control::ClientId;
use ebbtide_core::Seconds;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::now;
use instance::Instance;
pub use limit_file::LimitFile;
use listening::Listening;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::config::Config;

/// A private daemon exits after this long with no job.
const IDLE_EXIT: Seconds = Seconds(5.0);
/// Messages that have come together are taken in this many at a time.
const BATCH: usize = 64;

struct Daemon {
    clients: Clients,
    background_tasks: BackgroundTasks,
    outboxes: HashMap<ClientId, Outbox>,
}

/// Runs until it is signalled or, if private, until it is idle or displaced.
pub fn serve(dir: &ServerDir, mut config: Config, private: bool) -> anyhow::Result<()> {
    config.find_lustre();
    if private {
        // Out of reach of the terminal of the job that happened to start it, and of its warnings.
        ebbtide_host::signals::block_all_but(&[libc::SIGTERM, libc::SIGINT, libc::SIGHUP]);
        let _ = rustix::process::setsid();
    }
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(8)
        .build()?;
    let _entered = runtime.enter();
    // From before anyone can know that the daemon is there.
    let stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let hang_up = signal(SignalKind::hangup())?;
    let listening =
        config.listen.as_ref().map(|listen| Listening::bind(dir, listen)).transpose()?;
    let Some((_instance, local)) = Instance::claim(dir, private)? else { return Ok(()) };
    local.set_nonblocking(true)?;
    let (inbox, incoming) = mpsc::channel(1024);
    tokio::spawn(connection::accept_local(UnixListener::from_std(local)?, inbox.clone()));
    let published = listening.map(|listening| listening.start(dir, inbox)).transpose()?;
    let (socket, listen) = (dir.socket(), published.as_ref().map(|it| it.address.as_str()));
    let http = config.http_bound.map(|address| format!("http://{address}/"));
    tracing::info!(?socket, listen, http, policy = config.policy.name(), mode = %config.mode, "serving");

    config.log_warnings();
    let (background_tasks, outcomes) = BackgroundTasks::start(dir, &config)?;
    let identity = Identity {
        host: dir.host().into(),
        cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        owner: rustix::process::geteuid().as_raw(),
        private,
        key: Key::random()?,
    };
    let mut clients = Clients::new(config, identity, dir.paused_marker().exists());
    clients.restore_limits(now(), LimitFile::read(&dir.limits()));
    let daemon = Daemon { clients, background_tasks, outboxes: HashMap::new() };
    let result = runtime.block_on(daemon.run(incoming, outcomes, stops, hang_up, private));
    tracing::info!("stopping; running jobs carry on unscheduled");
    drop(published);
    result.context("the daemon failed")
}

impl Daemon {
    async fn run(
        mut self,
        mut incoming: mpsc::Receiver<(ClientId, Incoming)>,
        mut outcomes: mpsc::UnboundedReceiver<Outcome>,
        [mut terminate, mut interrupt]: [tokio::signal::unix::Signal; 2],
        mut hang_up: tokio::signal::unix::Signal,
        private: bool,
    ) -> std::io::Result<()> {
        let (mut busy_at, mut batch) = (now(), Vec::new());
        while !self.clients.is_retired() {
            let was_busy = self.clients.has_jobs();
            let idle_exit = (private && !was_busy).then_some(busy_at + IDLE_EXIT);
            if idle_exit.is_some_and(|at| at <= now()) {
                break;
            }
            let wake_at = self
                .clients
                .deadline()
                .into_iter()
                .chain(idle_exit)
                .fold(now() + Seconds(3600.0), Seconds::min);
            tokio::select! {
                _ = incoming.recv_many(&mut batch, BATCH) => batch.drain(..).for_each(|(id, it)| self.take(id, it)),
                Some(outcome) = outcomes.recv() => self.clients.background_task_done(now(), outcome),
                () = tokio::time::sleep((wake_at - now()).duration()) => {}
                _ = hang_up.recv() => self.background_tasks.run(BackgroundTask::Reload(None)),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
            self.clients.tick(now());
            self.deliver();
            if was_busy {
                busy_at = now();
            }
        }
        Ok(())
    }

    fn take(&mut self, id: ClientId, incoming: Incoming) {
        match incoming {
            Incoming::Opened { uid, peer, outbox } => {
                self.outboxes.insert(id, outbox);
                self.clients.connected(now(), id, uid, peer);
            }
            Incoming::Request(request) => self.clients.request(now(), id, *request),
            Incoming::Garbled(cause) => self.clients.refuse(now(), id, cause),
            Incoming::Closed => {
                self.outboxes.remove(&id);
                self.clients.disconnected(now(), id);
            }
        }
    }

    fn deliver(&mut self) {
        while let Some((id, reply)) = self.clients.next_reply(now()) {
            let is_last = reply.is_last();
            if self.outboxes.get(&id).is_some_and(|outbox| {
                outbox.try_send(reply.into_frame().into()).is_err() || is_last
            }) {
                self.take(id, Incoming::Closed);
            }
        }
        while let Some(background_task) = self.clients.next_background_task() {
            self.background_tasks.run(background_task);
        }
    }
}
