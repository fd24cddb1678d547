//! What the agent and the daemon decide, apart from the order of phases, which is the Scheduler's.
//!
//! Nothing here reads a clock, a socket, a file or a job's memory. Callers pass in counts, messages
//! and the time, so the simulator runs the same code as a live cluster.
#![forbid(unsafe_code)]

pub mod aggregator;
mod controller;
pub mod coordinator;
mod deferral;
pub mod diagnosis;
pub mod findings;
pub mod node;
pub mod record;
pub mod restraint;
pub mod servers;
mod size_hints;
pub mod streams;

/// A burst smaller than this is never held back, listed as a phase or learned from.
pub const SMALL_BURST: u64 = 4 << 20;

/// A connection. A job is known by that of its first agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);
