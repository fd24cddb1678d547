//! Makes a `Policy` of one that is written in another language.

use ebbtide_core::policy::{Policy, Priority};
use ebbtide_core::{JobId, Phase, Seconds, Size};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Field {
    Whole(u64),
    Real(f64),
    Flag(bool),
}

/// In the order of the Python package's `Phase`.
pub type Fields = [Field; 16];

#[derive(Clone, Copy, Deserialize)]
pub struct Traits {
    pub interrupts: bool,
    pub ages: bool,
    /// It wants to hear of phases that begin and end, and of jobs that leave.
    pub listens: bool,
}

pub trait Foreign: Send {
    /// A class and a key, if it has an answer.
    fn order(&mut self, phase: Fields) -> Option<(u8, f64)>;

    /// `event` is `began` or `ended`.
    fn tell(&mut self, event: &str, phase: Fields);

    fn left(&mut self, job: u32);
}

pub struct Bridge<F> {
    foreign: F,
    traits: Traits,
    /// By job, the last answer about its phase.
    answers: Vec<Option<Priority>>,
}

fn fields(now: Seconds, phase: &Phase) -> Fields {
    use Field::{Flag, Real, Whole};
    [
        Whole(phase.job.0.into()),
        Real(now.0),
        Real(phase.asked_at.0),
        Real(phase.size.bytes().0),
        Flag(matches!(phase.size, Size::Told(_))),
        Real(phase.moved.0),
        Real(phase.bytes_left().0),
        Whole(phase.nodes.into()),
        Whole(phase.processes.into()),
        Real(phase.rate_alone().0),
        Real(phase.held.0),
        Real(phase.time_alone().0),
        Real(phase.time_left_alone().0),
        Real(phase.dilation(now)),
        Real(phase.period().0),
        Whole(phase.past.phases),
    ]
}

impl<F> Bridge<F> {
    pub fn new(foreign: F, traits: Traits) -> Self {
        Self { foreign, traits, answers: Vec::new() }
    }
}

impl<F: Foreign> Policy for Bridge<F> {
    fn place(&mut self, now: Seconds, phase: &Phase) -> Priority {
        // A phase that has started and keeps its turn needs no new place, and asking is slow.
        let keeps_turn = !self.traits.interrupts && phase.moved.0 > 0.0;
        let answer = &mut self.answers[phase.job.index()];
        answer.filter(|_| keeps_turn).unwrap_or_else(|| {
            let (class, key) =
                self.foreign.order(fields(now, phase)).unwrap_or((0, phase.asked_at.0));
            *answer.insert(Priority { class, ..Priority::by(key) })
        })
    }

    fn interrupts(&self) -> bool {
        self.traits.interrupts
    }

    fn ages(&self) -> bool {
        self.traits.ages
    }

    fn began(&mut self, now: Seconds, phase: &Phase) {
        self.answers.resize(self.answers.len().max(phase.job.index() + 1), None);
        self.answers[phase.job.index()] = None;
        if self.traits.listens {
            self.foreign.tell("began", fields(now, phase));
        }
    }

    fn ended(&mut self, _now: Seconds, phase: &Phase, at: Seconds) {
        if self.traits.listens {
            self.foreign.tell("ended", fields(at, phase));
        }
    }

    fn left(&mut self, _now: Seconds, job: JobId) {
        if self.traits.listens {
            self.foreign.left(job.0);
        }
    }
}
