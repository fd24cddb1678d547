//! The history's SQLite file. It keeps a rollback journal, since a write-ahead log is not safe on
//! the network file systems that home directories are on.

mod jobs;
mod load;
mod totals;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use ebbtide_core::Seconds;
use ebbtide_wire::{JobInfo, LoadRecord, LoggedPhase, SizeSample, Subject};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{Page, PastJob, Query, Retention};

/// "EBTD", which marks the file as ours.
const APPLICATION: i64 = 0x4542_5444;
/// Each brings the schema from the version that is its index to the next.
const MIGRATIONS: &[&str] = &[include_str!("../schema/1.sql"), include_str!("../schema/2.sql")];
pub const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// A larger file takes too long to read whole. Damage to it is found where it is met.
const LARGEST_CHECKED: i64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it is damaged, or no history of Ebbtide's: {0}")]
    Damaged(String),
    #[error("it is of version {0}, and this Ebbtide reads up to {newest}; upgrade it", newest = MIGRATIONS.len())]
    TooNew(usize),
    #[error("another program has it locked")]
    Locked,
    #[error("{0}")]
    Other(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        // `Unknown` is SQLite's plain error, as for a table that is missing.
        use ErrorCode::{DatabaseBusy, DatabaseCorrupt, DatabaseLocked, NotADatabase, Unknown};
        match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase | Unknown) | None => {
                Self::Damaged(error.to_string())
            }
            Some(DatabaseBusy | DatabaseLocked) => Self::Locked,
            Some(_) => Self::Other(error.to_string()),
        }
    }
}

type Result<T> = std::result::Result<T, StoreError>;

pub type Memories = (Vec<LoggedPhase>, Vec<SizeSample>);

/// With the directory of the copy that is read in the place of a file of an older version.
pub struct Store(Connection, Option<tempfile::TempDir>);

impl Store {
    /// None for a file that is missing or empty. It is left at its version, since an older daemon may own it.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let store = Self::connect(path)?;
        match store.version()? {
            0 => Ok(None),
            version if version == MIGRATIONS.len() => Ok(Some(store)),
            _ => {
                let dir =
                    tempfile::tempdir().map_err(|error| StoreError::Other(error.to_string()))?;
                let copy = dir.path().join("history");
                store.0.execute("VACUUM INTO ?", [copy.to_string_lossy()])?;
                let mut store = Self::create(&copy)?;
                store.1 = Some(dir);
                Ok(Some(store))
            }
        }
    }

    /// Makes the file or brings it up to date.
    pub fn create(path: &Path) -> Result<Self> {
        let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        made.and_then(|()| File::options().append(true).create(true).mode(0o600).open(path))
            .map_err(|error| StoreError::Other(error.to_string()))?;
        let store = Self::connect(path)?;
        for (migration, version) in MIGRATIONS.iter().zip(1..).skip(store.version()?) {
            store.0.execute_batch(&format!(
                "BEGIN; {migration} PRAGMA application_id = {APPLICATION};
                 PRAGMA user_version = {version}; COMMIT;"
            ))?;
        }
        Ok(store)
    }

    fn connect(path: &Path) -> Result<Self> {
        // Writing too, since a reader rolls back what a killed daemon left half done. SQLite falls
        // back to reading alone.
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA trusted_schema = OFF")?;
        Ok(Self(connection, None))
    }

    fn version(&self) -> Result<usize> {
        let ask = "SELECT *, (SELECT count(*) FROM sqlite_schema)
            FROM pragma_application_id, pragma_user_version";
        match self.0.query_row(ask, [], |row| <(i64, usize, i64)>::try_from(row))? {
            (APPLICATION, version, _) if version > MIGRATIONS.len() => {
                Err(StoreError::TooNew(version))
            }
            (APPLICATION, version, _) => Ok(version),
            (0, 0, 0) => Ok(0),
            _ => Err(StoreError::Damaged("it holds other data".into())),
        }
    }

    /// Commits a change that leaves all as it was, which needs what any other does: room, and the lock.
    pub fn try_writing(&self) -> Result<()> {
        Ok(self.0.execute_batch(&format!("PRAGMA application_id = {APPLICATION}"))?)
    }

    /// The same for a file that may be missing, or of an older version.
    pub fn try_writing_at(path: &Path) -> Result<()> {
        let store = path.exists().then(|| Self::connect(path)).transpose()?;
        store
            .map_or(Ok(()), |store| if store.version()? > 0 { store.try_writing() } else { Ok(()) })
    }

    /// Reads the whole file, unless it is large.
    pub fn check(&self) -> Result<()> {
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        if self.0.query_row(size, [], |row| row.get::<_, i64>(0))? > LARGEST_CHECKED {
            return Ok(());
        }
        match self.0.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            verdict if verdict == "ok" => Ok(()),
            verdict => Err(StoreError::Damaged(verdict.replace('\n', " "))),
        }
    }

    /// All or nothing.
    pub fn add(
        &self,
        jobs: &[(JobInfo, PastJob)],
        load: &[LoadRecord],
        keep: Retention,
        now: Seconds,
    ) -> Result<()> {
        let batch = self.0.unchecked_transaction()?;
        jobs.iter().try_for_each(|(info, job)| self.add_job(info, job))?;
        self.add_load(load)?;
        self.forget_jobs(keep, now)?;
        self.forget_load(keep, now)?;
        Ok(batch.commit()?)
    }

    /// With a `uid`, only that user's jobs are given or named.
    pub fn page(&self, query: &Query, uid: Option<u32>, now: Seconds) -> Result<Page> {
        let _snapshot = self.0.unchecked_transaction()?;
        let mut page = Page::default();
        match query.subject() {
            Subject::Jobs => (page.jobs, page.searched_to) = self.jobs(query, uid)?,
            Subject::Totals => page.totals = self.totals(query, uid)?,
            Subject::Load => page.load = self.load(query, now)?,
            Subject::Episodes => page.load = self.episodes(query)?,
        }
        for diagnosis in page.load.iter_mut().flat_map(|record| &mut record.diagnosis) {
            diagnosis.hide_others(|other| uid.is_none_or(|uid| uid == other));
        }
        Ok(page)
    }
}

#[cfg(test)]
mod tests;
