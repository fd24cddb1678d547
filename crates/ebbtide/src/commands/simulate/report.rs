//! One simulation's result, as a table, JSON or CSV.

use console::style;
use ebbtide_core::elastic::Strategy;
use ebbtide_core::policy::PolicyMaker;
use ebbtide_core::text::{counted, printable};
use ebbtide_core::{Seconds, Sharing};
use ebbtide_host::say;
use ebbtide_sim::bounds::Bounds;
use ebbtide_sim::outcome::JobOutcome;
use ebbtide_sim::{Draft, Outcome, Scenario, VERSION};
use ebbtide_views::Table;
use serde::Serialize;

use crate::output::{command_line, csv, figure, fingerprint, show, show_figures, signed_time};

/// Beyond this many jobs, the table shows those that were slowed most.
const MOST_ROWS: usize = 50;

#[derive(Serialize)]
struct Inputs {
    version: &'static str,
    seed: u64,
    /// With every flag written in.
    scenario: String,
}

/// Against the same run with no resizing.
#[derive(Serialize)]
struct Savings {
    wait_saved_s: f64,
    io_time_saved_s: f64,
    #[serde(skip)]
    rigid: Outcome,
}

#[derive(Serialize)]
pub struct Report<'a> {
    policy: &'a str,
    sharing: Sharing,
    elastic: Strategy,
    #[serde(flatten)]
    savings: Option<Savings>,
    #[serde(flatten)]
    pub bounds: Bounds,
    #[serde(flatten)]
    pub outcome: Outcome,
    inputs: Inputs,
    #[serde(skip)]
    scenario: &'a Scenario,
}

impl<'a> Report<'a> {
    pub fn new(
        draft: &Draft,
        scenario: &'a Scenario,
        policy: &'a PolicyMaker,
        outcome: Outcome,
    ) -> Self {
        let savings = (scenario.elastic.strategy != Strategy::OFF).then(|| {
            let rigid = scenario.rigid().under(policy);
            Savings {
                wait_saved_s: rigid.total_wait_s - outcome.total_wait_s,
                io_time_saved_s: rigid.total_io_time_s - outcome.total_io_time_s,
                rigid,
            }
        });
        Self {
            elastic: scenario.elastic.strategy,
            savings,
            policy: policy.name(),
            sharing: scenario.rules.sharing,
            bounds: Bounds::of(scenario),
            outcome,
            inputs: Inputs { version: VERSION, seed: scenario.seed, scenario: draft.text() },
            scenario,
        }
    }

    pub fn warn(&self) {
        let Scenario { horizon, warmup, .. } = *self.scenario;
        let jobs = self.scenario.jobs();
        if self.savings.is_some() && jobs.iter().all(|job| job.malleable.is_none()) {
            say("warning: no job is malleable; give one a [job.malleable] section");
        } else if self.savings.is_some() && self.scenario.nodes == 0 {
            say("warning: there are no idle nodes to lend; give the [platform] its `nodes`");
        }
        let is_missed = |job: &&JobOutcome| {
            job.start_s >= horizon.0 || job.end_s.is_some_and(|end| end <= warmup.0)
        };
        let mut missed = self.outcome.jobs.iter().filter(is_missed);
        if let Some(first) = missed.next() {
            let others = Some(missed.count()).filter(|count| *count > 0);
            say(&format!(
                "warning: nothing was measured of job {:?}{}, which ran only outside the time \
                 from the warm-up to the horizon",
                first.name,
                others.map_or(String::new(), |count| format!(" and {count} more"))
            ));
        }
    }

    /// With what it leaves out.
    pub fn jobs_table(&self) -> (Table, String) {
        let mut jobs: Vec<&JobOutcome> = self.outcome.jobs.iter().collect();
        let mut cut = String::new();
        if jobs.len() > MOST_ROWS {
            cut = format!("The {MOST_ROWS} most slowed of {} jobs; --csv lists all.", jobs.len());
            jobs.sort_by(|a, b| b.dilation.total_cmp(&a.dilation));
            jobs.truncate(MOST_ROWS);
        }
        let headings =
            ["JOB", "NODES", "PHASES", "DILATION", "I/O TIME", "WAIT", "SLOWDOWN", "NODE-H LOST"];
        (Table::new(&headings, 1, jobs.into_iter().map(row)), cut)
    }

