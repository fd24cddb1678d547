//! Joins the phases of a job's nodes into one, and divides its grant among them by need.

use std::collections::BTreeMap;

use ebbtide_core::Seconds;

use super::{AgentId, JobAggregator};
use ebbtide_wire::{
    Activity, Began, Caching, Ended, Reply, Report, Request, SILENCE, Spread, Terms,
};

/// Joint reports are this far apart, unless their gist changes.
const REPORT_EVERY: Seconds = Seconds(0.015);
/// A node that does not press against its share is left this much more than it uses.
const HEADROOM: f64 = 1.25;
/// A share that changes by less than this is not sent.
const NOTICEABLE: f64 = 0.05;
/// A node counts as pressing for this long after it has stood at its gate.
const PRESSING: Seconds = Seconds(0.2);

pub(super) struct Part {
    pub number: u64,
    pub spread: Option<Spread>,
    report: Report,
    reported_at: Seconds,
    waited_at: Option<Seconds>,
    /// What it was last told.
    terms: Terms,
}

pub(super) struct JointPhase {
    /// With the joint phase's own number.
    pub began: Began,
    pub parts: BTreeMap<AgentId, Part>,
    /// On Lustre, its OSTs as they were last passed on, and those of them that are clear.
    pub spread: Option<Spread>,
    pub clear: Vec<u32>,
    /// The counts of parts that have ended.
    done: Report,
    terms: Terms,
    sent: Option<(Report, Seconds)>,
}

impl Part {
    /// One that has fallen silent counts as idle, so that its share goes to others.
    fn report(&self, now: Seconds) -> Report {
        if now - self.reported_at > SILENCE { counts(&self.report) } else { self.report }
    }
}

fn counts(report: &Report) -> Report {
    let Report { moved, stored, announced, stated, asked, .. } = *report;
    Report { moved, stored, announced, stated, asked, ..Report::default() }
}

fn add(sum: Report, part: Report) -> Report {
    let is_active = part.activity() != Activity::Idle;
    Report {
        phase: sum.phase,
        activity: sum.activity.max(part.activity().into()),
        moved: sum.moved.saturating_add(part.moved),
        stored: sum.stored.saturating_add(part.stored),
        in_flight: sum.in_flight.saturating_add(part.in_flight),
        processes: sum.processes.saturating_add(part.processes),
        rate: (sum.rate + part.rate).min(1e17),
        potential: sum.potential + if is_active { part.potential } else { 0.0 },
        on_storage: sum.on_storage || part.on_storage,
        unhindered: sum.unhindered || part.unhindered,
        announced: sum.announced.saturating_add(part.announced),
        stated: sum.stated.saturating_add(part.stated),
        asked: sum.asked.wrapping_add(part.asked),
        asking: sum.asking || part.asking,
        unbroken: sum.unbroken || part.unbroken,
        cycle_s: sum.cycle_s.max(part.cycle_s),
        mount: sum.mount.or(part.mount),
        is_unverified: sum.is_unverified || part.is_unverified,
        due_in_s: due_in(&sum, &part),
    }
}

/// The earlier deadline, if all that are active are draining.
fn due_in(a: &Report, b: &Report) -> Option<f32> {
    match [a, b].map(|it| it.activity() != Activity::Idle) {
        [true, true] => Some(a.due_in_s?.min(b.due_in_s?)),
        [true, false] => a.due_in_s,
        [false, true] => b.due_in_s,
        [false, false] => a.due_in_s.into_iter().chain(b.due_in_s).reduce(f32::min),
    }
}

impl JointPhase {
    pub fn agents(&self) -> impl Iterator<Item = AgentId> {
        self.parts.keys().copied()
    }

    fn report(&self, now: Seconds) -> Report {
        self.parts.values().map(|part| part.report(now)).fold(self.done, add)
    }

