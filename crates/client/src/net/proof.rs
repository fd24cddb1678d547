//! How each end of a session proves who it is. The server names the method, the client proves
//! itself, and the server answers with its own proof or a refusal.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use prost::Message;
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use super::Munge;
use super::tls::Binding;

#[derive(Clone, PartialEq, Message)]
pub struct Proof {
    #[prost(string, tag = "1")]
    pub method: String,
    #[prost(bytes, tag = "2")]
    pub token: Vec<u8>,
    #[prost(string, optional, tag = "3")]
    pub refusal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Munge,
    /// TLS, with a key from the server directory.
    Key,
}

impl Method {
    pub const CHOICES: &[(&str, Self)] =
        &[("munge", Self::Munge), ("key", Self::Key), ("tls", Self::Key)];
}

ebbtide_core::named_choices!(Method, "method");

#[derive(Clone, Copy)]
pub enum Side {
    Client,
    Server,
}

/// A shared secret.
#[derive(Clone, PartialEq)]
pub struct Key(pub Vec<u8>);

#[derive(Clone)]
pub enum Auth {
    Munge(Munge),
    /// Whoever has it counts as the user of the other end.
    Key(Key),
}

impl Key {
    pub fn random() -> io::Result<Self> {
        let mut bytes = vec![0; 32];
        let filled = SystemRandom::new().fill(&mut bytes);
        filled
            .map(|()| Self(bytes))
            .map_err(|_| io::Error::other("there is no source of randomness"))
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let (file, mut text) = (File::open(path)?, Vec::new());
            ensure!(
                file.metadata()?.mode() & 0o077 == 0,
                "others can read it; run `chmod 600` on it"
            );
            file.take(4096).read_to_end(&mut text)?;
            ensure!(text.trim_ascii().len() >= 32, "it must have at least 32 characters");
            Ok(Self(text.trim_ascii().to_vec()))
        };
        read().with_context(|| format!("cannot use the key {path:?}"))
    }

    /// Of two daemons that make one at once, both end up with the first.
    pub fn read_or_make(path: &Path) -> anyhow::Result<Self> {
        if !path.exists() {
            let text =
                String::from_iter(Self::random()?.0.iter().map(|byte| format!("{byte:02x}")));
            let draft = path.with_extension(&text[..8]);
            let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
            let made = file
                .and_then(|mut file| writeln!(file, "{}", &text).and_then(|()| file.sync_all()));
            let _ = made.as_ref().map(|()| fs::hard_link(&draft, path));
            let _ = fs::remove_file(&draft);
            made.with_context(|| format!("cannot make the key {path:?}"))?;
        }
        Self::read(path)
    }

    pub fn derive(&self, purpose: &[u8]) -> Self {
        Self(hmac::sign(&self.signer(), purpose).as_ref().to_vec())
    }

    fn signer(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }
}

fn claim(side: Side, binding: &Binding) -> Vec<u8> {
    [&b"ebbtide"[..], &[side as u8], binding].concat()
}

impl Auth {
    pub fn challenge(&self) -> Proof {
        let method = if let Self::Munge(_) = self { Method::Munge } else { Method::Key };
        Proof { method: method.to_string(), ..Proof::default() }
    }

    pub fn prove(&self, side: Side, binding: &Binding) -> Result<Proof, String> {
        let token = match self {
            Self::Munge(munge) => munge.encode(&claim(side, binding))?,
            Self::Key(key) => key.derive(&claim(side, binding)).0,
        };
        Ok(Proof { token, ..Proof::default() })
    }

    /// Returns the other end's user.
    pub fn check(&self, side: Side, binding: &Binding, proof: &Proof) -> Result<u32, String> {
        match self {
            Self::Munge(munge) => match munge.decode(&proof.token)? {
                (uid, payload) if payload == claim(side, binding) => Ok(uid),
                _ => Err("the credential was made for another connection".into()),
            },
            Self::Key(key) => hmac::verify(&key.signer(), &claim(side, binding), &proof.token)
                .map(|()| rustix::process::geteuid().as_raw())
                .map_err(|_| "the key is not the daemon's".into()),
        }
    }

    /// The server's part: the client's user or why it is refused, and what to tell it.
    pub fn admit(&self, binding: &Binding, proof: &Proof) -> (Result<u32, String>, Proof) {
        let checked = self.check(Side::Client, binding, proof);
        match checked.and_then(|uid| Ok((uid, self.prove(Side::Server, binding)?))) {
            Ok((uid, own)) => (Ok(uid), own),
            Err(cause) => (Err(cause.clone()), Proof { refusal: Some(cause), ..Proof::default() }),
        }
    }
}
