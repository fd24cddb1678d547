//! Starts or joins a job's agent, and listens to it for as long as the command runs.

use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Child, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use ebbtide_core::Seconds;
use ebbtide_host::JOB_VARIABLE;
use ebbtide_host::signals;
use ebbtide_host::slurm;
use ebbtide_wire::{JobInfo, LONGEST_NAME, LONGEST_NODE_LIST, Slots};

use super::preload::Preload;
use super::{JobSpec, say, warn_unscheduled};
use crate::agent::local_ranks;
use crate::agent::{
    AgentArgs, FromAgent, JobResult, MOST_PHASES, Period, PhaseSummary, READY_WITHIN, ToAgent,
};

/// The agent's own time limits are shorter; these are for an agent that is frozen.
const READY_PATIENCE: Duration = Duration::from_millis((READY_WITHIN.0 * 1e3) as u64 + 200);
const EXIT_PATIENCE: Duration = Duration::from_millis(1200);
/// An agent with a thread in a file system that hangs cannot be reaped, and is left behind.
const REAP_PATIENCE: Duration = Duration::from_millis(50);
/// A local ranks' agent may be just starting or just ending. After this many tries, a rank goes alone.
const MEETING_TRIES: u32 = 50;

/// What the agent has told of the job. Times are still on the host's clock.
#[derive(Default)]
pub struct AgentReport {
    pub phases: Vec<PhaseSummary>,
    pub periods: Vec<Period>,
    /// Missing if the agent was lost.
    pub job_result: Option<JobResult>,
    /// Other ranks are still running, and the last of them will give the account.
    pub goes_on: bool,
}

pub struct AgentHandle {
    pub preload: Arc<Preload>,
    /// If this `run` started it.
    agent: Option<Child>,
    stream: UnixStream,
    /// Yields once when the agent is ready, and closes when it has had its last word.
    signs: mpsc::Receiver<()>,
    listener: JoinHandle<AgentReport>,
}

/// The job's memory, the agent if it was started here, and its notes.
type Contact = (Preload, Option<Child>, BufReader<UnixStream>);

impl AgentHandle {
    /// Returns once the agent has reached the daemon, or given up on it for now.
    pub fn start(spec: &JobSpec) -> anyhow::Result<Self> {
        let address = local_ranks::address(spec.is_named.then_some(&spec.name), &spec.launch);
        let (preload, agent, notes) = match address.and_then(|at| in_local_ranks(&at, spec)) {
            Some(contact) => contact?,
            None => {
                let (ours, theirs) = UnixStream::pair().context("cannot reach an agent")?;
                lead(spec, ours, theirs.into(), false)?
            }
        };
        let (preload, stream) = (Arc::new(preload), notes.get_ref().try_clone()?);
        preload.memory.members.fetch_add(1, SeqCst);
        let ((sign, signs), shared) = (mpsc::channel(), preload.clone());
        let listener = signals::unsignalled(|| {
            thread::Builder::new().spawn(move || listen(notes, &shared, &sign))
        })?;
        let agent_handle = Self { preload, agent, stream, signs, listener };
        if let Some(timetable) = &spec.timetable {
            agent_handle
                .tell(&ToAgent::Plan(Slots { flush: true, ..Slots::of(timetable, Seconds::ZERO) }));
        }
        let _ = agent_handle.signs.recv_timeout(READY_PATIENCE);
        Ok(agent_handle)
    }

    pub fn tell(&self, word: &ToAgent) {
        // The listener notices an agent that has gone.
        let _ = serde_json::to_string(word)
            .map(|line| (&self.stream).write_all((line + "\n").as_bytes()));
    }

    pub fn dismiss(self) -> AgentReport {
        let is_last = self.preload.memory.members.fetch_sub(1, SeqCst) <= 1;
        let _ = self.stream.shutdown(Shutdown::Write);
        let deadline = Instant::now() + EXIT_PATIENCE;
        while self.signs.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {}
        let _ = self.stream.shutdown(Shutdown::Both);
        let mut account = self.listener.join().unwrap_or_default();
        account.goes_on |= account.job_result.is_none() && !is_last;
        if account.goes_on {
            self.preload.keep();
        } else if let Some(mut agent) = self.agent {
            let _ = agent.kill();
            let deadline = Instant::now() + REAP_PATIENCE;
            while matches!(agent.try_wait(), Ok(None)) && Instant::now() < deadline {
                thread::sleep(Duration::from_micros(200));
            }
        }
        account
    }
}

