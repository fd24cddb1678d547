//! Puts brakes on and takes them off, by what the diagnosis finds.

use std::collections::BTreeMap;

use ebbtide_core::Seconds;
use ebbtide_wire::Resource;

use super::brake::{Brake, Release};
use super::{Cap, CapId};
use crate::diagnosis::{Culprits, Diagnoser};

/// Jobs whose braking has not helped are left alone for this long, and twice as long each further time.
const SPARED_FOR: Seconds = Seconds(60.0);
/// While culprits are measured, their calls are counted against a rate that none can reach.
const UNREACHABLE: f64 = 1e12;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Protection {
    #[default]
    Off,
    /// It says whom it would brake.
    Observing,
    On,
}

#[derive(Default)]
pub struct Protector {
    pub protection: Protection,
    /// By file system.
    pub brakes: BTreeMap<String, Brake>,
    /// By file system, who is left alone, until when, and for how long that was.
    spared: BTreeMap<String, (Culprits, Seconds, Seconds)>,
    pub count: u64,
}

impl Protector {
    /// To be called after each diagnosis.
    pub fn review(&mut self, now: Seconds, diagnoser: &mut Diagnoser) {
        for path in Vec::from_iter(diagnoser.diagnoses().map(|(it, _)| it.path.clone())) {
            let culprits = diagnoser.culprits(&path).filter(|_| self.protection != Protection::Off);
            match self.brakes.get_mut(&path) {
                Some(brake) if self.protection == Protection::On => {
                    let (before, harm) = (brake.rate(), diagnoser.harm(&path, &brake.culprits));
                    match brake.adjust(now, harm) {
                        Ok(()) if brake.rate() == before => {}
                        Ok(()) => tracing::debug!(
                            ?path,
                            ?harm,
                            rate = brake.rate(),
                            "a brake is adjusted"
                        ),
                        Err(release) => self.release(now, &path, release),
                    }
                }
                Some(_) if culprits.is_none() => self.release(now, &path, Release::HarmEnded),
                Some(_) => {}
                None => {
                    culprits.into_iter().for_each(|it| self.consider(now, &path, it, diagnoser))
                }
            }
            diagnoser.note_brake(&path, self.is_braking(&path));
        }
    }

    pub fn is_braking(&self, path: &str) -> bool {
        self.protection == Protection::On && self.brakes.contains_key(path)
    }

    fn consider(&mut self, now: Seconds, path: &str, culprits: Culprits, diagnoser: &Diagnoser) {
        let harm = diagnoser.harm(path, &culprits);
        let is_spared = self
            .spared
            .get(path)
            .is_some_and(|it| now < it.1 && culprits.groups.is_subset(&it.0.groups));
        if harm.is_worth_a_brake() && !is_spared {
            let verb = if self.protection == Protection::On { "brakes" } else { "would brake" };
            tracing::info!(?path, job = ?culprits.name, uid = culprits.uid, "protect {verb} a job that slows others");
            self.brakes.insert(path.into(), Brake::new(now, culprits, harm));
            self.count += 1;
        }
    }

    fn release(&mut self, now: Seconds, path: &str, release: Release) {
        let Some(Brake { culprits, .. }) = self.brakes.remove(path) else { return };
        let cause =
            if release == Release::DidNotHelp { "it has not helped" } else { "the harm has ended" };
        tracing::info!(?path, job = ?culprits.name, "protect lets go, since {cause}");
        let before = self.spared.remove(path).filter(|it| it.0.groups == culprits.groups);
        if release == Release::DidNotHelp {
            let time = before.map_or(SPARED_FOR, |it| it.2 * 2.0);
            self.spared.insert(path.into(), (culprits, now + time, time));
        }
    }

    /// Each brake as a cap on its culprits.
    pub fn caps(&self) -> impl Iterator<Item = (Cap, &Culprits)> {
        self.brakes.iter().map(|(path, brake)| {
            let (mut rates, rate) =
                ([None; 2], brake.rate().filter(|_| self.protection == Protection::On));
            let is_counted = brake.resource() == Resource::Calls && brake.rate().is_none();
            rates[brake.resource() as usize] = rate.or(is_counted.then_some(UNREACHABLE));
            let why = format!("it slows other work on {path}, which `protect` keeps responsive");
            (Cap { id: CapId::Brake(path.clone()), rates, why }, &brake.culprits)
        })
    }
}
