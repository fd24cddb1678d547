//! What coordination has saved lately, worked out on a thread of its own for as long as anyone looks.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::users;
use ebbtide_studies::savings::Report;

use crate::output::signed_time;

pub const SPAN: Seconds = Seconds(86_400.0);
pub const MOST_JOBS: u32 = 2000;
const WANTED_FOR: Duration = Duration::from_secs(120);
/// The pause between two estimates: at least, and as a multiple of the time that one takes.
const PAUSE: (Duration, u32) = (Duration::from_secs(2), 30);

pub struct RecentSavings {
    pub report: Report,
}

impl RecentSavings {
    pub fn in_brief(&self) -> String {
        let verb = if self.report.is_hypothetical() { "Would have saved" } else { "Saved" };
        let [least, most] = self.report.total.saved_range_s.map(signed_time);
        format!("{verb} in 24 h: {least} to {most}")
    }
}

#[derive(Default)]
struct Shared {
    asked: Option<(Instant, PolicyName)>,
    latest: Option<Arc<RecentSavings>>,
}

#[derive(Clone)]
pub struct SavingsCache(Arc<Mutex<Shared>>);

impl SavingsCache {
    pub fn start(dir: ServerDir) -> std::io::Result<Self> {
        let savings_cache = Self(Arc::default());
        let own = savings_cache.clone();
        thread::Builder::new().name("savings".into()).spawn(move || {
            loop {
                let asked = own.shared().asked.filter(|(at, _)| at.elapsed() < WANTED_FOR);
                let began = Instant::now();
                let Some((_, policy)) = asked else {
                    thread::sleep(Duration::from_millis(250));
                    continue;
                };
                if let Ok((jobs, finished)) = ebbtide_history::recent(&dir, SPAN, MOST_JOBS) {
                    let report = Report::new(&jobs, finished, &policy.into(), users::name_of);
                    own.shared().latest = Some(Arc::new(RecentSavings { report }));
                }
                thread::sleep(PAUSE.0.max(began.elapsed() * PAUSE.1));
            }
        })?;
        Ok(savings_cache)
    }

    /// None until the first is done. `policy` is the daemon's.
    pub fn latest(&self, policy: &str) -> Option<Arc<RecentSavings>> {
        // Replaying under `none` would tell nothing, and under `periodic` take too long.
        let policy =
            policy.parse().ok().filter(|it| ![PolicyName::None, PolicyName::Periodic].contains(it));
        let mut shared = self.shared();
        shared.asked = Some((Instant::now(), policy.unwrap_or_default()));
        shared.latest.clone()
    }

    fn shared(&self) -> std::sync::MutexGuard<'_, Shared> {
        self.0.lock().expect("no holder panics")
    }
}
