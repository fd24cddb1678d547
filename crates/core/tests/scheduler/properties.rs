//! What must hold for any jobs.

use ebbtide_core::policy::PolicyName;
use ebbtide_core::{Rules, Seconds, Sharing};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use crate::rig::{Job, MB, run, run_asking};

fn jobs() -> impl Strategy<Value = Vec<Job>> {
    let phases = prop::collection::vec((0.0..5.0, MB..400.0 * MB), 1..6);
    let demand = prop_oneof![Just(f64::INFINITY), 10.0 * MB..150.0 * MB];
    let targets = subsequence(vec![0, 1, 2], 1..=3).prop_shuffle();
    let job = (phases, 1..16u32, demand, targets, any::<bool>()).prop_map(
        |(phases, processes, demand, targets, hints)| Job {
            phases,
            processes,
            demand,
            targets,
            hints,
            slack: None,
        },
    );
    prop::collection::vec(job, 1..8)
}

/// Some of them have their phases deferred.
fn with_drains() -> impl Strategy<Value = Vec<Job>> {
    (jobs(), prop::collection::vec(prop::option::of(0.0..6.0), 8)).prop_map(|(jobs, slacks)| {
        jobs.into_iter().zip(slacks).map(|(job, slack)| Job { slack, ..job }).collect()
    })
}

fn policy() -> impl Strategy<Value = PolicyName> {
    select(PolicyName::CHOICES).prop_map(|(_, policy)| policy)
}

fn rules() -> impl Strategy<Value = Rules> {
    let max_wait = prop_oneof![Just(f64::INFINITY), 0.0..4.0];
    (select(Sharing::CHOICES), any::<bool>(), max_wait).prop_map(
        |((_, sharing), keep_started, max_wait)| Rules {
            sharing,
            keep_started,
            max_wait: Seconds(max_wait),
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn under_fill_nobody_waits_while_its_storage_idles(jobs in jobs(), policy in policy(), rules in rules()) {
        let outcome = run(policy, Rules { sharing: Sharing::Fill, ..rules }, &jobs);
        prop_assert_eq!(outcome.wasted, 0.0);
    }

    #[test]
    fn grants_never_exceed_the_bandwidth(jobs in jobs(), policy in policy(), rules in rules()) {
        prop_assume!(policy != PolicyName::None);
        let outcome = run(policy, Rules { max_wait: Seconds::UNLIMITED, ..rules }, &jobs);
        prop_assert!(outcome.peak_load <= 1.0 + 1e-6, "load {}", outcome.peak_load);
    }

    #[test]
    fn no_phase_is_held_beyond_max_wait(jobs in jobs(), policy in policy(), rules in rules(), max_wait in 0.0..4.0) {
        let outcome = run(policy, Rules { max_wait: Seconds(max_wait), ..rules }, &jobs);
        prop_assert!(outcome.most_held <= max_wait + 1e-6, "held for {}", outcome.most_held);
    }

    #[test]
    fn decisions_do_not_depend_on_how_often_it_is_asked(jobs in jobs(), policy in policy(), rules in rules(), extra in 1..5u32) {
        prop_assert_eq!(run(policy, rules, &jobs), run_asking(policy, rules, &jobs, extra));
    }

    #[test]
    fn deferred_phases_end_and_leave_no_storage_idle(jobs in with_drains(), policy in policy(), rules in rules()) {
        let outcome = run(policy, rules, &jobs);
        prop_assert!(rules.sharing != Sharing::Fill || outcome.wasted == 0.0);
        prop_assert!(outcome.most_held <= rules.max_wait.0 + 6.0, "held for {}", outcome.most_held);
        prop_assert_eq!(outcome, run_asking(policy, rules, &jobs, 2));
    }

    #[test]
    fn with_sizes_known_auto_ends_no_phase_later_than_no_coordination(jobs in jobs()) {
        let plain = |job| Job { targets: vec![0], demand: f64::INFINITY, hints: true, ..job };
        let jobs: Vec<Job> = jobs.into_iter().map(plain).collect();
        let with = run(PolicyName::Auto, Rules::default(), &jobs).ends.concat();
        let without = run(PolicyName::None, Rules::default(), &jobs).ends.concat();
        for (with, without) in with.iter().zip(without) {
            prop_assert!(*with <= without + 1e-6, "{with} > {without}");
        }
    }
}
