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
) WITHOUT ROWID;
