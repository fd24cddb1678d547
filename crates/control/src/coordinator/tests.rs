//! Drains and OSTs, from agents' reports to their terms, on storage that is shared evenly.

use ebbtide_core::policy::PolicyName;

use super::*;

const BANDWIDTH: f64 = 100e6;
const STEP: f64 = 0.02;

#[derive(Clone, Copy, Default)]
struct Writer {
    start: f64,
    /// What it takes alone.
    length: f64,
    /// For a drain.
    due_at: Option<f64>,
    moved: f64,
    terms: Terms,
    was_held: bool,
    has_seemed_busy: bool,
    end: Option<f64>,
    lost: f64,
}

fn direct(start: f64, length: f64) -> Writer {
    Writer { start, length, ..Writer::default() }
}

fn drain(start: f64, length: f64, due_at: f64) -> Writer {
    Writer { due_at: Some(due_at), ..direct(start, length) }
}

fn play<const N: usize>(policy: PolicyName, enforces: bool, mut all: [Writer; N]) -> [Writer; N] {
    let rules = Rules { max_wait: Seconds(1.0), ..Rules::default() };
    let policy = policy.build(&Default::default());
    let mut coordinator = Coordinator::new(Settings {
        policy,
        rules,
        enforces,
        flush: true,
        filesystems: Vec::new(),
    });
    for now in (0..2000).map(|step| f64::from(step) * STEP) {
        let is_open = |it: &Writer| it.start <= now && it.end.is_none();
        let running = all.iter().filter(|it| is_open(it) && it.terms.limit != Some(0.0)).count();
        for (it, id) in all.iter_mut().zip((0..).map(ClientId)).filter(|(it, _)| is_open(it)) {
            if it.moved == 0.0 {
                coordinator.joined(Seconds(now), id, "job", 0);
                let began =
                    Began { phase: 1, target: "/fs".into(), writes: true, ..Began::default() };
                coordinator.began(Seconds(now), id, &began).unwrap();
            }
            let rate = (BANDWIDTH / running.max(1) as f64).min(it.terms.limit.unwrap_or(BANDWIDTH));
            it.moved += rate * STEP;
            let activity =
                if it.terms.limit.is_some() { Activity::Waiting } else { Activity::Moving };
            let report = Report {
                phase: 1,
                activity: activity.into(),
                moved: it.moved as u64,
                stored: it.moved as u64,
                processes: 1,
                rate,
                potential: f64::INFINITY,
                on_storage: true,
                announced: (it.length * BANDWIDTH) as u64,
                due_in_s: it.due_at.map(|at| (at - now) as f32),
                ..Report::default()
            };
            coordinator.report(Seconds(now), id, report);
            it.has_seemed_busy |= coordinator.job_status(Seconds(now), id).state != "computing";
            if it.moved >= it.length * BANDWIDTH {
                (it.end, it.lost) = (Some(now + STEP), coordinator.lost(id).0);
                coordinator.ended(id, Ended { phase: 1, bytes: it.moved as u64 });
            }
        }
        coordinator.tick(Seconds(now));
        while let Some((id, reply)) = coordinator.next_reply() {
            if let Reply::Terms(terms) = reply {
                let it = &mut all[id.0 as usize];
                (it.terms, it.was_held) = (terms, it.was_held || terms.limit.is_some());
                let waited = Seconds(now - it.start);
                let can_wait = it.due_at.is_some_and(|at| at > now);
                assert!(!can_wait || terms.after(waited) == terms, "its agent would let it go");
            }
        }
    }
    all
}

#[test]
fn a_direct_writer_is_not_slowed_by_drains_which_lose_nothing_and_go_in_order() {
    for (name, policy) in PolicyName::CHOICES.iter().filter(|it| it.1 != PolicyName::None) {
        // It comes after the drains, and before them.
        for (start, others) in [(1.0, 0.0), (0.0, 0.2)] {
            let [a, b, c] = [90.0, 50.0, 70.0].map(|due_at| drain(others, 2.0, due_at));
            let [a, b, c, writer] = play(*policy, true, [a, b, c, direct(start, 1.0)]);
            let [a_end, b_end, c_end, end] = [a, b, c, writer].map(|it| it.end.unwrap());
            assert!(end - start < 1.1, "{name}: {end}");
            assert!(
                b_end + 1.5 < c_end && c_end + 1.5 < a_end && a_end < 7.2,
                "{name}: {b_end} {c_end} {a_end}"
            );
            assert!([a, b, c].iter().all(|it| it.lost == 0.0 && !it.has_seemed_busy), "{name}");
            assert!(writer.has_seemed_busy);
        }
    }
}

