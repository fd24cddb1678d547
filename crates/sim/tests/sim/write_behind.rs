//! Jobs that write to their nodes' own storage, and drain it while they compute.

use ebbtide_core::policy::PolicyName;
use ebbtide_sim::bounds::Bounds;

use crate::support::*;

const BEHIND: &str = "write_behind=true platform.local_bandwidth=10GB/s";
/// Each phase takes 10 s on the shared storage, and 1 s on the local.
const STEADY: &str = "compute = '100 s', volume = '10 GB', iterations = 3";

fn policies() -> impl Iterator<Item = &'static str> {
    PolicyName::CHOICES.iter().map(|it| it.0).filter(|name| *name != "none")
}

#[test]
fn a_job_is_blocked_for_its_local_writes_and_its_final_drain() {
    let job = run(&jobs(&[STEADY]), BEHIND).jobs.remove(0);
    assert_eq!((job.end_s, job.io_time_s, job.dilation), (Some(313.0), 13.0, 1.0));
    assert_eq!((job.phases, job.bytes, job.local_bytes_per_node), (3, 30e9, Some(10e9)));
    // The drain goes on during the computing that ends the job.
    let ending = "phases = [{ volume = '10 GB' }, { compute = '4 s' }]";
    assert_eq!(ends(&jobs(&[ending]), BEHIND), [11.0]);
}

#[test]
fn a_job_waits_while_its_local_storage_is_full() {
    let text = jobs(&["volume = '10 GB', iterations = 5, nodes = 2"]);
    // With room for two, the storage never rests after the first. With room for one, they alternate.
    for (capacity, end, used) in [("1TB", 50.5, 10e9), ("7GB", 52.5, 5e9)] {
        let job =
            run(&text, &format!("{BEHIND} platform.local_capacity={capacity}")).jobs.remove(0);
        assert_eq!(
            (job.end_s, job.dilation, job.local_bytes_per_node),
            (Some(end), 1.0, Some(used))
        );
    }
}

#[test]
fn a_job_writes_directly_if_its_local_storage_is_too_small_or_slower() {
    let text = jobs(&[STEADY, STEADY]);
    for disk in ["local_capacity=9GB", "local_bandwidth=500MB/s"] {
        let settings = format!("{BEHIND} platform.{disk}");
        assert_eq!(ends(&text, &settings), ends(&text, ""), "{disk}");
        assert_eq!(run(&text, &settings).jobs[0].local_bytes_per_node, Some(0.0));
    }
    // A phase that is too large waits for the one before it to land.
    let growing = "phases = [{ volume = '5 GB' }, { volume = '20 GB' }, { compute = '9 s' }]";
    assert_eq!(ends(&jobs(&[growing]), &format!("{BEHIND} platform.local_capacity=9GB")), [34.5]);
}

#[test]
fn four_jobs_that_collide_hardly_take_longer_than_their_computing() {
    let text =
        jobs(&["count = 4, nodes = 4, compute = '100 s', volume = '17.5 GB', iterations = 20"]);
    let longest = |settings: &str| ends(&text, settings).into_iter().fold(0.0, f64::max) / 2017.5;
    for policy in policies() {
        let (behind, direct) =
            (longest(&format!("{BEHIND} policy={policy}")), longest(&format!("policy={policy}")));
        assert!(behind < 1.05 && direct > 1.15, "{policy}: {behind} and {direct}");
    }
}

#[test]
fn a_direct_writer_is_not_slowed_by_drains() {
    let text = jobs(&[
        "write_behind = false, compute = '37 s', volume = '4 GB', iterations = 40",
        "count = 3, nodes = 4, compute = '100 s', volume = '20 GB', iterations = 20",
    ]);
    for seed in 1..=3 {
        let slowdowns = |policy: &str| {
            let settings = format!("{BEHIND} policy={policy} seed={seed} compute_variation=0.2");
            let jobs = run(&text, &settings).jobs;
            (jobs[0].io_time_s / 160.0, jobs[1..].iter().map(|it| it.dilation).fold(0.0, f64::max))
        };
        let plain = slowdowns("none");
        assert!(plain.0 > 2.0, "{plain:?}");
        for policy in policies() {
            let (writer, drainers) = slowdowns(policy);
            assert!(writer < 1.3 && drainers < 1.05, "{policy}: {writer} and {drainers}");
        }
    }
}

#[test]
fn a_drain_stops_giving_way_in_time_for_the_next_phase() {
    let text = jobs(&[
        "write_behind = false, volume = '1 TB', iterations = 1",
        "compute = '60 s', volume = '1 GB', iterations = 9",
    ]);
    let job = run(&text, &format!("{BEHIND} policy=srpt")).jobs.remove(1);
    // Its nine local writes, and then two generations that are still pending.
    close(job.io_time_s, 0.9 + 2.0, 1e-6);
}

#[test]
fn no_policy_beats_the_bounds_or_a_job_alone() {
    let variants = [
        "",
        "storage.targets=4 generate.striped=true",
        "hints=false sharing=exclusive",
        "max_wait=5s keep_started=true volume_variation=0.9 platform.local_capacity=200MB",
        "warmup=10min generate.load=1.5",
    ];
    for (seed, more) in variants.into_iter().enumerate() {
        for (policy, _) in PolicyName::CHOICES {
            let settings = format!("{BEHIND} horizon=1h seed={seed} policy={policy} {more}");
            let scenario = load("mixed", &settings).unwrap();
            let (outcome, bounds) = (play(&scenario), Bounds::of(&scenario));
            assert!(outcome.system_efficiency <= bounds.efficiency_bound * 1.001, "{settings}");
            assert!(outcome.max_dilation >= bounds.dilation_floor * 0.999, "{settings}");
            assert!(outcome.jobs.iter().all(|job| job.dilation > 0.999), "{settings}");
        }
    }
}

#[test]
fn what_is_not_modelled_is_refused_at_its_place() {
    let refusal = |job: &str, more: &str| {
        let platform = "platform = { local_bandwidth = '2 GB/s', node_bandwidth = '1 GB/s' }\n";
        let text = jobs(&[&format!("{STEADY}, {job}")]) + if more == "-" { "" } else { platform };
        load(&text, more.trim_matches('-')).unwrap_err()
    };
    for (job, settings, cause) in [
        ("write_behind = true", "-", "local_bandwidth"),
        ("write_behind = true", "buffer.capacity=1TB", "[buffer]"),
        ("write_behind = true", "client.cache=none", "[client]"),
        ("write_behind = true, io = 'read'", "", "reads"),
        ("write_behind = true, malleable = { max_nodes = 2 }", "", "resizing"),
        ("write_behind = 'yes'", "", "expected a boolean"),
    ] {
        let error = refusal(job, settings);
        assert!(error.contains(cause) && error.contains("test.toml:2:"), "{error}");
    }
    for key in ["local_bandwidth=0", "local_bandwidth=2GB", "local_capacity=-1GB"] {
        let error = refusal("write_behind = true", &format!("platform.{key}"));
        assert!(error.contains(key), "{error}");
    }
    // The default for all jobs passes over one that reads.
    assert_eq!(ends(&jobs(&[&format!("{STEADY}, io = 'read'")]), BEHIND), [330.0]);
}
