//! The collector, on a stand-in for a Lustre server.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::hosts::{ROOT, as_user, is_root};
use crate::need;
use crate::support::*;

const SETTING: &str = "export LUSTRE=$AWAY PATH=$FIXTURES/lustre:$PATH;";
const OBJECTS: &str = "ost.OSS.ost_io";
const METADATA: &str = "mds.MDS.mdt";
/// A static program that would write 200 MiB a second.
const HOG: &str = "hog.1000|OST001a|200|1048576";

impl Site {
    fn on_a_server(jobs: &str) -> Self {
        let mut site = Self::bare();
        let config = format!("{}\nlustre = 'scratch'", site.harness.filesystem_table());
        site.daemon = Some(site.harness.serve(&config).unwrap());
        site.run_on_the_server(jobs);
        site
    }

    fn run_on_the_server(&self, jobs: &str) {
        fs::write(self.harness.home().join("next"), jobs).unwrap();
        self.sh("mv $AWAY/next $AWAY/jobs");
    }

    fn lctl(&self, arguments: &str) -> String {
        self.sh(&format!("{SETTING} lctl {arguments}"))
    }

    fn turn_tbf_on(&self) {
        self.lctl(&format!("set_param {{{OBJECTS},{METADATA}}}.nrs_policies='tbf jobid'"));
    }

    /// Each as its name, its ids and its rate.
    fn rules(&self, service: &str) -> Vec<String> {
        let listing = self.lctl(&format!("get_param {service}.nrs_tbf_rule"));
        let rules = listing.lines().skip(2).take_while(|line| !line.starts_with("default"));
        rules.filter_map(|line| Some(line.split_once(", ref")?.0.into())).collect()
    }

    fn collect(&self, options: &str) -> Process {
        let log = File::create(self.harness.home().join("collector.log")).unwrap();
        let mut command = self.shell(&format!("{SETTING} exec $EBBTIDE collect {options}"));
        let collector =
            Process::start(command.stdout(log.try_clone().unwrap()).stderr(log)).unwrap();
        until("the collector is heard", || self.status().unwrap()["collectors"][0].is_object());
        collector
    }

    fn until_collector_says(&self, words: &str) {
        until(words, || self.sh("cat $AWAY/collector.log").contains(words));
    }

    /// The rate keeps being corrected, so it is only near.
    fn until_rule(&self, service: &str, ids: &str, rate: f64) {
        let is_it = |rule: &String| {
            rule.split_once(ids).is_some_and(|(_, own)| {
                (own.trim().parse::<f64>().unwrap() / rate - 1.0).abs() < 0.25
            })
        };
        until(&format!("{ids} has about {rate}"), || self.rules(service).iter().any(is_it));
    }

    fn past_jobs(&self) -> Vec<Value> {
        self.json("history")["jobs"].as_array().unwrap().clone()
    }
}

#[test]
fn a_job_that_only_servers_see_is_in_why_and_in_the_history() {
    let site = Site::on_a_server(&format!(
        "{HOG}\n4101:7:n1|OST0000|9|1048576\n4101:7:n2|MDT0000|300|0\n|OST0000|900|1048576"
    ));
    let _collector = site.collect("--job-id %j:%u:%H --job-id %e.%u");
    let why = || site.json("why")["filesystems"][0].clone();
    until("both are named", || why()["busiest"].as_array().unwrap().len() == 2);
    until("the hog's OST is named", || {
        let (why, path) = (why(), site.harness.data().to_str());
        let (ost, first) = (&why["busiest_ost"], &why["busiest_ost"]["parties"][0]);
        (why["path"].as_str(), &ost["index"], &first["name"], &first["uid"])
            == (path, &json!(26), &json!("hog"), &json!(1000))
    });
    until("it is said in words", || site.sh("$EBBTIDE why").contains("OST is 26 (OST001a)"));
    assert_eq!(site.job("hog").unwrap()["seen_by_servers"], true);
    site.run_on_the_server("");
    until("both have ended", || site.past_jobs().len() == 2);
    let job = site.past_jobs().into_iter().find(|job| job["name"] == "job 4101").unwrap();
    assert_eq!(
        (&job["slurm_job_id"], &job["uid"], &job["seen_by_servers"]),
        (&json!(4101), &json!(7), &json!(true))
    );
    assert!(
        job["bytes_written"].as_u64() >= Some(4 * MIB) && job["calls"].as_u64() >= Some(100),
        "{job}"
    );
}

#[test]
fn what_an_agent_has_counted_is_not_counted_again() {
    let site = Site::on_a_server("");
    let _collector = site.collect("");
    site.run("dd if=/dev/zero of=out bs=1M count=400 status=none; rm out");
    // The cache drains, at a pace that would take longer than any test.
    let uid = rustix::process::geteuid().as_raw();
    site.run_on_the_server(&format!("dd.{uid}|OST0000|5|1048576\ncp.{uid}|OST0000|1|1048576"));
    until("the slower program is seen", || site.job("cp").is_some());
    assert_eq!(site.job("dd"), None);
}

