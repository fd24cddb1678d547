//! Decides, for one target, whether holding jobs back pays, and what the target can deliver.
//!
//! Holding one job helps only if the others take up what it gives up. They don't when outside
//! traffic takes it, or when they cannot go faster. No setting can tell these cases apart, so the
//! governor experiments:
//!
//! 1. While *watching*, nobody is held, and a [`Survey`] measures the jobs' total.
//! 2. While *holding*, the Scheduler shares out that total, and a ledger checks that it is reached.
//! 3. A shortfall is lent to the next in line. If little is then left of the hold, or the held
//!    jobs have lost more than a small credit of time, the governor lets go until credit builds up.

use std::collections::BTreeMap;

use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Grant, JobId, Rate, Seconds};

use super::member::Member;
use super::survey::{Finding, Load, Survey, comparable};
use ebbtide_wire::{Activity, Report};

/// Stands in for the bandwidth until it is measured. Nobody is held on its strength.
const PLACEHOLDER: Rate = Rate(1e9);
/// The time that experiments may cost held jobs: at first, at most, and per second of contention.
const FIRST_CREDIT: Seconds = Seconds(0.15);
const MOST_CREDIT: Seconds = Seconds(0.5);
const CREDIT_RATE: f64 = 0.01;
/// A total this close to the capacity has reached it.
const TOLERANCE: f64 = 0.02;
/// The ledger overlooks this much storage time, and as much again when a turn passes.
const SLACK: Seconds = Seconds(0.02);
/// A hold that has lost nothing for this long has shown that the jobs themselves fill the storage.
const PROOF: Seconds = Seconds(0.2);
const RETRY_AFTER: Seconds = Seconds(0.3);
/// Holds can hide room that has opened up, so a long one is lifted now and then to look.
const RESURVEY_AFTER: Seconds = Seconds(4.0);
const PRESUMED_FOR: Seconds = Seconds(1.5);

/// Progress since a moment.
#[derive(Clone, Copy)]
struct Mark {
    at: Seconds,
    progress: Bytes,
}

struct Hold {
    /// The last moment at which the total was keeping up.
    ledger: Mark,
    /// The start of the current stretch of restraint without a shortfall.
    stretch: Mark,
    turn_passed_at: Seconds,
    /// The total at the last shortfall of a run of them.
    fell_to: Option<Rate>,
    credit_before: Seconds,
    /// The grants have changed in a way that `review` should judge.
    unreviewed: bool,
    /// It rests on [`Governor::may_presume`], so keeping up proves nothing.
    is_presumed: bool,
}

pub struct Governor {
    members: BTreeMap<JobId, Member>,
    configured: Option<Rate>,
    learned: Option<Rate>,
    /// The processes with which the learned bandwidth was shown to be the jobs' own doing.
    proven_with: Option<f64>,
    survey: Survey,
    finding: Option<Finding>,
    hold: Option<Hold>,
    /// The total and the credit from a hold that fell short, perhaps of a capacity measured too high.
    appeal: Option<(Rate, Seconds)>,
    credit: Seconds,
    /// The jobs that were there when the governor last let go, and the capacity then.
    let_go: Option<(Vec<JobId>, Rate)>,
    retry_at: Seconds,
    progress: Bytes,
    stepped_at: Seconds,
}