#[test]
fn a_long_writer_keeps_a_drain_waiting_only_until_it_is_due() {
    let ends = |due_at| {
        play(PolicyName::Auto, true, [direct(0.0, 10.0), drain(0.2, 1.0, due_at)])
            .map(|it| it.end.unwrap())
    };
    assert!(ends(90.0)[0] < 10.3 && ends(90.0)[1] > 10.9, "{:?}", ends(90.0));
    assert!((4.5..5.2).contains(&ends(4.0)[1]), "{:?}", ends(4.0));
}

#[test]
fn no_drain_is_held_in_observe_mode() {
    let [drain, writer] = play(PolicyName::Auto, false, [drain(0.0, 3.0, 90.0), direct(0.5, 1.0)]);
    assert!(!drain.was_held && drain.lost == 0.0);
    assert!(writer.lost > 0.9, "{}", writer.lost);
}

fn enforcing(policy: PolicyName) -> Coordinator {
    let (policy, rules) = (policy.build(&Default::default()), Rules::default());
    Coordinator::new(Settings {
        policy,
        rules,
        enforces: true,
        flush: true,
        filesystems: Vec::new(),
    })
}

/// Reports on a phase that begins at time zero and gets all that it asks.
fn write_on(
    coordinator: &mut Coordinator,
    now: Seconds,
    id: ClientId,
    osts: &[u32],
    runs_ahead: bool,
) {
    if now == Seconds::ZERO {
        coordinator
            .began(
                now,
                id,
                &Began { phase: 1, target: "/fs".into(), writes: true, ..Began::default() },
            )
            .unwrap();
        coordinator.spread(
            now,
            id,
            &ebbtide_wire::Spread { phase: 1, osts: osts.into(), runs_ahead },
        );
    }
    let (rate, activity) = (BANDWIDTH * osts.len() as f64, Activity::Moving.into());
    let (moved, potential) = ((rate * now.0) as u64, f64::INFINITY);
    let report = Report {
        phase: 1,
        activity,
        moved,
        stored: moved,
        processes: 1,
        rate,
        potential,
        on_storage: true,
        ..Report::default()
    };
    coordinator.report(now, id, report);
}

/// Jobs that never end, each on its OSTs and running ahead or not, on storage that gives all that they ask.
/// Returns the limit and the clear OSTs that each was last told while any was held.
fn meet(jobs: &[(&[u32], bool)]) -> Vec<(Option<f64>, Vec<u32>)> {
    let mut coordinator = enforcing(PolicyName::Fcfs);
    let mut told = vec![(None, Vec::new()); jobs.len()];
    for now in (0..100).map(|step| Seconds(f64::from(step) * STEP)) {
        for (&(osts, runs_ahead), id) in jobs.iter().zip((0..).map(ClientId)) {
            write_on(&mut coordinator, now, id, osts, runs_ahead);
        }
        coordinator.tick(now);
        while let Some((id, reply)) = coordinator.next_reply() {
            match reply {
                Reply::Terms(terms) => told[id.0 as usize].0 = terms.limit,
                Reply::Clearance(clearance) => told[id.0 as usize].1 = clearance.osts,
                _ => {}
            }
        }
        if told.iter().any(|it| it.0.is_some()) {
            break;
        }
    }
    told
}

#[test]
fn on_lustre_a_job_waits_only_where_it_shares_an_ost() {
    let (free, held) = (|| (None, vec![]), |clear: &[u32]| (Some(0.0), clear.to_vec()));
    assert_eq!(
        meet(&[(&[0, 1], false), (&[2, 900], false), (&[], false), (&[], false)]),
        [free(), free(), free(), free()]
    );
    assert_eq!(
        meet(&[(&[7, 9], false), (&[3, 7], false), (&[3], false)]),
        [free(), held(&[]), free()]
    );
    assert_eq!(
        meet(&[(&[7, 9], false), (&[3, 7], true), (&[3], false)]),
        [free(), held(&[3]), held(&[])]
    );
}

#[test]
fn on_many_osts_the_schedulers_deadlines_share_sweeps() {
    let mut coordinator = enforcing(PolicyName::Auto);
    let (mut wakes, mut shared) = (0, 0);
    for now in (0..25).map(|step| Seconds(f64::from(step) * STEP)) {
        for job in 0..20 {
            let id = ClientId(job.into());
            coordinator.expect(id, [Some(Bytes(1e8 * f64::from(job + 1))); 2]);
            write_on(&mut coordinator, now, id, &Vec::from_iter(job * 20..1000), true);
        }
        coordinator.tick(now);
        while let Some(at) = coordinator.deadline().filter(|at| *at < now + Seconds(STEP)) {
            shared += u32::from(coordinator.scheduler.deadline().is_some_and(|own| own < at));
            coordinator.tick(at);
            wakes += 1;
        }
    }
    assert!(shared > 0 && wakes < 25, "{shared} of {wakes}");
}
