//! Decides how much of a job's writing may sit in caches, and in what pieces it leaves them.
//!
//! A burst can be interrupted only if little of it is on its way to storage. That is free to arrange
//! for a job that will wait for its bytes anyway, and would cost any other job its cache.

use ebbtide_core::units::{KIB, MIB};
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_wire::{Caching, ClientCache, MountFacts, Permits, Terms};

use super::detector::PhaseDetector;
use super::interval::{IntervalSearch, sync_interval};
use super::meter::Reading;
use super::mount::{Cache, Mount, Pace, Probe};
use super::{MountHints, TICK};
use crate::SMALL_BURST;

/// The storage time that a job has in flight, and so the time that a pause takes to get hold.
pub(super) const IN_FLIGHT: Seconds = Seconds(0.04);
/// Two would just fill a long pipe, and a third lets the rate grow quickly until it does.
const LATENCIES_IN_FLIGHT: f64 = 3.0;
const SMALLEST_CHUNK: Bytes = Bytes(128.0 * KIB);
const SMALLEST_WINDOW: Bytes = Bytes(MIB);
/// A job that has yet to show whether it waits for its writes may cache this much where that is sent at once.
const BENEFIT_OF_DOUBT: Bytes = Bytes(32.0 * MIB);
/// The part of the kernel's threshold that one job may fill, since others on the node share it.
const THRESHOLD_SHARE: f64 = 0.25;
/// A job gains from its cache if it computes, with a backlog, for this share of its time in I/O.
const OVERLAP: f64 = 0.1;
/// A call has only been cached if it is this many times as fast as the cache drains.
const FASTER_THAN_STORAGE: f64 = 1.5;
/// The job's rate and patterns of I/O are remembered for about this much of its time in I/O.
const MEMORY: Seconds = Seconds(2.0);

/// What the shim has seen of a channel's caches. Sums run from the job's start.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheCounts {
    pub latest: Option<Cache>,
    /// Files have Lustre's layouts, and the widest in use has so many stripes.
    pub has_layouts: bool,
    pub stripes: usize,
    /// The bytes that the program has waited for in syncs and closes.
    pub awaited: u64,
    /// When a thread last saw a cache drain.
    pub synced_at: Seconds,
    /// The least time that a piece has taken to be written back.
    pub quickest: Option<Seconds>,
    /// The backlog that closes found, and their time.
    pub closed: (u64, Seconds),
    /// The shim has yet to begin the probe that it was asked for.
    pub is_probe_pending: bool,
    pub probes: u64,
    pub probe: Probe,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CacheSetting {
    pub writes_back: bool,
    pub spares_cached: bool,
    pub sends_at_once: bool,
    /// A thread has one piece on its way, and not two.
    pub one_piece: bool,
    pub pages_at_close: bool,
    pub client_at_close: bool,
    /// The page cache is written back in pieces of this size, two at a time for each thread.
    pub chunk: Bytes,
    /// What a file may have in each cache before its writer waits for storage.
    pub page_window: Option<Bytes>,
    pub client_window: Option<Bytes>,
    /// A client has only cached a call that is at least this fast.
    pub cached_from: Option<Rate>,
    /// A new request for a probe, at this backlog.
    pub probe_at: Option<Bytes>,
}

impl CacheSetting {
    /// A longer one would overshoot the window.
    pub(super) fn longest_call(&self) -> u64 {
        let page_window = self.page_window.map(|window| window.max(self.chunk));
        self.client_window.or(page_window).map_or(u64::MAX, |window| window.0 as u64)
    }
}

/// I/O with no pause in it.
#[derive(Clone, Copy)]
struct Stretch {
    moved: u64,
    awaited: u64,
    length: Seconds,
}

