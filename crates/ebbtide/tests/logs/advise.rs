//! Advice.

use serde_json::json;

use crate::text::SWF;
use crate::{Sandbox, pick};

/// Together each takes 20 s. In turn, one takes 10.
const TWINS: &str = "storage.bandwidth = '1 GB/s'
job = [{ name = 'twin', count = 2, nodes = 360, compute = '90 s', volume = '10 GB', iterations = 1 }]";

#[track_caller]
fn near(value: &serde_json::Value, expected: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 0.01, "{value} is not {expected}");
}

#[test]
fn the_figures_of_two_equal_jobs_are_those_worked_by_hand() {
    let sandbox = Sandbox::empty();
    sandbox.put("twins.toml", TWINS);
    let advice = sandbox.json("ebbtide advise twins.toml");
    assert_eq!(
        pick(&json!([advice]), "verdict policy overlapping_share slowed_share"),
        json!([["helps", "auto", 1.0, 1.0]])
    );
    near(&advice["probability_of_concurrent_access"], 1.0 - 0.9 * 0.9);
    near(&advice["node_hours_lost"], 2.0);
    near(&advice["node_hours_saved"], 1.0);
    // Both would have to end after 15 s.
    near(&advice["extra_bandwidth"], 1.0 / 3.0);
    near(&advice["causes"][0]["node_hours_caused"], 1.0);
    near(&advice["sensitivity"][0]["node_hours_lost"], 4.0);
    assert_eq!(
        pick(&advice["worst_moments"], "start_s end_s job_count"),
        json!([[90.0, 110.0, 2]])
    );
    sandbox.put("config.toml", advice["config"].as_str().unwrap().replace("/scratch", "."));
    let checks =
        sandbox.shell("EBBTIDE_DIR=$PWD ebbtide doctor --config config.toml --json").stdout;
    let checks: serde_json::Value = serde_json::from_slice(&checks).unwrap();
    assert!(
        pick(&checks["checks"], "name verdict")
            .as_array()
            .unwrap()
            .contains(&json!(["config", "ok"])),
        "{checks}"
    );
}

#[test]
fn it_says_what_writing_behind_would_save_and_the_space_that_it_takes() {
    let sandbox = Sandbox::empty();
    sandbox.put(
        "site.toml",
        "storage.bandwidth = '1 GB/s'
        job = [{ nodes = 10, compute = '90 s', volume = '10 GB', iterations = 10 }]",
    );
    let behind =
        |flags: &str| sandbox.json(&format!("ebbtide advise {flags}"))["write_behind"].clone();
    // Ten writes of 10 s become ten of 0.5 s and one final drain.
    let usual = behind("site.toml");
    near(&usual["node_hours_in_io"], 10.0 * 100.0 / 3600.0);
    near(&usual["node_hours_saved"], 10.0 * 85.0 / 3600.0);
    assert_eq!(
        pick(&json!([usual]), "job_count local_bytes_per_s local_bytes_per_node"),
        json!([[1, 2e9, 1e9]])
    );
    near(&behind("site.toml --local-bandwidth 200MB/s")["node_hours_saved"], 10.0 * 40.0 / 3600.0);
    assert_eq!(behind("site.toml --local-bandwidth 10MB/s")["job_count"], 0);
    let text = sandbox.text("ebbtide advise site.toml").replace('\n', " ");
    assert!(text.contains("With 2 GB/s of local storage") && text.contains("at most"), "{text}");
    assert!(
        sandbox
            .refusal("ebbtide advise site.toml --local-bandwidth 0")
            .contains("--local-bandwidth")
    );
    sandbox.put("log", SWF);
    assert_eq!(behind("log --bandwidth 1GB/s --local-bandwidth 3GB/s")["local_bytes_per_s"], 3e9);
    sandbox.put(
        "buffered.toml",
        format!("buffer = {{ capacity = '1 TB', bandwidth = '9 GB/s' }}\n{TWINS}"),
    );
    assert_eq!(behind("buffered.toml"), json!(null));
}

