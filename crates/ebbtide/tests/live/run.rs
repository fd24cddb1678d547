//! `run` is transparent: streams and exit status are the command's own.

use std::os::unix::process::ExitStatusExt;

use crate::support::*;

#[test]
fn streams_and_arguments_pass_through_and_one_line_closes() {
    let site = Site::new("");
    let script = r#"echo in | $EBBTIDE run -- sh -c 'cat; echo "$@"; echo err >&2; echo extra >&5; echo 123 > f' sh --quiet "a b" 5>&1"#;
    let output = site.shell(script).output().unwrap();
    assert_eq!(text(&output.stdout), "in\n--quiet a b\nextra\n");
    let stderr = text(&output.stderr);
    assert!(
        stderr.starts_with("err\nebbtide: sh wrote 4 B and read 0 B; waited 0 s of ")
            && stderr.lines().count() == 2,
        "{stderr}"
    );
    assert_eq!(site.run("true").stderr, "");
}

#[test]
fn closed_streams_stay_closed() {
    let list = "sh -c 'for fd in 0 1 2; do [ -e /proc/$$/fd/$fd ] || printf $fd >> closed; done'";
    let script = format!("$EBBTIDE run {list} <&- 2>&-; $EBBTIDE run {list} >&-; cat closed");
    assert_eq!(Site::new("").sh(&script), "021");
}

#[test]
fn what_the_command_closes_is_closed() {
    let command = "exec >&- 9>&-; until [ -e seen ]; do sleep 0.02; done";
    let script = format!(
        "(flock 9; exec $EBBTIDE run -q sh -c '{command}') 9> lock | sh -c 'cat; flock lock touch seen'"
    );
    let site = Site::new("");
    let mut job = site.spawn("job", &script);
    until("the pipe has ended and the lock is free", || site.harness.data().join("seen").exists());
    until("it has ended", || job.has_ended());
}

#[test]
fn run_ends_although_the_command_has_filled_its_standard_error() {
    let site = Site::new("");
    let mut command = site.shell("exec $EBBTIDE run sh -c 'head -c 65536 /dev/zero >&2'");
    let mut job = Process::start(command.stderr(std::process::Stdio::piped())).unwrap();
    until("it has ended", || job.has_ended());
    assert!(job.0.wait().unwrap().success());
}

#[test]
fn the_exit_status_is_the_commands() {
    let site = Site::new("");
    let exited = site.start("job", "exit 42").finish();
    assert_eq!((exited.status.code(), &exited.summary["exit_code"]), (Some(42), &42.into()));
    let killed = site.start("job", "kill -USR1 $$").finish();
    assert_eq!((killed.status.signal(), &killed.summary["exit_code"]), (Some(10), &138.into()));
}

#[test]
fn a_command_that_cannot_run_gets_the_shells_codes_and_a_clear_error() {
    let site = Site::new("");
    for (arguments, code, message) in [
        (
            &["run", "--", "no-such-program"][..],
            127,
            "cannot run \"no-such-program\": command not found",
        ),
        (&["run", "--", "/dev/null"], 126, "Permission denied"),
        (&["run"], 2, "<COMMAND>"),
        (
            &["run", "--summary", "no/such/dir", "touch", "ran"],
            2,
            "--summary: cannot write \"no/such/dir\"",
        ),
    ] {
        let output = site.ebbtide(arguments);
        assert_eq!(output.status.code(), Some(code));
        assert!(text(&output.stderr).contains(message), "{}", text(&output.stderr));
    }
    assert!(contents(site.harness.data()).is_empty());
}

#[test]
fn the_summary_lists_each_phase() {
    let site = Site::new("");
    // Each burst waits until the agent has closed the one before.
    let script = "for size in 8 16; do dd if=/dev/zero of=file bs=${size}M count=1; sleep 2; done; dd if=file of=/dev/null bs=16M";
    let summary = site.start("two bursts", script).succeed().summary;
    assert_eq!(
        (&summary["name"], &summary["exit_code"], &summary["wait_s"]),
        (&"two bursts".into(), &0.into(), &0.0.into())
    );
    let phases = summary["phases"].as_array().unwrap();
    let seen: Vec<_> = phases
        .iter()
        .map(|phase| (phase["direction"].as_str().unwrap(), phase["bytes"].as_u64().unwrap() / MIB))
        .collect();
    assert_eq!(seen, [("write", 8), ("write", 16), ("read", 16)]);
    let times = phases
        .iter()
        .flat_map(|phase| [&phase["start_s"], &phase["end_s"]])
        .chain([&summary["wall_s"]]);
    assert!(times.map(|time| time.as_f64().unwrap()).is_sorted(), "{summary}");
    assert!(
        phases.iter().all(|phase| phase.get("announced_bytes") == Some(&serde_json::Value::Null))
    );
}

#[test]
fn a_job_inside_a_job_counts_each_byte_once() {
    let outer = Site::new("").run("echo 1 > outer; $EBBTIDE run -q --summary /dev/stdout dd if=/dev/zero of=inner bs=1M count=8 status=none");
    let inner: serde_json::Value = serde_json::from_str(&outer.stdout).unwrap();
    assert_eq!(
        (outer.written(), &inner["bytes_written"], &*outer.stderr),
        (2, &(8 * MIB).into(), "")
    );
}

#[test]
fn a_process_that_outlives_the_job_runs_on_undisturbed() {
    let site = Site::new("");
    site.run("(until [ -e $AWAY/go ]; do sleep 0.05; done; head -c 9M /dev/zero > late; touch $AWAY/done) 2> $AWAY/errors &");
    site.sh("touch $AWAY/go");
    until("it is done", || site.harness.home().join("done").exists());
    assert_eq!((site.size("late"), &*site.sh("cat $AWAY/errors")), (9 * MIB, ""));
}

#[test]
fn the_binary_works_when_copied_elsewhere_alone() {
    let output = Site::new("").sh("cp $EBBTIDE $AWAY/copy; env -i EBBTIDE_DIR=$EBBTIDE_DIR $AWAY/copy run /bin/sh -c 'echo 1 > f' 2>&1");
    assert!(output.starts_with("ebbtide: sh wrote 2 B"), "{output}");
}
