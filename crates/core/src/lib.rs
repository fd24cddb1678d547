//! Ebbtide's model of jobs and storage, and the Scheduler that decides who moves data now.
//!
//! Nothing here reads a clock, a socket or a file. Callers pass in events and the time, so the
//! same code serves a live daemon and a run in virtual time.
#![forbid(unsafe_code)]

pub mod alarms;
pub mod buffering;
pub mod elastic;
pub mod fluid;
pub mod forecast;
pub mod model;
pub mod periodic;
pub mod plan;
pub mod policy;
pub mod scheduler;
pub mod shadow;
pub mod text;
pub mod toml_file;
pub mod trial;
pub mod units;
pub mod written;

pub use model::{Grant, JobId, Past, Phase, Request, Size, TargetId};
pub use scheduler::{Event, Rules, Scheduler, Sharing};
pub use units::{Bytes, Rate, Seconds};
