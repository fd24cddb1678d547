//! The port on which a daemon takes clients from other hosts, and the note that tells them of it.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use ebbtide_client::net::{Auth, Contact, Key, Method, Munge, tls};
use ebbtide_host::dirs::ServerDir;

use super::connection::{Inbox, accept_remote};
use crate::config::Listen;

pub struct Listening {
    listener: TcpListener,
    auth: Auth,
    contact: Contact,
}

/// Dropping it takes the note back.
pub struct Published {
    pub address: String,
    note: PathBuf,
}

impl Listening {
    pub fn bind(dir: &ServerDir, listen: &Listen) -> anyhow::Result<Self> {
        let auth = match listen.method {
            Method::Key => {
                std::fs::create_dir_all(dir.shared()).with_context(|| dir.unusable())?;
                Auth::Key(Key::read_or_make(&dir.key())?)
            }
            Method::Munge => {
                let munge = Munge::at(listen.munge_socket.clone());
                munge
                    .encode(&[])
                    .map_err(|cause| anyhow!("cannot authenticate anyone: {cause}"))?;
                Auth::Munge(munge)
            }
        };
        let listener = TcpListener::bind(&listen.address)
            .with_context(|| format!("cannot listen on {:?}", listen.address))?;
        // Thousands of agents come at once after a restart.
        rustix::net::listen(&listener, i32::MAX)?;
        let bound: SocketAddr = listener.local_addr()?;
        let found = if bound.ip().is_unspecified() {
            format!("{}:{}", dir.host(), bound.port())
        } else {
            bound.to_string()
        };
        let contact = Contact {
            address: listen
                .advertise
                .as_ref()
                .map_or(found, |host| format!("{host}:{}", bound.port())),
            standby: listen.standby,
            uid: Some(rustix::process::geteuid().as_raw()),
            munge_socket: listen.munge_socket.clone(),
            file: None,
        };
        Ok(Self { listener, auth, contact })
    }

    pub fn start(self, dir: &ServerDir, inbox: Inbox) -> anyhow::Result<Published> {
        self.listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        tokio::spawn(accept_remote(listener, tls::server()?.into(), self.auth, inbox));
        let note = self
            .contact
            .publish(dir)
            .with_context(|| format!("cannot write in {:?}", dir.shared()))?;
        Ok(Published { address: self.contact.address, note })
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.note);
    }
}
