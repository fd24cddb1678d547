//! The dashboard, its JSON and the metrics, over HTTP.
//!
//! It runs on threads of its own, at a low priority, and asks the daemon for its status as any client
//! does. The overview shows only what it remembers, so no number of browsers costs the daemon anything.
//! Other pages ask the daemon or its history, one at a time.

mod access;
mod job;
mod metrics;
mod monitor;
mod overview;
mod past;
mod routes;
mod view;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use access::Tokens;
use anyhow::Context;
use ebbtide_client::net::Key;
use ebbtide_host::dirs::ServerDir;
use hyper_util::rt::{TokioIo, TokioTimer};
use monitor::Monitor;
use tokio::sync::Semaphore;

use crate::savings::SavingsCache;

const MOST_CONNECTIONS: usize = 256;
const MOST_THREADS: usize = 8;
/// For a request to begin, and for a whole connection. A browser opens another by itself.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

struct Site {
    monitor: Arc<Mutex<Monitor>>,
    savings_cache: SavingsCache,
    tokens: Tokens,
    dir: ServerDir,
    /// Held by whoever is asking the daemon for more than its status.
    asking: Mutex<()>,
    address: SocketAddr,
}

/// Returns the address that it has. It serves until the process ends.
pub fn start(address: &str, dir: &ServerDir) -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot serve the dashboard on {address:?}"))?;
    listener.set_nonblocking(true)?;
    std::fs::create_dir_all(dir.shared()).with_context(|| dir.unusable())?;
    let (address, tokens, dir) =
        (listener.local_addr()?, Tokens::of(&Key::read_or_make(&dir.http_key())?), dir.clone());
    let serve = move || {
        // On Linux this is of one thread, and of those that it starts.
        let _ = rustix::process::nice(10);
        let site = Site {
            monitor: Monitor::start(dir.clone())?,
            savings_cache: SavingsCache::start(dir.clone())?,
            dir,
            asking: Mutex::new(()),
            tokens,
            address,
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MOST_THREADS)
            .build()?
            .block_on(accept(listener, site.into()))
    };
    let report =
        move || serve().inspect_err(|error| tracing::error!(%error, "the dashboard has stopped"));
    std::thread::Builder::new().name("dashboard".into()).spawn(report)?;
    Ok(address)
}

async fn accept(listener: TcpListener, site: Arc<Site>) -> std::io::Result<()> {
    let (listener, places) =
        (tokio::net::TcpListener::from_std(listener)?, Arc::new(Semaphore::new(MOST_CONNECTIONS)));
    loop {
        let (place, site) = (places.clone().acquire_owned().await, site.clone());
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let uid = site
            .address
            .ip()
            .is_loopback()
            .then(|| ebbtide_host::procfs::owner_of_connection(peer, site.address))
            .flatten();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| {
                let site = site.clone();
                async move {
                    anyhow::Ok(
                        tokio::task::spawn_blocking(move || site.answer(&request, uid)).await??,
                    )
                }
            });
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(PATIENCE.0).max_buf_size(64 << 10);
            let mut connection =
                std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
            if tokio::time::timeout(PATIENCE.1, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = tokio::time::timeout(PATIENCE.0, connection).await;
            }
            drop(place);
        });
    }
}
