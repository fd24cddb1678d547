//! What a job moved and how long it waited.

use ebbtide_core::text::printable;
use ebbtide_core::{Bytes, Seconds};
use serde::Serialize;

use crate::agent::Evidence;

/// The loader and libc do some I/O of their own in every process. Less than this goes unreported.
const NOTABLE: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub name: String,
    pub exit_code: i32,
    pub wall_s: f64,
    pub bytes_written: u64,
    pub bytes_read: u64,
    pub wait_s: f64,
    pub unscheduled_bytes: u64,
    pub phases: Vec<PhaseSummary>,
}

/// Times count from the start of the command.
#[derive(Clone, Debug, Serialize)]
pub struct PhaseSummary {
    pub start_s: f64,
    pub end_s: f64,
    pub bytes: u64,
    pub wait_s: f64,
    pub announced_bytes: Option<u64>,
    pub direction: &'static str,
    pub filesystem: String,
}

/// To the microsecond.
pub(super) fn rounded(time: Seconds) -> f64 {
    (time.0.max(0.0) * 1e6).round() / 1e6
}

/// The part of the `[read, written]` bytes that the shim did not see which went to scheduled files.
/// With no sample to go by, writes are taken to have, and reads not.
pub(super) fn unscheduled_bytes(unseen: [u64; 2], evidence: &Evidence) -> u64 {
    let part = |direction: usize, by_default: f64| {
        let (scheduled, elsewhere) =
            (evidence.scheduled[direction] as f64, evidence.elsewhere[direction] as f64);
        let share = if scheduled + elsewhere > 0.0 {
            scheduled / (scheduled + elsewhere)
        } else {
            by_default
        };
        Some((unseen[direction] as f64 * share) as u64)
            .filter(|bytes| *bytes >= NOTABLE)
            .unwrap_or(0)
    };
    part(0, 0.0) + part(1, 1.0)
}

impl Summary {
    pub fn line(&self) -> String {
        let phases = match self.phases.len() {
            0 => String::new(),
            1 => " in 1 phase".into(),
            count => format!(" in {count} phases"),
        };
        format!(
            "{} wrote {} and read {}{phases}; waited {} of {}",
            printable(&self.name),
            Bytes::from(self.bytes_written),
            Bytes::from(self.bytes_read),
            Seconds(self.wait_s),
            Seconds(self.wall_s),
        )
    }
}
