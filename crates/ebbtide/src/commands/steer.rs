//! `ebbtide policy`, `pause`, `resume` and `reload`.

use std::process::ExitCode;

use ebbtide_client::{ConnectError, Connection, Route};
use ebbtide_core::Sharing;
use ebbtide_core::elastic::Strategy;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::text::printable;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::say;
use ebbtide_wire::{Request, Switch};

use crate::output::{fail, print};

#[derive(clap::Args)]
#[command(
    after_help = "Jobs carry on. The change lasts until the daemon stops or reloads, and is \
    for admins.\n\nExample:\n  ebbtide policy srpt --elastic phase-shift"
)]
pub struct PolicyOptions {
    #[arg(help = format!("The policy; with nothing to change, shows the settings [choices: {}]", crate::policies::names()))]
    policy: Option<PolicyName>,
    /// fill, exclusive or disjoint
    #[arg(long)]
    sharing: Option<Sharing>,
    /// none, phase-shift, period-couple, fair, speedup, io, or two as in phase-shift+io
    #[arg(long, value_name = "STRATEGY")]
    elastic: Option<Strategy>,
}

pub fn policy(options: &PolicyOptions) -> anyhow::Result<ExitCode> {
    steer(&Switch {
        policy: options.policy.map(|it| it.to_string()),
        sharing: options.sharing.map(|it| it.to_string()),
        elastic: options.elastic.map(|it| it.to_string()),
        ..Switch::default()
    })
}

pub fn pause(paused: bool) -> anyhow::Result<ExitCode> {
    steer(&Switch { paused: Some(paused), ..Switch::default() })
}

pub fn reload() -> anyhow::Result<ExitCode> {
    steer(&Switch { reload: true, ..Switch::default() })
}

fn steer(switch: &Switch) -> anyhow::Result<ExitCode> {
    let answers = on_every_daemon(&ServerDir::from_environment(), |daemon| {
        let is_asked = *switch != Switch::default();
        let refusal = is_asked.then(|| daemon.command(Request::Switch(switch.clone())));
        Ok((refusal.transpose()?.flatten(), daemon.status()?))
    });
    let mut code = ExitCode::from(u8::from(answers.is_empty()));
    for (refusal, it) in answers {
        if let Some(refusal) = refusal {
            code = fail(1, Vec::from_iter(refusal.lines().map(printable)).join("\n"));
        } else {
            let state = if it.paused { "paused" } else { &it.mode };
            let settings =
                format!("policy {}, sharing {}, elastic {}", it.policy, it.sharing, it.elastic);
            print(printable(&format!("{}: {state}; {settings}", it.host)))?;
        }
    }
    Ok(code)
}

/// Asks every daemon that can be found, standbys too, and tells the user of those that have not answered.
pub fn on_every_daemon<T>(
    dir: &ServerDir,
    mut ask: impl FnMut(&mut Connection) -> Result<T, ConnectError>,
) -> Vec<T> {
    let (mut answers, mut misses) = (Vec::new(), Vec::new());
    for route in Route::all(dir) {
        match Connection::by(dir, &route, None).and_then(|mut daemon| ask(&mut daemon)) {
            Ok(answer) => answers.push(answer),
            Err(error) => misses.push((route, error)),
        }
    }
    for (route, error) in misses {
        match route {
            _ if answers.is_empty() => drop(fail(1, format_args!("{:?}: {error}", dir.path()))),
            Route::Remote(_) => say(&format!("warning: {error}")),
            Route::Local => {}
        }
    }
    answers
}
