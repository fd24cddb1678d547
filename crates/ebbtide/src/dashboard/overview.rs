//! The dashboard's first page.

use ebbtide_core::{Bytes, Seconds};
use ebbtide_studies::savings::SavingsRow;
use ebbtide_views::{Block, Page, Table};
use ebbtide_wire::status::{Collision, FilesystemStatus};

use super::access::Viewer;
use super::monitor::JobTimeline;
use super::view::View;
use crate::output::jobs::{capacity, next_in, rate, time};
use crate::output::{figure, signed_time};
use crate::savings as savings_cache;

const MOST_ROWS: usize = 50;
const MOST_LANES: usize = 16;

fn finding(view: &View) -> String {
    let jobs = Vec::from_iter(view.running().map(|track| &track.job));
    let count = |states: &[&str]| jobs.iter().filter(|job| states.contains(&&*job.state)).count();
    let next =
        jobs.iter().filter_map(|job| Some((next_in(job)?, job))).min_by(|a, b| a.0.total_cmp(&b.0));
    let next = next.map_or(String::new(), |(at, job)| {
        format!(" Next is {}, in {}.", view.name(job), Seconds(at))
    });
    match jobs.len() {
        0 => "No jobs are running.".into(),
        1 => format!("One job is running, and it is {}.{next}", jobs[0].state),
        all => format!(
            "{all} jobs are running: {} in I/O, {} waiting.{next}",
            count(&["reading", "writing"]),
            count(&["waiting"])
        ),
    }
}

fn figures(view: &View) -> Block {
    let status = &view.monitor.status;
    let limit: Option<f64> = status.filesystems.iter().map(capacity).sum();
    let limit = limit
        .filter(|it| *it > 0.0)
        .map_or("the limit is not known yet".into(), |it| format!("of {}", rate(Some(it))));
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
            "estimated, in the last day".into(),
        ],
    ])
}

fn jobs(view: &View, tracks: &[&JobTimeline]) -> Block {
    let row = |track: &&JobTimeline| {
        let job = &track.job;
        let texts = [
            view.name(job),
            view.user(job.uid).into(),
            view.state(track),
            job.nodes.to_string(),
            rate(Some(job.bytes_per_s)),
        ];
        let sizes = [job.bytes_written, job.bytes_read].map(|it| Bytes::from(it).to_string());
        [&texts[..], &sizes, &[Some(job.wait_s), job.forecast().period_s, next_in(job)].map(time)]
            .concat()
    };
    let headings =
        ["JOB", "USER", "STATE", "NODES", "RATE", "WRITTEN", "READ", "WAITED", "PERIOD", "NEXT IN"];
    let links =
        tracks.iter().take(MOST_ROWS).map(|track| format!("/job/{}", track.job.id)).collect();
    let note = match tracks.len() {
        0 if view.filter.is_empty() => "Start one with: ebbtide run -- ./app".into(),
        0 => "No running job matches the filter.".into(),
        all if all > MOST_ROWS => {
            format!("The first {MOST_ROWS} of {all}; filter or sort to see others.")
        }
        _ => String::new(),
    };
    Block::Table(
        "Jobs".into(),
        Table { links, ..Table::new(&headings, 3, tracks.iter().take(MOST_ROWS).map(row)) },
        note,
    )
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
    let named = monitor
        .tracks
        .values()
        .filter(|it| it.life.end > monitor.at - view.window)
        .map(|it| (view.name(&it.job), it));
    let matches = |(name, track): &(String, &JobTimeline)| {
        [name, view.user(track.job.uid), &track.job.state]
            .iter()
            .any(|it| it.to_lowercase().contains(&filter))
    };
    let mut named = Vec::from_iter(named.filter(matches));
    let recent = Vec::from_iter(named.iter().map(|(_, track)| *track));
    named.sort_by(|a, b| view.order.compare((&a.0, &a.1.job), (&b.0, &b.1.job)));
    let running = Vec::from_iter(
        named.into_iter().map(|(_, track)| track).filter(|it| monitor.is_running(it)),
    );
    let mut blocks = vec![figures(view), view.bandwidth(&recent)];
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
    let filesystem = |it: &FilesystemStatus| {
        vec![it.path.clone(), it.state.clone(), rate(Some(it.bytes_per_s)), rate(capacity(it))]
    };
    let filesystems = Table::new(
        &["FILE SYSTEM", "STATE", "RATE", "BANDWIDTH"],
        2,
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
    view.page(finding(view), blocks)
}
