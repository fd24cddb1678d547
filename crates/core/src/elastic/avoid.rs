//! The interference strategies: the paper's Algorithm 3, phase shifting, and Algorithm 4, period
//! coupling.

use std::sync::Arc;

use super::controller::Controller;
use super::{Avoid, Model};
use crate::model::{JobId, TargetId};
use crate::units::Seconds;

/// Periods that differ by a share in this range are similar but not equal.
const SIMILAR: std::ops::Range<f64> = 0.001..0.1;
/// The usual margin, as a share of the shorter period.
const UNCERTAINTY: f64 = 0.025;
/// Periods are coupled if they are this near a multiple, as a share of the shorter. A job is
/// resized again only if they have come further apart than the second.
const COUPLED: (f64, f64) = (0.1, 0.003);
/// How many phases of others a shift may pass, and how many sizes are weighed.
const MOST_HOPS: usize = 32;
const MOST_SIZES: u32 = 512;
/// A job that has missed this many phases has no rhythm.
const MOST_OVERDUE: f64 = 3.0;

/// A job's rhythm at one size.
#[derive(Clone, Debug, PartialEq)]
pub struct Beat {
    pub size: u32,
    /// Between phases, and of one without waits. Together they are more than zero.
    pub pause: Seconds,
    pub duration: Seconds,
    /// When its next phase starts, or the one that it is in started.
    pub next: Seconds,
    pub targets: Arc<[TargetId]>,
}

impl Beat {
    pub fn period(&self) -> Seconds {
        self.pause + self.duration
    }

    pub(super) fn at(&self, size: u32, model: &Model) -> Self {
        let pause = self.pause / model.speedup(self.size, size);
        let duration = self.duration / model.io_speedup(self.size, size);
        Self { size, pause, duration, ..self.clone() }
    }

    /// The start of its first phase that overlaps this time.
    fn meets(&self, from: Seconds, to: Seconds) -> Option<Seconds> {
        let passed = ((from - self.next - self.duration) / self.period() + 1e-9).floor() + 1.0;
        Some(self.next + self.period() * passed.max(0.0))
            .filter(|start| *start + self.duration * 1e-6 < to)
    }
}

struct Shift {
    size: u32,
    work: Seconds,
    by: Seconds,
}

fn sizes(from: u32, to: u32) -> impl Iterator<Item = u32> {
    let step = (to.saturating_sub(from) / MOST_SIZES).max(1) as usize;
    (from..to).step_by(step).chain((from <= to).then_some(to))
}

impl Controller {
    /// Looks for a collision in the job's next phase, and for a way around it.
    pub(super) fn avoid(&mut self, now: Seconds, job: JobId) {
        let Some(strategy) = self.settings.strategy.avoid.filter(|_| !self.members.is_empty())
        else {
            return;
        };
        if strategy == Avoid::PeriodCouple {
            let partner = self.members.get(&job).and_then(|member| member.coupling);
            let partner = partner.map(|(other, _)| other).filter(|it| self.beats.contains_key(it));
            if let Some(other) = partner.or(self.collision(now, job).map(|(other, _)| other)) {
                self.couple(now, job, other);
            }
        }
        let Some((other, other_start)) = self.collision(now, job) else { return };
        let (own, theirs) = (&self.beats[&job], &self.beats[&other]);
        let overlap = (own.next + own.duration).min(other_start + theirs.duration)
            - own.next.max(other_start);
        // Of similar jobs the quicker goes ahead, so that they then drift apart. Otherwise the one
        // that is first does, which is the smaller shift.
        let mut pair = [(job, own.next), (other, other_start)];
        let is_similar = SIMILAR.contains(&(own.period() / theirs.period()).ln().abs());
        if if is_similar { theirs.period() < own.period() } else { other_start < own.next } {
            pair.reverse();
        }
        let found =
            pair.into_iter().find_map(|(it, start)| Some((it, start, self.shift(now, it, start)?)));
        // A later phase than a job's next is seen to when its turn comes.
        if let Some((mover, _, shift)) =
            found.filter(|(it, start, _)| *start == self.beats[it].next)
        {
            self.spurt(mover, shift.size, shift.work);
            self.beats.get_mut(&mover).expect("it has a beat").next -= shift.by;
            self.credit(mover, overlap.max(Seconds::ZERO));
        }
    }

    fn margin(&self, a: &Beat, b: &Beat) -> Seconds {
        self.settings.uncertainty.unwrap_or(a.period().min(b.period()) * UNCERTAINTY)
    }

