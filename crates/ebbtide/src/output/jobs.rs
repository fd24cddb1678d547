//! Running jobs as `status`, `top` and the dashboard all put them.

use std::cmp::Ordering;

use ebbtide_core::{Rate, Seconds};
use ebbtide_wire::status::{FilesystemStatus, JobStatus, Status};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    State,
    Name,
    Rate,
    Wait,
    Period,
    Next,
    Calls,
    Lost,
}

impl Order {
    pub const CHOICES: &[(&str, Self)] = &[
        ("state", Self::State),
        ("name", Self::Name),
        ("rate", Self::Rate),
        ("wait", Self::Wait),
        ("period", Self::Period),
        ("next", Self::Next),
        ("calls", Self::Calls),
        ("lost", Self::Lost),
    ];

    /// The most pressing first. Each job comes with the name that it is shown by.
    pub fn compare(self, a: (&str, &JobStatus), b: (&str, &JobStatus)) -> Ordering {
        let key = |job: &JobStatus| match self {
            Self::State => ["writing", "reading", "metadata", "waiting"]
                .iter()
                .position(|it| *it == job.state)
                .unwrap_or(4) as f64,
            Self::Name => 0.0,
            Self::Rate => -job.bytes_per_s,
            Self::Calls => -job.calls_per_s,
            Self::Lost => -job.lost_s,
            Self::Wait => -job.wait_s,
            Self::Period => job.forecast().period_s.unwrap_or(f64::INFINITY),
            Self::Next => next_in(job).unwrap_or(f64::INFINITY),
        };
        key(a.1).total_cmp(&key(b.1)).then_with(|| a.0.cmp(b.0))
    }
}

ebbtide_core::named_choices!(Order, "order");

/// A state as it reads after "is".
pub fn doing(state: &str) -> &str {
    if state == "metadata" { "making metadata calls" } else { state }
}

pub fn next_in(job: &JobStatus) -> Option<f64> {
    job.forecast().next_phases.iter().map(|phase| phase.start_s).find(|start| *start > 0.0)
}

pub fn rate(bytes_per_s: Option<f64>) -> String {
    bytes_per_s.filter(|rate| *rate > 0.0).map_or("-".into(), |rate| Rate(rate).to_string())
}

pub fn time(seconds: Option<f64>) -> String {
    seconds.map_or("-".into(), |it| Seconds(it).to_string())
}

pub fn capacity(filesystem: &FilesystemStatus) -> Option<f64> {
    filesystem.learned_bytes_per_s.or(filesystem.configured_bytes_per_s)
}

/// Of the file systems whose bandwidth is known, and whether that is all of them.
pub fn total_capacity(status: &Status) -> Option<(f64, bool)> {
    let known = status.filesystems.iter().filter_map(capacity).reduce(|a, b| a + b)?;
    Some((known, status.filesystems.iter().all(|it| capacity(it).is_some())))
}

pub fn settings(status: &Status) -> String {
    let mode = match status.mode.as_str() {
        _ if status.paused => ", paused",
        "enforce" => "",
        "trial" => ", on trial",
        _ => ", observing only",
    };
    let elastic = if status.elastic == "none" {
        String::new()
    } else {
        format!(", elastic {}", status.elastic)
    };
    format!(
        "policy {}, sharing {}, max_wait {}{elastic}{mode}",
        status.policy,
        status.sharing,
        Seconds(status.max_wait_s)
    )
}

/// Why a job waits.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Slot,
    /// On a file system, with the ids of the first few jobs whose turn it is.
    Turn(String, Vec<u64>),
}

impl Reason {
    pub fn of(job: &JobStatus, status: &Status) -> Option<Self> {
        let turn = |path: &String| {
            let filesystem = status.filesystems.iter().find(|it| it.path == *path);
            Self::Turn(path.clone(), filesystem.map_or(Vec::new(), |it| it.moving.clone()))
        };
        (job.state == "waiting").then(|| job.waiting_on.as_ref().map_or(Self::Slot, turn))
    }

    /// The part that names others, and where that is.
    pub fn words(&self, name: impl Fn(u64) -> String) -> (String, &str) {
        match self {
            Self::Slot => ("for its slot".into(), ""),
            Self::Turn(path, ids) if ids.is_empty() => ("for its turn".into(), path),
            Self::Turn(path, ids) => (
                format!("behind {}", Vec::from_iter(ids.iter().map(|id| name(*id))).join(", ")),
                path,
            ),
        }
    }
}
