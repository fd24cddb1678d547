//! Phases that run ahead: each of their targets has a grant and a progress of its own.
//!
//! A job does that if each of its files lies on one target. The policy is shown the progress of the stripe that
//! is furthest behind, as if all were there, since the phase ends only when that one does.

use std::sync::Arc;

use super::sharing::Storage;
use super::{Scheduler, Sharing};
use crate::model::{Grant, JobId, Phase, TargetId};
use crate::units::{Bytes, Rate, Seconds};

struct Stripe {
    target: TargetId,
    grant: Grant,
    rate: Rate,
    moved: Bytes,
}

pub(super) struct Stripes {
    /// Those that have bytes to go. Not empty.
    open: Vec<Stripe>,
    /// By the others.
    finished: Bytes,
    /// Some stripe's grant has changed since the caller last heard.
    pub has_news: bool,
}

impl Stripe {
    fn set(&mut self, grant: Grant, rate: Rate) -> bool {
        self.rate = rate;
        std::mem::replace(&mut self.grant, grant) != grant
    }
}

fn width(phase: &Phase) -> f64 {
    phase.targets.len() as f64
}

impl Stripes {
    fn new(phase: &Phase) -> Self {
        let moved = phase.moved / width(phase);
        let stripe = |&target| Stripe { target, grant: Grant::Hold, rate: Rate::ZERO, moved };
        Self {
            open: phase.targets.iter().map(stripe).collect(),
            finished: Bytes::ZERO,
            has_news: true,
        }
    }

    /// It has bytes to go only on these of its targets.
    fn narrow(&mut self, targets: &[TargetId]) {
        let is_over = |stripe: &mut Stripe| targets.binary_search(&stripe.target).is_err();
        self.finished += self.open.extract_if(.., is_over).map(|it| it.moved).sum();
    }

    /// Takes what each target has to spare. Returns the grant that sums those up.
    pub fn take(&mut self, storage: &mut Storage, phase: &Phase) -> Grant {
        let (most, mut total) = (phase.rate_alone() / width(phase), Rate::ZERO);
        for stripe in &mut self.open {
            let grant = storage.offer(&[stripe.target], most);
            let rate = grant.rate(most);
            storage.take(&[stripe.target], rate);
            total += rate;
            self.has_news |=
                stripe.set(grant, rate * f64::from(storage.enforces(&[stripe.target])));
        }
        let is_all = |grant| self.open.iter().all(|it| it.grant == grant);
        [Grant::Open, Grant::Hold].into_iter().find(|it| is_all(*it)).unwrap_or(Grant::Limit(total))
    }

    /// Divides a grant and a rate that are the whole phase's.
    pub fn set_all(&mut self, phase: &Phase, grant: Grant, rate: Rate) {
        for stripe in &mut self.open {
            self.has_news |= stripe.set(grant.part(width(phase)), rate / width(phase));
        }
    }

    /// The fastest that the phase's progress can grow.
    pub fn rate(&self, phase: &Phase) -> Rate {
        self.slowest().rate * width(phase)
    }

    fn slowest(&self) -> &Stripe {
        let order = |a: &&Stripe, b: &&Stripe| {
            a.moved.0.total_cmp(&b.moved.0).then(a.rate.0.total_cmp(&b.rate.0))
        };
        self.open.iter().min_by(order).expect("some stripe is open")
    }

    /// Returns the phase's progress.
    pub fn reckon(&mut self, phase: &Phase, elapsed: Seconds) -> Bytes {
        self.open.iter_mut().for_each(|stripe| stripe.moved += stripe.rate * elapsed);
        self.slowest().moved * width(phase)
    }

    /// Leaves so much of each stripe out of its progress.
    pub fn start_over(&mut self, each: Bytes) {
        self.open
            .iter_mut()
            .for_each(|stripe| stripe.moved = (stripe.moved - each).max(Bytes::ZERO));
    }

    /// The phase has got at least this far.
    pub fn reach(&mut self, phase: &Phase, progress: Bytes) {
        self.open.iter_mut().for_each(|it| it.moved = it.moved.max(progress / width(phase)));
    }

    /// Takes the true sum, and returns the phase's progress. The error is put down to the stripes that run.
    pub fn correct(&mut self, phase: &Phase, moved: Bytes) -> Bytes {
        let error = moved - self.finished - self.open.iter().map(|it| it.moved).sum();
        let running = self.open.iter().filter(|it| it.grant != Grant::Hold).count();
        let each = error / if running > 0 { running } else { self.open.len() } as f64;
        for stripe in self.open.iter_mut().filter(|it| it.grant != Grant::Hold || running == 0) {
            stripe.moved = (stripe.moved + each).max(Bytes::ZERO);
        }
        self.reckon(phase, Seconds::ZERO)
    }
}

impl Scheduler {
    /// Of a phase that runs ahead, the grant on each target where it has bytes to go.
    pub fn stripes(&self, job: JobId) -> Option<impl Iterator<Item = (TargetId, Grant)>> {
        let stripes = self.jobs.get(job.index())?.turn.as_ref()?.stripes.as_ref()?;
        Some(stripes.open.iter().map(|it| (it.target, it.grant)))
    }

    pub(super) fn spread(&mut self, job: JobId, targets: Arc<[TargetId]>, runs_ahead: bool) {
        self.update(job, |_| false);
        let Some(turn) = self.jobs.get_mut(job.index()).and_then(|job| job.turn.as_mut()) else {
            return;
        };
        let is_open = |target: &TargetId| match &turn.stripes {
            Some(stripes) => stripes.open.binary_search_by_key(target, |it| it.target).is_ok(),
            None => turn.phase.targets.contains(target),
        };
        if runs_ahead && turn.runs_ahead && targets.iter().all(is_open) {
            turn.stripes.iter_mut().for_each(|stripes| stripes.narrow(&targets));
            return turn.reckon(self.now);
        }
        turn.phase.bandwidth = self.storage.bandwidth(&targets);
        turn.phase.targets = targets;
        // The other ways of sharing give turns to whole phases.
        let is_divided =
            runs_ahead && turn.phase.targets.len() > 1 && self.rules.sharing == Sharing::Fill;
        turn.stripes = is_divided.then(|| Stripes::new(&turn.phase));
        turn.runs_ahead = runs_ahead;
        if turn.deferral.is_none() {
            self.policy.spread(self.now, &turn.phase, runs_ahead);
        }
    }
}
