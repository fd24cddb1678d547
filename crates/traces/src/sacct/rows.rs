//! Splits `sacct`'s own output into cells. It quotes nothing, so a job's name may hold a separator or
//! a line break.

use std::ops::Range;

use super::columns::{Columns, Content};

/// A cell may have this many line breaks.
const MOST_BREAKS: usize = 200;

/// The columns' places, if the line is the dashes that `sacct` puts under a header without `-P`.
pub fn spans(line: &str) -> Option<Vec<Range<usize>>> {
    let mut at = 0;
    let span = |word: &str| {
        at += word.len() + 1;
        at - word.len() - 1..at - 1
    };
    let is_rule = line.contains("- -") && line.chars().all(|c| c == '-' || c == ' ');
    is_rule.then(|| line.split(' ').map(span).filter(|span| !span.is_empty()).collect())
}

/// A number or a duration that is too wide for its column pushes the rest of the line along.
pub fn cut<'a>(line: &'a str, spans: &[Range<usize>]) -> Vec<&'a str> {
    let (mut from, mut shift) = (0, 0);
    let cell = |span: &Range<usize>| {
        let due = (span.end + shift).min(line.len());
        let excess = line.as_bytes()[due..].iter().take_while(|byte| **byte != b' ').count();
        let cell = &line[from..due + excess];
        (from, shift) = (due + excess, shift + excess);
        cell.trim()
    };
    spans.iter().map(cell).collect()
}

/// The next row of `rest`, which has a cell for each column unless it is broken.
pub fn next<'a>(rest: &mut &'a str, separator: &str, columns: &Columns) -> Vec<&'a str> {
    let (text, width) = (*rest, columns.width());
    let line_end = |from: usize| text[from..].find('\n').map_or(text.len(), |it| from + it);
    let split = |part: &'a str| Vec::from_iter(part.split(separator).map(str::trim));
    let mut end = line_end(0);
    let mut cells = split(&text[..end]);
    // A row that stops in a column of users' text goes on, unless what follows is a row itself.
    if cells.len() < width && columns.contents[..cells.len()].contains(&Content::FreeText) {
        let (mut until, mut count) = (end, cells.len());
        for _ in 0..MOST_BREAKS {
            if until == text.len() || count >= width {
                break;
            }
            let more = &text[until + 1..line_end(until + 1)];
            let own = split(more);
            if columns.fit(&own) || realigned(more, separator, columns).is_some() {
                break;
            }
            (until, count) = (until + 1 + more.len(), count + own.len() - 1);
        }
        if count >= width {
            (end, cells) = (until, split(&text[..until]));
        }
    }
    *rest = text.get(end + 1..).unwrap_or_default();
    if cells.len() <= width || columns.fit(&cells) {
        return cells;
    }
    realigned(&text[..end], separator, columns).unwrap_or(cells)
}

/// Gives a row's spare separators to its columns of free text. None if that puts the other columns in no
/// place where they fit, or in more than one.
fn realigned<'a>(row: &'a str, separator: &str, columns: &Columns) -> Option<Vec<&'a str>> {
    let (contents, pieces) = (&columns.contents, Vec::from_iter(row.split(separator)));
    // Such a list has commas of its own.
    if separator == "," && contents.contains(&Content::Resources) {
        return None;
    }
    let spare = pieces.len().checked_sub(contents.len())?;
    let early = shifts(contents, &pieces, spare)?;
    let mut late = shifts(&reversed(contents), &reversed(&pieces), spare)?;
    late.reverse();
    let (mut cells, mut at) = (Vec::new(), 0);
    for (column, content) in contents.iter().enumerate() {
        let own = &pieces[column + early[column]..=column + early[column + 1]];
        let is_read = !matches!(content, Content::FreeText | Content::Other);
        if is_read && own[0] != pieces[column + spare - late[column]] {
            return None;
        }
        let length: usize = own.iter().map(|piece| piece.len() + separator.len()).sum();
        cells.push(row[at..at + length - separator.len()].trim());
        at += length;
    }
    Some(cells)
}

fn reversed<T: Copy>(items: &[T]) -> Vec<T> {
    items.iter().rev().copied().collect()
}

/// How many spare pieces lie before each column and before the row's end, at the least.
fn shifts(contents: &[Content], pieces: &[&str], spare: usize) -> Option<Vec<usize>> {
    let mut shifts = Vec::new();
    for block in contents.split(|content| *content == Content::FreeText) {
        let first = shifts.len();
        let is_last = first + block.len() == contents.len();
        let least = if is_last { spare } else { shifts.last().copied().unwrap_or(0) };
        let fits = |shift: &usize| {
            block.iter().zip(&pieces[first + shift..]).all(|(it, piece)| it.fits(piece.trim()))
        };
        let shift = (least..=if first == 0 { 0 } else { spare }).find(fits)?;
        shifts.resize(first + block.len() + 1, shift);
    }
    Some(shifts)
}