    /// The phase of another job that comes first within `care` margins of one that starts at `start`.
    fn obstacle(
        &self,
        now: Seconds,
        job: JobId,
        start: Seconds,
        care: f64,
    ) -> Option<(JobId, Seconds)> {
        let own = self.beats.get(&job)?;
        let meeting = |(&other, beat): (&JobId, &Beat)| {
            let is_current = other != job && now < beat.next + beat.period() * MOST_OVERDUE;
            let margin = self.margin(own, beat) * care;
            let at =
                beat.meets(start - margin, start + own.duration + margin).filter(|_| is_current)?;
            beat.targets.iter().any(|target| own.targets.contains(target)).then_some((other, at))
        };
        self.beats.iter().filter_map(meeting).min_by(|a, b| a.1.0.total_cmp(&b.1.0))
    }

    fn collision(&self, now: Seconds, job: JobId) -> Option<(JobId, Seconds)> {
        let next = self.beats.get(&job).map(|beat| beat.next).filter(|next| *next > now)?;
        self.obstacle(now, job, next, 0.25)
    }

    /// The least growth that brings the job's phase forward to where no other job's is. The paper
    /// gives up if a third job is in the way; this goes on past it.
    fn shift(&self, now: Seconds, job: JobId, start: Seconds) -> Option<Shift> {
        let (member, beat) = (self.members.get(&job)?, &self.beats[&job]);
        let (shape, is_next) = (&member.shape, start == beat.next);
        if is_next && member.order.is_some() {
            return None;
        }
        let time = (start - now).min(beat.pause) - shape.step * 4.0;
        let room = self.pool.room(job, member.most(), &[]);
        [1.0, 0.3, 0.0].into_iter().find_map(|care| {
            let mut clear = start;
            (0..MOST_HOPS).find(|_| {
                let obstacle = self.obstacle(now, job, clear, care);
                obstacle
                    .inspect(|(other, at)| {
                        clear = *at - beat.duration - self.margin(beat, &self.beats[other]) * care
                    })
                    .is_none()
            })?;
            let saving = Some(start - clear + shape.overhead * 2.0).filter(|_| clear < start)?;
            sizes(shape.size + 1, room).find_map(|size| {
                let gain = 1.0 - 1.0 / shape.model.speedup(shape.size, size);
                let work = saving / gain;
                (gain > 0.0 && work <= time).then_some(Shift { size, work, by: start - clear })
            })
        })
    }

    /// Speeds up the job with the longer period until that is a multiple of the other's or, failing
    /// that, the other.
    fn couple(&mut self, now: Seconds, a: JobId, b: JobId) {
        let (Some(first), Some(second)) = (self.beats.get(&a), self.beats.get(&b)) else { return };
        let (long, short) = if first.period() >= second.period() { (a, b) } else { (b, a) };
        let multiple = self.beats[&long].period() / self.beats[&short].period();
        let miss = (multiple - multiple.round()).abs();
        let partner =
            |job| self.members.get(&job).and_then(|it| it.coupling).map(|(other, _)| other);
        let choices = match (partner(long) == Some(short), partner(short) == Some(long)) {
            _ if miss <= COUPLED.1 => return,
            (true, _) => vec![(long, short, multiple.round())],
            (_, true) => vec![(short, long, 1.0 / multiple.round())],
            _ => vec![(long, short, multiple.floor()), (short, long, 1.0 / multiple.ceil())],
        };
        let found = choices.into_iter().find_map(|(job, other, times)| {
            let member = self.members.get(&job).filter(|it| it.order.is_none() && !it.is_pinned)?;
            let (beat, wanted) = (&self.beats[&job], self.beats[&other].period() * times);
            let off = |size| {
                (beat.at(size, &member.shape.model).period() / wanted - 1.0).abs() * multiple
            };
            let reachable = sizes(member.share, self.pool.room(job, member.most(), &[]));
            let size = reachable.min_by(|a, b| off(*a).total_cmp(&off(*b)))?;
            let is_free = partner(job).is_none_or(|it| it == other);
            (is_free && off(size) <= COUPLED.0.min(off(beat.size) / 2.0))
                .then_some((job, other, size))
        });
        if let Some((job, other, size)) = found {
            self.members.get_mut(&job).expect("it is malleable").coupling = Some((other, size));
            self.settle(now);
        }
    }
}
