//! Finds how often a client's cache can be synced at no cost to the job.
//!
//! Each sync leaves the link idle for a while, and how long that is cannot be asked. So the interval
//! starts from what the probes suggest, and is then lengthened for as long as that raises the job's rate.

use ebbtide_core::{Rate, Seconds};

use super::backlog::IN_FLIGHT;

/// Syncs are this many times as far apart as one that has nothing to send takes.
const LATENCIES_BETWEEN_SYNCS: f64 = 100.0;
/// And this many times the time that one with data was seen to lose.
const LOSSES_BETWEEN_SYNCS: f64 = 50.0;
/// An interval is judged on this many of itself, and on no less than this time.
const INTERVALS_JUDGED: f64 = 3.0;
const SHORTEST_JUDGED: Seconds = Seconds(0.15);
/// A rate that is this much higher is no accident.
const BETTER: f64 = 1.04;
const MOST_FACTOR: f64 = 16.0;

/// For each of `files` being written. With several, the others keep the link busy while one waits.
pub fn sync_interval(latency: Seconds, loss: Seconds, files: u32) -> Seconds {
    let alone = (latency * LATENCIES_BETWEEN_SYNCS).max(loss * LOSSES_BETWEEN_SYNCS);
    IN_FLIGHT.max(alone / f64::from(files.max(1)).powi(2))
}

#[derive(Clone, Copy, Default)]
enum Search {
    /// The job has yet to show what it reaches with its cache.
    #[default]
    Waiting,
    /// It has reached this rate with hardly a sync.
    Checking(Rate),
    /// The interval has just been doubled, from one that gave this rate.
    Growing(Rate),
    Done,
}

#[derive(Default)]
pub struct IntervalSearch {
    search: Search,
    doublings: i32,
    /// The job's rate summed over the time since the last change, and that time.
    sum: (f64, Seconds),
}

impl IntervalSearch {
    /// By which to lengthen the interval.
    pub fn factor(&self) -> f64 {
        2f64.powi(self.doublings)
    }

    pub fn start(&mut self, unsynced_rate: Rate) {
        if matches!(self.search, Search::Waiting) {
            self.search = Search::Checking(unsynced_rate);
        }
    }

    /// Others are on the storage, so the job's rate says nothing of its syncs.
    pub fn interrupt(&mut self) {
        self.sum = Default::default();
    }

    /// `interval` is the one in force, with the factor.
    pub fn sample(&mut self, elapsed: Seconds, rate: Rate, interval: Seconds) {
        self.sum = (self.sum.0 + rate.0 * elapsed.0, self.sum.1 + elapsed);
        if self.sum.1 < SHORTEST_JUDGED.max(interval * INTERVALS_JUDGED) {
            return;
        }
        let (sum, time) = std::mem::take(&mut self.sum);
        let mean = Rate(sum / time.0);
        match self.search {
            Search::Checking(reached) if mean * BETTER < reached => self.grow(mean),
            Search::Growing(before) if mean > before * BETTER => self.grow(mean),
            // Something else has slowed the job, or there is no more to gain.
            Search::Growing(before) => {
                self.doublings -= i32::from(mean < before);
                self.search = Search::Done;
            }
            _ => {}
        }
    }

    fn grow(&mut self, mean: Rate) {
        let has_room = self.factor() < MOST_FACTOR;
        self.doublings += i32::from(has_room);
        self.search = if has_room { Search::Growing(mean) } else { Search::Done };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The factor that is found where each sync of a job that reached 100 leaves it this rate.
    fn factor(rate: impl Fn(Seconds) -> f64) -> f64 {
        let mut search = IntervalSearch::default();
        search.start(Rate(100.0));
        for _ in 0..2000 {
            let interval = IN_FLIGHT * search.factor();
            search.sample(Seconds(0.005), Rate(rate(interval)), interval);
        }
        search.factor()
    }

    #[test]
    fn the_interval_grows_only_while_that_helps() {
        assert_eq!(factor(|_| 99.0), 1.0);
        assert_eq!(factor(|interval| 100.0 * interval.0 / (interval.0 + 0.01)), 8.0);
        assert!(factor(|_| 50.0) <= 2.0);
    }
}
