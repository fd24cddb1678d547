//! Work that is too slow for the daemon's loop, and is done on other threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use ebbtide_control::coordinator::{PlanOrder, Planned};
use ebbtide_control::record::{IoPattern, Profile};
use ebbtide_history::{HistoryOp, HistoryWriter, Page, PastJob, Query, Retention};
use ebbtide_host::dirs::ServerDir;
use ebbtide_wire::{JobInfo, LoadRecord, SizeSample};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::ClientId;
use crate::config::Config;

pub enum BackgroundTask {
    Plan(PlanOrder),
    Store(JobInfo, Box<PastJob>),
    StoreLoad(Vec<LoadRecord>),
    Recall(ClientId, u32, JobInfo),
    /// With a user, only that one's jobs.
    List(ClientId, Query, Option<u32>),
    Retain(Retention),
    /// For this client, or else for a signal.
    Reload(Option<ClientId>),
    MarkPaused(bool),
}

pub enum Outcome {
    Planned(Planned),
    Recalled(ClientId, Box<Profile>, Vec<SizeSample>),
    Listed(ClientId, Page),
    Reloaded(Option<ClientId>, Result<Box<Config>, String>),
}

pub struct BackgroundTasks {
    writer: HistoryWriter,
    config_file: Option<(PathBuf, bool)>,
    paused_marker: PathBuf,
    outcomes: UnboundedSender<Outcome>,
}

impl BackgroundTasks {
    pub fn start(
        dir: &ServerDir,
        config: &Config,
    ) -> io::Result<(Self, UnboundedReceiver<Outcome>)> {
        let (outcomes, inbox) = unbounded_channel();
        let writer = HistoryWriter::start(dir.history(), config.retention)?;
        Ok((
            Self {
                writer,
                config_file: config.file.clone(),
                paused_marker: dir.paused_marker(),
                outcomes,
            },
            inbox,
        ))
    }

    pub fn run(&self, background_task: BackgroundTask) {
        let outcomes = self.outcomes.clone();
        let tell = move |outcome| drop(outcomes.send(outcome));
        match background_task {
            BackgroundTask::Plan(order) => {
                let plan =
                    move || catch_unwind(AssertUnwindSafe(|| order.fulfil())).unwrap_or(None);
                let planner = thread::Builder::new().name("planner".into());
                if planner.spawn(move || tell(Outcome::Planned(plan()))).is_err() {
                    let _ = self.outcomes.send(Outcome::Planned(None));
                }
            }
            BackgroundTask::Store(info, job) => {
                let finish = move || {
                    let period_s = IoPattern::of(&job.phases)
                        .map(|io_pattern| io_pattern.rhythm.main.period.0);
                    (info, PastJob { period_s, ..*job })
                };
                self.writer.give(HistoryOp::Add(Box::new(finish)));
            }
            BackgroundTask::Recall(client, uid, job) => {
                let answer = move |(phases, sizes): (Vec<_>, _)| {
                    tell(Outcome::Recalled(client, Profile::of(&phases).into(), sizes))
                };
                self.writer.give(HistoryOp::Recall(uid, job, Box::new(answer)));
            }
            BackgroundTask::StoreLoad(records) => self.writer.give(HistoryOp::AddLoad(records)),
            BackgroundTask::Retain(retention) => self.writer.give(HistoryOp::Retain(retention)),
            BackgroundTask::Reload(asker) => {
                let file = self.config_file.clone();
                let _ = thread::Builder::new()
                    .spawn(move || tell(Outcome::Reloaded(asker, reload(file))));
            }
            BackgroundTask::MarkPaused(is_paused) => {
                let path = self.paused_marker.clone();
                self.writer.give(HistoryOp::Other(Box::new(move || mark_paused(&path, is_paused))));
            }
            BackgroundTask::List(client, query, uid) => {
                let answer = move |page| tell(Outcome::Listed(client, page));
                self.writer.give(HistoryOp::List(query, uid, Box::new(answer)));
            }
        }
    }
}

fn reload(file: Option<(PathBuf, bool)>) -> Result<Box<Config>, String> {
    let (path, is_shared) = file.ok_or("the daemon was started without --config")?;
    let mut config = Config::load(&path).map_err(|error| format!("{error:#}"))?;
    if is_shared {
        config.share();
    }
    Ok(config.into())
}

fn mark_paused(path: &Path, is_paused: bool) {
    let note = "`ebbtide pause` has left this, and `ebbtide resume` removes it.\n";
    match if is_paused { fs::write(path, note) } else { fs::remove_file(path) } {
        Err(error) if is_paused || error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(?path, %error, "a restart will undo this pause or resumption");
        }
        _ => {}
    }
}
