//! `ebbtide testbed`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use ebbtide_core::Rate;
use ebbtide_testbed::Mounted;

use crate::output::print;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mkdir slow && ebbtide testbed slow --bandwidth 100MiB/s")]
pub struct Options {
    /// An existing directory to mount on
    mount_point: PathBuf,
    /// Shared by all reads and writes
    #[arg(long, default_value = "100MiB/s", value_parser = Rate::positive)]
    bandwidth: Rate,
    /// Keep the files in this directory [default: in memory, until unmounted]
    #[arg(long, value_name = "DIR")]
    backing: Option<PathBuf>,
    /// Also unmount when standard input ends, so that a script which dies leaves no mount behind
    #[arg(long)]
    until_eof: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let stop = super::stop_flag()?;
    let mounted =
        Mounted::new(&options.mount_point, options.backing.as_deref(), options.bandwidth)?;
    print(format_args!(
        "Mounted {:?} at {}. Ctrl-C unmounts it.",
        options.mount_point, options.bandwidth
    ))?;
    if options.until_eof {
        let stop = stop.clone();
        thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            stop.store(true, Relaxed);
        });
    }
    while !stop.load(Relaxed) && mounted.is_mounted() {
        thread::sleep(Duration::from_millis(50));
    }
    Ok(ExitCode::SUCCESS)
}
