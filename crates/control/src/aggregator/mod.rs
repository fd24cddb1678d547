//! Makes several agents of one job look like one.
//!
//! The daemon has a [`JobAggregator`] for each job. It serves [`FAN_OUT`] agents itself and sends the rest on
//! to those, which gather them in turn. So its work for a phase is bounded, whatever the job's size.
//! A lone agent's messages pass through as they are.

mod allowances;
mod phases;
mod record;
mod slots;
mod spreads;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use allowances::Rationed;
use ebbtide_core::Seconds;
use phases::JointPhase;
use record::AgentRecord;

use ebbtide_wire::{JobInfo, Log, REMEMBERED_PHASES, Reply, Request, Totals, UsageReport};

pub const FAN_OUT: usize = 16;
/// Of agents that have gone without a farewell, and may be back.
const MOST_ABSENT: usize = 64;
/// A joint log is sent this long after it has changed, if not all agents have added to it by then.
const LOG_DELAY: Seconds = Seconds(1.0);

pub type AgentId = u64;

struct Agent {
    token: u64,
    host: String,
    /// Where it takes further agents.
    relay: Option<String>,
    record: AgentRecord,
    /// Its share of the timetable, and the last slot that it has given back.
    slots: Option<Option<i64>>,
    rationed: Rationed,
}

#[derive(Default)]
pub struct JobAggregator {
    /// Boxed, since the map keeps room for eleven and most jobs have one.
    agents: BTreeMap<AgentId, Box<Agent>>,
    /// By token.
    absent: VecDeque<(u64, AgentRecord)>,
    /// The sum of those that have left for good.
    departed: Option<AgentRecord>,
    /// It has had more than one agent.
    is_joint: bool,
    joints: Vec<JointPhase>,
    numbered: u64,
    /// When the daemon last spoke; unlimited in the daemon itself.
    heard_at: Seconds,
    /// How many logs have come since the joint one was sent, and when the first did.
    unlogged: Option<(usize, Seconds)>,
    /// The one whose program is malleable.
    resizer: Option<AgentId>,
    redirects: usize,
    /// Reports of usage that have yet to be sent, each with how many it sums and when the first came.
    unreported: Vec<(UsageReport, usize, Seconds)>,
    rationed: Rationed,
    pub up: VecDeque<Request>,
    pub down: VecDeque<(AgentId, Reply)>,
}

