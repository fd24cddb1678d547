//! Scenarios: a platform, its storage, the jobs on it, and how to run them.
//!
//! A [`Draft`] is a file that has been read. With a seed it gives a [`Scenario`], in which jobs have
//! been generated, copied, started and placed.

mod client;
pub mod file;
mod generate;
mod jobs;
mod local;
mod malleable;
mod placement;
mod resolve;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

pub use client::{CacheKind, Client, Io, Queue};
use ebbtide_core::elastic::{Settings, Strategy};
use ebbtide_core::plan::{Plan, Problem};
use ebbtide_core::policy::{Parameters, PolicyName};
use ebbtide_core::{Bytes, Rate, Rules, Seconds, TargetId};
pub use generate::Family;
pub use local::LocalStorage;
pub use malleable::Malleable;
pub use placement::Allocation;
pub use resolve::Draft;

use crate::job_steps::Profile;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub policy: PolicyName,
    pub parameters: Parameters,
    pub rules: Rules,
    pub elastic: Settings,
    /// Whether policies are told each phase's size.
    pub hints: bool,
    pub horizon: Seconds,
    /// Results leave out everything before this time.
    pub warmup: Seconds,
    pub seed: u64,
    /// The platform's; zero when not given.
    pub nodes: u64,
    /// Of each node's own storage, if it is given.
    pub local_bandwidth: Option<Rate>,
    pub storage: Storage,
    /// With one, the client model takes the place of the fluid one.
    pub client: Option<Client>,
    pub background: Vec<Background>,
    pub(crate) plan: Option<Arc<(Problem, Plan)>>,
    jobs: Vec<Job>,
    profiles: OnceLock<Vec<Profile>>,
}

/// Targets that every job uses together are merged, so a target here may stand for several.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    pub targets: usize,
    /// Of each target.
    pub bandwidth: Rate,
    pub interference: f64,
    pub buffer: Option<Buffer>,
    /// A job moves on all its targets at the pace of the slowest. Otherwise each stripe goes at its own.
    pub lockstep: bool,
}

/// One target's part of the burst buffer tier.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub capacity: Bytes,
    pub bandwidth: Rate,
}

/// Load that takes its rate from all targets evenly, before any job gets a share.
#[derive(Clone, Copy, Debug)]
pub struct Background {
    pub rate: Rate,
    pub start: Seconds,
    pub on: Seconds,
    pub off: Seconds,
}

/// A stretch of computing, then a phase, unless the volume is zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub compute: Seconds,
    pub volume: Bytes,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    pub nodes: u32,
    pub processes: u32,
    pub start: Seconds,
    /// What its nodes can move together.
    pub demand: Rate,
    pub targets: Arc<[TargetId]>,
    /// How many targets that is before merging.
    pub width: u32,
    /// One iteration. Not empty.
    pub steps: Arc<[Step]>,
    /// By step, whether its phase reads whatever the job's `io`. It may be empty.
    pub reads: Vec<bool>,
    /// With none, it runs until the horizon.
    pub iterations: Option<u64>,
    /// If given, a phase can be interrupted only between this many equal parts.
    pub rounds: Option<u32>,
    pub compute_variation: f64,
    pub volume_variation: f64,
    /// If not, it runs outside Ebbtide, and no policy hears of it.
    pub scheduled: bool,
    /// What it says of each phase's size, rightly or not.
    pub phase_size: Option<Bytes>,
    /// Only the client model tells these apart.
    pub io: Io,
    /// Its own kind of cache, and the speed at which it fills that, in the place of the `[client]` section's.
    pub cache: Option<(CacheKind, Rate)>,
    /// Each step's `compute` counts from when the last phase was due, as for a job that saves by a timer.
    pub is_clocked: bool,
    /// Only the fluid model has this, with no buffer and no resizing.
    pub write_behind: Option<LocalStorage>,
    pub restraints: Restraints,
    pub malleable: Option<Arc<Malleable>>,
}