#[test]
fn a_limit_becomes_rules_that_are_corrected_and_that_touch_no_others() {
    let site = Site::on_a_server(&format!(
        "{HOG}\nhog.1000|MDT0000|900|0\n* x.1000|OST0000|50|1048576\ncp.7|OST0000|50|1048576"
    ));
    let _collector = site.collect("--enforce");
    site.sh("$EBBTIDE limit --name hog --rate 20MiB/s --ops 100; $EBBTIDE limit --name '? x' --rate 1MiB/s");
    site.until_collector_says("TBF is off");
    let doctor = site.shell(&format!("{SETTING} $EBBTIDE doctor")).output().unwrap();
    assert!(
        !doctor.status.success() && text(&doctor.stdout).contains("nrs_policies=\"tbf jobid\"")
    );
    site.turn_tbf_on();
    site.lctl(&format!(
        "set_param {OBJECTS}.nrs_tbf_rule='reg start ebbtide_mine jobid={{other}} rate=7'"
    ));
    // The server has two partitions, which only the outcome shows.
    site.until_rule(OBJECTS, "{hog.1000}", 10.0);
    site.until_rule(METADATA, "{hog.1000}", 50.0);
    site.until_collector_says("has letters that a rule cannot");
    assert_eq!(
        (site.rules(OBJECTS).len(), &*site.rules(OBJECTS)[0]),
        (2, "ebbtide_mine {other} 7")
    );
    until("it shows as limited", || site.job("hog").unwrap()["limited"] == true);
    site.sh("$EBBTIDE limit --lift 1");
    until("its rules have gone", || {
        site.rules(OBJECTS) == ["ebbtide_mine {other} 7"] && site.rules(METADATA).is_empty()
    });
}

#[test]
fn no_rule_outlasts_the_daemon_or_the_collector() {
    for (is_daemon, signal) in [
        (true, Signal::KILL),
        (true, Signal::STOP),
        (false, Signal::KILL),
        (false, Signal::STOP),
        (false, Signal::TERM),
    ] {
        let site = Site::on_a_server(HOG);
        site.turn_tbf_on();
        let collector = site.collect("--enforce");
        site.sh("$EBBTIDE limit --user 1000 --rate 20MiB/s");
        until("there is a rule", || !site.rules(OBJECTS).is_empty());
        let victim = if is_daemon { site.daemon.as_ref().unwrap() } else { &collector };
        victim.signal_group(signal);
        until(&format!("it has gone after {signal:?}"), || site.rules(OBJECTS).is_empty());
        if signal == Signal::STOP {
            victim.signal_group(Signal::CONT);
            until("it is back", || !site.rules(OBJECTS).is_empty());
        }
    }
}

#[test]
fn a_dry_run_changes_nothing_and_a_real_one_starts_by_removing_what_was_left() {
    let site = Site::on_a_server(HOG);
    site.turn_tbf_on();
    site.lctl(&format!(
        "set_param {OBJECTS}.nrs_tbf_rule='reg start ebbtide_0123abc jobid={{old}} rate=1'"
    ));
    let (dry, before) = (site.collect("--dry-run"), site.sh("cat $AWAY/commands"));
    assert!(
        site.sh("$EBBTIDE limit --name hog --rate 20MiB/s 2>&1")
            .contains("no collector runs with --enforce")
    );
    site.until_collector_says("reg stop ebbtide_0123abc");
    site.until_collector_says(" jobid={hog.1000} rate=");
    drop(dry);
    assert_eq!(site.sh("cat $AWAY/commands"), before);
    until("the first has gone", || site.status().unwrap()["collectors"] == json!([]));
    let _collector = site.collect("");
    assert!(site.rules(OBJECTS).is_empty());
    assert!(
        site.sh(&format!("{SETTING} ! $EBBTIDE collect 2>&1"))
            .contains("another collector is running")
    );
}

#[test]
fn only_an_admin_may_be_a_collector() {
    need!(is_root(), ROOT);
    let site = Site::on_a_server("");
    site.open_to_all();
    let script = format!(
        "cp $FIXTURES/lustre/lctl $AWAY; chmod -R a+w $AWAY/jobs $AWAY $EBBTIDE_DIR; cd /; LUSTRE=$AWAY PATH=$AWAY:/usr/bin exec {} $AWAY/ebbtide collect 2>$AWAY/collector.log",
        as_user(65534)
    );
    site.sh("touch $AWAY/collector.log");
    let _collector = Process::start(&mut site.shell(&script)).unwrap();
    site.until_collector_says("must be run by root or an admin");
    assert_eq!(site.status().unwrap()["collectors"], json!([]));
}