    /// Each part's share of a rate. Those that use less than their processes' share keep what they
    /// use, and the rest goes to those that press for more. An idle one gets enough to start on.
    fn shares(&self, now: Seconds, rate: f64) -> Vec<f64> {
        let size_hints = self.parts.values().map(|part| {
            let report = part.report(now);
            let presses =
                part.waited_at.is_some_and(|at| now - at < PRESSING) || report.rate == 0.0;
            let weight = if report.activity() == Activity::Idle {
                0.0
            } else {
                f64::from(report.processes.max(1))
            };
            (weight, if presses { f64::INFINITY } else { report.rate * HEADROOM })
        });
        let mut size_hints = Vec::from_iter(size_hints.enumerate());
        let mut shares = vec![rate / size_hints.len() as f64; size_hints.len()];
        size_hints.retain(|(_, (weight, _))| *weight > 0.0);
        size_hints.sort_by(|(_, a), (_, b)| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
        let all: f64 = size_hints.iter().map(|(_, (weight, _))| weight).sum();
        let (mut left, mut weights) = (rate, all);
        for &(index, (weight, need)) in &size_hints {
            shares[index] = need.min(left * weight / weights);
            (left, weights) = (left - shares[index], weights - weight);
        }
        size_hints
            .iter()
            .for_each(|&(index, (weight, _))| shares[index] += left.max(0.0) * weight / all);
        shares
    }
}

impl JobAggregator {
    pub(super) fn began(&mut self, now: Seconds, id: AgentId, began: Began) -> Result<(), String> {
        let place = |it: &Began| (it.writes, it.target.clone(), it.more_targets.clone());
        let find = |joints: &[JointPhase]| {
            joints.iter().position(|joint| place(&joint.began) == place(&began))
        };
        if let Some(index) =
            find(&self.joints).filter(|index| self.joints[*index].parts.contains_key(&id))
        {
            self.end_part(now, index, id, None);
        }
        let (number, found) = (began.phase, find(&self.joints));
        if found.is_none() && self.joints.len() >= ebbtide_wire::MOST_STREAMS {
            return Err("a job uses too many file systems".into());
        }
        let index = found.unwrap_or_else(|| {
            self.numbered += 1;
            let (phase, parts) = (self.numbered, BTreeMap::new());
            let (done, terms) =
                (Report { phase, ..Report::default() }, Terms { phase, ..Terms::default() });
            self.joints.push(JointPhase {
                began: Began { phase, ..began },
                parts,
                done,
                terms,
                sent: None,
                spread: None,
                clear: Vec::new(),
            });
            self.up.push_back(Request::Began(self.joints[self.joints.len() - 1].began.clone()));
            self.joints.len() - 1
        });
        let (report, terms) = (Report::default(), Terms { phase: number, ..Terms::default() });
        self.joints[index].parts.insert(
            id,
            Part { number, spread: None, report, reported_at: now, waited_at: None, terms },
        );
        self.divide(now, index);
        Ok(())
    }

    pub(super) fn find(&self, id: AgentId, number: u64) -> Option<usize> {
        self.joints
            .iter()
            .position(|joint| joint.parts.get(&id).is_some_and(|part| part.number == number))
    }

    pub(super) fn report(&mut self, now: Seconds, id: AgentId, report: Report) {
        let Some(index) = self.find(id, report.phase) else { return };
        let part = self.joints[index].parts.get_mut(&id).expect("it was found");
        (part.report, part.reported_at) = (report, now);
        if report.activity() == Activity::Waiting {
            part.waited_at = Some(now);
        }
        self.pass_on(now, index);
    }

    pub(super) fn ended(&mut self, now: Seconds, id: AgentId, ended: Ended) {
        if let Some(index) = self.find(id, ended.phase) {
            self.end_part(now, index, id, Some(ended.bytes));
        }
    }

    pub(super) fn drop_parts(&mut self, now: Seconds, id: AgentId) {
        while let Some(index) = self.joints.iter().position(|joint| joint.parts.contains_key(&id)) {
            self.end_part(now, index, id, None);
        }
    }

