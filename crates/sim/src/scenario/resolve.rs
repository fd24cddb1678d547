//! From a file to a scenario, with the checks that need more than one value.

use ebbtide_core::elastic::Settings;
use ebbtide_core::policy::Parameters;
use ebbtide_core::toml_file::{FileError, TomlFile};
use ebbtide_core::written::Count;
use ebbtide_core::{Rate, Rules, Seconds};

use super::file::{FORMAT, ScenarioFile, StorageTable};
use super::{Background, Buffer, Client, Job, Scenario, Storage, generate, jobs};

/// Some twenty minutes of simulating.
const MOST_PHASES: f64 = 2e9;
const MOST_BACKGROUNDS: usize = 100;

/// A scenario file that has been read, with any settings applied.
#[derive(Clone)]
pub struct Draft {
    source: TomlFile,
    file: ScenarioFile,
    storage: StorageTable,
}

impl Draft {
    pub fn parse(source: TomlFile) -> Result<Self, FileError> {
        let file: ScenarioFile = source.parse()?;
        if let Some(version) = file.version.as_ref().filter(|given| given.get_ref().0 > FORMAT) {
            let cause = format!("this Ebbtide reads scenarios up to version {FORMAT}; upgrade it");
            return Err(source.error(version.span(), &cause));
        }
        let storage = file.storage.ok_or_else(|| {
            source.error(0..0, r#"there is no storage; add [storage] with bandwidth = "3 GB/s""#)
        })?;
        if file.job.is_empty() && file.generate.is_none() {
            return Err(
                source.error(0..0, r#"there are no jobs; add [[job]] with volume = "1 GB""#)
            );
        }
        Ok(Self { source, file, storage })
    }

    pub fn seed(&self) -> u64 {
        self.file.seed.map_or(1, |seed| seed.0)
    }

    /// A file that gives the same scenario, with its settings and seed written in.
    pub fn text(&self) -> String {
        written(self.file.clone(), self.seed())
    }

    /// As [`Draft::text`], with generated jobs listed one by one.
    pub fn expanded_text(&self) -> Result<String, FileError> {
        Ok(written(self.expanded(self.seed())?, self.seed()))
    }

    /// Whether the seed makes any difference.
    pub fn is_random(&self) -> bool {
        let file = &self.file;
        let varies = |own: Option<_>, common| {
            own.or(common).is_some_and(|share: super::file::Fraction| share.0 > 0.0)
        };
        file.generate.is_some()
            || file.client.is_some()
            || file.job.iter().map(toml::Spanned::get_ref).any(|job| {
                job.random_start.or(file.random_start) == Some(true)
                    || job.latest_start.is_some()
                    || varies(job.compute_variation, file.compute_variation)
                    || varies(job.volume_variation, file.volume_variation)
            })
    }

    fn expanded(&self, seed: u64) -> Result<ScenarioFile, FileError> {
        let mut file = self.file.clone();
        if let Some(table) = file.generate.take() {
            let platform = file.platform.unwrap_or_default();
            let jobs = generate::jobs(table.get_ref(), &platform, &self.storage, seed)
                .map_err(|cause| self.source.error(table.span(), &cause))?;
            file.job.extend(jobs.into_iter().map(|job| toml::Spanned::new(table.span(), job)));
        }
        Ok(file)
    }

    pub fn scenario(&self, seed: u64) -> Result<Scenario, FileError> {
        self.resolve(seed, true)
    }

    /// For uses that take a job's phases without running it to its end, so that it need have none.
    pub fn scenario_without_end(&self) -> Result<Scenario, FileError> {
        self.resolve(self.seed(), false)
    }

    fn resolve(&self, seed: u64, must_end: bool) -> Result<Scenario, FileError> {
        let file = self.expanded(seed)?;
        let horizon = file.horizon.as_ref().map_or(Seconds::UNLIMITED, |time| time.get_ref().0);
        let warmup = file.warmup.as_ref().map_or(Seconds::ZERO, |time| time.get_ref().0);
        let mut placed = jobs::build(&self.source, &file, &self.storage, seed)?;
        let storage = self.storage(&placed.jobs, placed.merged)?;
        placed.scatter_starts(&storage, seed);
        if must_end {
            self.check_length(&placed, &storage, horizon)?;
        }
        if let Some(time) = file.warmup.as_ref().filter(|_| warmup >= horizon) {
            return Err(self.source.error(time.span(), "the warm-up must end before the horizon"));
        }
        if let Some(protect) = file.protect.as_ref().filter(|_| file.client.is_none()) {
            return Err(self
                .source
                .error(protect.span(), "this needs a [client] section, which may be empty"));
        }
        let protect = file.protect.as_ref().map(|it| *it.get_ref());
        let client = file.client.as_ref().filter(|_| must_end).map(|table| {
            Client::new(table.get_ref(), &storage, &placed.jobs, horizon, protect)
                .map_err(|cause| self.source.error(table.span(), &cause))
        });
        Ok(Scenario {
            client: client.transpose()?,
            policy: file.policy.unwrap_or_default(),
            parameters: Parameters {
                threshold: file.threshold.unwrap_or_default(),
                objective: file.objective.unwrap_or_default(),
            },
            rules: Rules {
                sharing: file.sharing.unwrap_or_default(),
                keep_started: file.keep_started.unwrap_or(false),
                max_wait: file.max_wait.map_or(Seconds::UNLIMITED, |time| time.0),
            },
            elastic: Settings {
                strategy: file.elastic.unwrap_or_default(),
                uncertainty: file.uncertainty.map(|time| time.0),
                trials: false,
            },
            hints: file.hints.unwrap_or(true),
            horizon,
            warmup,
            seed,
            nodes: file.platform.and_then(|platform| platform.nodes).map_or(0, |nodes| nodes.0),
            local_bandwidth: file.platform.and_then(|it| it.local_bandwidth).map(|rate| rate.0),
            background: self.background(&placed.jobs, &storage, horizon)?,
            storage,
            plan: None,
            jobs: placed.jobs,
            profiles: Default::default(),
        })
    }

    fn storage(&self, jobs: &[Job], merged: u32) -> Result<Storage, FileError> {
        let targets = self.storage.targets.map_or(1, |count| count.0) as usize / merged as usize;
        let bandwidth = self.storage.bandwidth.0 * f64::from(merged);
        let buffer = self.file.buffer.as_ref().map(|table| {
            // With no bandwidth of its own, the buffer is never what slows a job.
            let all_jobs = jobs.iter().map(|job| job.demand).sum::<Rate>().max(bandwidth);
            let intake = table.get_ref().bandwidth.map_or(all_jobs, |all| all.0 / targets as f64);
            if !intake.0.is_finite() {
                let cause = "give the buffer a bandwidth, or the platform a node_bandwidth";
                return Err(self.source.error(table.span(), cause));
            }
            Ok(Buffer { capacity: table.get_ref().capacity.0 / targets as f64, bandwidth: intake })
        });
        let interference = self.storage.interference.map_or(0.0, |number| number.0);
        let lockstep = self.storage.lockstep == Some(true) && targets > 1;
        if lockstep && (buffer.is_some() || interference > 0.0) {
            return Err(self.source.error(
                0..0,
                "`lockstep` cannot be combined with a [buffer] or with `interference`",
            ));
        }
        Ok(Storage { targets, bandwidth, interference, buffer: buffer.transpose()?, lockstep })
    }

    fn background(
        &self,
        jobs: &[Job],
        storage: &Storage,
        horizon: Seconds,
    ) -> Result<Vec<Background>, FileError> {
        let all = storage.bandwidth * storage.targets as f64;
        let (mut loads, mut left) = (Vec::new(), all);
        for table in &self.file.background {
            let refuse = |cause: &str| Err(self.source.error(table.span(), cause));
            let given = table.get_ref();
            let [on, off] = [given.on, given.off].map(|t| t.map_or(Seconds::UNLIMITED, |t| t.0));
            left -= given.rate.0;
            if loads.len() == MOST_BACKGROUNDS {
                return refuse(&format!(
                    "there may be {MOST_BACKGROUNDS} background loads at most"
                ));
            } else if left < all * 1e-3 {
                return refuse("background rates must sum to less than the storage's bandwidth");
            } else if given.on.is_none() && given.off.is_some() {
                return refuse("`off` needs `on`, the time for which the load runs");
            } else if longest_run(jobs, storage, left / all).min(horizon) / (on + off) > MOST_PHASES
            {
                return refuse("this switches over two billion times; lengthen `on` and `off`");
            }
            let start = given.start.map_or(Seconds::ZERO, |time| time.0);
            loads.push(Background { rate: given.rate.0, start, on, off });
        }
        Ok(loads)
    }

    fn check_length(
        &self,
        placed: &jobs::Placed,
        storage: &Storage,
        horizon: Seconds,
    ) -> Result<(), FileError> {
        let mut phases = 0.0;
        for (job, table) in placed.jobs.iter().zip(&placed.tables) {
            let name = &job.name;
            let refuse = |cause: String| {
                let iterations = table.get_ref().iterations.as_ref();
                Err(self.source.error(iterations.map_or(table.span(), toml::Spanned::span), &cause))
            };
            if job.iterations.is_none() && horizon == Seconds::UNLIMITED {
                return refuse(format!(
                    "job {name:?} never ends; give it `iterations`, or pass --horizon, such as \
                     --horizon 24h"
                ));
            }
            phases += job.phases_alone(storage, horizon);
            if phases > MOST_PHASES {
                return refuse(format!(
                    "with job {name:?} the run has {phases:.1e} phases, and the limit is \
                     {MOST_PHASES:.0e}; lower `iterations` or --horizon"
                ));
            }
        }
        Ok(())
    }
}

/// Roughly the time that the jobs take one after another, with `share` of the bandwidth.
fn longest_run(jobs: &[Job], storage: &Storage, share: f64) -> Seconds {
    let length =
        |job: &Job| job.period(storage) * job.iterations.map_or(f64::INFINITY, |n| n as f64);
    let last_start = jobs.iter().map(|job| job.start).fold(Seconds::ZERO, Seconds::max);
    last_start + jobs.iter().map(length).sum::<Seconds>() / share
}

fn written(mut file: ScenarioFile, seed: u64) -> String {
    file.version = Some(toml::Spanned::new(0..0, Count(FORMAT)));
    file.seed = Some(Count(seed));
    toml::to_string(&file).expect("a scenario has a TOML form")
}
