//! A job's page.

use ebbtide_core::{Bytes, Seconds};
use ebbtide_history::PastJob;
use ebbtide_views::{Block, Page, Table};

use super::view::View;
use crate::output::jobs::{next_in, rate, time};
use crate::output::{date, signed_time};

const MOST_ROWS: usize = 20;

pub fn page(view: &View, id: u64) -> Page {
    let Some(track) = view.monitor.tracks.get(&id) else {
        let advice = vec!["`ebbtide history` lists finished jobs.".into()];
        return view.page(
            "No such job has run in the last ten minutes.".into(),
            vec![Block::Text("Where to look".into(), advice)],
        );
    };
    let (job, recent_savings) = (&track.job, view.recent_savings.as_deref());
    let saved =
        recent_savings.and_then(|it| it.report.jobs.iter().find(|line| line.running == Some(id)));
    let rhythm = job
        .forecast()
        .phase_bytes
        .zip(next_in(job))
        .map(|(bytes, at)| format!("{} next in {}", Bytes(bytes), Seconds(at)));
    let mut figures = vec![
        ["Rate".into(), rate(Some(job.bytes_per_s)), format!("nodes: {}", job.nodes)],
        [
            "Written".into(),
            Bytes::from(job.bytes_written).to_string(),
            format!("and {} read", Bytes::from(job.bytes_read)),
        ],
        [
            "Period".into(),
            time(job.forecast().period_s),
            rhythm.unwrap_or("no phase is foreseen".into()),
        ],
        ["Delay imposed".into(), time(Some(job.wait_s)), "over its whole run".into()],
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
    let spans = Vec::from_iter(track.spans.iter().filter(|it| it.reason.is_some()));
    let waits = spans
        .chunk_by(|a, b| a.time.end == b.time.start && a.reason == b.reason)
        .rev()
        .take(MOST_ROWS)
        .map(|run| {
            let (from, to) = (run[0].time.start, run[run.len() - 1].time.end);
            let why = run[0].reason.as_ref().map_or(String::new(), |it| view.reason(it));
            vec![
                date(ebbtide_host::wall_clock().0 - (ebbtide_host::now().0 - from)),
                why,
                time(Some(to - from)),
            ]
        });
    let waits = Table::new(&["FROM", "WHY", "FOR"], 2, waits);
    let note = match waits.rows.len() {
        0 => "It has not been seen to wait.".into(),
        _ => format!(
            "The latest first. Turns are given by the policy {}.",
            view.monitor.status.policy
        ),
    };
    let mut blocks = vec![
        Block::Figures(figures),
        view.timeline(&[track], String::new()),
        view.bandwidth(&[track]),
        Block::Table("Waits".into(), waits, note),
    ];
    if view.viewer.knows(job.uid) {
        let runs = recent_savings
            .iter()
            .flat_map(|it| it.finished.iter().rev())
            .filter(|it| (it.uid, &it.name) == (job.uid, &job.name));
        let row = |it: &PastJob| {
            vec![
                date(it.started_at_s),
                time(Some(it.wall_s)),
                Bytes::from(it.bytes_written).to_string(),
                time(Some(it.wait_s)),
                time(it.period_s),
            ]
        };
        let runs = Table::new(
            &["STARTED", "TOOK", "WRITTEN", "WAITED", "PERIOD"],
            1,
            runs.take(MOST_ROWS).map(row),
        );
        let note = if runs.rows.is_empty() {
            "None by this name in the last day."
        } else {
            "By this name, in the last day."
        };
        blocks.push(Block::Table("Finished runs".into(), runs, note.into()));
    }
    let verb = if view.monitor.is_running(track) { "is" } else { "has" };
    view.page(format!("{} {verb} {}.", view.name(job), view.state(track)), blocks)
}
