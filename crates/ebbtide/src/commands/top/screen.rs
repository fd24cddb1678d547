//! What `top` shows.

use std::collections::{HashMap, VecDeque};

use ebbtide_core::Seconds;
use ebbtide_core::text::printable;
use ebbtide_wire::status::{FilesystemStatus, JobStatus, Status};
use ratatui::prelude::*;
use ratatui::widgets::{Cell, Paragraph, Row, Table};

use crate::output::jobs::{Order, Reason, capacity, next_in, rate, settings, time};
use crate::output::owners::{self, By, Totals, Users, mentions};
use crate::output::{count, limits, why};
use crate::savings::SavingsCache;

const MOST_FILESYSTEMS: usize = 4;
const REMEMBERED: usize = 22;

#[derive(Default)]
pub struct Screen {
    pub order: Order,
    pub is_reversed: bool,
    pub filter: String,
    pub is_typing: bool,
    pub by: Option<By>,
    /// The first row that is shown.
    pub first: usize,
    status: Status,
    trouble: Option<String>,
    saved: String,
    /// By file system.
    rates: HashMap<String, VecDeque<f64>>,
    users: Users,
}

/// Cut with a mark, so that a name does not pass for a shorter one.
fn fit(text: &str, width: u16) -> String {
    console::truncate_str(&printable(text), width.into(), "…").into()
}

fn figure(text: String) -> Cell<'static> {
    Cell::from(Line::from(text).right_aligned())
}

fn tint(colour: Color) -> Style {
    let is_plain = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
    if is_plain { Style::new() } else { Style::new().fg(colour) }
}

impl Screen {
    pub fn new(order: Order, filter: &str) -> Self {
        Self {
            order,
            filter: filter.into(),
            trouble: Some("looking for a daemon".into()),
            ..Self::default()
        }
    }

    pub fn take(&mut self, status: Result<Status, String>, savings_cache: &SavingsCache) {
        self.trouble = status.as_ref().err().cloned();
        self.status = status.unwrap_or_default();
        for filesystem in &self.status.filesystems {
            let rates = self.rates.entry(filesystem.path.clone()).or_default();
            rates.push_back(filesystem.bytes_per_s);
            rates.drain(..rates.len().saturating_sub(REMEMBERED));
        }
        self.status.jobs.iter_mut().for_each(|job| self.users.fill(job));
        why::name_users(&mut self.status.diagnoses, &mut self.users);
        self.saved =
            savings_cache.latest(&self.status.policy).map_or(String::new(), |it| it.in_brief());
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let shown = self.status.filesystems.len().min(MOST_FILESYSTEMS) as u16;
        let heights = [
            Constraint::Length(3),
            Constraint::Length(shown + 2),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [head, storage, jobs, foot] = Layout::vertical(heights).areas(frame.area());
        let keys = match self.is_typing {
            true => format!("Filter: {}_   Enter keeps it, Esc clears it", printable(&self.filter)),
            false => format!(
                "q quit  s sort ({})  r reverse  t totals  / filter {}",
                self.order,
                printable(&self.filter)
            ),
        };
        frame.render_widget(Line::from(keys).reversed(), foot);
        if let Some(trouble) = &self.trouble {
            let text =
                format!("Disconnected: {trouble}. Trying again; jobs run unscheduled meanwhile.");
            return frame.render_widget(
                Paragraph::new(text).wrap(Default::default()).style(tint(Color::Yellow)),
                head,
            );
        }
        let status = &self.status;
        let counts = format!(
            "Jobs: {}, {} in I/O, {} waiting",
            status.jobs.len(),
            status.jobs.iter().filter(|job| job.is_in_io()).count(),
            status.jobs.iter().filter(|job| job.state == "waiting").count()
        );
        let is_slow = status.diagnoses.first().is_some_and(|it| it.is_slow());
        let answer =
            if is_slow { printable(&why::finding(&status.diagnoses, None)) } else { String::new() };
        let title = Line::from(printable(&format!("{}: {}", status.host, settings(status)))).bold();
        frame.render_widget(
            Paragraph::new(vec![
                title,
                Line::from(format!("{counts}.  {}", self.saved)),
                Line::from(answer).style(tint(Color::Red)),
            ]),
            head,
        );
        frame.render_widget(self.filesystems(storage.width), storage);
        self.draw_jobs(frame, jobs);
    }

    fn filesystems(&self, width: u16) -> Table<'static> {
        let widths = [width.saturating_sub(60), 12, 10, 10, REMEMBERED as u16];
        let row = |it: &FilesystemStatus| {
            let rates = &self.rates[&it.path];
            let full = rates.iter().copied().fold(capacity(it).unwrap_or(1.0), f64::max);
            let bars = rates
                .iter()
                .flat_map(|rate| "·▁▂▃▄▅▆▇█".chars().nth((rate / full * 8.0).ceil() as usize));
            let (path, state) = (fit(&it.path, widths[0]).into(), fit(&it.state, 12).into());
            let bars = figure(bars.collect()).style(tint(Color::Cyan));
            Row::new([
                path,
                state,
                figure(rate(Some(it.bytes_per_s))),
                figure(rate(capacity(it))),
                bars,
            ])
        };
        let mut busiest = Vec::from_iter(&self.status.filesystems);
        busiest.sort_by_key(|it| it.state == "idle");
        let headings = [
            "FILE SYSTEM".into(),
            "STATE".into(),
            figure("RATE".into()),
            figure("OF".into()),
            figure("LATELY".into()),
        ];
        Table::new(busiest.into_iter().take(MOST_FILESYSTEMS).map(row), widths)
            .header(Row::new(headings).bold())
    }

