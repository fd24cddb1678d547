//! Quantities with units: how they combine, parse and print.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident, $kind:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize)]
        pub struct $name(pub f64);

        impl $name {
            pub const ZERO: Self = Self(0.0);
            pub const UNLIMITED: Self = Self(f64::INFINITY);

            #[must_use]
            pub fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }

            #[must_use]
            pub fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }

            /// Parses a quantity that must be more than zero.
            pub fn positive(text: &str) -> Result<Self, QuantityError> {
                let value: Self = text.parse()?;
                if value.0 > 0.0 { Ok(value) } else { Err($kind.error(text, "it must be more than zero")) }
            }
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                self.0 -= other.0;
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div<f64> for $name {
            type Output = Self;
            fn div(self, divisor: f64) -> Self {
                Self(self.0 / divisor)
            }
        }

        impl Div for $name {
            type Output = f64;
            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
                items.fold(Self::ZERO, Add::add)
            }
        }

        impl FromStr for $name {
            type Err = QuantityError;
            fn from_str(text: &str) -> Result<Self, QuantityError> {
                $kind.parse(text).map(Self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($kind).map(Self)
            }
        }
    };
}

quantity!(
    /// An amount of data.
    Bytes,
    Kind::Size
);
quantity!(
    /// Bytes per second.
    Rate,
    Kind::Rate
);
quantity!(
    /// A duration, or a moment counted from the caller's own origin.
    Seconds,
    Kind::Time
);

pub const KIB: f64 = 1024.0;
pub const MIB: f64 = 1024.0 * KIB;

impl Div<Rate> for Bytes {
    type Output = Seconds;
    fn div(self, rate: Rate) -> Seconds {
        Seconds(self.0 / rate.0)
    }
}

impl Div<Seconds> for Bytes {
    type Output = Rate;
    fn div(self, time: Seconds) -> Rate {
        Rate(self.0 / time.0)
    }
}

impl Mul<Seconds> for Rate {
    type Output = Bytes;
    fn mul(self, time: Seconds) -> Bytes {
        Bytes(self.0 * time.0)
    }
}

impl From<u64> for Bytes {
    fn from(count: u64) -> Self {
        Self(count as f64)
    }
}

impl From<std::time::Duration> for Seconds {
    fn from(duration: std::time::Duration) -> Self {
        Self(duration.as_secs_f64())
    }
}

impl Seconds {
    pub fn from_nanos(nanos: u64) -> Self {
        Self(nanos as f64 / 1e9)
    }

    /// Negative times become zero, and very long ones about 584 years.
    pub fn nanos(self) -> u64 {
        (self.0 * 1e9) as u64
    }

    /// Clamped as by [`Seconds::nanos`].
    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.nanos())
    }
}

/// A float with a total order, for the keys of heaps and trees.
#[derive(Clone, Copy, Debug)]
pub struct Ordered(pub f64);

impl Ordered {
    /// Rounds to about twelve digits, so that numbers which differ by rounding error alone tie.
    pub fn coarse(value: f64) -> Self {
        const DROPPED: u64 = (1 << 13) - 1;
        // Adding zero makes a negative zero positive.
        Self(f64::from_bits((value + 0.0).to_bits().saturating_add(DROPPED / 2) & !DROPPED))
    }
}

impl Ord for Ordered {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Ordered {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ordered {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ordered {}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct QuantityError(String);

#[derive(Clone, Copy)]
enum Kind {
    Size,
    Rate,
    Time,
}

impl Kind {
    fn example(self) -> &'static str {
        match self {
            Self::Size => r#"a size such as "64 MiB" or "2.5 GB""#,
            Self::Rate => r#"a rate such as "100 MiB/s" or "3 GB/s""#,
            Self::Time => r#"a time such as "500 ms", "60 s" or "2h""#,
        }
    }

    fn error(self, text: &str, cause: &str) -> QuantityError {
        let shown: String = text.chars().take(40).collect();
        QuantityError(format!("cannot use {shown:?}: {cause}; write {}", self.example()))
    }

    fn parse(self, text: &str) -> Result<f64, QuantityError> {
        let compact: String = text.chars().filter(|c| !c.is_whitespace() && *c != '_').collect();
        let split = compact.rfind(|c: char| c.is_ascii_digit() || c == '.').map_or(0, |i| i + 1);
        let (number, unit) = compact.split_at(split);
        if number.contains(',') {
            return Err(self.error(text, "a comma could mean decimals or thousands"));
        }
        let number: f64 =
            number.parse().map_err(|_| self.error(text, "it is not a number and a unit"))?;
        if number < 0.0 {
            return Err(self.error(text, "it is negative"));
        }
        if unit.is_empty() {
            return if number == 0.0 { Ok(0.0) } else { Err(self.error(text, "it has no unit")) };
        }
        let value = number * self.factor(unit).map_err(|cause| self.error(text, &cause))?;
        if value <= 1e24 { Ok(value.abs()) } else { Err(self.error(text, "it is too large")) }
    }

