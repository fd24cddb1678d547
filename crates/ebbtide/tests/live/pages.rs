//! The dashboard in a real browser: its answer, its links, and how it behaves under a reader's hands.

use ebbtide_live::wire::JobInfo;
use serde_json::json;

use crate::browser::*;
use crate::need;
use crate::reports::SHOWN;
use crate::support::*;
use crate::why::Episode;

fn open(config: &str) -> (Site, Browser, String) {
    let site = Site::new(&format!("{config}\nhttp = '127.0.0.1:0'"));
    let (url, browser) = (site.sh("$EBBTIDE dashboard").trim().to_owned(), Browser::start(&site));
    (site, browser, url)
}

#[test]
fn it_opens_with_the_answer_and_goes_to_a_past_time_and_a_guests_link_leaves_an_admin_one() {
    need!(has_browser(), BROWSER);
    let (site, browser, url) = open("mode = 'observe'");
    browser.open(&url);
    let mut episode = Episode::at_rest(&site);
    let mut at = String::new();
    until("it names the storm", || {
        at = format!("@{}", episode.storm(&site)["at_s"]);
        browser.text("h1").contains(&format!("{SHOWN} is flooding it"))
    });
    episode.until(&site, 8.0, true, |why| why["lost_s"].as_f64() > Some(8.0));
    browser.value("document.querySelector('[name=at]').focus()");
    browser.press("never\u{e007}");
    until("it is refused", || {
        browser
            .value("document.activeElement.validationMessage")
            .to_string()
            .contains("such as 03:00")
    });
    browser.press(&format!("{}{at}\u{e007}", "\u{e003}".repeat(5)));
    until("it is in the past", || browser.text("h1").contains(&format!("{SHOWN} was flooding it")));
    assert_eq!(
        (browser.rows("Who pays")[0][0].as_str(), browser.value("document.images.length")),
        ("victim", json!(0))
    );

    browser.open(site.sh("$EBBTIDE dashboard --guest").trim());
    let _third = site.stand_in("third");
    until("the guest's page has followed", || browser.rows("Jobs").len() == 3);
    assert!(!browser.text("main").contains("third"));
    browser.open(&url);
    assert!(browser.text("main").contains("third"));
}

#[test]
fn an_open_page_follows_its_job_through_a_restart_and_to_its_end() {
    need!(has_browser(), BROWSER);
    let (mut site, browser, url) = open("");
    let job = site.start("mine", "head -c 8M /dev/zero > out; until [ -e $AWAY/stop ]; do sleep 0.1; done; head -c 8M /dev/zero > out");
    until("it is shown", || {
        site.job("mine").inspect(|job| browser.open(&format!("{url}job/{}", job["id"])));
        browser.text("h1") == "mine is computing."
    });
    let link = browser.value("location.href").as_str().unwrap().to_owned();
    kill(job.agent(), Signal::STOP);
    site.daemon = None;
    until("it says so", || browser.text("#notice").starts_with("Disconnected"));
    site.serve(&format!("http = '{}'", &url["http://".len()..url.len() - 1]));
    let _others = Vec::from_iter((0..30).map(|_| site.stand_in("other")));
    until("it is missed", || browser.text("h1").contains("neither running nor on record"));
    kill(job.agent(), Signal::CONT);
    until("it is back", || {
        browser.text("h1") == "mine is computing." && browser.text("#notice").is_empty()
    });
    site.stop_writers();
    job.succeed();
    until("it has ended, with all its bytes", || {
        browser.text("h1").starts_with("mine has ended")
            && browser.text(".figures").contains("16.0 MiB")
    });
    assert!(!browser.text(".figures").contains("Rate"));
    browser.open(&url);
    assert_eq!(browser.rows("Ended lately")[0][0], "mine");

    site.daemon = None;
    site.serve(&format!("http = '{}'", &url["http://".len()..url.len() - 1]));
    browser.open(&link);
    assert!(
        browser.text("h1").starts_with("mine has ended")
            && browser.text("main").contains("Calls on")
    );
}

#[test]
fn on_a_phone_names_stay_whole_a_swipe_goes_on_and_rows_hold_still_under_the_focus() {
    need!(has_browser(), BROWSER);
    let (site, browser, url) = open("");
    let named = |token| {
        site.stand_in_for(JobInfo { name: "simulation".into(), token, ..JobInfo::default() })
    };
    let _jobs = Vec::from_iter((1..=40).map(named));
    browser.resize(390);
    browser.open(&url);
    let names = || Vec::from_iter(browser.rows("Jobs").into_iter().map(|row| row[0].clone()));
    until("all are there", || names().len() == 40);
    let before = names();
    assert!(before.windows(2).all(|pair| pair[0] != pair[1]), "{before:?}");
    let link = "document.querySelector('[data-key=Jobs] a')";
    assert_eq!(
        browser.value(&format!(
            "[{link}.getClientRects().length <= 2, document.body.scrollWidth <= 390]"
        )),
        json!([true, true])
    );
    let chart = "document.querySelector('[data-key=timeline]')";
    let right = "getBoundingClientRect().right";
    assert_eq!(
        browser
            .value(&format!("Math.abs({chart}.firstElementChild.{right} - {chart}.{right}) < 2")),
        true
    );

    browser.value(&format!(
        "(window.swiped = {chart}).scrollLeft = -100, {link}.focus(), scrollTo(0, 900)"
    ));
    let _first = site.stand_in("a newcomer");
    site.sh("$EBBTIDE pause");
    until("it has followed", || {
        browser.text("h1").contains("41 jobs") && browser.text("#notice").starts_with("Paused")
    });
    assert_eq!(names(), before);
    let state = format!(
        "[swiped === {chart}, swiped.scrollLeft, document.activeElement === {link}, document.querySelector('#notice').getBoundingClientRect().top >= 0]"
    );
    assert_eq!(browser.value(&state), json!([true, -100, true, true]));
    browser.value("document.activeElement.blur()");
    until("the newcomer is let in", || names()[0] == "a newcomer");
}
