//! Sums the usage that a job's agents report, into about one report a second for each file system.

use ebbtide_core::Seconds;
use ebbtide_wire::{MOST_STREAMS, Request, USAGE_EVERY, Usage, UsageReport};

use super::{AgentId, AgentRecord, JobAggregator};

impl JobAggregator {
    pub(super) fn usage(
        &mut self,
        now: Seconds,
        id: AgentId,
        report: UsageReport,
    ) -> Result<(), String> {
        let UsageReport { total: Some(total), recent: Some(recent), span_s, programs } = report
        else {
            return Ok(());
        };
        let known = &mut self.agents.get_mut(&id).expect("it is there").record.usage;
        known.retain(|usage| usage.filesystem != total.filesystem);
        if known.len() >= MOST_STREAMS {
            return Err("a job uses too many file systems".into());
        }
        let name = total.filesystem.clone();
        known.reserve_exact(1);
        known.push(total);
        self.send_usage(now);
        let is_same =
            |sum: &UsageReport| sum.recent.as_ref().is_some_and(|it| it.filesystem == name);
        match self.unreported.iter_mut().find(|(sum, ..)| is_same(sum)) {
            Some((sum, count, _)) => {
                sum.recent.get_or_insert_default().add_beside(&recent);
                let room = ebbtide_wire::MOST_PROGRAMS - sum.programs.len();
                let more = Vec::from_iter(
                    programs.into_iter().filter(|it| !sum.programs.contains(it)).take(room),
                );
                sum.programs.extend(more);
                (sum.span_s, *count) = (sum.span_s.max(span_s), *count + 1);
            }
            None => {
                let recent = Some(Usage { filesystem: name, ..recent });
                self.unreported.push((
                    UsageReport { total: None, recent, span_s, programs },
                    1,
                    now,
                ));
            }
        }
        self.send_usage(now);
        Ok(())
    }

    /// Sends those that all agents have added to, or that one is about to add to again.
    pub(super) fn send_usage(&mut self, now: Seconds) {
        let agents = self.agents.len();
        let due = self.unreported.extract_if(.., |(_, count, since)| {
            *count >= agents || now - *since >= USAGE_EVERY * 0.9
        });
        for (mut report, ..) in Vec::from_iter(due) {
            let name = report.recent.as_ref().map(|usage| &usage.filesystem);
            report.total = AgentRecord::usage(self.records())
                .into_iter()
                .find(|it| Some(&it.filesystem) == name);
            self.up.push_back(Request::Usage(report.into()));
        }
    }

    /// Since the job began, by file system.
    pub fn total_usage(&self) -> Vec<Usage> {
        AgentRecord::usage(self.records())
    }

    pub fn calls(&self) -> u64 {
        let all = self.records().flat_map(|record| &record.usage).flat_map(|usage| &usage.calls);
        all.fold(0, |sum, totals| sum.saturating_add(totals.calls))
    }
}
