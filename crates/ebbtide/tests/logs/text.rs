//! SWF and `sacct` logs.

use serde_json::json;

use crate::{Sandbox, pick};
use ebbtide_trials::darshan_log::Log;

pub const SWF: &str = "; MaxJobs: 9\n; MaxNodes: 4\n; MaxProcs: 16\n; UnixStartTime: 1000000000
2 100.5 10 7200 8 -1 -1 8 9000 -1 1 5 1 3 1 1 -1 -1
1 0 -1 3600 1 -1 -1 2 9000 -1 1 5 1 3 1 1 -1 -1
3 200 0 0 4 -1 -1 4 9000 -1 1 5 1 3 1 1 -1 -1
4 200 0 50 -1 -1 -1 4 9000 -1 1 5 1 3 1 1 -1 -1
";

const SACCT: &str =
    "JobID|JobName|User|State|Start|Elapsed|NNodes|NCPUS|NTasks|AveDiskRead|AveDiskWrite
77|weather|dave|CANCELLED by 1234|2023-11-14T22:13:00|1-00:00:01|2|64|||
77.batch|batch||COMPLETED|2023-11-14T22:13:00|10:00.500|1|32|1|1.50K|1M
77.0|step||COMPLETED|2023-11-14T22:14:00|00:05:00|2|64|4|0|2G
80_1|array|dave|REQUEUED|2023-11-15T01:00:00|00:10:00|1|1|||
80_1|array|dave|COMPLETED|2023-11-15T02:00:00|00:20:00|1|1|||
81|queued|dave|PENDING|None|00:00:00|1|1|||
";

fn sandbox_with(text: &str) -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.put("log", text);
    sandbox
}

#[test]
fn every_swf_row_is_a_job_or_is_skipped() {
    let sandbox =
        sandbox_with(&format!("{SWF}5 300 0 x 4 -1 -1 4 9000 -1 1 5 1 3 1 1 -1 -1\n6 300 0 5"));
    let found = sandbox.json("ebbtide import swf log 2>said");
    assert_eq!(
        pick(&found["jobs"], "name processes nodes started_at_s run_time_s bytes_written period_s"),
        json!([
            ["1", 1, 1, 1e9, 3600.0, null, null],
            ["2", 8, 2, 1_000_000_110.5, 7200.0, null, null]
        ])
    );
    assert_eq!(pick(&found["skipped"], "count"), json!([[1], [1], [1], [1]]));
    assert!(sandbox.text("cat said").contains("log:10: the row has fewer than 18 columns"));
    assert!(sandbox_with(SACCT).refusal("ebbtide import swf log").contains("no line is a job"));
}

#[test]
fn skipping_much_of_the_machine_s_time_is_said_loudly() {
    let said = |row: &str| {
        let sandbox = sandbox_with(&format!("{SWF}{row}"));
        sandbox.text("ebbtide advise log --bandwidth 1GB/s 2>&1 >/dev/null")
    };
    assert_eq!(said(""), "");
    let said = said("5 -1 0 7700 8 -1 -1 8 9000 -1 1 5 1 3 1 1 -1 -1");
    assert!(said.contains("about 50% of its processor time"), "{said}");
}

#[test]
fn a_log_is_not_taken_for_a_scenario() {
    let sandbox = sandbox_with(SACCT);
    for (script, hint) in [
        ("tail -n +2 log > bare; ebbtide advise bare", "--columns"),
        ("ebbtide advise - --bandwidth 1GB/s < bare", "--columns"),
        ("ebbtide advise - --bandwidth 1GB/s < log", "--kind sacct"),
        ("ebbtide simulate log", "ebbtide import sacct"),
    ] {
        let said = sandbox.refusal(script);
        assert!(said.contains(hint), "{script}: {said}");
    }
}

#[test]
fn the_model_is_seeded_and_keeps_starts_and_lengths() {
    let sandbox = sandbox_with(SWF);
    let [first, again, other] = [1, 1, 2].map(|seed| {
        sandbox.text(&format!("ebbtide import swf log --bandwidth 1GB/s --seed {seed} -o -"))
    });
    assert!(first == again && first.contains("# all I/O assumed"));
    assert_ne!(first.split("[[job]]").nth(1), other.split("[[job]]").nth(1));
    sandbox.put("site.toml", first);
    let run = sandbox.json("ebbtide simulate site.toml --policy none");
    assert_eq!(pick(&run["jobs"], "start_s"), json!([[0.0], [110.5]]));
    assert!((run["end_s"].as_f64().unwrap() / 7310.5 - 1.0).abs() < 0.06, "{run}");
    assert!(sandbox.refusal("ebbtide import swf log -o ./log").contains("the file being read"));
}

