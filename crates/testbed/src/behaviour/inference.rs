//! Says what the times of bursts mean. A busy machine only ever makes a call slower, so of
//! repeated times the least is believed. `latency` is what a sync takes with next to no backlog.

use ebbtide_core::{Bytes, Rate, Seconds};

use super::CacheKind;
use super::burst::Burst;

/// A call has moved data if it takes this share of the time that it is compared with.
const TELLING_SHARE: f64 = 0.1;
/// A call that would have had to move data faster than this has moved none.
const IMPOSSIBLE_RATE: Rate = Rate(100e9);
/// A cache is full if this last share of a burst's writes is slow.
const TAIL_SHARE: f64 = 0.125;
/// Slow writes are at least this many times slower than those that found the cache empty.
const SLOWDOWN_WHEN_FULL: f64 = 2.0;
/// Slow writes are also no more than this many times faster than storage.
const MOST_LEAD_WHEN_FULL: f64 = 1.5;

/// The part of the sync that was spent on the backlog.
fn draining(burst: &Burst, latency: Seconds) -> Seconds {
    (burst.sync - latency).max(Seconds::ZERO)
}

fn moving(burst: &Burst, latency: Seconds) -> Seconds {
    burst.writing() + burst.step + draining(burst, latency)
}

fn least(bursts: &[Burst], time: impl Fn(&Burst) -> Seconds) -> Seconds {
    bursts.iter().map(time).fold(Seconds::UNLIMITED, Seconds::min)
}

/// The rate at which the bursts' bytes reached storage.
pub fn rate<'a>(bursts: impl IntoIterator<Item = &'a Burst>, latency: Seconds) -> Rate {
    let (bytes, time) = bursts.into_iter().fold((Bytes::ZERO, Seconds::ZERO), |sum, burst| {
        (sum.0 + burst.bytes(), sum.1 + moving(burst, latency))
    });
    bytes / time
}

/// The bursts are of one size, and wrote back the page cache before they synced.
pub fn cache_kind(bursts: &[Burst], latency: Seconds) -> CacheKind {
    let write_back = least(bursts, |burst| burst.step);
    let rest = least(bursts, |burst| draining(burst, latency));
    let has_written_back = write_back > bursts[0].bytes() / IMPOSSIBLE_RATE;
    if has_written_back && write_back >= (write_back + rest) * TELLING_SHARE {
        CacheKind::Page
    } else if rest >= least(bursts, |burst| moving(burst, latency)) * TELLING_SHARE {
        CacheKind::Client
    } else {
        CacheKind::None
    }
}

/// The bursts are of one size, and closed before they synced.
pub fn close_waits(bursts: &[Burst], latency: Seconds) -> bool {
    let close = least(bursts, |burst| burst.step);
    close > bursts[0].bytes() / IMPOSSIBLE_RATE
        && close > least(bursts, |burst| draining(burst, latency))
}

/// How far the writes were ahead of storage when they ended, and whether the cache was full then.
pub fn cache_size(burst: &Burst, latency: Seconds) -> (Bytes, bool) {
    let bandwidth = rate([burst], latency);
    let ahead = Bytes((bandwidth * draining(burst, latency)).0.round());
    let blocks = burst.writes.len();
    let block = burst.bytes() / blocks as f64;
    let head = ((ahead / block / 2.0) as usize).max(1);
    let tail = (blocks as f64 * TAIL_SHARE).ceil() as usize;
    let head_rate = block * head as f64 / burst.time_of(head);
    let tail_rate = block * tail as f64 / (burst.writing() - burst.time_of(blocks - tail));
    let is_full =
        tail_rate * SLOWDOWN_WHEN_FULL < head_rate && tail_rate < bandwidth * MOST_LEAD_WHEN_FULL;
    (ahead, is_full)
}

#[cfg(test)]
mod tests {
    use ebbtide_core::units::MIB;

    use super::*;

    const LATENCY: Seconds = Seconds(0.05);

    /// Thirty blocks; `rest` is what the sync took beyond its latency.
    fn short(writing: f64, step: f64, rest: f64) -> Burst {
        let writes = (1..=30).map(|block| Seconds(writing * f64::from(block) / 30.0)).collect();
        Burst { writes, step: Seconds(step), sync: LATENCY + Seconds(rest) }
    }

    /// Writes 400 MiB at up to 1000 MiB/s to storage of 100 MiB/s, behind a cache of so many MiB.
    fn long(cache: f64) -> Burst {
        let end = |block: f64| Seconds((block / 1000.0).max((block - cache) / 100.0));
        let writes = (1..=400).map(f64::from).map(end).collect();
        Burst { writes, step: Seconds::ZERO, sync: LATENCY + Seconds(4.0) - end(400.0) }
    }

    #[test]
    fn the_call_in_which_the_time_goes_tells_the_kind_of_cache() {
        let kind = |writing, step, rest| cache_kind(&[short(writing, step, rest)], LATENCY);
        assert_eq!(kind(0.3, 2e-6, 0.001), CacheKind::None);
        assert_eq!(kind(0.01, 2e-6, -0.001), CacheKind::None);
        assert_eq!(kind(0.01, 0.3, 0.001), CacheKind::Page);
        assert_eq!(kind(0.03, 0.003, 0.001), CacheKind::Page);
        assert_eq!(kind(0.01, 2e-6, 0.3), CacheKind::Client);
        // The page cache empties quickly into a client's own, which holds the backlog.
        assert_eq!(kind(0.01, 0.01, 0.3), CacheKind::Client);
    }

    #[test]
    fn a_delayed_call_changes_no_finding() {
        let cacheless = [short(0.3, 0.2, 0.0), short(0.3, 2e-6, 0.2), short(0.5, 2e-6, 0.0)];
        assert_eq!(cache_kind(&cacheless, LATENCY), CacheKind::None);
        assert!(!close_waits(&[short(0.01, 0.3, 0.0), short(0.01, 2e-6, 0.3)], LATENCY));
        assert!(close_waits(&[short(0.01, 0.3, 0.5), short(0.01, 0.3, 0.0)], LATENCY));
    }

    #[test]
    fn a_cache_that_fills_has_a_size_and_one_that_does_not_has_a_lower_bound() {
        assert_eq!(cache_size(&long(250.0), LATENCY), (Bytes(250.0 * MIB), true));
        assert_eq!(cache_size(&long(8.0), LATENCY), (Bytes(8.0 * MIB), true));
        assert_eq!(cache_size(&long(1000.0), LATENCY), (Bytes(360.0 * MIB), false));
        // Storage that is nearly as fast as memory never slows the writes down.
        assert!(!cache_size(&short(0.03, 0.0, 0.01), LATENCY).1);
    }

    #[test]
    fn the_rate_counts_the_backlog_but_not_the_latency() {
        assert!((rate([&long(1000.0)], LATENCY) / Rate(100.0 * MIB) - 1.0).abs() < 1e-9);
    }
}
