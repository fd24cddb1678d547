//! The records of the modules that matter here, summed up as they stream past.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use ebbtide_core::Seconds;

use super::file::{JobRecord, LogFile, Module, Region, damaged};
use super::small_calls::Sums;
use super::timeline::Timeline;
use crate::SmallCalls;

/// The ids of `heatmap:POSIX` and `heatmap:STDIO`, for logs whose names have been obscured.
const HEATMAPS: [u64; 2] = [16_592_106_915_301_738_621, 3_989_511_027_826_779_520];
const MOST_BINS: u64 = 10_000;

/// All pairs are of reading, and of writing.
#[derive(Default)]
pub struct Contents {
    pub bytes: [u64; 2],
    pub mpiio_bytes: Option<[u64; 2]>,
    pub io_time: Seconds,
    pub small_calls: [SmallCalls; 4],
    pub dxt: Option<Timeline>,
    pub heatmap: Option<Timeline>,
    pub doubts: Vec<&'static str>,
}

/// Returns false at the region's end.
fn next(region: &mut Region, record: &mut [u8]) -> io::Result<bool> {
    if region.fill_buf()?.is_empty() {
        return Ok(false);
    }
    region.read_exact(record).map(|()| true)
}

fn unknown(module: &str, version: u32) -> io::Error {
    io::Error::other(format!(
        "its {module} records are of version {version}, which Ebbtide does not know"
    ))
}

/// In words: a record's length, where its two counts of bytes are, and how far from its end its two
/// times start.
fn layout(module: Module, version: u32) -> io::Result<(usize, [usize; 2], usize)> {
    Ok(match (module, version) {
        (Module::Posix, 1) => (85, [15, 16], 9),
        (Module::Posix, 2) => (81, [11, 12], 9),
        (Module::Posix, 3) => (83, [11, 12], 9),
        (Module::Posix, 4) => (88, [16, 17], 9),
        (Module::Posix, _) => return Err(unknown("POSIX", version)),
        (Module::MpiIo, 1 | 2) => (68, [16, 17], 9),
        (Module::MpiIo, 3) => (70, [16, 17], 9),
        (Module::MpiIo, _) => return Err(unknown("MPI-IO", version)),
        (_, 1) => (30, [8, 7], 14),
        (_, 2) => (31, [9, 8], 14),
        _ => return Err(unknown("STDIO", version)),
    })
}

pub fn read(log: &mut LogFile, job: &JobRecord) -> io::Result<Contents> {
    let mut contents = Contents::default();
    // By rank; the last is for files that all share, whose times are summed over ranks.
    let mut times = HashMap::<u64, f64>::new();
    let mut small_calls = Sums::default();
    for module in [Module::Posix, Module::MpiIo, Module::Stdio] {
        let order = log.order;
        let Some((mut region, version)) = log.module(module)? else { continue };
        let (words, counts, from_end) = layout(module, version)?;
        let mut record = vec![0; words * 8];
        // MPI-IO's bytes are POSIX's again, seen from a layer above.
        let is_above = module == Module::MpiIo;
        let sums = if is_above { contents.mpiio_bytes.insert([0; 2]) } else { &mut contents.bytes };
        while next(&mut region, &mut record)? {
            for (sum, at) in sums.iter_mut().zip(counts) {
                *sum = sum.saturating_add(order.count(&record, at));
            }
            let time: f64 =
                [0, 1].map(|it| order.seconds(&record, words - from_end + it)).iter().sum();
            let rank = order.word(&record, 1).min(job.processes.into());
            if !is_above && time > 0.0 {
                *times.entry(rank).or_default() += time;
            }
            if module == Module::Posix {
                let bytes = counts.map(|at| order.count(&record, at) as f64);
                let times = [0, 1, 2].map(|it| order.seconds(&record, words - from_end + it));
                small_calls.add(order, &record, version, rank, bytes, times);
            }
        }
    }
    let shared = times.remove(&job.processes.into()).unwrap_or(0.0) / f64::from(job.processes);
    contents.io_time = Seconds(shared + times.into_values().fold(0.0, f64::max)).min(job.run_time);
    contents.small_calls = small_calls.finish(job.processes);
    contents.dxt = dxt(log, job)?;
    contents.heatmap = heatmap(log, job)?;
    let is_partial = log.is_partial(Module::Posix) || log.is_partial(Module::Stdio);
    contents
        .doubts
        .extend(is_partial.then_some("its records are partial, so its bytes are too few"));
    contents.doubts.extend(log.is_partial(Module::Dxt).then_some("its DXT trace is partial"));
    contents.doubts.extend(
        (log.minor == 20).then_some("Darshan says that logs of format 3.20 may be corrupt"),
    );
    Ok(contents)
}

fn dxt(log: &mut LogFile, job: &JobRecord) -> io::Result<Option<Timeline>> {
    let order = log.order;
    let Some((mut region, version)) = log.module(Module::Dxt)? else { return Ok(None) };
    let mut segment = match version {
        1 => vec![0; 32],
        // With a thread's id.
        2 => vec![0; 40],
        _ => return Err(unknown("DXT", version)),
    };
    let (mut head, mut timeline) = ([0; 104], Timeline::over(job.run_time));
    while next(&mut region, &mut head)? {
        for (direction, at) in [(1, 11), (0, 12)] {
            for _ in 0..order.word(&head, at) {
                region.read_exact(&mut segment)?;
                let time = order.seconds(&segment, 2)..order.seconds(&segment, 3);
                timeline.add(direction, time, order.count(&segment, 1) as f64);
            }
        }
    }
    Ok(Some(timeline))
}

fn heatmap(log: &mut LogFile, job: &JobRecord) -> io::Result<Option<Timeline>> {
    if log.module(Module::Heatmap)?.is_none() {
        return Ok(None);
    }
    let (order, mut wanted, mut names) = (log.order, HEATMAPS.to_vec(), log.names()?);
    let (mut id, mut name) = ([0; 8], Vec::new());
    while next(&mut names, &mut id)? {
        name.clear();
        names.by_ref().take(1 << 16).read_until(0, &mut name)?;
        if matches!(&name[..], b"heatmap:POSIX\0" | b"heatmap:STDIO\0") && wanted.len() < 8 {
            wanted.push(order.word(&id, 0));
        }
    }
    drop(names);
    let (mut region, version) = log.module(Module::Heatmap)?.expect("it is there");
    if version != 1 {
        return Err(unknown("HEATMAP", version));
    }
    let (mut head, mut bins, mut timeline) = ([0; 48], Vec::new(), None);
    while next(&mut region, &mut head)? {
        let (width, count) = (order.seconds(&head, 2), order.word(&head, 3));
        if count > MOST_BINS {
            return Err(damaged("a heatmap has more bins than can be true"));
        }
        bins.resize(count as usize * 16, 0);
        region.read_exact(&mut bins)?;
        if width > 0.0 && wanted.contains(&order.word(&head, 0)) {
            let timeline = timeline.get_or_insert_with(|| Timeline::binned(job.run_time, width));
            for index in 0..2 * count {
                let (bin, bytes) = ((index % count) as f64, order.count(&bins, index as usize));
                timeline.add(
                    usize::from(index < count),
                    bin * width..(bin + 1.0) * width,
                    bytes as f64,
                );
            }
        }
    }
    Ok(timeline)
}
