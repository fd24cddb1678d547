//! The planners and the checker.

use ebbtide_core::plan::persched::{self, Goal};
use ebbtide_core::plan::{Figures, Plan, PlanFile, Problem, check, search};
use ebbtide_core::{Rate, Seconds};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{close, expected, jobs, load};

fn problem(text: &str, settings: &str) -> Problem {
    load(text, &format!("horizon=1h {settings}")).unwrap().problem()
}

#[track_caller]
fn checked(problem: &Problem, plan: Option<Plan>) -> Figures {
    let plan = plan.unwrap();
    check(problem, &plan).unwrap();
    plan.figures(problem)
}

fn twins() -> Problem {
    problem(&jobs(&["count = 2, compute = '3 s', volume = '1 GB'"]), "")
}

#[test]
fn persched_matches_its_authors_program() {
    for row in expected("persched.csv") {
        let [min_period, efficiency, dilation] = [1, 2, 3].map(|at| row[at].parse().unwrap());
        let problem = problem(&format!("jupiter-{}", row[0]), "");
        let settings = persched::Settings { min_period: Seconds(min_period), ..Default::default() };
        let figures = checked(&problem, persched::plan(&problem, &settings).unwrap().plan);
        close(figures.system_efficiency, efficiency, 1e-4);
        close(figures.max_dilation, dilation, 1e-3);
    }
}

#[test]
fn jobs_that_can_dovetail_lose_nothing() {
    let problem = twins();
    let theirs = persched::plan(&problem, &Default::default()).unwrap().plan;
    for plan in [theirs, search::plan(&problem, &Default::default()).unwrap().plan] {
        let figures = checked(&problem, plan);
        close(figures.system_efficiency, 0.75, 1e-6);
        close(figures.max_dilation, 1.0, 1e-6);
    }
}

#[test]
fn persched_takes_the_best_period_for_its_goal() {
    let problem = problem("jupiter-3", "");
    let [efficient, fair] = [Goal::Efficiency, Goal::Dilation].map(|goal| {
        let settings = persched::Settings { goal, span: 3.0, step: 0.05, ..Default::default() };
        persched::plan(&problem, &settings).unwrap()
    });
    let tried = efficient.tried;
    close(tried[1].period_s / tried[0].period_s, 1.05, 1e-9);
    assert!(tried.iter().all(|it| it.period_s <= tried[0].period_s * 3.0));
    let [efficient, fair] = [efficient.plan, fair.plan].map(|plan| checked(&problem, plan));
    assert!(tried.iter().all(|it| it.max_dilation >= fair.max_dilation));
    assert!(efficient.system_efficiency > fair.system_efficiency);
}

#[test]
fn the_search_beats_persched_at_no_worse_a_dilation() {
    for (preset, settings, gain) in [("jupiter-4", "", 1.002), ("mira", "generate.speed=8", 1.02)] {
        let problem = problem(preset, settings);
        let found = search::plan(&problem, &Default::default()).unwrap();
        let (ours, theirs) = (checked(&problem, found.plan), found.persched.unwrap());
        assert!(ours.system_efficiency >= theirs.system_efficiency * gain, "{ours:?} {theirs:?}");
        assert!(ours.max_dilation <= theirs.max_dilation * (1.0 + 1e-9));
    }
}

#[test]
fn a_looser_limit_buys_efficiency_and_one_out_of_reach_gives_the_fairest_plan() {
    let busy = "count = 2, nodes = 1, compute = '1 s', volume = '3 GB'";
    let problem = problem(&jobs(&[busy, "nodes = 50, compute = '4 s', volume = '2 GB'"]), "");
    let [impossible, tight, loose] = [1.1, 2.0, 3.0].map(|limit| {
        let settings = search::Settings { max_dilation: Some(limit), ..Default::default() };
        checked(&problem, search::plan(&problem, &settings).unwrap().plan)
    });
    close(impossible.max_dilation, problem.dilation_floor(), 0.02);
    assert!(tight.max_dilation <= 2.0 + 1e-9 && loose.max_dilation <= 3.0 + 1e-9);
    assert!(loose.system_efficiency > tight.system_efficiency * 1.2);
}

#[test]
fn the_checker_names_each_broken_rule() {
    let problem = twins();
    let plan = persched::plan(&problem, &Default::default()).unwrap().plan.unwrap();
    type Change = fn(&mut Problem, &mut Plan);
    let changes: [(Change, &str); 8] = [
        (|_, plan| plan.instances[1] = plan.instances[0].clone(), "the jobs ask for 1.86 GiB/s"),
        (|_, plan| plan.instances[1].clear(), "has no instance"),
        (|_, plan| plan.instances[0][0].transfers[0].end_s -= 0.01, "moves 944 MiB"),
        (|_, plan| plan.instances[0][0].transfers[0].bytes_per_s = f64::NAN, "has a rate"),
        (|_, plan| plan.instances[0][0].compute_start_s += 0.5, "while it computes"),
        (|_, plan| plan.period = plan.period * 0.9, "not done when its next period"),
        (|problem, _| problem.jobs[0].rate = Rate(5e8), "has a rate"),
        (|problem, _| problem.bandwidths[0] = Rate(9e8), "the jobs ask for 954 MiB/s"),
    ];
    for (change, cause) in changes {
        let (mut problem, mut plan) = (problem.clone(), plan.clone());
        change(&mut problem, &mut plan);
        let flaw = PlanFile::new(&problem, plan).unwrap_err().to_string();
        assert!(flaw.contains(cause), "{flaw}");
    }
}

#[test]
fn a_plan_too_large_to_follow_is_refused() {
    let tables = ["compute = '1 ms', volume = '1 kB'", "compute = '10 h', volume = '1 GB'"];
    let error = search::plan(&problem(&jobs(&tables), ""), &Default::default()).err().unwrap();
    assert!(error.to_string().contains("job \"job1\" repeats every"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn plans_are_valid_and_within_the_bounds(
        tables in prop::collection::vec((1..20, 0..30, 1..40, 1..4), 1..6),
        done in 0.0..1.0,
    ) {
        let table = |(nodes, compute, volume, targets): &(_, _, _, _)| {
            format!("nodes = {nodes}, compute = '{compute} s', volume = '{volume} GB', targets = {targets}")
        };
        let tables = Vec::from_iter(tables.iter().map(table));
        let text = jobs(&Vec::from_iter(tables.iter().map(String::as_str)));
        let problem = problem(&text, "storage.targets=3 platform.node_bandwidth=0.3GB/s");
        let settings = persched::Settings { step: 0.1, ..Default::default() };
        let quick = search::plan_from(&problem, problem.jobs.iter().map(|it| it.period() * done).collect());
        prop_assert!(quick.is_some());
        for plan in quick.into_iter().chain(persched::plan(&problem, &settings).unwrap().plan) {
            let figures = checked(&problem, Some(plan));
            prop_assert!(figures.max_dilation >= problem.dilation_floor() * (1.0 - 1e-6));
            let bound = problem.efficiency_bound(figures.max_dilation * (1.0 + 1e-6));
            prop_assert!(figures.system_efficiency <= bound * (1.0 + 1e-6));
        }
    }
}
