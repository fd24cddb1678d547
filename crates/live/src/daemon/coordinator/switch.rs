//! Changes the policy under running jobs.

use ebbtide_core::{Event, Seconds, TargetId};

use super::Coordinator;
use crate::config::Config;
use crate::daemon::streams::Role;

impl Coordinator {
    /// A new Scheduler is told of the phases in progress, as if they had just begun. What has been
    /// learned of the storage stays.
    pub fn switch(&mut self, now: Seconds, config: &Config) {
        let new = Self::new(config);
        self.drop_plans(new.plans);
        (self.scheduler, self.events) = (new.scheduler, new.events);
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
                self.on_targets(job, |target| target.governor.ended(job));
            }
        }
        for target in &mut self.targets {
            (target.told, target.is_planned) = (None, false);
            target.governor.watch(now);
        }
        let targets = Vec::from_iter((0..self.targets.len() as u32).map(TargetId));
        targets.iter().for_each(|target| self.describe(*target));
        in_line.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
        let mut now = now;
        for (_, job, report) in in_line {
            // A moment apart, so that they keep their order of arrival.
            now += Seconds(1e-5);
            self.take_report(now, job, report);
        }
        self.decide(now, &targets);
    }
}
