//! A job's page.

use ebbtide_core::{Bytes, Seconds};
use ebbtide_history::PastJob;
use ebbtide_views::{Block, Page, Table};
use ebbtide_wire::{CallCounts, CallTotals, Owned, SIZE_CLASSES, Usage, size_bound};

use super::monitor::JobTimeline;
use super::past::Run;
use super::view::View;
use crate::output::jobs::{doing, next_in, rate, time};
use crate::output::owners;
use crate::output::{count, date, signed_time};

const MOST_ROWS: usize = 20;

/// The monitor has the track of a job that has run lately, and the daemon or its history the whole run.
pub fn page(view: &View, track: Option<&JobTimeline>, run: Option<&Run>) -> Page {
    let running = track.filter(|track| view.monitor.is_running(track));
    let record = run.map(|run| &run.job);
    let (mut blocks, finding) = match (running, record, track) {
        (Some(track), ..) => (
            live_figures(view, track),
            format!("{} is {}.", view.name(&track.job), doing(&view.state(track))),
        ),
        (_, Some(job), _) => {
            let name = if view.viewer.knows(job.uid) { &job.name } else { "Another user's job" };
            (vec![final_figures(job)], format!("{name} has ended, at {}.", date(job.ended_at_s())))
        }
        (.., Some(track)) => (Vec::new(), format!("{} has ended.", view.name(&track.job))),
        _ => {
            let causes = "It may be older than the history keeps, or on its way back after a restart of the daemon.";
            (
                vec![Block::Text("Why that may be".into(), vec![causes.into()])],
                "This job is neither running nor on record.".into(),
            )
        }
    };
    let own = run.filter(|run| view.viewer.knows(run.job.uid));
    blocks.extend(own.into_iter().flat_map(|run| [identity(&run.job), findings(&run.job)]));
    if let Some(track) = track {
        blocks.extend([
            view.timeline(&[track], String::new()),
            view.bandwidth(&[track]),
            waits(view, track),
        ]);
    }
    if let Some(Run { job, alike }) = own {
        blocks.extend(job.usage.iter().flat_map(usage));
        blocks.push(other_runs(alike));
    }
    view.page(finding, blocks)
}

fn live_figures(view: &View, track: &JobTimeline) -> Vec<Block> {
    let (job, savings) = (&track.job, view.recent_savings.as_deref());
    let saved =
        savings.and_then(|it| it.report.jobs.iter().find(|line| line.running == Some(job.id)));
    let rhythm = job.forecast().phase_bytes.zip(next_in(job));
    let rhythm = rhythm.map(|(bytes, at)| format!("{} next in {}", Bytes(bytes), Seconds(at)));
    let mut figures = vec![
        [
            "Rate".into(),
            rate(Some(job.bytes_per_s)),
            format!("and {} calls a second", count(job.calls_per_s)),
        ],
        moved(job.bytes_written, job.bytes_read),
        [
            "Period".into(),
            time(job.forecast().period_s),
            rhythm.unwrap_or("no phase is foreseen".into()),
        ],
        lost(job.lost_s, job.wait_s),
        [
            "I/O time saved".into(),
            saved.map_or("-".into(), |it| signed_time(it.saved_s)),
            "estimated".into(),
        ],
    ];
    figures.extend(
        job.malleable
            .map(|it| ["Size".into(), it.size.to_string(), format!("its own is {}", it.own_size)]),
    );
    figures.extend((job.limited_s > 0.0).then(|| {
        ["Slowed on purpose".into(), time(Some(job.limited_s)), "by caps, shares and brakes".into()]
    }));
    figures.extend((job.absorbed_bytes > 0).then(|| {
        [
            "Pending".into(),
            Bytes::from(job.pending_bytes).to_string(),
            format!("of {} written behind", Bytes::from(job.absorbed_bytes)),
        ]
    }));
    let limits = view.shown(job).limits;
    let limits = (!limits.is_empty()).then(|| Block::Text("Why it is limited".into(), limits));
    [Block::Figures(figures)].into_iter().chain(limits).collect()
}

fn moved(written: u64, read: u64) -> [String; 3] {
    ["Written".into(), Bytes::from(written).to_string(), format!("and {} read", Bytes::from(read))]
}

fn lost(lost_s: f64, wait_s: f64) -> [String; 3] {
    [
        "Lost to other jobs".into(),
        time(Some(lost_s)),
        format!("it was held back for {}", Seconds(wait_s)),
    ]
}

fn final_figures(job: &PastJob) -> Block {
    let exit = job
        .exit_code
        .map_or("its exit code is not known".into(), |code| format!("exit code {code}"));
    Block::Figures(vec![
        ["Took".into(), time(Some(job.wall_s)), exit],
        moved(job.bytes_written, job.bytes_read),
        ["I/O time".into(), time(Some(job.io_s)), format!("in {} calls", count(job.calls as f64))],
        lost(job.lost_s, job.wait_s),
    ])
}

