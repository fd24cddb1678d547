//! Questions about finished jobs, and their answers.

use prost::Message;
use serde::Serialize;

use crate::{LoggedPhase, SizeSample};

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct PastJob {
    /// Rises with each job that a host records.
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, tag = "3")]
    pub uid: u32,
    /// Unknown if its agent was lost.
    #[prost(sint32, optional, tag = "4")]
    pub exit_code: Option<i32>,
    /// Since the start of 1970.
    #[prost(double, tag = "5")]
    pub started_at_s: f64,
    #[prost(double, tag = "6")]
    pub wall_s: f64,
    #[prost(uint64, tag = "7")]
    pub bytes_written: u64,
    #[prost(uint64, tag = "8")]
    pub bytes_read: u64,
    #[prost(double, tag = "9")]
    pub wait_s: f64,
    /// The most that moved data at once.
    #[prost(uint32, tag = "10")]
    pub processes: u32,
    #[prost(uint64, tag = "11")]
    pub phase_count: u64,
    #[prost(double, optional, tag = "12")]
    pub period_s: Option<f64>,
    /// The latest, in order.
    #[prost(message, repeated, tag = "13")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<LoggedPhase>,
    /// Of a malleable job.
    #[prost(message, repeated, tag = "14")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<SizeSample>,
    #[prost(uint32, tag = "15")]
    pub nodes: u32,
    #[prost(uint64, optional, tag = "16")]
    pub slurm_job_id: Option<u64>,
    /// It could be held, for some of its run.
    #[prost(bool, tag = "17")]
    pub enforced: bool,
    #[prost(string, repeated, tag = "18")]
    pub filesystems: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Query {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    /// Only jobs that ended after this time.
    #[prost(double, optional, tag = "2")]
    pub since_s: Option<f64>,
    #[prost(uint32, tag = "3")]
    pub most: u32,
    #[prost(bool, tag = "4")]
    pub with_phases: bool,
    /// Only jobs with a lower id.
    #[prost(int64, optional, tag = "5")]
    pub before: Option<i64>,
    /// The running jobs so far, in the place of finished ones.
    #[prost(bool, tag = "6")]
    pub running: bool,
    /// Also try whether the history can be written.
    #[prost(bool, tag = "7")]
    pub tries_writing: bool,
}

/// Some of the jobs that a query asks for, the latest first. The last page is empty.
#[derive(Clone, PartialEq, Message)]
pub struct Page {
    #[prost(message, repeated, tag = "1")]
    pub jobs: Vec<PastJob>,
    #[prost(string, optional, tag = "2")]
    pub error: Option<String>,
    /// Why jobs that end are not being put on record.
    #[prost(string, optional, tag = "3")]
    pub warning: Option<String>,
}
