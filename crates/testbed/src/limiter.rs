//! The testbed's one shared limit: requests are answered in order, at a fixed total rate.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ebbtide_core::{Bytes, Rate};

/// Idle time that later requests may use up. Without it, a lone process would lose every moment
/// that it takes to issue its next request.
const BURST_CREDIT: Duration = Duration::from_millis(30);

type Answer = Box<dyn FnOnce() + Send>;

struct Timetable {
    bandwidth: Rate,
    busy_until: Instant,
}

impl Timetable {
    fn book(&mut self, now: Instant, bytes: usize) -> Instant {
        let start = self.busy_until.max(now.checked_sub(BURST_CREDIT).unwrap_or(now));
        self.busy_until = start + (Bytes(bytes as f64) / self.bandwidth).duration();
        self.busy_until
    }
}

/// Answers wait on a thread of their own, so any number of requests can be in flight.
pub struct Limiter {
    timetable: Timetable,
    answers: mpsc::Sender<(Instant, Answer)>,
}

impl Limiter {
    pub fn new(bandwidth: Rate) -> Self {
        let (answers, queue) = mpsc::channel::<(Instant, Answer)>();
        thread::spawn(move || {
            for (due, answer) in queue {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                answer();
            }
        });
        Self { timetable: Timetable { bandwidth, busy_until: Instant::now() }, answers }
    }

    pub fn after(&mut self, bytes: usize, answer: impl FnOnce() + Send + 'static) {
        let due = self.timetable.book(Instant::now(), bytes);
        // If the thread has gone, dropping the answer fails the request with EIO.
        let _ = self.answers.send((due, Box::new(answer)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_queue_up_and_idle_time_earns_only_a_little() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut timetable = Timetable { bandwidth: Rate(1000.0), busy_until: start };
        assert_eq!(timetable.book(start, 1000), at(1));
        assert_eq!(timetable.book(start, 2000), at(3));
        assert_eq!(timetable.book(at(10), 1000), at(11) - BURST_CREDIT);
    }
}