    fn factor(self, unit: &str) -> Result<f64, String> {
        // Letter case is free, except in the one spelling that engineers use for bits.
        let stem = unit.split('/').next().unwrap_or(unit).trim_end_matches("ps");
        if matches!(stem, "Kb" | "Mb" | "Gb" | "Tb") {
            return Err(format!("{stem} usually means bits, and Ebbtide counts bytes"));
        }
        let lower = unit.to_lowercase();
        let factor = match self {
            Self::Size => size_factor(&lower),
            Self::Time => time_factor(&lower),
            Self::Rate => lower
                .split_once('/')
                .and_then(|(size, time)| Some(size_factor(size)? / time_factor(time)?)),
        };
        factor.ok_or_else(|| format!("{unit:?} is not the right kind of unit"))
    }
}

fn size_factor(unit: &str) -> Option<f64> {
    if matches!(unit, "b" | "byte" | "bytes") {
        return Some(1.0);
    }
    let mut letters = unit.chars();
    let power = "kmgtpe".find(letters.next()?)? as i32 + 1;
    match letters.as_str() {
        "b" => Some(1000f64.powi(power)),
        "ib" => Some(1024f64.powi(power)),
        _ => None,
    }
}

fn time_factor(unit: &str) -> Option<f64> {
    Some(match unit {
        "us" | "µs" => 1e-6,
        "ms" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return None,
    })
}

impl de::Visitor<'_> for Kind {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, in quotes", self.example())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
        self.parse(text).map_err(E::custom)
    }

    /// Zero needs no unit.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<f64, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<f64, E> {
        self.visit_str(&number.to_string())
    }
}

/// About three significant digits.
fn rounded(value: f64, unit: &str) -> String {
    let decimals = match value.abs() {
        v if v >= 99.95 || v == 0.0 => 0,
        v if v >= 9.995 => 1,
        _ => 2,
    };
    format!("{value:.decimals$} {unit}")
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = ((self.0.max(1.0).log2() / 10.0) as usize).min(UNITS.len() - 1);
        if power == 0 {
            return f.pad(&format!("{:.0} B", self.0));
        }
        f.pad(&rounded(self.0 / KIB.powi(power as i32), UNITS[power]))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{}/s", Bytes(self.0)))
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&match self.0.abs() {
            t if t >= 7200.0 => rounded(self.0 / 3600.0, "h"),
            t if t >= 600.0 => rounded(self.0 / 60.0, "min"),
            1e-4..0.01 => rounded(self.0 * 1e3, "ms"),
            5e-7..1e-4 => rounded(self.0 * 1e6, "us"),
            _ => rounded(self.0, "s"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_however_they_are_spaced_or_cased() {
        assert_eq!("3 GB/s".parse(), Ok(Rate(3e9)));
        assert_eq!(" 100mib / S ".parse(), Ok(Rate(100.0 * MIB)));
        assert_eq!("1e3\u{a0}kB".parse(), Ok(Bytes(1e6)));
        assert_eq!("2EB".parse(), Ok(Bytes(2e18)));
        assert_eq!("76.8 s".parse(), Ok(Seconds(76.8)));
        assert_eq!("2h".parse(), Ok(Seconds(7200.0)));
        assert_eq!("0".parse(), Ok(Seconds(0.0)));
    }

    #[test]
    fn a_bad_quantity_names_its_cause() {
        for (text, cause) in [
            ("100", "no unit"),
            ("100 MiB", "kind of unit"),
            ("-1 GB/s", "negative"),
            ("NaN GB/s", "not a number"),
            ("1,5 GB/s", "comma"),
            ("10 Gb/s", "bits"),
            ("1e999 GB/s", "too large"),
            ("0 GB/s", "more than zero"),
        ] {
            let error = Rate::positive(text).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("100 MiB/s"), "{text}: {error}");
        }
    }

    #[test]
    fn quantities_print_in_a_fitting_unit() {
        assert_eq!(Bytes(512.0).to_string(), "512 B");
        assert_eq!(Bytes(1.5 * MIB).to_string(), "1.50 MiB");
        assert_eq!(Rate(100.0 * MIB).to_string(), "100 MiB/s");
        assert_eq!(Seconds(0.256).to_string(), "0.26 s");
        assert_eq!(Seconds(9000.0).to_string(), "2.50 h");
    }
}
