//! What a trial has measured: I/O time for each byte in the blocks that enforced, against those that did not.
//!
//! Time and bytes are weighted by the job's nodes. Blocks come in pairs, one of each kind, and the interval is
//! from a jackknife over pairs. So a site's rhythms, and jobs that span many phases, do not narrow it falsely.

use std::collections::BTreeMap;

use ebbtide_core::Seconds;
use ebbtide_core::trial::COUNTED;
use ebbtide_wire::PastJob;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// Of pairs that have phases in both blocks.
const FEWEST_PAIRS: usize = 8;
const RISK: f64 = 0.05;
/// A trial has run long enough once it has shown a difference, or ruled out a gain of this share.
pub const SMALLEST_GAIN: f64 = 0.03;
/// The normal quantile for four chances in five of showing a difference that is there.
const POWER: f64 = 0.84;
/// If more than this share of the I/O time falls after its block's end, the blocks blur.
const MOST_OVERRUN: f64 = 0.2;
pub const WEEK: f64 = 7.0 * 86_400.0;

/// The share of the I/O time that enforcing saves, with its 95% confidence interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Difference {
    pub share: f64,
    pub interval: [f64; 2],
    /// Of the logarithm of the ratio.
    #[serde(skip)]
    half_width: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Loser {
    /// Null for all of the user's jobs.
    pub job: Option<String>,
    pub user: String,
    #[serde(skip)]
    pub uid: u32,
    pub saved: Difference,
}

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// Those that had phases in both blocks.
    pub pairs: usize,
    pub block_s: f64,
    pub span_s: f64,
    /// Null until there are enough pairs.
    pub saved: Option<Difference>,
    /// With no coordination.
    pub io_node_hours_per_week: f64,
    /// About how much longer it must run. Zero once it has its answer.
    pub more_s: f64,
    pub losers: Vec<Loser>,
    pub blocks_are_too_short: bool,
}

/// Node-seconds and node-bytes, when observing and when enforcing.
type Sums = [[f64; 2]; 2];

#[derive(Default)]
struct Pairs(BTreeMap<u64, Sums>);

impl Pairs {
    fn whole(&self) -> usize {
        self.0.values().filter(|sums| sums.as_flattened().iter().all(|it| *it > 0.0)).count()
    }

    fn total(&self, arm: usize, figure: usize) -> f64 {
        self.0.values().map(|sums| sums[arm][figure]).sum()
    }

    fn difference(&self, risk: f64) -> Option<Difference> {
        if self.whole() < FEWEST_PAIRS {
            return None;
        }
        let total = [0, 1].map(|arm| [0, 1].map(|figure| self.total(arm, figure)));
        let without = |pair: &Sums| {
            let [off, on] =
                [0, 1].map(|it| (total[it][0] - pair[it][0]) / (total[it][1] - pair[it][1]));
            (on / off).ln()
        };
        let (all, each) = (without(&Sums::default()), Vec::from_iter(self.0.values().map(without)));
        let count = each.len() as f64;
        let mean = each.iter().sum::<f64>() / count;
        let moment = |power: i32| each.iter().map(|it| (it - mean).powi(power)).sum::<f64>();
        // Where a few pairs have most of the I/O, the variance rests on those few (Satterthwaite, 1946).
        let freedom = (3.0 * moment(2).powi(2) / moment(4)).min(count - 1.0).max(1.0);
        let quantile = StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(1.0 - risk / 2.0);
        let half_width = quantile * (moment(2) * (count - 1.0) / count).sqrt();
        let saved = |ratio: f64| 1.0 - ratio.exp();
        let interval = [saved(all + half_width), saved(all - half_width)];
        half_width.is_finite().then_some(Difference { share: saved(all), interval, half_width })
    }
}

impl Difference {
    /// None while the trial has no answer.
    pub fn is_gain(&self) -> Option<bool> {
        let [least, most] = self.interval;
        (least > 0.0 || most < SMALLEST_GAIN).then_some(least > 0.0)
    }
}

impl Trial {
    /// Of the blocks that are as long as the latest. None if no job ran on trial.
    pub fn of(jobs: &[PastJob], user_name: fn(u32) -> String) -> Option<Self> {
        let all = || jobs.iter().flat_map(|job| job.trial.iter().map(move |block| (job, block)));
        let began = |(_, it): &(_, &ebbtide_wire::TrialBlock)| it.number as f64 * it.length_s;
        let block_s = all().max_by(|a, b| began(a).total_cmp(&began(b)))?.1.length_s;
        let (mut site, mut groups) = (Pairs::default(), BTreeMap::<_, Pairs>::new());
        let (mut io_s, mut overrun_s) = (0.0, 0.0);
        for (job, block) in all().filter(|(_, it)| it.length_s == block_s) {
            let add = |pairs: &mut Pairs| {
                let sums =
                    &mut pairs.0.entry(block.number / 2).or_default()[usize::from(block.enforced)];
                let nodes = f64::from(job.nodes.max(1));
                *sums = [sums[0] + nodes * block.io_s, sums[1] + nodes * block.bytes as f64];
            };
            add(&mut site);
            for name in [None, Some(&job.name)] {
                add(groups.entry((job.uid, name)).or_default());
            }
            (io_s, overrun_s) = (io_s + block.io_s, overrun_s + block.overrun_s);
        }
        groups.retain(|_, pairs| pairs.whole() >= FEWEST_PAIRS);
        // Among many, some would seem to lose by chance.
        let risk = RISK / groups.len().max(1) as f64;
        let mut losers = Vec::from_iter(groups.iter().filter_map(|(&(uid, job), pairs)| {
            let saved = pairs.difference(risk).filter(|it| it.interval[1] < 0.0)?;
            Some(Loser { job: job.cloned(), user: user_name(uid), uid, saved })
        }));
        losers.sort_by(|a, b| a.saved.share.total_cmp(&b.saved.share));
        // After a day with no phase, the trial is taken to have been off.
        let numbers = Vec::from_iter(site.0.keys());
        let steps = numbers.windows(2).map(|it| (it[1] - it[0]) as f64 * 2.0 * block_s);
        let on_trial = steps.map(|step| if step > WEEK / 7.0 { 2.0 * block_s } else { step });
        let (span_s, pairs) = (2.0 * block_s + on_trial.sum::<f64>(), site.whole());
        let saved = site.difference(RISK);
        let times_as_long = match saved {
            None => FEWEST_PAIRS as f64 / pairs.max(1) as f64,
            Some(it) if it.is_gain().is_some() => 1.0,
            Some(it) => (it.half_width * (1.0 + POWER / 1.96)
                / it.share.max(SMALLEST_GAIN - it.share))
            .powi(2),
        };
        Some(Self {
            pairs,
            block_s,
            span_s,
            saved,
            io_node_hours_per_week: site.total(0, 0) / (span_s / 2.0 * COUNTED) * WEEK / 3600.0,
            more_s: span_s * (times_as_long - 1.0).max(0.0),
            losers,
            blocks_are_too_short: overrun_s > io_s * MOST_OVERRUN,
        })
    }

