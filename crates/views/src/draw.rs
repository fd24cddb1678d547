//! Draws a chart as SVG.

use std::error::Error;
use std::ops::Range;

use ebbtide_core::text::printable;
use maud::html;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::{Axis, Chart, Colour, Series, Shape, Unit};

const WIDTH: i32 = 960;
const PLOT_HEIGHT: i32 = 230;
const LANE_HEIGHT: i32 = 20;
/// Of a character, about.
const LETTER: i32 = 7;
const LONGEST_NAME: usize = 22;
const GRID: RGBColor = RGBColor(0xE3, 0xE7, 0xEC);

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;
type Point = (i32, i32);

fn rgb(colour: Colour) -> RGBColor {
    let [_, red, green, blue] = (colour as u32).to_be_bytes();
    RGBColor(red, green, blue)
}

fn font() -> TextStyle<'static> {
    // Plotters makes its sizes a fifth smaller.
    TextStyle::from(("sans-serif", 16).into_font()).color(&RGBColor(0x1C, 0x25, 0x30))
}

fn write(canvas: &Canvas, text: &str, at: Point, side: HPos) -> Drawn {
    Ok(canvas.draw_text(text, &font().pos(Pos::new(side, VPos::Center)), at)?)
}

fn short(name: &str, most: usize) -> String {
    let name = printable(name).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    if name.chars().count() > most {
        // Names that differ often do so at their ends.
        let (letters, end) = (Vec::from_iter(name.chars()), (most - 1) / 2);
        letters[..most - 1 - end]
            .iter()
            .chain(&['…'])
            .chain(&letters[letters.len() - end..])
            .collect()
    } else {
        name
    }
}

fn width_of(text: &str) -> i32 {
    text.chars().count() as i32 * LETTER
}

/// How an axis's values become its numbers.
struct Scale {
    label: String,
    divisor: f64,
    is_log: bool,
    range: Range<f64>,
}

impl Scale {
    fn new(axis: &Axis, values: impl Iterator<Item = f64>, pads: bool) -> Self {
        let covered = axis.covers.iter().flat_map(|it| [it.start, it.end]);
        let (least, most) = values
            .chain(covered)
            .fold((f64::MAX, f64::MIN), |all, it| (all.0.min(it), all.1.max(it)));
        let (least, most) = if least <= most { (least, most) } else { (0.0, 1.0) };
        let units: &[(&str, f64, f64)] = match axis.unit {
            Unit::Seconds => &[
                ("ms", 1e-3, 0.0),
                ("s", 1.0, 0.5),
                ("min", 60.0, 600.0),
                ("h", 3600.0, 2e4),
                ("days", 86_400.0, 5e5),
            ],
            Unit::BytesPerSecond => &[
                ("KiB/s", 1024.0, 0.0),
                ("MiB/s", 1_048_576.0, 2e6),
                ("GiB/s", 1_073_741_824.0, 2e9),
                ("TiB/s", 1_099_511_627_776.0, 2e12),
            ],
            Unit::Bytes => {
                &[("kB", 1e3, 0.0), ("MB", 1e6, 2e6), ("GB", 1e9, 2e9), ("TB", 1e12, 2e12)]
            }
            Unit::Plain => &[],
        };
        let unit = units.iter().rfind(|(.., from)| most - least >= *from);
        let is_log = axis.is_log || (unit.is_none() && least > 0.0 && most > least * 20.0);
        let (name, plain) =
            axis.label.split_once(", ").filter(|_| unit.is_none()).unwrap_or((&axis.label, ""));
        let notes = [unit.map_or(plain, |it| it.0), if is_log { "log scale" } else { "" }];
        let notes = Vec::from_iter(notes.into_iter().filter(|it| !it.is_empty())).join(", ");
        let label = if notes.is_empty() { name.into() } else { format!("{name} ({notes})") };
        let mut scale =
            Self { label, divisor: unit.map_or(1.0, |it| it.1), is_log, range: 0.0..1.0 };
        let (low, high) = (scale.of(least), scale.of(most));
        let room = if high - low > high.abs() * 1e-9 {
            (high - low) * 0.06
        } else {
            (high.abs() * 0.01).max(1e-3)
        };
        let room = if pads || high - low <= high.abs() * 1e-9 { room } else { 0.0 };
        scale.range = if least == 0.0 { 0.0 } else { low - room }..high + room;
        scale
    }

