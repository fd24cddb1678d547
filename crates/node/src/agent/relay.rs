//! An agent's way to the daemon, by which the agents of other nodes of a wide job may go too.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use ebbtide_client::net::Key;
use ebbtide_control::aggregator::{AgentId, JobAggregator};
use ebbtide_core::Seconds;
use ebbtide_wire::{JobInfo, Redirect, Reply, Request, Welcome};

pub const OWN: AgentId = 0;

/// A connection, as far as sending goes.
pub trait Transport: Clone {
    /// Never blocks. What cannot be sent closes the connection.
    fn send_now(&self, bytes: &[u8]);
    fn close(&self);
}

pub enum Call<L> {
    Joined(AgentId, L, JobInfo, Option<IpAddr>),
    Said(AgentId, Request),
    Left(AgentId),
}

/// The job's key, which the daemon gives to each of its agents.
pub type SharedJobKey = Arc<Mutex<Option<Key>>>;

pub struct Relay<L> {
    own: JobInfo,
    pub key: SharedJobKey,
    upstream: Option<(L, Welcome)>,
    aggregator: JobAggregator,
    callers: BTreeMap<AgentId, L>,
}

impl<L: Transport> Relay<L> {
    pub fn new(own: JobInfo) -> Self {
        let (key, aggregator, callers) = Default::default();
        Self { own, key, upstream: None, aggregator, callers }
    }

    /// With none, the daemon is lost. Either way the other agents start over too.
    pub fn connect(&mut self, now: Seconds, upstream: Option<(L, Welcome)>) {
        std::mem::take(&mut self.callers).values().for_each(L::close);
        if let Ok(mut key) = self.key.lock() {
            *key = upstream
                .as_ref()
                .map(|(_, it)| Key(it.key.clone()))
                .filter(|key| !key.0.is_empty());
        }
        let allowances = upstream.as_ref().and_then(|(_, welcome)| welcome.allowances.clone());
        (self.upstream, self.aggregator) = (upstream, JobAggregator::default());
        self.aggregator.join(now, OWN, &self.own, None);
        self.aggregator.reply(now, Reply::Allowances(allowances.unwrap_or_default()));
    }

    pub fn line(&self) -> Option<L> {
        self.upstream.as_ref().map(|(line, _)| line.clone())
    }

    /// This agent's own.
    pub fn send(&mut self, now: Seconds, requests: Vec<Request>) {
        if requests.iter().any(|request| matches!(request, Request::Log(log) if log.is_last)) {
            self.aggregator.keep_only(now, OWN);
        }
        for request in requests {
            if let Request::Ping(()) = request {
                self.aggregator.up.push_back(request);
            } else {
                let _ = self.aggregator.request(now, OWN, request);
            }
        }
    }

    pub fn hear(&mut self, now: Seconds, reply: Reply) {
        if let (Reply::Permits(permits), Some((_, welcome))) = (&reply, &mut self.upstream) {
            welcome.permits = Some(*permits);
        }
        if !matches!(reply, Reply::Pong(())) {
            self.aggregator.reply(now, reply);
        }
    }

    pub fn take(&mut self, now: Seconds, call: Call<L>) {
        match call {
            Call::Joined(id, line, job, peer) => {
                let Some((_, welcome)) = &self.upstream else { return line.close() };
                if let Some(address) = self.aggregator.overflow(&job) {
                    return line.send_now(
                        &Reply::Redirect(Redirect { address, key: welcome.key.clone() })
                            .into_frame(),
                    );
                }
                let allowances = Some(self.aggregator.first_allowances());
                line.send_now(
                    &Reply::Welcome(Welcome { allowances, ..welcome.clone() }).into_frame(),
                );
                self.aggregator.join(now, id, &job, job.relay_at(peer));
                self.callers.insert(id, line);
            }
            Call::Said(id, Request::Ping(())) => {
                self.aggregator.down.push_back((id, Reply::Pong(())))
            }
            Call::Said(id, request) => {
                if self.aggregator.request(now, id, request).is_err() {
                    self.callers.get(&id).into_iter().for_each(L::close);
                }
            }
            Call::Left(id) => {
                if self.callers.remove(&id).is_some() {
                    self.aggregator.leave(now, id);
                }
            }
        }
    }

    /// Sends what is due without blocking, and returns what is for this agent itself.
    pub fn flush(&mut self) -> Vec<Reply> {
        let bytes = Vec::from_iter(self.aggregator.up.drain(..).flat_map(Request::into_frame));
        self.upstream.iter().for_each(|(line, _)| line.send_now(&bytes));
        let mut own = Vec::new();
        for (id, reply) in self.aggregator.down.drain(..) {
            match self.callers.get(&id) {
                Some(line) => line.send_now(&reply.into_frame()),
                None => own.extend((id == OWN).then_some(reply)),
            }
        }
        own
    }
}
