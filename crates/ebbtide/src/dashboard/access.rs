//! Who is looking, and so which names they may see.

use std::net::{IpAddr, SocketAddr};

use ebbtide_client::net::Key;
use hyper::HeaderMap;
use hyper::header;
use subtle::ConstantTimeEq;

/// Each token has a cookie of its own, so that the guest's does not replace the admin's.
const COOKIES: [&str; 2] = ["ebbtide", "ebbtide-guest"];

pub struct Tokens {
    pub admin: String,
    pub guest: String,
}

/// Those who may see most come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Viewer {
    Admin,
    User(u32),
    Guest,
}

impl Tokens {
    pub fn of(key: &Key) -> Self {
        let token = |purpose: &[u8]| {
            key.derive(purpose).0[..16].iter().map(|byte| format!("{byte:02x}")).collect()
        };
        Self { admin: token(b"admin"), guest: token(b"guest") }
    }

    /// The value of the header that has a browser remember the token, if it is right.
    pub fn cookie(&self, token: &str) -> Option<String> {
        let name = COOKIES[usize::from(self.viewer(token)? == Viewer::Guest)];
        Some(format!("{name}={token}; Path=/; HttpOnly; SameSite=Strict"))
    }

    fn viewer(&self, token: &str) -> Option<Viewer> {
        let is = |own: &str| bool::from(own.as_bytes().ct_eq(token.as_bytes()));
        is(&self.admin).then_some(Viewer::Admin).or(is(&self.guest).then_some(Viewer::Guest))
    }
}

impl Viewer {
    /// None for someone who may see nothing. `uid` is of a process on this host.
    pub fn of(
        headers: &HeaderMap,
        linked: Option<&str>,
        tokens: &Tokens,
        address: SocketAddr,
        uid: Option<u32>,
        admins: &[u32],
    ) -> Option<Self> {
        let text = |name| headers.get(name).and_then(|it| it.to_str().ok());
        if let Some(token) =
            linked.or(text(header::AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer ")))
        {
            return tokens.viewer(token.trim());
        }
        let cookies = text(header::COOKIE)
            .unwrap_or_default()
            .split(';')
            .filter_map(|it| it.trim().split_once('='));
        let remembered =
            cookies.filter(|(name, _)| COOKIES.contains(name)).filter_map(|it| tokens.viewer(it.1));
        // Any other name could be one that a web page has pointed at this host, or a proxy's.
        let host = text(header::HOST).unwrap_or("localhost");
        let host = host
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(host, |it| it.0);
        let is_direct = host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback());
        let is_relayed =
            ["forwarded", "x-forwarded-for"].iter().any(|name| headers.contains_key(*name));
        let local = (address.ip().is_loopback() && is_direct && !is_relayed).then(|| match uid {
            Some(uid) if admins.contains(&uid) => Self::Admin,
            Some(uid) => Self::User(uid),
            None => Self::Guest,
        });
        remembered.chain(local).min()
    }

    pub fn knows(self, uid: u32) -> bool {
        self == Self::Admin || self == Self::User(uid)
    }
}