    /// Without `bytes` it has broken off, and if it was alone, the phase teaches nothing.
    fn end_part(&mut self, now: Seconds, index: usize, id: AgentId, bytes: Option<u64>) {
        let joint = &mut self.joints[index];
        let last = counts(&joint.parts.remove(&id).expect("it is a part").report);
        let is_alone = joint.parts.is_empty() && joint.done.moved == 0;
        joint.done = add(
            joint.done,
            Report { moved: bytes.unwrap_or(if is_alone { 0 } else { last.moved }), ..last },
        );
        if joint.parts.values().any(|part| now - part.reported_at <= SILENCE) {
            self.pass_on_spread(index);
            return self.pass_on(now, index);
        }
        // Any that are left have been cut off. One that is only slow is not held meanwhile.
        let (joint, age_ms) = (self.joints.swap_remove(index), self.age_ms(now));
        let free = |(id, part): (&AgentId, &Part)| {
            (*id, Reply::Terms(Terms { phase: part.number, age_ms, ..Terms::default() }))
        };
        self.down.extend(joint.parts.iter().map(free));
        self.up.push_back(Request::Ended(Ended {
            phase: joint.began.phase,
            bytes: joint.report(now).moved,
        }));
    }

    fn pass_on(&mut self, now: Seconds, index: usize) {
        let joint = &mut self.joints[index];
        let report = joint.report(now);
        let gist = |it: &Report| {
            let activity =
                if it.activity() == Activity::Waiting { Activity::Moving } else { it.activity() };
            let can_wait = it.due_in_s.map(|due| due > 0.0);
            (activity, it.on_storage, it.unhindered, it.stated, it.asked, it.unbroken, can_wait)
        };
        let is_due = joint
            .sent
            .is_none_or(|(sent, at)| gist(&sent) != gist(&report) || now - at >= REPORT_EVERY);
        if is_due || joint.parts.len() == 1 {
            joint.sent = Some((report, now));
            self.up.push_back(Request::Report(report));
            self.divide(now, index);
        }
    }

    pub(super) fn terms(&mut self, now: Seconds, terms: Terms) {
        if let Some(index) = self.joints.iter().position(|joint| joint.began.phase == terms.phase) {
            self.joints[index].terms = terms;
            self.divide(now, index);
        }
    }

    /// Terms are only as fresh as the daemon's last word.
    fn age_ms(&self, now: Seconds) -> u32 {
        ((now - self.heard_at).0 * 1e3) as u32
    }

    fn divide(&mut self, now: Seconds, index: usize) {
        let (age_ms, joint) = (self.age_ms(now), &mut self.joints[index]);
        let shares = joint.terms.limit.map(|rate| joint.shares(now, rate));
        let (is_answered, is_alone) =
            (joint.terms.answered == joint.report(now).asked, joint.parts.len() == 1);
        // In steps, so that a node which joins does not change the terms of all the others.
        let parts = joint.parts.len().next_power_of_two() as f32;
        for ((id, part), index) in joint.parts.iter_mut().zip(0..) {
            let (old, share) = (part.terms, shares.as_ref().map(|shares| shares[index]));
            let is_near =
                old.limit.zip(share).is_some_and(|(old, new)| (new - old).abs() < old * NOTICEABLE);
            part.terms = Terms {
                phase: part.number,
                limit: if is_near && !is_alone { old.limit } else { share },
                answered: if is_answered { part.report.asked } else { old.answered },
                age_ms: 0,
                caching: joint.terms.caching.map(|it| Caching {
                    expected_bytes_per_s: it.expected_bytes_per_s / parts,
                    ..it
                }),
                ..joint.terms
            };
            if part.terms != old {
                self.down.push_back((*id, Reply::Terms(Terms { age_ms, ..part.terms })));
            }
        }
    }
}
