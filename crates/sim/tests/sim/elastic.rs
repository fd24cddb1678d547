//! Malleable jobs under the elastic strategies.

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_sim::engine::Run;
use ebbtide_sim::{Observer, Outcome, simulate};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::{close, jobs, load, run};

const SOFT: &str = "name = 'soft', nodes = 10, compute = '100 s', volume = '10 GB', malleable = { max_nodes = 40 }";

#[test]
fn one_shift_parts_equal_jobs_for_good() {
    let [before, after] =
        ["none", "phase-shift"].map(|it| run("malleable-c", &format!("policy=none elastic={it}")));
    assert!(after.total_io_time_s <= 0.55 * before.total_io_time_s);
    assert_eq!((after.resizes, after.mean_phase_slowdown), (2, 1.0));
}

#[test]
fn jobs_of_different_periods_wait_less_and_coupled_ones_resize_less() {
    let [blocked, shifted, coupled] = ["none", "phase-shift", "period-couple"]
        .map(|it| run("malleable-d", &format!("elastic={it}")));
    assert!(blocked.total_wait_s > 0.0 && shifted.total_wait_s <= 0.44 * blocked.total_wait_s);
    assert!(coupled.total_wait_s <= 0.1 * blocked.total_wait_s);
    assert!(
        coupled.resizes < shifted.resizes && coupled.extra_node_hours > shifted.extra_node_hours
    );
}

#[test]
fn weighing_io_gets_more_work_done_with_less_waiting() {
    let [fair, speedup, io] =
        ["fair", "speedup", "io"].map(|it| run("malleable-four", &format!("elastic={it}")));
    assert!(io.work_per_s > fair.work_per_s.max(speedup.work_per_s));
    assert!(io.total_wait_s < fair.total_wait_s.min(speedup.total_wait_s));
    let lent = |outcome: &Outcome| {
        Vec::from_iter(outcome.jobs.iter().map(|job| (job.extra_node_hours / 4.0).round()))
    };
    assert_eq!(lent(&fair), [14.0, 14.0, 13.0, 13.0]);
    assert!(lent(&speedup)[2] < 3.0, "the job that scales worst gets next to nothing");
}

#[test]
fn lent_nodes_go_back_while_another_job_needs_them() {
    let guest = "nodes = 10, start = '20 s', compute = '30 s', volume = '1 kB', iterations = 1";
    let text = jobs(&[&format!("{SOFT}, iterations = 1"), guest]);
    let soft = &run(&text, "platform.nodes=20 elastic=fair").jobs[0];
    // 40 s of work on twice the nodes, 30 s on its own, 30 s on twice again, and the phase.
    close(soft.end_s.unwrap(), 20.0 + 30.0 + 15.0 + 10.0, 1e-5);
    close(soft.extra_node_hours * 3600.0, 10.0 * 45.0, 1e-3);
    close(soft.dilation, 75.0 / 110.0, 1e-6);
}

#[test]
fn a_malleable_job_learns_to_dodge_a_rigid_one() {
    let text = jobs(&[SOFT, "nodes = 10, compute = '100 s', volume = '10 GB'"]);
    let [rigid, elastic] = ["none", "phase-shift"].map(|it| {
        run(&text, &format!("platform.nodes=40 policy=none horizon=3h warmup=1h elastic={it}"))
    });
    assert_eq!((rigid.mean_phase_slowdown, elastic.mean_phase_slowdown), (2.0, 1.0));
}

#[test]
fn a_bad_profile_or_strategy_is_refused() {
    for (from, to, settings, cause) in [
        ("40 }", "9 }", "", "at least the job's 10 nodes"),
        ("40 }", "40, compute = [[20, '5 s'], [20, '6 s']] }", "", "twice"),
        ("", "", "elastic=fair+io", "combines with"),
        ("", "", "elastic=phase-shfit", "did you mean"),
    ] {
        let error =
            load(&jobs(&[&SOFT.replace(from, to)]), &format!("horizon=1h {settings}")).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

struct Census(u32);

impl Observer for Census {
    fn interval(&mut self, from: Seconds, to: Seconds, run: &Run) {
        self.0 = self.0.max(if to > from { run.nodes_in_use() } else { 0 });
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_combination_does_all_the_work_within_the_platform(
        tables in prop::collection::vec((1..8_u32, 0..200, 0..40, 1..20_u32, 1..12_u64, 0..4), 1..6),
        policy in select(PolicyName::CHOICES),
        avoid in select(&["none", "phase-shift", "period-couple"][..]),
        share in select(&["none", "fair", "speedup", "io"][..]),
        variation in select(&[0.0, 0.2][..]),
    ) {
        let table = |&(nodes, start, compute, volume, iterations, cost): &(u32, i32, i32, u32, u64, i32)| {
            let malleable = format!(", malleable = {{ max_nodes = 30, resize_cost = '{cost} s' }}");
            format!(
                "nodes = {nodes}, start = '{start} s', compute = '{compute} s', volume = '{volume} GB', iterations = {iterations}{}",
                if cost < 3 { &malleable } else { "" }
            )
        };
        let texts = Vec::from_iter(tables.iter().map(table));
        let settings = format!(
            "platform.nodes=40 platform.node_bandwidth=0.2GB/s policy={} elastic={avoid}+{share} compute_variation={variation}",
            policy.0
        );
        let scenario = load(&jobs(&Vec::from_iter(texts.iter().map(String::as_str))), &settings).unwrap();
        let mut census = Census(0);
        let outcome = simulate(&scenario, policy.1.build(&scenario.parameters), &mut census);
        prop_assert!(census.0 <= 40);
        for (job, table) in outcome.jobs.iter().zip(&tables) {
            prop_assert_eq!((job.phases, job.bytes), (table.4, f64::from(table.3) * 1e9 * table.4 as f64));
            prop_assert!(job.resizes <= 4 * table.4 + 30, "{} resizes", job.resizes);
        }
    }
}
