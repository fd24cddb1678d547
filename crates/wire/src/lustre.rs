//! Limits on what agents and collectors say of Lustre.

use crate::{LONGEST_NAME, ServerJob, ServerLoad, ServerReading, Spread};

/// That one phase may be spread over, so that they fit in a request. A file has 2,000 stripes at most.
pub const MOST_OSTS: usize = 4000;
/// That one report may name.
pub const MOST_PROGRAMS: usize = 64;

fn are_osts(indices: &[u32]) -> bool {
    indices.len() <= MOST_OSTS && indices.iter().all(|it| u16::try_from(*it).is_ok())
}

impl Spread {
    pub(crate) fn is_sound(&self) -> bool {
        are_osts(&self.osts) && self.osts.is_sorted_by(|a, b| a < b)
    }
}

impl ServerJob {
    /// What tells it from others. A garbled id may have a job's number and not its user.
    #[must_use]
    pub fn key(&self) -> Self {
        Self { uid: self.uid.filter(|_| self.number.is_none()), ..self.clone() }
    }
}

impl ServerLoad {
    fn is_sound(&self) -> bool {
        are_osts(&self.osts)
            && self.osts.len() == self.ost_bytes.len()
            && self.job.as_ref().is_some_and(|job| job.name.len() <= LONGEST_NAME)
            && self.usage.as_ref().is_some_and(|usage| usage.is_sound())
    }
}

impl ServerReading {
    pub(crate) fn is_sound(&self) -> bool {
        self.host.len() <= LONGEST_NAME
            && (0.0..1e6).contains(&self.span_s)
            && self.loads.iter().all(ServerLoad::is_sound)
    }
}
