//! Finds a file's header and the way that its rows are split.

use jiff::tz::TimeZone;

use super::columns::{Columns, id_column};
use super::rows;
use super::values::{Calendar, day_and_month};
use crate::ReadError;
use crate::table::{Header, SEPARATORS, TITLE_LINES, reader};

/// How a file's rows are split.
enum Layout {
    Raw(char),
    Quoted(u8),
    Aligned(Vec<std::ops::Range<usize>>),
}

pub struct Sheet<'a> {
    pub header: Header,
    layout: Layout,
    body: &'a str,
    lines_before: usize,
}

impl<'a> Sheet<'a> {
    pub fn separated(header: Header, separator: u8, body: &'a str, lines_before: usize) -> Self {
        // `sacct` itself quotes nothing, and separates with `|` unless it is told otherwise.
        let is_quoted = if separator == b'|' { body.starts_with('"') } else { body.contains('"') };
        let layout =
            if is_quoted { Layout::Quoted(separator) } else { Layout::Raw(separator.into()) };
        Self { header, layout, body, lines_before }
    }

    pub fn find(text: &'a str) -> Option<Self> {
        let mut read = 0;
        text.split_inclusive('\n').take(TITLE_LINES).zip(1..).find_map(|(line, number)| {
            read += line.len();
            let (rule, body) = text[read..].split_once('\n').unwrap_or((&text[read..], ""));
            if let Some(spans) = rows::spans(rule) {
                let header = Header::of(&rows::cut(line, &spans).join("|"), b'|');
                let layout = Layout::Aligned(spans);
                return id_column(&header).map(|_| Self {
                    header,
                    layout,
                    body,
                    lines_before: number + 1,
                });
            }
            let mut headers = SEPARATORS.into_iter().map(|it| (Header::of(line, it), it));
            let (header, separator) =
                headers.find(|(it, _)| it.len() > 1 && id_column(it).is_some())?;
            Some(Self::separated(header, separator, &text[read..], number))
        })
    }

    /// With each row's line.
    pub fn each(&self, columns: &Columns, mut take: impl FnMut(&[&str], usize)) {
        let mut take = |cells: &[&str], line: usize| {
            let is_header =
                cells.get(columns.id).is_some_and(|id| self.header.is_heading(columns.id, id));
            let is_empty = cells.iter().all(|cell| cell.trim_matches('-').is_empty());
            if !(is_header || is_empty || cells[0].starts_with('#')) {
                take(cells, self.lines_before + line);
            }
        };
        match &self.layout {
            Layout::Aligned(spans) => {
                self.body.lines().zip(1..).for_each(|(line, at)| take(&rows::cut(line, spans), at))
            }
            Layout::Quoted(separator) => {
                for record in reader(self.body, *separator).into_records().flatten() {
                    take(
                        &Vec::from_iter(&record),
                        record.position().map_or(0, |it| it.line() as usize),
                    );
                }
            }
            Layout::Raw(separator) => {
                let (mut rest, mut line) = (self.body, 1);
                while !rest.is_empty() {
                    let before = rest;
                    take(
                        &rows::next(&mut rest, *separator, columns.width, &columns.free, |it| {
                            columns.fit(it)
                        }),
                        line,
                    );
                    line += before[..before.len() - rest.len()].matches('\n').count();
                }
            }
        }
    }

    pub fn calendar(&self, name: &str, columns: &Columns) -> Result<Calendar, ReadError> {
        let (mut most, mut first) = ([0; 2], None);
        self.each(columns, |cells, line| {
            for text in
                [columns.start, columns.end].iter().flatten().filter_map(|it| cells.get(*it))
            {
                let Some(pair) = day_and_month(text) else { continue };
                most = [0, 1].map(|it| most[it].max(pair[it]));
                first.get_or_insert_with(|| (line, text.to_string()));
            }
        });
        match first.filter(|_| (most[0] > 12) == (most[1] > 12)) {
            Some((line, text)) => Err(ReadError::new(
                format_args!("{name}:{line}"),
                format_args!(
                    "nothing tells whether {text:?} has the day or the month first; save dates as 2024-12-31T23:59:00"
                ),
            )),
            None => Ok(Calendar { is_day_first: most[0] > 12, zone: TimeZone::system() }),
        }
    }
}
