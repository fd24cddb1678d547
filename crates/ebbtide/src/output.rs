//! The one style of tables, JSON and errors.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use console::{Alignment, measure_text_width, pad_str, style};
use serde::Serialize;

/// Writes a result to standard output. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn fail(code: u8, cause: impl Display) -> ExitCode {
    ebbtide_live::run::say(&format!("error: {cause}"));
    ExitCode::from(code)
}

/// The first `text_columns` columns are aligned left, and the figures after them right.
pub fn table(headings: &[&str], text_columns: usize, rows: &[Vec<String>]) -> String {
    let headings: Vec<String> =
        headings.iter().map(|heading| style(heading).bold().to_string()).collect();
    let all = || [&headings].into_iter().chain(rows);
    let widths: Vec<usize> = (0..headings.len())
        .map(|i| all().map(|row| measure_text_width(&row[i])).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let align = |i| if i < text_columns { Alignment::Left } else { Alignment::Right };
        let cells: Vec<_> = row
            .iter()
            .enumerate()
            .map(|(i, cell)| pad_str(cell, widths[i], align(i), None))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    all().map(line).collect::<Vec<_>>().join("\n")
}
