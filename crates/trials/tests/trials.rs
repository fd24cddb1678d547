//! A share of the fault simulation and of fuzzing that is quick enough to run every time.

use std::path::Path;

use ebbtide_sim::Random;
use ebbtide_trials::behind;
use ebbtide_trials::faults::{Bug, Promise, TrialCounts, play};
use ebbtide_trials::fuzz::TARGETS;
use rayon::prelude::*;

#[test]
fn every_promise_holds_under_faults() {
    let kept = |seed| play(seed, None, None).unwrap_or_else(|it| panic!("--seed {seed}: {it}"));
    let all = (0..400).into_par_iter().map(kept).reduce(TrialCounts::default, |a, b| a + b);
    assert!(all.paused_for.0 > 400.0 && all.resizes > 400 && all.faults > 1600, "{all:?}");
}

#[test]
fn seeds_that_have_found_a_bug_stay_mended() {
    // Forgotten orders, waits that a frozen agent did not count, and a lease that renewed itself.
    for seed in [404, 563, 3261, 7325, 23599, 32758, 37375, 66216] {
        assert_eq!(play(seed, None, None).err(), None);
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    let story = |seed| {
        let mut lines = Vec::new();
        (play(seed, None, Some(&mut |line| lines.push(line))), lines)
    };
    for seed in 0..8 {
        assert_eq!(story(seed), story(seed));
        assert_ne!(story(seed), story(seed + 1));
    }
}

#[test]
fn each_planted_bug_is_caught_by_the_check_that_it_breaks() {
    for (bug, promise) in [
        (Bug::ShimIgnoresTheLease, Promise::Lease),
        (Bug::AgentRenewsItsOwnLease, Promise::Lease),
        (Bug::AgentGivesUp, Promise::Recovery),
        (Bug::DaemonForgetsMaxWait, Promise::MaxWait),
        (Bug::DaemonOverlooksSilence, Promise::Recovery),
        (Bug::DaemonLosesReleases, Promise::NoLeakedGrant),
        (Bug::DaemonMissesResizes, Promise::NoLeakedCore),
        (Bug::DaemonMissesDepartures, Promise::Recovery),
        (Bug::DaemonForgetsLimits, Promise::Cap),
    ] {
        let is_caught = |seed| play(seed, Some(bug), None).is_err_and(|it| it.promise == promise);
        assert!((0..400).into_par_iter().any(is_caught), "{bug:?}");
    }
}

#[test]
fn shared_storage_shows_only_what_a_job_that_writes_behind_went_through() {
    let kept =
        |seed| behind::play(seed, None).unwrap_or_else(|it| panic!("--behind --seed {seed}: {it}"));
    let all: Vec<_> = (0..300).into_par_iter().map(kept).collect();
    let met = |count: fn(&behind::Counts) -> u64| all.iter().filter(|it| count(it) > 0).count();
    let met = [
        met(|it| it.absorbed),
        met(|it| it.followed),
        met(|it| it.restarts),
        met(|it| it.failures),
        met(|it| it.recovered),
    ];
    assert!(met.iter().all(|seeds| *seeds >= 5), "{met:?}");
    // Drainers that died at a rename or a ticket, and a demoted file that was overwritten.
    for seed in [787, 823, 887, 1121] {
        kept(seed);
    }
    for bug in [behind::Bug::RemovesAtOnce, behind::Bug::DoesNotWait] {
        assert!(
            (0..100)
                .any(|seed| behind::play(seed, Some(bug)).is_err_and(|it| it.contains("no state"))),
            "{bug:?}"
        );
    }
}

#[test]
fn fuzz_targets_survive_damaged_seeds() {
    for target in &TARGETS {
        let random = &mut Random::new(1, "damage", target.name);
        for seed in (target.seeds)() {
            for count in 0..40 {
                let mut bytes = seed.clone();
                let mut any = || random.whole(0, seed.len() as u64 - 1) as usize;
                (0..count % 4).for_each(|_| bytes[any()] = seed[any()]);
                (target.run)(&bytes);
            }
        }
    }
}

#[test]
fn what_fuzzing_has_found_stays_mended() {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/findings");
    for path in findings.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        println!("{name}");
        let target = TARGETS.iter().find(|target| name.starts_with(target.name)).unwrap();
        (target.run)(&std::fs::read(&path).unwrap());
    }
}
