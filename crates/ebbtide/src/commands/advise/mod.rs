//! `ebbtide advise`.

mod page;
mod report;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};

use ebbtide_core::policy::PolicyMaker;
use ebbtide_core::{Rate, Seconds};
use ebbtide_history::{self as history, Query};
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::users;
use ebbtide_sim::Draft;
use ebbtide_studies::advice::Adviser;
use ebbtide_studies::files;
use ebbtide_studies::logs::{of_import, warnings};
use ebbtide_traces::Kind;
use report::Report;

use crate::logs::{Assuming, LogOptions};
use crate::output::export::Export;
use crate::output::paths::is_history;
use crate::output::{print, print_json, spinner};
use crate::source;

/// A history may hold millions of jobs. The latest are replayed.
const MOST_FROM_HISTORY: u32 = 100_000;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ebbtide advise /var/darshan/2026/3 --bandwidth 100GB/s\n  \
    ebbtide advise sacct.txt --darshan /var/darshan/2026/3 --bandwidth 100GB/s\n  \
    ebbtide advise mixed")]
pub struct Options {
    /// Darshan, SWF, sacct or job_stats logs, a scenario or preset, or a history file [default: the daemon's history]
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// What the files are, if that cannot be told from them: darshan, swf, sacct or job-stats
    #[arg(long)]
    kind: Option<Kind>,
    /// Of the history, only jobs that ended within this time
    #[arg(long, value_name = "TIME", value_parser = Seconds::positive)]
    since: Option<Seconds>,
    /// Stop a scenario at this time, such as 24h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    horizon: Option<String>,
    /// Of a node's own storage, for the gain from writing behind [default: the scenario's, or 2GB/s]
    #[arg(long, value_name = "RATE", value_parser = Rate::positive)]
    local_bandwidth: Option<Rate>,
    /// Also try these policies of your own
    #[arg(long, value_name = "FILE.py", value_delimiter = ',', value_parser = crate::policies::parse)]
    policy: Vec<PolicyMaker>,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    export: Export,
    #[command(flatten)]
    reading: LogOptions,
    #[command(flatten)]
    assuming: Assuming,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    options.export.check(&options.paths)?;
    let bar = spinner("simulating");
    let adviser = Adviser {
        own_policies: &options.policy,
        local_bandwidth: options.local_bandwidth,
        ran: &|| bar.tick(),
    };
    let report = options.report(&adviser)?;
    drop(bar);
    if options.json { print_json(&report) } else { print(report.describe()) }?;
    options.export.write(|| page::page(&report))?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn report(&self, adviser: &Adviser) -> anyhow::Result<Report> {
        let since_s = self.since.map(|age| (ebbtide_host::wall_clock() - age).0);
        let query =
            Query { since_s, most: MOST_FROM_HISTORY, with_phases: true, ..Query::default() };
        // A pipe can be read only once.
        let first = self.paths.first().filter(|path| path.is_file() || path.is_dir());
        let past = match first {
            _ if self.paths.is_empty() => {
                Some(history::read(&ServerDir::from_environment(), query)?)
            }
            Some(path) if is_history(path) => {
                let files = self.paths.iter().map(|path| (path.canonicalize().ok(), path));
                let each = BTreeMap::from_iter(files)
                    .into_values()
                    .map(|path| history::read_file(path, query.clone()));
                Some(each.collect::<Result<Vec<_>, _>>()?.concat())
            }
            _ => None,
        };
        if let Some(past) = past {
            ensure!(
                !past.is_empty(),
                "no jobs are on record; give logs or a scenario, as `ebbtide advise --help` shows"
            );
            let horizon = self.horizon.as_ref().and(Some("--horizon"));
            for flag in [self.reading.flag(), self.assuming.flag(), horizon].into_iter().flatten() {
                ebbtide_host::say(&format!("warning: {flag} has no effect on a history"));
            }
            let is_cut = past.len() >= MOST_FROM_HISTORY as usize;
            let warning = is_cut
                .then(|| format!("only a history's latest {MOST_FROM_HISTORY} jobs are used"));
            warning.iter().for_each(|warning| ebbtide_host::say(&format!("warning: {warning}")));
            let counsel = adviser.on_history(&past, self.assuming.bandwidth, users::name_of)?;
            return Ok(Report::new(counsel, Vec::from_iter(warning)));
        }
        ensure!(self.since.is_none(), "--since is for the history");
        let kind = match self.kind.or(self.reading.has_columns().then_some(Kind::Sacct)) {
            None => first.map(|path| Kind::of(path)).transpose()?.flatten(),
            given => given,
        };
        let Some(kind) = kind else { return self.of_scenario(&self.paths[0], adviser) };
        ensure!(self.horizon.is_none(), "--horizon is for scenarios");
        ensure!(
            self.assuming.bandwidth.is_some(),
            "logs do not say how fast the storage is; give it, as in --bandwidth 100GB/s, or measure it with `ebbtide calibrate`"
        );
        let import = self.reading.read(kind, &self.paths)?;
        let (assumed, is_io_given) =
            (self.assuming.assumptions(), self.assuming.io_per_node.is_some());
        Ok(Report::new(
            adviser.on_logs(&of_import(&import), assumed, is_io_given)?,
            warnings(&import),
        ))
    }

    fn of_scenario(&self, path: &Path, adviser: &Adviser) -> anyhow::Result<Report> {
        let seed = self.assuming.seed.map(|seed| seed.to_string());
        let flags = [("--horizon", "horizon", self.horizon.clone()), ("--seed", "seed", seed)];
        let file = files::open(path)?.with(source::settings(flags));
        let mut notes = file.comments();
        notes.retain(|line| self.assuming.bandwidth.is_none() || !line.ends_with("(--bandwidth)"));
        let draft = match Draft::parse(file) {
            Err(error) if path.is_file() && path.extension().is_none_or(|it| it != "toml") => {
                bail!("{error}\nIf this is a log and no scenario, say which kind with --kind")
            }
            draft => draft?,
        };
        ensure!(self.paths.len() == 1, "give one scenario at a time");
        if let Some(flag) = self.reading.flag().or(self.assuming.flag()) {
            bail!(
                "{flag} is for logs, and a scenario says this itself; give it to `ebbtide import`"
            );
        }
        let resolve = |seed: u64| {
            draft.scenario(seed).map(|it| {
                let all = it.storage.bandwidth * it.storage.targets as f64;
                self.assuming.bandwidth.map(|given| it.faster(given / all)).unwrap_or(it)
            })
        };
        let scenario = resolve(draft.seed())?;
        let reseeded = draft.is_random().then(|| resolve(draft.seed() + 1)).transpose()?;
        Ok(Report::new(adviser.on_scenario(&scenario, reseeded.as_ref(), &notes)?, Vec::new()))
    }
}
