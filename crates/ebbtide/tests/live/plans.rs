//! Forecasts and timetables. One side of each exchange is a stand-in, so nothing rests on timing.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::sync::mpsc;
use std::time::Duration;

use ebbtide_live::dirs::ServerDir;
use ebbtide_live::wall_clock;
use ebbtide_live::wire::*;
use serde_json::json;

use crate::stand_in::StandIn;
use crate::support::*;

const WRITE: &str = "head -c 40M /dev/zero > out";

fn periodic() -> Site {
    let mut site = Site::bare();
    let config = format!(
        "policy = 'periodic'\nmax_wait = '1h'\n{}bandwidth = '100 MiB/s'",
        site.harness.filesystem_table()
    );
    site.daemon = Some(site.harness.serve(&config).unwrap());
    site
}

fn next_slots(job: &mut StandIn) -> Slots {
    std::iter::repeat_with(|| job.hear())
        .find_map(|reply| match reply {
            Reply::Slots(slots) => Some(slots),
            _ => None,
        })
        .unwrap()
}

/// The first timetable to come in which the job has a slot about this often.
fn slots_every(job: &mut StandIn, cycle: f64) -> Slots {
    let fits = |it: &Slots| (it.period_s / it.slots.len() as f64 / cycle - 1.0).abs() < 0.1;
    std::iter::repeat_with(|| next_slots(job)).find(fits).unwrap()
}

#[test]
fn status_foretells_phases_and_collisions() {
    let site = Site::new("");
    let _jobs = [("a", 999.0), ("b", 999.0)].map(|(name, compute)| {
        let mut job = site.stand_in(name);
        job.log(6, compute, 100 * MIB);
        job
    });
    let mut status = json!({});
    until("both have a rhythm", || {
        status = site.status().unwrap();
        status["jobs"][1]["period_s"] == 1000.0
    });
    let next = &status["jobs"][0]["next_phases"];
    assert!((930.0..999.0).contains(&next[0]["start_s"].as_f64().unwrap()), "{next}");
    assert_eq!(next[2]["bytes"].as_f64(), Some((100 * MIB) as f64));
    // They collide unless the second joined a whole phase later.
    let lag = status["jobs"][1]["next_phases"][0]["start_s"].as_f64().unwrap()
        - next[0]["start_s"].as_f64().unwrap();
    assert!(lag >= 1.0 || status["collisions"][0]["jobs"] == json!(["a", "b"]), "{status}");
    assert!(lag >= 1.0 || text(&site.ebbtide(&["status"]).stdout).contains("COLLISION AHEAD"));
}

#[test]
fn the_daemon_plans_again_as_jobs_come_change_pace_and_go() {
    let site = periodic();
    let [mut a, b] = ["a", "b"].map(|name| site.veteran(name, 1.0));
    let slots = slots_every(&mut a, 2.0);
    assert_eq!(slots.targets, [site.harness.data().to_str().unwrap()]);
    assert_eq!(site.status().unwrap()["plan"]["jobs"], 2);
    let mut c = site.veteran("c", 1.0);
    slots_every(&mut a, 3.0);
    c.log(8, 60.0, 100 * MIB);
    slots_every(&mut a, 2.0);
    c.leave();
    b.leave();
    while !next_slots(&mut a).slots.is_empty() {}
    assert!(site.status().unwrap()["plan"].is_null());
}

#[test]
fn a_plan_that_leaves_another_job_only_crumbs_is_set_aside() {
    let site = periodic();
    let mut planned = ["a", "b", "c"].map(|name| {
        let mut job = site.veteran(name, 1.0);
        job.log(8, 1.0, 97 * MIB);
        job
    });
    slots_every(&mut planned[0], 3.0);
    let _unplanned = site.hog();
    until(
        "the timetable is withdrawn",
        || matches!(planned[0].hear(), Reply::Slots(it) if it.slots.is_empty()),
    );
}

