//! The collector, which runs on each of Lustre's servers. It tells the daemon what `job_stats` counts, and can turn
//! the daemon's caps into TBF rules. It decides nothing about whom to slow.
#![forbid(unsafe_code)]

mod counters;
mod enforcer;
mod ids;
pub mod lctl;
mod pacer;
mod rules;
pub mod watchdog;

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, ensure};
use counters::Activities;
pub use counters::Counters;
use ebbtide_client::{ConnectError, Connection};
use ebbtide_core::Seconds;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::now;
use ebbtide_wire::{LARGEST_REQUEST, ServerCap, ServerLoad, ServerReading};
use enforcer::Enforcer;
pub use ids::IdPattern;
use prost::Message;
pub use rules::Service;
use rules::{Rules, Wanted};
use watchdog::Watchdog;

/// The tables are read this often, unless that would take more than this share of the time.
const READ_EVERY: Seconds = Seconds(1.0);
const MOST_READING: f64 = 0.2;
/// The daemon is asked for its caps at least this often, and the server for its rules this often.
const ASK_EVERY: Duration = Duration::from_millis(1200);
const LOOK_EVERY: Seconds = Seconds(10.0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enforcement {
    Off,
    /// The commands are printed, and not run.
    Dry,
    On,
}

pub struct Settings {
    /// With none, the usual ones and the server's own `jobid_name`.
    pub patterns: Vec<IdPattern>,
    pub enforcement: Enforcement,
    /// The fewest requests a second that a rule may allow.
    pub floor: u32,
}

struct Collector {
    dir: ServerDir,
    enforcement: Enforcement,
    daemon: Option<Connection>,
    /// Why there is none, as the log was last told.
    trouble: Option<String>,
    enforcer: Enforcer,
    rules: Rules,
    looked_at: Seconds,
    latest: Activities,
    watchdog: Option<Watchdog>,
}

/// Runs until `stop` is set.
pub fn collect(dir: ServerDir, settings: Settings, stop: &AtomicBool) -> anyhow::Result<()> {
    let Settings { mut patterns, enforcement, floor } = settings;
    if patterns.is_empty() {
        let own = lctl::get("jobid_name").unwrap_or_default();
        patterns.extend(["%j", &own, "%e.%u"].into_iter().flat_map(str::parse));
    }
    let _lock = (enforcement != Enforcement::Dry).then(|| lock(&dir)).transpose()?;
    let mut rules = Rules::new(enforcement == Enforcement::Dry);
    rules.keep(&Wanted::new(), || ());
    let watchdog = (enforcement == Enforcement::On)
        .then(Watchdog::start)
        .transpose()
        .context("cannot start the watchdog")?;
    let (mut counters, began) = (Counters::default(), now());
    let (_, targets) = lctl::job_stats(|text| counters.read(&patterns, text))?;
    match targets {
        0 => tracing::warn!(
            "this host has no job_stats yet; a collector belongs on Lustre's servers, as root"
        ),
        _ => tracing::info!(targets, ?enforcement, "collecting"),
    }
    let (tell, readings) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || keep_reading(counters, began, &patterns, &tell))?;
    let (enforcer, looked_at, latest) = (Enforcer::new(floor), now(), Activities::new());
    let mut collector = Collector {
        dir,
        enforcement,
        daemon: None,
        trouble: None,
        enforcer,
        rules,
        looked_at,
        latest,
        watchdog,
    };
    let mut reading = Err(RecvTimeoutError::Timeout);
    while !stop.load(Relaxed) && !matches!(reading, Err(RecvTimeoutError::Disconnected)) {
        collector.step(reading.ok());
        reading = readings.recv_timeout(ASK_EVERY);
    }
    collector.rules.look();
    collector.rules.keep(&Wanted::new(), || ());
    ensure!(
        collector.rules.is_empty(),
        "some rules could not be removed; try `ebbtide collect --sweep`"
    );
    ensure!(stop.load(Relaxed), "job_stats can no longer be read");
    Ok(())
}

