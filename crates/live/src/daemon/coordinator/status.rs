//! What the coordinator has to say in `status`.

use super::{ClientId, Coordinator, Target};
use crate::status::{FilesystemStatus, JobStatus};
use crate::wire::Activity;

impl Coordinator {
    /// What the job is doing now; the rest of its status is left blank.
    pub fn job_status(&self, client: ClientId) -> JobStatus {
        let (mut status, mut rank) = (JobStatus::default(), 0);
        for (_, stream) in self.streams.of(client) {
            let Some(phase) = stream.phase.as_ref().filter(|phase| phase.is_active()) else {
                continue;
            };
            let held =
                phase.terms.limit == Some(0.0) && phase.report.activity() == Activity::Waiting;
            rank = rank.max(if held { 3 } else { 1 + usize::from(stream.writes) });
            status.processes = status.processes.max(phase.report.processes);
            status.bytes_per_s += phase.report.rate;
        }
        JobStatus { state: ["computing", "reading", "writing", "waiting"][rank].into(), ..status }
    }

    pub fn filesystems(&self) -> Vec<FilesystemStatus> {
        let describe = |target: &Target| {
            let phases = || {
                target
                    .open
                    .iter()
                    .map(|id| self.streams.phase(*id))
                    .filter(|phase| phase.is_active())
            };
            let state = match phases().count() {
                0 => "idle",
                _ if phases().any(|phase| phase.terms.limit.is_some()) => "coordinating",
                2.. if target.governor.has_let_go() => "let-go",
                _ => "free",
            };
            FilesystemStatus {
                path: target.name.clone(),
                configured_bytes_per_s: target.governor.configured().map(|rate| rate.0),
                learned_bytes_per_s: target.governor.learned().map(|rate| rate.0),
                bytes_per_s: target.open.iter().fold(0.0, |sum, id| {
                    let (phase, width) = (self.streams.phase(*id), self.streams[*id].targets.len());
                    sum + if phase.is_active() { phase.report.rate / width as f64 } else { 0.0 }
                }),
                state: state.into(),
            }
        };
        self.targets.iter().map(describe).collect()
    }
}
