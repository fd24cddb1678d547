//! Caps, shares and brakes, on modelled mounts of 100 MiB/s.

use ebbtide_sim::Outcome;

use crate::support::*;

const MOUNTS: [&str; 3] = [
    "client.cache=none",
    "client.cache=page client.cache_size=2GiB client.latency=2ms client.queue=arrival",
    "client.cache=client client.cache_size=256MiB client.latency=2ms",
];
const WRITER: &str = "volume = '20 MiB', io = 'write-fsync'";

fn play(tables: &[&str], settings: &str) -> Outcome {
    let tables = Vec::from_iter(tables.iter().map(|it| format!("{WRITER}, {it}")));
    let text = jobs(&Vec::from_iter(tables.iter().map(String::as_str)));
    run(&text, &format!("storage.bandwidth=100MiB/s hints=false warmup=5s horizon=25s {settings}"))
}

/// In MiB/s: of the first job, and of all the others together.
fn rates(tables: &[&str], settings: &str) -> [f64; 2] {
    let rates =
        Vec::from_iter(play(tables, settings).jobs.iter().map(|it| it.bytes / 20.0 / 1_048_576.0));
    [rates[0], rates[1..].iter().sum()]
}

#[track_caller]
fn assert_near(value: f64, aim: f64, error: f64, mount: &str) {
    assert!((value / aim - 1.0).abs() <= error, "{value:.3} is not {aim} with {mount}");
}

#[test]
fn jobs_share_a_cap_equally() {
    for mount in MOUNTS {
        let [first, others] = rates(&["count = 4, processes = 2, limit = '40 MiB/s'"], mount);
        assert_near(first + others, 40.0, 0.03, mount);
        assert_near(first, 10.0, 0.05, mount);
    }
}

#[test]
fn what_one_job_leaves_of_a_cap_goes_to_the_others() {
    for mount in MOUNTS {
        let [first, others] = rates(
            &["count = 3, limit = '30 MiB/s', compute = '0.5 s', compute_variation = 0.9"],
            mount,
        );
        assert!((28.0..31.0).contains(&(first + others)), "{first} and {others} with {mount}");
    }
}

#[test]
fn a_share_is_kept_against_eight_rivals_and_costs_the_total_little() {
    for mount in MOUNTS {
        let [own, others] =
            rates(&["share = 0.5, processes = 2", "count = 8, processes = 2"], mount);
        assert_near(own / (own + others), 0.5, 0.08, mount);
        assert!(own + others > 90.0, "{own} and {others} with {mount}");
    }
}

#[test]
fn a_share_that_goes_unused_is_left_to_the_others() {
    for mount in MOUNTS {
        let [own, others] =
            rates(&["share = 0.8, compute = '3 s'", "count = 4, processes = 2"], mount);
        assert!(own >= 5.0 && own + others > 88.0, "{own} and {others} with {mount}");
    }
}

#[test]
fn bandwidth_goes_by_weight_whoever_came_first_and_a_light_job_alone_is_free() {
    for mount in MOUNTS {
        for (heavy, light) in
            [("weight = 3", "start = '1 s'"), ("start = '1 s'", "weight = 0.3333")]
        {
            let [heavy, light] = [heavy, light].map(|it| format!("processes = 2, {it}"));
            let [heavy, light] = rates(&[&heavy, &light], mount);
            assert_near(heavy / (heavy + light), 0.75, 0.08, mount);
        }
        assert_eq!(rates(&["weight = 0.01"], mount), rates(&["weight = 1"], mount));
    }
}

#[test]
fn a_job_in_the_background_takes_only_what_is_left() {
    for mount in MOUNTS {
        let [own, other] = rates(&["background = true, processes = 8", "processes = 2"], mount);
        assert!(
            own > 0.0 && other > 0.88 * rates(&["processes = 2"], mount)[0],
            "{own} and {other} with {mount}"
        );
        let [own, _] = rates(&["background = true, processes = 8", "compute = '3 s'"], mount);
        assert!(own > 75.0, "{own} with {mount}");
    }
}

#[test]
fn protect_relieves_logins_at_little_cost_and_leaves_a_harmless_hog_alone() {
    let play = |queue: &str, protect: bool| {
        let settings =
            format!("client.cache=none client.queue={queue} protect={protect} horizon=60s");
        let outcome = play(&["start = '4 s', processes = 4"], &settings);
        (outcome.login_slowdown.unwrap(), outcome.max_dilation)
    };
    let [(before, _), (after, dilation)] = [false, true].map(|it| play("arrival", it));
    assert!(
        before > 10.0 && after < before / 5.0 && dilation < 1.35,
        "{before} to {after} for {dilation}"
    );
    assert_eq!(play("fair", true), play("fair", false));
}
