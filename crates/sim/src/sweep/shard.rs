//! Splits a sweep into parts that run apart, and puts them together again.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Inputs, MOST_TRIALS, Trial};
use crate::Refusal;

const FORMAT: u32 = 1;

/// Part `number` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    number: usize,
    count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };

    pub fn new(number: usize, count: usize) -> Option<Self> {
        ((1..=count).contains(&number) && count <= MOST_TRIALS).then_some(Self { number, count })
    }

    pub fn trials(self, inputs: &Inputs) -> impl Iterator<Item = usize> + use<> {
        (self.number - 1..inputs.trials()).step_by(self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(number, count): (&str, &str)| {
            Self::new(number.trim().parse().ok()?, count.trim().parse().ok()?)
        };
        text.split_once('/').and_then(parse).ok_or_else(|| {
            format!("write K/N, such as 2/8, with K from 1 to N and N up to {MOST_TRIALS}")
        })
    }
}

/// One shard's results, as they are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    format: u32,
    shard: Shard,
    pub inputs: Inputs,
    pub trials: Vec<Trial>,
}

impl Part {
    pub(super) fn new(inputs: Inputs, shard: Shard, trials: Vec<Trial>) -> Self {
        Self { format: FORMAT, shard, inputs, trials }
    }

    fn check(&self) -> Result<(), String> {
        if self.format > FORMAT {
            return Err(format!("this Ebbtide reads parts up to format {FORMAT}; upgrade it"));
        }
        let is_sound = Shard::new(self.shard.number, self.shard.count).is_some()
            && (1..=MOST_TRIALS).contains(&self.inputs.trials())
            && self.trials.iter().map(|trial| trial.number).eq(self.shard.trials(&self.inputs))
            && self.trials.iter().all(|trial| trial.figures.len() == self.inputs.policies.len());
        is_sound.then_some(()).ok_or_else(|| "it is damaged; run its shard again".into())
    }
}

/// Takes each part with the name of its file, and gives what one whole run would have.
pub fn merge(parts: Vec<(String, Part)>) -> Result<Part, Refusal> {
    join(parts).map_err(Refusal)
}

fn join(parts: Vec<(String, Part)>) -> Result<Part, String> {
    let (first_name, first) = parts.first().cloned().ok_or("there is nothing to merge")?;
    let mut seen = BTreeMap::new();
    let mut trials = Vec::new();
    for (name, part) in parts {
        part.check().map_err(|cause| format!("{name}: {cause}"))?;
        if (&part.inputs, part.shard.count) != (&first.inputs, first.shard.count) {
            return Err(format!(
                "{name} and {first_name} are of different sweeps: the scenario, options, number \
                 of shards and version must all be the same"
            ));
        }
        if let Some(other) = seen.insert(part.shard.number, name.clone()) {
            return Err(format!("{name} and {other} are both shard {}", part.shard.number));
        }
        trials.extend(part.trials);
    }
    let missing = (1..=first.shard.count).filter(|number| !seen.contains_key(number));
    let missing: Vec<String> = missing.map(|number| number.to_string()).collect();
    if !missing.is_empty() {
        let more = if missing.len() > 20 { " and more" } else { "" };
        let listed = missing[..missing.len().min(20)].join(", ");
        return Err(format!("of {} shards, these are missing: {listed}{more}", first.shard.count));
    }
    trials.sort_by_key(|trial| trial.number);
    Ok(Part::new(first.inputs, Shard::WHOLE, trials))
}
