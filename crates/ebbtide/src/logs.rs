//! The flags with which `import` and `advise` both read logs.

use std::path::PathBuf;

use ebbtide_core::{Rate, Seconds};
use ebbtide_host::say;
use ebbtide_sim::replay::Assumptions;
use ebbtide_studies::logs::{Reader, warnings};
use ebbtide_traces::{Import, Kind};

use crate::output::progress;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogOptions {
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
    pub io_per_node: Option<Rate>,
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

impl LogOptions {
    pub fn has_columns(&self) -> bool {
        !self.columns.is_empty()
    }

    /// Any that has been given.
    pub fn flag(&self) -> Option<&'static str> {
        self.darshan.first().and(Some("--darshan")).or(self.names.then_some("--names"))
    }

    /// What was skipped is warned of.
    pub fn read(&self, kind: Kind, paths: &[PathBuf]) -> anyhow::Result<Import> {
        let reader = Reader { darshan: &self.darshan, columns: &self.columns, names: self.names };
        let import = reader.read(kind, paths, &|count| {
            let bar = progress(count, "reading logs");
            Box::new(move || bar.inc(1))
        })?;
        warnings(&import).iter().for_each(|warning| say(&format!("warning: {warning}")));
        Ok(import)
    }
}
