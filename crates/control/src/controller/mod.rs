//! Decides, for one target, whether holding jobs back pays, and what the target can deliver.
//!
//! Holding one job helps only if the others take up what it gives up. They don't when outside traffic
//! takes it, or when they cannot go faster. No setting tells these cases apart, so the controller
//! tries, and moves between three [`Mode`]s:
//!
//! ```text
//!            an estimate, and credit for a trial
//! Measuring ─────────────────────────────────────▶ Holding ◀─┐ the total falls short: lend the
//!     ▲  ◀──── the jobs part, or it is time ───────  │  └────┘ rest to the next in line
//!     │        to look for more room                 │ it falls short again, or
//!     └─── the credit is back ─── BackedOff ◀────────┘ those in front gain little
//! ```
//!
//! What a failed trial costs the held jobs is paid from a small credit of time, which bounds the harm.
//! A hold of nothing but drains that are not due costs no job any time, so it needs no credit.

mod estimator;
mod hold;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::{Bytes, Grant, JobId, Rate, Seconds};
use ebbtide_wire::{Reason, Report};
use estimator::{Estimate, Estimator, Load, PRECISION};
use hold::{Basis, Hold, Shortfall};
use tracked::TrackedPhase;
pub use tracked::{NEARLY_ALL, Portion};

use crate::node::SHORTEST_CYCLE;

/// Stands in for the bandwidth until it is measured. Nobody is held on its strength.
const PLACEHOLDER: Rate = Rate(1e9);
/// The time that failed trials may cost held jobs, at first and at most.
const FIRST_CREDIT: Seconds = Seconds(0.15);
const MOST_CREDIT: Seconds = Seconds(0.5);
/// The credit that a second of contention earns, and a second of a hold that keeps up.
const CONTENTION_EARNS: f64 = 0.01;
const SUCCESS_EARNS: f64 = 0.2;
/// A shortfall of this much storage time is acted on.
const SLACK: Seconds = Seconds(0.01);
/// A hold is worth a shortfall if those in front go this many times as fast for it.
const WORTHWHILE: f64 = 1.75;
/// Rates that differ by this factor do so for a reason.
const CLEARLY: f64 = 1.2;
/// A hold that has kept up for this long has shown that the jobs themselves fill the storage.
const PROOF: Seconds = Seconds(0.2);
/// Holds can hide room that has opened up, so one is lifted after this many cycles, to look.
const CYCLES_BETWEEN_LOOKS: f64 = 150.0;
/// A newcomer with at most this share of the processes has too much to lose to wait for a measurement.
const NARROW: f64 = 1.0 / 3.0;
/// For how long in all jobs are held on a presumption, until the target is next idle.
const MOST_PRESUMED: Seconds = Seconds(1.5);
/// Where storage is slow, it lasts for this many cycles instead, which is about what a measurement would take.
const CYCLES_PRESUMED: f64 = 6.0;

#[derive(Debug)]
enum Mode {
    /// Nobody is held, and the estimator runs.
    Measuring,
    /// The Scheduler's grants are enforced.
    Holding(Hold),
    /// As `Measuring`, after a hold that fell short.
    BackedOff(Failure),
}

#[derive(Debug)]
struct Failure {
    reason: Reason,
    /// The total that the hold aimed at, and that which it reached.
    aim: Rate,
    reached: Rate,
    /// The credit before it, which is given back if the jobs do no better uncoordinated.
    refund: Seconds,
    /// Credit is the held jobs' own time, so those who come after them start afresh.
    payers: BTreeSet<JobId>,
}

/// What experience says of whether the jobs' total is all that the storage has.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Evidence {
    None,
    /// A part of these processes reached the total of them all, so a hold needs no new measurement.
    Full {
        processes: f64,
    },
    /// A second job added to the total, so nothing is presumed.
    Room,
}

