//! What agents and the daemon tell each other of a mount's write caches.

use prost::{Enumeration, Message};

/// A cache that a file system's client keeps outside the kernel's page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum ClientCache {
    Unknown = 0,
    /// A write that returns has reached storage.
    None = 1,
    DrainedAtClose = 2,
    DrainedAtSync = 3,
}

/// What has been measured of a mount. The daemon passes it from one job to the next.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct MountFacts {
    /// Whether `close` waits for the page cache to be written back.
    #[prost(bool, optional, tag = "1")]
    pub close_waits: Option<bool>,
    #[prost(enumeration = "ClientCache", tag = "2")]
    pub client_cache: i32,
    /// Of a close and a sync that have nothing to send.
    #[prost(float, tag = "3")]
    pub sync_latency_s: f32,
    /// At which the client's cache was seen to drain; zero if it was not.
    #[prost(float, tag = "4")]
    pub drain_bytes_per_s: f32,
    /// The least time that a piece has taken to be written back from the page cache.
    #[prost(float, optional, tag = "5")]
    pub piece_latency_s: Option<f32>,
}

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

/// How an agent is to treat its job's cached writes.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Caching {
    /// It may write them back, and measure the mount.
    #[prost(bool, tag = "1")]
    pub writes_back: bool,
    /// A grant governs their write-back, and a write that only fills the page cache is never held.
    #[prost(bool, tag = "2")]
    pub spares_cached: bool,
    #[prost(message, optional, tag = "3")]
    pub mount: Option<MountFacts>,
    /// What the job can expect while others are held for it; zero while nobody is.
    #[prost(float, tag = "4")]
    pub expected_bytes_per_s: f32,
}

/// What may be done to a job's calls from its first byte on, before any phase has terms.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Permits {
    /// Long calls may be made in pieces.
    #[prost(bool, tag = "1")]
    pub splits: bool,
    /// These two are as in [`Caching`].
    #[prost(bool, tag = "2")]
    pub writes_back: bool,
    #[prost(bool, tag = "3")]
    pub spares_cached: bool,
}

impl Permits {
    /// What an agent assumes of a daemon that does not say, and with a timetable in the place of one.
    pub const SPLITS: Self = Self { splits: true, writes_back: false, spares_cached: false };
}
