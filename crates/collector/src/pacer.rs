//! Finds the rate of a TBF rule that holds a job to its cap.
//!
//! A rule counts requests, in whole numbers, for each id on each partition of the server's processors. So the size
//! of a request and the number of buckets are taken from what the job then gets, and what it has had too much or too
//! little is made up. Each change of a rule fills its buckets, so changes are kept rare.

use ebbtide_core::Seconds;

use crate::counters::Traffic;

/// That of Lustre's own default rule.
const HIGHEST_RATE: u32 = 10_000;
/// What a bucket holds.
const SAVED_TOKENS: f64 = 3.0;
/// A rate is judged once it has let so many requests through, within these times.
const ENOUGH_REQUESTS: f64 = 16.0;
const JUDGED_AFTER: std::ops::Range<Seconds> = Seconds(1.5)..Seconds(6.0);
/// A cap that has changed by this factor is acted on at once.
const CLEARLY: f64 = 1.2;
/// An error is made up over this time, and no more than half as much of the cap's time is remembered.
const SETTLED_OVER: Seconds = Seconds(8.0);
/// A job that gets this share of what its rule allows is being held up by it.
const PRESSED: f64 = 0.6;

#[derive(Debug)]
pub struct Pacer {
    pub rate: u32,
    pub presses: bool,
    floor: u32,
    /// That which the rate was chosen for.
    cap: f64,
    size: f64,
    buckets: f64,
    /// Since the rate was chosen.
    seen: (Traffic, Seconds),
    owed: f64,
}

impl Pacer {
    /// `latest` has some requests.
    pub fn new(cap: f64, latest: Traffic, floor: u32) -> Self {
        let (size, seen) = ((latest.amount / latest.requests).max(1.0), Default::default());
        let mut pacer =
            Self { rate: floor, presses: true, floor, cap, size, buckets: 1.0, seen, owed: 0.0 };
        pacer.choose(cap);
        pacer
    }

    /// Takes what the job has had under the rule.
    pub fn measure(&mut self, traffic: Traffic, span: Seconds) {
        let (seen, time) = &mut self.seen;
        (seen.amount, seen.requests) =
            (seen.amount + traffic.amount, seen.requests + traffic.requests);
        *time += span;
    }

    pub fn adjust(&mut self, cap: f64) {
        let (seen, time) = self.seen;
        let is_judged = time >= JUDGED_AFTER.end
            || (time >= JUDGED_AFTER.start && seen.requests >= ENOUGH_REQUESTS);
        if is_judged {
            let allowed = f64::from(self.rate) * time.0;
            self.presses = seen.requests >= allowed * PRESSED;
            if self.presses {
                self.buckets = (seen.requests / (allowed + SAVED_TOKENS)).max(1.0);
            }
            self.size = if seen.requests > 0.0 {
                (seen.amount / seen.requests).max(1.0)
            } else {
                self.size
            };
            let most = self.cap * SETTLED_OVER.0 / 2.0;
            let error = (self.cap * time.0 - seen.amount).clamp(-most / 2.0, most / 2.0);
            self.owed = (self.owed + error).clamp(-most, if self.presses { most } else { 0.0 });
        }
        if is_judged || !(1.0 / CLEARLY..CLEARLY).contains(&(cap / self.cap)) {
            self.choose(cap);
        }
    }

    fn choose(&mut self, cap: f64) {
        self.owed *= (cap / self.cap).min(1.0);
        let rate = (cap + self.owed / SETTLED_OVER.0) / self.size / self.buckets;
        (self.rate, self.cap) = ((rate.round() as u32).min(HIGHEST_RATE).max(self.floor), cap);
        self.seen = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean, after a quarter of a minute, of a job that takes all that its buckets give.
    fn reached(cap: f64, size: f64, buckets: f64) -> f64 {
        let (mut pacer, mut last, mut sum) =
            (Pacer::new(cap, Traffic { amount: size, requests: 1.0 }, 1), 0, 0.0);
        for second in 0..75 {
            let gift =
                SAVED_TOKENS * f64::from(std::mem::replace(&mut last, pacer.rate) != pacer.rate);
            let requests = (f64::from(pacer.rate) + gift) * buckets;
            pacer.measure(Traffic { amount: requests * size, requests }, Seconds(1.0));
            pacer.adjust(cap);
            sum += requests * size * f64::from(second >= 15);
        }
        sum / 60.0
    }

    #[test]
    fn a_job_is_held_to_its_cap_whatever_its_requests_and_buckets() {
        for (cap, size, buckets) in [
            (10e6, 4.2e6, 1.0),
            (6e6, 1e6, 2.0),
            (1e9, 4.2e6, 16.0),
            (5e6, 4096.0, 4.0),
            (300.0, 1.0, 8.0),
        ] {
            let share = reached(cap, size, buckets) / cap;
            assert!((0.92..1.08).contains(&share), "{cap} {size} {buckets}: {share}");
        }
        assert_eq!(reached(1e3, 1e6, 1.0), 1e6, "a job is never stopped");
    }

    #[test]
    fn a_job_that_has_been_idle_has_saved_nothing_up() {
        let mut pacer = Pacer::new(100.0, Traffic { amount: 1.0, requests: 1.0 }, 1);
        for _ in 0..60 {
            pacer.measure(Traffic::default(), Seconds(1.0));
            pacer.adjust(100.0);
        }
        assert_eq!((pacer.rate, pacer.presses), (100, false));
    }
}
