//! The commands that measure storage: `calibrate`, and `delta` with real processes.

use serde_json::Value;

use crate::need;
use crate::support::*;

#[test]
fn calibrate_prints_fragments_that_load_and_leaves_nothing_behind() {
    let site = Site::bare();
    let report = site.sh("$EBBTIDE calibrate . --writers 3 --time 20ms --space 16MiB --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    let writers = report["rungs"].as_array().unwrap().iter().map(|rung| rung["writers"].clone());
    assert_eq!(Vec::from_iter(writers), [1, 2, 3]);
    assert!(contents(site.harness.data()).is_empty());

    site.harness.serve(report["config"].as_str().unwrap()).unwrap();
    let scenario = report["scenario"].as_str().unwrap();
    let job = "[[job]]\nvolume = '1 GB'\niterations = 1";
    let result = site.sh(&format!("$EBBTIDE simulate - --json <<'END'\n{scenario}{job}\nEND"));
    let time = serde_json::from_str::<Value>(&result).unwrap()["total_io_time_s"].as_f64().unwrap();
    let rate = report["process_bytes_per_s"].as_f64().unwrap();
    assert!((time * rate / 1e9 - 1.0).abs() < 0.01, "{time} s at {rate}");
}

#[test]
fn calibrate_finds_no_more_than_the_testbed_allows() {
    need!(has_fuse(), FUSE);
    let site = Site::on_testbed("");
    let report = site.sh("$EBBTIDE calibrate . --writers 2 --time 300ms --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(report["bandwidth_bytes_per_s"].as_f64().unwrap() < 46.0 * MIB as f64, "{report}");
}

#[test]
fn calibrate_leaves_nothing_when_interrupted_or_killed() {
    let site = Site::bare();
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let script = "exec $EBBTIDE calibrate . --time 1h --writers 2 --space 8MiB";
        let mut process = Process::start(&mut site.shell(script)).unwrap();
        let writing = format!("grep -q '^wchar: [0-9]\\{{8\\}}' /proc/{}/io", process.0.id());
        until("it is writing", || works(&writing));
        process.signal(signal);
        assert_eq!(process.0.wait().unwrap().code(), code);
        assert!(contents(site.harness.data()).is_empty());
    }
    let output = site.ebbtide(&["calibrate", "missing"]);
    assert!(output.status.code() == Some(2) && text(&output.stderr).contains("\"missing\""));
}

#[test]
fn delta_measures_real_processes_and_cleans_up() {
    let site = Site::bare();
    let graph = site.sh(
        "$EBBTIDE delta --dir . --policy none,calciom --points 2 --set 'job.*.volume=8MiB' --json",
    );
    let graph: Value = serde_json::from_str(&graph).unwrap();
    assert_eq!(
        (&graph["method"], &graph["curves"][1]["policy"]),
        (&"measured".into(), &"calciom".into())
    );
    for point in graph["curves"].as_array().unwrap().iter().map(|curve| &curve["points"][1]) {
        assert!(
            (point["delay_s"].as_f64().unwrap() - graph["alone_s"][0].as_f64().unwrap()).abs()
                < 1e-9
        );
        assert!(point["io_time_s"][1].as_f64().unwrap() > 0.0);
        assert_ne!(point["io_time_s"], point["simulated_s"]);
    }
    assert!(contents(site.harness.data()).is_empty());
}
