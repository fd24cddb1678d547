//! Keeps track of every job's size, and orders the resizes that the strategies want.

use std::collections::BTreeMap;

use serde::Serialize;

use super::share::{self, Claim};
use super::{Beat, Model, Pool, Reach, Strategy};
use crate::model::JobId;
use crate::units::Seconds;

/// Beside an interference strategy, a global one leaves it this share of the idle cores.
const RESERVE: f64 = 0.25;
/// A trial lasts for this many of the job's steps at the size that it had, and this long at least.
const TRIAL: (f64, Seconds) = (24.0, Seconds(0.4));

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    pub strategy: Strategy,
    /// The gap that a shift leaves between phases. With none, it suits their periods.
    pub uncertainty: Option<Seconds>,
    /// A job of which only one size is known is tried at others first.
    pub trials: bool,
}

/// What is known of a job's size. A rigid job is one whose `most` is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub size: u32,
    /// What it has when nothing is lent to it.
    pub own: u32,
    pub most: u32,
    pub reach: Reach,
    pub model: Model,
    /// Of one resize.
    pub overhead: Seconds,
    /// The time from one control point to the next.
    pub step: Seconds,
}

/// It replaces what is left of the job's last order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Lend {
        size: u32,
    },
    /// Goes back once it has done the work that takes this long at its present size.
    Spurt {
        size: u32,
        work: Seconds,
    },
    /// The size is the job's own from then on.
    Give {
        size: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not malleable, or has not reached ebbtide_start")]
    Rigid,
    #[error("it can have from 1 to {0} ranks")]
    OutOfRange(u32),
    #[error("other jobs leave it room for {0} ranks at most")]
    NoRoom(u32),
}

/// What resizing has cost and gained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Account {
    /// Lent cores, times how long they were.
    pub lent: Seconds,
    pub shifts: u64,
    /// For how long the phases that were shifted apart were foretold to overlap.
    pub avoided: Seconds,
}

pub(super) struct ElasticJob {
    pub shape: Shape,
    pub order: Option<Order>,
    /// What the global strategy gives it, its own cores included.
    pub share: u32,
    /// The job whose period it follows, and the size for that.
    pub coupling: Option<(JobId, u32)>,
    /// Its size was set by hand, so it is lent nothing for good.
    pub is_pinned: bool,
    /// The least size that it has failed to grow to.
    failed_at: u32,
    /// It has failed to shrink, and is not asked again.
    is_stuck: bool,
    trials: u32,
    account: Account,
    counted_at: Seconds,
}

impl ElasticJob {
    pub fn most(&self) -> u32 {
        self.shape.most.min(self.failed_at - 1).max(self.shape.own)
    }

    /// Counting a size that it has been given and not yet reached.
    fn own(&self) -> u32 {
        if let Some(Order::Give { size }) = self.order { size } else { self.shape.own }
    }

    fn account(&self, now: Seconds) -> Account {
        let lent =
            (now - self.counted_at) * f64::from(self.shape.size.saturating_sub(self.shape.own));
        Account { lent: self.account.lent + lent, ..self.account }
    }
}

impl Order {
    pub fn size(self) -> u32 {
        let (Self::Lend { size } | Self::Spurt { size, .. } | Self::Give { size }) = self;
        size
    }
}

#[derive(Default)]
pub struct Controller {
    pub pool: Pool,
    pub(super) settings: Settings,
    /// The malleable jobs.
    pub(super) members: BTreeMap<JobId, ElasticJob>,
    pub(super) beats: BTreeMap<JobId, Beat>,
    orders: Vec<(JobId, Order)>,
    /// The shares are out of date.
    is_stale: bool,
}