    fn draw_jobs(&mut self, frame: &mut Frame, area: Rect) {
        let (status, filter) = (&self.status, self.filter.to_lowercase());
        let matches = |job: &&JobStatus| job.state.contains(&filter) || mentions(*job, &filter);
        let jobs = Vec::from_iter(status.jobs.iter().filter(matches));
        if jobs.is_empty() {
            let text = if status.jobs.is_empty() {
                "No jobs are running. Start one with: ebbtide run -- ./app"
            } else {
                "No job matches the filter."
            };
            return frame.render_widget(Line::from(text), area);
        }
        let table = self.by.map_or_else(
            || self.job_table(&jobs, area.width),
            |by| {
                let mut totals = Totals::new(by);
                jobs.iter().for_each(|job| totals.add(*job));
                (totals.table(), Vec::new())
            },
        );
        self.draw_table(frame, area, table);
    }

    /// With each row's colour. A narrow terminal has no room for some columns.
    fn job_table(&self, jobs: &[&JobStatus], width: u16) -> (ebbtide_views::Table, Vec<Color>) {
        let status = &self.status;
        let mut lines = owners::lines(jobs.iter().copied().cloned(), true);
        lines.sort_by(|a, b| self.order.compare((&a.job.name, &a.job), (&b.job.name, &b.job)));
        if self.is_reversed {
            lines.reverse();
        }
        let name = |id: u64| {
            status
                .jobs
                .iter()
                .find(|job| job.id == id)
                .map_or("another user's".into(), |job| job.name.clone())
        };
        let from = |least: u16, cell: String| if width >= least { cell } else { "-".into() };
        let row = |line: &owners::Line<JobStatus>| {
            let (job, [user, account, slurm_id, nodes]) = (&line.job, line.cells());
            let state = Reason::of(job, status)
                .map_or(limits::state(job), |it| format!("waiting {}", it.words(name).0));
            vec![
                job.name.clone(),
                user,
                from(120, account),
                slurm_id,
                from(120, nodes),
                state,
                rate(Some(job.bytes_per_s)),
                count(job.calls_per_s),
                Seconds(job.wait_s).to_string(),
                from(100, Seconds(job.lost_s).to_string()),
                from(100, time(job.forecast().period_s)),
                time(next_in(job)),
            ]
        };
        let colour = |line: &owners::Line<JobStatus>| match &*line.job.state {
            "waiting" => Color::Yellow,
            "computing" => Color::Reset,
            _ => Color::Cyan,
        };
        let figures = ["STATE", "RATE", "CALLS/S", "WAITED", "LOST", "PERIOD", "NEXT IN"];
        let table = ebbtide_views::Table::new(
            &[&["JOB"][..], &owners::HEADINGS, &figures].concat(),
            6,
            lines.iter().map(row),
        );
        (
            table.without_empty(&["ACCOUNT", "SLURM ID", "ON", "LOST", "PERIOD"]),
            lines.iter().map(colour).collect(),
        )
    }

    /// Where the texts don't fit, the longest are cut.
    fn draw_table(
        &mut self,
        frame: &mut Frame,
        area: Rect,
        (table, colours): (ebbtide_views::Table, Vec<Color>),
    ) {
        let room = usize::from(area.height.saturating_sub(1));
        self.first = self.first.min(table.rows.len().saturating_sub(room));
        let shown = || table.rows.iter().zip(0..).skip(self.first).take(room);
        let width = |column: usize| {
            let cells = shown().map(|(row, _)| &row[column]).chain([&table.headings[column]]);
            let least = if column < table.text_columns { 0 } else { 8 };
            cells
                .map(|it| console::measure_text_width(&printable(it)).min(200) as u16)
                .fold(least, u16::max)
        };
        let mut widths = Vec::from_iter((0..table.headings.len()).map(width));
        for _ in area.width..widths.iter().map(|width| width + 1).sum::<u16>() - 1 {
            widths[..table.text_columns]
                .iter_mut()
                .max()
                .into_iter()
                .for_each(|it| *it = it.saturating_sub(1));
        }
        let cells = |row: &[String]| {
            let cell = |(column, text): (usize, &String)| {
                if column < table.text_columns {
                    fit(text, widths[column]).into()
                } else {
                    figure(text.clone())
                }
            };
            Row::new(row.iter().enumerate().map(cell))
        };
        let rows = shown().map(|(row, index): (_, usize)| {
            cells(row).style(tint(colours.get(index).copied().unwrap_or_default()))
        });
        frame.render_widget(
            Table::new(rows, widths.clone()).header(cells(&table.headings).bold()),
            area,
        );
    }
}
