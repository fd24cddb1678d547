//! Turns agents' reports into the Scheduler's events, and its grants into terms for agents.

mod decide;
mod losses;
mod osts;
mod plans;
mod status;
mod switch;
mod terms;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ebbtide_core::policy::Policy;
use ebbtide_core::{
    Bytes, Event, JobId, Rate, Request, Rules, Scheduler, Seconds, Sharing, TargetId,
};
use losses::LossAccount;
use osts::Osts;
use plans::Plans;
pub use plans::{PlanOrder, Planned};

use super::size_hints::SizeHints;
use super::streams::{OpenPhase, Role, Streams};
use crate::ClientId;
use crate::SMALL_BURST;
use crate::controller::{Controller, Portion};
use ebbtide_wire::{Activity, Began, Ended, MountFacts, Reply, Report, SILENCE, Terms};

const MOST_TARGETS: usize = 1024;
/// Leases are renewed, and silent agents found, this often.
const HEARTBEAT: Seconds = Seconds(0.25);
/// A phase of unknown size that has gone on for this long may be a steady stream.
const STEADY_AFTER: Seconds = Seconds(2.0);

/// What a coordinator needs of the config.
pub struct Settings {
    pub policy: Box<dyn Policy>,
    pub rules: Rules,
    /// If not, jobs are only observed.
    pub enforces: bool,
    /// Whether a job's cached writes may be written back for it.
    pub flush: bool,
    /// Each with its bandwidth, if that is set. With none, any target that a job names is taken.
    pub filesystems: Vec<(String, Option<Rate>)>,
}

struct Target {
    name: String,
    controller: Controller,
    /// On Lustre.
    osts: Option<Osts>,
    /// The streams with a phase open here.
    open: BTreeSet<JobId>,
    /// The bandwidth and enforcement that the Scheduler was last told.
    told: Option<(Rate, bool)>,
    /// Jobs follow a plan here. The controller sees nothing of them, so it stands by.
    is_planned: bool,
    /// What agents have measured of its mounts.
    mount: Option<MountFacts>,
    swept_until: Seconds,
    /// When losses were last counted.
    counted_at: Seconds,
    /// As of the last sweep: how many phases are busy, and whether any waits for the storage.
    contention: (usize, bool),
}

pub struct Coordinator {
    scheduler: Scheduler,
    plans: Option<Plans>,
    streams: Streams,
    accounts: BTreeMap<ClientId, LossAccount>,
    targets: Vec<Target>,
    /// Lustre's index of each OST. Their ids follow all that targets can have.
    ost_indices: Vec<u32>,
    /// Only configured directories are scheduled.
    configured: bool,
    enforces: bool,
    /// Under `fill`, a controller decides when to enforce. The other ways of sharing always do.
    governed: bool,
    flushes: bool,
    max_wait: Seconds,
    events: Vec<Event>,
    /// The targets that a decision is owed for. Reports that come together share one.
    undecided: BTreeSet<TargetId>,
    /// The streams that have reported since the last decision.
    heard: Vec<JobId>,
    replies: VecDeque<(ClientId, Reply)>,
    heartbeat_at: Option<Seconds>,
}

impl Target {
    fn new(name: &str, bandwidth: Option<Rate>) -> Self {
        Self {
            name: name.into(),
            controller: Controller::new(bandwidth),
            osts: None,
            open: BTreeSet::new(),
            told: None,
            is_planned: false,
            mount: None,
            swept_until: Seconds::ZERO,
            counted_at: Seconds::ZERO,
            contention: (0, false),
        }
    }

    fn controllers(&mut self) -> impl Iterator<Item = &mut Controller> {
        [&mut self.controller]
            .into_iter()
            .chain(self.osts.as_mut().map(|osts| &mut osts.controller))
    }

    fn hear_of_mount(&mut self, now: Seconds, facts: MountFacts) {
        let before = self.mount.unwrap_or_default();
        self.mount = Some(facts.or(before));
        if facts.has_client_cache() && !before.has_client_cache() {
            self.controllers().for_each(|it| it.found_cache(now));
        }
    }
}