pub struct Controller {
    members: BTreeMap<JobId, TrackedPhase>,
    mode: Mode,
    configured: Option<Rate>,
    /// The capacity as measured, and the last such figure that no cache can have inflated.
    believed: Option<Rate>,
    learned: Option<Rate>,
    /// The most that has been learned.
    best: Rate,
    /// Of the estimate that is believed.
    error: f64,
    estimator: Estimator,
    estimate: Option<Estimate>,
    /// What these jobs reached when most of them last met. It spares them a measurement when they next do.
    meeting: Option<(BTreeSet<JobId>, Estimate)>,
    evidence: Evidence,
    credit: Seconds,
    presumed: Seconds,
    /// By all its phases so far.
    stored: Bytes,
    stepped_at: Seconds,
}

impl Controller {
    pub fn new(configured: Option<Rate>) -> Self {
        Self {
            members: BTreeMap::new(),
            mode: Mode::Measuring,
            configured,
            believed: None,
            learned: None,
            best: Rate::ZERO,
            error: 0.0,
            estimator: Estimator::default(),
            estimate: None,
            meeting: None,
            evidence: Evidence::None,
            credit: FIRST_CREDIT,
            presumed: Seconds::ZERO,
            stored: Bytes::ZERO,
            stepped_at: Seconds::ZERO,
        }
    }

    pub fn configured(&self) -> Option<Rate> {
        self.configured
    }

    pub fn learned(&self) -> Option<Rate> {
        self.learned
    }

    pub fn capacity(&self) -> Rate {
        self.believed.or(self.configured).unwrap_or(PLACEHOLDER)
    }

    pub fn is_holding(&self) -> bool {
        matches!(self.mode, Mode::Holding(_))
    }

    /// Whether the jobs' calls stand in a queue, and yet they get under half of what storage can give.
    pub fn is_slowed(&self) -> bool {
        let (load, usual) = (self.load(), self.best.max(self.configured.unwrap_or_default()));
        load.cycle_at(load.rate) > SHORTEST_CYCLE * 2.0
            && self.estimate.is_some_and(|it| it.is_storage_bound && it.total < usual / 2.0)
    }

    /// Why jobs that meet here are left uncoordinated, if they are.
    pub fn gave_up(&self) -> Option<Reason> {
        match &self.mode {
            Mode::BackedOff(failure) => Some(failure.reason),
            Mode::Measuring
                if self.estimate.is_some_and(|it| it.phases > 1 && it.is_storage_bound) =>
            {
                (self.credit < self.trial_cost()).then_some(Reason::TooSlowToTry)
            }
            _ => None,
        }
    }

    fn ceiling(&self) -> Rate {
        if let Mode::Holding(hold) = &self.mode { hold.ceiling } else { Rate::UNLIMITED }
    }

    pub fn demands(&self) -> impl Iterator<Item = (JobId, Rate)> {
        self.members
            .iter()
            .map(|(id, tracked)| (*id, tracked.demand(self.capacity(), self.ceiling())))
    }

    /// Of a phase on another target that is like this one.
    pub fn demand_of(&self, report: &Report, portion: Portion, wants: bool) -> Rate {
        TrackedPhase::new(self.stepped_at, report, portion, wants, None)
            .demand(self.capacity(), self.ceiling())
    }

    pub fn members(&self) -> impl Iterator<Item = JobId> {
        self.members.keys().copied()
    }

    /// `wants` is false while a cache serves the phase.
    pub fn observe(
        &mut self,
        now: Seconds,
        id: JobId,
        report: &Report,
        portion: Portion,
        wants: bool,
    ) {
        let tracked = TrackedPhase::new(now, report, portion, wants, self.members.get(&id));
        let stored = tracked.stored;
        let before = self.members.insert(id, tracked).map_or(stored, |it| it.stored.min(stored));
        self.stored += (stored - before) * portion.bytes;
    }

    pub fn ended(&mut self, id: JobId) {
        self.members.remove(&id);
    }

    /// The phase goes on as outside load, so what was measured with it no longer holds.
    pub fn withdrew(&mut self, id: JobId) {
        if self.members.remove(&id).is_some_and(|tracked| tracked.free_rate.is_some()) {
            self.look_again(self.stepped_at, Mode::Measuring);
        }
    }