fn identity(job: &PastJob) -> Block {
    let mut cells = owners::cells(job, 1);
    cells[3].clone_from(&job.owner().node_list);
    let headings = [&owners::HEADINGS[..], &["STARTED"]].concat();
    let table = Table::new(&headings, 5, [[&cells[..], &[date(job.started_at_s)]].concat()]);
    Block::Table("Whose it is".into(), table.without_empty(&headings), String::new())
}

fn findings(job: &PastJob) -> Block {
    let rows = job
        .findings
        .iter()
        .map(|it| vec![it.code.clone(), it.advice.clone(), time(Some(it.lost_s))]);
    let note = if job.findings.is_empty() { "Nothing in its I/O needs changing." } else { "" };
    Block::Table(
        "Findings".into(),
        Table::new(&["FINDING", "WHAT TO CHANGE", "LOST"], 2, rows),
        note.into(),
    )
}

fn usage(usage: &Usage) -> Vec<Block> {
    let sum =
        |of: fn(&CallTotals) -> f64| CallCounts::of([usage], |sum: f64, it| sum + of(it)).named();
    let (calls, served, times) =
        (sum(|it| it.calls as f64), sum(|it| it.server_calls as f64), sum(|it| it.job_s));
    let kinds = (0..calls.len()).filter(|kind| calls[*kind].1 > 0.0);
    let kinds = kinds.map(|it| {
        vec![calls[it].0.into(), count(calls[it].1), count(served[it].1), time(Some(times[it].1))]
    });
    let sizes = (0..SIZE_CLASSES).filter_map(|class| {
        let counts = usage.transfers().map(|it| it.sizes.get(class).copied().unwrap_or(0));
        let (word, bound) =
            if class + 1 < SIZE_CLASSES { ("under", class) } else { ("from", class - 1) };
        let name = format!("{word} {}", Bytes::from(size_bound(bound)));
        (counts != [0, 0])
            .then(|| [name].into_iter().chain(counts.map(|it| count(it as f64))).collect())
    });
    let directories =
        usage.directories.iter().map(|it| vec![it.path.clone(), count(it.calls as f64)]);
    let tables = [
        ("Calls", Table::new(&["KIND", "CALLS", "REACHED A SERVER", "TIME"], 1, kinds), ""),
        ("Sizes of calls", Table::new(&["SIZE", "READS", "WRITES"], 1, sizes), ""),
        (
            "Busiest directories",
            Table::new(&["DIRECTORY", "CALLS"], 1, directories),
            "Estimated from a sample.",
        ),
    ];
    let shown = tables.into_iter().filter(|it| !it.1.rows.is_empty());
    shown
        .map(|(title, table, note)| {
            Block::Table(format!("{title} on {}", usage.filesystem), table, note.into())
        })
        .collect()
}

fn waits(view: &View, track: &JobTimeline) -> Block {
    let spans = Vec::from_iter(track.spans.iter().filter(|it| it.reason.is_some()));
    let runs = spans.chunk_by(|a, b| a.time.end == b.time.start && a.reason == b.reason);
    let waits = runs.rev().take(MOST_ROWS).map(|run| {
        let from = ebbtide_host::wall_clock().0 - (ebbtide_host::now().0 - run[0].time.start);
        let why = run[0].reason.as_ref().map_or(String::new(), |it| view.reason(it));
        vec![date(from), why, time(Some(run.iter().map(|span| span.waited).sum()))]
    });
    let waits = Table::new(&["FROM", "WHY", "FOR"], 2, waits);
    let note = match waits.rows.len() {
        0 => "It has not been seen to wait.".into(),
        _ => format!(
            "The latest first. Turns are given by the policy {}.",
            view.monitor.status.policy
        ),
    };
    Block::Table("Waits".into(), waits, note)
}

fn other_runs(runs: &[PastJob]) -> Block {
    let row = |it: &PastJob| {
        let times = [Some(it.wall_s), Some(it.wait_s), Some(it.lost_s), it.period_s].map(time);
        [date(it.started_at_s), Bytes::from(it.bytes_written).to_string()]
            .into_iter()
            .chain(times)
            .collect()
    };
    let table = Table::new(
        &["STARTED", "WRITTEN", "TOOK", "WAITED", "LOST", "PERIOD"],
        1,
        runs.iter().rev().map(row),
    );
    let links = runs.iter().rev().map(|it| format!("/job/{}", it.owner().link)).collect();
    let note = if runs.is_empty() {
        "None by this name in the last day."
    } else {
        "By this name, in the last day."
    };
    Block::Table("Finished runs".into(), Table { links, ..table }, note.into())
}
