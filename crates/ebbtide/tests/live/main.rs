//! Black-box tests of the real binary, with real processes.
//!
//! They assert behaviour and order. Where one must wait, it waits for a condition, with a limit so
//! generous that only a hang reaches it.

mod api;
mod calls;
mod commands;
mod daemon;
mod failures;
mod hints;
mod history;
mod malleable;
mod measuring;
mod mpi;
mod plans;
mod programs;
mod run;
mod stand_in;
mod support;
mod turns;