    /// None while it has no answer.
    pub fn is_gain(&self) -> Option<bool> {
        self.saved?.is_gain()
    }

    /// In whole sentences.
    pub fn finding(&self) -> String {
        let percent = |share: f64| format!("{:.1}%", share * 100.0);
        let (span, more) = (Seconds(self.span_s), Seconds(self.more_s));
        let mut text = match self.saved {
            None => format!(
                "The trial has no result yet: it has {} of the {FEWEST_PAIRS} pairs of busy blocks that the \
                 first one needs. Let it run for at least {more} more.",
                self.pairs
            ),
            Some(it) => format!(
                "The trial has measured that enforcing {} {} of the I/O time (95% interval of the saving: {} to \
                 {}), in {} pairs of blocks over {span}. {}",
                if it.share < 0.0 { "costs" } else { "saves" },
                percent(it.share.abs()),
                percent(it.interval[0]),
                percent(it.interval[1]),
                self.pairs,
                match it.is_gain() {
                    Some(true) => "That is a gain.".into(),
                    Some(false) => format!("That rules out a gain of {}.", percent(SMALLEST_GAIN)),
                    None => format!("That does not settle it. Let it run for about {more} more."),
                }
            ),
        };
        if self.blocks_are_too_short {
            text += " Many phases outlast their block, which blurs the difference; raise `trial_block`.";
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_core::trial::Block;
    use ebbtide_sim::Random;
    use ebbtide_wire::TrialBlock;

    use super::*;

    /// Its I/O is three times as slow by day, and `factor` times as slow under enforcement.
    fn job(uid: u32, nodes: u32, hours: u64, factor: f64) -> PastJob {
        let mut random = Random::new(uid.into(), "trial", "");
        let trial = (0..hours).map(|number| {
            let enforced = Block { number, length: Seconds(3600.0) }.enforces();
            let usual = if number % 24 < 12 { 300.0 } else { 100.0 } * random.between(0.8, 1.2);
            let io_s = usual * if enforced { factor } else { 1.0 };
            TrialBlock { number, length_s: 3600.0, enforced, bytes: 1 << 30, io_s, overrun_s: 0.0 }
        });
        PastJob {
            uid,
            nodes,
            name: format!("job{uid}"),
            trial: trial.collect(),
            ..PastJob::default()
        }
    }

    fn trial(jobs: &[PastJob]) -> Trial {
        Trial::of(jobs, |uid| format!("user{uid}")).unwrap()
    }

    #[test]
    fn a_gain_is_measured_through_a_daily_rhythm_and_who_lost_is_named() {
        let it = trial(&[job(1, 9, 168, 0.7), job(2, 1, 168, 1.3), job(3, 2, 168, 1.0)]);
        let Difference { interval: [least, most], .. } = it.saved.unwrap();
        assert!(0.15 < least && least < 0.2 && 0.2 < most && most < 0.25, "{it:?}");
        assert_eq!((it.pairs, it.more_s), (84, 0.0));
        assert_eq!(Vec::from_iter(it.losers.iter().map(|it| &*it.user)), ["user2", "user2"]);
        // Twelve nodes spend 200 s in I/O in the part of each hour that counts.
        assert!(
            (it.io_node_hours_per_week / (12.0 * 200.0 / 3600.0 * 168.0 / COUNTED) - 1.0).abs()
                < 0.05
        );
    }

    #[test]
    fn a_short_trial_claims_nothing_and_says_how_much_longer_it_must_run() {
        let early = trial(&[job(1, 1, 4, 0.5)]);
        assert!(early.saved.is_none() && early.more_s == 12.0 * 3600.0, "{early:?}");
        let open = trial(&[job(1, 1, 20, 0.92)]);
        assert!(open.saved.unwrap().is_gain().is_none() && open.more_s > open.span_s, "{open:?}");
        assert_eq!(trial(&[job(1, 1, 2000, 1.0)]).saved.unwrap().is_gain(), Some(false));
        assert!(Trial::of(&[PastJob::default()], |_| String::new()).is_none());
    }
}
