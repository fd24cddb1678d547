//! Tries to break Ebbtide's own logic: with faults in virtual time, and with arbitrary input.
//!
//! Nothing here is part of the product, opens a socket or signals a process.
#![forbid(unsafe_code)]

pub mod behind;
pub mod darshan_log;
pub mod faults;
pub mod fuzz;
