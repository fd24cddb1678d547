//! The records of the modules that matter here, summed up as they stream past.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, Read};

use ebbtide_core::Seconds;

use super::file::{JobRecord, LogFile, Module, Region, damaged};
use super::mounts::Storage;
use super::small_calls::Sums;
use super::timeline::Timeline;
use crate::SmallCalls;

/// The ids of `heatmap:POSIX` and `heatmap:STDIO`, for logs whose names have been obscured.
const HEATMAPS: [u64; 2] = [16_592_106_915_301_738_621, 3_989_511_027_826_779_520];
/// Those of `<STDIN>`, `<STDOUT>` and `<STDERR>`.
const STREAMS: [u64; 3] =
    [14_734_109_647_742_566_553, 15_920_181_672_442_173_319, 7_238_257_241_479_193_519];
const MOST_BINS: u64 = 10_000;
/// A share of a log's bytes that is too small to speak of, or to spoil its heatmap.
const MINOR: f64 = 0.1;

/// All pairs are of reading, and of writing.
#[derive(Default)]
pub struct Traffic {
    pub bytes: [u64; 2],
    pub io_time: Seconds,
    pub dxt: Option<Timeline>,
    pub heatmap: Option<Timeline>,
}

#[derive(Default)]
pub struct Contents {
    /// That of all files, and that of those on shared storage.
    pub traffic: [Traffic; 2],
    pub mpiio_bytes: Option<[u64; 2]>,
    pub small_calls: [SmallCalls; 4],
    pub doubts: Vec<&'static str>,
}

/// What the records' names say, by id.
struct Names {
    /// Without the files that are known to be on shared storage.
    storage: HashMap<u64, Storage>,
    heatmaps: Vec<u64>,
}

impl Names {
    fn read(log: &mut LogFile) -> io::Result<Self> {
        let (mounts, mut storage, mut heatmaps) =
            (log.mounts()?, HashMap::new(), HEATMAPS.to_vec());
        log.names(|id, name| {
            if matches!(name, b"heatmap:POSIX" | b"heatmap:STDIO") && heatmaps.len() < 8 {
                heatmaps.push(id);
            }
            storage.extend(Some((id, mounts.storage(name))).filter(|it| it.1 != Storage::Shared));
        })?;
        storage.extend(STREAMS.map(|id| (id, Storage::Local)));
        Ok(Self { storage, heatmaps })
    }

    fn storage(&self, id: u64) -> Storage {
        self.storage.get(&id).copied().unwrap_or(Storage::Shared)
    }
}

/// How many of the two sorts of traffic a file belongs to.
fn sorts(storage: Storage) -> usize {
    if storage.counts() { 2 } else { 1 }
}