    fn of(&self, value: f64) -> f64 {
        if self.is_log { (value / self.divisor).log10() } else { value / self.divisor }
    }

    fn tick(&self, at: f64) -> String {
        let (value, digits) = if self.is_log { (10f64.powf(at), 1) } else { (at, 8) };
        let value =
            if value.abs() < (self.range.end - self.range.start) * 1e-9 { 0.0 } else { value };
        format!("{value:.digits$e}").parse::<f64>().map_or(String::new(), |it| it.to_string())
    }
}

impl Chart {
    pub fn svg(&self) -> String {
        let (mut svg, mut tips) = (String::new(), Vec::new());
        self.draw(&mut svg, &mut tips).expect("a string can be written to");
        let tips = html! {
            @for ((from, to), tip) in tips {
                rect x=(from.0) y=(from.1) width=(to.0 - from.0) height=(to.1 - from.1) fill="transparent" fill-opacity="0" {
                    title { (printable(tip)) }
                }
            }
        };
        let label = html! { (printable(&self.title)) };
        let svg =
            svg.replacen("<svg ", &format!("<svg role=\"img\" aria-label=\"{}\" ", label.0), 1);
        format!("{}{}</svg>\n", svg.trim_end().trim_end_matches("</svg>"), tips.0)
    }

    /// The stacked series' tops, by mark.
    fn tops(&self) -> Vec<Vec<f64>> {
        let mut tops: Vec<Vec<f64>> = Vec::new();
        for series in self.series.iter().filter(|it| it.shape == Shape::Stack) {
            let below = |index: usize| tops.last().and_then(|it| it.get(index)).unwrap_or(&0.0);
            tops.push(
                series
                    .marks
                    .iter()
                    .enumerate()
                    .map(|(index, mark)| mark.y + below(index))
                    .collect(),
            );
        }
        tops
    }

    /// Where each series's key goes: its offset, and its row.
    fn keys(&self, left: i32) -> Vec<Point> {
        let mut next = (left, 0);
        let place = |series: &Series| {
            let width = if series.shape == Shape::Band {
                0
            } else {
                44 + width_of(&short(&series.name, 40))
            };
            let at = if next.0 + width > WIDTH { (left, next.1 + 1) } else { next };
            next = (at.0 + width, at.1);
            at
        };
        self.series.iter().map(place).collect()
    }

