//! Accepts clients, has those from other hosts prove who they are, and carries their frames to and
//! from the daemon's loop.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbtide_client::net::{Auth, Proof, tls, tune};
use ebbtide_wire::{LARGEST_REQUEST, Request, SILENT_FOR, frame_length, framed};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::ClientId;

/// The time allowed for a handshake, for a greeting, for the rest of a frame, and for a write.
const PATIENCE: Duration = Duration::from_secs(5);
/// A client that lets this many replies pile up is cut off. Its agent reconnects.
const QUEUED_REPLIES: usize = 256;
/// Of connections that have yet to prove anything: from one address, and in all.
const MOST_STRANGERS: (u32, u32) = (256, 4096);
/// Of one client's messages: each second, and at once.
const MOST_MESSAGES: (f64, f64) = (2000.0, 4000.0);

pub enum Incoming {
    Opened { uid: u32, peer: Option<IpAddr>, outbox: Outbox },
    Request(Box<Request>),
    Garbled(String),
    Closed,
}

/// Of frames, since a channel keeps room for 32 of what it carries, and a reply is large.
pub type Outbox = mpsc::Sender<Box<[u8]>>;
pub type Inbox = mpsc::Sender<(ClientId, Incoming)>;

async fn pause_after(error: io::Error) {
    tracing::warn!(%error, "cannot accept a client");
    sleep(Duration::from_millis(100)).await;
}

pub async fn accept_local(listener: UnixListener, inbox: Inbox) {
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((peer, stream)) => {
                drop(tokio::spawn(carry(stream, peer.uid(), None, inbox.clone())))
            }
            Err(error) => pause_after(error).await,
        }
    }
}

/// By address; with none, all of them.
type Strangers = Arc<Mutex<HashMap<Option<IpAddr>, u32>>>;

fn count(strangers: &Strangers, peer: IpAddr, change: i32) -> (u32, u32) {
    let mut counts = strangers.lock().expect("no holder panics");
    let [own, all] = [Some(peer), None].map(|key| {
        let count = counts.remove(&key).unwrap_or(0).saturating_add_signed(change);
        counts.extend((count > 0).then_some((key, count)));
        count
    });
    (own, all)
}

pub async fn accept_remote(listener: TcpListener, acceptor: TlsAcceptor, auth: Auth, inbox: Inbox) {
    let (strangers, complained) = (Strangers::default(), Arc::new(Mutex::new(None::<Instant>)));
    loop {
        let (tcp, peer) = match listener.accept().await {
            Ok((tcp, peer)) => (tcp, peer.ip().to_canonical()),
            Err(error) => {
                pause_after(error).await;
                continue;
            }
        };
        let (own, all) = count(&strangers, peer, 1);
        let shared =
            (acceptor.clone(), auth.clone(), inbox.clone(), strangers.clone(), complained.clone());
        tokio::spawn(async move {
            let (acceptor, auth, inbox, strangers, complained) = shared;
            let admitted = if own > MOST_STRANGERS.0 || all > MOST_STRANGERS.1 {
                Err(io::Error::other("too many connections are in their handshake"))
            } else {
                timeout(PATIENCE, Box::pin(admit(tcp, acceptor, auth)))
                    .await
                    .unwrap_or_else(|late| Err(late.into()))
            };
            count(&strangers, peer, -1);
            match admitted {
                Ok((stream, uid)) => carry(stream, uid, Some(peer), inbox).await,
                // Strangers must not be able to fill the log.
                Err(error) => {
                    let mut last = complained.lock().expect("no holder panics");
                    if last.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) {
                        *last = Some(Instant::now());
                        tracing::warn!(%peer, cause = ?error.to_string(), "refused a connection");
                    }
                }
            }
        });
    }
}

type Secure = Box<tokio_rustls::server::TlsStream<TcpStream>>;

