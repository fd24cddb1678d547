//! Figures from the papers, and from independent simulations of them.

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_sim::bounds::Bounds;
use ebbtide_sim::delta::Pair;
use ebbtide_sim::presets;

use crate::support::*;

const BUFFER_COLUMNS: [&str; 5] = [
    "policy=none",
    "policy=fcfs sharing=exclusive",
    "policy=sjf sharing=exclusive",
    "policy=fcfs sharing=disjoint",
    "policy=sjf sharing=disjoint",
];

#[test]
fn burst_buffer_workloads_take_their_expected_times() {
    // Worked out by hand: 6.4 s, 12.8 s and 12.8 s alone, with processes in the ratio 1 : 4 : 16.
    close(run("w1", BUFFER_COLUMNS[0]).total_io_time_s, 16.8 + 28.8 + 32.0, 1e-6);
    close(run("w1", BUFFER_COLUMNS[1]).total_io_time_s, 6.4 + 19.2 + 32.0, 1e-6);
}

#[test]
fn burst_buffer_workloads_match_an_independent_simulation() {
    for row in expected("burst-buffer.csv") {
        for (settings, time) in BUFFER_COLUMNS.iter().zip(&row[1..]) {
            close(run(&row[0], settings).total_io_time_s, time.parse().unwrap(), 1e-6);
        }
    }
}

#[test]
fn sharing_aware_order_gains_36_percent_on_shuffled_w8() {
    let mut totals = [0.0; 5];
    for seed in 0..1000 {
        let text = presets::shuffled_buffer_workload(8, seed);
        for column in [0, 3, 4] {
            totals[column] += run(&text, BUFFER_COLUMNS[column]).total_io_time_s;
        }
    }
    let [fcfs, sjf] = [3, 4].map(|column| 100.0 * (1.0 - totals[column] / totals[0]));
    println!("gains: fcfs {fcfs:.2}%, sjf {sjf:.2}%");
    close(sjf, 36.0, 1.5);
    assert!(fcfs < sjf);
}

fn bounds(set: &str) -> Bounds {
    Bounds::of(&load(&format!("jupiter-{set}"), "horizon=1e10s").unwrap())
}

#[test]
fn jupiter_has_its_expected_bounds() {
    // Ten T2 ask for 235.8 GB every 76.8 + 235.8 / 0.64 s each, of 3 GB/s.
    close(bounds("1").dilation_floor, 2358.0 / (76.8 + 235.8 / 0.64) / 3.0, 1e-6);
}

#[test]
fn jupiters_bounds_match_an_independent_calculation() {
    for row in expected("persched.csv") {
        let found = bounds(&row[0]);
        close(found.efficiency_bound, row[6].parse().unwrap(), 1e-5);
        close(found.dilation_floor, row[7].parse().unwrap(), 1e-5);
    }
}

/// All of Table 3 of Gainaru, Le Fèvre and Pallez (2019). The interference is fitted to this table, so
/// this checks the model's shape and is no validation.
#[test]
fn one_fitted_interference_explains_five_of_jupiters_six_measured_sets() {
    let table =
        [(1, 0.064561), (2, 0.250105), (3, 0.439038), (4, 0.610826), (6, 0.621977), (10, 0.98547)];
    for (set, measured) in table {
        let outcome = run(&format!("jupiter-{set}"), "policy=none storage.interference=0.05");
        // The manual gives set 6 as a miss of this size.
        close(outcome.system_efficiency / measured, if set == 6 { 1.27 } else { 1.0 }, 0.05);
    }
}

#[test]
fn max_syseff_nears_the_bound_on_jupiter() {
    for set in 1..=10 {
        let scenario = load(&format!("jupiter-{set}"), "policy=max-syseff").unwrap();
        let share = play(&scenario).system_efficiency / Bounds::of(&scenario).efficiency_bound;
        assert!(share >= 0.996, "set {set}: {share}");
    }
}

/// The times of a first job of `a` seconds, and of one of `b` seconds that starts `delay` later.
fn closed_form(policy: PolicyName, [a, b]: [f64; 2], [wa, wb]: [f64; 2], delay: f64) -> [f64; 2] {
    let left = a - delay;
    match policy {
        _ if left <= 0.0 => [a, b],
        PolicyName::None if left / wa < b / wb => [delay + left * (wa + wb) / wa, b + left],
        PolicyName::None => [a + b, b * (wa + wb) / wb],
        PolicyName::Interrupt if delay > 0.0 => [a + b, b],
        PolicyName::Calciom if wa * b < wb * left => [a + b, b],
        _ => [a, b + left],
    }
}

#[test]
fn delta_graphs_follow_their_closed_forms() {
    for (alone, nodes) in
        [([4.0, 1.0], [8.0, 8.0]), ([3.0, 3.0], [31.0, 1.0]), ([2.0, 5.0], [2.0, 10.0])]
    {
        let [a, b] = [0, 1].map(|job| burst(0.0, alone[job], &format!("nodes = {}", nodes[job])));
        let pair = Pair::of(&load(&jobs(&[&a, &b]), "").unwrap()).unwrap();
        let flip = |[a, b]: [f64; 2]| [b, a];
        for policy in
            [PolicyName::None, PolicyName::Fcfs, PolicyName::Interrupt, PolicyName::Calciom]
        {
            for delay in (-60..=50).map(|tenths| f64::from(tenths) / 10.0) {
                let expected = if delay >= 0.0 {
                    closed_form(policy, alone, nodes, delay)
                } else {
                    flip(closed_form(policy, flip(alone), flip(nodes), -delay))
                };
                let found = pair.times(Seconds(delay), policy.build(&Default::default()));
                let is_exact = (0..2).all(|job| (found[job].0 - expected[job]).abs() < 1e-9);
                assert!(is_exact, "{policy} at {delay}: {found:?}, not {expected:?}");
            }
        }
    }
}
