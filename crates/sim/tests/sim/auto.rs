//! The default policy against no coordination. The `auto` benchmark does this at length.

use ebbtide_sim::bounds::Bounds;

use crate::support::*;

/// The worst job's dilation and the system efficiency, each against `none`.
fn against_none(text: &str, settings: &str) -> (f64, f64) {
    let [with, without] =
        ["auto", "none"].map(|name| run(text, &format!("{settings} policy={name}")));
    (with.worst_against(&without), with.system_efficiency / without.system_efficiency)
}

#[test]
fn it_nears_the_bound_on_jupiter_and_leaves_no_job_worse_off() {
    for set in (1..=10).map(|set| format!("jupiter-{set}")) {
        let scenario = load(&set, "").unwrap();
        let share = play(&scenario).system_efficiency / Bounds::of(&scenario).efficiency_bound;
        assert!(share >= 0.985 && against_none(&set, "").0 <= 1.01, "{set}: {share}");
    }
}

#[test]
fn it_gains_on_generated_workloads_and_leaves_no_job_worse_off() {
    for (preset, settings, least) in [
        ("mixed", "", 1.02),
        ("mixed", "generate.load=1.2 hints=false", 1.02),
        ("mira", "generate.speed=8 horizon=10d", 0.998),
    ] {
        let (worst, gain) = against_none(preset, settings);
        assert!(worst <= 1.01 && gain >= least, "{preset} {settings}: {worst} {gain}");
    }
}

#[test]
fn a_job_that_cannot_fill_the_storage_starts_in_time() {
    let text = jobs(&[&burst(0.0, 1.0, "count = 3")]);
    assert_eq!(ends(&text, "platform.node_bandwidth=0.5GB/s policy=none"), [3.0, 3.0, 3.0]);
    // Taken strictly in turn, the third would end at 4 s.
    assert_eq!(ends(&text, "platform.node_bandwidth=0.5GB/s"), [2.0, 2.96, 3.04]);
}

#[test]
fn a_first_phase_of_unknown_size_is_not_starved_under_overload() {
    let (worst, _) = against_none("jupiter-2", "hints=false random_start=true");
    assert!(worst <= 1.01, "{worst}");
}

#[test]
fn it_gains_where_targets_overlap_in_part_whether_or_not_writers_keep_step() {
    let striped = "storage.targets=8 storage.bandwidth=25GB/s generate.striped=true horizon=2d";
    // Overloaded and with no sizes known, a job can still lose, as the manual says.
    for (more, most, least) in [
        ("", 1.01, 1.01),
        ("storage.lockstep=true", 1.01, 1.005),
        ("hints=false generate.load=1.2", 1.06, 1.0),
    ] {
        let (worst, gain) = against_none("mixed", &format!("{striped} {more}"));
        assert!(worst <= most && gain >= least, "{more}: {worst} {gain}");
    }
    for workload in (1..=12).map(|number| format!("w{number}")) {
        assert!(against_none(&workload, "").0 <= 1.0 + 1e-9, "{workload}");
    }
}

#[test]
fn jobs_that_leave_early_do_not_make_the_rest_late() {
    // The first ends at 10 s, 90 s ahead of plain sharing. Were its share then forgotten, the other
    // nine would seem overdue, and keep a newcomer waiting.
    let text = jobs(&[&burst(0.0, 10.0, "count = 10"), &burst(85.0, 0.1, "name = 'late'")]);
    let (worst, _) = against_none(&text, "");
    assert!(worst <= 1.0 + 1e-9, "{worst}");
}

#[test]
fn a_size_that_is_far_too_large_costs_its_job_a_quarter_at_most() {
    let check = |job: String, rivals: String, settings: &str| {
        let text =
            jobs(&[&job, &format!("volume = '2 GB', iterations = 40, processes = 2, {rivals}")]);
        let [with, without] = ["auto", "none"]
            .map(|policy| run(&text, &format!("{settings} policy={policy}")).jobs[0].dilation);
        assert!(with / without <= 1.25, "{} for {text}", with / without);
    };
    for (size, delay) in [(0.75, 0.0), (2.0, 0.7), (10.0, 3.1), (200.0, 1.9), (1e6, 10.0)] {
        for (count, processes) in [(1, 1), (1, 2), (3, 4), (2, 16), (8, 1)] {
            let hinted = format!(
                "volume = '0.5 GB', compute = '0.3 s', iterations = 3, phase_size = '{size} GB'"
            );
            check(
                format!("start = '{delay} s', processes = {processes}, {hinted}"),
                format!("count = {count}"),
                "",
            );
            // The job's first phase, which it has alone, makes the forecast of the others too large.
            let first = f64::min(size, 10.0);
            let later =
                format!("{{ compute = '{delay} s', volume = '0.5 GB' }}, {{ volume = '0.1 GB' }}");
            let shrunk =
                format!("processes = {processes}, phases = [{{ volume = '{first} GB' }}, {later}]");
            check(shrunk, format!("count = {count}, start = '{first} s'"), "hints=false");
        }
    }
}

#[test]
fn a_narrow_job_still_goes_through_a_young_one_whose_size_is_a_hint() {
    let big = burst(0.0, 5.0, "processes = 8, phase_size = '5 GB'");
    let ends = ends(&jobs(&[&big, &burst(1.0, 0.4, "")]), "");
    assert_eq!(ends, [5.4, 1.4]);
}

#[test]
fn narrow_newcomers_that_follow_each_other_share_one_budget() {
    let narrow = "count = 2, volume = '2 GB', iterations = 40, processes = 2";
    let ends = ends(&jobs(&[&burst(0.0, 0.75, "processes = 16"), narrow]), "hints=false");
    assert!(ends[0] < 5.0, "{ends:?}");
}

#[test]
fn a_writer_runs_ahead_or_keeps_step_alike_with_coordination_and_without() {
    // The wide job has 1 GB for each target. It shares the first from the start, and the second from 1 s on.
    let text = jobs(&[
        &burst(0.0, 1.0, "targets = 1"),
        &burst(1.0, 1.0, "targets = 1"),
        &burst(0.0, 2.0, "processes = 2"),
    ]);
    let ends = |policy, lockstep| {
        ends(&text, &format!("storage.targets=2 policy={policy} storage.lockstep={lockstep}"))
    };
    assert_eq!([ends("none", false), ends("fcfs", false)], [[2.0, 2.0, 2.0], [1.0, 2.0, 2.0]]);
    assert_eq!([ends("none", true), ends("fcfs", true)], [[2.0, 2.5, 2.0], [1.0, 3.0, 2.0]]);
}
