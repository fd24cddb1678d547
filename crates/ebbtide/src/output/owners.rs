//! Whose jobs are: their names in tables, the flags that pick among them, and their totals.

use std::collections::{BTreeMap, HashMap};

use ebbtide_core::text::{counted, printable};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_host::users;
use ebbtide_views::Table;
use ebbtide_wire::status::JobStatus;
use ebbtide_wire::{Owned, PastJob, Query, expand_nodes};
use serde::Serialize;

use super::jobs::Order;
use super::{count, csv};

pub const HEADINGS: [&str; 4] = ["USER", "ACCOUNT", "SLURM ID", "ON"];
const LONGEST_NODE_LIST: usize = 24;

/// Users' names, each looked up once.
#[derive(Default)]
pub struct Users(HashMap<u32, String>);

impl Users {
    pub fn name(&mut self, uid: u32) -> String {
        self.0.entry(uid).or_insert_with(|| users::name_of(uid)).clone()
    }

    pub fn fill(&mut self, job: &mut impl Owned) {
        job.owner_mut().user = self.name(job.uid());
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which jobs")]
pub struct Filter {
    /// Only jobs with this name
    #[arg(long)]
    name: Option<String>,
    /// Only this user's, by name or number
    #[arg(long, value_parser = |user: &str| users::uid_of(user).ok_or("there is no such user"))]
    user: Option<u32>,
    /// Only those of this Slurm account
    #[arg(long)]
    account: Option<String>,
    /// Only this Slurm job, or each task of this array, or one task such as 1230_4
    #[arg(long, value_name = "ID", value_parser = slurm_id)]
    job: Option<(u64, Option<u32>)>,
    /// Only those that run on this node
    #[arg(long)]
    pub node: Option<String>,
}

pub fn slurm_id(text: &str) -> Result<(u64, Option<u32>), &'static str> {
    let (id, index) =
        text.trim().split_once('_').map_or((text.trim(), None), |(id, index)| (id, Some(index)));
    id.parse()
        .ok()
        .zip(index.map(str::parse).transpose().ok())
        .ok_or("write a Slurm id, such as 1234 or 1230_4")
}

impl Filter {
    pub fn query(&self) -> Query {
        Query {
            name: self.name.clone(),
            uid: self.user,
            account: self.account.clone(),
            slurm_job_id: self.job.map(|(id, _)| id),
            array_index: self.job.and_then(|(_, index)| index),
            node: self.node.clone(),
            ..Query::default()
        }
    }

    pub fn is_given(&self) -> bool {
        self.query() != Query::default()
    }

    pub fn folds_arrays(&self) -> bool {
        self.job.is_none()
    }
}

/// A job whose figures can be summed.
pub trait Counted: Owned + Clone {
    fn total(&self) -> Total;
    /// Adds another task of its array.
    fn add(&mut self, other: &Self);
}

impl Counted for JobStatus {
    fn total(&self) -> Total {
        let Self { bytes_written, bytes_read, calls, lost_s, .. } = *self;
        Total::of_one([bytes_written, bytes_read, calls], self.times().io_s, lost_s)
    }

    fn add(&mut self, other: &Self) {
        if Order::State.compare(("", other), ("", self)).is_lt() {
            (self.state, self.waiting_on) = (other.state.clone(), other.waiting_on.clone());
        }
        self.processes = self.processes.saturating_add(other.processes);
        self.nodes = self.nodes.saturating_add(other.nodes);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_per_s += other.bytes_per_s;
        self.calls_per_s += other.calls_per_s;
        self.wait_s += other.wait_s;
        self.lost_s += other.lost_s;
    }
}

impl Counted for PastJob {
    fn total(&self) -> Total {
        Total::of_one([self.bytes_written, self.bytes_read, self.calls], self.io_s, self.lost_s)
    }

