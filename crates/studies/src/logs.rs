//! Reads a site's logs, and turns them or a history into jobs that can be replayed.

use std::path::PathBuf;

use ebbtide_core::{Bytes, Seconds};
use ebbtide_sim::replay::{Recorded, name_apart};
use ebbtide_traces::{Import, Kind, LoggedJob, darshan, input, job_stats, sacct, swf};
use ebbtide_wire::PastJob;

/// From this share of the processor time on, what was skipped distorts the results.
const MUCH_SKIPPED: f64 = 0.05;

/// Is told how many files there are, and returns what to call after each.
pub type Progress<'a> = &'a dyn Fn(u64) -> Box<dyn Fn() + Send + Sync>;

#[derive(Default)]
pub struct Reader<'a> {
    /// Logs or folders from which jobs' I/O is taken, by job id.
    pub darshan: &'a [PathBuf],
    /// Of sacct output that has no header.
    pub columns: &'a [String],
    /// Whether jobs' names include those of their users and programs.
    pub names: bool,
}

fn read_darshan(paths: &[PathBuf], progress: Progress) -> anyhow::Result<Import> {
    let mut import = Import::default();
    let files = darshan::find(paths, &mut import)?;
    darshan::read(&files, &mut import, progress(files.len() as u64));
    Ok(import.finish(paths[0].display())?)
}

impl Reader<'_> {
    /// Jobs come back with ids that are fit to be their names.
    pub fn read(
        &self,
        kind: Kind,
        paths: &[PathBuf],
        progress: Progress,
    ) -> anyhow::Result<Import> {
        anyhow::ensure!(!paths.is_empty(), "no log is given");
        anyhow::ensure!(
            self.columns.is_empty() || kind == Kind::Sacct,
            "--columns is for sacct output"
        );
        let mut import = match kind {
            Kind::Darshan => read_darshan(&[paths, self.darshan].concat(), progress)?,
            Kind::JobStats => job_stats::read(paths)?,
            _ => self.read_text(kind, paths)?,
        };
        if kind != Kind::Darshan && !self.darshan.is_empty() {
            import.join(read_darshan(self.darshan, progress)?);
        }
        for job in import.jobs.iter_mut().filter(|_| self.names) {
            let parts = [Some(&job.id), job.user.as_ref(), job.title.as_ref()];
            job.id = Vec::from_iter(parts.into_iter().flatten().map(String::as_str)).join(" ");
        }
        name_apart(import.jobs.iter_mut().map(|job| &mut job.id));
        Ok(import)
    }

    fn read_text(&self, kind: Kind, paths: &[PathBuf]) -> anyhow::Result<Import> {
        let (mut import, mut accounting) = (Import::default(), sacct::Reader::default());
        // `sacct --format` takes a width after each name.
        let columns = Vec::from_iter(self.columns.iter().map(|it| it.split('%').take(1).collect()));
        for path in paths {
            let (name, text) = input::text(path)?;
            match kind {
                Kind::Sacct => accounting.read(&name, &text, &columns, &mut import)?,
                _ => swf::read(&name, &text, &mut import)?,
            }
        }
        Ok(import.finish(paths[0].display())?)
    }
}

/// All that a user should hear of: rows that were skipped for a fault, and the readers' own warnings.
pub fn warnings(import: &Import) -> Vec<String> {
    let mut all = Vec::new();
    for skipped in import.skipped.iter().filter(|skipped| skipped.is_fault) {
        all.extend(
            skipped.places.iter().map(|place| format!("skipped {place}: {}", skipped.reason)),
        );
        let more = skipped.count - skipped.places.len() as u64;
        all.extend((more > 0).then(|| format!("skipped {more} more for that reason")));
    }
    let untimed = import.jobs.iter().filter(|job| !job.is_timed()).count();
    all.extend((untimed > 0).then(|| {
        format!(
            "the run time of {} is unknown, so no simulation has them",
            ebbtide_core::text::counted(untimed, "job")
        )
    }));
    all.extend(import.warnings.iter().cloned());
    let share = import.skipped_share();
    all.extend((share >= MUCH_SKIPPED).then(|| {
        format!(
            "THE LOG IS ONLY PARTLY READ: the skipped jobs held about {:.0}% of its processor \
             time, so every result understates the machine's load",
            share * 100.0
        )
    }));
    all
}

/// Those that can be replayed, with their I/O on shared storage alone where the log tells it apart.
pub fn of_import(import: &Import) -> Vec<Recorded> {
    let replayed = |job: &LoggedJob| match &job.shared {
        Some(shared) => Recorded {
            phases: shared.phases.clone(),
            bytes: Some(shared.bytes.into_iter().map(Bytes::from).sum()),
            io_time: shared.io_time,
            ..of_log(job)
        },
        None => of_log(job),
    };
    import.jobs.iter().filter(|job| job.is_timed()).map(replayed).collect()
}

/// With all of its I/O.
pub fn of_log(job: &LoggedJob) -> Recorded {
    Recorded {
        name: job.id.clone(),
        processes: job.processes.max(1),
        nodes: job.nodes,
        start: job.start,
        length: job.run_time,
        phases: job.phases.clone(),
        bytes: job.bytes.iter().flatten().map(|it| Bytes::from(*it)).reduce(|a, b| a + b),
        io_time: job.io_time,
        is_storage_bound: false,
    }
}

/// Jobs without phases are left out.
pub fn of_history(jobs: &[PastJob]) -> anyhow::Result<Vec<Recorded>> {
    let recorded = |job: &PastJob| Recorded {
        name: job.name.clone(),
        processes: job.processes,
        nodes: Some(job.nodes),
        start: Seconds(job.started_at_s),
        length: Seconds(job.wall_s),
        phases: job.phases.iter().map(|phase| phase.seen()).collect(),
        is_storage_bound: true,
        ..Recorded::default()
    };
    let mut jobs = Vec::from_iter(jobs.iter().filter(|job| !job.phases.is_empty()).map(recorded));
    anyhow::ensure!(!jobs.is_empty(), "none of the jobs on record had a phase");
    jobs.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
    Ok(jobs)
}
