//! Forecasts the size of a job's next phase from its earlier ones.

use std::collections::VecDeque;

use crate::units::Bytes;

const REMEMBERED: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct SizeForecast {
    recent: VecDeque<Bytes>,
}

impl SizeForecast {
    pub fn record(&mut self, bytes: Bytes) {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_back();
        }
        self.recent.push_front(bytes);
    }

    /// The median of the latest odd number of phases, so that one stray phase changes nothing.
    pub fn next(&self) -> Option<Bytes> {
        let count = self.recent.len().checked_sub(1)? / 2 * 2 + 1;
        let mut sizes = [0.0; REMEMBERED];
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

    #[test]
    fn follows_the_usual_size_past_a_stray_phase() {
        let mut forecast = SizeForecast::default();
        assert_eq!(forecast.next(), None);
        let seen = [900.0, 10.0, 10.0, 3.0, 10.0, 700.0].map(|bytes| {
            forecast.record(Bytes(bytes));
            forecast.next().unwrap().0
        });
        assert_eq!(seen, [900.0, 10.0, 10.0, 10.0, 10.0, 10.0]);
    }
}
