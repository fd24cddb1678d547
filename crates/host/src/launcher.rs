//! The process on this node that has started an MPI rank.

use std::env;
use std::ffi::OsStr;

use rustix::process::getppid;

use crate::procfs;

/// Launchers set one of these for each rank.
const RANK_VARIABLES: [&str; 4] = ["PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMI_ID"];

fn variable_of(pid: u32, name: &str) -> Option<String> {
    procfs::process(pid)?.environ().ok()?.remove(OsStr::new(name))?.into_string().ok()
}

/// The first ancestor that is not part of this rank, as a wrapper script is. None outside a rank.
pub fn pid() -> Option<u32> {
    let (name, rank) = RANK_VARIABLES.iter().find_map(|name| Some((name, env::var(name).ok()?)))?;
    let mut launcher = getppid()?.as_raw_nonzero().get() as u32;
    while variable_of(launcher, name).as_ref() == Some(&rank) {
        launcher = procfs::parent(launcher)?;
    }
    Some(launcher)
}

/// A variable that differs from node to node. MPICH's launcher gives every rank the first node's value,
/// and keeps the true one for itself.
pub fn node_variable(name: &str) -> Option<String> {
    let own = env::var(name).ok()?;
    let hydra = env::var_os("MPI_LOCALRANKID").and_then(|_| pid());
    hydra.and_then(|launcher| variable_of(launcher, name)).or(Some(own))
}
