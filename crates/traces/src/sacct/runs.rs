//! Gathers rows into runs of jobs. Exports may overlap, rows may have been sorted, and an id may come
//! again on another cluster or after a requeue.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;

use ebbtide_core::Seconds;

use crate::{Import, LoggedJob};

/// No node reads or writes this many bytes a second, even in its cache, and no job this many in all.
const MOST_MOVED: (f64, f64) = (1e12, 1e18);

/// A cluster's name, and a job's id there.
pub type Key = (String, String);

pub struct Step {
    pub job: Key,
    pub name: String,
    pub start: Option<Seconds>,
    /// None if the row cannot be read, and has been rejected already.
    pub bytes: Option<[Option<u64>; 2]>,
}

#[derive(Default)]
struct History {
    /// Indexes of jobs, by the second of their start and by their processes.
    runs: BTreeMap<(i64, u32), usize>,
    /// That of the latest row, if it gave one.
    latest: Option<usize>,
}

#[derive(Default)]
pub struct Runs {
    histories: HashMap<Key, History>,
    /// The jobs whose bytes no step may change.
    settled: HashSet<usize>,
    /// A job, and a step's name, start and bytes.
    counted: HashSet<(usize, String, i64, [Option<u64>; 2])>,
}

impl Runs {
    /// For a row that gives no job, so that its steps go to no other run.
    pub fn add_none(&mut self, key: Key) {
        self.histories.entry(key).or_default().latest = None;
    }

    pub fn add(&mut self, key: Key, job: LoggedJob, place: impl Display, import: &mut Import) {
        let history = self.histories.entry(key).or_default();
        let (start, bytes) = (job.start.0 as i64, job.bytes);
        let earlier = history.runs.range(..=(start, u32::MAX)).next_back().map(|(_, it)| *it);
        let index = *history.runs.entry((start, job.processes)).or_insert(import.jobs.len());
        history.latest = Some(index);
        if let Some(known) = import.jobs.get_mut(index) {
            // It may still have been running at the time of one export.
            known.run_time = known.run_time.max(job.run_time);
            import.pass_over("the same run is in an earlier row");
        } else {
            if earlier
                .map(|it| &import.jobs[it])
                .is_some_and(|it| job.start < it.start + it.run_time)
            {
                let doubt = "two runs with one id overlap, and both count as jobs; if they are of \
                             two clusters, add the column Cluster, and if a spreadsheet has turned \
                             steps such as 7.0 into 7, use sacct's own output";
                import.doubt(doubt, &place);
            }
            import.jobs.push(job);
        }
        // Where a job's own row has counters, they are its steps' already.
        if bytes.iter().any(|bytes| bytes.unwrap_or(0) > 0) {
            self.settled.insert(index);
            self.set_bytes(index, Some(bytes), place, import);
        }
    }

    /// Gives the step back unless it is of the latest row with its job's id.
    pub fn add_step(
        &mut self,
        step: Step,
        place: impl Display,
        import: &mut Import,
    ) -> Option<Step> {
        let latest = self.histories.get(&step.job).and_then(|history| history.latest);
        match latest.filter(|index| step.is_during(&import.jobs[*index])) {
            Some(index) => self.count(step, Some(index), place, import),
            None => return Some(step),
        }
        None
    }

    /// For a step that was given back, once all of its file has been read.
    pub fn add_stray_step(&mut self, step: Step, place: impl Display, import: &mut Import) {
        let Some(history) = self.histories.get(&step.job) else {
            if step.bytes.is_some() {
                import.reject("a step of a job that has no row", place);
            }
            return;
        };
        let start = step.start.map_or(i64::MAX, |start| start.0 as i64);
        let before = history.runs.range(..=(start, u32::MAX)).next_back().map(|(_, index)| *index);
        // Where some row of the id gave no job, the step may be that row's.
        let index = before.filter(|it| step.is_during(&import.jobs[*it])).or(history.latest);
        self.count(step, index, place, import);
    }

    fn count(&mut self, step: Step, job: Option<usize>, place: impl Display, import: &mut Import) {
        if step.bytes.is_some() {
            import.pass_over("a step, which counts as part of its job");
        }
        let Some(index) = job.filter(|index| !self.settled.contains(index)) else { return };
        let Some(more) = step.bytes else { return self.set_bytes(index, None, place, import) };
        let start = step.start.map_or(0, |start| start.0 as i64);
        if more != [None; 2] && self.counted.insert((index, step.name, start, more)) {
            let sum = |it: usize| {
                import.jobs[index].bytes[it].into_iter().chain(more[it]).reduce(u64::saturating_add)
            };
            self.set_bytes(index, Some([sum(0), sum(1)]), place, import);
        }
    }

    /// Bytes that are unknown or cannot be true leave the job with none.
    fn set_bytes(
        &mut self,
        index: usize,
        bytes: Option<[Option<u64>; 2]>,
        place: impl Display,
        import: &mut Import,
    ) {
        let job = &mut import.jobs[index];
        let node_seconds = f64::from(job.nodes.unwrap_or(job.processes)) * job.run_time.0.max(1.0);
        let most = (MOST_MOVED.0 * node_seconds).min(MOST_MOVED.1);
        let doubt = match bytes {
            None => "a step cannot be read, so the job's bytes are taken to be unknown",
            Some(bytes) if bytes.iter().flatten().any(|it| *it as f64 > most) => {
                "a disk counter is too large to be true, as when it has wrapped around, so the \
                 job's bytes are taken to be unknown"
            }
            Some(bytes) => return job.bytes = bytes,
        };
        job.bytes = [None; 2];
        self.settled.insert(index);
        let place = format!("{place} (job {})", job.id);
        import.doubt(doubt, place);
    }
}

impl Step {
    fn is_during(&self, job: &LoggedJob) -> bool {
        self.start.is_none_or(|start| job.start <= start && start <= job.start + job.run_time)
    }
}
