//! Questions to a history of 90 days. Its rows are copies of what one real job has left there, spread over
//! 500 users, 50 accounts and 1,000 nodes, with a file system that was busy throughout.

use std::cell::OnceCell;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use ebbtide_live::dirs::ServerDir;
use ebbtide_testbed::harness::Harness;

use crate::cases::Cases;

fn fill(program: &Path, jobs: u32) -> anyhow::Result<(Harness, f64)> {
    let harness = Harness::in_directory(program, &std::env::temp_dir())?;
    let daemon = harness.serve(&harness.filesystem_table())?;
    let script =
        "mkdir out; for i in 1 2 3; do head -c 8M /dev/zero > out/$i; ls out; sleep 1; done";
    harness
        .command()
        .args(["run", "--", "sh", "-c", script])
        .current_dir(harness.data())
        .output()?;
    harness.command().arg("history").output()?;
    drop(daemon);
    let copies = format!(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -1500000; BEGIN;
        CREATE TEMP TABLE one AS SELECT * FROM jobs;
        INSERT INTO jobs (name, uid, exit_code, started_at_s, wall_s, bytes_written, bytes_read, wait_s, processes,
            phase_count, nodes, slurm_job_id, enforced, filesystems, command_hash, token, account, node_list, link_key,
            calls, io_s, details)
        SELECT 'job' || (value % 997), 1000 + value % 500, 0,
            started_at_s - 89.9 * 86400 * (1 - value * 1.0 / {jobs}) - value % 7200, value % 7200, bytes_written,
            bytes_read, 0, 1, 0, 1, value, 0, filesystems, value % 997, random(), 'account' || (value % 50),
            'n' || (value % 1000), random(), calls, io_s, details
        FROM generate_series(1, {jobs}), one;
        WITH latest AS (SELECT step_s AS width, max(from_s) AS last, path, record FROM load WHERE step_s > 0 GROUP BY 1)
        INSERT OR IGNORE INTO load SELECT width, last - width * value, path, record FROM latest, generate_series(1, 34560)
        WHERE width * value < 86400 * CASE width WHEN 5 THEN 2 WHEN 60 THEN 14 ELSE 90 END;
        COMMIT;"
    );
    let file = ServerDir::at(&harness.server_dir()).history();
    ensure!(
        Command::new("sqlite3").arg(&file).arg(copies).stdout(Stdio::null()).status()?.success(),
        "cannot fill the history"
    );
    Ok((harness, file.metadata()?.len() as f64))
}

pub fn measure(cases: &Cases, program: &Path, jobs: u32) -> anyhow::Result<()> {
    let filled = OnceCell::new();
    cases.case("history", || {
        let (harness, size) = match filled.get() {
            Some(filled) => filled,
            None => fill(program, jobs).map(|it| filled.get_or_init(|| it))?,
        };
        let daemon = harness.serve(&harness.filesystem_table())?;
        let time = |words: &str| {
            let began = Instant::now();
            let output = harness.command().args(words.split(' ')).output()?;
            ensure!(
                output.status.success(),
                "{words}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
            Ok(began.elapsed().as_secs_f64())
        };
        let mut figures = vec![
            ("why --at 45d, s", Some(2.0), time("why --at 45d")?),
            ("report --since 7d, s", Some(2.0), time("report --since 7d")?),
            ("report --since 90d, s", Some(2.0), time("report --since 90d")?),
            ("history --at 45d, s", Some(2.0), time("history --at 45d")?),
            ("history --account, s", Some(2.0), time("history --account account7")?),
            ("history --job, s", Some(2.0), time("history --job 1234")?),
            ("the file, bytes a job", None, size / f64::from(jobs)),
        ];
        let status =
            ebbtide_host::procfs::process(daemon.0.id()).context("it has ended")?.status()?;
        figures.push((
            "the daemon's peak, MB",
            Some(100.0),
            status.vmhwm.unwrap_or(0) as f64 * 1024.0 / 1e6,
        ));
        Ok(figures)
    })
}
