//! What `top` shows.

use std::collections::{HashMap, VecDeque};

use ebbtide_core::Seconds;
use ebbtide_core::text::printable;
use ebbtide_host::users;
use ebbtide_wire::status::{FilesystemStatus, JobStatus, Status};
use ratatui::prelude::*;
use ratatui::widgets::{Cell, Paragraph, Row, Table};

use crate::output::jobs::{Order, Reason, capacity, next_in, rate, settings, time};
use crate::savings::SavingsCache;

const MOST_FILESYSTEMS: usize = 4;
const REMEMBERED: usize = 22;

#[derive(Default)]
pub struct Screen {
    pub order: Order,
    pub is_reversed: bool,
    pub filter: String,
    pub is_typing: bool,
    /// The first row that is shown.
    pub first: usize,
    status: Status,
    trouble: Option<String>,
    saved: String,
    /// By file system.
    rates: HashMap<String, VecDeque<f64>>,
    users: HashMap<u32, String>,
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
        for job in &self.status.jobs {
            self.users.entry(job.uid).or_insert_with(|| users::name_of(job.uid));
        }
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
                "q quit  s sort ({})  r reverse  / filter {}",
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
        let count = |states: &[&str]| {
            status.jobs.iter().filter(|job| states.contains(&&*job.state)).count()
        };
        let counts = format!(
            "Jobs: {}, {} in I/O, {} waiting",
            status.jobs.len(),
            count(&["reading", "writing"]),
            count(&["waiting"])
        );
        let title = Line::from(printable(&format!("{}: {}", status.host, settings(status)))).bold();
        frame.render_widget(
            Paragraph::new(vec![title, Line::from(format!("{counts}.  {}", self.saved))]),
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
        let matches = |job: &&JobStatus| {
            [&job.name, &job.state, &self.users[&job.uid]]
                .iter()
                .any(|it| it.to_lowercase().contains(&filter))
        };
        let mut jobs = Vec::from_iter(status.jobs.iter().filter(matches));
        if jobs.is_empty() {
            let text = if status.jobs.is_empty() {
                "No jobs are running. Start one with: ebbtide run -- ./app"
            } else {
                "No job matches the filter."
            };
            return frame.render_widget(Line::from(text), area);
        }
        jobs.sort_by(|a, b| self.order.compare((&a.name, a), (&b.name, b)));
        if self.is_reversed {
            jobs.reverse();
        }
        let room = usize::from(area.height.saturating_sub(1));
        self.first = self.first.min(jobs.len().saturating_sub(room));
        // On a wide terminal, there is room for the user.
        let user = if area.width >= 100 { 10 } else { 0 };
        let spare = area.width.saturating_sub(41 + user);
        let widths = [spare * 2 / 5, user, spare - spare * 2 / 5 - 1.min(spare), 10, 8, 8, 8];
        let name = |id: u64| {
            status
                .jobs
                .iter()
                .find(|job| job.id == id)
                .map_or("another user's".into(), |job| job.name.clone())
        };
        let row = |job: &JobStatus| {
            let (state, colour) = match Reason::of(job, status) {
                Some(reason) => (format!("waiting {}", reason.words(name).0), Color::Yellow),
                None => (
                    job.state.clone(),
                    if job.state == "computing" { Color::Reset } else { Color::Cyan },
                ),
            };
            let texts = [&job.name, &self.users[&job.uid], &state]
                .into_iter()
                .zip(widths)
                .map(|(text, width)| fit(text, width).into());
            let figures = [
                rate(Some(job.bytes_per_s)),
                Seconds(job.wait_s).to_string(),
                time(job.forecast().period_s),
                time(next_in(job)),
            ];
            Row::new(texts.chain(figures.map(figure))).style(tint(colour))
        };
        let headings = ["JOB", "USER", "STATE"].map(Cell::from).into_iter();
        let headings = Row::new(
            headings.chain(["RATE", "WAITED", "PERIOD", "NEXT IN"].map(|it| figure(it.into()))),
        )
        .bold();
        frame.render_widget(
            Table::new(jobs.into_iter().skip(self.first).take(room).map(row), widths)
                .header(headings),
            area,
        );
    }
}
