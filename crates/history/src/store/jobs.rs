//! Finished jobs, with their phases and sizes.

use ebbtide_core::Seconds;
use ebbtide_wire::{JobInfo, Link, LoggedPhase, Owned, Owner, SizeSample, expand_nodes};
use prost::Message;
use rusqlite::{OptionalExtension, Row, ToSql, params};

use super::{Memories, Result, Store, StoreError};
use crate::{PastJob, Query, Retention};

const COLUMNS: &str = "name, uid, exit_code, started_at_s, wall_s, bytes_written, bytes_read, wait_s, \
    processes, phase_count, period_s, nodes, slurm_job_id, enforced, filesystems, account, array_job_id, \
    array_index, node_list, link_key, calls, io_s, lost_s, details";
/// Of jobs in a page, without phases and with.
const PAGE: (u32, u32) = (2000, 100);
/// A search by what no index has goes through this many jobs for one page, so that others get their turn.
const MOST_SEARCHED: usize = 100_000;
/// One commit removes this many jobs at most, for the same reason.
const MOST_FORGOTTEN: u32 = 20_000;
/// A job is remembered by one of this many latest runs.
const RECALLED_RUNS: u32 = 100;

impl Store {
    /// A job that is there already, from before it reconnected, is replaced.
    pub(super) fn add_job(&self, info: &JobInfo, job: &PastJob) -> Result<()> {
        let token = Some(info.token as i64).filter(|token| *token != 0);
        self.0
            .prepare_cached("DELETE FROM jobs WHERE uid = ? AND token = ?")?
            .execute((job.uid, token))?;
        let [written, read, count, calls] =
            [job.bytes_written, job.bytes_read, job.phase_count, job.calls].map(u64::cast_signed);
        let (owner, finding) = (job.owner(), job.findings.first());
        let details = PastJob {
            findings: job.findings.clone(),
            usage: job.usage.clone(),
            seen_by_servers: job.seen_by_servers,
            storage: job.storage.clone(),
            calls_lost_s: job.calls_lost_s,
            trial: job.trial.clone(),
            policy: job.policy.clone(),
            max_wait_s: job.max_wait_s,
            ..PastJob::default()
        };
        let insert = format!(
            "INSERT INTO jobs ({COLUMNS}, finding, finding_s, command_hash, token) VALUES (?{})",
            ",?".repeat(27)
        );
        let id = self.0.prepare_cached(&insert)?.insert(params![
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
            job.slurm_job_id.map(u64::cast_signed),
            job.enforced,
            serde_json::Value::from(job.filesystems.clone()).to_string(),
            owner.account.as_deref().unwrap_or_default(),
            owner.array_job_id.map(u64::cast_signed),
            owner.array_index,
            owner.node_list,
            Link::key_of(&owner.link).map(u64::cast_signed),
            calls,
            job.io_s.max(0.0),
            job.lost_s.max(0.0),
            details.encode_to_vec(),
            finding.map_or("", |it| &it.code),
            finding.map_or(0.0, |it| it.lost_s),
            info.command_hash as i64,
            token
        ])?;
        for it in &job.sizes {
            let values = (id, it.size, it.compute_s, it.communication_s, it.io_s);
            self.0.execute("INSERT INTO sizes VALUES (?, ?, ?, ?, ?)", values)?;
        }
        let mut insert =
            self.0.prepare_cached(&format!("INSERT INTO phases VALUES (?{})", ",?".repeat(10)))?;
        for (it, number) in job.phases.iter().zip(1..) {
            let bytes = it.bytes as i64;
            insert.execute(params![
                id,
                number,
                it.start_s,
                it.end_s,
                bytes,
                it.wait_s,
                it.writes,
                it.processes,
                it.potential,
                it.cached,
                it.target
            ])?;
        }
        Ok(())
    }

    pub(super) fn forget_jobs(&self, keep: Retention, now: Seconds) -> Result<()> {
        self.0.execute(
            "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE started_at_s + wall_s < ? LIMIT ?)",
            ((now - keep.age).0, MOST_FORGOTTEN),
        )?;
        self.0.execute(
            "DELETE FROM jobs WHERE id IN
             (SELECT id FROM jobs ORDER BY id LIMIT max(0, min(?2, (SELECT jobs FROM extent) - ?1)))",
            (keep.jobs, MOST_FORGOTTEN),
        )?;
        Ok(())
    }

