//! Joins the OSTs that a job's nodes are using, and tells each node which of them are clear.

use std::collections::BTreeSet;

use ebbtide_wire::{Clearance, MOST_OSTS, Reply, Request, Spread};

use super::{AgentId, JobAggregator};

impl JobAggregator {
    pub(super) fn spread(&mut self, id: AgentId, spread: Spread) {
        let Some(index) = self.find(id, spread.phase) else { return };
        let joint = &mut self.joints[index];
        if !joint.clear.is_empty() {
            let clearance = Clearance { phase: spread.phase, osts: joint.clear.clone() };
            self.down.push_back((id, Reply::Clearance(clearance)));
        }
        joint.parts.get_mut(&id).expect("it was found").spread = Some(spread);
        self.pass_on_spread(index);
    }

    pub(super) fn pass_on_spread(&mut self, index: usize) {
        let joint = &mut self.joints[index];
        let spreads = || joint.parts.values().flat_map(|part| &part.spread);
        let osts = BTreeSet::from_iter(spreads().flat_map(|it| it.osts.iter().copied()));
        let spread = spreads().next().map(|_| Spread {
            phase: joint.began.phase,
            osts: osts.into_iter().take(MOST_OSTS).collect(),
            runs_ahead: spreads().all(|it| it.runs_ahead),
        });
        if let Some(spread) = spread.filter(|it| joint.spread.as_ref() != Some(it)) {
            self.up.push_back(Request::Spread(joint.spread.insert(spread).clone()));
        }
    }

    pub(super) fn clear(&mut self, Clearance { phase, osts }: Clearance) {
        let Some(joint) = self.joints.iter_mut().find(|joint| joint.began.phase == phase) else {
            return;
        };
        for (id, part) in &joint.parts {
            self.down.push_back((
                *id,
                Reply::Clearance(Clearance { phase: part.number, osts: osts.clone() }),
            ));
        }
        joint.clear = osts;
    }
}
