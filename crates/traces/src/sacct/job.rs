//! The job or the step that a row describes.

use ebbtide_core::Seconds;

use super::calendar::{Calendar, Moment};
use super::columns::Columns;
use super::values::{amount, duration, is_blank};
use crate::numbers::Numbers;
use crate::table::Header;
use crate::{Fault, LoggedJob};

const MOST_PROCESSORS: f64 = 1e8;

/// All that has been decided about a file.
pub struct Format<'a> {
    pub header: &'a Header,
    pub columns: &'a Columns,
    pub calendar: Calendar,
    pub numbers: Numbers,
}

pub struct Row<'a> {
    pub cells: &'a [&'a str],
    pub format: &'a Format<'a>,
}

pub enum Outcome {
    /// With whether a change of the clocks leaves its times open.
    Job(Box<LoggedJob>, bool),
    /// Why the row is rightly no job.
    None(&'static str),
}

impl Row<'_> {
    pub fn text(&self, column: Option<usize>) -> Option<&str> {
        self.cells.get(column?).copied().filter(|text| !is_blank(text))
    }

    fn heading(&self, column: Option<usize>) -> &str {
        self.format.header.heading(column.unwrap_or_default())
    }

    pub fn cut_short(&self, column: Option<usize>) -> Fault {
        Fault::File(format!(
            "sacct has cut cells of `{}` short, and ended them with `+`; `sacct -P` avoids that",
            self.heading(column)
        ))
    }

    /// Fails for an id or a time such as `1.74E+09`.
    pub fn check_digits(&self, column: Option<usize>) -> Result<(), Fault> {
        match self.text(column).filter(|text| text.contains("E+") && text.len() < 15) {
            Some(text) => Err(Fault::File(format!(
                "a spreadsheet has rounded `{}` to {text:?}; use sacct's own output",
                self.heading(column)
            ))),
            None => Ok(()),
        }
    }

    fn value<T>(
        &self,
        column: Option<usize>,
        what: &str,
        read: impl Fn(&str, Numbers) -> Result<Option<T>, Fault>,
    ) -> Result<Option<T>, Fault> {
        let Some(text) = self.text(column) else { return Ok(None) };
        match read(text, self.format.numbers)? {
            None if text.ends_with('+') => Err(self.cut_short(column)),
            None => Err(Fault::Row(format!("`{}` is not {what}", self.heading(column)))),
            value => Ok(value),
        }
    }

    fn count(&self, column: Option<usize>) -> Result<Option<f64>, Fault> {
        self.value(column, "a count", |text, numbers| {
            // Slurm rounds a count that it abbreviates.
            let is_whole = |count: f64| count.fract() == 0.0 || text.ends_with(char::is_alphabetic);
            let count = amount(text, numbers)?.filter(|it| *it <= MOST_PROCESSORS && is_whole(*it));
            Ok(count.map(f64::round))
        })
    }

