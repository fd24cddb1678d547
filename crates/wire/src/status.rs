//! What a daemon says about itself. The same types go over the wire and into `status --json`.

use std::sync::LazyLock;

use ebbtide_core::Seconds;
use ebbtide_core::forecast::{Expected, Rhythm};

pub use crate::{
    Collision, FilesystemStatus, Forecast, JobStatus, Lifetime, Malleable, NextPhase, NodeStatus,
    PlanStatus, Status, Times,
};

impl Forecast {
    /// The next phases are timed from `origin`.
    pub fn new(rhythm: Option<Rhythm>, next: &[Expected], origin: Seconds) -> Self {
        let main = rhythm.map(|rhythm| rhythm.main);
        let phase = |it: &Expected| NextPhase {
            start_s: (it.time.start - origin).0,
            end_s: (it.time.end - origin).0,
            bytes: it.bytes.0,
        };
        Self {
            period_s: main.map(|it| it.period.0),
            phase_bytes: main.map(|it| it.volume.0),
            phase_duration_s: main.map(|it| it.duration.0),
            confidence: main.map(|it| it.confidence),
            minor_period_s: rhythm.and_then(|it| it.minor).map(|it| it.period.0),
            next_phases: next.iter().map(phase).collect(),
        }
    }
}

/// A daemon always sends these parts. Should one be missing, it reads as empty.
impl Status {
    pub fn is_enforcing(&self) -> bool {
        self.mode == "enforce" && !self.paused
    }

    pub fn totals(&self) -> Lifetime {
        self.totals.unwrap_or_default()
    }
}

impl JobStatus {
    pub const STATES: [&str; 5] = ["computing", "reading", "writing", "metadata", "waiting"];

    pub fn is_in_io(&self) -> bool {
        !["computing", "waiting"].contains(&&*self.state)
    }

    pub fn times(&self) -> Times {
        self.times.unwrap_or_default()
    }

    pub fn forecast(&self) -> &Forecast {
        static NONE: LazyLock<Forecast> = LazyLock::new(Forecast::default);
        self.forecast.as_ref().unwrap_or(&NONE)
    }
}
