//! `ebbtide report`.

mod page;
mod sums;

use std::process::ExitCode;

use ebbtide_history::Reader;
use ebbtide_host::dirs::ServerDir;
use sums::Report;

use crate::moment::{Moment, check_period};
use crate::output::export::Export;
use crate::output::{Format, csv, fail, print, print_json, show_page};

#[derive(clap::Args)]
#[command(
    after_help = "A job counts in the period in which it ended. Users see their own jobs.\n\n\
    Examples:\n  ebbtide report --since 7d --html week.html\n  \
    ebbtide report --since 2026-03-01 --until 2026-04-01 --csv"
)]
pub struct Options {
    /// The start of the period, such as 7d, 03:00 or 2026-03-01
    #[arg(long, default_value = "7d", value_name = "TIME")]
    since: Moment,
    /// Its end
    #[arg(long, default_value = "now", value_name = "TIME")]
    until: Moment,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    export: Export,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    check_period(Some(options.since), Some(options.until))?;
    options.export.check([])?;
    let history = Reader::open(&ServerDir::from_environment());
    let (period, with_savings) =
        (options.since.0..options.until.0, !options.format.csv || options.export.is_wanted());
    let report = match history.and_then(|mut it| Report::read(&mut it, period, with_savings)) {
        Ok(report) => report,
        Err(error) => return Ok(fail(1, format_args!("{error:#}"))),
    };
    match options.format {
        Format { json: true, .. } => print_json(&report),
        Format { csv: true, .. } => print_csv(&report),
        _ => print(show_page(&page::page(&report))),
    }?;
    options.export.write(|| page::page(&report))?;
    Ok(ExitCode::SUCCESS)
}

fn print_csv(report: &Report) -> anyhow::Result<()> {
    let headings =
        "kind,name,period,from_s,to_s,jobs,bytes_written,bytes_read,calls,io_s,lost_s,slow_s";
    let mut writer = csv::writer(Vec::new(), &Vec::from_iter(headings.split(',')))?;
    let Report { from_s, to_s, .. } = *report;
    let periods = [("this", (from_s, to_s)), ("before", (2.0 * from_s - to_s, from_s))];
    let kinds = [
        ("filesystem", &report.filesystems),
        ("user", &report.users),
        ("account", &report.accounts),
        ("finding", &report.findings),
    ];
    for (kind, rows) in kinds {
        for row in rows {
            for (it, period) in [&row.sums, &row.before].into_iter().zip(periods) {
                let figures = (
                    it.jobs,
                    it.bytes_written,
                    it.bytes_read,
                    it.calls,
                    it.io_s,
                    it.lost_s,
                    it.slow_s,
                );
                writer.serialize((kind, row.name.as_deref().map(csv::text), period, figures))?;
            }
        }
    }
    for it in &report.episodes {
        let (name, none) = (csv::text(&it.diagnosis.path), None::<f64>);
        let figures = (none, none, none, none, none, it.diagnosis.lost_s, it.to_s - it.from_s);
        writer.serialize(("episode", name, ("this", it.from_s, it.to_s), figures))?;
    }
    csv::print_written(writer)
}
