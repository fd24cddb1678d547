//! The dashboard's first page.

use ebbtide_core::{Bytes, Seconds};
use ebbtide_studies::savings::SavingsRow;
use ebbtide_views::{Block, Page, Table};
use ebbtide_wire::status::{Collision, FilesystemStatus, JobStatus};
use ebbtide_wire::{Diagnosis, Owned, Verdict};

use super::access::Viewer;
use super::monitor::JobTimeline;
use super::view::View;
use crate::output::jobs::{capacity, doing, next_in, rate, time, total_capacity};
use crate::output::owners::{self, By, Line, Totals, mentions};
use crate::output::{count, figure, limits, signed_time, why};
use crate::savings as savings_cache;

const MOST_ROWS: usize = 50;
const MOST_LANES: usize = 16;

/// The answer of `why` comes first.
fn finding(view: &View, diagnoses: &[Diagnosis]) -> String {
    let jobs = Vec::from_iter(view.running().map(|track| &track.job));
    let next =
        jobs.iter().filter_map(|job| Some((next_in(job)?, job))).min_by(|a, b| a.0.total_cmp(&b.0));
    let next = next.map_or(String::new(), |(at, job)| {
        format!(" Next is {}, in {}.", view.name(job), Seconds(at))
    });
    let most = jobs
        .iter()
        .filter(|job| job.bytes_per_s > 0.0)
        .max_by(|a, b| a.bytes_per_s.total_cmp(&b.bytes_per_s));
    let most = most.map_or(String::new(), |job| {
        format!(" {} moves most, at {}.", view.name(job), rate(Some(job.bytes_per_s)))
    });
    let counts = match jobs[..] {
        [] => "No jobs are running.".into(),
        [job] => format!("One job is running, and it is {}.{next}", doing(&job.state)),
        _ => format!(
            "{} jobs are running: {} in I/O, {} waiting.{most}{next}",
            jobs.len(),
            jobs.iter().filter(|job| job.is_in_io()).count(),
            jobs.iter().filter(|job| job.state == "waiting").count()
        ),
    };
    match diagnoses.first().map(Diagnosis::verdict) {
        None => counts,
        Some(Verdict::Calm) => format!("{} {counts}", why::finding(diagnoses, None)),
        Some(_) => why::finding(diagnoses, None),
    }
}

fn figures(view: &View) -> Block {
    let status = &view.monitor.status;
    let limit =
        total_capacity(status).map_or("the limit is not known yet".into(), |(known, is_all)| {
            format!("of {}{}", if is_all { "" } else { "at least " }, rate(Some(known)))
        });
    let moved =
        Bytes::from(status.totals().bytes_read) + Bytes::from(status.totals().bytes_written);
    let report = view.recent_savings.as_ref().map(|it| &it.report);
    let name = if report.is_some_and(|it| it.is_hypothetical()) {
        "I/O time it would save"
    } else {
        "I/O time saved"
    };
    Block::Figures(vec![
        [
            "Bandwidth now".into(),
            rate(Some(status.filesystems.iter().map(|it| it.bytes_per_s).sum())),
            limit,
        ],
        ["Moved".into(), moved.to_string(), "since the daemon started".into()],
        [
            "Delay imposed".into(),
            Seconds(status.totals().wait_s).to_string(),
            "since the daemon started".into(),
        ],
        [
            name.into(),
            report.map_or("-".into(), |it| signed_time(it.total.saved_s)),
            report.map_or("estimated, in the last day".into(), |it| {
                let [least, most] = it.total.saved_range_s.map(signed_time);
                format!("estimated, {least} to {most}, in the last day")
            }),
        ],
    ])
}

