//! How the lines of one file are split. A spreadsheet may have saved it with separators.

use std::cmp::Reverse;

use crate::numbers::Numbers;
use crate::table;

pub const COLUMNS: usize = 18;
/// The format's own white space comes first, and wins a tie.
const SEPARATORS: [char; 5] = [' ', '\t', ';', ',', '|'];
/// The separator is the one that suits most of this many first rows.
const SAMPLE: usize = 100;

#[derive(Clone, Copy)]
pub struct Layout(pub char);

pub enum Line<'a> {
    Empty,
    Comment(&'a str),
    Cells(Vec<&'a str>),
}

/// How many of the cells look like numbers.
pub fn numeric(cells: &[&str]) -> usize {
    cells.iter().filter(|it| !matches!(Numbers::default().read(it), Ok(None))).count()
}

impl Layout {
    /// None if no line is a row.
    pub fn of(text: &str) -> Option<Self> {
        let fits = |line| SEPARATORS.map(|it| Self(it).is_row(line));
        let rows =
            Vec::from_iter(text.lines().map(fits).filter(|it| it.contains(&true)).take(SAMPLE));
        let votes = |index: &usize| rows.iter().filter(|row| row[*index]).count();
        let best = (0..SEPARATORS.len()).min_by_key(|index| Reverse(votes(index)))?;
        (!rows.is_empty()).then_some(Self(SEPARATORS[best]))
    }

    fn is_row(self, line: &str) -> bool {
        let cells = self.cells(line);
        cells.len() >= COLUMNS && numeric(&cells[..5]) >= 4
    }

    fn cells(self, line: &str) -> Vec<&str> {
        let bare = |cell| str::trim(cell).trim_matches('"');
        match self.0 {
            ' ' => line.split(';').take(1).flat_map(str::split_whitespace).map(bare).collect(),
            separator => {
                let mut is_quoted = false;
                let ends_cell = |c: char| {
                    is_quoted ^= c == '"';
                    c == separator && !is_quoted
                };
                line.split(ends_cell).map(bare).collect()
            }
        }
    }

    pub fn line(self, line: &str) -> Line<'_> {
        let text = line.trim_start_matches([' ', '\t', '"']);
        // Between semicolons, a row whose first cell is empty starts as a comment does.
        if text.starts_with('#') || text.starts_with(';') && !self.is_row(line) {
            return Line::Comment(&text[1..]);
        }
        let is_filler = |byte: u8| table::SEPARATORS.contains(&byte) || b" \"".contains(&byte);
        if line.trim().bytes().all(is_filler) { Line::Empty } else { Line::Cells(self.cells(line)) }
    }

    /// The first word of a header's value.
    pub fn value(self, text: &str) -> &str {
        let is_gap = |c: char| c.is_whitespace() || c == self.0 || "\";(".contains(c);
        let mut words = text.split(is_gap).map(|word| word.trim_matches(','));
        words.find(|word| !word.is_empty()).unwrap_or_default()
    }
}
