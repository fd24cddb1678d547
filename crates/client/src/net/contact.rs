//! Where daemons on other hosts are: from the environment, or from notes in a shared directory.

use std::io::{self, Read};
use std::path::PathBuf;
use std::{env, fs};

use ebbtide_host::dirs::{ServerDir, variable};
use serde::{Deserialize, Serialize};

pub const SERVER_VARIABLE: &str = "EBBTIDE_SERVER";
const MOST_CONTACTS: usize = 16;
const SUFFIX: &str = "contact";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    /// A host and a port.
    pub address: String,
    /// Standbys are tried last.
    #[serde(default)]
    pub standby: bool,
    /// The daemon's user, who is believed to be one as root and the client's own user are.
    pub uid: Option<u32>,
    pub munge_socket: Option<PathBuf>,
    /// The note that it is from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

impl Contact {
    /// In the order to try. The environment's replace any notes.
    pub fn all(dir: &ServerDir) -> Vec<Self> {
        let mut contacts = Self::named();
        if contacts.is_empty() {
            let paths = fs::read_dir(dir.shared())
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            contacts.extend(
                paths
                    .filter(|path| path.extension() == Some(SUFFIX.as_ref()))
                    .filter_map(Self::read),
            );
            contacts.sort_by_key(|contact| (contact.standby, contact.file.clone()));
        }
        contacts.truncate(MOST_CONTACTS);
        for contact in &mut contacts {
            contact.munge_socket = variable("EBBTIDE_MUNGE_SOCKET").or(contact.munge_socket.take());
        }
        contacts
    }

    pub fn named() -> Vec<Self> {
        let uid = env::var("EBBTIDE_DAEMON_USER")
            .ok()
            .and_then(|user| ebbtide_host::users::uid_of(&user));
        let list = env::var(SERVER_VARIABLE).unwrap_or_default();
        let addresses = list.split([',', ' ']).filter(|address| !address.is_empty());
        addresses.map(|address| Self { address: address.into(), uid, ..Self::default() }).collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        let mut text = String::new();
        fs::File::open(&path).ok()?.take(4096).read_to_string(&mut text).ok()?;
        Some(Self { file: Some(path), ..toml::from_str(&text).ok()? })
    }

    /// Returns the note's path.
    pub fn publish(&self, dir: &ServerDir) -> io::Result<PathBuf> {
        fs::create_dir_all(dir.shared())?;
        let [draft, path] =
            ["draft", SUFFIX].map(|end| dir.shared().join(format!("{}.{end}", dir.host())));
        fs::write(&draft, toml::to_string(self).map_err(io::Error::other)?)?;
        fs::rename(&draft, &path).map(|()| path)
    }
}
