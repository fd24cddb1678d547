//! What a job has lost to others, for its summary.

use prost::{Enumeration, Message};
use serde::{Deserialize, Serialize};

/// All that the daemon has counted for the job so far.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct Losses {
    /// The largest first.
    #[prost(message, repeated, tag = "1")]
    pub lost_to: Vec<Loss>,
    #[prost(message, repeated, tag = "2")]
    pub gave_up: Vec<GaveUp>,
}

/// Time that the job's phases spent waiting for another job, or sharing storage with it.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct Loss {
    /// None stands for other users' jobs, and for all beyond the first few.
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(double, tag = "2")]
    pub lost_s: f64,
}

/// The job met others on a file system, and was not coordinated with them.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct GaveUp {
    #[prost(string, tag = "1")]
    pub filesystem: String,
    #[prost(enumeration = "Reason", tag = "2")]
    pub reason: i32,
    #[prost(double, tag = "3")]
    pub for_s: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, Serialize)]
#[serde(rename_all = "kebab-case")]
#[repr(i32)]
pub enum Reason {
    OutsideTraffic = 0,
    NoGain = 1,
    TooSlowToTry = 2,
}

impl Reason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::OutsideTraffic => "traffic outside Ebbtide took much of what a held job gave up",
            Self::NoGain => "holding one job back did not speed the others up",
            Self::TooSlowToTry => "the storage is so slow or busy that a trial would cost too much",
        }
    }
}
