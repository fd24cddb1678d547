//! Darshan logs.

use serde_json::json;

use crate::{Sandbox, pick};
use ebbtide_trials::darshan_log::{Log, READ, STDIO};

const KEYS: &str = "name processes run_time_s bytes_read bytes_written";

fn sandbox_with(log: &[u8]) -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.put("log", log);
    sandbox
}

#[test]
fn every_format_order_and_compression_reads_alike() {
    let formats = [
        (0, [1, 1, 1, 1]),
        (10, [2, 1, 1, 1]),
        (10, [3, 2, 1, 1]),
        (20, [4, 3, 2, 1]),
        (21, [4, 3, 2, 1]),
        (41, [4, 3, 2, 2]),
    ];
    for ((minor, versions), turn) in formats.iter().flat_map(|it| (0..6).map(|turn| (*it, turn))) {
        let log = Log {
            minor,
            versions,
            is_big_endian: turn > 2,
            compression: turn % 3,
            has_dxt: true,
            ..Log::default()
        };
        let jobs = &sandbox_with(&log.bytes()).json("ebbtide import darshan log")["jobs"];
        assert_eq!(
            pick(jobs, KEYS),
            json!([["77", 4, 160.0, READ + STDIO[0], 8_000_000_000 + STDIO[1]]]),
            "3.{minor}"
        );
        assert_eq!(jobs[0]["mpiio_bytes_written"], 2);
        assert!((jobs[0]["period_s"].as_f64().unwrap() - 20.0).abs() < 0.2, "{jobs}");
    }
}

#[test]
fn phases_come_from_the_heatmap_of_posix_or_are_marked_as_assumed() {
    let sandbox = sandbox_with(&Log { has_heatmap: true, ..Log::default() }.bytes());
    assert_eq!(
        pick(&sandbox.json("gzip log; ebbtide import darshan log.gz")["jobs"], "period_s measured"),
        json!([[20.0, "phases"]])
    );
    let scenario = sandbox.text("ebbtide import darshan log.gz -o -");
    assert_eq!(scenario.matches("{ compute = \"19 s\", volume = \"1").count(), 7, "{scenario}");
    sandbox.put("bare", Log::default().bytes());
    assert_eq!(
        pick(&sandbox.json("ebbtide import darshan bare")["jobs"], "period_s measured"),
        json!([[null, "bytes"]])
    );
    assert!(
        sandbox
            .text("ebbtide import darshan bare -o -")
            .contains("[[job]]  # bytes measured, phases assumed")
    );
}

#[test]
fn scenarios_have_only_the_bytes_on_shared_storage() {
    for (minor, has_dxt) in [(0, true), (41, true), (41, false)] {
        let log = Log { minor, has_dxt, has_heatmap: !has_dxt, ..Log::default() };
        for (path, is_shared) in
            [("/scratch/a", true), ("/tmp/a", false), ("/scratch/ssd/a", false)]
        {
            let sandbox = sandbox_with(&Log { path, ..log.clone() }.bytes());
            let found = sandbox.json("ebbtide import darshan log -o site.toml 2>said");
            let shared = if is_shared { 8_000_000_000 } else { 0 } + STDIO[1];
            assert_eq!(
                pick(&found["jobs"], "bytes_written shared_bytes_written measured"),
                json!([[8_000_000_000 + STDIO[1], shared, "phases"]])
            );
            let moved = &sandbox.json("ebbtide simulate site.toml")["jobs"][0]["bytes"];
            let expected = (shared + READ + STDIO[0]) as f64;
            assert!((moved.as_f64().unwrap() / expected - 1.0).abs() < 0.01, "{path}: {moved}");
            assert_eq!(sandbox.text("cat said").contains("scenarios leave it out"), !is_shared);
        }
    }
}

#[test]
fn small_calls_are_priced_by_one_process_s_share_of_their_time() {
    // The indexes of POSIX_WRITES, _FSYNCS, _BYTES_WRITTEN, _STATS, _F_WRITE_TIME and _F_META_TIME.
    let [writes, syncs, bytes, stats, write_time, meta_time] = [4, 8, 15, 6, 78, 79];
    let findings = |shared_file: &[(usize, u64)]| {
        let log = Log { shared_file: shared_file.into(), ..Log::default() };
        pick(
            &sandbox_with(&log.bytes()).json("ebbtide import darshan log")["jobs"][0]["findings"],
            "code lost_s",
        )
    };
    let (long, short) = (80f64.to_bits(), 1f64.to_bits());
    assert_eq!(
        findings(&[(writes, 1 << 20), (bytes, 400 << 20), (write_time, long)]),
        json!([["small-writes", 19.0]])
    );
    assert_eq!(
        findings(&[(writes, 5000), (syncs, 5000), (bytes, 9000), (write_time, long)]),
        json!([["frequent-syncs", 20.0]])
    );
    assert_eq!(findings(&[(stats, 5000), (meta_time, long)]), json!([["metadata-storm", 20.0]]));
    assert_eq!(
        findings(&[
            (writes, 5000),
            (bytes, 5000 << 20),
            (write_time, long),
            (stats, 5000),
            (meta_time, short)
        ]),
        json!([])
    );
}