impl Governor {
    pub fn new(configured: Option<Rate>) -> Self {
        Self {
            members: BTreeMap::new(),
            configured,
            learned: None,
            proven_with: None,
            survey: Survey::default(),
            finding: None,
            hold: None,
            appeal: None,
            credit: FIRST_CREDIT,
            let_go: None,
            retry_at: Seconds::ZERO,
            progress: Bytes::ZERO,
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
        self.learned.or(self.configured).unwrap_or(PLACEHOLDER)
    }

    pub fn is_holding(&self) -> bool {
        self.hold.is_some()
    }

    pub fn has_let_go(&self) -> bool {
        self.let_go.is_some()
    }

    pub fn demands(&self) -> impl Iterator<Item = (JobId, Rate)> {
        self.members.iter().map(|(id, member)| (*id, member.demand(self.capacity())))
    }

    pub fn observe(&mut self, now: Seconds, id: JobId, report: &Report, wants: bool) {
        let capacity = self.capacity();
        let before = self.members.get(&id);
        let member = Member::new(now, report, wants, before);
        if let Some(before) = before {
            self.progress += member.stored - before.stored;
            let turn_passes = before.is_active() && !member.is_active();
            if let Some(hold) =
                self.hold.as_mut().filter(|hold| turn_passes && now - hold.turn_passed_at > PROOF)
            {
                hold.turn_passed_at = now;
                hold.ledger.progress -= capacity * SLACK;
            }
        }
        self.members.insert(id, member);
    }

    pub fn ended(&mut self, id: JobId) {
        self.members.remove(&id);
    }

    /// The phase goes on as outside load, so what was measured with it no longer holds.
    pub fn withdrew(&mut self, id: JobId) {
        if self.members.remove(&id).is_some_and(|member| member.free_rate.is_some()) {
            self.look_again(self.stepped_at);
        }
    }

    /// Credit is the held jobs' own time, so those who come after start afresh.
    pub fn job_left(&mut self, id: JobId) {
        if let Some((payers, _)) = &mut self.let_go {
            payers.retain(|payer| *payer != id);
            if payers.is_empty() {
                self.restore_credit(FIRST_CREDIT);
            }
        }
    }

    pub fn step(&mut self, now: Seconds, may_hold: bool) {
        let load = self.load();
        let elapsed = now - std::mem::replace(&mut self.stepped_at, now);
        if load.phases > 1 {
            self.credit = (self.credit + elapsed.min(Seconds(1.0)) * CREDIT_RATE).min(MOST_CREDIT);
        }
        if self.hold.is_some() && self.members.len() > 1 {
            return self.audit(now, &load);
        }
        if self.hold.is_some() {
            self.watch(now);
        }
        if let Some(finding) = self.survey.sample(now, &load) {
            self.learn(finding);
        }
        self.finding.take_if(|_| load.phases == 0);
        if may_hold && load.phases > 1 && now >= self.retry_at && self.is_worth_trying(&load) {
            tracing::debug!("holding at {} with {} of credit", self.capacity(), self.credit);
            let mark = self.mark(now);
            let credit_before = self.credit;
            self.let_go = None;
            self.hold = Some(Hold {
                ledger: mark,
                stretch: mark,
                turn_passed_at: Seconds::ZERO,
                fell_to: None,
                credit_before,
                unreviewed: true,
                is_presumed: self.proven_with.is_none()
                    && !self.finding.is_some_and(|it| self.is_current(&it, &load)),
            });
        }
    }

    /// Takes note of the Scheduler's grants. Returns true if they made it stop holding.
    pub fn review(&mut self, now: Seconds, grant_of: impl Fn(JobId) -> Option<Grant>) -> bool {
        let mut order_changed = false;
        for (id, member) in &mut self.members {
            let grant = grant_of(*id).unwrap_or(Grant::Open);
            order_changed |= (grant == Grant::Open) != (member.grant == Grant::Open);
            member.grant = grant;
        }
        let mark = self.mark(now);
        let Some(hold) = &mut self.hold else { return false };
        if order_changed {
            hold.stretch = mark;
        }
        let fell_short = hold.fell_to.is_some();
        if !std::mem::take(&mut hold.unreviewed) || !self.is_pointless(fell_short) {
            return false;
        }
        if fell_short {
            self.give_up(now);
        } else {
            self.watch(now);
            self.retry_at = now + RETRY_AFTER;
        }
        true
    }

    fn active(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.is_active())
    }

    fn load(&self) -> Load {
        let moving = self.active().filter(|member| !member.is_only_asking);
        moving.fold(Load { phases: self.active().count(), ..Load::default() }, |load, member| {
            Load {
                processes: load.processes + f64::from(member.processes),
                rate: load.rate + member.rate,
                potential: load.potential + member.potential,
                in_flight: load.in_flight + member.in_flight,
                blind: load.blind
                    || member.activity == Activity::Syncing
                    || member.rate == Rate::ZERO,
                ..load
            }
        })
    }

    fn mark(&self, now: Seconds) -> Mark {
        Mark {
            at: now,
            progress: self.progress
                + self.members.values().map(|member| member.progress_since_report(now)).sum(),
        }
    }

