//! The history: finished jobs and their phases, in one SQLite file for each host.

mod keeper;
mod store;

use std::path::Path;

use anyhow::{Context, bail};
use ebbtide_core::Seconds;
use ebbtide_core::text::printable;
pub(crate) use keeper::{Chore, Keeper};
use prost::Message;
use serde::Serialize;
use store::Store;

use crate::client::{ConnectError, Connection};
use crate::dirs::ServerDir;
use crate::wire::{LoggedPhase, SizeSample};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// With zero, nothing is recorded.
    pub jobs: u64,
    pub age: Seconds,
}

impl Default for Retention {
    fn default() -> Self {
        Self { jobs: 10_000, age: Seconds(90.0 * 86_400.0) }
    }
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct PastJob {
    /// Rises with each job that a host records.
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, tag = "3")]
    pub uid: u32,
    /// Unknown if its agent was lost.
    #[prost(sint32, optional, tag = "4")]
    pub exit_code: Option<i32>,
    /// Since the start of 1970.
    #[prost(double, tag = "5")]
    pub started_at_s: f64,
    #[prost(double, tag = "6")]
    pub wall_s: f64,
    #[prost(uint64, tag = "7")]
    pub bytes_written: u64,
    #[prost(uint64, tag = "8")]
    pub bytes_read: u64,
    #[prost(double, tag = "9")]
    pub wait_s: f64,
    /// The most that moved data at once.
    #[prost(uint32, tag = "10")]
    pub processes: u32,
    #[prost(uint64, tag = "11")]
    pub phase_count: u64,
    #[prost(double, optional, tag = "12")]
    pub period_s: Option<f64>,
    /// The latest, in order.
    #[prost(message, repeated, tag = "13")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<LoggedPhase>,
    /// Of a malleable job.
    #[prost(message, repeated, tag = "14")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<SizeSample>,
    #[prost(uint32, tag = "15")]
    pub nodes: u32,
    #[prost(uint64, optional, tag = "16")]
    pub slurm_job_id: Option<u64>,
    /// It could be held, for some of its run.
    #[prost(bool, tag = "17")]
    pub enforced: bool,
    #[prost(string, repeated, tag = "18")]
    pub filesystems: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Query {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    /// Only jobs that ended after this time.
    #[prost(double, optional, tag = "2")]
    pub since_s: Option<f64>,
    #[prost(uint32, tag = "3")]
    pub most: u32,
    #[prost(bool, tag = "4")]
    pub with_phases: bool,
    /// Only jobs with a lower id.
    #[prost(int64, optional, tag = "5")]
    pub before: Option<i64>,
    /// The running jobs so far, in the place of finished ones.
    #[prost(bool, tag = "6")]
    pub running: bool,
}

/// Some of the jobs that a query asks for, the latest first. The last page is empty.
#[derive(Clone, PartialEq, Message)]
pub struct Page {
    #[prost(message, repeated, tag = "1")]
    pub jobs: Vec<PastJob>,
    #[prost(string, optional, tag = "2")]
    pub error: Option<String>,
}

/// This host's jobs, from its daemon if one is running, and those of hosts that share the directory.
/// They are in the order in which they ended.
pub fn read(dir: &ServerDir, query: Query) -> anyhow::Result<Vec<PastJob>> {
    let own = dir.history();
    let (mut jobs, mut has_read) = (Vec::new(), None);
    match Connection::open(dir, None) {
        Ok(mut daemon) => {
            jobs = from_daemon(&mut daemon, query.clone())?;
            has_read = Some(dir.history_of(&daemon.status()?.host));
        }
        Err(error)
            if !error.is_unreachable()
                || (dir.histories().is_empty() && !matches!(error, ConnectError::Absent)) =>
        {
            return Err(error).with_context(|| format!("{:?}", dir.path()));
        }
        Err(_) => {}
    }
    for path in dir.histories().into_iter().filter(|path| Some(path) != has_read.as_ref()) {
        match read_file(&path, query.clone()) {
            Ok(more) => jobs.extend(more),
            Err(error) if path == own && has_read.is_none() => return Err(error),
            Err(error) => crate::run::say(&format!("warning: {error:#}")),
        }
    }
    jobs.sort_by(|a, b| (a.started_at_s + a.wall_s).total_cmp(&(b.started_at_s + b.wall_s)));
    Ok(jobs.split_off(jobs.len().saturating_sub(query.most as usize)))
}

/// None if no daemon is there.
pub fn running(dir: &ServerDir, query: Query) -> anyhow::Result<Vec<PastJob>> {
    let daemon = Connection::open(dir, None).ok();
    daemon.map_or(Ok(Vec::new()), |mut daemon| {
        from_daemon(&mut daemon, Query { running: true, ..query })
    })
}

fn from_daemon(daemon: &mut Connection, query: Query) -> anyhow::Result<Vec<PastJob>> {
    all_pages(query, |query| match daemon.history(query.clone())? {
        Page { error: Some(error), .. } => bail!(printable(&error)),
        page => Ok(page.jobs),
    })
}

pub fn read_file(path: &Path, query: Query) -> anyhow::Result<Vec<PastJob>> {
    let read = || {
        std::fs::File::open(path)?;
        let Some(store) = Store::open(path)? else { return Ok(Vec::new()) };
        all_pages(query, |query| Ok(store.page(query, None)?))
    };
    read().with_context(|| format!("cannot read the history {path:?}"))
}

fn all_pages(
    mut query: Query,
    mut page: impl FnMut(&Query) -> anyhow::Result<Vec<PastJob>>,
) -> anyhow::Result<Vec<PastJob>> {
    let mut jobs = Vec::new();
    while query.most > 0 {
        let more = page(&query)?;
        let Some(last) = more.last() else { break };
        (query.before, query.most) = (Some(last.id), query.most.saturating_sub(more.len() as u32));
        jobs.extend(more);
    }
    jobs.reverse();
    Ok(jobs)
}
