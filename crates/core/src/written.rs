//! Values as they are written in files: checked as they are read, and written back without loss.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::units::{Bytes, Rate, Seconds};

/// A quantity that has a spelling which reads back as the very same number.
pub trait Quantity: Copy + for<'de> Deserialize<'de> {
    /// Names and sizes, the preferred first.
    const UNITS: &[(&str, f64)];
    const SUFFIX: &str = "";
    const LARGEST: (f64, &str) = (f64::INFINITY, "");

    fn value(self) -> f64;

    fn exact(self) -> String {
        let value = self.value();
        let spellings = Self::UNITS.iter().filter_map(|(unit, size)| {
            let short: f64 = format!("{:.12e}", value / size).parse().ok()?;
            let number = [short, value / size].into_iter().find(|number| number * size == value)?;
            Some((number < 1.0, number.to_string(), unit))
        });
        // Shortest, but "1024 B" does not beat "1.024 kB" by a dot, nor "0.5 TB" beat "500 GB".
        let (_, number, unit) = spellings
            .min_by_key(|(is_fraction, number, _)| (*is_fraction, number.replace('.', "").len()))
            .expect("the base unit is always exact");
        format!("{number} {unit}{}", Self::SUFFIX)
    }
}

impl Quantity for Bytes {
    const UNITS: &[(&str, f64)] = &[
        ("PB", 1e15),
        ("TB", 1e12),
        ("GB", 1e9),
        ("MB", 1e6),
        ("kB", 1e3),
        ("TiB", (1u64 << 40) as f64),
        ("GiB", (1u64 << 30) as f64),
        ("MiB", (1u64 << 20) as f64),
        ("KiB", 1024.0),
        ("B", 1.0),
    ];

    fn value(self) -> f64 {
        self.0
    }
}

impl Quantity for Rate {
    const UNITS: &[(&str, f64)] = Bytes::UNITS;
    const SUFFIX: &str = "/s";

    fn value(self) -> f64 {
        self.0
    }
}

impl Quantity for Seconds {
    const UNITS: &[(&str, f64)] = &[("s", 1.0)];
    const LARGEST: (f64, &str) = (1e12, "a time may be 1e12 s at most");

    fn value(self) -> f64 {
        self.0
    }
}

/// A quantity with its unit. Unless `ZERO` is allowed, it is more than zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Written<T, const ZERO: bool = true>(pub T);

pub type Positive<T> = Written<T, false>;

impl<'de, T: Quantity, const ZERO: bool> Deserialize<'de> for Written<T, ZERO> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let quantity = T::deserialize(input)?;
        let cause = match quantity.value() {
            0.0 if !ZERO => "this must be more than zero",
            value if value > 0.0 && value < 1e-9 => "this is too small; check its unit",
            value if value > T::LARGEST.0 => T::LARGEST.1,
            _ => return Ok(Self(quantity)),
        };
        Err(de::Error::custom(cause))
    }
}

impl<T: Quantity, const ZERO: bool> Serialize for Written<T, ZERO> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.0.exact())
    }
}

/// A whole number from `LEAST` to `MOST`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Count<const MOST: u64, const LEAST: u64 = 1>(pub u64);

impl<'de, const MOST: u64, const LEAST: u64> Deserialize<'de> for Count<MOST, LEAST> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(0))
    }
}

impl<const MOST: u64, const LEAST: u64> de::Visitor<'_> for Count<MOST, LEAST> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a whole number from {LEAST} to {MOST}, without quotes")
    }

    fn visit_i128<E: de::Error>(self, count: i128) -> Result<Self, E> {
        let count = u64::try_from(count).ok().filter(|count| (LEAST..=MOST).contains(count));
        count
            .map(Self)
            .ok_or_else(|| E::custom(format!("this must be a whole number from {LEAST} to {MOST}")))
    }

    fn visit_i64<E: de::Error>(self, count: i64) -> Result<Self, E> {
        self.visit_i128(count.into())
    }

    fn visit_u64<E: de::Error>(self, count: u64) -> Result<Self, E> {
        self.visit_i128(count.into())
    }

    /// `1e6` is how many people write a million.
    fn visit_f64<E: de::Error>(self, count: f64) -> Result<Self, E> {
        self.visit_i128(if count.fract() == 0.0 { count as i128 } else { -1 })
    }
}

/// A number from zero to `MOST`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Number<const MOST: u32>(pub f64);

impl<'de, const MOST: u32> Deserialize<'de> for Number<MOST> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match f64::deserialize(input)? {
            number if (0.0..=f64::from(MOST)).contains(&number) => Ok(Self(number)),
            _ => Err(de::Error::custom(format!("this must be a number from 0 to {MOST}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn quantities_are_spelled_as_a_person_would() {
        for text in ["235.8 GB", "500 GB", "128 GiB", "34.304 TB", "1 B"] {
            assert_eq!(text.parse::<Bytes>().unwrap().exact(), text);
        }
        assert_eq!(Rate(1e7).exact(), "10 MB/s");
        assert_eq!(Seconds(76.8).exact(), "76.8 s");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_written_reads_back_the_same(power in -6.0..20.0f64) {
            let value = 10f64.powf(power);
            prop_assert_eq!(Rate(value).exact().parse(), Ok(Rate(value)));
            prop_assert_eq!(Seconds(value).exact().parse(), Ok(Seconds(value)));
        }
    }
}
