//! The commands that simulate, through the real binary.

mod sandbox;

use std::fs;

use sandbox::Sandbox;
use serde_json::{Value, json};

const TWO_JOBS: &str = r#"storage.bandwidth = "1 GB/s"
[[job]]
name = "=big,\u001b[2J"
nodes = 3
compute = "1 s"
volume = "3 GB"
iterations = 1
[[job]]
name = "small"
compute = "2 s"
volume = "1 GB"
iterations = 1
"#;

impl Sandbox {
    /// With `two.toml` on it.
    fn new() -> Self {
        let sandbox = Self::empty();
        sandbox.put("two.toml", TWO_JOBS);
        sandbox
    }
}

#[test]
fn simulate_prints_the_keys_that_scripts_rely_on() {
    let result = Sandbox::new().json("ebbtide simulate two.toml --policy FCFS");
    let pick =
        |of: &Value, keys: &str| Value::from_iter(keys.split(' ').map(|key| of[key].clone()));
    assert_eq!(
        pick(&result, "policy system_efficiency max_dilation total_io_time_s phases"),
        json!(["fcfs", 0.2875, 1.66666666667, 6.0, 2])
    );
    assert_eq!(
        pick(&result["jobs"][1], "name dilation io_time_s wait_s"),
        json!(["small", 1.66666666667, 3.0, 2.0])
    );
}

#[test]
fn compare_warns_when_it_has_measured_no_phase() {
    let warnings = |horizon| {
        Sandbox::new()
            .text(&format!("ebbtide compare two.toml --horizon {horizon} 2>&1 >/dev/null"))
    };
    assert!(warnings("0.5s").contains("no phase was measured"));
    assert_eq!(warnings("1min"), "");
}

#[test]
fn a_result_holds_what_regenerates_it() {
    let sandbox = Sandbox::new();
    let first = sandbox.json(
        "ebbtide simulate mixed --seed 9 --horizon 3h --warmup 5min --variation 0.2 --no-hints \
         --policy min-max --threshold 1.05 --keep-started --max-wait 30s --set generate.load=1.1",
    );
    assert_eq!(first["inputs"]["version"], env!("CARGO_PKG_VERSION"));
    fs::write(sandbox.0.path().join("again"), first["inputs"]["scenario"].as_str().unwrap())
        .unwrap();
    assert_eq!(sandbox.json("ebbtide simulate - < again"), first);
}

#[test]
fn names_stay_text_in_tables_and_csv() {
    let sandbox = Sandbox::new();
    let table = sandbox.text("ebbtide simulate two.toml --policy srpt --events events.csv");
    assert!(table.contains(r"=big,\u{1b}[2J") && !table.contains('\x1b'), "{table}");
    assert_eq!(
        sandbox.text("cat events.csv"),
        "job,phase,asked_s,started_s,ended_s,bytes,wait_s,alone_s\n\
         small,1,2.0,2.0,3.0,1000000000,0.0,1.0\n\
         \"'=big,\\u{1b}[2J\",1,1.0,1.0,5.0,3000000000,1.0,3.0\n"
    );
    let printed = sandbox.text("ebbtide simulate two.toml --csv");
    let mut rows = csv::Reader::from_reader(printed.as_bytes());
    let names: Vec<String> = rows.records().map(|row| row.unwrap()[0].into()).collect();
    assert_eq!(names, [r"'=big,\u{1b}[2J", "small"]);
}

#[test]
fn compare_runs_every_policy_beside_the_bound() {
    let table = Sandbox::new().text("ebbtide compare two.toml");
    let names = table.lines().skip(1).map_while(|line| line.split_whitespace().next());
    let all = ebbtide_core::policy::PolicyName::CHOICES.iter().map(|(name, _)| *name);
    assert!(names.eq(all.chain(["(bound)"])), "{table}");
}

#[test]
fn a_job_array_merges_into_the_same_result_on_any_number_of_cores() {
    let sandbox = Sandbox::new();
    let sweep = "ebbtide compare mixed --horizon 1h --seeds 4 --policy auto,srpt --vary generate.load=0.5,1";
    let merged = sandbox.json(&format!(
        "export SLURM_ARRAY_TASK_{{MIN=0,MAX=4,STEP=2,COUNT=3}} RAYON_NUM_THREADS=1
        for id in 0 2 4; do SLURM_ARRAY_TASK_ID=$id {sweep} --shard slurm > part$id; done
        ebbtide merge part*"
    ));
    assert_eq!(merged, sandbox.json(sweep));
    assert!(merged["results"][3]["ci95"]["efficiency_vs_none"].as_f64().unwrap() > 0.0);
    assert_eq!(merged["runs"][15]["vary"], json!({ "generate.load": "1" }));
    let rows = |flags| sandbox.text(&format!("ebbtide merge part* {flags}")).lines().count();
    assert_eq!((rows("--csv"), rows("--csv --each-seed")), (1 + 4, 1 + 16));
}

#[test]
fn a_printed_preset_simulates_as_the_preset_does() {
    let sandbox = Sandbox::new();
    let printed = sandbox.json("ebbtide scenario mira --seed 3 --horizon 1d | ebbtide simulate -");
    assert_eq!(
        printed["jobs"],
        sandbox.json("ebbtide simulate mira --seed 3 --horizon 1d")["jobs"]
    );
}

#[test]
fn delta_spans_the_delays_asked_for() {
    let graph =
        Sandbox::new().json("ebbtide delta two.toml --policy fcfs --from -0.5s --to 2s --points 2");
    let times = |point: usize| graph["curves"][0]["points"][point]["io_time_s"].clone();
    assert_eq!((times(0), times(1)), (json!([3.5, 1.0]), json!([3.0, 2.0])));
}

