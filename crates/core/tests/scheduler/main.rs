//! The Scheduler, driven through ideal storage.

mod drains;
mod orders;
mod properties;
mod rig;
