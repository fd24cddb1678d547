//! Black-box tests of the real binary, with real processes.
//!
//! They assert behaviour and order. Where one must wait, it waits for a condition, with a limit so
//! generous that only a hang reaches it.

mod api;
mod behind;
mod behind_faults;
mod behind_nodes;
mod browser;
mod calls;
mod cluster;
mod collector;
mod commands;
mod compatibility;
mod daemon;
mod differential;
mod failures;
mod hangs;
mod hints;
mod history;
mod hosts;
mod launches;
mod limits;
mod malleable;
mod manual;
mod measuring;
mod meddling;
mod mounts;
mod mpi;
mod operations;
mod osts;
mod owners;
mod pages;
mod plans;
mod programs;
mod protect;
mod real_programs;
mod reports;
mod rules;
mod run;
mod security;
mod shared_files;
mod signals;
mod slurm;
mod stand_in;
mod storage;
mod support;
mod turns;
mod usage;
mod watching;
mod why;
mod write_back;