fn table(view: &View, tracks: &[&JobTimeline], folds_arrays: bool) -> (Table, usize) {
    let shown =
        tracks.iter().map(|it| JobStatus { name: view.name(&it.job), ..view.shown(&it.job) });
    let lines = owners::lines(shown, folds_arrays);
    let row = |line: &Line<JobStatus>| {
        let (job, track) = (&line.job, &view.monitor.tracks[&line.job.id]);
        let (name, state) = if line.tasks > 1 {
            (track.job.name.clone(), job.state.clone())
        } else {
            (job.name.clone(), view.state(track))
        };
        let live = |cell: String| if view.monitor.is_running(track) { cell } else { "-".into() };
        let figures = [
            job.nodes.to_string(),
            live(rate(Some(job.bytes_per_s))),
            live(count(job.calls_per_s)),
        ];
        let sizes = [job.bytes_written, job.bytes_read].map(|it| Bytes::from(it).to_string());
        let times = [Some(job.wait_s), Some(job.lost_s), job.forecast().period_s].map(time);
        [&[name, state][..], &line.cells(), &figures, &sizes, &times, &[live(time(next_in(job)))]]
            .concat()
    };
    let figures =
        ["NODES", "RATE", "CALLS/S", "WRITTEN", "READ", "WAITED", "LOST", "PERIOD", "NEXT IN"];
    let headings = [&["JOB", "STATE"][..], &owners::HEADINGS, &figures].concat();
    let link =
        |line: &Line<JobStatus>| match line.job.owner().array_job_id.filter(|_| line.tasks > 1) {
            Some(array) => format!("/?filter={array}_"),
            None => format!("/job/{}", line.job.owner().link),
        };
    let first = || lines.iter().take(MOST_ROWS);
    let table =
        Table { links: first().map(link).collect(), ..Table::new(&headings, 6, first().map(row)) };
    (table.without_empty(&["ACCOUNT", "SLURM ID"]), lines.len())
}

fn jobs(view: &View, tracks: &[&JobTimeline]) -> Block {
    let (table, lines) = table(view, tracks, !view.filter.contains('_'));
    let note = match lines {
        0 if view.filter.is_empty() => "Start one with: ebbtide run -- ./app".into(),
        0 => "No running job matches the filter.".into(),
        all if all > MOST_ROWS => {
            format!("The first {MOST_ROWS} of {all}; filter or sort to see others.")
        }
        _ => String::new(),
    };
    Block::Table("Jobs".into(), table, note)
}

/// Of the running jobs whose owners the viewer may know, where there is more than one line to show.
fn totals(view: &View, tracks: &[&JobTimeline], by: By) -> Option<Block> {
    let mut totals = Totals::new(by);
    tracks.iter().filter(|it| view.viewer.knows(it.job.uid)).for_each(|it| totals.add(&it.job));
    let mut table = totals.table();
    table.rows.truncate(10);
    (table.rows.len() > 1)
        .then(|| Block::Table(format!("Running jobs by {by}"), table, String::new()))
}

fn savings(view: &View) -> Vec<Block> {
    let Some(report) =
        view.recent_savings.as_ref().map(|it| &it.report).filter(|it| !it.jobs.is_empty())
    else {
        return Vec::new();
    };
    let table = |names: &[&str], lines: &[SavingsRow]| {
        let row = |line: &SavingsRow| {
            let texts = line
                .name
                .iter()
                .chain(&line.user)
                .map(|it| if view.viewer.knows(line.uid) { it.clone() } else { "-".into() });
            let times = [
                line.wait_s,
                line.io_time.uncoordinated_s,
                line.io_time.coordinated_s,
                line.saved_s,
            ];
            texts.chain(times.map(signed_time)).chain([figure(line.node_hours_saved)]).collect()
        };
        let headings = [
            names,
            &["DELAY IMPOSED", "I/O UNCOORDINATED", "COORDINATED", "SAVED", "NODE-H SAVED"],
        ]
        .concat();
        Table::new(&headings, names.len(), lines.iter().take(10).map(row))
    };
    let note = format!(
        "{} Of the last day's latest {} jobs at most; the ten that it matters most to.",
        report.method(),
        savings_cache::MOST_JOBS
    );
    vec![
        Block::Table("Delay and savings by user".into(), table(&["USER"], &report.users), note),
        Block::Table(
            "Delay and savings by job".into(),
            table(&["JOB", "USER"], &report.jobs),
            String::new(),
        ),
    ]
}

