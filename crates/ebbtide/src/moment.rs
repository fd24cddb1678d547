//! A TIME on the command line or in a link: a span back from now, a time of day, or a date and time.

use std::str::FromStr;

use ebbtide_core::Seconds;
use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, Zoned};

/// In seconds since 1970. It is never in the future.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Moment(pub f64);

/// A clock that is a little ahead of this host's is forgiven.
const LEEWAY: f64 = 60.0;

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, &Zoned::now())
    }
}

impl Moment {
    pub fn now() -> Self {
        Self(ebbtide_host::wall_clock().0)
    }

    fn parse(text: &str, now: &Zoned) -> Result<Self, String> {
        let seconds = |time: Timestamp| time.as_duration().as_secs_f64();
        let local = |time: DateTime| {
            Some(seconds(time.to_zoned(now.time_zone().clone()).ok()?.timestamp()))
        };
        let (text, present) = (text.trim(), seconds(now.timestamp()));
        // With no colon, an ISO time of day could be any number.
        let time_of_day =
            |text: &str| format!("{text:0>5}").parse::<Time>().ok().filter(|_| text.contains(':'));
        let on = |days_ago: i32, time: Time| {
            local(now.date().checked_sub(jiff::Span::new().days(days_ago)).ok()?.to_datetime(time))
        };
        let lower = text.to_lowercase();
        let moment = match lower.split_once(' ').unwrap_or((&lower, "")) {
            ("now", "") => Some(present),
            (day @ ("today" | "yesterday"), time) => {
                let time = if time.is_empty() { Some(Time::MIN) } else { time_of_day(time.trim()) };
                time.and_then(|time| on(i32::from(day == "yesterday"), time))
            }
            _ => (text.parse::<Timestamp>().ok().map(seconds))
                .or_else(|| text.parse().ok().filter(|_| text.contains('-')).and_then(local))
                .or_else(|| {
                    let time = time_of_day(text).filter(|_| !text.contains('-'))?;
                    on(0, time).filter(|at| *at <= present).or(on(1, time))
                })
                .or_else(|| {
                    text.trim_start_matches('@').parse().ok().filter(|at| (1e9..1e11).contains(at))
                })
                .or_else(|| {
                    Some(present - lower.trim_end_matches(" ago").parse::<Seconds>().ok()?.0)
                }),
        };
        match moment {
            Some(at) if at > present + LEEWAY => Err("that is in the future".into()),
            Some(at) if at < present || !text.starts_with('-') => Ok(Self(at.max(0.0))),
            _ => Err("write a span such as 2h or 7d, a time of day such as 03:00, or a date and time such as \"2026-03-01 03:00\"".into()),
        }
    }
}

pub fn check_period(since: Option<Moment>, until: Option<Moment>) -> anyhow::Result<()> {
    let is_backward = since.zip(until).is_some_and(|(since, until)| since >= until);
    anyhow::ensure!(!is_backward, "--since must be before --until");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_a_time_means_the_latest_such_moment() {
        let now = "2026-03-02T09:00+01:00[+01:00]".parse().unwrap();
        let hours_ago = |text| {
            let present = Moment::parse("now", &now).unwrap().0;
            Moment::parse(text, &now).map(|moment| (present - moment.0) / 3600.0)
        };
        for (text, hours) in [
            ("7d", 168.0),
            ("90 min ago", 1.5),
            ("3:00", 6.0),
            (" 03:00:00", 6.0),
            ("10:00", 23.0),
            ("Yesterday 03:00", 30.0),
            ("2026-03-01", 33.0),
            ("2026-03-01 03:00", 30.0),
            ("2026-03-02T03:00Z", 5.0),
            ("@1772434800", 1.0),
        ] {
            assert_eq!(hours_ago(text), Ok(hours), "{text}");
        }
        for text in ["", "3", "25:00", "2026-02-30 03:00", "-1h", "01/03/2026", "last night"] {
            assert!(hours_ago(text).unwrap_err().starts_with("write a span"), "{text}");
        }
        assert_eq!(hours_ago("2026-03-03"), Err("that is in the future".into()));
    }
}
