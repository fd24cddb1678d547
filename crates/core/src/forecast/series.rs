//! Finds the phases, and so the rhythm, in a bare series of bandwidths.
//!
//! Nothing says how high a burst must be, or how long a lull inside one may last. Several readings
//! are tried, and the most convincing is kept.

use super::beat::quantile;
use super::rhythm::{MOST_DOUBT, Rhythm, Seen};
use crate::units::{Bytes, Rate, Seconds};

/// Where a burst begins, as shares of the way from the steady load up to the peak.
const LEVELS: [f64; 4] = [0.01, 0.05, 0.2, 0.5];
/// Lulls are of another kind than the pauses between phases if no length lies in a gap this wide.
const LULL_GAP: f64 = 1.8;
/// Or this wide, if most phases would have no lull.
const RARE_LULL_GAP: f64 = 8.0;

/// A stretch of time with one mean rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub start: Seconds,
    pub end: Seconds,
    pub rate: Rate,
}

/// The phases in samples, which are in order, and their rhythm if they have one. Time that no
/// sample covers is quiet.
pub fn read_series(samples: &[Sample]) -> (Vec<Seen>, Option<Rhythm>) {
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else {
        return Default::default();
    };
    let covered: Seconds = samples.iter().map(|sample| sample.end - sample.start).sum();
    let rates = || samples.iter().map(|sample| sample.rate.0);
    let steady =
        if covered < (last.end - first.start) * 0.9 { 0.0 } else { quantile(rates(), 0.1) };
    let peak = rates().fold(0.0, f64::max);
    let mut readings: Vec<Vec<Seen>> = Vec::new();
    for level in LEVELS {
        let bursts = bursts(samples, Rate(steady), Rate(steady + (peak - steady) * level));
        for phases in lulls(&bursts).into_iter().map(|lull| joined(&bursts, lull)) {
            if readings.iter().all(|other| other.len() != phases.len()) {
                readings.push(phases);
            }
        }
    }
    let tries = readings.iter().filter(|phases| phases.len() >= 3).count() as f64;
    let rhythms = readings.iter().enumerate().filter_map(|(index, phases)| {
        Some((index, Rhythm::of(phases).filter(|it| it.main.doubt * tries <= MOST_DOUBT)?))
    });
    match rhythms
        .reduce(|old, new| if new.1.main.confidence > old.1.main.confidence { new } else { old })
    {
        Some((index, rhythm)) => (readings.swap_remove(index), Some(rhythm)),
        None => (joined(&bursts(samples, Rate::ZERO, Rate::ZERO), Seconds::ZERO), None),
    }
}

fn bursts(samples: &[Sample], steady: Rate, level: Rate) -> Vec<Seen> {
    let high = samples.iter().filter(|sample| sample.rate > level).map(|sample| Seen {
        start: sample.start,
        end: sample.end,
        bytes: (sample.rate - steady) * (sample.end - sample.start),
        wait: Seconds::ZERO,
    });
    joined(&Vec::from_iter(high), Seconds::ZERO)
}

/// Candidates for the longest lull inside a phase, the longest first.
fn lulls(bursts: &[Seen]) -> Vec<Seconds> {
    let mut gaps: Vec<f64> =
        bursts.windows(2).map(|pair| (pair[1].start - pair[0].end).0).collect();
    gaps.sort_by(|a, b| b.total_cmp(a));
    // Two pauses at least must be left.
    let jumps = gaps.windows(2).enumerate().skip(1).filter(|(pauses, it)| {
        let is_common = gaps.len() >= 2 * pauses;
        it[0] > it[1] * if is_common { LULL_GAP } else { RARE_LULL_GAP }
    });
    let mut jumps: Vec<&[f64]> = jumps.map(|(_, jump)| jump).collect();
    jumps.sort_by(|a, b| (b[0] / b[1]).total_cmp(&(a[0] / a[1])));
    let mut lulls: Vec<f64> = jumps.into_iter().take(3).map(|jump| jump[1]).chain([0.0]).collect();
    lulls.sort_by(|a, b| b.total_cmp(a));
    lulls.into_iter().map(Seconds).collect()
}

fn joined(bursts: &[Seen], lull: Seconds) -> Vec<Seen> {
    let mut phases: Vec<Seen> = Vec::new();
    for burst in bursts.iter().filter(|burst| burst.bytes > Bytes::ZERO) {
        match phases.last_mut() {
            Some(last) if burst.start - last.end <= lull + (burst.end - burst.start) * 1e-6 => {
                (last.end, last.bytes) = (last.end.max(burst.end), last.bytes + burst.bytes);
            }
            _ => phases.push(*burst),
        }
    }
    phases
}