#[test]
fn bad_input_exits_with_2_and_says_where_and_why() {
    let sandbox = Sandbox::new();
    for (script, message) in [
        (
            "sed s/nodes/node/ two.toml > bad.toml; ebbtide simulate bad.toml",
            "bad.toml:4:1: unknown key `node`",
        ),
        ("grep -v iter two.toml | ebbtide compare -", "never ends"),
        ("ebbtide simulate /dev/null", "there is no storage"),
        ("ebbtide simulate /dev/zero", "128 MiB at most"),
        ("ebbtide simulate mixd", "did you mean \"mixed\""),
        (
            "ebbtide simulate two.toml --policy srtp",
            "--policy: unknown policy \"srtp\" (did you mean",
        ),
        (
            "ebbtide simulate two.toml --horizon -5s",
            "--horizon: cannot use \"-5s\": it is negative",
        ),
        ("ebbtide simulate two.toml --events two.toml", "it is the file being read"),
        ("ebbtide simulate two.toml --events /dev/full", "are incomplete"),
        ("ebbtide compare two.toml --vary storage.size=1,2", "--vary storage.size=1: unknown key"),
        ("ebbtide compare two.toml --vary hints=true --vary Hints=false", "\"Hints\" twice"),
        ("ebbtide compare two.toml --shard 3/2", "K from 1 to N"),
        ("ebbtide merge two.toml", "two.toml: this is not the whole output"),
        ("ebbtide delta jupiter-1", "this scenario has 10"),
    ] {
        let output = sandbox.shell(script);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(message), "{script}: {said}");
    }
    assert_eq!(sandbox.text("cat two.toml"), TWO_JOBS);
}

#[test]
fn a_saved_plan_is_checked_and_followed() {
    let sandbox = Sandbox::new();
    let plan = sandbox.json("ebbtide plan jupiter-7 --method persched --list-periods -o p");
    assert!(plan["periods"].as_array().unwrap().len() > 200);
    let instance = &plan["jobs"][0]["instances"][0];
    let [compute, transfer] = [&instance["compute_start_s"], &instance["transfers"][0]["start_s"]];
    assert!(transfer.as_f64().unwrap() - compute.as_f64().unwrap() >= 4479.999);
    assert_eq!(sandbox.json("ebbtide plan --check p")["jobs"], plan["jobs"]);
    let outcome = sandbox.json("ebbtide simulate jupiter-7 --plan p --horizon 100d");
    let [planned, got] = [plan, outcome].map(|it| it["system_efficiency"].as_f64().unwrap());
    assert!((got / planned - 1.0).abs() < 1e-3, "{got} {planned}");
    assert!(sandbox.text("ebbtide plan two.toml --span 2").contains("=big,\\u{1b}[2J"));
}

#[test]
fn plans_that_cannot_be_had_are_refused_with_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.text("ebbtide plan two.toml --method persched -o p");
    let edited = |edit: &str| format!("sed '{edit}' p | ebbtide plan --check -");
    for (script, code, cause) in [
        ("ebbtide plan jupiter-1 --max-dilation 1.2 -o q".into(), 1, "the lowest found is 1.76"),
        ("ebbtide plan two.toml -o two.toml".into(), 2, "it is the file being read"),
        ("ebbtide plan two.toml --max-dilation nan".into(), 2, "a number from 1"),
        ("ebbtide plan two.toml --step 0.1".into(), 2, "for --method persched"),
        ("ebbtide simulate jupiter-1 --plan p".into(), 2, "lacks the plan's job"),
        ("ebbtide plan --check two.toml".into(), 2, "two.toml: this is not a plan"),
        (edited(r#"s/"version":1/"version":2/"#), 2, "of version 2"),
        (edited(r#"s/"compute_s":2.0/"compute_s":9/"#), 2, "job \"small\" has a transfer"),
    ] {
        let output = sandbox.shell(&script);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(code) && stderr.contains(cause), "{script}: {stderr}");
    }
    assert_eq!(sandbox.text("ls"), "p\ntwo.toml\n");
}

#[test]
fn forecast_reads_what_simulate_writes() {
    let sandbox = Sandbox::new();
    sandbox.text("ebbtide simulate jupiter-10 --policy none --horizon 2d --events phases.csv");
    let jobs = sandbox.json("ebbtide forecast phases.csv")["jobs"].clone();
    assert!((jobs[1]["period_s"].as_f64().unwrap() / 4522.7 - 1.0).abs() < 0.01, "{jobs}");
    assert_eq!(jobs[1]["next_phases"][2]["bytes"], 128.2e9);
}

#[test]
fn the_papers_are_reproduced_and_each_difference_has_a_cause() {
    let sandbox = Sandbox::empty();
    let report = sandbox.json("ebbtide reproduce --html papers.html");
    let papers = report["papers"].as_array().unwrap();
    let exhibits = Vec::from_iter(papers.iter().flat_map(|it| it["exhibits"].as_array().unwrap()));
    let reproduces =
        |title| exhibits.iter().find(|it| it["title"] == title).unwrap()["reproduces"] == true;
    assert!(
        papers.len() == 5
            && reproduces("Table 4: PerSched")
            && reproduces("Figure 12: partial striping")
    );
    assert!(!reproduces("Figure 11: full striping") && !reproduces("Table 4: the online policies"));
    assert!(exhibits.iter().all(|it| it["cause"] != "The cause is not known."), "{report}");
    assert!(sandbox.text("cat papers.html").contains(report["finding"].as_str().unwrap()));
}
