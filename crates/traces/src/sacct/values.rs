//! Ids, durations and sizes, as Slurm prints them and as spreadsheets save them again.

use ebbtide_core::Seconds;

use crate::Fault;
use crate::numbers::Numbers;

/// Whether Slurm means by this that there is no value.
pub fn is_blank(text: &str) -> bool {
    ["", "none", "unknown", "invalid", "n/a", "nan"].iter().any(|it| text.eq_ignore_ascii_case(it))
}

/// Such as `7`, `7_2`, `7_[3-9%2]` or `7+1`, with any step after a point.
pub fn is_id(text: &str) -> bool {
    let number = text.split(['.', '_', '+']).next().unwrap_or_default();
    !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such as `85399.46K`, in powers of 1024. Slurm abbreviates counts of nodes so too.
pub fn amount(text: &str, numbers: Numbers) -> Result<Option<f64>, Fault> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
    let unit = text[digits.len()..].trim().to_uppercase();
    let units = ["", "K", "M", "G", "T", "P", "E"];
    let Some(power) = units.iter().position(|it| *it == unit.trim_end_matches(['B', 'I'])) else {
        return Ok(None);
    };
    // A spreadsheet takes a cell with a unit for text, and leaves Slurm's point in it.
    let numbers = if power > 0 { Numbers::separated_by('|') } else { numbers };
    let number = numbers.read(digits)?.filter(|number| (0.0..1e24).contains(number));
    Ok(number.map(|number| number * 1024f64.powi(power as i32)))
}

/// `[days-][hours:]minutes:seconds`, or bare seconds.
pub fn duration(text: &str, numbers: Numbers) -> Result<Option<Seconds>, Fault> {
    let number = |text: &str| text.replace(',', ".").parse().ok().filter(|it: &f64| *it >= 0.0);
    let clock = || {
        let (days, clock) = text.split_once('-').unwrap_or(("0", text));
        let mut parts = Vec::from_iter(clock.split(':'));
        if text.contains('-') && parts.len() < 3 {
            parts.resize(3, "0");
        }
        let seconds = parts.iter().try_fold(0.0, |sum, part| Some(sum * 60.0 + number(part)?))?;
        Some(number(days)? * 86_400.0 + seconds).filter(|_| parts.len() <= 3)
    };
    let seconds = if text.contains([':', '-']) { clock() } else { numbers.read(text)? };
    Ok(seconds.filter(|seconds| *seconds < 1e10).map(Seconds))
}
