//! All of an agent that steers its job. It is given the time, and touches only the job's memory.

use ebbtide_control::node::TICK;
use ebbtide_core::Seconds;
use ebbtide_native::layout::Job;
use ebbtide_wire::{JobInfo, Losses, Reply, Request, Welcome};

use super::Threads;
use super::phases::{Output, Phases};
use super::relay::{Relay, Transport};
use super::resizer::Resizer;
use crate::hints::Hints;

/// How often thread counters are read between bursts, unless the shim wakes the agent.
pub(super) const LONGEST_SLEEP: Seconds = Seconds(0.25);

pub struct AgentCore<L> {
    pub(super) phases: Phases,
    pub(super) resizer: Resizer,
    pub(super) relay: Relay<L>,
    /// As the daemon last gave them.
    pub(super) losses: Losses,
    losses_at: Seconds,
}

impl<L: Transport> AgentCore<L> {
    pub fn new(job: JobInfo, hints: Hints) -> Self {
        let (mut phases, resizer) = (Phases::default(), Resizer::new(hints.survey.clone()));
        phases.hints = hints;
        let (losses, losses_at) = Default::default();
        Self { phases, resizer, relay: Relay::new(job), losses, losses_at }
    }

    pub fn started(&mut self, at: Seconds) {
        self.phases.started(at);
    }

    pub fn connected(&mut self, now: Seconds, job: &Job, line: L, welcome: Welcome) {
        self.phases.connected(now, job, &welcome);
        self.resizer.start_over();
        self.relay.connect(now, Some((line, welcome)));
    }

    pub fn disconnected(&mut self, now: Seconds) {
        self.phases.disconnected();
        self.relay.connect(now, None);
    }

    pub fn heard(&mut self, now: Seconds, job: &Job, reply: Reply) {
        match (reply, self.relay.line()) {
            // The daemon now schedules other directories.
            (Reply::Welcome(welcome), Some(line)) => self.connected(now, job, line, welcome),
            (reply, _) => self.relay.hear(now, reply),
        }
        self.take_replies(now, job);
    }

    /// Reads the job's counters, sets its gates, and tells the daemon.
    pub fn step(&mut self, now: Seconds, job: &Job, threads: &dyn Threads) -> Output {
        let mut output = self.phases.step(now, job, threads);
        let written =
            output.finished.iter().find(|(channel, _)| channel.writes()).map(|(_, phase)| *phase);
        let size = self.resizer.step(now, &job.mailbox, threads, self.phases.is_writing(), written);
        self.relay.send(now, output.requests.drain(..).chain(size.map(Request::Size)).collect());
        if self.take_replies(now, job) {
            job.wake_agent();
        }
        output
    }

    /// Until the next step, unless the shim wakes it.
    pub fn pause(&self, now: Seconds) -> Seconds {
        if self.phases.in_burst() {
            TICK
        } else {
            LONGEST_SLEEP.min(self.phases.deadline(now) - now)
        }
    }

    pub fn finish(&mut self, now: Seconds, job: &Job, exit_code: Option<i32>) -> Output {
        let mut output = self.phases.finish(now, job, exit_code);
        self.relay.send(now, std::mem::take(&mut output.requests));
        self.relay.flush();
        self.losses.carry_on(now - self.losses_at);
        output
    }

    /// Returns whether there were any.
    pub(super) fn take_replies(&mut self, now: Seconds, job: &Job) -> bool {
        let replies = self.relay.flush();
        let is_any = !replies.is_empty();
        for reply in replies {
            match reply {
                Reply::Order(order) => self.resizer.obey(&job.mailbox, &order),
                Reply::Losses(losses) => (self.losses, self.losses_at) = (losses, now),
                reply => self.phases.heard(now, reply),
            }
        }
        is_any
    }
}