#[derive(Default)]
pub struct Backlog {
    mount: Mount,
    hints: MountHints,
    caching: Caching,
    counts: CacheCounts,
    /// How many probes had been made when the shim was last asked for one.
    asked_for_probe: Option<u64>,
    search: IntervalSearch,
    /// Since the last update.
    elapsed: Seconds,
    stretch: Option<Stretch>,
    /// Fading sums of bytes and time: of storing, of threads' writes, and of their bursts of writing.
    stored: (Bytes, Seconds),
    in_calls: (Bytes, Seconds),
    overall: (Bytes, Seconds),
    /// Fading sums of the time in I/O, and of computing that a backlog was left to drain behind.
    worked: Seconds,
    overlapped: Seconds,
    /// How much of the present pause can still count as that.
    draining: Seconds,
}

impl Backlog {
    pub fn new(hints: MountHints) -> Self {
        Self { mount: Mount::new(hints.close_waits), hints, ..Self::default() }
    }

    /// Its client sends the page cache on as that fills, so a backlog cannot be held once it is there.
    pub fn is_on_lustre(&self) -> bool {
        self.hints.lustre_request.is_some() || self.counts.has_layouts
    }

    pub fn permit(&mut self, Permits { writes_back, spares_cached, .. }: Permits) {
        self.caching = Caching { writes_back, spares_cached, ..self.caching };
    }

    /// While a probe waits, other threads may be filling the very cache that it is about to find.
    pub fn is_probing(&self) -> bool {
        self.asked_for_probe == Some(self.counts.probes) && !self.counts.is_probe_pending
    }

    /// What the daemon is to know of the mount, and whether stored bytes may be only cached.
    pub fn findings(&self) -> (Option<MountFacts>, bool) {
        let is_client = self.counts.latest == Some(Cache::Client);
        (self.mount.findings(), is_client && !self.mount.is_settled())
    }

    pub fn update(
        &mut self,
        elapsed: Seconds,
        before: &Reading,
        reading: &Reading,
        detector: &PhaseDetector,
        counts: &CacheCounts,
    ) {
        let last = std::mem::replace(&mut self.counts, *counts);
        self.elapsed = elapsed;
        counts.quickest.into_iter().for_each(|time| self.mount.wrote_piece_in(time));
        self.measure(elapsed, before, reading, detector);
        self.follow_io_pattern(
            elapsed,
            before,
            last.awaited,
            reading.threads > 0 || detector.is_in_call(),
        );
        let [in_calls, overall] =
            [self.in_calls, self.overall].map(|(bytes, time)| bytes / time.max(TICK));
        let pace = Pace { in_calls, overall };
        if counts.probes != last.probes {
            self.mount.probed(counts.probe, pace);
        }
        if let Some(cache) = counts.latest.filter(|_| counts.closed.0 != last.closed.0) {
            let bytes = Bytes::from(counts.closed.0.saturating_sub(last.closed.0));
            self.mount.closed(cache, bytes, counts.closed.1 - last.closed.1, pace, self.rate());
        }
    }

    fn measure(
        &mut self,
        elapsed: Seconds,
        before: &Reading,
        reading: &Reading,
        detector: &PhaseDetector,
    ) {
        let add = |sums: &mut (Bytes, Seconds), bytes: u64, time: Seconds| {
            let fade = (-(time / MEMORY)).exp();
            *sums = (sums.0 * fade + Bytes::from(bytes), sums.1 * fade + time);
        };
        let is_sending = self.counts.latest == Some(Cache::Client) || detector.is_on_storage();
        let sending = elapsed * f64::from(before.in_call > 0 && is_sending);
        add(&mut self.stored, reading.stored.saturating_sub(before.stored), sending);
        // A close that is not known to wait shows as a call with a large backlog, which is no writing.
        let moved = reading.moved.saturating_sub(before.moved);
        let time = |threads: u32| elapsed * f64::from(threads.saturating_sub(before.syncing));
        if moved > 0 || (reading.in_call > 0 && reading.in_flight < SMALL_BURST) {
            add(&mut self.in_calls, moved, time(before.in_call));
            add(&mut self.overall, moved, time(before.threads.saturating_sub(before.waiting)));
        }
    }

