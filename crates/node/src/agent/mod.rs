//! The agent: a process beside each job that finds its phases and refills its budget.
//!
//! `run` starts it, and it lives for as long as any of the job's `run`s. If it dies, the job's lease
//! runs out and the job carries on unscheduled.

mod agent_core;
mod escapes;
mod footprint;
mod gates;
mod limits;
pub mod link;
pub(crate) mod local_ranks;
mod members;
mod meter;
mod phase_log;
mod phases;
mod plan_pacer;
mod protocol;
mod ranks;
mod relay;
mod relay_listener;
mod resizer;
mod targets;
mod time_breakdown;
mod usage;
mod warnings;

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

pub use agent_core::AgentCore;
use anyhow::Context;
use ebbtide_client::net::Stream;
use ebbtide_control::aggregator::FAN_OUT;
use ebbtide_core::Seconds;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::procfs::Kernel;
pub use ebbtide_host::procfs::Threads;
use ebbtide_host::{now, procfs, slurm, time_limit};
use ebbtide_native::JobMemory;
use ebbtide_wire::direction;
pub use escapes::EscapeEvidence;
use escapes::Escapes;
use link::News;
use members::{Change, Members};
use phases::Output;
pub use phases::totals;
pub use protocol::{AgentArgs, PhaseSummary};
pub(crate) use protocol::{FromAgent, JobResult, MOST_PHASES, READY_WITHIN, ToAgent, unscheduled};
use relay::Call;
pub use relay::Transport;
pub use time_breakdown::Period;
pub(crate) use warnings::WARNING_32_BIT;
use warnings::Warnings;

enum Input {
    Link(News),
    Member(Change),
    Caller(Call<Stream>),
    EndsAt(Seconds),
}

struct Agent {
    agent_core: AgentCore<Stream>,
    escapes: Escapes,
    members: Members,
    warnings: Warnings,
}

pub fn attend(
    memory_path: &Path,
    AgentArgs { job, hints, is_shared }: AgentArgs,
) -> anyhow::Result<()> {
    procfs::detach();
    let memory = Arc::new(JobMemory::open(memory_path).context("cannot map the job's memory")?);
    let (inputs, inbox) = mpsc::sync_channel(1024);
    let post = {
        let memory = memory.clone();
        move |input| {
            let _ = inputs.send(input);
            memory.wake_agent();
        }
    };
    let mut agent = Agent {
        members: Members::new(memory_path.into(), is_shared),
        agent_core: AgentCore::new(job.clone().unwrap_or_default(), hints.clone()),
        escapes: Escapes::default(),
        warnings: Warnings::default(),
    };
    let dir = ServerDir::from_environment();
    let _ = std::env::set_current_dir("/");
    let (ready_at, place) = (now() + READY_WITHIN, dir.path().to_owned());
    let (phase_began, first_phase) = mpsc::sync_channel(1);
    if let Some(mut job) = job {
        if !job.key.is_empty() && hints.nodes.unwrap_or_else(slurm::nodes) > FAN_OUT as u64 {
            let post = post.clone();
            let port = relay_listener::listen(agent.agent_core.relay.key.clone(), move |call| {
                post(Input::Caller(call))
            });
            job.relay_port = port.map_or(0, u32::from);
        }
        let (post_news, post_limit) = (post.clone(), post.clone());
        thread::Builder::new()
            .spawn(move || link::keep_connected(&dir, &job, |news| post_news(Input::Link(news))))?;
        if slurm::is_first_node() {
            thread::Builder::new().spawn(move || {
                time_limit::watch(&first_phase, |at| post_limit(Input::EndsAt(at)))
            })?;
        }
    }
    members::listen(is_shared, move |change| post(Input::Member(change)))?;
    while !agent.members.have_all_left() {
        let wakeup = memory.wakeup.load(SeqCst);
        // Set before looking, so that a burst which begins just after the look still rings.
        memory.asleep.store(u32::from(!agent.agent_core.phases.in_burst()), SeqCst);
        for input in inbox.try_iter() {
            match input {
                Input::Link(news) => agent.take_news(now(), &memory, news),
                Input::Member(change) => agent.take_change(now(), &memory, change),
                Input::Caller(call) => agent.agent_core.relay.take(now(), call),
                Input::EndsAt(at) => agent.agent_core.phases.phase_log.ends_at = Some(at),
            }
            agent.agent_core.take_replies(now(), &memory);
        }
        let mut pause = agent.step(&memory);
        if agent.agent_core.phases.is_in_phase() || !agent.agent_core.phases.limits.met.is_empty() {
            let _ = phase_began.try_send(());
        }
        if !agent.members.is_ready && now() >= ready_at {
            let cause = format!(
                "no daemon has answered in time; {place:?} or your home directory may hang"
            );
            agent.take_news(now(), &memory, News::Lost(cause));
        } else if !agent.members.is_ready {
            pause = pause.min((ready_at - now()).max(Seconds::ZERO));
        }
        if !agent.members.have_all_left() {
            memory.wait_for_wakeup(wakeup, pause.duration());
        }
    }
    memory.open_gates();
    let _ = std::fs::remove_file(memory_path);
    agent.finish(&memory);
    Ok(())
}

