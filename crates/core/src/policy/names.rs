//! The built-in policies by name, their parameters, and how any policy is handed to a daemon or a
//! sweep.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, de};

use super::*;

/// The policies that have a name in configs and on the command line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PolicyName {
    None,
    #[default]
    Auto,
    Fcfs,
    Sjf,
    Srpt,
    Interrupt,
    Calciom,
    RoundRobin,
    MinDilation,
    MaxSyseff,
    MinMax,
    Set10,
    Periodic,
}

impl PolicyName {
    pub const CHOICES: &[(&str, Self)] = &[
        ("none", Self::None),
        ("auto", Self::Auto),
        ("fcfs", Self::Fcfs),
        ("sjf", Self::Sjf),
        ("srpt", Self::Srpt),
        ("interrupt", Self::Interrupt),
        ("calciom", Self::Calciom),
        ("round-robin", Self::RoundRobin),
        ("min-dilation", Self::MinDilation),
        ("max-syseff", Self::MaxSyseff),
        ("min-max", Self::MinMax),
        ("set-10", Self::Set10),
        ("periodic", Self::Periodic),
    ];

    pub fn build(self, parameters: &Parameters) -> Box<dyn Policy> {
        match self {
            Self::None => Box::new(Uncoordinated),
            Self::Auto => Box::<Auto>::default(),
            Self::Fcfs => Box::new(Fcfs),
            Self::Sjf => Box::new(Sjf),
            Self::Srpt => Box::new(Srpt),
            Self::Interrupt => Box::new(Interrupt),
            Self::Calciom => Box::new(Calciom::new(parameters.objective)),
            Self::RoundRobin => Box::new(RoundRobin),
            Self::MinDilation => Box::new(MinDilation),
            Self::MaxSyseff => Box::new(MaxSyseff),
            Self::MinMax => Box::new(MinMax { threshold: parameters.threshold.0 }),
            Self::Set10 => Box::<Set10>::default(),
            Self::Periodic => Box::new(Auto::beside_plans()),
        }
    }
}

crate::named_choices!(PolicyName, "policy");

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parameters {
    /// Of `min-max`.
    pub threshold: Threshold,
    /// Of `calciom`.
    pub objective: Objective,
}

/// The dilation from which `min-max` puts a job first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Threshold(pub f64);

impl Default for Threshold {
    fn default() -> Self {
        Self(3.7)
    }
}

impl<'de> Deserialize<'de> for Threshold {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match f64::deserialize(input)? {
            dilation if dilation >= 1.0 && dilation.is_finite() => Ok(Self(dilation)),
            _ => Err(de::Error::custom("the threshold is a dilation of 1 or more, such as 3.7")),
        }
    }
}

type Make = dyn Fn(&Parameters) -> Box<dyn Policy> + Send + Sync;

/// A named way to make fresh instances of a policy, built in or not.
#[derive(Clone)]
pub struct PolicyMaker {
    name: String,
    make: Arc<Make>,
    failure: Arc<OnceLock<String>>,
}

impl PolicyMaker {
    pub fn new<P: Policy + 'static>(
        name: impl Into<String>,
        make: impl Fn() -> P + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            make: Arc::new(move |_| Box::new(make())),
            failure: Arc::default(),
        }
    }

    /// For a policy that can fail. Once it has put the cause there, a daemon goes on under `auto`.
    #[must_use]
    pub fn failing_with(self, failure: Arc<OnceLock<String>>) -> Self {
        Self { failure, ..self }
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn build(&self, parameters: &Parameters) -> Box<dyn Policy> {
        (self.make)(parameters)
    }
}

impl From<PolicyName> for PolicyMaker {
    fn from(name: PolicyName) -> Self {
        Self {
            name: name.to_string(),
            make: Arc::new(move |parameters| name.build(parameters)),
            failure: Arc::default(),
        }
    }
}

impl fmt::Debug for PolicyMaker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.name)
    }
}
