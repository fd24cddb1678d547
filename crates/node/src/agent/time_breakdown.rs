//! Splits a job's time into computing, communication and I/O, in all and for each period.

use ebbtide_core::Seconds;
use ebbtide_wire::Totals;
use ebbtide_wire::status::Times;
use serde::{Deserialize, Serialize};

use super::ranks::RankStates;

/// From the end of one phase, or the job's start, to the end of the next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Period {
    pub start_s: f64,
    pub end_s: f64,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Default)]
pub struct TimeBreakdown {
    pub total: Times,
    pub last_period: Option<Times>,
    /// The most that there have been at once.
    pub ranks: u32,
    /// `None` until the command has started.
    updated_at: Option<Seconds>,
    was_in_burst: bool,
    /// Moments, with the totals as they were then.
    period_start: (Seconds, Times),
    last_io: (Seconds, Times),
    /// The totals when calls were last added.
    before_calls: Times,
    limited: Seconds,
}

impl TimeBreakdown {
    pub fn start(&mut self, at: Seconds) {
        if self.updated_at.is_none() {
            (self.updated_at, self.period_start.0) = (Some(at), at);
        }
    }

    /// A burst is I/O for the whole job. Other time goes by what the ranks did on average.
    pub fn update(&mut self, now: Seconds, in_burst: bool, rank_states: &RankStates) {
        let Some(since) = self.updated_at.as_mut().map(|at| std::mem::replace(at, now)) else {
            return;
        };
        let elapsed = (now - since).max(Seconds::ZERO);
        let was_in_burst = std::mem::replace(&mut self.was_in_burst, in_burst);
        let io = if was_in_burst { elapsed } else { rank_states.in_files.min(elapsed) };
        let talking = rank_states.talking.min(elapsed - io);
        self.total.io_s += io.0;
        self.total.communication_s += talking.0;
        self.total.compute_s += (elapsed - io - talking).0;
        self.ranks = self.ranks.max(rank_states.ranks);
        if was_in_burst || in_burst {
            self.last_io = (now, self.total);
        }
    }

    /// Takes the time in calls since this was last done, and all that has ever been spent at limits. What no
    /// burst has covered was I/O too.
    pub fn add_calls(&mut self, time: Seconds, limited: Seconds) {
        let time = time + limited - std::mem::replace(&mut self.limited, limited);
        let (total, before) = (&mut self.total, self.before_calls);
        let more = (time.0 - (total.io_s - before.io_s)).min(total.compute_s - before.compute_s);
        total.io_s += more.max(0.0);
        total.compute_s -= more.max(0.0);
        self.before_calls = *total;
    }

    pub fn totals(&self, counts: Totals) -> Totals {
        Totals {
            ranks: self.ranks,
            last_period: self.last_period,
            times: Some(self.total),
            ..counts
        }
    }

    pub fn close_period(&mut self) -> Period {
        let ((start, before), (end, after)) = (self.period_start, self.last_io);
        self.period_start = self.last_io;
        let times = Times {
            compute_s: (after.compute_s - before.compute_s).max(0.0),
            communication_s: after.communication_s - before.communication_s,
            io_s: after.io_s - before.io_s,
        };
        self.last_period = Some(times);
        Period { start_s: start.0, end_s: end.0, times }
    }
}
