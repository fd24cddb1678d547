//! Stands in for `run` beside a process that another program is about to start, as Slurm does.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};

use super::escort::Escort;
use super::{JobSpec, signals, warn_unscheduled};
use crate::agent::Word;
use crate::now;

/// Prints the process's new variables, each ended by a zero byte, and then one more zero. Returns
/// when the process has ended.
pub fn attach(spec: &JobSpec, pid: Pid) -> io::Result<()> {
    let watched = pidfd_open(pid, PidfdFlags::empty());
    // Signals are for the job. This process ends with it.
    signals::block_all();
    let escort =
        Escort::start(spec).inspect_err(|error| warn_unscheduled(&format!("{error:#}"))).ok();
    let mut command = Command::new("");
    escort.iter().for_each(|escort| escort.preload.apply(&mut command));
    let variables = command.get_envs().filter_map(|(name, value)| {
        Some([name.as_bytes(), b"=", value?.as_bytes(), b"\0"].concat())
    });
    let text = Vec::from_iter(variables.flatten().chain([0]));
    let told = io::stdout().write_all(&text).and_then(|()| io::stdout().flush());
    let Some(escort) = escort else { return told };
    escort.tell(&Word::Started { pid: pid.as_raw_nonzero().get() as u32, at_s: now().0 });
    // Kernels before 5.3 have no such descriptors.
    if !watched.is_ok_and(|watched| poll(&mut [PollFd::new(&watched, PollFlags::IN)], None).is_ok())
    {
        while test_kill_process(pid).is_ok() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    escort.dismiss();
    told
}
