//! Counts what each job loses to whom, and tells its agents.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_core::{JobId, Rate, Seconds, TargetId};
use ebbtide_wire::{GaveUp, Loss, Losses, Reason, Reply, USAGE_EVERY};

use super::Coordinator;
use crate::ClientId;
use crate::diagnosis::Charge;
use crate::streams::Role;

/// Further jobs are counted together.
const MOST_NAMES: usize = 8;
/// A job hears when its losses have grown by this share, and by at least this much, and as a phase ends.
const NEWS_SHARE: f64 = 0.25;
const LEAST_NEWS: Seconds = Seconds(0.02);
/// A shorter time without coordination is the controller making up its mind.
const LEAST_GIVEN_UP: Seconds = Seconds(0.5);

/// Who a job is, and what it has lost.
#[derive(Default)]
pub(super) struct LossAccount {
    name: Arc<str>,
    uid: u32,
    lost_to: Vec<(Option<Arc<str>>, Seconds)>,
    gave_up: Vec<((TargetId, Reason), Seconds)>,
    told: Seconds,
    /// The part of its losses that no phase shows.
    in_calls: Seconds,
    /// The share of its time that its small calls were last seen to lose, and when that was.
    losing: (f64, Seconds),
}

impl LossAccount {
    pub(super) fn new(name: &str, uid: u32) -> Self {
        Self { name: name.into(), uid, ..Self::default() }
    }

    pub(super) fn forget_targets(&mut self) {
        self.gave_up.clear();
    }

    /// Of all its times, which tells whether there is news.
    fn total(&self) -> Seconds {
        self.lost_to.iter().map(|it| it.1).chain(self.gave_up.iter().map(|it| it.1)).sum()
    }

    /// Another user's job is named only to root.
    fn add(&mut self, other: Option<&(u32, Arc<str>)>, time: Seconds) {
        let name = other.filter(|(uid, _)| *uid == self.uid || self.uid == 0).map(|it| &it.1);
        let is_listed = |name| self.lost_to.iter().position(|(it, _)| it.as_ref() == name);
        let name = name.filter(|_| self.lost_to.len() < MOST_NAMES || is_listed(name).is_some());
        match is_listed(name) {
            Some(index) => self.lost_to[index].1 += time,
            None => self.lost_to.push((name.cloned(), time)),
        }
    }
}

impl Coordinator {
    /// Charges the time since the target was last gone through. On Lustre a phase loses on its most crowded OST.
    pub(super) fn count_losses(&mut self, now: Seconds, on: TargetId) {
        let target = &mut self.targets[on.index()];
        let elapsed = now - std::mem::replace(&mut target.counted_at, now);
        let places =
            target.open.iter().filter_map(|id| self.streams.phase(*id).osts.as_ref()?.crowded);
        let crowd = |ost| Some((Some(ost), target.osts.as_ref()?.crowd(ost).to_vec()));
        let whole = target.open.iter().copied().filter(|id| self.streams.phase(*id).osts.is_none());
        let crowds = BTreeSet::from_iter(places)
            .into_iter()
            .filter_map(crowd)
            .chain([(None, whole.collect())]);
        for (ost, crowd) in Vec::from_iter(crowds) {
            self.count_losses_among(now, elapsed, (on, ost), crowd);
        }
    }

    /// Each phase's loss goes to the fastest of the other jobs.
    fn count_losses_among(
        &mut self,
        now: Seconds,
        elapsed: Seconds,
        (on, ost): (TargetId, Option<TargetId>),
        mut rivals: Vec<JobId>,
    ) {
        let is_rival = |id: &JobId| {
            let phase = self.streams.phase(*id);
            phase.role != Role::Cached
                && phase.is_active()
                && phase.report.on_storage | phase.report.asking
                || phase.role == Role::InLine && phase.is_active() && !self.governed
        };
        rivals.retain(is_rival);
        let is_held = |id: JobId| self.streams.phase(id).terms.limit == Some(0.0);
        let running = || rivals.iter().copied().filter(|id| !is_held(*id));
        let processes = |id: JobId| f64::from(self.streams.phase(id).report.processes.max(1));
        let all_processes: f64 = running().map(processes).sum();
        let fastest = |but: Option<ClientId>| {
            let others = running().filter(|id| Some(self.streams[*id].client) != but);
            let rate = |id: &JobId| self.streams.phase(*id).report.rate;
            others.max_by(|a, b| rate(a).total_cmp(&rate(b))).map(|id| self.streams[id].client)
        };
        let first = fastest(None);
        let second = fastest(first);
        let gave_up =
            rivals.first().filter(|_| self.enforces).and_then(|id| self.governor(*id).0.gave_up());
        let mut charges = Vec::new();
        let can_lose = |id: &&JobId| {
            let phase = self.streams.phase(**id);
            let place =
                (self.streams[**id].targets[0], phase.osts.as_ref().and_then(|it| it.crowded));
            place == (on, ost) && !phase.deferral.lasts(now)
        };
        for &id in rivals.iter().filter(can_lose) {
            let (stream, report) = (&self.streams[id], self.streams.phase(id).report);
            let capacity = self.governor(id).1;
            let kept = match Rate(report.rate) {
                _ if is_held(id) => 0.0,
                Rate::ZERO => processes(id) / all_processes,
                rate => (rate / capacity.min(Rate(report.potential))).min(1.0),
            };
            let other = if first == Some(stream.client) { second } else { first };
            charges.extend(other.map(|other| (stream.client, other, elapsed * (1.0 - kept))));
        }
        for (client, other, time) in charges {
            self.charge(now, client, other, time, gave_up.map(|reason| ((on, reason), elapsed)));
        }
    }

