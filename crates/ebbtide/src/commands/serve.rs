//! `ebbtide serve`.

use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_daemon::config::Config;
use ebbtide_host::dirs::ServerDir;
use tracing_subscriber::filter::LevelFilter;

use crate::policies;

#[derive(clap::Args)]
#[command(
    after_help = "The socket goes in $EBBTIDE_DIR, or else in your runtime directory. SIGHUP \
    reloads the config.\n\nExamples:\n  ebbtide serve --config /etc/ebbtide/ebbtide.toml\n  \
    ebbtide serve --shared"
)]
pub struct Options {
    /// Settings, in TOML [default: policy `auto` on every disk-backed or network file system]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(long, help = policies::help("The policy, in the place of the config's"))]
    policy: Option<String>,
    /// Serve your own jobs on other nodes too. They find the port and its key in $EBBTIDE_DIR, or
    /// else in your home directory
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    log: LogOptions,
    /// Serve only this user, and exit when idle; this is how `run` starts a daemon
    #[arg(long, hide = true)]
    private: bool,
}

#[derive(clap::Args)]
pub struct LogOptions {
    /// Also log each job, and each decision to hold jobs back or let them go; twice, every report
    #[arg(long, short, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Log one JSON object a line
    #[arg(long)]
    log_json: bool,
}

impl LogOptions {
    pub fn start(&self) {
        let level = [LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE]
            [usize::from(self.verbose.min(2))];
        let log = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_max_level(level)
            .with_target(false)
            .log_internal_errors(false);
        if self.log_json { log.json().flatten_event(true).init() } else { log.init() }
    }
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let mut config = options.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    if let Some(text) = &options.policy {
        config.is_policy_given = true;
        config.policy = match policies::is_file(text) {
            true => policies::child::start(text.as_ref())?,
            false => policies::parse(text).map_err(|cause| anyhow::anyhow!("--policy: {cause}"))?,
        };
    }
    if options.shared {
        config.share();
    }
    options.log.start();
    let dir = ServerDir::from_environment();
    if let Some(address) = &config.http {
        config.http_bound = Some(crate::dashboard::start(address, &dir)?);
    }
    ebbtide_daemon::serve(&dir, config, options.private)?;
    Ok(ExitCode::SUCCESS)
}
