//! `ebbtide dashboard`.

use std::process::ExitCode;

use ebbtide_client::{Connection, Route};
use ebbtide_host::dirs::ServerDir;

use crate::dashboard::Tokens;
use crate::output::{fail, print};

#[derive(clap::Args)]
#[command(
    after_help = "Run it on the daemon's host. Where the link has a token, only the daemon's user \
    and root can.\n\nExamples:\n  ebbtide dashboard\n  ebbtide dashboard --guest --token > /etc/prometheus/ebbtide.token"
)]
pub struct Options {
    /// With the token that shows no names of users or jobs
    #[arg(long)]
    guest: bool,
    /// Print the token alone
    #[arg(long)]
    token: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let dir = ServerDir::from_environment();
    let status = match Connection::by(&dir, &Route::Local, None).and_then(|mut it| it.status()) {
        Ok(status) => status,
        Err(error) => return Ok(fail(1, format_args!("{:?}: {error}", dir.path()))),
    };
    let Some(address) = status.http.and_then(|it| it.parse::<std::net::SocketAddr>().ok()) else {
        return Ok(fail(
            1,
            r#"the daemon has no dashboard; put http = "127.0.0.1:7601" in its config, and restart it"#,
        ));
    };
    let place = if address.ip().is_unspecified() {
        format!("{}:{}", dir.host(), address.port())
    } else {
        address.to_string()
    };
    if address.ip().is_loopback() && !options.guest && !options.token {
        return print(format_args!("http://{place}/")).map(|()| ExitCode::SUCCESS);
    }
    let Tokens { admin, guest } = Tokens::of(&ebbtide_client::net::Key::read(&dir.http_key())?);
    let token = if options.guest { guest } else { admin };
    print(if options.token { token } else { format!("http://{place}/?token={token}") })?;
    Ok(ExitCode::SUCCESS)
}
