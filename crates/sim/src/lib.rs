//! A deterministic discrete-event simulator that drives the daemon's own Scheduler.
//!
//! By default storage is a fluid: bytes move at steady rates between events. A scenario with a
//! `[client]` section has caches, queues, latency and noise too, and runs the agent's and the daemon's
//! other decisions as well. Nothing here reads a clock or a
//! file, and a scenario with its seed always gives the same result.
#![forbid(unsafe_code)]

pub mod advice;
mod backlog;
pub mod bounds;
mod clients;
pub mod delta;
pub mod engine;
mod job_steps;
pub mod outcome;
pub mod planning;
pub mod presets;
mod random;
pub mod replay;
pub mod scenario;
pub mod stop;
pub mod sweep;

pub use engine::{Observer, PhaseRecord, simulate};
pub use outcome::Outcome;
pub use random::Random;
pub use scenario::{Draft, Scenario};

/// Why something that was asked for cannot be done, in words for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl From<ebbtide_core::toml_file::FileError> for Refusal {
    fn from(error: ebbtide_core::toml_file::FileError) -> Self {
        Self(error.to_string())
    }
}

/// Results are the same for the same version, scenario and seed.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
