//! Phases that their jobs do not wait for yet.

use ebbtide_core::policy::PolicyName;
use ebbtide_core::{Rules, Seconds, Sharing};

use crate::rig::{Job, MB, run};

fn drain(start: f64, megabytes: f64, slack: f64) -> Job {
    Job { slack: Some(slack), ..Job::new(start, megabytes) }
}

#[test]
fn drains_go_by_their_deadlines_and_give_way_under_every_policy() {
    let jobs = [
        drain(0.0, 100.0, 90.0),
        drain(0.0, 200.0, 50.0),
        drain(0.0, 100.0, 70.0),
        Job::new(1.0, 300.0),
    ];
    for (name, policy) in PolicyName::CHOICES.iter().filter(|it| it.1 != PolicyName::None) {
        for (_, sharing) in Sharing::CHOICES {
            let rules = Rules { sharing: *sharing, keep_started: true, max_wait: Seconds(0.5) };
            assert_eq!(run(*policy, rules, &jobs).last_ends(), [7.0, 5.0, 6.0, 4.0], "{name}");
        }
    }
}

#[test]
fn a_drain_takes_what_a_direct_writer_cannot_use() {
    let jobs = [drain(0.0, 100.0, 90.0), Job { demand: 75.0 * MB, ..Job::new(0.0, 600.0) }];
    assert_eq!(run(PolicyName::Auto, Rules::default(), &jobs).last_ends(), [4.0, 8.0]);
}

#[test]
fn what_is_left_of_a_drain_at_its_deadline_is_a_new_phase() {
    // At 7 s the drain has 100 MB to go, and the other 200 MB.
    let jobs = [drain(0.0, 500.0, 7.0), Job::new(4.0, 500.0)];
    assert_eq!(run(PolicyName::Auto, Rules::default(), &jobs).last_ends(), [8.0, 10.0]);
    assert_eq!(run(PolicyName::Fcfs, Rules::default(), &jobs).last_ends(), [10.0, 9.0]);
    let rules = Rules { max_wait: Seconds(1.0), ..Rules::default() };
    let freed = run(PolicyName::Fcfs, rules, &jobs).grants.into_iter().rfind(|it| it.1.0 == 0);
    assert_eq!(freed.map(|it| it.0), Some(8.0));
}