    /// Notes whether the job waits for its bytes before it goes back to computing.
    fn follow_io_pattern(
        &mut self,
        elapsed: Seconds,
        before: &Reading,
        awaited: u64,
        is_busy: bool,
    ) {
        match &mut self.stretch {
            Some(stretch) => {
                let (fade, time) =
                    ((-(elapsed / MEMORY)).exp(), elapsed * f64::from(!before.is_held()));
                stretch.length += time;
                (self.worked, self.overlapped) =
                    (self.worked * fade + time, self.overlapped * fade);
            }
            None => {
                let time = elapsed.min(self.draining);
                (self.overlapped, self.draining) = (self.overlapped + time, self.draining - time);
            }
        }
        if is_busy {
            self.stretch.get_or_insert(Stretch {
                moved: before.moved,
                awaited,
                length: Seconds::ZERO,
            });
        } else if let Some(stretch) = self.stretch.take() {
            let written = before.moved.saturating_sub(stretch.moved);
            let has_left_some = self.counts.awaited.saturating_sub(stretch.awaited) < written / 2;
            self.draining = stretch.length * f64::from(has_left_some);
        }
    }

    /// Early on, it is low enough that no more is put in flight than has been seen to arrive.
    fn rate(&self) -> Rate {
        self.stored.0 / self.stored.1.max(IN_FLIGHT)
    }

    fn has_waited(&self) -> bool {
        self.counts.awaited >= SMALL_BURST
    }

    fn will_wait(&self, cache: Cache) -> bool {
        (self.has_waited() || self.mount.close_waits(cache))
            && self.overlapped <= self.worked * OVERLAP
    }

    /// Whether it will wait for its bytes or, in a large first burst, has yet to show that it won't.
    fn may_wait(&self, reading: &Reading, is_deferred: bool) -> bool {
        let has_left_some =
            self.counts.closed.0 >= SMALL_BURST || self.overlapped > self.worked * OVERLAP;
        is_deferred
            || self.will_wait(Cache::Pages)
            || (!has_left_some && Bytes::from(reading.moved) >= BENEFIT_OF_DOUBT)
    }

    /// A drain that `is_deferred` must be quick to give way. So it gets no benefit of the doubt, and keeps no place
    /// in a queue of others' bytes.
    pub fn set(&mut self, terms: &Terms, reading: &Reading, is_deferred: bool) -> CacheSetting {
        self.caching = terms.caching.unwrap_or(self.caching);
        self.caching.mount.into_iter().for_each(|facts| self.mount.hear(facts));
        // The probes come within these first bytes, and may be over before the daemon has answered.
        if terms.contended && Bytes::from(reading.stored) < BENEFIT_OF_DOUBT {
            self.mount.doubt_probe_times();
        }
        let (writes_back, threads) = (self.caching.writes_back, f64::from(reading.threads.max(1)));
        let is_eager = terms.flush && !self.caching.spares_cached;
        let rate = self.rate().max(reading.rate());
        let page_window = match self.hints.dirty_threshold {
            _ if is_eager => Some(Bytes(1.0)),
            _ if self.is_on_lustre() => self.may_wait(reading, is_deferred).then_some(Bytes(1.0)),
            Some(all) if self.will_wait(Cache::Pages) => Some(all * THRESHOLD_SHARE / threads),
            _ => None,
        };
        let client_window =
            self.client_window(rate, reading, is_eager || is_deferred).filter(|_| writes_back);
        if client_window.is_some() {
            self.search(terms, rate, reading);
        }
        // The daemon may know the mount already.
        let may_probe = writes_back && terms.caching.is_some();
        let is_probe_due = may_probe && self.asked_for_probe != Some(self.counts.probes);
        let probe_at = self.mount.next_probe().filter(|_| is_probe_due);
        self.asked_for_probe = probe_at.map(|_| self.counts.probes).or(self.asked_for_probe);
        let reading = &Reading { cycle: reading.cycle * f64::from(!is_deferred), ..*reading };
        let (chunk, one_piece) = self.pieces(self.page_flight(terms, rate, reading), threads);
        CacheSetting {
            writes_back,
            one_piece,
            spares_cached: self.caching.spares_cached,
            sends_at_once: self.is_on_lustre(),
            pages_at_close: self.mount.close_waits(Cache::Pages),
            client_at_close: self.mount.close_waits(Cache::Client),
            chunk,
            page_window,
            client_window,
            cached_from: self.mount.facts().has_client_cache().then(|| match client_window {
                Some(_) => Rate(1.0),
                None => rate.max(self.drain_rate()) * FASTER_THAN_STORAGE,
            }),
            probe_at,
        }
    }

