use std::collections::BTreeSet;

use super::brake::{Brake, Release};
use super::*;
use crate::diagnosis::{Culprits, Harm};

#[test]
fn a_rate_is_shared_by_weight_and_what_is_not_wanted_goes_to_the_rest() {
    let level = |claims: &[(f64, f64)]| {
        level(90.0, claims.iter().map(|&(weight, want)| Claim { weight, want }))
    };
    let all = f64::INFINITY;
    assert_eq!(level(&[(1.0, all), (2.0, all)]), 30.0);
    assert_eq!(level(&[(1.0, all), (1.0, 10.0), (1.0, all)]), 40.0);
    assert_eq!(level(&[(1.0, 5.0), (1.0, 10.0)]), 85.0);
    assert_eq!(level(&[]), 90.0);
}

/// Brakes a storm of 1,000 calls a second for a minute. `slowdown` gives the victims' by the second and the
/// storm's rate, or zero if there are none. Returns that rate second by second, and how the brake ended.
fn brake(slowdown: impl Fn(f64, f64) -> f64) -> (Vec<f64>, Option<Release>) {
    let harm = |at, rate| Harm { time: Seconds(0.1 * slowdown(at, rate)), at_rest: Seconds(0.1) };
    let (groups, name, resource) = (BTreeSet::new(), String::new(), Resource::Calls);
    let culprits = Culprits { groups, name, uid: None, resource, most: f64::INFINITY };
    let (mut brake, mut rates) =
        (Brake::new(Seconds::ZERO, culprits, harm(0.0, 1000.0)), Vec::new());
    for at in (1..=60).map(f64::from) {
        let rate = brake.rate().unwrap_or(1000.0);
        rates.push(rate);
        brake.measure(Seconds(at), Seconds(1.0), rate, rate < 1000.0);
        if let Err(release) = brake.adjust(Seconds(at), harm(at, rate)) {
            return (rates, Some(release));
        }
    }
    (rates, None)
}

/// Of a server that the storm alone keeps 95% busy.
fn queue(rate: f64) -> f64 {
    1.0 / (1.0 - 0.95 * rate / 1000.0)
}

#[test]
fn a_brake_soon_takes_just_enough() {
    let (rates, release) = brake(|_, rate| queue(rate));
    assert!(rates[5..].iter().all(|rate| (1.25..=1.5).contains(&queue(*rate))), "{rates:?}");
    assert_eq!(release, None);
}

#[test]
fn a_brake_at_the_edge_of_a_full_link_seldom_tries_to_go_over_it() {
    let (rates, release) = brake(|_, rate| if rate > 450.0 { 10.0 } else { 1.0 });
    let over = rates[2..].iter().filter(|rate| **rate > 450.0).count();
    assert!((1..=6).contains(&over) && rates.iter().all(|rate| *rate >= 400.0), "{rates:?}");
    assert_eq!(release, None);
}

#[test]
fn a_brake_stays_on_for_victims_whose_calls_it_has_made_very_quick() {
    assert_eq!(brake(|_, rate| if rate > 900.0 { 300.0 } else { 0.02 }).1, None);
}

#[test]
fn a_brake_that_does_not_help_comes_off_and_never_stops_the_job() {
    let (rates, release) = brake(|_, _| 6.0);
    assert_eq!(release, Some(Release::DidNotHelp));
    assert!(rates.len() < 10 && rates.iter().all(|rate| *rate >= 100.0), "{rates:?}");
}

#[test]
fn a_brake_stops_where_it_has_stopped_helping() {
    let (rates, _) = brake(|_, rate| if rate > 500.0 { 10.0 } else { 3.0 });
    assert!(rates[15..].iter().all(|rate| *rate >= 400.0), "{rates:?}");
}

#[test]
fn a_brake_comes_off_when_the_victims_leave_or_would_be_well_without_it() {
    let (rates, release) = brake(|at, rate| if at < 10.0 { queue(rate) } else { 0.0 });
    assert_eq!((rates.len(), release), (14, Some(Release::HarmEnded)));
    assert_eq!(
        brake(|at, rate| if at < 10.0 { queue(rate) } else { 1.0 }).1,
        Some(Release::HarmEnded)
    );
}
