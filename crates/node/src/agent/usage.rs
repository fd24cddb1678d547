//! Reads the job's tallies about once a second, and sums them up by file system.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use ebbtide_core::Seconds;
use ebbtide_native::layout::{self, Job, Tally};
use ebbtide_wire::{
    CALL_KINDS, CallKind, CallTotals, Directory, SIZE_CLASSES, SMALL_CLASSES, Transfer,
    USAGE_EVERY, Usage, UsageReport,
};

use super::targets::Targets;

const _: () = assert!(CALL_KINDS == layout::CALL_KINDS && SIZE_CLASSES == layout::SIZE_CLASSES);

/// A kind's calls that were timed, their time in caches, those that reached a server, and their time.
type Times = [u64; 4];

#[derive(Clone, Copy, Default, PartialEq)]
struct TallyCounts {
    sizes: [[u64; SIZE_CLASSES]; 2],
    times: [Times; CALL_KINDS],
}

impl TallyCounts {
    fn of(tally: &Tally) -> Self {
        let times = tally.times.each_ref().map(|it| {
            [&it.timed, &it.cached_ns, &it.server_calls, &it.server_ns].map(|it| it.load(Relaxed))
        });
        let sizes = tally.sizes.each_ref().map(|row| row.each_ref().map(|it| it.load(Relaxed)));
        Self { sizes, times }
    }

    fn since(&self, before: &Self) -> Self {
        Self {
            sizes: std::array::from_fn(|row| growth(self.sizes[row], before.sizes[row])),
            times: std::array::from_fn(|kind| growth(self.times[kind], before.times[kind])),
        }
    }

    /// `all` is since the job began. It prices the small calls that were not timed.
    fn totals(&self, kind: CallKind, all: &Self) -> CallTotals {
        let [timed, cached_ns, server_calls, server_ns] = self.times[kind as usize];
        let sum = |sizes: &[u64]| sizes.iter().sum();
        let calls = match kind {
            CallKind::SmallRead => sum(&self.sizes[0][..SMALL_CLASSES]),
            CallKind::SmallWrite => sum(&self.sizes[1][..SMALL_CLASSES]),
            CallKind::BulkRead => sum(&self.sizes[0][SMALL_CLASSES..]),
            CallKind::BulkWrite => sum(&self.sizes[1][SMALL_CLASSES..]),
            _ => timed,
        };
        let [all_timed, all_cached_ns, all_served, _] = all.times[kind as usize];
        let each = all_cached_ns as f64 / all_timed.saturating_sub(all_served).max(1) as f64;
        let untimed = if kind.is_small_transfer() { calls.saturating_sub(timed) } else { 0 };
        let thread_s = ((cached_ns + server_ns) as f64 + untimed as f64 * each) / 1e9;
        let server_s = server_ns as f64 / 1e9;
        CallTotals { kind: kind.into(), calls, server_calls, server_s, thread_s, job_s: thread_s }
    }
}

/// The job can write anything into its memory, so a count's growth is bounded.
fn growth<const N: usize>(now: [u64; N], before: [u64; N]) -> [u64; N] {
    std::array::from_fn(|index| now[index].saturating_sub(before[index]).min(1 << 50))
}

/// How many threads have worked side by side, given the time of each. One that took a small part counts
/// for little.
#[derive(Clone, Copy, Default)]
struct Parallelism {
    sum: f64,
    squares: f64,
}

impl Parallelism {
    fn add(&mut self, time: f64) {
        (self.sum, self.squares) = (self.sum + time, self.squares + time * time);
    }

    /// The share of the threads' time that is the job's, which is no more than `most` in all.
    fn share(self, most: Seconds) -> f64 {
        if self.sum > 0.0 { (self.squares / self.sum).min(most.0) / self.sum } else { 0.0 }
    }
}

/// One target since the last reading.
#[derive(Default)]
struct Recent {
    usage: Usage,
    in_calls: Parallelism,
    stalled: [Parallelism; 2],
}

#[derive(Default)]
struct TargetUsage {
    total: Usage,
    /// By kind, the directories that have been sampled since the last reading, or else the last one.
    sampled: [Vec<String>; CALL_KINDS],
    is_sample_old: [bool; CALL_KINDS],
    /// When a call last ended. One that ends now may have begun then.
    active_at: Seconds,
    /// By direction, since when it has had bytes in flight of which none has landed.
    stuck_since: [Option<Seconds>; 2],
    is_told: bool,
}

#[derive(Default)]
pub struct UsageMeter {
    tallies: Vec<TallyCounts>,
    /// What each thread counter had moved, stored and stalled for.
    threads: Vec<[u64; 3]>,
    targets: BTreeMap<usize, TargetUsage>,
    read_at: Option<Seconds>,
    /// The latest that the job has run, and how many of those the daemon has heard of.
    programs: (Vec<String>, usize),
}

