//! Delimited text whose columns are found by name, under any title, with any usual separator.

use std::str::FromStr;

use csv::{ReaderBuilder, StringRecord, Trim};
use ebbtide_core::Seconds;

use crate::ReadError;

pub const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must be among this many first lines.
pub const TITLE_LINES: usize = 30;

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

fn key(heading: &str) -> String {
    heading.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Header {
    pub fn of(line: &str, separator: u8) -> Self {
        let record = reader(line, separator).records().flatten().next().unwrap_or_default();
        let column = |(index, heading): (usize, &str)| {
            let (name, unit) = heading.split_once(['(', '[']).unwrap_or((heading, ""));
            let unit = Some(unit.trim_end_matches([')', ']']).trim()).filter(|it| !it.is_empty());
            (key(name), Column { index, heading: heading.into(), unit: unit.map(String::from) })
        };
        Self(record.iter().enumerate().map(column).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn heading(&self, index: usize) -> &str {
        &self.0[index].1.heading
    }

    pub fn is_heading(&self, index: usize, cell: &str) -> bool {
        cell.eq_ignore_ascii_case(self.heading(index))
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
            Some(Self { header, name, body: &text[read..], lines_before, separator })
        })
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

    pub fn error(&self, cause: impl std::fmt::Display) -> ReadError {
        let at = self.record.position().map_or(0, |at| at.byte() as usize);
        // The reader's own position is that of any blank lines before the row.
        let body = self.table.body.as_bytes();
        let blanks = body[at..].iter().take_while(|byte| **byte == b'\n').count();
        let line = self.record.position().map_or(0, csv::Position::line) + blanks as u64;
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
        // Files separated by semicolons come from places that write a decimal comma.
        if self.table.separator == b';' && text.matches(',').count() == 1 && !text.contains('.') {
            text = text.replace(',', ".");
        }
        if text.parse::<f64>().is_ok() {
            text = format!("{text} {}", column.unit.as_deref().unwrap_or(unit));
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
            None if text.contains(['/', ':']) => Err(self.error(format_args!(
                "`{}`: write a date as 2026-03-01T10:00:00, or seconds from any origin",
                column.heading
            ))),
            // As seconds, these would lie thousands of years ahead. Grafana exports them.
            None if text.parse().is_ok_and(|number: f64| number >= 1e11) => {
                self.quantity(column, "ms")
            }
            None => self.quantity(column, "s"),
        }
    }
}
