//! `ebbtide doctor`: tries each part of the set-up for real, and measures a mount if asked.

mod check;
mod cluster;
mod lustre;
mod mount;
mod setup;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use check::{CheckResult, describe};
use ebbtide_client::Connection;
use ebbtide_daemon::config::Config;
use ebbtide_host::dirs::ServerDir;

use crate::output::{print, print_json, spinner};

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if a check fails. Never starts a daemon.\n\nExamples:\n  ebbtide doctor /scratch/me\n  \
    ebbtide doctor --config /etc/ebbtide/ebbtide.toml"
)]
pub struct Options {
    /// Also measure the mount that holds this directory, by writing up to 2 GiB for up to about
    /// 10 s, and say whether Ebbtide can help there
    path: Option<PathBuf>,
    /// Also check this config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Be the process on which the shim is tried
    #[arg(long, hide = true)]
    probe: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    if options.probe {
        setup::probe()?;
        return Ok(ExitCode::SUCCESS);
    }
    let dir = ServerDir::from_environment();
    let status = Connection::open(&dir, None).and_then(|mut daemon| daemon.status());
    let mut checks = vec![
        setup::daemon(&dir, &status),
        setup::shim(),
        setup::escapes(),
        setup::working_directory(status.as_ref().ok()),
        setup::fuse(),
        setup::history(&dir),
    ];
    let config = options.config.as_deref().map(|path| (path, Config::load(path)));
    checks.extend(cluster::checks(config.as_ref().and_then(|(_, config)| config.as_ref().ok())));
    checks.extend(lustre::checks(status.as_ref().ok(), dir.host()));
    checks.extend(config.map(|(path, config)| setup::config(path, config)));
    let mut mount = None;
    if let Some(path) = &options.path {
        let (stop, _bar) = (super::stop_flag()?, spinner("measuring the mount"));
        let examined = mount::examine(path, status.as_ref().ok(), &stop);
        if stop.load(Relaxed) {
            return Ok(ExitCode::from(super::INTERRUPTED));
        }
        let (report, findings) = examined?;
        checks.extend(findings);
        mount = Some(report);
    }
    let healthy = checks.iter().all(|check| check.verdict != CheckResult::Failed);
    if options.json {
        let mut report = serde_json::json!({ "ok": healthy, "checks": checks });
        if let Some(mount) = mount {
            report["mount"] = serde_json::to_value(mount)?;
        }
        print_json(&report)?;
    } else {
        checks.iter().try_for_each(|check| print(describe(check)))?;
    }
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