/// Two collectors would count everything twice, and remove each other's rules.
fn lock(dir: &ServerDir) -> anyhow::Result<File> {
    dir.create()?;
    let path = dir.path().join(format!("{}.collector", dir.host()));
    let file = File::create(&path).with_context(|| dir.unusable())?;
    ensure!(
        file.try_lock().is_ok(),
        "another collector is running on this host, and holds {path:?}"
    );
    Ok(file)
}

fn keep_reading(
    mut counters: Counters,
    mut began: Seconds,
    patterns: &[IdPattern],
    tell: &mpsc::SyncSender<(Activities, Seconds)>,
) {
    let mut failure = None;
    loop {
        let took = now() - began;
        thread::sleep((READ_EVERY.max(took / MOST_READING) - took).duration());
        let span = now() - std::mem::replace(&mut began, now());
        let reading: io::Result<_> = lctl::job_stats(|text| counters.read(patterns, text));
        let cause = reading.as_ref().err().map(ToString::to_string);
        if let Some(cause) = cause.as_ref().filter(|_| cause != failure) {
            tracing::warn!(?cause, "cannot read job_stats");
        }
        failure = cause;
        if reading.is_ok_and(|(activities, _)| tell.send((activities, span)).is_err()) {
            return;
        }
    }
}

impl Collector {
    fn step(&mut self, reading: Option<(Activities, Seconds)>) {
        let (mut loads, mut span) = (Vec::new(), Seconds::ZERO);
        if let Some(reading) = reading {
            (self.latest, span) = reading;
            self.enforcer.measure(&self.latest, span, &self.rules);
            loads.extend(
                self.latest.iter().flat_map(|(job, it)| it.loads(self.enforcer.presses(job))),
            );
        }
        let caps = self.report(loads, span);
        let trouble = caps.as_ref().err().map(ToString::to_string);
        match &trouble {
            _ if trouble == self.trouble => {}
            Some(cause) => {
                tracing::warn!(?cause, "nothing is collected or enforced until a daemon answers")
            }
            None => tracing::info!("a daemon answers"),
        }
        self.trouble = trouble;
        if self.enforcement == Enforcement::Off {
            return;
        }
        // A rule is made only while something would outlive this process to remove it.
        let mut feed = || self.watchdog.as_mut().is_none_or(Watchdog::feed);
        let caps = caps.ok().filter(|_| feed()).unwrap_or_default();
        let wanted = self.enforcer.wanted(&caps, &self.latest);
        if !wanted.is_empty() && now() - self.looked_at > LOOK_EVERY {
            self.rules.look();
            self.looked_at = now();
        }
        self.rules.keep(&wanted, || _ = feed());
    }

    /// A connection that fails is dropped.
    fn report(
        &mut self,
        loads: Vec<ServerLoad>,
        span: Seconds,
    ) -> Result<Vec<ServerCap>, ConnectError> {
        let mut daemon =
            self.daemon.take().map_or_else(|| Connection::open(&self.dir, None), Ok)?;
        if !daemon.welcome.knows_lustre {
            return Err(ConnectError::Refused(
                "it is of an older release, which takes no collectors".into(),
            ));
        }
        let (host, enforces) = (self.dir.host().into(), self.enforcement == Enforcement::On);
        let empty = ServerReading { host, enforces, span_s: span.0.min(1e5), loads: Vec::new() };
        let (mut part, mut size) = (empty.clone(), 0);
        for load in loads {
            size += load.encoded_len() + 4;
            if size > LARGEST_REQUEST - 1024 {
                daemon.tell_reading(std::mem::replace(&mut part, empty.clone()))?;
                size = load.encoded_len() + 4;
            }
            part.loads.push(load);
        }
        let caps = daemon.tell_reading(part)?;
        self.daemon = Some(daemon);
        Ok(caps.each)
    }
}
