//! The dashboard, the metrics and `top`, on a real daemon with real jobs.

use serde_json::{Value, json};

use crate::browser::*;
use crate::hosts::{ROOT, as_user, is_root};
use crate::need;
use crate::reports::{HOSTILE, SHOWN};
use crate::support::*;

const PROMTOOL: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../tools/promtool");
const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging");
const CURL: &str = "curl -s --noproxy '*'";

/// With the dashboard's address.
fn site() -> (Site, String) {
    let site = Site::new(&format!("{ONE_AT_A_TIME}http = '127.0.0.1:0'"));
    let url = site.sh("$EBBTIDE dashboard").trim().to_owned();
    (site, url)
}

#[test]
fn the_dashboard_follows_jobs_by_keyboard_and_says_when_it_is_cut_off() {
    need!(has_browser(), BROWSER);
    let (mut site, url) = site();
    let browser = Browser::start(&site);
    browser.open(&url);
    assert!(browser.text("h1").ends_with("is calm. No jobs are running."));
    let _stalled = std::net::TcpStream::connect(&url["http://".len()..url.len() - 1]).unwrap();
    let hog = site.hog();
    let job = site.start(HOSTILE, &format!("{WRITER}; until [ -e end ]; do sleep 0.05; done"));
    let row = || {
        browser
            .rows("Jobs")
            .into_iter()
            .find(|row| row[0] == SHOWN)
            .unwrap_or(vec![String::new(); 10])
    };
    until("it is seen to wait", || row()[1] == "waiting behind hog");
    site.stop_writers();
    drop(hog);
    let bytes = site.written("out");
    until("it has written all", || {
        row()[1] == "computing" && row()[7] == ebbtide_core::Bytes::from(bytes).to_string()
    });
    let shown: Value = serde_json::from_str(&site.sh(&format!("{CURL} {url}api/status"))).unwrap();
    assert_eq!(
        (&shown["jobs"][0]["name"], &shown["totals"]["bytes_written"]),
        (&json!(HOSTILE), &json!(bytes))
    );
    until("its wait is that of the status", || {
        row()[9]
            == ebbtide_core::Seconds(site.job(HOSTILE).unwrap()["wait_s"].as_f64().unwrap())
                .to_string()
    });

    browser.press("\u{e004}\u{e004}nobody");
    until("the filter holds", || browser.text("main").contains("No running job matches"));
    browser.press(&"\u{e003}".repeat(6));
    until("it is back", || row()[0] == SHOWN);
    until("Tab has reached the job", || {
        browser.press("\u{e004}");
        browser.value("document.activeElement.matches('td a')") == true
    });
    browser.press("\u{e007}");
    until("its page is open", || browser.text("h1") == format!("{SHOWN} is computing."));
    let waits = browser.rows("Waits");
    let waited: f64 =
        waits.iter().map(|row| row[2].parse::<ebbtide_core::Seconds>().unwrap().0).sum();
    assert!(waits.iter().any(|row| row[1] == "behind hog"));
    // Each is rounded to three figures.
    assert!(waited <= site.job(HOSTILE).unwrap()["wait_s"].as_f64().unwrap() * 1.01);
    assert_eq!(
        (browser.complaints(), browser.value("document.images.length")),
        (json!([]), json!(0))
    );

    site.daemon = None;
    until("it says so", || browser.text("#notice").starts_with("Disconnected"));
    site.sh("touch end");
    job.succeed();
}

#[test]
fn names_are_for_their_owners_and_admins_and_other_hosts_need_a_token() {
    need!(is_root() && has("curl"), ROOT);
    let (site, url) = site();
    let _job = site.start("secret", "sleep 100");
    let sees = |command: &str| site.sh(command).contains("secret");
    until("root sees it", || sees(&format!("{CURL} {url}")));
    let page = format!("{url}job/{}", site.job("secret").unwrap()["id"]);
    let all = site.sh(&format!(
        "{} {CURL} {url} {url}api/status {url}metrics {page} '{url}?sort=name'",
        as_user(65534)
    ));
    assert!(
        all.contains("One job is running") && !all.contains("secret") && !all.contains("root<"),
        "{all}"
    );
    assert!(
        site.sh(&format!("{} {CURL} '{url}?filter=secret'", as_user(65534)))
            .contains("No running job matches")
    );
    let code = format!("{CURL} -o /dev/null -w '%{{http_code}} '");
    assert_eq!(
        site.sh(&format!(
            "{code} -H 'Host: evil.example' {url}; {code} -X POST {url}; {code} {url}nothing"
        )),
        "401 405 404 "
    );

    let site = Site::bare();
    let hosts = crate::hosts::Hosts::new(&site, 2);
    let _daemon = site.serve_by(&hosts.on(0), "daemon", "http = '10.9.0.1:7601'");
    let _job = site.start("secret", "sleep 100");
    let (far, url) = (hosts.on(1), "http://10.9.0.1:7601");
    until("an admin sees it", || {
        site.sh(&format!("{far} {CURL} $($EBBTIDE dashboard)")).contains("secret")
    });
    let guest = site.sh(&format!(
        "{far} {CURL} -H \"Authorization: Bearer $($EBBTIDE dashboard --guest --token)\" {url}"
    ));
    assert!(guest.contains("One job is running") && !guest.contains("secret"));
    let codes = ["/", "/metrics", "/?token=wrong", "/healthz"]
        .map(|path| site.sh(&format!("{far} {code} '{url}{path}'")));
    assert_eq!(codes.concat(), "401 401 401 200 ");
}