pub fn plus(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [0, 1].map(|it| a[it].saturating_add(b[it]))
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
    let (mut contents, names) = (Contents::default(), Names::read(log)?);
    // By rank; the last is for files that all share, whose times are summed over ranks.
    let mut times: [HashMap<u64, f64>; 2] = Default::default();
    let (mut small_calls, mut moved) = (Sums::default(), BTreeMap::<Storage, f64>::new());
    for module in [Module::Posix, Module::MpiIo, Module::Stdio] {
        let order = log.order;
        let Some((mut region, version)) = log.module(module)? else { continue };
        let (words, counts, from_end) = layout(module, version)?;
        let mut record = vec![0; words * 8];
        while next(&mut region, &mut record)? {
            let bytes = counts.map(|at| order.count(&record, at));
            // MPI-IO's bytes are POSIX's again, seen from a layer above.
            if module == Module::MpiIo {
                contents.mpiio_bytes = Some(plus(contents.mpiio_bytes.unwrap_or_default(), bytes));
                continue;
            }
            let spent = [0, 1, 2].map(|it| order.seconds(&record, words - from_end + it));
            let rank = order.word(&record, 1).min(job.processes.into());
            let storage = names.storage(order.word(&record, 0));
            *moved.entry(storage).or_default() += bytes[0] as f64 + bytes[1] as f64;
            for (traffic, times) in contents.traffic.iter_mut().zip(&mut times).take(sorts(storage))
            {
                traffic.bytes = plus(traffic.bytes, bytes);
                *times.entry(rank).or_default() += spent[0] + spent[1];
            }
            if module == Module::Posix {
                small_calls.add(order, &record, version, rank, bytes.map(|it| it as f64), spent);
            }
        }
    }
    contents.small_calls = small_calls.finish(job.processes);
    // A heatmap does not tell files apart, so it times only a direction that is nearly all shared.
    let [all, shared] = contents.traffic.each_ref().map(|it| it.bytes.map(|it| it as f64));
    let is_shared = [0, 1].map(|it| shared[it] >= all[it] * (1.0 - MINOR));
    let timelines = dxt(log, job, &names)?.into_iter().zip(heatmap(log, job, &names, is_shared)?);
    for ((traffic, mut times), timelines) in contents.traffic.iter_mut().zip(times).zip(timelines) {
        let common = times.remove(&job.processes.into()).unwrap_or(0.0) / f64::from(job.processes);
        traffic.io_time =
            Seconds(common + times.into_values().fold(0.0, f64::max)).min(job.run_time);
        (traffic.dxt, traffic.heatmap) = timelines;
    }
    let major = moved.into_iter().filter(|(_, bytes)| *bytes > (all[0] + all[1]) * MINOR);
    contents.doubts.extend(major.filter_map(|(storage, _)| storage.remark()));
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

/// Of all files, and of those on shared storage.
type Timelines = [Option<Timeline>; 2];

fn dxt(log: &mut LogFile, job: &JobRecord, names: &Names) -> io::Result<Timelines> {
    let order = log.order;
    let Some((mut region, version)) = log.module(Module::Dxt)? else { return Ok([None, None]) };
    let mut segment = match version {
        1 => vec![0; 32],
        // With a thread's id.
        2 => vec![0; 40],
        _ => return Err(unknown("DXT", version)),
    };
    let (mut head, mut timelines) = ([0; 104], [(); 2].map(|()| Timeline::over(job.run_time)));
    while next(&mut region, &mut head)? {
        let sorts = sorts(names.storage(order.word(&head, 0)));
        for (direction, at) in [(1, 11), (0, 12)] {
            for _ in 0..order.word(&head, at) {
                region.read_exact(&mut segment)?;
                let time = order.seconds(&segment, 2)..order.seconds(&segment, 3);
                for timeline in &mut timelines[..sorts] {
                    timeline.add(direction, time.clone(), order.count(&segment, 1) as f64);
                }
            }
        }
    }
    Ok(timelines.map(Some))
}

fn heatmap(
    log: &mut LogFile,
    job: &JobRecord,
    names: &Names,
    is_shared: [bool; 2],
) -> io::Result<Timelines> {
    let order = log.order;
    let Some((mut region, version)) = log.module(Module::Heatmap)? else { return Ok([None, None]) };
    if version != 1 {
        return Err(unknown("HEATMAP", version));
    }
    let (mut head, mut bins, mut timelines) = ([0; 48], Vec::new(), [None, None]);
    while next(&mut region, &mut head)? {
        let (width, count) = (order.seconds(&head, 2), order.word(&head, 3));
        if count > MOST_BINS {
            return Err(damaged("a heatmap has more bins than can be true"));
        }
        bins.resize(count as usize * 16, 0);
        region.read_exact(&mut bins)?;
        if width == 0.0 || !names.heatmaps.contains(&order.word(&head, 0)) {
            continue;
        }
        for (timeline, is_wanted) in timelines.iter_mut().zip([[true; 2], is_shared]) {
            let timeline = timeline.get_or_insert_with(|| Timeline::binned(job.run_time, width));
            for index in 0..2 * count {
                let (direction, bin) = (usize::from(index < count), (index % count) as f64);
                if is_wanted[direction] {
                    let bytes = order.count(&bins, index as usize) as f64;
                    timeline.add(direction, bin * width..(bin + 1.0) * width, bytes);
                }
            }
        }
    }
    Ok(timelines)
}
