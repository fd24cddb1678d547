//! Sweeps: policies side by side, over seeds and over the values of parameters.
//!
//! A *trial* is one combination of values with one seed. Every policy runs each trial, and every
//! combination uses the same seeds, so differences are paired.

mod axis;
mod shard;
mod summary;

pub use axis::{Axis, Dimension};
use ebbtide_core::policy::{PolicyMaker, PolicyName};
use ebbtide_core::toml_file::{FileError, Setting, TomlFile};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
pub use shard::{Part, Shard, merge};
pub use summary::{Estimate, FIGURES, Figures, Row, summarise};

use crate::bounds::Bounds;
use crate::{Draft, Refusal, VERSION, simulate};

pub const MOST_TRIALS: usize = 100_000;
const MOST_COMBINATIONS: usize = 10_000;

/// All that is needed to run a sweep again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    pub version: String,
    /// A scenario file, with its settings written in.
    pub scenario: String,
    pub policies: Vec<String>,
    pub vary: Vec<Axis>,
    pub first_seed: u64,
    pub seeds: usize,
}

impl Inputs {
    pub fn trials(&self) -> usize {
        let combinations = self.vary.iter().map(|axis| axis.values.len());
        combinations.fold(self.seeds, usize::saturating_mul)
    }

    pub fn seed_of(&self, trial: usize) -> u64 {
        self.first_seed.wrapping_add((trial % self.seeds) as u64)
    }

    /// The value of each axis. The last axis changes fastest.
    pub fn values_of(&self, trial: usize) -> Vec<&str> {
        let mut rest = trial / self.seeds;
        let mut values = Vec::new();
        for axis in self.vary.iter().rev() {
            values.insert(0, axis.values[rest % axis.values.len()].as_str());
            rest /= axis.values.len();
        }
        values
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub number: usize,
    /// In the order of the policies.
    pub figures: Vec<Figures>,
}

pub struct Sweep {
    inputs: Inputs,
    policies: Vec<PolicyMaker>,
    /// One for each combination.
    drafts: Vec<Draft>,
}

impl Sweep {
    /// Checks every combination before anything runs. It starts with the scenario's one seed.
    pub fn new(
        source: &TomlFile,
        policies: Vec<PolicyMaker>,
        vary: Vec<Axis>,
    ) -> Result<Self, Refusal> {
        let key = |axis: &Axis| axis.key.to_lowercase().replace('-', "_");
        if let Some((_, axis)) = vary
            .iter()
            .enumerate()
            .find(|(i, it)| vary[..*i].iter().any(|other| key(other) == key(it)))
        {
            return Err(Refusal(format!("--vary has {:?} twice; list its values once", axis.key)));
        }
        let base = Draft::parse(source.clone())?;
        let inputs = Inputs {
            version: VERSION.into(),
            scenario: base.text(),
            policies: policies.iter().map(|policy| policy.name().into()).collect(),
            vary,
            first_seed: base.seed(),
            seeds: 1,
        };
        if inputs.trials() > MOST_COMBINATIONS {
            let cause = format!("--vary may give {MOST_COMBINATIONS} combinations at most");
            return Err(Refusal(cause));
        }
        let draft = |trial| {
            let settings = inputs.vary.iter().zip(inputs.values_of(trial)).map(|(axis, value)| {
                let origin = format!("--vary {}={value}", axis.key);
                Setting { key: axis.key.clone(), value: value.into(), origin }
            });
            let draft = Draft::parse(source.with(settings))?;
            draft.scenario(inputs.first_seed).map(|_| draft)
        };
        let drafts = (0..inputs.trials()).map(draft).collect::<Result<_, _>>()?;
        Ok(Self { drafts, inputs, policies })
    }

    /// Seeds count up from the scenario's.
    pub fn set_seeds(&mut self, seeds: usize) -> Result<(), Refusal> {
        if !(1..=MOST_TRIALS).contains(&seeds.saturating_mul(self.drafts.len())) {
            let cause = format!("seeds × combinations must be from 1 to {MOST_TRIALS}");
            return Err(Refusal(cause));
        }
        self.inputs.seeds = seeds;
        Ok(())
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// Whether seeds make any difference.
    pub fn is_random(&self) -> bool {
        self.drafts.iter().any(Draft::is_random)
    }

    /// Runs a shard's trials on all cores. `ran` is called after each policy's run of each.
    pub fn run(&self, shard: Shard, ran: impl Fn() + Sync) -> Result<Part, FileError> {
        let numbers: Vec<usize> = shard.trials(&self.inputs).collect();
        let trials: Vec<Result<Trial, FileError>> = numbers
            .into_par_iter()
            .with_max_len(1)
            .map(|number| self.trial(number, &ran))
            .collect();
        Ok(Part::new(self.inputs.clone(), shard, trials.into_iter().collect::<Result<_, _>>()?))
    }

    fn trial(&self, number: usize, ran: &(impl Fn() + Sync)) -> Result<Trial, FileError> {
        let draft = &self.drafts[number / self.inputs.seeds];
        let scenario = draft.scenario(self.inputs.seed_of(number))?;
        let parameters = &scenario.parameters;
        let bounds = Bounds::of(&scenario);
        let baseline = simulate(&scenario.rigid(), PolicyName::None.build(parameters), &mut ());
        let figures = self.policies.par_iter().with_max_len(1).map(|maker| {
            let policy = maker.build(parameters);
            let outcome = (policy.coordinates() || scenario.is_elastic())
                .then(|| simulate(&scenario, policy, &mut ()));
            ran();
            Figures::new(outcome.as_ref().unwrap_or(&baseline), &baseline, bounds)
        });
        Ok(Trial { number, figures: figures.collect() })
    }
}
