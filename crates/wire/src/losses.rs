//! Why coordination was given up, in words.

use ebbtide_core::Seconds;

use crate::{Losses, Reason, USAGE_EVERY};

impl Reason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::OutsideTraffic => "traffic outside Ebbtide took much of what a held job gave up",
            Self::NoGain => "holding one job back did not speed the others up",
            Self::TooSlowToTry => "the storage is so slow or busy that a trial would cost too much",
        }
    }
}

impl Losses {
    pub fn total(&self) -> Seconds {
        self.lost_to.iter().map(|loss| Seconds(loss.lost_s)).sum()
    }

    /// Adds the loss that the daemon has yet to count, for a job that ends this long after it was told.
    /// A job that goes on losing is told again within two reports.
    pub fn carry_on(&mut self, elapsed: Seconds) {
        if let Some(first) = self.lost_to.first_mut().filter(|_| elapsed < USAGE_EVERY * 2.0) {
            first.lost_s += self.losing * (self.counted_ago_s + elapsed.0);
        }
    }
}
