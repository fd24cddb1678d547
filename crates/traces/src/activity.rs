//! Jobs' phases, or a bare series of bandwidths, from CSV or from a summary that `run` has written.

use std::collections::{BTreeMap, HashMap};

use ebbtide_core::forecast::{Sample, Seen};
use ebbtide_core::{Bytes, Rate, Seconds};
use serde::Deserialize;

use crate::ReadError;
use crate::table::{Column, Header, Row, Table, is_total};

const JOB: &[&str] = &["job", "name"];
const START: &[&str] = &["start_s", "asked_s", "start", "time_s", "time", "timestamp", "t"];
const END: &[&str] = &["end_s", "ended_s", "end"];
const BYTES: &[&str] = &["bytes", "volume", "size"];
const RATE: &[&str] = &["bytes_per_s", "bandwidth", "rate", "throughput"];

/// In time order.
#[derive(Debug, PartialEq)]
pub enum Activity {
    Phases(Vec<Seen>),
    Series(Vec<Sample>),
}

#[derive(Deserialize)]
struct Summary {
    name: Option<String>,
    phases: Vec<SummaryPhase>,
}

#[derive(Deserialize)]
struct SummaryPhase {
    start_s: f64,
    end_s: f64,
    bytes: u64,
    #[serde(default)]
    wait_s: f64,
    direction: Option<String>,
}

/// By job; a file that names none has one, with an empty name. Reading and writing count apart.
/// `totals` counts the rows that are left out because they sum others up.
pub fn read(
    name: &str,
    text: &str,
    totals: &mut usize,
) -> Result<BTreeMap<String, Activity>, ReadError> {
    let mut jobs = if text.trim_start().starts_with('{') {
        of_summary(name, text)?
    } else {
        of_table(name, text, totals)?
    };
    for activity in jobs.values_mut() {
        match activity {
            Activity::Phases(phases) => phases.sort_by(|a, b| a.start.0.total_cmp(&b.start.0)),
            Activity::Series(samples) => close_samples(samples),
        }
    }
    if jobs.is_empty() {
        Err(ReadError::new(name, "there are no phases or samples"))
    } else {
        Ok(jobs)
    }
}

fn job_name(name: &str, direction: &str) -> String {
    if direction.eq_ignore_ascii_case("read") { format!("{name} (reads)") } else { name.into() }
}

fn of_summary(name: &str, text: &str) -> Result<BTreeMap<String, Activity>, ReadError> {
    let summary: Summary = serde_json::from_str(text).map_err(|error| {
        ReadError::new(name, format_args!("this is not a summary from `run --summary`: {error}"))
    })?;
    let mut jobs = BTreeMap::<String, Vec<Seen>>::new();
    for (phase, number) in summary.phases.iter().zip(1..) {
        if phase.end_s < phase.start_s {
            return Err(ReadError::new(name, format_args!("phase {number} ends before it starts")));
        }
        let [job, direction] =
            [&summary.name, &phase.direction].map(|it| it.as_deref().unwrap_or_default());
        let [start, end, wait] = [phase.start_s, phase.end_s, phase.wait_s].map(Seconds);
        let seen = Seen { start, end, wait, bytes: phase.bytes.into() };
        jobs.entry(job_name(job, direction)).or_default().extend((phase.bytes > 0).then_some(seen));
    }
    Ok(jobs.into_iter().map(|(job, phases)| (job, Activity::Phases(phases))).collect())
}

fn of_table(
    name: &str,
    text: &str,
    totals: &mut usize,
) -> Result<BTreeMap<String, Activity>, ReadError> {
    let has = |header: &Header, names| header.find(names).is_some();
    let has_phases = |header: &Header| has(header, END) && has(header, BYTES);
    let fits = |header: &Header| has(header, START) && (has_phases(header) || has(header, RATE));
    let mut table = Table::find(name, text, fits).ok_or_else(|| {
        let cause = "no header names the columns; phases need `start_s,end_s,bytes`, and a \
                     series needs `time_s,bytes_per_s`";
        ReadError::new(name, cause)
    })?;
    let [job, direction, start, end, bytes, rate, wait] =
        [JOB, &["direction"], START, END, BYTES, RATE, &["wait_s", "wait"]]
            .map(|names| table.header.find(names));
    table
        .learn_numbers(&Vec::from_iter([&start, &end, &bytes, &rate, &wait].into_iter().flatten()));
    let start = start.expect("the header fits");
    let job_of = |row: &Row| {
        let [job, direction] =
            [&job, &direction].map(|it| it.as_ref().map_or("", |it| row.text(it)));
        job_name(job, direction)
    };
    let mut counts = HashMap::<String, usize>::new();
    table.rows().for_each(|row| *counts.entry(job_of(&row)).or_default() += 1);
    let mut jobs = BTreeMap::new();
    for row in table.rows() {
        let job = job_of(&row);
        // A job may be called "sum" too, but then it has rows of its own, with times.
        let is_lone_total = is_total(&job) && counts[&job] == 1 && counts.len() > 1;
        if is_lone_total || (is_total(&job) || is_total(row.label())) && row.moment(&start).is_err()
        {
            *totals += 1;
            continue;
        }
        let (start, end) =
            (row.moment(&start)?, end.as_ref().map(|it| row.moment(it)).transpose()?);
        if end.is_some_and(|end| end < start) {
            return Err(row.error("this ends before it starts"));
        }
        let activity = jobs.entry(job).or_insert(match has_phases(&table.header) {
            true => Activity::Phases(Vec::new()),
            false => Activity::Series(Vec::new()),
        });
        match activity {
            Activity::Phases(phases) => {
                let (bytes, wait): (Bytes, _) = (cell(&row, &bytes, "B")?, cell(&row, &wait, "s")?);
                let end = end.expect("the header fits");
                phases.extend((bytes > Bytes::ZERO).then_some(Seen { start, end, bytes, wait }));
            }
            Activity::Series(samples) => {
                let rate: Rate = cell(&row, &rate, "B/s")?;
                samples.push(Sample { start, end: end.unwrap_or(Seconds::UNLIMITED), rate });
            }
        }
    }
    Ok(jobs)
}

