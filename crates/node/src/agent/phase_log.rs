//! What the daemon is told of a job's life: its totals, and the log of its phases.

use std::collections::VecDeque;

use ebbtide_control::node::FinishedPhase;
use ebbtide_core::Seconds;
use ebbtide_wire::{KEPT_PHASES, Log, LoggedPhase, Request, Totals, logs_of};

const NEWS_EVERY: Seconds = Seconds(0.2);
/// When nothing but time has passed, or the job follows a timetable.
const HEARTBEAT: Seconds = Seconds(2.0);

#[derive(Default)]
pub struct PhaseLog {
    pub started_at: Option<Seconds>,
    /// By its time limit.
    pub ends_at: Option<Seconds>,
    phases: VecDeque<LoggedPhase>,
    count: u64,
    /// How many phases the daemon has, once it knows the job's age.
    sent: Option<u64>,
    totals: Totals,
    /// As the job reached its daemon.
    earlier: Totals,
    sent_at: Seconds,
    pinged_at: Seconds,
}

impl PhaseLog {
    /// A new daemon knows nothing.
    pub fn start_over(&mut self, earlier: Totals) {
        self.earlier = earlier;
        (self.sent, self.totals, self.sent_at, self.pinged_at) = Default::default();
    }

    pub fn note(&mut self, phase: &FinishedPhase, writes: bool, target: u32) {
        let origin = self.started_at.unwrap_or(phase.start);
        let [start_s, end_s] = [phase.start, phase.end].map(|at| (at - origin).0.max(0.0));
        if self.phases.len() == KEPT_PHASES {
            self.phases.pop_front();
        }
        let FinishedPhase { bytes, processes, cached, .. } = *phase;
        let potential = Some(phase.potential.0 as f32).filter(|rate| rate.is_normal());
        let wait_s = phase.wait.0;
        self.phases.push_back(LoggedPhase {
            start_s,
            end_s,
            bytes,
            wait_s,
            writes,
            processes,
            potential,
            cached,
            target,
        });
        self.count += 1;
    }

    /// What is due now.
    pub fn news(
        &mut self,
        now: Seconds,
        is_following: bool,
        totals: impl FnOnce() -> Totals,
    ) -> Vec<Request> {
        let (quiet, mut news) = (now - self.sent_at, Vec::new());
        if now - self.pinged_at >= HEARTBEAT {
            self.pinged_at = now;
            news.push(Request::Ping(()));
        } else if quiet < if is_following { HEARTBEAT } else { NEWS_EVERY } {
            return news;
        }
        let (is_due, totals) = (!news.is_empty(), totals());
        if self.sent != Some(self.count) && self.started_at.is_some() {
            let from = self.sent.replace(self.count).unwrap_or(0);
            news.extend(self.logs(now, from).into_iter().map(Request::Log));
        }
        if is_due || (Totals { times: self.totals.times, ..totals }) != self.totals {
            (self.totals, self.sent_at) = (totals, now);
            let time_left_s = self.ends_at.map(|at| (at - now).0);
            news.push(self.request(Totals { time_left_s, ..totals }));
        }
        news
    }

    pub fn farewell(&self, now: Seconds, totals: Totals, exit_code: Option<i32>) -> Vec<Request> {
        let logs = Log::farewell(self.logs(now, 0), exit_code);
        [self.request(totals)].into_iter().chain(logs.into_iter().map(Request::Log)).collect()
    }

    fn request(&self, totals: Totals) -> Request {
        Request::Totals(Totals {
            earlier_bytes_written: self.earlier.bytes_written,
            earlier_bytes_read: self.earlier.bytes_read,
            earlier_wait_ns: self.earlier.wait_ns,
            earlier_limited_ns: self.earlier.limited_ns,
            ..totals
        })
    }

    fn logs(&self, now: Seconds, from: u64) -> Vec<Log> {
        logs_of(&self.phases, self.count, from, now - self.started_at.unwrap_or(now))
    }
}
