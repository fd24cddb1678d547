//! Rhythms found in seeded runs of phases and in their bandwidth series.

mod runs;

use ebbtide_core::forecast::{Collision, Rhythm, Seen, collisions, read_series};
use ebbtide_core::{Bytes, Seconds};
use runs::{Dice, phases, series};

const RUNS: u64 = 300;

/// Over many runs, the rhythms found from the phases, and from their series.
fn rhythms(make: impl Fn(&mut Dice) -> Vec<(f64, f64)>) -> [Vec<Option<Rhythm>>; 2] {
    let both = (0..RUNS).map(|seed| {
        let dice = &mut Dice::new(seed);
        let phases = phases(&make(dice));
        (Rhythm::of(&phases), read_series(&series(&phases, dice)).1)
    });
    <(Vec<_>, Vec<_>)>::into(both.unzip())
}

#[track_caller]
fn finds(period: f64, make: impl Fn(&mut Dice) -> Vec<(f64, f64)>) -> Vec<Rhythm> {
    let [found, _] = rhythms(make).map(|found| {
        let error =
            |it: &Option<Rhythm>| it.map_or(1.0, |it| (it.main.period.0 / period - 1.0).abs());
        let mut errors: Vec<f64> = found.iter().map(error).collect();
        errors.sort_by(f64::total_cmp);
        let [median, nearly_worst] = [50, 93].map(|percent| errors[errors.len() * percent / 100]);
        assert!(median <= 0.03 && nearly_worst <= 0.1, "errors of {median} and {nearly_worst}");
        found
    });
    found.into_iter().flatten().collect()
}

#[test]
fn five_phases_give_the_period_despite_jitter() {
    for rhythm in finds(100.0, |dice| dice.steady(5, 100.0, 0.1)) {
        assert_eq!((rhythm.main.volume, rhythm.minor), (Bytes(100.0), None));
        assert!((rhythm.main.duration.0 - 10.0).abs() < 1e-9);
    }
    finds(100.0, |dice| dice.steady(20, 100.0, 0.25));
}

#[test]
fn a_long_start_up_read_is_passed_over() {
    for (size, lull) in [(3000.0, 370.0), (100.0, 260.0)] {
        finds(100.0, |dice| {
            [vec![(0.0, size), (lull, 100.0)], dice.steady(5, 100.0, 0.1)].concat()
        });
    }
}

#[test]
fn a_missed_or_extra_phase_changes_nothing() {
    let with = |dice: &mut Dice, odd: &[(f64, f64)]| {
        let (mut steps, at) = (dice.steady(7, 100.0, 0.1), 1 + (dice.roll() * 7.0) as usize);
        steps.splice(at..at, odd.iter().copied());
        steps
    };
    finds(100.0, |dice| with(dice, &[(200.0, 100.0)]));
    finds(100.0, |dice| with(dice, &[(45.0, 100.0), (55.0, 100.0)]));
    finds(100.0, |dice| with(dice, &[(20.0, 600.0), (80.0, 100.0)]));
}

#[test]
fn small_outputs_between_checkpoints_are_a_rhythm_of_their_own() {
    let cycle =
        |dice: &mut Dice| [20.0, 20.0, 20.0, 20.0, 400.0].map(|size| (dice.near(100.0, 0.1), size));
    for rhythm in finds(500.0, |dice| (0..4).flat_map(|_| cycle(dice)).collect()) {
        let minor = rhythm.minor.unwrap();
        assert!((minor.period.0 - 100.0).abs() < 8.0, "{minor:?}");
        assert_eq!((rhythm.main.volume, minor.volume), (Bytes(400.0), Bytes(20.0)));
    }
    let exact = phases(&[(100.0, 20.0), (100.0, 20.0), (100.0, 400.0)].repeat(4));
    let next = Rhythm::of(&exact).unwrap().expected(Seconds(1250.0), 4);
    let next: Vec<_> = next.iter().map(|it| (it.time.start.0.round(), it.bytes.0)).collect();
    assert_eq!(next, [(1300.0, 20.0), (1400.0, 20.0), (1500.0, 400.0), (1600.0, 20.0)]);
}

#[test]
fn a_new_pace_replaces_the_old() {
    for (new, jitter) in [(50.0, 0.1), (200.0, 0.1), (140.0, 0.1), (112.0, 0.02)] {
        finds(new, |dice| [dice.steady(20, 100.0, jitter), dice.steady(5, new, jitter)].concat());
    }
}

#[test]
fn random_arrivals_are_not_periodic() {
    let gaps: [fn(f64) -> f64; 2] = [|roll| -100.0 * roll.ln(), |roll| 200.0 * roll];
    for (gap, counts) in gaps.into_iter().zip([&[3, 4, 5, 6, 8, 12, 30][..], &[8, 12, 30]]) {
        for &count in counts {
            for found in
                rhythms(|dice| (0..count).map(|_| (3.0 + gap(dice.roll()), 20.0)).collect())
            {
                let fooled = found.iter().flatten().count() as f64 / RUNS as f64;
                assert!(fooled <= 0.05, "{fooled} of runs with {count} phases");
            }
        }
    }
}

#[test]
fn a_steady_or_empty_series_has_no_rhythm() {
    let dice = &mut Dice::new(1);
    assert_eq!(read_series(&series(&phases(&[(0.0, 9000.0)]), dice)).1, None);
    assert_eq!(read_series(&[]), (vec![], None));
    assert_eq!(Rhythm::of(&[Seen::default(); 9]), None);
}

#[test]
fn lulls_inside_a_phase_do_not_split_it() {
    let phases = phases(&[(100.0, 20.0), (5.0, 30.0), (6.0, 20.0)].repeat(6));
    let (found, rhythm) = read_series(&series(&phases, &mut Dice::new(1)));
    assert_eq!((found.len(), rhythm.unwrap().main.period), (6, Seconds(111.0)));
}

#[test]
fn waits_do_not_blur_the_period() {
    let mut now = Seconds::ZERO;
    let phases = [0.0, 70.0, 5.0, 130.0, 0.0, 44.0].map(Seconds).map(|wait| {
        let start = now + Seconds(90.0);
        now = start + wait + Seconds(10.0);
        Seen { start, end: now, bytes: Bytes(100.0), wait }
    });
    let main = Rhythm::of(&phases).unwrap().main;
    assert_eq!((main.period, main.due), (Seconds(100.0), now + Seconds(90.0)));
}

#[test]
fn confidence_falls_with_jitter_and_an_ended_rhythm_foretells_nothing() {
    let of = |jitter| Rhythm::of(&phases(&Dice::new(1).steady(12, 100.0, jitter)));
    let [sharp, blurred] = [0.0, 0.25].map(|jitter| of(jitter).unwrap());
    assert!(sharp.main.confidence > 0.99 && blurred.main.confidence < 0.8);
    let next = |now| sharp.expected(Seconds(now), 1).first().map(|it| it.time.start.0);
    assert_eq!(
        [1250.0, 1320.0, 1360.0, 2000.0].map(next),
        [Some(1300.0), Some(1320.0), Some(1400.0), None]
    );
}

#[test]
fn overlapping_phases_of_different_jobs_collide() {
    let phases =
        [('a', 0, 10), ('b', 8, 12), ('c', 9, 11), ('a', 20, 30), ('a', 25, 27), ('b', 30, 31)];
    let phases = phases.map(|(job, start, end)| (job, Seconds(start.into())..Seconds(end.into())));
    let expected = Collision { time: Seconds(8.0)..Seconds(11.0), jobs: vec!['a', 'b', 'c'] };
    assert_eq!(collisions(phases.into()), [expected]);
}
