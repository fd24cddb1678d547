//! What the shim writes back for a program, and what becomes of the errors that this uncovers.

use ebbtide_core::{Bytes, Rate};
use ebbtide_testbed::TestbedOptions;

use crate::need;
use crate::support::*;

const STRACE: &str = "the package strace, and the right to trace";

fn with_client_cache(config: &str, close_waits: bool) -> Site {
    let options = TestbedOptions {
        cache: Bytes::from(256 * MIB),
        close_waits,
        ..TestbedOptions::new(Rate(40.0 * MIB as f64))
    };
    let mut site = Site {
        daemon: None,
        harness: Harness::on_testbed_with(PROGRAM.as_ref(), options).unwrap(),
    };
    site.serve(config);
    site
}

/// How often `call` was made for a burst, and what the program said. The job's first burst shows its
/// agent the mount, so that the second is steered however late the agent gets to run.
fn traced(site: &Site, call: &str, injection: &str, ending: &str) -> (usize, String) {
    site.build("burst", "");
    let inject =
        if injection.is_empty() { String::new() } else { format!("-e inject={call}:{injection}") };
    // Traced only at this call, so that its writes don't sleep for the tracer.
    let outcome = site.run(&format!(
        "$EBBTIDE workload . --size 48MiB --rate 200MiB/s --fsync > /dev/null
        strace -f --seccomp-bpf -o $AWAY/trace -e trace={call} {inject} $AWAY/burst out 48 {ending}"
    ));
    (site.sh("cat $AWAY/trace").matches(&format!("{call}(")).count(), outcome.stdout)
}

#[test]
fn the_page_cache_is_written_back_in_pieces_at_a_sync_if_that_is_allowed() {
    need!(works("strace -o /dev/null true"), STRACE);
    let pieces = |config: &str, ending| traced(&Site::new(config), "sync_file_range", "", ending).0;
    assert!(pieces("", "fsync") > 0);
    assert_eq!(pieces("flush = false", "fsync"), 0);
    assert_eq!(pieces("mode = 'observe'", "fsync"), 0);
}

#[test]
fn an_error_in_a_piece_reaches_the_programs_sync_whatever_it_is() {
    need!(works("strace -o /dev/null true"), STRACE);
    for (error, words) in [("EIO", "Input/output error"), ("ESTALE", "Stale file handle")] {
        let (calls, said) =
            traced(&Site::new(""), "sync_file_range", &format!("error={error}:when=1"), "fsync");
        assert_eq!((calls, said), (1, format!("written\nfsync: {words}\n")));
    }
}

#[test]
fn a_call_that_a_sandbox_refuses_is_no_error_of_the_programs() {
    need!(works("strace -o /dev/null true"), STRACE);
    assert_eq!(traced(&Site::new(""), "sync_file_range", "error=EPERM", "fsync").1, "written\n");
}

#[test]
fn an_error_in_our_sync_reaches_the_next_write_and_the_close_once_each() {
    need!(has_fuse() && works("strace -o /dev/null true"), "FUSE and strace");
    let site = with_client_cache("", true);
    let (calls, said) = traced(&site, "fdatasync", "error=EDQUOT:when=1", "close");
    assert_eq!(said, "write: Disk quota exceeded\nwritten\nclose: Disk quota exceeded\n");
    assert!(calls <= 2, "the shim went on syncing failed storage");
    let said = traced(&site, "fdatasync", "error=EDQUOT:when=1", "fclose").1;
    assert_eq!(said, "written\nclose: Disk quota exceeded\n");
}

#[test]
fn a_probe_drops_no_lock() {
    need!(has_fuse(), FUSE);
    let site = with_client_cache("", true);
    site.build("burst", "");
    assert_eq!(site.run("$AWAY/burst out 64 lock").stdout, "written\nlocked\n");
}

#[test]
fn a_cache_that_close_does_not_wait_for_is_left_to_a_job_that_never_syncs() {
    need!(has_fuse() && works("strace -o /dev/null true"), "FUSE and strace");
    let site = with_client_cache("", false);
    site.build("burst", "");
    site.run("strace -f --seccomp-bpf -o $AWAY/trace -e trace=fdatasync $AWAY/burst out 200 close");
    // Only the probes sync, twice each. A bounded burst of this size would take dozens.
    assert!(site.sh("cat $AWAY/trace").matches("fdatasync(").count() <= 12);
}

#[test]
fn a_clients_cache_teaches_no_bandwidth_even_to_a_daemon_that_only_observes() {
    need!(has_fuse(), FUSE);
    for config in ["", "mode = 'observe'"] {
        let site = with_client_cache(config, true);
        site.run("$EBBTIDE workload . --size 64MiB --phases 2 --close");
        let learned = site.status().unwrap()["filesystems"][0]["learned_bytes_per_s"].as_f64();
        assert!(learned.is_none_or(|rate| rate < 80.0 * MIB as f64), "{learned:?} with {config:?}");
        assert!(learned.is_some() || !config.is_empty());
    }
}

#[test]
fn the_summary_says_when_coordination_was_given_up() {
    need!(has_fuse(), FUSE);
    let site = Site::on_testbed("");
    let _outside = site.spawn("outside", "$EBBTIDE workload . --processes 3 --size 4GiB");
    let jobs =
        ["a", "b"].map(|name| site.start(name, "$EBBTIDE workload . --size 1GiB --block 256KiB"));
    let is_given_up = || site.status().unwrap()["filesystems"][0]["state"] == "let-go";
    let mut looks = 0;
    until("it has been given up for a while", || {
        looks += u32::from(is_given_up());
        looks >= 150
    });
    jobs[0].process.signal_group(Signal::TERM);
    let [first, _second] = jobs;
    let summary = first.finish().summary;
    assert_eq!(summary["gave_up"][0]["filesystem"], site.harness.data().to_str().unwrap());
    assert!(
        summary["gave_up"][0]["explanation"].is_string() && summary["lost_to"][0]["name"] == "b",
        "{summary}"
    );
}
