//! `ebbtide testbed`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_testbed::{Mounted, TestbedOptions};

use crate::output::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mkdir slow && ebbtide testbed slow --bandwidth 100MiB/s\n  \
    ebbtide testbed slow --cache 256MiB --metadata-cost 0.2ms --commit 1ms")]
pub struct Options {
    /// An existing directory to mount on
    mount_point: PathBuf,
    /// Shared by all reads and writes
    #[arg(long, default_value = "100MiB/s", value_parser = Rate::positive)]
    bandwidth: Rate,
    /// Let writes get this far ahead of storage, as a client's own cache does [default: none]
    #[arg(long, value_name = "SIZE")]
    cache: Option<Bytes>,
    /// What each lookup, create, open, stat and the like takes, at one server for them all
    #[arg(long, value_name = "TIME", default_value = "0s")]
    metadata_cost: Seconds,
    /// What each fsync takes once the file's bytes have reached storage
    #[arg(long, value_name = "TIME", default_value = "0s")]
    commit: Seconds,
    /// Let close return while the file still has bytes in the cache
    #[arg(long)]
    no_wait_at_close: bool,
    /// Keep the files in this directory [default: in memory, until unmounted]
    #[arg(long, value_name = "DIR")]
    backing: Option<PathBuf>,
    /// Also unmount when standard input ends, so that a script which dies leaves no mount behind
    #[arg(long)]
    until_eof: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let stop = super::stop_flag()?;
    let testbed = TestbedOptions {
        bandwidth: options.bandwidth,
        cache: options.cache.unwrap_or_default(),
        metadata_cost: options.metadata_cost,
        commit: options.commit,
        close_waits: !options.no_wait_at_close,
    };
    let mounted = Mounted::new(&options.mount_point, options.backing.as_deref(), testbed)?;
    print(format_args!("Mounted {:?} at {testbed}. Ctrl-C unmounts it.", options.mount_point))?;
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
