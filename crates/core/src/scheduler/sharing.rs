//! How bandwidth goes down the queue.

use crate::model::{Grant, TargetId, grown};
use crate::units::Rate;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// Bandwidth that the phases in front cannot use goes to the next.
    #[default]
    Fill,
    /// One phase at a time.
    Exclusive,
    /// One phase per target.
    Disjoint,
}

impl Sharing {
    pub const CHOICES: &[(&str, Self)] =
        &[("fill", Self::Fill), ("exclusive", Self::Exclusive), ("disjoint", Self::Disjoint)];
}

crate::named_choices!(Sharing, "sharing");

#[derive(Clone, Copy, Default)]
struct Target {
    bandwidth: Rate,
    enforced: bool,
    reserved: Rate,
    used: Rate,
}

/// The targets, and what one decision has handed out of them so far.
#[derive(Default)]
pub(super) struct Storage {
    sharing: Sharing,
    targets: Vec<Target>,
    taken: bool,
}

impl Storage {
    pub fn new(sharing: Sharing) -> Self {
        Self { sharing, ..Self::default() }
    }

    pub fn set(&mut self, target: TargetId, bandwidth: Rate, enforced: bool) {
        let target = grown(&mut self.targets, target.index());
        (target.bandwidth, target.enforced) = (bandwidth, enforced);
    }

    pub fn reserve(&mut self, target: TargetId, rate: Rate) {
        grown(&mut self.targets, target.index()).reserved = rate;
    }

    pub fn len(&self) -> usize {
        self.targets.len()
    }

    /// What has not been handed out. A target that is not enforced never runs short.
    pub fn spare(&self, target: TargetId) -> Rate {
        let target = &self.targets[target.index()];
        if target.enforced { target.bandwidth - target.used } else { Rate::UNLIMITED }
    }

    /// What a phase spread evenly over `targets` gets alone.
    pub fn bandwidth(&self, targets: &[TargetId]) -> Rate {
        let each = targets.iter().map(|target| self.targets[target.index()].bandwidth);
        each.fold(Rate::UNLIMITED, Rate::min) * targets.len() as f64
    }

    pub fn enforces(&self, targets: &[TargetId]) -> bool {
        targets.iter().any(|target| self.targets[target.index()].enforced)
    }

    pub fn start_over(&mut self) {
        self.taken = false;
        for target in &mut self.targets {
            target.used = target.reserved;
            self.taken |= target.reserved > Rate::ZERO;
        }
    }

    /// Whether no further phase on this target can be let in.
    pub fn is_full(&self, target: TargetId) -> bool {
        let target = &self.targets[target.index()];
        target.enforced
            && match self.sharing {
                Sharing::Fill => target.used >= target.bandwidth * (1.0 - 1e-9),
                Sharing::Exclusive => self.taken,
                Sharing::Disjoint => target.used > Rate::ZERO,
            }
    }

    pub fn is_overfull(&self, target: TargetId) -> bool {
        self.spare(target) < self.targets[target.index()].bandwidth * -1e-9
    }

    pub fn give_back(&mut self, target: TargetId, rate: Rate) {
        let target = &mut self.targets[target.index()];
        target.used = Some(target.used - rate)
            .filter(|it| *it > target.bandwidth * 1e-12)
            .unwrap_or_default();
    }

    /// What the next phase in the queue gets. The first on its targets is never capped, so a bandwidth
    /// that is believed too low costs it nothing.
    pub fn offer(&self, targets: &[TargetId], most: Rate) -> Grant {
        let mut spare = Rate::UNLIMITED;
        for &id in targets {
            let target = &self.targets[id.index()];
            if self.is_full(id) {
                return Grant::Hold;
            }
            if target.enforced && target.used > Rate::ZERO {
                spare = spare.min(target.bandwidth - target.used);
            }
        }
        let spare = spare * targets.len() as f64;
        if most <= spare { Grant::Open } else { Grant::Limit(spare) }
    }

    pub fn take(&mut self, targets: &[TargetId], rate: Rate) {
        self.taken |= self.enforces(targets);
        for target in targets {
            self.targets[target.index()].used += rate / targets.len() as f64;
        }
    }
}
