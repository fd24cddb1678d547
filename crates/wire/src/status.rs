//! What a daemon says about itself. The same types go over the wire and into `status --json`.

use ebbtide_core::Seconds;
use ebbtide_core::forecast::{Expected, Rhythm};
use prost::Message;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct Status {
    #[prost(string, tag = "1")]
    pub policy: String,
    #[prost(string, tag = "2")]
    pub mode: String,
    #[prost(string, tag = "3")]
    pub sharing: String,
    #[prost(double, tag = "4")]
    pub max_wait_s: f64,
    /// Started by `run`, for one user, and gone again when idle.
    #[prost(bool, tag = "5")]
    pub private: bool,
    #[prost(uint32, tag = "6")]
    pub pid: u32,
    #[prost(string, tag = "7")]
    pub version: String,
    #[prost(message, repeated, tag = "8")]
    pub filesystems: Vec<FilesystemStatus>,
    #[prost(message, repeated, tag = "9")]
    pub jobs: Vec<JobStatus>,
    /// Only the listed directories are scheduled, and not every file system that jobs touch.
    #[prost(bool, tag = "10")]
    pub listed_only: bool,
    /// The next that the jobs' rhythms foretell.
    #[prost(message, repeated, tag = "11")]
    pub collisions: Vec<Collision>,
    #[prost(message, optional, tag = "12")]
    pub plan: Option<PlanStatus>,
    #[prost(string, tag = "13")]
    pub elastic: String,
    #[prost(message, repeated, tag = "14")]
    pub nodes: Vec<NodeStatus>,
    #[prost(bool, tag = "15")]
    pub paused: bool,
    #[prost(string, tag = "16")]
    pub host: String,
    #[prost(message, required, tag = "17")]
    pub totals: Lifetime,
    /// Where the dashboard is.
    #[prost(string, optional, tag = "18")]
    pub http: Option<String>,
    /// Told only to them.
    #[prost(uint32, repeated, tag = "19")]
    #[serde(skip)]
    pub admins: Vec<u32>,
}

