//! The history's SQLite file. It keeps a rollback journal, since a write-ahead log is not safe on
//! the network file systems that home directories are on.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use ebbtide_core::Seconds;
use ebbtide_wire::{JobInfo, LoggedPhase, SizeSample};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, params};

use super::{PastJob, Query, Retention};

/// "EBTD", which marks the file as ours.
const APPLICATION: i64 = 0x4542_5444;
/// Each brings the schema from the version that is its index to the next.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL,
        uid INTEGER NOT NULL,
        exit_code INTEGER,
        started_at_s REAL NOT NULL,
        wall_s REAL NOT NULL,
        bytes_written INTEGER NOT NULL,
        bytes_read INTEGER NOT NULL,
        wait_s REAL NOT NULL,
        processes INTEGER NOT NULL,
        phase_count INTEGER NOT NULL,
        period_s REAL,
        nodes INTEGER NOT NULL,
        slurm_job_id INTEGER,
        enforced INTEGER NOT NULL,
        filesystems TEXT NOT NULL,
        command_hash INTEGER NOT NULL,
        token INTEGER,
        UNIQUE (uid, token)
    );
    CREATE INDEX jobs_by_name ON jobs (uid, name, command_hash);
    CREATE INDEX jobs_by_end ON jobs (started_at_s + wall_s);
    CREATE TABLE phases (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        number INTEGER NOT NULL,
        start_s REAL NOT NULL,
        end_s REAL NOT NULL,
        bytes INTEGER NOT NULL,
        wait_s REAL NOT NULL,
        writes INTEGER NOT NULL,
        processes INTEGER NOT NULL,
        potential REAL,
        cached INTEGER NOT NULL,
        target INTEGER NOT NULL,
        PRIMARY KEY (job, number)
    ) WITHOUT ROWID;
    CREATE TABLE sizes (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        size INTEGER NOT NULL,
        compute_s REAL NOT NULL,
        communication_s REAL NOT NULL,
        io_s REAL,
        PRIMARY KEY (job, size)
    ) WITHOUT ROWID;"];
const COLUMNS: &str = "name, uid, exit_code, started_at_s, wall_s, bytes_written, bytes_read, \
    wait_s, processes, phase_count, period_s, nodes, slurm_job_id, enforced, filesystems";
pub const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// Of jobs in a page, without phases and with.
const PAGE: (u32, u32) = (2000, 100);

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

pub struct Store(Connection);

impl Store {
    /// None for a file that is missing or empty.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let store = Self::connect(path)?;
        Ok((store.version()? > 0).then_some(store))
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
        Ok(Self(connection))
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

