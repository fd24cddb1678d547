//! The flags that name a scenario, and those that are laid over it.

use std::path::{Path, PathBuf};

use ebbtide_core::toml_file::{Setting, TomlFile};
use ebbtide_studies::files::open;

/// Each flag stands for a key of the scenario, and is checked as that key is.
#[derive(clap::Args)]
#[command(next_help_heading = "Scenario")]
pub struct Overrides {
    /// Stop at this time, such as 24h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    horizon: Option<String>,
    /// Leave this much of the start out of the results
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    warmup: Option<String>,
    /// The seed of everything random [default: 1]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    seed: Option<String>,
    /// Start each job at a random moment of its first period
    #[arg(long)]
    random_starts: bool,
    /// Vary each compute time and volume, so that (largest - smallest) / largest is this, such as 0.2
    #[arg(long, value_name = "FRACTION", allow_hyphen_values = true)]
    variation: Option<String>,
    /// Give any key a value, such as storage.interference=0.05 or job.T2.count=4
    #[arg(long, value_name = "KEY=VALUE", value_parser = |text: &str| Setting::parse("--set", text))]
    set: Vec<Setting>,
}

/// The same for the keys that say how to schedule.
#[derive(clap::Args)]
#[command(next_help_heading = "Scheduling")]
pub struct Scheduling {
    /// Who may run at once: fill, exclusive or disjoint [default: fill]
    #[arg(long)]
    sharing: Option<String>,
    /// Never interrupt a phase that has started
    #[arg(long)]
    keep_started: bool,
    /// The most that a phase is held back in all [default: no limit]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    max_wait: Option<String>,
    /// Resize malleable jobs: phase-shift, period-couple, fair, speedup, io, or two as in phase-shift+io
    #[arg(long, value_name = "STRATEGY")]
    elastic: Vec<String>,
    /// Tell policies no sizes, so that they guess as they do for plain programs
    #[arg(long)]
    no_hints: bool,
    /// The dilation from which min-max puts a job first [default: 3.7]
    #[arg(long, value_name = "DILATION", allow_hyphen_values = true)]
    threshold: Option<String>,
    /// What calciom minimises: node-seconds or slowdown [default: node-seconds]
    #[arg(long)]
    objective: Option<String>,
}

type Flag = (&'static str, &'static str, Option<String>);

fn switch(is_on: bool, value: &str) -> Option<String> {
    is_on.then(|| value.to_owned())
}

pub fn settings(flags: impl IntoIterator<Item = Flag>) -> impl Iterator<Item = Setting> {
    flags.into_iter().filter_map(|(flag, key, value)| {
        Some(Setting { key: key.into(), value: value?, origin: flag.into() })
    })
}

impl Overrides {
    pub fn load(&self, scenario: &Path) -> anyhow::Result<TomlFile> {
        let flags = settings([
            ("--horizon", "horizon", self.horizon.clone()),
            ("--warmup", "warmup", self.warmup.clone()),
            ("--seed", "seed", self.seed.clone()),
            ("--random-starts", "random_start", switch(self.random_starts, "true")),
            ("--variation", "compute_variation", self.variation.clone()),
            ("--variation", "volume_variation", self.variation.clone()),
        ]);
        Ok(open(scenario)?.with(flags.chain(self.set.iter().cloned())))
    }
}

impl Scheduling {
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        settings([
            ("--sharing", "sharing", self.sharing.clone()),
            ("--keep-started", "keep_started", switch(self.keep_started, "true")),
            ("--max-wait", "max_wait", self.max_wait.clone()),
            ("--elastic", "elastic", Some(self.elastic.join("+")).filter(|all| !all.is_empty())),
            ("--no-hints", "hints", switch(self.no_hints, "false")),
            ("--threshold", "threshold", self.threshold.clone()),
            ("--objective", "objective", self.objective.clone()),
        ])
    }
}

#[derive(clap::Args)]
pub struct Source {
    /// A scenario file, - for standard input, or a preset; `ebbtide scenario` lists those
    pub scenario: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    scheduling: Scheduling,
}

impl Source {
    pub fn load(&self) -> anyhow::Result<TomlFile> {
        Ok(self.overrides.load(&self.scenario)?.with(self.scheduling.settings()))
    }
}
