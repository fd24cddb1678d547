//! Resizing malleable jobs, after Singh and Carretero, *Combining malleability and I/O control
//! mechanisms* (2019). The [`Controller`] lends idle cores to jobs, to move their phases out of each
//! other's way or to get more work done. A size is in cores live, and in nodes in a simulation.

mod avoid;
mod controller;
mod model;
mod pool;
mod share;

use std::fmt;
use std::str::FromStr;

pub use avoid::Beat;
pub use controller::{Account, Controller, Order, Refusal, Settings, Shape};
pub use model::{Model, Sample};
pub use pool::{NodeId, Pool, Reach};

/// How collisions are avoided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Avoid {
    PhaseShift,
    /// Shifts phases too.
    PeriodCouple,
}

/// How idle cores are shared out for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Fair,
    Speedup,
    Io,
}

/// Written as one name, or as one of each kind with `+` between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Strategy {
    pub avoid: Option<Avoid>,
    pub share: Option<Share>,
}

impl Strategy {
    pub const OFF: Self = Self { avoid: None, share: None };
    const CHOICES: &[(&str, Self)] = &[
        ("none", Self::OFF),
        ("phase-shift", Self { avoid: Some(Avoid::PhaseShift), ..Self::OFF }),
        ("period-couple", Self { avoid: Some(Avoid::PeriodCouple), ..Self::OFF }),
        ("fair", Self { share: Some(Share::Fair), ..Self::OFF }),
        ("speedup", Self { share: Some(Share::Speedup), ..Self::OFF }),
        ("io", Self { share: Some(Share::Io), ..Self::OFF }),
    ];
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(['+', ',']).try_fold(Self::OFF, |all, word| {
            let one = crate::text::choose("elastic strategy", word, Self::CHOICES)?;
            if all.avoid.and(one.avoid).is_some() || all.share.and(one.share).is_some() {
                return Err("one of phase-shift and period-couple combines with one of fair, \
                            speedup and io, as in phase-shift+io"
                    .into());
            }
            Ok(Self { avoid: all.avoid.or(one.avoid), share: all.share.or(one.share) })
        })
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [Self { share: None, ..*self }, Self { avoid: None, ..*self }];
        let named = Self::CHOICES[1..].iter().filter(|(_, one)| parts.contains(one));
        let names = Vec::from_iter(named.map(|(name, _)| *name)).join("+");
        f.pad(if names.is_empty() { "none" } else { &names })
    }
}

crate::serde_as_text!(Strategy);
