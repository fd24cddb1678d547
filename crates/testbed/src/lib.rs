//! Contention on one machine, for the demo, the tests and the benchmarks: a file system with a
//! fixed total bandwidth and, if asked, a client cache; a workload generator; and a harness that
//! runs them as real processes.
//!
//! Nothing here knows how Ebbtide schedules. It measures from outside, as a user would.

pub mod behaviour;
mod block;
mod cache;
pub mod calibration;
mod client;
mod filesystem;
pub mod harness;
mod inodes;
mod limiter;
mod metadata;
mod options;
mod timer;
pub mod workload;

pub use filesystem::{Mounted, stored_bytes};
pub use options::TestbedOptions;
