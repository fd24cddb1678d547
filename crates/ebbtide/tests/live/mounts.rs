//! The testbed's cache and metadata cost, and what `doctor PATH` finds out about a mount.
//!
//! A busy machine only makes things slower, so times are checked against lower bounds alone.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_testbed::{TestbedOptions, stored_bytes};
use serde_json::{Value, json};

use crate::hosts::{ROOT, as_user, is_root};
use crate::need;
use crate::support::*;

/// This is slow enough that even a starved writer gets ahead of it.
const BANDWIDTH: Rate = Rate(8.0 * MIB as f64);

fn cached(bytes: u64) -> TestbedOptions {
    TestbedOptions { cache: bytes.into(), ..TestbedOptions::new(BANDWIDTH) }
}

fn testbed(options: TestbedOptions) -> Site {
    Site { daemon: None, harness: Harness::on_testbed_with(Path::new(PROGRAM), options).unwrap() }
}

/// Returns the key `mount`, and the check that says whether Ebbtide can help.
fn doctor(site: &Site, path: &str) -> (Value, Value) {
    let report = site.sh(&format!("$EBBTIDE doctor {path} --json"));
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(contents(site.harness.data()).is_empty());
    let mut checks = report["checks"].as_array().unwrap().iter();
    (report["mount"].clone(), checks.find(|it| it["name"] == "scheduling").unwrap().clone())
}

#[track_caller]
fn assert_has(found: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key} in {found}");
    }
}

#[track_caller]
fn assert_says(check: &Value, verdict: &str, words: &str) {
    assert_eq!(check["verdict"], verdict, "{check}");
    assert!(check["finding"].as_str().unwrap().contains(words), "{check}");
}

#[test]
fn a_close_or_a_sync_on_a_cached_testbed_waits_for_the_backlog() {
    need!(has_fuse(), FUSE);
    let site = testbed(cached(2 * MIB));
    let data = Vec::from_iter((0..3 * MIB).map(|index| (index % 251) as u8));
    let (closed, synced) = (site.harness.data().join("closed"), site.harness.data().join("synced"));
    fs::write(&closed, &data).unwrap();
    assert_eq!(stored_bytes(&closed).unwrap(), 3 * MIB);

    let mut file = File::create(&synced).unwrap();
    file.write_all(&data).unwrap();
    assert!(stored_bytes(&synced).unwrap() >= MIB);
    file.sync_data().unwrap();
    assert_eq!(stored_bytes(&synced).unwrap(), 3 * MIB);
    assert!(fs::read(&closed).unwrap() == data);
}

#[test]
fn a_backlog_outlives_a_close_that_does_not_wait() {
    need!(has_fuse(), FUSE);
    // The backlog would take more than an hour to drain.
    let site =
        testbed(TestbedOptions { bandwidth: Rate(256.0), close_waits: false, ..cached(MIB) });
    site.sh("head -c 1M /dev/zero > out");
    assert_eq!(site.size("out"), MIB);
    assert!(stored_bytes(&site.harness.data().join("out")).unwrap() < MIB);
}

#[test]
fn metadata_requests_share_one_server_even_when_they_fail() {
    need!(has_fuse(), FUSE);
    let cost = Seconds(0.01);
    let site = testbed(TestbedOptions { metadata_cost: cost, ..cached(0) });
    let script = "mkdir a b; echo text > a/f; mv a/f b/g; ln -s b/g l; cat l; ls b; rm l b/g";
    assert_eq!(site.sh(script), "text\ng\n");
    let start = Instant::now();
    std::thread::scope(|scope| {
        for dir in ["a", "b"].map(|name| site.harness.data().join(name)) {
            scope.spawn(move || assert!((0..10).all(|it| !dir.join(it.to_string()).exists())));
        }
    });
    assert!(start.elapsed() >= (cost * 20.0).duration());
}

#[test]
fn roots_testbed_is_open_to_other_users_and_keeps_their_files_apart() {
    need!(has_fuse() && is_root(), ROOT);
    let site = testbed(cached(0));
    let (first, second) = (as_user(4001), as_user(4002));
    let script = format!(
        "{first} sh -c 'umask 077; echo 1 > own'; {second} sh -c 'echo 2 > other; ! cat own'; stat -c %u own other"
    );
    assert_eq!(site.sh(&script), "4001\n4002\n");
}

