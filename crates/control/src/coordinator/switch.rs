//! Changes the settings under running jobs.

use ebbtide_core::{Event, Seconds, TargetId};

use super::losses::LossAccount;
use super::{ClientId, Coordinator, Settings};
use crate::streams::{Privileges, Role, Stream};

impl Coordinator {
    pub fn stand(&mut self, now: Seconds, client: ClientId, privileges: Privileges) {
        self.streams.standings.insert(client, privileges);
        for id in Vec::from_iter(self.streams.of(client).map(|(id, _)| id)) {
            self.streams[id].privileges = privileges;
            if privileges.is_exempt {
                self.leave_plan(now, id);
            }
            if let Some(report) = self.streams[id].phase.as_ref().map(|phase| phase.report) {
                self.take_report(now, id, report);
            }
        }
    }

    /// Takes the job's phases on a file system out of the queue, since its allowance decides their pace.
    pub(crate) fn set_aside(&mut self, client: ClientId, path: &str) {
        let is_queued = |(_, stream): &(_, &Stream)| {
            stream.phase.as_ref().is_some_and(|phase| phase.role != Role::Background)
                && stream.targets.iter().any(|on| self.targets[on.index()].name == path)
        };
        for id in Vec::from_iter(self.streams.of(client).filter(is_queued).map(|(id, _)| id)) {
            self.withdraw(id);
            self.undecided.extend(self.streams[id].targets.iter());
        }
    }

    /// For other file systems. It forgets every phase, so agents must announce theirs again.
    pub fn start_over(&mut self, settings: Settings) {
        let mut old = std::mem::replace(self, Self::new(settings));
        (self.streams.joined_at, self.streams.standings) = (
            std::mem::take(&mut old.streams.joined_at),
            std::mem::take(&mut old.streams.standings),
        );
        self.accounts = old.accounts;
        self.accounts.values_mut().for_each(LossAccount::forget_targets);
    }

    /// A new Scheduler is told of the phases in progress, as if they had just begun. What has been
    /// learned of the storage stays.
    pub fn switch(&mut self, now: Seconds, settings: Settings) {
        let new = Self::new(settings);
        self.drop_plans(new.plans);
        (self.scheduler, self.events, self.max_wait) = (new.scheduler, new.events, new.max_wait);
        (self.enforces, self.governed, self.flushes) = (new.enforces, new.governed, new.flushes);
        let mut in_line = Vec::new();
        for job in self.streams.ids() {
            let at = self.streams.joined_at.get(&self.streams[job].client).copied().unwrap_or(now);
            self.events.push(Event::Joined { job, at });
            self.events
                .extend(self.streams[job].last_size.map(|bytes| Event::Ended { job, bytes }));
            if let Some(phase) =
                self.streams[job].phase.as_mut().filter(|it| it.role == Role::InLine)
            {
                phase.role = Role::Cached;
                in_line.push((phase.began_at, job, phase.report));
                self.on_targets(job, |target| target.controllers().for_each(|it| it.ended(job)));
            }
        }
        for target in &mut self.targets {
            (target.told, target.is_planned) = (None, false);
            target.osts.iter_mut().for_each(|osts| osts.told = None);
            target.controllers().for_each(|it| it.stand_by(now));
        }
        let targets = Vec::from_iter((0..self.targets.len() as u32).map(TargetId));
        targets.iter().for_each(|target| self.describe(*target));
        in_line.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
        let mut now = now;
        for (_, job, report) in in_line {
            // A moment apart, so that they keep their order of arrival.
            now += Seconds(1e-5);
            self.take_report(now, job, report);
            self.decide(now, &[]);
        }
        self.decide(now, &targets);
    }
}
