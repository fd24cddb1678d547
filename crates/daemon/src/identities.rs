//! Asks the system and Slurm who a job is, since rules must not go by the job's own word.

use std::sync::mpsc;
use std::{io, thread};

use ebbtide_core::Seconds;
use ebbtide_host::slurm::{self, Record};
use ebbtide_host::users;

use crate::ClientId;

/// Slurm's controller is asked no more often than this, about so many jobs at once.
const PAUSE: Seconds = Seconds(0.5);
const BATCH: usize = 2000;

#[derive(Clone, Copy)]
pub struct Question {
    pub job: ClientId,
    /// With none, the job is taken to be whoever's Slurm says.
    pub uid: Option<u32>,
    pub slurm_job_id: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub groups: Vec<u32>,
    /// None until Slurm has answered, and empty if it has no such job of this user's.
    pub slurm: Option<Record>,
}

/// Its thread ends when the sender is dropped.
pub fn start(
    tell: impl Fn(ClientId, Credentials) + Send + 'static,
) -> io::Result<mpsc::Sender<Question>> {
    let (sender, inbox) = mpsc::channel::<Question>();
    thread::Builder::new().name("identities".into()).spawn(move || {
        let mut has_failed = false;
        while let Ok(first) = inbox.recv() {
            let batch = Vec::from_iter([first].into_iter().chain(inbox.try_iter().take(BATCH)));
            // One id that is not valid would spoil the question for all.
            let ids = batch.iter().filter_map(|it| it.slurm_job_id);
            let ids = Vec::from_iter(ids.filter(|id| (1..=i32::MAX as u64).contains(id)));
            let records = if ids.is_empty() { Ok(Default::default()) } else { slurm::records(&ids) };
            if let Err(error) = &records
                && !has_failed
            {
                tracing::warn!(cause = ?error.to_string(), "squeue fails, so no job's account, QOS or partition is known");
            }
            has_failed = records.is_err() || (has_failed && ids.is_empty());
            for Question { job, uid, slurm_job_id } in batch {
                let slurm = slurm_job_id.zip(records.as_ref().ok()).map(|(id, records)| {
                    records.get(&id).filter(|it| uid.is_none_or(|uid| uid == it.uid)).cloned().unwrap_or_default()
                });
                tell(job, Credentials { groups: uid.map(users::groups_of).unwrap_or_default(), slurm });
            }
            thread::sleep((PAUSE * f64::from(!ids.is_empty())).duration());
        }
    })?;
    Ok(sender)
}
