//! Advice, in words.

use console::style;
use ebbtide_core::text::{counted, printable};
use ebbtide_core::written::Quantity;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_sim::advice::{Advice, Effect, Moment, Party, Verdict};
use ebbtide_sim::outcome::rounded;
use ebbtide_studies::advice::{Counsel, Remedy};
use ebbtide_views::Table;
use serde::Serialize;

use crate::output::{date, figure, percent, show, wrapped};

pub const NOTE: &str = "Losses and gains are simulated. A dilation is a job's time against its time alone, \
    and WORST JOB the most that any takes against its time under none. Jobs are named only where their own \
    phases were measured.";

pub const TO_MEASURE: &str = "What to measure";
pub const RANKING: &str = "What would save most, at this pace";
pub const WRITING_BEHIND: &str = "What writing behind would save";

#[derive(Serialize)]
pub struct Report {
    pub finding: String,
    #[serde(flatten)]
    pub counsel: Counsel,
    /// Of what was wrong with the logs.
    pub warnings: Vec<String>,
}

fn finding(Counsel { advice, trial, .. }: &Counsel) -> String {
    if let Some(trial) = trial.as_ref().filter(|it| it.is_gain().is_some()) {
        let verdict = if advice.helps { "helps" } else { "does not help here" };
        return format!("Scheduling {verdict}. {}", trial.finding());
    }
    let Advice { node_hours, node_hours_lost: lost, node_hours_saved: saved, ref policy, .. } =
        *advice;
    let [least, most] = advice.node_hours_saved_range.map(figure);
    let range = if least == most { String::new() } else { format!(" (from {least} to {most})") };
    let loss = format!(
        "{} of their {} node-hours ({})",
        figure(lost),
        figure(node_hours),
        percent(lost / node_hours)
    );
    let [plain, ordered] =
        [advice.policies.first(), advice.policies.iter().find(|it| it.policy == *policy)]
            .map(|effect| figure(effect.map_or(1.0, |it| it.mean_dilation)));
    let mut text = match advice.verdict {
        Verdict::CannotTell => format!(
            "Ebbtide cannot tell whether scheduling would help: {policy} would save from {least} to {most} of the \
             jobs' {} node-hours, depending on what is not known. Measure {}.",
            figure(node_hours),
            advice.to_measure.first().map_or("more", String::as_str)
        ),
        Verdict::LittleContention => {
            format!("Scheduling would not help here: jobs lose only {loss} to each other's I/O.")
        }
        Verdict::NoGain if advice.load > 0.8 => format!(
            "Scheduling would not help here: jobs lose {loss}, but because the storage is too slow for them in any order."
        ),
        Verdict::NoGain => format!(
            "Scheduling would not help here: jobs lose {loss}, but no safe order wins that back."
        ),
        Verdict::Helps if saved < node_hours * 1e-3 && advice.load > 0.8 => format!(
            "Scheduling would help some jobs, but not the machine: {policy} takes the mean dilation from {plain} \
             to {ordered}, while jobs lose {loss} because the storage is too slow for them in any order."
        ),
        Verdict::Helps if saved < node_hours * 1e-3 => format!(
            "Scheduling would help the jobs that suffer, but not the machine: {policy} takes the mean dilation \
             from {plain} to {ordered}, and wins back little of the {loss} that jobs lose to each other's I/O."
        ),
        Verdict::Helps => {
            let extra = advice
                .extra_bandwidth
                .map_or("which no amount of bandwidth would".into(), |extra| {
                    format!("as {} more bandwidth would", percent(extra))
                });
            format!(
                "Scheduling would help: jobs lose {loss} to each other's I/O, and {policy} wins back {}{range}, {extra}.",
                figure(saved)
            )
        }
    };
    text.extend(trial.iter().map(|it| format!(" {}", it.finding())));
    text
}

impl std::ops::Deref for Report {
    type Target = Counsel;

    fn deref(&self) -> &Counsel {
        &self.counsel
    }
}

impl Report {
    pub fn new(counsel: Counsel, warnings: Vec<String>) -> Self {
        Self { finding: finding(&counsel), counsel, warnings }
    }

    pub fn ranking(&self) -> Table {
        let row = |it: &Remedy| {
            let figures =
                [it.node_hours_per_week, it.range.map(|it| it[0]), it.range.map(|it| it[1])];
            let figures = figures.map(|it| it.map_or("-".into(), figure));
            [it.name, &it.config, it.basis].map(String::from).into_iter().chain(figures).collect()
        };
        let headings = ["WHAT", "HOW", "BASIS", "NODE-H A WEEK", "FROM", "TO"];
        Table::new(&headings, 3, self.options.iter().map(row))
    }

    pub fn how_often(&self) -> String {
        let (advice, it) = (&self.advice, &self.advice.collisions);
        format!(
            "Over {}, the I/O of {} takes {} of the storage's {}. On average {} run at once, each in I/O for {} of its \
             time, so some job is in I/O for {} of the time. Of {}, {} meet another and {} take over a \
             tenth longer.",
            Seconds(advice.span_s),
            counted(advice.job_count, "job"),
            percent(advice.load),
            Rate(rounded(advice.bytes_per_s, 3)).exact(),
            format_args!("{:.1}", it.mean_running_jobs),
            percent(it.io_share),
            percent(it.probability_of_concurrent_access),
            counted(it.phases, "phase"),
            percent(it.overlapping_share),
            percent(it.slowed_share)
        )
    }

