//! Charts of file systems' load over a past period.

use std::collections::BTreeMap;
use std::ops::Range;

use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Series, Shape, Unit};
use ebbtide_wire::LoadRecord;

use super::charts::bandwidth;
use super::date;

/// The period is drawn in this many equal steps, and its times count from `origin`.
pub fn charts(records: &[LoadRecord], period: Range<f64>, origin: f64, steps: u32) -> Vec<Block> {
    let step = (period.end - period.start) / f64::from(steps);
    let mut sums = BTreeMap::<&str, Vec<LoadRecord>>::new();
    for record in records {
        let all = sums
            .entry(record.path())
            .or_insert_with(|| vec![LoadRecord::default(); steps as usize]);
        let index = ((record.from_s - period.start) / step) as usize;
        all[index.min(steps as usize - 1)].add(LoadRecord { diagnosis: None, ..*record });
    }
    let time = || {
        Axis::time(
            &format!("Time from {}", date(origin)),
            period.start - origin..period.end - origin,
        )
    };
    let rates =
        |of: &dyn Fn(&LoadRecord) -> f64| {
            Vec::from_iter(sums.iter().map(|(path, all)| {
                (path.to_string(), all.iter().map(|it| of(it) / step).collect())
            }))
        };
    let plain = |chart: Chart, label| Chart {
        y: Axis { covers: Some(0.0..0.0), ..Axis::new(label, Unit::Plain) },
        ..chart
    };
    let latency = sums.iter().zip(Colour::TURNS).map(|((path, all), colour)| {
        let served = all.iter().zip(0..).filter(|(it, _)| it.server_calls > 0.0);
        let mark = |(it, index): (&LoadRecord, u32)| {
            Mark::at(
                period.start - origin + (f64::from(index) + 0.5) * step,
                it.server_s / it.server_calls,
            )
        };
        Series::new(path, colour, Shape::Dots, served.map(mark))
    });
    let latency_axis = Axis { covers: Some(0.0..0.0), ..Axis::new("Latency", Unit::Seconds) };
    let charts = [
        (
            bandwidth(
                "load",
                "Bandwidth",
                time(),
                rates(&|it| it.bytes_read + it.bytes_written),
                None,
            ),
            "With what caches served.",
        ),
        (
            plain(
                bandwidth("calls", "Calls", time(), rates(&|it| it.calls), None),
                "Calls, each second",
            ),
            "",
        ),
        (
            Chart::new("latency", "Latency", time(), latency_axis, latency),
            "The mean of the small calls that reached a server.",
        ),
        (
            plain(
                bandwidth("lost", "Time lost", time(), rates(&|it| it.lost_s), None),
                "Lost, jobs' worth",
            ),
            "Two jobs that each lose half their time count as one.",
        ),
    ];
    let drawn = charts.into_iter().filter(|(chart, _)| !chart.series.is_empty());
    drawn.map(|(chart, note)| Block::Chart(chart, note.into())).collect()
}
