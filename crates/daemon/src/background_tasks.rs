//! Work that is too slow for the daemon's loop, and is done on other threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{fs, io, thread};

use ebbtide_control::coordinator::{PlanOrder, Planned};
use ebbtide_control::record::{IoPattern, Profile};
use ebbtide_history::{HistoryOp, HistoryWriter, Page, PastJob, Query, Retention};
use ebbtide_host::dirs::ServerDir;
use ebbtide_wire::{Answer, JobInfo, LoadRecord, SizeSample, UsageReport};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::ClientId;
use crate::config::Config;
use crate::identities::{self, Credentials, Question};
use crate::limit_file::LimitFile;
use crate::probe::Probes;

pub enum BackgroundTask {
    Plan(Box<PlanOrder>),
    Store(Box<JobInfo>, Box<PastJob>),
    StoreLoad(Vec<LoadRecord>),
    Recall(ClientId, u32, Box<JobInfo>),
    /// With a user, only that one's jobs.
    List(ClientId, Query, Option<u32>),
    Retain(Retention),
    /// For this client, or else for a signal.
    Reload(Option<ClientId>),
    MarkPaused(bool),
    /// With whom to answer afterwards, and how.
    KeepLimits(LimitFile, Option<(ClientId, Answer)>),
    Identify(Question),
    /// In the place of the probes so far.
    Probe(Box<Config>),
}

pub enum Outcome {
    Planned(Planned),
    Recalled(ClientId, Box<Profile>, Vec<SizeSample>),
    Listed(ClientId, Page),
    Reloaded(Option<ClientId>, Result<Box<Config>, String>),
    Kept(ClientId, Answer),
    Identified(ClientId, Credentials),
    Probed(Box<UsageReport>),
}

pub struct BackgroundTasks {
    writer: HistoryWriter,
    config_file: Option<(PathBuf, bool)>,
    paused_marker: PathBuf,
    limit_keeper: mpsc::Sender<(LimitFile, Option<(ClientId, Answer)>)>,
    questions: mpsc::Sender<Question>,
    probes: Probes,
    outcomes: UnboundedSender<Outcome>,
}

impl BackgroundTasks {
    pub fn start(
        dir: &ServerDir,
        config: &Config,
    ) -> io::Result<(Self, UnboundedReceiver<Outcome>)> {
        let (outcomes, inbox) = unbounded_channel();
        let writer = HistoryWriter::start(dir.history(), config.retention)?;
        let (limit_keeper, changes) = mpsc::channel();
        let (path, kept, identified) = (dir.limits(), outcomes.clone(), outcomes.clone());
        thread::Builder::new()
            .name("limits".into())
            .spawn(move || keep_limits(&path, changes, &kept))?;
        let mut tasks = Self {
            writer,
            config_file: config.file.clone(),
            paused_marker: dir.paused_marker(),
            limit_keeper,
            questions: identities::start(move |job, it| {
                drop(identified.send(Outcome::Identified(job, it)))
            })?,
            probes: Probes::default(),
            outcomes,
        };
        tasks.run(BackgroundTask::Probe(config.clone().into()));
        Ok((tasks, inbox))
    }

    pub fn run(&mut self, background_task: BackgroundTask) {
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
                    (*info, PastJob { period_s, ..*job })
                };
                self.writer.give(HistoryOp::Add(Box::new(finish)));
            }
            BackgroundTask::Recall(client, uid, job) => {
                let answer = move |(phases, sizes): (Vec<_>, _)| {
                    tell(Outcome::Recalled(client, Profile::of(&phases).into(), sizes))
                };
                self.writer.give(HistoryOp::Recall(uid, *job, Box::new(answer)));
            }
            BackgroundTask::StoreLoad(records) => {
                self.probes.notice(&records);
                self.writer.give(HistoryOp::AddLoad(records));
            }
            BackgroundTask::KeepLimits(file, answer) => {
                drop(self.limit_keeper.send((file, answer)))
            }
            BackgroundTask::Identify(question) => drop(self.questions.send(question)),
            BackgroundTask::Probe(config) => {
                self.probes = Probes::start(&config, move |it| tell(Outcome::Probed(it.into())))
            }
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
    config.find_lustre();
    Ok(config.into())
}

fn keep_limits(
    path: &Path,
    changes: mpsc::Receiver<(LimitFile, Option<(ClientId, Answer)>)>,
    outcomes: &UnboundedSender<Outcome>,
) {
    for (file, answer) in changes {
        let failure = file.write(path).err();
        let warning = failure.map(|error| {
            format!("a restart will undo this, since {path:?} cannot be written: {error:#}")
        });
        warning.iter().for_each(|cause| tracing::warn!(?cause, "the limits are not kept"));
        if let Some((asker, answer)) = answer {
            let _ = outcomes.send(Outcome::Kept(asker, Answer { warning, ..answer }));
        }
    }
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
