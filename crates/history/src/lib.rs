//! The history: finished jobs and their phases, in one SQLite file for each host.

mod store;
mod writer;

use std::path::Path;

use anyhow::{Context, bail};
use ebbtide_client::{ConnectError, Connection};
use ebbtide_core::Seconds;
use ebbtide_core::text::printable;
use ebbtide_host::dirs::ServerDir;
pub use ebbtide_wire::{Page, PastJob, Query};
use store::Store;
pub use writer::{HistoryOp, HistoryWriter};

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
            Err(error) => ebbtide_host::say(&format!("warning: {error:#}")),
        }
    }
    jobs.sort_by(|a, b| (a.started_at_s + a.wall_s).total_cmp(&(b.started_at_s + b.wall_s)));
    Ok(jobs.split_off(jobs.len().saturating_sub(query.most as usize)))
}

/// The jobs that ended within `since`, and then the running ones; and how many the former are.
pub fn recent(dir: &ServerDir, since: Seconds, most: u32) -> anyhow::Result<(Vec<PastJob>, usize)> {
    let query = Query {
        since_s: Some((ebbtide_host::wall_clock() - since).0),
        most,
        with_phases: true,
        ..Query::default()
    };
    let mut jobs = read(dir, query.clone())?;
    let finished = jobs.len();
    jobs.extend(running(dir, query)?);
    Ok((jobs, finished))
}

/// None if no daemon is there.
pub fn running(dir: &ServerDir, query: Query) -> anyhow::Result<Vec<PastJob>> {
    let daemon = Connection::open(dir, None).ok();
    daemon.map_or(Ok(Vec::new()), |mut daemon| {
        from_daemon(&mut daemon, Query { running: true, ..query })
    })
}

fn from_daemon(daemon: &mut Connection, query: Query) -> anyhow::Result<Vec<PastJob>> {
    let mut warning = None;
    let jobs = all_pages(query, |query| {
        let page = ask(daemon, query.clone())?;
        warning = page.warning;
        Ok(page.jobs)
    })?;
    match warning.as_deref().map(printable) {
        Some(warning) if jobs.is_empty() => bail!(warning),
        Some(warning) => ebbtide_host::say(&format!("warning: {warning}")),
        None => {}
    }
    Ok(jobs)
}

fn ask(daemon: &mut Connection, query: Query) -> anyhow::Result<Page> {
    match daemon.history(query) {
        Ok(Page { error: Some(error), .. }) => bail!(printable(&error)),
        Err(ConnectError::Silent) => {
            bail!("the daemon runs, but the disk of its history does not answer")
        }
        page => Ok(page?),
    }
}

/// Whether finished jobs can be put on record, by the daemon that runs or by one that this user starts.
pub fn check(dir: &ServerDir) -> anyhow::Result<()> {
    if let Ok(mut daemon) = Connection::open(dir, None) {
        let page = ask(&mut daemon, Query { most: 1, tries_writing: true, ..Query::default() })?;
        return page.warning.map_or(Ok(()), |warning| bail!(printable(&warning)));
    }
    let path = dir.history();
    let tried = Store::open(&path).and_then(|store| store.map_or(Ok(()), |it| it.try_writing()));
    tried.with_context(|| format!("cannot use the history {path:?}"))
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
