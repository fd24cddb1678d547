//! The Standard Workload Format: a job a line, in eighteen columns, with no I/O.

mod layout;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use ebbtide_core::Seconds;
use layout::{COLUMNS, Layout, Line, numeric};

use crate::numbers::Numbers;
use crate::table::{is_total, key};
use crate::{Fault, Import, LoggedJob, ReadError};

/// No time is this large, nor any count of processors.
const MOST: (f64, f64) = (1e11, 1e8);
/// The statuses of the parts of a job that was swapped out. The first is of all but the last part.
const PARTS: [f64; 3] = [2.0, 3.0, 4.0];

pub(crate) fn has_rows(text: &str) -> bool {
    Layout::of(text).is_some() || text.contains("; MaxProcs:")
}

/// What the comments above a row say.
#[derive(Clone, Copy, Default)]
struct Header {
    origin: Option<f64>,
    nodes: Option<f64>,
    processors: Option<f64>,
}

impl Header {
    fn learn(&mut self, comment: &str, layout: Layout) -> Result<(), String> {
        let (name, value) = comment.split_once(':').unwrap_or_default();
        let (field, range) = match key(name).as_str() {
            "unixstarttime" => (&mut self.origin, -MOST.0..MOST.0),
            "maxnodes" => (&mut self.nodes, 1.0..MOST.1),
            "maxprocs" => (&mut self.processors, 1.0..MOST.1),
            _ => return Ok(()),
        };
        let value = layout.value(value);
        *field = Numbers::default().read(value).ok().flatten().filter(|it| range.contains(it));
        if field.is_none() && !["", "-1", "0"].contains(&value) {
            return Err(format!("the header's value {value:?} is no plain number, and is ignored"));
        }
        Ok(())
    }
}

/// What is unknown is negative, as in the file.
struct Row {
    header: Header,
    id: f64,
    submit: f64,
    wait: f64,
    run_time: f64,
    processes: f64,
    requested: Option<f64>,
    status: Option<f64>,
    user: Option<f64>,
    program: Option<f64>,
}

impl Row {
    fn read(cells: &[&str], numbers: Numbers, header: Header) -> Result<Self, Fault> {
        if cells.len() < COLUMNS {
            return Err("the row has fewer than 18 columns".into());
        }
        let [id, submit, wait, run_time, processes] = [0, 1, 2, 3, 4].map(|column| {
            let number = numbers.read(cells[column])?;
            number.ok_or_else(|| Fault::from("one of the first five columns is not a number"))
        });
        let (id, submit, wait, run_time, processes) = (id?, submit?, wait?, run_time?, processes?);
        if submit.max(wait).max(run_time) > MOST.0 || processes > MOST.1 {
            return Err("a time or a count is too large to be true".into());
        } else if processes.fract() != 0.0 {
            return Err("the count of processors is not a whole number".into());
        }
        let [requested, status, user, program] = [7, 10, 11, 13]
            .map(|column| numbers.read(cells[column]).ok().flatten().filter(|it| *it >= 0.0));
        Ok(Self { header, id, submit, wait, run_time, processes, requested, status, user, program })
    }

    /// A file may hold several logs, each of which numbers its jobs from 1.
    fn key(&self) -> [u64; 2] {
        [self.header.origin.unwrap_or(0.0), self.id].map(f64::to_bits)
    }

    fn is_part(&self) -> bool {
        self.status.is_some_and(|status| PARTS.contains(&status))
    }

