//! The settings that a site with many hosts and users needs.

use std::path::PathBuf;

use ebbtide_client::net::Method;
use ebbtide_core::toml_file::{FileError, TomlFile};
use ebbtide_core::written::{Count, Number};
use ebbtide_host::users;
use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

/// Of a weight, and of its inverse.
const HEAVIEST: u32 = 100;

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

/// It applies to a job that matches all that it gives.
#[derive(Clone, Debug)]
pub struct Rule {
    pub uid: Option<u32>,
    pub name: Option<WildMatch>,
    pub exempt: bool,
    pub weight: f64,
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
#[serde(deny_unknown_fields, expecting = "a [[rule]] section")]
pub(super) struct RuleTable {
    user: Option<Spanned<User>>,
    name: Option<String>,
    exempt: Option<bool>,
    weight: Option<Spanned<Number<HEAVIEST>>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a user's name or number")]
pub(super) enum User {
    Number(u32),
    Name(String),
}

/// Accounts come and go, and a daemon must still start after one has gone.
pub(super) fn uid(
    file: &TomlFile,
    user: &Spanned<User>,
    warnings: &mut Vec<String>,
) -> Option<u32> {
    match user.get_ref() {
        User::Number(uid) => Some(*uid),
        User::Name(name) => users::uid_of(name).or_else(|| {
            let cause = format!("there is no user {name:?}, so this is left out");
            warnings.push(file.error(user.span(), &cause).to_string());
            None
        }),
    }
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

impl RuleTable {
    /// None if its user does not exist.
    pub fn resolve(
        self,
        file: &TomlFile,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Rule>, FileError> {
        if let Some(weight) =
            self.weight.as_ref().filter(|it| it.get_ref().0 * f64::from(HEAVIEST) < 1.0)
        {
            return Err(file.error(weight.span(), "a weight is from 0.01 to 100"));
        }
        let uid = self.user.map(|user| uid(file, &user, warnings));
        Ok((uid != Some(None)).then(|| Rule {
            uid: uid.flatten(),
            name: self.name.map(|pattern| WildMatch::new(pattern.trim())),
            exempt: self.exempt.unwrap_or(false),
            weight: self.weight.map_or(1.0, |weight| weight.get_ref().0),
        }))
    }
}
