//! Times a few small calls on each file system, on behalf of logins and other work that no shim sees.
//!
//! A job that has the storage to itself slows the probe too, and harms nobody. So while jobs are busy, the
//! probe runs only if somebody is there for it to stand for. Otherwise it learns what is normal.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use ebbtide_core::Seconds;
use ebbtide_host::now;
use ebbtide_host::outsiders::Lookout;
use ebbtide_wire::{CallKind, CallTotals, LoadRecord, USAGE_EVERY, Usage, UsageReport};

use crate::config::{Config, Logins};

const PAUSE: Seconds = Seconds(0.05);
/// On a quiet file system it makes so many rounds, this often.
const ROUNDS_AT_REST: usize = 3;
const AT_REST_EVERY: Seconds = Seconds(10.0);
/// A file system is busy for this long after jobs have asked so much of it in a second.
const BUSY_FOR: Seconds = Seconds(3.0);
const BUSY_BYTES: f64 = 4e6;
const BUSY_CALLS: f64 = 200.0;
/// Somebody who has been seen at work counts as there for this long.
const PRESENT_FOR: Seconds = Seconds(5.0);
/// A quicker call has reached no server.
const CACHED: Seconds = Seconds(50e-6);

/// One file system's. Its thread ends when this is dropped.
struct Probe {
    path: String,
    logins: Logins,
    busy_until: Mutex<Seconds>,
}

#[derive(Default)]
pub struct Probes(Vec<Arc<Probe>>);

impl Probes {
    pub fn start(config: &Config, tell: impl Fn(UsageReport) + Clone + Send + 'static) -> Self {
        let start = |path: String| {
            let probe =
                Arc::new(Probe { path, logins: config.logins, busy_until: Mutex::default() });
            let (weak, tell) = (Arc::downgrade(&probe), tell.clone());
            let _ =
                thread::Builder::new().name("ebbtide".into()).spawn(move || watch(&weak, &tell));
            probe
        };
        let probed =
            config.filesystems.iter().filter(|_| config.protect && config.logins != Logins::Never);
        Self(probed.map(|it| start(it.path.clone())).collect())
    }

    pub fn notice(&self, records: &[LoadRecord]) {
        for record in records {
            let bytes = record.diagnosis.as_ref().map_or(0.0, |it| it.bytes_per_s);
            let probe = self.0.iter().find(|it| it.path == record.path());
            if let Some(probe) =
                probe.filter(|_| bytes >= BUSY_BYTES || record.server_calls >= BUSY_CALLS)
            {
                *probe.busy_until.lock().expect("no holder panics") = now() + BUSY_FOR;
            }
        }
    }
}

fn watch(probe: &Weak<Probe>, tell: &impl Fn(UsageReport)) {
    let mut lookout = Lookout::default();
    let (mut present_until, mut rest_due_at) = (Seconds::ZERO, Seconds::ZERO);
    while let Some(probe) = probe.upgrade() {
        let is_busy = now() < *probe.busy_until.lock().expect("no holder panics");
        if is_busy && (probe.logins == Logins::Always || lookout.sees_work_in(probe.path.as_ref()))
        {
            present_until = now() + PRESENT_FOR;
        }
        if is_busy && now() < present_until {
            tell(time_calls(&probe.path, usize::MAX));
        } else if !is_busy && now() >= rest_due_at {
            tell(time_calls(&probe.path, ROUNDS_AT_REST));
            rest_due_at = now() + AT_REST_EVERY;
        } else {
            thread::sleep((USAGE_EVERY / 4.0).duration());
        }
    }
}

/// For a second at most. Each round looks up a name that no cache has seen and, if a file can be made there,
/// syncs a byte of one that has no name.
fn time_calls(dir: &str, rounds: usize) -> UsageReport {
    let (began, mut usage, file) = (now(), Usage::named(dir), tempfile::tempfile_in(dir).ok());
    // The first sync also stores the file itself.
    let sync = || {
        file.as_ref()
            .is_some_and(|it| it.write_all_at(b".", 0).and_then(|()| it.sync_data()).is_ok())
    };
    let look_up = || !Path::new(dir).join(format!(".ebbtide-probe-{}", now().nanos())).exists();
    let calls: [(CallKind, &dyn Fn() -> bool); 2] =
        [(CallKind::Stat, &look_up), (CallKind::Sync, &sync)];
    sync();
    for _ in 0..rounds {
        thread::sleep(PAUSE.duration());
        for (kind, call) in calls {
            let (start, is_done, end) = (now(), call(), now());
            if is_done && end - start > CACHED {
                let (kind, server_s) = (kind.into(), (end - start).0);
                let totals = CallTotals {
                    kind,
                    calls: 1,
                    server_calls: 1,
                    server_s,
                    thread_s: server_s,
                    job_s: server_s,
                };
                usage.add_after(&Usage { calls: vec![totals], ..Usage::default() });
            }
        }
        if now() - began > USAGE_EVERY - PAUSE * 2.0 {
            break;
        }
    }
    UsageReport { recent: Some(usage), span_s: (now() - began).0, ..UsageReport::default() }
}