/// Of all jobs, since the daemon started.
#[derive(Clone, Copy, PartialEq, Message, Serialize)]
pub struct Lifetime {
    #[prost(uint64, tag = "1")]
    pub bytes_written: u64,
    #[prost(uint64, tag = "2")]
    pub bytes_read: u64,
    #[prost(double, tag = "3")]
    pub wait_s: f64,
    #[prost(uint64, tag = "4")]
    pub phases: u64,
    #[prost(uint64, tag = "5")]
    pub jobs_finished: u64,
    #[prost(uint64, tag = "6")]
    pub refusals: u64,
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct NodeStatus {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub cores: u64,
    /// By jobs, as their own or on loan.
    #[prost(uint64, tag = "3")]
    pub held: u64,
}

#[derive(Clone, Copy, PartialEq, Message, Serialize)]
pub struct Malleable {
    #[prost(uint32, tag = "1")]
    pub size: u32,
    #[prost(uint32, tag = "2")]
    pub own_size: u32,
    #[prost(uint32, tag = "3")]
    pub max_size: u32,
    #[prost(uint32, tag = "4")]
    pub resizes: u32,
    #[prost(double, tag = "5")]
    pub lent_core_s: f64,
    #[prost(uint64, tag = "6")]
    pub shifts: u64,
    /// For how long the phases that were shifted apart were foretold to overlap.
    #[prost(double, tag = "7")]
    pub avoided_s: f64,
}

/// Times count from now.
#[derive(Clone, PartialEq, Message, Serialize)]
pub struct Collision {
    #[prost(double, tag = "1")]
    pub start_s: f64,
    #[prost(double, tag = "2")]
    pub end_s: f64,
    #[prost(string, tag = "3")]
    pub filesystem: String,
    #[prost(string, repeated, tag = "4")]
    pub jobs: Vec<String>,
    /// How many jobs of other users take part.
    #[prost(uint32, tag = "5")]
    pub others: u32,
}

#[derive(Clone, Copy, PartialEq, Message, Serialize)]
pub struct PlanStatus {
    #[prost(double, tag = "1")]
    pub period_s: f64,
    #[prost(double, tag = "2")]
    pub system_efficiency: f64,
    #[prost(double, tag = "3")]
    pub max_dilation: f64,
    /// Those that follow it.
    #[prost(uint32, tag = "4")]
    pub jobs: u32,
}

/// All is absent for a job that is not periodic.
#[derive(Clone, PartialEq, Message, Serialize)]
pub struct Forecast {
    #[prost(double, optional, tag = "1")]
    pub period_s: Option<f64>,
    #[prost(double, optional, tag = "2")]
    pub phase_bytes: Option<f64>,
    #[prost(double, optional, tag = "3")]
    pub phase_duration_s: Option<f64>,
    /// From 0 to 1.
    #[prost(double, optional, tag = "4")]
    pub confidence: Option<f64>,
    /// Of smaller phases between the large ones.
    #[prost(double, optional, tag = "5")]
    pub minor_period_s: Option<f64>,
    #[prost(message, repeated, tag = "6")]
    pub next_phases: Vec<NextPhase>,
}

#[derive(Clone, Copy, PartialEq, Message, Serialize)]
pub struct NextPhase {
    #[prost(double, tag = "1")]
    pub start_s: f64,
    #[prost(double, tag = "2")]
    pub end_s: f64,
    #[prost(double, tag = "3")]
    pub bytes: f64,
}

impl Forecast {
    /// The next phases are timed from `origin`.
    pub fn new(rhythm: Option<Rhythm>, next: &[Expected], origin: Seconds) -> Self {
        let main = rhythm.map(|rhythm| rhythm.main);
        let phase = |it: &Expected| NextPhase {
            start_s: (it.time.start - origin).0,
            end_s: (it.time.end - origin).0,
            bytes: it.bytes.0,
        };
        Self {
            period_s: main.map(|it| it.period.0),
            phase_bytes: main.map(|it| it.volume.0),
            phase_duration_s: main.map(|it| it.duration.0),
            confidence: main.map(|it| it.confidence),
            minor_period_s: rhythm.and_then(|it| it.minor).map(|it| it.period.0),
            next_phases: next.iter().map(phase).collect(),
        }
    }
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct FilesystemStatus {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(double, optional, tag = "2")]
    pub configured_bytes_per_s: Option<f64>,
    /// What jobs last achieved together when storage was what held them up.
    #[prost(double, optional, tag = "3")]
    pub learned_bytes_per_s: Option<f64>,
    /// What scheduled phases move now.
    #[prost(double, tag = "4")]
    pub bytes_per_s: f64,
    /// `idle`, `free`, `slowed`, `coordinating`, `let-go` or `planned`.
    #[prost(string, tag = "5")]
    pub state: String,
    /// The ids of the first few jobs whose turn it is.
    #[prost(uint64, repeated, tag = "6")]
    pub moving: Vec<u64>,
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct JobStatus {
    #[prost(string, tag = "1")]
    pub name: String,
    /// `computing`, `waiting`, `writing` or `reading`.
    #[prost(string, tag = "2")]
    pub state: String,
    #[prost(uint32, tag = "3")]
    pub uid: u32,
    /// Of the job's `ebbtide run`.
    #[prost(uint32, tag = "4")]
    pub pid: u32,
    /// Those moving data.
    #[prost(uint32, tag = "5")]
    pub processes: u32,
    #[prost(double, tag = "6")]
    pub bytes_per_s: f64,
    #[prost(uint64, tag = "7")]
    pub bytes_written: u64,
    #[prost(uint64, tag = "8")]
    pub bytes_read: u64,
    #[prost(double, tag = "9")]
    pub wait_s: f64,
    /// Threads that call MPI.
    #[prost(uint32, tag = "10")]
    pub ranks: u32,
    #[prost(message, required, tag = "11")]
    #[serde(flatten)]
    pub times: Times,
    #[prost(message, optional, tag = "12")]
    pub last_period: Option<Times>,
    /// Its times count from now.
    #[prost(message, required, tag = "13")]
    #[serde(flatten)]
    pub forecast: Forecast,
    /// It follows a timetable.
    #[prost(bool, tag = "14")]
    pub planned: bool,
    #[prost(message, optional, tag = "15")]
    pub malleable: Option<Malleable>,
    #[prost(uint32, tag = "16")]
    pub nodes: u32,
    #[prost(uint64, optional, tag = "17")]
    pub slurm_job_id: Option<u64>,
    /// By a rule, or because it is near its time limit.
    #[prost(bool, tag = "18")]
    pub exempt: bool,
    #[prost(double, tag = "19")]
    pub weight: f64,
    /// Its own, for as long as this daemon runs.
    #[prost(uint64, tag = "20")]
    pub id: u64,
    /// The file system on which it waits for its turn; a planned job waits for its slot instead.
    #[prost(string, optional, tag = "21")]
    pub waiting_on: Option<String>,
}

/// How a job has spent its time. Waiting for a turn is part of I/O.
#[derive(Clone, Copy, PartialEq, Message, Serialize, Deserialize)]
pub struct Times {
    #[prost(double, tag = "1")]
    pub compute_s: f64,
    #[prost(double, tag = "2")]
    pub communication_s: f64,
    #[prost(double, tag = "3")]
    pub io_s: f64,
}