    /// The mount has turned out to have a cache, whose speed may have been taken for the storage's.
    pub fn found_cache(&mut self, now: Seconds) {
        self.believed = self.learned;
        self.look_again(now, Mode::Measuring);
    }

    pub fn job_left(&mut self, id: JobId) {
        self.meeting.take_if(|(jobs, _)| jobs.contains(&id));
        if let Mode::BackedOff(failure) = &mut self.mode
            && failure.payers.remove(&id)
            && failure.payers.is_empty()
        {
            (self.mode, self.credit) = (Mode::Measuring, self.credit.max(FIRST_CREDIT));
        }
    }

    /// Holds nobody.
    pub fn stand_by(&mut self, now: Seconds) {
        self.mode = Mode::Measuring;
        self.estimator.restart(now, &self.load());
    }

    pub fn step(&mut self, now: Seconds, may_hold: bool) {
        let was_holding = self.is_holding();
        self.advance(now, may_hold);
        debug_assert!(
            was_holding || may_hold || !self.is_holding(),
            "a hold has begun without leave"
        );
        debug_assert!(!self.is_holding() || self.members.len() > 1, "a lone phase is held");
        debug_assert!(
            (Seconds::ZERO..=MOST_CREDIT).contains(&self.credit),
            "credit: {}",
            self.credit
        );
        debug_assert!(self.capacity() > Rate::ZERO && self.capacity().0.is_finite());
        debug_assert!(self.learned.is_none_or(|learned| learned <= self.best));
        debug_assert!(
            self.presumed <= MOST_PRESUMED + MOST_CREDIT,
            "a presumption has lasted too long"
        );
    }

    fn advance(&mut self, now: Seconds, may_hold: bool) {
        let load = self.load();
        let elapsed = (now - std::mem::replace(&mut self.stepped_at, now)).min(MOST_CREDIT);
        self.earn(elapsed * CONTENTION_EARNS * f64::from(load.phases > 1));
        if self.is_holding() && self.members.len() > 1 {
            return self.audit(now, elapsed, &load);
        } else if self.is_holding() {
            self.stand_by(now);
        }
        if load.phases == 0 {
            (self.estimate, self.presumed) = (None, Seconds::ZERO);
        }
        if let Some(estimate) = self.estimator.sample(now, &load) {
            self.learn(estimate, &load);
        } else if load.phases == 1
            && load.rate >= Rate(1.0)
            && !load.is_unverified
            && self.estimate.is_none_or(|it| it.error >= 1.0)
        {
            self.guess(Estimate::rough(&load));
        } else if self.estimate.is_none_or(|it| !it.holds_for(&load)) {
            self.recall(&load);
        }
        if matches!(self.mode, Mode::BackedOff(_)) && self.credit >= FIRST_CREDIT {
            self.mode = Mode::Measuring;
        }
        let may_try = may_hold
            && load.phases > 1
            && (matches!(self.mode, Mode::Measuring) || self.holds_only_drains());
        if let Some(basis) = may_try.then(|| self.basis(&load)).flatten() {
            tracing::debug!(
                "holding at {} less {:.2} ({basis:?}) with {} of credit",
                self.capacity(),
                self.tolerance(),
                self.credit
            );
            self.mode = Mode::Holding(Hold::new(basis));
        }
    }

    /// Takes note of the Scheduler's grants.
    pub fn granted(&mut self, now: Seconds, grant_of: impl Fn(JobId) -> Option<Grant>) {
        let mut has_changed = false;
        for (id, tracked) in &mut self.members {
            let grant = grant_of(*id).unwrap_or(Grant::Open);
            has_changed |= std::mem::discriminant(&grant) != std::mem::discriminant(&tracked.grant);
            tracked.grant = grant;
        }
        if has_changed {
            self.settle(now);
        }
    }

    fn active(&self) -> impl Iterator<Item = &TrackedPhase> {
        self.members.values().filter(|tracked| tracked.is_active())
    }

