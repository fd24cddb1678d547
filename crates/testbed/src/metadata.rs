//! The testbed's metadata server, which takes a fixed time over each request, one at a time.

use std::time::{Duration, Instant};

use crate::timer::Timer;

pub struct MetadataServer {
    cost: Duration,
    busy_until: Instant,
    timer: Timer,
}

impl MetadataServer {
    pub fn new(cost: Duration) -> Self {
        Self { cost, busy_until: Instant::now(), timer: Timer::start() }
    }

    pub fn serve(&mut self, answer: impl FnOnce() + Send + 'static) {
        if self.cost.is_zero() {
            return answer();
        }
        let due = self.book(Instant::now());
        self.timer.at(due, answer);
    }

    fn book(&mut self, now: Instant) -> Instant {
        self.busy_until = self.busy_until.max(now) + self.cost;
        self.busy_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_queue_up_and_idle_time_earns_nothing() {
        let mut server = MetadataServer::new(Duration::from_secs(2));
        let start = server.busy_until;
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!([0, 1, 10].map(|now| server.book(at(now))), [2, 4, 12].map(at));
    }
}