impl UsageMeter {
    pub fn start(&mut self, at: Seconds) {
        self.read_at.get_or_insert(at);
    }

    /// A new daemon knows nothing.
    pub fn start_over(&mut self) {
        self.targets.values_mut().for_each(|target| target.is_told = false);
        self.programs.1 = 0;
    }

    pub fn due_at(&self) -> Seconds {
        self.read_at.map_or(Seconds::UNLIMITED, |at| at + USAGE_EVERY)
    }

    /// By file system, since the job began.
    pub fn totals(&self) -> Vec<Usage> {
        let mut all = BTreeMap::<&str, Usage>::new();
        for TargetUsage { total, .. } in self.targets.values() {
            let name = &total.filesystem;
            all.entry(name).or_insert_with(|| Usage::named(name)).add_after(total);
        }
        all.into_values().filter(|usage| !usage.filesystem.is_empty()).collect()
    }

    /// A report for each file system that has news.
    pub fn read(&mut self, now: Seconds, job: &Job, names: &mut Targets) -> Vec<UsageReport> {
        let since = self.read_at.replace(now).unwrap_or(now);
        let mut recent = BTreeMap::<usize, Recent>::new();
        self.read_tallies(job, &mut recent);
        self.read_threads(job, &mut recent);
        self.take_samples(job);
        job.take_programs().for_each(|name| self.note_program(name));
        let mut news = BTreeMap::<String, Usage>::new();
        for (index, recent) in recent {
            let name = names.names(job, index).remove(0);
            let target = self.targets.entry(index).or_default();
            let usage = target.take(since..now, recent);
            news.entry(name.clone()).or_insert_with(|| Usage::named(&name)).add_after(&usage);
            target.total.filesystem = name;
        }
        for target in self.targets.values_mut().filter(|target| !target.is_told) {
            let name = &target.total.filesystem;
            news.entry(name.clone()).or_insert_with(|| Usage::named(name));
            target.is_told = true;
        }
        let totals = if news.is_empty() { Vec::new() } else { self.totals() };
        let report = |total: Usage| {
            let recent = Some(news.remove(&total.filesystem)?);
            let (all, told) = &mut self.programs;
            let programs = all[std::mem::replace(told, all.len())..].to_vec();
            Some(UsageReport {
                total: Some(total),
                recent,
                programs,
                span_s: (now - since).0.max(0.0),
            })
        };
        totals.into_iter().filter_map(report).collect()
    }

    fn note_program(&mut self, name: String) {
        let (all, told) = &mut self.programs;
        if !all.contains(&name) {
            if all.len() == ebbtide_wire::MOST_PROGRAMS {
                all.remove(0);
                *told = told.saturating_sub(1);
            }
            all.push(name);
        }
    }

    fn read_tallies(&mut self, job: &Job, recent: &mut BTreeMap<usize, Recent>) {
        let tallies = job.used_tallies();
        self.tallies.resize(tallies.len().max(self.tallies.len()), TallyCounts::default());
        for (tally, last) in tallies.iter().zip(&mut self.tallies) {
            let counts = TallyCounts::of(tally);
            let Some(target) = tally.target().filter(|_| counts != *last) else { continue };
            let new = counts.since(&std::mem::replace(last, counts));
            let calls = CallKind::all().map(|kind| new.totals(kind, &counts));
            let [read, write] = new
                .sizes
                .map(|sizes| Some(Transfer { sizes: sizes.into(), ..Transfer::default() }));
            let calls = calls.filter(|it| it.calls > 0 || it.thread_s > 0.0).collect();
            let usage = Usage { calls, read, write, ..Usage::default() };
            let sum = recent.entry(target).or_default();
            sum.in_calls.add(usage.sum(|_| true).thread_s);
            sum.usage.add_after(&usage);
        }
    }

    fn read_threads(&mut self, job: &Job, recent: &mut BTreeMap<usize, Recent>) {
        let counters = job.used_thread_counters();
        self.threads.resize(counters.len().max(self.threads.len()), [0; 3]);
        for (counter, last) in counters.iter().zip(&mut self.threads) {
            let Some(channel) = counter.channel() else { continue };
            let counts =
                [&counter.moved, &counter.stored, &counter.stalled_ns].map(|it| it.load(Relaxed));
            let [moved, stored, stalled_ns] = growth(counts, std::mem::replace(last, counts));
            let is_waiting = counter.state.load(Relaxed) == layout::THREAD_COUNTER_WAITING;
            let in_flight = if is_waiting { 0 } else { counter.pending.load(Relaxed).min(1 << 40) };
            let Some(target) = channel.target().filter(|_| moved | stored | in_flight > 0) else {
                continue;
            };
            let (sum, stalled_s) = (recent.entry(target).or_default(), stalled_ns as f64 / 1e9);
            sum.stalled[usize::from(channel.writes())].add(stalled_s);
            let transfer = Transfer { moved, stored, stalled_s, in_flight, ..Transfer::default() };
            let (read, write) =
                if channel.writes() { (None, Some(transfer)) } else { (Some(transfer), None) };
            sum.usage.add_after(&Usage { read, write, ..Usage::default() });
        }
    }

