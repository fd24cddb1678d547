//! Holds answers until they are due, on a thread of its own, so that any number of requests can
//! be in flight.

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

/// Replies to one request. Dropping it unused fails the request with `EIO`.
pub type Answer = Box<dyn FnOnce() + Send>;

pub struct Timer(mpsc::Sender<(Instant, Answer)>);

impl Timer {
    pub fn start() -> Self {
        let (answers, queue) = mpsc::channel::<(Instant, Answer)>();
        thread::spawn(move || {
            for (due, answer) in queue {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                answer();
            }
        });
        Self(answers)
    }

    /// Answers go out in the order of these calls, so `due` must not decrease.
    pub fn at(&self, due: Instant, answer: impl FnOnce() + Send + 'static) {
        let _ = self.0.send((due, Box::new(answer)));
    }
}
