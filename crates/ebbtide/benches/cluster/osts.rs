//! What a thousand OSTs add to the daemon's work.

use std::time::Instant;

use ebbtide_control::ClientId;
use ebbtide_control::coordinator::{Coordinator, Settings};
use ebbtide_core::policy::PolicyName;
use ebbtide_core::{Rules, Seconds};
use ebbtide_live::wire::{Activity, Began, Ended, Report, Spread};

use crate::cases::Figure;

const OSTS: u32 = 1000;
const JOBS: u32 = 100;
/// Each job reports every 20 ms, and begins a new phase of 2 s as the last one ends.
const REPORTS_A_PHASE: u32 = 100;
const SECONDS: u32 = 10;

/// The share of a processor that the decisions take. Stripe counts run from 1 to all the OSTs, in powers of two.
fn busy_share(has_osts: bool) -> f64 {
    let (policy, rules) = (PolicyName::Auto.build(&Default::default()), Rules::default());
    let mut coordinator = Coordinator::new(Settings {
        policy,
        rules,
        enforces: true,
        flush: true,
        filesystems: Vec::new(),
    });
    let began = Instant::now();
    for step in 0..SECONDS * 50 * JOBS {
        let (now, job) = (Seconds(f64::from(step) / f64::from(50 * JOBS)), step % JOBS);
        let count = step / JOBS + job;
        let (id, phase, age) =
            (ClientId(job.into()), u64::from(count / REPORTS_A_PHASE) + 1, count % REPORTS_A_PHASE);
        if age == 0 {
            coordinator.ended(id, Ended { phase: phase - 1, bytes: 2_000_000_000 });
            let began = Began { phase, target: "/fs".into(), writes: true, ..Began::default() };
            coordinator.began(now, id, &began).expect("it has one stream");
            let mut osts =
                Vec::from_iter((0..(1 << (job % 11)).min(OSTS)).map(|it| (it + step * 37) % OSTS));
            osts.sort_unstable();
            has_osts.then(|| {
                coordinator.spread(now, id, &Spread { phase, osts, runs_ahead: job % 2 == 0 })
            });
        }
        let (moved, activity, potential) =
            (u64::from(age) * 20_000_000, Activity::Moving.into(), f64::INFINITY);
        let report = Report {
            phase,
            activity,
            moved,
            stored: moved,
            processes: 16,
            rate: 1e9,
            potential,
            on_storage: true,
            ..Report::default()
        };
        coordinator.report(now, id, report);
        coordinator.tick(now);
        while coordinator.next_reply().is_some() {}
    }
    began.elapsed().as_secs_f64() / f64::from(SECONDS)
}

pub fn cost() -> Vec<Figure> {
    let [without, with] = [false, true].map(busy_share);
    vec![
        ("share of a processor for 100 jobs in I/O on 1,000 OSTs", Some(0.5), with),
        ("the same on one target", None, without),
    ]
}
