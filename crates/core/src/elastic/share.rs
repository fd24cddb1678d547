//! The global strategies, which hand out all idle cores: the paper's fair scheduler and its
//! Algorithms 5 and 6.

use super::{Beat, Model, Share};
use crate::units::Seconds;

/// Cores go one at a time, or in this many lots if there are more.
const LOTS: u64 = 256;
const ROUNDS: usize = 2;

pub(super) struct Claim<'a> {
    pub own: u32,
    pub most: u32,
    pub model: &'a Model,
    pub beat: Option<&'a Beat>,
}

/// What a job does at some size, if each of its phases waits for some time.
#[derive(Clone, Copy, Default)]
struct Effect {
    /// In cores' worth of its own size.
    work: f64,
    /// What it makes another's phase wait on average: half of its own if that is running, and all
    /// of it if it is in line.
    delay: Seconds,
    /// What each further second of its own waiting costs in work, and adds to that delay.
    frailty: f64,
    echo: f64,
}

impl Claim<'_> {
    fn speed(&self, size: u32) -> f64 {
        f64::from(self.own) * self.model.speedup(self.own, size)
    }

    fn effect(&self, size: u32, wait: Seconds) -> Effect {
        let Some(beat) = self.beat.map(|beat| beat.at(size, self.model)) else {
            return Effect { work: self.speed(size), ..Effect::default() };
        };
        let period = beat.period() + wait;
        let work = self.speed(size) * (beat.pause / period);
        let delay = beat.duration * ((wait + beat.duration / 2.0) / period);
        Effect { work, delay, frailty: work / period.0, echo: (beat.duration - delay) / period }
    }
}

/// Each claim's size. Rigid jobs are claims that cannot grow.
pub(super) fn sizes(share: Share, claims: &[Claim], mut spare: u64) -> Vec<u32> {
    let mut sizes = Vec::from_iter(claims.iter().map(|claim| claim.own));
    let mut effects = vec![Effect::default(); claims.len()];
    let (lot, mut delay) = (spare.div_ceil(LOTS), Seconds::ZERO);
    while spare > 0 {
        // Waits depend on each other, and settle over the rounds.
        for _ in 0..if share == Share::Io { ROUNDS } else { 0 } {
            for ((effect, claim), size) in effects.iter_mut().zip(claims).zip(&sizes) {
                let wait = (delay - effect.delay).max(Seconds::ZERO);
                *effect = claim.effect(*size, wait);
                delay = wait + effect.delay;
            }
        }
        let frailty: f64 = effects.iter().map(|effect| effect.frailty).sum();
        let echo: f64 = effects.iter().map(|effect| effect.echo).sum();
        let bid = |(index, claim): (usize, &Claim)| {
            let (old, size) = (effects[index], sizes[index]);
            let more = lot.min(spare).min(claim.most.saturating_sub(size).into()) as u32;
            let gain = match share {
                _ if more == 0 => return None,
                Share::Fair => return Some((1.0 / f64::from(1 + size - claim.own), index, more)),
                Share::Speedup => claim.speed(size + more) - claim.speed(size),
                // The paper leaves its balance undefined. This is the work that the job gains, less
                // what the others lose by waiting for it more.
                Share::Io => {
                    let new = claim.effect(size + more, delay - old.delay);
                    let imposed = (new.delay - old.delay).0 / (1.0 - echo + old.echo).max(0.05);
                    new.work - old.work - imposed * (frailty - old.frailty)
                }
            };
            (gain > 1e-9).then_some((gain / f64::from(more), index, more))
        };
        let bids = claims.iter().enumerate().filter_map(bid);
        let Some((_, index, more)) =
            bids.reduce(|best, bid| if bid.0 > best.0 { bid } else { best })
        else {
            break;
        };
        sizes[index] += more;
        spare -= u64::from(more);
    }
    sizes
}
