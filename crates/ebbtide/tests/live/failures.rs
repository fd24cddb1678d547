//! Whatever part of Ebbtide fails, the job warns and runs on.

use std::io::Write;
use std::os::unix::net::UnixListener;

use crate::support::*;

#[track_caller]
fn survives(warning: &str, harm: impl FnOnce(&Site, &Job)) {
    let site = Site::new(ONE_AT_A_TIME);
    let _hog = site.hog();
    let job = site.held_writer("held");
    harm(&site, &job);
    let outcome = job.succeed();
    assert!(
        outcome.stderr.contains(warning) && outcome.stderr.contains("runs unscheduled"),
        "{}",
        outcome.stderr
    );
    assert_eq!(outcome.written(), site.written("out"));
}

#[test]
fn a_held_job_survives_a_killed_daemon() {
    survives("the daemon has gone", |site, _| site.daemon.as_ref().unwrap().signal(Signal::KILL));
}

#[test]
fn a_held_job_survives_a_frozen_daemon() {
    survives("the daemon does not answer", |site, _| {
        site.daemon.as_ref().unwrap().signal(Signal::STOP)
    });
}

#[test]
fn a_held_job_survives_a_killed_agent() {
    survives("the agent died", |_, job| kill(job.agent(), Signal::KILL));
}

#[test]
fn a_held_job_survives_a_frozen_agent() {
    survives("stopped answering", |_, job| kill(job.agent(), Signal::STOP));
}

#[test]
fn jobs_are_scheduled_again_by_a_restarted_daemon() {
    let mut site = Site::new(ONE_AT_A_TIME);
    let job = site.start("job", WRITER);
    site.until_state("job", "writing");
    site.daemon = None;
    until("the job has warned", || job.read("err").contains("the daemon has gone"));
    site.serve(ONE_AT_A_TIME);
    site.until_state("job", "writing");
    site.stop_writers();
    assert!(job.succeed().stderr.contains("scheduled from here on"));
}

#[track_caller]
fn runs_unscheduled(site: &Site, setting: &str, warning: &str) {
    let output = site
        .shell(&format!("{setting} $EBBTIDE run sh -c 'echo 12345 > file; exit 7'"))
        .output()
        .unwrap();
    let stderr = text(&output.stderr);
    assert!(stderr.contains(warning) && stderr.contains("runs unscheduled"), "{stderr}");
    assert_eq!((output.status.code(), site.size("file")), (Some(7), 6));
}

#[test]
fn a_job_starts_although_the_daemon_is_frozen() {
    let site = Site::new("");
    site.daemon.as_ref().unwrap().signal(Signal::STOP);
    runs_unscheduled(&site, "", "does not answer");
    assert_eq!(site.ebbtide(&["status"]).status.code(), Some(1));
}

#[test]
fn a_job_starts_although_the_server_directory_is_unusable() {
    for dir in ["/dev/null", "/dev/null/below", "/proc/no-such"] {
        runs_unscheduled(
            &Site::bare(),
            &format!("EBBTIDE_DIR={dir}"),
            &format!("cannot use the server directory \"{dir}\""),
        );
    }
}

#[test]
fn a_job_starts_although_its_limit_on_file_size_is_too_low_for_ebbtide() {
    runs_unscheduled(&Site::new(""), "ulimit -f 100;", "ulimit -f");
}

#[test]
fn a_job_starts_although_the_daemon_talks_nonsense() {
    let mut site = Site::new("");
    let socket = site.connect().peer_addr().unwrap().as_pathname().unwrap().to_owned();
    site.daemon = None;
    std::fs::remove_file(&socket).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let impostor = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n").unwrap();
        stream
    });
    runs_unscheduled(&site, "", "garbled message");
    impostor.join().unwrap();
}

#[test]
fn a_job_that_scribbles_on_its_shared_memory_harms_nobody() {
    let site = Site::new("");
    let outcome = site.run("dd if=/dev/urandom of=$EBBTIDE_JOB bs=4096 seek=1 count=130 conv=notrunc status=none; sleep 0.6; seq 1000000 > file");
    assert_eq!(site.size("file"), 6_888_896);
    assert!(!outcome.stderr.contains("agent died"), "{}", outcome.stderr);
    assert!(site.status().is_some());
}