impl Coordinator {
    pub fn new(Settings { policy, rules, enforces, flush, filesystems }: Settings) -> Self {
        let enforces = enforces && policy.coordinates();
        Self {
            plans: (enforces && policy.follows_plans()).then(|| Plans::new(rules.max_wait)),
            scheduler: Scheduler::new(policy, rules),
            streams: Streams::default(),
            accounts: BTreeMap::new(),
            targets: filesystems.iter().map(|(name, rate)| Target::new(name, *rate)).collect(),
            configured: !filesystems.is_empty(),
            ost_indices: Vec::new(),
            enforces,
            governed: rules.sharing == Sharing::Fill,
            flushes: enforces && flush,
            max_wait: rules.max_wait,
            events: Vec::new(),
            undecided: BTreeSet::new(),
            heard: Vec::new(),
            replies: VecDeque::new(),
            heartbeat_at: None,
        }
    }

    pub fn joined(&mut self, now: Seconds, client: ClientId, name: &str, uid: u32) {
        self.streams.joined_at.insert(client, now);
        self.accounts.insert(client, LossAccount::new(name, uid));
    }

    pub fn expect(&mut self, client: ClientId, first_sizes: [Option<Bytes>; 2]) {
        self.streams.first_sizes.insert(client, first_sizes);
    }

    pub fn began(&mut self, now: Seconds, client: ClientId, began: &Began) -> Result<(), String> {
        if began.more_targets.len() >= ebbtide_wire::MOST_TARGETS {
            return Err("a job declares too many targets".into());
        }
        let names = [&began.target].into_iter().chain(&began.more_targets);
        let targets: BTreeSet<TargetId> =
            names.filter_map(|name| self.target_named(name)).collect();
        let targets: Arc<[TargetId]> = targets.into_iter().collect();
        let id = match self.streams.find(client, &targets, began.writes) {
            Some(id) => id,
            None if targets.is_empty() => return Ok(()),
            None if self.streams.of(client).count() < ebbtide_wire::MOST_STREAMS => {
                let job = self.streams.add(client, targets.clone(), began.writes);
                let at = self.streams.joined_at.get(&client).copied().unwrap_or(now);
                self.events.push(Event::Joined { job, at });
                let sizes = self.streams.first_sizes.get(&client);
                let size = sizes.and_then(|sizes| sizes[usize::from(began.writes)]);
                self.events.extend(size.map(|bytes| Event::Ended { job, bytes }));
                job
            }
            None => return Err("a job uses too many file systems".into()),
        };
        self.close(id);
        self.streams[id].phase = Some(OpenPhase {
            number: began.phase,
            began_at: now,
            waited_before: Seconds::from_nanos(began.wait_ns),
            size_hints: SizeHints::new(
                began.bytes.map(Bytes::from),
                self.streams[id].was_piecemeal,
            ),
            deferral: Default::default(),
            role: Role::Cached,
            report: Report::default(),
            reported_at: now,
            active_at: now,
            told: (0, Rate::ZERO),
            terms: Terms { phase: began.phase, ..Terms::default() },
            osts: None,
        });
        for target in targets.iter() {
            self.targets[target.index()].open.insert(id);
        }
        self.heartbeat_at.get_or_insert(now + HEARTBEAT);
        self.undecided.extend(targets.iter());
        Ok(())
    }

    pub fn report(&mut self, now: Seconds, client: ClientId, report: Report) {
        if let Some(id) = self.streams.in_phase(client, report.phase) {
            tracing::trace!("client {}: {report:?}", client.0);
            self.streams.phase_mut(id).reported_at = now;
            self.take_report(now, id, report);
        }
    }

    pub fn ended(&mut self, client: ClientId, ended: Ended) {
        let Some(id) = self.streams.in_phase(client, ended.phase) else { return };
        if ended.bytes >= SMALL_BURST {
            self.streams[id].last_size = Some(ended.bytes.into());
            self.streams[id].was_piecemeal = self.streams.phase(id).size_hints.is_piecemeal;
            self.events.push(Event::Ended { job: id, bytes: ended.bytes.into() });
        }
        self.close(id);
        self.undecided.extend(self.streams[id].targets.iter());
    }

