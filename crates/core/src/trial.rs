//! The timetable of a trial, which enforces in one block of each pair and observes in the other.
//!
//! It follows from the wall clock alone, so a restarted daemon and a standby keep to it.

use crate::Seconds;

/// Ordering leaves jobs out of step for some of their periods, and a block must outlast that.
pub const USUAL_BLOCK: Seconds = Seconds(7200.0);
/// Phases that begin within this share of a block's start or end feel the neighbouring block too.
const EDGE: f64 = 0.1;
/// The share of each block that is left.
pub const COUNTED: f64 = 1.0 - 2.0 * EDGE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub number: u64,
    pub length: Seconds,
}

impl Block {
    /// `time` counts from the start of 1970.
    pub fn at(time: Seconds, length: Seconds) -> Self {
        Self { number: (time / length) as u64, length }
    }

    /// That in which a phase counts, if it begins at `time`.
    pub fn counting(time: Seconds, length: Seconds) -> Option<Self> {
        (EDGE..1.0 - EDGE).contains(&(time / length).fract()).then(|| Self::at(time, length))
    }

    pub fn end(self) -> Seconds {
        self.length * (self.number + 1) as f64
    }

    /// A coin is tossed for each pair, so that no rhythm of the site can keep step with the trial.
    pub fn enforces(self) -> bool {
        let mix = |it: u64| (it ^ (it >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mix(mix(mix(self.number / 2))) >> 63 == self.number % 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_has_one_block_of_each_kind_and_no_hour_of_the_day_is_favoured() {
        let enforces = |number| Block { number, length: Seconds(3600.0) }.enforces();
        let first = 24 * 20_000;
        for hour in (0..24).step_by(2) {
            let days = (0..1000).map(|day| first + day * 24 + hour);
            assert!(days.clone().all(|it| enforces(it) != enforces(it + 1)));
            assert!((440..560).contains(&days.filter(|it| enforces(*it)).count()));
        }
    }
}
