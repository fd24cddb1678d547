//! Dates, durations and sizes, as Slurm prints them and as spreadsheets save them again.

use ebbtide_core::Seconds;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const DATES: [&str; 8] = [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d %B %Y",
];
const TIMES: [&str; 6] =
    [" %H:%M:%S", "T%H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ", %H:%M:%S"];

/// Whether Slurm means by this that there is no value.
pub fn is_blank(text: &str) -> bool {
    ["", "none", "unknown", "invalid", "n/a", "nan"].iter().any(|it| text.eq_ignore_ascii_case(it))
}

pub fn number(text: &str) -> Option<f64> {
    let number = text.parse().ok().or_else(|| {
        // A comma before exactly three digits could mark thousands or decimals.
        let (whole, part) = text.split_once(',').filter(|(_, part)| part.len() != 3)?;
        format!("{whole}.{part}").parse().ok()
    });
    number.filter(|number: &f64| (0.0..1e24).contains(number))
}

/// Such as `85399.46K`, in powers of 1024. Slurm abbreviates counts of nodes so too.
pub fn amount(text: &str) -> Option<f64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
    let power = match text[digits.len()..].trim().to_uppercase().trim_end_matches(['B', 'I']) {
        "" => 0,
        unit => ["K", "M", "G", "T", "P", "E"].iter().position(|it| *it == unit)? as i32 + 1,
    };
    Some(number(digits)? * 1024f64.powi(power))
}

/// `[days-][hours:]minutes:seconds`, or bare seconds.
pub fn duration(text: &str) -> Option<Seconds> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let mut parts = Vec::from_iter(clock.split(':'));
    if text.contains('-') && parts.len() < 3 {
        parts.resize(3, "0");
    }
    let seconds = parts
        .iter()
        .try_fold(0.0, |sum, part| Some(sum * 60.0 + number(&part.replace(',', "."))?))?;
    Some(Seconds(number(days)? * 86_400.0 + seconds))
        .filter(|time| parts.len() <= 3 && time.0 < 1e10)
}

/// The first two numbers of a date such as `01/02/2024`, which do not say which is the day.
pub fn day_and_month(text: &str) -> Option<[u8; 2]> {
    let mut parts = text.splitn(3, ['/', '-']);
    let [first, second] =
        [parts.next()?, parts.next()?].map(|it| it.parse().ok().filter(|_| it.len() <= 2));
    parts.next().and(Some([first?, second?]))
}

pub struct Calendar {
    pub is_day_first: bool,
    pub zone: TimeZone,
}

impl Calendar {
    /// Since 1970. `sacct` prints local time.
    pub fn moment(&self, text: &str) -> Option<Seconds> {
        if let Some(epoch) = number(text) {
            // Anything less is a spreadsheet's count of days.
            return Some(Seconds(epoch)).filter(|_| epoch == 0.0 || (1e5..1e11).contains(&epoch));
        }
        let civil = || {
            let clock = text.contains(':').then(|| text.parse::<DateTime>().ok()).flatten();
            clock.or_else(|| self.respelled(text))?.to_zoned(self.zone.clone()).ok()
        };
        let stamp = text.parse().ok().or_else(|| civil().map(|it| it.timestamp()));
        stamp.map(|stamp: jiff::Timestamp| Seconds(stamp.as_duration().as_secs_f64()))
    }

    fn respelled(&self, text: &str) -> Option<DateTime> {
        let loose = match self.is_day_first {
            true => ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y", "%d.%m.%y"],
            false => ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y", "%d.%m.%y"],
        };
        let formats =
            loose.iter().chain(&DATES).flat_map(|date| TIMES.map(|time| format!("{date}{time}")));
        let mut read = formats.filter_map(|format| DateTime::strptime(format, text).ok());
        read.find(|it| it.year() >= 1970)
    }
}
