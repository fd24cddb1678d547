//! A job's side of Ebbtide: the supervisor behind `ebbtide run`, and the agent beside it.
//!
//! Nothing here decides an order. And nothing here may fail a job: whatever goes wrong ends in a warning,
//! and the job runs unscheduled.

pub mod agent;
pub mod hints;
pub mod run;
