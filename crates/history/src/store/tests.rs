use ebbtide_wire::Diagnosis;

use super::*;

const DAY: f64 = 86_400.0;
const NOW: Seconds = Seconds(1000.0 * DAY + 1234.0);

fn store() -> (Store, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    (Store::create(&dir.path().join("history")).unwrap(), dir)
}

/// One for each 100 s before now, of three users in turn.
fn jobs(count: u32) -> Vec<(JobInfo, PastJob)> {
    let job = |n: u32| {
        let started_at_s = NOW.0 - 100.0 * f64::from(n) - 250.0;
        let job = PastJob {
            uid: n % 3,
            started_at_s,
            wall_s: 250.0,
            bytes_written: n.into(),
            ..PastJob::default()
        };
        (JobInfo { token: (n + 1).into(), ..JobInfo::default() }, job)
    };
    (0..count).rev().map(job).collect()
}

#[test]
fn totals_are_those_of_the_jobs_for_any_period_after_some_are_replaced_or_forgotten() {
    let (store, _dir) = store();
    let keep = Retention { jobs: 400, ..Retention::default() };
    store.add(&jobs(500), &[], keep, NOW).unwrap();
    store.add(&jobs(50), &[], keep, NOW).unwrap();
    for (from, to) in
        [(1e6, -1.0), (20_050.0, 150.0), (1150.0, 50.0), (5050.0, 3950.0), (8484.0, 1234.0)]
    {
        let query = Query {
            since_s: Some(NOW.0 - from),
            until_s: Some(NOW.0 - to),
            most: 999,
            ..Query::default()
        };
        let listed = store.page(&query, Some(1), NOW).unwrap().jobs;
        let totals = store
            .page(&Query { subject: Subject::Totals.into(), ..query }, Some(1), NOW)
            .unwrap()
            .totals;
        let bytes: u64 = listed.iter().map(|job| job.bytes_written).sum();
        assert_eq!(
            (totals.len(), totals[0].jobs, totals[0].bytes_written),
            (1, listed.len() as f64, bytes as f64)
        );
    }
    let count = |query| store.page(&Query { most: 999, ..query }, None, NOW).unwrap().jobs.len();
    assert_eq!(
        [count(Query::default()), count(Query { at_s: Some(NOW.0 - 1020.0), ..Query::default() })],
        [400, 3]
    );
}

#[test]
fn load_is_thinned_as_it_ages_and_keeps_its_sums_and_its_slow_moments() {
    let (store, _dir) = store();
    let start = 1000.0 * DAY;
    let second = |n: u32| {
        let (from_s, is_slow) = (start + f64::from(n), (70..80).contains(&n));
        let mut diagnosis = Diagnosis::calm("/fs");
        if is_slow {
            (diagnosis.verdict, diagnosis.slow_since_s) = ("metadata".into(), Some(start + 70.0));
        }
        let (lost_s, diagnosis) = (f64::from(is_slow), Some(diagnosis));
        LoadRecord {
            from_s,
            to_s: from_s + 1.0,
            calls: 1.0,
            lost_s,
            diagnosis,
            ..LoadRecord::default()
        }
    };
    for from in (0..600).step_by(75) {
        store
            .add(&[], &Vec::from_iter((from..from + 75).map(second)), Retention::default(), NOW)
            .unwrap();
    }
    for (days, slow_moments, rows) in [(0.0, 2, 132), (3.0, 12, 12), (20.0, 120, 2), (91.0, 0, 0)] {
        let now = NOW + Seconds(days * DAY);
        store.add(&[], &[], Retention::default(), now).unwrap();
        let ask = |subject: Subject, query| {
            store
                .page(&Query { subject: subject.into(), most: 1, ..query }, None, now)
                .unwrap()
                .load
        };
        let is_slow = |at: &u32| {
            ask(Subject::Load, Query { at_s: Some(start + f64::from(*at)), ..Query::default() })
                .iter()
                .any(|it| it.slow_since().is_some())
        };
        assert_eq!((0..600).step_by(5).filter(is_slow).count(), slow_moments, "{days}");
        assert_eq!(store.0.query_row("SELECT count(*) FROM load", [], |row| row.get(0)), Ok(rows));
        let period =
            Query { since_s: Some(start), until_s: Some(start + 600.0), ..Query::default() };
        let sums = [
            ask(Subject::Load, period.clone()).pop().map(|it| it.calls),
            ask(Subject::Episodes, period).pop().map(|it| it.lost_s),
        ];
        assert_eq!(sums, if rows > 0 { [Some(600.0), Some(10.0)] } else { [None; 2] });
    }
}
