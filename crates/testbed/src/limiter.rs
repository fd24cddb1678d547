//! The link of a testbed with no cache: requests are answered in order, at a fixed total rate.

use std::time::{Duration, Instant};

use ebbtide_core::{Bytes, Rate};

use crate::timer::Timer;

/// Idle time that later requests may use up. Without it, a lone process would lose every moment
/// that it takes to issue its next request.
const BURST_CREDIT: Duration = Duration::from_millis(30);

struct Bookings {
    bandwidth: Rate,
    busy_until: Instant,
}

impl Bookings {
    fn book(&mut self, now: Instant, bytes: usize) -> Instant {
        let start = self.busy_until.max(now.checked_sub(BURST_CREDIT).unwrap_or(now));
        self.busy_until = start + (Bytes(bytes as f64) / self.bandwidth).duration();
        self.busy_until
    }
}

pub struct Limiter {
    timetable: Bookings,
    timer: Timer,
}

impl Limiter {
    pub fn new(bandwidth: Rate) -> Self {
        Self {
            timetable: Bookings { bandwidth, busy_until: Instant::now() },
            timer: Timer::start(),
        }
    }

    pub fn after(&mut self, bytes: usize, answer: impl FnOnce() + Send + 'static) {
        let due = self.timetable.book(Instant::now(), bytes);
        self.timer.at(due, answer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_queue_up_and_idle_time_earns_only_a_little() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut timetable = Bookings { bandwidth: Rate(1000.0), busy_until: start };
        assert_eq!(timetable.book(start, 1000), at(1));
        assert_eq!(timetable.book(start, 2000), at(3));
        assert_eq!(timetable.book(at(10), 1000), at(11) - BURST_CREDIT);
    }
}
