//! The pool of cores, and the controller's choices.

use ebbtide_core::elastic::*;
use ebbtide_core::{JobId, Seconds, TargetId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const HERE: NodeId = NodeId(0);

/// A job of 10 cores that scales perfectly up to `most`.
fn shape(most: u32) -> Shape {
    let sample = |size: u32| Sample {
        size,
        compute: Seconds(1.0 / f64::from(size)),
        communication: Seconds::ZERO,
        io: None,
    };
    let (reach, model) = (
        Reach { placement: vec![(HERE, most.max(10))], spawns: false },
        Model::new([10, 20].map(sample)),
    );
    Shape { size: 10, own: 10, most, reach, model, overhead: Seconds(1.0), step: Seconds::ZERO }
}

/// The orders for jobs given as their most cores, pause and next phase. Phases take 10 s.
fn orders(strategy: &str, cores: u64, jobs: &[(u32, f64, f64)]) -> Vec<(u32, Order)> {
    let (mut controller, now) = (Controller::default(), Seconds::ZERO);
    controller.pool.set_node(HERE, cores, false);
    let strategy = strategy.parse().unwrap();
    controller
        .configure(now, Settings { strategy, uncertainty: Some(Seconds(2.0)), trials: false });
    for (job, id) in jobs.iter().zip(0..) {
        controller.describe(now, JobId(id), shape(job.0));
    }
    for (&(_, pause, next), id) in jobs.iter().zip(0..) {
        let [pause, duration, next] = [pause, 10.0, next].map(Seconds);
        controller.foretell(
            now,
            JobId(id),
            Some(Beat { size: 10, pause, duration, next, targets: [TargetId(0)].into() }),
        );
    }
    controller.take_orders().into_iter().map(|(job, order)| (job.0, order)).collect()
}

/// The job that is shifted, its size, and the computing time that it gains.
fn shift(jobs: &[(u32, f64, f64)]) -> Option<(u32, u32, f64)> {
    let [(job, Order::Spurt { size, work })] = orders("phase-shift", 100, jobs)[..] else {
        return None;
    };
    Some((job, size, (work.0 * (1.0 - 10.0 / f64::from(size))).round()))
}

#[test]
fn a_shift_is_the_overlap_two_resizes_and_the_margin() {
    assert_eq!(shift(&[(40, 100.0, 100.0), (40, 100.0, 100.0)]), Some((1, 12, 14.0)));
    assert_eq!(shift(&[(40, 100.0, 96.0), (40, 100.0, 100.0)]), Some((0, 12, 10.0)));
    assert_eq!(shift(&[(40, 100.0, 80.0), (40, 100.0, 100.0)]), None);
}

#[test]
fn of_similar_jobs_the_quicker_is_shifted_unless_it_is_rigid() {
    assert_eq!(shift(&[(40, 105.0, 96.0), (40, 100.0, 100.0)]), Some((1, 13, 18.0)));
    assert_eq!(shift(&[(40, 105.0, 96.0), (0, 100.0, 100.0)]), Some((0, 12, 10.0)));
}

#[test]
fn a_shift_makes_no_collision_with_a_third_job() {
    let rigid = [(0, 100.0, 85.0), (0, 100.0, 100.0)];
    assert_eq!(shift(&[rigid[0], rigid[1], (40, 100.0, 100.0)]), Some((2, 15, 29.0)));
    assert_eq!(shift(&[rigid[0], rigid[1], (12, 100.0, 100.0)]), None);
    assert_eq!(orders("phase-shift", 20, &[(40, 100.0, 100.0), (40, 100.0, 100.0)]), []);
}

#[test]
fn coupling_makes_the_longer_period_a_multiple_of_the_shorter() {
    let found = orders("period-couple", 100, &[(0, 100.0, 120.0), (40, 252.0, 230.0)]);
    assert_eq!(found, [(1, Order::Lend { size: 12 })]);
}

#[test]
fn spawned_ranks_fill_a_job_s_own_nodes_first() {
    let mut pool = Pool::default();
    [(4, false), (100, false), (50, true)]
        .into_iter()
        .zip(0..)
        .for_each(|((cores, is_open), id)| pool.set_node(NodeId(id), cores, is_open));
    pool.hold(JobId(0), &Reach { placement: vec![(HERE, 2)], spawns: true }, 1);
    assert_eq!(pool.lend(JobId(0), 99), 54);
    assert_eq!(pool.held(JobId(0)), [(HERE, 4), (NodeId(2), 50)]);
    pool.hold(JobId(1), &Reach { placement: vec![(HERE, 1)], spawns: false }, 1);
    assert_eq!(pool.recall(&[(JobId(0), 1)]), [(JobId(0), 3)]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_core_is_lent_twice(steps in prop::collection::vec((0..5_u32, 0..3_u32, 0..12_u32), 1..40)) {
        let mut pool = Pool::default();
        (0..3).for_each(|node| pool.set_node(NodeId(node), 6, node == 2));
        let reach = |job: u32| Reach { placement: vec![(NodeId(job % 3), 4), (NodeId((job + 1) % 3), 3)], spawns: job < 2 };
        for (job, kind, size) in steps {
            match kind {
                0 => pool.release(JobId(job)),
                _ if pool.size(JobId(job)) == 0 => pool.hold(JobId(job), &reach(job), 1),
                _ => prop_assert_eq!(pool.room(JobId(job), size, &[]), pool.lend(JobId(job), size).min(size)),
            }
            let borrowers = Vec::from_iter((0..5).map(|job| (JobId(job), 1)).filter(|it| pool.size(it.0) > 1));
            let cuts = pool.recall(&borrowers);
            prop_assert!(cuts.is_empty() || pool.size(JobId(job)) == 1);
            cuts.into_iter().for_each(|(job, size)| pool.hold(job, &reach(job.0), size));
            for node in (0..3).map(NodeId) {
                let held = (0..5).flat_map(|job| pool.held(JobId(job))).filter(|it| it.0 == node);
                let held: u32 = held.map(|it| it.1).sum();
                prop_assert!(held <= 6 && pool.usage(node) == (6, held.into()));
            }
        }
    }
}