/// `None` if the other ranks cannot be reached.
fn in_local_ranks(address: &SocketAddr, spec: &JobSpec) -> Option<anyhow::Result<Contact>> {
    for _ in 0..MEETING_TRIES {
        match local_ranks::meet(address) {
            Ok((stream, Some(socket))) => return Some(lead(spec, stream, socket.into(), true)),
            Ok((stream, None)) => {
                stream.set_read_timeout(Some(READY_PATIENCE)).ok()?;
                let (mut notes, mut line) = (BufReader::new(stream), String::new());
                match notes.read_line(&mut line).map(|_| serde_json::from_str(&line)) {
                    Ok(Ok(FromAgent::Memory(path))) => {
                        notes.get_ref().set_read_timeout(None).ok()?;
                        return Some(Ok((
                            Preload::join(path, spec.write_behind.is_some()).ok()?,
                            None,
                            notes,
                        )));
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return None,
                    _ => {}
                }
            }
            Err(_) => {}
        }
        thread::sleep(Duration::from_millis(5));
    }
    None
}

/// Starts the agent, with `socket` as its standard input.
fn lead(
    spec: &JobSpec,
    stream: UnixStream,
    socket: OwnedFd,
    is_shared: bool,
) -> anyhow::Result<Contact> {
    let preload = Preload::prepare(spec.write_behind.is_some())?;
    let mut command = ebbtide_host::own_command();
    let job = spec.timetable.is_none().then(|| JobInfo {
        name: spec.name.clone(),
        pid: std::process::id(),
        token: RandomState::new().hash_one(std::process::id()),
        command_hash: spec.command_hash,
        key: spec.key.clone(),
        host: slurm::node_name(),
        slurm_job_id: slurm::job_id(),
        account: slurm::account().filter(|account| account.len() <= LONGEST_NAME),
        qos: slurm::qos().filter(|qos| qos.len() <= LONGEST_NAME),
        partition: slurm::partition().filter(|partition| partition.len() <= LONGEST_NAME),
        array_job_id: slurm::array_task().map(|task| task.0),
        array_index: slurm::array_task().map(|task| task.1),
        node_list: slurm::node_list().filter(|list| list.len() <= LONGEST_NODE_LIST),
        limit_bytes_per_s: spec.hints.limit,
        is_background: spec.hints.is_background,
        ..JobInfo::default()
    });
    let agent_args = AgentArgs { job, hints: spec.hints.clone(), is_shared };
    command.arg("agent").arg(serde_json::to_string(&agent_args)?).arg(&preload.memory_path);
    command.env_remove("LD_PRELOAD").env_remove(JOB_VARIABLE);
    command.stdin(socket).stdout(Stdio::null()).stderr(Stdio::null());
    let agent = command.spawn().context("cannot start the agent")?;
    Ok((preload, Some(agent), BufReader::new(stream)))
}

fn listen(notes: BufReader<UnixStream>, preload: &Preload, sign: &mpsc::Sender<()>) -> AgentReport {
    let mut account = AgentReport::default();
    for line in notes.lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(FromAgent::Ready) => drop(sign.send(())),
            Ok(FromAgent::Warning(warning)) => say(&format!("warning: {warning}")),
            Ok(FromAgent::Rescheduled) => {
                say("a daemon answers; the job is scheduled from here on")
            }
            Ok(FromAgent::Phase(phase)) if account.phases.len() < MOST_PHASES => {
                account.phases.push(phase)
            }
            Ok(FromAgent::Period(period)) if account.periods.len() < MOST_PHASES => {
                account.periods.push(period);
            }
            Ok(FromAgent::Bye) => return AgentReport { goes_on: true, ..account },
            Ok(FromAgent::Done(job_result)) => {
                return AgentReport { job_result: Some(job_result), ..account };
            }
            Ok(FromAgent::Memory(_) | FromAgent::Phase(_) | FromAgent::Period(_)) | Err(_) => {}
        }
    }
    let job = &preload.memory;
    job.open_gates();
    if job.lost_agent.swap(1, SeqCst) == 0 {
        warn_unscheduled("the agent died or stopped answering");
    }
    account
}
