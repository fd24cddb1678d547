//! `ebbtide plan`.

mod page;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use ebbtide_core::Seconds;
use ebbtide_core::plan::persched::{self, Goal};
use ebbtide_core::plan::{Plan, Problem, search};
use ebbtide_host::say;
use ebbtide_sim::{Draft, Scenario};
use report::{Report, Search};

use crate::output::export::Export;
use crate::output::paths::claim;
use crate::output::{fail, print, print_json, spinner};
use crate::source::Overrides;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Best,
    Persched,
}

impl Method {
    const CHOICES: &[(&str, Self)] = &[("best", Self::Best), ("persched", Self::Persched)];
}

ebbtide_core::named_choices!(Method, "method");

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if no plan meets --max-dilation.\n\nExamples:\n  \
    ebbtide plan jupiter-3\n  \
    ebbtide plan site.toml --max-dilation 1.2 --slack 0.02 -o site.plan\n  \
    ebbtide plan jupiter-3 --method persched --list-periods")]
pub struct Options {
    /// A scenario file, - for standard input, or a preset; `ebbtide scenario` lists those
    #[arg(required_unless_present = "check")]
    scenario: Option<PathBuf>,
    /// best, or the paper's persched
    #[arg(long, default_value = "best")]
    method: Method,
    /// Seek the most efficiency, or the least dilation
    #[arg(long, default_value = "efficiency")]
    objective: Goal,
    /// The most that any job may be slowed [default: for best, what persched reaches]
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = within(1.0, 1e9))]
    max_dilation: Option<f64>,
    /// The shortest period to try [default: the slowest job's]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    min_period: Option<Seconds>,
    /// The longest period to try, as a multiple of the shortest: the paper's K′ [default: 10 for
    /// persched, and up to 100 for best]
    #[arg(long, visible_alias = "k-prime", value_name = "X", allow_hyphen_values = true, value_parser = within(1.0, 1e6))]
    span: Option<f64>,
    /// For persched, the share by which each period tried is longer: the paper's ε [default: 0.01]
    #[arg(long, visible_alias = "epsilon", value_name = "X", allow_hyphen_values = true, value_parser = within(1e-6, 1.0))]
    step: Option<f64>,
    /// Leave each job this share of its period in hand, such as 0.02, for real jobs that run late
    #[arg(long, default_value = "0", value_name = "FRACTION", allow_hyphen_values = true, value_parser = within(0.0, 1.0))]
    slack: f64,
    /// Plan all the jobs as if they ran at once [default: those of the busiest moment]
    #[arg(long)]
    all_jobs: bool,
    /// For persched, list efficiency and dilation for every period tried
    #[arg(long)]
    list_periods: bool,
    /// Save the plan, for `run --plan` and `simulate --plan`
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Check and show a saved plan, in the place of making one
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "scenario", "method", "objective", "max_dilation", "min_period", "span", "step", "slack",
        "list_periods", "output",
    ])]
    check: Option<PathBuf>,
    /// Print the whole plan as one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    export: Export,
    #[command(flatten)]
    overrides: Overrides,
}

fn within(least: f64, most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or(format!("this must be a number from {least} to {most}"))
    }
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    options.export.check(options.scenario.iter().chain(&options.check))?;
    let Some(path) = &options.scenario else {
        let (problem, plan) =
            ebbtide_studies::files::read_plan(options.check.as_ref().expect("clap requires it"))?;
        return options.show(&Report::new(&problem, plan, None)?);
    };
    let is_persched = options.method == Method::Persched;
    ensure!(
        is_persched || (options.step.is_none() && !options.list_periods),
        "--step and --list-periods are for --method persched"
    );
    options.output.iter().try_for_each(|output| claim(output, [path]))?;
    let mut scenario = Draft::parse(options.overrides.load(path)?)?.scenario_without_end()?;
    if let Some((at, busiest)) = scenario.busiest_moment().filter(|_| !options.all_jobs) {
        let (some, all) = (busiest.jobs().len(), scenario.jobs().len());
        say(&format!(
            "warning: the {all} jobs never all run at once, so the plan is for the {some} that run at the \
             busiest moment, {at} in; --all-jobs plans all"
        ));
        scenario = busiest;
    }
    let mut problem = scenario.problem();
    problem.jobs.iter_mut().for_each(|job| job.slack = job.period() * options.slack);
    let bar = spinner("planning");
    let (plan, search) = options.search(&problem).with_context(|| format!("{path:?}"))?;
    drop(bar);
    warn_of_simplifying(&scenario, &problem);
    let Some(plan) = plan else {
        return Ok(fail(1, "every pattern that was tried leaves some job out; raise --span"));
    };
    let report = Report::new(&problem, plan, Some(search))?;
    if let Some(refusal) = options.max_dilation.and_then(|limit| report.refusal(limit)) {
        if options.json {
            print_json(&refusal)?;
        }
        return Ok(fail(1, refusal));
    }
    if let Some(output) = &options.output {
        std::fs::write(output, serde_json::to_string(&report)? + "\n")
            .with_context(|| format!("cannot write {output:?}"))?;
    }
    options.show(&report)
}

impl Options {
    fn search(&self, problem: &Problem) -> anyhow::Result<(Option<Plan>, Search)> {
        if problem.jobs.is_empty() {
            bail!("no job is scheduled and moves data directly, so there is nothing to plan");
        }
        let min_period = self.min_period.unwrap_or_default();
        let mut search = Search { method: self.method, ..Search::default() };
        search.max_dilation_limit = self.max_dilation;
        if self.method == Method::Persched {
            let usual = persched::Settings::default();
            let settings = persched::Settings {
                goal: self.objective,
                min_period,
                span: self.span.unwrap_or(usual.span),
                step: self.step.unwrap_or(usual.step),
                max_dilation: self.max_dilation.unwrap_or(usual.max_dilation),
            };
            let found = persched::plan(problem, &settings)?;
            search.periods = self.list_periods.then_some(found.tried);
            return Ok((found.plan, search));
        }
        let is_fair = self.objective == Goal::Dilation;
        let max_dilation = if is_fair { Some(1.0) } else { self.max_dilation };
        let found =
            search::plan(problem, &search::Settings { min_period, span: self.span, max_dilation })?;
        search.persched = found.persched;
        search.max_dilation_limit = self.max_dilation.or((!is_fair).then_some(found.max_dilation));
        Ok((found.plan, search))
    }

    fn show(&self, report: &Report) -> anyhow::Result<ExitCode> {
        if self.json { print_json(report) } else { print(report.describe()) }?;
        self.export.write(|| page::page(report))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn warn_of_simplifying(scenario: &Scenario, problem: &Problem) {
    let jobs = scenario.jobs();
    let varies = |job: &ebbtide_sim::scenario::Job| {
        job.steps.len() > 1 || job.compute_variation + job.volume_variation > 0.0
    };
    for (applies, warning) in [
        (
            jobs.len() > problem.jobs.len(),
            "unscheduled jobs, and those that move nothing, are left out",
        ),
        (jobs.iter().any(varies), "jobs whose phases vary are planned by their means"),
        (scenario.storage.buffer.is_some(), "the plan makes no use of the burst buffer"),
    ] {
        if applies {
            say(&format!("warning: {warning}"));
        }
    }
}
