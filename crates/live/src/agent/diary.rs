//! What the daemon is told of a job's life: its totals, and the log of its phases.

use std::collections::VecDeque;

use ebbtide_core::Seconds;

use super::watch::FinishedPhase;
use crate::wire::{KEPT_PHASES, Log, LoggedPhase, Request, Totals};

const NEWS_EVERY: Seconds = Seconds(0.2);
/// When nothing but time has passed, or the job follows a timetable.
const HEARTBEAT: Seconds = Seconds(2.0);
const PHASES_IN_A_MESSAGE: usize = 250;

#[derive(Default)]
pub struct Diary {
    pub started_at: Option<Seconds>,
    phases: VecDeque<LoggedPhase>,
    count: u64,
    /// How many phases the daemon has, once it knows the job's age.
    sent: Option<u64>,
    totals: Totals,
    sent_at: Seconds,
}

impl Diary {
    /// A new daemon knows nothing.
    pub fn start_over(&mut self) {
        (self.sent, self.totals, self.sent_at) = Default::default();
    }

    pub fn note(&mut self, phase: &FinishedPhase, writes: bool) {
        let origin = self.started_at.unwrap_or(phase.start);
        let [start_s, end_s] = [phase.start, phase.end].map(|at| (at - origin).0.max(0.0));
        if self.phases.len() == KEPT_PHASES {
            self.phases.pop_front();
        }
        let (bytes, wait_s) = (phase.bytes, phase.wait.0);
        self.phases.push_back(LoggedPhase { start_s, end_s, bytes, wait_s, writes });
        self.count += 1;
    }

    /// What is due now.
    pub fn news(
        &mut self,
        now: Seconds,
        is_following: bool,
        totals: impl FnOnce() -> Totals,
    ) -> Vec<Request> {
        let quiet = now - self.sent_at;
        if quiet < if is_following { HEARTBEAT } else { NEWS_EVERY } {
            return Vec::new();
        }
        let (totals, mut news) = (totals(), Vec::new());
        if self.sent != Some(self.count) && self.started_at.is_some() {
            let from = self.sent.replace(self.count).unwrap_or(0);
            news.extend(self.logs(now, from).map(Request::Log));
        }
        if quiet >= HEARTBEAT || (Totals { times: self.totals.times, ..totals }) != self.totals {
            (self.totals, self.sent_at) = (totals, now);
            news.push(Request::Totals(totals));
        }
        news
    }

    pub fn farewell(&self, now: Seconds, totals: Totals, exit_code: i32) -> Vec<Request> {
        let mut logs =
            Vec::from_iter(self.logs(now, 0).map(|log| Log { is_farewell: true, ..log }));
        logs.last_mut().expect("there is always one").exit_code = Some(exit_code);
        [Request::Totals(totals)].into_iter().chain(logs.into_iter().map(Request::Log)).collect()
    }

    /// The phases from this one on, as far as they are kept.
    fn logs(&self, now: Seconds, from: u64) -> impl Iterator<Item = Log> {
        let oldest = self.count - self.phases.len() as u64;
        let from = from.max(oldest);
        (from..self.count.max(from + 1)).step_by(PHASES_IN_A_MESSAGE).map(move |earlier| {
            let phases = self.phases.iter().skip((earlier - oldest) as usize);
            Log {
                age_s: self.started_at.map_or(0.0, |at| (now - at).0.max(0.0)),
                earlier,
                phases: phases.take(PHASES_IN_A_MESSAGE).copied().collect(),
                ..Log::default()
            }
        })
    }
}
