//! The library under the commands that need no daemon: it opens scenarios and plans, reads logs, estimates
//! savings and reproduces the papers. It prints nothing, and needs neither tokio, SQLite nor a C compiler.
#![forbid(unsafe_code)]

pub mod advice;
pub mod estimate;
pub mod files;
pub mod logs;
pub mod papers;
pub mod savings;
pub mod trial;
