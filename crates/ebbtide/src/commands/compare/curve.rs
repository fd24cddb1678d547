//! A sweep over a number, as curves against it.

use ebbtide_sim::sweep::{Dimension, Estimate, Inputs, Row};
use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Series, Shape, Unit};

const FEWEST_POINTS: usize = 3;
const MOST_CURVES: usize = 8;

/// The rows that differ only in the swept number, and in their policy.
pub struct Curve<'a> {
    /// The other keys' values.
    pub title: String,
    pub axis: usize,
    /// A row for each policy, by rising number.
    pub points: Vec<(f64, &'a [Row<'a>])>,
    unit: Unit,
}

/// Against the key with most numbers. There are none if no key has enough.
pub fn curves<'a>(inputs: &Inputs, rows: &'a [Row<'a>]) -> Vec<Curve<'a>> {
    let numeric = inputs.vary.iter().enumerate().filter_map(|(at, it)| Some((at, it.numbers()?)));
    let longest = numeric.rev().max_by_key(|(_, (_, numbers))| numbers.len());
    let Some((axis, (dimension, numbers))) = longest.filter(|it| it.1.1.len() >= FEWEST_POINTS)
    else {
        return Vec::new();
    };
    let unit = match dimension {
        Dimension::Plain => Unit::Plain,
        Dimension::Time => Unit::Seconds,
        Dimension::Size => Unit::Bytes,
        Dimension::Rate => Unit::BytesPerSecond,
    };
    let faster: usize = inputs.vary[axis + 1..].iter().map(|it| it.values.len()).product();
    let mut curves = Vec::<Curve>::new();
    for (index, group) in rows.chunks(inputs.policies.len().max(1)).enumerate() {
        let curve = index / faster / numbers.len() * faster + index % faster;
        if curve == curves.len() {
            let others =
                inputs.vary.iter().zip(&group[0].values).enumerate().filter(|it| it.0 != axis);
            let title =
                Vec::from_iter(others.map(|(_, (it, value))| format!("{} = {value}", it.key)));
            curves.push(Curve { title: title.join(", "), axis, points: Vec::new(), unit });
        }
        curves[curve].points.push((numbers[index / faster % numbers.len()], group));
    }
    curves.iter_mut().for_each(|it| it.points.sort_by(|a, b| a.0.total_cmp(&b.0)));
    curves
}

impl Curve<'_> {
    fn chart(&self, inputs: &Inputs, name: &str, figure: &str, label: &str) -> Chart {
        let mut series = Vec::new();
        for (index, policy) in inputs.policies.iter().enumerate() {
            let colour = Colour::TURNS[index % Colour::TURNS.len()];
            let shape = if index < Colour::TURNS.len() { Shape::Line } else { Shape::Dashes };
            let marks = |side: f64| {
                self.points.iter().map(move |(at, rows)| {
                    let Estimate { mean, ci95, .. } = rows[index].figures[figure];
                    Mark::at(*at, mean + side * ci95.unwrap_or(0.0))
                })
            };
            if inputs.seeds > 1 {
                let edge = marks(1.0).chain(marks(-1.0).rev());
                series.insert(
                    0,
                    Series::new(&format!("{policy}, 95% confidence"), colour, Shape::Band, edge),
                );
            }
            series.push(Series::new(policy, colour, shape, marks(0.0)));
        }
        let key = &inputs.vary[self.axis].key;
        let with =
            if self.title.is_empty() { String::new() } else { format!(", with {}", self.title) };
        let title = format!("{label} against {key}{with}");
        let [least, middle, most] =
            [0, (self.points.len() - 1) / 2, self.points.len() - 1].map(|it| self.points[it].0);
        let is_log = least > 0.0 && middle - least < (most - least) / 4.0;
        Chart::new(
            name,
            &title,
            Axis { is_log, ..Axis::new(key, self.unit) },
            Axis::new(label, Unit::Plain),
            series,
        )
    }
}

pub fn charts(inputs: &Inputs, curves: &[Curve]) -> Vec<Block> {
    let figures = [
        ("gain", "efficiency_vs_none", "Efficiency ÷ that of none"),
        ("efficiency", "system_efficiency", "System efficiency"),
        ("dilation", "max_dilation", "Max dilation"),
    ];
    let note = if inputs.seeds > 1 {
        "Lines are means, and bands their 95% confidence intervals."
    } else {
        ""
    };
    let each = curves.iter().take(MOST_CURVES).zip(1..).flat_map(|(curve, number)| {
        figures.map(|(name, figure, label)| {
            let name = if curves.len() > 1 { format!("{name}-{number}") } else { name.into() };
            Block::Chart(curve.chart(inputs, &name, figure, label), note.into())
        })
    });
    each.collect()
}