/// A daemon that gives a job one slot of 100 s, starting at this time, and passes on what it hears.
/// It falls silent once the receiver is dropped.
fn plan_coordinator(site: &Site, start: f64) -> mpsc::Receiver<Request> {
    let dir = ServerDir::at(&site.harness.server_dir());
    dir.create().unwrap();
    let listener = dir.with_socket(|path| UnixListener::bind(path)).unwrap();
    let targets = vec![site.harness.data().to_str().unwrap().to_owned()];
    let slots = Slots {
        serial: 7,
        targets: targets.clone(),
        period_s: 1e5,
        slots: vec![Slot { transfers: vec![start, start + 100.0, 1e6] }],
        compute_s: 9e4,
        bytes: 1e8,
        full_bytes_per_s: 1e6,
        ..Slots::default()
    };
    let (heard, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        let welcome = Reply::Welcome(Welcome {
            version: VERSION,
            directories: targets,
            ..Welcome::default()
        });
        stream.write_all(&[welcome, Reply::Slots(slots)].map(Reply::into_frame).concat()).unwrap();
        let mut reader = stream.try_clone().unwrap();
        let alive = heard.clone();
        std::thread::spawn(move || {
            while let Ok(request) = Request::read_from(&mut reader) {
                let _ = heard.send(request);
            }
        });
        while alive.send(Request::Status(())).is_ok()
            && stream.write_all(&Reply::Renew(()).into_frame()).is_ok()
        {
            std::thread::sleep(Duration::from_millis(50));
        }
    });
    requests
}

/// The agent logs the job's age once it has started, which is after it has read its timetable.
fn start_writer(site: &Site, requests: &mpsc::Receiver<Request>) -> Job {
    let job = site.start("job", &format!("until test -e go; do sleep 0.02; done; {WRITE}"));
    requests.iter().find(|request| matches!(request, Request::Log(_))).unwrap();
    std::thread::sleep(Duration::from_millis(300));
    fs::write(site.harness.data().join("go"), "").unwrap();
    job
}

#[test]
fn a_phase_in_its_slot_costs_no_message() {
    let site = Site::bare();
    let requests = plan_coordinator(&site, 3.0);
    start_writer(&site, &requests).succeed();
    let said = Vec::from_iter(requests.iter());
    assert!(
        !said.iter().any(|it| matches!(it, Request::Began(_) | Request::Report(_))),
        "{said:?}"
    );
    let Some(Request::Log(last)) = said.iter().rfind(|it| matches!(it, Request::Log(_))) else {
        panic!()
    };
    assert!((39 * MIB..=40 * MIB).contains(&last.phases[0].bytes), "{last:?}");
}

#[test]
fn a_missed_slot_is_given_back_and_the_phase_is_announced() {
    let site = Site::bare();
    let requests = plan_coordinator(&site, -50.0);
    let _job = site.start("job", "sleep 0.5; while true; do head -c 40M /dev/zero > out; done");
    let mut said = requests.iter();
    assert!(said.any(|it| it == Request::SlotRelease(SlotRelease { serial: 7, vacated: Some(0) })));
    assert!(said.any(|it| matches!(it, Request::Began(_))));
}

#[test]
fn a_timetable_ends_with_its_lease() {
    let site = Site::bare();
    let requests = plan_coordinator(&site, 5000.0);
    let job = start_writer(&site, &requests);
    requests.iter().find(|it| matches!(it, Request::Totals(totals) if totals.wait_ns > 0)).unwrap();
    assert!(site.size("out") < 40 * MIB);
    drop(requests);
    assert!(job.succeed().stderr.contains("the daemon does not answer"));
}

#[test]
fn a_plan_file_is_followed_by_the_wall_clock_with_no_daemon() {
    let site = Site::bare();
    let (start, path) = (wall_clock().0 + 3.0, site.harness.home().join("plan"));
    let within = (start - 10.0) % 1e4;
    let transfers =
        [json!({ "start_s": within + 10.0, "end_s": within + 210.0, "bytes_per_s": 2e5 })];
    let job = json!({
        "name": "a", "nodes": 1, "compute_s": 10, "slack_s": 0, "bytes": 4e7, "max_bytes_per_s": 2e5,
        "targets": [0], "instances": [{ "compute_start_s": within, "transfers": transfers }],
    });
    let plan = json!({ "version": 1, "period_s": 1e4, "nodes": 1, "targets_bytes_per_s": [2e5], "jobs": [job] });
    fs::write(&path, plan.to_string()).unwrap();
    let options = ["--plan", path.to_str().unwrap()];
    let outcome = site
        .start_with("a", &options, &format!("echo small > log; {WRITE}; date +%s.%N"))
        .succeed();
    assert!(outcome.stdout.trim().parse::<f64>().unwrap() >= start - 0.01);
    assert_eq!((outcome.stderr.as_str(), site.size("out")), ("", 40 * MIB));
    assert!(!site.harness.server_dir().exists());
    let stranger = site.start_with("b", &options, "touch ran").finish();
    assert!(stranger.status.code() == Some(2) && stranger.stderr.contains("give --name one of a"));
}
