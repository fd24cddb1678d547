//! `ebbtide policy`, `pause`, `resume` and `reload`.

use std::process::ExitCode;

use ebbtide_client::{Connection, Route};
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
    #[arg(help = super::policy_help("The policy; with nothing to change, shows the settings"))]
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

/// Tells every daemon that can be found, standbys too.
fn steer(switch: &Switch) -> anyhow::Result<ExitCode> {
    let dir = ServerDir::from_environment();
    let (mut answered, mut code, mut misses) = (0, ExitCode::SUCCESS, Vec::new());
    for route in Route::all(&dir) {
        let answer = Connection::by(&dir, &route, None).and_then(|mut daemon| {
            let is_asked = *switch != Switch::default();
            let refusal = is_asked.then(|| daemon.command(Request::Switch(switch.clone())));
            Ok((refusal.transpose()?.flatten(), daemon.status()?))
        });
        answered += usize::from(answer.is_ok());
        match answer {
            Ok((None, it)) => {
                let state = if it.paused { "paused" } else { &it.mode };
                let settings =
                    format!("policy {}, sharing {}, elastic {}", it.policy, it.sharing, it.elastic);
                print(printable(&format!("{}: {state}; {settings}", it.host)))?;
            }
            Ok((Some(refusal), _)) => {
                code = fail(1, Vec::from_iter(refusal.lines().map(printable)).join("\n"))
            }
            Err(error) => misses.push((route, error)),
        }
    }
    for (route, error) in misses {
        match route {
            _ if answered == 0 => code = fail(1, format_args!("{:?}: {error}", dir.path())),
            Route::Remote(_) => say(&format!("warning: {error}")),
            Route::Local => {}
        }
    }
    Ok(code)
}
