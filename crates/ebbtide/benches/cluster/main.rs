//! Measures one daemon under a cluster's load, its recovery, and what observing foretells.
//!
//! `cargo bench --bench cluster -- [--runs N] [--minutes M] [CASE…]`. All of it is on loopback.

mod audience;
#[path = "../live/cases.rs"]
mod cases;
mod history;
mod load;
mod network;
mod observing;
mod osts;

use std::path::Path;

use cases::{Cases, Figure};
use clap::Parser;
use ebbtide_live::dirs::ServerDir;
use ebbtide_live::net::Contact;
use ebbtide_testbed::harness::Harness;
use rustix::process::{Resource, getrlimit, setrlimit};

const PROGRAM: &str = env!("CARGO_BIN_EXE_ebbtide");
const LISTENING: &str = "listen = '127.0.0.1:0'\nauth.method = 'key'\n";

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    cases: Cases,
    /// Of the load from 10,000 agents
    #[arg(long, default_value = "10")]
    minutes: f64,
    /// In the history that is asked about, over 90 days
    #[arg(long, default_value = "9000000")]
    jobs: u32,
}

fn contact(harness: &Harness) -> Contact {
    Contact::all(&ServerDir::at(&harness.server_dir())).remove(0)
}

fn main() -> anyhow::Result<std::process::ExitCode> {
    let (options, program) = (Options::parse(), Path::new(PROGRAM));
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;
    options.cases.case("waiting/scheduler", || Ok(load::deciding(1000)))?;
    options.cases.case("osts", || Ok(osts::cost()))?;
    options.cases.case("waiting/2", || load::waiting(program, 2, 0))?;
    options.cases.case("waiting/1000", || load::waiting(program, 1000, 0))?;
    options.cases.case("waiting/watched", || load::waiting(program, 1000, 10))?;
    network::measure(&options.cases, program)?;
    observing::measure(&options.cases, program)?;
    history::measure(&options.cases, program, options.jobs)?;
    options.cases.case("load", || load::crowd(program, options.minutes * 60.0))?;
    Ok(options.cases.exit_code())
}
