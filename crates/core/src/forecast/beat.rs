//! Finds a steady beat in a list of moments, and says how likely chance is to have made it.

use std::f64::consts::PI;

/// Only this many of the latest moments count.
const MEMORY: usize = 64;
/// How far from the beat a moment may be, as a share of the period. The tight one keeps a single
/// late moment from blurring a sharp beat.
const TOLERANCES: [f64; 2] = [0.36, 0.08];
const MOST_MISSED: f64 = 2.0;
/// Jitter, plus half the share of moments that need explaining away, stays below this.
const MOST_DISORDER: f64 = 0.24;
/// A change of pace needs this many intervals after it, and to stand out by this many standard errors.
const NEW_PACE: usize = 3;
const STANDS_OUT: f64 = 5.0;

#[derive(Clone, Debug)]
pub struct Beat {
    pub period: f64,
    /// The intervals' standard deviation, as a share of the period.
    pub jitter: f64,
    /// About how often random arrivals are as regular as this.
    pub doubt: f64,
    /// The share of the intervals that were plain ones.
    pub plain: f64,
    /// The moments that are on the beat, in order.
    pub members: Vec<usize>,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// Zero if there are no values.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or(0.0)
}

/// `times` are in order.
pub fn find(times: &[f64]) -> Option<Beat> {
    let oldest = times.len().saturating_sub(MEMORY);
    let mut first = oldest;
    while let Some(change) = change_of_pace(&times[first..]) {
        first += change;
    }
    let from = |first: usize| {
        let mut beat = best_chain(&times[first..])?;
        beat.members.iter_mut().for_each(|member| *member += first);
        Some(beat)
    };
    from(first).or_else(|| from(oldest))
}

fn intervals(times: &[f64]) -> impl Iterator<Item = f64> {
    times.windows(2).map(|pair| pair[1] - pair[0])
}

/// The moment from which the intervals differ most clearly from those before.
fn change_of_pace(times: &[f64]) -> Option<usize> {
    let logs: Vec<f64> = intervals(times).map(|it| it.max(f64::MIN_POSITIVE).ln()).collect();
    let clarity = |split: usize| {
        let (before, after) = logs.split_at(split);
        let (old, count) = (median(before.iter().copied()), after.len() as f64);
        let new = after.iter().sum::<f64>() / count;
        let old_spread =
            before.iter().map(|it| (it - old).abs().min(0.3)).sum::<f64>() / split as f64;
        let new_spread = after.iter().map(|it| (it - new).powi(2)).sum::<f64>() / (count - 1.0);
        let spread = (old_spread * 1.25).max(new_spread.sqrt()).max(0.005);
        (new - old).abs() / spread / (1.0 / split as f64 + 1.0 / count).sqrt()
    };
    let splits = (2..=logs.len().checked_sub(NEW_PACE)?).map(|split| (clarity(split), split));
    splits
        .filter(|(clarity, _)| *clarity > STANDS_OUT)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|it| it.1)
}

fn best_chain(times: &[f64]) -> Option<Beat> {
    let last = times.len().checked_sub(3)? + 2;
    let mean = (times[last] - times[0]) / last as f64;
    let mut beats = Vec::new();
    for guess in
        [0.25, 0.5, 0.75].map(|share| quantile(intervals(times), share)).into_iter().chain([mean])
    {
        for (tolerance, end) in TOLERANCES.into_iter().flat_map(|it| [(it, last), (it, last - 1)]) {
            let rough = Chain::follow(times, end, guess, tolerance);
            beats.extend(Chain::follow(times, end, rough.period(), tolerance).beat(last));
        }
    }
    beats.into_iter().min_by(|a, b| a.doubt.total_cmp(&b.doubt))
}

/// Moments that follow each other by whole periods.
#[derive(Default)]
struct Chain {
    /// The latest first.
    members: Vec<usize>,
    /// Each link's length, and the periods in it.
    links: Vec<(f64, f64)>,
    /// Missed beats, extra moments and intervals that fit nothing: in all, and lately.
    repairs: usize,
    late_repairs: usize,
}

impl Chain {
    fn follow(times: &[f64], end: usize, period: f64, tolerance: f64) -> Self {
        let mut chain =
            Self { members: vec![end], repairs: times.len() - 1 - end, ..Self::default() };
        let mut at = end;
        while at > 0 {
            let gap = |earlier: usize| (times[at] - times[earlier]) / period;
            let link = (1..=MOST_MISSED as usize + 1).map(|beats| beats as f64).find_map(|beats| {
                let near = (at.saturating_sub(3)..at)
                    .map(|earlier| ((gap(earlier) - beats).abs(), earlier));
                let (miss, earlier) = near.min_by(|a, b| a.0.total_cmp(&b.0))?;
                let is_next = beats == 1.0 || earlier + 1 == at;
                (miss <= tolerance && is_next).then_some((earlier, beats))
            });
            if let Some((earlier, beats)) = link {
                chain.links.push((times[at] - times[earlier], beats));
                chain.repairs += at - earlier - 1 + beats as usize - 1;
                chain.members.push(earlier);
                at = earlier;
            } else {
                chain.repairs += 1;
                at -= 1;
                chain.members.extend((at > 0).then_some(at));
            }
            if at + 7 >= times.len() {
                chain.late_repairs = chain.repairs;
            }
        }
        chain
    }

    fn period(&self) -> f64 {
        self.links.iter().map(|link| link.0).sum::<f64>()
            / self.links.iter().map(|link| link.1).sum::<f64>()
    }

    fn beat(mut self, intervals: usize) -> Option<Beat> {
        let (period, count) = (self.period(), self.links.len() as f64);
        let square = |(length, beats): &(f64, f64)| (length / period - beats).powi(2);
        let jitter = (self.links.iter().map(square).sum::<f64>() / count).sqrt();
        let repaired = self.repairs as f64 / intervals as f64;
        let is_enough = self.links.len() >= if self.repairs == 0 { 2 } else { 3 };
        if !(is_enough && jitter + repaired / 2.0 <= MOST_DISORDER && self.late_repairs <= 3) {
            return None;
        }
        // Chance gets a try for each way in which the same number of repairs could be made.
        let ways =
            (0..self.repairs).map(|made| 4.0 * (intervals - made) as f64 / (made + 1) as f64);
        // Real arrivals are often more even than exponential ones, so ask more where there is more to go by.
        let caution = (1.0 + 0.1 * count).min(1.8);
        let doubt =
            chance_of(self.links.len(), jitter.max(0.002) * caution) * ways.product::<f64>();
        self.members.reverse();
        Some(Beat { period, jitter, doubt, plain: 1.0 - repaired, members: self.members })
    }
}

/// How often this many exponential intervals have so little jitter. As shares of their sum they are
/// uniform on a simplex, so this is the volume of a ball over that of the simplex.
fn chance_of(intervals: usize, jitter: f64) -> f64 {
    let radius = jitter / (intervals as f64).sqrt();
    let mut balls = [1.0, 2.0 * radius];
    for dimensions in 2..intervals {
        let order = (dimensions * (dimensions - 1)) as f64;
        balls[dimensions % 2] *= 2.0 * PI * radius * radius / dimensions as f64 * order;
    }
    balls[(intervals - 1) % 2] / (intervals as f64).sqrt()
}
