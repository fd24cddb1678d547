//! The demo as a report.

use ebbtide_core::Seconds;
use ebbtide_views::{Axis, Block, Page};

use super::report::{JobReport, SceneReport};
use crate::output::charts::{bandwidth, slowdowns};
use crate::output::export::record;

const STEPS: usize = 60;

/// `others` are scenes that have only words, with their titles.
pub fn page(storage: &str, scenes: &[SceneReport], others: Option<(&str, String)>) -> Page {
    let mut blocks = Vec::new();
    for (scene, number) in scenes.iter().zip(1..) {
        let span =
            scene.runs.iter().flatten().map(|track| track.end).fold(Seconds::ZERO, Seconds::max);
        let step = span / STEPS as f64;
        blocks.push(Block::Table(
            scene.title.into(),
            scene.table(),
            scene.landed().unwrap_or_default(),
        ));
        let captions = [("uncoordinated", "Uncoordinated"), ("scheduled", "Under Ebbtide")];
        for ((name, title), tracks) in captions.into_iter().zip(&scene.runs) {
            let rates = scene.jobs.iter().zip(tracks).map(|(job, track)| {
                let by = |index: usize| track.written_by(step * index as f64);
                (
                    job.name.into(),
                    Vec::from_iter((0..STEPS).map(|it| ((by(it + 1) - by(it)) / step).0)),
                )
            });
            let chart = bandwidth(
                &format!("scene-{number}-{name}"),
                title,
                Axis::time("Time", 0.0..span.0),
                rates.collect(),
                None,
            );
            blocks.push(Block::Chart(chart, String::new()));
        }
        let jobs =
            Vec::from_iter(scene.jobs.iter().map(|it| {
                (it.name, it.uncoordinated_s / it.alone_s, it.coordinated_s / it.alone_s)
            }));
        let chart = slowdowns(
            &format!("scene-{number}-slowdown"),
            "I/O time, × time alone",
            "under Ebbtide",
            &jobs,
        );
        blocks.push(Block::Chart(chart, String::new()));
    }
    let slowed = |job: &&JobReport| job.uncoordinated_s / job.alone_s;
    let worst =
        scenes.iter().flat_map(|scene| &scene.jobs).max_by(|a, b| slowed(a).total_cmp(&slowed(b)));
    let finding = worst.map_or("Two malleable jobs ran uncoordinated, and then under Ebbtide.".into(), |job| {
        let after = job.coordinated_s / job.alone_s;
        format!("The I/O of job “{}” took {:.1}× its time alone when uncoordinated, and {after:.1}× under Ebbtide.", job.name, slowed(&job))
    });
    blocks.extend(
        others.map(|(title, text)| {
            Block::Code(title.into(), console::strip_ansi_codes(&text).into())
        }),
    );
    Page {
        title: "Demo".into(),
        finding,
        blocks,
        record: format!("Real processes wrote to {storage}. {}", record("Measured")),
    }
}
