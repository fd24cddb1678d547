//! A job's times against its size, from a few samples.

use crate::units::Seconds;

/// With one sample, this share of the computing is taken to spread over more cores.
const PARALLEL_SHARE: f64 = 0.9;

/// Computing and communication are for any one amount of work, such as an iteration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub size: u32,
    pub compute: Seconds,
    pub communication: Seconds,
    /// Of a phase, without waits.
    pub io: Option<Seconds>,
}

/// Computing and I/O are linear in 1 ÷ size between samples, as by Amdahl's law, and communication
/// is linear in the size. Past the samples, the nearest trend goes on, though never better than
/// perfect scaling, and I/O stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    /// By rising size, one for each.
    samples: Vec<Sample>,
}

fn along(mut points: impl Iterator<Item = (f64, Seconds)>, at: f64) -> Option<Seconds> {
    let first = points.next()?;
    let mut pair = (first, points.next().unwrap_or(first));
    for point in points {
        if pair.1.0 < at {
            pair = (pair.1, point);
        }
    }
    let ((from, low), (to, high)) = pair;
    Some(if from == to { low } else { low + (high - low) * ((at - from) / (to - from)) })
}

fn inverse(size: u32) -> f64 {
    -1.0 / f64::from(size)
}

impl Model {
    /// Of two samples of one size, the later counts.
    pub fn new(samples: impl IntoIterator<Item = Sample>) -> Self {
        let mut samples = Vec::from_iter(samples.into_iter().filter(|it| it.size > 0));
        samples.reverse();
        samples.sort_by_key(|sample| sample.size);
        samples.dedup_by_key(|sample| sample.size);
        Self { samples }
    }

    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    /// None without samples.
    pub fn at(&self, size: u32) -> Option<Sample> {
        let (first, last) = (self.samples.first()?, self.samples.last()?);
        let all = || self.samples.iter();
        let ratio = f64::from(last.size) / f64::from(size);
        let mut compute = along(all().map(|it| (inverse(it.size), it.compute)), inverse(size))?;
        if self.samples.len() == 1 {
            compute = compute * (1.0 - PARALLEL_SHARE + PARALLEL_SHARE * ratio);
        }
        let mut communication =
            along(all().map(|it| (it.size.into(), it.communication)), size.into())?;
        if size > last.size {
            compute = compute.max(last.compute * ratio);
            communication = communication.max(last.communication);
        } else if size < first.size {
            compute = compute.max(first.compute);
            communication = communication.max(Seconds::ZERO);
        }
        let timed = || all().filter_map(|it| Some((inverse(it.size), it.io?)));
        let within = timed().next().zip(timed().next_back());
        let io = within.and_then(|(low, high)| along(timed(), inverse(size).clamp(low.0, high.0)));
        Some(Sample { size, compute, communication, io })
    }

    /// How many times as fast the job gets from one phase to the next at one size as at another.
    pub fn speedup(&self, from: u32, to: u32) -> f64 {
        self.ratio(from, to, |it| Some(it.compute + it.communication))
    }

    /// The same for a phase.
    pub fn io_speedup(&self, from: u32, to: u32) -> f64 {
        self.ratio(from, to, |it| it.io)
    }

    fn ratio(&self, from: u32, to: u32, time: impl Fn(Sample) -> Option<Seconds>) -> f64 {
        let [from, to] =
            [from, to].map(|size| self.at(size).and_then(&time).filter(|it| it.0 > 0.0));
        from.zip(to).map_or(1.0, |(from, to)| from / to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(size: u32, compute: f64, communication: f64, io: Option<f64>) -> Sample {
        Sample {
            size,
            compute: Seconds(compute),
            communication: Seconds(communication),
            io: io.map(Seconds),
        }
    }

    #[test]
    fn two_samples_give_amdahl_s_law_and_later_ones_replace_earlier() {
        let model = Model::new([
            sample(8, 99.0, 9.0, None),
            sample(2, 42.0, 1.0, Some(3.0)),
            sample(8, 12.0, 4.0, None),
        ]);
        assert_eq!(model.at(4), Some(sample(4, 22.0, 2.0, Some(3.0))));
        assert_eq!(model.at(16), Some(sample(16, 7.0, 8.0, Some(3.0))));
        assert_eq!(model.speedup(4, 8), 1.5);
    }

    #[test]
    fn a_trend_is_not_carried_past_perfect_scaling() {
        let model = Model::new([sample(1, 100.0, 5.0, None), sample(2, 10.0, 1.0, None)]);
        assert_eq!(model.at(20), Some(sample(20, 1.0, 1.0, None)));
        assert_eq!(Model::default().speedup(1, 9), 1.0);
    }
}
