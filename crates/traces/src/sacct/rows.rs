//! Splits `sacct`'s own output into cells. It quotes nothing, so a job's name may hold a separator or
//! a line break.

use std::ops::Range;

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

pub fn cut<'a>(line: &'a str, spans: &[Range<usize>]) -> Vec<&'a str> {
    let part = |span: &Range<usize>| line.get(span.start..span.end.min(line.len()));
    spans.iter().map(|span| part(span).unwrap_or_default().trim()).collect()
}

/// The next row of `rest`, which has `width` cells unless it is broken. `free` lists the columns that
/// hold users' text, and `is_sound` says whether cells are where they belong.
pub fn next<'a>(
    rest: &mut &'a str,
    separator: char,
    width: usize,
    free: &[usize],
    is_sound: impl Fn(&[&str]) -> bool,
) -> Vec<&'a str> {
    let text = *rest;
    let line_end = |from: usize| text[from..].find('\n').map_or(text.len(), |it| from + it);
    let count = |part: &str| part.matches(separator).count() + 1;
    let mut end = line_end(0);
    let first = count(&text[..end]);
    // A row that stops in a column of users' text goes on, unless what follows is a row itself.
    if free.iter().any(|column| *column < first) && first < width {
        let (mut until, mut cells) = (end, first);
        for _ in 0..MOST_BREAKS {
            if until == text.len() || cells >= width {
                break;
            }
            let more = &text[until + 1..line_end(until + 1)];
            if is_sound(&Vec::from_iter(more.split(separator).map(str::trim))) {
                break;
            }
            (until, cells) = (until + 1 + more.len(), cells + count(more) - 1);
        }
        end = if cells >= width { until } else { end };
    }
    *rest = text.get(end + 1..).unwrap_or_default();
    let row = &text[..end];
    let cells = Vec::from_iter(row.split(separator).map(str::trim));
    if cells.len() <= width {
        return cells;
    }
    let widened = |&column: &usize| {
        let mut before = Vec::from_iter(row.splitn(column + 1, separator));
        let after = before.pop().unwrap_or_default().rsplitn(width - column, separator);
        Vec::from_iter(
            before.into_iter().chain(Vec::from_iter(after).into_iter().rev()).map(str::trim),
        )
    };
    free.iter().map(widened).find(|cells| is_sound(cells)).unwrap_or(cells)
}
