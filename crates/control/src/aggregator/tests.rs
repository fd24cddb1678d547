use super::*;
use ebbtide_wire::{Activity, Began, Ended, LoggedPhase, Report, Terms};

fn job(agents: u64) -> JobAggregator {
    let mut aggregator = JobAggregator::in_daemon();
    for id in 0..agents {
        let info = JobInfo { token: id + 1, host: id.to_string(), ..JobInfo::default() };
        aggregator.join(Seconds::ZERO, id, &info, Some(format!("relay {id}")));
        let began = Began { phase: 7, target: "/fs".into(), writes: true, ..Began::default() };
        aggregator.request(Seconds::ZERO, id, Request::Began(began)).unwrap();
    }
    aggregator
}

fn report(
    aggregator: &mut JobAggregator,
    now: f64,
    id: AgentId,
    activity: Activity,
    processes: u32,
    rate: f64,
) {
    let report = Report {
        phase: 7,
        activity: activity.into(),
        processes,
        rate,
        moved: 10,
        ..Report::default()
    };
    aggregator.request(Seconds(now), id, Request::Report(report)).unwrap();
}

/// The limits that agents have been told since this was last asked.
fn limits(aggregator: &mut JobAggregator) -> BTreeMap<AgentId, f64> {
    let limit = |(id, reply)| {
        if let Reply::Terms(terms) = reply { Some((id, terms.limit?.round())) } else { None }
    };
    aggregator.down.drain(..).filter_map(limit).collect()
}

#[test]
fn a_grant_goes_to_the_nodes_that_need_it() {
    let mut aggregator = job(3);
    report(&mut aggregator, 0.0, 0, Activity::Waiting, 3, 50.0);
    report(&mut aggregator, 0.0, 1, Activity::Waiting, 1, 50.0);
    report(&mut aggregator, 0.0, 2, Activity::Moving, 8, 160.0);
    aggregator.reply(
        Seconds::ZERO,
        Reply::Terms(Terms { phase: 1, limit: Some(1000.0), ..Terms::default() }),
    );
    assert_eq!(limits(&mut aggregator), [(0, 600.0), (1, 200.0), (2, 200.0)].into());
    // The others have been cut off.
    report(&mut aggregator, 1.5, 1, Activity::Waiting, 1, 200.0);
    assert_eq!(limits(&mut aggregator)[&1], 1000.0);
}

#[test]
fn many_nodes_make_one_phase_and_few_reports() {
    let mut aggregator = job(16);
    (0..16).for_each(|id| report(&mut aggregator, 0.0, id, Activity::Moving, 2, 1.0));
    report(&mut aggregator, 0.02, 0, Activity::Moving, 2, 1.0);
    let said = Vec::from_iter(aggregator.up.drain(..));
    assert!(
        matches!(
            said[..],
            [Request::Began(_), _, Request::Report(Report { processes: 32, moved: 160, .. })]
        ),
        "{said:?}"
    );
    (0..16).for_each(|id| {
        aggregator
            .request(Seconds(0.02), id, Request::Ended(Ended { phase: 7, bytes: 20 }))
            .unwrap()
    });
    assert_eq!(aggregator.up.back(), Some(&Request::Ended(Ended { phase: 1, bytes: 320 })));
    assert!(aggregator.up.len() <= 2, "{:?}", aggregator.up);
    let sent = BTreeSet::from_iter((0..16).flat_map(|_| aggregator.overflow(&JobInfo::default())));
    assert_eq!(
        (sent.len(), aggregator.overflow(&JobInfo { is_direct: true, ..JobInfo::default() })),
        (16, None)
    );
}

#[test]
fn a_job_can_wait_only_as_long_as_all_its_active_nodes_can() {
    use Activity::{Idle, Moving, Waiting};
    let joint = |parts: [(Activity, Option<f32>); 3]| {
        let mut aggregator = job(3);
        for ((activity, due_in_s), id) in parts.into_iter().zip(0..) {
            let report =
                Report { phase: 7, activity: activity.into(), due_in_s, ..Report::default() };
            aggregator.request(Seconds(id as f64 * 0.1), id, Request::Report(report)).unwrap();
        }
        let Some(Request::Report(report)) = aggregator.up.pop_back() else { panic!() };
        report.due_in_s
    };
    assert_eq!(joint([(Moving, Some(9.0)), (Idle, None), (Waiting, Some(4.0))]), Some(4.0));
    assert_eq!(joint([(Idle, None), (Moving, Some(9.0)), (Moving, Some(-1.0))]), Some(-1.0));
    assert_eq!(joint([(Moving, Some(9.0)), (Moving, None), (Waiting, Some(4.0))]), None);
    assert_eq!(joint([(Idle, Some(9.0)), (Moving, None), (Idle, None)]), None);
}

#[test]
fn logs_and_totals_are_summed_and_an_agent_that_is_back_counts_once() {
    let mut aggregator = job(2);
    let tell = |aggregator: &mut JobAggregator, id, age_s: f64, is_last| {
        let phase = LoggedPhase {
            start_s: age_s - 5.0,
            end_s: age_s - 4.0,
            bytes: 30,
            writes: true,
            ..LoggedPhase::default()
        };
        let log = Log {
            age_s,
            phases: vec![phase],
            is_last,
            exit_code: is_last.then_some(id as i32),
            ..Log::default()
        };
        let totals = Totals { bytes_written: 30, ..Totals::default() };
        for request in [Request::Totals(totals), Request::Log(log)] {
            aggregator.request(Seconds(100.0), id, request).unwrap();
        }
    };
    tell(&mut aggregator, 1, 20.0, false);
    aggregator.leave(Seconds(100.0), 1);
    aggregator.join(Seconds(100.0), 5, &JobInfo { token: 2, ..JobInfo::default() }, None);
    tell(&mut aggregator, 5, 20.0, true);
    tell(&mut aggregator, 0, 50.0, true);
    let [.., Request::Totals(totals), Request::Log(log)] = &Vec::from(aggregator.up)[..] else {
        panic!()
    };
    assert_eq!((totals.bytes_written, log.exit_code, log.age_s), (60, Some(5), 50.0));
    assert!(matches!(log.phases[..], [LoggedPhase { bytes: 60, start_s: 45.0, .. }]), "{log:?}");
}
