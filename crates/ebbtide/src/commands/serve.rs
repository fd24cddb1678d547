//! `ebbtide serve`.

use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_live::config::Config;
use ebbtide_live::dirs::ServerDir;
use tracing_subscriber::filter::LevelFilter;

#[derive(clap::Args)]
#[command(after_help = "The socket goes in $EBBTIDE_DIR, or else in your runtime directory.")]
pub struct Options {
    /// Settings, in TOML [default: policy `auto` on every disk-backed or network file system]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also log each job, and each decision to hold jobs back or let them go; twice, every report
    #[arg(long, short, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Serve only this user, and exit when idle; this is how `run` starts a daemon
    #[arg(long, hide = true)]
    private: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let config = options.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    let level = [LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE]
        [usize::from(options.verbose.min(2))];
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    ebbtide_live::daemon::serve(&ServerDir::from_environment(), config, options.private)?;
    Ok(ExitCode::SUCCESS)
}
