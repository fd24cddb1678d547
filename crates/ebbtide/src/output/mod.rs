//! The one style of tables, JSON and errors.

pub mod charts;
pub mod csv;
pub mod export;
pub mod jobs;
pub mod limits;
pub mod load;
pub mod owners;
pub mod paths;
pub mod trace;
pub mod why;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use console::{Alignment, measure_text_width, pad_str, style};
use ebbtide_core::text::{printable, stable_hash};
use ebbtide_views::{Block, Page};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::embedding;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Format {
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    pub json: bool,
    /// Print CSV, in seconds and bytes
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
}

/// Writes a result to standard output. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    if embedding::print(&text).is_some() {
        return Ok(());
    }
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn fail(code: u8, cause: impl Display) -> ExitCode {
    ebbtide_host::say(&format!("error: {cause}"));
    ExitCode::from(code)
}

/// Shows on standard error if that is a terminal, and is gone once it is dropped.
pub fn progress(steps: u64, caption: &'static str) -> ProgressBar {
    let look = ProgressStyle::with_template("{msg} {bar:40.cyan/dim} {percent:>3}%  {eta} left");
    let look = look.expect("the template is valid").progress_chars("━╸─");
    embedding::hand_over(ProgressBar::new(steps).with_style(look).with_message(caption))
}

/// As [`progress`], for work of unknown length.
pub fn spinner(caption: &'static str) -> ProgressBar {
    let bar = embedding::hand_over(ProgressBar::new_spinner().with_message(caption));
    bar.enable_steady_tick(std::time::Duration::from_millis(100));
    bar
}

/// Quoted for a shell, where it needs to be.
pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=,:+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", printable(word).replace('\'', r"'\''"))
    }
}

pub fn command_line() -> String {
    if embedding::is_embedded() {
        return "a call from Python".into();
    }
    let words =
        ebbtide_host::own_arguments().into_iter().map(|word| shell_word(&word.to_string_lossy()));
    words.fold("ebbtide".into(), |line, word| format!("{line} {word}"))
}

/// Tells one scenario from another, whatever their layout and comments.
pub fn fingerprint(scenario: &str) -> String {
    format!("{:016x}", stable_hash(scenario.bytes()))
}

/// A figure with fewer decimals as it grows.
pub fn figure(value: f64) -> String {
    match value.abs() {
        size if size >= 1e9 => format!("{value:.2e}"),
        size if size >= 999.95 || size == 0.0 => format!("{value:.0}"),
        size if size >= 99.995 => format!("{value:.1}"),
        size if size >= 9.9995 => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// A number of calls or jobs, to about three figures once it is large.
pub fn count(value: f64) -> String {
    match value {
        ..99_999.5 => format!("{:.0}", value.abs()),
        ..999.5e3 => format!("{:.0}k", value / 1e3),
        ..999.95e6 => format!("{:.1}M", value / 1e6),
        _ => format!("{:.1}G", value / 1e9),
    }
}

/// A time that may be negative.
pub fn signed_time(seconds: f64) -> String {
    format!("{}{}", if seconds <= -5e-7 { "-" } else { "" }, ebbtide_core::Seconds(seconds.abs()))
}

/// A share, to about two figures.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        part if part == 0.0 || part.abs() >= 9.95 => format!("{part:.0}%"),
        part if part.abs() >= 0.995 => format!("{part:.1}%"),
        part if part.abs() >= 0.005 => format!("{part:.2}%"),
        _ => "under 0.01%".into(),
    }
}

/// In local time.
pub fn date(since_1970: f64) -> String {
    let moment = jiff::Timestamp::from_second(since_1970 as i64).unwrap_or_default();
    moment.to_zoned(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// In lines that fit 80 columns, the first after `bullet` and the rest in line with it.
pub fn wrapped(bullet: &str, text: &str) -> String {
    let indent = " ".repeat(bullet.len());
    textwrap::fill(
        text,
        textwrap::Options::new(80)
            .initial_indent(bullet)
            .subsequent_indent(&indent)
            .word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
}

pub fn show(it: &ebbtide_views::Table) -> String {
    table(&Vec::from_iter(it.headings.iter().map(String::as_str)), it.text_columns, &it.rows)
}

/// A page in a terminal, which leaves out its charts.
pub fn show_page(page: &Page) -> String {
    let title = |text: &str| style(printable(text)).bold().underlined();
    let text = |text: &str| wrapped("", &printable(text));
    let block = |block: &Block| match block {
        Block::Figures(figures) => Some(show_figures(figures)),
        Block::Table(name, table, _) if !table.rows.is_empty() => {
            Some(format!("{}\n{}", title(name), show(table)))
        }
        Block::Text(name, lines) => {
            Some(lines.iter().fold(title(name).to_string(), |all, line| all + "\n" + &text(line)))
        }
        _ => None,
    };
    let finding = style(text(&page.finding)).bold().to_string();
    Vec::from_iter([finding].into_iter().chain(page.blocks.iter().filter_map(block))).join("\n\n")
}

/// Each figure is a name, a value and a remark.
pub fn show_figures(figures: &[[String; 3]]) -> String {
    let width = figures.iter().map(|[name, ..]| name.len() + 1).max().unwrap_or(0);
    let lines =
        figures.iter().map(|[name, value, note]| format!("{name:width$}{value:>10}  ({note})"));
    Vec::from_iter(lines).join("\n")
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