impl Controller {
    pub fn configure(&mut self, now: Seconds, settings: Settings) {
        (self.settings, self.is_stale) = (settings, true);
        self.members
            .values_mut()
            .for_each(|member| (member.coupling, member.is_pinned) = (None, false));
        self.settle(now);
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Whether anything would come of [`Controller::foretell`].
    pub fn wants_beats(&self) -> bool {
        self.settings.strategy != Strategy::OFF && !self.members.is_empty()
    }

    /// A job has started, or more is known of it. [`Controller::settle`] is to follow.
    pub fn describe(&mut self, now: Seconds, job: JobId, shape: Shape) {
        let Some(member) = self.members.get_mut(&job).filter(|_| shape.most > 0) else {
            self.is_stale |=
                self.members.remove(&job).is_some() || self.pool.size(job) != shape.size;
            self.pool.hold(job, &shape.reach, shape.size);
            self.members.extend((shape.most > 0).then(|| {
                let (share, account) = (shape.own, Account::default());
                let (order, coupling, failed_at, counted_at) = (None, None, u32::MAX, now);
                (
                    job,
                    ElasticJob {
                        shape,
                        order,
                        share,
                        coupling,
                        is_pinned: false,
                        is_stuck: false,
                        failed_at,
                        trials: 0,
                        account,
                        counted_at,
                    },
                )
            }));
            self.is_stale |= self.members.contains_key(&job);
            return;
        };
        (member.account, member.counted_at) = (member.account(now), now);
        let known = |shape: &Shape| (shape.own, shape.most, shape.model.samples().len());
        self.is_stale |= known(&member.shape) != known(&shape);
        self.pool.hold(job, &shape.reach, shape.size.max(member.order.map_or(0, Order::size)));
        member.shape = shape;
    }

    /// The job's order is over, and it has been described as it now is.
    pub fn answered(&mut self, now: Seconds, job: JobId, has_failed: bool) {
        let Some(member) = self.members.get_mut(&job) else { return };
        if let Some(order) = member.order.take().filter(|_| has_failed) {
            member.is_stuck |= order.size() < member.shape.size;
            if order.size() > member.shape.size {
                member.failed_at = order.size();
            }
            (member.coupling, self.is_stale) = (None, true);
        }
        self.pool.hold(job, &member.shape.reach, member.shape.size);
        self.settle(now);
        self.avoid(now, job);
    }

    /// To be called whenever a job's phase has ended, with none if the job has no rhythm.
    pub fn foretell(&mut self, now: Seconds, job: JobId, beat: Option<Beat>) {
        let has_beat = beat.is_some();
        let old = match beat {
            Some(beat) => self.beats.insert(job, beat),
            None => self.beats.remove(&job),
        };
        if old.is_some() != has_beat {
            self.is_stale = true;
            self.settle(now);
        }
        self.avoid(now, job);
    }

    /// [`Controller::settle`] is to follow.
    pub fn leave(&mut self, job: JobId) {
        self.members.remove(&job);
        self.beats.remove(&job);
        self.pool.release(job);
        self.orders.retain(|(ordered, _)| *ordered != job);
        for member in self.members.values_mut() {
            member.coupling.take_if(|(other, _)| *other == job);
        }
        self.is_stale = true;
    }

    /// Gives a job a size by hand. Cores that are lent to others count as room.
    pub fn give(&mut self, now: Seconds, job: JobId, size: u32) -> Result<(), Refusal> {
        let shape = &self.members.get(&job).ok_or(Refusal::Rigid)?.shape;
        if !(1..=shape.most).contains(&size) {
            return Err(Refusal::OutOfRange(shape.most));
        }
        let others =
            Vec::from_iter(self.borrowers().into_iter().filter(|(other, _)| *other != job));
        let room = self.pool.room(job, size, &others);
        if room < size {
            return Err(Refusal::NoRoom(room));
        }
        self.pool.hold(job, &shape.reach, size.max(shape.size));
        let member = self.members.get_mut(&job).expect("it is malleable");
        (member.is_pinned, member.coupling, self.is_stale) = (true, None, true);
        self.order(job, Order::Give { size });
        self.settle(now);
        Ok(())
    }

    pub fn take_orders(&mut self) -> Vec<(JobId, Order)> {
        std::mem::take(&mut self.orders)
    }

    pub fn account(&self, now: Seconds, job: JobId) -> Option<Account> {
        self.members.get(&job).map(|member| member.account(now))
    }

    /// Takes back cores that others need, and then moves each job toward the size that it should have.
    pub fn settle(&mut self, now: Seconds) {
        if std::mem::take(&mut self.is_stale) && !self.members.is_empty() {
            self.share_out();
        }
        for (job, size) in self.pool.recall(&self.borrowers()) {
            let member = self.members.get_mut(&job).expect("it is malleable");
            member.coupling = None;
            let is_going = matches!(member.order, Some(Order::Lend { size: to } | Order::Give { size: to }) if to <= size);
            if !is_going && !member.is_stuck {
                self.resize(now, job, size);
            }
        }
        let idle = Vec::from_iter(
            self.members.iter().filter(|(_, it)| it.order.is_none()).map(|(job, _)| *job),
        );
        for job in idle {
            let member = &self.members[&job];
            let (size, wanted) =
                (member.shape.size, member.coupling.map_or(member.share, |(_, size)| size));
            if self.try_out(job) || (wanted < size && self.members[&job].is_stuck) {
                continue;
            }
            match self.pool.lend(job, wanted).min(wanted) {
                reached if reached != size => self.resize(now, job, reached),
                _ => {}
            }
        }
    }

    fn borrowers(&self) -> Vec<(JobId, u32)> {
        let mut all = Vec::from_iter(
            self.members.iter().filter(|(job, it)| self.pool.size(**job) > it.own()),
        );
        // Those that are shrinking anyway come first, and then the largest loans.
        all.sort_by_key(|(job, it)| {
            (
                it.order.is_none_or(|order| order.size() >= it.shape.size),
                it.own() as i64 - self.pool.size(**job) as i64,
            )
        });
        all.into_iter().map(|(job, member)| (*job, member.own())).collect()
    }

    fn share_out(&mut self) {
        let rigid = Model::default();
        let claims = self.members.iter().map(|(job, member)| {
            let (own, most) = (member.own(), if member.is_pinned { 0 } else { member.most() });
            Claim { own, most, model: &member.shape.model, beat: self.beats.get(job) }
        });
        let others = self.beats.iter().filter(|(job, _)| !self.members.contains_key(job));
        let others = others.map(|(_, beat)| Claim {
            own: beat.size,
            most: 0,
            model: &rigid,
            beat: Some(beat),
        });
        let claims = Vec::from_iter(claims.chain(others));
        let lent = self
            .members
            .iter()
            .map(|(job, it)| i64::from(self.pool.size(*job)) - i64::from(it.own()));
        let spare = (self.pool.idle() + lent.sum::<i64>()).max(0) as f64;
        let Strategy { avoid, share } = self.settings.strategy;
        let spare = (spare * if avoid.is_some() { 1.0 - RESERVE } else { 1.0 }) as u64;
        let sizes = match share {
            Some(share) => share::sizes(share, &claims, spare),
            None => claims.iter().map(|claim| claim.own).collect(),
        };
        for (member, size) in self.members.values_mut().zip(sizes) {
            member.coupling.take_if(|_| member.share != size);
            member.share = size;
        }
    }

    /// Tries the job at the most that it can have, and then halfway. Returns whether it has.
    fn try_out(&mut self, job: JobId) -> bool {
        let member = &self.members[&job];
        let (shape, is_on) =
            (&member.shape, self.settings.trials && self.settings.strategy != Strategy::OFF);
        let known = shape.model.samples().len() as u32;
        if !is_on || known > 1 + member.trials || member.trials == 2 || member.is_pinned {
            return false;
        } else if known == 0 {
            // Its own size comes first.
            return true;
        }
        let size = shape.size
            + self.pool.room(job, member.most(), &[]).saturating_sub(shape.size)
                / (1 + member.trials);
        let work = (shape.step * TRIAL.0).max(TRIAL.1);
        let is_new =
            shape.model.samples().iter().all(|sample| sample.size != size) && size > shape.size;
        self.members.get_mut(&job).expect("it is malleable").trials += 1;
        if is_new {
            self.spurt(job, size, work);
        }
        is_new
    }

    fn resize(&mut self, now: Seconds, job: JobId, size: u32) {
        let shape = &self.members[&job].shape;
        if let Some(beat) = self.beats.get_mut(&job) {
            let left = (beat.next - now).max(Seconds::ZERO) / shape.model.speedup(beat.size, size);
            let next = if beat.next > now { now + left + shape.overhead } else { beat.next };
            *beat = Beat { next, ..beat.at(size, &shape.model) };
        }
        self.order(job, Order::Lend { size });
    }

    pub(super) fn spurt(&mut self, job: JobId, size: u32, work: Seconds) {
        let size = self.pool.lend(job, size);
        self.order(job, Order::Spurt { size, work });
    }

    pub(super) fn credit(&mut self, job: JobId, avoided: Seconds) {
        let account = &mut self.members.get_mut(&job).expect("it is malleable").account;
        (account.shifts, account.avoided) = (account.shifts + 1, account.avoided + avoided);
    }

    fn order(&mut self, job: JobId, order: Order) {
        self.members.get_mut(&job).expect("it is malleable").order = Some(order);
        self.orders.push((job, order));
    }
}
