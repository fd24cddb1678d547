//! Works out how a mount's caches behave, from the times of the job's own closes and of probes.

use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_wire::{ClientCache, MountFacts};

use crate::SMALL_BURST;

/// The first probe comes at this backlog, and each further one at twice the last.
const FIRST_PROBE: Bytes = Bytes(MIB);
/// A verdict stands once two probes in a row agree on it. No job makes more than this many.
const MOST_PROBES: usize = 5;
/// A call has waited for data if it took this much longer than it does with nothing to send.
const NOTICEABLE: Seconds = Seconds(0.001);
/// Speeds that differ by this factor are those of different things: a cache, and storage.
const DISTINCT: f64 = 4.0;

/// Where a write goes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cache {
    /// The kernel's page cache, which keeps bytes until it is asked for them.
    Pages,
    /// The file system's client, which may have a cache of its own that sends at once.
    Client,
}

/// The times of a close and a sync: first with `bytes` to send, and then with none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Probe {
    pub bytes: Bytes,
    /// None if it could not be tried.
    pub close: Option<[Seconds; 2]>,
    pub sync: [Seconds; 2],
}

/// How fast one of the job's threads writes.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// While it is in a call.
    pub in_calls: Rate,
    /// With its own work between the calls.
    pub overall: Rate,
}

#[derive(Default)]
pub struct Mount {
    hinted_close_waits: bool,
    /// What this job has settled, what the daemon has passed on, and the latest probe's verdict.
    own: MountFacts,
    told: MountFacts,
    tentative: MountFacts,
    /// The bytes of each probe, and how long they took to drain.
    probes: Vec<(Bytes, Seconds)>,
    /// They may have waited behind other jobs' bytes, so their times say nothing of a sync's own cost.
    were_probes_queued: bool,
    /// The backlog and the time of closes that have not been judged yet.
    closes: (Bytes, Seconds),
}

impl Mount {
    pub fn new(hinted_close_waits: bool) -> Self {
        Self { hinted_close_waits, ..Self::default() }
    }

    pub fn hear(&mut self, told: MountFacts) {
        self.told = told;
    }

    /// What this job has found out for itself.
    pub fn findings(&self) -> Option<MountFacts> {
        (self.own != MountFacts::default()).then_some(self.own)
    }

    pub fn facts(&self) -> MountFacts {
        self.own.or(self.told).or(self.tentative)
    }

    pub fn is_settled(&self) -> bool {
        self.own.or(self.told).client_cache() != ClientCache::Unknown
            || self.probes.len() >= MOST_PROBES
    }

    pub fn close_waits(&self, cache: Cache) -> bool {
        match (cache, self.facts().client_cache()) {
            (Cache::Pages, _) => self.facts().close_waits.unwrap_or(self.hinted_close_waits),
            (Cache::Client, ClientCache::Unknown) => self.hinted_close_waits,
            (Cache::Client, verdict) => verdict == ClientCache::DrainedAtClose,
        }
    }

    /// The least time that this job's probes took beyond that of their bytes, at one thread's rate.
    pub fn sync_loss(&self, rate: Rate) -> Seconds {
        let losses = self.probes.iter().map(|(bytes, time)| *time - *bytes / rate.max(Rate(1.0)));
        losses.reduce(Seconds::min).filter(|_| !self.were_probes_queued).unwrap_or_default()
    }

    pub fn wrote_piece_in(&mut self, time: Seconds) {
        self.own.piece_latency_s = Some(time.0 as f32);
    }

    pub fn doubt_probe_times(&mut self) {
        self.were_probes_queued = true;
    }

    /// The backlog at which the next probe is due, if one is.
    pub fn next_probe(&self) -> Option<Bytes> {
        (!self.is_settled()).then(|| FIRST_PROBE * 2f64.powi(self.probes.len() as i32))
    }

