//! `ebbtide collect`.

use std::process::ExitCode;

use ebbtide_collector::{Enforcement, IdPattern, Settings, lctl, watchdog};
use ebbtide_host::dirs::ServerDir;

use super::serve::LogOptions;
use crate::output::fail;

#[derive(clap::Args)]
#[command(
    after_help = "Run it as root on each object server and each metadata server. It finds the daemon as jobs do, \
    by $EBBTIDE_SERVER or in $EBBTIDE_DIR.\n\nExamples:\n  EBBTIDE_SERVER=head:7600 ebbtide collect\n  \
    ebbtide collect --job-id %j:%u:%H --enforce"
)]
pub struct Options {
    /// A form that job ids have, as in Lustre's jobid_name; it may repeat [default: %j, the server's own jobid_name,
    /// and %e.%u]
    #[arg(long, value_name = "PATTERN")]
    job_id: Vec<IdPattern>,
    /// Turn limits and brakes into TBF rules, for the I/O that no shim governs
    #[arg(long)]
    enforce: bool,
    /// Print the commands that --enforce or --sweep would run, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The fewest requests a second that a rule may allow
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    floor: u32,
    /// Only remove the rules that a collector has left on this server
    #[arg(long, conflicts_with_all = ["enforce", "job_id"])]
    sweep: bool,
    /// Be a collector's watchdog
    #[arg(long, hide = true)]
    watch: bool,
    #[command(flatten)]
    log: LogOptions,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    options.log.start();
    if options.watch {
        watchdog::watch();
    } else if options.sweep {
        lctl::get("version")?;
        if !watchdog::sweep(options.dry_run) {
            return Ok(fail(1, format_args!("some rules could not be removed")));
        }
    } else {
        let enforcement = match (options.dry_run, options.enforce) {
            (true, _) => Enforcement::Dry,
            (_, true) => Enforcement::On,
            _ => Enforcement::Off,
        };
        let settings = Settings { patterns: options.job_id, enforcement, floor: options.floor };
        ebbtide_collector::collect(ServerDir::from_environment(), settings, &*super::stop_flag()?)?;
    }
    Ok(ExitCode::SUCCESS)
}
