//! One module for each command. An error returned from one is bad input, and exits with 2.

pub mod advise;
pub mod agent;
pub mod behind;
pub mod calibrate;
pub mod collect;
pub mod compare;
pub mod dashboard;
pub mod delta;
pub mod demo;
pub mod doctor;
pub mod forecast;
pub mod history;
pub mod import;
pub mod limit;
pub mod manual;
pub mod mpicc;
pub mod plan;
pub mod profile;
pub mod report;
pub mod reproduce;
pub mod resize;
pub mod run;
pub mod savings;
pub mod scenario;
pub mod sdk;
pub mod serve;
pub mod simulate;
pub mod slurm;
pub mod status;
pub mod steer;
pub mod store;
pub mod testbed;
pub mod top;
pub mod why;
pub mod workload;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// The status of a command that was interrupted and has cleaned up.
const INTERRUPTED: u8 = 130;

/// A flag that is set, in place of dying, when the user asks this process to stop.
fn stop_flag() -> std::io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}