/// What slows a job on purpose, in the client model. The copies of one section have its limit and its share
/// together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Restraints {
    pub section: usize,
    pub limit: Option<Rate>,
    pub weight: Option<f64>,
    pub share: Option<f64>,
    pub is_background: bool,
}

impl Scenario {
    /// These jobs on one target, with their sizes unknown in advance as for plain programs.
    pub fn of(bandwidth: Rate, jobs: Vec<Job>) -> Self {
        Self {
            policy: PolicyName::default(),
            parameters: Parameters::default(),
            rules: Rules::default(),
            elastic: Settings::default(),
            hints: false,
            horizon: Seconds::UNLIMITED,
            warmup: Seconds::ZERO,
            seed: 1,
            nodes: 0,
            local_bandwidth: None,
            storage: Storage {
                targets: 1,
                bandwidth,
                interference: 0.0,
                buffer: None,
                lockstep: false,
            },
            client: None,
            background: Vec::new(),
            plan: None,
            jobs,
            profiles: OnceLock::new(),
        }
    }

    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// The same platform and rules with other jobs, which must use targets that it has.
    #[must_use]
    pub fn with_jobs(&self, jobs: Vec<Job>) -> Self {
        let (background, plan) = (self.background.clone(), self.plan.clone());
        Self { jobs, profiles: OnceLock::new(), background, plan, ..*self }
    }

    /// Whether any job may be resized.
    pub fn is_elastic(&self) -> bool {
        self.elastic.strategy != Strategy::OFF
            && self.jobs.iter().any(|job| job.malleable.is_some())
    }

    /// The same with no resizing.
    pub fn rigid(&self) -> Cow<'_, Self> {
        match self.is_elastic() {
            true => Cow::Owned(Self { elastic: Settings::default(), ..self.clone() }),
            false => Cow::Borrowed(self),
        }
    }

    pub(crate) fn profiles(&self) -> &[Profile] {
        self.profiles.get_or_init(|| self.jobs.iter().map(|job| Profile::of(self, job)).collect())
    }

    /// About how many phases there would be if no job slowed another.
    pub fn phases_alone(&self) -> f64 {
        self.jobs.iter().map(|job| job.phases_alone(&self.storage, self.horizon)).sum()
    }
}

impl Storage {
    /// What one target takes in when nothing is in the way.
    pub fn intake(&self) -> Rate {
        self.buffer.map_or(self.bandwidth, |buffer| buffer.bandwidth)
    }
}

impl Job {
    /// One process on one node, which goes through its steps once on the first target.
    pub fn plain(name: String, steps: Arc<[Step]>) -> Self {
        Self {
            name,
            nodes: 1,
            processes: 1,
            start: Seconds::ZERO,
            demand: Rate::UNLIMITED,
            targets: [TargetId(0)].into(),
            width: 1,
            steps,
            reads: Vec::new(),
            iterations: Some(1),
            rounds: None,
            compute_variation: 0.0,
            volume_variation: 0.0,
            scheduled: true,
            phase_size: None,
            io: Io::default(),
            cache: None,
            is_clocked: false,
            write_behind: None,
            restraints: Restraints::default(),
            malleable: None,
        }
    }

    pub fn ever_reads(&self) -> bool {
        self.io == Io::Read || !self.reads.is_empty()
    }

    pub fn rate_alone(&self, storage: &Storage) -> Rate {
        self.demand.min(storage.intake() * self.targets.len() as f64)
    }

    /// The mean time of an iteration alone, once any buffer has settled.
    pub fn period(&self, storage: &Storage) -> Seconds {
        let volume: Bytes = self.steps.iter().map(|step| step.volume).sum();
        let compute: Seconds = self.steps.iter().map(|step| step.compute).sum();
        let drained = volume / (storage.bandwidth * self.targets.len() as f64);
        (compute + volume / self.rate_alone(storage)).max(drained)
    }

    fn phases_alone(&self, storage: &Storage, horizon: Seconds) -> f64 {
        let fitting = ((horizon - self.start) / self.period(storage)).max(0.0).ceil();
        self.iterations.map_or(fitting, |count| fitting.min(count as f64)) * self.steps.len() as f64
    }
}
