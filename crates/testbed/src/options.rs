//! How a testbed behaves.

use std::fmt;

use ebbtide_core::{Bytes, Rate, Seconds};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TestbedOptions {
    /// Shared by all reads and writes.
    pub bandwidth: Rate,
    /// How far writes may get ahead of storage, over all files. Zero means no cache.
    pub cache: Bytes,
    /// What each metadata request takes at the one server that answers them all.
    pub metadata_cost: Seconds,
    /// What a sync takes once the file's bytes have reached storage.
    pub commit: Seconds,
    /// Whether closing a file waits for its cached bytes, as a sync does.
    pub close_waits: bool,
}

impl TestbedOptions {
    /// A testbed with no cache, on which only data takes time.
    pub fn new(bandwidth: Rate) -> Self {
        Self {
            bandwidth,
            cache: Bytes::ZERO,
            metadata_cost: Seconds::ZERO,
            commit: Seconds::ZERO,
            close_waits: true,
        }
    }

    pub fn has_cache(&self) -> bool {
        self.cache > Bytes::ZERO
    }

    /// The flags that ask `ebbtide testbed` for the same.
    pub(crate) fn flags(&self) -> Vec<String> {
        let mut flags = vec![
            format!("--bandwidth={}B/s", self.bandwidth.0),
            format!("--cache={}B", self.cache.0),
            format!("--metadata-cost={}s", self.metadata_cost.0),
            format!("--commit={}s", self.commit.0),
        ];
        flags.extend((!self.close_waits).then(|| "--no-wait-at-close".into()));
        flags
    }
}

/// Shows the bandwidth, and the cache if there is one.
impl fmt::Display for TestbedOptions {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.bandwidth)?;
        if self.has_cache() {
            write!(out, " with a client cache of {}", self.cache)?;
        }
        Ok(())
    }
}
