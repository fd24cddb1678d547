//! Why coordination was given up, in words.

use crate::Reason;

impl Reason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::OutsideTraffic => "traffic outside Ebbtide took much of what a held job gave up",
            Self::NoGain => "holding one job back did not speed the others up",
            Self::TooSlowToTry => "the storage is so slow or busy that a trial would cost too much",
        }
    }
}