    /// Whether a hold would serve one job that waits for its phase, and delay no other.
    fn holds_only_drains(&self) -> bool {
        self.active().any(|tracked| tracked.is_deferred)
            && self.active().filter(|tracked| !tracked.is_deferred).count() == 1
    }

    fn load(&self) -> Load {
        self.load_of(|_| true)
    }

    fn load_of(&self, is_counted: impl Fn(Grant) -> bool) -> Load {
        let mut load = Load { stored: self.stored, ..Load::default() };
        for tracked in self.active().filter(|tracked| is_counted(tracked.grant)) {
            load.phases += 1;
            if !tracked.is_only_asking {
                load.processes += tracked.processes;
                load.rate += tracked.rate;
                load.potential += tracked.potential;
                load.in_flight += tracked.in_flight;
                load.cycle = load.cycle.max(tracked.cycle);
                load.is_unmeasured |= !tracked.is_measured();
                load.is_unverified |= tracked.is_unverified;
            }
        }
        load
    }

    fn earn(&mut self, credit: Seconds) {
        self.credit = (self.credit + credit).min(MOST_CREDIT);
    }

    /// A total has kept up if it is within this share of the capacity.
    fn tolerance(&self) -> f64 {
        (PRECISION + self.error * 2.0).min(1.0 - NEARLY_ALL)
    }

    fn guess(&mut self, rough: Estimate) {
        self.estimate = Some(rough);
        self.members
            .values_mut()
            .filter(|it| it.is_active())
            .for_each(|it| it.free_rate = Some(it.rate));
        if self.learned.is_none() && rough.is_storage_bound {
            (self.believed, self.error) = (Some(rough.total), rough.error);
        }
    }

    fn active_jobs(&self) -> BTreeSet<JobId> {
        self.members.iter().filter(|(_, tracked)| tracked.is_active()).map(|(id, _)| *id).collect()
    }

    fn recall(&mut self, load: &Load) {
        if let Some((jobs, estimate)) = &self.meeting
            && estimate.holds_for(load)
            && *jobs == self.active_jobs()
        {
            self.estimate = Some(*estimate);
            (self.believed, self.error) = (Some(estimate.total), estimate.error);
        }
    }

    fn learn(&mut self, estimate: Estimate, load: &Load) {
        let before = self.estimate.replace(estimate);
        self.members.values_mut().for_each(|tracked| tracked.free_rate = Some(tracked.mean_rate));
        if let Some(alone) =
            before.filter(|it| it.phases == 1 && it.error < 1.0 && estimate.phases > 1)
        {
            if estimate.total > alone.total * CLEARLY {
                self.evidence = Evidence::Room;
            } else if self.evidence == Evidence::Room {
                self.evidence = Evidence::None;
            }
        }
        let kept_up = estimate.total * (1.0 - self.tolerance());
        if let Mode::BackedOff(failure) = &mut self.mode {
            // The storage itself had slowed down, or the outside traffic has gone.
            let refund = (failure.reached >= kept_up).then_some(failure.refund);
            let relief = (estimate.total > failure.aim * CLEARLY).then_some(FIRST_CREDIT);
            if let Some(credit) = refund.or(relief) {
                (self.mode, self.credit) = (Mode::Measuring, self.credit.max(credit));
            }
        }
        let ratio = estimate.total / self.capacity();
        match self.evidence {
            _ if !estimate.is_storage_bound => return,
            // Fewer processes that fall short of a proven capacity are no evidence against it.
            Evidence::Full { processes } if estimate.processes < processes && ratio < CLEARLY => {
                return;
            }
            Evidence::Full { .. } if ratio < 1.0 / CLEARLY => self.evidence = Evidence::None,
            _ => {}
        }
        (self.believed, self.error) = (Some(estimate.total), estimate.error);
        self.learned = self.believed.filter(|_| !load.is_unverified).or(self.learned);
        self.best = self.best.max(self.learned.unwrap_or_default());
        let most = self.meeting.as_ref().map_or(2, |(jobs, _)| jobs.len());
        if estimate.phases >= most && !load.is_unverified {
            self.meeting = Some((self.active_jobs(), estimate));
        }
    }

