//! Who is looking, and so which names they may see.

use std::net::{IpAddr, SocketAddr};

use ebbtide_core::text::stable_hash;
use ebbtide_live::net::Key;
use hyper::HeaderMap;
use hyper::header;

pub const COOKIE: &str = "ebbtide";

pub struct Tokens {
    pub admin: String,
    pub guest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    pub fn viewer(&self, token: &str) -> Option<Viewer> {
        // Hashes first, so that the time taken tells nothing of how much was right.
        let is = |own: &str| stable_hash(own.bytes()) == stable_hash(token.bytes()) && own == token;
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
        let mut cookies = text(header::COOKIE).unwrap_or_default().split(';');
        let remembered = cookies
            .find_map(|it| tokens.viewer(it.trim().strip_prefix(COOKIE)?.strip_prefix('=')?));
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
        remembered.or((address.ip().is_loopback() && is_direct && !is_relayed).then(|| match uid {
            Some(uid) if admins.contains(&uid) => Self::Admin,
            Some(uid) => Self::User(uid),
            None => Self::Guest,
        }))
    }

    pub fn knows(self, uid: u32) -> bool {
        self == Self::Admin || self == Self::User(uid)
    }
}

/// The user whose socket is at the other end of a connection within this host.
pub fn owner_of(peer: SocketAddr, own: SocketAddr) -> Option<u32> {
    // The kernel prints an address as 32-bit words in its own byte order.
    let spelled = |ip: &[u8], port: u16| {
        let words = ip
            .chunks(4)
            .map(|word| format!("{:08X}", u32::from_ne_bytes(word.try_into().unwrap_or_default())));
        format!("{}:{port:04X}", String::from_iter(words))
    };
    ["tcp", "tcp6"].into_iter().find_map(|table| {
        let ends = [peer, own].map(|end| match end.ip() {
            IpAddr::V4(ip) if table == "tcp" => spelled(&ip.octets(), end.port()),
            IpAddr::V4(ip) => spelled(&ip.to_ipv6_mapped().octets(), end.port()),
            IpAddr::V6(ip) => spelled(&ip.octets(), end.port()),
        });
        // Only an established one: a socket that has been closed is listed as root's.
        let (wanted, text) = (
            format!("{} {} 01 ", ends[0], ends[1]),
            std::fs::read_to_string(format!("/proc/net/{table}")).ok()?,
        );
        text.lines().find(|line| line.contains(&wanted))?.split_whitespace().nth(7)?.parse().ok()
    })
}
