//! The one estimate, on histories whose answers can be worked out by hand.

use ebbtide_core::policy::PolicyName;
use ebbtide_sim::advice::Verdict;
use ebbtide_studies::advice::{Adviser, Counsel};
use ebbtide_studies::savings::Report;
use ebbtide_wire::{LoggedPhase, PastJob, target_mark};

/// Each phase is a start, an end and a number of GB. It has too many processes to be followed one by one.
fn job(name: &str, path: &str, phases: impl Iterator<Item = (f64, f64, f64)>) -> PastJob {
    let phase = |(start_s, end_s, size): (f64, f64, f64)| LoggedPhase {
        start_s,
        end_s,
        bytes: (size * 1e9) as u64,
        writes: true,
        processes: 100,
        target: target_mark(&[path]),
        ..LoggedPhase::default()
    };
    let (phases, filesystems) = (Vec::from_iter(phases.map(phase)), vec![path.into()]);
    let wall_s = phases.last().unwrap().end_s;
    PastJob {
        name: name.into(),
        nodes: 100,
        started_at_s: 1.7e9,
        wall_s,
        phases,
        filesystems,
        ..PastJob::default()
    }
}

/// Two jobs take 20 s together for what takes each 10 s alone, after pauses that differ.
fn twins() -> Vec<PastJob> {
    let starts = || (0..40).map(|it| f64::from(it * 100 + it % 3 * 7));
    ["a", "b"].map(|name| job(name, "/slow", starts().map(|at| (at, at + 20.0, 10.0)))).into()
}

fn advise(past: &[PastJob]) -> Counsel {
    let adviser = Adviser { own_policies: &[], local_bandwidth: None, ran: &|| () };
    adviser.on_history(past, None, |_| String::new()).unwrap()
}

fn savings(past: &[PastJob]) -> Report {
    Report::new(past, past.len(), &PolicyName::Auto.into(), |_| String::new())
}

#[test]
fn advice_and_savings_agree_and_a_fast_file_system_does_not_hide_a_slow_one() {
    let mut past = twins();
    past.push(job("lone", "/fast", [(0.0, 10.0, 1000.0)].into_iter()));
    let (counsel, saved) = (advise(&past), savings(&past).total);
    assert_eq!(counsel.advice.verdict, Verdict::Helps);
    assert!((counsel.advice.node_hours_saved / saved.node_hours_saved - 1.0).abs() < 1e-6);
    // From a quarter of the twins' time, if they meet every time, to a half, if they then stay apart.
    assert!((380.0..=800.0).contains(&saved.saved_s), "{}", saved.saved_s);
    assert!(saved.saved_range_s[0] < 400.0 && saved.saved_range_s[1] > 700.0);
    assert!(counsel.config.contains("path = \"/slow\"") && counsel.config.contains("\"trial\""));
    assert!(
        counsel.options.windows(2).all(|it| it[0].node_hours_per_week >= it[1].node_hours_per_week)
    );
    past.reverse();
    assert_eq!(savings(&past).total.saved_s, saved.saved_s);
}

#[test]
fn jobs_that_overlap_without_slowing_each_other_gain_nothing() {
    let phases =
        |late: f64| (0..20).map(move |it| f64::from(it) * 100.0 + late * f64::from(it % 2));
    let past =
        [0.0, 50.0].map(|late| job("job", "/data", phases(late).map(|at| (at, at + 10.0, 10.0))));
    let advice = advise(&past).advice;
    assert_eq!((advice.verdict, advice.sufferers.len()), (Verdict::LittleContention, 0));
}

#[test]
fn a_job_that_was_held_for_nothing_is_not_credited() {
    let mut past = job("held", "/data", [(0.0, 10.0, 10.0), (100.0, 115.0, 10.0)].into_iter());
    (past.enforced, past.phases[1].wait_s) = (true, 5.0);
    assert!(savings(&[past]).total.saved_s < 0.0);
}

#[test]
fn protecting_comes_first_where_small_calls_lose_most() {
    let mut past = twins();
    past.push(PastJob { nodes: 500, calls_lost_s: 3000.0, ..PastJob::default() });
    let counsel = advise(&past);
    assert_eq!(counsel.options[0].name, "protecting");
    assert!(
        counsel.config.contains("protect = true") && !advise(&twins()).config.contains("protect")
    );
}

#[test]
fn jobs_that_were_held_are_weighed_by_the_policy_that_they_had() {
    let first = job("first", "/data", [(0.0, 100.0, 100.0)].into_iter());
    let mut second = job("second", "/data", [(1.0, 110.0, 10.0)].into_iter());
    second.phases[0].wait_s = 99.0;
    let past = [first, second].map(|it| PastJob {
        enforced: true,
        policy: "fcfs".into(),
        max_wait_s: Some(1e3),
        ..it
    });
    let under = |policy: PolicyName| Report::new(&past, 2, &policy.into(), |_| String::new()).total;
    // Side by side they would have taken 110 s and 20 s.
    for policy in [PolicyName::Fcfs, PolicyName::Auto, PolicyName::None] {
        assert!((under(policy).io_time.uncoordinated_s - 130.0).abs() < 5.0, "{policy}");
    }
    assert_eq!(under(PolicyName::Fcfs).io_time.coordinated_s, 209.0);
}