    /// A hold that fails is found out after two cycles of the phase in front, at its best speed.
    fn trial_cost(&self) -> Seconds {
        let cycle = |&TrackedPhase { in_flight, rate, cycle, .. }: &TrackedPhase| {
            let in_flight = in_flight.max(rate * cycle);
            Load { in_flight, rate, cycle, ..Load::default() }.cycle_at(self.capacity())
        };
        self.active().map(cycle).fold(Seconds::UNLIMITED, Seconds::min) * 2.0
    }

    fn basis(&self, load: &Load) -> Option<Basis> {
        if matches!(self.evidence, Evidence::Full { .. }) {
            return Some(Basis::Proven);
        }
        let estimate = self.estimate.filter(|it| it.is_storage_bound)?;
        let is_free = self.holds_only_drains();
        let cost = if is_free { Seconds::ZERO } else { self.trial_cost() };
        if estimate.holds_for(load) && !self.active().any(|tracked| tracked.is_only_asking) {
            return (cost <= self.credit).then_some(Basis::Measured);
        }
        let newcomers = self.active().filter(|tracked| tracked.free_rate.is_none());
        let newcomers: f64 = newcomers.map(|tracked| tracked.processes).sum();
        let newcomers_are_narrow = newcomers > 0.0 && newcomers <= load.processes * NARROW;
        // A job that asks for its turn cannot be measured before it has it.
        let is_as_configured = self.active().any(|tracked| tracked.has_spoken)
            && self
                .configured
                .is_some_and(|it| (NEARLY_ALL..CLEARLY).contains(&(estimate.total / it)));
        let has_grounds =
            self.evidence == Evidence::None && (newcomers_are_narrow || is_as_configured);
        let may_presume = self.presumed < MOST_PRESUMED && cost <= MOST_PRESUMED;
        (may_presume && (has_grounds || is_free)).then_some(Basis::Presumed)
    }

    fn settle(&mut self, now: Seconds) {
        let draining = self.load_of(|grant| grant == Grant::Hold);
        let time = (draining.in_flight / self.capacity()).max(draining.cycle / 2.0);
        if let Mode::Holding(hold) = &mut self.mode {
            hold.start_over(now + time);
        }
    }

    fn audit(&mut self, now: Seconds, elapsed: Seconds, load: &Load) {
        let (capacity, running) = (self.capacity(), self.load_of(|grant| grant != Grant::Hold));
        let rate_of = |is_counted: fn(Grant) -> bool| {
            let members = self.active().filter(|tracked| is_counted(tracked.grant));
            members.map(|tracked| tracked.rate_at_most(now).min(capacity)).sum::<Rate>()
        };
        let rates = [rate_of(|grant| grant != Grant::Hold), rate_of(|grant| grant == Grant::Open)];
        let is_restraining = self.active().any(|tracked| tracked.is_restrained(now));
        // A burst's first few MiB pass any gate, and a long call runs to its end.
        let is_running_on = |it: &TrackedPhase| {
            let is_moving = it.rate > Rate::ZERO && !it.is_restrained(now);
            it.grant == Grant::Hold && (is_moving || it.in_flight > Bytes::ZERO)
        };
        if self.active().any(is_running_on) {
            self.settle(now);
        }
        let aim = capacity * (1.0 - self.tolerance());
        let Mode::Holding(hold) = &mut self.mode else { return };
        if hold.basis == Basis::Presumed {
            // The others lose nothing while their bytes in flight are still being served.
            let pace = (MOST_PRESUMED / (running.cycle_at(capacity) * CYCLES_PRESUMED)).min(1.0);
            self.presumed += elapsed * pace * f64::from(is_restraining && now >= hold.drained_at);
            // The newcomer is at full speed before the others have made way, so there is room for all.
            let has_room = now < hold.drained_at
                && load.in_flight > running.in_flight
                && running.rate >= capacity * NEARLY_ALL;
            if has_room || self.presumed >= MOST_PRESUMED {
                return self.look_again(now, Mode::Measuring);
            }
        }
        let is_behind = hold.is_behind(now, elapsed * f64::from(is_restraining), aim, &running);
        if hold.kept_up >= load.cycle_at(capacity) * CYCLES_BETWEEN_LOOKS {
            return self.look_again(now, Mode::Measuring);
        } else if !is_restraining
            || running.phases == 0
            || !hold.settles(now, running.cycle_at(capacity))
        {
            return;
        }
        if let Some(shortfall) = hold.audit(elapsed, aim, rates) {
            if is_behind && shortfall.bytes > capacity * SLACK.max(running.spurt()) {
                self.fall_short(now, load, shortfall);
            }
            return;
        }
        let (is_proven, reached) = (hold.kept_up >= PROOF, hold.reached_at_least(&running));
        if hold.basis == Basis::Measured && reached > capacity * CLEARLY {
            // An estimate that was too low could hide any shortfall.
            return self.look_again(now, Mode::Measuring);
        }
        hold.is_lending_on_trial &= !is_proven;
        let is_full = hold.basis == Basis::Measured && hold.ceiling == Rate::UNLIMITED;
        if is_proven && is_full && !matches!(self.evidence, Evidence::Full { .. }) {
            self.evidence = Evidence::Full { processes: load.processes };
        }
        self.earn(elapsed * SUCCESS_EARNS);
    }

