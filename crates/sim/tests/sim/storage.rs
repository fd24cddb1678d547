//! The storage model and the results' definitions. A target moves 1 GB/s.

use crate::support::*;

#[test]
fn storage_is_shared_by_processes_up_to_the_node_bandwidth() {
    let text =
        jobs(&[&burst(0.0, 3.0, "processes = 3"), &burst(0.0, 2.0, "nodes = 2, processes = 1")]);
    assert_eq!(ends(&text, "policy=none"), [4.0, 5.0]);
    assert_eq!(ends(&text, "policy=none platform.node_bandwidth=0.5GB/s"), [6.0, 4.0]);
}

#[test]
fn a_phase_ends_when_its_slowest_target_does() {
    let text = jobs(&[&burst(0.0, 2.0, "processes = 2"), &burst(0.0, 5.0, "targets = 1")]);
    assert_eq!(ends(&text, "policy=none storage.targets=2"), [2.0, 6.0]);
}

#[test]
fn interference_bites_only_while_jobs_ask_for_too_much() {
    let text = jobs(&[&burst(0.0, 1.0, "count = 2")]);
    let with = |more: &str| ends(&text, &format!("storage.interference=0.5 {more}"));
    assert_eq!(with("policy=none"), [3.0, 3.0]);
    assert_eq!(with("policy=none platform.node_bandwidth=0.5GB/s"), [2.0, 2.0]);
    assert_eq!(with("policy=fcfs platform.node_bandwidth=0.8GB/s"), [1.25, 2.1875]);
}

const BUFFER: &str = "buffer.capacity=3GB buffer.bandwidth=4GB/s";

#[test]
fn a_buffer_absorbs_a_burst_drains_and_blocks_when_full() {
    let text = |gap| {
        jobs(&[&format!(
            "phases = [{{ volume = '6 GB' }}, {{ compute = '{gap} s', volume = '4 GB' }}]"
        )])
    };
    // 4 GB fill it in 1 s, and 2 GB follow as it drains. A gap of 1.5 s makes room for 2 GB.
    assert_eq!(ends(&text(1.5), BUFFER), [3.0 + 1.5 + 0.5 + 2.0]);
    assert_eq!(ends(&text(100.0), BUFFER), [3.0 + 100.0 + 1.0]);
    assert_eq!(run(&text(1.5), BUFFER).max_dilation, 1.0);
}

#[test]
fn a_job_finds_the_buffer_as_another_left_it() {
    let outcome = run(&jobs(&[&burst(0.0, 4.0, ""), &burst(1.0, 2.0, "")]), BUFFER);
    assert_eq!((outcome.jobs[1].io_time_s, outcome.jobs[1].dilation), (2.0, 4.0));
}

#[test]
fn background_load_takes_its_rate_whatever_the_policy() {
    let text = |load| jobs(&[&burst(0.0, 3.0, "")]) + &format!("background = [{{ {load} }}]");
    for policy in ["policy=none", "policy=auto"] {
        assert_eq!(ends(&text("rate = '0.75 GB/s'"), policy), [12.0]);
        assert_eq!(ends(&text("rate = '0.5 GB/s', start = '1 s', on = '2 s'"), policy), [4.0]);
        assert_eq!(ends(&text("rate = '0.5 GB/s', on = '1 s', off = '1 s'"), policy), [4.0]);
    }
}

#[test]
fn nobody_is_held_while_a_job_outside_would_take_the_gain() {
    let text = jobs(&[&burst(0.0, 2.0, "count = 2"), &burst(0.0, 1.0, "scheduled = false")]);
    assert_eq!(ends(&text, "policy=fcfs"), [4.0, 5.0, 3.0]);
    assert_eq!(ends(&text, "policy=fcfs sharing=exclusive"), [3.0, 5.0, 2.0]);
}

#[test]
fn allocation_goes_by_width_capacity_or_all() {
    let text = jobs(&[&burst(0.0, 25.0, "targets = 2")]);
    let width = |how| {
        let settings = format!("storage.targets=8 storage.capacity=20GB storage.allocation={how}");
        let job = run(&text, &settings).jobs.remove(0);
        close(job.io_time_s, 25.0 / f64::from(job.targets), 1e-9);
        job.targets
    };
    assert_eq!(["width", "1X", "2x", "all"].map(width), [2, 2, 3, 8]);
}

#[test]
fn placement_passes_over_targets_that_are_full() {
    let [big, small] = [9.0, 4.0].map(|size| burst(0.0, size, "targets = 1"));
    let settings = "policy=none storage.targets=2 storage.capacity=10GB";
    assert_eq!(ends(&jobs(&[&big, &small, &small]), settings), [9.0, 8.0, 8.0]);
    let error = load(&jobs(&[&big, &small, &small, &small]), settings).unwrap_err();
    assert!(
        error.starts_with("test.toml:5:") && error.contains("0 of 1 have that left"),
        "{error}"
    );
}

#[test]
fn a_part_done_phase_counts_at_the_horizon() {
    let text = jobs(&["count = 2, nodes = 4, compute = '6 s', volume = '2 GB'"]);
    let outcome = run(&text, "policy=fcfs horizon=9s platform.nodes=10");
    let job = &outcome.jobs[1];
    assert_eq!((job.io_time_s, job.wait_s, job.bytes, job.phases), (3.0, 2.0, 1e9, 0));
    close(job.dilation, 9.0 / 7.0, 1e-9);
    close(outcome.system_efficiency, 0.4 * 0.75 * (1.0 + 7.0 / 9.0), 1e-9);
    close(outcome.node_hours_lost, 4.0 * 2.0 / 3600.0, 1e-12);
    assert_eq!((outcome.phases, outcome.total_io_time_s), (1, 5.0));
}

#[test]
fn the_warm_up_is_left_out() {
    let text = jobs(&["count = 2, compute = '6 s', volume = '2 GB'"]);
    assert!(run(&text, "policy=fcfs horizon=90s").max_dilation > 1.02);
    let warm = run(&text, "policy=fcfs horizon=90s warmup=10s");
    assert_eq!((warm.max_dilation, warm.system_efficiency, warm.phases), (1.0, 0.75, 20));
}
