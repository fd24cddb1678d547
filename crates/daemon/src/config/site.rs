//! The settings that a site with many hosts and users needs.

use std::path::PathBuf;

use ebbtide_client::net::Method;
use ebbtide_core::toml_file::{FileError, TomlFile};
use ebbtide_core::written::Count;
use ebbtide_host::users;
use serde::Deserialize;
use toml::Spanned;

#[derive(Clone, Debug, PartialEq)]
pub struct Listen {
    pub address: String,
    /// The host that clients are told to call.
    pub advertise: Option<String>,
    pub standby: bool,
    pub method: Method,
    pub munge_socket: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_user: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [auth] section")]
pub(super) struct AuthTable {
    pub method: Method,
    pub munge_socket: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [limits] section")]
pub(super) struct LimitsTable {
    connections: Option<Count<10_000_000>>,
    connections_per_user: Option<Count<10_000_000>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a name or a number")]
pub(super) enum User {
    Number(u32),
    Name(String),
}

/// Of a user or a group. Those come and go, and a daemon must still start after one has gone.
pub(super) fn number(
    file: &TomlFile,
    given: &Spanned<User>,
    (noun, look_up): (&str, fn(&str) -> Option<u32>),
    warnings: &mut Vec<String>,
) -> Option<u32> {
    match given.get_ref() {
        User::Number(number) => Some(*number),
        User::Name(name) => look_up(name).or_else(|| {
            let cause = format!("there is no {noun} {name:?}, so this is left out");
            warnings.push(file.error(given.span(), &cause).to_string());
            None
        }),
    }
}

pub(super) fn uid(
    file: &TomlFile,
    user: &Spanned<User>,
    warnings: &mut Vec<String>,
) -> Option<u32> {
    number(file, user, ("user", users::uid_of), warnings)
}

pub(super) fn address(
    file: &TomlFile,
    given: &Spanned<String>,
    example: &str,
) -> Result<String, FileError> {
    let address = given.get_ref().trim();
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(address.into()),
        _ => {
            Err(file
                .error(given.span(), &format!("write an address and a port, such as {example:?}")))
        }
    }
}

impl LimitsTable {
    pub fn resolve(&self) -> Limits {
        let count =
            |given: Option<Count<10_000_000>>, usual| given.map_or(usual, |count| count.0 as usize);
        Limits {
            connections: count(self.connections, 50_000),
            connections_per_user: count(self.connections_per_user, 20_000),
        }
    }
}
