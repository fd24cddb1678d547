//! What must hold for any scenario.

use ebbtide_core::policy::PolicyName;
use ebbtide_core::{Seconds, Sharing};
use ebbtide_sim::bounds::Bounds;
use ebbtide_sim::engine::Run;
use ebbtide_sim::{Observer, PhaseRecord, Scenario, simulate};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::*;

/// A line of TOML, or none.
fn maybe(line: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    prop::option::weighted(0.4, line).prop_map(Option::unwrap_or_default)
}

fn job() -> impl Strategy<Value = String> {
    let step = || (prop_oneof![Just(0.0), 0.1..20.0], 0.5..20.0);
    let periodic = step().prop_map(|(c, v)| format!("compute = '{c} s'\nvolume = '{v} GB'"));
    let listed = prop::collection::vec(step(), 1..4).prop_map(|steps| {
        let steps =
            steps.iter().map(|(c, v)| format!("{{ compute = '{c} s', volume = '{v} GB' }},"));
        format!("repeat = true\nphases = [{} {{ compute = '1 s' }}]", String::from_iter(steps))
    });
    let more = (
        maybe((1..6).prop_map(|count| format!("iterations = {count}\n"))),
        maybe((0.0..50.0).prop_map(|start| format!("start = '{start} s'\n"))),
        maybe((1..=4).prop_map(|width| format!("targets = {width}\n"))),
        maybe((1..5).prop_map(|rounds| format!("rounds = {rounds}\n"))),
        prop::bool::weighted(0.9),
    );
    (prop_oneof![periodic, listed], 1..3, 1..8, 1..8, more).prop_map(
        |(work, count, nodes, processes, (iterations, start, targets, rounds, scheduled))| {
            format!(
                "[[job]]\n{work}\ncount = {count}\nnodes = {nodes}\nprocesses = {processes}\n\
                 scheduled = {scheduled}\n{iterations}{start}{targets}{rounds}"
            )
        },
    )
}

fn scenario() -> impl Strategy<Value = String> {
    let rules = (select(PolicyName::CHOICES), select(Sharing::CHOICES), any::<[bool; 2]>(), 0..99);
    let rules = rules.prop_map(|((policy, _), (sharing, _), [keep, hints], seed)| {
        format!("policy = '{policy}'\nsharing = '{sharing}'\nkeep_started = {keep}\nhints = {hints}\nseed = {seed}\n")
    });
    // The two do not go together: a job may enter the measured time with an emptier buffer than it
    // would have alone, and then beat its time alone.
    let buffer_or_warmup = prop_oneof![
        (1..60, 1..20).prop_map(|(c, b)| format!(
            "buffer = {{ capacity = '{c} GB', bandwidth = '{b} GB/s' }}\n"
        )),
        (1..100).prop_map(|time| format!("warmup = '{time} s'\n")),
    ];
    let extras = (
        maybe(buffer_or_warmup),
        maybe((0.1..3.0).prop_map(|rate| format!("platform.node_bandwidth = '{rate} GB/s'\n"))),
        maybe((0.0..0.3).prop_map(|loss| format!("storage.interference = {loss:?}\n"))),
        maybe(
            (0.0..1.0)
                .prop_map(|v| format!("compute_variation = {v:?}\nvolume_variation = {v:?}\n")),
        ),
        maybe((0.0..20.0).prop_map(|time| format!("max_wait = '{time} s'\n"))),
        maybe(
            select(&["", ", on = '7 s', off = '3 s'"][..])
                .prop_map(|pulse| format!("background = [{{ rate = '1.5 GB/s'{pulse} }}]\n")),
        ),
    );
    (rules, extras, prop::collection::vec(job(), 1..5)).prop_map(
        |(rules, (a, b, c, d, e, f), jobs)| {
            let storage = "horizon = '300 s'\nstorage.bandwidth = '1 GB/s'\nstorage.targets = 4\n";
            [rules, storage.into(), a, b, c, d, e, f, jobs.concat()].concat()
        },
    )
}

