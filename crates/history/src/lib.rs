//! The history: finished jobs and the load of file systems, in one SQLite file for each host.

mod reader;
mod store;
mod writer;

use std::path::Path;

use anyhow::{Context, bail};
use ebbtide_client::Connection;
use ebbtide_core::Seconds;
use ebbtide_core::text::printable;
use ebbtide_host::dirs::ServerDir;
pub use ebbtide_wire::{Page, PastJob, Query};
pub use reader::Reader;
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
        Self { jobs: 10_000_000, age: Seconds(90.0 * 86_400.0) }
    }
}

/// The jobs of [`Reader::open`], in the order in which they ended.
pub fn read(dir: &ServerDir, query: Query) -> anyhow::Result<Vec<PastJob>> {
    Reader::open(dir)?.jobs(&query)
}

pub fn read_file(path: &Path, query: Query) -> anyhow::Result<Vec<PastJob>> {
    Reader::of_file(path)?.jobs(&query)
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
    daemon.map_or(Ok(Vec::new()), |daemon| {
        Reader::of_daemon(daemon).jobs(&Query { running: true, ..query })
    })
}

/// Whether finished jobs can be put on record, by the daemon that runs or by one that this user starts.
pub fn check(dir: &ServerDir) -> anyhow::Result<()> {
    if let Ok(mut daemon) = Connection::open(dir, None) {
        let page =
            reader::ask(&mut daemon, &Query { most: 1, tries_writing: true, ..Query::default() })?;
        return page.warning.map_or(Ok(()), |warning| bail!(printable(&warning)));
    }
    let path = dir.history();
    Store::try_writing_at(&path).with_context(|| format!("cannot use the history {path:?}"))
}
