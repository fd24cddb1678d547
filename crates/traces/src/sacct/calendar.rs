//! Dates and times, as `sacct` prints them under any `SLURM_TIME_FORMAT` and as spreadsheets save them.

use ebbtide_core::Seconds;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Names that mean the same everywhere, unlike CST or IST, and their hours ahead of UTC.
const ZONES: [(&str, i8); 9] = [
    ("Z", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("WET", 0),
    ("WEST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
];

const NO_TIME: &str = "is not a time such as 2024-12-31T23:59:00";
const INCOMPLETE: &str =
    "lacks its year, its day or its time of day; export it with SLURM_TIME_FORMAT=standard";
const DAYS: &str =
    "is a number but no count of seconds since 1970; a spreadsheet may have saved it as days";
const OTHER_ZONE: &str = "names a time zone that is not yours; set TZ to the cluster's zone";
const SKIPPED_HOUR: &str =
    "is in an hour that the clocks skip in your time zone; set TZ to the cluster's zone";

/// The earliest and the latest that a time can mean. They differ in the hour that clocks repeat.
pub type Moment = [Seconds; 2];

/// The parts of a date and time, in whatever order they were written.
#[derive(Default)]
struct Parts<'a> {
    numbers: Vec<&'a str>,
    month: Option<i8>,
    /// Between the numbers.
    mark: Option<char>,
    time: Time,
    offset: Option<Offset>,
    zone: Option<&'a str>,
}

fn position(names: &[&str], word: &str) -> Option<usize> {
    let word = word.to_lowercase();
    names.iter().position(|name| word.len() >= 3 && name.starts_with(&word))
}

/// Such as `+0100`, `-05:00` or `+01`.
fn offset(word: &str) -> Option<Offset> {
    let number: i32 = word.replace(':', "").parse().ok()?;
    let (hours, minutes) = if word.len() <= 3 { (number, 0) } else { (number / 100, number % 100) };
    Offset::from_seconds(hours.checked_mul(3600)?.checked_add(minutes * 60)?).ok()
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let before = text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit());
        let rest = &text[before.len()..];
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || ":.".contains(c));
        let clock = &rest[..rest.len() - after.len()];
        let padding = if clock.find(':') == Some(1) { "0" } else { "" };
        let mut parts = Self { time: format!("{padding}{clock}").parse().ok()?, ..Self::default() };
        let mut words = vec![before.strip_suffix('T').unwrap_or(before)];
        for word in after.split_whitespace() {
            let unsigned = word.trim_start_matches("UTC").trim_start_matches("GMT");
            if unsigned.starts_with(['+', '-']) {
                parts.offset = Some(offset(unsigned)?);
            } else {
                words.push(word);
            }
        }
        parts.mark = words.iter().flat_map(|it| it.chars()).find(|c| "/-.".contains(*c));
        let words = words.into_iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric()));
        for word in words.filter(|it| !it.is_empty() && position(&WEEKDAYS, it).is_none()) {
            if word.starts_with(|c: char| c.is_ascii_digit()) {
                parts.numbers.push(word);
            } else if let Some(month) = position(&MONTHS, word) {
                parts.month = Some(month as i8 + 1);
            } else if let Some(half) =
                ["am", "pm"].iter().position(|it| word.eq_ignore_ascii_case(it))
            {
                let hour = parts.time.hour() % 12 + 12 * half as i8;
                parts.time = parts.time.with().hour(hour).build().ok()?;
            } else if parts.zone.replace(word).is_some() {
                return None;
            }
        }
        Some(parts)
    }

    fn is_complete(&self) -> bool {
        self.numbers.len() + usize::from(self.month.is_some()) >= 3
    }

    fn date(&self, is_day_first: bool) -> Option<Date> {
        let number = |text: &str| text.parse::<i8>().ok();
        let (year, month, day) = match (self.month, &self.numbers[..]) {
            (Some(month), &[year, day]) if year.len() == 4 => (year, month, day),
            (Some(month), &[day, year]) => (year, month, day),
            (None, &[year, month, day]) if year.len() == 4 => (year, number(month)?, day),
            // Its year could be at either end.
            (None, &[_, _, last]) if last.len() < 4 && self.mark == Some('-') => return None,
            (None, &[day, month, year]) if is_day_first || self.mark == Some('.') => {
                (year, number(month)?, day)
            }
            (None, &[month, day, year]) => (year, number(month)?, day),
            _ => return None,
        };
        let year = year.parse().ok().map(|it: i16| if it < 69 { it + 2000 } else { it })?;
        Date::new(if year < 100 { year + 1900 } else { year }, month, number(day)?).ok()
    }
}

/// As Slurm prints it by default.
fn standard(text: &str) -> Option<DateTime> {
    (text.len() == 19 && text.as_bytes()[16] == b':').then(|| text.parse().ok())?
}

/// The first two numbers of a date such as `01/02/2024`, which do not say which is the day.
pub fn day_and_month(text: &str) -> Option<[u8; 2]> {
    let parts = standard(text).is_none().then(|| Parts::of(text))??;
    match parts.numbers[..] {
        [first, second, _] if first != second && first.len() <= 2 && parts.mark != Some('.') => {
            Some([first.parse().ok()?, second.parse().ok()?])
        }
        _ => None,
    }
}

pub struct Calendar {
    pub is_day_first: bool,
    pub zone: TimeZone,
}

impl Calendar {
    /// Of seconds since 1970.
    pub fn of_epoch(epoch: f64) -> Result<Moment, &'static str> {
        let is_time = epoch == 0.0 || (1e5..1e11).contains(&epoch);
        is_time.then_some([Seconds(epoch); 2]).ok_or(DAYS)
    }

    /// Since 1970. `sacct` prints local time. The error goes after the column's name.
    pub fn moment(&self, text: &str) -> Result<Moment, &'static str> {
        let (local, offset, zone) = match standard(text) {
            Some(local) => (local, None, None),
            None => {
                let is_partial = !text.contains(':') && text.contains(|c: char| c.is_ascii_digit());
                let parts = Parts::of(text).ok_or(if is_partial { INCOMPLETE } else { NO_TIME })?;
                let is_worded = parts.zone.is_some_and(|it| !["Ystday", "Tomorr"].contains(&it));
                let cause = if parts.is_complete() || is_worded { NO_TIME } else { INCOMPLETE };
                let date = parts.date(self.is_day_first).ok_or(cause)?;
                (date.to_datetime(parts.time), parts.offset, parts.zone)
            }
        };
        let at = |offset: Offset| offset.to_timestamp(local).map_err(|_| NO_TIME);
        let known =
            ZONES.iter().find(|it| zone.is_some_and(|zone| zone.eq_ignore_ascii_case(it.0)));
        let stated = offset.or(known.map(|(_, hours)| Offset::constant(*hours)));
        let mut stamps = match (stated, self.zone.to_ambiguous_timestamp(local).offset()) {
            (Some(offset), _) | (_, AmbiguousOffset::Unambiguous { offset }) => [at(offset)?; 2],
            (_, AmbiguousOffset::Fold { before, after }) => [at(before)?, at(after)?],
            (_, AmbiguousOffset::Gap { .. }) => return Err(SKIPPED_HOUR),
        };
        if let (None, Some(zone)) = (stated, zone) {
            let is_named = |it: &Timestamp| {
                self.zone.to_offset_info(*it).abbreviation().eq_ignore_ascii_case(zone)
            };
            stamps = [stamps.into_iter().find(is_named).ok_or(OTHER_ZONE)?; 2];
        }
        Ok(stamps.map(|stamp| Seconds(stamp.as_duration().as_secs_f64())))
    }
}
