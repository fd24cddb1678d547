//! Jobs that follow plans, and those that don't.

use ebbtide_core::plan::{persched, search};
use ebbtide_core::{JobId, Seconds};
use ebbtide_sim::{PhaseRecord, Scenario, simulate};

use crate::support::{burst, close, jobs, load, play, run};

/// Between them they fill the storage.
const PAIR: &str = "count = 2, compute = '10 s', volume = '10 GB'";

fn phases(scenario: &Scenario, job: u32) -> Vec<PhaseRecord> {
    let mut records = Vec::new();
    simulate(scenario, scenario.policy.build(&scenario.parameters), &mut records);
    records.into_iter().filter(|record| record.job == JobId(job)).collect()
}

/// These jobs, made to follow the plan for others of the same names.
fn following(planned: &[&str], real: &[&str], settings: &str) -> Scenario {
    let settings = format!("policy=periodic horizon=2000s {settings}");
    let problem = load(&jobs(planned), &settings).unwrap().problem();
    let plan = persched::plan(&problem, &Default::default()).unwrap().plan.unwrap();
    let mut scenario = load(&jobs(real), &settings).unwrap();
    scenario.follow(problem, plan).unwrap();
    scenario
}

#[test]
fn a_plan_gives_its_figures_even_where_sharing_would_cost() {
    for preset in ["jupiter-2", "jupiter-7"] {
        let scenario =
            load(preset, "policy=periodic horizon=30d storage.interference=0.1").unwrap();
        let problem = scenario.problem();
        let planned =
            search::plan(&problem, &Default::default()).unwrap().plan.unwrap().figures(&problem);
        let outcome = play(&scenario);
        close(outcome.system_efficiency / planned.system_efficiency, 1.0, 1e-3);
        close(outcome.max_dilation / planned.max_dilation, 1.0, 2e-3);
    }
}

#[test]
fn a_given_plan_is_followed_though_it_is_poor() {
    let planned = [
        "name = 'a', compute = '10 s', volume = '1 GB'",
        "name = 'b', compute = '14 s', volume = '1 GB'",
    ];
    let mut scenario = load(&jobs(&planned), "policy=periodic horizon=15000s").unwrap();
    let problem = scenario.problem();
    let plan = persched::plan(&problem, &persched::Settings { span: 1.0, ..Default::default() });
    scenario.follow(problem, plan.unwrap().plan.unwrap()).unwrap();
    close(play(&scenario).jobs[0].dilation, 15.0 / 11.0, 2e-3);
}

#[test]
fn a_job_outside_the_plan_gets_only_what_is_left() {
    let planned = "name = 'a', compute = '10 s', volume = '10 GB'";
    let scenario = following(&[planned], &[planned, &burst(5.0, 12.0, "name = 'b'")], "");
    assert_eq!(play(&scenario).jobs[0].dilation, 1.0);
    close(phases(&scenario, 1)[0].ended_at.0, 27.0, 1e-6);
}

#[test]
fn a_full_plan_starves_nobody() {
    let outcome =
        run(&jobs(&[PAIR, &burst(100.0, 1.0, "name = 'b'")]), "policy=periodic horizon=1000s");
    assert!(outcome.jobs[2].wait_s > 0.0 && outcome.jobs[2].end_s.unwrap() < 150.0);
    assert!(outcome.jobs[0].dilation < 1.05);
}

#[test]
fn an_unused_slot_is_lent() {
    let [a, b] =
        ["a", "b"].map(|name| format!("name = '{name}', compute = '10 s', volume = '10 GB'"));
    let absent = "name = 'b', compute = '1000 s', volume = '10 GB'";
    let small = "name = 'b', compute = '10 s', volume = '1 GB'";
    for real in [absent, small] {
        let scenario = following(&[&a, &b], &[&a, real, &burst(40.0, 5.0, "name = 'c'")], "");
        // Otherwise it would wait for 20 s, until the plan was set aside.
        assert!(phases(&scenario, 2)[0].ended_at < Seconds(58.0));
    }
}

#[test]
fn the_plan_is_made_again_when_a_job_comes_and_when_it_goes() {
    let guest =
        "name = 'guest', start = '500 s', iterations = 20, compute = '10 s', volume = '10 GB'";
    let scenario = load(&jobs(&[PAIR, guest]), "policy=periodic horizon=2000s").unwrap();
    let phases = phases(&scenario, 0);
    for (from, to, each) in [(100.0, 500.0, 20.0), (600.0, 1000.0, 30.0), (1300.0, 2000.0, 20.0)] {
        let count = phases.iter().filter(|it| (from..to).contains(&it.ended_at.0)).count();
        close(count as f64, (to - from) / each, 1.5);
    }
}

#[test]
fn jobs_that_drift_do_about_as_well_as_online() {
    let [planned, online] = ["periodic", "auto"].map(|policy| {
        run(
            "jupiter-3",
            &format!("policy={policy} horizon=3d compute_variation=0.3 volume_variation=0.3"),
        )
    });
    close(planned.system_efficiency / online.system_efficiency, 1.0, 0.02);
    close(planned.max_dilation / online.max_dilation, 1.0, 0.03);
}

#[test]
fn no_slot_holds_a_phase_beyond_max_wait() {
    let tables = ["count = 3, compute = '1 s', volume = '10 GB'"];
    let longest = |settings| {
        let scenario = following(&tables, &tables, settings);
        phases(&scenario, 0).iter().map(|phase| phase.wait.0).fold(0.0, f64::max)
    };
    assert!(longest("") > 15.0 && longest("max_wait=5s") <= 5.0 + 1e-6);
}