#[test]
fn a_tree_s_logs_merge_by_job_and_bad_ones_are_reported() {
    let (sandbox, log) = (Sandbox::empty(), Log { has_heatmap: true, ..Log::default() });
    sandbox.put("logs/1/a.darshan", log.bytes());
    sandbox.put(
        "logs/2/b.darshan",
        Log { start: log.start + 20, is_partial: true, ..log.clone() }.bytes(),
    );
    sandbox.put(
        "logs/2/next-year.darshan",
        Log { start: log.start + 30_000_000, ..log.clone() }.bytes(),
    );
    sandbox
        .put("logs/other.darshan", Log { id: 78, start: log.start + 500, ..log.clone() }.bytes());
    sandbox.put("logs/cut.darshan", &log.bytes()[..1400]);
    sandbox.put("logs/notes.txt", "hello");
    let found =
        sandbox.json("mkfifo logs/pipe; ebbtide import darshan logs logs/1 -o site.toml 2>said");
    assert_eq!(
        pick(&found["jobs"], "name processes run_time_s"),
        json!([["77", 8, 180.0], ["78", 4, 160.0], ["77#2", 4, 160.0]])
    );
    assert_eq!(
        (found["jobs"][0]["period_s"].as_f64().unwrap().round(), pick(&found["skipped"], "count")),
        (20.0, json!([[1], [1], [1]]))
    );
    let said = sandbox.text("cat said");
    assert!(
        said.contains("logs/cut.darshan: it is cut short")
            && said.contains("b.darshan: its records are partial"),
        "{said}"
    );
    let run = sandbox.json("ebbtide simulate site.toml");
    assert_eq!(pick(&run["jobs"], "start_s"), json!([[0.0], [500.0], [3e7]]));
    sandbox.text("ebbtide compare site.toml && ebbtide plan site.toml && ! grep -E 'solver|secret|1234|logs/' site.toml");
    assert!(
        sandbox
            .text("ebbtide import darshan logs --names -o -")
            .contains("name = \"78 uid1234 solver\"")
    );
}

#[test]
fn a_damaged_log_is_refused_by_its_cause() {
    let log = Log { has_dxt: true, ..Log::default() };
    let changed = |at: usize, to: &[u8]| {
        let mut bytes = log.bytes();
        bytes[at..][..to.len()].copy_from_slice(to);
        bytes
    };
    let bomb = log.pack(&vec![0; 704 * 4096]).repeat(2000);
    let endless = [[0; 88].as_slice(), &[0xff; 16], &[1; 64]].concat();
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (changed(0, b"2.06"), "Darshan 2.x log"),
        (changed(0, b"3.99"), "format 3.99"),
        (changed(8, b"x"), "magic number"),
        (changed(16, &[9]), "kind of compression"),
        (changed(64, &[0xff; 8]), "outside the file"),
        (changed(1340, &[0xff; 8]), "damaged"),
        (Log { versions: [5, 3, 2, 1], ..log.clone() }.bytes(), "POSIX records are of version 5"),
        (log.with(vec![(1, 4, bomb)]), "expands more than 400-fold"),
        (log.with(vec![(10, 1, log.pack(&endless))]), "cut short"),
    ] {
        let said = sandbox_with(&bytes).refusal("ebbtide import darshan log");
        assert!(said.contains("log: ") && said.contains(cause), "{cause}: {said}");
    }
    let (sandbox, whole) = (Sandbox::empty(), log.bytes());
    (1..whole.len())
        .step_by(7)
        .for_each(|length| sandbox.put(&format!("cuts/{length}"), &whole[..length]));
    assert!(sandbox.refusal("ebbtide import darshan cuts").contains("cut short"));
}

#[test]
fn public_logs_give_what_pydarshan_does() {
    let Some(data) = ebbtide_skips::outside_data() else { return };
    let (sandbox, mut periods) = (Sandbox::empty(), 0);
    for row in csv::Reader::from_path(format!("{data}/expected/darshan.csv")).unwrap().deserialize()
    {
        let row: std::collections::HashMap<String, String> = row.unwrap();
        let job = &sandbox.json(&format!("ebbtide import darshan {data}/darshan/{}", row["file"]))
            ["jobs"][0];
        let count = |key: &str| row[key].parse::<u64>().unwrap_or(0);
        let bytes =
            |way| count(&format!("posix_bytes_{way}")) + count(&format!("stdio_bytes_{way}"));
        let expected = json!([[count("nprocs"), bytes("read"), bytes("written")]]);
        assert_eq!(
            pick(&json!([job]), "processes bytes_read bytes_written"),
            expected,
            "{}",
            row["file"]
        );
        if row["period_note"].starts_with("clear") {
            let ratio =
                job["period_s"].as_f64().unwrap() / row["visible_period_s"].parse::<f64>().unwrap();
            assert!((ratio - 1.0).abs() < 0.1, "{job}");
            periods += 1;
        }
        assert!(!row["period_note"].starts_with("none seen") || job["period_s"].is_null(), "{job}");
    }
    assert_eq!(periods, 3);
    assert!(
        sandbox
            .refusal(&format!("ebbtide import darshan {data}/darshan/v2*"))
            .contains("Darshan 2.x")
    );
}

#[test]
fn no_output_replaces_a_log_a_history_a_program_or_another_output() {
    let sandbox = sandbox_with(&Log::default().bytes());
    sandbox.text(
        "cp log log2; printf 'SQLite format 3' > db; cp /bin/true app; ebbtide scenario pair > s",
    );
    let before = sandbox.text("cksum *");
    for (script, cause) in [
        ("ebbtide import darshan -o log*", "it is a log"),
        ("ebbtide advise . --bandwidth 1GB/s --html log", "it is a log"),
        ("ebbtide simulate pair --trace db", "it holds a history"),
        ("ebbtide run --summary app -- ./app", "it is a program"),
        ("ebbtide plan - -o s < s", "the file being read"),
        ("ebbtide simulate pair --events x --trace ./x", "another output"),
        ("ebbtide advise s --darshan log", "--darshan is for logs"),
    ] {
        assert!(sandbox.refusal(script).contains(cause), "{script}");
    }
    assert_eq!(sandbox.text("cksum *"), before);
}
