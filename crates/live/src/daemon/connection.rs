//! Carries one client's frames to and from the daemon's loop.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::clients::ClientId;
use crate::wire::{LARGEST_REQUEST, Reply, Request, frame_length};

/// The time allowed for a greeting, for the rest of a frame once it has begun, and for a write.
const PATIENCE: Duration = Duration::from_secs(5);

pub enum Incoming {
    Request(Request),
    Garbled(String),
    Closed,
}

/// Ends when the daemon drops the sender of `replies`, having written what was queued.
pub async fn carry(
    id: ClientId,
    stream: UnixStream,
    requests: mpsc::Sender<(ClientId, Incoming)>,
    mut replies: mpsc::Receiver<Reply>,
) {
    let (reader, mut writer) = stream.into_split();
    let read = async {
        let last = match forward(id, BufReader::with_capacity(1024, reader), &requests).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Incoming::Garbled(error.to_string())
            }
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                Incoming::Garbled("no whole message within 5 s".into())
            }
            _ => Incoming::Closed,
        };
        let _ = requests.send((id, last)).await;
        std::future::pending::<()>().await;
    };
    let write = async {
        while let Some(reply) = replies.recv().await {
            if !matches!(timeout(PATIENCE, writer.write_all(&reply.into_frame())).await, Ok(Ok(())))
            {
                let _ = requests.send((id, Incoming::Closed)).await;
                break;
            }
        }
    };
    tokio::select! { () = read => {}, () = write => {} }
}

async fn forward(
    id: ClientId,
    mut reader: BufReader<OwnedReadHalf>,
    requests: &mpsc::Sender<(ClientId, Incoming)>,
) -> io::Result<()> {
    let mut prefix = [timeout(PATIENCE, reader.read_u8()).await??, 0, 0, 0];
    let mut body = Vec::new();
    loop {
        timeout(PATIENCE, async {
            reader.read_exact(&mut prefix[1..]).await?;
            body.resize(frame_length(prefix, LARGEST_REQUEST)?, 0);
            reader.read_exact(&mut body).await
        })
        .await??;
        if requests.send((id, Incoming::Request(Request::from_body(&body)?))).await.is_err() {
            return Ok(());
        }
        prefix[0] = reader.read_u8().await?;
    }
}
