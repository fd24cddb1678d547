//! Sums over the jobs that ended in a period.

use ebbtide_wire::JobTotals;

use super::{Result, Store};
use crate::Query;

/// Whole hours come from their sums, and only the two ends of the period from the jobs themselves.
const SUMS: &str = "
    SELECT uid, account, finding, total(jobs), total(node_s), total(bytes_read), total(bytes_written),
        total(calls), total(io_s), total(lost_s), total(finding_s)
    FROM (
        SELECT uid, account, finding, jobs, node_s, bytes_read, bytes_written, calls, io_s, lost_s, finding_s
        FROM hourly WHERE hour >= ?3 AND hour < ?4
        UNION ALL
        SELECT uid, account, finding, 1, nodes * wall_s, bytes_read, bytes_written, calls, io_s, lost_s, finding_s
        FROM jobs INDEXED BY jobs_by_end
        WHERE started_at_s + wall_s >= ?1 AND started_at_s + wall_s < min(?2, ?3 * 3600)
        UNION ALL
        SELECT uid, account, finding, 1, nodes * wall_s, bytes_read, bytes_written, calls, io_s, lost_s, finding_s
        FROM jobs INDEXED BY jobs_by_end
        WHERE started_at_s + wall_s >= max(?3, ?4) * 3600 AND started_at_s + wall_s < ?2
    )
    WHERE ?5 IS NULL OR uid = ?5 GROUP BY 1, 2, 3 ORDER BY total(io_s) DESC LIMIT 100000";

impl Store {
    pub(super) fn totals(&self, query: &Query, viewer: Option<u32>) -> Result<Vec<JobTotals>> {
        let (from, to) = (query.since_s.unwrap_or(0.0), query.until_s.unwrap_or(1e12));
        let values =
            (from, to, (from / 3600.0).ceil() as i64, (to / 3600.0).floor() as i64, viewer);
        let mut select = self.0.prepare(SUMS)?;
        let totals = select.query_map(values, |row| {
            let (
                uid,
                account,
                finding,
                jobs,
                node_s,
                bytes_read,
                bytes_written,
                calls,
                io_s,
                lost_s,
                finding_s,
            ) = row.try_into()?;
            let [account, finding] =
                [account, finding].map(|it: String| Some(it).filter(|it| !it.is_empty()));
            Ok(JobTotals {
                uid,
                account,
                finding,
                jobs,
                node_s,
                bytes_read,
                bytes_written,
                calls,
                io_s,
                lost_s,
                finding_s,
            })
        })?;
        Ok(totals.collect::<rusqlite::Result<_>>()?)
    }
}
