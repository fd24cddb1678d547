//! `ebbtide simulate`.

mod closeup;
mod page;
mod report;
mod watcher;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use ebbtide_core::policy::PolicyName;
use ebbtide_core::toml_file::Setting;
use ebbtide_sim::{Draft, simulate};
use ebbtide_studies::files::read_plan;
use report::Report;
use watcher::Watcher;

use crate::output::export::Export;
use crate::output::paths::claim;
use crate::output::trace::Trace;
use crate::output::{Format, print, print_json};
use crate::policies;
use crate::source::Source;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ebbtide simulate jupiter-3\n  \
    ebbtide simulate site.toml --policy srpt --horizon 24h --html report.html")]
pub struct Options {
    #[arg(long, help = policies::help("The policy [default: auto]"))]
    policy: Option<String>,
    /// Follow this plan from `ebbtide plan -o`, under the policy periodic
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    format: Format,
    /// Write every phase to this file, as CSV
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write every phase to this file, as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    export: Export,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let own = options.policy.as_deref().map_or(Ok(None), policies::own);
    let own = own.map_err(|cause| anyhow!("--policy: {cause}"))?;
    let policy = options
        .policy
        .clone()
        .filter(|_| own.is_none())
        .or(options.plan.as_ref().map(|_| "periodic".into()));
    let policy =
        policy.map(|value| Setting { key: "policy".into(), value, origin: "--policy".into() });
    let draft = Draft::parse(options.source.load()?.with(policy))?;
    let mut scenario = draft.scenario(draft.seed())?;
    if let Some(path) = &options.plan {
        ensure!(
            scenario.policy == PolicyName::Periodic && own.is_none(),
            "--plan is for --policy periodic"
        );
        let (problem, plan) = read_plan(path)?;
        scenario.follow(problem, plan).with_context(|| format!("{path:?}"))?;
    }
    let inputs = || options.plan.iter().chain([&options.source.scenario]);
    options.export.check(inputs())?;
    options.events.iter().chain(&options.trace).try_for_each(|path| claim(path, inputs()))?;
    let trace = options.trace.as_deref().map(Trace::create).transpose()?;
    let mut watcher = Watcher::new(&scenario, options.events.as_deref(), trace)?;
    let policy = own.unwrap_or(scenario.policy.into());
    let outcome = simulate(&scenario, policy.build(&scenario.parameters), &mut watcher);
    let written = watcher.finish();
    let report = Report::new(&draft, &scenario, &policy, outcome);
    report.warn();
    match options.format {
        Format { json: true, .. } => print_json(&report)?,
        Format { csv: true, .. } => report.print_csv()?,
        _ => print(report.describe())?,
    }
    options.export.write(|| page::page(&report, &scenario, &policy))?;
    written.map(|()| ExitCode::SUCCESS)
}
