//! `why` and `report`, now and for the past.

use std::thread::sleep;
use std::time::Duration;

use ebbtide_live::wire::JobInfo;
use serde_json::{Value, json};

use crate::hosts::{ROOT, as_user, is_root};
use crate::need;
use crate::reports::{HOSTILE, SHOWN};
use crate::stand_in::StandIn;
use crate::support::*;

/// A victim and a storm, whose calls take as long as the test says.
pub struct Episode(StandIn, StandIn);

impl Episode {
    /// Returns once the victim's normal is known.
    pub fn at_rest(site: &Site) -> Self {
        let (name, account) = (HOSTILE.into(), Some("bio".into()));
        let storm =
            JobInfo { name, account, slurm_job_id: Some(77), token: 1, ..JobInfo::default() };
        let mut episode = Self(site.stand_in("victim"), site.stand_in_for(storm));
        episode.until(site, 0.5, false, |why| why["busiest"][0]["name"] == "victim");
        episode
    }

    pub fn until(
        &mut self,
        site: &Site,
        latency_ms: f64,
        storms: bool,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut why = Value::Null;
        until("why says so", || {
            self.0.stats(&site.harness.data().join("own"), 100, latency_ms);
            if storms {
                self.1.stats(&site.harness.data().join("<b>many"), 2000, latency_ms);
            }
            sleep(Duration::from_millis(400));
            why = site.json("why");
            holds(&why["filesystems"][0])
        });
        why
    }

    pub fn storm(&mut self, site: &Site) -> Value {
        self.until(site, 8.0, true, |why| why["verdict"] == "metadata")
    }
}

#[test]
fn a_storm_is_named_now_and_later_with_or_without_a_daemon_and_in_the_report() {
    let mut site = Site::new("mode = 'observe'");
    let mut episode = Episode::at_rest(&site);
    episode.storm(&site);
    let at = episode.until(&site, 8.0, true, |why| why["lost_s"].as_f64() > Some(5.0))["at_s"]
        .as_f64()
        .unwrap()
        - 1.0;
    let screen = site.sh("$EBBTIDE why .");
    assert!(
        screen.contains(SHOWN) && screen.contains("<b>many") && !screen.contains('\x1b'),
        "{screen}"
    );
    episode.until(&site, 0.5, false, |why| why["verdict"] == "calm");
    episode.0.leave();
    episode.1.leave();

    let user = json!(site.sh("id -un").trim());
    for _ in 0..2 {
        let why = &site.json(&format!("why --at @{at}"))["filesystems"][0];
        let (culprit, victim) = (&why["culprits"][0], &why["victims"][0]);
        assert_eq!(
            [&why["verdict"], &culprit["name"], &victim["name"]],
            ["metadata", HOSTILE, "victim"]
        );
        assert_eq!([&culprit["user"], &culprit["slurm_job_id"]], [&user, &json!(77)]);
        assert!(
            culprit["share"].as_f64() > Some(0.9) && victim["lost_s"].as_f64() > Some(1.0),
            "{why}"
        );
        let report = site.json("report --since 1h");
        assert_eq!(
            [&report["episodes"][0]["culprits"][0]["name"], &report["total"]["jobs"]],
            [&json!(HOSTILE), &json!(2)]
        );
        assert!(
            report["total"]["lost_s"].as_f64() > Some(1.0)
                && report["filesystems"][0]["slow_s"].as_f64() > Some(1.0)
        );
        site.daemon = None;
    }
    assert!(site.sh("$EBBTIDE why --at 3h").contains("no job on record"));
    let page = site.sh("$EBBTIDE report --html $AWAY/page > /dev/null; cat $AWAY/page");
    assert!(page.contains("The worst episodes") && page.contains("<svg") && !page.contains("<img"));
    assert!(site.sh("$EBBTIDE report --csv").contains("\naccount,bio,this,"));
}

#[test]
fn slow_storage_blames_nobody() {
    let site = Site::new("");
    let why = Episode::at_rest(&site).until(&site, 8.0, false, |why| why["verdict"] != "calm");
    let why = &why["filesystems"][0];
    assert_eq!(
        [&why["verdict"], &why["culprits"], &why["victims"][0]["name"]],
        [&json!("outside"), &json!([]), &json!("victim")]
    );
}

#[test]
fn a_real_hog_is_named_and_its_victim_is_told() {
    need!(has_fuse(), FUSE);
    let site = Site::on_testbed("mode = 'observe'");
    site.build("load", "");
    let start =
        |name, load| site.start(name, &format!("exec $AWAY/load {load} 100000000 $AWAY/stop"));
    let (victim, why) = (start("victim", "1 v 1 50"), || site.json("why")["filesystems"][0].take());
    until("it is at work", || why()["busiest"][0]["name"] == "victim");
    let hog = start("hog", "8 h 8 0");
    until("it is named", || {
        why()["verdict"] == "bandwidth" && why()["culprits"][0]["name"] == "hog"
    });
    until("the victim has paid", || site.job("victim").unwrap()["lost_s"].as_f64() > Some(2.0));
    site.stop_writers();
    hog.succeed();
    assert_eq!(victim.succeed().summary["findings"][0]["code"], "contention");
}

#[test]
fn other_users_see_that_it_is_slow_and_no_name_or_directory() {
    need!(is_root() && has("curl"), ROOT);
    let site = Site::new("http = '127.0.0.1:0'");
    let mut episode = Episode::at_rest(&site);
    let at = episode.storm(&site)["at_s"].clone();
    let (url, link) = (site.sh("$EBBTIDE dashboard"), site.job(HOSTILE).unwrap()["link"].clone());
    let (url, link) = (url.trim(), link.as_str().unwrap());
    site.sh("chmod -R a+rX $AWAY; cp $EBBTIDE $AWAY/ebbtide");
    let seen = |who: &str| {
        site.sh(&format!(
            "cd /; for command in why 'why --json' 'why --at @{at} --json' 'report --json' 'status --json'; do
                {who} $AWAY/ebbtide $command
            done
            {who} curl -s --noproxy '*' {url} {url}api/why {url}api/status {url}metrics {url}job/{link} '{url}?at=@{at}'"
        ))
    };
    let mut all = String::new();
    until("they see it", || {
        episode.storm(&site);
        all = seen(&as_user(65534));
        all.contains("another user's job")
    });
    for secret in ["victim\"", "victim<", "onerror", "many", "bio"] {
        assert!(!all.contains(secret) && seen("").contains(secret), "{secret}: {all}");
    }
}

#[test]
fn bad_times_filters_and_paths_are_named() {
    let site = Site::new("");
    for (words, cause) in [
        (&["why", "--at", "25:00"][..], "a time of day such as 03:00"),
        (&["why", "--at", "2999-01-01"], "in the future"),
        (&["why", "/no/such"], "No such file"),
        (&["why", "/proc"], "none of the file systems"),
        (&["report", "--since", "1h", "--until", "2h"], "--since must be before --until"),
        (&["history", "--user", "no such"], "no such user"),
        (&["status", "--job", "12_x"], "such as 1234"),
        (&["history", "--by", "acount"], "did you mean"),
    ] {
        let output = site.ebbtide(words);
        assert!(
            output.status.code() == Some(2) && text(&output.stderr).contains(cause),
            "{}",
            text(&output.stderr)
        );
    }
}
