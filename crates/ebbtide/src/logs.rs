//! Logs as `import` and `advise` both read them.

use std::path::PathBuf;

use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_live::history::PastJob;
use ebbtide_live::run::say;
use ebbtide_sim::replay::{Assumptions, Recorded, name_apart};
use ebbtide_traces::{Import, Kind, LoggedJob, darshan, input, sacct, swf};

use crate::output::progress;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Reading {
    /// Take jobs' I/O from these Darshan logs or folders, by job id
    #[arg(long, value_name = "PATH")]
    darshan: Vec<PathBuf>,
    /// The columns of sacct output that has no header, as given to its --format
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    columns: Vec<String>,
    /// Put user names and program names in jobs' names [default: job ids alone]
    #[arg(long)]
    names: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What logs leave out")]
pub struct Assuming {
    /// Of the shared storage, such as 100GB/s
    #[arg(long, value_name = "RATE", value_parser = Rate::positive)]
    pub bandwidth: Option<Rate>,
    /// The most that a node moves [default: 1GB/s]
    #[arg(long, value_name = "RATE", value_parser = Rate::positive)]
    node_bandwidth: Option<Rate>,
    /// What a node moves on average over a job's run [default: 2MB/s]
    #[arg(long, value_name = "RATE", value_parser = Rate::positive)]
    io_per_node: Option<Rate>,
    /// The usual time from one of a job's phases to the next [default: 30min]
    #[arg(long, value_name = "TIME", value_parser = Seconds::positive)]
    period: Option<Seconds>,
    /// Where a log counts no nodes [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    processes_per_node: Option<u32>,
    /// Of everything drawn at random [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=1 << 53))]
    pub seed: Option<u64>,
}

impl Assuming {
    pub fn assumptions(&self) -> Assumptions {
        let usual = Assumptions::default();
        Assumptions {
            bandwidth: self.bandwidth,
            node_bandwidth: self.node_bandwidth.unwrap_or(usual.node_bandwidth),
            io_per_node: self.io_per_node.unwrap_or(usual.io_per_node),
            period: self.period.unwrap_or(usual.period),
            processes_per_node: self.processes_per_node.unwrap_or(usual.processes_per_node),
            seed: self.seed.unwrap_or(usual.seed),
        }
    }

    /// One that has been given, and that only logs have a use for.
    pub fn flag(&self) -> Option<&'static str> {
        (self.node_bandwidth.and(Some("--node-bandwidth")))
            .or(self.io_per_node.and(Some("--io-per-node")))
            .or(self.period.and(Some("--period")))
            .or(self.processes_per_node.and(Some("--processes-per-node")))
    }
}

fn read_darshan(paths: &[PathBuf]) -> anyhow::Result<Import> {
    let mut import = Import::default();
    let files = darshan::find(paths, &mut import)?;
    let bar = progress(files.len() as u64, "reading logs");
    darshan::read(&files, &mut import, || bar.inc(1));
    Ok(import.finish(paths[0].display())?)
}

impl Reading {
    pub fn has_columns(&self) -> bool {
        !self.columns.is_empty()
    }

    /// Any that has been given.
    pub fn flag(&self) -> Option<&'static str> {
        self.darshan.first().and(Some("--darshan")).or(self.names.then_some("--names"))
    }

    /// Jobs come back with ids that are fit to be their names. What was skipped is warned of.
    pub fn read(&self, kind: Kind, paths: &[PathBuf]) -> anyhow::Result<Import> {
        anyhow::ensure!(
            self.columns.is_empty() || kind == Kind::Sacct,
            "--columns is for sacct output"
        );
        let mut import = match kind {
            Kind::Darshan => read_darshan(&[paths, &self.darshan].concat())?,
            _ => self.read_text(kind, paths)?,
        };
        for skipped in import.skipped.iter().filter(|it| it.is_fault) {
            skipped
                .places
                .iter()
                .for_each(|it| say(&format!("warning: skipped {it}: {}", skipped.reason)));
            let more = skipped.count - skipped.places.len() as u64;
            if more > 0 {
                say(&format!("warning: skipped {more} more for that reason"));
            }
        }
        import.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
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
                _ => swf::read(&name, &text, &mut import),
            }
        }
        let mut import = import.finish(paths[0].display())?;
        if !self.darshan.is_empty() {
            import.join(read_darshan(&self.darshan)?);
        }
        Ok(import)
    }
}

pub fn of_log(job: &LoggedJob) -> Recorded {
    Recorded {
        name: job.id.clone(),
        processes: job.processes,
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