pub fn page(view: &View) -> Page {
    let (monitor, filter) = (view.monitor, view.filter.to_lowercase());
    let status = &monitor.status;
    let named = monitor.tracks.values().map(|it| (view.name(&it.job), it));
    let matches = |(name, track): &(String, &JobTimeline)| {
        [name, &track.job.state].iter().any(|it| it.to_lowercase().contains(&filter))
            || (view.viewer.knows(track.job.uid) && mentions(&track.job, &filter))
    };
    let mut named = Vec::from_iter(named.filter(matches));
    let all = named.iter().map(|(_, track)| *track);
    let recent = Vec::from_iter(all.clone().filter(|it| it.life.end > monitor.at - view.window));
    let mut ended = Vec::from_iter(all.filter(|it| !monitor.is_running(it)));
    ended.sort_by(|a, b| b.life.end.total_cmp(&a.life.end));
    named.sort_by(|a, b| view.order.compare((&a.0, &a.1.job), (&b.0, &b.1.job)));
    let running = Vec::from_iter(
        named.into_iter().map(|(_, track)| track).filter(|it| monitor.is_running(it)),
    );
    let diagnoses = view.diagnoses(&status.diagnoses);
    let is_slow = diagnoses.first().is_some_and(|it| it.is_slow());
    let mut blocks =
        why::blocks(if is_slow { &diagnoses } else { &[] }, None, status.is_enforcing());
    blocks.extend([figures(view), view.bandwidth(&recent)]);
    if !recent.is_empty() {
        let (mut lanes, last_busy) = (recent.clone(), |track: &JobTimeline| {
            track.spans.back().map_or(0.0, |it| it.time.end)
        });
        lanes.sort_by(|a, b| last_busy(b).total_cmp(&last_busy(a)));
        lanes.truncate(MOST_LANES);
        lanes.sort_by_key(|track| track.job.id);
        let note = (recent.len() > MOST_LANES)
            .then(|| format!("Of {} jobs, the {MOST_LANES} that were last in I/O.", recent.len()));
        blocks.push(view.timeline(&lanes, note.unwrap_or_default()));
    }
    blocks.push(jobs(view, &running));
    let known = running.iter().map(|it| &it.job).filter(|job| view.viewer.knows(job.uid));
    let restraints = [
        ("Limits", limits::table(&view.limits())),
        ("Limited jobs", limits::jobs(known.filter(|job| !job.limits.is_empty()).take(MOST_ROWS))),
    ];
    let restraints = restraints.into_iter().filter(|(_, table)| !table.rows.is_empty());
    blocks
        .extend(restraints.map(|(title, table)| Block::Table(title.into(), table, String::new())));
    blocks.extend([By::User, By::Account].into_iter().filter_map(|by| totals(view, &running, by)));
    if !ended.is_empty() {
        let table = table(view, &ended, !view.filter.contains('_'))
            .0
            .without_empty(&["RATE", "CALLS/S", "NEXT IN"]);
        blocks.push(Block::Table(
            "Ended lately".into(),
            table,
            "As they were last seen running.".into(),
        ));
    }
    let filesystem = |it: &FilesystemStatus| {
        vec![
            it.path.clone(),
            it.state.clone(),
            it.verdict.clone(),
            rate(Some(it.bytes_per_s)),
            count(it.calls_per_s),
            rate(capacity(it)),
        ]
    };
    let filesystems = Table::new(
        &["FILE SYSTEM", "STATE", "VERDICT", "RATE", "CALLS/S", "BANDWIDTH"],
        3,
        status.filesystems.iter().take(MOST_ROWS).map(filesystem),
    );
    blocks.extend(
        (!filesystems.rows.is_empty())
            .then(|| Block::Table("Storage".into(), filesystems, String::new())),
    );
    let collision = |it: &Collision| {
        let who = if view.viewer == Viewer::Admin && it.jobs.len() <= 4 {
            it.jobs.join(", ")
        } else {
            format!("{} jobs", it.jobs.len())
        };
        vec![
            who,
            it.filesystem.clone(),
            time(Some(it.start_s.max(0.0))),
            time(Some(it.end_s - it.start_s)),
        ]
    };
    let collisions = Table::new(
        &["JOBS", "FILE SYSTEM", "IN", "FOR"],
        2,
        status.collisions.iter().take(5).map(collision),
    );
    blocks.extend(
        (!collisions.rows.is_empty())
            .then(|| Block::Table("Collisions ahead".into(), collisions, String::new())),
    );
    let plan = match status.plan {
        Some(it) => format!(
            "{} jobs follow a plan of {}, with efficiency {:.3} and dilation {:.3}. The timeline's forecasts are their slots.",
            it.jobs,
            Seconds(it.period_s),
            it.system_efficiency,
            it.max_dilation
        ),
        None if status.policy == "periodic" => {
            "There is none yet: it takes two jobs with a steady rhythm.".into()
        }
        None => format!("There is none: {} decides as phases come.", status.policy),
    };
    blocks.extend(savings(view).into_iter().chain([Block::Text("Plan".into(), vec![plan])]));
    view.page(finding(view, &diagnoses), blocks)
}
