//! The Scheduler, driven through ideal storage.

mod orders;
mod properties;
mod rig;