    fn fall_short(&mut self, now: Seconds, load: &Load, shortfall: Shortfall) {
        let (capacity, front) = (self.capacity(), self.load_of(|grant| grant == Grant::Open));
        let free_rate = |it: &TrackedPhase| {
            it.free_rate
                .filter(|rate| *rate > Rate::ZERO)
                .unwrap_or(capacity * it.processes / load.processes.max(it.processes))
        };
        let front_had: Rate =
            self.active().filter(|it| it.grant == Grant::Open).map(free_rate).sum();
        let gain = shortfall.front / front_had.max(Rate(1.0));
        let held_for = shortfall.length + self.trial_cost();
        // If the hold goes on, the held phases lose only what storage is short of.
        let lost = held_for
            * ((capacity - shortfall.total) / (capacity - front_had).max(Rate(1.0))).min(1.0);
        let is_proven = matches!(self.evidence, Evidence::Full { .. });
        let is_free = self.holds_only_drains();
        let is_worthwhile = gain >= WORTHWHILE || is_proven || is_free;
        if is_worthwhile && lost < self.credit / 2.0 {
            return;
        }
        tracing::debug!(
            "{} of {capacity} for {held_for}; the front gains {gain:.2}",
            shortfall.total
        );
        let credit = self.credit;
        let Mode::Holding(hold) = &mut self.mode else { return };
        if !hold.is_lending_on_trial && is_worthwhile && front.processes > 0.0 {
            hold.ceiling = shortfall.front / front.processes;
            (hold.is_lending_on_trial, hold.kept_up) = (true, Seconds::ZERO);
            self.credit = (credit - lost).max(Seconds::ZERO);
            return self.settle(now);
        } else if is_free {
            return;
        }
        let reached = hold.mean();
        self.credit = (credit - held_for).max(Seconds::ZERO);
        let reason = if gain > CLEARLY { Reason::OutsideTraffic } else { Reason::NoGain };
        tracing::info!("backing off: {}", reason.explanation());
        let payers = self.members.keys().copied().collect();
        let failure = Failure { reason, aim: capacity, reached, refund: credit, payers };
        self.look_again(now, Mode::BackedOff(failure));
    }

    /// Holds nobody, and forgets what it has measured of these jobs.
    fn look_again(&mut self, now: Seconds, mode: Mode) {
        self.stand_by(now);
        (self.mode, self.estimate, self.meeting) = (mode, None, None);
        if self.evidence != Evidence::Room {
            self.evidence = Evidence::None;
        }
    }
}
