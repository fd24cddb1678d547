//! Stands in for `run` beside a process that another program is about to start, as Slurm does, or one
//! that a launcher has started on another node.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ebbtide_host::now;
use ebbtide_host::signals;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, WaitOptions, pidfd_open, test_kill_process, waitpid};

use super::agent_handle::AgentHandle;
use super::signals::SignalForwarder;
use super::{JobSpec, behind, preload, release, streams, warn_unscheduled};
use crate::agent::ToAgent;

/// Prints the variables that are set for the command, each ended by a zero byte, and then one more zero.
fn print_variables(command: &Command) -> io::Result<()> {
    let variables = command.get_envs().filter_map(|(name, value)| {
        Some([name.as_bytes(), b"=", value?.as_bytes(), b"\0"].concat())
    });
    io::stdout().write_all(&Vec::from_iter(variables.flatten().chain([0])))?;
    io::stdout().flush()
}

/// Prints the variables with which a launcher takes the shim to other nodes, or none if it cannot.
pub fn depart() -> io::Result<()> {
    let preloads = preload::travelling_preloads().map(|list| ("LD_PRELOAD", list));
    print_variables(Command::new("").envs(preloads))
}

/// Prints the process's new variables, and returns when it has ended. If it `is_joining`, it knows the
/// job already. In a job that writes behind it is a child of this process, which is to end as is returned.
pub fn attach(spec: &JobSpec, pid: Pid, is_joining: bool) -> anyhow::Result<Option<ExitStatus>> {
    let forwarder = SignalForwarder::new();
    let watched = pidfd_open(pid, PidfdFlags::empty());
    // Signals are for the job. This process ends with it.
    signals::block_all_but(&[]);
    let agent_handle =
        AgentHandle::start(spec).inspect_err(|error| warn_unscheduled(&format!("{error:#}"))).ok();
    let mut command = Command::new("");
    if let Some(agent_handle) = &agent_handle {
        agent_handle.preload.apply(&mut command);
        agent_handle.preload.memory.command_pid.store(pid.as_raw_nonzero().get() as u32, SeqCst);
        if !is_joining {
            spec.hand_down(&mut command);
        }
    }
    let member = behind::join(spec, agent_handle.as_ref().map(|it| &*it.preload), &mut command)?;
    let told = print_variables(&command);
    let is_parent = spec.write_behind.is_some();
    if let Some(agent_handle) = &agent_handle {
        agent_handle
            .tell(&ToAgent::Started { pid: pid.as_raw_nonzero().get() as u32, at_s: now().0 });
    }
    let status = if is_parent {
        let job = agent_handle.as_ref().map(|it| &*it.preload.memory);
        streams::release_inherited();
        forwarder.until_exit(pid, 0, |signal| job.map_or((), |job| release(job, signal)));
        let status =
            waitpid(Some(pid), WaitOptions::empty())?.map(|it| ExitStatus::from_raw(it.1.as_raw()));
        status.map(|status| member.map_or(status, |member| behind::finish(&member, job, status)))
    } else {
        // Kernels before 5.3 have no such descriptors.
        if !watched
            .is_ok_and(|watched| poll(&mut [PollFd::new(&watched, PollFlags::IN)], None).is_ok())
        {
            while test_kill_process(pid).is_ok() {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        None
    };
    agent_handle.map(AgentHandle::dismiss);
    Ok(status.map_or(told.map(|()| None), |status| Ok(Some(status)))?)
}