#[test]
fn doctor_takes_no_slow_commit_for_a_cache() {
    need!(has_fuse(), FUSE);
    let (mount, check) =
        doctor(&testbed(TestbedOptions { commit: Seconds(0.05), ..cached(0) }), ".");
    assert_has(&mount, json!({ "cache": "none", "cache_bytes": 0.0, "can_help": true }));
    assert!(mount["sync_latency_s"].as_f64().unwrap() >= 0.05, "{mount}");
    assert_says(&check, "ok", "every burst");
}

#[test]
fn doctor_finds_a_client_cache_that_fills_and_warns_of_a_slow_sync() {
    need!(has_fuse(), FUSE);
    let site = testbed(TestbedOptions { commit: Seconds(0.02), ..cached(6 * MIB) });
    let (mount, check) = doctor(&site, ".");
    assert_has(&mount, json!({ "path": site.harness.data(), "type": "fuse", "cache": "client" }));
    assert_has(&mount, json!({ "close_waits": true, "cache_is_lower_bound": false }));
    assert_says(&check, "warning", "to interrupt");
}

#[test]
fn doctor_finds_a_large_client_cache_that_close_does_not_wait_for() {
    need!(has_fuse(), FUSE);
    let options = TestbedOptions { close_waits: false, ..cached(1024 * MIB) };
    let (mount, check) = doctor(&testbed(options), ".");
    assert_has(&mount, json!({ "cache": "client", "close_waits": false }));
    assert_has(&mount, json!({ "cache_is_lower_bound": true, "can_help": true }));
    assert!(Bytes(mount["cache_bytes"].as_f64().unwrap()) < options.cache, "{mount}");
    assert_says(&check, "ok", "seen to sync once");
}

#[test]
fn doctor_finds_the_page_cache_of_a_local_disk() {
    let site = Site::bare();
    let kind = site.sh("stat -f -c %T .");
    need!(
        ["ext2/ext3", "xfs", "btrfs"].contains(&kind.trim()),
        "a build directory on a local disk"
    );
    let (mount, check) = doctor(&site, ".");
    assert_has(&mount, json!({ "cache": "page", "close_waits": false, "can_help": true }));
    assert_says(&check, "ok", "O_DIRECT");
}

#[test]
fn doctor_offers_no_help_in_memory() {
    need!(has_namespaces(), NAMESPACES);
    let script = "mount -t tmpfs -o size=128m none m && $EBBTIDE doctor m && ls -A m | wc -l
        mount -o remount,size=8m m; $EBBTIDE doctor m 2>&1; echo $?";
    let output = Site::bare().sh(&format!("mkdir m; unshare -rm sh -c '{script}'"));
    assert!(output.contains("(tmpfs)") && output.contains("Ebbtide cannot help"), "{output}");
    assert!(output.contains("\n0\n") && output.ends_with("is 4.00 MiB\n2\n"), "{output}");
}

#[test]
fn doctor_offers_no_help_where_the_daemon_does_not_schedule() {
    need!(has_fuse(), FUSE);
    let (site, elsewhere) = (Site::new(""), testbed(cached(0)));
    let (mount, check) = doctor(&site, elsewhere.harness.data().to_str().unwrap());
    assert_eq!(mount["can_help"], false);
    assert_says(&check, "warning", "does not schedule");
}

#[test]
fn doctor_names_a_path_that_it_cannot_use() {
    let site = Site::bare();
    site.sh("touch file");
    for (path, cause) in [("missing", "No such file"), ("file", "not a directory")] {
        let output = site.ebbtide(&["doctor", path]);
        let error = text(&output.stderr);
        assert_eq!(output.status.code(), Some(2));
        assert!(error.contains(&format!("{path:?}")) && error.contains(cause), "{error}");
    }
    need!(has_namespaces(), NAMESPACES);
    let script = "mount -t tmpfs -o ro none fixed; $EBBTIDE doctor fixed 2>&1; echo $?";
    let output = site.sh(&format!("mkdir fixed; unshare -rm sh -c '{script}'"));
    assert!(output.contains("fixed\": Read-only") && output.ends_with("\n2\n"), "{output}");
}

#[test]
fn an_interrupted_doctor_leaves_nothing_behind() {
    need!(has_fuse(), FUSE);
    let site = testbed(cached(4 * MIB));
    let mut doctor =
        Process::start(site.shell("exec $EBBTIDE doctor .").stdout(Stdio::null())).unwrap();
    let has_a_file =
        format!("ls -l /proc/{}/fd | grep -qF {:?}", doctor.0.id(), site.harness.data());
    until("it is measuring", || works(&has_a_file));
    doctor.signal(Signal::INT);
    assert_eq!(doctor.0.wait().unwrap().code(), Some(130));
    assert!(contents(site.harness.data()).is_empty());
}
