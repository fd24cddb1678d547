//! What a chart shows, in seconds and bytes.

use std::ops::Range;

/// Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    Blue = 0x0072B2,
    Orange = 0xE69F00,
    Green = 0x009E73,
    Pink = 0xCC79A7,
    Sky = 0x56B4E9,
    Red = 0xD55E00,
    Yellow = 0xF0E442,
    Grey = 0xB8BEC6,
    /// That of text, which a dark page turns light.
    Ink = 0x1C2530,
}

impl Colour {
    /// For one job after another.
    pub const TURNS: [Self; 7] =
        [Self::Blue, Self::Orange, Self::Green, Self::Pink, Self::Sky, Self::Red, Self::Yellow];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    BytesPerSecond,
    Bytes,
    /// The label names the unit, after a comma.
    #[default]
    Plain,
}

#[derive(Clone, Debug, Default)]
pub struct Axis {
    pub label: String,
    pub unit: Unit,
    /// On a log scale whatever its unit. All values are above zero.
    pub is_log: bool,
    /// It covers at least this.
    pub covers: Option<Range<f64>>,
    /// If there are any, values are indexes of these, from the top down.
    pub lanes: Vec<String>,
}

impl Axis {
    pub fn new(label: &str, unit: Unit) -> Self {
        Self { label: label.into(), unit, ..Self::default() }
    }

    pub fn time(label: &str, covers: Range<f64>) -> Self {
        Self { covers: Some(covers), ..Self::new(label, Unit::Seconds) }
    }

    pub fn bandwidth() -> Self {
        Self { covers: Some(0.0..1.0), ..Self::new("Bandwidth", Unit::BytesPerSecond) }
    }

    pub fn lanes(names: impl IntoIterator<Item = String>) -> Self {
        Self { label: "Job".into(), lanes: names.into_iter().collect(), ..Self::default() }
    }

    fn heading(&self) -> String {
        let unit = ["_s", "_bytes_per_s", "_bytes", ""][self.unit as usize];
        let words = self.label.split(['(', ',']).next().unwrap_or_default().split_whitespace();
        Vec::from_iter(words).join("_").to_lowercase() + unit
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Line,
    Dashes,
    /// On top of the earlier such series, all of which have marks for the same stretches.
    Stack,
    Dots,
    Rings,
    /// In a lane, with this share of its height.
    Bars(f64),
    Outlines,
    /// A dashed line across the chart at the mark's x, or at its y.
    Upright,
    Level,
    /// A pale area whose marks go round its edge. It has no key.
    Band,
}

#[derive(Clone, Debug, Default)]
pub struct Mark {
    pub x: f64,
    /// Where a stretch ends; for a point, the same as `x`.
    pub until: f64,
    pub y: f64,
    /// Written beside a point, and shown on pointing at a bar.
    pub label: String,
}

impl Mark {
    pub fn at(x: f64, y: f64) -> Self {
        Self::over(x..x, y)
    }

    pub fn over(stretch: Range<f64>, y: f64) -> Self {
        Self { x: stretch.start, until: stretch.end, y, label: String::new() }
    }

    #[must_use]
    pub fn named(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    pub colour: Colour,
    pub shape: Shape,
    pub marks: Vec<Mark>,
}

impl Series {
    /// Marks that are not finite are left out.
    pub fn new(
        name: &str,
        colour: Colour,
        shape: Shape,
        marks: impl IntoIterator<Item = Mark>,
    ) -> Self {
        let is_finite = |mark: &Mark| (mark.x + mark.until + mark.y).is_finite();
        Self {
            name: name.into(),
            colour,
            shape,
            marks: marks.into_iter().filter(is_finite).collect(),
        }
    }

    /// Each of `values` lasts for `step`, and the first starts at `from`.
    pub fn stack(name: &str, colour: Colour, from: f64, step: f64, values: &[f64]) -> Self {
        let at = |index: usize| from + step * index as f64;
        let marks = values
            .iter()
            .enumerate()
            .map(|(index, value)| Mark::over(at(index)..at(index + 1), *value));
        Self::new(name, colour, Shape::Stack, marks)
    }

    pub fn bound(name: &str, shape: Shape, value: f64) -> Self {
        Self::new(name, Colour::Ink, shape, [Mark::at(value, value)])
    }
}

#[derive(Clone, Debug)]
pub struct Chart {
    /// For its files.
    pub name: String,
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
}

impl Chart {
    pub fn new(
        name: &str,
        title: &str,
        x: Axis,
        y: Axis,
        series: impl IntoIterator<Item = Series>,
    ) -> Self {
        let series = series.into_iter().filter(|it| !it.marks.is_empty()).collect();
        Self { name: name.into(), title: title.into(), x, y, series }
    }

    /// Its data: headings, and then a row for each mark. `text` makes a name safe for a cell.
    pub fn rows(&self, text: impl Fn(&str) -> String) -> Vec<[String; 5]> {
        let x = self.x.heading();
        let headings =
            ["series".into(), "label".into(), x.clone(), format!("until_{x}"), self.y.heading()];
        let row = |series: &Series, mark: &Mark| {
            let unless =
                |is_moot: bool, value: f64| if is_moot { String::new() } else { value.to_string() };
            let (is_level, is_upright) =
                (series.shape == Shape::Level, series.shape == Shape::Upright);
            let lane = self.y.lanes.get(mark.y as usize).filter(|_| !is_upright);
            let y = lane.map_or(unless(is_upright, mark.y), |name| text(name));
            [
                text(&series.name),
                text(&mark.label),
                unless(is_level, mark.x),
                unless(mark.until == mark.x, mark.until),
                y,
            ]
        };
        let rows =
            self.series.iter().flat_map(|series| series.marks.iter().map(|mark| row(series, mark)));
        [headings].into_iter().chain(rows).collect()
    }
}