    fn add(&mut self, other: &Self) {
        let end = self.ended_at_s().max(other.ended_at_s());
        self.started_at_s = self.started_at_s.min(other.started_at_s);
        self.wall_s = end - self.started_at_s;
        self.exit_code = if self.exit_code == Some(0) { other.exit_code } else { self.exit_code };
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.calls = self.calls.saturating_add(other.calls);
        self.phase_count = self.phase_count.saturating_add(other.phase_count);
        self.wait_s += other.wait_s;
        self.lost_s += other.lost_s;
    }
}

/// A line of a table: a job, or the sum of an array's tasks.
pub struct Line<T> {
    pub job: T,
    pub tasks: usize,
}

/// An array stands where its first task did.
pub fn lines<T: Counted>(jobs: impl IntoIterator<Item = T>, folds_arrays: bool) -> Vec<Line<T>> {
    let (mut lines, mut places) = (Vec::<Line<T>>::new(), HashMap::new());
    for job in jobs {
        let array = job.owner().array_job_id.filter(|_| folds_arrays);
        let place =
            array.map_or(lines.len(), |id| *places.entry((job.uid(), id)).or_insert(lines.len()));
        let Some(line) = lines.get_mut(place) else {
            lines.push(Line { job, tasks: 1 });
            continue;
        };
        line.job.add(&job);
        line.tasks += 1;
        let (all, more) = (&mut line.job.owner_mut().node_list, &job.owner().node_list);
        if all.len() <= LONGEST_NODE_LIST && all.split(',').all(|node| node != more) {
            all.extend([",", more]);
        }
    }
    lines
}

impl<T: Owned> Line<T> {
    pub fn cells(&self) -> [String; 4] {
        cells(&self.job, self.tasks)
    }
}

/// Under [`HEADINGS`].
pub fn cells(job: &impl Owned, tasks: usize) -> [String; 4] {
    let (owner, dash) = (job.owner(), || "-".to_owned());
    let array = owner.array_job_id.filter(|_| tasks > 1);
    let id = array.map(|id| format!("{id} ({})", counted(tasks, "task"))).or(job.slurm_id());
    let nodes = console::truncate_str(&printable(&owner.node_list), LONGEST_NODE_LIST, "…").into();
    [Some(owner.user.clone()), owner.account.clone(), id, Some(nodes)]
        .map(|cell| cell.filter(|it| !it.is_empty()).map_or_else(dash, |it| printable(&it)))
}

/// Whether a word that someone has typed is in any of the job's names, in any letter case.
pub fn mentions(job: &impl Owned, word: &str) -> bool {
    let (owner, word) = (job.owner(), word.to_lowercase());
    let names = [
        job.name(),
        &owner.user,
        owner.account.as_deref().unwrap_or(""),
        &job.slurm_id().unwrap_or_default(),
        &owner.node_list,
    ]
    .map(str::to_lowercase);
    names.iter().any(|name| name.contains(&word)) || expand_nodes(&names[4]).contains(&word)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    User,
    Account,
    Job,
    Node,
    Name,
}

impl By {
    pub const CHOICES: &[(&str, Self)] = &[
        ("user", Self::User),
        ("account", Self::Account),
        ("job", Self::Job),
        ("node", Self::Node),
        ("name", Self::Name),
    ];
}

ebbtide_core::named_choices!(By, "thing to total by");

#[derive(Clone, Debug, Default, Serialize)]
pub struct Total {
    /// Null for the jobs that have no account or Slurm id.
    pub name: Option<String>,
    pub jobs: u64,
    pub bytes_written: f64,
    pub bytes_read: f64,
    pub calls: f64,
    pub io_s: f64,
    pub lost_s: f64,
}

impl Total {
    fn of_one(counts: [u64; 3], io_s: f64, lost_s: f64) -> Self {
        let [bytes_written, bytes_read, calls] = counts.map(|count| count as f64);
        Self { name: None, jobs: 1, bytes_written, bytes_read, calls, io_s, lost_s }
    }

    pub fn add(&mut self, other: &Self, share: f64) {
        self.jobs += other.jobs;
        self.bytes_written += other.bytes_written * share;
        self.bytes_read += other.bytes_read * share;
        self.calls += other.calls * share;
        self.io_s += other.io_s * share;
        self.lost_s += other.lost_s * share;
    }

    pub const HEADINGS: [&str; 6] = ["JOBS", "WRITTEN", "READ", "CALLS", "I/O TIME", "LOST"];

    pub fn cells(&self) -> Vec<String> {
        vec![
            printable(self.name.as_deref().unwrap_or("-")),
            self.jobs.to_string(),
            Bytes(self.bytes_written).to_string(),
            Bytes(self.bytes_read).to_string(),
            count(self.calls),
            Seconds(self.io_s).to_string(),
            Seconds(self.lost_s).to_string(),
        ]
    }
}

pub struct Totals {
    by: By,
    sums: BTreeMap<Option<String>, Total>,
}

impl Totals {
    pub fn new(by: By) -> Self {
        Self { by, sums: BTreeMap::new() }
    }

    /// A job's figures are shared equally among its nodes.
    pub fn add(&mut self, job: &impl Counted) {
        let owner = job.owner();
        let mut names = match self.by {
            By::User => vec![Some(owner.user.clone())],
            By::Account => vec![owner.account.clone()],
            By::Job => vec![owner.array_job_id.or(job.own_slurm_id()).map(|id| id.to_string())],
            By::Node => expand_nodes(&owner.node_list).into_iter().map(Some).collect(),
            By::Name => vec![Some(job.name().into())],
        };
        names.extend(names.is_empty().then_some(None));
        let (total, share) = (job.total(), 1.0 / names.len() as f64);
        names.into_iter().for_each(|name| self.sums.entry(name).or_default().add(&total, share));
    }

    /// Those that spend most time on I/O first.
    fn sorted(&self) -> Vec<Total> {
        let mut all = Vec::from_iter(
            self.sums.iter().map(|(name, sum)| Total { name: name.clone(), ..*sum }),
        );
        all.sort_by(|a, b| b.io_s.total_cmp(&a.io_s));
        all
    }

    pub fn table(&self) -> Table {
        let first = self.by.to_string().to_uppercase();
        Table::new(
            &[&[&*first][..], &Total::HEADINGS].concat(),
            1,
            self.sorted().iter().map(Total::cells),
        )
    }

    pub fn json(&self) -> impl Serialize {
        serde_json::json!({ "by": self.by, "totals": self.sorted() })
    }

    pub fn print_csv(&self) -> anyhow::Result<()> {
        let by = self.by.to_string();
        let headings = [&*by, "jobs", "bytes_written", "bytes_read", "calls", "io_s", "lost_s"];
        let mut writer = csv::writer(Vec::new(), &headings)?;
        for it in self.sorted() {
            let name = it.name.as_deref().map(csv::text);
            writer.serialize((
                name,
                it.jobs,
                it.bytes_written,
                it.bytes_read,
                it.calls,
                it.io_s,
                it.lost_s,
            ))?;
        }
        csv::print_written(writer)
    }
}