/// Zero if there is no such column.
fn cell<T>(row: &Row, column: &Option<Column>, unit: &str) -> Result<T, ReadError>
where
    T: Default + std::str::FromStr<Err: std::fmt::Display>,
{
    column.as_ref().map_or(Ok(T::default()), |column| row.quantity(column, unit))
}

/// A sample with no end of its own lasts until the next, and the last as long as the one before.
fn close_samples(samples: &mut [Sample]) {
    samples.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
    let mut length = Seconds::ZERO;
    for index in 0..samples.len() {
        let start = samples[index].start;
        length = samples.get(index + 1).map_or(length, |next| next.start - start);
        if samples[index].end == Seconds::UNLIMITED {
            samples[index].end = start + length;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, text: &str) -> Result<BTreeMap<String, Activity>, ReadError> {
        super::read(name, text, &mut 0)
    }

    #[test]
    fn a_spreadsheet_s_file_reads_like_a_clean_one() {
        let clean = read("a", "time_s,bytes_per_s\n0,0\n1.5,2500000\n3,0\n").unwrap();
        let saved = "Lustre load\n\n Rate (MB/s) ;TIME\n0;0\n;\n0;3\n\n2,5; 1,5\n";
        assert_eq!(read("a", saved).unwrap(), clean);
        let Activity::Series(samples) = &clean[""] else { panic!() };
        assert_eq!(
            samples[1],
            Sample { start: Seconds(1.5), end: Seconds(3.0), rate: Rate(2.5e6) }
        );
    }

    #[test]
    fn phases_are_sorted_by_job_and_direction() {
        let text = "job,direction,start,end,bytes\na,write,1970-01-01 00:01:00,61,1 kB\nb,read,0,1,5\na,,2,3,7";
        let jobs = read("f", text).unwrap();
        assert_eq!(Vec::from_iter(jobs.keys()), ["a", "b (reads)"]);
        let Activity::Phases(phases) = &jobs["a"] else { panic!() };
        assert_eq!(
            Vec::from_iter(phases.iter().map(|it| (it.start.0, it.bytes.0))),
            [(2.0, 7.0), (60.0, 1e3)]
        );
    }

    #[test]
    fn rows_of_totals_are_no_jobs() {
        let text = "job,start_s,end_s,bytes\nsum,0,1,5\nsum,10,11,5\n";
        let clean = read("f", text).unwrap();
        assert_eq!(Vec::from_iter(clean.keys()), ["sum"]);
        for totals in
            ["Total,0,11,10", "TOTAL:,,,10", ",Total,,10", "sum Total,,,10\nAverage,5,6,5"]
        {
            let mut count = 0;
            assert_eq!(
                super::read("f", &format!("{text}{totals}"), &mut count).unwrap(),
                clean,
                "{totals}"
            );
            assert_eq!(count, totals.lines().count());
        }
        assert_eq!(read("f", &format!("{text}mean field,3,4,5")).unwrap().len(), 2);
        let series = "time,rate\n0,1\n1,2\n";
        assert_eq!(read("f", &format!("{series}Total,3")).unwrap(), read("f", series).unwrap());
    }

    #[test]
    fn marks_for_thousands_are_read_or_refused() {
        let clean = read("f", "time,rate\n0.5,2048\n").unwrap();
        assert_eq!(read("f", "time;rate\n0,5;2.048\n").unwrap(), clean);
        let error = read("f", "time;rate\n0;2.048\n").unwrap_err().to_string();
        assert!(error.starts_with("f:2: `rate`: nothing tells whether the mark"), "{error}");
    }

    #[test]
    fn milliseconds_since_1970_are_told_from_seconds() {
        let [milli, plain] =
            ["000", ""].map(|it| format!("time,rate\n1772359200{it},5\n1772359260{it},0"));
        assert_eq!(read("f", &milli).unwrap(), read("f", &plain).unwrap());
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        for (text, expected) in [
            ("1,2\n3,4", "f: no header"),
            ("title\ntime,rate\n\n\n1,fast", "f:5: `rate`"),
            ("time,rate\n1,2\n2,-1", "f:3: `rate`"),
            ("time,rate\n01/03/2026 10:00,1", "f:2: `time`: write a date as"),
            ("time,rate\n1,nan", "f:2: `rate`"),
            ("time,rate\n1,2,5", "f:2: this row has more cells"),
            ("time,rate\n1", "f:2: `rate` is empty"),
            ("start,end,bytes\n2,1,9", "f:2: this ends before"),
            ("time,rate\n", "f: there are no"),
            ("{\"phases\": 3}", "f: this is not a summary"),
        ] {
            let error = read("f", text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
