//! Delimited text whose columns are found by name, under any title, with any usual separator.

use std::str::FromStr;

use csv::{ReaderBuilder, StringRecord, Trim};
use ebbtide_core::Seconds;

use crate::numbers::Numbers;
use crate::{Fault, ReadError};

pub const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must be among this many first lines.
pub const TITLE_LINES: usize = 30;
const TOTALS: [&str; 12] = [
    "total", "totals", "subtotal", "sum", "average", "avg", "mean", "median", "overall", "summe",
    "gesamt", "totaal",
];

#[derive(Clone)]
pub struct Column {
    pub index: usize,
    heading: String,
    /// From a heading such as `Rate (MB/s)`.
    unit: Option<String>,
}

pub struct Header(Vec<(String, Column)>);

pub struct Table<'a> {
    pub header: Header,
    name: &'a str,
    body: &'a str,
    lines_before: u64,
    separator: u8,
    numbers: Numbers,
}

pub struct Row<'a> {
    table: &'a Table<'a>,
    record: StringRecord,
}

pub fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(text.as_bytes())
}

/// Where in the text a record starts, counted from 1.
pub fn line(text: &str, record: &StringRecord) -> u64 {
    // The reader's own position is that of any blank lines before the row.
    let blanks = |at: usize| text.as_bytes()[at..].iter().take_while(|it| **it == b'\n').count();
    record.position().map_or(0, |at| at.line() + blanks(at.byte() as usize) as u64)
}

