//! What each column means.

use super::values::{is_blank, is_id};
use crate::table::Header;

/// These may hold the separator or a line break.
const FREE_TEXT: [&str; 15] = [
    "JobName",
    "Name",
    "Comment",
    "SubmitLine",
    "WorkDir",
    "Constraints",
    "AdminComment",
    "SystemComment",
    "Extra",
    "NodeList",
    "StdIn",
    "StdOut",
    "StdErr",
    "Container",
    "WCKey",
];

/// What a column's cells look like.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Id,
    Time,
    Number,
    /// A list such as `cpu=4,fs/disk=20M`.
    Resources,
    FreeText,
    Other,
}

impl Content {
    pub fn fits(self, cell: &str) -> bool {
        let is_digit = |c: char| c.is_ascii_digit();
        match self {
            Self::Id => is_id(cell),
            Self::FreeText | Self::Other => true,
            _ if is_blank(cell) => true,
            Self::Time => cell.contains(is_digit) && (cell.contains(':') || cell.len() >= 9),
            Self::Number => cell.starts_with(is_digit),
            Self::Resources => cell.contains('='),
        }
    }
}

/// Where each thing is, by the best of the columns that can tell it.
pub struct Columns {
    /// By column.
    pub contents: Vec<Content>,
    pub id: usize,
    pub cluster: Option<usize>,
    pub number: Option<usize>,
    pub name: Option<usize>,
    pub user: Option<usize>,
    pub start: Option<usize>,
    pub end: Option<usize>,
    pub elapsed: Option<usize>,
    pub nodes: Option<usize>,
    pub cpus: Option<usize>,
    pub tasks: Option<usize>,
    pub resources: Option<usize>,
    /// For reading and for writing: the total among other resources, a task's mean, and its most.
    pub disk: [[Option<usize>; 3]; 2],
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
        let mut columns = Self {
            contents: vec![Content::Other; header.len()],
            cluster: find(&["Cluster"]),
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
        };
        let Self { id, start, end, elapsed, nodes, cpus, tasks, resources, disk, .. } = columns;
        let [[read, mean_read, most_read], [written, mean_written, most_written]] = disk;
        let sizes = [mean_read, most_read, mean_written, most_written];
        for (content, places) in [
            (Content::Id, &[Some(id)][..]),
            (Content::Time, &[start, end]),
            (Content::Number, &[elapsed, nodes, cpus, tasks]),
            (Content::Number, &sizes),
            (Content::Resources, &[resources, read, written]),
            (Content::FreeText, &FREE_TEXT.map(|name| find(&[name]))),
        ] {
            places.iter().flatten().for_each(|place| columns.contents[*place] = content);
        }
        if [columns.start, columns.end, columns.elapsed].iter().flatten().count() < 2 {
            return Err("two of the columns Start, End and Elapsed are needed".into());
        }
        match columns.cpus.or(columns.nodes).or(columns.resources).or(columns.tasks) {
            Some(_) => Ok(columns),
            None => Err("one of the columns NCPUS, NNodes and AllocTRES is needed".into()),
        }
    }

    /// Whether the only bytes that they give, one way or both, are those of a single task.
    pub fn give_one_task(&self) -> bool {
        self.disk.iter().any(|[total, mean, most]| {
            total.is_none() && mean.and(self.tasks).is_none() && mean.or(*most).is_some()
        })
    }

    pub fn width(&self) -> usize {
        self.contents.len()
    }

    /// Whether the cells look as if they are in their columns. Empty ones at the end may be missing.
    pub fn fit(&self, cells: &[&str]) -> bool {
        !self.lack_cells(cells)
            && !self.have_spare(cells)
            && self.contents.iter().zip(cells).all(|(content, cell)| content.fits(cell))
    }

    pub fn lack_cells(&self, cells: &[&str]) -> bool {
        let needed = [Some(self.id), self.start, self.elapsed.or(self.end), self.cpus];
        needed.into_iter().flatten().any(|column| column >= cells.len())
    }

    pub fn have_spare(&self, cells: &[&str]) -> bool {
        cells.iter().skip(self.width()).any(|cell| !cell.is_empty())
    }
}
