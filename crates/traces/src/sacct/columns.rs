//! What each column means, and the job that a row describes.

use super::values::{Calendar, amount, duration, is_blank};
use crate::LoggedJob;
use crate::table::Header;

/// Why a row cannot be read.
pub type Fault = String;

const FREE_TEXT: [&str; 9] = [
    "JobName",
    "Name",
    "Comment",
    "SubmitLine",
    "WorkDir",
    "Constraints",
    "AdminComment",
    "SystemComment",
    "Extra",
];

/// Where each thing is, by the best of the columns that can tell it.
pub struct Columns {
    pub width: usize,
    pub id: usize,
    number: Option<usize>,
    name: Option<usize>,
    user: Option<usize>,
    pub start: Option<usize>,
    pub end: Option<usize>,
    elapsed: Option<usize>,
    nodes: Option<usize>,
    cpus: Option<usize>,
    tasks: Option<usize>,
    resources: Option<usize>,
    /// For reading and for writing: the total among other resources, a task's mean, and its most.
    disk: [[Option<usize>; 3]; 2],
    pub free: Vec<usize>,
}

pub fn id_column(header: &Header) -> Option<usize> {
    header.find(&["JobID", "JobIDRaw"]).map(|column| column.index)
}

impl Columns {
    pub fn of(header: &Header) -> Result<Self, String> {
        let find = |names: &[&str]| header.find(names).map(|column| column.index);
        let disk = |total: &str, way: &str| {
            [total.into(), format!("AveDisk{way}"), format!("MaxDisk{way}")].map(|it| find(&[&it]))
        };
        let columns = Self {
            width: header.len(),
            id: id_column(header).ok_or("there is no column JobID")?,
            number: find(&["JobIDRaw", "JobID"]),
            name: find(&["JobName", "Name"]),
            user: find(&["User", "UID"]),
            start: find(&["Start", "StartTime"]),
            end: find(&["End", "EndTime"]),
            elapsed: find(&["ElapsedRaw", "Elapsed"]),
            nodes: find(&["NNodes", "AllocNodes", "Nodes"]),
            cpus: find(&["NCPUS", "AllocCPUS", "CPUs"]),
            tasks: find(&["NTasks"]),
            resources: find(&["AllocTRES"]),
            disk: [disk("TRESUsageInTot", "Read"), disk("TRESUsageOutTot", "Write")],
            free: FREE_TEXT.iter().filter_map(|name| find(&[name])).collect(),
        };
        if [columns.start, columns.end, columns.elapsed].iter().flatten().count() < 2 {
            return Err("two of the columns Start, End and Elapsed are needed".into());
        }
        match columns.cpus.or(columns.nodes).or(columns.resources).or(columns.tasks) {
            Some(_) => Ok(columns),
            None => Err("one of the columns NCPUS, NNodes and AllocTRES is needed".into()),
        }
    }

    /// Whether the cells look as if they are in their columns.
    pub fn fit(&self, cells: &[&str]) -> bool {
        let is_numeric = |column: usize| {
            cells
                .get(column)
                .is_some_and(|it| is_blank(it) || it.starts_with(|c: char| c.is_ascii_digit()))
        };
        let is_time = |column: usize| {
            cells.get(column).is_some_and(|it| is_blank(it) || it.contains(':') || it.len() >= 9)
        };
        cells.get(self.id).is_some_and(|id| id.starts_with(|c: char| c.is_ascii_digit()))
            && [self.elapsed, self.nodes, self.cpus].into_iter().flatten().all(is_numeric)
            && [self.start, self.end].into_iter().flatten().all(|it| is_numeric(it) && is_time(it))
    }
}

pub struct Row<'a> {
    pub cells: &'a [&'a str],
    pub columns: &'a Columns,
    pub header: &'a Header,
}

impl Row<'_> {
    pub fn text(&self, column: Option<usize>) -> Option<&str> {
        self.cells.get(column?).copied().filter(|text| !is_blank(text))
    }

    fn value<T>(
        &self,
        column: Option<usize>,
        what: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let fault =
            || format!("`{}` is not {what}", self.header.heading(column.unwrap_or_default()));
        self.text(column).map(|text| read(text).ok_or_else(fault)).transpose()
    }

    fn count(&self, column: Option<usize>) -> Result<Option<f64>, Fault> {
        self.value(column, "a count", |text| amount(text).filter(|count| *count <= 1e8))
    }

    /// From a list such as `cpu=4,fs/disk=20M`.
    fn resource(&self, column: Option<usize>, name: &str) -> Option<f64> {
        self.text(column)?
            .split(',')
            .find_map(|it| amount(it.trim().strip_prefix(name)?.strip_prefix('=')?))
    }

    pub fn bytes(&self) -> Result<[Option<u64>; 2], Fault> {
        let moved = |[total, mean, most]: [Option<usize>; 3]| {
            let tasks = self.count(self.columns.tasks)?.unwrap_or(1.0).max(1.0);
            let [mean, most] = [mean, most].map(|it| self.value(it, "a size such as 1.5G", amount));
            let bytes = self.resource(total, "fs/disk").or(mean?.map(|it| it * tasks)).or(most?);
            Ok::<_, Fault>(bytes.map(|bytes| bytes.round() as u64))
        };
        Ok([moved(self.columns.disk[0])?, moved(self.columns.disk[1])?])
    }

    /// The job, or why the row is rightly none.
    pub fn job(
        &self,
        id: &str,
        calendar: &Calendar,
    ) -> Result<Result<LoggedJob, &'static str>, Fault> {
        let columns = self.columns;
        if [columns.start, columns.elapsed, columns.cpus]
            .iter()
            .flatten()
            .any(|it| *it >= self.cells.len())
        {
            return Err("the row has fewer cells than the header".into());
        }
        let moment = |column| {
            let moment =
                self.value(column, "a time such as 2024-12-31T23:59:00", |it| calendar.moment(it));
            moment.map(|moment| moment.filter(|it| it.0 > 0.0))
        };
        let (start, end) = (moment(columns.start)?, moment(columns.end)?);
        let elapsed = self.value(columns.elapsed, "a duration such as 1-02:03:04", duration)?;
        let derived =
            end.zip(elapsed).filter(|_| columns.start.is_none()).map(|(end, it)| end - it);
        let Some(start) = start.or(derived) else { return Ok(Err("it never started")) };
        let run_time = elapsed.or(end.map(|end| end - start));
        let Some(run_time) = run_time.filter(|it| it.0 > 0.0) else {
            return Ok(Err("no run time"));
        };
        let [nodes, cpus] =
            [(columns.nodes, "node"), (columns.cpus, "cpu")].map(|(column, name)| {
                Ok::<_, Fault>(
                    self.count(column)?
                        .or(self.resource(columns.resources, name).filter(|it| *it <= 1e8)),
                )
            });
        let (nodes, tasks) = (nodes?.filter(|it| *it >= 1.0), self.count(columns.tasks)?);
        let Some(processes) = cpus?.or(tasks).or(nodes).filter(|it| *it >= 1.0) else {
            return Ok(Err("no allocated processors"));
        };
        Ok(Ok(LoggedJob {
            id: id.into(),
            number: self.text(columns.number).and_then(|it| it.parse().ok()),
            title: self.text(columns.name).map(String::from),
            user: self.text(columns.user).map(String::from),
            processes: processes as u32,
            nodes: nodes.map(|nodes| nodes as u32),
            start,
            run_time,
            bytes: self.bytes()?,
            ..LoggedJob::default()
        }))
    }
}
