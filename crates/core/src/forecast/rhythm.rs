//! A job's rhythm: the beat of its large phases, and of any small ones between them.

use std::ops::Range;

use super::beat::{self, Beat, median, quantile};
use crate::units::{Bytes, Seconds};

/// Only this many of the latest phases count.
const MEMORY: usize = 1000;
/// A beat is believed if chance makes one as good less often than this.
pub(super) const MOST_DOUBT: f64 = 0.015;
/// Phases are of different kinds if no size lies in a gap this wide between them.
const SIZE_GAP: f64 = 2.5;
/// The main rhythm must move this share of the bytes.
const LEAST_SHARE: f64 = 0.25;
/// A rhythm that has missed this many beats is over.
const MOST_OVERDUE: f64 = 3.0;

/// A phase that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Seen {
    pub start: Seconds,
    pub end: Seconds,
    pub bytes: Bytes,
    /// The part of it for which it was held.
    pub wait: Seconds,
}

/// Phases of one kind that come at a steady pace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pulse {
    pub period: Seconds,
    pub volume: Bytes,
    /// Without waits.
    pub duration: Seconds,
    /// From the end of one phase to the start of the next.
    pub pause: Seconds,
    /// The intervals' standard deviation, as a share of the period.
    pub jitter: f64,
    /// From 0 to 1. It falls with jitter, with missed and extra phases, and with few phases.
    pub confidence: f64,
    /// When the phase after the last one seen is due.
    pub due: Seconds,
    pub(super) doubt: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rhythm {
    pub main: Pulse,
    /// Of smaller phases.
    pub minor: Option<Pulse>,
}

/// A phase to come.
#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub time: Range<Seconds>,
    pub bytes: Bytes,
}

impl Rhythm {
    /// None if the phases, which are in order, are not periodic or are too few to tell.
    pub fn of(phases: &[Seen]) -> Option<Self> {
        let mut phases = &phases[phases.len().saturating_sub(MEMORY)..];
        let is_alike = |a: &Seen, b: &Seen| a.bytes.max(b.bytes) < a.bytes.min(b.bytes) * SIZE_GAP;
        if let [first, rest @ ..] = phases
            && rest.len() >= 3
            && !rest.iter().any(|phase| is_alike(first, phase))
        {
            // A start-up phase, like no other.
            phases = rest;
        }
        let floors = kinds(phases);
        let tries = floors.iter().filter(|floor| from(phases, **floor).len() >= 3).count() as f64;
        floors.into_iter().find_map(|floor| {
            let main = Pulse::of(&from(phases, floor), phases)
                .filter(|it| it.doubt * tries <= MOST_DOUBT)?;
            let small = Vec::from_iter(phases.iter().copied().filter(|phase| phase.bytes < floor));
            // The large phases may come beside the small ones, or in the place of some.
            let minor = [&small, phases].into_iter().filter_map(|some| Pulse::of(some, &[]));
            let minor = minor.filter(|it| !small.is_empty() && it.doubt <= MOST_DOUBT);
            let volume = Bytes(median(small.iter().map(|phase| phase.bytes.0)));
            let duration = Seconds(median(small.iter().map(|phase| phase.busy().0)));
            let minor = minor.min_by(|a, b| a.doubt.total_cmp(&b.doubt));
            Some(Self { main, minor: minor.map(|minor| Pulse { volume, duration, ..minor }) })
        })
    }

    /// The same rhythm, that much later.
    #[must_use]
    pub fn delayed(self, by: Seconds) -> Self {
        let delay = |pulse: Pulse| Pulse { due: pulse.due + by, ..pulse };
        Self { main: delay(self.main), minor: self.minor.map(delay) }
    }

    /// The next `count` phases that have not ended by `now`, in order.
    pub fn expected(&self, now: Seconds, count: usize) -> Vec<Expected> {
        let mut all: Vec<Expected> = self.main.expected(now).take(count).collect();
        let large = all.clone();
        let replaces = |small: &Expected, near: Seconds| {
            large.iter().any(|it| (it.time.start - small.time.start).0.abs() < near.0)
        };
        for minor in self.minor.iter() {
            all.extend(
                minor.expected(now).take(2 * count).filter(|it| !replaces(it, minor.period * 0.25)),
            );
        }
        all.sort_by(|a, b| a.time.start.0.total_cmp(&b.time.start.0));
        all.truncate(count);
        all
    }
}

