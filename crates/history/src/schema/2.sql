-- An account or a finding that is empty is none.
ALTER TABLE jobs ADD account TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD array_job_id INTEGER;
ALTER TABLE jobs ADD array_index INTEGER;
ALTER TABLE jobs ADD node_list TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD link_key INTEGER;
ALTER TABLE jobs ADD calls INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD io_s REAL NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD lost_s REAL NOT NULL DEFAULT 0;
-- The code and the cost of its costliest finding.
ALTER TABLE jobs ADD finding TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD finding_s REAL NOT NULL DEFAULT 0;
-- A `PastJob` of the wire protocol, with its findings and usage alone.
ALTER TABLE jobs ADD details BLOB;
UPDATE jobs SET link_key = id,
    io_s = min(wall_s, (SELECT total(end_s - start_s) FROM phases WHERE job = id));

DROP INDEX jobs_by_end;
CREATE INDEX jobs_by_end ON jobs (started_at_s + wall_s, started_at_s);
CREATE INDEX jobs_by_user ON jobs (uid, started_at_s + wall_s);
CREATE INDEX jobs_by_account ON jobs (account, started_at_s + wall_s) WHERE account != '';
CREATE INDEX jobs_by_slurm_id ON jobs (slurm_job_id) WHERE slurm_job_id IS NOT NULL;
CREATE INDEX jobs_by_array ON jobs (array_job_id) WHERE array_job_id IS NOT NULL;
CREATE INDEX jobs_by_link ON jobs (link_key);

-- One row, so that neither figure has to be found among millions.
CREATE TABLE extent AS SELECT count(*) AS jobs, coalesce(max(wall_s), 0.0) AS longest_s FROM jobs;

-- Sums over the jobs that ended in each hour since 1970.
CREATE TABLE hourly (
    hour INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    account TEXT NOT NULL,
    finding TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    node_s REAL NOT NULL,
    bytes_read REAL NOT NULL,
    bytes_written REAL NOT NULL,
    calls REAL NOT NULL,
    io_s REAL NOT NULL,
    lost_s REAL NOT NULL,
    finding_s REAL NOT NULL,
    PRIMARY KEY (hour, uid, account, finding)
) WITHOUT ROWID;
INSERT INTO hourly
    SELECT CAST((started_at_s + wall_s) / 3600 AS INTEGER), uid, '', '', count(*), total(nodes * wall_s),
        total(bytes_read), total(bytes_written), 0, total(io_s), 0, 0
    FROM jobs GROUP BY 1, 2;

CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    UPDATE extent SET jobs = jobs + 1, longest_s = max(longest_s, new.wall_s);
    INSERT INTO hourly VALUES (
        CAST((new.started_at_s + new.wall_s) / 3600 AS INTEGER), new.uid, new.account, new.finding,
        1, new.nodes * new.wall_s, new.bytes_read, new.bytes_written, new.calls,
        new.io_s, new.lost_s, new.finding_s
    ) ON CONFLICT DO UPDATE SET
        jobs = jobs + excluded.jobs, node_s = node_s + excluded.node_s,
        bytes_read = bytes_read + excluded.bytes_read, bytes_written = bytes_written + excluded.bytes_written,
        calls = calls + excluded.calls, io_s = io_s + excluded.io_s, lost_s = lost_s + excluded.lost_s,
        finding_s = finding_s + excluded.finding_s;
END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE extent SET jobs = jobs - 1;
    INSERT INTO hourly VALUES (
        CAST((old.started_at_s + old.wall_s) / 3600 AS INTEGER), old.uid, old.account, old.finding,
        -1, -old.nodes * old.wall_s, -old.bytes_read, -old.bytes_written, -old.calls,
        -old.io_s, -old.lost_s, -old.finding_s
    ) ON CONFLICT DO UPDATE SET
        jobs = jobs + excluded.jobs, node_s = node_s + excluded.node_s,
        bytes_read = bytes_read + excluded.bytes_read, bytes_written = bytes_written + excluded.bytes_written,
        calls = calls + excluded.calls, io_s = io_s + excluded.io_s, lost_s = lost_s + excluded.lost_s,
        finding_s = finding_s + excluded.finding_s;
    DELETE FROM hourly
        WHERE hour = CAST((old.started_at_s + old.wall_s) / 3600 AS INTEGER) AND uid = old.uid AND jobs <= 0;
END;

-- Each `record` is a `LoadRecord` of the wire protocol, for the `step_s` seconds that start at `from_s`.
-- With a step of zero it is of a whole slow episode.
CREATE TABLE load (
    step_s INTEGER NOT NULL,
    from_s INTEGER NOT NULL,
    path TEXT NOT NULL,
    record BLOB NOT NULL,
    UNIQUE (step_s, from_s, path)
);
