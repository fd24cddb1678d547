//! Each policy's order, in cases small enough to work out on paper. Storage moves 1 GB/s.

use crate::support::*;

#[test]
fn interrupt_serves_the_latest_request() {
    let text = jobs(&[&burst(0.0, 3.0, ""), &burst(1.0, 3.0, ""), &burst(2.0, 3.0, "")]);
    assert_eq!(ends(&text, "policy=interrupt"), [9.0, 7.0, 5.0]);
    assert_eq!(ends(&text, "policy=interrupt keep_started=true"), [3.0, 9.0, 6.0]);
}

#[test]
fn calciom_follows_its_objective_for_any_number_of_jobs() {
    let text = jobs(&[
        &burst(0.0, 4.0, "nodes = 100"),
        &burst(1.0, 1.0, "nodes = 1"),
        &burst(1.0, 2.0, "nodes = 200"),
    ]);
    assert_eq!(ends(&text, "policy=calciom"), [6.0, 7.0, 3.0]);
    assert_eq!(ends(&text, "policy=calciom objective=slowdown"), [7.0, 2.0, 4.0]);
}

#[test]
fn calciom_lets_jobs_overlap_where_there_is_room() {
    let text = jobs(&[&burst(0.0, 1.0, ""), &burst(1.0, 1.0, "")]);
    assert_eq!(ends(&text, "policy=calciom platform.node_bandwidth=0.5GB/s"), [2.0, 3.0]);
}

#[test]
fn a_phase_in_rounds_is_interrupted_only_between_them() {
    let with_b_at = |start| {
        ends(&jobs(&[&burst(0.0, 4.0, "rounds = 4"), &burst(start, 0.5, "")]), "policy=srpt")
    };
    assert_eq!([0.25, 2.75, 3.25].map(with_b_at), [[4.5, 1.5], [4.5, 3.5], [4.0, 4.5]]);
}

#[test]
fn round_robin_favours_the_job_whose_last_phase_is_longest_ago() {
    let twice = |gap| {
        format!("phases = [{{ volume = '1 GB' }}, {{ compute = '{gap} s', volume = '2 GB' }}]")
    };
    // The second job comes back first, at 5 s, and the first interrupts it at 6 s.
    let text = jobs(&[&twice(5), &twice(3)]);
    assert_eq!(ends(&text, "policy=round-robin"), [8.0, 9.0]);
    assert_eq!(ends(&text, "policy=round-robin keep_started=true"), [9.0, 7.0]);
}

/// At 2 s the first job is on time, the second has had nothing since 1 s, and the third has just
/// asked. By nodes × compute ÷ volume they rank third, first, second.
fn three_jobs() -> String {
    jobs(&[
        "nodes = 8, compute = '0.5 s', volume = '4 GB', iterations = 1",
        "nodes = 1, compute = '1 s', volume = '2 GB', iterations = 1",
        "nodes = 8, compute = '2 s', volume = '1 GB', iterations = 1",
    ])
}

#[test]
fn min_dilation_ranks_all_jobs_afresh_at_each_event() {
    // At 4 s the third job has a dilation of 2, and the first of 2 as well, having asked earlier.
    assert_eq!(ends(&three_jobs(), "policy=min-dilation"), [6.5, 4.0, 7.5]);
}

#[test]
fn min_dilation_keeps_its_order_in_a_long_line() {
    let late = (1..=20).map(|rank| {
        format!("compute = '{rank} s', start = '{} s', volume = '1 GB', iterations = 1", 20 - rank)
    });
    let late = Vec::from_iter(late.rev());
    // All ask at 20 s. After the first, those that have computed least are slowed most.
    let expected = [21].into_iter().chain((22..=40).rev()).map(f64::from);
    assert_eq!(
        ends(&jobs(&Vec::from_iter(late.iter().map(String::as_str))), "policy=min-dilation"),
        Vec::from_iter(expected)
    );
}

#[test]
fn min_max_is_max_syseff_until_a_job_passes_the_threshold() {
    assert_eq!(ends(&three_jobs(), "policy=max-syseff"), [5.5, 7.5, 3.0]);
    assert_eq!(ends(&three_jobs(), "policy=min-max threshold=100"), [5.5, 7.5, 3.0]);
    assert_eq!(ends(&three_jobs(), "policy=min-max threshold=2.5"), [7.5, 5.0, 3.0]);
    assert_eq!(ends(&three_jobs(), "policy=min-max threshold=1"), [6.5, 4.0, 7.5]);
}

#[test]
fn set_10_serialises_within_a_group_and_weights_groups_tenfold() {
    let fast = "start = '90 s', compute = '10 s', volume = '10 GB', iterations = 1";
    let slow = "compute = '100 s', volume = '3 GB', iterations = 1";
    let text = jobs(&[slow, fast, fast]);
    assert_eq!(ends(&text, "policy=set-10"), [123.0, 111.0, 122.0]);
    assert_eq!(run(&text, "policy=set-10").jobs[0].wait_s, 0.0);
    assert_eq!(ends(&text, "policy=set-10 sharing=exclusive"), [123.0, 110.0, 120.0]);
}

#[test]
fn without_hints_sizes_come_from_earlier_phases() {
    let text = jobs(&[&burst(0.0, 0.2, ""), &burst(0.0, 0.1, "")]);
    assert_eq!(ends(&text, "policy=sjf"), [0.3, 0.1]);
    assert_eq!(ends(&text, "policy=sjf hints=false"), [0.2, 0.3]);
}

#[test]
fn max_wait_frees_a_starved_job() {
    let text = jobs(&["volume = '1 GB'", &burst(0.0, 2.0, "")]);
    let starved = run(&text, "policy=sjf horizon=100s");
    assert_eq!((starved.max_dilation, starved.jobs[1].wait_s), (f64::INFINITY, 100.0));
    let freed = run(&text, "policy=sjf horizon=100s max_wait=10s");
    assert_eq!((freed.jobs[1].wait_s, freed.jobs[1].end_s), (10.0, Some(14.0)));
}
