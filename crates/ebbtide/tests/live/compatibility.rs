//! What the first release stored, sent or offered still works. Its fixtures are never changed.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;

use ebbtide_live::dirs::ServerDir;
use ebbtide_live::wire::{Reply, Request};
use serde_json::Value;

use crate::need;
use crate::support::*;

fn released(name: &str) -> Vec<u8> {
    fs::read(fixture("release-0.1").join(name)).unwrap()
}

/// Today's value may have more keys, at any depth.
#[track_caller]
fn assert_holds(today: &Value, then: &Value) {
    match then {
        Value::Object(keys) => {
            keys.iter().for_each(|(key, value)| assert_holds(&today[key], value))
        }
        Value::Array(items) => {
            assert_eq!(today.as_array().map(Vec::len), Some(items.len()), "{today}");
            items.iter().enumerate().for_each(|(index, item)| assert_holds(&today[index], item));
        }
        _ => assert_eq!(today, then),
    }
}

#[test]
fn its_commands_flags_json_keys_and_c_symbols_are_all_still_there() {
    need!(has("jq") && has("nm"), "the packages jq and binutils");
    let (today, then) = (Site::new("").sh("$FIXTURES/surface"), text(&released("surface.txt")));
    let lost = &BTreeSet::from_iter(then.lines()) - &BTreeSet::from_iter(today.lines());
    assert_eq!(lost, BTreeSet::new());
}

#[test]
fn its_config_starts_a_daemon_that_reads_its_history_and_adds_to_it() {
    let mut site = Site::bare();
    fs::create_dir(site.harness.server_dir()).unwrap();
    fs::write(ServerDir::at(&site.harness.server_dir()).history(), released("history.db")).unwrap();
    let then: Value = serde_json::from_slice(&released("history.json")).unwrap();
    assert_holds(&site.json("history --phases"), &then);
    let file = ServerDir::at(&site.harness.server_dir()).history();
    assert!(fs::read(file).unwrap() == released("history.db"), "reading has changed it");

    site.daemon = Some(site.harness.serve(&text(&released("config.toml"))).unwrap());
    let settings = serde_json::json!({ "policy": "min-max", "mode": "observe", "sharing": "disjoint", "max_wait_s": 45.0 });
    assert_holds(&site.status().unwrap(), &settings);
    site.run("true");
    until("both jobs are there", || site.json("history")["jobs"].as_array().unwrap().len() == 2);
    assert_holds(&site.json("history --phases")["jobs"][0], &then["jobs"][0]);
    assert_eq!(site.json("report --since 2020-01-01")["total"]["jobs"], 2);
}

#[test]
fn its_plan_and_its_scenario_give_the_same_figures() {
    let site = Site::bare();
    let plan = site.json("plan --check $FIXTURES/release-0.1/plan.json");
    assert_eq!(
        [&plan["system_efficiency"], &plan["max_dilation"]],
        [0.988153006818796, 1.0003673397740502]
    );
    let outcome = site.json("simulate $FIXTURES/release-0.1/scenario.toml");
    assert_eq!([&outcome["max_dilation"], &outcome["total_io_time_s"]], [1.25, 6.0]);
}

#[test]
fn its_frames_keep_their_bytes() {
    let (requests, replies) = (released("requests.bin"), released("replies.bin"));
    let (mut rest, mut again) = (&requests[..], Vec::new());
    while !rest.is_empty() {
        again.extend(Request::read_from(&mut rest).unwrap().into_frame());
    }
    let mut rest = &replies[..];
    while !rest.is_empty() {
        again.extend(Reply::read_from(&mut rest).unwrap().into_frame());
    }
    assert!(again == [requests, replies].concat());
}

#[test]
fn what_its_agent_sent_is_a_whole_job_to_todays_daemon() {
    let mut site = Site::bare();
    site.daemon = Some(site.harness.serve("[[filesystem]]\npath = '/tmp'").unwrap());
    let mut stream = site.connect();
    stream
        .write_all(&[released("requests.bin"), Request::Status(()).into_frame()].concat())
        .unwrap();
    assert!(matches!(Reply::read_from(&mut stream).unwrap(), Reply::Welcome(_)));
    while !matches!(Reply::read_from(&mut stream).unwrap(), Reply::Status(_)) {}
    drop(stream);
    until("it is on record", || site.json("history")["jobs"][0].is_object());
    let job = serde_json::json!({ "name": "climate", "exit_code": 3, "bytes_written": 48 * MIB, "phase_count": 3 });
    assert_holds(&site.json("history")["jobs"][0], &job);
}