    pub fn probed(&mut self, probe: Probe, pace: Pace) {
        let extra = |[full, empty]: [Seconds; 2]| (full - empty).max(Seconds::ZERO);
        let (close, sync) = (probe.close.map_or(Seconds::ZERO, extra), extra(probe.sync));
        // With no cache, storage's time is spent in the writes.
        let has_waited = |time| time > NOTICEABLE.max(probe.bytes / pace.in_calls / DISTINCT);
        let verdict = match probe.close {
            _ if !has_waited(close + sync) => ClientCache::None,
            Some(_) if has_waited(close) => ClientCache::DrainedAtClose,
            None if self.hinted_close_waits => ClientCache::DrainedAtClose,
            _ => ClientCache::DrainedAtSync,
        };
        let agrees = self.tentative.client_cache() == verdict;
        let latency = (probe.close.map_or(Seconds::ZERO, |it| it[1]) + probe.sync[1]).0 as f32;
        self.tentative = MountFacts {
            close_waits: None,
            piece_latency_s: None,
            client_cache: verdict.into(),
            sync_latency_s: latency.min(if agrees { self.tentative.sync_latency_s } else { 1e9 }),
            drain_bytes_per_s: (probe.bytes / (close + sync).max(NOTICEABLE)).0 as f32,
        };
        self.probes
            .extend((self.probes.len() < MOST_PROBES).then_some((probe.bytes, close + sync)));
        // A writer that is slower than storage leaves nothing in a cache to be found.
        let is_telling = verdict != ClientCache::None || pace.overall >= pace.in_calls / 2.0;
        if agrees && is_telling {
            self.own = self.tentative.or(self.own);
        }
    }

    /// The job's own closes have found `bytes` in a cache, and taken `time`. `stored` is the job's
    /// rate to storage, if that is known.
    pub fn closed(&mut self, cache: Cache, bytes: Bytes, time: Seconds, pace: Pace, stored: Rate) {
        self.closes = (self.closes.0 + bytes, self.closes.1 + time);
        if self.closes.0 < Bytes::from(SMALL_BURST) {
            return;
        }
        let (bytes, time) = std::mem::take(&mut self.closes);
        let speed = bytes / time.max(Seconds(1e-6));
        let has_waited = time > NOTICEABLE && speed < pace.overall / DISTINCT;
        match cache {
            Cache::Pages if has_waited => self.own.close_waits = Some(true),
            Cache::Pages if stored > Rate::ZERO && speed > stored * DISTINCT => {
                self.own.close_waits = Some(false);
            }
            Cache::Client if has_waited && !self.facts().has_client_cache() => {
                self.own.set_client_cache(ClientCache::DrainedAtClose);
                self.own.drain_bytes_per_s = speed.0 as f32;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLAT_OUT: Pace = Pace { in_calls: Rate(1e9), overall: Rate(1e9) };

    /// Of a probe whose close and sync each take this many milliseconds more with data.
    fn probe(close: f64, sync: f64) -> Probe {
        let times = |extra: f64| [Seconds(0.002 + extra / 1e3), Seconds(0.002)];
        Probe { bytes: FIRST_PROBE, close: Some(times(close)), sync: times(sync) }
    }

    fn finding(probes: &[Probe], pace: Pace) -> Option<ClientCache> {
        let mut mount = Mount::new(true);
        probes.iter().for_each(|probe| mount.probed(*probe, pace));
        mount.findings().map(|facts| facts.client_cache())
    }

    #[test]
    fn two_probes_must_agree_whatever_the_type_suggests() {
        let (quick, at_close, at_sync) = (probe(0.0, 0.0), probe(9.0, 0.0), probe(0.0, 9.0));
        assert_eq!(finding(&[at_close, quick], FLAT_OUT), None);
        assert_eq!(finding(&[at_close, quick, quick], FLAT_OUT), Some(ClientCache::None));
        assert_eq!(finding(&[at_close; 2], FLAT_OUT), Some(ClientCache::DrainedAtClose));
        assert_eq!(finding(&[at_sync; 2], FLAT_OUT), Some(ClientCache::DrainedAtSync));
    }

    #[test]
    fn a_slow_writer_cannot_show_others_that_there_is_no_cache() {
        let slow = Pace { overall: Rate(2e7), ..FLAT_OUT };
        assert_eq!(finding(&[probe(0.0, 0.0); 5], slow), None);
    }

    #[test]
    fn closes_correct_the_hint_either_way() {
        for (hint, time, waits) in [(false, 1.0, true), (true, 1e-4, false), (false, 1e-4, false)] {
            let mut mount = Mount::new(hint);
            mount.closed(Cache::Pages, Bytes(1e8), Seconds(time), FLAT_OUT, Rate(1e8));
            assert_eq!(mount.close_waits(Cache::Pages), waits);
        }
    }
}