impl Agent {
    fn take_news(&mut self, now: Seconds, memory: &JobMemory, news: News) {
        match news {
            News::Connected(connection) => {
                self.warnings.connected(connection.welcome.private);
                if !connection.welcome.takes_limits && self.agent_core.phases.hints.restrains() {
                    self.warnings
                        .once("the daemon is of an older release, so the job has no limit".into());
                }
                self.agent_core.connected(now, memory, connection.stream, connection.welcome);
            }
            News::Reply(reply) => self.agent_core.heard(now, memory, reply),
            News::Lost(cause) => {
                self.agent_core.disconnected(now);
                self.warnings.lost(cause, now, self.members.is_ready);
            }
        }
        self.warnings.tell(now, memory, &mut self.members);
        self.members.get_ready();
    }

    fn take_change(&mut self, now: Seconds, memory: &JobMemory, change: Change) {
        if let Change::Said(_, ToAgent::Plan(slots)) = &change {
            self.agent_core.phases.go_alone(now, slots.clone());
            // The gates are set before the command starts.
            self.agent_core.phases.step(now, memory, &Kernel);
        }
        self.members.take(change);
    }

    /// Returns how long to sleep.
    fn step(&mut self, memory: &JobMemory) -> Seconds {
        let now = now();
        if let Some(at) = self.members.job_result.started_s {
            self.agent_core.started(Seconds(at));
        }
        let output = self.agent_core.step(now, memory, &Kernel);
        if output.lease_ran_out {
            self.warnings.lost("the daemon does not answer".into(), now, false);
        }
        self.record(memory, output);
        self.warnings.limited(&self.agent_core.phases.limits.met);
        self.warnings.tell(now, memory, &mut self.members);
        if self.members.is_ready && now >= self.escapes.due_at {
            let commands = self.members.commands.values().copied().collect();
            self.escapes.sample(now, memory, &self.agent_core.phases.targets, commands);
        }
        let sample_at =
            if self.members.is_ready { self.escapes.due_at } else { Seconds::UNLIMITED };
        self.agent_core.pause(now).min(sample_at - now)
    }

    fn finish(mut self, memory: &JobMemory) {
        let JobResult { exit_code, is_exit_known, .. } = self.members.job_result;
        let last = self.agent_core.finish(now(), memory, is_exit_known.then_some(exit_code));
        self.record(memory, last);
        self.warnings.tell(Seconds::UNLIMITED, memory, &mut self.members);
        let (job_result, time_breakdown) =
            (&mut self.members.job_result, &self.agent_core.phases.time_breakdown);
        (job_result.evidence, job_result.times) = (self.escapes.evidence, time_breakdown.total);
        (job_result.ranks, job_result.losses) =
            (time_breakdown.ranks, self.agent_core.losses.clone());
        let met = self.agent_core.phases.limits.met.iter();
        job_result.limits = met.map(|(restriction, _)| restriction.why.clone()).collect();
        job_result.usage = self.agent_core.phases.usage.totals();
        (job_result.sizes, job_result.iterations_per_phase) =
            (self.agent_core.resizer.samples(), self.agent_core.resizer.iterations_per_phase());
        self.members.finish();
    }

    fn record(&mut self, memory: &JobMemory, output: Output) {
        for (channel, phase) in output.finished {
            let Some(target) = channel.target() else { continue };
            self.members.record(FromAgent::Phase(PhaseSummary {
                start_s: phase.start.0,
                end_s: phase.end.0,
                bytes: phase.bytes,
                wait_s: phase.wait.0,
                announced_bytes: phase.announced,
                direction: direction(channel.writes()).into(),
                filesystem: self.agent_core.phases.targets.names(memory, target).join(","),
            }));
        }
        output.period.into_iter().for_each(|period| self.members.record(FromAgent::Period(period)));
    }
}