    /// Reads the whole file.
    pub fn check(&self) -> Result<()> {
        match self.0.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            verdict if verdict == "ok" => Ok(()),
            verdict => Err(StoreError::Damaged(verdict.replace('\n', " "))),
        }
    }

    /// All or nothing. A job that is there already, from before it reconnected, is replaced.
    pub fn add(
        &mut self,
        jobs: &[(JobInfo, PastJob)],
        keep: Retention,
        now: Seconds,
    ) -> Result<()> {
        let batch = self.0.transaction()?;
        for (info, job) in jobs {
            let token = Some(info.token as i64).filter(|token| *token != 0);
            batch.execute("DELETE FROM jobs WHERE uid = ? AND token = ?", (job.uid, token))?;
            let [written, read, count] =
                [job.bytes_written, job.bytes_read, job.phase_count].map(|count| count as i64);
            batch.execute(
                &format!(
                    "INSERT INTO jobs ({COLUMNS}, command_hash, token) VALUES (?{})",
                    ",?".repeat(16)
                ),
                params![
                    job.name,
                    job.uid,
                    job.exit_code,
                    job.started_at_s,
                    job.wall_s,
                    written,
                    read,
                    job.wait_s,
                    job.processes,
                    count,
                    job.period_s,
                    job.nodes,
                    job.slurm_job_id.map(|id| id as i64),
                    job.enforced,
                    serde_json::Value::from(job.filesystems.clone()).to_string(),
                    info.command_hash as i64,
                    token
                ],
            )?;
            let id = batch.last_insert_rowid();
            for it in &job.sizes {
                let values = (id, it.size, it.compute_s, it.communication_s, it.io_s);
                batch.execute("INSERT INTO sizes VALUES (?, ?, ?, ?, ?)", values)?;
            }
            let mut insert =
                batch.prepare(&format!("INSERT INTO phases VALUES (?{})", ",?".repeat(10)))?;
            for (it, number) in job.phases.iter().zip(1..) {
                let LoggedPhase {
                    start_s,
                    end_s,
                    bytes,
                    wait_s,
                    writes,
                    processes,
                    potential,
                    cached,
                    target,
                } = *it;
                insert.execute((
                    id,
                    number,
                    start_s,
                    end_s,
                    bytes as i64,
                    wait_s,
                    writes,
                    processes,
                    potential,
                    cached,
                    target,
                ))?;
            }
        }
        batch.execute("DELETE FROM jobs WHERE started_at_s + wall_s < ?", [(now - keep.age).0])?;
        batch.execute(
            "DELETE FROM jobs WHERE id <= (SELECT id FROM jobs ORDER BY id DESC LIMIT 1 OFFSET ?)",
            [keep.jobs],
        )?;
        Ok(batch.commit()?)
    }

    /// With a `uid`, only that user's jobs.
    pub fn page(&self, query: &Query, uid: Option<u32>) -> Result<Vec<PastJob>> {
        let _snapshot = self.0.unchecked_transaction()?;
        let mut select = self.0.prepare(&format!(
            "SELECT {COLUMNS}, id FROM jobs WHERE id < ?1 AND (?2 IS NULL OR uid = ?2)
             AND (?3 IS NULL OR name = ?3) AND (?4 IS NULL OR started_at_s + wall_s >= ?4)
             ORDER BY id DESC LIMIT ?5"
        ))?;
        let most = query.most.min(if query.with_phases { PAGE.1 } else { PAGE.0 });
        let values = (query.before.unwrap_or(i64::MAX), uid, &query.name, query.since_s, most);
        let mut jobs: Vec<PastJob> =
            select.query_map(values, job)?.collect::<rusqlite::Result<_>>()?;
        for job in &mut jobs {
            job.sizes = self.sizes(job.id)?;
            if query.with_phases {
                job.phases = self.phases(job.id)?;
            }
        }
        Ok(jobs)
    }

    /// The phases of the job's latest run that had any, and the same for its sizes.
    pub fn recall(&self, uid: u32, job: &JobInfo) -> Result<Memories> {
        let latest = |table: &str| {
            let ask = format!(
                "SELECT id FROM jobs WHERE uid = ? AND name = ? AND command_hash = ? AND token IS NOT ?
                 AND EXISTS (SELECT 1 FROM {table} WHERE job = id) ORDER BY id DESC LIMIT 1"
            );
            let values = (uid, &job.name, job.command_hash as i64, job.token as i64);
            self.0.query_row(&ask, values, |row| row.get(0)).optional().map(|id| id.unwrap_or(0))
        };
        Ok((self.phases(latest("phases")?)?, self.sizes(latest("sizes")?)?))
    }

    fn sizes(&self, job: i64) -> Result<Vec<SizeSample>> {
        let ask =
            "SELECT size, compute_s, communication_s, io_s FROM sizes WHERE job = ? ORDER BY size";
        let mut select = self.0.prepare_cached(ask)?;
        let sizes = select.query_map([job], |row| {
            let (size, compute_s, communication_s, io_s) = row.try_into()?;
            Ok(SizeSample { size, compute_s, communication_s, io_s })
        })?;
        let sizes: Vec<SizeSample> = sizes.collect::<rusqlite::Result<_>>()?;
        Ok(sizes.into_iter().filter(SizeSample::is_sound).collect())
    }

    fn phases(&self, job: i64) -> Result<Vec<LoggedPhase>> {
        let mut select = self.0.prepare_cached(
            "SELECT start_s, end_s, bytes, wait_s, writes, processes, potential, cached, target
             FROM phases WHERE job = ? ORDER BY number",
        )?;
        let phases = select.query_map([job], |row| {
            let (start_s, end_s, bytes, wait_s, writes, processes, potential, cached, target) =
                row.try_into()?;
            let bytes = i64::cast_unsigned(bytes);
            Ok(LoggedPhase {
                start_s,
                end_s,
                bytes,
                wait_s,
                writes,
                processes,
                potential,
                cached,
                target,
            })
        })?;
        let phases: Vec<LoggedPhase> = phases.collect::<rusqlite::Result<_>>()?;
        let is_sound = phases.iter().all(LoggedPhase::is_sound);
        is_sound.then_some(phases).ok_or(StoreError::Damaged("a phase makes no sense".into()))
    }
}

fn job(row: &Row) -> rusqlite::Result<PastJob> {
    let count = |column| row.get::<_, i64>(column).map(|count| count as u64);
    Ok(PastJob {
        id: row.get("id")?,
        name: row.get("name")?,
        uid: row.get("uid")?,
        exit_code: row.get("exit_code")?,
        started_at_s: row.get("started_at_s")?,
        wall_s: row.get("wall_s")?,
        bytes_written: count("bytes_written")?,
        bytes_read: count("bytes_read")?,
        wait_s: row.get("wait_s")?,
        processes: row.get("processes")?,
        phase_count: count("phase_count")?,
        period_s: row.get("period_s")?,
        nodes: row.get("nodes")?,
        slurm_job_id: row.get::<_, Option<i64>>("slurm_job_id")?.map(i64::cast_unsigned),
        enforced: row.get("enforced")?,
        filesystems: serde_json::from_str(&row.get::<_, String>("filesystems")?)
            .unwrap_or_default(),
        ..PastJob::default()
    })
}