    fn learn(&mut self, mut finding: Finding) {
        // Uneven calls make a total read high, and a hold that aims too high is given up. Aiming a
        // little low costs nothing, since the first in line is not capped.
        if let Some(configured) =
            self.configured.filter(|it| (1.0..1.25).contains(&(finding.total / *it)))
        {
            finding.total = configured;
        }
        self.finding = Some(finding);
        self.members.values_mut().for_each(|member| member.free_rate = Some(member.rate));
        if let Some((total_held, credit)) = self.appeal.take()
            && finding.total <= total_held * 1.05
        {
            self.restore_credit(credit);
        }
        if self.let_go.as_ref().is_some_and(|(_, then)| finding.total > *then * 1.3) {
            self.restore_credit(FIRST_CREDIT);
        }
        // Fewer processes falling short of a proven bandwidth are no evidence against it.
        let ratio = finding.total / self.capacity();
        let weaker = self.proven_with.is_some_and(|processes| finding.processes < processes);
        if finding.storage_bound && !(weaker && ratio < 1.15) {
            self.proven_with.take_if(|_| !(0.85..1.15).contains(&ratio));
            self.learned = Some(finding.total);
        }
    }

    /// Whether the total was measured with the jobs that are there now.
    fn is_current(&self, finding: &Finding, load: &Load) -> bool {
        finding.storage_bound
            && comparable(finding.processes, load.processes)
            && !self.active().any(|member| member.is_only_asking)
    }

    /// A total says nothing of the room for jobs that came later. But one that is all the bandwidth
    /// there is said to be is taken on trust, briefly, where jobs have said what they are about.
    fn may_presume(&self, finding: &Finding) -> bool {
        let share = self.configured.map(|configured| finding.total / configured);
        finding.flat_out
            && share.is_some_and(|share| (0.9..1.1).contains(&share))
            && self.active().any(|member| member.has_spoken)
    }

    fn is_worth_trying(&self, load: &Load) -> bool {
        let syncing = self.active().any(|member| member.activity == Activity::Syncing);
        if self.credit <= Seconds::ZERO || syncing {
            return false;
        }
        if self.proven_with.is_some() {
            return true;
        }
        let usable = |it: &Finding| self.is_current(it, load) || self.may_presume(it);
        let Some(finding) = self.finding.filter(usable) else { return false };
        // A hold that fails is found out after a few calls.
        let mut cost = Seconds(0.07) + load.call_size().min(Bytes(MIB)) * 3.0 / finding.total;
        let narrowest = self.active().map(|member| member.processes).min().unwrap_or(1);
        match self.configured.map(|configured| finding.total / configured) {
            Some(0.85..1.15) => cost = cost.min(FIRST_CREDIT * 0.8),
            // Outside traffic is the likelier cause, unless a narrow job has much to gain from asking.
            Some(..0.7) if load.processes < 4.0 * f64::from(narrowest) => {
                cost += FIRST_CREDIT * 0.5
            }
            _ => {}
        }
        self.credit >= cost
    }

    /// Whether those in front gain too little: for what those behind keep or, once the total has
    /// fallen short, for the risk that a hold ends halfway and is never made up to them.
    fn is_pointless(&self, fell_short: bool) -> bool {
        let capacity = self.capacity();
        let processes: f64 = self.active().map(|member| f64::from(member.processes)).sum();
        let (mut front, mut front_had, mut rest, mut rest_had) = Default::default();
        let add = |sum: &mut Rate, rate: Rate| *sum += rate;
        for member in self.active() {
            let had =
                member.free_rate.unwrap_or(capacity * f64::from(member.processes) / processes);
            if member.grant == Grant::Open {
                add(&mut front, member.demand(capacity).min(capacity));
                add(&mut front_had, had);
            } else {
                add(
                    &mut rest,
                    if let Grant::Limit(rate) = member.grant { rate } else { Rate::ZERO },
                );
                add(&mut rest_had, had);
            }
        }
        let enough = if fell_short {
            1.75
        } else if rest >= rest_had * 0.6 {
            1.4
        } else {
            0.0
        };
        rest_had > Rate::ZERO && front < front_had * enough
    }

