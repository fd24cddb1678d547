//! `ebbtide resize`.

use std::process::ExitCode;

use ebbtide_client::{ConnectError, Connection};
use ebbtide_core::Seconds;
use ebbtide_core::text::printable;
use ebbtide_host::dirs::ServerDir;
use ebbtide_wire::{Request, Resize};

use crate::output::{fail, print, spinner};

#[derive(clap::Args)]
#[command(after_help = "Exits with 2 if the size is refused, and with 1 if it is not reached.\n\n\
    Example:\n  ebbtide resize jacobi 6")]
pub struct Options {
    /// A malleable job's name, or its PID in `status`
    job: String,
    /// The ranks that it is to have
    #[arg(allow_hyphen_values = true)]
    size: u32,
    /// At the start of this iteration, and not now; returns at once
    #[arg(long, value_name = "ITERATION")]
    at: Option<u64>,
    /// How long to wait for the job to reach a control point
    #[arg(long, default_value = "60s", value_name = "TIME", value_parser = Seconds::positive)]
    wait: Seconds,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let (dir, job, size) = (ServerDir::from_environment(), printable(&options.job), options.size);
    let request =
        Request::Resize(Resize { job: options.job.clone(), size, at: options.at.unwrap_or(0) });
    let refused = |code, cause: &str| {
        Ok(fail(
            code,
            format_args!("cannot resize {:?} to {size}: {}", options.job, printable(cause)),
        ))
    };
    let asked =
        Connection::open(&dir, None).and_then(|mut daemon| Ok((daemon.command(request)?, daemon)));
    let mut daemon = match asked {
        Ok((None, daemon)) => daemon,
        Ok((Some(refusal), _)) => return refused(2, &refusal),
        Err(error) => return Ok(fail(1, format_args!("{:?}: {error}", dir.path()))),
    };
    if let Some(at) = options.at {
        return print(format_args!(
            "{job} will go to size {size} at iteration {at}, or now if that is past."
        ))
        .map(|()| ExitCode::SUCCESS);
    }
    let bar = spinner("waiting for a control point");
    let outcome = daemon.next_answer(options.wait.duration());
    drop(bar);
    match outcome {
        Ok(None) => print(format_args!("{job} now has size {size}.")).map(|()| ExitCode::SUCCESS),
        Ok(Some(failure)) => refused(1, &failure),
        Err(ConnectError::Silent) => Ok(fail(
            1,
            format_args!("{job} has not resized within {}; the order stands", options.wait),
        )),
        Err(error) => Ok(fail(1, format_args!("{error}; the order may still be carried out"))),
    }
}
