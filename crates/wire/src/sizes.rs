//! The messages about malleable jobs, and those by which people steer a daemon.

use ebbtide_core::Seconds;
use ebbtide_core::elastic::Sample;
use prost::{Enumeration, Message};
use serde::{Deserialize, Serialize};

pub const MOST_SAMPLES: usize = 64;
pub const MOST_RANKS: u32 = 1 << 20;

/// Sent whenever any of it changes, and after each phase.
#[derive(Clone, PartialEq, Message)]
pub struct Size {
    #[prost(uint32, tag = "1")]
    pub size: u32,
    #[prost(uint32, tag = "2")]
    pub own_size: u32,
    /// Zero while the job takes no orders.
    #[prost(uint32, tag = "3")]
    pub max_size: u32,
    #[prost(message, repeated, tag = "4")]
    pub seats: Vec<Seat>,
    #[prost(message, repeated, tag = "5")]
    pub samples: Vec<SizeSample>,
    #[prost(uint32, tag = "6")]
    pub resizes: u32,
    /// What the last one took.
    #[prost(double, tag = "7")]
    pub resize_s: f64,
    /// The last order that is over, and why it failed if it did.
    #[prost(uint64, tag = "8")]
    pub answered: u64,
    #[prost(string, optional, tag = "9")]
    pub failure: Option<String>,
    #[prost(message, optional, tag = "10")]
    pub pace: Option<Pace>,
    /// The agent has started over, and will answer no earlier order.
    #[prost(bool, tag = "11")]
    pub is_first: bool,
}

/// Ranks that follow each other on one host.
#[derive(Clone, PartialEq, Message)]
pub struct Seat {
    #[prost(string, tag = "1")]
    pub host: String,
    #[prost(uint32, tag = "2")]
    pub cores: u32,
    #[prost(uint32, tag = "3")]
    pub ranks: u32,
}

/// The usual times of an iteration, and of a phase.
#[derive(Clone, Copy, PartialEq, Message, Serialize, Deserialize)]
pub struct SizeSample {
    #[prost(uint32, tag = "1")]
    pub size: u32,
    #[prost(double, tag = "2")]
    pub compute_s: f64,
    #[prost(double, tag = "3")]
    pub communication_s: f64,
    #[prost(double, optional, tag = "4")]
    pub io_s: Option<f64>,
}

/// The job's rhythm at its present size, as its iterations show it.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Pace {
    #[prost(double, tag = "1")]
    pub pause_s: f64,
    #[prost(double, tag = "2")]
    pub duration_s: f64,
    /// From now; zero during a phase.
    #[prost(double, tag = "3")]
    pub next_s: f64,
}

fn is_time(time: f64) -> bool {
    (0.0..1e10).contains(&time)
}

impl SizeSample {
    pub fn is_sound(&self) -> bool {
        (1..=MOST_RANKS).contains(&self.size)
            && [self.compute_s, self.communication_s, self.io_s.unwrap_or(0.0)]
                .into_iter()
                .all(is_time)
    }

    pub fn sample(&self) -> Sample {
        let [compute, communication] = [self.compute_s, self.communication_s].map(Seconds);
        Sample { size: self.size, compute, communication, io: self.io_s.map(Seconds) }
    }

    pub fn of(sample: &Sample) -> Self {
        let (compute_s, communication_s) = (sample.compute.0, sample.communication.0);
        Self { size: sample.size, compute_s, communication_s, io_s: sample.io.map(|io| io.0) }
    }
}

impl Size {
    pub(super) fn is_sound(&self) -> bool {
        let counts = self.seats.iter().flat_map(|seat| [seat.cores, seat.ranks]);
        let pace = self.pace.iter().flat_map(|it| [it.pause_s - 1e-6, it.duration_s, it.next_s]);
        counts.chain([self.size, self.own_size, self.max_size]).all(|count| count <= MOST_RANKS)
            && pace.chain([self.resize_s]).all(is_time)
            && self.samples.len() <= MOST_SAMPLES
            && self.samples.iter().all(SizeSample::is_sound)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum Tenure {
    Lent = 0,
    Own = 1,
}

/// It replaces what is left of the last order.
#[derive(Clone, PartialEq, Message)]
pub struct SizeOrder {
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    #[prost(uint32, tag = "2")]
    pub size: u32,
    #[prost(enumeration = "Tenure", tag = "3")]
    pub tenure: i32,
    /// The iteration; zero for now.
    #[prost(uint64, tag = "4")]
    pub at: u64,
    /// Go back after the work that takes this long at the present size.
    #[prost(double, optional, tag = "5")]
    pub work_s: Option<f64>,
    /// Where all the ranks are to be.
    #[prost(message, repeated, tag = "6")]
    pub places: Vec<Seat>,
}

/// Answered twice: when it is accepted, and when it has been carried out.
#[derive(Clone, PartialEq, Message)]
pub struct Resize {
    /// A name, or the process of a job's `run`.
    #[prost(string, tag = "1")]
    pub job: String,
    #[prost(uint32, tag = "2")]
    pub size: u32,
    #[prost(uint64, tag = "3")]
    pub at: u64,
}

/// Settings to change, by their names in a config.
#[derive(Clone, PartialEq, Message)]
pub struct Switch {
    #[prost(string, optional, tag = "1")]
    pub policy: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub sharing: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub elastic: Option<String>,
    #[prost(bool, optional, tag = "4")]
    pub paused: Option<bool>,
    /// Read the config file again.
    #[prost(bool, tag = "5")]
    pub reload: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    /// Why it was not done.
    #[prost(string, optional, tag = "1")]
    pub refusal: Option<String>,
}