    pub fn writing_behind(&self) -> Option<String> {
        let it = self.advice.write_behind.as_ref()?;
        let disk =
            format!("With {} of local storage on each node", Rate(it.local_bytes_per_s).exact());
        Some(if it.job_count == 0 {
            format!(
                "{disk}, no job would write behind: each has nothing to write, or finds the shared storage faster."
            )
        } else if it.node_hours_saved_beyond_scheduling <= 0.0 {
            format!(
                "{disk}, writing behind would save no more than scheduling alone, once the final drains are counted."
            )
        } else {
            format!(
                "{disk}, {} of {} would write behind. That saves up to {} of the {} node-hours spent in I/O, which is {} \
                 more than scheduling alone. It needs {} of local space on a node for the median job, and {} at most. \
                 The saving is less if some of the I/O is reading, or goes to files that several nodes share.",
                it.job_count,
                counted(self.advice.job_count, "job"),
                figure(it.node_hours_saved),
                figure(it.node_hours_in_io),
                figure(it.node_hours_saved_beyond_scheduling),
                Bytes(it.median_local_bytes_per_node),
                Bytes(it.local_bytes_per_node)
            )
        })
    }

    /// Each with its title. Those with no rows are left out.
    pub fn tables(&self) -> Vec<(&'static str, Table)> {
        let advice = &self.advice;
        let party = |it: &Party| {
            let figures =
                [it.dilation, it.scheduled_dilation, it.node_hours_lost, it.node_hours_caused];
            [printable(&it.name), it.nodes.to_string()]
                .into_iter()
                .chain(figures.map(figure))
                .collect()
        };
        let parties = |all: &[Party]| {
            Table::new(
                &["JOB", "NODES", "DILATION", "SCHEDULED", "NODE-H LOST", "NODE-H CAUSED"],
                1,
                all.iter().map(party),
            )
        };
        let moment = |it: &Moment| {
            let when = self
                .started_at_s
                .map_or(format!("at {}", Seconds(it.start_s)), |start| date(start + it.start_s));
            let more = it.job_count - it.jobs.len();
            let jobs = printable(&it.jobs.join(", "))
                + &if more > 0 { format!(" and {more} more") } else { String::new() };
            vec![when, jobs, Seconds(it.end_s - it.start_s).to_string(), figure(it.node_hours_lost)]
        };
        let effect = |it: &Effect| {
            let mark = if it.policy == advice.policy && advice.helps { " *" } else { "" };
            let figures =
                [it.node_hours_lost, it.node_hours_saved, it.mean_dilation, it.worst_job_vs_none];
            [format!("{}{mark}", printable(&it.policy))]
                .into_iter()
                .chain(figures.map(figure))
                .chain([it.jobs_harmed.to_string()])
                .collect()
        };
        let given =
            advice.policies.iter().find(|it| it.policy == advice.policy).and_then(|it| it.helps);
        let given = ("as given".into(), given, advice.node_hours_lost, advice.node_hours_saved);
        let others = advice.sensitivity.iter().map(|it| {
            let label =
                format!("{}{}", it.assumption, if it.settled_by.is_some() { " ?" } else { "" });
            (label, (!it.is_close).then_some(it.helps), it.node_hours_lost, it.node_hours_saved)
        });
        let variants = [given].into_iter().chain(others).map(|(label, helps, lost, saved)| {
            let answer = helps.map_or("close", |helps| if helps { "yes" } else { "no" });
            vec![label, answer.into(), figure(lost), figure(saved)]
        });
        let effects =
            ["POLICY", "NODE-H LOST", "SAVED", "MEAN DILATION", "WORST JOB", "HARMED BY 5%"];
        let tables = [
            ("Who suffers", parties(&advice.sufferers)),
            ("Who causes it", parties(&advice.causes)),
            (
                "The worst moments",
                Table::new(
                    &["WHEN", "JOBS", "FOR", "NODE-H LOST"],
                    2,
                    advice.worst_moments.iter().map(moment),
                ),
            ),
            (
                "What each policy would change",
                Table::new(&effects, 1, advice.policies.iter().map(effect)),
            ),
            (
                "How the answer moves (? may as well be the truth)",
                Table::new(&["WITH", "HELPS", "NODE-H LOST", "SAVED"], 2, variants),
            ),
        ];
        tables.into_iter().filter(|(_, table)| !table.rows.is_empty()).collect()
    }

    pub fn config_title(&self) -> &'static str {
        if self.advice.helps || !self.advice.to_measure.is_empty() {
            "A config to start from"
        } else {
            "A config to check this with, which delays nothing"
        }
    }

    pub fn describe(&self) -> String {
        let list = |lines: &[String]| {
            Vec::from_iter(lines.iter().map(|it| wrapped("- ", &printable(it)))).join("\n")
        };
        let mut parts = vec![
            (TO_MEASURE, list(&self.advice.to_measure)),
            (RANKING, show(&self.ranking())),
            ("How often bursts collide", wrapped("", &self.how_often())),
        ];
        parts.extend(self.tables().into_iter().map(|(title, table)| (title, show(&table))));
        parts.extend(self.writing_behind().map(|text| (WRITING_BEHIND, wrapped("", &text))));
        parts.extend([
            ("Measured", list(&self.measured)),
            ("Assumed", list(&self.assumed)),
            (self.config_title(), self.config.trim_end().into()),
        ]);
        let parts = parts.into_iter().filter(|(_, body)| !body.is_empty());
        let parts =
            parts.map(|(title, body)| format!("{}\n{body}", style(title).bold().underlined()));
        let (first, last) = (
            style(wrapped("", &self.finding)).bold().to_string(),
            style(wrapped("", NOTE)).dim().to_string(),
        );
        Vec::from_iter([first].into_iter().chain(parts).chain([last])).join("\n\n")
    }
}
