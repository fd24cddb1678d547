//! A follower against its timetable: slots from 10 to 12 s in every 20 s, after 10 s of computing.

use ebbtide_core::periodic::{Manners, Notice, PlanFollower, Timetable};
use ebbtide_core::plan::Transfer;
use ebbtide_core::{Bytes, Grant, Rate, Seconds};

fn follower(has_plan_coordinator: bool) -> PlanFollower {
    let transfers = [(10.0, 11.0, 100.0), (11.5, 12.0, 40.0)]
        .map(|(start_s, end_s, bytes_per_s)| Transfer { start_s, end_s, bytes_per_s });
    let timetable = Timetable {
        origin: Seconds::ZERO,
        period: Seconds(20.0),
        slots: [transfers.to_vec()].into(),
        compute: Seconds(10.0),
        volume: Bytes(120.0),
        full_rate: Rate(100.0),
        first: 0,
    };
    PlanFollower::new(
        timetable,
        Manners { blur: Seconds::ZERO, max_wait: Seconds::UNLIMITED, has_plan_coordinator },
    )
}

/// The grant of a phase that is still busy at this time.
fn grant(follower: &mut PlanFollower, now: f64, moved: f64) -> Option<Grant> {
    follower.advance(Seconds(now), Bytes(moved), true);
    follower.grant(Seconds(now))
}

#[test]
fn phases_on_time_follow_their_slots_in_silence() {
    let mut follower = follower(true);
    for base in [0.0, 20.0, 40.0] {
        follower.begin(Seconds(base + 2.0));
        let grants =
            [2.0, 10.0, 11.2, 11.7, 12.1].map(|at| grant(&mut follower, base + at, 0.0).unwrap());
        assert_eq!(
            grants,
            [Grant::Hold, Grant::Open, Grant::Hold, Grant::Limit(Rate(40.0)), Grant::Open]
        );
        follower.end(Seconds(base + 12.1), Seconds(base + 12.1));
        assert_eq!(follower.take_notice(), None);
    }
}

#[test]
fn an_extra_phase_goes_online_and_keeps_the_slot() {
    let mut follower = follower(true);
    follower.begin(Seconds(10.0));
    follower.end(Seconds(12.0), Seconds(12.0));
    follower.begin(Seconds(15.0));
    assert_eq!(grant(&mut follower, 15.0, 0.0), None);
    follower.end(Seconds(16.0), Seconds(16.0));
    follower.begin(Seconds(22.0));
    assert_eq!(
        (grant(&mut follower, 30.0, 0.0), follower.take_notice()),
        (Some(Grant::Open), None)
    );
}

#[test]
fn an_overrun_goes_online_and_three_misses_end_the_timetable() {
    let mut follower = follower(true);
    follower.begin(Seconds(10.0));
    assert_eq!(grant(&mut follower, 12.5, 200.0), None);
    assert_eq!(follower.take_notice(), Some(Notice::Vacated(0)));
    follower.end(Seconds(13.0), Seconds(13.0));
    let notices = [30.1, 30.2, 50.2].map(|now| {
        follower.advance(Seconds(now), Bytes::ZERO, false);
        follower.take_notice()
    });
    assert_eq!(notices, [None, Some(Notice::Vacated(1)), Some(Notice::GaveUp)]);
}

#[test]
fn without_a_plan_coordinator_small_phases_pass_and_large_ones_wait_for_slots() {
    let mut follower = follower(false);
    follower.begin(Seconds(13.0));
    let grants = [
        (13.0, 5.0),
        (13.1, 20.0),
        (30.0, 20.0),
        (13.0 + 20.0, 140.0),
        (34.0, 200.0),
        (50.0, 200.0),
    ];
    let grants = grants.map(|(now, moved)| grant(&mut follower, now, moved));
    let [hold, open] = [Grant::Hold, Grant::Open].map(Some);
    assert_eq!(grants, [None, hold, open, open, hold, open]);
}