/// A name without its case, its spaces and its marks.
pub fn key(heading: &str) -> String {
    heading.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether the cell labels a row that sums others up, as "Total" and "solver Average" do.
pub fn is_total(cell: &str) -> bool {
    let words = cell.split([' ', ':', '(', ')']).filter(|word| !word.is_empty());
    let is_among = |word: Option<&str>, labels: &[&str]| {
        word.is_some_and(|word| labels.iter().any(|label| word.eq_ignore_ascii_case(label)))
    };
    is_among(words.clone().next(), &["total", "totals"])
        || is_among(words.clone().next_back(), &TOTALS)
}

/// A cell's number, and the unit after it.
fn split_unit(cell: &str) -> (&str, &str) {
    cell.split_at(cell.trim_end_matches(|c: char| c.is_alphabetic() || " /".contains(c)).len())
}

impl Header {
    pub fn of(line: &str, separator: u8) -> Self {
        Self::named(&reader(line, separator).records().flatten().next().unwrap_or_default())
    }

    pub fn named<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let column = |(index, heading): (usize, &str)| {
            let (name, unit) = heading.split_once(['(', '[']).unwrap_or((heading, ""));
            let unit = Some(unit.trim_end_matches([')', ']']).trim()).filter(|it| !it.is_empty());
            (key(name), Column { index, heading: heading.into(), unit: unit.map(String::from) })
        };
        Self(headings.into_iter().enumerate().map(column).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn heading(&self, index: usize) -> &str {
        &self.0[index].1.heading
    }

    /// Whether these cells are the header again.
    pub fn is_repeated(&self, cells: &[&str]) -> bool {
        let names = |header: &Self| {
            Vec::from_iter(header.0.iter().map(|it| it.0.clone()).filter(|it| !it.is_empty()))
        };
        names(self) == names(&Self::named(cells.iter().copied()))
    }

    /// The column with the first of these names that is there.
    pub fn find(&self, names: &[&str]) -> Option<Column> {
        let named = |name: &&str| self.0.iter().find(|(heading, _)| *heading == key(name));
        names.iter().find_map(named).map(|(_, column)| column.clone())
    }
}

impl<'a> Table<'a> {
    /// None if no line near the top is a header that `fits`.
    pub fn find(name: &'a str, text: &'a str, fits: impl Fn(&Header) -> bool) -> Option<Self> {
        let mut read = 0;
        text.split_inclusive('\n').take(TITLE_LINES).zip(1..).find_map(|(line, lines_before)| {
            read += line.len();
            let headers = SEPARATORS.into_iter().map(|it| (Header::of(line, it), it));
            let (header, separator) = headers.into_iter().find(|(header, _)| fits(header))?;
            let numbers = Numbers::separated_by(separator.into());
            Some(Self { header, name, body: &text[read..], lines_before, separator, numbers })
        })
    }

    /// Learns from these columns how the file writes its numbers.
    pub fn learn_numbers(&mut self, columns: &[&Column]) {
        let mut numbers = self.numbers;
        for row in self.rows() {
            columns.iter().for_each(|column| numbers.learn(split_unit(row.text(column)).0));
        }
        self.numbers = numbers;
    }

    /// Without empty rows, comments and repeats of the header.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let records = reader(self.body, self.separator).into_records().flatten();
        let is_data = |record: &StringRecord| {
            let is_header = record.iter().eq(self.header.0.iter().map(|(_, it)| &it.heading));
            record.iter().any(|cell| !cell.is_empty()) && !record[0].starts_with('#') && !is_header
        };
        records.filter(is_data).map(|record| Row { table: self, record })
    }
}

impl Row<'_> {
    pub fn text(&self, column: &Column) -> &str {
        self.record.get(column.index).unwrap_or_default()
    }

    /// Its first cell that is not empty.
    pub fn label(&self) -> &str {
        self.record.iter().find(|cell| !cell.is_empty()).unwrap_or_default()
    }

    fn number(&self, column: &Column, text: &str) -> Result<Option<f64>, ReadError> {
        self.table.numbers.read(text).map_err(|(Fault::Row(cause) | Fault::File(cause))| {
            self.error(format_args!("`{}`: {cause}", column.heading))
        })
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> ReadError {
        let line = line(self.table.body, &self.record);
        ReadError::new(
            format_args!("{}:{}", self.table.name, self.table.lines_before + line),
            cause,
        )
    }

    /// A bare number is in the heading's unit, or else in `unit`.
    pub fn quantity<T>(&self, column: &Column, unit: &str) -> Result<T, ReadError>
    where
        T: FromStr<Err: std::fmt::Display>,
    {
        if self.record.iter().skip(self.table.header.0.len()).any(|cell| !cell.is_empty()) {
            return Err(self.error("this row has more cells than the header"));
        }
        let mut text = self.text(column).to_owned();
        if text.is_empty() {
            return Err(self.error(format_args!("`{}` is empty", column.heading)));
        }
        let (digits, own) = split_unit(self.text(column));
        if let Some(number) = self.number(column, digits)? {
            let unit = if own.is_empty() { column.unit.as_deref().unwrap_or(unit) } else { own };
            text = format!("{number} {}", unit.trim());
        }
        text.parse().map_err(|cause| self.error(format_args!("`{}`: {cause}", column.heading)))
    }

    /// Seconds from any origin, or a date and time, which without a zone is taken as UTC.
    pub fn moment(&self, column: &Column) -> Result<Seconds, ReadError> {
        let text = self.text(column);
        let civil = || text.parse::<jiff::civil::DateTime>()?.to_zoned(jiff::tz::TimeZone::UTC);
        let stamp = text.parse::<jiff::Timestamp>().or_else(|_| civil().map(|it| it.timestamp()));
        match stamp.ok().filter(|_| text.contains('-')) {
            Some(stamp) => Ok(Seconds(stamp.as_duration().as_secs_f64())),
            None if text.contains(['/', ':']) && text.contains(char::is_numeric) => Err(self
                .error(format_args!(
                    "`{}`: write a date as 2026-03-01T10:00:00, or seconds from any origin",
                    column.heading
                ))),
            // As seconds, these would lie thousands of years ahead. Grafana exports them.
            None if self.number(column, text)?.is_some_and(|number| number >= 1e11) => {
                self.quantity(column, "ms")
            }
            None => self.quantity(column, "s"),
        }
    }
}