    pub fn left(&mut self, now: Seconds, client: ClientId) {
        let ids: Vec<JobId> = self.streams.of(client).map(|(id, _)| id).collect();
        for id in ids {
            self.close(id);
            self.events.push(Event::Left { job: id });
            self.plans.iter_mut().for_each(|plans| plans.plan_coordinator.forget(now, id));
            self.on_targets(id, |target| target.controllers().for_each(|it| it.job_left(id)));
            self.decide(now, &self.streams[id].targets.clone());
        }
        self.streams.remove_all(client);
        self.accounts.remove(&client);
        self.conduct(now);
    }

    pub fn deadline(&self) -> Option<Seconds> {
        let plans = self.plans.as_ref().map(Plans::deadline).filter(|at| at.0.is_finite());
        [self.heartbeat_at, self.scheduler_due_at(), plans, self.sweep_at()]
            .into_iter()
            .flatten()
            .reduce(Seconds::min)
    }

    /// To be called after any messages, and at the deadline.
    pub fn tick(&mut self, now: Seconds) {
        self.decide_what_is_owed(now);
        if self.deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        self.conduct(now);
        let beat = self.heartbeat_at.take_if(|at| *at <= now).is_some();
        for target in (0..self.targets.len() as u32).map(TargetId) {
            let open: Vec<JobId> = self.targets[target.index()].open.iter().copied().collect();
            for &id in open.iter().filter(|_| beat) {
                if self.streams[id].targets[0] != target {
                    continue;
                }
                let phase = self.streams.phase(id);
                if now - phase.reported_at <= SILENCE {
                    if phase.terms.limit.is_some() || phase.terms.flush {
                        self.replies.push_back((self.streams[id].client, Reply::Renew(())));
                    }
                } else if phase.is_active() {
                    let idle = Report { activity: Activity::Idle.into(), ..phase.report };
                    self.take_report(now, id, idle);
                }
                self.heartbeat_at = Some(now + HEARTBEAT);
            }
            if !open.is_empty() {
                self.decide(now, &[target]);
            }
        }
        self.scheduler.handle(now, []);
    }

    pub fn next_reply(&mut self) -> Option<(ClientId, Reply)> {
        self.replies.pop_front()
    }

    fn target_named(&mut self, name: &str) -> Option<TargetId> {
        let index = self.targets.iter().position(|target| target.name == name).or_else(|| {
            let is_label = !name.starts_with('/');
            ((is_label || !self.configured) && self.targets.len() < MOST_TARGETS).then(|| {
                self.targets.push(Target::new(name, None));
                self.targets.len() - 1
            })
        });
        index.map(|index| TargetId(index as u32))
    }

    fn on_targets(&mut self, id: JobId, mut act: impl FnMut(&mut Target)) {
        self.streams[id].targets.iter().for_each(|target| act(&mut self.targets[target.index()]));
    }

