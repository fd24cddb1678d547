//! What a job declares on the command line: its targets and its phase size.

use crate::support::*;

const ONE_PER_TARGET: &str = "policy = 'fcfs'\nsharing = 'disjoint'\nmax_wait = '1h'\n";
const BURST: &str = "$EBBTIDE workload . --size 40MiB --rate 100MiB/s";

/// With `a` and `b` scheduled apart from the directory that holds them.
fn site() -> Site {
    let mut site = Site::bare();
    site.sh("mkdir a b");
    let table = |name| format!("[[filesystem]]\npath = {:?}\n", site.harness.data().join(name));
    site.serve(&format!("{ONE_PER_TARGET}{}{}", table("a"), table("b")));
    site
}

#[test]
fn a_job_waits_for_the_directories_that_it_uses_or_declares() {
    let site = site();
    let hog = site.hog_on(site.harness.data().join("b").to_str().unwrap(), None);
    assert_eq!(site.run(&format!("cd a; {BURST}")).waited(), 0.0);
    let job = site.start_with("held", &["--targets", "a, ./b"], &format!("cd a; {WRITER}"));
    site.until_state("held", "waiting");
    site.stop_writers();
    drop(hog);
    let phase = &job.succeed().summary["phases"][0];
    assert_eq!(phase["filesystem"].as_str().unwrap().split(',').count(), 2);
}

#[test]
fn a_job_does_not_wait_for_itself_across_its_targets() {
    let both = format!("(cd a; {BURST}) & (cd b; {BURST}); wait");
    let site = site();
    let outcome = site.start_with("job", &["--targets", "a,b"], &both).succeed();
    assert_eq!((outcome.written(), outcome.waited()), (80 * MIB, 0.0));
}

#[test]
fn labels_tell_apart_targets_within_one_file_system() {
    let site = Site::new(ONE_PER_TARGET);
    let _hog = site.hog_on("ost2", None);
    assert_eq!(site.start_with("free", &["--targets", "ost0,ost1"], BURST).succeed().waited(), 0.0);
    let _job = site.start_with("held", &["--targets", "ost1,ost2"], WRITER);
    site.until_state("held", "waiting");
}

#[test]
fn a_stated_size_decides_the_order() {
    let site = Site::new("policy = 'srpt'\nsharing = 'exclusive'\nmax_wait = '1h'");
    let _hog = site.hog_on(site.harness.data().to_str().unwrap(), Some(1 << 50));
    assert_eq!(site.run(BURST).waited(), 0.0);
    let _large = site.start_with("large", &["--phase-size", "2PiB"], WRITER);
    site.until_state("large", "waiting");
}

#[test]
fn a_missing_directory_is_refused_before_the_job_starts() {
    let site = Site::bare();
    let output = site.ebbtide(&["run", "--targets", "no/such", "--", "touch", "ran"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output.stderr).contains("--targets: cannot use the directory \"no/such\""));
    assert!(contents(site.harness.data()).is_empty());
}