    fn why_no_job(&self) -> Option<&'static str> {
        let reasons = [
            (self.run_time <= 0.0, "no run time"),
            (self.processes < 1.0, "no allocated processors"),
            (self.submit < 0.0, "no submit time"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    fn processor_seconds(&self) -> Option<f64> {
        let has_run = self.processes >= 1.0 && self.status.is_some_and(|status| status <= 1.0);
        if self.run_time <= 0.0 {
            return (self.run_time == 0.0 || !has_run).then_some(0.0);
        }
        let counts = [Some(self.processes), self.requested].into_iter().flatten();
        counts.into_iter().find(|it| (1.0..=MOST.1).contains(it)).map(|it| it * self.run_time)
    }

    /// It starts when its wait ends.
    fn job(&self) -> LoggedJob {
        let Header { origin, nodes, processors } = self.header;
        let share = nodes.zip(processors).map(|(nodes, processors)| (nodes / processors).min(1.0));
        LoggedJob {
            id: self.id.to_string(),
            number: Some(self.id as u64),
            user: self.user.map(|user| format!("user{user}")),
            title: self.program.map(|program| format!("program{program}")),
            processes: self.processes as u32,
            nodes: share.map(|share| (self.processes * share - 1e-9).ceil().max(1.0) as u32),
            start: Seconds(origin.unwrap_or(0.0) + self.submit + self.wait.max(0.0)),
            run_time: Seconds(self.run_time),
            ..LoggedJob::default()
        }
    }
}

/// Adds a file's jobs.
pub fn read(name: &str, text: &str, import: &mut Import) -> Result<(), ReadError> {
    let layout = Layout::of(text).unwrap_or(Layout(' '));
    let mut numbers = Numbers::separated_by(layout.0);
    for line in text.lines().filter(|line| line.contains(['.', ','])) {
        if let Line::Cells(cells) = layout.line(line) {
            cells.iter().take(COLUMNS).for_each(|cell| numbers.learn(cell));
        }
    }
    let (mut header, mut rows, mut has_begun) = (Header::default(), Vec::new(), false);
    for (line, at) in text.lines().zip(1..) {
        let place = format_args!("{name}:{at}");
        match layout.line(line) {
            Line::Empty => {}
            Line::Comment(comment) => {
                if let Err(doubt) = header.learn(comment, layout) {
                    import.doubt(&doubt, place);
                }
            }
            // Before the first job, there may be a title or the columns' names.
            Line::Cells(cells) if !has_begun && is_title(&cells) => {}
            Line::Cells(cells) if cells.iter().take(1).any(|it| is_total(it)) => {
                import.pass_over("a row of totals");
            }
            Line::Cells(cells) => {
                has_begun = true;
                match Row::read(&cells, numbers, header) {
                    Ok(row) => rows.push(row),
                    Err(fault) => {
                        import.fail(fault, place)?;
                        import.miss(if is_title(&cells) { Some(0.0) } else { None });
                    }
                }
            }
        }
    }
    add(&rows, import);
    import.nodes = import.nodes.max(header.nodes.map(|nodes| nodes as u32));
    if !has_begun && !text.trim().is_empty() && !has_rows(text) {
        import.reject("no line is a job in the Standard Workload Format: 18 numbers", name);
    }
    Ok(())
}

fn is_title(cells: &[&str]) -> bool {
    let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
    filled < 2 || 2 * numeric(cells) <= filled
}

/// A job that ran in parts has a row for each, and may also have one that sums them up.
fn add(rows: &[Row], import: &mut Import) {
    let whole = rows.iter().filter(|row| !row.is_part() && row.why_no_job().is_none());
    let whole = HashSet::<_>::from_iter(whole.map(Row::key));
    let mut continued = HashMap::<_, usize>::new();
    for row in rows {
        let mut index = if row.is_part() { continued.remove(&row.key()) } else { None };
        if index.is_some() || row.is_part() && whole.contains(&row.key()) {
            index.inspect(|it| import.jobs[*it].run_time += Seconds(row.run_time.max(0.0)));
            import.pass_over("a partial run, which counts as part of its job");
        } else if let Some(reason) = row.why_no_job() {
            import.pass_over(reason);
            import.miss(row.processor_seconds());
        } else {
            index = Some(import.jobs.len());
            import.jobs.push(row.job());
        }
        continued.extend(index.filter(|_| row.status == Some(PARTS[0])).map(|it| (row.key(), it)));
    }
}
