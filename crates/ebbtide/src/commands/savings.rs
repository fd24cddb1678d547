//! `ebbtide savings`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use console::style;
use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::text::printable;
use ebbtide_live::dirs::ServerDir;
use ebbtide_live::history::{self, PastJob, Query};
use ebbtide_live::savings::{Saving, estimate};
use ebbtide_live::{users, wall_clock};
use serde::Serialize;

use crate::output::{fail, figure, print, print_json, signed_time, table};

const MOST_ROWS: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Only an admin sees all jobs, and so all that they do to each other.\n\n\
    Example:\n  ebbtide savings --since 7d")]
pub struct Options {
    /// Running jobs, and those that ended within this time
    #[arg(long, default_value = "24h", value_name = "TIME", value_parser = Seconds::positive)]
    since: Seconds,
    #[arg(long, default_value = "auto", help = super::policy_help("The policy to weigh"))]
    policy: PolicyName,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Default, Serialize)]
pub struct Line {
    #[serde(skip)]
    pub uid: u32,
    /// The id of a job that is running.
    #[serde(skip)]
    pub running: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(flatten)]
    pub io_time: Saving,
    pub wait_s: f64,
    pub saved_s: f64,
    pub node_hours_saved: f64,
}

#[derive(Serialize)]
pub struct Report {
    policy: PolicyName,
    /// How many of the jobs ran uncoordinated, and how many did not.
    observed_jobs: usize,
    enforced_jobs: usize,
    #[serde(flatten)]
    pub total: Line,
    bytes_per_s: BTreeMap<String, f64>,
    pub users: Vec<Line>,
    pub jobs: Vec<Line>,
}

fn sum<'a>(lines: impl Iterator<Item = &'a Line>, user: Option<String>) -> Line {
    lines.fold(Line { user, ..Line::default() }, |mut sum, line| {
        sum.io_time.uncoordinated_s += line.io_time.uncoordinated_s;
        sum.io_time.coordinated_s += line.io_time.coordinated_s;
        (sum.uid, sum.wait_s) = (line.uid, sum.wait_s + line.wait_s);
        sum.saved_s += line.saved_s;
        sum.node_hours_saved += line.node_hours_saved;
        sum
    })
}

/// The jobs that ended within `since`, and then the running ones; and how many the former are.
pub fn gather(dir: &ServerDir, since: Seconds, most: u32) -> anyhow::Result<(Vec<PastJob>, usize)> {
    let query = Query {
        since_s: Some((wall_clock() - since).0),
        most,
        with_phases: true,
        ..Query::default()
    };
    let mut jobs = history::read(dir, query.clone())?;
    let finished = jobs.len();
    jobs.extend(history::running(dir, query)?);
    Ok((jobs, finished))
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let report = match gather(&ServerDir::from_environment(), options.since, u32::MAX) {
        Ok((jobs, finished)) => Report::new(&jobs, finished, options.policy),
        Err(error) => return Ok(fail(1, format_args!("{error:#}"))),
    };
    if options.json { print_json(&report) } else { print(report.describe()) }?;
    Ok(ExitCode::SUCCESS)
}

impl Report {
    pub fn new(past: &[PastJob], finished: usize, policy: PolicyName) -> Self {
        let (estimate, mut names) = (estimate(past, policy), BTreeMap::new());
        let counted = || {
            past.iter().enumerate().zip(&estimate.jobs).filter(|(_, it)| it.uncoordinated_s > 0.0)
        };
        let mut jobs = Vec::from_iter(counted().map(|((index, job), &io_time)| {
            let user = names.entry(job.uid).or_insert_with(|| users::name_of(job.uid)).clone();
            let saved_s = io_time.uncoordinated_s - io_time.coordinated_s;
            let node_hours_saved = saved_s * f64::from(job.nodes.max(1)) / 3600.0;
            Line {
                uid: job.uid,
                running: (index >= finished).then_some(job.id as u64),
                wait_s: job.wait_s,
                name: Some(job.name.clone()),
                user: Some(user),
                io_time,
                saved_s,
                node_hours_saved,
            }
        }));
        let of_user = |user: String| {
            sum(jobs.iter().filter(|job| job.user.as_ref() == Some(&user)), Some(user.clone()))
        };
        let mut users = Vec::from_iter(names.into_values().map(of_user));
        for lines in [&mut jobs, &mut users] {
            lines.sort_by(|a, b| b.node_hours_saved.abs().total_cmp(&a.node_hours_saved.abs()));
        }
        let enforced_jobs = counted().filter(|((_, job), _)| job.enforced).count();
        Self {
            policy,
            observed_jobs: jobs.len() - enforced_jobs,
            enforced_jobs,
            total: sum(jobs.iter(), None),
            bytes_per_s: estimate
                .bandwidths
                .iter()
                .map(|(name, rate)| (name.clone(), rate.0))
                .collect(),
            users,
            jobs,
        }
    }

    /// No job was ever held.
    pub fn is_hypothetical(&self) -> bool {
        self.enforced_jobs == 0 && self.observed_jobs > 0
    }

    pub fn in_brief(&self) -> String {
        let verb = if self.is_hypothetical() { "Would have saved" } else { "Saved" };
        format!("{verb} in 24 h: about {}", signed_time(self.total.saved_s))
    }

    pub fn method(&self) -> String {
        format!(
            "Estimated: I/O time as it was measured, against the same phases simulated the other way, with {}.",
            self.policy
        )
    }

    fn describe(&self) -> String {
        if self.jobs.is_empty() {
            return "No job on record has had a phase that reached the storage.".into();
        }
        let Line { io_time, saved_s, node_hours_saved, .. } = self.total;
        let verb = match (self.observed_jobs, self.enforced_jobs) {
            (_, 0) => "would have saved",
            (0, _) => "has saved",
            _ => "has saved, or would have,",
        };
        let finding = format!(
            "Coordination {verb} {} of {} in I/O ({:.0}%), or {} node-hours, over {} jobs.",
            signed_time(saved_s),
            Seconds(io_time.uncoordinated_s),
            100.0 * saved_s / io_time.uncoordinated_s,
            figure(node_hours_saved),
            self.jobs.len()
        );
        let part = |names: &[&str], lines: &[Line]| {
            let row = |line: &Line| {
                let mut row =
                    Vec::from_iter(line.name.iter().chain(&line.user).map(|name| printable(name)));
                row.extend(
                    [line.io_time.uncoordinated_s, line.io_time.coordinated_s, line.saved_s]
                        .map(signed_time),
                );
                row.into_iter().chain([figure(line.node_hours_saved)]).collect()
            };
            let headings =
                [names, &["UNCOORDINATED", "COORDINATED", "SAVED", "NODE-H SAVED"]].concat();
            let more = lines
                .len()
                .checked_sub(MOST_ROWS + 1)
                .map(|more| format!("\n{} more; --json lists all.", more + 1));
            table(&headings, names.len(), &Vec::from_iter(lines.iter().take(MOST_ROWS).map(row)))
                + &more.unwrap_or_default()
        };
        [
            finding,
            part(&["USER"], &self.users),
            part(&["JOB", "USER"], &self.jobs),
            style(self.method()).dim().to_string(),
        ]
        .join("\n\n")
    }
}