#[test]
fn sacct_steps_give_their_job_its_bytes() {
    let found = sandbox_with(SACCT).json("ebbtide import sacct log log");
    assert_eq!(
        pick(&found["jobs"], "name processes nodes run_time_s bytes_read bytes_written"),
        json!([
            ["77", 64, 2, 86_401.0, 1536, (8u64 << 30) + (1 << 20)],
            ["80_1", 1, 1, 600.0, null, null],
            ["80_1#2", 1, 1, 1200.0, null, null]
        ])
    );
    assert_eq!(pick(&found["skipped"], "count"), json!([[4], [2], [3]]));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let saved = [
        r"printf '\xef\xbb\xbf'; sed 's/$/\r/' log",
        r"echo Jobs of November; echo; sed G log",
        "iconv -t utf-16 log",
        "gzip <log",
        "bzip2 <log",
        "xz <log",
        "zstd <log",
        "python3 -m zipfile -c log.zip log; cat log.zip",
    ];
    let accounting = [
        "tr '|' ';' <log",
        "tr '|' , <log",
        r#"sed 's/|/","/g; s/.*/"&"/' log"#,
        "sed 's/$/|/; 1s/.*/\\L&/' log",
        r#"awk -F'|' -v OFS='|' '{ first = $1; $1 = $5; $5 = first; print }' log"#,
        r"sed 's/weather/a|b|c/; s/array/two\nlines|x/' log",
        r"sed 's/weather/caf\xe9/' log",
        r"sed -E 's/2023-11-(..)T/\1.11.2023 /' log",
        r"sed -E 's,2023-11-(..)T,11/\1/2023 ,' log",
        "sed 's/2023-11-14T22:13:00/1699999980/' log",
        r#"awk -F'|' '{ for (i = 1; i <= NF; i++) printf "%20s ", $i; print "" } NR == 1 { for (i = 1; i <= NF; i++) printf "-------------------- "; print "" }' log"#,
    ];
    for (kind, text, more) in
        [("swf", SWF, &["sed '/^[0-9]/s/ /;/g' log"][..]), ("sacct", SACCT, &accounting)]
    {
        let sandbox = sandbox_with(text);
        let clean = sandbox.json(&format!("ebbtide import {kind} log"));
        for script in saved.iter().chain(more) {
            assert_eq!(
                sandbox.json(&format!("({script}) | ebbtide import {kind} -")),
                clean,
                "{script}"
            );
        }
    }
}

#[test]
fn what_cannot_be_told_is_refused_with_its_cause() {
    let sandbox = sandbox_with(SACCT);
    for (script, cause) in [
        (
            "tail -n +2 log",
            "no header with a column JobID; name its columns in order, as in --columns",
        ),
        ("cut -d'|' -f1-5 log", "two of the columns Start, End and Elapsed"),
        (
            r"sed -E 's,2023-11-..T,01/02/2023 ,' log",
            "input:2: nothing tells whether \"01/02/2023 22:13:00\"",
        ),
        ("head -2 log | sed s/2023-11-14T/soon/", "input:2: `Start` is not a time"),
        ("head -c 100M /dev/zero | gzip", "expands more than 400-fold"),
        ("gzip <log | head -c 100", "cut short"),
        ("true", "it is empty"),
    ] {
        let said = sandbox.refusal(&format!("({script}) | ebbtide import sacct -"));
        assert!(said.contains(cause), "{said}");
    }
    let named = "tail -n +2 log | ebbtide import sacct - --columns $(head -1 log | tr '|' , | sed s/User/user%30/)";
    assert_eq!(sandbox.json(named), sandbox.json("ebbtide import sacct log"));
}

#[test]
fn darshan_logs_join_by_job_id_and_names_stay_text() {
    let sandbox = sandbox_with(&SACCT.replace("weather", "\"]\u{1b}[2J"));
    sandbox.put("logs/a", Log { has_heatmap: true, ..Log::default() }.bytes());
    sandbox.put("logs/b", Log { id: 5, ..Log::default() }.bytes());
    let found = sandbox.json("ebbtide import sacct log --darshan logs --names -o site.toml");
    assert_eq!(
        pick(&found["jobs"], "name nodes period_s")[0],
        json!(["77 dave \"]\\u{1b}[2J", 2, 20.0])
    );
    assert_eq!(
        found["skipped"][2],
        json!({"reason": "a Darshan log's job id is in no row", "count": 1})
    );
    // The program started 20 s into the job.
    sandbox.text("grep -q '{ compute = \"35 s\"' site.toml; ebbtide simulate site.toml");
}

#[test]
fn every_row_of_the_public_logs_is_accounted_for() {
    let Some(data) = ebbtide_skips::outside_data() else { return };
    for (kind, file, rows) in [
        ("swf", "KTH-SP2-1996-2.1-cln.swf", 28_476),
        ("swf", "NASA-iPSC-1993-3.1-cln.swf.zip", 18_239),
        ("swf", "evalys-easy_mediumWL_smallPF.swf", 800),
        ("sacct", "cirrus-2024Q1.csv", 11_635),
        ("sacct", "slurm2sql-test-data1.csv", 5),
    ] {
        let found = Sandbox::empty().json(&format!("ebbtide import {kind} {data}/{kind}/{file}"));
        let skipped: u64 = found["skipped"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["count"].as_u64().unwrap())
            .sum();
        assert!(skipped < 210);
        assert_eq!(found["jobs"].as_array().unwrap().len() as u64 + skipped, rows, "{file}");
    }
}

#[test]
fn readings_from_a_real_lustre_give_what_its_jobs_did() {
    let Some(data) = ebbtide_skips::outside_data() else { return };
    let (sandbox, file) = (Sandbox::empty(), format!("{data}/lustre/job_stats"));
    let job = |files: &str, name: &str| {
        let found = sandbox.json(&format!("ebbtide import job-stats {files}"));
        found["jobs"].as_array().unwrap().iter().find(|job| job["name"] == name).unwrap().clone()
    };
    let (first, both) = (format!("{file}-1.txt"), format!("{file}-2.txt {file}-1.txt"));
    assert_eq!(job(&first, "4101")["bytes_written"], 32 << 20);
    assert_eq!(job(&first, "4102")["bytes_read"], 32 << 20);
    assert!(job(&first, "4103")["metadata_ops"].as_u64() >= Some(400));
    assert!(job(&first, "4103")["processes"].is_null());
    assert_eq!(job(&both, "4101")["bytes_written"], 48 << 20);
    assert_eq!(job(&both, "odd id:\"x")["bytes_written"], 5 << 20);
    sandbox.text(&format!("ebbtide advise {both} --bandwidth 100MB/s"));
}
