//! `ebbtide advise`.

mod page;
mod report;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use ebbtide_core::written::Quantity;
use ebbtide_core::{Rate, Seconds};
use ebbtide_history::{self as history, Query};
use ebbtide_host::dirs::ServerDir;
use ebbtide_sim::advice::{Variant, advise};
use ebbtide_sim::replay::{Assumptions, Measured, Recorded, Replay};
use ebbtide_sim::{Draft, Scenario};
use ebbtide_studies::files;
use ebbtide_studies::logs::{of_history, of_import, warnings};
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
    let report = match options.recorded()? {
        Some((jobs, warnings)) => Report {
            warnings,
            ..of_jobs(&jobs, options.assuming.assumptions(), options.local_bandwidth)?
        },
        None => options.of_scenario(&options.paths[0])?,
    };
    if options.json { print_json(&report) } else { print(report.describe()) }?;
    options.export.write(|| page::page(&report))?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    /// With what has been warned of. None for a scenario.
    fn recorded(&self) -> anyhow::Result<Option<(Vec<Recorded>, Vec<String>)>> {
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
                let each = self.paths.iter().map(|path| history::read_file(path, query.clone()));
                Some(each.collect::<Result<Vec<_>, _>>()?.concat())
            }
            _ => None,
        };
        if let Some(mut past) = past {
            ensure!(
                !past.is_empty(),
                "no jobs are on record; give logs or a scenario, as `ebbtide advise --help` shows"
            );
            // Scheduling has no say over what the page cache serves.
            past.iter_mut().for_each(|job| job.phases.retain(|phase| !phase.cached));
            let is_cut = past.len() >= MOST_FROM_HISTORY as usize;
            let warning = is_cut
                .then(|| format!("only a history's latest {MOST_FROM_HISTORY} jobs are used"));
            warning.iter().for_each(|warning| ebbtide_host::say(&format!("warning: {warning}")));
            return Ok(Some((of_history(&past)?, Vec::from_iter(warning))));
        }
        ensure!(self.since.is_none(), "--since is for the history");
        let kind = match self.kind.or(self.reading.has_columns().then_some(Kind::Sacct)) {
            None => first.map(|path| Kind::of(path)).transpose()?.flatten(),
            given => given,
        };
        let Some(kind) = kind else { return Ok(None) };
        ensure!(self.horizon.is_none(), "--horizon is for scenarios");
        ensure!(
            self.assuming.bandwidth.is_some(),
            "logs do not say how fast the storage is; give it, as in --bandwidth 100GB/s, or measure it with `ebbtide calibrate`"
        );
        let import = self.reading.read(kind, &self.paths)?;
        Ok(Some((of_import(&import), warnings(&import))))
    }

    fn of_scenario(&self, path: &Path) -> anyhow::Result<Report> {
        let seed = self.assuming.seed.map(|seed| seed.to_string());
        let local = self.local_bandwidth.map(Quantity::exact);
        let flags = [
            ("--horizon", "horizon", self.horizon.clone()),
            ("--seed", "seed", seed),
            ("--local-bandwidth", "platform.local_bandwidth", local),
        ];
        let file = files::open(path)?.with(source::settings(flags));
        let notes = file.comments();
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
        let mut variants = storage_variants(&scenario);
        if let Some(other) = draft.is_random().then(|| resolve(draft.seed() + 1)).transpose()? {
            variants.push(variant("another seed", move || other.clone()));
        }
        // An imported scenario says what it is made of.
        let noted = |label| {
            Vec::from_iter(notes.iter().filter_map(|it| it.strip_prefix(label)).map(String::from))
        };
        let (measured, mut assumed) = (noted("Measured: "), noted("Assumed: "));
        assumed
            .retain(|line| self.assuming.bandwidth.is_none() || !line.ends_with("(--bandwidth)"));
        assumed
            .extend(measured.is_empty().then(|| "the jobs, as the scenario describes them".into()));
        report(&scenario, &variants, measured, assumed, None)
    }
}

fn variant<'a>(label: &str, scenario: impl Fn() -> Scenario + Sync + 'a) -> Variant<'a> {
    Variant { label: label.into(), scenario: Box::new(scenario) }
}

fn storage_variants(scenario: &Scenario) -> Vec<Variant<'_>> {
    let (label, interference) = match scenario.storage.interference {
        0.0 => ("storage that loses 5% to each further job", 0.05),
        _ => ("storage that loses nothing to sharing", 0.0),
    };
    vec![
        variant("half the bandwidth", || scenario.faster(0.5)),
        variant("twice the bandwidth", || scenario.faster(2.0)),
        variant(label, move || {
            let mut other = scenario.faster(1.0);
            other.storage.interference = interference;
            other
        }),
    ]
}

fn of_jobs(jobs: &[Recorded], given: Assumptions, local: Option<Rate>) -> anyhow::Result<Report> {
    let mut replay = Replay::new(jobs, given)?;
    replay.scenario.local_bandwidth = local;
    let it = Assumptions { bandwidth: Some(replay.scenario.storage.bandwidth), ..given };
    let lacks_bytes = replay.count(Measured::Nothing) > 0;
    let lacks_phases = replay.count(Measured::Phases) < jobs.len();
    let others = [
        (
            lacks_bytes,
            "a third of the I/O",
            Assumptions { io_per_node: it.io_per_node / 3.0, ..it },
        ),
        (
            lacks_bytes,
            "three times the I/O",
            Assumptions { io_per_node: it.io_per_node * 3.0, ..it },
        ),
        (lacks_phases, "periods a third as long", Assumptions { period: it.period / 3.0, ..it }),
        (
            lacks_phases,
            "periods three times as long",
            Assumptions { period: it.period * 3.0, ..it },
        ),
        (
            lacks_phases,
            "nodes a tenth as fast at I/O",
            Assumptions { node_bandwidth: it.node_bandwidth / 10.0, ..it },
        ),
        (lacks_phases, "another seed", Assumptions { seed: it.seed + 1, ..it }),
    ];
    let mut variants = storage_variants(&replay.scenario);
    for (_, label, other) in others.into_iter().filter(|(applies, ..)| *applies) {
        variants.push(variant(label, move || {
            Replay::new(jobs, other).expect("there are jobs").scenario
        }));
    }
    let origin = jobs.iter().map(|job| job.start.0).reduce(f64::min).filter(|start| *start > 1e8);
    report(
        &replay.scenario,
        &variants,
        replay.what_was_measured(),
        replay.what_was_assumed(),
        origin,
    )
}

fn report(
    scenario: &Scenario,
    variants: &[Variant],
    measured: Vec<String>,
    mut assumed: Vec<String>,
    started_at_s: Option<f64>,
) -> anyhow::Result<Report> {
    let bar = spinner("simulating");
    let advice = advise(scenario, variants, || bar.tick())?;
    assumed.extend(advice.write_behind.as_ref().map(|it| {
        format!(
            "for writing behind, a node's own storage takes {} (--local-bandwidth)",
            Rate(it.local_bytes_per_s).exact()
        )
    }));
    assumed.push(
        "these jobs alone use the storage, and start when they did however fast others run".into(),
    );
    Ok(Report::new(advice, measured, assumed, started_at_s))
}