    pub fn totals(&self) -> Vec<[String; 3]> {
        let Self { outcome, bounds, .. } = self;
        let (io_time, wait) = (Seconds(outcome.total_io_time_s), Seconds(outcome.total_wait_s));
        let mut totals = vec![
            (
                "System efficiency",
                format!("{:.4}", outcome.system_efficiency),
                format!("at most {:.4} under any policy", bounds.efficiency_bound),
            ),
            (
                "Max dilation",
                figure(outcome.max_dilation),
                format!("at least {} under any policy", figure(bounds.dilation_floor)),
            ),
            ("Total I/O time", io_time.to_string(), format!("{wait} of it waiting")),
            (
                "Mean phase slowdown",
                figure(outcome.mean_phase_slowdown),
                format!("over {}", counted(outcome.phases, "phase")),
            ),
            ("Node-hours lost", figure(outcome.node_hours_lost), "against each job alone".into()),
        ];
        totals.extend(outcome.login_slowdown.map(|it| {
            ("Login slowdown", figure(it), "of small calls, against idle storage".into())
        }));
        if let Some(Savings { wait_saved_s, rigid, .. }) = &self.savings {
            totals[0].2 = format!("{:.4} with no resizing", rigid.system_efficiency);
            totals[1].2 = format!("{} with no resizing", figure(rigid.max_dilation));
            totals[2].2 += &format!("; {} with no resizing", Seconds(rigid.total_io_time_s));
            let saved = signed_time(*wait_saved_s);
            totals.extend([
                (
                    "Work per second",
                    figure(outcome.work_per_s),
                    format!("{} with no resizing", figure(rigid.work_per_s)),
                ),
                ("Waiting saved", saved, format!("of {}", Seconds(rigid.total_wait_s))),
                (
                    "Extra node-hours",
                    figure(outcome.extra_node_hours),
                    format!("in {} resizes under {}", outcome.resizes, self.elastic),
                ),
            ]);
        }
        totals.into_iter().map(|(name, value, note)| [name.into(), value, note]).collect()
    }

    pub fn describe(&self) -> String {
        let Self { outcome, inputs, .. } = self;
        let record = format!(
            "Simulated {} under {} by Ebbtide {VERSION}, seed {}, scenario {}:\n  {}",
            Seconds(outcome.end_s),
            self.policy,
            inputs.seed,
            fingerprint(&inputs.scenario),
            command_line()
        );
        let (jobs, cut) = self.jobs_table();
        let jobs = format!("{}\n{cut}", show(&jobs));
        format!(
            "{}\n\n{}\n\n{}",
            jobs.trim_end(),
            show_figures(&self.totals()),
            style(record).dim()
        )
    }

    /// One row for each job, with the whole run's figures repeated.
    pub fn print_csv(&self) -> anyhow::Result<()> {
        let headings = "name,nodes,phases,bytes,dilation,io_time_s,wait_s,mean_phase_slowdown,\
            node_hours_lost,system_efficiency,efficiency_bound,max_dilation,dilation_floor,extra_node_hours,\
            resizes,policy,seed";
        let Self { outcome, bounds, inputs, .. } = self;
        let rows = outcome.jobs.iter().map(|job| {
            let figures = [
                job.nodes.into(),
                job.phases as f64,
                job.bytes,
                job.dilation,
                job.io_time_s,
                job.wait_s,
                job.mean_phase_slowdown.unwrap_or(f64::NAN),
                job.node_hours_lost,
                outcome.system_efficiency,
                bounds.efficiency_bound,
                outcome.max_dilation,
                bounds.dilation_floor,
                job.extra_node_hours,
                job.resizes as f64,
            ];
            let mut row = vec![csv::text(&job.name)];
            row.extend(figures.map(|it| if it.is_nan() { String::new() } else { it.to_string() }));
            row.extend([csv::text(self.policy), inputs.seed.to_string()]);
            row
        });
        let record = csv::record(VERSION, &inputs.scenario);
        csv::print(&Vec::from_iter(headings.split(',')), rows, &record)
    }
}

fn row(job: &JobOutcome) -> Vec<String> {
    vec![
        printable(&job.name),
        job.nodes.to_string(),
        job.phases.to_string(),
        figure(job.dilation),
        Seconds(job.io_time_s).to_string(),
        Seconds(job.wait_s).to_string(),
        job.mean_phase_slowdown.map_or("-".into(), figure),
        figure(job.node_hours_lost),
    ]
}