impl JobAggregator {
    pub fn in_daemon() -> Self {
        Self { heard_at: Seconds::UNLIMITED, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.agents.is_empty()
    }

    pub fn agents(&self) -> impl Iterator<Item = AgentId> {
        self.agents.keys().copied()
    }

    /// Of the agents that it serves itself.
    pub fn hosts(&self) -> BTreeSet<&str> {
        self.agents.values().map(|agent| agent.host.as_str()).collect()
    }

    /// Where a further agent is to go, if it is full and any of its own will take it.
    pub fn overflow(&mut self, newcomer: &JobInfo) -> Option<String> {
        let relays = Vec::from_iter(self.agents.values().filter_map(|agent| agent.relay.as_ref()));
        self.redirects += 1;
        let is_full = self.agents.len() >= FAN_OUT && !newcomer.is_direct && !relays.is_empty();
        is_full.then(|| relays[self.redirects % relays.len()].clone())
    }

    pub fn join(&mut self, now: Seconds, id: AgentId, info: &JobInfo, relay: Option<String>) {
        // Its old connection may not have been found dead yet.
        let twin =
            self.agents.iter().find(|(_, agent)| agent.token == info.token && info.token != 0);
        if let Some(twin) = twin.map(|(twin, _)| *twin) {
            self.leave(now, twin);
            self.down.push_back((twin, Reply::Refused("the agent has connected again".into())));
        }
        self.absent.retain(|(token, _)| *token != info.token);
        self.is_joint |=
            !self.agents.is_empty() || !self.absent.is_empty() || self.departed.is_some();
        let (token, host) = (info.token, info.host.clone());
        let (record, rationed) = (AgentRecord::new(now), Rationed::default());
        self.agents.insert(id, Agent { token, host, relay, record, slots: None, rationed }.into());
        self.divide_allowances(now);
    }

    /// It has gone without a farewell.
    pub fn leave(&mut self, now: Seconds, id: AgentId) {
        // Those that it gathered will be back by themselves, with their own accounts.
        if let Some(agent) = self.remove(now, id).filter(|agent| agent.record.totals.nodes <= 1) {
            self.absent.push_back((agent.token, agent.record));
            if let Some((_, oldest)) =
                (self.absent.len() > MOST_ABSENT).then(|| self.absent.pop_front()).flatten()
            {
                self.departed = Some(AgentRecord::sum(self.departed.iter().chain([&oldest]), now));
            }
        }
        self.send_totals(now);
    }

    /// Forgets all agents but one, as if they had never come.
    pub fn keep_only(&mut self, now: Seconds, kept: AgentId) {
        Vec::from_iter(self.agents().filter(|id| *id != kept))
            .into_iter()
            .for_each(|id| drop(self.remove(now, id)));
        self.absent.clear();
    }

    /// Its agents are about to announce their phases again.
    pub fn start_over(&mut self) {
        self.joints.clear();
        self.agents
            .values_mut()
            .for_each(|agent| (agent.slots, agent.rationed) = Default::default());
        self.divide_allowances(Seconds::ZERO);
    }

    /// Gives back the room that it needs only in a phase, which adds up over thousands of jobs.
    pub fn shrink(&mut self) {
        if self.joints.is_empty() {
            self.joints.shrink_to_fit();
            self.up.shrink_to_fit();
            self.down.shrink_to_fit();
            self.unreported.shrink_to_fit();
        }
    }

    pub fn has(&self, id: AgentId) -> bool {
        self.agents.contains_key(&id)
    }

    pub fn request(&mut self, now: Seconds, id: AgentId, request: Request) -> Result<(), String> {
        let Some(agent) = self.agents.get_mut(&id) else { return Ok(()) };
        match request {
            Request::Began(began) => self.began(now, id, began)?,
            Request::Report(report) => self.report(now, id, report),
            Request::Ended(ended) => self.ended(now, id, ended),
            Request::Spread(spread) => self.spread(id, spread),
            Request::Totals(totals) => {
                agent.record.take_totals(now, totals);
                self.send_totals(now);
                self.send_usage(now);
                if self.unlogged.is_some_and(|(_, since)| now - since > LOG_DELAY) {
                    self.send_log(now, false);
                }
            }
            Request::Log(log) => self.log(now, id, log),
            Request::Usage(report) => self.usage(now, id, *report)?,
            Request::Demands(demands) => self.demands(now, id, demands),
            Request::SlotRelease(slot_release) => self.slot_release(id, slot_release),
            Request::Size(size) if size.size > 0 || self.resizer.is_none_or(|it| it == id) => {
                self.resizer = Some(id);
                self.up.push_back(Request::Size(size));
            }
            Request::Size(_) => {}
            _ => return Err("garbled message: it came out of turn".into()),
        }
        Ok(())
    }

    pub fn reply(&mut self, now: Seconds, reply: Reply) {
        self.heard_at = self.heard_at.max(now - reply.age());
        match reply {
            Reply::Terms(terms) => self.terms(now, terms),
            Reply::Clearance(clearance) => self.clear(clearance),
            Reply::Slots(slots) => self.share_slots(slots),
            Reply::Order(_) => self.down.extend(self.resizer.map(|id| (id, reply))),
            Reply::Losses(_) | Reply::Permits(_) => {
                self.down.extend(self.agents.keys().map(|id| (*id, reply.clone())))
            }
            Reply::Allowances(allowances) => {
                self.rationed.allowances = allowances;
                self.divide_allowances(now);
            }
            Reply::Renew(()) => {
                let enrolled = self
                    .agents
                    .iter()
                    .filter(|(_, it)| it.slots.is_some() || it.rationed.allowances.restrain())
                    .map(|(id, _)| *id);
                let leased = BTreeSet::from_iter(
                    enrolled.chain(self.joints.iter().flat_map(JointPhase::agents)),
                );
                self.down.extend(leased.into_iter().map(|id| (id, Reply::Renew(()))));
            }
            _ => {}
        }
    }

    fn remove(&mut self, now: Seconds, id: AgentId) -> Option<Box<Agent>> {
        self.drop_parts(now, id);
        if self.resizer.take_if(|it| *it == id).is_some() && self.agents.len() > 1 {
            self.up.push_back(Request::Size(Default::default()));
        }
        self.agents.remove(&id)
    }

    fn log(&mut self, now: Seconds, id: AgentId, log: Log) {
        let (is_last, is_farewell) = (log.is_last, log.is_farewell);
        // A lone agent's log is kept by whoever it goes to.
        let most = if self.is_joint { REMEMBERED_PHASES } else { REMEMBERED_PHASES / 8 };
        if !self.is_joint {
            self.up.push_back(Request::Log(log.clone()));
        }
        self.agents.get_mut(&id).expect("it is there").record.take_log(now, log, most);
        if is_last {
            let record = self.remove(now, id).expect("it is there").record;
            self.departed = Some(AgentRecord::sum(self.departed.iter().chain([&record]), now));
        }
        if self.is_joint && is_last && self.agents.is_empty() {
            self.send_usage(now);
            self.send_totals(now);
            self.send_log(now, true);
        } else if self.is_joint && (is_last || !is_farewell) {
            let (count, _) = self.unlogged.get_or_insert((0, now));
            *count += 1;
            if *count >= self.agents.len() {
                self.send_log(now, false);
            }
        }
    }

    fn records(&self) -> impl Iterator<Item = &AgentRecord> + Clone {
        let absent = self.absent.iter().map(|(_, record)| record);
        self.agents.values().map(|agent| &agent.record).chain(absent).chain(&self.departed)
    }

    fn send_totals(&mut self, now: Seconds) {
        let beyond = self.agents.values().map(|agent| agent.record.totals.nodes.saturating_sub(1));
        let nodes = beyond.fold(self.hosts().len() as u32, u32::saturating_add);
        let ranks = self
            .agents
            .values()
            .map(|agent| agent.record.totals.ranks)
            .fold(0, u32::saturating_add);
        if self.is_joint || !self.agents.is_empty() {
            self.up.push_back(Request::Totals(Totals {
                nodes,
                ranks,
                ..AgentRecord::totals(self.records(), now)
            }));
        }
    }

    fn send_log(&mut self, now: Seconds, is_last: bool) {
        self.unlogged = None;
        self.up.extend(
            AgentRecord::sum(self.records(), now).logs(now, is_last).into_iter().map(Request::Log),
        );
    }
}
