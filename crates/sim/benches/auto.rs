//! Measures `auto` against `none` on every family of workloads.
//!
//! `cargo bench -p ebbtide-sim --bench auto -- [--seeds N] [--seed FIRST] [WORD…]` runs the rows
//! whose names contain all the words given.

use clap::Parser;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::toml_file::{Setting, TomlFile};
use ebbtide_sim::presets;
use ebbtide_sim::sweep::{Estimate, FIGURES, Shard, Sweep};

/// A name, a preset, and settings.
const FAMILIES: [(&str, &str, &str); 18] = [
    ("Jupiter", "jupiter", ""),
    ("Jupiter, random starts", "jupiter", "random_start=true"),
    ("Jupiter, interference 0.05", "jupiter", "random_start=true storage.interference=0.05"),
    ("Intrepid", "intrepid", ""),
    ("Mira", "mira", ""),
    ("Mira, compute 8×", "mira", "generate.speed=8 horizon=10d"),
    ("Mira, node bandwidth 8×", "mira", "platform.node_bandwidth=0.25GB/s"),
    ("Mixed 0.8", "mixed", ""),
    ("Mixed 1.2", "mixed", "generate.load=1.2"),
    ("Mixed 0.8, slow nodes", "mixed", "platform.node_bandwidth=0.3GB/s"),
    ("Mixed 1.2, slow nodes", "mixed", "platform.node_bandwidth=0.4GB/s generate.load=1.2"),
    ("Mixed 0.8, fast nodes", "mixed", "platform.node_bandwidth=1TB/s"),
    ("Mixed 1.2, fast nodes", "mixed", "platform.node_bandwidth=1TB/s generate.load=1.2"),
    (
        "Mixed 0.8, 8 targets",
        "mixed",
        "storage.targets=8 storage.bandwidth=25GB/s generate.striped=true",
    ),
    (
        "Mixed 1.2, 8 targets",
        "mixed",
        "storage.targets=8 storage.bandwidth=25GB/s generate.striped=true generate.load=1.2",
    ),
    (
        "Mixed 0.8, 64 targets",
        "mixed",
        "storage.targets=64 storage.bandwidth=3.125GB/s generate.striped=true",
    ),
    (
        "Mixed 0.8, 8 in lockstep",
        "mixed",
        "storage.targets=8 storage.bandwidth=25GB/s generate.striped=true storage.lockstep=true",
    ),
    (
        "Mixed 0.8, 64 in lockstep",
        "mixed",
        "storage.targets=64 storage.bandwidth=3.125GB/s generate.striped=true storage.lockstep=true",
    ),
];

const CONDITIONS: [(&str, &str); 4] = [
    ("exact", ""),
    ("no hints", "hints=false"),
    ("varied", "compute_variation=0.2 volume_variation=0.2"),
    ("both", "hints=false compute_variation=0.2 volume_variation=0.2"),
];

#[derive(Parser)]
struct Options {
    words: Vec<String>,
    /// For each family; Jupiter's ten sets get a tenth each
    #[arg(long, default_value = "20")]
    seeds: usize,
    #[arg(long, default_value = "1")]
    seed: u64,
    #[arg(long, default_value = "auto")]
    policy: PolicyName,
    /// A further KEY=VALUE for every scenario
    #[arg(long)]
    set: Vec<String>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn runs(
    options: &Options,
    preset: &str,
    settings: &str,
    seeds: usize,
) -> Vec<[f64; FIGURES.len()]> {
    let settings = settings.split_whitespace().map(|text| Setting::parse("--set", text).unwrap());
    let file = TomlFile::decode(preset, presets::text(preset).unwrap().as_bytes()).unwrap();
    let mut sweep = Sweep::new(&file.with(settings), vec![options.policy.into()], vec![]).unwrap();
    sweep.set_seeds(if sweep.is_random() { seeds } else { 1 }).unwrap();
    let trials = sweep.run(Shard::WHOLE, || ()).unwrap().trials;
    trials.iter().map(|trial| trial.figures[0].values()).collect()
}

fn main() {
    let options = Options::parse();
    println!("{:38} runs  worst job  efficiency: least    mean  of bound: least   mean  bound", "");
    for (condition, varied) in CONDITIONS {
        for (family, preset, settings) in FAMILIES {
            let name = format!("{family} ({condition})");
            if !options.words.iter().all(|word| name.contains(word)) {
                continue;
            }
            let more = options.set.join(" ");
            let settings = format!("{settings} {varied} seed={} {more}", options.seed);
            let set =
                |n| runs(&options, &format!("jupiter-{n}"), &settings, options.seeds.div_ceil(10));
            let runs = match preset {
                "jupiter" => (1..=10).flat_map(set).collect(),
                _ => runs(&options, preset, &settings, options.seeds),
            };
            let column = |name| {
                let index = FIGURES.iter().position(|figure| *figure == name).unwrap();
                runs.iter().map(move |run: &[f64; FIGURES.len()]| run[index])
            };
            let [worst, gain] = ["worst_job_vs_none", "efficiency_vs_none"]
                .map(|name| Estimate::of(&Vec::from_iter(column(name))));
            let shares = column("system_efficiency").zip(column("efficiency_bound"));
            let share = Estimate::of(&Vec::from_iter(shares.map(|(got, bound)| got / bound)));
            println!(
                "{name:38} {:4} {:10.4} {:18.4} {:7.4} {:16.4} {:6.4} {:6.4}",
                runs.len(),
                worst.most,
                gain.least,
                gain.mean,
                share.least,
                share.mean,
                gain.mean / share.mean
            );
        }
    }
}
