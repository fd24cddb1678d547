//! Sums a log's small calls up from its POSIX records, each of which is of one file.

use std::collections::HashMap;

use ebbtide_core::Seconds;

use super::file::Order;
use crate::SmallCalls;

/// A file's reads or its writes count as small if their mean size is no more than this, and its syncs if
/// they write less than the second.
const SMALL_MEAN: f64 = 16_384.0;
const SMALL_SYNC: f64 = 65_536.0;

#[derive(Default)]
pub struct Sums {
    sorts: [SmallCalls; 4],
    /// By rank; the last is for files that all share, whose times are summed over ranks.
    times: HashMap<u64, [f64; 4]>,
}

impl Sums {
    /// `bytes` are those read and written, and `times` those of reading, writing and metadata.
    pub fn add(
        &mut self,
        order: Order,
        record: &[u8],
        version: u32,
        rank: u64,
        bytes: [f64; 2],
        times: [f64; 3],
    ) {
        // In words: opens, reads, writes, stats, fsyncs and fdatasyncs.
        let places = match version {
            1 => [2, 3, 4, 6, 12, 13],
            2 | 3 => [2, 3, 4, 6, 8, 9],
            _ => [2, 5, 6, 8, 10, 11],
        };
        let [opens, reads, writes, stats, fsyncs, fdatasyncs] =
            places.map(|at| order.count(record, at) as f64);
        // Darshan counts a sync's time as that of writing.
        let is_synced = bytes[1] < (fsyncs + fdatasyncs) * SMALL_SYNC;
        let sorts = [
            (bytes[0] <= reads * SMALL_MEAN, reads, bytes[0], times[0]),
            (bytes[1] <= writes * SMALL_MEAN && !is_synced, writes, bytes[1], times[1]),
            (true, opens + stats, 0.0, times[2]),
            (is_synced, fsyncs + fdatasyncs, 0.0, times[1]),
        ];
        let own = self.times.entry(rank).or_default();
        for (sort, (_, count, bytes, time)) in sorts.into_iter().enumerate().filter(|(_, it)| it.0)
        {
            self.sorts[sort].count += count;
            self.sorts[sort].bytes += bytes;
            own[sort] += time.max(0.0);
        }
    }

    pub fn finish(mut self, processes: u32) -> [SmallCalls; 4] {
        let shared = self.times.remove(&processes.into()).unwrap_or_default();
        std::array::from_fn(|sort| {
            let slowest = self.times.values().map(|times| times[sort]).fold(0.0, f64::max);
            SmallCalls {
                time: Seconds(slowest + shared[sort] / f64::from(processes)),
                ..self.sorts[sort]
            }
        })
    }
}