    fn draw<'a>(&'a self, svg: &mut String, tips: &mut Vec<((Point, Point), &'a str)>) -> Drawn {
        let (tops, lanes) = (self.tops(), self.y.lanes.len() as i32);
        let marks = |unless: Shape| {
            self.series.iter().filter(move |it| it.shape != unless).flat_map(|it| &it.marks)
        };
        let has_points =
            self.series.iter().any(|it| matches!(it.shape, Shape::Dots | Shape::Rings));
        let x = Scale::new(
            &self.x,
            marks(Shape::Level).flat_map(|it| [it.x, it.until]),
            has_points && self.x.covers.is_none(),
        );
        let mut y =
            Scale::new(&self.y, marks(Shape::Upright).map(|it| it.y).chain(tops.concat()), true);
        if lanes > 0 {
            (y.is_log, y.range) = (false, f64::from(lanes) - 0.5..-0.5);
        }
        // The same for all, so that charts of one stretch of time line up.
        let left = 16 + LETTER * LONGEST_NAME as i32 * 2 / 3;
        let keys = self.keys(left);
        let top = 30 + 20 * keys.last().map_or(0, |key| key.1);
        let height = top + 48 + if lanes > 0 { lanes * LANE_HEIGHT + 6 } else { PLOT_HEIGHT };
        let canvas =
            SVGBackend::with_string(svg, (WIDTH as u32, height as u32)).into_drawing_area();
        let mut builder = ChartBuilder::on(&canvas);
        builder
            .margin_top(top)
            .margin_right(24)
            .margin_left(left - 84)
            .x_label_area_size(48)
            .y_label_area_size(84);
        let mut plot = builder.build_cartesian_2d(x.range.clone(), y.range.clone())?;
        let (x_tick, y_tick) = (|at: &f64| x.tick(*at), |at: &f64| y.tick(*at));
        let mut mesh = plot.configure_mesh();
        mesh.max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(rgb(Colour::Ink))
            .label_style(font())
            .axis_desc_style(font());
        mesh.x_desc(&x.label).x_labels(10).x_label_formatter(&x_tick);
        match lanes {
            0 => mesh.y_desc(&y.label).y_labels(6).y_label_formatter(&y_tick),
            _ => mesh.disable_y_mesh().disable_y_axis(),
        }
        .draw()?;
        let (across, down) = plot.plotting_area().get_pixel_range();
        let place = |at: f64, value: f64| plot.backend_coord(&(x.of(at), y.of(value)));
        for (name, lane) in self.y.lanes.iter().zip(0..) {
            let middle = plot.backend_coord(&(x.range.start, f64::from(lane))).1;
            write(&canvas, &short(name, LONGEST_NAME * 2 / 3), (left - 8, middle), HPos::Right)?;
        }
        let (mut below, mut tops, mut labels) = (Vec::new(), tops.iter(), Vec::new());
        for (series, (offset, row)) in self.series.iter().zip(keys) {
            let (colour, marks, key) = (rgb(series.colour), &series.marks, 12 + 20 * row);
            let line = |points: Vec<Point>| draw_line(&canvas, points, series.shape, colour);
            let block = |from: Point, to: Point| {
                let style = if series.shape == Shape::Outlines {
                    colour.stroke_width(1)
                } else {
                    colour.filled()
                };
                canvas.draw(&Rectangle::new([from, to], style))
            };
            let dot = |at: Point| {
                let style = if series.shape == Shape::Rings {
                    colour.stroke_width(2)
                } else {
                    colour.filled()
                };
                canvas.draw(&Circle::new(at, 4, style))
            };
            match series.shape {
                Shape::Line | Shape::Dashes => {
                    line(marks.iter().map(|it| place(it.x, it.y)).collect())?
                }
                Shape::Band => {
                    let outline = Vec::from_iter(marks.iter().map(|it| place(it.x, it.y)));
                    canvas.draw(&Polygon::new(outline, colour.mix(0.18).filled()))?;
                    continue;
                }
                Shape::Upright => {
                    line([down.start, down.end].map(|it| (place(marks[0].x, 1.0).0, it)).into())?
                }
                Shape::Level => line(
                    [across.start, across.end].map(|it| (it, place(1.0, marks[0].y).1)).into(),
                )?,
                Shape::Stack => {
                    let edge = marks.iter().zip(tops.next().into_iter().flatten());
                    let mut edge = Vec::from_iter(
                        edge.flat_map(|(it, top)| [place(it.x, *top), place(it.until, *top)]),
                    );
                    edge = corners(&edge);
                    if below.is_empty() {
                        below =
                            vec![place(marks[0].x, 0.0), place(marks[marks.len() - 1].until, 0.0)];
                    }
                    let outline = Vec::from_iter(edge.iter().chain(below.iter().rev()).copied());
                    canvas.draw(&Polygon::new(outline, colour.filled()))?;
                    below = edge;
                }
                Shape::Dots | Shape::Rings => {
                    for mark in marks {
                        dot(place(mark.x, mark.y))?;
                        labels.extend(
                            (!mark.label.is_empty()).then(|| (place(mark.x, mark.y), &mark.label)),
                        );
                    }
                }
                Shape::Bars(_) | Shape::Outlines => {
                    let half = if let Shape::Bars(share) = series.shape { share } else { 0.7 }
                        * f64::from(LANE_HEIGHT)
                        / 2.0;
                    for mark in marks {
                        let (from, to, half) =
                            (place(mark.x, mark.y), place(mark.until, mark.y), half as i32);
                        let ends = ((from.0, from.1 - half), (to.0.max(from.0 + 1), from.1 + half));
                        block(ends.0, ends.1)?;
                        tips.extend((!mark.label.is_empty()).then_some((ends, &*mark.label)));
                    }
                }
            }
            match series.shape {
                Shape::Dots | Shape::Rings => dot((offset + 9, key))?,
                Shape::Stack | Shape::Outlines => block((offset, key - 6), (offset + 18, key + 6))?,
                Shape::Bars(share) => block(
                    (offset, key - (share * 9.0) as i32),
                    (offset + 18, key + (share * 9.0) as i32),
                )?,
                _ => line(vec![(offset, key), (offset + 18, key)])?,
            }
            write(&canvas, &short(&series.name, 40), (offset + 24, key), HPos::Left)?;
        }
        label_points(&canvas, labels, top..down.end)?;
        Ok(canvas.present()?)
    }
}