#[test]
fn promtool_accepts_the_metrics_and_alerts_and_grafana_asks_for_none_that_is_missing() {
    need!(has(PROMTOOL) && has("curl"), "promtool, from scripts/install-packages");
    let (site, url) = site();
    site.run("head -c 8M /dev/zero > out");
    let _hog = site.hog_on("label \"x\"\n\\", None);
    let metrics = || site.sh(&format!("{CURL} {url}metrics | tee metrics"));
    until("they are all there", || {
        let text = metrics();
        text.contains("ebbtide_saved_seconds ") && text.contains("ebbtide_jobs_finished_total 1")
    });
    assert!(metrics().contains("ebbtide_moved_bytes_total{direction=\"write\"} 8388608\n"));
    site.sh(&format!(
        "{PROMTOOL} check metrics < metrics && {PROMTOOL} check rules {PACKAGING}/alerts.yml"
    ));
    let asked = site.sh(&format!(
        "grep -oh 'ebbtide_[a-z_]*' {PACKAGING}/{{alerts.yml,grafana.json}} | grep -v capacity"
    ));
    let text = metrics();
    assert!(
        asked.lines().count() > 10
            && asked.lines().all(|name| text.contains(&format!("# TYPE {name} "))),
        "{text}"
    );
}

#[test]
fn top_fits_a_small_terminal_without_colour_and_sorts_and_filters() {
    need!(has("tmux"), "tmux");
    let mut site = Site::new(ONE_AT_A_TIME);
    let _hog = site.hog();
    let _jobs = [site.start(HOSTILE, WRITER), site.start("zebra", "sleep 100")];
    let (socket, shell) = (site.harness.home().join("tmux"), site.shell("true"));
    let tmux = |command: &str| {
        let mut tmux = std::process::Command::new("sh");
        tmux.envs(shell.get_envs().map(|(name, value)| (name, value.unwrap())))
            .env("LC_ALL", "C.UTF-8");
        text(
            &tmux
                .args(["-c", &format!("tmux -f /dev/null -S {socket:?} {command}")])
                .output()
                .unwrap()
                .stdout,
        )
    };
    tmux(
        "new-session -d -x 80 -y 24 'NO_COLOR=1 timeout --foreground 200 $EBBTIDE top; echo ended $?; sleep 5'",
    );
    let order = || {
        let screen = tmux("capture-pane -p");
        let names = screen.lines().skip_while(|line| !line.starts_with("JOB")).skip(1).take(3);
        Vec::from_iter(names.filter_map(|line| line.split(' ').next())).join(" ")
    };
    until("it shows why", || {
        tmux("capture-pane -p").contains("waiting behind hog") && order() == "hog =<img zebra"
    });
    let screen = tmux("capture-pane -pe");
    assert!(
        screen.contains("NEXT IN") && !screen.contains("[38;") && !screen.contains("[33m"),
        "{screen}"
    );
    tmux("send-keys s r");
    until("it is by name, backwards", || order() == "zebra hog =<img");
    tmux("send-keys / Z E Enter");
    until("it has filtered", || order().trim() == "zebra");
    site.daemon = None;
    until("it says so", || tmux("capture-pane -p").contains("Disconnected"));
    tmux("send-keys q");
    until("it has quit", || tmux("capture-pane -p").contains("ended 0"));
    tmux("new-window 'echo $$ > $AWAY/pid; exec $EBBTIDE top'");
    until("another is up", || tmux("capture-pane -p").contains("q quit"));
    tmux("kill-server");
    let state = "cut -d ' ' -f 3 /proc/$(cat $AWAY/pid)/stat 2>&- || echo Z";
    until("it has gone with its terminal", || site.sh(state) == "Z\n");
}
