//! Writes a file through a process of its own, which can be left behind if the file system hangs.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

/// The hidden command, which copies standard input to the file and prints any error.
#[derive(clap::Args)]
pub struct Options {
    file: PathBuf,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    if let Err(error) = std::fs::write(&options.file, bytes) {
        write!(io::stdout(), "{error}")?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn write_within(patience: Duration, path: &Path, bytes: Vec<u8>) -> anyhow::Result<()> {
    let mut command = ebbtide_host::own_command();
    command.args(["store", "--"]).arg(path).env_remove("LD_PRELOAD");
    let mut writer =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (tell, told) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let _ = writer.stdin.take().map(|mut input| input.write_all(&bytes));
        tell.send(writer.wait_with_output())
    })?;
    let Ok(output) = told.recv_timeout(patience) else {
        bail!("its file system does not answer; it will be written if that recovers");
    };
    let output = output.context("its writer is lost")?;
    ensure!(output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stdout));
    ensure!(output.status.success(), "its writer ended with {}", output.status);
    Ok(())
}
