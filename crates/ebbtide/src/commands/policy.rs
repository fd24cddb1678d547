//! `ebbtide policy`.

use std::process::ExitCode;

use ebbtide_core::Sharing;
use ebbtide_core::elastic::Strategy;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::text::printable;
use ebbtide_live::client::Connection;
use ebbtide_live::dirs::ServerDir;
use ebbtide_live::wire::{Request, Switch};

use crate::output::{fail, print};

#[derive(clap::Args)]
#[command(
    after_help = "Jobs carry on. The change lasts until the daemon stops, and is for its own \
    user and root.\n\nExample:\n  ebbtide policy srpt --elastic phase-shift"
)]
pub struct Options {
    #[arg(help = super::policy_help("The policy; with nothing to change, shows the settings"))]
    policy: Option<PolicyName>,
    /// fill, exclusive or disjoint
    #[arg(long)]
    sharing: Option<Sharing>,
    /// none, phase-shift, period-couple, fair, speedup, io, or two as in phase-shift+io
    #[arg(long, value_name = "STRATEGY")]
    elastic: Option<Strategy>,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let dir = ServerDir::from_environment();
    let switch = Switch {
        policy: options.policy.map(|it| it.to_string()),
        sharing: options.sharing.map(|it| it.to_string()),
        elastic: options.elastic.map(|it| it.to_string()),
    };
    let answer = Connection::open(&dir, None).and_then(|mut daemon| {
        let is_asked = switch != Switch::default();
        let refusal = is_asked.then(|| daemon.command(Request::Switch(switch))).transpose()?;
        Ok((refusal.flatten(), daemon.status()?))
    });
    match answer {
        Ok((None, it)) => {
            let line =
                format!("policy {}, sharing {}, elastic {}", it.policy, it.sharing, it.elastic);
            print(printable(&line)).map(|()| ExitCode::SUCCESS)
        }
        Ok((Some(refusal), _)) => Ok(fail(1, printable(&refusal))),
        Err(error) => Ok(fail(1, format_args!("{:?}: {error}", dir.path()))),
    }
}
