//! Where jobs' counts of calls and bytes go: to the diagnosis, the totals and the history.

use ebbtide_control::SMALL_BURST;
use ebbtide_control::diagnosis::{Identity, PROBE};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::wall_clock;
use ebbtide_wire::status::{FilesystemStatus, JobStatus};
use ebbtide_wire::{CallKind, Diagnosis, Totals, USAGE_EVERY, UsageReport, Verdict};

use super::{ClientId, Clients};
use crate::background_tasks::BackgroundTask;

/// A job that is in no burst is in I/O if small calls take this share of its time, or it makes this many
/// each second.
const BUSY_SHARE: f64 = 0.1;
const BUSY_CALLS: f64 = 100.0;

/// What a job has done in its latest second, on all file systems.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    at: Seconds,
    calls_per_s: f64,
    bytes_per_s: f64,
    read_per_s: f64,
    /// For small reads, small writes and metadata, how far each is toward making the job busy.
    busy: [f64; 3],
}

impl Activity {
    fn add(&mut self, now: Seconds, report: &UsageReport) {
        if now - self.at > USAGE_EVERY / 2.0 {
            *self = Self { at: now, ..Self::default() };
        }
        let (Some(usage), span) = (&report.recent, report.span_s.max(USAGE_EVERY.0)) else {
            return;
        };
        self.calls_per_s += usage.sum(|_| true).calls as f64 / span;
        self.bytes_per_s +=
            usage.transfers().map(|it| Bytes::from(it.moved)).into_iter().sum::<Bytes>().0 / span;
        self.read_per_s += usage.transfers()[0].moved as f64 / span;
        let sorts: [fn(CallKind) -> bool; 3] = [
            |kind| kind == CallKind::SmallRead,
            |kind| [CallKind::SmallWrite, CallKind::Sync].contains(&kind),
            CallKind::is_metadata,
        ];
        for (busy, sum) in self.busy.iter_mut().zip(sorts.map(|sort| usage.sum(sort))) {
            *busy += (sum.job_s / BUSY_SHARE + sum.calls as f64 / BUSY_CALLS) / span;
        }
    }

    /// Adds what the coordinator, which sees only bursts, does not know.
    pub fn complete(&self, now: Seconds, mut status: JobStatus) -> JobStatus {
        if now - self.at > USAGE_EVERY * 1.5 {
            return status;
        }
        status.calls_per_s = self.calls_per_s;
        let states = ["reading", "writing", "metadata"].into_iter().zip(self.busy);
        let most = states.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, busy)| *busy >= 1.0);
        if let Some((state, _)) = most.filter(|_| status.state == "computing") {
            (status.state, status.bytes_per_s) = (state.into(), self.bytes_per_s);
        }
        if status.seen_by_servers && self.bytes_per_s >= SMALL_BURST as f64 / 4.0 {
            let state =
                if self.read_per_s * 2.0 > self.bytes_per_s { "reading" } else { "writing" };
            (status.state, status.bytes_per_s) = (state.into(), self.bytes_per_s);
        }
        status
    }
}

impl Clients {
    pub(super) fn take_usage(&mut self, now: Seconds, id: ClientId, report: &UsageReport) {
        let job = self.jobs.get_mut(&id).expect("it is running");
        self.servers.agent_counted(id, report);
        let path = report.recent.as_ref().map_or("", |usage| &usage.filesystem);
        let listed = &self.config.filesystems;
        if listed.is_empty() || !path.starts_with('/') || listed.iter().any(|it| it.path == path) {
            job.activity.add(now, report);
            self.diagnoser.report(now, id, &job.identity, report, self.coordinator.capacity(path));
        }
    }

    pub(super) fn take_probe(&mut self, now: Seconds, report: &UsageReport) {
        let capacity =
            report.recent.as_ref().and_then(|it| self.coordinator.capacity(&it.filesystem));
        self.diagnoser.report(now, PROBE, &Identity::outside().into(), report, capacity);
    }