#[test]
fn a_small_job_suffers_and_a_big_one_causes_it() {
    let sandbox = Sandbox::empty();
    sandbox.put(
        "site.toml",
        "storage.bandwidth = '1 GB/s'\njob = [
        { name = 'big', nodes = 9, volume = '100 GB', iterations = 1 },
        { name = 'small', compute = '1 s', volume = '1 GB', iterations = 1 },
        { name = 'apart', start = '1 h', volume = '500 GB', iterations = 1 }]",
    );
    let advice = sandbox.json("ebbtide advise site.toml");
    assert_eq!(
        pick(&advice["sufferers"], "name dilation scheduled_dilation")[0],
        json!(["small", 5.5, 1.0])
    );
    assert_eq!(advice["causes"].as_array().unwrap().len(), 2, "{advice}");
    assert!(sandbox.text("ebbtide advise site.toml").starts_with("Scheduling would help"));
    assert!(
        sandbox
            .text("ebbtide plan site.toml 2>&1")
            .contains("the 2 that run at the busiest moment")
    );
}

#[test]
fn it_says_so_when_scheduling_would_not_help() {
    let sandbox = Sandbox::empty();
    sandbox.put("log", SWF);
    assert!(sandbox.refusal("ebbtide advise log").contains("--bandwidth"));
    let text = sandbox.text("ebbtide advise log --bandwidth 100GB/s");
    assert!(
        text.starts_with("Scheduling would not help")
            && text.contains("- the bytes of 2 jobs: 2 MB/s a node"),
        "{text}"
    );
    sandbox.put("full.toml", TWINS.replace("'90 s'", "0").replace("iterations = 1", "start = 0"));
    assert_eq!(sandbox.json("ebbtide advise full.toml --horizon 1h")["helps"], false);
}

#[test]
fn logs_and_their_scenario_get_the_same_advice() {
    let sandbox = Sandbox::empty();
    sandbox.put("log", SWF);
    let flags = "--bandwidth 30MB/s --io-per-node 10MB/s --period 2min";
    let direct = sandbox.json(&format!("ebbtide advise log {flags}"));
    let saved = sandbox.json(&format!(
        "ebbtide import swf log {flags} -o site.toml >&2; ebbtide advise site.toml"
    ));
    assert!(direct["node_hours_lost"].as_f64().unwrap() > 0.0);
    for key in ["policies", "measured", "assumed", "sufferers"] {
        assert_eq!(direct[key], saved[key], "{key}");
    }
}

#[test]
fn on_invented_io_it_cannot_tell_names_nobody_and_ignores_names_and_order() {
    let sandbox = Sandbox::empty();
    let advise = |order: &mut dyn Iterator<Item = u32>, first_id: u32| {
        let row = |it: u32| {
            let (id, start, nodes) = (first_id + it, it / 2 * 600, 1 << (it % 7));
            format!("{id} {start} 0 14400 {nodes} -1 -1 {nodes} -1 -1 1 1 1 1 1 1 -1 -1\n")
        };
        sandbox.put("log", order.map(row).collect::<String>());
        sandbox.json("ebbtide advise log --bandwidth 10GB/s")
    };
    let advice = advise(&mut (0..40), 1);
    assert_eq!(
        pick(&json!([advice]), "verdict helps sufferers causes worst_moments"),
        json!([["cannot-tell", false, [], [], []]])
    );
    let finding = advice["finding"].as_str().unwrap();
    assert!(
        finding.starts_with("Ebbtide cannot tell") && finding.contains("how much the jobs move")
    );
    let other = advise(&mut (0..40).rev(), 777);
    for key in ["policies", "sensitivity", "node_hours_saved_range"] {
        assert_eq!(advice[key], other[key], "{key}");
    }
}
