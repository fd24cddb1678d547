//! Lands what a dead job has left on local storage.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use ebbtide_host::now;
use ebbtide_native::BehindMemory;
use serde::Serialize;

use crate::buffer::{Buffer, LOCK, MEMBERS};
use crate::{journal, room};

#[derive(Debug, Default, Serialize)]
pub struct Leftover {
    pub dir: PathBuf,
    /// The job's, unless its journal cannot be read.
    pub name: Option<String>,
    pub landed_changes: usize,
    pub landed_bytes: u64,
    pub pending_changes: usize,
    pub notes: Vec<String>,
    /// Why the rest has not landed, and where it is.
    pub failure: Vec<String>,
}

fn is_free(dir: &Path, lock: &str) -> bool {
    File::open(dir.join(lock)).map_or(true, |file| file.try_lock().is_ok())
}

/// Those of this user's jobs that have no `run` left, the oldest first.
fn ended(root: &Path) -> anyhow::Result<impl Iterator<Item = PathBuf>> {
    let has_ended = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(room::PREFIX)
            && entry
                .metadata()
                .is_ok_and(|it| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw())
            && is_free(&entry.path(), MEMBERS)
    };
    let entries = fs::read_dir(root).with_context(|| format!("cannot list {root:?}"))?;
    let mut dirs = Vec::from_iter(
        entries
            .flatten()
            .filter(has_ended)
            .map(|it| (it.metadata().and_then(|it| it.modified()).ok(), it.path())),
    );
    dirs.sort();
    Ok(dirs.into_iter().map(|it| it.1))
}

/// The directories under `root` of this user's jobs that have died.
pub fn leftovers(root: &Path) -> anyhow::Result<Vec<PathBuf>> {
    Ok(ended(root)?.filter(|dir| is_free(dir, LOCK)).collect())
}

/// The directory of a job that has ended, and whose drainer is still at work.
pub fn still_draining(root: &Path) -> anyhow::Result<Option<PathBuf>> {
    Ok(ended(root)?.find(|dir| !is_free(dir, LOCK)))
}

/// It can be interrupted and repeated. With `forces`, it also replaces what others have written since.
pub fn recover(dir: &Path, forces: bool) -> Leftover {
    let failed = |error: anyhow::Error| Leftover {
        dir: dir.into(),
        failure: vec![format!("{error:#}")],
        ..Leftover::default()
    };
    // A drainer that dies before its journal is begun, or after that is removed, has nothing pending.
    if dir
        .join(journal::NAME)
        .metadata()
        .map_or_else(|it| it.kind() == std::io::ErrorKind::NotFound, |it| it.len() == 0)
    {
        [LOCK, MEMBERS, journal::NAME]
            .iter()
            .for_each(|name| drop(fs::remove_file(dir.join(name))));
        let removed =
            fs::remove_dir(dir).with_context(|| format!("{dir:?} has files and no journal"));
        return removed
            .map_or_else(failed, |()| Leftover { dir: dir.into(), ..Leftover::default() });
    }
    let began = now();
    let resumed = BehindMemory::anonymous()
        .map_err(anyhow::Error::from)
        .and_then(|memory| Buffer::resume(began, dir, memory));
    resumed.and_then(|buffer| land(buffer, forces)).unwrap_or_else(failed)
}

fn land(mut buffer: Buffer, forces: bool) -> anyhow::Result<Leftover> {
    let (began, changes, bytes) = (now(), buffer.pending(), buffer.pending_bytes());
    buffer.begin_recovery(began, forces)?;
    while buffer.is_busy() && !buffer.has_failed_since(began) {
        let chores = buffer.tick(now());
        if chores.is_empty() {
            std::thread::sleep(Duration::from_millis(10));
        }
        for mut chore in chores {
            chore.run();
            buffer.finish(now(), chore);
        }
    }
    let account = buffer.account(buffer.is_busy());
    buffer.close(now());
    Ok(Leftover {
        dir: buffer.dir().into(),
        name: Some(buffer.name().into()),
        landed_changes: changes - buffer.pending(),
        landed_bytes: bytes.saturating_sub(buffer.pending_bytes()),
        pending_changes: buffer.pending(),
        notes: account.notes,
        failure: account.failure,
    })
}
