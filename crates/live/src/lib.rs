//! The live system under one name, for programs that embed a daemon or talk to one. It only re-exports.

pub use ebbtide_client as client;
pub use ebbtide_client::net;
pub use ebbtide_control::SMALL_BURST;
pub use ebbtide_daemon as daemon;
pub use ebbtide_daemon::config;
pub use ebbtide_history as history;
pub use ebbtide_host::{dirs, mounts, now, own_command, slurm, users, wall_clock};
pub use ebbtide_node::{agent, hints, run};
pub use ebbtide_wire as wire;
pub use ebbtide_wire::status;