    /// From a list such as `cpu=4,fs/disk=20M`.
    fn resource(&self, column: Option<usize>, name: &str) -> Result<Option<f64>, Fault> {
        let Some(list) = self.text(column) else { return Ok(None) };
        match list.split(',').find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('=')) {
            Some(text) => self.value(column, "a list such as cpu=4,fs/disk=1.5G", |_, numbers| {
                amount(text, numbers)
            }),
            None if list.ends_with('+') => Err(self.cut_short(column)),
            None => Ok(None),
        }
    }

    /// From its own column, or else from the list of resources.
    fn allocated(&self, column: Option<usize>, name: &str) -> Result<Option<f64>, Fault> {
        let listed = || self.resource(self.format.columns.resources, name);
        let count = self.count(column)?.map_or_else(listed, |count| Ok(Some(count)))?;
        Ok(count.filter(|count| *count <= MOST_PROCESSORS))
    }

    pub fn moment(&self, column: Option<usize>) -> Result<Option<Moment>, Fault> {
        let Some(text) = self.text(column) else { return Ok(None) };
        let epoch = if text.contains(':') { None } else { self.format.numbers.read(text)? };
        epoch.map_or(Ok(()), |_| self.check_digits(column))?;
        match epoch.map_or_else(|| self.format.calendar.moment(text), Calendar::of_epoch) {
            Ok(moment) => Ok(Some(moment).filter(|it| it[0].0 > 0.0)),
            Err(_) if text.ends_with('+') => Err(self.cut_short(column)),
            Err(cause) => Err(Fault::Row(format!("`{}` {cause}", self.heading(column)))),
        }
    }

    fn elapsed(&self) -> Result<Option<Seconds>, Fault> {
        self.value(self.format.columns.elapsed, "a duration such as 1-02:03:04", duration)
    }

    pub fn bytes(&self) -> Result<[Option<u64>; 2], Fault> {
        let columns = self.format.columns;
        let size = |column| self.value(column, "a size such as 1.5G", amount);
        let moved = |[total, mean, most]: [Option<usize>; 3]| {
            let tasks = self.count(columns.tasks)?.unwrap_or(1.0).max(1.0);
            let estimate = size(mean)?.map(|mean| mean * tasks);
            let bytes = match self.resource(total, "fs/disk") {
                Err(_) if estimate.is_some() => estimate,
                total => total?.or(estimate).or(size(most)?),
            };
            Ok::<_, Fault>(bytes.map(|bytes| bytes.round() as u64))
        };
        Ok([moved(columns.disk[0])?, moved(columns.disk[1])?])
    }

    /// As far as a row that gives no job tells it.
    pub fn processor_seconds(&self) -> Option<f64> {
        let columns = self.format.columns;
        let elapsed = self.elapsed().ok()?.map(|it| it.0).or_else(|| {
            let Some(start) = self.moment(columns.start).ok()? else { return Some(0.0) };
            Some((self.moment(columns.end).ok()??[0] - start[0]).0).filter(|it| *it >= 0.0)
        })?;
        let cpus = self.allocated(columns.cpus, "cpu").ok()?.filter(|it| *it >= 1.0);
        if elapsed == 0.0 { Some(0.0) } else { Some(elapsed * cpus?) }
    }

    /// The starts and run times that the row can mean, the likeliest first, or why it has none.
    fn spans(&self) -> Result<Result<Vec<[Seconds; 2]>, &'static str>, Fault> {
        let columns = self.format.columns;
        let (start, end) = (self.moment(columns.start)?, self.moment(columns.end)?);
        let mut spans = match (start, end, self.elapsed()?) {
            (None, Some(ends), Some(elapsed)) if columns.start.is_none() => {
                Vec::from(ends.map(|end| [end - elapsed, elapsed]))
            }
            (None, ..) => return Ok(Err("it never started")),
            (Some(starts), ends, Some(elapsed)) => {
                let mut spans = Vec::from(starts.map(|start| [start, elapsed]));
                let agrees = |[start, _]: &[Seconds; 2]| {
                    ends.iter().flatten().any(|end| (*end - *start - elapsed).0.abs() < 60.0)
                };
                if spans.iter().any(agrees) {
                    spans.retain(agrees);
                }
                spans
            }
            (Some(starts), Some(ends), None) => {
                let pairs =
                    starts.into_iter().flat_map(|start| ends.map(|end| [start, end - start]));
                pairs.filter(|[_, run_time]| run_time.0 >= 0.0).collect()
            }
            (Some(_), None, None) => return Ok(Err("no run time")),
        };
        spans.dedup();
        match spans.first() {
            None => Err(
                "it ends before it starts; if the clocks went back, set TZ to the cluster's zone"
                    .into(),
            ),
            Some([_, run_time]) if run_time.0 <= 0.0 => Ok(Err("no run time")),
            Some(_) => Ok(Ok(spans)),
        }
    }

    pub fn job(&self, id: &str) -> Result<Outcome, Fault> {
        let columns = self.format.columns;
        let spans = match self.spans()? {
            Ok(spans) => spans,
            Err(reason) => return Ok(Outcome::None(reason)),
        };
        let nodes = self.allocated(columns.nodes, "node")?.filter(|it| *it >= 1.0);
        let (cpus, tasks) = (self.allocated(columns.cpus, "cpu")?, self.count(columns.tasks)?);
        let Some(processes) = cpus.or(tasks).or(nodes).filter(|it| *it >= 1.0) else {
            return Ok(Outcome::None("no allocated processors"));
        };
        let job = LoggedJob {
            id: id.into(),
            number: self.text(columns.number).and_then(|it| it.parse().ok()),
            title: self.text(columns.name).map(String::from),
            user: self.text(columns.user).map(String::from),
            processes: processes as u32,
            nodes: nodes.map(|nodes| nodes as u32),
            start: spans[0][0],
            run_time: spans[0][1],
            bytes: self.bytes()?,
            ..LoggedJob::default()
        };
        Ok(Outcome::Job(job.into(), spans.len() > 1))
    }
}
