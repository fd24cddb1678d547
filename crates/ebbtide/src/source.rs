//! The scenario that a command is given: a file, standard input or a preset, with flags laid over it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use ebbtide_core::text::closest;
use ebbtide_core::toml_file::{Setting, TomlFile};
use ebbtide_sim::presets;

const LARGEST_FILE: u64 = 128 << 20;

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
    /// Who may run at once: fill, exclusive or disjoint [default: fill]
    #[arg(long, help_heading = "Scheduling")]
    sharing: Option<String>,
    /// Never interrupt a phase that has started
    #[arg(long, help_heading = "Scheduling")]
    keep_started: bool,
    /// The most that a phase is held back in all [default: no limit]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Scheduling")]
    max_wait: Option<String>,
    /// Tell policies no sizes, so that they guess as they do for plain programs
    #[arg(long, help_heading = "Scheduling")]
    no_hints: bool,
    /// The dilation from which min-max puts a job first [default: 3.7]
    #[arg(long, value_name = "DILATION", allow_hyphen_values = true, help_heading = "Scheduling")]
    threshold: Option<String>,
    /// What calciom minimises: node-seconds or slowdown [default: node-seconds]
    #[arg(long, help_heading = "Scheduling")]
    objective: Option<String>,
}

impl Overrides {
    pub fn load(&self, scenario: &Path) -> anyhow::Result<TomlFile> {
        let switch = |is_on: bool, value: &str| is_on.then(|| value.to_owned());
        let flags = [
            ("--horizon", "horizon", self.horizon.clone()),
            ("--warmup", "warmup", self.warmup.clone()),
            ("--seed", "seed", self.seed.clone()),
            ("--random-starts", "random_start", switch(self.random_starts, "true")),
            ("--variation", "compute_variation", self.variation.clone()),
            ("--variation", "volume_variation", self.variation.clone()),
            ("--sharing", "sharing", self.sharing.clone()),
            ("--keep-started", "keep_started", switch(self.keep_started, "true")),
            ("--max-wait", "max_wait", self.max_wait.clone()),
            ("--no-hints", "hints", switch(self.no_hints, "false")),
            ("--threshold", "threshold", self.threshold.clone()),
            ("--objective", "objective", self.objective.clone()),
        ];
        let settings = flags.into_iter().filter_map(|(flag, key, value)| {
            Some(Setting { key: key.into(), value: value?, origin: flag.into() })
        });
        Ok(open(scenario)?.with(settings.chain(self.set.iter().cloned())))
    }
}

#[derive(clap::Args)]
pub struct Source {
    /// A scenario file, - for standard input, or a preset; `ebbtide scenario` lists those
    pub scenario: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
}

impl Source {
    pub fn load(&self) -> anyhow::Result<TomlFile> {
        self.overrides.load(&self.scenario)
    }
}

/// The whole of a file, or of standard input for `-`.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let reader: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    reader
        .and_then(|reader| reader.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {path:?}"))?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "{path:?}: a file may be 128 MiB at most");
    Ok(bytes)
}

/// A file wins over a preset of the same name.
fn open(path: &Path) -> anyhow::Result<TomlFile> {
    let name = path.to_string_lossy();
    if name == "-" {
        return Ok(TomlFile::decode("standard input", &read(path)?)?);
    }
    if let Some(text) = presets::text(&name).filter(|_| !path.is_file()) {
        return Ok(TomlFile::decode(&format!("preset {name}"), text.as_bytes())?);
    }
    if path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        let names = presets::names();
        let hint = closest(&name, &Vec::from_iter(names.iter().map(String::as_str)))
            .filter(|_| path.extension().is_none())
            .map_or("`ebbtide scenario` lists the presets".into(), |name| {
                format!("did you mean {name:?}?")
            });
        bail!("{path:?}: no such file or preset; {hint}");
    }
    Ok(TomlFile::decode(&name, &read(path)?)?)
}
