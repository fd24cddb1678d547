//! Policies: the order in which phases are served. One file each.
//!
//! A policy only orders. How bandwidth goes down that order, and whether a started phase may be
//! interrupted, are the Scheduler's [`Rules`](crate::Rules).

mod auto;
mod fcfs;
mod none;
mod sjf;
mod srpt;

pub use auto::Auto;
pub use fcfs::Fcfs;
pub use none::Uncoordinated;
pub use sjf::Sjf;
pub use srpt::Srpt;

use crate::model::{JobId, Phase, TargetId};
use crate::units::{Bytes, Rate, Seconds};

/// A phase's place in line. Lower classes go first, then lower keys, then earlier requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub class: u8,
    pub key: f64,
    /// Ask again once the phase has moved this much.
    pub review_at: Bytes,
}

impl Place {
    pub fn by(key: f64) -> Self {
        Self { class: 0, key, review_at: Bytes::UNLIMITED }
    }
}

/// Only [`place`](Policy::place) and [`interrupts`](Policy::interrupts) are needed. The other
/// methods are for policies that keep state.
#[allow(unused_variables)]
pub trait Policy: Send {
    /// Asked of running phases at every decision, and of waiting ones only when they change or
    /// [`wake`](Policy::wake) names them.
    fn place(&mut self, now: Seconds, phase: &Phase) -> Place;

    /// Whether a phase that has started can lose its turn to a better-placed one.
    fn interrupts(&self) -> bool;

    /// False means that no phase is ever held back.
    fn coordinates(&self) -> bool {
        true
    }

    fn bandwidth_changed(&mut self, now: Seconds, target: TargetId, bandwidth: Rate) {}

    fn began(&mut self, now: Seconds, phase: &Phase) {}

    /// The phase's size, processes or demand changed.
    fn revised(&mut self, now: Seconds, phase: &Phase) {}

    /// The phase moved its last byte at `at`, which may be before `now`.
    fn ended(&mut self, now: Seconds, phase: &Phase, at: Seconds) {}

    fn left(&mut self, now: Seconds, job: JobId) {}

    /// When the policy next wants [`wake`](Policy::wake) called.
    fn deadline(&self) -> Option<Seconds> {
        None
    }

    /// Lists the jobs whose place has changed. Must move [`deadline`](Policy::deadline) on.
    fn wake(&mut self, now: Seconds, changed: &mut Vec<JobId>) {}
}

/// The policies that have a name in configs and on the command line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PolicyName {
    #[default]
    Auto,
    None,
    Fcfs,
    Sjf,
    Srpt,
}

impl PolicyName {
    pub const CHOICES: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("none", Self::None),
        ("fcfs", Self::Fcfs),
        ("sjf", Self::Sjf),
        ("srpt", Self::Srpt),
    ];

    pub fn build(self) -> Box<dyn Policy> {
        match self {
            Self::Auto => Box::<Auto>::default(),
            Self::None => Box::new(Uncoordinated),
            Self::Fcfs => Box::new(Fcfs),
            Self::Sjf => Box::new(Sjf),
            Self::Srpt => Box::new(Srpt),
        }
    }
}

crate::named_choices!(PolicyName, "policy");
