//! What a command is given to read. A scenario is a file, standard input or a preset, with flags
//! laid over it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use ebbtide_core::plan::{FORMAT, Plan, PlanFile, Problem};
use ebbtide_core::text::{closest, printable};
use ebbtide_core::toml_file::{Setting, TomlFile, decode_text};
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

/// A file's name for messages, and its text.
pub fn read_text(path: &Path) -> anyhow::Result<(String, String)> {
    let name = printable(&path.to_string_lossy());
    let name = if name == "-" { "standard input".into() } else { name };
    let text = decode_text(&name, &read(path)?)?;
    Ok((name, text))
}

/// A saved plan that has passed the checker.
pub fn read_plan(path: &Path) -> anyhow::Result<(Problem, Plan)> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u64,
    }
    let (name, text) = read_text(path)?;
    let garbled = |error: serde_json::Error| {
        anyhow!(
            "{name}: this is not a plan from `ebbtide plan -o`: {}",
            printable(&error.to_string())
        )
    };
    let Versioned { version } = serde_json::from_str(&text).map_err(garbled)?;
    ensure!(
        version <= FORMAT.into(),
        "{name}: this plan is of version {version}, and this Ebbtide reads up to {FORMAT}; upgrade it"
    );
    let file: PlanFile = serde_json::from_str(&text).map_err(garbled)?;
    file.open().with_context(|| format!("{name}: the plan is not valid"))
}

/// The whole of a file, or of standard input for `-`.
fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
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
pub fn open(path: &Path) -> anyhow::Result<TomlFile> {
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
    let bytes = read(path)?;
    ensure!(
        !bytes.trim_ascii_start().starts_with(b"{"),
        "{path:?} is JSON, and a scenario is TOML; a saved plan goes to `plan --check` or `simulate --plan`"
    );
    Ok(TomlFile::decode(&name, &bytes)?)
}
