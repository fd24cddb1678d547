//! The load on each of Lustre's OSTs. Jobs there compete only with those that share one with them.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::units::Ordered;
use ebbtide_core::{Rate, Seconds};
use ebbtide_wire::OstLoad;

use super::group::Group;
use super::normal::Setting;
use super::parties::{self, Groups};
use super::sample::Peak;

/// By index, the share of some bytes that each OST has. It is empty where that is not known.
pub type OstShares = BTreeMap<u32, f64>;

/// From any weights.
pub fn shares(weights: impl IntoIterator<Item = (u32, f64)>) -> OstShares {
    let mut shares = OstShares::new();
    weights
        .into_iter()
        .filter(|it| it.1 > 0.0)
        .for_each(|(ost, weight)| *shares.entry(ost).or_default() += weight);
    let sum: f64 = shares.values().sum();
    shares.values_mut().for_each(|share| *share /= sum);
    shares
}

#[derive(Default)]
pub struct OstLoads {
    each: BTreeMap<u32, Rate>,
    peak: Peak,
}

impl Group {
    /// The share of its bytes that goes to these, which is all of them if either is unknown.
    pub fn share_on(&self, osts: &BTreeSet<u32>) -> f64 {
        match self.osts.is_empty() || osts.is_empty() {
            true => 1.0,
            false => self.osts.iter().filter(|it| osts.contains(it.0)).map(|it| it.1).sum(),
        }
    }
}

impl OstLoads {
    /// To be called each second, once the groups have their loads.
    pub fn measure(&mut self, now: Seconds, groups: &mut Groups) {
        self.each.clear();
        for group in groups.values_mut() {
            // A job that is held moves nothing, and is still where it was.
            let weights = group.members.values().flat_map(|member| {
                let weight = member.load(now).bandwidth.0 + 1.0;
                member.osts.iter().map(move |(ost, share)| (*ost, share * weight))
            });
            group.osts = shares(weights);
            for (ost, share) in &group.osts {
                *self.each.entry(*ost).or_default() += group.load.bandwidth * *share;
            }
        }
        self.peak.add(self.each.values().copied().fold(Rate::ZERO, Rate::max));
    }

    /// As if all its OSTs were as busy as the busiest of them, which sets its pace.
    pub fn narrow(&self, group: &Group, setting: Setting) -> Setting {
        let Some((ost, &share)) =
            group.osts.iter().max_by_key(|(ost, _)| Ordered(self.each[ost].0))
        else {
            return setting;
        };
        let (mut others, load) = (setting.others, self.each[ost]);
        others.bandwidth = (load / share - setting.own.bandwidth).max(Rate::ZERO);
        let capacity = if self.peak.most > Rate::ZERO { self.peak.most } else { load };
        Setting { others, capacity: capacity / share, ..setting }
    }

    pub fn busiest(&self, groups: &Groups) -> Option<OstLoad> {
        let (&index, load) =
            self.each.iter().filter(|it| *it.1 > Rate::ZERO).max_by_key(|it| Ordered(it.1.0))?;
        let share = *load / self.each.values().copied().sum::<Rate>();
        Some(OstLoad { index, bytes_per_s: load.0, share, parties: parties::on_ost(groups, index) })
    }
}
