//! Finds a file's header and the way that its rows are split, once for the whole file.

use std::cmp::Reverse;
use std::ops::Range;

use super::columns::{Columns, id_column};
use super::rows;
use crate::table::{Header, TITLE_LINES, reader};

/// A header and a separator are tried on this many lines.
const SAMPLE: usize = 50;
/// Of the runs of marks in a line, the commonest so many are tried as its separator.
const MOST_SEPARATORS: usize = 8;

/// How a file's rows are split.
#[derive(Clone)]
pub enum Layout<'a> {
    /// As by `--delimiter`, which takes any text.
    Raw(&'a str),
    Quoted(u8),
    Aligned(Vec<Range<usize>>),
    /// Aligned, with no dashes to show where the columns are.
    Spaced,
}

pub struct Sheet<'a> {
    pub header: Header,
    pub layout: Layout<'a>,
    body: &'a str,
    lines_before: usize,
}

/// What may separate the cells of this text: the runs of marks between its words, or else spaces.
pub fn layouts(text: &str) -> Vec<Layout<'_>> {
    let gaps = text.split(|c: char| c.is_alphanumeric() || c == '\n');
    let mut gaps = Vec::from_iter(gaps.map(|gap| gap.trim_matches([' ', '"'])));
    gaps.retain(|gap| !gap.is_empty());
    gaps.sort_unstable();
    let mut counted = Vec::from_iter(gaps.chunk_by(|a, b| a == b));
    counted.sort_by_key(|same| (Reverse(same.len()), same[0].len()));
    let raw = counted.into_iter().take(MOST_SEPARATORS).map(|same| Layout::Raw(same[0]));
    raw.chain([Layout::Spaced]).collect()
}

/// The first lines of a text.
pub fn sample(text: &str) -> &str {
    &text[..text.split_inclusive('\n').take(SAMPLE).map(str::len).sum()]
}

impl Layout<'_> {
    /// Of one line that needs no mending, without their quotes.
    pub fn cells<'a>(&self, line: &'a str) -> Vec<&'a str> {
        let cells = match self {
            Self::Raw(separator) => line.split(separator).collect(),
            Self::Quoted(separator) => line.split(char::from(*separator)).collect(),
            Self::Aligned(spans) => rows::cut(line, spans),
            Self::Spaced => Vec::from_iter(line.split_whitespace()),
        };
        cells.into_iter().map(|cell| cell.trim().trim_matches('"')).collect()
    }
}

impl<'a> Sheet<'a> {
    /// None if no line near the top is a header.
    pub fn find(text: &'a str) -> Option<Self> {
        let (mut read, mut sheets) = (0, Vec::new());
        for (line, number) in text.split_inclusive('\n').take(TITLE_LINES).zip(1..) {
            read += line.len();
            let (line, body) = (line.trim_end_matches('\n'), &text[read..]);
            let (rule, below) = body.split_once('\n').unwrap_or((body, ""));
            let aligned = rows::spans(rule).map(|it| (Layout::Aligned(it), below, number + 1));
            let others = layouts(line).into_iter().map(|layout| (layout, body, number));
            for (layout, body, lines_before) in aligned.into_iter().chain(others) {
                let header = Header::named(layout.cells(line));
                if header.len() > 1 && id_column(&header).is_some() {
                    sheets.push(Self { header, layout, body, lines_before });
                }
            }
            // A title may name columns too, but no rows fit it.
            if sheets.iter().any(|sheet| sheet.score().is_some_and(|rows| rows > 0)) {
                break;
            }
        }
        Self::best(sheets)
    }

    /// For a text with no header. `names` are those of its columns.
    pub fn named(text: &'a str, names: &[String]) -> Option<Self> {
        let header = || Header::named(names.iter().map(String::as_str));
        let sheet = |layout| Self { header: header(), layout, body: text, lines_before: 0 };
        let mut layouts = layouts(sample(text));
        // Times are full of these, which would otherwise be the first choice where nothing fits.
        layouts.retain(|it| !matches!(it, Layout::Raw("-" | ":" | "." | "/" | "_")));
        Self::best(layouts.into_iter().map(sheet).collect())
    }

    fn best(sheets: Vec<Self>) -> Option<Self> {
        sheets.into_iter().min_by_key(|sheet| Reverse(sheet.score()))
    }

    /// How many of the first rows fit. None if a needed column is missing.
    fn score(&self) -> Option<usize> {
        let columns = Columns::of(&self.header).ok()?;
        let body = sample(self.body);
        Some(fitting(&choose_quoting(&self.layout, body, &columns), body, &columns))
    }

    /// Decides whether the file's quotes are a spreadsheet's, or only part of jobs' names.
    pub fn settle_quoting(&mut self, columns: &Columns) {
        self.layout = choose_quoting(&self.layout, self.body, columns);
    }

    /// With each row's line, and without empty rows and comments.
    pub fn each<E>(
        &self,
        columns: &Columns,
        mut take: impl FnMut(&[&str], usize) -> Result<(), E>,
    ) -> Result<(), E> {
        split(&self.layout, self.body, columns, |cells, line| {
            let is_empty = cells.iter().all(|cell| cell.trim_matches('-').is_empty());
            // A job's name may start as a comment does.
            if is_empty || cells[0].starts_with('#') && !columns.fit(cells) {
                return Ok(());
            }
            take(cells, self.lines_before + line)
        })
    }
}

/// The layout with or without quoting, whichever more rows fit.
fn choose_quoting<'a>(layout: &Layout<'a>, body: &str, columns: &Columns) -> Layout<'a> {
    match layout {
        Layout::Raw(separator) if separator.len() == 1 && body.contains('"') => {
            let quoted = Layout::Quoted(separator.as_bytes()[0]);
            let [with, without] = [&quoted, layout].map(|it| fitting(it, body, columns));
            // `sacct` itself quotes nothing, and separates with `|` unless it is told otherwise.
            let is_quoted = with > without || with == without && *separator != "|";
            if is_quoted { quoted } else { layout.clone() }
        }
        _ => layout.clone(),
    }
}

fn fitting(layout: &Layout, body: &str, columns: &Columns) -> usize {
    let mut count = 0;
    let Ok(()) = split(layout, body, columns, |cells, _| {
        count += usize::from(columns.fit(cells));
        Ok::<_, std::convert::Infallible>(())
    });
    count
}

fn split<E>(
    layout: &Layout,
    body: &str,
    columns: &Columns,
    mut take: impl FnMut(&[&str], usize) -> Result<(), E>,
) -> Result<(), E> {
    match layout {
        Layout::Aligned(_) | Layout::Spaced => {
            body.lines().zip(1..).try_for_each(|(line, at)| take(&layout.cells(line), at))
        }
        Layout::Quoted(separator) => {
            reader(body, *separator).into_records().flatten().try_for_each(|record| {
                take(&Vec::from_iter(&record), crate::table::line(body, &record) as usize)
            })
        }
        Layout::Raw(separator) => {
            let (mut rest, mut line) = (body, 1);
            while !rest.is_empty() {
                let before = rest;
                take(&rows::next(&mut rest, separator, columns), line)?;
                line += before[..before.len() - rest.len()].matches('\n').count();
            }
            Ok(())
        }
    }
}