    fn charge(
        &mut self,
        now: Seconds,
        client: ClientId,
        other: ClientId,
        time: Seconds,
        gave_up: Option<((TargetId, Reason), Seconds)>,
    ) {
        let other = self.accounts.get(&other).map(|it| (it.uid, it.name.clone()));
        let Some(account) = self.accounts.get_mut(&client) else { return };
        account.add(other.as_ref(), time);
        if let Some((cause, time)) = gave_up {
            match account.gave_up.iter_mut().find(|it| it.0 == cause) {
                Some(entry) => entry.1 += time,
                None => account.gave_up.push((cause, time)),
            }
        }
        if account.total() > account.told * (1.0 + NEWS_SHARE) + LEAST_NEWS {
            self.tell_losses(now, client);
        }
    }

    /// Tells the job the rest, now that it has stopped losing.
    pub(super) fn settle_losses(&mut self, now: Seconds, client: ClientId) {
        if self.accounts.get(&client).is_some_and(|it| it.total() > it.told + LEAST_NEWS) {
            self.tell_losses(now, client);
        }
    }

    /// Adds what the job's small calls have lost, which no phase shows.
    pub fn charge_calls(&mut self, now: Seconds, Charge { job, culprit, time, over }: &Charge) {
        let Some(account) = self.accounts.get_mut(job) else { return };
        account.add(Some(culprit), *time);
        account.in_calls += *time;
        account.losing = ((*time / (over.end - over.start)).min(1.0), over.end);
        self.tell_losses(now, *job);
    }

    fn tell_losses(&mut self, now: Seconds, client: ClientId) {
        let account = self.accounts.get_mut(&client).expect("it has an account");
        account.told = account.total();
        account.lost_to.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
        self.replies.push_back((client, Reply::Losses(self.losses(now, client))));
    }

    pub fn lost(&self, client: ClientId) -> Seconds {
        self.accounts.get(&client).iter().flat_map(|it| &it.lost_to).map(|it| it.1).sum()
    }

    pub fn lost_in_calls(&self, client: ClientId) -> Seconds {
        self.accounts.get(&client).map_or(Seconds::ZERO, |it| it.in_calls)
    }

    pub fn losses(&self, now: Seconds, client: ClientId) -> Losses {
        let Some(account) = self.accounts.get(&client) else { return Losses::default() };
        let (losing, counted_ago) = (account.losing.0, now - account.losing.1);
        let is_losing = losing > 0.0 && counted_ago < USAGE_EVERY * 2.0;
        let loss = |(name, time): &(Option<Arc<str>>, Seconds)| Loss {
            name: name.as_deref().map(String::from),
            lost_s: time.0,
        };
        let gave_up = |((on, reason), time): &((TargetId, Reason), Seconds)| GaveUp {
            for_s: time.0,
            filesystem: self.targets[on.index()].name.clone(),
            reason: (*reason).into(),
        };
        Losses {
            losing: if is_losing { losing } else { 0.0 },
            counted_ago_s: if is_losing { counted_ago.0 } else { 0.0 },
            lost_to: account.lost_to.iter().map(loss).collect(),
            gave_up: account
                .gave_up
                .iter()
                .filter(|it| it.1 >= LEAST_GIVEN_UP)
                .map(gave_up)
                .collect(),
        }
    }
}