    /// What a job did before it reached this daemon is not counted.
    pub(super) fn count_totals(&mut self, now: Seconds, id: ClientId, old: Totals, new: Totals) {
        let [old, new] = [old, new].map(|it| {
            [
                it.bytes_read.saturating_sub(it.earlier_bytes_read),
                it.bytes_written.saturating_sub(it.earlier_bytes_written),
                it.wait_ns.saturating_sub(it.earlier_wait_ns),
                it.limited_ns.saturating_sub(it.earlier_limited_ns),
            ]
        });
        let ([read, written, wait_ns, limited_ns], all) =
            ([0, 1, 2, 3].map(|it| new[it].saturating_sub(old[it])), &mut self.lifetime);
        all.bytes_read = all.bytes_read.wrapping_add(read);
        all.bytes_written = all.bytes_written.wrapping_add(written);
        all.wait_s += Seconds::from_nanos(wait_ns).0;
        all.limited_s += Seconds::from_nanos(limited_ns).0;
        if wait_ns > 0
            && let Some(path) = self.coordinator.names(&self.coordinator.all_targets_of(id)).first()
        {
            self.diagnoser.held(
                now,
                id,
                &self.jobs[&id].identity,
                path,
                Seconds::from_nanos(wait_ns),
            );
        }
    }

    pub(super) fn diagnose(&mut self, now: Seconds) {
        if self.diagnoser.deadline().is_none_or(|at| at > now) {
            return;
        }
        let (mut records, charges) = self.diagnoser.tick(now, wall_clock() - now);
        self.restraint.protect(now, &mut self.diagnoser);
        for diagnosis in records.iter_mut().flat_map(|record| &mut record.diagnosis) {
            diagnosis.restrained = self.restraint.restrained(now, &diagnosis.path);
        }
        charges.iter().for_each(|charge| self.coordinator.charge_calls(now, charge));
        self.background_tasks
            .extend((!records.is_empty()).then_some(BackgroundTask::StoreLoad(records)));
    }

    /// All that are listed or in use, each with a diagnosis.
    pub(super) fn filesystems(
        &self,
        now: Seconds,
        viewer: u32,
    ) -> (Vec<FilesystemStatus>, Vec<Diagnosis>) {
        let (mut statuses, mut diagnoses) = (self.coordinator.filesystems(), Vec::new());
        for (diagnosis, lost) in self.diagnoser.diagnoses() {
            let restrained = self.restraint.restrained(now, &diagnosis.path);
            let is_busy =
                !diagnosis.busiest.is_empty() || diagnosis.is_slow() || !restrained.is_empty();
            if is_busy && statuses.iter().all(|it| it.path != diagnosis.path) {
                let (path, state) = (diagnosis.path.clone(), "idle".into());
                statuses.push(FilesystemStatus { path, state, ..FilesystemStatus::default() });
            }
            let Some(status) = statuses.iter_mut().find(|it| it.path == diagnosis.path) else {
                continue;
            };
            (status.calls_per_s, status.lost_s) = (diagnosis.calls_per_s, lost.0);
            status.verdict.clone_from(&diagnosis.verdict);
            if status.state == "idle" && diagnosis.calls_per_s >= BUSY_CALLS {
                status.state = "free".into();
            }
            status.braking = self.restraint.is_braking(&status.path);
            diagnoses.push(Diagnosis { restrained, ..diagnosis.clone() });
        }
        for status in statuses.iter_mut().filter(|it| it.verdict.is_empty()) {
            status.verdict = Verdict::Calm.to_string();
            diagnoses.push(Diagnosis::calm(&status.path));
        }
        diagnoses
            .iter_mut()
            .for_each(|it| it.hide_others(|uid| uid == viewer || self.is_admin(viewer)));
        Diagnosis::sort(&mut diagnoses);
        (statuses, diagnoses)
    }
}
