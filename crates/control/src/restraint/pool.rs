//! Keeps a set of jobs to one rate together.

use ebbtide_core::Seconds;
use ebbtide_wire::Use;

use super::level::{Claim, level};

/// Reports lag, so the jobs are now over their rate and now under it. The difference is made up over this
/// time, and no more is remembered than this much of the rate's.
const SETTLED_OVER: Seconds = Seconds(1.0);
const MOST_OWED: Seconds = Seconds(0.4);

#[derive(Clone, Copy, Default)]
pub struct Pool {
    /// What each job that is in I/O may have on each file system.
    pub level: f64,
    pub used: f64,
    pub is_pressed: bool,
    /// By how much of the rate's time the jobs are behind it.
    owed: Seconds,
}

impl Pool {
    pub fn share_out(&mut self, elapsed: Seconds, rate: f64, uses: &[Use]) {
        // A report can cover a time from before the level was lowered.
        self.used = uses
            .iter()
            .map(|it| if it.presses { it.per_s.min(self.level) } else { it.per_s })
            .sum();
        self.is_pressed = uses.iter().any(|it| it.presses);
        let most = if self.is_pressed && self.level < rate { MOST_OWED } else { Seconds::ZERO };
        self.owed =
            (self.owed + elapsed * (1.0 - self.used / rate)).min(most).max(MOST_OWED * -1.0);
        let claims = uses.iter().map(|it| Claim { weight: 1.0, want: it.want() });
        self.level = level(rate * (1.0 + self.owed / SETTLED_OVER), claims).min(rate);
    }
}