    /// The latest to end come first. Also returns where a search has broken off.
    pub(super) fn jobs(
        &self,
        query: &Query,
        viewer: Option<u32>,
    ) -> Result<(Vec<PastJob>, Option<i64>)> {
        let ask = "SELECT started_at_s + wall_s FROM jobs WHERE id = ?";
        let last_end = |id| self.0.query_row(ask, [id], |row| row.get(0)).optional();
        // If the job that the last page ended with has gone, so have all before it.
        let cursor = query.before.map(last_end).transpose()?.map(|end| end.unwrap_or(f64::MIN));
        let longest: f64 =
            self.0.query_row("SELECT longest_s FROM extent", [], |row| row.get(0))?;
        let from = query.since_s.into_iter().chain(query.at_s).fold(f64::MIN, f64::max);
        let to = [query.until_s, query.at_s.map(|at| at + longest), cursor].into_iter().flatten();
        let to = to.fold(f64::MAX, f64::min);
        let slurm_id = query.slurm_job_id.map(u64::cast_signed);
        let link_key =
            query.link.as_deref().map(|it| Link::key_of(it).unwrap_or_default().cast_signed());
        let end = cursor.unwrap_or_default();
        let conditions: [(bool, &str, &dyn ToSql); 10] = [
            (true, "started_at_s + wall_s >= :it", &from),
            (true, "started_at_s + wall_s <= :it", &to),
            (
                cursor.is_some(),
                &format!("(started_at_s + wall_s < :it OR id < {})", query.before.unwrap_or(0)),
                &end,
            ),
            (query.at_s.is_some(), "started_at_s <= :it", &query.at_s),
            (viewer.is_some(), "uid = :it", &viewer),
            (query.uid.is_some(), "uid = :it", &query.uid),
            (query.account.is_some(), "account = :it AND account != ''", &query.account),
            (
                slurm_id.is_some(),
                "id IN (SELECT id FROM jobs WHERE slurm_job_id = :it OR array_job_id = :it)",
                &slurm_id,
            ),
            (query.array_index.is_some(), "array_index = :it", &query.array_index),
            (link_key.is_some(), "link_key = :it", &link_key),
        ];
        let given = conditions.iter().filter(|(is_given, ..)| *is_given);
        let clauses = given
            .clone()
            .zip(1..)
            .map(|((_, text, _), number)| text.replace(":it", &format!("?{number}")));
        // With no statistics, SQLite would walk the index of ends for the sake of its order.
        let index = match () {
            () if slurm_id.is_some() => "NOT INDEXED",
            () if link_key.is_some() => "INDEXED BY jobs_by_link",
            () if viewer.or(query.uid).is_some() => "INDEXED BY jobs_by_user",
            () if query.account.is_some() => "INDEXED BY jobs_by_account",
            () => "INDEXED BY jobs_by_end",
        };
        let mut select = self.0.prepare(&format!(
            "SELECT {COLUMNS}, id FROM jobs {index} WHERE {} ORDER BY started_at_s + wall_s DESC, id DESC",
            Vec::from_iter(clauses).join(" AND ")
        ))?;
        let mut rows = select.query(rusqlite::params_from_iter(given.map(|(.., value)| value)))?;
        let most = query.most.min(if query.with_phases { PAGE.1 } else { PAGE.0 }) as usize;
        let (mut jobs, mut searched) = (Vec::new(), 0);
        while let Some(row) = rows.next()?.filter(|_| jobs.len() < most) {
            let text = |column| row.get_ref(column).and_then(|it| Ok(it.as_str()?));
            let (name, nodes) = (text("name")?, text("node_list")?);
            if query.name.as_ref().is_none_or(|it| it == name)
                && query.node.as_ref().is_none_or(|node| expand_nodes(nodes).contains(node))
            {
                jobs.push(self.completed(job(row)?, query.with_phases)?);
            }
            searched += 1;
            if searched == MOST_SEARCHED {
                return Ok((jobs, Some(row.get("id")?)));
            }
        }
        Ok((jobs, None))
    }

    fn completed(&self, mut job: PastJob, with_phases: bool) -> Result<PastJob> {
        job.sizes = self.sizes(job.id)?;
        if with_phases {
            job.phases = self.phases(job.id)?;
        } else {
            job.usage = Vec::new();
        }
        Ok(job)
    }

    /// The phases of the job's latest run that had any, and the same for its sizes.
    pub fn recall(&self, uid: u32, job: &JobInfo) -> Result<Memories> {
        let latest = |table: &str| {
            let ask = format!(
                "SELECT id FROM (
                    SELECT id FROM jobs INDEXED BY jobs_by_name
                    WHERE uid = ? AND name = ? AND command_hash = ? AND token IS NOT ?
                    ORDER BY id DESC LIMIT {RECALLED_RUNS}
                 ) WHERE EXISTS (SELECT 1 FROM {table} WHERE job = id) ORDER BY id DESC LIMIT 1"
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
    let id = |column| row.get::<_, Option<i64>>(column).map(|id| id.map(i64::cast_unsigned));
    let details = row.get_ref("details")?.as_blob_or_null()?.unwrap_or_default();
    let middle = row.get::<_, f64>("started_at_s")? + row.get::<_, f64>("wall_s")? / 2.0;
    let link = Link { key: id("link_key")?.unwrap_or_default(), at_ms: (middle * 1e3) as u64 };
    Ok(PastJob {
        owner: Some(Owner {
            user: String::new(),
            account: Some(row.get::<_, String>("account")?).filter(|account| !account.is_empty()),
            array_job_id: id("array_job_id")?,
            array_index: row.get("array_index")?,
            node_list: row.get("node_list")?,
            link: link.to_string(),
        }),
        calls: count("calls")?,
        io_s: row.get("io_s")?,
        lost_s: row.get("lost_s")?,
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
        slurm_job_id: id("slurm_job_id")?,
        enforced: row.get("enforced")?,
        filesystems: serde_json::from_str(&row.get::<_, String>("filesystems")?)
            .unwrap_or_default(),
        ..PastJob::decode(details).unwrap_or_default()
    })
}
