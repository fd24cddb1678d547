//! `auto`: serve phases in the order in which they would finish with no coordination.
//!
//! Phases that the [`Shadow`] is working on are served by their finishing tags there. On one target
//! that any job can fill, with known sizes, none then ends later than in the shadow. A phase that
//! cannot fill its storage cannot make up for a late start, so it also goes first once it has no
//! time to spare. What is still lost is owed to the job, and brings its next tags forward.
//!
//! Phases that the shadow has not reached belong to jobs that are ahead. They share what is left
//! in the order that keeps most nodes computing.
//!
//! Where jobs' targets overlap in part, all targets serve one order, and the shadow's writers keep step on their
//! targets just as the real ones do. That is the idea of Wang, Wang and Li, *Utopia* (2018).

mod pace;
mod unknown_sizes;

use pace::{Pace, Pacer};
use unknown_sizes::{OPENING, UnknownSizes};

use super::{Policy, Priority};
use crate::model::{JobId, Phase, TargetId, grown};
use crate::shadow::{Shadow, ShadowPosition};
use crate::units::{Rate, Seconds};

/// How late a phase may run, as a share of its time alone, before it breaks into others. Live, what
/// a job can use is known no better than this.
const LATE: f64 = 0.02;
/// Time to spare counts as none below this share, which bounds how often it is looked at.
const NO_TIME: f64 = 0.005;
/// A lead is beyond doubt at this many times the shadow's own uncertainty.
const SAFE_LEAD: f64 = 4.0;

#[derive(Clone, Copy)]
enum Class {
    /// Against a young job, which could otherwise spare it hardly any time.
    NarrowBet,
    Behind,
    Overtaking,
    Urgent,
    Due,
    Early,
}

impl Class {
    fn by(self, key: f64) -> Priority {
        Priority { class: self as u8, ..Priority::by(key) }
    }
}

#[derive(Default)]
pub struct Auto {
    shadow: Shadow,
    unknown_sizes: UnknownSizes,
    pacer: Pacer,
    /// By job, how long in all its phase is known to be safe to hold.
    safe_holds: Vec<Seconds>,
    /// When a bandwidth last changed.
    measured_at: Seconds,
    follows_plans: bool,
}

impl Auto {
    /// The `periodic` policy, in which this orders the phases that the plan has no slot for.
    pub fn beside_plans() -> Self {
        Self { follows_plans: true, ..Self::default() }
    }

    fn finish_tag(&mut self, phase: &Phase, start_tag: f64) -> f64 {
        if phase.size.is_guess() {
            return self.unknown_sizes.guess_tag(phase, start_tag);
        }
        let owed = phase.rate_alone() * self.shadow.owed(phase.job);
        start_tag + (phase.size.bytes() - owed).0 / f64::from(phase.processes)
    }

    fn place_due(&mut self, now: Seconds, phase: &Phase, tag: f64) -> Priority {
        let fills = phase.demand >= phase.bandwidth && !self.shadow.is_joint(phase.targets[0]);
        if self.shadow.has_finished(phase.job) {
            return Class::Urgent.by(tag);
        } else if fills || phase.size.is_guess() {
            return Class::Due.by(tag);
        }
        let safe_hold = &mut self.safe_holds[phase.job.index()];
        if phase.held >= *safe_hold {
            // It is behind only as far as holding explains; the rest is the model's error.
            let explained =
                self.shadow.bytes_left(now, phase.job) / phase.rate_alone() + phase.held;
            let needed = phase.time_left_alone().min(explained) - phase.time_alone() * LATE;
            let spare = self.shadow.time_to_finish(now, phase.job) - needed;
            if spare <= phase.time_alone() * NO_TIME {
                return Class::Urgent.by(tag);
            }
            *safe_hold = phase.held + spare;
        }
        Priority { review_held: *safe_hold, ..Class::Due.by(tag) }
    }
}

/// Shortest first, weighted by the nodes that the job keeps computing when it is not held. That
/// alone would leave the jobs with long phases no gain at all, so a doubtful lead weighs more.
fn place_early(phase: &Phase, lead: Seconds, doubt: Seconds) -> Priority {
    let life_alone = phase.period() * (phase.past.phases + 1) as f64;
    let worth = f64::from(phase.nodes) * (phase.past.computed / life_alone).max(0.01);
    let safety = if lead >= doubt * SAFE_LEAD { 1.0 } else { (lead / doubt / SAFE_LEAD).max(0.01) };
    Class::Early.by((phase.bytes_left() / phase.bandwidth).0 / worth * safety.powi(2))
}

impl Policy for Auto {
    fn place(&mut self, now: Seconds, phase: &Phase) -> Priority {
        if now == self.measured_at {
            self.shadow.rewind(now, phase);
        }
        self.shadow.share();
        let (mut place, tag) = match self.shadow.standing(phase.job) {
            ShadowPosition::Early { lead } => {
                (place_early(phase, lead, self.shadow.doubt(phase.job)), None)
            }
            ShadowPosition::Due { start_tag } => {
                let tag = self.finish_tag(phase, start_tag);
                (self.place_due(now, phase, tag), Some(tag))
            }
        };
        if let Some(overtaking) = self.unknown_sizes.weigh(now, phase, tag) {
            let class = if overtaking.outranks_pace { Class::NarrowBet } else { Class::Overtaking };
            place = Priority { review_at: overtaking.review_at, ..class.by(overtaking.rank) };
        } else if phase.size.is_guess() {
            place.review_at = phase.bandwidth * OPENING;
        } else if tag.is_some() {
            match self.pacer.pace(now, phase, &self.shadow) {
                Pace::Behind(goal) => place = Priority { review_at: goal, ..Class::Behind.by(0.0) },
                Pace::Safe(held) => place.review_held = place.review_held.min(held),
            }
        }
        place
    }

    fn interrupts(&self) -> bool {
        true
    }

    fn follows_plans(&self) -> bool {
        self.follows_plans
    }

    fn bandwidth_changed(&mut self, now: Seconds, target: TargetId, bandwidth: Rate) {
        self.shadow.set_bandwidth(now, target, bandwidth);
        self.measured_at = now;
    }

    fn began(&mut self, now: Seconds, phase: &Phase) {
        self.shadow.began(now, phase);
        self.pacer.began(phase);
        *grown(&mut self.safe_holds, phase.job.index()) = Seconds::ZERO;
    }

    fn revised(&mut self, now: Seconds, phase: &Phase) {
        self.shadow.revised(now, phase);
        self.safe_holds[phase.job.index()] = Seconds::ZERO;
    }

    fn spread(&mut self, now: Seconds, phase: &Phase, runs_ahead: bool) {
        self.shadow.spread(now, phase, runs_ahead);
        self.safe_holds[phase.job.index()] = Seconds::ZERO;
    }

    fn ended(&mut self, now: Seconds, phase: &Phase, at: Seconds) {
        self.shadow.ended(now, phase, at);
        self.unknown_sizes.ended(phase);
    }

    fn left(&mut self, now: Seconds, job: JobId) {
        self.shadow.left(now, job);
    }

    fn deadline(&self) -> Option<Seconds> {
        self.shadow.deadline()
    }

    fn wake(&mut self, now: Seconds, changed: &mut Vec<JobId>) {
        self.shadow.wake(now, changed);
    }
}