    fn audit(&mut self, now: Seconds, load: &Load) {
        let (capacity, mark) = (self.capacity(), self.mark(now));
        let restrained = self.active().any(|member| member.is_restrained(now));
        let syncing = self.active().any(|member| member.activity == Activity::Syncing);
        let running = self.active().filter(|member| member.grant != Grant::Hold);
        let running: f64 = running.map(|member| f64::from(member.processes)).sum();
        let Some(hold) = &mut self.hold else { return };
        if !restrained || syncing {
            (hold.ledger, hold.stretch) = (mark, mark);
            return;
        }
        let shortfall = capacity * (1.0 - TOLERANCE) * (now - hold.ledger.at)
            - (mark.progress - hold.ledger.progress);
        // Calls complete in lumps, most of all while those that started together are in step.
        let in_step = now - hold.stretch.at < load.in_flight / capacity * 2.0;
        let blur = load.in_flight / if in_step { 1.0 } else { running.max(1.0).sqrt() };
        if shortfall > capacity * SLACK + blur {
            return self.fall_short(now, load, shortfall);
        }
        if shortfall > Bytes::ZERO {
            return;
        }
        hold.ledger = mark;
        let stretch = now - hold.stretch.at;
        if stretch >= PROOF
            && hold.fell_to.take().is_none()
            && running <= load.processes * 0.6
            && !hold.is_presumed
        {
            self.proven_with.get_or_insert(load.processes);
        }
        let has_more = stretch >= PROOF * 4.0
            && (mark.progress - hold.stretch.progress) / stretch > capacity * 1.2;
        if has_more
            || (hold.is_presumed && stretch >= PRESUMED_FOR)
            || stretch >= RESURVEY_AFTER + load.call_size() * load.processes / capacity * 40.0
        {
            self.look_again(now);
        }
    }

    fn fall_short(&mut self, now: Seconds, load: &Load, shortfall: Bytes) {
        let (capacity, mark) = (self.capacity(), self.mark(now));
        let held = self.active().filter(|member| member.is_restrained(now));
        let held_share =
            held.map(|member| f64::from(member.processes)).sum::<f64>() / load.processes.max(1.0);
        let total: Rate = self
            .active()
            .filter(|member| member.grant != Grant::Hold)
            .map(|member| member.rate)
            .sum();
        self.credit -= shortfall / (capacity * held_share);
        tracing::debug!("{shortfall} short: {total} of {capacity}, {} of credit left", self.credit);
        let Some(hold) = &mut self.hold else { return };
        // Rates from single calls lag behind a change of turn, and the ledger then knows better.
        let lagging = total < (mark.progress - hold.ledger.progress) / (now - hold.ledger.at) * 0.6;
        (hold.ledger, hold.stretch) = (mark, mark);
        let (before, credit_before) = (hold.fell_to, hold.credit_before);
        let lending_failed =
            before.is_some_and(|before| total - before < (capacity - before) * 0.1);
        if self.credit <= Seconds::ZERO || lending_failed {
            self.give_up(now);
            self.appeal = Some((total, credit_before));
        } else if !lagging && total < capacity * (1.0 - TOLERANCE) {
            hold.fell_to = Some(total);
            hold.unreviewed = true;
            self.lend(now, before.is_some());
        }
    }

    /// Those that run freely have shown all that they can use, which leaves the rest to others.
    fn lend(&mut self, now: Seconds, again: bool) {
        let mut per_process = Rate::ZERO;
        for member in self.members.values_mut() {
            if member.is_active() && member.grant != Grant::Hold && !member.is_restrained(now) {
                member.ceiling = Some(member.rate);
                per_process = per_process.max(member.rate / f64::from(member.processes));
            }
        }
        if again {
            // It is no quirk of the first job, so expect the same of those not yet tried.
            for member in self.members.values_mut() {
                member.ceiling.get_or_insert(per_process * f64::from(member.processes));
            }
        }
    }

    /// Holds nobody, and measures afresh.
    pub fn watch(&mut self, now: Seconds) {
        self.hold = None;
        self.members.values_mut().for_each(|member| member.ceiling = None);
        self.survey.restart(now, self.load().processes);
    }

    fn look_again(&mut self, now: Seconds) {
        self.watch(now);
        (self.finding, self.proven_with) = (None, None);
    }

    fn give_up(&mut self, now: Seconds) {
        tracing::info!(
            "letting go: holding jobs back lowers their total below {}",
            self.capacity()
        );
        self.look_again(now);
        self.credit = self.credit.min(Seconds::ZERO).max(Seconds::ZERO - FIRST_CREDIT);
        self.let_go = Some((self.members.keys().copied().collect(), self.capacity()));
    }

    fn restore_credit(&mut self, credit: Seconds) {
        self.credit = self.credit.max(credit);
        self.let_go = None;
    }
}
