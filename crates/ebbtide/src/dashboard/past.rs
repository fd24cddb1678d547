//! What the dashboard asks of the history: a job's whole run, and the page of a past moment.

use ebbtide_core::{Bytes, Seconds};
use ebbtide_history::{self as history, PastJob, Query, Reader};
use ebbtide_host::dirs::ServerDir;
use ebbtide_views::{Block, Page, Table};
use ebbtide_wire::{Diagnosis, Link, LoadRecord, Owned, Subject};

use super::access::Viewer;
use super::monitor::LINK_LEEWAY;
use super::view::View;
use crate::moment::Moment;
use crate::output::owners::{self, Line, Users};
use crate::output::{count, date, load, why};

/// The charts of a moment cover this much before it and after it, in this many steps.
const AROUND: f64 = 1800.0;
const STEPS: u32 = 120;
/// Of the jobs that were running then, this many are read, and this many lines shown.
const MOST_JOBS: (u32, usize) = (10_000, 50);
const MOST_RUNS: u32 = 20;

pub struct Run {
    pub job: PastJob,
    /// Its user's finished runs of the same name.
    pub alike: Vec<PastJob>,
}

impl Run {
    pub fn read(dir: &ServerDir, link: Link, is_running: bool) -> anyhow::Result<Option<Self>> {
        let query = Query {
            link: Some(link.to_string()),
            most: MOST_RUNS,
            with_phases: true,
            ..Query::default()
        };
        let mut history = Reader::open(dir)?;
        // The first to end after the link's moment is the one that was under way then.
        let runs = match is_running {
            true => history::running(dir, query)?,
            false => history.jobs(&Query { since_s: Some(link.at_s() - LINK_LEEWAY), ..query })?,
        };
        let gap =
            |job: &PastJob| (job.started_at_s - link.at_s()).max(link.at_s() - job.ended_at_s());
        let Some(mut job) = runs.into_iter().min_by(|a, b| gap(a).total_cmp(&gap(b))) else {
            return Ok(None);
        };
        Users::default().fill(&mut job);
        let (name, since_s) = (Some(job.name.clone()), Some(Moment::now().0 - 86_400.0));
        let alike = history.jobs(&Query {
            name,
            uid: Some(job.uid),
            since_s,
            most: MOST_RUNS,
            ..Query::default()
        });
        Ok(Some(Self { job, alike: alike.unwrap_or_default() }))
    }
}

pub struct Snapshot {
    at: Moment,
    pub diagnoses: Vec<Diagnosis>,
    load: Vec<LoadRecord>,
    jobs: Vec<PastJob>,
}

impl Snapshot {
    pub fn read(dir: &ServerDir, at: Moment, viewer: Viewer) -> anyhow::Result<Self> {
        let (mut history, mut users) = (Reader::open(dir)?, Users::default());
        let mut diagnoses = why::diagnoses_at(&mut history, at)?;
        why::name_users(&mut diagnoses, &mut users);
        let around = Query {
            since_s: Some(at.0 - AROUND),
            until_s: Some(at.0 + AROUND),
            most: STEPS,
            ..Query::default()
        };
        let uid = if let Viewer::User(uid) = viewer { Some(uid) } else { None };
        let most = if viewer == Viewer::Guest { 0 } else { MOST_JOBS.0 };
        let mut jobs = history.jobs(&Query { at_s: Some(at.0), uid, most, ..Query::default() })?;
        jobs.iter_mut().for_each(|job| users.fill(job));
        jobs.sort_by(|a, b| b.io_s.total_cmp(&a.io_s));
        Ok(Self { at, diagnoses, load: history.sums(Subject::Load, &around)?.load, jobs })
    }

    pub fn page(self, view: &View) -> Page {
        let (at, diagnoses) = (self.at, view.diagnoses(&self.diagnoses));
        let mut blocks = why::blocks(&diagnoses, Some(at), view.monitor.status.is_enforcing());
        blocks.extend(load::charts(&self.load, at.0 - AROUND..at.0 + AROUND, at.0, STEPS));
        let lines = owners::lines(self.jobs, true);
        let row = |line: &Line<PastJob>| {
            let job = &line.job;
            let sizes = [job.bytes_written, job.bytes_read].map(|it| Bytes::from(it).to_string());
            let figures = [count(job.calls as f64), Seconds(job.lost_s).to_string()];
            [&[job.name.clone(), date(job.ended_at_s())][..], &line.cells(), &sizes, &figures]
                .concat()
        };
        let headings =
            [&["JOB", "ENDED"][..], &owners::HEADINGS, &["WRITTEN", "READ", "CALLS", "LOST"]]
                .concat();
        let first = || lines.iter().take(MOST_JOBS.1);
        let links = first().map(|it| format!("/job/{}", it.job.owner().link)).collect();
        let table = Table { links, ..Table::new(&headings, 6, first().map(row)) }
            .without_empty(&owners::HEADINGS);
        let note = "Those that have ended since, with the figures of their whole runs. Most I/O time first.";
        blocks.extend(
            (!lines.is_empty())
                .then(|| Block::Table("Jobs that were running".into(), table, note.into())),
        );
        let mut page = view.page(why::finding(&diagnoses, Some(at)), blocks);
        page.record = "From the history.".into();
        page
    }
}
