//! What a daemon says about itself. The same types go over the wire and into `status --json`.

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
    /// `idle`, `free`, `coordinating` or `let-go`.
    #[prost(string, tag = "5")]
    pub state: String,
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