    fn take_samples(&mut self, job: &Job) {
        for (target, kind, path) in job.samples.iter().filter_map(|sample| sample.take()) {
            if target < layout::TARGETS && kind < CALL_KINDS {
                let target = self.targets.entry(target).or_default();
                if std::mem::take(&mut target.is_sample_old[kind]) {
                    target.sampled[kind].clear();
                }
                target.sampled[kind].truncate(layout::PATH_SAMPLES);
                target.sampled[kind].push(directory_of(&path));
            }
        }
    }
}

impl TargetUsage {
    /// Turns threads' time into the job's, names directories, and adds the result to the total.
    fn take(&mut self, time: std::ops::Range<Seconds>, recent: Recent) -> Usage {
        let Recent { mut usage, in_calls, stalled } = recent;
        let (now, longest) = (time.end, time.end - self.active_at.min(time.start));
        if !usage.calls.is_empty() {
            self.active_at = now;
        }
        usage.calls.iter_mut().for_each(|totals| totals.job_s *= in_calls.share(longest));
        let transfers = [&mut usage.read, &mut usage.write].map(Option::get_or_insert_default);
        for ((transfer, stalled), since) in
            transfers.into_iter().zip(stalled).zip(&mut self.stuck_since)
        {
            transfer.stalled_s *= stalled.share(longest);
            since.take_if(|_| transfer.moved | transfer.stored > 0 || transfer.in_flight == 0);
            if transfer.in_flight > 0 {
                transfer.stuck_s = (now - *since.get_or_insert(now)).0;
            }
        }
        let directories = self.directories(&usage);
        usage.add_directories(directories);
        self.total.add_after(&usage);
        for transfer in [&mut self.total.read, &mut self.total.write].into_iter().flatten() {
            (transfer.in_flight, transfer.stuck_s) = (0, 0.0);
        }
        usage
    }

    /// Each kind's calls are shared equally among its samples. A close has none, and goes by the opens.
    fn directories(&mut self, usage: &Usage) -> Vec<Directory> {
        let mut calls = BTreeMap::<&str, f64>::new();
        let opens = [CallKind::OpenNew, CallKind::Open].map(|kind| kind as usize);
        for totals in &usage.calls {
            let kinds = [totals.kind() as usize].into_iter().chain(opens);
            let samples = kinds.map(|kind| &self.sampled[kind]).find(|samples| !samples.is_empty());
            for path in samples.into_iter().flatten() {
                *calls.entry(path).or_default() +=
                    totals.calls as f64 / samples.map_or(1, Vec::len) as f64;
            }
        }
        let directory =
            |(path, calls): (&str, f64)| Directory { path: path.into(), calls: calls as u64 };
        let directories = calls.into_iter().map(directory).filter(|it| it.calls > 0).collect();
        self.is_sample_old = [true; CALL_KINDS];
        directories
    }
}

/// All that comes before the last slash, without the names `.` and `..`.
fn directory_of(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.rsplit_once('/').unwrap_or_default().0.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shim_and_the_wire_number_kinds_alike() {
        use layout::*;
        let numbers = [
            CALL_SMALL_READ,
            CALL_SMALL_WRITE,
            CALL_BULK_READ,
            CALL_BULK_WRITE,
            CALL_OPEN,
            CALL_OPEN_NEW,
            CALL_CLOSE,
            CALL_BULK_CLOSE,
            CALL_SYNC,
            CALL_BULK_SYNC,
            CALL_STAT,
            CALL_LIST,
            CALL_RENAME,
            CALL_REMOVE,
            CALL_CREATE,
            CALL_CHANGE,
        ];
        let names = numbers.map(|it| format!("{:?}", CallKind::try_from(it as i32).unwrap()));
        assert_eq!(
            names.join(" "),
            "SmallRead SmallWrite BulkRead BulkWrite Open OpenNew Close BulkClose Sync BulkSync \
             Stat List Rename Remove Create Change"
        );
    }

    #[test]
    fn ranks_side_by_side_cost_the_job_the_time_of_one() {
        let job_time = |times: &[f64]| {
            let mut threads = Parallelism::default();
            times.iter().for_each(|time| threads.add(*time));
            threads.share(Seconds(1.0)) * threads.sum
        };
        assert_eq!(job_time(&[0.25; 16]), 0.25);
        assert!(job_time(&[0.5, 0.001, 0.001]) > 0.49);
        assert_eq!(job_time(&[4.0]), 1.0);
    }
}
