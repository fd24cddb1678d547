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

mod estimator;
mod hold;
mod member;

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::{Bytes, Grant, JobId, Rate, Seconds};
use ebbtide_wire::{Reason, Report};
use estimator::{Estimate, Estimator, Load, cycle_time};
use hold::{Basis, Hold, Sample, Shortfall};
use member::Member;
pub use member::NEARLY_ALL;

/// Stands in for the bandwidth until it is measured. Nobody is held on its strength.
const PLACEHOLDER: Rate = Rate(1e9);
/// The time that failed trials may cost held jobs, at first and at most.
const FIRST_CREDIT: Seconds = Seconds(0.15);
const MOST_CREDIT: Seconds = Seconds(0.5);
/// The credit that a second of contention earns, and a second of a hold that keeps up.
const CONTENTION_EARNS: f64 = 0.01;
const SUCCESS_EARNS: f64 = 0.2;
/// A total has kept up if it is within this share of the capacity, or within the estimate's noise.
const TOLERANCE: f64 = 0.03;
/// A shortfall of this much storage time is acted on.
const SLACK: Seconds = Seconds(0.01);
/// A hold is worth a shortfall if those in front go this many times as fast for it.
const WORTHWHILE: f64 = 1.5;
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
    /// The credit before it. None once a fresh estimate has confirmed the aim.
    refund: Option<Seconds>,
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
    members: BTreeMap<JobId, Member>,
    mode: Mode,
    configured: Option<Rate>,
    /// The capacity as measured, and the last such figure that no cache can have inflated.
    believed: Option<Rate>,
    learned: Option<Rate>,
    estimator: Estimator,
    estimate: Option<Estimate>,
    evidence: Evidence,
    credit: Seconds,
    presumed: Seconds,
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
            estimator: Estimator::default(),
            estimate: None,
            evidence: Evidence::None,
            credit: FIRST_CREDIT,
            presumed: Seconds::ZERO,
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

    /// Why jobs that meet here are left uncoordinated, if they are.
    pub fn gave_up(&self) -> Option<Reason> {
        match &self.mode {
            Mode::BackedOff(Failure { reason, refund: None, .. }) => Some(*reason),
            Mode::Measuring
                if self.estimate.is_some_and(|it| it.phases > 1 && it.is_storage_bound) =>
            {
                (self.credit < self.trial_cost()).then_some(Reason::TooSlowToTry)
            }
            _ => None,
        }
    }

    pub fn demands(&self) -> impl Iterator<Item = (JobId, Rate)> {
        let ceiling =
            if let Mode::Holding(hold) = &self.mode { hold.ceiling } else { Rate::UNLIMITED };
        self.members.iter().map(move |(id, member)| (*id, member.demand(self.capacity(), ceiling)))
    }

    /// `wants` is false while a cache serves the phase.
    pub fn observe(&mut self, now: Seconds, id: JobId, report: &Report, wants: bool) {
        let member = Member::new(now, report, wants, self.members.get(&id));
        self.members.insert(id, member);
    }

    pub fn ended(&mut self, id: JobId) {
        self.members.remove(&id);
    }

    /// The phase goes on as outside load, so what was measured with it no longer holds.
    pub fn withdrew(&mut self, id: JobId) {
        if self.members.remove(&id).is_some_and(|member| member.free_rate.is_some()) {
            self.look_again(self.stepped_at, Mode::Measuring);
        }
    }

    /// The mount has turned out to have a cache, whose speed may have been taken for the storage's.
    pub fn found_cache(&mut self, now: Seconds) {
        self.believed = self.learned;
        self.look_again(now, Mode::Measuring);
    }

    pub fn job_left(&mut self, id: JobId) {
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
        }
        if matches!(self.mode, Mode::BackedOff(_)) && self.credit >= FIRST_CREDIT {
            self.mode = Mode::Measuring;
        }
        let may_try = may_hold && load.phases > 1 && matches!(self.mode, Mode::Measuring);
        if let Some(basis) = may_try.then(|| self.basis(&load)).flatten() {
            tracing::debug!(
                "holding at {} ({basis:?}) with {} of credit",
                self.capacity(),
                self.credit
            );
            self.mode = Mode::Holding(Hold::new(basis));
        }
    }

    /// Takes note of the Scheduler's grants.
    pub fn granted(&mut self, now: Seconds, grant_of: impl Fn(JobId) -> Option<Grant>) {
        let mut has_changed = false;
        for (id, member) in &mut self.members {
            let grant = grant_of(*id).unwrap_or(Grant::Open);
            has_changed |= std::mem::discriminant(&grant) != std::mem::discriminant(&member.grant);
            member.grant = grant;
        }
        if has_changed {
            self.settle(now);
        }
    }

    fn active(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.is_active())
    }

    fn load(&self) -> Load {
        let moving = self.active().filter(|member| !member.is_only_asking);
        moving.fold(Load { phases: self.active().count(), ..Load::default() }, |load, member| {
            Load {
                phases: load.phases,
                processes: load.processes + member.processes,
                rate: load.rate + member.rate,
                potential: load.potential + member.potential,
                in_flight: load.in_flight + member.in_flight,
                is_unmeasured: load.is_unmeasured || !member.is_measured(),
                is_unverified: load.is_unverified || member.is_unverified,
            }
        })
    }

    fn earn(&mut self, credit: Seconds) {
        self.credit = (self.credit + credit).min(MOST_CREDIT);
    }

    fn tolerance(&self) -> f64 {
        self.estimate.map_or(0.0, |it| it.noise).clamp(TOLERANCE, 1.0 - 1.0 / WORTHWHILE)
    }

    fn learn(&mut self, estimate: Estimate, load: &Load) {
        let before = self.estimate.replace(estimate);
        self.members.values_mut().for_each(|member| member.free_rate = Some(member.rate));
        if let Some(alone) = before.filter(|it| it.phases == 1 && estimate.phases > 1) {
            if estimate.total > alone.total * CLEARLY {
                self.evidence = Evidence::Room;
            } else if self.evidence == Evidence::Room {
                self.evidence = Evidence::None;
            }
        }
        let kept_up = estimate.total * (1.0 - self.tolerance());
        if let Mode::BackedOff(failure) = &mut self.mode {
            // The storage itself had slowed down, or the outside traffic has gone.
            let refund = failure.refund.take().filter(|_| failure.reached >= kept_up);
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
            Evidence::Full { .. } if !(1.0 / CLEARLY..CLEARLY).contains(&ratio) => {
                self.evidence = Evidence::None
            }
            _ => {}
        }
        self.believed = Some(estimate.total);
        self.learned = self.believed.filter(|_| !load.is_unverified).or(self.learned);
    }

    /// A hold that fails is found out after two cycles of the phase in front.
    fn trial_cost(&self) -> Seconds {
        let least = self.active().map(|it| it.in_flight).fold(Bytes::UNLIMITED, Bytes::min);
        cycle_time(least, self.capacity()) * 2.0
    }

    fn basis(&self, load: &Load) -> Option<Basis> {
        if matches!(self.evidence, Evidence::Full { .. }) {
            return Some(Basis::Measured);
        }
        let estimate =
            self.estimate.filter(|it| it.is_storage_bound && self.credit >= self.trial_cost())?;
        if estimate.holds_for(load) && !self.active().any(|member| member.is_only_asking) {
            return Some(Basis::Measured);
        }
        let is_narrow = |member: &Member| member.processes <= load.processes * NARROW;
        let newcomers_are_narrow = self.active().filter(|it| it.free_rate.is_none()).all(is_narrow);
        // A job that asks for its turn cannot be measured before it has it.
        let is_as_configured = self.active().any(|member| member.has_spoken)
            && self
                .configured
                .is_some_and(|it| (NEARLY_ALL..CLEARLY).contains(&(estimate.total / it)));
        let may_presume = self.evidence == Evidence::None && self.presumed < MOST_PRESUMED;
        (may_presume && (newcomers_are_narrow || is_as_configured)).then_some(Basis::Presumed)
    }

    /// What held phases have in flight must drain, and those in front must then complete a cycle.
    fn settle(&mut self, now: Seconds) {
        let capacity = self.capacity();
        let in_flight = |is_front| {
            let members = self.active().filter(|it| (it.grant != Grant::Hold) == is_front);
            members.map(|member| member.in_flight).sum::<Bytes>()
        };
        let time = in_flight(false) / capacity + cycle_time(in_flight(true), capacity) * 2.0;
        if let Mode::Holding(hold) = &mut self.mode {
            hold.settle_until(now + time);
        }
    }

    fn sample(&self, now: Seconds) -> Sample {
        let running = self.active().filter(|member| member.grant != Grant::Hold);
        running.fold(Sample::default(), |sum, member| {
            let rate = member.rate_at_most(now).min(self.capacity() * CLEARLY * CLEARLY);
            let is_front = f64::from(member.grant == Grant::Open);
            Sample {
                total: sum.total + rate,
                front: sum.front + rate * is_front,
                front_processes: sum.front_processes + member.processes * is_front,
            }
        })
    }

    fn audit(&mut self, now: Seconds, elapsed: Seconds, load: &Load) {
        let (aim, sample) = (self.capacity() * (1.0 - self.tolerance()), self.sample(now));
        let is_restraining = self.active().any(|member| member.is_restrained(now));
        let between_looks = cycle_time(load.in_flight, self.capacity()) * CYCLES_BETWEEN_LOOKS;
        let Mode::Holding(hold) = &mut self.mode else { return };
        self.presumed += elapsed * f64::from(is_restraining && hold.basis == Basis::Presumed);
        if hold.basis == Basis::Presumed && self.presumed >= MOST_PRESUMED
            || hold.kept_up >= between_looks
        {
            return self.look_again(now, Mode::Measuring);
        } else if !is_restraining || !hold.is_settled(now) {
            return;
        }
        if let Some(shortfall) = hold.audit(elapsed, aim, sample) {
            return self.fall_short(now, load, shortfall, sample.front_processes);
        }
        let is_proven = hold.kept_up >= PROOF;
        hold.is_lending_on_trial &= !is_proven;
        let is_full = hold.basis == Basis::Measured && hold.ceiling == Rate::UNLIMITED;
        if is_proven && is_full && !matches!(self.evidence, Evidence::Full { .. }) {
            self.evidence = Evidence::Full { processes: load.processes };
        }
        self.earn(elapsed * SUCCESS_EARNS);
    }

    fn fall_short(
        &mut self,
        now: Seconds,
        load: &Load,
        shortfall: Shortfall,
        front_processes: f64,
    ) {
        let (capacity, front_share) = (self.capacity(), front_processes / load.processes.max(1.0));
        let front = self.active().filter(|member| member.grant == Grant::Open);
        let by_share = |member: &Member| capacity * member.processes / load.processes.max(1.0);
        let gain =
            shortfall.front / front.map(|it| it.free_rate.unwrap_or(by_share(it))).sum::<Rate>();
        // What the held phases have lost, in their own time, since they were held.
        let held_rate = capacity * (1.0 - front_share).max(TOLERANCE);
        let lost_for = shortfall.length + self.trial_cost();
        let cost = (capacity - shortfall.total) * lost_for / held_rate;
        let is_bearable = gain >= WORTHWHILE && cost < self.credit / 2.0;
        if is_bearable || shortfall.bytes < capacity * SLACK {
            return;
        }
        tracing::debug!(
            "{} of {capacity}; the front gains {gain:.2}, at {cost} to the rest",
            shortfall.total
        );
        let credit = self.credit;
        self.credit = (credit - cost).max(Seconds::ZERO);
        let Mode::Holding(hold) = &mut self.mode else { return };
        if !hold.is_lending_on_trial
            && front_processes > 0.0
            && (gain >= WORTHWHILE || load.phases > 2)
        {
            hold.ceiling = shortfall.front / front_processes;
            (hold.is_lending_on_trial, hold.kept_up) = (true, Seconds::ZERO);
            return self.settle(now);
        }
        let reason = if gain > CLEARLY { Reason::OutsideTraffic } else { Reason::NoGain };
        tracing::info!("backing off: {}", reason.explanation());
        let payers = self.members.keys().copied().collect();
        let failure = Failure {
            reason,
            aim: capacity,
            reached: shortfall.total,
            refund: Some(credit),
            payers,
        };
        self.look_again(now, Mode::BackedOff(failure));
    }

    /// Holds nobody, and forgets what it has measured of these jobs.
    fn look_again(&mut self, now: Seconds, mode: Mode) {
        self.stand_by(now);
        (self.mode, self.estimate) = (mode, None);
        if self.evidence != Evidence::Room {
            self.evidence = Evidence::None;
        }
    }
}
