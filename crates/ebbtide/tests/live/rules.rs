//! Rules by group, account, QOS and partition, and the division of bandwidth by weights and shares.

use serde_json::json;

use crate::limits::LONG;
use crate::need;
use crate::slurm::{SLURM, Slurm};
use crate::support::*;

#[test]
fn a_jobs_own_word_can_bring_it_under_a_cap_and_gains_it_nothing() {
    let site = Site::new(
        "[[rule]]\naccount = 'vip'\nexempt = true\nweight = 9\n[[rule]]\naccount = 'Bio*'\nrate = '1 kB/s'
        [[rule]]\ngroup = 54321\nweight = 7",
    );
    let claim = |account: &str| {
        let script = format!(
            "SLURM_JOB_ID=5 SLURM_JOB_ACCOUNT={account} exec $EBBTIDE run --name {account} -- sh -c '{LONG}; sleep 600'"
        );
        Process::start(&mut site.shell(&script)).unwrap()
    };
    let _jobs = ["vip", "biology"].map(claim);
    assert_eq!(
        site.until_limited("biology")["limits"],
        json!(["a rule of the site caps the jobs of account Bio* at 1000 B/s"])
    );
    until("it has joined", || site.job("vip").is_some());
    let vip = site.job("vip").unwrap();
    assert_eq!([&vip["exempt"], &vip["weight"]], [&json!(false), &json!(1.0)]);
}

#[test]
fn a_rule_goes_by_the_systems_groups_and_caps_nothing_in_observe_mode() {
    let group = Site::bare().sh("id -gn");
    let rule = format!("[[rule]]\ngroup = '{}'\nweight = 3\nrate = '1 kB/s'", group.trim());
    for mode in ["enforce", "observe"] {
        let site = Site::new(&format!("mode = '{mode}'\n{rule}"));
        let _job = site.start("job", "sleep 600");
        until("the rule applies", || site.job("job").is_some_and(|job| job["weight"] == 3.0));
        until("it has its caps", || {
            (site.job("job").unwrap()["limits"] == json!([])) == (mode == "observe")
        });
    }
}

#[test]
fn slurm_says_which_partition_a_job_is_in_and_a_job_near_its_limit_is_free() {
    let slurm = Slurm::start("");
    need!(slurm.is_some(), SLURM);
    let (slurm, rule) =
        (slurm.unwrap(), "[[rule]]\npartition = '*'\nweight = 3\nrate = '1 kB/s'\n");
    let site = &slurm.site;
    site.sh(&format!("printf %s \"{rule}\" >> $AWAY/daemon.toml; $EBBTIDE reload"));
    let id = slurm.submit("long", "--ebbtide -t 60", LONG);
    site.until_limited("long");
    until("Slurm has answered", || site.job("long").unwrap()["weight"] == 3.0);
    let forged = format!(
        "SLURM_JOB_ID={id} {} $AWAY/ebbtide run --name forged -- sleep 600",
        crate::hosts::as_user(65534)
    );
    let _forged = Process::start(&mut site.shell(&forged)).unwrap();
    until("it has joined", || site.job("forged").is_some());
    let short = slurm.submit("short", "--ebbtide -t 2", &format!("sleep 3; {LONG}"));
    slurm.until_state(&short, "COMPLETED");
    assert_eq!(
        (site.job("forged").unwrap()["weight"].as_f64(), &*slurm.state(&id)),
        (Some(1.0), "RUNNING")
    );
}

#[test]
fn the_lighter_job_gives_way_whoever_came_first_and_is_free_again_alone() {
    need!(has_fuse(), FUSE);
    for (rule, options) in [("weight = 0.1", &[][..]), ("", &["--background"])] {
        let site = Site::on_testbed(&format!("[[rule]]\nname = 'light'\n{rule}"));
        site.build("load", "");
        let start = |name, options: &[&str]| {
            site.start_with(
                name,
                options,
                &format!("exec $AWAY/load 4 {name} 2 0 1000000 $AWAY/stop-{name}"),
            )
        };
        let light = start("light", options);
        site.until_state("light", "writing");
        let heavy = start("heavy", &[]);
        site.until_limited("light");
        let written = || {
            ["light", "heavy"]
                .map(|name| site.job(name).unwrap()["bytes_written"].as_u64().unwrap())
        };
        let before = written();
        until("the heavier has moved a good deal", || written()[1] > before[1] + 100 * MIB);
        assert!(written()[0] < before[0] + 50 * MIB, "{before:?} to {:?}", written());
        site.sh("touch $AWAY/stop-heavy");
        assert_eq!(heavy.succeed().waited(), 0.0);
        until("it is free", || site.job("light").unwrap()["limits"] == json!([]));
        site.sh("touch $AWAY/stop-light");
        light.succeed();
    }
}
