//! A key of the scenario, and the values that it takes in turn.

use ebbtide_core::toml_file::Setting;
use ebbtide_core::written::Quantity;
use ebbtide_core::{Bytes, Rate, Seconds};
use serde::{Deserialize, Serialize};

use super::MOST_COMBINATIONS;
use crate::outcome::rounded;

const USUAL_POINTS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Axis {
    pub key: String,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Plain,
    Time,
    Size,
    Rate,
}

/// In seconds and bytes. A bare zero goes with any unit.
fn numbers_of(texts: &[impl AsRef<str>]) -> Option<(Dimension, Vec<f64>)> {
    let all = |dimension, parse: fn(&str) -> Option<f64>| {
        let each = texts.iter().map(|text| parse(text.as_ref().trim()).filter(|it| it.is_finite()));
        Some((dimension, each.collect::<Option<_>>()?))
    };
    all(Dimension::Plain, |it| it.parse().ok())
        .or_else(|| all(Dimension::Time, |it| it.parse().ok().map(Seconds::value)))
        .or_else(|| all(Dimension::Size, |it| it.parse().ok().map(Bytes::value)))
        .or_else(|| all(Dimension::Rate, |it| it.parse().ok().map(Rate::value)))
}

/// `FROM..TO`, `FROM..TO:COUNT` or `FROM..TO:COUNT:log`.
fn spread(text: &str) -> Result<Vec<String>, String> {
    let wrong = |cause: &str| format!("in the range {text:?}, {cause}");
    let mut parts = text.split(':').map(str::trim);
    let ends = Vec::from_iter(parts.next().unwrap_or(text).split(".."));
    let Some((dimension, &[from, to])) = numbers_of(&ends).as_ref().map(|it| (it.0, &it.1[..]))
    else {
        return Err(wrong("both ends must be numbers of one kind, as in 10GB/s..100GB/s:10"));
    };
    let is_whole = ends.iter().all(|end| end.trim().parse::<i64>().is_ok());
    let every = (to - from).abs() + 1.0;
    let count = match parts.next().map(str::parse) {
        None if is_whole && every > 2.0 => every.min(usize::MAX as f64) as usize,
        None => USUAL_POINTS,
        Some(count) => count.unwrap_or(0),
    };
    if !(2..=MOST_COMBINATIONS).contains(&count) {
        return Err(wrong(&format!(
            "give from 2 to {MOST_COMBINATIONS} values, as in FROM..TO:10"
        )));
    }
    let is_log = match (parts.next(), parts.next()) {
        (None, _) => false,
        (Some("log"), None) if from > 0.0 && to > 0.0 => true,
        _ => {
            return Err(wrong(
                "only `log` may follow the count, and then both ends are above zero",
            ));
        }
    };
    let value = |index: usize| {
        let share = index as f64 / (count - 1) as f64;
        let value =
            if is_log { from * (to / from).powf(share) } else { from + (to - from) * share };
        // In steps of an end, which keeps both decimal and binary units tidy.
        let unit = if from == 0.0 { to.max(f64::MIN_POSITIVE) } else { from };
        let is_end = index.is_multiple_of(count - 1);
        let value = rounded(
            if is_end || dimension == Dimension::Plain {
                value
            } else {
                rounded(value / unit, 6) * unit
            },
            15,
        );
        let value =
            if dimension == Dimension::Plain && !is_end { rounded(value, 6) } else { value };
        match dimension {
            Dimension::Plain if is_whole && count as f64 <= every => value.round().to_string(),
            Dimension::Plain => value.to_string(),
            Dimension::Time => Seconds(value).exact(),
            Dimension::Size => Bytes(value).exact(),
            Dimension::Rate => Rate(value).exact(),
        }
    };
    let mut values = Vec::from_iter((0..count).map(value));
    values.dedup();
    Ok(values)
}

impl Axis {
    /// Its values in seconds and bytes, if all are numbers of one kind.
    pub fn numbers(&self) -> Option<(Dimension, Vec<f64>)> {
        numbers_of(&self.values)
    }
}

impl std::str::FromStr for Axis {
    type Err = String;

    /// `KEY=A,B,C`, where each may be a range.
    fn from_str(text: &str) -> Result<Self, String> {
        let Setting { key, value, .. } = Setting::parse("--vary", text)?;
        let mut values = Vec::new();
        for item in value.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            values.extend(if item.contains("..") { spread(item)? } else { vec![item.into()] });
            if values.len() > MOST_COMBINATIONS {
                return Err(format!("--vary may give {MOST_COMBINATIONS} combinations at most"));
            }
        }
        match key.to_lowercase().as_str() {
            "policy" => Err("policies are compared already; choose them with --policy".into()),
            "seed" => Err("choose seeds with --seed and --seeds".into()),
            _ if values.is_empty() => Err("write KEY=A,B,C, with at least one value".into()),
            _ => Ok(Self { key, values }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Result<String, String> {
        Ok(format!("key={text}").parse::<Axis>()?.values.join(","))
    }

    #[test]
    fn a_range_is_spread_evenly_or_by_factors_and_whole_ends_give_whole_values() {
        for (range, expected) in [
            ("10GB/s..30GB/s:3", "10 GB/s,20 GB/s,30 GB/s"),
            ("100MB..10GB:3:log", "100 MB,1 GB,10 GB"),
            ("0..1h:3", "0 s,1800 s,3600 s"),
            ("1GiB..4GiB:4", "1 GiB,2 GiB,3 GiB,4 GiB"),
            ("0..1:3", "0,0.5,1"),
            ("2..5,9", "2,3,4,5,9"),
            ("10..20:4", "10,13,17,20"),
            ("0.3..0.1:3", "0.3,0.2,0.1"),
        ] {
            assert_eq!(values(range).unwrap(), expected);
        }
        for range in
            ["1GB..2h", "1..", "1..2..3", "1..9:1", "1..99999999999", "0..9:3:log", "1..9:3:ln"]
        {
            assert!(values(range).unwrap_err().contains("in the range"), "{range}");
        }
    }
}