    fn take_report(&mut self, now: Seconds, id: JobId, report: Report) {
        if let Some(facts) =
            report.mount.filter(|it| Some(*it) != self.streams.phase(id).report.mount)
        {
            self.on_targets(id, |target| target.hear_of_mount(now, facts));
        }
        let stream = &mut self.streams[id];
        let targets = stream.targets.clone();
        stream.syncs |= report.activity() == Activity::Syncing;
        stream.has_felt_storage |= report.on_storage;
        if report.due_in_s.is_some() && !std::mem::replace(&mut stream.has_drained, true) {
            self.leave_plan(now, id);
        }
        let phase = self.streams.phase_mut(id);
        if phase.is_active() {
            phase.active_at = now;
        }
        // A phase that stands at its gate says the same again and again.
        let is_news = std::mem::replace(&mut phase.report, report) != report
            || phase.terms.limit != Some(0.0)
            || phase.role != Role::InLine;
        let privileges = self.streams[id].privileges;
        if self.streams.phase(id).role != Role::Background && self.is_background(now, id) {
            self.withdraw(id);
            self.undecided.extend(targets.iter());
        }
        let phase = self.streams.phase_mut(id);
        phase.size_hints.update(now, &report);
        let mut deferred = phase.deferral.update(now, &report);
        let wants = phase.wants(self.governed);
        let place = phase.osts.as_ref().map_or(&targets, |osts| &osts.targets).clone();
        if phase.role == Role::Cached && wants && !place.is_empty() {
            phase.role = Role::InLine;
            phase.told = (phase.processes(), Rate::UNLIMITED);
            let request = Request {
                targets: place.clone(),
                bytes: phase.size_hints.first_size(),
                round: None,
                nodes: privileges.nodes,
                processes: phase.told.0,
                demand: Rate::UNLIMITED,
            };
            self.events.push(Event::Began { job: id, request });
            let runs_ahead = phase.osts.as_ref().is_some_and(|osts| osts.runs_ahead);
            self.events.extend(runs_ahead.then_some(Event::Spread {
                job: id,
                targets: place,
                runs_ahead,
            }));
            self.events.push(Event::Waited { job: id, time: phase.waited_before });
            deferred = phase.deferral.until(now);
        }
        if phase.role == Role::InLine {
            self.events.extend(deferred.map(|until| Event::Deferred { job: id, until }));
            // Where cached writes are never held, only what has left the caches is progress.
            let moved = if self.governed { report.stored } else { report.moved };
            self.events
                .extend(is_news.then_some(Event::Progressed { job: id, moved: moved.into() }));
            self.events.extend(phase.size_hints.events(now, id));
            let (report, portion) = (phase.as_told(now), Portion::even(targets.len()));
            match phase.osts {
                Some(_) => self.observe_on_ost(now, id),
                None => self
                    .on_targets(id, |it| it.controller.observe(now, id, &report, portion, wants)),
            }
        }
        if report.activity() == Activity::Idle {
            self.settle_losses(now, self.streams[id].client);
        }
        if is_news {
            self.undecided.extend(targets.iter());
            self.heard.push(id);
        }
    }

    /// The controller that speaks for a phase, and what the phase's targets deliver together.
    fn governor(&self, id: JobId) -> (&Controller, Rate) {
        let targets = &self.streams[id].targets;
        let home = &self.targets[targets[0].index()];
        let (controller, width) = match self.streams.phase(id).osts.as_ref().zip(home.osts.as_ref())
        {
            Some((own, osts)) => (&osts.controller, own.targets.len().max(1)),
            None => (&home.controller, targets.len()),
        };
        (controller, controller.capacity() * width as f64)
    }

    /// Whether the phase is load to be lived with, and not a burst to be ordered.
    fn is_background(&self, now: Seconds, id: JobId) -> bool {
        let (stream, phase) = (&self.streams[id], self.streams.phase(id));
        let unknown = self.scheduler.phase(id).is_some_and(|phase| phase.size.is_guess());
        let old = now - phase.began_at > STEADY_AFTER;
        let capacity = self.governor(id).1;
        let paced = phase.is_active() && Rate(phase.report.potential) < capacity * 0.5;
        if phase.report.unhindered || stream.privileges.is_exempt {
            true
        } else if stream.writes {
            // It could never make up for a pause.
            self.governed && unknown && old && paced
        } else {
            // A job that reads in order to write, as a copy does, is scheduled by its writes.
            let writer = self.streams.find(stream.client, &stream.targets, true);
            writer.is_some_and(|writer| self.streams[writer].phase.is_some())
                || (unknown && (old || paced))
        }
    }

    fn withdraw(&mut self, id: JobId) {
        let was = std::mem::replace(&mut self.streams.phase_mut(id).role, Role::Background);
        if was == Role::InLine {
            self.events.push(Event::Withdrew { job: id });
            self.on_targets(id, |target| target.controllers().for_each(|it| it.withdrew(id)));
        }
    }

    fn close(&mut self, id: JobId) {
        if self.streams[id].phase.take().is_some() {
            self.on_targets(id, |target| {
                target.open.remove(&id);
                target.controllers().for_each(|it| it.ended(id));
            });
            self.events.push(Event::Withdrew { job: id });
        }
    }
}