/// The least size of each kind of phase, from the largest kind down.
fn kinds(phases: &[Seen]) -> Vec<Bytes> {
    let mut sizes: Vec<Bytes> = phases.iter().map(|phase| phase.bytes).collect();
    sizes.sort_by(|a, b| b.0.total_cmp(&a.0));
    let floors = sizes.windows(2).filter(|pair| pair[0] > pair[1] * SIZE_GAP).map(|pair| pair[0]);
    floors.chain([Bytes::ZERO]).collect()
}

fn from(phases: &[Seen], floor: Bytes) -> Vec<Seen> {
    phases.iter().copied().filter(|phase| phase.bytes >= floor).collect()
}

impl Seen {
    /// Its length without waits.
    pub fn busy(&self) -> Seconds {
        (self.end - self.start - self.wait).max(Seconds::ZERO)
    }
}

impl Pulse {
    /// It must be a fair part of `all`, and still going at their end.
    fn of(phases: &[Seen], all: &[Seen]) -> Option<Self> {
        let starts: Vec<f64> = phases.iter().map(|phase| phase.start.0).collect();
        let by_clock = beat::find(&starts).map(|beat| Self::on(phases, &beat, None));
        // Waiting delays all that a job does later, unless the job goes by the clock. Try both.
        let by_work = phases.iter().any(|phase| phase.wait > Seconds::ZERO).then(|| {
            let pace = quantile(phases.iter().map(|phase| phase.busy().0 / phase.bytes.0), 0.25);
            let mut lost = 0.0;
            let unhindered = phases.iter().map(|phase| {
                let start = phase.start.0 - lost;
                lost += (phase.end - phase.start).0 - phase.bytes.0 * pace;
                start
            });
            let beat = beat::find(&Vec::from_iter(unhindered))?;
            Some(Self::on(phases, &beat, Some(pace)))
        });
        let both = by_work.flatten().into_iter().chain(by_clock);
        let (pulse, first, moved) = both.min_by(|a, b| a.0.doubt.total_cmp(&b.0.doubt))?;
        let since = all.iter().filter(|phase| phase.start >= first).map(|phase| phase.bytes);
        // One huge phase, such as a final dump, does not outweigh a rhythm.
        let bytes = since.clone().sum::<Bytes>() - since.fold(Bytes::ZERO, Bytes::max);
        let is_over =
            all.last().is_some_and(|last| last.start > pulse.due + pulse.period * MOST_OVERDUE);
        (moved >= bytes * LEAST_SHARE && !is_over).then_some(pulse)
    }

    /// Also returns when its first phase began, and what all its phases moved. `pace` is the time
    /// for each byte, if the beat is that of the phases as they would have come with no waits.
    fn on(phases: &[Seen], beat: &Beat, pace: Option<f64>) -> (Self, Seconds, Bytes) {
        let members: Vec<Seen> = beat.members.iter().map(|index| phases[*index]).collect();
        let (period, last) = (Seconds(beat.period), members[members.len() - 1]);
        let recent = || members.iter().rev().take(9);
        let volume = Bytes(median(recent().map(|phase| phase.bytes.0)));
        let busy = || median(recent().map(|phase| phase.busy().0));
        let duration = Seconds(pace.map_or_else(busy, |pace| volume.0 * pace));
        let pause =
            Seconds(median(members.windows(2).rev().take(9).map(|it| (it[1].start - it[0].end).0)));
        let sureness = 1.0 - (beat.doubt / MOST_DOUBT).min(1.0).sqrt() / 2.0;
        let pulse = Self {
            period,
            volume,
            duration,
            pause,
            jitter: beat.jitter,
            confidence: sureness * (1.0 - 2.0 * beat.jitter) * beat.plain,
            due: if pace.is_some() { last.end + period - duration } else { last.start + period },
            doubt: beat.doubt,
        };
        (pulse, members[0].start, members.iter().map(|phase| phase.bytes).sum())
    }

    /// A phase that is a little overdue is expected now, and one that is far overdue is passed over.
    fn expected(&self, now: Seconds) -> impl Iterator<Item = Expected> {
        let overdue = ((now - self.due - self.duration) / self.period - 0.25).ceil().max(0.0);
        let first = self.due + self.period * overdue;
        let first = if first + self.duration < now { now } else { first };
        (0..).take_while(move |_| overdue <= MOST_OVERDUE).map(move |index| {
            let start = first + self.period * f64::from(index);
            Expected { time: start..start + self.duration, bytes: self.volume }
        })
    }
}
