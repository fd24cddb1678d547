//! Calls of every kind are counted and timed, and a job's owner is told what they cost.

use serde_json::{Value, json};

use crate::need;
use crate::support::*;

fn codes(findings: &Value) -> Vec<&str> {
    findings.as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap()).collect()
}

/// Runs a program with no shell around it, whose own calls would be counted.
fn summary(site: &Site, command: &str) -> Value {
    serde_json::from_str(&site.sh(&format!(
        "$EBBTIDE run -q --summary $AWAY/summary -- {command} > /dev/null; cat $AWAY/summary"
    )))
    .unwrap()
}

#[test]
fn calls_on_scheduled_storage_are_counted_exactly_whether_or_not_writes_are_split() {
    for config in ["mode = 'observe'", ONE_AT_A_TIME] {
        let site = Site::new(config);
        site.build("each_call", "");
        let summary = summary(&site, "$AWAY/each_call $AWAY");
        let calls = json!({
            "read": 3, "write": 303, "open": 6, "close": 6, "stat": 12, "list": 3, "rename": 3, "remove": 6,
            "sync": 3, "create": 3, "change": 3
        });
        assert_eq!(summary["calls"], calls, "{config}");
        let filesystem = &summary["filesystems"][0];
        assert_eq!(filesystem["write_sizes"], json!([300, 0, 0, 0, 0, 0, 0, 3]));
        assert_eq!(filesystem["read_sizes"], json!([0, 0, 0, 3, 0, 0, 0, 0]));
        assert_eq!(filesystem["directories"][0]["path"], json!(site.harness.data().join("in")));
    }
}

#[test]
fn each_bad_habit_is_found_and_priced_and_a_checkpointer_has_none() {
    need!(has_fuse(), FUSE);
    let site = Site::on_testbed("");
    site.build("load", "");
    for (load, code) in
        [("lines f 1 0 5000", "small-writes"), ("files g 1 0 1000", "metadata-storm")]
    {
        let summary = summary(&site, &format!("$AWAY/load {load} $AWAY/never"));
        assert_eq!(codes(&summary["findings"]), [code], "{summary}");
        let [lost, io, wall] =
            [&summary["findings"][0]["lost_s"], &summary["io_s"], &summary["wall_s"]]
                .map(|it| it.as_f64().unwrap());
        assert!(lost > 0.0 && lost <= wall && io > 0.0, "{summary}");
        assert!(
            summary["filesystems"][0]["server_calls"]
                .as_object()
                .unwrap()
                .values()
                .any(|it| it.as_u64() > Some(0))
        );
    }
    assert_eq!(
        codes(&summary(&site, "dd if=f-0 of=/dev/null bs=16 status=none")["findings"]),
        ["small-reads"]
    );
    assert_eq!(summary(&site, "$AWAY/load 4 big 1 0 2 $AWAY/never")["findings"], json!([]));
    assert!(
        site.sh("$EBBTIDE run -- $AWAY/load lines f 1 0 5000 never 2>&1")
            .contains("5000 writes of 47 B on average")
    );
}

#[test]
fn syncing_each_line_is_found_on_a_real_disk() {
    let site = Site::new("");
    site.build("load", "");
    let summary = summary(&site, "$AWAY/load log f 1 0 3000 $AWAY/never");
    assert!(codes(&summary["findings"]).contains(&"frequent-syncs"), "{summary}");
}

#[test]
fn a_job_in_small_calls_is_not_computing_and_keeps_its_figures_when_it_is_killed() {
    let site = Site::new("mode = 'observe'");
    site.build("load", "");
    let jobs = ["files", "lines"].map(|kind| {
        site.start(kind, &format!("exec $AWAY/load {kind} {kind} 1 1 100000000 $AWAY/never"))
    });
    site.until_state("files", "metadata");
    site.until_state("lines", "writing");
    until("the file system is in use", || {
        site.status().unwrap()["filesystems"][0]["state"] == "free"
    });
    let calls = site.job("files").unwrap()["calls"].as_u64();
    kill(jobs[0].agent(), Signal::KILL);
    drop(jobs);
    let recorded = || site.json("history --name files")["jobs"][0].take();
    until("it is on record", || recorded().is_object());
    assert!(calls > Some(0) && recorded()["calls"].as_u64() >= calls, "{}", recorded());
}

#[test]
fn what_a_job_moved_before_a_restart_is_not_the_new_daemons() {
    let mut site = Site::new("");
    let _job = site.start("long", "head -c 8M /dev/zero > out; sleep 100");
    for _ in 0..2 {
        until("its bytes are known", || {
            site.job("long").is_some_and(|job| job["bytes_written"] == 8 * MIB)
        });
        site.daemon = None;
        site.serve("");
    }
    until("it is back", || {
        site.job("long").is_some_and(|job| job["bytes_written"] == 8 * MIB && job["calls"] != 0)
    });
    assert_eq!(site.status().unwrap()["totals"]["bytes_written"], 0);
}