    /// Small requests would slow Lustre's servers, so there a piece fills one for each stripe.
    fn round(&self) -> Option<Bytes> {
        let request = self.hints.lustre_request.unwrap_or_default().max(SMALLEST_WINDOW);
        self.is_on_lustre().then(|| request * self.counts.stripes.max(1) as f64)
    }

    /// Their size, and whether a thread has only one in flight.
    fn pieces(&self, all: Bytes, threads: f64) -> (Bytes, bool) {
        let flight = all / threads;
        self.round().map_or(((flight / 2.0).max(SMALLEST_CHUNK), false), |round| {
            (round * (flight / 2.0 / round).floor().max(1.0), threads > 1.0 && flight < round * 1.5)
        })
    }

    fn drain_rate(&self) -> Rate {
        Rate(self.mount.facts().drain_bytes_per_s.into())
    }

    /// The bytes to have on their way from the page cache. They are enough to fill a pipe of any
    /// latency, and to keep the job's place in a long queue of others' bytes.
    fn page_flight(&self, terms: &Terms, rate: Rate, reading: &Reading) -> Bytes {
        let expected = rate.max(Rate(self.caching.expected_bytes_per_s.into()));
        // A job that has never been alone has seen only the queue, which it would thus lengthen.
        let least = self.mount.facts().piece_latency_s.map(|time| Seconds(time.into()));
        let latency = if terms.contended { least } else { self.counts.quickest };
        // Lustre's pieces are so large that much of their time is that of their own bytes.
        let pipe = (rate * latency.unwrap_or_default() - self.round().unwrap_or_default())
            * LATENCIES_IN_FLIGHT;
        (expected * IN_FLIGHT).max(pipe).max(self.rate() * reading.cycle / 2.0)
    }

    fn interval(&self, rate: Rate, reading: &Reading) -> Seconds {
        let latency = Seconds(self.mount.facts().sync_latency_s.into());
        let loss = self.mount.sync_loss(rate / f64::from(reading.threads.max(1)));
        sync_interval(latency, loss, reading.threads) * self.search.factor()
    }

    /// The job's first 32 MiB go with hardly a sync, and show what it reaches with its cache.
    fn search(&mut self, terms: &Terms, rate: Rate, reading: &Reading) {
        if terms.contended || reading.threads == 0 || reading.measured < reading.threads {
            self.search.interrupt();
        } else if Bytes::from(reading.stored) >= BENEFIT_OF_DOUBT {
            self.search.start(self.rate());
            self.search.sample(self.elapsed, reading.rate(), self.interval(rate, reading));
        }
    }

    fn client_window(&self, rate: Rate, reading: &Reading, is_eager: bool) -> Option<Bytes> {
        let facts = self.mount.facts();
        let is_bounded = self.counts.latest == Some(Cache::Client)
            && facts.client_cache() != ClientCache::None
            && (is_eager || self.will_wait(Cache::Client));
        let is_in_doubt =
            !is_eager && !self.has_waited() && Bytes::from(reading.stored) < BENEFIT_OF_DOUBT / 2.0;
        let all = match is_in_doubt {
            true => BENEFIT_OF_DOUBT,
            false => rate * self.interval(rate, reading),
        };
        is_bounded.then(|| (all / f64::from(reading.threads.max(1))).max(SMALLEST_WINDOW))
    }
}
