//! Forecasts the size of a job's next phase from its earlier ones.

use std::collections::VecDeque;

use crate::units::Bytes;

const MEDIAN_OF: usize = 5;
/// The longest cycle of sizes that is recognised, in phases.
pub const LONGEST_CYCLE: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct SizeForecast {
    /// The latest first.
    recent: VecDeque<Bytes>,
    /// One bit for each phase, the latest lowest: whether the median would have missed it.
    median_misses: u64,
    /// The same for the phase that came 1, 2, … before it, with how many bits there are. It is
    /// kept only once the median has missed.
    cycle_misses: Vec<(u64, u32)>,
}

fn differ(a: Bytes, b: Bytes) -> bool {
    a.max(b) > a.min(b) * 1.5
}

impl SizeForecast {
    pub fn record(&mut self, bytes: Bytes) {
        let missed = self.median().is_some_and(|median| differ(median, bytes));
        self.median_misses = self.median_misses << 1 | u64::from(missed);
        self.cycle_misses
            .resize(if self.median_misses == 0 { 0 } else { self.recent.len() }, (0, 0));
        for ((misses, count), earlier) in self.cycle_misses.iter_mut().zip(&self.recent) {
            (*misses, *count) =
                (*misses << 1 | u64::from(differ(*earlier, bytes)), 64.min(*count + 1));
        }
        self.recent.truncate(LONGEST_CYCLE - 1);
        self.recent.push_front(bytes);
    }

    /// The size one cycle ago, if sizes come in a cycle, and otherwise the usual size.
    pub fn next(&self) -> Option<Bytes> {
        let proven =
            self.cycle_misses.iter().zip(0_u32..).filter_map(|(&(misses, count), back)| {
                // The last two cycles decide, so that one which has stopped is soon given up.
                let window = u64::MAX >> (64 - count.min((2 * back + 2).max(8)));
                let [own, median] =
                    [misses, self.median_misses].map(|bits| (bits & window).count_ones());
                (back > 0 && count > back && own * 2 < median).then_some((own, back))
            });
        proven.min().map(|(_, back)| self.recent[back as usize]).or_else(|| self.median())
    }

    /// Of the latest odd number of phases, so that one stray phase changes nothing.
    fn median(&self) -> Option<Bytes> {
        let count = self.recent.len().min(MEDIAN_OF).checked_sub(1)? / 2 * 2 + 1;
        let mut sizes = [0.0; MEDIAN_OF];
        for (size, bytes) in sizes.iter_mut().zip(&self.recent) {
            *size = bytes.0;
        }
        sizes[..count].sort_by(f64::total_cmp);
        Some(Bytes(sizes[count / 2]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What was forecast after each size.
    fn forecasts(sizes: &[f64]) -> Vec<f64> {
        let mut forecast = SizeForecast::default();
        assert_eq!(forecast.next(), None);
        let next = |bytes: &f64| {
            forecast.record(Bytes(*bytes));
            forecast.next().unwrap().0
        };
        sizes.iter().map(next).collect()
    }

    #[test]
    fn follows_the_usual_size_past_a_stray_phase() {
        let seen = forecasts(&[900.0, 10.0, 10.0, 3.0, 10.0, 700.0]);
        assert_eq!(seen, [900.0, 10.0, 10.0, 10.0, 10.0, 10.0]);
    }

    #[test]
    fn foresees_a_checkpoint_between_small_outputs() {
        for outputs in [1, 2, 3, 9, 30] {
            let sizes = [vec![10.0; outputs], vec![500.0]].concat().repeat(8);
            let learned = 3 * (outputs + 1);
            assert_eq!(
                forecasts(&sizes)[learned..sizes.len() - 1],
                sizes[learned + 1..],
                "{outputs}"
            );
        }
    }

    #[test]
    fn gives_up_a_cycle_that_has_stopped() {
        let sizes = [[10.0, 10.0, 500.0].repeat(6), vec![10.0; 12]].concat();
        assert_eq!(forecasts(&sizes)[24..], [10.0; 6]);
    }
}
