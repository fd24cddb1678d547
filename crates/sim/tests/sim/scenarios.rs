//! Reading scenarios, and what is drawn from their seeds.

use ebbtide_core::Seconds;
use ebbtide_sim::{Draft, PhaseRecord, presets, simulate};

use crate::support::*;

const FULL: &str = r#"[platform]
nodes = 640
node_bandwidth = "0.01 GB/s"

[storage]
bandwidth = "3 GB/s"
targets = 1
interference = 0.0

[[job]]
name = "T2"
count = 10
nodes = 64
processes = 64
start = "0 s"
compute = "76.8 s"
volume = "235.8 GB"
iterations = 20
targets = 1

[job.malleable]
max_nodes = 128
resize_cost = "1 s"
compute = [[64, "76.8 s"], [128, "41 s"]]
"#;

#[test]
fn copies_are_numbered_and_a_single_job_keeps_its_name() {
    let names = |settings| Vec::from_iter(run(FULL, settings).jobs.into_iter().map(|job| job.name));
    assert_eq!(names("job.T2.count=2"), ["T2-1", "T2-2"]);
    assert_eq!(names("job.*.count=1"), ["T2"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let untidy = FULL.replace("nodes", "Nodes").replace("[[job]]", "\n  [[ Job ]]  ");
    let untidy = format!("\u{feff}{}", untidy.replace("GB", " gb ").replace('\n', " \r\n"));
    let text = |file: &str| Draft::parse(source(file, "")).unwrap().text();
    assert_eq!(text(&untidy), text(FULL));
}

#[test]
fn the_recorded_text_gives_the_same_result() {
    let settings = "seed=7 horizon=2h compute_variation=0.3 policy=min-max threshold=1.1";
    let listed = jobs(&["repeat = true, phases = [{ volume = '1 GB' }, { compute = '9 s' }]"]);
    for name in presets::names().into_iter().chain([FULL.into(), listed]) {
        let draft = Draft::parse(source(&name, settings)).unwrap();
        let outcome = run(&name, settings);
        assert_eq!(run(&draft.text(), ""), outcome);
        assert_eq!(run(&draft.expanded_text().unwrap(), ""), outcome);
    }
}

#[test]
fn errors_point_at_the_line_and_suggest_the_fix() {
    for (old, new, place, advice) in [
        ("volume =", "volumn =", "17:1", "did you mean `volume`"),
        ("[storage]", "[storge]", "5:2", "did you mean `storage`"),
        ("[[job]]", "[job]", "10:1", "double brackets"),
        ("\"3 GB/s\"", "\"3 GB\"", "6:13", "a rate such as"),
        ("\"3 GB/s\"", "3", "6:13", "no unit"),
        ("\"3 GB/s\"", "\"0 GB/s\"", "6:13", "more than zero"),
        ("\"235.8 GB\"", "\"-1 GB\"", "17:10", "negative"),
        ("\"235.8 GB\"", "\"NaN GB\"", "17:10", "not a number"),
        ("volume = \"235.8 GB\"", "", "10:1", "give it a `volume`"),
        ("= 0.0\n", "= nan\n", "8:16", "from 0 to 100"),
        ("count = 10", "count = 0", "12:9", "from 1 to 100000"),
        ("count = 10", "count = 99999999999", "12:9", "from 1 to 100000"),
        ("count = 10", "count = 2.5", "12:9", "whole number"),
        ("iterations = 20", "", "10:1", "--horizon"),
        ("iterations = 20", "iterations = 1e11", "18:14", "lower `iterations`"),
        ("20\ntargets = 1", "20\ntargets = 2", "19:11", "raise `targets`"),
        ("iterations = 20", "phases = []", "18:10", "remove one"),
        ("max_nodes = 128", "max_nodes = 8", "21:1", "at least the job's 64"),
        ("[platform]", "version = 2\n[platform]", "1:11", "upgrade"),
        ("[platform]", "horizon = '1h'\nwarmup = '2h'\n[platform]", "2:10", "before the horizon"),
        ("[platform]", "[[background]]\nrate = '3 GB/s'\n[platform]", "1:1", "less than"),
        ("[platform]", "[[job]]\nname = 'T2-3'\nvolume = '1B'\n[platform]", "14:8", "rename"),
    ] {
        let error = load(&FULL.replacen(old, new, 1), "").unwrap_err();
        let is_clear = error.starts_with(&format!("test.toml:{place}: ")) && error.contains(advice);
        assert!(is_clear, "{new}: {error}");
    }
}

#[test]
fn a_bad_setting_is_named_in_place_of_a_line() {
    for (setting, advice) in [
        ("storage.bandwith=1GB/s", "did you mean `bandwidth`"),
        ("job.T3.nodes=4", "no such [[job]]"),
        ("background.1.rate=1GB/s", "there is no [[background]]"),
        ("job.1.nodes=-4", "whole number"),
        ("storage.bandwidth.x=1", "not a section"),
    ] {
        let error = load(FULL, setting).unwrap_err();
        assert!(
            error.starts_with(&format!("--set {setting}: ")) && error.contains(advice),
            "{error}"
        );
    }
}

fn phases(text: &str, settings: &str) -> Vec<PhaseRecord> {
    let (scenario, mut records) = (load(text, settings).unwrap(), Vec::new());
    simulate(&scenario, scenario.policy.build(&scenario.parameters), &mut records);
    records
}

#[test]
fn variation_has_the_stated_sensibility_and_keeps_the_mean() {
    let text = jobs(&["compute = '10 s', volume = '1 GB', iterations = 5000"]);
    let records = phases(&text, "compute_variation=0.5 volume_variation=0.2");
    let computes = records.windows(2).map(|pair| (pair[1].asked_at - pair[0].ended_at).0);
    let volumes = records.iter().map(|record| record.bytes.0);
    for (values, mean, sensibility) in
        [(Vec::from_iter(computes), 10.0, 0.5), (Vec::from_iter(volumes), 1e9, 0.2)]
    {
        let found = ebbtide_sim::sweep::Estimate::of(&values);
        close(found.mean / mean, 1.0, 0.01);
        close(1.0 - found.least / found.most, sensibility, 0.005);
    }
}

#[test]
fn a_job_draws_the_same_under_every_policy_and_beside_any_others() {
    let job = "name = 'a', compute = '3 s', volume = '2 GB', iterations = 20";
    let sizes = |text: &str, more: &str| {
        let records = phases(text, &format!("volume_variation=0.5 {more}"));
        let last = records.iter().map(|record| record.job).max().unwrap();
        Vec::from_iter(records.iter().filter(|it| it.job == last).map(|record| record.bytes))
    };
    let alone = sizes(&jobs(&[job]), "");
    assert_eq!(sizes(&jobs(&[&job.replace("'a'", "'b'"), job]), "policy=srpt"), alone);
    assert_ne!(sizes(&jobs(&[job]), "seed=2"), alone);
}

#[test]
fn random_starts_fill_their_window() {
    for (more, last) in [("random_start = true", 15.0), ("latest_start = '105 s'", 105.0)] {
        let job = format!("count = 500, start = '5 s', compute = '9 s', volume = '1 GB', {more}");
        let scenario = load(&jobs(&[&job]), "horizon=1h").unwrap();
        let starts = || scenario.jobs().iter().map(|job| job.start);
        close(starts().fold(Seconds::UNLIMITED, Seconds::min).0, 5.5, 0.5);
        close(starts().fold(Seconds::ZERO, Seconds::max).0, last - 0.5, 0.5);
    }
}

#[test]
fn generators_follow_their_recipes() {
    for seed in 1..20 {
        for (preset, nodes, longest) in [("intrepid", 40_960, 7500.0), ("mira", 49_152, 1875.0)] {
            let scenario = load(preset, &format!("seed={seed}")).unwrap();
            let jobs = scenario.jobs();
            assert!(jobs.len() >= 2 && jobs.iter().map(|job| job.nodes).sum::<u32>() == nodes);
            let steps = || jobs.iter().map(|job| job.steps[0]);
            assert!(
                steps().all(|it| it.compute.0 <= longest && (1e11..=35e12).contains(&it.volume.0))
            );
        }
        let mixed = load("mixed", &format!("seed={seed} generate.load=1.2")).unwrap();
        let period = |job: &ebbtide_sim::scenario::Job| job.period(&mixed.storage).0;
        let demand: f64 = mixed.jobs().iter().map(|job| job.steps[0].volume.0 / period(job)).sum();
        close(demand / mixed.storage.bandwidth.0, 1.2, 1e-3);
        assert_eq!(mixed.jobs().len(), 30);
        for job in mixed.jobs() {
            assert!((8..=512).contains(&job.nodes) && (29.9..3601.0).contains(&period(job)));
        }
    }
}
