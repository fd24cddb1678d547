//! Results as CSV.

use std::io::Write;

use ebbtide_core::text::printable;

/// Users' text, made safe for terminals, and for spreadsheets, which would run it as a formula.
pub fn text(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}

/// The columns that say how to get a result again.
pub const RECORD: [&str; 3] = ["version", "scenario_fingerprint", "command"];

/// `scenario` is the scenario's text with its settings written in.
pub fn record(version: &str, scenario: &str) -> [String; 3] {
    [text(version), super::fingerprint(scenario), super::command_line()]
}

pub fn writer<W: Write>(out: W, headings: &[&str]) -> ::csv::Result<::csv::Writer<W>> {
    let mut writer = ::csv::Writer::from_writer(out);
    writer.write_record(headings.iter().map(|heading| text(heading)))?;
    Ok(writer)
}

/// Prints rows that each end with the same [`record`].
pub fn print(
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    record: &[String; 3],
) -> anyhow::Result<()> {
    let mut writer = writer(Vec::new(), &[headings, &RECORD].concat())?;
    for row in rows {
        writer.write_record(row.iter().chain(record))?;
    }
    print_written(writer)
}

pub fn print_written(writer: ::csv::Writer<Vec<u8>>) -> anyhow::Result<()> {
    super::print(String::from_utf8(writer.into_inner()?)?.trim_end())
}
