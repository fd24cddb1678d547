//! The history, through kills, damage and a full disk.

use std::fs;
use std::path::PathBuf;

use ebbtide_live::dirs::ServerDir;
use serde_json::{Value, json};

use crate::need;
use crate::support::*;

/// In one call, since a phase may begin after the first of many small ones.
const WRITE: &str = "dd if=/dev/zero of=out bs=8M count=1 status=none";

fn history(site: &Site, options: &[&str]) -> Vec<Value> {
    let output = site.ebbtide(&[&["history", "--json"], options].concat());
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["jobs"].as_array().unwrap().clone()
}

#[track_caller]
fn until_names(site: &Site, names: &[&str]) {
    until(&format!("the history holds {names:?}"), || {
        history(site, &[]).iter().map(|job| &job["name"]).eq(names)
    });
}

fn file(site: &Site) -> PathBuf {
    ServerDir::at(&site.harness.server_dir()).history()
}

fn log(site: &Site) -> String {
    fs::read_to_string(site.harness.home().join("daemon.log")).unwrap()
}

#[test]
fn a_finished_job_is_listed_with_or_without_a_daemon_and_its_name_stays_text() {
    let (mut site, name) = (Site::new(""), "='); DROP TABLE jobs;\n\x1b[2J\"");
    site.start(name, &format!("{WRITE}; exit 3")).finish();
    until_names(&site, &[name]);
    let jobs = history(&site, &["--phases", "--name", name]);
    assert_eq!([&jobs[0]["bytes_written"], &jobs[0]["phases"][0]["bytes"]], [8 * MIB; 2]);
    assert_eq!([&jobs[0]["exit_code"], &jobs[0]["period_s"]], [&json!(3), &Value::Null]);
    site.daemon = None;
    assert_eq!(history(&site, &["--phases"]), jobs);
    assert!(history(&site, &["--name", "other"]).is_empty());
    let [table, csv] =
        [&["history"][..], &["history", "--csv"]].map(|it| text(&site.ebbtide(it).stdout));
    assert!(table.contains("\\u{1b}[2J") && csv.contains(",\"'='); DROP"), "{table}{csv}");
    let script = "$EBBTIDE history --scenario | $EBBTIDE simulate - --json";
    let outcome: Value = serde_json::from_str(&site.sh(script)).unwrap();
    assert_eq!(outcome["jobs"][0]["bytes"].as_f64(), Some((8 * MIB) as f64));
}

#[test]
fn a_job_run_again_starts_with_its_rhythm_and_others_do_not() {
    let site = Site::new("");
    site.veteran("climate", 9.0).leave();
    until_names(&site, &["climate"]);
    assert_eq!(history(&site, &[])[0]["period_s"], 10.0);
    assert!(site.sh("$EBBTIDE history --scenario").contains("compute = \"9 s\""));
    let _jobs = ["other", "climate"].map(|name| site.start(name, "sleep 100"));
    until("it has a period", || site.job("climate").is_some_and(|job| job["period_s"] == 10.0));
    until("the other has none", || site.job("other").is_some_and(|job| job["period_s"].is_null()));
}

#[test]
fn a_job_run_again_is_ordered_by_its_earlier_size() {
    let site = Site::new("policy = 'srpt'\nsharing = 'exclusive'\nmax_wait = '1h'");
    let mut earlier = site.stand_in("huge");
    earlier.log(1, 1.0, 1 << 50);
    earlier.leave();
    until_names(&site, &["huge"]);
    let _hog = site.hog_on(site.harness.data().to_str().unwrap(), Some(1 << 45));
    site.start("newcomer", "head -c 30M /dev/zero > new").succeed();
    let _huge = site.start("huge", &format!("$EBBTIDE history; {WRITER}"));
    site.until_state("huge", "waiting");
}

#[test]
fn a_job_that_outlives_its_daemon_is_recorded_once_and_whole() {
    let mut site = Site::new("");
    let job = site.start(
        "long",
        &format!("{WRITE}; until test -e go; do sleep 0.05; done; sleep 0.6; {WRITE}"),
    );
    until("it has written", || site.size("out") == 8 * MIB);
    site.daemon = None;
    site.serve("");
    until("it is back", || site.job("long").is_some());
    site.sh("touch go");
    job.succeed();
    until_names(&site, &["long"]);
    assert_eq!(history(&site, &[])[0]["phase_count"], 2);
}

#[test]
fn only_the_latest_jobs_are_kept() {
    let site = Site::new("[history]\njobs = 2\nage = '1 h'");
    for name in ["a", "b", "c"] {
        site.stand_in(name).leave();
    }
    until_names(&site, &["b", "c"]);
    assert_eq!(history(&site, &["--last", "1"])[0]["name"], "c");
}

