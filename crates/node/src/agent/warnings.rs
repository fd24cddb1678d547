//! What an agent has to tell the user, each thing once.

use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::Seconds;
use ebbtide_core::text::printable;
use ebbtide_host::slurm;
use ebbtide_native::layout::*;
use ebbtide_wire::Restriction;

use super::members::Members;
use super::{FromAgent, unscheduled};

/// A daemon that is back within this time, as when `serve` takes over, is not worth a warning.
const GRACE: Seconds = Seconds(0.5);
/// Nor is a restriction that has cost less than this.
const NOTABLE_WAIT: Seconds = Seconds(1.0);

pub const WARNING_32_BIT: &str = "a 32-bit program runs unscheduled, with all that it starts";

#[derive(Default)]
pub struct Warnings {
    /// A loss of the daemon, and when it is to be reported.
    loss: Option<(String, Seconds)>,
    has_told_of_loss: bool,
    is_back: bool,
    is_local: bool,
    /// All that there have been, and how many of them have been told.
    once: (Vec<String>, usize),
}

impl Warnings {
    pub fn lost(&mut self, cause: String, now: Seconds, may_be_back: bool) {
        self.loss = Some((cause, if may_be_back { now + GRACE } else { now }));
    }

    pub fn connected(&mut self, is_private: bool) {
        (self.loss, self.is_back) = (None, std::mem::take(&mut self.has_told_of_loss));
        self.is_local = is_private && slurm::is_first_node();
    }

    pub fn once(&mut self, warning: String) {
        if !self.once.0.contains(&warning) {
            self.once.0.push(warning);
        }
    }

    /// Takes the restrictions under which the job has waited, each with for how long.
    pub fn limited(&mut self, met: &[(Restriction, Seconds)]) {
        for (restriction, _) in
            met.iter().filter(|(it, waited)| !it.is_own && *waited >= NOTABLE_WAIT)
        {
            self.once(format!("the job is being slowed: {}", printable(&restriction.why)));
        }
    }

    pub fn tell(&mut self, now: Seconds, job: &Job, members: &mut Members) {
        if let Some((cause, _)) = self.loss.take_if(|(_, due_at)| *due_at <= now)
            && !std::mem::replace(&mut self.has_told_of_loss, true)
        {
            members.tell(FromAgent::Warning(unscheduled(&cause)));
        }
        if std::mem::take(&mut self.is_back) {
            members.tell(FromAgent::Rescheduled);
        }
        let has_missed = |what: u32| job.missed.load(SeqCst) & what != 0;
        for (applies, warning) in [
            (
                job.unknown_mpi.load(SeqCst) != 0,
                "this MPI is not one that Ebbtide knows, so its I/O is scheduled as plain I/O",
            ),
            (
                self.is_local,
                "only jobs on this node are coordinated; for all of yours, first start \
                 `ebbtide serve --shared` on a login node",
            ),
            (
                has_missed(MISSED_SLURM),
                "what srun starts runs unscheduled; type `srun ebbtide run -- ./app` instead",
            ),
            (
                has_missed(MISSED_MPI),
                "a launch on several nodes runs unscheduled; type \
                 `mpiexec … ebbtide run --job NAME -- ./app` instead",
            ),
            (
                has_missed(MISSED_CONTAINER),
                "a contained program runs unscheduled; leave out --contain, or use `ebbtide run` inside",
            ),
            (has_missed(MISSED_32_BIT), WARNING_32_BIT),
            (
                has_missed(MISSED_SHIM),
                "the shim's file has been removed or hidden, so programs that start now run unscheduled",
            ),
        ] {
            if applies {
                self.once(warning.into());
            }
        }
        let (all, told) = &mut self.once;
        for warning in &all[std::mem::replace(told, all.len())..] {
            members.tell(FromAgent::Warning(warning.clone()));
        }
    }
}
