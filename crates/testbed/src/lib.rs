//! Contention on one machine, for the demo, the tests and the benchmarks: a file system with a
//! fixed total bandwidth, a workload generator, and a stage that runs them as real processes.
//!
//! Nothing here knows how Ebbtide schedules. It measures from outside, as a user would.

mod block;
pub mod calibration;
mod filesystem;
mod inodes;
mod limiter;
pub mod stage;
pub mod workload;

pub use filesystem::Mounted;