/// Adds up rates by itself, and checks them against the limits and against each phase's size.
struct Auditor<'a> {
    scenario: &'a Scenario,
    in_phase: Vec<f64>,
    measured: Vec<f64>,
    buffered: Vec<f64>,
}

impl Observer for Auditor<'_> {
    fn phase(&mut self, record: &PhaseRecord) {
        close(std::mem::take(&mut self.in_phase[record.job.index()]) / record.bytes.0, 1.0, 1e-6);
        assert!(record.wait <= self.scenario.rules.max_wait + Seconds(1e-6));
    }

    fn interval(&mut self, from: Seconds, to: Seconds, run: &Run) {
        let (storage, time) = (&self.scenario.storage, (to - from).0);
        let mut by_job = vec![0.0; self.in_phase.len()];
        let mut by_target = vec![0.0; storage.targets];
        for (job, target, rate) in run.rates() {
            by_job[job.index()] += rate.0;
            by_target[target.index()] += rate.0;
        }
        for (index, (job, rate)) in self.scenario.jobs().iter().zip(by_job).enumerate() {
            assert!(rate <= job.demand.0 * (1.0 + 1e-9));
            self.in_phase[index] += rate * time;
            self.measured[index] += if from >= self.scenario.warmup { rate * time } else { 0.0 };
        }
        let middle = (from + to).0 / 2.0;
        let on = self.scenario.background.iter().filter(|it| middle % (it.on + it.off).0 < it.on.0);
        let left =
            storage.bandwidth.0 - on.map(|it| it.rate.0).sum::<f64>() / storage.targets as f64;
        for (rate, level) in by_target.into_iter().zip(&mut self.buffered) {
            assert!(rate <= storage.intake().0 * (1.0 + 1e-9));
            *level = (*level + (rate - left) * time).max(0.0);
            assert!(*level <= storage.buffer.map_or(0.0, |buffer| buffer.capacity.0) + 1e3);
        }
    }
}

fn bursts() -> impl Strategy<Value = Vec<String>> {
    let job = (0.0..4.0, 0.2..6.0, 1..12)
        .prop_map(|(at, size, n)| burst(at, size, &format!("nodes = {n}")));
    prop::collection::vec(job, 2)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn bytes_are_conserved_and_no_limit_is_exceeded(text in scenario()) {
        let scenario = &load(&text, "").unwrap();
        let zeros = vec![0.0; scenario.jobs().len()];
        let buffered = vec![0.0; scenario.storage.targets];
        let mut auditor = Auditor { scenario, in_phase: zeros.clone(), measured: zeros, buffered };
        let outcome = simulate(scenario, scenario.policy.build(&scenario.parameters), &mut auditor);
        for (job, bytes) in outcome.jobs.iter().zip(auditor.measured) {
            close(job.bytes, bytes, 1e3);
        }
    }

    #[test]
    fn no_result_beats_its_bound(text in scenario()) {
        let scenario = load(&text, "").unwrap();
        let (outcome, bounds) = (play(&scenario), Bounds::of(&scenario));
        prop_assert!(outcome.system_efficiency <= bounds.efficiency_bound + 1e-9, "{bounds:?}");
        prop_assert!(outcome.max_dilation >= bounds.dilation_floor - 1e-9, "{bounds:?}");
        prop_assert!(outcome.jobs.iter().all(|job| job.dilation >= 1.0 - 1e-9));
    }

    #[test]
    fn a_seed_gives_the_same_result_every_time(text in scenario()) {
        prop_assert_eq!(run(&text, ""), run(&text, ""));
    }

    #[test]
    fn for_two_jobs_calciom_costs_least(pair in bursts(), node_rate in 0.05..0.5) {
        let cost = |policy| {
            let settings = format!("platform.node_bandwidth={node_rate}GB/s policy={policy}");
            let jobs = run(&jobs(&[&pair[0], &pair[1]]), &settings).jobs;
            jobs.iter().map(|job| f64::from(job.nodes) * job.io_time_s).sum::<f64>()
        };
        let others = ["none", "fcfs", "interrupt"].map(cost);
        prop_assert!(others.iter().all(|other| cost("calciom") <= other + 1e-6), "{others:?}");
    }
}
