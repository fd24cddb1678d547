//! `limit` and `run --limit`. A busy machine can only slow a job, so these check that one takes at least its due.

use std::fs;
use std::time::Instant;

use serde_json::{Value, json};

use crate::hosts::{ROOT, as_user, is_root};
use crate::need;
use crate::reports::{HOSTILE, SHOWN};
use crate::support::*;

/// At 1 kB/s it would take a quarter of a day.
pub const LONG: &str = "dd if=/dev/zero of=$(mktemp -p .) bs=20M count=1 status=none";

impl Site {
    #[track_caller]
    pub fn until_limited(&self, name: &str) -> Value {
        let mut job = None;
        until(&format!("{name} is limited"), || {
            job = self
                .job(name)
                .filter(|job| job["limited"] == true && job["limited_s"].as_f64() > Some(0.0));
            job.is_some()
        });
        job.unwrap()
    }

    fn limits(&self) -> Vec<Value> {
        self.json("limit")["limits"].as_array().unwrap().clone()
    }
}

#[test]
fn a_cap_holds_in_observe_mode_for_every_way_to_move_bytes_and_leaves_them_whole() {
    let site = Site::new("mode = 'observe'");
    site.sh("head -c 3M /dev/urandom > $AWAY/source; cp $AWAY/source cached");
    let ways = [
        "dd if=$AWAY/source of=$OUT bs=3M status=none",
        "dd if=$AWAY/source of=$OUT bs=500 status=none",
        "dd if=$AWAY/source of=$OUT bs=3M oflag=append conv=notrunc status=none",
        "head -c 3M $AWAY/source > $OUT",
        "cp --reflink=never $AWAY/source $OUT",
        "cat $AWAY/source > $OUT",
        "dd if=cached of=$AWAY/copy bs=1M status=none",
    ];
    let start = |(way, index)| {
        site.start_with("job", &["--limit", "2MiB/s"], &format!("OUT=out{index}; {way}"))
    };
    for (job, way) in Vec::from_iter(ways.iter().zip(0..).map(start)).into_iter().zip(ways) {
        let Outcome { summary, stderr, .. } = job.succeed();
        assert!(summary["wall_s"].as_f64() > Some(1.35), "{way}: {summary}");
        assert_eq!(
            (&summary["limits"], &*stderr),
            (&json!(["its own --limit is 2.00 MiB/s"]), ""),
            "{way}"
        );
    }
    site.sh("for file in out? $AWAY/copy; do cmp $file $AWAY/source; done");
}

#[test]
fn jobs_share_a_cap_on_calls_and_others_are_not_touched() {
    let site = Site::new("");
    site.build("load", "");
    assert!(
        site.sh("$EBBTIDE limit --name 'storm-?' --ops 300")
            .contains("No running job matches it yet")
    );
    let (began, start) = (Instant::now(), |name| {
        site.start(name, &format!("exec $AWAY/load files {name} 2 0 30 $AWAY/stop"))
    });
    let [a, b, c, other] =
        ["storm-a", "storm-b", "storm-c", "storm-other"].map(start).map(Job::succeed);
    assert!(began.elapsed().as_secs_f64() > 720.0 / 300.0 * 0.85);
    for job in [a, b, c] {
        assert_eq!(job.summary["calls"]["remove"], 60);
        assert!(
            job.summary["limits"][0]
                .as_str()
                .unwrap()
                .ends_with("caps jobs named storm-? at 300 calls a second")
        );
    }
    assert_eq!([&other.summary["limited_s"], &other.summary["limits"]], [&json!(0.0), &json!([])]);
}

#[test]
fn a_limit_catches_a_running_job_shows_everywhere_and_outlasts_a_restart_until_it_is_lifted() {
    need!(has("curl"), "curl");
    let config = "mode = 'observe'\nhttp = '127.0.0.1:0'";
    let mut site = Site::new(config);
    let job = site.start(
        HOSTILE,
        "until test -e $AWAY/stop; do head -c 10K /dev/zero > out; sleep 0.01; done",
    );
    until("it has joined", || site.job(HOSTILE).is_some());
    assert!(
        site.sh(&format!("$EBBTIDE limit --job {} --rate 1kB/s", job.pid()))
            .contains("1 running job")
    );
    let user = site.sh("id -un");
    let why = format!("limit 1, set by {}, caps job {} at", user.trim(), job.pid());
    assert!(site.until_limited(HOSTILE)["limits"][0].as_str().unwrap().starts_with(&why));
    until("its owner is told", || job.read("err").contains(&why));
    for command in ["status", "why"] {
        let screen =
            || Vec::from_iter(site.sh(&format!("$EBBTIDE {command}")).split_whitespace()).join(" ");
        until(command, || screen().contains(&why));
        assert!(screen().contains(SHOWN));
    }
    let (url, link) = (site.sh("$EBBTIDE dashboard"), site.job(HOSTILE).unwrap()["link"].take());
    let job_page = format!("job/{}", link.as_str().unwrap());
    for (route, words) in [("", &*why), (&job_page, &why), ("metrics", "ebbtide_limited_jobs 1")] {
        let page = || site.sh(&format!("curl -s --noproxy '*' {}{route}", url.trim()));
        until(route, || page().contains(words));
        assert!(!page().contains("<img"));
    }
    let log = fs::read_to_string(site.harness.home().join("daemon.log")).unwrap();
    assert!(
        log.lines().any(|it| it.contains("a limit is set") && it.contains(user.trim())),
        "{log}"
    );

    site.daemon = None;
    site.serve(config);
    site.until_limited(HOSTILE);
    assert_eq!(site.limits()[0]["jobs"], 1);
    site.stop_writers();
    assert_eq!(
        site.sh("$EBBTIDE limit --lift 1; $EBBTIDE limit"),
        "Limit 1 has ended.\nNo limits are set.\n"
    );
    assert!(job.succeed().summary["limited_s"].as_f64() > Some(1.0));
    assert_eq!(site.json("limit --account bio --ops 5")["id"], 2);
}

