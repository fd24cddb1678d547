//! Who goes when, in cases small enough to work out on paper. Storage moves 100 MB/s.

use ebbtide_core::policy::PolicyName::{self, *};
use ebbtide_core::{
    Bytes, Event, Grant, JobId, Rate, Request, Rules, Scheduler, Seconds, Sharing, TargetId,
};

use crate::rig::{BANDWIDTH, Job, MB, run};

fn ends(policy: PolicyName, jobs: &[Job]) -> Vec<f64> {
    run(policy, Rules::default(), jobs).last_ends()
}

fn blind(job: Job) -> Job {
    Job { hints: false, ..job }
}

fn wide(job: Job) -> Job {
    Job { processes: 8, ..job }
}

#[test]
fn each_policy_has_its_own_order() {
    let jobs = [Job::new(0.0, 400.0), Job::new(1.0, 200.0), Job::new(2.0, 50.0)];
    assert_eq!(ends(None, &jobs), [6.5, 5.5, 3.5]);
    assert_eq!(ends(Fcfs, &jobs), [4.0, 6.0, 6.5]);
    assert_eq!(ends(Sjf, &jobs), [4.0, 6.5, 4.5]);
    assert_eq!(ends(Srpt, &jobs), [6.5, 3.5, 2.5]);
    assert_eq!(ends(Auto, &jobs), [6.5, 3.5, 2.5]);
}

#[test]
fn keep_started_turns_interruption_off() {
    let rules = Rules { keep_started: true, ..Rules::default() };
    assert_eq!(
        run(Srpt, rules, &[Job::new(0.0, 400.0), Job::new(1.0, 100.0)]).last_ends(),
        [4.0, 5.0]
    );
}

#[test]
fn sharing_decides_who_else_may_run() {
    let slow = Job { demand: 50.0 * MB, ..Job::new(0.0, 100.0) };
    let jobs = [slow.clone(), slow, Job { targets: vec![1], ..Job::new(0.0, 100.0) }];
    let with = |sharing| run(Fcfs, Rules { sharing, ..Rules::default() }, &jobs).last_ends();
    assert_eq!(with(Sharing::Fill), [2.0, 2.0, 1.0]);
    assert_eq!(with(Sharing::Disjoint), [2.0, 4.0, 1.0]);
    assert_eq!(with(Sharing::Exclusive), [2.0, 4.0, 5.0]);
}

#[test]
fn disjoint_starts_whatever_shares_no_target_with_a_running_phase() {
    let on = |targets: &[u32]| Job {
        targets: targets.to_vec(),
        ..Job::new(0.0, 100.0 * targets.len() as f64)
    };
    let rules = Rules { sharing: Sharing::Disjoint, ..Rules::default() };
    assert_eq!(
        run(Fcfs, rules, &[on(&[0, 1]), on(&[2, 1]), on(&[2])]).last_ends(),
        [1.0, 2.0, 1.0]
    );
}

#[test]
fn sizes_come_from_earlier_phases() {
    let twice = |start, gap, megabytes| {
        blind(Job {
            phases: vec![(start, megabytes * MB), (gap, megabytes * MB)],
            ..Job::new(0.0, 0.0)
        })
    };
    // Both come back at 10 s, the longer one first in file order.
    assert_eq!(ends(Sjf, &[twice(0.0, 7.0, 300.0), twice(5.0, 4.0, 100.0)]), [14.0, 11.0]);
}

#[test]
fn a_phase_that_outgrows_its_forecast_loses_its_place() {
    let grower =
        blind(Job { phases: vec![(0.0, 10.0 * MB), (0.9, 5000.0 * MB)], ..Job::new(0.0, 0.0) });
    let ends = ends(Srpt, &[grower, Job::new(1.0, 100.0)]);
    assert!(ends[1] < 3.1, "{ends:?}");
}

#[test]
fn max_wait_frees_a_phase() {
    let rules = Rules { max_wait: Seconds(2.0), ..Rules::default() };
    assert_eq!(
        run(Fcfs, rules, &[Job::new(0.0, 1000.0), Job::new(1.0, 100.0)]).last_ends(),
        [11.0, 5.0]
    );
}

#[test]
fn auto_serialises_equal_jobs_with_or_without_sizes() {
    assert_eq!(ends(Auto, &vec![Job::new(0.0, 100.0); 4]), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(ends(Auto, &vec![blind(Job::new(0.0, 100.0)); 4]), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn auto_lets_a_small_stranger_through_a_big_burst() {
    for arrival in [0.01, 0.3, 3.0] {
        let jobs = [wide(blind(Job::new(0.0, 500.0))), blind(Job::new(arrival, 50.0))];
        assert_eq!(ends(Auto, &jobs), [5.5, arrival + 0.5]);
    }
}

#[test]
fn auto_bounds_what_a_lost_bet_costs() {
    let jobs = [wide(blind(Job::new(0.0, 500.0))), blind(Job::new(1.0, 50_000.0))];
    assert_eq!(ends(Auto, &jobs)[0], 7.0);
}

#[test]
fn an_idle_phase_lends_its_turn_and_takes_it_back() {
    let mut scheduler = Scheduler::new(Fcfs.build(&Default::default()), Rules::default());
    let request = Request {
        targets: [TargetId(0)].into(),
        bytes: Option::None,
        round: Option::None,
        nodes: 1,
        processes: 1,
        demand: Rate::UNLIMITED,
    };
    let target =
        |enforced| Event::Target { target: TargetId(0), bandwidth: Rate(BANDWIDTH), enforced };
    let began = |job| Event::Began { job: JobId(job), request: request.clone() };
    let wants = |demand| Event::Changed { job: JobId(0), processes: 1, demand: Rate(demand) };
    scheduler.handle(Seconds(0.0), [target(true), began(0), began(1)]);
    assert_eq!(scheduler.handle(Seconds(0.1), [wants(0.0)]), [(JobId(1), Grant::Open)]);
    assert_eq!(
        scheduler.handle(Seconds(0.2), [wants(40.0 * MB)]),
        [(JobId(1), Grant::Limit(Rate(60.0 * MB)))]
    );
    assert_eq!(scheduler.handle(Seconds(0.3), [wants(f64::INFINITY)]), [(JobId(1), Grant::Hold)]);
    assert_eq!(scheduler.handle(Seconds(0.4), [target(false)]), [(JobId(1), Grant::Open)]);
}

#[test]
fn a_pinned_phase_keeps_its_turn_and_a_new_size_moves_it() {
    let mut scheduler = Scheduler::new(Srpt.build(&Default::default()), Rules::default());
    let began = |job, megabytes| Event::Began {
        job: JobId(job),
        request: Request {
            targets: [TargetId(0)].into(),
            bytes: Some(Bytes(megabytes * MB)),
            round: Option::None,
            nodes: 1,
            processes: 1,
            demand: Rate::UNLIMITED,
        },
    };
    let target = Event::Target { target: TargetId(0), bandwidth: Rate(BANDWIDTH), enforced: true };
    let pinned = |pinned| Event::Pinned { job: JobId(0), pinned };
    let grown = Event::Sized { job: JobId(1), bytes: Some(Bytes(9000.0 * MB)) };
    let steps = [
        vec![target, began(0, 900.0), pinned(true)],
        vec![began(1, 200.0)],
        vec![pinned(false)],
        vec![grown],
    ];
    let first_runs = steps.into_iter().zip(0..).map(|(events, second)| {
        scheduler.handle(Seconds(second.into()), events);
        scheduler.grant(JobId(0)) == Some(Grant::Open)
    });
    assert_eq!(Vec::from_iter(first_runs), [true, true, false, true]);
}