/// Without the points that lie on a level line between their neighbours.
fn corners(points: &[Point]) -> Vec<Point> {
    let is_corner = |index: usize| {
        let around = points.get(index.wrapping_sub(1)).zip(points.get(index + 1));
        around
            .is_none_or(|(before, after)| before.1 != points[index].1 || after.1 != points[index].1)
    };
    (0..points.len()).filter(|index| is_corner(*index)).map(|index| points[index]).collect()
}

fn draw_line(canvas: &Canvas, points: Vec<Point>, shape: Shape, colour: RGBColor) -> Drawn {
    match shape {
        Shape::Line => canvas.draw(&PathElement::new(points, colour.stroke_width(2)))?,
        _ => {
            let style = colour.stroke_width(if shape == Shape::Dashes { 2 } else { 1 });
            canvas.draw(&plotters::element::DashedPathElement::new(points, 6, 4, style))?
        }
    }
    Ok(())
}

/// Points that nearly coincide share a label, and a label moves up or down until it is clear.
fn label_points(canvas: &Canvas, points: Vec<(Point, &String)>, down: Range<i32>) -> Drawn {
    let mut groups: Vec<(Point, Vec<String>)> = Vec::new();
    for (at, label) in points {
        match groups
            .iter_mut()
            .find(|(other, _)| (other.0 - at.0).abs() + (other.1 - at.1).abs() < 8)
        {
            Some((_, names)) => names.push(printable(label)),
            None => groups.push((at, vec![printable(label)])),
        }
    }
    let mut taken = Vec::from_iter(groups.iter().map(|(at, _)| (at.0 - 5..at.0 + 5, at.1)));
    for (at, names) in groups {
        let text = short(&names.join(", "), 70);
        let width = width_of(&text);
        let from = if at.0 + width + 12 > WIDTH { at.0 - 10 - width } else { at.0 + 10 };
        let is_clear = |y: &i32| {
            down.contains(y)
                && taken.iter().all(|(span, other)| {
                    (other - y).abs() >= 12 || span.end < from || span.start > from + width
                })
        };
        let y = [0, 13, -13, 26, -26, 39, -39, 52, 65]
            .into_iter()
            .map(|it| at.1 + it)
            .find(is_clear)
            .unwrap_or(at.1);
        let (edge, side) = if from < at.0 { (at.0 - 10, HPos::Right) } else { (from, HPos::Left) };
        if y != at.1 {
            canvas.draw(&PathElement::new([at, (edge, y)], rgb(Colour::Grey)))?;
        }
        write(canvas, &text, (edge, y), side)?;
        taken.push((from..from + width, y));
    }
    Ok(())
}
