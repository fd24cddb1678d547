//! Divides a job's timetable among its nodes, by what each wrote last.

use super::{AgentId, JobAggregator};
use ebbtide_wire::{Reply, Request, SlotRelease, Slots};

impl JobAggregator {
    pub(super) fn share_slots(&mut self, slots: Slots) {
        let all: f64 = self.agents.values().map(|agent| agent.record.last_written() as f64).sum();
        let is_alone = self.agents.len() == 1;
        for (id, agent) in &mut self.agents {
            let share = if is_alone { 1.0 } else { agent.record.last_written() as f64 / all };
            let is_seated = share > 0.0 && !slots.slots.is_empty();
            let was_seated =
                std::mem::replace(&mut agent.slots, is_seated.then_some(None)).is_some();
            if is_seated || was_seated {
                self.down.push_back((
                    *id,
                    Reply::Slots(if is_seated { slots.part(share) } else { Slots::default() }),
                ));
            }
        }
    }

    /// A slot is given back once no node wants it, and the timetable once any gives it up.
    pub(super) fn slot_release(&mut self, id: AgentId, slot_release: SlotRelease) {
        let Some(Some(own)) = self.agents.get_mut(&id).map(|agent| &mut agent.slots) else {
            return;
        };
        *own = slot_release.vacated;
        if slot_release.vacated.is_none() {
            self.share_slots(Slots::default());
        }
        if self
            .agents
            .values()
            .filter_map(|agent| agent.slots)
            .all(|vacated| vacated >= slot_release.vacated)
        {
            self.up.push_back(Request::SlotRelease(slot_release));
        }
    }
}
