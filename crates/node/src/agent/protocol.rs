//! What a `run` and its agent tell each other, as one JSON object a line. Both ends are the same
//! program, except that a rank which starts after an upgrade may meet an older agent.

use std::path::PathBuf;

use ebbtide_core::Seconds;
use ebbtide_host::procfs::IoCounters;
use ebbtide_wire::status::Times;
use ebbtide_wire::{JobInfo, Losses, SizeSample, Slots, Usage};
use serde::{Deserialize, Serialize};

use super::{EscapeEvidence, Period};
use crate::hints::Hints;

/// Of a summary.
pub const MOST_PHASES: usize = 100_000;
/// A job starts without a daemon that has not answered by now, as when its directory hangs.
pub const READY_WITHIN: Seconds = Seconds(1.6);

/// What `run` tells an agent as it starts it.
#[derive(Serialize, Deserialize)]
pub struct AgentArgs {
    /// With none, there is no daemon, and `run` gives a timetable.
    pub job: Option<JobInfo>,
    pub hints: Hints,
    /// Standard input is a socket on which several `run`s will call.
    pub is_shared: bool,
}

/// What a `run` tells its agent. Times here are on the host's monotonic clock.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// Comes first, to an agent that has been told to go without a daemon.
    Plan(Slots),
    Started {
        pid: u32,
        at_s: f64,
    },
    Ended {
        exit_code: i32,
        counters: IoCounters,
    },
}

/// What an agent tells a `run`.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// Comes first.
    Memory(PathBuf),
    /// The command may start.
    Ready,
    Warning(String),
    Rescheduled,
    Phase(PhaseSummary),
    Period(Period),
    /// The job goes on without this `run`.
    Bye,
    /// The job is over.
    Done(JobResult),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobResult {
    /// The first that was not zero.
    pub exit_code: i32,
    /// Some member has seen its command end.
    pub is_exit_known: bool,
    pub counters: IoCounters,
    pub started_s: Option<f64>,
    pub evidence: EscapeEvidence,
    pub times: Times,
    pub ranks: u32,
    pub losses: Losses,
    pub sizes: Vec<SizeSample>,
    pub iterations_per_phase: Option<u64>,
    #[serde(default)]
    pub usage: Vec<Usage>,
    /// Why it has waited at its allowances.
    #[serde(default)]
    pub limits: Vec<String>,
}

/// Times count from the start of the command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PhaseSummary {
    pub start_s: f64,
    pub end_s: f64,
    pub bytes: u64,
    pub wait_s: f64,
    pub announced_bytes: Option<u64>,
    pub direction: String,
    pub filesystem: String,
}

pub fn unscheduled(cause: &str) -> String {
    format!("{cause}; the job runs unscheduled")
}
