//! `ebbtide doctor PATH`: what a mount was measured to do, and what Ebbtide can do there.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, ensure};
use ebbtide_core::Seconds;
use ebbtide_host::mounts;
use ebbtide_testbed::behaviour::{Behaviour, CacheKind};
use ebbtide_wire::status::Status;
use serde::Serialize;

use super::check::Check;

/// A small job notices a wait that is longer than this.
const SLOW_INTERRUPTION: Seconds = Seconds(0.5);
const SCHEDULING: &str = "scheduling";

#[derive(Serialize)]
pub struct MountReport {
    /// The mount point.
    path: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(flatten)]
    behaviour: Behaviour,
    can_help: bool,
}

/// `status` is that of the running daemon, if there is one.
pub fn examine(
    path: &Path,
    status: Option<&Status>,
    stop: &AtomicBool,
) -> anyhow::Result<(MountReport, Vec<Check>)> {
    let dir = path.canonicalize().with_context(|| format!("cannot use the directory {path:?}"))?;
    ensure!(dir.is_dir(), "{path:?} is not a directory");
    let behaviour = Behaviour::measure(&dir, stop)?;

    let mounts = mounts::all();
    let mount = mounts::holding(&mounts, &dir);
    let is_left_out = status.is_some_and(|status| {
        status.listed_only && !status.filesystems.iter().any(|fs| dir.starts_with(&fs.path))
    });
    let obstacle = if mount.is_some_and(|mount| !mount.is_storage()) {
        Some(Check::warning(
            SCHEDULING,
            format!("Ebbtide cannot help: files in {dir:?} are in memory."),
            "work on disk or network storage",
        ))
    } else if is_left_out {
        Some(Check::warning(
            SCHEDULING,
            format!("Ebbtide cannot help: the running daemon does not schedule {dir:?}."),
            "add a [[filesystem]] for it to the daemon's config",
        ))
    } else {
        None
    };
    let report = MountReport {
        path: mount.map_or_else(|| dir.to_string_lossy().into(), |mount| mount.path.clone()),
        kind: mount.map_or("unknown", |mount| &mount.kind).into(),
        behaviour,
        can_help: obstacle.is_none(),
    };
    let mut checks = report.findings();
    checks.push(obstacle.unwrap_or_else(|| scheduling(&behaviour)));
    Ok((report, checks))
}

impl MountReport {
    fn findings(&self) -> Vec<Check> {
        let Self { path, kind, behaviour: it, .. } = self;
        let bound = if it.cache_is_lower_bound { "at least" } else { "about" };
        let ahead = format!("writes get {bound} {} ahead of storage", it.cache_bytes);
        let cache = match it.cache {
            CacheKind::None => "none; a write returns once it has reached storage".into(),
            CacheKind::Page => format!("{ahead}, in the kernel's page cache"),
            CacheKind::Client => format!("{ahead}, in the client's own cache"),
        };
        let close = match (it.cache, it.close_waits) {
            (CacheKind::None, _) => "has no backlog to wait for",
            (_, true) => "waits until the file's backlog has reached storage",
            (_, false) => "does not wait for the file's backlog",
        };
        vec![
            Check::ok(
                "mount",
                format!("{path:?} ({kind}) stores {} for one writer", it.bytes_per_s),
            ),
            Check::ok("cache", cache),
            Check::ok("close", close),
            Check::ok("sync", format!("a small write and fdatasync take {}", it.sync_latency_s)),
        ]
    }
}

/// What Ebbtide can do on storage that it schedules.
fn scheduling(mount: &Behaviour) -> Check {
    let finding = match (mount.cache, mount.close_waits) {
        (CacheKind::None, _) => "Ebbtide can help: every burst can be ordered.",
        (CacheKind::Page, true) => {
            "Ebbtide can help: bursts are ordered as they are written back, at close or sync."
        }
        (CacheKind::Page, false) => {
            "Ebbtide can help jobs that sync, use O_DIRECT or outgrow the cache.\n\
             Other jobs are not ordered, and never wait."
        }
        (CacheKind::Client, true) => return syncing(mount.sync_latency_s),
        (CacheKind::Client, false) => {
            "Ebbtide can help jobs that sync: a job is ordered only after it has been seen to \
             sync once."
        }
    };
    Check::ok(SCHEDULING, finding)
}

fn syncing(latency: Seconds) -> Check {
    let interval = ebbtide_control::node::sync_interval(Seconds::ZERO, latency, 1);
    let finding =
        format!("Ebbtide can help: it keeps a burst's backlog short with a sync every {interval}.");
    if interval <= SLOW_INTERRUPTION {
        return Check::ok(SCHEDULING, finding);
    }
    Check::warning(
        SCHEDULING,
        format!("{finding}\nSyncs are slow here, so a burst can take {interval} to interrupt."),
        "make the client's write cache smaller, or the server's syncs faster",
    )
}

#[cfg(test)]
mod tests {
    use super::super::check::CheckResult;
    use super::*;

    #[test]
    fn only_a_slow_sync_earns_a_warning_and_that_gives_the_time() {
        for (latency, interval, verdict) in [
            (0.0002, 0.04, CheckResult::Ok),
            (0.004, 0.2, CheckResult::Ok),
            (0.02, 1.0, CheckResult::Warning),
        ] {
            let check = syncing(Seconds(latency));
            assert_eq!(check.verdict, verdict);
            assert!(check.finding.contains(&format!("every {}.", Seconds(interval))));
        }
    }
}