#[test]
fn a_limited_job_is_let_go_whatever_ends_its_limit() {
    type End = fn(&mut Site, &Job);
    let ends: [(&str, End); 7] = [
        ("expiry", |_, _| {}),
        ("pause", |site, _| drop(site.sh("$EBBTIDE pause"))),
        ("dead daemon", |site, _| site.daemon = None),
        ("frozen daemon", |site, _| site.daemon.as_ref().unwrap().signal(Signal::STOP)),
        ("dead agent", |_, job| kill(job.agent(), Signal::KILL)),
        ("frozen agent", |_, job| kill(job.agent(), Signal::STOP)),
        ("SIGTERM", |_, job| job.process.signal(Signal::TERM)),
    ];
    for (cause, end) in ends {
        let mut site = Site::new("");
        site.sh(&format!(
            "$EBBTIDE limit --name job --rate 1kB/s --for {}",
            if cause == "expiry" { "2s" } else { "1h" }
        ));
        let job = site.start("job", &format!("trap '' TERM; {LONG}"));
        if cause != "expiry" {
            site.until_limited("job");
        }
        end(&mut site, &job);
        assert_eq!(job.succeed().written(), 20 * MIB, "{cause}");
        assert!(cause != "expiry" || site.limits().is_empty());
    }
}

#[test]
fn only_admins_limit_other_people_and_users_see_only_the_limits_that_concern_them() {
    need!(is_root(), ROOT);
    let site = Site::new("");
    site.open_to_all();
    let _roots = site.start("roots", "sleep 600");
    until("it has joined", || site.job("roots").is_some());
    site.sh("$EBBTIDE limit --account secret --ops 10; $EBBTIDE limit --user 65534 --ops 10");
    let nobody = |words: &str| {
        site.shell(&format!("cd /; {} $AWAY/ebbtide limit {words}", as_user(65534)))
            .output()
            .unwrap()
    };
    let of_root = format!("--job {} --ops 1", site.job("roots").unwrap()["pid"]);
    for words in ["--user root --ops 1", "--account bio --ops 1", &of_root, "--lift 2"] {
        let said = nobody(words);
        assert!(
            said.status.code() == Some(2) && text(&said.stderr).contains("only admins"),
            "{words}"
        );
    }
    assert!(text(&nobody("--name '*' --ops 1").stdout).contains("No running job matches"));
    let listed = text(&nobody("").stdout);
    assert!(listed.lines().count() == 3 && !listed.contains("secret"), "{listed}");
    assert!(
        nobody("--lift 3").status.success() && site.job("roots").unwrap()["limits"] == json!([])
    );
}

#[test]
fn a_bad_order_is_refused_and_changes_nothing() {
    let site = Site::new("");
    for (words, cause) in [
        ("limit --name a --rate 10", "unit"),
        ("limit --name a --rate 0MB/s", "from 1 kB/s"),
        ("limit --name a --rate -5MB/s", "negative"),
        ("limit --name a --rate 5MB", "/s"),
        ("limit --name a --ops 0", "--ops"),
        ("limit --name a --ops 1.5", "--ops"),
        ("limit --name a --ops 5 --for soon", "--for"),
        ("limit --name a --ops 5 --for 0s", "--for"),
        ("limit --name a[0-9] --ops 5", "only * and ?"),
        ("limit --name= --ops 5", "from 1 to 256 bytes"),
        ("limit --job 12x --ops 5", "such as 1234"),
        ("limit --user no-such-user --ops 5", "no such user"),
        ("limit --name a", "--rate"),
        ("limit --ops 5", "--name"),
        ("limit --name a --user root --ops 5", "cannot be used with"),
        ("limit --lift 9", "no limit 9"),
        ("run --limit 0B/s -- touch ran", "from 1 kB/s"),
    ] {
        let said = site.ebbtide(&Vec::from_iter(words.split(' ')));
        assert!(
            said.status.code() == Some(2) && text(&said.stderr).contains(cause),
            "{words}: {}",
            text(&said.stderr)
        );
    }
    assert_eq!((site.limits(), site.sh("ls")), (Vec::new(), String::new()));
}

#[test]
fn a_damaged_file_of_limits_is_left_as_it_is_and_the_daemon_runs() {
    let mut site = Site::new("");
    site.sh("$EBBTIDE limit --name a --ops 5");
    for (damage, cause) in [("s/\"version\": 1/\"version\": 9/", "version 9"), ("$d", "EOF")] {
        site.daemon = None;
        let damaged =
            site.sh(&format!("sed -i '{damage}' $EBBTIDE_DIR/*.limits; cat $EBBTIDE_DIR/*.limits"));
        site.serve("");
        let said = text(&site.ebbtide(&["limit", "--name", "b", "--ops", "5"]).stderr);
        assert!(said.contains(".limits") && said.contains(cause), "{said}");
        assert_eq!(site.sh("cat $EBBTIDE_DIR/*.limits"), damaged);
    }
}
