//! What a client is told when it asks for the status.

use ebbtide_core::Seconds;
use ebbtide_wire::status::{Forecast, JobStatus, Lifetime, Status};

use super::Clients;
use crate::collision_forecast::{LOOKAHEAD, Prospect, SHOWN, foresee};

impl Clients {
    /// Users see their own jobs; the daemon's owner and root see all.
    pub fn status(&self, now: Seconds, viewer: u32) -> Status {
        let (mut jobs, mut prospects) = (Vec::new(), Vec::new());
        for (&id, job) in &self.jobs {
            let io_pattern = job.record.io_pattern();
            let rhythm =
                io_pattern.map(|io_pattern| io_pattern.rhythm.delayed(job.record.started_at));
            let slots = self.coordinator.slots(id, LOOKAHEAD);
            let is_planned = slots.is_some();
            let phases = slots.or(rhythm.map(|it| it.expected(now, LOOKAHEAD))).unwrap_or_default();
            let is_visible = job.uid == viewer || self.is_admin(viewer);
            let (limits, limited) = self.restraint.job_status(now, id);
            jobs.extend(is_visible.then(|| JobStatus {
                name: job.info.name.clone(),
                id: id.0,
                uid: job.uid,
                pid: job.info.pid,
                bytes_written: job.totals.bytes_written,
                bytes_read: job.totals.bytes_read,
                wait_s: Seconds::from_nanos(job.totals.wait_ns).0,
                ranks: job.totals.ranks,
                times: Some(job.totals.times.unwrap_or_default()),
                last_period: job.totals.last_period,
                forecast: Some(Forecast::new(rhythm, &phases[..phases.len().min(SHOWN)], now)),
                nodes: job.privileges.nodes,
                slurm_job_id: job.info.slurm_job_id,
                exempt: job.privileges.is_exempt,
                weight: self.weight(job),
                limits,
                limited,
                limited_s: Seconds::from_nanos(job.totals.limited_ns).0,
                pending_bytes: job.totals.pending_bytes,
                absorbed_bytes: job.totals.absorbed_bytes,
                malleable: self.resizing.status(now, id),
                owner: Some(job.owner()),
                calls: job.aggregator.calls(),
                lost_s: self.coordinator.lost(id).0,
                ..job.activity.complete(
                    now,
                    JobStatus {
                        seen_by_servers: job.info.is_seen_by_servers,
                        ..self.coordinator.job_status(now, id)
                    },
                )
            }));
            // Slots may overlap, but never get in each other's way.
            prospects.extend(io_pattern.filter(|_| !is_planned).map(|io_pattern| Prospect {
                name: is_visible.then_some(&job.info.name),
                targets:
                    self.coordinator.names(&self.coordinator.targets_of(id, io_pattern.writes)),
                phases,
            }));
        }
        let admins = [0, self.identity.owner].into_iter().chain(self.config.admins.iter().copied());
        let (filesystems, diagnoses) = self.filesystems(now, viewer);
        Status {
            totals: Some(Lifetime { brakes: self.restraint.brakes(), ..self.lifetime }),
            limits: self.limit_statuses(viewer),
            protect: self.config.protect,
            collectors: self.servers.collectors(),
            http: self.config.http_bound.map(|address| address.to_string()),
            admins: Vec::from_iter(admins.filter(|_| self.is_admin(viewer))),
            policy: self.config.policy.name().into(),
            mode: self.config.mode.to_string(),
            sharing: self.config.rules.sharing.to_string(),
            max_wait_s: self.config.rules.max_wait.0,
            private: self.identity.private,
            paused: self.is_paused,
            host: self.identity.host.clone(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            filesystems,
            diagnoses,
            jobs,
            listed_only: !self.config.filesystems.is_empty(),
            collisions: foresee(now, &prospects),
            elastic: self.resizing.settings().strategy.to_string(),
            nodes: self.resizing.nodes(),
            plan: self.coordinator.plan_status(),
        }
    }
}
