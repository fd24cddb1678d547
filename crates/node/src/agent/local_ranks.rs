//! Brings together the `run`s that one launcher has started on this host, as one job.
//!
//! They meet at an abstract socket named after the launcher. Whoever binds it first starts the
//! agent and hands it the socket, which is gone with the agent.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::{env, fs, io};

use ebbtide_core::text::stable_hash;
use ebbtide_host::dirs::DIR_VARIABLE;
use ebbtide_host::{launcher, slurm};
use rustix::process::geteuid;

/// Where this `run` meets the other local ranks, if it is a rank or has a key. Ranks that are given different names
/// stay apart.
pub fn address(given_name: Option<&str>, key: &str) -> Option<SocketAddr> {
    // Slurm may end all that a step has started when the step ends, so steps share no agent.
    let place = match key {
        "" => launcher::pid()?.to_string(),
        key => format!("{key:?} {:?} {}", slurm::step_key(), slurm::node_name()),
    };
    let facts = (
        place,
        fs::read_link("/proc/self/ns/pid").ok(),
        ["PMIX_NAMESPACE", DIR_VARIABLE].map(env::var_os),
        given_name,
    );
    let key = stable_hash(format!("{facts:?}").bytes());
    SocketAddr::from_abstract_name(format!("ebbtide-{}-{key:016x}", geteuid().as_raw())).ok()
}

/// A stream to the local ranks' agent, and the socket to hand to that agent if it is yet to be started.
pub fn meet(address: &SocketAddr) -> io::Result<(UnixStream, Option<UnixListener>)> {
    let listener = match UnixListener::bind_addr(address) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => None,
        bound => Some(bound?),
    };
    let stream = UnixStream::connect_addr(address)?;
    if is_own_user(&stream) { Ok((stream, listener)) } else { Err(io::ErrorKind::AddrInUse.into()) }
}

/// Anyone can bind or call an abstract socket, so both ends check.
pub fn is_own_user(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
}
