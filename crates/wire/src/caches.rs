//! How facts about a mount's write caches are checked and joined.

use crate::{ClientCache, MountFacts, Permits};

impl MountFacts {
    pub(crate) fn is_sound(&self) -> bool {
        [self.sync_latency_s, self.drain_bytes_per_s, self.piece_latency_s.unwrap_or(0.0)]
            .iter()
            .all(|it| (0.0..1e18).contains(it))
    }

    /// These facts, with those from `older` where nothing is known.
    #[must_use]
    pub fn or(self, older: Self) -> Self {
        let mut client = if self.client_cache() == ClientCache::Unknown { older } else { self };
        // Beside other traffic a latency is found too long, so the least is the truest.
        if client.client_cache == older.client_cache {
            client.sync_latency_s = client.sync_latency_s.min(older.sync_latency_s);
        }
        let latencies = self.piece_latency_s.into_iter().chain(older.piece_latency_s);
        let piece_latency_s = latencies.reduce(f32::min);
        Self { close_waits: self.close_waits.or(older.close_waits), piece_latency_s, ..client }
    }

    pub fn has_client_cache(&self) -> bool {
        matches!(self.client_cache(), ClientCache::DrainedAtClose | ClientCache::DrainedAtSync)
    }
}

impl Permits {
    /// What an agent assumes of a daemon that does not say, and with a timetable in the place of one.
    pub const SPLITS: Self = Self { splits: true, writes_back: false, spares_cached: false };
}
