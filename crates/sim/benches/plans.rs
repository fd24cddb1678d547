//! Measures the planners, and how their plans hold up.
//!
//! `cargo bench -p ebbtide-sim --bench plans -- [--peer PROGRAM] [persched|best|large|jitter…]`.
//! The peer is the PerSched authors' program, built to plan Jupiter's ten sets in one run.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use clap::Parser;
use ebbtide_core::Seconds;
use ebbtide_core::plan::{Plan, Problem, check, persched, search};
use ebbtide_core::policy::PolicyName;
use ebbtide_core::toml_file::{Setting, TomlFile};
use ebbtide_sim::{Draft, Scenario, presets, simulate};
use rayon::prelude::*;

/// Those that the authors' program starts from.
const MIN_PERIODS: [f64; 10] = [900.0, 16e3, 16e3, 16e3, 495e3, 16e3, 4544.0, 495e3, 16e3, 16e3];

#[derive(Parser)]
struct Options {
    parts: Vec<String>,
    #[arg(long)]
    peer: Option<PathBuf>,
    #[arg(long, default_value = "20")]
    seeds: u64,
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn scenario(preset: &str, settings: &str, seed: u64) -> Scenario {
    let settings = settings.split_whitespace().map(|word| Setting::parse("--set", word).unwrap());
    let file = TomlFile::decode(preset, presets::text(preset).unwrap().as_bytes()).unwrap();
    Draft::parse(file.with(settings)).unwrap().scenario(seed).unwrap()
}

fn jupiter() -> Vec<Problem> {
    (1..=10).map(|set| scenario(&format!("jupiter-{set}"), "", 1).problem()).collect()
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (work(), began.elapsed().as_secs_f64())
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn persched_speed(options: &Options) {
    let problems = jupiter();
    let ours = || {
        for (problem, min_period) in problems.iter().zip(MIN_PERIODS.map(Seconds)) {
            persched::plan(problem, &persched::Settings { min_period, ..Default::default() })
                .unwrap();
        }
    };
    let theirs =
        |peer| assert!(Command::new(peer).stdout(Stdio::null()).status().unwrap().success());
    let mut rounds = Vec::from_iter(
        (0..5).map(|_| (timed(ours).1, options.peer.as_ref().map(|peer| timed(|| theirs(peer)).1))),
    );
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ours, theirs) = rounds[2];
    let beside =
        theirs.map(|theirs| format!("; the peer {theirs:.2} s, {:.0}× as long", theirs / ours));
    println!("PerSched on Jupiter's ten sets: {ours:.3} s{}", beside.unwrap_or_default());
}

fn best(options: &Options) {
    let seeds = options.seed..options.seed + options.seeds;
    let mira = |settings| {
        Vec::from_iter(seeds.clone().map(|seed| scenario("mira", settings, seed).problem()))
    };
    for (name, problems) in
        [("Jupiter", jupiter()), ("Mira", mira("")), ("Mira, nodes 8×", mira("generate.speed=8"))]
    {
        let rows = Vec::from_iter(problems.iter().map(|problem| {
            let (found, time) = timed(|| search::plan(problem, &Default::default()).unwrap());
            let (plan, theirs) = (found.plan.unwrap(), found.persched.unwrap());
            check(problem, &plan).unwrap();
            let ours = plan.figures(problem);
            let bound = problem.efficiency_bound(found.max_dilation);
            let efficiency = ours.system_efficiency;
            [
                efficiency / theirs.system_efficiency,
                ours.max_dilation / theirs.max_dilation,
                efficiency / bound,
                time,
            ]
        }));
        let [gain, dilation, share, time] = [0, 1, 2, 3].map(|column| {
            let values = || rows.iter().map(|row| row[column]);
            let (least, most) = (values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
            format!("{:.4} ({least:.4} to {most:.4})", mean(values()))
        });
        println!(
            "{name}: against PerSched, efficiency {gain} and dilation {dilation}; {share} of the \
             bound; {time} s"
        );
    }
}

fn large() {
    for load in [0.8, 1.5] {
        let problem =
            scenario("mixed", &format!("generate.jobs=100 generate.load={load}"), 1).problem();
        let quickest =
            problem.jobs.iter().map(|job| job.period()).fold(Seconds::UNLIMITED, Seconds::min);
        let (found, time) = timed(|| search::plan(&problem, &Default::default()).unwrap());
        check(&problem, &found.plan.unwrap()).unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim();
        let span = problem.shortest_period() / quickest;
        println!(
            "100 jobs at load {load}, periods spanning {span:.0}×: {time:.1} s, {peak} at the peak"
        );
    }
}

/// Each compute time and volume is off by up to the jitter, either way.
fn jitter(options: &Options) {
    println!(
        "Efficiency and dilation against auto's: under periodic, and with the exact jobs' plan"
    );
    for (name, preset, settings) in [
        ("Jupiter 3", "jupiter-3", ""),
        ("Mira", "mira", ""),
        ("Mira, nodes 8×", "mira", "generate.speed=8 horizon=10d"),
        ("Mixed", "mixed", "horizon=2d"),
    ] {
        let seeds = options.seed..options.seed + options.seeds.div_ceil(5);
        let plans = Vec::from_iter(seeds.map(|seed| {
            let problem = scenario(preset, settings, seed).problem();
            (seed, search::plan(&problem, &Default::default()).unwrap().plan.unwrap(), problem)
        }));
        for jitter in [0.0, 0.005, 0.02, 0.05, 0.1, 0.2] {
            let variation = 2.0 * jitter / (1.0 + jitter);
            let settings =
                format!("{settings} compute_variation={variation} volume_variation={variation}");
            let ratios = |(seed, plan, problem): &(u64, Plan, Problem)| {
                let mut scenario = scenario(preset, &settings, *seed);
                let run = |scenario: &Scenario, policy: PolicyName| {
                    let outcome = simulate(scenario, policy.build(&scenario.parameters), &mut ());
                    [outcome.system_efficiency, outcome.max_dilation]
                };
                let [online, own] =
                    [PolicyName::Auto, PolicyName::Periodic].map(|it| run(&scenario, it));
                scenario.follow(problem.clone(), plan.clone()).unwrap();
                let given = run(&scenario, PolicyName::Periodic);
                [own[0] / online[0], own[1] / online[1], given[0] / online[0], given[1] / online[1]]
            };
            let rows: Vec<[f64; 4]> = plans.par_iter().map(ratios).collect();
            let [a, b, c, d] = [0, 1, 2, 3].map(|column| mean(rows.iter().map(|row| row[column])));
            println!("{name:16}±{:<4}%  {a:.3} {b:.2}    {c:.3} {d:.2}", jitter * 100.0);
        }
    }
}

fn main() {
    let options = Options::parse();
    let parts: [(&str, &dyn Fn()); 4] = [
        ("large", &large),
        ("persched", &|| persched_speed(&options)),
        ("best", &|| best(&options)),
        ("jitter", &|| jitter(&options)),
    ];
    for (name, measure) in parts {
        if options.parts.is_empty() || options.parts.iter().any(|part| part == name) {
            measure();
        }
    }
}
