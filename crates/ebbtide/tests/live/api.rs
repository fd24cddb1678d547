//! `ebbtide.h`, built as a user would build it.

use crate::need;
use crate::support::*;

const PKG_CONFIG: &str = "the package pkgconf";
const FLAGS: &str = "$(PKG_CONFIG_PATH=$AWAY/sdk/lib/pkgconfig pkg-config --cflags --libs ebbtide)";
const BURST: &str = "$EBBTIDE workload . --size 40MiB --rate 100MiB/s";

fn site(config: &str) -> Site {
    let site = Site::new(config);
    site.sh("$EBBTIDE sdk $AWAY/sdk; $EBBTIDE sdk $AWAY/sdk");
    site.build("steps", FLAGS);
    site
}

#[test]
fn nested_hints_make_one_stated_phase() {
    need!(has("pkg-config"), PKG_CONFIG);
    let (outcome, _) = site("").compare("$AWAY/steps nested");
    assert_eq!(outcome.phases("write"), [(12 * MIB, Some(12 * MIB))]);
}

#[test]
fn wait_sleeps_until_the_turn_comes_before_any_byte_moves() {
    need!(has("pkg-config"), PKG_CONFIG);
    let site = site(ONE_AT_A_TIME);
    let hog = site.hog();
    // It has computed for longer than a lease lasts.
    let job = site.start("asker", "sleep 2; $AWAY/steps wait");
    site.until_state("asker", "waiting");
    until("it has waited a while", || site.job("asker").unwrap()["wait_s"].as_f64().unwrap() > 1.5);
    assert!(contents(site.harness.data()).is_empty());
    drop(hog);
    assert_eq!(job.succeed().written(), 8 * MIB);
}

#[test]
fn check_says_no_while_another_job_has_the_targets_and_then_yes() {
    need!(has("pkg-config"), PKG_CONFIG);
    let site = site("policy = 'fcfs'\nsharing = 'disjoint'\nmax_wait = '1h'");
    let hog = site.hog_on("ost2", None);
    assert_eq!(site.run("$AWAY/steps check ost0,ost1").stdout, "yes\n");
    let job = site.start("asker", "$AWAY/steps check 'ost1, ost2'");
    until("it has been turned away", || job.read("out").starts_with("no\nno\nno\n"));
    drop(hog);
    assert!(job.succeed().stdout.ends_with("no\nyes\n"));
}

#[test]
fn a_wait_ends_when_the_daemon_dies() {
    need!(has("pkg-config"), PKG_CONFIG);
    let mut site = site(ONE_AT_A_TIME);
    let _hog = site.hog();
    let job = site.start("asker", "$AWAY/steps wait");
    site.until_state("asker", "waiting");
    site.daemon = None;
    assert_eq!(job.succeed().written(), 8 * MIB);
}

#[test]
fn misuse_gets_error_codes_and_harms_no_other_job() {
    need!(has("pkg-config"), PKG_CONFIG);
    let site = site(ONE_AT_A_TIME);
    assert_eq!(site.sh("$AWAY/steps misuse"), "hints nest 16 deep at most\n");
    let jobs =
        ["misuse", "squat"].map(|how| site.start(how, &format!("$AWAY/steps {how} $AWAY/go")));
    until("both have had their say", || jobs.iter().all(|job| !job.read("out").is_empty()));
    site.until_state("squat", "computing");
    assert_eq!(site.run(BURST).waited(), 0.0);
    site.sh("touch $AWAY/go");
    drop(jobs.map(Job::succeed));
}

#[test]
fn the_example_and_the_fortran_module_work_with_and_without_run() {
    need!(has("pkg-config") && has("gfortran"), "the packages pkgconf and gfortran");
    let site = site("");
    site.sh(&format!(
        "cd $AWAY; cc -O2 -Wall -Wextra -Werror sdk/share/ebbtide/example.c {FLAGS} -o example
        gfortran -std=f2008 -Wall -Wextra -Werror sdk/include/ebbtide.f90 $FIXTURES/steps.f90 {FLAGS} -o fortran"
    ));
    for (program, bytes) in [("example", 32 * MIB), ("fortran", 8 * MIB)] {
        let (outcome, _) = site.compare(&format!("$AWAY/{program}"));
        assert_eq!(outcome.phases("write"), [(bytes, Some(bytes))]);
    }
}
