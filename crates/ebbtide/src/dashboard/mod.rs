//! The dashboard, its JSON and the metrics, over HTTP.
//!
//! It runs on threads of its own, at a low priority, and asks the daemon for its status as any client
//! does. Browsers see only what it remembers, so no number of them costs the daemon anything.

mod access;
mod job;
mod metrics;
mod monitor;
mod overview;
mod view;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use access::Tokens;
use access::Viewer;
use anyhow::Context;
use ebbtide_client::net::Key;
use ebbtide_host::dirs::ServerDir;
use hyper::body::Incoming;
use hyper::{Method, Request, Response, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use monitor::Monitor;
use tokio::sync::Semaphore;
use view::View;

use crate::savings::SavingsCache;

const MOST_CONNECTIONS: usize = 256;
/// For a request to begin, and for a whole connection. A browser opens another by itself.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

struct Site {
    monitor: Arc<Mutex<Monitor>>,
    savings_cache: SavingsCache,
    tokens: Tokens,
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
            savings_cache: SavingsCache::start(dir)?,
            tokens,
            address,
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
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
                std::future::ready(site.answer(&request, uid))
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

impl Site {
    fn answer(
        &self,
        request: &Request<Incoming>,
        uid: Option<u32>,
    ) -> hyper::http::Result<Response<String>> {
        let reply = |code: u16, kind: &str| {
            let headers = [
                ("cache-control", "no-store"),
                ("x-content-type-options", "nosniff"),
                ("x-frame-options", "DENY"),
                ("referrer-policy", "no-referrer"),
            ];
            let reply = Response::builder()
                .status(code)
                .header(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"));
            headers.into_iter().fold(reply, |reply, (name, value)| reply.header(name, value))
        };
        let say = |code: u16, text: &str| reply(code, "text/plain").body(format!("{text}\n"));
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return reply(405, "text/plain")
                .header(header::ALLOW, "GET, HEAD")
                .body("The dashboard is read-only.\n".into());
        }
        let (path, monitor) = (request.uri().path(), Monitor::first_look(&self.monitor));
        if ["/healthz", "/health"].contains(&path) {
            return if monitor.is_fresh() {
                say(200, "ok")
            } else {
                say(503, "the daemon does not answer")
            };
        }
        let query: HashMap<_, _> =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect();
        let linked = query.get("token").map(|it| &**it);
        let Some(viewer) = Viewer::of(
            request.headers(),
            linked,
            &self.tokens,
            self.address,
            uid,
            &monitor.status.admins,
        ) else {
            let text = "This needs a token. On the daemon's host, `ebbtide dashboard` prints a link with one.\n";
            return reply(401, "text/plain")
                .header(header::WWW_AUTHENTICATE, "Bearer")
                .body(text.into());
        };
        let view =
            View::new(&monitor, viewer, self.savings_cache.latest(&monitor.status.policy), &query);
        let page = match path {
            "/live.js" => {
                return reply(200, "text/javascript").body(include_str!("live.js").into());
            }
            _ if !monitor.is_fresh() => return say(503, "The daemon does not answer."),
            "/metrics" => {
                return reply(200, "text/plain; version=0.0.4").body(metrics::text(&view));
            }
            "/api/status" => return reply(200, "application/json").body(view.json()),
            "/" => overview::page(&view),
            _ => match path.strip_prefix("/job/").and_then(|id| id.parse().ok()) {
                Some(id) => job::page(&view, id),
                None => return say(404, "There is no such page."),
            },
        };
        let mut reply = reply(200, "text/html");
        if let Some(token) = linked.filter(|it| self.tokens.viewer(it).is_some()) {
            reply = reply.header(
                header::SET_COOKIE,
                format!("{}={token}; Path=/; HttpOnly; SameSite=Strict", access::COOKIE),
            );
        }
        reply.body(if query.contains_key("part") {
            page.content().0
        } else {
            view.document(&page, path == "/")
        })
    }
}
