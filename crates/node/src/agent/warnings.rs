//! What an agent has to tell the user, each thing once.

use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::Seconds;
use ebbtide_host::slurm;
use ebbtide_native::layout::*;

use super::members::Members;
use super::{FromAgent, unscheduled};

/// A daemon that is back within this time, as when `serve` takes over, is not worth a warning.
const GRACE: Seconds = Seconds(0.5);

pub const WARNING_32_BIT: &str = "a 32-bit program runs unscheduled, with all that it starts";

#[derive(Default)]
pub struct Warnings {
    /// A loss of the daemon, and when it is to be reported.
    loss: Option<(String, Seconds)>,
    has_told_of_loss: bool,
    is_back: bool,
    is_local: bool,
    told: Vec<&'static str>,
}

impl Warnings {
    pub fn lost(&mut self, cause: String, now: Seconds, may_be_back: bool) {
        self.loss = Some((cause, if may_be_back { now + GRACE } else { now }));
    }

    pub fn connected(&mut self, is_private: bool) {
        (self.loss, self.is_back) = (None, std::mem::take(&mut self.has_told_of_loss));
        self.is_local = is_private && slurm::is_first_node();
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
            if applies && !self.told.contains(&warning) {
                self.told.push(warning);
                members.tell(FromAgent::Warning(warning.into()));
            }
        }
    }
}
