//! The charts that several reports share.

use std::ops::Range;

use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Series, Shape, Unit};

/// Each job has a rate for each of the equal steps of `time`. Those that move most are named.
pub fn bandwidth(
    name: &str,
    title: &str,
    time: Axis,
    mut jobs: Vec<(String, Vec<f64>)>,
    limit: Option<f64>,
) -> Chart {
    let Range { start, end } = time.covers.clone().unwrap_or_default();
    let step = (end - start) / jobs.first().map_or(1, |(_, rates)| rates.len()) as f64;
    jobs.retain(|(_, rates)| rates.iter().any(|rate| *rate > 0.0));
    let mut totals = Vec::from_iter(jobs.iter().map(|(_, rates)| rates.iter().sum::<f64>()));
    totals.sort_by(|a, b| b.total_cmp(a));
    let (least, mut room) =
        (totals.get(Colour::TURNS.len() - 1).copied().unwrap_or(0.0), Colour::TURNS.len());
    // They keep their order, and so mostly their colours from one chart to the next.
    let others = Vec::from_iter(jobs.extract_if(.., |(_, rates)| {
        let is_named = room > 0 && rates.iter().sum::<f64>() >= least;
        room -= usize::from(is_named);
        !is_named
    }));
    let named = jobs
        .iter()
        .zip(Colour::TURNS)
        .map(|((name, rates), colour)| Series::stack(name, colour, start, step, rates));
    let sum = |index: usize| others.iter().map(|(_, rates)| rates[index]).sum();
    let rest = Vec::from_iter((0..others.first().map_or(0, |(_, rates)| rates.len())).map(sum));
    let rest = Series::stack(&format!("{} more", others.len()), Colour::Grey, start, step, &rest);
    let limit = limit.map(|limit| Series::bound("the storage's bandwidth", Shape::Level, limit));
    Chart::new(name, title, time, Axis::bandwidth(), named.chain([rest]).chain(limit))
}

/// Adds a rate that lasts for `stretch` to the means over the equal steps of `time`.
pub fn spread(means: &mut [f64], time: &Range<f64>, stretch: Range<f64>, rate: f64) {
    let per_second = means.len() as f64 / (time.end - time.start);
    let [from, to] = [stretch.start, stretch.end]
        .map(|it| ((it - time.start) * per_second).clamp(0.0, means.len() as f64));
    for (index, mean) in means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
        *mean += rate * (to.min(index as f64 + 1.0) - from.max(index as f64));
    }
}

/// Of computing, waiting and I/O. Their heights differ, so that they read without colour too.
pub fn states([computing, waiting, moving]: [Vec<Mark>; 3]) -> [Series; 3] {
    [
        Series::new("computing", Colour::Grey, Shape::Bars(0.2), computing),
        Series::new("waiting", Colour::Orange, Shape::Bars(0.5), waiting),
        Series::new("I/O", Colour::Blue, Shape::Bars(0.8), moving),
    ]
}

/// Points are at a dilation and an efficiency.
pub fn trade_off(
    name: &str,
    mut series: Vec<Series>,
    efficiency_bound: f64,
    dilation_floor: f64,
) -> Block {
    series.push(Series::bound("the most efficiency possible", Shape::Level, efficiency_bound));
    series.push(Series::bound("the least dilation possible", Shape::Upright, dilation_floor));
    let x = Axis::new("Max dilation, × time alone", Unit::Plain);
    let y = Axis::new("System efficiency, share", Unit::Plain);
    let chart = Chart::new(name, "Efficiency against dilation", x, y, series);
    Block::Chart(
        chart,
        "Up and to the left is better. Nothing can lie beyond the dashed lines.".into(),
    )
}

/// Each job has a name, and how many times as long as alone it takes before and after.
pub fn slowdowns(name: &str, label: &str, after: &str, jobs: &[(&str, f64, f64)]) -> Chart {
    let lanes = || jobs.iter().zip((0..).map(f64::from));
    let changes = lanes()
        .map(|((_, before, after), lane)| Mark::over(before.min(*after)..before.max(*after), lane));
    let series = [
        Series::new("the change", Colour::Grey, Shape::Bars(0.15), changes),
        Series::new(
            "uncoordinated",
            Colour::Red,
            Shape::Rings,
            lanes().map(|(job, lane)| Mark::at(job.1, lane)),
        ),
        Series::new(
            after,
            Colour::Blue,
            Shape::Dots,
            lanes().map(|(job, lane)| Mark::at(job.2, lane)),
        ),
        Series::bound("alone", Shape::Upright, 1.0),
    ];
    let y = Axis::lanes(jobs.iter().map(|job| job.0.into()));
    Chart::new(
        name,
        &format!(
            "Each job's {}, before and after",
            label.split(',').next().unwrap_or_default().to_lowercase()
        ),
        Axis::new(label, Unit::Plain),
        y,
        series,
    )
}
