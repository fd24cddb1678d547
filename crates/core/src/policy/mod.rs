//! Policies: the order in which phases are served. One file each.
//!
//! A policy only orders. How bandwidth goes down that order, and whether a started phase may be
//! interrupted, are the Scheduler's [`Rules`](crate::Rules).

mod auto;
mod calciom;
mod fcfs;
mod interrupt;
mod max_syseff;
mod min_dilation;
mod min_max;
mod names;
mod none;
mod round_robin;
mod set10;
mod sjf;
mod srpt;

pub use auto::Auto;
pub use calciom::{Calciom, Objective};
pub use fcfs::Fcfs;
pub use interrupt::Interrupt;
pub use max_syseff::MaxSyseff;
pub use min_dilation::MinDilation;
pub use min_max::MinMax;
pub use names::{Parameters, PolicyMaker, PolicyName, Threshold};
pub use none::Uncoordinated;
pub use round_robin::RoundRobin;
pub use set10::Set10;
pub use sjf::Sjf;
pub use srpt::Srpt;

use crate::model::{JobId, Phase, TargetId};
use crate::scheduler::Rules;
use crate::units::{Bytes, Rate, Seconds};

/// A phase's place in line. Lower classes go first, then lower keys, then earlier requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Priority {
    pub class: u8,
    pub key: f64,
    /// Ask again once the phase has moved this much.
    pub review_at: Bytes,
    /// Ask again once it has been paused or capped for this long in all.
    pub review_held: Seconds,
    /// Under `fill`, it runs freely even where that overfills the storage, and the line gets what
    /// it leaves.
    pub is_free: bool,
}

/// The name that [`Priority`] had in the first release.
pub type Place = Priority;

impl Priority {
    pub fn by(key: f64) -> Self {
        Self {
            class: 0,
            key,
            review_at: Bytes::UNLIMITED,
            review_held: Seconds::UNLIMITED,
            is_free: false,
        }
    }
}

/// Only [`place`](Policy::place) and [`interrupts`](Policy::interrupts) are needed. The other
/// methods are for policies that keep state.
#[allow(unused_variables)]
pub trait Policy: Send {
    /// Asked of running phases at every decision, and of waiting ones only when they change or
    /// [`wake`](Policy::wake) names them. Where over 32 phases run at once, they are asked about in rotation,
    /// and before they lose their turn.
    fn place(&mut self, now: Seconds, phase: &Phase) -> Priority;

    /// Whether a phase that has started can lose its turn to a better-placed one.
    fn interrupts(&self) -> bool;

    /// False means that no phase is ever held back. A simulation then tells the policy nothing.
    fn coordinates(&self) -> bool {
        true
    }

    /// True if periodic jobs are to follow a plan. The policy then hears only of other phases.
    fn follows_plans(&self) -> bool {
        false
    }

    /// True if places shift as phases wait. All phases are then placed afresh whenever one begins
    /// or ends, and at no other time. Of over 32 phases, a few are each time, in rotation.
    fn ages(&self) -> bool {
        false
    }

    /// Positive weights, by class. Under `fill`, the first phase of each class that has one runs
    /// beside the others, with bandwidth in proportion. What they leave goes down the line.
    fn weights(&self) -> &[f64] {
        &[]
    }

    /// Called once, before anything else.
    fn start(&mut self, rules: &Rules) {}

    fn bandwidth_changed(&mut self, now: Seconds, target: TargetId, bandwidth: Rate) {}

    fn began(&mut self, now: Seconds, phase: &Phase) {}

    /// The phase's size, processes or demand changed.
    fn revised(&mut self, now: Seconds, phase: &Phase) {}

    /// The phase's targets changed, or whether it `runs_ahead`. Such a phase goes on where it has bandwidth while
    /// it waits elsewhere, and its progress is that of its slowest target. A phase begins in lockstep.
    fn spread(&mut self, now: Seconds, phase: &Phase, runs_ahead: bool) {}

    /// The phase moved its last byte at `at`, which may be before `now`.
    fn ended(&mut self, now: Seconds, phase: &Phase, at: Seconds) {}

    fn left(&mut self, now: Seconds, job: JobId) {}

    /// When the policy next wants [`wake`](Policy::wake) called. A time that has come means before
    /// the decision in hand.
    fn deadline(&self) -> Option<Seconds> {
        None
    }

    /// Lists the jobs whose place has changed. Must move [`deadline`](Policy::deadline) on.
    fn wake(&mut self, now: Seconds, changed: &mut Vec<JobId>) {}
}