#[test]
fn a_kill_at_any_moment_leaves_every_job_whole() {
    let (mut site, mut kept) = (Site::new(""), 0);
    for round in 0..12 {
        for _ in 0..20 {
            let mut job = site.stand_in("job");
            job.log(100, 1.0, MIB);
            job.leave();
        }
        std::thread::sleep(std::time::Duration::from_millis(round * round / 4));
        site.daemon = None;
        let jobs = history(&site, &["--phases"]);
        assert!(
            jobs.len() >= kept
                && jobs.iter().all(|job| job["phases"].as_array().unwrap().len() == 100)
        );
        site.serve("");
        site.stand_in("witness").log(100, 1.0, MIB);
        until("one more is there", || history(&site, &[]).len() > jobs.len());
        kept = jobs.len() + 1;
        assert!(!log(&site).contains("history"), "{}", log(&site));
    }
}

#[test]
fn a_damaged_file_is_set_aside_and_a_newer_one_is_left_alone() {
    let mut site = Site::new("");
    site.stand_in("old").leave();
    until_names(&site, &["old"]);
    site.daemon = None;
    let whole = fs::read(file(&site)).unwrap();
    let scribbled = [&whole[..4096], &vec![0x5a; whole.len() - 4096]].concat();
    for (damaged, number) in
        [&b"not a database at all"[..], &whole[..6000], &scribbled].into_iter().zip(1..)
    {
        fs::write(file(&site), damaged).unwrap();
        assert!(text(&site.ebbtide(&["history"]).stderr).contains("it is damaged"));
        site.serve("");
        site.start("new", WRITE).succeed();
        until_names(&site, &["new"]);
        assert!(
            fs::read(file(&site).with_extension(format!("db.damaged-{number}"))).unwrap()
                == damaged
        );
        site.daemon = None;
    }
    let mut newer = whole;
    // SQLite's `user_version`.
    newer[63] = 99;
    fs::write(file(&site), &newer).unwrap();
    site.serve("");
    site.start("new", WRITE).succeed();
    assert!(text(&site.ebbtide(&["history"]).stderr).contains("of version 99"));
    assert!(fs::read(file(&site)).unwrap() == newer);
}

#[test]
fn a_full_disk_stops_nothing_and_loses_nothing() {
    need!(has_namespaces(), NAMESPACES);
    let site = Site::bare();
    let script = format!(
        r#"mkdir -p "$EBBTIDE_DIR"; mount -t tmpfs -o size=1m tmpfs "$EBBTIDE_DIR"
        $EBBTIDE serve 2> $AWAY/log & trap "kill $!" EXIT
        until $EBBTIDE status > /dev/null; do sleep 0.02; done
        cat /dev/zero > "$EBBTIDE_DIR/filler" || true
        $EBBTIDE run --name cramped --summary $AWAY/summary -- sh -c "{WRITE}"
        timeout 60 sh -c "until grep -q full $AWAY/log; do sleep 0.02; done"
        ! $EBBTIDE history 2> $AWAY/history.log; ! $EBBTIDE doctor > $AWAY/doctor.log
        $EBBTIDE status > /dev/null; rm "$EBBTIDE_DIR/filler"; $EBBTIDE history"#
    );
    fs::write(site.harness.home().join("script"), script).unwrap();
    assert!(site.sh("unshare -rm bash -eu $AWAY/script").contains("cramped"));
    for said in ["history", "doctor"].map(|command| site.log(command)) {
        assert!(said.contains("is full"), "{said}");
    }
}

#[test]
fn a_locked_or_read_only_history_is_named_as_the_cause_and_loses_nothing() {
    need!(has("sqlite3") && has_namespaces(), "the package sqlite3, and namespaces");
    for (harm, mend, cause) in [
        (
            "mkfifo $AWAY/sql; sqlite3 $FILE < $AWAY/sql & exec 7> $AWAY/sql
            echo '.timeout 60000\nbegin exclusive;\n.shell touch locked' >&7; until [ -e locked ]; do sleep 0.02; done",
            "exec 7>&-; wait $!",
            "another program has it locked",
        ),
        ("mount --bind -o ro $FILE $FILE", "umount $FILE", "Read-only"),
    ] {
        let site = Site::bare();
        let script = format!(
            r#"FILE={:?}; $EBBTIDE serve 2> $AWAY/daemon.log & trap "kill $!" EXIT
            until $EBBTIDE status > /dev/null; do sleep 0.02; done
            $EBBTIDE run -q --name early true; until $EBBTIDE history | grep -q early; do sleep 0.02; done
            {harm}
            $EBBTIDE run -q --name late true; until grep -q history $AWAY/daemon.log; do sleep 0.02; done
            $EBBTIDE history 2> $AWAY/history.log > /dev/null || true; $EBBTIDE doctor > $AWAY/doctor.log || echo $?
            {mend}
            until $EBBTIDE history | grep late; do sleep 0.1; done"#,
            file(&site)
        );
        fs::write(site.harness.home().join("script"), script).unwrap();
        assert!(site.sh("timeout 100 unshare -rm bash -eu $AWAY/script").starts_with("1\n"));
        for said in ["history", "doctor"].map(|command| site.log(command)) {
            assert!(said.contains(cause), "{said}");
        }
    }
}
