//! Reads records of what jobs have done, as other programs write them and as people save them.
//!
//! Nothing here guesses in silence: what cannot be read is refused, with its place and the cause.
#![forbid(unsafe_code)]

pub mod activity;
pub mod darshan;
mod import;
pub mod input;
pub mod job_stats;
mod numbers;
pub mod sacct;
pub mod swf;
mod table;

use ebbtide_core::text::printable;
pub use import::{Import, Kind, LoggedJob, Shared, Skipped, SmallCalls};

/// In words for the user, starting with the file and the place.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(String);

impl ReadError {
    fn new(place: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self(printable(&format!("{place}: {cause}")))
    }
}

/// Why a row cannot be read.
#[derive(Debug)]
enum Fault {
    /// The row is skipped, and counted under this reason.
    Row(String),
    /// The cause would spoil other rows unnoticed, so the file is refused.
    File(String),
}

impl From<&str> for Fault {
    fn from(reason: &str) -> Self {
        Self::Row(reason.into())
    }
}