async fn admit(tcp: TcpStream, acceptor: TlsAcceptor, auth: Auth) -> io::Result<(Secure, u32)> {
    tune(&tcp)?;
    let mut stream = Box::new(acceptor.accept(tcp).await?);
    let binding = tls::binding(stream.get_ref().1)?;
    stream.write_all(&framed(&auth.challenge())).await?;
    let first = stream.read_u8().await?;
    let proof = Proof::decode(&*rest_of_frame(&mut stream, first).await?)?;
    let (verdict, answer) = match auth {
        Auth::Key(_) => auth.admit(&binding, &proof),
        Auth::Munge(_) => tokio::task::spawn_blocking(move || auth.admit(&binding, &proof)).await?,
    };
    stream.write_all(&framed(&answer)).await?;
    Ok((stream, verdict.map_err(io::Error::other)?))
}

async fn rest_of_frame(reader: &mut (impl AsyncRead + Unpin), first: u8) -> io::Result<Vec<u8>> {
    let mut prefix = [first, 0, 0, 0];
    reader.read_exact(&mut prefix[1..]).await?;
    let mut body = vec![0; frame_length(prefix, LARGEST_REQUEST)?];
    reader.read_exact(&mut body).await.map(|_| body)
}

/// Ends when the daemon drops the client's outbox, having written what was queued.
async fn carry(stream: impl AsyncRead + AsyncWrite, uid: u32, peer: Option<IpAddr>, inbox: Inbox) {
    static CONNECTIONS: AtomicU64 = AtomicU64::new(1);
    let id = ClientId(CONNECTIONS.fetch_add(1, Relaxed));
    let (outbox, mut replies): (Outbox, _) = mpsc::channel(QUEUED_REPLIES);
    let _ = inbox.send((id, Incoming::Opened { uid, peer, outbox })).await;
    let (reader, mut writer) = tokio::io::split(stream);
    let read = async {
        let last = match forward(id, BufReader::with_capacity(512, reader), peer.is_some(), &inbox)
            .await
        {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Incoming::Garbled(error.to_string())
            }
            _ => Incoming::Closed,
        };
        let _ = inbox.send((id, last)).await;
        std::future::pending::<()>().await;
    };
    let write = async {
        while let Some(frame) = replies.recv().await {
            let mut bytes = frame.into_vec();
            while let Ok(more) = replies.try_recv() {
                bytes.extend(more);
            }
            let sent = timeout(PATIENCE, async {
                writer.write_all(&bytes).await.and(writer.flush().await)
            });
            if !matches!(sent.await, Ok(Ok(()))) {
                let _ = inbox.send((id, Incoming::Closed)).await;
                break;
            }
        }
    };
    tokio::select! { () = read => {}, () = write => {} }
}

async fn forward(
    id: ClientId,
    mut reader: impl AsyncRead + Unpin,
    is_remote: bool,
    inbox: &Inbox,
) -> io::Result<()> {
    let broken = |rule: &str| io::Error::new(io::ErrorKind::InvalidData, rule);
    let late = |_| broken("no whole message within 5 s");
    let mut first = timeout(PATIENCE, reader.read_u8()).await.map_err(late)??;
    let (mut is_agent, mut allowance, mut counted_at) = (false, MOST_MESSAGES.1, Instant::now());
    loop {
        let request = Request::from_body(
            &timeout(PATIENCE, rest_of_frame(&mut reader, first)).await.map_err(late)??,
        )?;
        let elapsed = std::mem::replace(&mut counted_at, Instant::now()).elapsed().as_secs_f64();
        allowance = MOST_MESSAGES.1.min(allowance + elapsed * MOST_MESSAGES.0) - 1.0;
        if allowance < 0.0 {
            return Err(broken(&format!(
                "it sends more than {} messages a second",
                MOST_MESSAGES.0
            )));
        }
        is_agent |= matches!(&request, Request::Hello(hello) if hello.job.is_some());
        if inbox.send((id, Incoming::Request(request.into()))).await.is_err() {
            return Ok(());
        }
        first = match is_remote && is_agent {
            true => timeout(SILENT_FOR, reader.read_u8()).await??,
            false => reader.read_u8().await?,
        };
    }
}
