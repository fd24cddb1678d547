//! What coordination has saved lately, worked out on a thread of its own for as long as anyone looks.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_live::dirs::ServerDir;
use ebbtide_live::history::PastJob;

use super::{Report, gather};

pub const SPAN: Seconds = Seconds(86_400.0);
pub const MOST_JOBS: u32 = 2000;
const WANTED_FOR: Duration = Duration::from_secs(120);
/// The pause between two reckonings: at least, and as a multiple of the time that one takes.
const PAUSE: (Duration, u32) = (Duration::from_secs(2), 30);

pub struct Reckoning {
    pub report: Report,
    /// Without their phases.
    pub finished: Vec<PastJob>,
}

#[derive(Default)]
struct Desk {
    asked: Option<(Instant, PolicyName)>,
    latest: Option<Arc<Reckoning>>,
}

#[derive(Clone)]
pub struct Ledger(Arc<Mutex<Desk>>);

impl Ledger {
    pub fn start(dir: ServerDir) -> std::io::Result<Self> {
        let ledger = Self(Arc::default());
        let own = ledger.clone();
        thread::Builder::new().name("ledger".into()).spawn(move || {
            loop {
                let asked = own.desk().asked.filter(|(at, _)| at.elapsed() < WANTED_FOR);
                let began = Instant::now();
                let Some((_, policy)) = asked else {
                    thread::sleep(Duration::from_millis(250));
                    continue;
                };
                if let Ok((mut jobs, finished)) = gather(&dir, SPAN, MOST_JOBS) {
                    let report = Report::new(&jobs, finished, policy);
                    jobs.truncate(finished);
                    jobs.iter_mut().for_each(|job| job.phases = Vec::new());
                    own.desk().latest = Some(Arc::new(Reckoning { report, finished: jobs }));
                }
                thread::sleep(PAUSE.0.max(began.elapsed() * PAUSE.1));
            }
        })?;
        Ok(ledger)
    }

    /// None until the first is done. `policy` is the daemon's.
    pub fn latest(&self, policy: &str) -> Option<Arc<Reckoning>> {
        // Replaying under `none` would tell nothing, and under `periodic` take too long.
        let policy =
            policy.parse().ok().filter(|it| ![PolicyName::None, PolicyName::Periodic].contains(it));
        let mut desk = self.desk();
        desk.asked = Some((Instant::now(), policy.unwrap_or_default()));
        desk.latest.clone()
    }

    fn desk(&self) -> std::sync::MutexGuard<'_, Desk> {
        self.0.lock().expect("no holder panics")
    }
}
