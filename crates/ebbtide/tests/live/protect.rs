//! `protect`, with real jobs on the testbed, where a small write waits behind the large ones.

use std::fs;

use serde_json::{Value, json};

use crate::need;
use crate::support::*;

const VICTIM: &str = "exec $AWAY/load log victim 1 10 100000000 $AWAY/stop-victim";
const HOG: &str = "exec $AWAY/load 8 hog 8 0 100000000 $AWAY/stop";

fn site(config: &str) -> Site {
    let site = Site::on_testbed(&format!("protect = true\n{config}"));
    site.build("load", "");
    site
}

fn why(site: &Site) -> Value {
    site.json("why")["filesystems"][0].take()
}

fn log(site: &Site) -> String {
    fs::read_to_string(site.harness.home().join("daemon.log")).unwrap()
}

#[test]
fn a_hog_is_braked_while_it_has_a_victim_and_only_told_of_in_observe_mode() {
    need!(has_fuse(), FUSE);
    for (mode, words) in [("enforce", "it slows other work"), ("observe", "would brake it to")] {
        let site = site(&format!("mode = '{mode}'"));
        let victim = site.start("victim", VICTIM);
        until("it is at work", || why(&site)["busiest"][0]["name"] == "victim");
        let hog = site.start("hog", HOG);
        until(words, || {
            why(&site)["restrained"][0]["restraint"].as_str().is_some_and(|it| it.contains(words))
        });
        site.sh("touch $AWAY/stop-victim");
        assert_eq!(victim.succeed().summary["limits"], json!([]));
        until("it is let go", || log(&site).contains("protect lets go"));
        site.stop_writers();
        assert_eq!(hog.succeed().summary["limited_s"].as_f64() > Some(0.0), mode == "enforce");
    }
}

#[test]
fn a_lone_hog_is_left_alone_until_somebody_works_beside_it_outside_ebbtide() {
    need!(has_fuse(), FUSE);
    let site = site("");
    let hog = site.start("hog", &format!("sleep 1; {HOG}"));
    until("it has run for a while", || {
        site.job("hog").is_some_and(|it| it["bytes_written"].as_u64() > Some(200 * MIB))
    });
    assert!(!log(&site).contains("protect brakes"));
    let _login = Process::start(&mut site.shell(VICTIM)).unwrap();
    site.until_limited("hog");
    site.stop_writers();
    hog.succeed();
    assert!(!site.sh("ls -A").contains("probe"));
}
